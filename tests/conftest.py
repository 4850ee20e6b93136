import pyopencl as cl
import pytest
from hypothesis import HealthCheck, settings
from support import GPU

from argred.runtime import programs
from argred.runtime.devices import default_queue
from argred.schedules.table import Machine

settings.register_profile(
    "argred", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("argred")


def pytest_addoption(parser):
    parser.addoption("--update-golden", action="store_true", help="rewrite the files in tests/golden")
    parser.addoption("--draw", type=int, default=0, help="the seed of the property tests")
    parser.addoption("--effort", type=int, default=1, help="run that many times as many examples in them")


@pytest.fixture(scope="session")
def queue():
    queue = default_queue()
    assert queue is not None, "no OpenCL device works"
    return queue


@pytest.fixture(scope="session")
def gpu_queue(queue):
    """A queue on the same device, for which the array functions pick the GPU schedule."""
    other = cl.CommandQueue(cl.Context([queue.device]))
    real = programs._program_for

    def program_for(recipe, queue):
        if queue.context != other.context:
            return real(recipe, queue)
        with programs._building:
            return programs._programs(recipe, queue.context, queue.device, Machine.of(GPU))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(programs, "_program_for", program_for)
        yield other


@pytest.fixture(params=["cpu", "gpu"])
def any_queue(request):
    return request.getfixturevalue("queue" if request.param == "cpu" else "gpu_queue")
