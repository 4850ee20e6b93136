"""The arg functions beside each installed peer and the read limit. Writes a table and a plot."""

from dataclasses import dataclass
from functools import lru_cache
from math import prod

import loopy as lp
import numpy as np
from harness import Bench, options_parser, random_array, report

import argred


@dataclass
class Case:
    name: str
    shape: tuple
    target: float  # our time over NumPy's on a CPU, and over the best peer's on a GPU
    axis: int | None = None
    dtype: type = np.float32
    function: str = "argmin"


CPU_CASES = [
    Case("Flat", (2**26,), 0.85),
    Case("Flat float64", (2**25,), 0.85, dtype=np.float64),
    Case("Flat int8", (2**28,), 1.0, dtype=np.int8),
    Case("512 x 131072, axis 1", (512, 131072), 0.85, 1),
    Case("2^22 x 16, axis 1", (2**22, 16), 0.25, 1),
    Case("8192 x 8192, axis 0", (8192, 8192), 0.2, 0),
    Case("2^22 x 16, axis 0", (2**22, 16), 0.2, 0),
    Case("64 x 1024 x 1024, axis 1", (64, 1024, 1024), 0.2, 1),
    Case("Flat nanargmin", (2**26,), 0.2, function="nanargmin"),
    Case("Fused abs(a - b)", (2**25,), 0.3, function="fused"),
]
GPU_CASES = [
    Case("Flat", (2**28,), 1.0),
    Case("Flat float64", (2**27,), 1.0, dtype=np.float64),
    Case("Flat float16, 2^28", (2**28,), 0.8, dtype=np.float16),
    Case("Flat int8, 2^28", (2**28,), 0.6, dtype=np.int8),
    Case("Flat, 2^16", (2**16,), 1.5),
    Case("2048 x 131072, axis 1", (2048, 131072), 1.0, 1),
    Case("8 x 131072, axis 1", (8, 131072), 1.5, 1),
    Case("2^24 x 16, axis 1", (2**24, 16), 0.25, 1),
    Case("16384 x 16384, axis 0", (16384, 16384), 0.9, 0),
    Case("2^24 x 16, axis 0", (2**24, 16), 0.9, 0),
    Case("256 x 1024 x 1024, axis 1", (256, 1024, 1024), 0.9, 1),
    Case("Fused abs(a - b)", (2**27,), 0.45, function="fused"),
]
flat_data = lru_cache(maxsize=2)(random_array)


def fused(bench, a, b):
    """A user's own kernel, through ``parallelize`` and loopy's executor."""
    knl = argred.make_kernel("{[i]: 0<=i<n}", "ix = argmin(i, abs(a[i] - b[i]), i)")
    knl = argred.parallelize(lp.add_dtypes(knl, {"a,b": np.float32}), bench.device, sizes={"n": a.size})
    executor, a, b = knl.executor(bench.queue.context), bench.wrap(a), bench.wrap(b)
    return lambda: executor(bench.queue, a=a, b=b, allocator=bench.pool, out_host=not bench.gpu)[1][0]


def contender(bench, library, case, inputs):
    arrays, module = [library.upload(a) for a in inputs], library.module
    if case.function != "fused":
        function = getattr(module, case.function, None)
        return function and (lambda: function(arrays[0], case.axis))
    if library is bench.ours:
        return fused(bench, *arrays)
    return lambda: module.argmin(module.abs(arrays[0] - arrays[1]))


def run_case(bench, case):
    seeds = range(2 if case.function == "fused" else 1)
    inputs = [flat_data(prod(case.shape), case.dtype, seed).reshape(case.shape) for seed in seeds]
    calls = [(library.name, library, contender(bench, library, case, inputs)) for library in [bench.ours, *bench.peers]]
    times, results = bench.compare([entry for entry in calls if entry[2]], 0.05 if bench.gpu else 0.2)
    if len(results) == 1:
        results["NumPy"] = contender(Bench(False), Bench(False).peers[0], case, inputs)()
    for name, result in results.items():
        if not np.array_equal(result, results["argred"]):
            raise SystemExit(f"{case.name}: argred and {name} disagree")
    return times, bench.limit(inputs, results["argred"].size)


def plot(bench, cases, measured, path):
    from matplotlib.figure import Figure  # noqa: PLC0415  (the table needs no matplotlib)

    libraries = [bench.ours, *bench.peers]
    figure = Figure(figsize=(7.5, 1.2 + 0.42 * len(cases)), layout="constrained")
    axes, height = figure.subplots(), 0.8 / len(libraries)
    for k, (library, colour) in enumerate(zip(libraries, ["#d1495b", "#30638e", "#8d99ae", "#edae49"], strict=False)):
        widths = [times.get(library.name, np.nan) for times, _ in measured]
        axes.barh(np.arange(len(cases)) + (k + 0.5) * height - 0.4, widths, height, label=library.name, color=colour)
    limits = [limit or np.nan for _, limit in measured]
    axes.plot(limits, range(len(cases)), "k|", markersize=22, label="read limit")
    axes.set(xscale="log", xlabel=f"time ({bench.unit}), lower is better", title=f"argmin on {bench.device.name}")
    axes.set_yticks(range(len(cases)), [case.name for case in cases])
    axes.invert_yaxis()
    figure.legend(loc="outside lower center", ncols=5, frameon=False)
    figure.savefig(path, dpi=110)


def main():
    parser = options_parser(__doc__)
    parser.add_argument("--only", default="", help="run the cases whose name has this text")
    options = parser.parse_args()
    bench = Bench(options.gpu)
    cases = [case for case in (GPU_CASES if options.gpu else CPU_CASES) if options.only in case.name]
    names, rows, measured = [library.name for library in [bench.ours, *bench.peers]], [], []
    for case in cases:
        times, limit = run_case(bench, case)
        peer = (
            min((t for name, t in times.items() if name != "argred"), default=None) if options.gpu else times["NumPy"]
        )
        ours = times["argred"]
        rows.append(
            [case.name, *map(times.get, names), limit, peer and ours / peer, case.target, limit and ours / limit]
        )
        measured.append((times, limit))
        print(f"{case.name}: {ours:.1f} {bench.unit}", flush=True)
    header = [
        f"Work ({bench.unit})",
        *names,
        "Limit",
        "Over best peer" if options.gpu else "Over NumPy",
        "Target",
        "Over limit",
    ]
    print(f"\n{bench.describe()}\n")
    report(header, rows, options.out and options.out / f"{bench.kind}.csv")
    if options.out:
        plot(bench, cases, measured, options.out / f"{bench.kind}.png")


if __name__ == "__main__":
    main()
