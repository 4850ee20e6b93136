"""Each workload in PyTorch, eager and compiled. The parameters are the workload's inputs, by name."""

from collections import defaultdict
from functools import partial
from math import inf

import torch
import torch._inductor.config
from harness import Library
from torch.nn.functional import pad

torch.set_float32_matmul_precision("highest")
# A launch configuration that was picked while other processes used the GPU must not be kept.
torch._inductor.config.autotune_local_cache = False
torch._inductor.config.compile_threads = 1
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
VERSION = f"PyTorch {torch.__version__}"
FORMS = defaultdict(list)


def form(*workloads, step=None, compiled=True):
    """A form with a loop in Python takes its body *step* as the first argument, and only that is compiled."""

    def register(function):
        calls = {"eager": partial(function, step) if step else function}
        if compiled:
            fused = torch.compile(step or function, dynamic=False)
            calls["compiled"] = partial(function, fused) if step else fused
        for name in workloads:
            FORMS[name] += [(f"{function.__name__}, {mode}", call) for mode, call in calls.items()]
        return function

    return register


def contenders(workload, sizes):
    """A name, a library and a call for each form. The call returns the outputs by name."""
    wait = (lambda r: torch.cuda.synchronize()) if DEVICE == "cuda" else (lambda r: r)
    library = Library(
        "PyTorch", torch, lambda a: torch.tensor(a, device=DEVICE), wait, lambda r: r.cpu().numpy().copy()
    )
    inputs, _ = workload.data(sizes)
    for name, function in FORMS[workload.name]:
        yield name, library, partial(function, **{key: library.upload(a) for key, a in inputs.items()})


def squared(x, y):
    return ((x[:, None] - y) ** 2).sum(-1)


def expanded(x, y):
    """The squared distances less each point's own square, as a matrix product. It rounds worse."""
    return torch.addmm((y * y).sum(1), x, y.T, alpha=-2)


@form("chebyshev")
def chebyshev(x, y):
    return {"ix": (x[:, None] - y).abs().amax(-1).argmin(1)}


@form("l1")
def l1(x, y):
    return {"ix": (x[:, None] - y).abs().sum(-1).argmin(1)}


@form("l2", "own_accumulator")
def l2(x, y):
    return {"ix": squared(x, y).argmin(1)}


@form("l2", "own_accumulator", compiled=False)
def l2_by_product(x, y):
    return {"ix": expanded(x, y).argmin(1)}


def second(distances):
    first = distances.argmin(1, keepdim=True)
    return {"ix": distances.masked_fill(torch.arange(distances.shape[1], device=DEVICE) == first, inf).argmin(1)}


@form("second_best")
def second_best(x, y):
    return second(squared(x, y))


@form("second_best")
def second_by_product(x, y):
    return second(expanded(x, y))


@form("hausdorff")
def hausdorff(x, y):
    return {"ix": squared(x, y).amin(1).argmax()}


@form("min_plus")
def min_plus(a, b):
    v, ix = (a[:, :, None] + b).min(1)
    return {"v": v, "ix": ix}


@form("row_summary")
def row_summary(a):
    return {"ix": a.argmin(1), "hi": a.argmax(1), "total": a.sum(1)}


@form("column_summary")
def column_summary(a):
    return {"ix": a.argmin(0), "hi": a.argmax(0), "total": a.sum(0)}


@form("softmax")
def softmax(a):
    top, ix = a.max(1)
    return {"ix": ix, "p": 1 / (a - top[:, None]).exp().sum(1)}


@form("farthest_point")
def farthest_point(x, p, dist):
    dist.clamp_(max=((x - p) ** 2).sum(1))
    return {"ix": dist.argmax(), "dist": dist}


@form("bellman")
def bellman(r, p, v):
    return {"ix": (r + (p * v).sum(-1)).argmax(1)}


@form("bellman", compiled=False)
def bellman_by_product(r, p, v):
    return {"ix": (r + p @ v).argmax(1)}


@form("kmeans_assign")
def kmeans_assign(x, y):
    return {"label": squared(x, y).argmin(1)}


@form("kmeans_assign", compiled=False)
def kmeans_assign_by_product(x, y):
    return {"label": expanded(x, y).argmin(1)}


def clusters(y, label, sums):
    """*sums* has each cluster's three totals and its count."""
    count = sums[:, 3:]
    return {"label": label, "count": count[:, 0], "moved": torch.where(count > 0, sums[:, :3] / count, y)}


@form("kmeans_masked", "kmeans_scatter")
def kmeans_by_atomics(x, y):
    label = squared(x, y).argmin(1)
    return clusters(y, label, x.new_zeros(len(y), 4).index_add_(0, label, pad(x, (0, 1), value=1.0)))


@form("kmeans_masked", "kmeans_scatter")
def kmeans_by_masks(x, y):
    label = squared(x, y).argmin(1)
    members = label == torch.arange(len(y), device=DEVICE)[:, None]
    return clusters(y, label, (members[:, None] * pad(x, (0, 1), value=1.0).T).sum(-1))


def next_diagonal(older, old, x, y):
    best, back = torch.stack([older[:, :-1], old[:, :-1], old[:, 1:]]).min(0)
    return pad(best + (x - y).abs(), (1, 0), value=inf), back.int()


@form("time_warping", step=next_diagonal)
def time_warping(step, x, y):
    """Along the antidiagonals, whose cells are independent. Place i of diagonal d is the cell (i, d - i)."""
    (batch, n), m = x.shape, y.shape[1]
    costs, backs = [x.new_full((batch, n + 1), inf) for _ in range(2)], []
    costs[0][:, 0] = 0
    backwards = pad(y, (n - 1, n - 1), value=inf).flip(1)
    for start in range(n + m - 2, -1, -1):
        cost, back = step(costs[-2], costs[-1], x, backwards[:, start : start + n])
        costs.append(cost)
        backs.append(back)

    def as_table(diagonals, rows, columns):
        strides = (rows, batch * rows + 1, batch * rows)
        return torch.stack(diagonals).as_strided((batch, rows, columns), strides).contiguous()

    return {"cost": as_table(costs, n + 1, m + 1), "back": as_table(backs, n, m)}


def intersect(o, d, a, e, f):
    """Each argument is three components. Gives t, which is inf for a miss, u and v."""

    def cross(x, y):
        return [x[c - 2] * y[c - 1] - x[c - 1] * y[c - 2] for c in range(3)]

    def dot(x, y):
        return x[0] * y[0] + x[1] * y[1] + x[2] * y[2]

    s = [o[c] - a[c] for c in range(3)]
    p, q = cross(d, f), cross(s, e)
    scale = 1 / dot(e, p)
    t, u, v = scale * dot(f, q), scale * dot(s, p), scale * dot(d, q)
    return torch.where((u >= 0) & (v >= 0) & (u + v <= 1) & (t > 0), t, inf), u, v


@form("ray_hit")
def ray_hit(o, d, a, e, f):
    t, at = intersect(o.T[:, :, None], d.T[:, :, None], a.T, e.T, f.T)[0].min(1)
    _, u, v = intersect(o.T, d.T, a[at].T, e[at].T, f[at].T)  # cheaper than storing them for every pair
    hit = t < inf
    return {"t": t, "id": torch.where(hit, at, -1), "u": torch.where(hit, u, 0), "v": torch.where(hit, v, 0)}


def settle_one(w, dist, before, done):
    reached, u = dist.masked_fill(done, inf).min(0, keepdim=True)  # u stays a tensor, so that the host never waits
    through = reached + w.index_select(0, u)[0]
    return torch.minimum(dist, through), torch.where(through < dist, u, before), done.scatter(0, u, True)


@form("dijkstra", step=settle_one)
def dijkstra(step, w):
    dist, before = w.new_full((len(w),), inf), w.new_full((len(w),), -1, dtype=torch.int64)
    done = w.new_zeros(len(w), dtype=torch.bool)
    dist[0] = 0
    for _ in range(len(w)):
        dist, before, done = step(w, dist, before, done)
    return {"dist": dist, "before": before}


def next_scores(score, emit, move):
    best, back = (score[:, None] + move).max(0)
    return best + emit, back


@form("viterbi", step=next_scores)
def viterbi(step, emit, move):
    scores, backs = [emit[0]], []
    for row in emit[1:]:
        score, back = step(scores[-1], row, move)
        scores.append(score)
        backs.append(back)
    return {"score": torch.stack(scores), "back": torch.stack(backs)}
