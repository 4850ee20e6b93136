"""What a call costs besides its kernel: host time and memory."""

import statistics
import subprocess
import sys
import time

import numpy as np
from harness import Bench, options_parser, report
from pyopencl.array import to_device

import argred

# Linux only: it resets the peak of the resident memory, and reads it after the call.
MEMORY = """
import re, numpy as np, argred
def status(key): return 1024 * int(re.search(key + r":\\s*(\\d+)", open("/proc/self/status").read())[1])
def view(n): return np.ones(n, "{dtype}").reshape({shape})
call = lambda a: {call}
call(view(2**22))
a = view({size})
open("/proc/self/clear_refs", "w").write("5")
before = status("VmRSS")
result = call(a)
assert not result.any()
print(round(max(status("VmHWM") - before - result.nbytes, 0) / 1e6, 1))
"""
MEMORY_CASES = [
    ("argred.argmin(a)", "f4", -1, 2**26),
    ("argred.argmin(a, 1)", "f4", (-1, 16), 2**26),
    ("argred.argmin(a, 0)", "f4", (-1, 8192), 2**26),
    ("argred.argmin(a, 0)", ">f4", (-1, 8192), 2**26),
    ("argred.nearest(a, a[:1024])", "f4", (-1, 16), 2**21),
]


def in_new_process(program):
    return float(subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout)


def main():
    options = options_parser(f"{__doc__} On a GPU, only the first.").parse_args()
    bench, rows = Bench(options.gpu, with_peers=False), []
    for name, allocator in [("with a pool", bench.pool), ("without a pool", None)] if bench.queue else []:
        a, times = to_device(bench.queue, np.ones(1000, np.float32), allocator=allocator), []
        for _ in range(1000):
            start = time.perf_counter()
            result = argred.argmin(a)
            times.append(time.perf_counter() - start)
            assert result.get() == 0
        rows.append([f"A warm call on a small OpenCL array, {name}", 1e6 * statistics.median(times)])
    report(["Work", "Host time (µs)"], rows, options.out and options.out / f"overheads-{bench.kind}.csv")
    if not bench.gpu:
        rows = []
        for call, dtype, shape, size in MEMORY_CASES:
            programs = (MEMORY.format(call=call, dtype=dtype, shape=shape, size=n * size) for n in (1, 10))
            rows.append([f"{call}, {dtype}, shape {shape}", f"{4 * size >> 20}", *map(in_new_process, programs)])
        header = ["Call", "Input (MB)", "Extra memory (MB)", "With ten times the input"]
        report(header, rows, options.out and options.out / "memory-cpu.csv")


if __name__ == "__main__":
    main()
