"""Kernels as users write them, with their sizes, data and targets. kernels.py measures them."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from types import SimpleNamespace

import loopy as lp
import numpy as np

import argred


@dataclass(frozen=True)
class Workload:
    name: str
    domains: str | list
    text: str
    sizes: dict
    inputs: Callable  # (rng, **sizes) -> arrays by name
    outputs: Callable  # (**sizes) -> arrays by name, for the kernel to fill
    compared: tuple  # Integers must be equal, and floats within the tolerance.
    cpu_target: float | None = None  # our time over the peer's
    gpu_target: float | None = None
    args: list = field(default_factory=list)  # those whose shape loopy cannot infer
    loop_order: str | None = None
    assumptions: str = ""  # loopy's main branch needs them for a constant subscript
    tolerance: float = 1e-4
    # (inputs, one result, another) -> the rows in which rounding may decide the first of the compared outputs
    near_tie: Callable | None = None

    def kernel(self, inputs):
        t_unit = argred.make_kernel(
            self.domains, self.text, [*self.args, ...], name=self.name, assumptions=self.assumptions
        )
        if self.loop_order:
            t_unit = lp.prioritize_loops(t_unit, self.loop_order)
        return lp.add_dtypes(t_unit, {name: a.dtype for name, a in inputs.items()})

    def scaled(self, factor):
        """The sizes times *factor*. None shrinks below 19, which is a vector and a tail."""
        return {name: n if n < 19 else max(19, round(n * factor)) for name, n in self.sizes.items()}

    def data(self, sizes):
        """New inputs and outputs, the same at each call."""
        return self.inputs(np.random.default_rng(0), **sizes), self.outputs(**sizes)

    def differences(self, inputs, ours, theirs):
        """The compared outputs in which two results differ by more than rounding."""
        excused = np.False_
        if self.near_tie:
            differing = ours[self.compared[0]] != theirs[self.compared[0]]
            if np.count_nonzero(differing) <= 1 + differing.size // 100:  # near ties are rare in random data
                excused = differing & self.near_tie(*(SimpleNamespace(**d) for d in (inputs, ours, theirs)))

        def agree(a, b):
            if a.shape != b.shape:
                return False
            if np.array_equal(a, b):
                return True
            return np.all(
                excused | (np.isclose(a, b, self.tolerance, self.tolerance) if a.dtype.kind == "f" else a == b)
            )

        return [name for name in self.compared if not agree(ours[name], theirs[name])]


# An element that a kernel fails to write keeps a value that no result has.
def ints(*shape):
    return np.full(shape, -7, np.int32)


def floats(*shape):
    return np.full(shape, np.nan, np.float32)


def uniform(rng, *shape):
    return rng.random(shape, np.float32)


def same_cost(cost):
    """Two choices of ``ix`` are a near tie if ``cost(inputs, ix)`` is about the same."""
    return lambda given, a, b: np.isclose(cost(given, a.ix), cost(given, b.ix), rtol=1e-5, atol=1e-5)


def squared(difference):
    return (difference.astype(np.float64) ** 2).sum(-1)


def distance(name, text, cost, *targets, domains="{[i,j,c]: 0<=i<n and 0<=j<m and 0<=c<dim}"):
    """For each of the points x, one of the points y."""
    return Workload(
        name,
        domains,
        text,
        {"n": 8192, "m": 1024, "dim": 16},
        lambda rng, n, m, dim: {"x": uniform(rng, n, dim), "y": uniform(rng, m, dim)},
        lambda n, **_: {"ix": ints(n)},
        ("ix",),
        *targets,
        near_tie=cost and same_cost(lambda given, ix: cost(given.x - given.y[ix])),
    )


DISTANCES = [
    distance("chebyshev", "ix[i] = argmin(j, max(c, abs(x[i,c] - y[j,c])), j)", None, 0.5, 0.8),
    distance(
        "own_accumulator",
        """
        for i
          for j
            <float32> d = 0 {id=zero}
            d = d + (x[i,c] - y[j,c])*(x[i,c] - y[j,c]) {id=add, dep=zero}
          end
          ix[i] = argmin(j, d, j) {dep=add}
        end
        """,
        squared,
        0.5,
        0.8,
    ),
    distance(
        "second_best",
        """
        for i
          <> first = argmin(j, sum(c, (x[i,c] - y[j,c])**2), j)
          ix[i] = argmin(k, where(k != first, sum(e, (x[i,e] - y[k,e])**2)), k)
        end
        """,
        squared,
        0.5,
        1.0,
        domains="{[i,j,k,c,e]: 0<=i<n and 0<=j,k<m and 0<=c,e<dim}",
    ),
    distance("l1", "ix[i] = argmin(j, sum(c, abs(x[i,c] - y[j,c])), j)", lambda d: abs(d).sum(-1, np.float64)),
    distance("l2", "ix[i] = argmin(j, sum(c, (x[i,c] - y[j,c])**2), j)", squared),
]

HAUSDORFF = Workload(
    "hausdorff",
    "{[i,j,c]: 0<=i<n and 0<=j<m and 0<=c<3}",
    "ix = argmax(i, min(j, sum(c, (x[i,c] - y[j,c])**2)), i)",
    {"n": 8192, "m": 8192},
    lambda rng, n, m: {"x": uniform(rng, n, 3), "y": uniform(rng, m, 3)},
    lambda **_: {"ix": ints()},
    ("ix",),
    0.5,
    1.0,
    near_tie=same_cost(lambda given, ix: squared(given.x[ix] - given.y).min()),
)

MIN_PLUS = Workload(
    "min_plus",
    "{[i,j,k]: 0<=i<n and 0<=j<m and 0<=k<inner}",
    "v[i,j], ix[i,j] = argmin(k, a[i,k] + b[k,j], k)",
    {"n": 512, "m": 512, "inner": 512},
    lambda rng, n, m, inner: {"a": uniform(rng, n, inner), "b": uniform(rng, inner, m)},
    lambda n, m, **_: {"v": floats(n, m), "ix": ints(n, m)},
    ("ix", "v"),
    1.0,
    0.6,
)

ROW_SUMMARY = Workload(
    "row_summary",
    "{[i,j,k,l]: 0<=i<n and 0<=j,k,l<m}",
    """
    ix[i] = argmin(j, a[i,j], j)
    hi[i] = argmax(k, a[i,k], k)
    total[i] = sum(l, a[i,l])
    """,
    {"n": 2048, "m": 16384},
    lambda rng, n, m: {"a": uniform(rng, n, m)},
    lambda n, **_: {"ix": ints(n), "hi": ints(n), "total": floats(n)},
    ("ix", "hi", "total"),
    0.15,
    0.6,
    tolerance=4e-5,
)

COLUMN_SUMMARY = replace(
    ROW_SUMMARY,
    name="column_summary",
    text="""
    ix[i] = argmin(j, a[j,i], j)
    hi[i] = argmax(k, a[k,i], k)
    total[i] = sum(l, a[l,i])
    """,
    sizes={"n": 16384, "m": 2048},
    inputs=lambda rng, n, m: {"a": uniform(rng, m, n)},
    cpu_target=None,
    gpu_target=None,
)

SOFTMAX = Workload(
    "softmax",
    "{[i,j,k]: 0<=i<n and 0<=j,k<m}",
    """
    for i
      <> top, ix[i] = argmax(j, a[i,j], j)
      p[i] = 1 / sum(k, exp(a[i,k] - top))
    end
    """,
    {"n": 2048, "m": 16384},
    # Logits that are spread out, so that p is far above the tolerance.
    lambda rng, n, m: {"a": 4 * rng.standard_normal((n, m), np.float32)},
    lambda n, **_: {"ix": ints(n), "p": floats(n)},
    ("ix", "p"),
    0.5,
    0.8,
    tolerance=2e-4,
)

FARTHEST_POINT = Workload(
    "farthest_point",
    "{[i,c]: 0<=i<n and 0<=c<3}",
    """
    dist[i] = fmin(dist[i], sum(c, (x[i,c] - p[c])**2))
    ix = argmax(i, dist[i], i)
    """,
    {"n": 2**22},
    lambda rng, n: {"x": uniform(rng, n, 3), "p": uniform(rng, 3), "dist": 3 * uniform(rng, n)},
    lambda **_: {"ix": ints()},
    ("ix", "dist"),
    1.1,
    0.6,
)

BELLMAN = Workload(
    "bellman",
    "{[s,a,t]: 0<=s<n and 0<=a<actions and 0<=t<m}",
    "ix[s] = argmax(a, r[s,a] + sum(t, p[s,a,t]*v[t]), a)",
    {"n": 2048, "actions": 8, "m": 2048},
    # The rewards vary about as much as the sums, so that both decide.
    lambda rng, n, actions, m: {
        "r": uniform(rng, n, actions) / m**0.5,
        "p": uniform(rng, n, actions, m) * (2 / m),
        "v": uniform(rng, m),
    },
    lambda n, **_: {"ix": ints(n)},
    ("ix",),
    1.1,
    1.0,
    near_tie=same_cost(lambda given, ix: given.r[range(len(ix)), ix] + given.p[range(len(ix)), ix] @ given.v),
)


def pixels_and_palette(rng, n, m):
    """Whole numbers, so that every order of summation gives the same clusters. The last cluster is empty."""
    x, y = (rng.integers(0, 256, (count, 3)).astype(np.float32) for count in (n, m))
    y[-1] = 1000
    return {"x": x, "y": y}


KMEANS_ASSIGN = Workload(
    "kmeans_assign",
    "{[i,j,c]: 0<=i<n and 0<=j<m and 0<=c<3}",
    "label[i] = argmin(j, sum(c, (x[i,c] - y[j,c])**2), j)",
    {"n": 2**18, "m": 64},
    pixels_and_palette,
    lambda n, **_: {"label": ints(n)},
    ("label",),
)

KMEANS_MASKED = replace(
    KMEANS_ASSIGN,
    name="kmeans_masked",
    domains=[KMEANS_ASSIGN.domains, "{[k,e,p,q]: 0<=k<m and 0<=e<3 and 0<=p,q<n}"],
    text="""
    label[i] = argmin(j, sum(c, (x[i,c] - y[j,c])**2), j)
    count[k] = sum(p, (1 if label[p] == k else 0))
    for k, e
      <> total = sum(q, (x[q,e] if label[q] == k else 0))
      moved[k,e] = total / count[k] if count[k] > 0 else y[k,e]
    end
    """,
    outputs=lambda n, m: {"label": ints(n), "count": ints(m), "moved": floats(m, 3)},
    compared=("label", "count", "moved"),
    args=[
        lp.GlobalArg("label", np.int32, shape="n", is_input=False),
        lp.GlobalArg("count", np.int32, shape="m", is_input=False),
        lp.GlobalArg("moved", np.float32, shape="m,3", is_input=False),
    ],
    tolerance=1e-6,
)

KMEANS_SCATTER = replace(
    KMEANS_MASKED,
    name="kmeans_scatter",
    domains=["{[h,g]: 0<=h<m and 0<=g<3}", "{[i,j,c,f]: 0<=i<n and 0<=j<m and 0<=c,f<3}", "{[k,e]: 0<=k<m and 0<=e<3}"],
    text="""
    count[h] = 0 {id=clear_count}
    moved[h,g] = 0 {id=clear_total}
    for i
      label[i] = argmin(j, sum(c, (x[i,c] - y[j,c])**2), j) {id=assign}
      count[label[i]] = count[label[i]] + 1 {id=add_count, dep=assign:clear_count}
      moved[label[i],f] = moved[label[i],f] + x[i,f] {id=add_total, dep=assign:clear_total}
    end
    moved[k,e] = moved[k,e] / count[k] if count[k] > 0 else y[k,e] {dep=add_count:add_total}
    """,
)

# The predecessors 0, 1 and 2 are the diagonal one, the one above and the one to the left.
TIME_WARPING = Workload(
    "time_warping",
    ["{[b]: 0<=b<batch}", "{[top]: 0<=top<=m}", "{[side]: 1<=side<=n}", "{[i,j,k]: 0<=i<n and 0<=j<m and 0<=k<3}"],
    """
    for b
      cost[b,0,top] = 0 if top == 0 else inf {id=first_row}
      cost[b,side,0] = inf {id=first_column, dep=first_row}
      for i, j
        <> best, back[b,i,j] = argmin(k, cost[b, i + k//2, j + k%2], k) {id=pick, dep=first_column}
        cost[b,i+1,j+1] = best + abs(x[b,i] - y[b,j]) {dep=pick}
      end
    end
    """,
    {"batch": 1024, "n": 128, "m": 128},
    lambda rng, batch, n, m: {"x": uniform(rng, batch, n), "y": uniform(rng, batch, m)},
    lambda batch, n, m: {"cost": floats(batch, n + 1, m + 1), "back": ints(batch, n, m)},
    ("back", "cost"),
    args=[lp.GlobalArg("cost", np.float32, shape="batch,n+1,m+1", is_input=False)],
    loop_order="i,j",
    assumptions="n>=0 and m>=0",
)


def rays_and_triangles(rng, n, m):
    """Each triangle is a corner and two edges. Their size lets most rays hit several, and some none."""
    edges = (uniform(rng, 2, m, 3) - 0.5) * (12 / m**0.5)
    rays = {"o": uniform(rng, n, 3), "d": rng.standard_normal((n, 3), np.float32)}
    return {**rays, "a": uniform(rng, m, 3), "e": edges[0], "f": edges[1]}


def grazes_or_ties(given, one, other):
    grazes = [(hit.id >= 0) & (np.min([hit.u, hit.v, 1 - hit.u - hit.v, hit.t], 0) < 1e-4) for hit in (one, other)]
    # Where two triangles cross, t is the same and u is not.
    crossing = np.isclose(one.t, other.t, rtol=1e-5, atol=1e-6) & ~np.isclose(one.u, other.u, atol=1e-4)
    return grazes[0] | grazes[1] | crossing


# Moeller and Trumbore's test of the ray o + t d against the triangle a + u e + v f.
RAY_HIT = Workload(
    "ray_hit",
    "{[i,j]: 0<=i<n and 0<=j<m}",
    """
    for i
      for j
        <> px = d[i,1]*f[j,2] - d[i,2]*f[j,1]
        <> py = d[i,2]*f[j,0] - d[i,0]*f[j,2]
        <> pz = d[i,0]*f[j,1] - d[i,1]*f[j,0]
        <> sx = o[i,0] - a[j,0]
        <> sy = o[i,1] - a[j,1]
        <> sz = o[i,2] - a[j,2]
        <> qx = sy*e[j,2] - sz*e[j,1]
        <> qy = sz*e[j,0] - sx*e[j,2]
        <> qz = sx*e[j,1] - sy*e[j,0]
        <> scale = 1 / (e[j,0]*px + e[j,1]*py + e[j,2]*pz)
        <> uj = scale*(sx*px + sy*py + sz*pz)
        <> vj = scale*(d[i,0]*qx + d[i,1]*qy + d[i,2]*qz)
        <> tj = scale*(f[j,0]*qx + f[j,1]*qy + f[j,2]*qz)
      end
      t[i], id[i], u[i], v[i] = reduce(argmin, j, where(uj >= 0 and vj >= 0 and uj + vj <= 1 and tj > 0, tj), j, uj, vj)
    end
    """,
    {"n": 16384, "m": 2048},
    rays_and_triangles,
    lambda n, **_: {"t": floats(n), "id": ints(n), "u": floats(n), "v": floats(n)},
    ("id", "t", "u", "v"),
    tolerance=2e-3,  # a ray that is almost parallel to its triangle magnifies rounding
    near_tie=grazes_or_ties,
)

DIJKSTRA = Workload(
    "dijkstra",
    ["{[i]: 0<=i<n}", "{[step,j,k]: 0<=step,j,k<n}"],
    """
    dist[i] = 0 if i == 0 else inf {id=start_dist}
    before[i] = -1 {id=start_before}
    done[i] = 0 {id=start_done}
    for step
      <> reached, <> u = argmin(j, where(done[j] == 0, dist[j]), j) {id=pick, dep=start_*}
      done[u] = 1 {dep=pick}
      for k
        <> through = reached + w[u,k] {id=extend, dep=pick}
        before[k] = u if through < dist[k] else before[k] {id=link, dep=extend}
        dist[k] = fmin(dist[k], through) {dep=link}
      end
    end
    """,
    {"n": 4096},
    lambda rng, n: {"w": uniform(rng, n, n)},
    lambda n: {"dist": floats(n), "before": ints(n), "done": ints(n)},
    ("before", "dist"),
    args=[
        lp.GlobalArg("w", shape="n,n"),
        lp.GlobalArg("dist", np.float32, shape="n", is_input=False),
        lp.GlobalArg("before,done", np.int32, shape="n", is_input=False),
    ],
    tolerance=1e-7,
)

VITERBI = Workload(
    "viterbi",
    ["{[first]: 0<=first<states}", "{[t,s,r]: 1<=t<steps and 0<=s,r<states}"],
    """
    score[0,first] = emit[0,first] {id=start}
    for t, s
      <> best, back[t-1,s] = argmax(r, score[t-1,r] + move[r,s], r) {id=pick, dep=start}
      score[t,s] = best + emit[t,s] {dep=pick}
    end
    """,
    {"steps": 128, "states": 1024},
    lambda rng, steps, states: {"emit": -uniform(rng, steps, states), "move": -uniform(rng, states, states)},
    lambda steps, states: {"score": floats(steps, states), "back": ints(steps - 1, states)},
    ("back", "score"),
    args=[
        lp.GlobalArg("emit", shape="steps,states"),
        lp.GlobalArg("score", np.float32, shape="steps,states", is_input=False),
        lp.GlobalArg("back", np.int32, shape="steps-1,states", is_input=False),
    ],
    loop_order="t,s",
    assumptions="steps>0",
)

WORKLOADS = {
    workload.name: workload
    for workload in [
        *DISTANCES,
        *(HAUSDORFF, MIN_PLUS, ROW_SUMMARY, COLUMN_SUMMARY, SOFTMAX, FARTHEST_POINT, BELLMAN),
        *(KMEANS_ASSIGN, KMEANS_MASKED, KMEANS_SCATTER, TIME_WARPING, RAY_HIT, DIJKSTRA, VITERBI),
    ]
}
