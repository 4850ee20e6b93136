"""bfloat16 is a storage type. It gives what float32 gives for the same numbers, with or without ``ml_dtypes``."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np
import pytest
from support import assert_same, oracle, output_of, running_oracle, segment_oracle, sorted_oracle

import argred
from argred.dtypes import BFLOAT16
from argred.operations.kernels import plain_kernel, strided_arguments
from argred.runtime.devices import backend_for
from argred.runtime.execution import run_on_host

REAL = np.dtype(ml_dtypes.bfloat16)
#: Zeros, the smallest and the largest numbers, neighbours of 1, infinities, and NaN with only its lowest bit set.
BITS = np.uint16([0, 0x8000, 1, 0x8001, 0x7F7F, 0xFF7F, 0x3F80, 0x3F81, 0xBF80, 0x7F80, 0xFF80, 0x7F81, 0xFFC0])
each_kind = pytest.mark.parametrize("dtype", [REAL, BFLOAT16], ids=["ml_dtypes", "bits"])


def widened(a):
    return (np.asarray(a).view(np.uint16).astype(np.uint32) << 16).view(np.float32)


def drawn(shape, dtype):
    """Each row has its own few of the special numbers, among ordinary ones."""
    rng = np.random.default_rng(0)
    bits = rng.integers(0x3F00, 0x3F40, shape, np.uint16) | rng.choice(np.uint16([0, 0x8000]), shape)
    for row in bits:
        row[rng.integers(0, len(row), 4)] = rng.choice(BITS, 2).repeat(2)
    return bits.view(dtype)


def assert_pair(found, expected, dtype):
    assert found[0].dtype == dtype
    assert_same(widened(found[0]), expected[0])
    assert_same(found[1], expected[1])


@each_kind
@pytest.mark.either_schedule
def test_arg_functions(place, dtype):
    a = drawn((40, 701), dtype)
    for view, function in [(a, "argmin"), (a[:, :5], "argmax"), (a.T, "argmax")][: 3 if dtype == REAL else 1]:
        found = getattr(argred, function)(view, 1, return_value=True, queue=place)
        assert_pair(found, oracle(widened(view), function), dtype)


@pytest.mark.either_schedule
def test_mask(place):
    a = drawn((40, 701), REAL)
    keep = np.random.default_rng(1).random(a.shape) < 0.5
    found = argred.nanargmax(a, 1, where=keep, return_value=True, queue=place)
    assert_pair(found, oracle(widened(a), "nanargmax", mask=keep), REAL)


@pytest.mark.either_schedule
def test_topk_scan_and_segments(place):
    a, offsets = drawn((8, 701), BFLOAT16), np.arange(0, 8 * 701, 23)
    wide = widened(a)
    for found, index in [
        (argred.topk(a, 9, queue=place), sorted_oracle(wide, "argmax")[:, :9]),
        (argred.cummin(a, queue=place), running_oracle(wide)),
    ]:
        assert_pair(found, (np.take_along_axis(wide, index, 1), index), BFLOAT16)
    assert_same(argred.segment_argmin(a.ravel(), offsets, queue=place), segment_oracle(wide.ravel(), offsets))


@each_kind
def test_chunks_and_an_order(in_c, small_buffers, dtype):
    a = drawn((8, 701), dtype)
    wide = widened(a)
    small_buffers(1024)
    for row, numbers in zip(a, wide, strict=True):
        assert argred.argmin(row) == numbers.argmin()
    assert_same(argred.topk(a, 3)[1], sorted_oracle(wide, "argmax")[:, :3])
    found = argred.argmax((a, 0.3), 1, order=argred.Order("abs(x - y)", operands="x, y"), return_value=True)
    assert_same(found[1], abs(wide - np.float32(0.3)).argmax(1))
    assert_same(widened(found[0][0]), wide[range(8), found[1]])


@each_kind
def test_slice_of_only_nan_is_refused(in_c, dtype):
    with pytest.raises(ValueError, match="All-NaN"):
        argred.nanargmin(BITS[-2:].view(dtype))


def test_nearest(place):
    points, centers = (np.random.default_rng(n).integers(-9, 9, (n, 5)).astype(REAL) for n in (40, 77))
    distances = ((widened(points)[:, None] - widened(centers)) ** 2).sum(-1)
    assert_same(argred.nearest(points, centers, return_value=True, queue=place), oracle(distances))


@dataclass(frozen=True)
class Narrowing:
    """A job that stores float32 numbers as bfloat16."""

    results = (((6 * len(BITS),), REAL),)

    def plan(self, planner, inputs, results):
        planner.call(self, {"n": inputs[0].shape[0]}, {"a": inputs[0], "out": results[0]})

    def make(self, target):
        args = [*strided_arguments("a", np.float32, "n"), *strided_arguments("out", REAL, "n", is_input=False), ...]
        return plain_kernel("narrowing", target, "{[i]: 0 <= i < n}", "out[i] = a[i]", args)


def test_store_rounds_to_even_and_keeps_nan(place):
    a = (np.uint32(BITS)[:, None] << 16 | np.uint32([0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF])).ravel().view(np.float32)
    with np.errstate(all="ignore"):
        assert_same(widened(run_on_host(backend_for(a, place), Narrowing(), [a])[0]), widened(a.astype(REAL)))


def test_ml_dtypes_is_not_needed(in_c):
    script = """if True:
        import sys, numpy as np, argred
        from argred.dtypes import BFLOAT16
        a = np.uint16([0x3F80, 0x4000, 0xC040]).view(BFLOAT16)
        print(argred.argmin(a), argred.argmax(a, order=argred.Order("abs(x)")), "ml_dtypes" in sys.modules)"""
    assert output_of("-c", script).split() == ["2", "2", "False"]


def test_order_under_the_gpu_schedule_does_not_depend_on_a_sets_order():
    script = """if True:
        import ml_dtypes, numpy as np, argred, support
        queue = support.posing_as(support.Machine.of(support.GPU), argred.default_queue())
        a, near = np.arange(200).astype(ml_dtypes.bfloat16).reshape(2, 100), argred.Order("abs(x - y)", operands="x, y")
        print(argred.argmax((a, 60.0), 1, order=near, queue=queue, return_value=True)[1])"""
    assert output_of("-c", script, PYTHONHASHSEED="1", LOOPY_NO_CACHE="1") == "[ 0 99]\n"
