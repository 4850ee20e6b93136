"""The arg functions beside each installed peer and the read limit. Writes a table and plots."""

from dataclasses import dataclass
from functools import lru_cache, partial
from math import prod

import loopy as lp
import numpy as np
from harness import Bench, Library, compiled, installed, on_tensors, options_parser, random_array, report

import argred

LARGE = 2**26  # bytes. Less may stay in a cache, and is not held against the read limit
COLOURS = {"argred": "#d1495b", "OpenCL": "#edae49", "NumPy": "#30638e", "Numba": "#4c956c", "PyTorch": "#8d99ae"}
COLOURS |= {"CuPy": "#30638e", "JAX": "#edae49", "torch.compile": "#4c956c"}


@dataclass
class Case:
    name: str
    shape: tuple
    target: float | None  # our time over that of *against* on a CPU, and over the best peer's on a GPU
    axis: int | None = None
    dtype: type = np.float32
    function: str = "argmin"
    against: str = "NumPy"  # a peer, NumPy's "nanargmin", or our own "flat" argmin of the same bytes
    unbeatable: object = None  # a value near the start, at which the reduction can stop


CPU_CASES = [
    Case("100 elements", (100,), 2.0, against="nanargmin"),
    Case("Flat, 256 KB", (2**16,), 4.0),
    Case("Flat, 4 MB", (2**20,), 1.0),
    Case("Flat, 16 MB", (2**22,), 0.8),
    Case("Flat", (2**26,), 0.85),
    Case("Flat float64", (2**25,), 0.85, dtype=np.float64),
    Case("Flat int8", (2**28,), 1.0, dtype=np.int8),
    Case("Flat nanargmin", (2**26,), 0.2, function="nanargmin"),
    Case("Flat, an early NaN", (2**26,), None, unbeatable=np.nan),
    Case("Flat bool argmax, an early true", (2**28,), None, dtype=bool, function="argmax", unbeatable=True),
    Case("Fused abs(a - b)", (2**25,), 0.3, function="fused"),
    Case("512 x 131072, axis 1", (512, 131072), 0.85, 1),
    *(Case(f"Rows of {n}, 128 MB", (2**25 // n, n), 0.6, 1, against="Numba") for n in (2, 3, 5, 8, 16, 33, 100)),
    Case("uint8 pixels, 48 MB", (4096, 4096, 3), 0.5, 2, np.uint8, against="Numba"),
    *(Case(f"{n} columns, axis 0, 128 MB", (2**25 // n, n), 1.3, 0, against="flat") for n in (2, 3, 7, 16)),
    Case("8192 x 8192, axis 0", (8192, 8192), 0.2, 0),
    Case("64 x 1024 x 1024, axis 1", (64, 1024, 1024), 0.2, 1),
]
GPU_CASES = [
    Case("Flat", (2**28,), 1.0),
    Case("Flat float64", (2**27,), 1.0, dtype=np.float64),
    Case("Flat float16, 2^28", (2**28,), 0.8, dtype=np.float16),
    Case("Flat int8, 2^28", (2**28,), 0.6, dtype=np.int8),
    Case("Flat, 2^16", (2**16,), 1.5),
    Case("2048 x 131072, axis 1", (2048, 131072), 1.0, 1),
    Case("8 x 131072, axis 1", (8, 131072), 1.5, 1),
    Case("2^24 x 16, axis 1", (2**24, 16), 0.95, 1),
    Case("2^26 x 3, axis 1", (2**26, 3), 0.95, 1),
    Case("16384 x 16384, axis 0", (16384, 16384), 0.9, 0),
    Case("16384 x 16384, axis 0, float16", (16384, 16384), 0.9, 0, np.float16),
    Case("2^24 x 17, axis 0", (2**24, 17), 0.9, 0),
    Case("2^24 x 16, axis 0", (2**24, 16), 0.9, 0),
    Case("256 x 1024 x 1024, axis 1", (256, 1024, 1024), 0.9, 1),
    Case("Fused abs(a - b)", (2**27,), 0.45, function="fused"),
]
SIZES = [100, 300, 1000, *(2**k for k in range(12, 27, 2))]
flat_data = lru_cache(maxsize=2)(random_array)


def libraries_of(bench):
    """argred, its OpenCL back end if that is not the one in use, and the peers."""
    on_host = partial(Library, upload=lambda a: a, wait=lambda r: r, download=np.asarray)
    others = [on_host("OpenCL", argred)] if bench.native and bench.queue else []
    if not bench.gpu and (loops := installed("numba_arrays")):
        return [bench.ours, *others, *bench.peers, on_host("Numba", loops)]
    if bench.gpu and any(peer.name == "PyTorch" for peer in bench.peers):
        return [bench.ours, *bench.peers, on_tensors("torch.compile", installed("torch"))]
    return [bench.ours, *others, *bench.peers]


def inputs_of(case):
    if case.unbeatable is not None:
        a = np.full(case.shape, 0, case.dtype)  # unlike zeros, it has pages of its own
        a[1000] = case.unbeatable
        return [a]
    seeds = range(2 if case.function == "fused" else 1)
    return [flat_data(prod(case.shape), case.dtype, seed).reshape(case.shape) for seed in seeds]


def fused(bench, a, b, native):
    """A user's own kernel, through ``parallelize`` and loopy's executor."""
    knl = lp.add_dtypes(argred.make_kernel("{[i]: 0<=i<n}", "ix = argmin(i, abs(a[i] - b[i]), i)"), {"a,b": np.float32})
    if native:
        executor = bench.launcher(bench.parallelized(knl, {"n": len(a)}))
        return lambda: executor(a=a, b=b)[1][0]
    executor = argred.parallelize(knl, bench.device, {"n": a.size}).executor(bench.queue.context)
    a, b = bench.wrap(a), bench.wrap(b)
    return lambda: executor(bench.queue, a=a, b=b, allocator=bench.pool, out_host=not bench.gpu)[1][0]


def contender(bench, library, case, inputs):
    arrays, module = [library.upload(a) for a in inputs], library.module
    if case.unbeatable is not None and module not in (argred, np):  # the others have no NaN rule, or take no bools
        return None
    if library.name == "torch.compile":
        function = compiled(lambda a, b=None: a.argmin(case.axis) if b is None else (a - b).abs().argmin())
        return partial(function, *arrays)
    if case.function != "fused" or library.name == "Numba":
        function = getattr(module, case.function, None)
        placement = {"queue": bench.queue} if library.name == "OpenCL" else {}
        return function and partial(function, arrays[0], case.axis, **placement)
    if module is argred:
        return fused(bench, *arrays, (bench.native or bench.cuda) and library is bench.ours)
    return lambda: module.argmin(module.abs(arrays[0] - arrays[1]))


def run_case(bench, libraries, case, budget):
    """The times by name, and the limit."""
    inputs = inputs_of(case)
    calls = [(library.name, library, contender(bench, library, case, inputs)) for library in libraries]
    if function := {"nanargmin": np.nanargmin, "flat": argred.argmin}.get(case.against):
        calls.append((case.against, bench.ours, partial(function, inputs[0])))
    times, results = bench.compare([entry for entry in calls if entry[2]], budget)
    if len(results) == 1:
        results["NumPy"] = contender(Bench(False), Bench(False).peers[0], case, inputs)()
    for name, result in results.items():
        if not np.array_equal(result, inputs[0].argmin() if name == "flat" else results["argred"]):
            raise SystemExit(f"{case.name}: argred and {name} disagree")
    has_limit = bench.gpu or (sum(a.nbytes for a in inputs) + 8 * results["argred"].size >= LARGE)
    return times, bench.limit(inputs, results["argred"].size) if has_limit and case.unbeatable is None else None


def figure_of(height):
    from matplotlib.figure import Figure  # noqa: PLC0415  (the table needs no matplotlib)

    return Figure(figsize=(7.5, height), layout="constrained")


def plot_cases(bench, names, cases, measured, path):
    figure = figure_of(1.2 + 0.42 * len(cases))
    axes, height = figure.subplots(), 0.8 / len(names)
    for k, name in enumerate(names):
        widths = [times.get(name, np.nan) for times, _ in measured]
        axes.barh(np.arange(len(cases)) + (k + 0.5) * height - 0.4, widths, height, label=name, color=COLOURS[name])
    limits = [limit or np.nan for _, limit in measured]
    axes.plot(limits, range(len(cases)), "k|", markersize=22, label="read limit")
    axes.set(xscale="log", xlabel=f"time ({bench.unit}), lower is better", title=f"argmin on {bench.name}")
    axes.set_yticks(range(len(cases)), [case.name for case in cases])
    axes.invert_yaxis()
    figure.legend(loc="outside lower center", ncols=6, frameon=False)
    figure.savefig(path, dpi=110)


def plot_sizes(bench, names, times, path):
    figure = figure_of(4.5)
    axes = figure.subplots()
    for name in names:
        axes.loglog(SIZES, [1e3 * row[name] for row in times], "o-", label=name, color=COLOURS[name], markersize=4)
    axes.set(xlabel="float32 elements", ylabel="time (µs), lower is better", title=f"Flat argmin ({bench.name})")
    axes.grid(alpha=0.3)
    axes.legend(frameon=False)
    figure.savefig(path, dpi=110)


def compare_cases(bench, libraries, cases, out):
    names, rows, measured = [library.name for library in libraries], [], []
    for case in cases:
        times, limit = run_case(bench, libraries, case, 0.05)
        ours, peers = times["argred"], [t for name, t in times.items() if name != "argred"]
        peer = min(peers, default=None) if bench.gpu else times.get(case.against)
        ratio = [peer and ours / peer] if bench.gpu else [case.against, peer and ours / peer]
        rows.append([case.name, *map(times.get, names), limit, *ratio, case.target, limit and ours / limit])
        measured.append((times, limit))
        print(f"{case.name}: {ours:.3g} {bench.unit}", flush=True)
    ratio = ["Over best peer"] if bench.gpu else ["Against", "Ratio"]
    header = [f"Work ({bench.unit})", *names, "Limit", *ratio, "Target", "Over limit"]
    print(f"\n{bench.describe()}\n")
    report(header, rows, out and out / f"{bench.kind}.csv")
    if out and bench.gpu:
        plot_cases(bench, names, cases, measured, out / f"{bench.kind}.png")


def compare_sizes(bench, libraries, out):
    names = [library.name for library in libraries]
    times = [run_case(bench, libraries, Case(f"{n} elements", (n,), None), 0.02)[0] for n in SIZES]
    rows = [[str(n), *(1e3 * row[name] for name in names)] for n, row in zip(SIZES, times, strict=True)]
    print()
    report(["Elements (µs)", *names], rows)
    if out:
        out.mkdir(parents=True, exist_ok=True)
        plot_sizes(bench, names, times, out / "cpu.png")


def main():
    parser = options_parser(__doc__)
    parser.add_argument("--only", default="", help="run the cases whose name has this text, or 'sizes' for the plot")
    options = parser.parse_args()
    bench = Bench(options.gpu)
    libraries = libraries_of(bench)
    if cases := [case for case in (GPU_CASES if options.gpu else CPU_CASES) if options.only in case.name]:
        compare_cases(bench, libraries, cases, options.out)
    if not options.gpu and options.only in ("", "sizes"):
        compare_sizes(bench, libraries, options.out)


if __name__ == "__main__":
    main()
