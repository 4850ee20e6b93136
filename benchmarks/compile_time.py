"""The time from a kernel's text to its OpenCL source, with no cache: beside stock loopy's, and with a schedule."""

import argparse
import statistics
import time
from pathlib import Path
from types import SimpleNamespace

import loopy as lp
import numpy as np
import pyopencl as cl
from harness import report

import argred


def seconds(make_kernel, count, **options):
    domains = ["{[i]: 0<=i<n}", *(f"{{[j{k}]: 0<=j{k}<m}}" for k in range(count))]
    text = "\n".join(f"v{k}[i], ix{k}[i] = argmin(j{k}, a[i,j{k}] + {k}, j{k})" for k in range(count))
    start = time.perf_counter()
    knl = make_kernel(domains, text, [lp.GlobalArg("a", np.float32, "n,m"), ...], lang_version=(2018, 2), **options)
    lp.generate_code_v2(knl).device_code()
    return time.perf_counter() - start


def scheduled_for(kind, units):
    """Like ``make_kernel``, with the schedule for a device that need not be there."""
    device = SimpleNamespace(
        type=kind, name="generic", platform=SimpleNamespace(name="generic"), max_compute_units=units,
        max_work_group_size=1024, max_work_item_sizes=[1024], local_mem_size=48 * 1024,
    )  # fmt: skip
    return lambda *args, **options: argred.parallelize(argred.make_kernel(*args, **options), device)


def with_schedules(out):
    contenders = [scheduled_for(cl.device_type.CPU, 16), scheduled_for(cl.device_type.GPU, 132)]
    rows = []
    for count, rounds in [(1, 5), (2, 3), (4, 1), (8, 1), (16, 1)]:
        times = [statistics.median(seconds(make, count) for _ in range(rounds)) for make in contenders]
        rows.append([str(count), *times, *(t / count for t in times)])
    report(
        ["Reductions", "CPU (s)", "GPU (s)", "CPU (s each)", "GPU (s each)"],
        rows,
        out and out / "compile-scheduled.csv",
    )


def beside_stock(out):
    contenders = [(lp.make_kernel, {}), (argred.make_kernel, {}), (argred.make_kernel, {"outline": False})]
    rows = []
    for count, rounds in [(1, 21), (10, 5), (30, 3), (100, 1)]:
        samples = [[seconds(make, count, **options) for make, options in contenders] for _ in range(rounds)]
        stock, *ours = (1e3 * statistics.median(times) / count for times in zip(*samples, strict=True))
        rows.append([str(count), stock, *ours, *(t / stock for t in ours)])
    header = ["Reductions", "Stock (ms each)", "Outlined", "Step form", "Outlined over stock", "Step form over stock"]
    report(header, rows, out and out / "compile-plain.csv")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, help="a folder for the results")
    out = parser.parse_args().out
    lp.set_caching_enabled(False)
    beside_stock(out)
    with_schedules(out)


if __name__ == "__main__":
    main()
