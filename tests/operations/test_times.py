"""datetime64 and timedelta64. The oracle ranks floats that stand in the same order, with NaN for NaT."""

import dask.array as da
import numpy as np
import pyopencl.array as cla
import pytest
from support import FUNCTIONS, nan, oracle, running_oracle, segment_oracle, sorted_oracle, tricky

import argred

GAPS = {"skipna": True, "allow_empty": True}
NAT = np.datetime64("NaT")


def times(shape, dtype="M8[ns]", seed=0):
    """The earliest and the latest time, their neighbours and NaT, and floats that rank as they do."""
    counts = tricky(np.int64, shape, seed)
    counts[0], counts[1, :-1] = -(2**63), -(2**63)
    ranks = np.unique(counts, return_inverse=True)[1].reshape(shape)
    return counts.view(dtype), np.where(counts == -(2**63), nan, ranks)


def host(x):
    return x.get() if isinstance(x, cla.Array) else np.asarray(x)


def check(result, a, expected):
    """*expected* has indices along the last axis of *a*."""
    values, indices = map(host, result)
    np.testing.assert_array_equal(indices, expected)
    assert values.dtype == a.dtype.newbyteorder("=")
    elements = np.take_along_axis(a, expected.reshape(*a.shape[:-1], -1), -1).reshape(expected.shape)
    np.testing.assert_array_equal(values, np.where(expected < 0, a.dtype.type("NaT"), elements))


@pytest.mark.parametrize("function", FUNCTIONS)
def test_arg_functions(in_c, function):
    for shape, dtype in [((70, 9), "M8[D]"), ((9, 700), ">m8[25us]")]:
        a, ranks = times(shape, dtype.lstrip(">"))
        a, expected = a.astype(dtype), oracle(ranks, function)[1]
        check(getattr(argred, function)(a, 1, return_value=True, allow_empty=True), a, expected)
        if not function.startswith("nan"):
            np.testing.assert_array_equal(expected, getattr(np, function)(a, 1))


def test_no_candidate_is_nat(in_c):
    a, ranks = times((9, 700))
    mask = np.arange(9)[:, None] % 3 > 0
    result = argred.argmax(a, 1, where=mask, ties="last", return_value=True, allow_empty=True)
    check(result, a, oracle(ranks, "argmax", "last", mask)[1])
    values, indices = argred.cummin(np.ma.array(a[3], mask=np.arange(700) < 2), allow_empty=True)
    check((values, indices), a[3], np.r_[-1, -1, running_oracle(ranks[3, 2:]) + 2])
    with pytest.raises(ValueError, match="All-NaN"):
        argred.nanargmax(a, 1)


def test_all_of_a_narrow_matrix(in_c):
    a = np.arange(4 * 9000).reshape(-1, 4).astype("M8[s]")[:, :3]
    assert argred.argmax(a, return_value=True) == (a[-1, -1], a.size - 1)
    a[77, 1] = NAT
    value, index = argred.argmax(a, return_value=True)
    assert np.isnat(value) and index == 77 * 3 + 1


def check_family(a, ranks, put=np.asarray):
    order = sorted_oracle(ranks, "argmax")
    check(argred.topk(put(a), 5), a, order[:, :5])
    check(argred.cummax(put(a)), a, running_oracle(ranks, "argmax"))
    numbers = [[j for j in row if ranks[i, j] == ranks[i, j]] for i, row in enumerate(sorted_oracle(ranks))]
    check(argred.topk(put(a), 5, largest=False, **GAPS), a, np.array([(row + [-1] * 5)[:5] for row in numbers]))
    offsets = [0, 0, 900, 1500, 1507, a.size]
    result = argred.segment_argmax(put(a.ravel()), offsets, return_value=True)
    check(result, a.ravel(), segment_oracle(ranks.ravel(), offsets, "argmax"))


@pytest.mark.parametrize("skipna", [False, True])
def test_extremes_groups_and_windows(in_c, skipna):
    (a, ranks), options = times((9, 700)), {"return_value": True, "skipna": skipna, "allow_empty": True}
    least, greatest = ("nan" * skipna + name for name in ("argmin", "argmax"))
    for result, function in zip(argred.argminmax(a, 1, **options), (least, greatest), strict=True):
        check(result, a, oracle(ranks, function)[1])
    ids = np.arange(a.size) // 700 * 3 + np.arange(a.size) % 3
    expected = oracle(np.tile(ranks.ravel(), (28, 1)), greatest, mask=ids == np.arange(28)[:, None])[1]
    check(argred.group_argmax(a.ravel(), ids, 28, **options), a.ravel(), expected)
    for window in (3, 40):
        found = oracle(np.lib.stride_tricks.sliding_window_view(ranks[:4], window, 1), greatest)[1]
        expected = np.where(found < 0, -1, found + np.arange(701 - window))
        check(argred.rolling_argmax(a[:4], window, **options), a[:4], expected)


def test_family_whole_and_in_chunks(in_c, small_buffers):
    a, ranks = times((9, 700))
    check_family(a, ranks)
    small_buffers(2048)
    check_family(a, ranks)
    check(argred.argmax(a, 1, return_value=True), a, np.argmax(a, 1))


def test_on_a_device(any_queue):
    a, ranks = times((9, 700), "m8[s]")
    on_device = cla.to_device(any_queue, a.view(np.int64)).view(a.dtype)
    check(argred.argmax(on_device, 1, return_value=True), a, np.argmax(a, 1))
    check(
        argred.nanargmin(a, 1, return_value=True, allow_empty=True, queue=any_queue), a, oracle(ranks, "nanargmin")[1]
    )
    check(argred.cummax(on_device), a, running_oracle(ranks, "argmax"))


def test_on_dask(in_c):
    a, ranks = times((9, 700))
    lazy = da.from_array(a, (4, 300))
    check(argred.nanargmin(lazy, 1, return_value=True, allow_empty=True), a, oracle(ranks, "nanargmin")[1])
    check(argred.topk(lazy, 5), a, sorted_oracle(ranks, "argmax")[:, :5])


def test_chunks_in_other_units_rank_as_times(in_c):
    chunks = [np.array([2], "M8[D]"), np.array([47], "M8[h]")]
    lazy = da.zeros(2, chunks=1).map_blocks(lambda _, block_id: chunks[block_id[0]], dtype="M8[h]")
    assert tuple(x.compute() for x in argred.argmax(lazy, return_value=True)) == (np.datetime64(48, "h"), 0)


@pytest.mark.parametrize(
    ("key", "formula"),
    [
        ("abs(t - u)", lambda t, u, d: abs(t - u)),
        ("max(t, u + 2*d) if t != u else u", lambda t, u, d: np.where(t != u, np.maximum(t, u + 2 * d), u)),
        ("(t - u) / d + (t < u)", lambda t, u, d: (t - u) / d + (t < u)),
    ],
)
def test_keys_of_an_order_convert_units(in_c, key, formula):
    rng = np.random.default_rng(0)
    t, u = rng.integers(0, 300, (40, 6)).astype("M8[h]"), rng.integers(0, 12, (40, 6)).astype("M8[D]")
    t[rng.random(t.shape) < 0.1], u[rng.random(t.shape) < 0.1], t[0] = NAT, NAT, NAT
    operands, order = (t, u, np.timedelta64(90, "m")), argred.Order(key, operands="t, u, d")
    keys = formula(*operands)
    ranks = np.where(keys != keys, nan, keys.astype(np.int64) if keys.dtype.kind in "mM" else keys)
    for function in ("argmax", "nanargmin"):
        values, indices = getattr(argred, function)(operands, 1, order=order, return_value=True, allow_empty=True)
        check((values[1], indices), u, oracle(ranks, function)[1])


def test_dates_as_one_of_several_keys(in_c):
    day, price = np.array(["2024-01-02", "2024-01-03", "2024-01-03"], "M8[D]"), [10, 30, 20]
    order = argred.Order(["-day", "price"], operands="day, price")
    (days, _), indices = argred.topk((day, price), 3, largest=False, order=order)
    check((days, indices), day, np.array([2, 1, 0]))


@pytest.mark.parametrize(("key", "message"), [("sqrt(x)", "takes"), ("x*y", "takes"), ("x - y", "no fixed number")])
def test_what_makes_no_sense_for_times_is_refused(key, message):
    with pytest.raises(TypeError, match=message):
        argred.argmin((np.ones(2, "M8[M]"), np.ones(2, "M8[D]")), order=argred.Order(key, operands="x, y"))


def test_nearest_refuses_times():
    with pytest.raises(TypeError, match="datetime64"):
        argred.nearest(np.ones((2, 1), "M8[s]"), np.ones((2, 1), "M8[s]"))
