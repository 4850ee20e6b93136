"""Groups, against a plain loop."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from orderings import DIGIT_SUM, IN_TURN, SMALLER, digit_sum
from pyopencl.array import to_device
from ranks import assert_picked, group_oracle, series
from support import DTYPES, assert_same, nan

import argred

pytestmark = pytest.mark.usefixtures("by_default")

A = series("f4", 5000, 1)
IDS = np.random.default_rng(0).integers(-2, 40, A.size)


def drawn_ids(length, n_groups, seed):
    """At random, in order, or with half of the elements in one group."""
    rng = np.random.default_rng(seed)
    ids = rng.integers(-1, n_groups, length)
    return [ids, np.sort(ids), np.where(rng.random(length) < 0.5, n_groups // 2, ids)][seed % 3]


def check(a, ids, n_groups, function="argmin", ties="first", keep=True, **options):
    given = a if keep is True else np.ma.array(a, mask=~keep)
    grouped, skipna = getattr(argred, f"group_{function[-6:]}"), function.startswith("nan")
    found = grouped(given, ids, n_groups, ties=ties, return_value=True, skipna=skipna, **options)
    assert_picked(found, a, group_oracle(a, ids, n_groups, function, ties, keep), function)


def test_example():
    assert_same(argred.group_argmin([5, 2, 7, 2, 0], [0, 3, 0, 3, -1]), [0, -1, -1, 1])
    assert_same(argred.group_argmax([5, 2, 7, 2, 9], [0, 3, 0, 3, -1], 5, ties="last"), [2, -1, -1, 3, -1])


def test_any_number_of_groups_in_any_order(place):
    sizes = [(1, 1), (31, 3), (33, 100), (5000, 1), (70001, 2), (70001, 10), (70001, 3000), (70001, 70000), (9, 70000)]
    for seed, (length, n_groups) in enumerate(sizes * 2):
        check(series("f4", length, seed), drawn_ids(length, n_groups, seed + seed // 9), n_groups, queue=place)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype(dtype):
    number = DTYPES.index(dtype)
    rules = ("argmin", "argmax")[number % 2], ("first", "last")[number % 3 > 0]
    for seed in range(4):
        check(series(dtype, 3000, seed), (IDS[:3000] % 40).astype(DTYPES[1 + number % 8]), 41, *rules)


@pytest.mark.parametrize("place", ["gpu", "c"], indirect=True)
def test_gaps(place):
    rng = np.random.default_rng(0)
    for seed, n_groups in enumerate([3, 500, 70000]):
        a, ids = rng.choice(np.float32([nan, -np.inf, 0, 1]), 40000), drawn_ids(40000, n_groups, seed)
        keep = (rng.random(a.size) < 0.3) & (ids != 1)
        check(a, ids, n_groups, "nanargmax", "last", keep, allow_empty=True, queue=place)
        with pytest.raises(ValueError, match=r"a group has only masked or NaN elements.*allow_empty"):
            check(a, np.where(ids == 0, 1, ids), n_groups, "nanargmax", "last", keep & (ids != 0), queue=place)
        check(a, np.where(keep & (a == a), ids, -1), n_groups, "nanargmax", "last", keep, queue=place)


@pytest.mark.parametrize("place", ["gpu", "c"], indirect=True)
def test_orders(place):
    a = series("i4", 5000, 1)
    (first, second), index = argred.group_argmax((a % 3, a), IDS, order=IN_TURN, return_value=True, queue=place)
    assert_picked((second, index), a, group_oracle(a % 3 * 2000 + a, IDS, 40, "argmax"), "argmax")
    assert_same(first, second % 3)
    assert_same(argred.group_argmin(a, IDS, order=DIGIT_SUM, queue=place), group_oracle(digit_sum(a), IDS, 40))


@pytest.mark.parametrize("place", ["gpu", "c"], indirect=True)
def test_comparison_of_complex_numbers(place):
    a = series("i4", 5000, 1)
    z = np.complex64(a % 50 + 1j * (a // 50))
    assert_same(argred.group_argmin(z, IDS, order=SMALLER, queue=place), group_oracle((z * z.conj()).real, IDS, 40))


@pytest.mark.parametrize(("dtype", "start"), [("i8", 2**62), ("f8", 1e300)])
def test_keys_that_differ_only_in_their_last_bits(gpu_queue, dtype, start):
    """A GPU screens them by their rank as float32, in local memory for few groups and in global memory for many."""
    rng = np.random.default_rng(0)
    a = (np.array(start, dtype).view("i8") + rng.integers(-99, 99, 30000)).view(dtype)
    for n_groups in (7, 9000):
        check(a, rng.integers(0, n_groups, a.size), n_groups, queue=gpu_queue)


def test_ties_in_data_that_improves():
    a, ids = np.arange(5000, 0, -1, dtype="f4") // 600, IDS % 7
    check(a, ids, 7)
    check(a[::-1].copy(), ids, 7, "nanargmax", "last", IDS != 3)


@pytest.mark.parametrize(("function", "ties"), [("argmin", "first"), ("nanargmax", "last")])
def test_late_winners_among_many_ties(function, ties):
    """Once most elements tie, a better one, a NaN and the first member of a group still get through, at either end."""
    rng = np.random.default_rng(0)
    ids, keep = rng.integers(0, 20, 40000), function == "argmin" or rng.random(40000) < 0.5
    ids[rng.integers(0, ids.size, 40)] = np.arange(20, 60)
    for usual in (0, nan, np.inf, -np.inf):
        a = rng.choice(np.float32([usual, nan, -1, 1]), ids.size, p=[0.9985, 0.0005, 0.0005, 0.0005])
        check(a, ids, 60, function, ties, keep, allow_empty=True)


def test_ties_in_data_that_worsens():
    a, ids = np.arange(5000, dtype="f4") // 600, IDS % 7
    check(a, ids, 7)
    check(a[::-1].copy(), ids, 7, "nanargmax", "last", IDS != 3)
    check(a, ids, 7, "nanargmax", "last", IDS != 3)


def test_short_runs_of_sorted_ids():
    """Some elements are gaps, and some ids lie far from their neighbours or name no group."""
    rng = np.random.default_rng(0)
    ids = np.where(rng.random(30000) < 0.03, rng.choice([-1, 0, 4999], 30000), np.sort(rng.integers(0, 5000, 30000)))
    a, keep = rng.choice(np.float32([nan, -np.inf, 0, 1, 2, 3]), ids.size), rng.random(ids.size) < 0.7
    check(a, ids, 5000)
    check(a, ids, 5000, "nanargmax", "last", keep, allow_empty=True)
    ids[1000:1003], a[1000:1003] = (-1, 5007, -1), (0, 3, 0)
    with pytest.raises(ValueError, match="ids holds 5007"):
        argred.group_argmin(a, ids, 5000)


def test_any_strides_and_masked_ids():
    check(A[::-2], IDS[::2], 40)
    check(A.astype(">f4"), IDS.astype(">i8"), 40)
    check(A, np.broadcast_to(np.intp(1), A.shape), 2)
    masked = np.ma.masked_greater(IDS.astype(np.uint64), 20)
    assert_same(argred.group_argmin(A, masked), group_oracle(A, IDS, 21))


def test_nothing_to_group(place):
    values, index = argred.group_argmin(A[:0], [], 2, return_value=True, queue=place)
    assert_same(values, np.float32([np.inf] * 2))
    assert_same(index, [-1, -1])
    assert argred.group_argmin(A[:0], [], queue=place).shape == argred.group_argmin(A, IDS - 99).shape == (0,)


def test_ids_on_a_device_are_left_out_if_they_name_no_group(any_queue):
    ids = np.where(IDS == 7, 2**62, IDS) * np.where(IDS == 9, 2**32, 1)
    x = to_device(any_queue, A)
    for _ in range(3):
        assert_same(argred.group_argmin(x, to_device(any_queue, ids), 30).get(), group_oracle(A, ids, 30))
    assert_same(argred.group_argmin(x, IDS, 40).get(), group_oracle(A, IDS, 40))
    assert_same(argred.group_argmin(A, to_device(any_queue, IDS)), group_oracle(A, IDS, 40))
    with pytest.raises(ValueError, match="ids holds 39, but n_groups is 39"):
        argred.group_argmin(x, IDS, 39)
    with pytest.raises(ValueError, match="give n_groups"):
        argred.group_argmin(x, to_device(any_queue, IDS))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((A, IDS, 39), ValueError, "ids holds 39, but n_groups is 39"),
        ((A, IDS, 0), ValueError, "but n_groups is 0"),
        ((A, IDS.astype("u8"), 40), ValueError, "ids holds 18446744073709551615"),
        ((A, IDS * 2**50), ValueError, "no memory holds so many groups"),
        ((A, IDS, 2**40), ValueError, "more than this machine's memory"),
        ((A, IDS * 2**34), ValueError, f"the groups 0 to {39 * 2**34} would take"),
        ((A, IDS, np.array([40])), TypeError, "n_groups must be an integer"),
        (([1, 2], pd.Categorical(["x", "y"], ordered=True)), TypeError, "ids is a categorical.*Pass its codes"),
        ((A, IDS, -1), ValueError, "n_groups is -1"),
        ((A, IDS, 40.0), TypeError, "n_groups must be an integer"),
        ((A, IDS[1:]), ValueError, r"ids has shape \(4999,\)"),
        ((A, 0), ValueError, r"ids has shape \(\)"),
        ((A.reshape(2, -1), IDS.reshape(2, -1)), ValueError, "Give a vector"),
        ((A, A), TypeError, "ids has dtype float32"),
        (([1, 2], ["x", "y"]), TypeError, "pandas.factorize"),
    ],
)
def test_refusals(arguments, error, message):
    with pytest.raises(error, match=message):
        argred.group_argmin(*arguments)


def test_chunks_are_merged(small_buffers, shared):
    small_buffers(1 << 12)
    for ids in (IDS, np.sort(IDS)):
        check(A, ids, 45)
    assert max(shared.read) <= 1 << 12
    keep = np.sort(IDS) != 20
    check(A, np.sort(IDS), 45, "nanargmax", "last", keep, allow_empty=True)
    with pytest.raises(ValueError, match="a group has only masked"):
        check(A, np.sort(IDS), 45, "nanargmax", "last", keep)
    check(A, np.sort(IDS), 45, "nanargmax", "last", np.diff(np.sort(IDS), append=40) > 0)


def test_dask():
    x, ids, expected = da.from_array(A, ((700, 0, 4300),)), da.from_array(IDS, 999), group_oracle(A, IDS, 45)
    assert_picked(da.compute(*argred.group_argmin(x, ids, 45, return_value=True)), A, expected, "argmin")
    assert_same(argred.group_argmin(x, IDS, 45).compute(), expected)
    assert_same(argred.group_argmin(A, ids, 45), expected)
    with pytest.raises(ValueError, match="but n_groups is 30"):
        argred.group_argmin(x, ids, 30).compute()
    with pytest.raises(ValueError, match="give n_groups"):
        argred.group_argmin(x, ids)
    masked = da.from_array(np.ma.array(A, mask=IDS == 3), 1200)
    assert argred.group_argmin(masked, ids, 45, allow_empty=True).compute()[3] == -1
    with pytest.raises(ValueError, match="a group has only masked"):
        argred.group_argmin(masked, ids, 45).compute()


@pytest.mark.parametrize("ties", ["first", "last"])
def test_nan_keeps_its_group_against_infinities_and_its_own_bits(in_c, ties):
    """NaN is rare in one draw and common in the other, for the quick screen and for the strict one."""
    rng = np.random.default_rng(0)
    for share in (0.002, 0.4):
        a, ids = rng.choice(np.float32([-np.inf, 0, 1]), 60_000), rng.integers(0, 200, 60_000)
        a[rng.random(a.size) < share] = -np.float32(np.nan)
        members = [np.flatnonzero(ids == group)[:: -1 if ties == "last" else 1] for group in range(200)]
        right = [places[a[places].argmin()] for places in members]
        values, index = argred.group_argmin(a, ids, ties=ties, return_value=True)
        assert_same(index, right)
        assert_same(values.view(np.uint32), a[right].view(np.uint32))
