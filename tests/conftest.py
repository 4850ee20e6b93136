import os

import pyopencl as cl
import pytest
from hypothesis import HealthCheck, settings
from support import GPU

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
    parser.addoption("--effort", type=int, default=1, help="run that many times as many examples in them")


@pytest.fixture(scope="session")
def queue():
    queue = default_queue()
    assert queue is not None, "no OpenCL device works"
    return queue


@pytest.fixture(scope="session")
def gpu_queue(queue):
    """A queue on the same device, for which the array functions pick the GPU schedule."""
    other = cl.CommandQueue(queue.context)
    programs.overrides[other] = Machine.of(GPU)
    return other


@pytest.fixture(params=["cpu", "gpu"])
def any_queue(request):
    return request.getfixturevalue("queue" if request.param == "cpu" else "gpu_queue")
