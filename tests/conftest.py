import gc
import os
import re
import zlib
from types import SimpleNamespace

import pyopencl as cl
import pytest
from hypothesis import HealthCheck, settings
from support import CPU, GPU, posing_as

from argred import default_queue
from argred.backends.c.backend import CBackend
from argred.backends.opencl.backend import OpenCLBackend
from argred.runtime import devices
from argred.runtime.chunking import Host
from argred.schedules.table import Machine

SCHEDULED = {"any_queue", "cpu_queue", "gpu_queue", "place"}  # fixtures that say where a test runs
CHOSEN_DEVICE = os.environ.get("PYOPENCL_CTX", "")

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


def pytest_generate_tests(metafunc):
    if "each_backend" in metafunc.fixturenames and not SCHEDULED.intersection(metafunc.fixturenames):
        metafunc.parametrize("each_backend", ["opencl", "c"], indirect=True)


def is_quick(item):
    """Does ``--quick`` run this case? That depends on the case alone, and not on which others there are."""
    parameters = dict(item.callspec.params) if hasattr(item, "callspec") else {}
    parameters.pop("each_backend", None)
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


@pytest.fixture(scope="session", autouse=True)
def unoptimised_work_groups():
    """A CPU only stands in for a GPU where groups have several work-items, and optimising those takes PoCL long."""

    def quickly(self, options=None, *arguments, **others):
        is_cpu = all(device.type & cl.device_type.CPU for device in self._context.devices)
        if is_cpu and re.search(r"reqd_work_group_size\((?!1, 1, 1)", self._source or ""):
            options = [*(options or ()), "-cl-opt-disable"]
        return build(self, options, *arguments, **others)

    build = cl.Program.build
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cl.Program, "build", quickly)
        yield


@pytest.fixture(scope="session")
def queue():
    with pytest.MonkeyPatch.context() as patch:  # the first test that asks may have changed the choice
        patch.setenv("PYOPENCL_CTX", CHOSEN_DEVICE)
        queue = default_queue()
    assert queue is not None, "no OpenCL device works"
    return queue


def scheduled_for(device, queue):
    """*queue*, or if its device is of another kind than *device*, one that poses as that."""
    return queue if Machine.of(device).kind == Machine.of(queue.device).kind else posing_as(Machine.of(device), queue)


@pytest.fixture(scope="session")
def cpu_queue(queue):
    return scheduled_for(CPU, queue)


@pytest.fixture(scope="session")
def gpu_queue(queue):
    return scheduled_for(GPU, queue)


@pytest.fixture(params=["cpu", "gpu"])
def any_queue(request):
    return request.getfixturevalue(f"{request.param}_queue")


@pytest.fixture
def in_c(monkeypatch):
    """Host data goes to the C back end."""
    monkeypatch.setenv("ARGRED_BACKEND", "c")


@pytest.fixture
def in_opencl(monkeypatch):
    """Host data goes to OpenCL."""
    monkeypatch.setenv("ARGRED_BACKEND", "opencl")


@pytest.fixture
def each_backend(request):
    """Runs a test with host data on OpenCL and again in C, unless it takes a queue for a schedule."""
    name = getattr(request, "param", "opencl")
    request.getfixturevalue(f"in_{name}")
    return name


@pytest.fixture
def by_default(monkeypatch):
    """Nothing in the environment says where host data goes, or on how many threads."""
    for name in ("ARGRED_BACKEND", "PYOPENCL_CTX", "OMP_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def forget_plans():
    """For a test that changes the limits of a chunk, which a call in C looks at only the first time."""

    def forget():
        devices.backend_named("c").state.plans.clear()

    yield forget
    forget()


@pytest.fixture(params=["cpu", "gpu", "c"])
def place(request):
    """A queue, or none, which then means the C back end."""
    return request.getfixturevalue("in_c" if request.param == "c" else f"{request.param}_queue")


@pytest.fixture
def small_buffers(monkeypatch, forget_plans):
    """Sets the most bytes that one array of a chunk of host data may span."""

    def limit(n_bytes):
        def limited(self, *arguments):
            original(self, *arguments)
            self.max_bytes = n_bytes

        monkeypatch.setattr(Host, "__init__", limited)
        forget_plans()

    original = Host.__init__
    return limit


@pytest.fixture
def shared(monkeypatch):
    """The bytes of each block of host memory that a kernel is given to read, and of each that it writes."""
    sizes, shares = {False: [], True: []}, {kind: kind.share for kind in (OpenCLBackend, CBackend)}

    def recording(self, memory, *, is_written):
        sizes[is_written].append(memory.nbytes)
        return shares[type(self)](self, memory, is_written=is_written)

    for kind in shares:
        monkeypatch.setattr(kind, "share", recording)
    return SimpleNamespace(read=sizes[False], written=sizes[True])
