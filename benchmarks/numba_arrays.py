"""argmin as plain loops in Numba, on all cores. They have no rule for NaN, which can only make them quicker."""

from functools import lru_cache
from math import prod

import numba
import numpy as np
from numba import prange

jit = numba.njit(parallel=True, error_model="numpy", cache=True)
STRIP = 1024  # columns whose best values stay in the cache
SMALL = 2**15  # elements that do not pay for waking the threads


@jit
def along_rows(a, out):
    for i in prange(a.shape[0]):
        best, at = a[i, 0], 0
        for j in range(1, a.shape[1]):
            if a[i, j] < best:
                best, at = a[i, j], j
        out[i] = at


@jit
def down_columns(a, out):
    outer, length, inner = a.shape
    strips = -(-inner // STRIP)
    for task in prange(outer * strips):
        i, first = task // strips, task % strips * STRIP
        best = a[i, 0, first : first + STRIP].copy()
        at = np.zeros(len(best), np.intp)
        for j in range(1, length):
            row = a[i, j, first : first + STRIP]
            for k in range(len(best)):
                wins = row[k] < best[k]
                best[k], at[k] = (row[k] if wins else best[k]), (j if wins else at[k])
        out[i, first : first + STRIP] = at


@numba.njit(cache=True)
def on_one_core(a):
    best, at = a[0], 0
    for j in range(1, len(a)):
        if a[j] < best:
            best, at = a[j], j
    return at


@lru_cache(maxsize=1)
def kept_result(*shape):
    """argred uses the memory of a dropped result again, so this side is spared the page faults too."""
    return np.empty(shape, np.intp)


def argmin(a, axis=None):
    if axis is None and a.size < SMALL:
        return on_one_core(a.ravel())
    a, axis = (a.reshape(-1), 0) if axis is None else (a, axis)
    outer, length, inner = prod(a.shape[:axis]), a.shape[axis], prod(a.shape[axis + 1 :])
    threads = numba.get_num_threads()
    # One long row, or a few columns, give each thread a part.
    parts = threads if outer == 1 and inner < STRIP * threads and length % threads == 0 else 1
    out = kept_result(outer * parts, inner)
    if inner == 1:
        along_rows(a.reshape(len(out), -1), out.reshape(-1))
    else:
        down_columns(a.reshape(len(out), -1, inner), out)
    if parts > 1:
        out += np.arange(0, length, length // parts)[:, None]
        columns = np.arange(inner)
        out = out[a.reshape(length, inner)[out, columns].argmin(0), columns]
    return out.reshape(a.shape[:axis] + a.shape[axis + 1 :])
