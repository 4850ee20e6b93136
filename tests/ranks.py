"""Oracles for groups and windows, from each element's place in a stable sort."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from support import assert_same, nothing, sorted_oracle, tricky

UNRANKED = 2**62


def ranks(a, function="argmin", ties="first", keep=True):
    """Along the last axis, 0 for the best. What is no candidate is ``UNRANKED``."""
    keep = keep & (a == a) if function.startswith("nan") else keep
    return np.where(keep, np.argsort(sorted_oracle(a, function, ties)), UNRANKED)


def group_oracle(a, ids, n_groups, *rules):
    best, result = [UNRANKED] * n_groups, [-1] * n_groups
    for place, (rank, group) in enumerate(zip(ranks(a, *rules).tolist(), ids.tolist(), strict=True)):
        if 0 <= group < n_groups and rank < best[group]:
            best[group], result[group] = rank, place
    return np.array(result, np.intp)


def window_oracle(a, window, *rules):
    """Along the last axis."""
    windows = sliding_window_view(ranks(a, *rules), window, -1)
    places = np.stack([windows[..., k, :].argmin(-1) for k in range(windows.shape[-2])], -1)
    is_found = np.take_along_axis(windows, places[..., None], -1)[..., 0] < UNRANKED
    return np.where(is_found, places + np.arange(places.shape[-1]), -1)


def assert_picked(found, a, index, function, axis=-1):
    """*found* has these indices, and the elements of *a* that they name."""
    assert (found[0].dtype.name, found[1].dtype) == (a.dtype.name, np.intp)
    assert_same(found[1], index)
    assert_same(found[0], np.where(index < 0, nothing(a.dtype, function), np.take_along_axis(a, index, axis)))


def series(dtype, shape, seed):
    """By turns rich in ties and extremes, at random, rising and falling."""
    if seed % 4 == 0:
        return tricky(dtype, shape, seed)
    a = np.random.default_rng(seed).integers(0, 2 if dtype == "?" else 2000, shape).astype(dtype)
    return a if seed % 4 == 1 else np.sort(a)[..., :: (-1) ** seed].copy()
