"""What a call costs besides its kernel: host time, start-up time and memory."""

import argparse
import statistics
import subprocess
import sys
import time

import numpy as np
from harness import Bench
from pyopencl.array import to_device

import argred

FIRST_CALL = """
import time, numpy as np, argred
start = time.perf_counter()
assert argred.argmin(np.float32([3, 1, 2])) == 1
print(time.perf_counter() - start)
"""
# Linux only: it resets the peak of the resident memory, and reads it after the call.
MEMORY = """
import re, numpy as np, argred
def status(key): return 1024 * int(re.search(key + r":\\s*(\\d+)", open("/proc/self/status").read())[1])
def view(n): return np.ones(n, "{dtype}").reshape({shape})
argred.argmin(view(2**22), {axis})
a = view({size})
open("/proc/self/clear_refs", "w").write("5")
before = status("VmRSS")
result = argred.argmin(a, {axis})
assert not result.any()
print((status("VmHWM") - before - result.nbytes) / 1e6)
"""


def in_new_process(program):
    return float(subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpu", action="store_true", help="measure only the host time, on the first GPU")
    bench = Bench(parser.parse_args().gpu)
    for name, allocator in [("with a pool", bench.pool), ("without a pool", None)]:
        a, times = to_device(bench.queue, np.ones(1000, np.float32), allocator=allocator), []
        for _ in range(1000):
            start = time.perf_counter()
            result = argred.argmin(a)
            times.append(time.perf_counter() - start)
            assert result.get() == 0
        print(f"Host time of a warm call on a device array, {name}: {1e6 * statistics.median(times):.0f} µs")
    if bench.gpu:
        return
    print(f"First call with a warm disk cache: {statistics.median(in_new_process(FIRST_CALL) for _ in range(5)):.2f} s")
    for dtype, shape, axis in [("f4", -1, None), ("f4", (-1, 16), 1), ("f4", (-1, 8192), 0), (">f4", (-1, 8192), 0)]:
        extra = [in_new_process(MEMORY.format(dtype=dtype, shape=shape, axis=axis, size=n * 2**26)) for n in (1, 10)]
        print(f"Extra MB for {dtype}, shape {shape}, axis {axis}: {extra[0]:.1f} at 256 MB, {extra[1]:.1f} at 2.5 GB")


if __name__ == "__main__":
    main()
