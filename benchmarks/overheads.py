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
call = lambda a: {call}
call(view(2**22))
a = view({size})
open("/proc/self/clear_refs", "w").write("5")
before = status("VmRSS")
result = call(a)
assert not result.any()
print((status("VmHWM") - before - result.nbytes) / 1e6)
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
    for call, dtype, shape, size in MEMORY_CASES:
        extra = [in_new_process(MEMORY.format(call=call, dtype=dtype, shape=shape, size=n * size)) for n in (1, 10)]
        print(f"Extra MB for {call}, {dtype} {shape}: {extra[0]:.1f}, and {extra[1]:.1f} at ten times the size")


if __name__ == "__main__":
    main()
