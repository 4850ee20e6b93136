import gc
import os
import re
import zlib

import pyopencl as cl
import pytest
from hypothesis import HealthCheck, settings
from support import CPU, GPU

from argred.runtime import memory, programs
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
    parser.addoption("--effort", type=int, default=1, help="so many times as many examples in them")
    parser.addoption("--quick", action="store_true", help="leave out some cases of the marked tests")


def pytest_configure(config):
    config.addinivalue_line("markers", "either_schedule: with --quick, run under only one of the two tuned schedules")
    config.addinivalue_line("markers", "only_where(holds): with --quick, run only the cases for which this is true")
    # loopy makes many small objects, and the default collector spends much time on them.
    gc.freeze()
    gc.set_threshold(50_000)


def is_quick(item):
    """Does ``--quick`` run this case? That depends on the case alone, and not on which others there are."""
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    if (marker := item.get_closest_marker("only_where")) and not marker.kwargs["holds"](**parameters):
        return False
    kinds = {"cpu", "gpu"}.intersection(map(str, parameters.values()))
    if not kinds or not item.get_closest_marker("either_schedule"):
        return True
    (kind,) = kinds
    return ("cpu", "gpu")[zlib.crc32(re.sub(rf"\b{kind}\b", "", item.name).encode()) % 2] == kind


def pytest_collection_modifyitems(config, items):
    if config.getoption("--quick"):
        config.hook.pytest_deselected(items=[item for item in items if not is_quick(item)])
        items[:] = filter(is_quick, items)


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


@pytest.fixture(params=["cpu", "gpu", "c"])
def place(request, monkeypatch):
    """A queue, or none, which then means the C target."""
    if request.param != "c":
        return request.getfixturevalue(f"{request.param}_queue")
    monkeypatch.setattr(memory, "default_queue", lambda: None)
    monkeypatch.setattr(memory, "warn_of_fallback", lambda: None)
    return None
