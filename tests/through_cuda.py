"""``pytest -p through_cuda`` sends the host data of any test through the CUDA back end, on a GPU or on the stand-in."""

from dataclasses import replace
from functools import cache

import pytest
from gpus import HAS_GPU, some_gpu

from argred.backends.cuda.backend import CudaBackend
from argred.backends.opencl.queues import state_of
from argred.runtime import devices

PLACES = {"place": "gpu", "any_queue": "gpu", "each_backend": "opencl"}  # the other cases would be the same again
ABOUT_OTHER_BACK_ENDS = {
    "test_comparison_of_complex_numbers",  # which this one refuses
    "test_topk_with_a_row_in_each_lane",
    "test_memory_map_is_read_in_place",
    "test_filters_settle_what_they_are_for",
    "test_draws_find_a_bound_that_is_too_small",
    "test_filter_that_fails_its_trial_passes_all_points_on",
    "test_ordinary_data_builds_nothing_for_it",
}
TOO_LARGE_FOR_THE_STAND_IN = {"test_index_beyond_32_bits"}
#: In these, CUDA gets the limits and the table of the GPU that a queue poses as.
POSING = {"test_topk_on_gpus.py", "test_windows.py"}


def is_wanted(item):
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    if any(parameters.get(name, kept) != kept for name, kept in PLACES.items()):
        return False
    if item.originalname in ABOUT_OTHER_BACK_ENDS or {"shared", "recipes"} & {*item.fixturenames}:  # which watch those
        return False
    return HAS_GPU or item.originalname not in TOO_LARGE_FOR_THE_STAND_IN


def pytest_collection_modifyitems(items):
    items[:] = filter(is_wanted, items)


@pytest.fixture(scope="session", autouse=True)
def host_data_on_cuda():
    with some_gpu(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(devices, "_host_backend", lambda queue: CudaBackend.on(0))
        yield


@cache
def posed_state(machine):
    backend = CudaBackend.on(0).sibling()
    backend.state.machine = replace(machine, target=backend.processor().target)
    return backend.state


@pytest.fixture(autouse=True)
def posing_on_cuda(request, monkeypatch, host_data_on_cuda):
    def backend_for(queue):
        backend, machine = CudaBackend.on(0), queue and state_of(queue).machine
        return CudaBackend(backend.like, posed_state(machine)) if machine and machine.kind == "gpu" else backend

    if request.path.name in POSING:
        monkeypatch.setattr(devices, "_host_backend", backend_for)
