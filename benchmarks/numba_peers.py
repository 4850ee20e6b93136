"""Each workload as plain loops in Numba, in their best order. The parameters are the workload's arrays, by name."""

import inspect
from collections import defaultdict
from functools import partial

import numba
import numpy as np
from harness import Library
from numba import prange

# Every liberty but those that assume away NaN and inf, which argred keeps.
jit = partial(numba.njit, fastmath={"reassoc", "contract", "nsz", "arcp", "afn"}, error_model="numpy", cache=True)
ZERO, ONE, INF = np.float32([0, 1, np.inf])
VERSION = f"Numba {numba.__version__}"
FORMS = defaultdict(list)


def form(*workloads, parallel=True):
    def register(function):
        compiled = jit(function, parallel=parallel)
        for name in workloads:
            FORMS[name].append(compiled)
        return compiled

    return register


def contenders(workload, sizes):
    """A name, a library and a call for each form. The call returns the arrays by name."""
    library = Library("Numba", numba, lambda a: a, lambda r: r, np.array)
    for function in FORMS[workload.name]:
        inputs, outputs = workload.data(sizes)
        arrays = inputs | outputs
        arguments = [arrays[name] for name in inspect.signature(function.py_func).parameters]

        def call(function=function, arguments=arguments, arrays=arrays):
            function(*arguments)
            return arrays

        yield function.__name__, library, call


@jit(inline="always")
def squared(x, i, y, j, dim):
    d = ZERO
    for c in range(dim):
        d += (x[i, c] - y[j, c]) * (x[i, c] - y[j, c])
    return d


@jit(inline="always")
def nearest(x, i, y, dim):
    best, at = INF, -1
    for j in range(len(y)):
        d = squared(x, i, y, j, dim)
        if d < best:
            best, at = d, j
    return at


@jit(inline="always")
def first_largest(a):
    best, at = -INF, -1
    for j in range(len(a)):
        if a[j] > best:
            best, at = a[j], j
    return at


@form("chebyshev")
def chebyshev(x, y, ix):
    for i in prange(len(x)):
        best, at = INF, -1
        for j in range(len(y)):
            d = ZERO
            for c in range(x.shape[1]):
                d = max(d, abs(x[i, c] - y[j, c]))
            if d < best:
                best, at = d, j
        ix[i] = at


@form("l1")
def l1(x, y, ix):
    for i in prange(len(x)):
        best, at = INF, -1
        for j in range(len(y)):
            d = ZERO
            for c in range(x.shape[1]):
                d += abs(x[i, c] - y[j, c])
            if d < best:
                best, at = d, j
        ix[i] = at


@form("l2", "own_accumulator")
def l2(x, y, ix):
    for i in prange(len(x)):
        ix[i] = nearest(x, i, y, x.shape[1])


@form("second_best")
def second_in_one_pass(x, y, ix):
    for i in prange(len(x)):
        best, at, second, second_at = INF, -1, INF, -1
        for j in range(len(y)):
            d = squared(x, i, y, j, x.shape[1])
            if d < best:
                best, at, second, second_at = d, j, best, at
            elif d < second:
                second, second_at = d, j
        ix[i] = second_at


@form("hausdorff")
def hausdorff(x, y, ix):
    gaps = np.empty(len(x), np.float32)
    for i in prange(len(x)):
        gap = INF
        for j in range(len(y)):
            gap = min(gap, squared(x, i, y, j, 3))
        gaps[i] = gap
    ix[()] = first_largest(gaps)


@form("min_plus")
def min_plus(a, b, v, ix):
    for i in prange(len(a)):
        best, at = v[i], ix[i]
        best[:] = INF
        for k in range(len(b)):
            left, row = a[i, k], b[k]
            for j in range(len(row)):
                if left + row[j] < best[j]:
                    best[j], at[j] = left + row[j], k


@form("row_summary")
def row_summary(a, ix, hi, total):
    for i in prange(len(a)):
        low, low_at, high, high_at, added = INF, -1, -INF, -1, ZERO
        for j in range(a.shape[1]):
            value = a[i, j]
            added += value
            if value < low:
                low, low_at = value, j
            if value > high:
                high, high_at = value, j
        ix[i], hi[i], total[i] = low_at, high_at, added


@form("column_summary")
def column_summary(a, ix, hi, total):
    width = 1024
    for block in prange((a.shape[1] + width - 1) // width):
        start, stop = block * width, min(block * width + width, a.shape[1])
        low, high = np.full(stop - start, INF), np.full(stop - start, -INF)
        low_at, high_at, added = ix[start:stop], hi[start:stop], total[start:stop]
        added[:] = 0
        for j in range(len(a)):
            row = a[j, start:stop]
            for i in range(len(row)):
                value = row[i]
                added[i] += value
                if value < low[i]:
                    low[i], low_at[i] = value, j
                if value > high[i]:
                    high[i], high_at[i] = value, j


@form("softmax")
def softmax(a, ix, p):
    for i in prange(len(a)):
        at = first_largest(a[i])
        top, total = a[i, at], ZERO
        for k in range(a.shape[1]):
            total += np.exp(a[i, k] - top)
        ix[i], p[i] = at, ONE / total


@form("farthest_point")
def farthest_point(x, p, dist, ix):
    parts = 64
    bests, ats = np.empty(parts, np.float32), np.empty(parts, np.int64)
    px, py, pz = p[0], p[1], p[2]
    for part in prange(parts):
        start, stop = part * len(x) // parts, (part + 1) * len(x) // parts
        points, gaps, best, at = x[start:stop], dist[start:stop], -INF, -1
        for i in range(len(gaps)):
            dx, dy, dz = points[i, 0] - px, points[i, 1] - py, points[i, 2] - pz
            gap = min(gaps[i], dx * dx + dy * dy + dz * dz)
            gaps[i] = gap
            if gap > best:
                best, at = gap, i
        bests[part], ats[part] = best, start + at
    ix[()] = ats[first_largest(bests)]


@form("bellman")
def bellman(r, p, v, ix):
    for s in prange(len(r)):
        best, at = -INF, -1
        for a in range(r.shape[1]):
            worth = ZERO
            for t in range(len(v)):
                worth += p[s, a, t] * v[t]
            if r[s, a] + worth > best:
                best, at = r[s, a] + worth, a
        ix[s] = at


@form("kmeans_assign")
def kmeans_assign(x, y, label):
    for i in prange(len(x)):
        label[i] = nearest(x, i, y, 3)


@form("kmeans_masked", "kmeans_scatter")
def kmeans(x, y, label, count, moved):
    parts = 64
    sums = np.empty((parts, len(y), 4), np.float32)  # each part's three totals and its count
    for part in prange(parts):
        own = sums[part]
        own[:] = 0
        for i in range(part * len(x) // parts, (part + 1) * len(x) // parts):
            k = nearest(x, i, y, 3)
            label[i] = k
            own[k, 3] += ONE
            for c in range(3):
                own[k, c] += x[i, c]
    for k in range(len(y)):
        for part in range(1, parts):
            for c in range(4):
                sums[0, k, c] += sums[part, k, c]
        count[k] = sums[0, k, 3]
        for c in range(3):
            moved[k, c] = sums[0, k, c] / sums[0, k, 3] if count[k] else y[k, c]


@form("time_warping")
def time_warping(x, y, cost, back):
    for b in prange(len(x)):
        cost[b, 0, :] = INF
        cost[b, 0, 0] = 0
        for i in range(x.shape[1]):
            cost[b, i + 1, 0] = left = INF
            for j in range(y.shape[1]):
                best, at = cost[b, i, j], 0
                if cost[b, i, j + 1] < best:
                    best, at = cost[b, i, j + 1], 1
                if left < best:
                    best, at = left, 2
                left = best + abs(x[b, i] - y[b, j])
                cost[b, i + 1, j + 1], back[b, i, j] = left, at


@form("ray_hit")
def ray_hit(o, d, a, e, f, t, id, u, v):
    for i in prange(len(o)):
        best, at, best_u, best_v = INF, -1, ZERO, ZERO
        dx, dy, dz = d[i, 0], d[i, 1], d[i, 2]
        for j in range(len(a)):
            px, py, pz = dy * f[j, 2] - dz * f[j, 1], dz * f[j, 0] - dx * f[j, 2], dx * f[j, 1] - dy * f[j, 0]
            sx, sy, sz = o[i, 0] - a[j, 0], o[i, 1] - a[j, 1], o[i, 2] - a[j, 2]
            qx, qy, qz = sy * e[j, 2] - sz * e[j, 1], sz * e[j, 0] - sx * e[j, 2], sx * e[j, 1] - sy * e[j, 0]
            scale = ONE / (e[j, 0] * px + e[j, 1] * py + e[j, 2] * pz)
            uj, vj = scale * (sx * px + sy * py + sz * pz), scale * (dx * qx + dy * qy + dz * qz)
            tj = scale * (f[j, 0] * qx + f[j, 1] * qy + f[j, 2] * qz)
            if (uj >= 0) & (vj >= 0) & (uj + vj <= 1) & (tj > 0) & (tj < best):  # one branch, which is seldom taken
                best, at, best_u, best_v = tj, j, uj, vj
        t[i], id[i], u[i], v[i] = best, at, best_u, best_v


# A step takes a few microseconds, which is less than waking the threads does.
@form("dijkstra", parallel=False)
def dijkstra(w, dist, before, done):
    dist[:], before[:], done[:] = INF, -1, 0
    dist[0] = 0
    for _ in range(len(w)):
        reached, u = INF, -1
        for j in range(len(w)):
            if (done[j] == 0) & (dist[j] < reached):
                reached, u = dist[j], j
        done[u] = 1
        row = w[u]
        for k in range(len(w)):
            if reached + row[k] < dist[k]:
                dist[k], before[k] = reached + row[k], u


@jit
def viterbi_step(emit, move, score, back, t, start, stop):
    best, at = np.full(stop - start, -INF), back[t - 1, start:stop]
    for r in range(len(move)):
        earlier, row = score[t - 1, r], move[r, start:stop]
        for s in range(len(row)):
            if earlier + row[s] > best[s]:
                best[s], at[s] = earlier + row[s], r
    for s in range(start, stop):
        score[t, s] = best[s - start] + emit[t, s]


@form("viterbi")
def viterbi_in_blocks(emit, move, score, back):
    width = 128
    for s in range(len(move)):
        score[0, s] = emit[0, s]
    for t in range(1, len(emit)):
        for block in prange((len(move) + width - 1) // width):
            viterbi_step(emit, move, score, back, t, block * width, min(block * width + width, len(move)))


@form("viterbi", parallel=False)
def viterbi_on_one_core(emit, move, score, back):
    for s in range(len(move)):
        score[0, s] = emit[0, s]
    for t in range(1, len(emit)):
        viterbi_step(emit, move, score, back, t, 0, len(move))
