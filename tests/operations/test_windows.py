"""Sliding windows, against the ranks of a stable sort."""

from dataclasses import replace

import dask.array as da
import numpy as np
import pytest
from orderings import DIGIT_SUM, IN_TURN, digit_sum
from pyopencl.array import to_device
from ranks import assert_picked, series, window_oracle
from support import DTYPES, GPU, assert_same, nan, posing_as

import argred
from argred.runtime.devices import backend_named
from argred.runtime.programs import machine_of
from argred.schedules.table import Machine, Row
from argred.tuning.workloads import Workload

pytestmark = pytest.mark.usefixtures("by_default")

A = series("f4", (3, 1500), 1)


def check(a, window, function="argmin", ties="first", axis=-1, keep=True, **options):
    given = a if keep is True else np.ma.array(a, mask=~keep)
    rolling, skipna = getattr(argred, f"rolling_{function[-6:]}"), function.startswith("nan")
    found = rolling(given, window, axis, ties=ties, return_value=True, skipna=skipna, allow_empty=True, **options)
    keep = keep if keep is True else np.moveaxis(keep, axis, -1)
    expected = window_oracle(np.moveaxis(a, axis, -1), window, function, ties, keep)
    assert_picked(found, a, np.moveaxis(expected, -1, axis), function, axis)


@pytest.fixture
def short_blocks(monkeypatch, forget_plans):
    """Blocks of 64 in C, so that a short row has several levels of middles."""
    machine = machine_of(backend := backend_named("c"))
    row = Row("any", "any", "rolling_argmin", "any", "any", (("worker_bytes", 1), ("group_bytes", 4096)))
    monkeypatch.setattr(backend.state, "machine", replace(machine, rows=(*machine.rows, row)))
    forget_plans()


def test_example():
    assert_same(argred.rolling_argmin([3, 1, 4, 1, 5, 9, 2], 3), [1, 1, 3, 3, 6])
    assert_same(argred.rolling_argmin([3, 1, 4, 1, 5, 9, 2], 3, ties="last"), [1, 3, 3, 3, 6])


@pytest.mark.parametrize("place", ["gpu", "c"], indirect=True)
def test_windows_on_both_sides_of_every_block(place):
    for seed, window in enumerate([1, 2, 3, 16, 17, 56, 57, 223, 224, 225, 449, 1024, 1025, 4095, 4096, 4097, 8193]):
        for length in (window, window + 1, 2 * window + 300):
            check(series("f4", (2, length), seed + length), window, queue=place)


def test_middles_of_several_levels(short_blocks, gpu_queue):
    for seed, window in enumerate([65, 129, 1087, 1088, 1153, 17001]):
        check(series("f4", (1, window + 700), seed), window)
    check(series("f4", (1, 6000), 1), 4999, queue=gpu_queue)


@pytest.mark.parametrize(
    ("shape", "axis", "window", "function", "ties"),
    [
        ((2, 1500), 1, 6, "nanargmin", "last"),
        ((2, 1500), 1, 97, "argmin", "first"),  # the longest for which few elements are staged behind a block
        ((2, 1500), 1, 98, "argmax", "last"),
        ((70, 40), 1, 14, "argmin", "first"),
        ((1, 4000), 1, 1700, "nanargmax", "first"),
        ((3000, 3), 0, 2200, "argmax", "last"),
    ],
    ids=str,
)
def test_gpu_kernels_for_much_data(queue, shape, axis, window, function, ties):
    """They are compiled for one size of team, and test no position unless a block is near its row's end."""
    machine, row = Machine.of(GPU), Row("any", "any", "rolling_argmin", "any", "any", (("group_bytes", 1),))
    machine = replace(machine, rows=(*machine.rows, row))
    assert Workload("rolling_argmin", "float32", shape, axis, window).kernel_calls(machine)[-1].recipe.team_bits >= 0
    queue, a = posing_as(machine, queue), series("f4", shape, 1)
    for data in (a, series("f4", shape, 2), np.sort(a, axis), -np.sort(a, axis)):
        check(data, window, function, ties, axis, queue=queue)


def test_every_window_up_to_two_blocks_of_a_small_team(gpu_queue):
    a = series("f4", (300, 19), 1)
    for window in range(1, 125):
        check(a, window, axis=0, queue=gpu_queue)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype(dtype):
    number = DTYPES.index(dtype)
    for seed, window in enumerate([4, 5, 40, 333, 1100]):
        check(
            series(dtype, (5, 1300), seed), window, ("argmin", "argmax")[number % 2], ("first", "last")[number % 3 > 0]
        )


@pytest.mark.parametrize("place", ["gpu", "c"], indirect=True)
def test_columns_with_gaps(place):
    """Whole windows are masked or NaN, and the last of equals wins."""
    a, rng = series("f4", (2, 37, 900), 0).transpose(0, 2, 1).copy(), np.random.default_rng(0)
    keep = rng.random(a.shape) < rng.random(37) ** 4
    for window in (5, 17, 20, 300, 601):
        check(a, window, "nanargmax", "last", 1, keep, queue=place)


def test_any_strides():
    check(A.reshape(-1, 20), 3)
    check(A[::-1, ::-2], 30)
    check(np.broadcast_to(A[0], (2, 1500)), 30)
    check(A.astype(">f4"), 30)
    check(A.T, 30, axis=0)
    assert argred.rolling_argmin(np.empty((0, 9), "f4"), 4).shape == (0, 6)


def test_orders(short_blocks):
    a = series("i4", (2, 600), 1)
    for window in (9, 200):
        (first, second), index = argred.rolling_argmax((a % 3, a), window, order=IN_TURN, return_value=True)
        assert_picked((second, index), a, window_oracle(a % 3 * 2000 + a, window, "argmax"), "argmax")
        assert_same(first, second % 3)
    assert_same(argred.rolling_argmin(a, 9, order=DIGIT_SUM), window_oracle(digit_sum(a), 9))


def test_window_without_a_candidate():
    a = np.float32([2, nan, nan, nan, 1, 3])
    assert_same(argred.rolling_argmin(a, 3), [1, 1, 2, 3])
    assert_same(argred.rolling_argmin(a, 4, skipna=True), [0, 4, 4])
    assert_same(argred.rolling_argmin(a, 3, skipna=True, allow_empty=True), [0, -1, 4, 4])
    with pytest.raises(ValueError, match=r"a window has only NaN elements.*allow_empty"):
        argred.rolling_argmin(a, 3, skipna=True)


def test_device_array(gpu_queue):
    x = to_device(gpu_queue, A)
    assert_same(argred.rolling_argmin(x[1:, 7:], 300).get(), window_oracle(A[1:, 7:], 300))
    with pytest.raises(ValueError, match="window is 1501"):
        argred.rolling_argmin(x, 1501)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((A, 0), ValueError, "window is 0, and must be from 1 to the length of the axis, which is 1500"),
        ((A, -1), ValueError, "window is -1"),
        ((A, 4, 0), ValueError, "window is 4.* which is 3"),
        ((A, 2**70), ValueError, "window is 1180"),
        (([], 1), ValueError, "which is 0"),
        ((A, 2.0), TypeError, "window must be an integer"),
        ((A, True), TypeError, "window must be an integer"),
        ((A, 2, None), ValueError, "along one axis"),
        ((np.float32(1), 1), ValueError, "along one axis"),
        ((A, 2, 2), ValueError, "axis 2"),
    ],
)
def test_refusals(arguments, error, message):
    with pytest.raises(error, match=message):
        argred.rolling_argmin(*arguments)


@pytest.mark.parametrize("window", [3, 100, 1400])
def test_chunks_overlap_by_a_window(small_buffers, shared, window):
    small_buffers(1 << 14)
    check(A, window)
    check(A.T.copy(), window, axis=0)
    assert len(shared.read) > 4
    assert max(shared.read) <= 1 << 14


def test_file_is_read_within_the_budget(tmp_path, shared):
    np.save(tmp_path / "a.npy", a := series("f4", 400_000, 1))
    done = []
    with argred.streaming(1 << 20, progress=done.append):
        index = argred.rolling_argmin(np.load(tmp_path / "a.npy", mmap_mode="r"), 50)
    assert_same(index, np.lib.stride_tricks.sliding_window_view(a, 50).argmin(1) + np.arange(index.size))
    assert max(shared.read) <= 1 << 20
    assert sum(done) == a.size


@pytest.mark.parametrize("chunks", [-1, (2, 400), ((1, 0, 2), (0, 1, 30, 0, 1469))], ids=str)
def test_dask(chunks):
    for window in (1, 100, 1000, 1500):
        found = argred.rolling_argmin(da.from_array(A, chunks), window, return_value=True)
        assert_picked(da.compute(*found, scheduler="synchronous"), A, window_oracle(A, window), "argmin")


def test_dask_with_rows_of_unknown_number():
    x = da.from_array(A, (1, 400))
    found = argred.rolling_argmin(x[da.from_array([True, False, True], 1)], 100)
    assert_same(found.compute(), window_oracle(A[::2], 100))
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        argred.rolling_argmin(x[0][x[0] > 5], 2)


def test_dask_with_masks_and_broadcast_operands():
    keep, a = A > 1900, series("i4", (2, 600), 1)
    x = da.concatenate([da.from_array(A[:, :700], 350), da.from_array(np.ma.array(A, mask=~keep)[:, 700:], 400)], 1)
    expected = window_oracle(A, 30, "argmin", "first", keep | (np.arange(1500) < 700))
    assert_same(argred.rolling_argmin(x, 30, allow_empty=True).compute(), expected)
    with pytest.raises(ValueError, match="only masked"):
        argred.rolling_argmin(x, 30).compute()
    found = argred.rolling_argmax((a[:, :1], da.from_array(a, (1, 250))), 9, order=IN_TURN)
    assert_same(found.compute(), window_oracle(a, 9, "argmax"))
