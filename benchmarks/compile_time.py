"""The time from a kernel's text to its OpenCL source, beside stock loopy's, with no cache."""

import statistics
import time

import loopy as lp
import numpy as np
from harness import report

import argred


def seconds(make_kernel, count, **options):
    domains = ["{[i]: 0<=i<n}", *(f"{{[j{k}]: 0<=j{k}<m}}" for k in range(count))]
    text = "\n".join(f"v{k}[i], ix{k}[i] = argmin(j{k}, a[i,j{k}] + {k}, j{k})" for k in range(count))
    start = time.perf_counter()
    knl = make_kernel(domains, text, [lp.GlobalArg("a", np.float32, "n,m"), ...], lang_version=(2018, 2), **options)
    lp.generate_code_v2(knl).device_code()
    return time.perf_counter() - start


def main():
    lp.set_caching_enabled(False)
    contenders = [(lp.make_kernel, {}), (argred.make_kernel, {}), (argred.make_kernel, {"outline": False})]
    rows = []
    for count, rounds in [(1, 21), (10, 5), (30, 3), (100, 1)]:
        samples = [[seconds(make, count, **options) for make, options in contenders] for _ in range(rounds)]
        stock, *ours = (1e3 * statistics.median(times) / count for times in zip(*samples, strict=True))
        rows.append([str(count), stock, *ours, *(t / stock for t in ours)])
    header = ["Reductions", "Stock (ms each)", "Outlined", "Step form", "Outlined over stock", "Step form over stock"]
    report(header, rows)


if __name__ == "__main__":
    main()
