"""``pytest -p through_cuda`` sends the host data of any test through the CUDA back end, on a GPU or on the stand-in."""

import pytest
from gpus import HAS_GPU, some_gpu

from argred.backends.cuda.backend import CudaBackend
from argred.runtime import devices

PLACES = {"place": "gpu", "any_queue": "gpu", "each_backend": "opencl"}  # the other cases would be the same again
ABOUT_OTHER_BACK_ENDS = {
    "test_topk_with_a_row_in_each_lane",
    "test_memory_map_is_read_in_place",
    "test_filters_settle_what_they_are_for",
}
TOO_LARGE_FOR_THE_STAND_IN = {"test_index_beyond_32_bits"}


def is_wanted(item):
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    if any(parameters.get(name, kept) != kept for name, kept in PLACES.items()):
        return False
    if item.originalname in ABOUT_OTHER_BACK_ENDS or "shared" in item.fixturenames:  # which watches only those
        return False
    return HAS_GPU or item.originalname not in TOO_LARGE_FOR_THE_STAND_IN


def pytest_collection_modifyitems(items):
    items[:] = filter(is_wanted, items)


@pytest.fixture(scope="session", autouse=True)
def host_data_on_cuda():
    with some_gpu(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(devices, "_host_backend", lambda queue: CudaBackend.on(0))
        yield
