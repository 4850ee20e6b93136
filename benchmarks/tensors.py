"""The work of a neural network, through CUDA and OpenCL, beside eager and compiled PyTorch and CuPy."""

import argparse
from functools import partial
from math import prod
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyopencl.array as cl_array
import torch
from harness import Bench, Library, compiled, on_tensors, random_array, report

import argred
import argred.torch


class Case(NamedTuple):
    name: str
    shape: tuple
    target: float  # our time over the best peer's
    dtype: type = np.float32
    axis: int | None = 1
    k: int | None = None


VOCABULARY = 151_936
ROUTERS = [(2, 8), (4, 64), (6, 160), (8, 384), (16, 1024)]  # how many experts are chosen, and from how many
CASES = [
    Case("Flat, 1000", (1000,), 1.2, axis=None),
    Case("Flat, 2^28", (2**28,), 1.0, axis=None),
    Case("2^24 rows of 16", (2**24, 16), 0.95),
    Case("2^26 rows of 3", (2**26, 3), 0.95),
    Case("2^27 rows of 3, uint8", (2**27, 3), 0.95, np.uint8),
    *(Case(f"2^22 rows of {n}", (2**22, n), 0.95) for n in (33, 100)),
    *(Case(f"2^24 rows of 21, {np.dtype(t)}", (2**24, 21), 0.95, t) for t in (np.float16, np.uint8)),
    *(Case(f"32 x 21 x {n} x {n}, axis 1, float16", (32, 21, n, n), 0.7, np.float16) for n in (512, 513)),
    *(Case(f"32 x 21 x 512 x 512, axis 1, {np.dtype(t)}", (32, 21, 512, 512), 0.7, t) for t in (np.float32, np.uint8)),
    Case("128 x 2 x 512 x 512, axis 1, float16", (128, 2, 512, 512), 0.7, np.float16),
    Case("8 x 150 x 512 x 512, axis 1, float16", (8, 150, 512, 512), 0.7, np.float16),
    *(Case(f"{n} x 151936, float16", (n, VOCABULARY), 0.8, np.float16) for n in (1, 64)),
    *(Case(f"Top 50 of {n} x 151936, float16", (n, VOCABULARY), 0.5, np.float16, k=50) for n in (1, 64)),
    Case("Top 8 of 64 x 256", (64, 256), 1.0, k=8),
    Case("Top 8 of 2^18 x 256", (2**18, 256), 0.1, k=8),
    *(Case(f"Top {k} of {n} x {m}", (n, m), 1.0, k=k) for k, m in ROUTERS for n in (64, 2**16)),
    Case("Top 50 of 256 x 32000, float16", (256, 32_000), 1.0, np.float16, k=50),
    Case("Top 2048 of 1 x 163840", (1, 163_840), 1.0, k=2048),
    Case("Top 2048 of 64 x 163840", (64, 163_840), 0.8, k=2048),
]
OURS, PEERS = ["argred", "argred.torch", "OpenCL"], ["PyTorch", "torch.compile", "CuPy"]


def libraries_of(bench):
    device = "cuda" if bench.gpu else "cpu"
    modules = {"argred": argred, "argred.torch": argred.torch, "PyTorch": torch, "torch.compile": torch}
    libraries = {name: on_tensors(name, module, device) for name, module in modules.items()}
    if not bench.gpu:
        libraries["argred"].download = np.asarray
    upload = partial(cl_array.to_device, bench.queue, allocator=bench.pool)
    libraries["OpenCL"] = Library("OpenCL", argred, upload, lambda r: bench.queue.finish(), lambda r: r.get())
    return [*libraries.values(), *(peer for peer in bench.peers if peer.name == "CuPy")]


def contender(library, case, a):
    """Gives the indices of an argmax, or the values of a top-k, for which PyTorch has no rule for ties."""
    module = library.module

    def call(x):
        return module.argmax(x, case.axis) if case.k is None else module.topk(x, case.k)[0]

    return (
        library.name,
        library,
        partial(compiled(call) if library.name == "torch.compile" else call, library.upload(a)),
    )


def measure(bench, libraries, case):
    a = random_array(case.shape, case.dtype)
    contenders = [contender(library, case, a) for library in libraries if case.k is None or library.name != "CuPy"]
    times, results = bench.compare(contenders, 0.03)
    for name, result in results.items():
        if not np.array_equal(result, results["PyTorch"]):
            raise SystemExit(f"{case.name}: {name} and PyTorch disagree")
    limit = bench.limit([a], results["PyTorch"].size) if bench.gpu else None
    ours, best = times["argred"], min(times[name] for name in PEERS if name in times)
    print(f"{case.name}: {ours:.3g} {bench.unit}, the best peer {best:.3g}", flush=True)
    return [case.name, *map(times.get, OURS + PEERS), limit, ours / best, case.target, ours / times["OpenCL"]]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="run the cases whose name has one of these texts, between |")
    parser.add_argument("--cpu", action="store_true", help="use tensors on the CPU, and cut large cases to a 32nd")
    parser.add_argument("--out", type=Path, help="a folder for the results")
    options = parser.parse_args()
    bench = Bench(not options.cpu and "cuda")
    cases = [case for case in CASES if any(part in case.name for part in options.only.split("|"))]
    if options.cpu:
        cases = [c._replace(shape=(c.shape[0] // 32, *c.shape[1:])) if prod(c.shape) > 2**24 else c for c in cases]
    libraries = libraries_of(bench)
    rows = [measure(bench, libraries, case) for case in cases]
    print(f"\n{bench.describe()}\n")
    header = [f"Work ({bench.unit})", *OURS, *PEERS, "Limit", "Over best peer", "Target", "Over OpenCL"]
    report(header, rows, options.out and options.out / f"tensors-{bench.kind}.csv")


if __name__ == "__main__":
    main()
