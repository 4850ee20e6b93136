"""No kernel gets memory of another dtype, or less memory than it addresses."""

import numpy as np
import pyopencl as cl
import pytest
from pyopencl.array import Array, to_device
from support import assert_same

import argred
from argred.backends.opencl.queues import state_of
from argred.inputs.description import describe
from argred.inputs.views import extent_of
from argred.operations import RunningBest
from argred.operations.arg import Merge
from argred.operations.kernels import ReductionSpec
from argred.runtime.devices import backend_for
from argred.runtime.execution import run_on_host

pytestmark = pytest.mark.usefixtures("in_opencl")

A = np.random.default_rng(0).permutation(120).astype(np.float32).reshape(40, 3)
OFFSETS = np.array([0, 7, 40])
SPEC = ReductionSpec("argmin", "first", (A.dtype,))
CALLS = {
    "argmin": lambda a, **k: argred.argmin(a, 1, return_value=True, **k),
    "topk": lambda a, **k: argred.topk(a, 2, **k),
    "cummin": lambda a, **k: argred.cummin(a, **k),
    "segments": lambda a, **k: argred.segment_argmin(a[:, 2], OFFSETS, return_value=True, **k),
    "points": lambda a, **k: argred.nearest(a, A, return_value=True, **k),
    "centers": lambda a, **k: argred.nearest(to_device(a.queue, A), a, return_value=True, **k),
}


@pytest.fixture
def backend(each_backend):
    return backend_for()


def on_buffer(queue, n_bytes, like=A, **layout):
    buffer = cl.Buffer(queue.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=bytes(n_bytes))
    return Array(queue, like.shape, like.dtype, data=buffer, **layout)


def test_extent_is_that_of_the_addressed_elements():
    rng = np.random.default_rng(0)
    for _ in range(200):
        shape, strides, start = rng.integers(0, 4, 3), rng.integers(-5, 6, 3), rng.integers(20)
        places = [start + strides @ index for index in np.ndindex(*shape)]
        expected = (min(places), max(places) + 1) if places else (0, 0)
        assert extent_of(start, shape, strides) == expected


@pytest.mark.parametrize(
    ("value", "error", "message"),
    [
        (np.ones((2, 4), np.float64), TypeError, "'value' has dtype float64.*is for float32"),
        (np.ones((2, 4), np.int32), TypeError, "dtype int32"),
        (np.ones((2, 4), ">f4"), TypeError, "dtype >f4"),
        (np.ones(7, np.float32), ValueError, "buffer of 28 bytes.*reaches 32"),
        (np.ones(0, np.float32), ValueError, "buffer of 0 bytes"),
        (np.ones((2, 4), np.float32, order="F"), ValueError, "contiguous"),
        (np.frombuffer(bytearray(33), np.float32, offset=1), ValueError, "aligned"),
        (np.frombuffer(bytes(32), np.float32), ValueError, "writable"),
    ],
)
def test_host_launch_refuses_other_memory_than_it_was_made_for(backend, value, error, message):
    def merge(value):
        run_on_host(backend, Merge(SPEC), [], [index, value])

    index = np.arange(8, 0, -1).reshape(2, 4)
    with pytest.raises(error, match=message):
        merge(value)
    assert_same(index[0], [8, 7, 6, 5])
    merge(np.ones((2, 4), np.float32))
    assert_same(index[0], [4, 3, 2, 1])


@pytest.mark.parametrize(
    ("dtypes", "message"), [("f8 i8 f4", "'a' has dtype float64"), ("f4 i4 f4", "'index'"), ("f4 i8 f2", "'value'")]
)
def test_plan_refuses_arrays_of_another_dtype(backend, dtypes, message):
    a, *results = (np.zeros(A.shape, dtype) for dtype in dtypes.split())
    with pytest.raises(TypeError, match=message):
        run_on_host(backend, RunningBest.checked("cummin", describe("cummin", A), 1, "first", None), [a], results)


def test_plan_refuses_scratch_that_is_too_short(backend):
    class Overrunning(Merge):
        def plan(self, planner, inputs, results):
            index = planner.scratch((2, 3), np.int64)
            planner.call(Merge(SPEC), {"count": 2, "n": 400}, {"index": index, "value": results[0]})

    with pytest.raises(ValueError, match="'index' has a buffer of"):
        run_on_host(backend, Overrunning(SPEC), [], [np.zeros((2, 400), np.float32)])


@pytest.mark.parametrize("name", CALLS)
def test_device_array_must_lie_within_its_buffer(queue, name):
    backwards = {"strides": (-12, 4), "offset": A.nbytes - 12}
    for fitting in (on_buffer(queue, A.nbytes), on_buffer(queue, A.nbytes, **backwards)):
        CALLS[name](fitting)  # which also leaves a plan for these layouts
    for a in (
        on_buffer(queue, A.nbytes - 1),
        on_buffer(queue, A.nbytes, offset=4),
        on_buffer(queue, A.nbytes, strides=(1 << 40, 4)),
        on_buffer(queue, A.nbytes - 1, **backwards),
        on_buffer(queue, A.nbytes, strides=(-12, 4)),
    ):
        with pytest.raises(ValueError, match="its buffer"):
            CALLS[name](a)


def test_other_device_arguments_must_lie_within_their_buffers(queue):
    a = to_device(queue, A)
    for call in (
        lambda: argred.argmin(a, 1, on_buffer(queue, 8, A.argmin(1))),
        lambda: argred.argmin(a, 1, where=on_buffer(queue, 8, A > 0)),
        lambda: argred.segment_argmin(a[:, 2], on_buffer(queue, 16, OFFSETS)),
    ):
        with pytest.raises(ValueError, match="has a buffer of"):
            call()


@pytest.mark.parametrize("name", CALLS)
def test_each_buffer_from_an_allocator_is_measured(queue, monkeypatch, name):
    monkeypatch.setattr("argred.backends.opencl.backend._SMALL_BYTES", 0)  # so that the scratch comes from it too

    def call(stingy):
        def allocator(n_bytes):
            sizes.append(n_bytes)
            return cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, n_bytes - (len(sizes) == stingy))

        sizes = []
        CALLS[name](to_device(queue, A), allocator=allocator)
        return len(sizes)

    count = call(0)
    assert count >= 2
    for stingy in range(1, count + 1):
        with pytest.raises(ValueError, match="an allocator must give"):
            call(stingy)


@pytest.mark.parametrize("shape", [(3, 3, 16), (1, 3, 16), (2, 2, 16), (2, 4, 16), (2, 48), (2, 3, 0)])
def test_blocks_must_hold_the_centres_that_they_claim(shape):
    with pytest.raises(ValueError, match="do not hold centres"):
        argred.nearest(A, argred.Preshuffled(np.zeros(shape, np.float32), (20, 3)))


def test_blocks_may_lie_anywhere(queue):
    blocks = A[:32].reshape(2, 16, 3).transpose(0, 2, 1)
    shifted = np.append(np.float32(0), blocks)
    for x in (blocks, shifted[1:].reshape(blocks.shape), to_device(queue, shifted)[1:].reshape(blocks.shape)):
        points = to_device(queue, A[:32]) if isinstance(x, Array) else A[:32]
        index = argred.nearest(points, argred.Preshuffled(x, (32, 3)))
        assert_same(index.get() if isinstance(x, Array) else index, np.arange(32))


def test_unwanted_values_all_fall_on_one_real_element(queue):
    """With AVX-512, a store that is masked off is slow where no memory lies behind it."""
    own = cl.CommandQueue(queue.context)
    rows = A.reshape(2, 60)  # the kernels for many short rows test for values outside of their loops
    assert_same(argred.argmin(rows, 1, queue=own), rows.argmin(1))
    (plan,) = state_of(own).plans.values()
    launch = plan.batches[0][0]
    ((program, functions),) = (pair for pair in state_of(own).builds.values() if launch.function in pair[1])
    names = program.code.functions[functions.index(launch.function)].arguments
    arguments = dict(zip(names, launch.arguments, strict=True))
    assert names.index("value") not in dict(launch.buffers)
    assert isinstance(launch.function.untouched, cl.Buffer)
    assert (arguments["value_stride0"], arguments["index_stride0"]) == (0, 1)
