import pytest
from gpus import some_gpu


@pytest.fixture(scope="module")
def _module_gpu():
    with some_gpu() as gpu:
        yield gpu


@pytest.fixture
def gpu(_module_gpu):
    yield _module_gpu
    _module_gpu.finish()
