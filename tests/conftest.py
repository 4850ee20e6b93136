import gc
import os
from collections import Counter

import pyopencl as cl
import pytest
from hypothesis import HealthCheck, settings
from support import CPU, GPU

from argred.runtime import programs
from argred.runtime.devices import default_queue
from argred.schedules.table import Machine

os.environ["ARGRED_TUNING"] = os.devnull  # not the table of whoever runs the tests
settings.register_profile(
    "argred", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("argred")


def pytest_addoption(parser):
    parser.addoption("--update-golden", action="store_true", help="rewrite the files in tests/golden")
    parser.addoption("--draw", type=int, default=0, help="the seed of the property tests")
    parser.addoption("--effort", type=int, default=1, help="above 1: more examples, and every case of every test")


def pytest_configure(config):
    config.addinivalue_line("markers", "either_schedule: by default, run under only one of the two tuned schedules")
    config.addinivalue_line("markers", "only_where(holds): by default, run only the cases for which this is true")
    # loopy makes many small objects, and the default collector spends much time on them.
    gc.freeze()
    gc.set_threshold(50_000)


def pytest_collection_modifyitems(config, items):
    """A kernel takes seconds to compile, so the cases of marked tests take turns."""
    if config.getoption("--effort") > 1:
        return
    turns, dropped = Counter(), []
    for item in items:
        parameters = getattr(item, "callspec", None) and item.callspec.params
        kinds = {"cpu", "gpu"}.intersection(map(str, (parameters or {}).values()))
        if kinds and item.get_closest_marker("either_schedule"):
            (kind,) = kinds
            turns[kind] += 1
            if turns[kind] % 2 == (kind == "cpu"):
                dropped.append(item)
        if (marker := item.get_closest_marker("only_where")) and not marker.kwargs["holds"](**parameters):
            dropped.append(item)
    config.hook.pytest_deselected(items=dropped)
    items[:] = [item for item in items if item not in dropped]


@pytest.fixture(scope="session")
def queue():
    queue = default_queue()
    assert queue is not None, "no OpenCL device works"
    return queue


def posing_as(device, queue):
    """A queue on the same device, for which the array functions pick the schedule of *device*."""
    if Machine.of(device).kind == programs.machine_of(queue).kind:
        return queue
    other = cl.CommandQueue(queue.context)
    programs.overrides[other] = Machine.of(device)
    return other


@pytest.fixture(scope="session")
def cpu_queue(queue):
    return posing_as(CPU, queue)


@pytest.fixture(scope="session")
def gpu_queue(queue):
    return posing_as(GPU, queue)


@pytest.fixture(params=["cpu", "gpu"])
def any_queue(request):
    return request.getfixturevalue(f"{request.param}_queue")
