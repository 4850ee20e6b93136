"""nearest's filter and its bound, on data that is drawn to defeat them, and the edges of the exact form."""

import ctypes
import warnings
from dataclasses import replace

import dask
import dask.array as da
import ml_dtypes
import numpy as np
import pytest
from pyopencl.array import to_device
from support import assert_same, inf, nan, sorted_oracle

import argred
from argred.backends.c.launches import DeferredLaunch
from argred.operations import searches
from argred.runtime import plans
from argred.runtime.devices import backend_for
from argred.runtime.programs import machine_of
from argred.schedules.neighbours.cpu import CpuSweep
from argred.schedules.neighbours.forms import Rounding

N, M, D = 180, 640, 37  # just enough for a filter, and for a GPU's tiles


def keys(x, c, metric="sqeuclidean"):
    """The least wins. Each pair is summed in the same order, so equal centres get equal keys."""
    x, c = x.astype(np.float64)[:, None], c.astype(np.float64)
    with np.errstate(all="ignore"):
        if metric == "cosine":
            return np.clip(1 - (x * c).sum(-1) / (np.sqrt((x * x).sum(-1)) * np.sqrt((c * c).sum(-1))), 0, 2)
        return (-x * c if metric == "dot" else abs(x - c) if metric == "manhattan" else (x - c) ** 2).sum(-1)


def expected(x, c, k, metric="sqeuclidean", ties="first", skipna=False, exclude_self=False):
    table = keys(x, c, metric)
    order = sorted_oracle(table, "argmin", ties)
    is_out = np.isnan(table) & skipna | np.eye(*table.shape, dtype=bool) & exclude_self
    rows = [[*row[~out[row]], *[-1] * k][:k] for row, out in zip(order, is_out, strict=True)]
    return np.array(rows).reshape(len(x), k)


def mistakes(x, c, k, found, metric="sqeuclidean", **options):
    """The places where *found* is wrong by more than the rounding of float64, or takes the wrong one of two twins."""
    table, right, found = keys(x, c, metric), expected(x, c, k, metric, **options), found.reshape(len(x), k)
    ours, best = (np.take_along_axis(table, index, 1) for index in (found, right))
    with np.errstate(all="ignore"):
        sizes = {"cosine": 1, "dot": (abs(x.astype(float))[:, None] * abs(c[right])).sum(-1)}.get(metric, best)
        is_near = (abs(ours - best) <= 1e-14 * sizes) & (c[found] != c[right]).any(-1) & (found >= 0)
    return int(((found != right) & ~is_near).sum())


def near_ties(rng, x, c):
    """Some copies of each centre, a few last bits apart. Their number is around that of a filter's spare entries."""
    c = c[np.arange(len(c)) // rng.integers(2, 14)]
    return x, rng.permutation(c + np.spacing(c) * rng.integers(-2, 3, c.shape))


def shell(rng, x, c):
    """All centres are almost equally far from the points."""
    return x * 1e-7 + 1, c / np.linalg.norm(c, axis=1, keepdims=True) + 1


def one_sided(rng, x, c):
    """Roundings that add up: every term but the first is just too small to change the sum."""
    x, c = np.ones_like(x) * 2.0**-12, (0.5 + rng.random((len(c), 1)) / 2) * np.ones_like(c) * 2.0**-12
    x[:, 0], c[:, 0] = 1, 1 + rng.integers(0, 9, len(c)) * 2.0**-23
    x[::2] *= -1
    c[1::2] *= -1  # or an origin amid the centres would take it all away
    return x, c


def scaled(rng, x, low, high):
    return x * 10.0 ** rng.integers(low, high + 1, (len(x), 1))


def wild(rng, x, c):
    for a in (x, c):
        for value in rng.choice([nan, inf, -inf, 0, 3e38, 1e-44], rng.integers(1, 9)):
            a[rng.integers(len(a)), slice(None) if value == 0 or rng.random() < 0.5 else -1] = value
    return x, c


DRAWS = {
    "plain": lambda rng, x, c: (x, c),
    "near ties": near_ties,
    "shell": shell,
    "one-sided": one_sided,
    "offset": lambda rng, x, c: (x + 1e4, c + 1e4),
    "two clusters": lambda rng, x, c: [a + 1e4 * rng.integers(0, 2, (len(a), 1)) for a in (x, c)],
    "equal centres": lambda rng, x, c: (x, c[rng.integers(0, rng.choice([1, 5, 200]), len(c))]),
    "whole numbers": lambda rng, x, c: (x.round() + 2, c.round() + 2),
    "among the centres": lambda rng, x, c: (c[: len(x)], c),
    "huge": lambda rng, x, c: (scaled(rng, x, 16, 20), scaled(rng, c, 16, 20)),
    "tiny": lambda rng, x, c: (scaled(rng, x, -24, -18), scaled(rng, c, -24, -18)),
    "subnormal": lambda rng, x, c: (x * 1e-42, c * 1e-42),
    "mixed scales": lambda rng, x, c: (scaled(rng, x, -30, 30), scaled(rng, c, -30, 30)),
    "wild": wild,
}
#: With those that only tell which of a CPU's filters settles what.
ALL_DRAWS = DRAWS | {
    "a few scales": lambda rng, x, c: (scaled(rng, x, -6, 6), scaled(rng, c, -6, 6)),
    "exact ties": lambda rng, x, c: (x * (np.arange(x.shape[1]) == 0), np.sign(c)),
}


def drawn(name, n=N, m=M, d=D, seed=0):
    rng = np.random.default_rng([seed, list(ALL_DRAWS).index(name)])
    x, c = ALL_DRAWS[name](rng, *(rng.standard_normal((size, d), np.float32) for size in (n, m)))
    return x.astype(np.float32), c.astype(np.float32)


def quietly(*arguments, **options):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "nearest: centre")
        return argred.nearest(*arguments, **options)


@pytest.mark.parametrize(
    ("place", "metric", "shape", "k", "options"),
    [
        ("c", "sqeuclidean", (N, M, D), 1, {}),
        ("c", "sqeuclidean", (N, M, D), 5, {"ties": "last", "skipna": True}),
        ("c", "sqeuclidean", (N, 8000, 3), 1, {}),
        ("c", "sqeuclidean", (3, 2000, D), 5, {"ties": "last"}),
        ("c", "manhattan", (N, M, D), 1, {"ties": "last"}),
        ("c", "dot", (N, M, D), 1, {}),
        ("c", "cosine", (N, M, D), 3, {"skipna": True}),
        ("c", "cosine", (3, 2000, D), 3, {"skipna": True}),
        ("cpu", "sqeuclidean", (N, M, D), 5, {"ties": "last", "skipna": True}),
        ("cpu", "dot", (3, 2000, D), 1, {}),
        ("gpu", "sqeuclidean", (N, M, D), 5, {"ties": "last", "skipna": True}),
        ("gpu", "cosine", (N, M, D), 1, {}),
    ],
    indirect=["place"],
    ids=str,
)
def test_filter_loses_no_winner(place, metric, shape, k, options, request):
    if place is None:  # so that the filter in float32 gets all points, also on a CPU that has a coarser one
        request.getfixturevalue("afresh")
    first = 1000 * request.config.getoption("--draw")
    for seed in range(first, first + request.config.getoption("--effort")):
        for name in DRAWS:
            x, c = drawn(name, *shape, seed)
            found = quietly(x, c, k, metric=metric, allow_empty=True, queue=place, **options)
            assert not mistakes(x, c, k, found, metric, **options), (name, seed)


def count_flagged(monkeypatch):
    """A list that gets the number of points for each later kernel of a search."""
    counts, run = [], DeferredLaunch.run

    def counted(self, addresses):
        counts.append(ctypes.c_int32.from_address(addresses[self.count]).value)
        run(self, addresses)

    monkeypatch.setattr(DeferredLaunch, "run", counted)
    return counts


@pytest.fixture
def afresh(in_c, monkeypatch):
    """For a test that changes how a search is planned. On every CPU, its first filter is then that in float32."""
    machine = replace(machine_of(backend_for()), multiplies_pairs=False, has_short_products=False)
    monkeypatch.setattr(backend_for().state, "machine", machine)
    backend_for().state.plans.clear()
    yield
    backend_for().state.plans.clear()


@pytest.mark.parametrize(("metric", "name"), [("sqeuclidean", "shell"), ("dot", "one-sided"), ("dot", "near ties")])
def test_draws_find_a_bound_that_is_too_small(afresh, monkeypatch, metric, name):
    monkeypatch.setattr(Rounding, "of", lambda *dtypes: Rounding(0, 0, 0))
    x, c = drawn(name)
    assert mistakes(x, c, 1, argred.nearest(x, c, metric=metric), metric)


@pytest.mark.parametrize(
    ("filters", "metric", "settled", "unsettled"),
    [
        (1, "sqeuclidean", ["plain", "offset", "a few scales"], "two clusters"),
        (1, "dot", ["plain", "offset"], "mixed scales"),
        (
            2,
            "sqeuclidean",
            ["two clusters", "equal centres", "near ties", "shell", "huge", "mixed scales"],
            "exact ties",
        ),
    ],
)
def test_filters_settle_what_they_are_for(afresh, monkeypatch, filters, metric, settled, unsettled):
    """The plan is cut off ahead of the exact sweep, and perhaps of the second filter."""

    def cut_off(self):
        plan(self)
        del self.planner.calls[{1: 3, 2: 7}[filters] :]

    plan = searches.Search.plan
    monkeypatch.setattr(searches.Search, "plan", cut_off)
    for name in (*settled, unsettled):
        x, c = drawn(name)
        wrong = mistakes(x, c, 1, argred.nearest(x, c, metric=metric), metric)
        assert wrong <= N // 50 if name in settled else wrong > N // 10, name


@pytest.fixture
def recipes(afresh, monkeypatch):
    """Of the kernels that the searches have asked for."""
    recipes, built = [], plans.built
    monkeypatch.setattr(plans, "built", lambda backend, recipe: recipes.append(recipe) or built(backend, recipe))
    return recipes


def sweeps(recipes):
    """For each different one, whether it is a filter."""
    return [recipe.ranking.is_filter for recipe in dict.fromkeys(recipes) if isinstance(recipe, CpuSweep)]


def test_copies_of_centres_that_share_a_place_in_the_table_need_no_exact_sweep(recipes):
    x = drawn("plain", 1000, 1, 8)[0]
    assert_same(argred.nearest(x, np.tile(x, (20, 1))), np.arange(len(x)))
    assert sweeps(recipes) == [True, True]


def test_few_points_get_no_second_filter(recipes):
    x, c = drawn("equal centres", 20, 8000)
    assert not mistakes(x, c, 1, argred.nearest(x, c))
    assert sweeps(recipes) == [True, False]


def test_later_sweeps_are_built_when_a_point_needs_them(recipes):
    for name, count in [("among the centres", 3), ("shell", 7), ("exact ties", 9), ("shell", 9)]:
        x, c = drawn(name)
        assert not mistakes(x, c, 1, argred.nearest(x, c))
        assert len(recipes) == count


@pytest.mark.parametrize("pair", [[0, 1], [0, -1]], ids=["in one part", "in two parts of the trial"])
@pytest.mark.parametrize(("gap", "verdicts"), [(1, [False, False]), (1e-6, [True, False]), (0, [True, True])])
def test_filter_that_fails_its_trial_passes_all_points_on(afresh, monkeypatch, gap, verdicts, pair):
    """Three points in four lie between two centres, and by *gap* nearer to one. Filters would settle the others."""
    x, c = drawn("plain", 2100, 330)
    x *= 0.1
    x[:, 0], c[pair] = gap, 0
    x[::4], c[pair, 0] = c[np.arange(len(x) // 4) % 300 + 2], (-1, 1)
    found = argred.nearest(x, c)
    assert not any(mistakes(x[rows], c, 1, found[rows]) for rows in np.array_split(np.arange(len(x)), 8))
    counts = count_flagged(monkeypatch)
    backend_for().state.plans.clear()
    assert_same(argred.nearest(x, c), found)
    assert [count == len(x) for count in (counts[0], counts[-1])] == verdicts


def test_last_of_many_centres_with_nan_wins(in_c):
    x, c = drawn("plain")
    c[5::7, 3] = nan
    assert_same(quietly(x, c, metric="manhattan", ties="last"), [range(5, M, 7)[-1]] * N)


def test_exact_sweep_sees_nan_and_infinity_in_preshuffled_centres(in_c):
    x, c = drawn("plain", 9, 40)
    x[0, 0], c[21, 3] = inf, nan
    assert_same(quietly(x[1:], argred.preshuffle(c)), [21] * 8)
    assert_same(quietly(x, argred.preshuffle(c)), [21] * 9)
    assert_same(argred.nearest(x[1:], argred.preshuffle(np.full_like(c, inf))), [0] * 8)


@pytest.mark.parametrize(("metric", "d"), [("sqeuclidean", 1), ("manhattan", D)])
def test_filter_allows_for_float64_that_it_rounds(in_c, metric, d):
    rng = np.random.default_rng(0)
    for spread in (1, 1e-4, 1e-6, 1e-7, 1e-9):  # of clusters, of which the origin lies in one
        x, c = (
            spread * rng.standard_normal((size, d)) + rng.integers(0, 9, (size, 1)) / 7 for size in (N, 24_000 // d)
        )
        assert not mistakes(x, c, 1, argred.nearest(x, c, metric=metric), metric), spread


def test_long_lists_of_sorted_centres(in_c):
    """Each centre is nearer than all before it. The sizes are on both sides of a vector, and of each change of path."""
    c = np.linspace(1, 2, 2100, dtype=np.float32)[:, None] * np.ones(D, np.float32)
    x = c[-9:] + 1
    for k in (100, 110, 111, 2048, 2049, 2100):
        assert_same(argred.nearest(x, c, k), np.tile(np.arange(2100)[: -k - 1 : -1], (9, 1)))
    others = [[j for j in range(2099, -1, -1) if j != i] for i in range(9)]
    assert_same(argred.nearest(x, c, 2099, exclude_self=True), others)


@pytest.mark.parametrize(
    ("n", "m", "d", "max_bytes"),
    [(N, M, D, 20_000), (800, searches.FEW_CENTERS, 19, 9000), (800, searches.FEW_CENTERS + 4, 19, 9000)],
)
def test_result_has_the_same_bits_however_it_is_found(in_c, small_buffers, n, m, d, max_bytes):
    """The centres are permutations of each other, so the rounding of the exact form alone ranks them."""
    rng = np.random.default_rng(0)
    x = np.linspace(1, 2, n)[:, None] * np.ones(d)
    c = rng.permuted(rng.standard_normal((m // 4, d)).repeat(4, 0), axis=1)
    whole = argred.nearest(x, c, 2, return_value=True)
    assert_same(argred.nearest(x[:9], c, 2, return_value=True), [a[:9] for a in whole])  # with no filter
    assert_same(argred.nearest(x[:3], c, 2, return_value=True), [a[:3] for a in whole])  # with centres in the lanes
    small_buffers(max_bytes)
    assert_same(argred.nearest(x, c, 2, return_value=True), whole)


@pytest.mark.parametrize(
    ("place", "metric", "short"),
    [("c", "sqeuclidean", 100), ("c", "cosine", 100), ("gpu", "cosine", 64)],
    indirect=["place"],
)
def test_long_list_starts_with_the_short_one(place, metric, short):
    """Rounding alone ranks the permutations of a centre, and the multiples of a point."""
    rng = np.random.default_rng(0)
    x = np.linspace(1, 2, 9)[:, None] * np.ones(D)
    c = rng.permuted(np.tile(rng.standard_normal(D), (2100, 1)), axis=1)
    c[::2] = rng.random((1050, 1))
    long, first = (argred.nearest(x, c, k, metric=metric, return_value=True, queue=place) for k in (2100, short))
    assert_same(first, [a[:, :short] for a in long])
    assert (np.diff(long[0]) >= 0).all()


def test_long_lists_of_several_batches_of_points(afresh, monkeypatch):
    monkeypatch.setattr(searches, "_CORE_BYTES", 50 * 8 * M // machine_of(backend_for()).units)
    c, options = drawn("wild")[1], {"ties": "last", "skipna": True, "exclude_self": True}
    c[::3] = c[1]
    for k in (300, M - 1):
        found = argred.nearest(c[:N], c, k, allow_empty=True, **options)
        assert not mistakes(c[:N], c, k, found, **options)
    assert (found == -1).any()


@pytest.mark.parametrize("options", [{}, {"ties": "last", "skipna": True}], ids=str)
def test_exact_sweep_keeps_the_rule_for_ties_across_its_mixed_blocks(in_c, options):
    rng = np.random.default_rng(0)
    x, c = (rng.integers(0, 3, (size, 2)).astype(np.float32) for size in (20, 2000))
    c[rng.integers(0, len(c), 7)] = nan
    assert_same(quietly(x, c, 30, **options), expected(x, c, 30, **options))


def test_sweep_of_a_few_points_keeps_that_rule_across_its_mixed_stretches(in_c):
    rng = np.random.default_rng(0)
    x, c = (rng.integers(0, 2, (size, D)).astype(np.float32) for size in (3, 40))
    c = c[rng.integers(0, len(c), 11_000)]
    assert_same(argred.nearest(x, c, 5, ties="last"), expected(x, c, 5, ties="last"))
    assert_same(argred.nearest(x, c, 200), expected(x, c, 200))


@pytest.mark.parametrize("n", [1, N])
def test_squares_beyond_the_range_of_float32(place, n):
    for far, near in [(9e19, 3e19), (9e-30, 3e-30)]:
        x, c = np.zeros((n, 3), np.float32), np.float32([[far, 0, 0], [0, near, 0]])
        values, index = argred.nearest(x, c, metric="euclidean", return_value=True, queue=place)
        assert_same(index, [1] * n)
        np.testing.assert_allclose(values, near, rtol=1e-6)


def test_cosine_stays_in_its_range(place):
    x = drawn("plain", N)[0]
    for sign, end in [(1, 0), (-1, 2)]:
        values = [
            argred.nearest(row, sign * 3 * row[None], metric="cosine", return_value=True, queue=place)[0] for row in x
        ]
        assert 0 <= min(values) <= max(values) <= 2
        np.testing.assert_allclose(values, end, atol=1e-6)


@pytest.mark.parametrize(("flaw", "words"), [(0, "is a zero vector"), (nan, "holds a NaN")])
def test_centre_without_a_cosine_warns_or_is_skipped(in_c, flaw, words):
    x, c = drawn("plain")
    c[77], x[0] = flaw, 0
    for given in (c, argred.preshuffle(c)):
        with pytest.warns(RuntimeWarning, match=f"centre 77 {words}.*skipna=True") as caught:
            assert_same(argred.nearest(x, given, 3, metric="cosine")[1:, 0], [77] * (N - 1))
        assert caught[0].filename == __file__
    with warnings.catch_warnings(action="error"):
        argred.nearest(x, c[:77], 3, metric="cosine")
        values, index = argred.nearest(x, c, 3, metric="cosine", skipna=True, allow_empty=True, return_value=True)
    assert_same(index, expected(x, c, 3, "cosine", skipna=True))
    assert_same(values[0], [inf] * 3)
    with pytest.raises(ValueError, match=r"no candidate\. With allow_empty=True"):
        argred.nearest(x, c, 3, metric="cosine", skipna=True)


def test_device_arrays_skip_nan_and_exclude_self(any_queue):
    x = drawn("wild", N, N)[1]
    x[7, 1] = nan
    on_device, options = to_device(any_queue, x), {"ties": "last", "skipna": True}
    found = argred.nearest(on_device, on_device, 5, exclude_self=True, **options).get()
    assert not mistakes(x, x, 5, found, exclude_self=True, **options)
    assert (found == -1).any()
    one = argred.nearest(on_device[9], on_device, 5, **options)
    assert_same(one.get(), expected(x[9:10], x, 5, **options)[0])


@pytest.mark.parametrize("k", [1, 5])
def test_exclude_self_keeps_twins_in_chunks_and_under_dask(in_c, small_buffers, k):
    c = drawn("equal centres", m=300)[1]
    c[::3] = drawn("plain", m=100)[1]
    right = expected(c, c, k, exclude_self=True).squeeze()
    assert_same(argred.nearest(c, c, k, exclude_self=True), right)
    assert_same(argred.nearest(c[:7], c, k, exclude_self=True), right[:7])
    assert_same(argred.nearest(da.from_array(c, ((170, 0, 130), D)), c, k, exclude_self=True).compute(), right)
    small_buffers(20_000)
    assert_same(argred.nearest(c, argred.preshuffle(c), k, exclude_self=True), right)


def test_exclude_self_needs_other_centres_and_numbered_points():
    c = np.eye(3, dtype=np.float32)
    with pytest.raises(ValueError, match="number of other centres, which is 2"):
        argred.nearest(c, c, 3, exclude_self=True)
    with pytest.raises(ValueError, match="exclude_self needs a matrix"):
        argred.nearest(c[0], c, exclude_self=True)


def test_one_vector_loses_the_first_axis(in_c):
    x, c = drawn("plain")
    right = expected(x[:1], c, 4)[0]
    value, index = argred.nearest(x[0], c, return_value=True)
    assert (type(value), type(index), index) == (np.float32, np.intp, right[0])
    assert_same(argred.nearest(list(x[0]), c, 4), right)
    one, four = dask.compute(*(argred.nearest(da.from_array(x[0], 20), c, k) for k in (1, 4)))
    assert_same(one, right[0])
    assert_same(four, right)


@pytest.mark.parametrize(
    ("place", "dtype", "n", "m"),
    [("c", np.float16, N, M), ("c", ml_dtypes.bfloat16, 2, 2000), ("gpu", ml_dtypes.bfloat16, N, M)],
    indirect=["place"],
)
def test_half_precision_is_read_as_it_is(place, shared, dtype, n, m):
    x, c = (a.astype(dtype) for a in drawn("plain", n, m))
    given = argred.preshuffle(c, queue=place)
    argred.nearest(x, given, 3, metric="dot", return_value=True, queue=place)  # after any trial of tensor cores
    shared.read.clear()
    with argred.streaming(1 << 30):  # so that the call is not replayed
        values, index = argred.nearest(x, given, 3, metric="dot", return_value=True, queue=place)
    assert sorted(shared.read) == [x.nbytes, c.nbytes]
    assert_same(index, expected(x, c, 3, "dot"))
    assert_same(values, -np.take_along_axis(keys(x, c, "dot"), index, 1).astype(np.float32))
