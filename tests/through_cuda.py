"""``pytest -p through_cuda`` sends the host data of any test through the CUDA back end, on a GPU or on the stand-in."""

import pytest

from argred.backends.cuda.backend import CudaBackend
from argred.runtime import devices

PLACES = {"place": "gpu", "any_queue": "gpu", "each_backend": "opencl"}  # the other cases would be the same again
ABOUT_THE_CPU = ("test_topk_with_a_row_in_each_lane",)


def pytest_collection_modifyitems(items):
    def is_repeat(item):
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        return any(parameters.get(name, kept) != kept for name, kept in PLACES.items())

    items[:] = [item for item in items if not is_repeat(item) and not item.name.startswith(ABOUT_THE_CPU)]


@pytest.fixture(scope="session", autouse=True)
def host_data_on_cuda():
    with pytest.importorskip("gpus").some_gpu(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(devices, "_host_backend", lambda queue: CudaBackend.on(0))
        yield
