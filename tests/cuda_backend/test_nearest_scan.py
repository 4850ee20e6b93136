"""nearest for a few points on a GPU: one scan of the centres, the check of what that leaves in doubt, and a merge."""

import numpy as np
import pytest
from operations.test_nearest_filter import DRAWS, drawn, mistakes

import argred
from argred.backends.cuda.backend import CudaBackend
from argred.backends.cuda.replays import cuda_replays
from argred.operations import gpu_search, searches

M = 600


def forget_plans():
    CudaBackend.on(0).state.plans.clear()
    cuda_replays.clear()


@pytest.fixture(autouse=True)
def scanning(gpu, monkeypatch):
    """Any search gets a filter. Its classes are few, so that each has several centres."""
    monkeypatch.setattr(searches, "_SMALL_SEARCH", 0)
    monkeypatch.setattr(gpu_search, "_MOST_SCANNED", 256)
    forget_plans()
    yield
    forget_plans()


def wrong(gpu, x, c, k, metric, view=np.s_[:], **options):
    empty = {"allow_empty": True} if options.get("skipna") else {}
    found = argred.nearest(gpu.tensor(x), gpu.tensor(c)[view], k, metric=metric, **options, **empty)
    return mistakes(x, c[view], k, gpu.host(found), metric, **options)


@pytest.mark.parametrize(
    ("n", "d", "k", "metric", "options"),
    [
        (1, 37, 5, "dot", {"ties": "last"}),  # from shifted rows
        (7, 20, 3, "sqeuclidean", {"exclude_self": True}),  # on tensor cores
    ],
    ids=str,
)
def test_scan_loses_no_winner(gpu, n, d, k, metric, options):
    for name in DRAWS:
        assert not wrong(gpu, *drawn(name, n, M, d), k, metric, **options), name


def test_shifted_rows_take_nothing_from_their_neighbours(gpu):
    """Each view has NaN on all sides. The best centres are at its ends, where a load may not fit."""
    x, c = (a.astype(np.float16) for a in drawn("plain", 1, M, 21))
    c[0], c[-1] = x[0], 2 * x[0]
    for before, after in [(0, 0), (3, 1), (1, 2)]:
        padded = np.pad(c, [(before, 0), (before, after)], constant_values=np.nan)
        view = np.s_[before:, before : before + 21]
        assert not wrong(gpu, x, padded, 4, "cosine", view, skipna=True)
    c[3:] = 0  # and now some places stay empty
    assert not wrong(gpu, x, c, 4, "cosine", skipna=True)


def test_second_scan_takes_over_where_tensor_cores_leave_too_much(gpu, monkeypatch):
    """Without it, a check that gives up leaves its centres out."""
    monkeypatch.setattr(gpu_search, "_DOUBTFUL_READS", 0.25)
    data = {name: drawn(name, 7, M, 20) for name in ("plain", "two clusters", "wild")}
    for name in data:
        assert not wrong(gpu, *data[name], 3, "sqeuclidean", exclude_self=True), name
    scan = gpu_search.GpuSearch._scan
    monkeypatch.setattr(gpu_search.GpuSearch, "_scan", lambda *a, **o: o["is_second"] or scan(*a, **o))
    forget_plans()
    assert not wrong(gpu, *data["plain"], 3, "sqeuclidean", exclude_self=True)
    assert wrong(gpu, *data["two clusters"], 3, "sqeuclidean", exclude_self=True)
