"""nearest on float64 data whose squares and products leave the range of float64."""

from decimal import Decimal, localcontext

import numpy as np
import pytest
from pyopencl.array import to_device
from support import assert_same, inf, nan

import argred
from argred.runtime import plans
from argred.runtime.devices import backend_for
from argred.schedules.neighbours.rescaling import Rescale, Survey


def true_values(x, c, metric):
    """In decimal arithmetic, whose exponents have room."""
    x, c = (np.vectorize(Decimal, otypes=[object])(a) for a in (x, c))
    with localcontext(prec=60, traps=[]):
        x, c = +x[:, None], +c
        if metric == "cosine":
            return 1 - (x * c).sum(-1) / np.sqrt((x * x).sum(-1) * (c * c).sum(-1))
        total = (x * c if metric == "dot" else abs(x - c) if metric == "manhattan" else (x - c) ** 2).sum(-1)
        return np.sqrt(total) if metric == "euclidean" else total


def assert_right(x, c, k, metric, values, index):
    """Random data may still hold near ties, as where all centres are far shorter than a point."""
    table, index = true_values(x, c, metric), index.reshape(len(x), k)
    best = np.sort(table)[:, ::-1][:, :k] if metric == "dot" else np.sort(table)[:, :k]
    ours = np.take_along_axis(table, index, 1)
    assert all(len(set(row)) == k for row in index.tolist())
    assert (abs(ours - best) <= (1 if metric == "cosine" else abs(best)) * Decimal("1e-11")).all()
    atol = 1e-14 if metric == "cosine" else 1e-323
    np.testing.assert_allclose(values.reshape(ours.shape), ours.astype(float), 1e-11, atol)


def draws(n, m, d, seed=0):
    rng = np.random.default_rng(seed)
    x, c = rng.uniform(-1, 1, (n, d)), rng.uniform(-1, 1, (m, d))
    for scale in (1.7e308, 1e160, 1e-165, 1e-315):
        yield x * scale, c * scale
    yield [a * 10.0 ** rng.integers(-320, 309, (len(a), 1)) for a in (x, c)]
    yield x * 1e100, c * 10.0 ** rng.choice([0, 0, 0, 250, -250], (m, 1))  # ordinary keys hide the others
    yield x * 10.0 ** rng.choice([300, -320], (n, 1)), c * 1e10


@pytest.mark.parametrize(
    ("place", "metric", "n", "k"),
    [
        ("c", "euclidean", 6, 4),
        ("c", "manhattan", 1, 1),
        ("c", "dot", 2, 30),
        ("c", "cosine", 6, 1),
        ("gpu", "dot", 3, 1),
    ],
    indirect=["place"],
)
def test_winner_is_right_at_any_scale(place, metric, n, k):
    for x, c in draws(n, 30, 35):
        assert_right(x, c, k, metric, *argred.nearest(x, c, k, metric=metric, return_value=True, queue=place))


def test_skipna_keeps_dot_products_whose_overflows_cancel(in_c):
    """All centres share the vast coordinates, so the filter's origin hides those."""
    x, c = np.ones((1000, 32)), np.ones((6, 32))
    x[:, :2], c[:, :2], c[:, 2] = 2.0**50, (2.0**1000, -(2.0**1000)), range(6)
    values, index = argred.nearest(x, c, 3, metric="dot", skipna=True, return_value=True)
    assert (index >= 0).all()
    assert np.isfinite(values).all()
    alone = argred.nearest(x[:9], c, 3, metric="dot", skipna=True, return_value=True)
    assert_same([values[:9], index[:9]], alone)


def test_device_arrays_are_ranked_by_their_last_bit(gpu_queue):
    for size in (1e200, 1e-200):
        c = np.array([[np.nextafter(size, inf)], [-size], [size], [inf]])
        assert_same(argred.nearest(*(to_device(gpu_queue, a) for a in (np.zeros((2, 1)), c))).get(), [1, 1])


@pytest.mark.parametrize("max_bytes", [inf, 1000])
def test_one_list_spans_the_range_also_across_slabs(in_c, small_buffers, max_bytes):
    small_buffers(max_bytes)
    sizes = sorted([0, 5e-324, 1e-300, 1e-160, 1, 1e160, 1e300, 1.7e308, inf, *np.nextafter([1e-300, 1e300], inf)])
    c = np.full((400, 2), nan)
    places = np.random.default_rng(0).permutation(len(c))[: len(sizes)]
    c[places] = np.transpose([sizes, np.zeros(len(sizes))])
    options = {"metric": "euclidean", "skipna": True, "allow_empty": True, "return_value": True}
    values, index = argred.nearest(np.zeros((6, 2)), c, len(sizes) + 1, **options)
    assert_same(index, [[*places, -1]] * 6)
    assert_same(values, [[*sizes, inf]] * 6)


def test_ordinary_data_builds_nothing_for_it(in_c, monkeypatch):
    recipes, built = [], plans.built
    monkeypatch.setattr(plans, "built", lambda backend, recipe: recipes.append(type(recipe)) or built(backend, recipe))
    backend_for().state.plans.clear()
    c = np.random.default_rng(0).random((30, 35))
    c[3, 3] = 1e-300
    assert_same(argred.nearest(c[:6], c, 4, metric="euclidean")[:, 0], range(6))
    assert_same(argred.nearest(c[:6], c, metric="cosine"), range(6))
    assert recipes
    assert not {Rescale, Survey} & {*recipes}
