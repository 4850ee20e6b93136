"""Kernels for the general schedule, each with its hints, its data and what NumPy makes of those.

The data are small whole numbers. So there are many ties, and a sum has the same bits in any order.
"""

import runpy
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from unittest.mock import patch

import loopy as lp
import numpy as np
from schedules.drawn_kernels import ShuffledProgram
from support import CPU, ROOT, inf, nan, run, target_for

import argred
from argred.schedules.table import Machine

WORKLOADS = runpy.run_path(str(ROOT / "benchmarks/workloads.py"))["WORKLOADS"]
#: A real GPU's limits give large teams, several rounds of folding, and far more groups than the tests have rows.
DEVICES = {"cpu": CPU, "gpu": Machine.typical_gpu("H200")}


@dataclass(frozen=True)
class Case:
    """A kernel, whose *oracle* takes the inputs by name and gives the outputs by name."""

    domains: str | list
    text: str
    hints: dict
    shapes: dict  # of the inputs
    oracle: Callable
    sizes: list  # each in the order of the hints
    args: tuple = ()
    loop_order: str | None = None
    assumptions: str = ""
    with_nan: tuple = ()  # the inputs that get some, in a second run
    rounded: tuple = ()  # the outputs that are not exact
    prepare: Callable | None = None  # (sizes, inputs) -> the inputs to replace

    def unit(self, **options):
        t_unit = argred.make_kernel(self.domains, self.text, [*self.args, ...], assumptions=self.assumptions, **options)
        t_unit = lp.prioritize_loops(t_unit, self.loop_order) if self.loop_order else t_unit
        untyped = [name for name in self.shapes if t_unit.default_entrypoint.arg_dict[name].dtype is None]
        return lp.add_dtypes(t_unit, dict.fromkeys(untyped, np.float32))

    def inputs(self, sizes, has_nan):
        rng, arrays = np.random.default_rng([*sizes.values(), has_nan]), {}
        for name, shape in self.shapes.items():
            shape = [int(sizes.get(size, size)) for size in shape.split(",")]
            # The extremes are rare, so that they tie far into a row too.
            arrays[name] = a = np.rint(rng.normal(0, 1.5, shape)).clip(-4, 4).astype(np.float32)
            if has_nan and name in self.with_nan and a.size:
                a.flat[rng.integers(0, a.size, 3)] = nan
        return arrays | (self.prepare(sizes, arrays) if self.prepare else {})

    def compare(self, launch, sizes=None):
        """Hold ``launch(**arguments)``, which gives the outputs by name, against the oracle at each of the sizes."""
        for numbers in sizes or self.sizes:
            for has_nan in (False, True)[: 1 + bool(self.with_nan)]:
                at = dict(zip(self.hints, numbers, strict=True))
                inputs = self.inputs(at, has_nan)
                with np.errstate(all="ignore"):
                    expected = self.oracle(**{name: a.copy() for name, a in inputs.items()})
                out = launch(**at | inputs)
                for name, array in expected.items():
                    assert out[name].shape == np.shape(array)
                    tolerance, place = 1e-5 * (name in self.rounded), f"{name} at {at}, {has_nan=}"
                    np.testing.assert_allclose(out[name], array, rtol=tolerance, err_msg=place)

    def check(self, queue, device, sizes=None):
        """Schedule the kernel once, and run it with its work-items out of order."""
        t_unit = argred.parallelize(self.unit(target=target_for(device)), device, self.hints)
        with patch("pyopencl.Program", ShuffledProgram), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Unable to generate code to automatically find")  # we pass sizes
            self.compare(lambda **arguments: run(t_unit, queue, **arguments), sizes)

    def nest_of(self, device, insn_id):
        nests = argred.describe_schedule(self.unit(target=target_for(device)), device, self.hints).nests
        (nest,) = (nest for nest in nests if insn_id in nest.instructions)
        return nest


def workload(name, shapes, oracle, sizes, **options):
    """A kernel of the benchmarks, with the sizes at which it is measured as its hints."""
    w = WORKLOADS[name]
    return Case(
        w.domains, w.text, w.sizes, shapes, oracle, sizes, tuple(w.args), w.loop_order, w.assumptions, **options
    )


def arg(function, a):
    """NumPy's argmin or argmax along the last axis, with -1 if that is empty."""
    return function(a, -1) if a.shape[-1] else np.full(a.shape[:-1], -1)


def least(a):
    """As loopy's ``min``, this passes over NaN."""
    return np.fmin.reduce(a, -1, initial=inf)


def most(a):
    return np.fmax.reduce(a, -1, initial=-inf)


def squared(x, y):
    return ((x[:, None] - y) ** 2).sum(-1)


def second_best(x, y):
    order = np.argsort(np.nan_to_num(squared(x, y), nan=-1), kind="stable")
    return {"ix": order[:, 1] if len(y) > 1 else np.full(len(x), -1)}


def min_plus(a, b):
    sums = a[:, None] + b.T
    return {"v": sums.min(-1, initial=inf), "ix": arg(np.argmin, sums)}


def summary(a):
    return {"ix": arg(np.argmin, a), "hi": arg(np.argmax, a), "total": a.sum(1)}


def softmax(a):
    return {"ix": arg(np.argmax, a), "p": 1 / np.exp(a - a.max(1, keepdims=True, initial=-inf), dtype=float).sum(1)}


def farthest_point(x, p, dist):
    dist = np.fmin(dist, ((x - p) ** 2).sum(1))
    return {"dist": dist, "ix": arg(np.argmax, dist)}


def kmeans(x, y):
    label = squared(x, y).argmin(1)
    moved = [x[label == k].mean(0) if k in label else y[k] for k in range(len(y))]
    return {"label": label, "count": np.bincount(label, minlength=len(y)), "moved": moved}


def time_warping(x, y):
    (batch, n), m = x.shape, y.shape[1]
    cost, back = np.full((batch, n + 1, m + 1), inf), np.empty((batch, n, m))
    cost[:, 0, 0] = 0
    for i, j in np.ndindex(n, m):
        before = np.array([cost[:, i, j], cost[:, i, j + 1], cost[:, i + 1, j]])
        back[:, i, j], cost[:, i + 1, j + 1] = before.argmin(0), before.min(0) + abs(x[:, i] - y[:, j])
    return {"cost": cost, "back": back}


def dijkstra(w):
    dist, before, left = np.r_[0, np.full(len(w) - 1, inf)], np.full(len(w), -1), list(range(len(w)))
    while left:
        u = left.pop(dist[left].argmin())
        through = dist[u] + w[u]
        before[through < dist], dist = u, np.minimum(dist, through)
    return {"dist": dist, "before": before}


def viterbi(emit, move):
    score, back = emit.copy(), np.empty_like(emit[1:])
    for t in range(1, len(emit)):
        paths = score[t - 1][:, None] + move
        back[t - 1], score[t] = paths.argmax(0), paths.max(0) + emit[t]
    return {"score": score, "back": back}


POINTS = {"x": "n,dim", "y": "m,dim"}
PAIRS = [(0, 3, 2), (3, 0, 2), (1, 1, 1), (2, 2, 16), (67, 35, 17), (130, 3, 5), (5, 1031, 3)]
ROWS = [(0, 5), (3, 0), (1, 1), (5, 15), (67, 131), (3, 4099)]
CLUSTERS = [(1, 1), (5, 7), (131, 3), (1031, 70)]

#: The kernels that the benchmarks measure.
MEASURED = {
    "chebyshev": workload(
        "chebyshev", POINTS, lambda x, y: {"ix": arg(np.argmin, most(abs(x[:, None] - y)))}, PAIRS, with_nan=("y",)
    ),
    "own_accumulator": workload(
        "own_accumulator", POINTS, lambda x, y: {"ix": arg(np.argmin, squared(x, y))}, PAIRS, with_nan=("y",)
    ),
    "second_best": workload("second_best", POINTS, second_best, PAIRS, with_nan=("y",)),
    "hausdorff": workload(
        "hausdorff",
        {"x": "n,3", "y": "m,3"},
        lambda x, y: {"ix": arg(np.argmax, least(squared(x, y)))},
        [(0, 3), (1, 1), (67, 131), (9001, 5), (3, 1031)],
        with_nan=("y",),
    ),
    "min_plus": workload(
        "min_plus",
        {"a": "n,inner", "b": "inner,m"},
        min_plus,
        [(0, 3, 2), (3, 2, 0), (1, 1, 1), (5, 67, 35), (35, 131, 3), (3, 15, 515)],
        with_nan=("a", "b"),
    ),
    "row_summary": workload("row_summary", {"a": "n,m"}, summary, ROWS, with_nan=("a",)),
    "column_summary": workload(
        "column_summary", {"a": "m,n"}, lambda a: summary(a.T), [*ROWS, (4099, 7), (20_011, 3)], with_nan=("a",)
    ),
    "softmax": workload("softmax", {"a": "n,m"}, softmax, ROWS, with_nan=("a",), rounded=("p",)),
    "farthest_point": workload(
        "farthest_point",
        {"x": "n,3", "p": "3", "dist": "n"},
        farthest_point,
        [(0,), (1,), (17,), (1031,), (300_007,)],
        with_nan=("x", "dist"),
        prepare=lambda _, given: {"dist": 9 * abs(given["dist"])},
    ),
    "bellman": workload(
        "bellman",
        {"r": "n,actions", "p": "n,actions,m", "v": "m"},
        lambda r, p, v: {"ix": arg(np.argmax, r + (p * v).sum(-1))},
        [(0, 2, 3), (3, 0, 2), (1, 1, 1), (35, 9, 67), (3, 19, 515), (131, 3, 2)],
        with_nan=("p",),
    ),
    "kmeans_masked": workload("kmeans_masked", {"x": "n,3", "y": "m,3"}, kmeans, CLUSTERS, rounded=("moved",)),
    "kmeans_scatter": workload("kmeans_scatter", {"x": "n,3", "y": "m,3"}, kmeans, CLUSTERS, rounded=("moved",)),
    "time_warping": workload(
        "time_warping",
        {"x": "batch,n", "y": "batch,m"},
        time_warping,
        [(1, 1, 1), (3, 5, 2), (16, 2, 16), (35, 4, 37), (67, 19, 15)],
        with_nan=("x",),
    ),
    "dijkstra": workload(
        "dijkstra",
        {"w": "n,n"},
        dijkstra,
        [(1,), (2,), (17,), (131,), (600,)],
        prepare=lambda _, given: {"w": np.where(given["w"] > 1, 5 - given["w"], np.float32(inf))},
    ),
    "viterbi": workload(
        "viterbi",
        {"emit": "steps,states", "move": "states,states"},
        viterbi,
        [(1, 5), (2, 1), (7, 15), (4, 131), (3, 300)],
        with_nan=("move",),
    ),
}


def floyd_warshall(d):
    for k in range(d.shape[1]):
        d[k + 1] = np.minimum(d[k], d[k, :, k, None] + d[k, k])
    return {"d": d}


FLOYD_WARSHALL = Case(
    "{[k,i,j]: 0<=k,i,j<n}",
    "d[k+1,i,j] = fmin(d[k,i,j], d[k,i,k] + d[k,k,j]) {id=relax}",
    {"n": 1024},
    {"d": "n,n"},
    floyd_warshall,
    [(1,), (2,), (17,), (67,)],
    (lp.GlobalArg("d", np.float32, shape="n+1,n,n"),),
    "k,i,j",
    prepare=lambda sizes, given: {"d": np.repeat(given["d"][None] ** 2 + 1, sizes["n"] + 1, 0)},
)


def in_place(d, toll=lambda d, i, j: 0):
    for k, i, j in np.ndindex(len(d), *d.shape):
        d[i, j] = min(d[i, j], d[i, k] + d[k, j] + toll(d, i, j))
    return {"d": d}


#: The diagonal is negative in places. So row k changes in step k, and only the serial order gives this result.
FLOYD_WARSHALL_IN_PLACE = replace(
    FLOYD_WARSHALL,
    text="d[i,j] = fmin(d[i,j], d[i,k] + d[k,j]) {id=relax}",
    hints={"n": 2048},  # the rows on each side of the pivot have to pay for a launch of their own
    oracle=in_place,
    sizes=[(1,), (2,), (7,), (19,), (35,)],
    args=(lp.GlobalArg("d", np.float32, shape="n,n"),),
    prepare=None,
)
#: It has the same pivots, but the iterations on either side of them still read what others write.
BESIDE_THE_PIVOT = replace(
    FLOYD_WARSHALL_IN_PLACE,
    text="d[i,j] = fmin(d[i,j], d[i,k] + d[k,j] + d[i//2,j//2]) {id=relax}",
    oracle=lambda d: in_place(d, toll=lambda d, i, j: d[i // 2, j // 2]),
    sizes=[(1,), (2,), (7,), (19,)],
)

#: Each iteration reads dist[u], which one of them may write.
TEXTBOOK_DIJKSTRA = replace(
    MEASURED["dijkstra"],
    text="""
    dist[i] = 0 if i == 0 else inf {id=start_dist}
    before[i] = -1 {id=start_before}
    done[i] = 0 {id=start_done}
    for step
      <> u = argmin(j, where(done[j] == 0, dist[j]), j) {id=pick, dep=start_*}
      done[u] = 1 {id=close, dep=pick}
      for k
        if done[k] == 0 and dist[u] + w[u,k] < dist[k]
          before[k] = u {id=link, dep=close}
          dist[k] = dist[u] + w[u,k] {id=relax, dep=link}
        end
      end
    end
    """,
)


def accumulated(a):
    return {
        "total": 5 + a.sum(1),
        "signs": 3 * np.where(a < 0, -1, 1).prod(1),
        "low": np.fmin(least(a), 1),
        "high": np.fmax(most(a), -1),
        "some": (a > 3).any(1),
        "every": (a > -4).all(1),
    }


#: A start that is not neutral has to count once, however many workers there are.
BY_HAND = Case(
    ["{[i]: 0<=i<n}", "{[j]: 0<=j<m}"],
    """
    for i
      <float32> s = 5 {id=start_s}
      <int32> p = 3 {id=start_p}
      <float32> lo = 1 {id=start_lo}
      <float32> hi = -1 {id=start_hi}
      one = 0 {id=start_one}
      each = 1 {id=start_each}
      for j
        s = s + a[i,j] {id=add_s, dep=start_*}
        p = p * (-1 if a[i,j] < 0 else 1) {id=add_p, dep=start_*}
        lo = fmin(lo, a[i,j]) {id=add_lo, dep=start_*}
        hi = fmax(a[i,j], hi) {id=add_hi, dep=start_*}
        one = one or a[i,j] > 3 {id=add_one, dep=start_*}
        each = each and a[i,j] > -4 {id=add_each, dep=start_*}
      end
      total[i] = s {dep=add_*}
      signs[i] = p {dep=add_*}
      low[i] = lo {dep=add_*}
      high[i] = hi {dep=add_*}
      some[i] = one {dep=add_*}
      every[i] = each {dep=add_*}
    end
    """,
    {"n": 1, "m": 2**24},  # with one row, only the accumulators' loop can be spread
    {"a": "n,m"},
    accumulated,
    [*ROWS, (1, 70_001)],
    tuple(lp.TemporaryVariable(name, np.bool_, ()) for name in ("one", "each")),
    with_nan=("a",),
)


def histogram(a, key, total, low):
    np.add.at(total, key, a)
    np.fmin.at(low, key, a)
    return {"total": total, "low": low}


HISTOGRAM = Case(
    "{[i]: 0<=i<n}",
    """
    for i
      total[key[i]] = total[key[i]] + a[i] {id=add}
      low[key[i]] = fmin(low[key[i]], a[i]) {id=lower}
    end
    """,
    {"n": 2**24, "m": 32},
    {"a": "n", "total": "m", "low": "m"},
    histogram,
    [(0, 3), (1, 1), (67, 5), (1031, 70), (70_001, 33)],
    (
        lp.GlobalArg("key", np.int32, shape="n"),
        lp.GlobalArg("total,low", np.float32, shape="m"),
        lp.ValueArg("m", np.int32),
    ),
    with_nan=("a",),
    prepare=lambda sizes, _: {"key": np.random.default_rng(0).integers(0, sizes["m"], sizes["n"], np.int32)},
)


def shifted(a):
    return {"ix": arg(np.argmin, a), "a": a - a.min(1, keepdims=True, initial=inf)}


#: Its rows are short, so a group holds several teams. A spare team must not subtract a second time.
SHIFT_IN_PLACE = Case(
    "{[i,j,k]: 0<=i<n and 0<=j,k<m}",
    """
    for i
      <> low, ix[i] = argmin(j, a[i,j], j) {id=pick, dep=*}
      a[i,k] = a[i,k] - low {id=shift, dep=pick}
    end
    """,
    {"n": 2**16, "m": 128},
    {"a": "n,m"},
    shifted,
    ROWS,
    with_nan=("a",),
)


def chained(a):
    ix, smooth, state, level = np.zeros(len(a) + 1), np.empty_like(a), 0, 0
    for i, row in enumerate(a):
        ix[i + 1] = state = abs(row - state % 3).argmin()
        for j, value in enumerate(row):
            smooth[i, j] = level = value - level
    return {"ix": ix, "smooth": smooth}


#: The first nest carries an element from row to row. The second has an update that looks like a sum, and is none.
CHAINS = Case(
    ["{[i,j]: 0<=i<n and 0<=j<m}", "{[k,l]: 0<=k<n and 0<=l<m}"],
    """
    ix[0] = 0 {id=first}
    ix[i+1] = argmin(j, abs(a[i,j] - ix[i] % 3), j) {id=pick, dep=first}
    <float32> level = 0 {id=start}
    for k, l
      level = a[k,l] - level {id=step, dep=start}
      smooth[k,l] = level {dep=step}
    end
    """,
    {"n": 2**16, "m": 2**10},
    {"a": "n,m"},
    chained,
    [(1, 1), (5, 15), (67, 131), (1031, 3)],
    (lp.GlobalArg("ix", np.int32, shape="n+1", is_input=False),),
    "k,l",
    assumptions="n>=0",
)


def short_rows(a, b):
    return {"ix": arg(np.argmin, a - b), "total": a.sum(1)}


#: A row is shorter than a CPU's vector, or than a GPU's warp. A whole load reaches into the rows after it.
SHORT_ROWS = Case(
    "{[i,j,k]: 0<=i<n and 0<=j,k<m}",
    "for i\n ix[i] = argmin(j, a[i,j] - b[j], j) {id=pick}\n total[i] = sum(k, a[i,k])\n end",
    {"n": 2**16, "m": 12},
    {"a": "n,m", "b": "m"},
    short_rows,
    [(n, m) for n in (1, 16, 67) for m in (*range(18), 21, 37, 67)],
    with_nan=("a",),
)


def many_fields(a, b):
    winner = np.take_along_axis(b, a.argmin(1)[:, None], 1)[:, 0]
    return {f"out{k}": winner + k for k in FIELDS} | {"total": a.sum(1)}


FIELDS = range(12)
OUTPUTS, PAYLOADS = (", ".join(map(text.format, FIELDS)) for text in ("out{}[i]", "b[i,j] + {}"))
#: The results of the largest group would take more local memory than a GPU has.
MANY_FIELDS = Case(
    "{[i,j,k]: 0<=i<n and 0<=j,k<m}",
    f"""
    for i
      <> low, {OUTPUTS} = reduce(argmin, j, a[i,j], {PAYLOADS}) {{id=pick}}
      total[i] = sum(k, a[i,k])
    end
    """,
    {"n": 64, "m": 2**13},
    {"a": "n,m", "b": "n,m"},
    many_fields,
    [(1, 1), (3, 517)],
    (lp.GlobalArg("b", np.float64, shape="n,m"),),
    prepare=lambda _, given: {"b": given["b"].astype(np.float64)},
)
