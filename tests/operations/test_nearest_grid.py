"""nearest's search on a grid of 16-bit integers. A CPU without the instructions runs it in plain arithmetic here."""

from dataclasses import replace

import numpy as np
import pytest
from operations.test_nearest_filter import DRAWS, count_flagged, drawn, expected, keys, mistakes, quietly
from support import assert_same, inf, nan

import argred
from argred.operations import cpu_sweeps, searches
from argred.runtime.devices import backend_for
from argred.runtime.programs import machine_of


@pytest.fixture(autouse=True)
def flagged(in_c, monkeypatch):
    """Turns the grid on for small searches too, and lists the number of points that each later kernel is given."""
    backend, counts = backend_for(), count_flagged(monkeypatch)
    monkeypatch.setattr(searches, "_SMALL_SEARCH", 1 << 19)
    monkeypatch.setattr(cpu_sweeps, "_GRID_TERMS", 0)
    machine = replace(machine_of(backend), units=2, multiplies_pairs=False, has_short_products=True)
    monkeypatch.setattr(backend.state, "machine", machine)
    backend.state.plans.clear()
    yield counts
    backend.state.plans.clear()


@pytest.mark.parametrize("d", [3, 17])
def test_it_loses_no_winner_and_settles_what_it_is_for(flagged, d):
    for name in DRAWS:
        flagged.clear()
        x, c = drawn(name, 530, 533, d)
        assert not mistakes(x, c, 1, quietly(x, c)), name
        assert name not in ("plain", "offset", "among the centres") or flagged[0] == 0, name
        assert name != "mixed scales" or flagged[0] == len(x), name


@pytest.mark.parametrize(("m", "d"), [(15, 64), (16, 63), (17, 32), (33, 16), (497, 5), (1001, 4)])
def test_sizes_around_those_of_a_tile_and_a_pair(flagged, m, d):
    rng = np.random.default_rng(0)
    x, c = (rng.random((size, d), np.float32) for size in (1201, m))
    values, index = argred.nearest(x, c, return_value=True)
    assert_same(index, keys(x, c).argmin(1))
    np.testing.assert_allclose(values, keys(x, c).min(1), rtol=1e-7)
    assert flagged[0] == 0


def test_exact_ties_and_twins_need_no_other_sweep(flagged):
    """Each point is amid up to four places of a lattice, and each of those has several centres."""
    rng = np.random.default_rng(0)
    x, c = (rng.integers(0, 20, (size, 2)) for size in (600, 2000))
    x, c = np.asfortranarray(x, np.uint8)[::-1], (c // 2 * 2).astype(np.float16)
    assert_same(argred.nearest(x, argred.preshuffle(c), ties="last"), expected(x, c, 1, ties="last")[:, 0])
    x, c = x.astype(np.float32, order="C"), c.astype(np.float32)
    assert_same(argred.nearest(x, c), expected(x, c, 1)[:, 0])
    assert not any(flagged)


def test_only_points_off_the_grid_are_left(flagged):
    x, c = drawn("plain", 700, 300, 3)
    x[[5, 6, 300, 699], 1] = 30, nan, -inf, 1e30
    assert not mistakes(x, c, 1, argred.nearest(x, c))
    assert flagged[0] == 4


def test_float64_whose_squares_underflow_between_two_centres():
    rng = np.random.default_rng(0)
    x, c = rng.random((600, 3)), rng.random((400, 3))
    x[7], c[:2] = 0, [[9e-200, 0, 0], [0, 3e-200, 0]]
    right = keys(x, c).argmin(1)
    right[7] = 1
    assert_same(argred.nearest(x, c), right)


def test_bound_is_needed_between_two_centres(flagged, monkeypatch):
    """Pairs of centres lie along diagonals, where the roundings of all coordinates can add up."""
    rng = np.random.default_rng(0)
    x, c = rng.random((40_000, 3)), rng.random((100, 3))
    c[1::2] = c[::2] + 0.003 * rng.choice([-1, 1], (50, 3))
    x[::4] = (c[::2] + c[1::2]).repeat(200, 0)[rng.permutation(10_000)] / 2
    x[::4] += np.cross(rng.normal(0, 0.03, (10_000, 3)), c[1] - c[0]) + rng.normal(0, 3e-6, (10_000, 3))
    x, c = x.astype(np.float32), c.astype(np.float32)
    right = keys(x[::4], c).argmin(1)
    assert_same(argred.nearest(x, c)[::4], right)
    assert flagged[0] == 0

    monkeypatch.setattr(searches, "MOST_MOVE", 0.2)
    backend_for().state.plans.clear()
    assert (argred.nearest(x, c)[::4] != right).any()
