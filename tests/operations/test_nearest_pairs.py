"""nearest's filter in 16-bit integers. A CPU without the instruction runs it in plain arithmetic here."""

from dataclasses import replace

import numpy as np
import pytest
from operations.test_nearest_filter import DRAWS, count_flagged, drawn, mistakes, quietly

import argred
from argred.operations import searches
from argred.runtime.devices import backend_for
from argred.runtime.programs import machine_of


@pytest.fixture(autouse=True)
def flagged(in_c, monkeypatch):
    """Turns the filter on, and lists the number of points that each later kernel is given."""
    backend, counts = backend_for(), count_flagged(monkeypatch)
    machine = replace(machine_of(backend), multiplies_pairs=True, has_short_products=False)
    monkeypatch.setattr(backend.state, "machine", machine)
    backend.state.plans.clear()
    yield counts
    backend.state.plans.clear()


@pytest.mark.parametrize(
    ("metric", "k", "d", "prepare"),
    [("sqeuclidean", 1, 37, np.asarray), ("dot", 3, 131, argred.preshuffle), ("cosine", 3, 64, np.asarray)],
)
def test_it_loses_no_winner_and_settles_plain_data(flagged, metric, k, d, prepare):
    for name in DRAWS:
        flagged.clear()
        x, c = drawn(name, 180, 645, d)
        found = quietly(x, prepare(c), k, metric=metric, skipna=True, allow_empty=True)
        assert not mistakes(x, c, k, found, metric, skipna=True), name
        assert name != "plain" or flagged[0] < 9


@pytest.mark.parametrize("d", [9, 16, 30, 31, 33])
def test_rows_around_the_length_of_a_vector(flagged, d):
    x, c = drawn("plain", 700, 701, d)
    metric = "cosine" if d < 16 else "sqeuclidean"  # which has no such filter for the shortest rows
    assert not mistakes(x, c, 1, argred.nearest(x, c, metric=metric), metric)
    assert flagged[0] < 20


def test_each_filter_gets_what_the_one_before_it_has_left(flagged):
    """The points are nearer to one of two centres, by a gap that only a finer form sees."""
    x, c = drawn("plain", 260)
    x[:], x[:, 1], c[:2] = c[2:262], 0, 0
    x[:30], c[:2, 0] = 0.1, (-1, 1)
    x[:30, 0] = np.repeat([1e-4, 1e-8, 0], 10)
    assert not mistakes(x, c, 1, argred.nearest(x, c))
    assert list(dict.fromkeys(flagged)) == [30, 20, 10]
    flagged.clear()
    assert not mistakes(x[:10].repeat(26, 0), c, 1, argred.nearest(x[:10].repeat(26, 0), c))
    assert list(dict.fromkeys(flagged)) == [260, 0]
    flagged.clear()
    assert not mistakes(x[:180], c, 1, argred.nearest(x[:180], c))  # for so few points there is one filter less
    assert list(dict.fromkeys(flagged)) == [30, 10]


def test_bound_is_needed_where_all_coordinates_round_one_way(monkeypatch):
    """Each vector has two values. The cosines lie closer than a step, and the winner is the one at an end."""
    rng, signs = np.random.default_rng(0), np.repeat([1, -1], 32)
    x = (1 + signs * rng.uniform(-0.1, 0.1, (180, 1))).astype(np.float32)
    c = (1 + signs * (0.9 + 3e-4 * np.linspace(0, 1, 645)[:, None] ** 0.2)).astype(np.float32)
    assert not mistakes(x, c, 1, argred.nearest(x, c, metric="cosine"), "cosine")

    monkeypatch.setattr(searches, "in_pairs", lambda rounding, d: rounding._replace(extra=1e-12))
    backend_for().state.plans.clear()
    assert mistakes(x, c, 1, argred.nearest(x, c, metric="cosine"), "cosine")
