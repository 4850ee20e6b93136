"""Top-k, scans and windows down the columns of a matrix, which a CPU takes side by side in vectors."""

from dataclasses import replace

import numpy as np
import pytest
from schedules.fenced import fenced
from support import CPU, assert_same

import argred
from argred.operations import scan
from argred.schedules.table import Machine
from argred.tuning.workloads import Workload


def sample(dtype, shape, has_gaps=True):
    """Many ties, and columns that start with a run of NaN or of the type's worst value."""
    rng = np.random.default_rng(shape)
    a = rng.integers(0, 50, shape).astype(dtype)
    if has_gaps:
        gap = {"f": np.nan, "M": "NaT", "u": 255}[a.dtype.kind]
        a[rng.random(shape) < 0.5 / shape[-2]] = gap
        a[..., : shape[-2] * 2 // 3, ::5] = gap
    return fenced(a.view(f"u{a.itemsize}"), at_end=True).view(dtype)


def ranks(a, largest, ties, skipna=False):
    """Distinct integers down each column, of which the least is the best. The remainder by the length is the place."""
    n, is_gap = a.shape[-2], a != a
    plain = np.where(is_gap, np.zeros((), a.dtype), a).astype(np.int64)
    keys = np.where(is_gap, 999 if skipna else -999, -plain if largest else plain)
    places = np.arange(n)[:, None]
    return (keys * n + (places if ties == "first" else -places)) * n + places


def check(found, a, best, skipna):
    index = best % a.shape[-2]
    values = np.take_along_axis(a, index, -2)
    is_lacking = (values != values) & skipna
    assert_same(found[1], np.where(is_lacking, -1, index))
    assert_same(found[0][~is_lacking], values[~is_lacking])


RULES = [("f4", False, "first", False), ("u1", False, "last", False), ("f2", True, "last", True)]
SHAPES = [(1, 16), (9, 17), (3, 70, 33), (40, 1007), (5, 1009), (5, 2100), (20_000, 20)]


@pytest.mark.parametrize(("dtype", "largest", "ties", "skipna"), [*RULES, ("M8[s]", True, "first", True)])
def test_scan(dtype, largest, ties, skipna, in_c):
    function = argred.cummax if largest else argred.cummin
    for a in (sample(dtype, shape) for shape in SHAPES):
        found = function(a, -2, ties=ties, skipna=skipna, allow_empty=True)
        check(found, a, np.minimum.accumulate(ranks(a, largest, ties, skipna), -2), skipna)


def test_parts_of_one_long_scan_start_from_a_plain_reduction(in_c, monkeypatch, forget_plans):
    monkeypatch.setattr(scan, "_WORTH_A_KERNEL", 1)
    a = sample("f4", (400_001, 1), has_gaps=False) - np.arange(400_001, dtype="f4")[:, None] // 150_000
    check(argred.cummin(a, 0), a, np.minimum.accumulate(ranks(a, False, "first")), False)


@pytest.mark.parametrize(("dtype", "largest", "ties", "skipna"), RULES)
def test_windows(dtype, largest, ties, skipna, in_c):
    function = argred.rolling_argmax if largest else argred.rolling_argmin
    for shape, window in [*zip(SHAPES, [1, 2, 70, 33, 3, 4, 7], strict=True), ((1100, 47), 1024)]:
        a = sample(dtype, shape)
        found = function(a, window, -2, ties=ties, skipna=skipna, allow_empty=True, return_value=True)
        windows = np.lib.stride_tricks.sliding_window_view(ranks(a, largest, ties, skipna), window, -2)
        check(found, a, windows.min(-1), skipna)


def test_few_long_windows_are_shared_among_the_cores():
    machine = replace(Machine.of(CPU), units=64)
    (call,) = Workload("rolling_argmin", "float32", (1000, 10_000), 0, 1000).kernel_calls(machine)
    assert call.scalars["groups"] >= 64


@pytest.mark.parametrize(("dtype", "largest", "ties", "skipna"), RULES[::2])
def test_top_k(dtype, largest, ties, skipna, in_c):
    for a in (sample(dtype, shape) for shape in [*SHAPES[1:], (50, 10, 3)]):
        found = argred.topk(a, 4, -2, largest=largest, ties=ties, skipna=skipna, allow_empty=True)
        check(found, a, np.sort(ranks(a, largest, ties, skipna), -2)[..., :4, :], skipna)


def test_in_opencl(cpu_queue):
    a = sample("f4", (70, 33))
    order = ranks(a, False, "first")
    check(argred.cummin(a, 0, queue=cpu_queue), a, np.minimum.accumulate(order), False)
    found = argred.rolling_argmin(a, 2, 0, return_value=True, queue=cpu_queue)
    check(found, a, np.minimum(order[:-1], order[1:]), False)
