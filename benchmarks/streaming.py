"""The memory and the time of the array functions on a file that is far larger than its memory budget. Linux only."""

import ctypes
import re
import tempfile
import time
from pathlib import Path

import numpy as np
from harness import Bench, options_parser, random_array, report

import argred

MIB = 1 << 20


def peak_memory():
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024


def measure(bench, path, budget):
    block, winner = random_array(budget // 4, np.float32), 9 * (budget // 4) + 5
    file = np.lib.format.open_memmap(path, "w+", np.float32, (10, block.size))
    file[:] = block
    file.flat[winner] = -1
    del file
    with argred.streaming(MIB):  # compiles
        argred.argmin(block[:MIB], **bench.placement)
    Path("/proc/self/clear_refs").write_text("5")
    before, start = peak_memory(), time.perf_counter()
    with argred.streaming(budget):
        if argred.argmin(np.load(path, mmap_mode="r"), **bench.placement) != winner:
            raise SystemExit("wrong result")
    return [str(10 * budget // MIB), str(budget // MIB), (peak_memory() - before) / MIB, time.perf_counter() - start]


VIEWS = {
    "C order": lambda m: m,
    "Transposed": lambda m: m.T,
    "3 columns": lambda m: m[:, :3],
    "Reversed": lambda m: m[::-1, ::-1],
    "Big-endian": lambda m: m.view(">i4"),
    "int64": lambda m: m.view(np.int64),
}
OPERATIONS = {
    "argmin, axis 0": lambda a, **queue: [argred.argmin(a, 0, **queue)],
    "topk 5, flat": lambda a, **queue: argred.topk(a, 5, None, **queue),
    "topk 100, axis 0": lambda a, **queue: argred.topk(a, 100, 0, **queue),
    "cummin, flat": lambda a, **queue: argred.cummin(a, None, **queue),
    "segment_argmin": lambda a, **queue: [argred.segment_argmin(as_vector(a), [0, 10, len(as_vector(a))], **queue)],
    "nearest, as points": lambda a, **queue: [argred.nearest(a, np.ones((2, a.shape[1]), np.float32), **queue)],
    "nearest, as centres": lambda a, **queue: [argred.nearest(np.ones((2, a.shape[1]), np.float32), a, **queue)],
}


def as_vector(a):
    """A view that reaches through the whole file."""
    return a[:, 0] if abs(a.strides[0]) > abs(a.strides[1]) else a[0]


def growth(bench, operation, view, budget):
    """Of the peak resident memory beyond the results, in MiB, in a call that compiles nothing."""
    with argred.streaming(budget):
        operation(view, **bench.placement)
        ctypes.CDLL(None).malloc_trim(0)  # or memory that the first call freed would hide what the second takes
        Path("/proc/self/clear_refs").write_text("5")
        before = peak_memory()
        results = operation(view, **bench.placement)
    return (peak_memory() - before - sum(x.nbytes for x in results)) / MIB


def measure_views(bench, path, budget):
    """Every other column is 0, so that the file also reads as int64 below 2**53."""
    file = np.lib.format.open_memmap(path, "w+", np.int32, (13 * budget // 8000, 2000))
    file[:, ::2] = np.random.default_rng(0).integers(0, 1 << 20, (len(file), 1000))
    del file
    return [
        [name, *(growth(bench, operation, view(np.load(path, mmap_mode="r")), budget) for view in VIEWS.values())]
        for name, operation in OPERATIONS.items()
    ]


if __name__ == "__main__":
    options = options_parser(__doc__).parse_args()
    bench = Bench(options.gpu)
    with tempfile.TemporaryDirectory() as folder:
        rows = [measure(bench, Path(folder, "a.npy"), budget * MIB) for budget in (32, 256)]
        views = measure_views(bench, Path(folder, "a.npy"), 16 * MIB)
    header = ["File (MiB)", "Budget (MiB)", "Growth of the peak resident memory (MiB)", "Time (s)"]
    report(header, rows, options.out and options.out / f"streaming-{bench.kind}.csv")
    header = ["MiB beyond the results, of 208 with a budget of 16", *VIEWS]
    report(header, views, options.out and options.out / f"streaming-views-{bench.kind}.csv")
