"""The memory and the time of an argmin over a file that is ten times its memory budget. Linux only."""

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
        argred.argmin(block[:MIB], queue=bench.queue)
    Path("/proc/self/clear_refs").write_text("5")
    before, start = peak_memory(), time.perf_counter()
    with argred.streaming(budget):
        if argred.argmin(np.load(path, mmap_mode="r"), queue=bench.queue) != winner:
            raise SystemExit("wrong result")
    return [str(10 * budget // MIB), str(budget // MIB), (peak_memory() - before) / MIB, time.perf_counter() - start]


if __name__ == "__main__":
    options = options_parser(__doc__).parse_args()
    bench = Bench(options.gpu)
    with tempfile.TemporaryDirectory() as folder:
        rows = [measure(bench, Path(folder, "a.npy"), budget * MIB) for budget in (32, 256)]
    header = ["File (MiB)", "Budget (MiB)", "Growth of the peak resident memory (MiB)", "Time (s)"]
    report(header, rows, options.out and options.out / f"streaming-{bench.kind}.csv")
