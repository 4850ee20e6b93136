"""How long analyze takes as the trip count grows. Run it with LOOPY_NO_CACHE=1."""

import time

import loopy as lp
import numpy as np
from harness import options_parser, report

import argred
from argred.schedules import schedule_typed
from argred.schedules.table import Machine


def kernels(n):
    def flat(**options):
        knl = argred.make_kernel("{[i]: 0<=i<n}", "ix = argmin(i, a[i], i)", index_dtype=np.int64, **options)
        return lp.add_dtypes(knl, {"a": np.float32})

    yield flat()
    yield argred.split_reduction_outward(lp.split_iname(flat(outline=False), "i", 256, inner_tag="l.0"), "i_inner")
    yield schedule_typed(flat(outline=False), "loopy_kernel", Machine.typical_gpu("H200"), {"n": n})[0]


def seconds(knl, n):
    start = time.perf_counter()
    argred.analyze(knl, {"n": n})
    return time.perf_counter() - start


if __name__ == "__main__":
    options = options_parser(__doc__).parse_args()
    rows = [[f"2^{bits}", *(seconds(knl, 2**bits) for knl in kernels(2**bits))] for bits in (24, 28, 36)]
    header = ["Elements", "One thread, outlined (s)", "One work-group (s)", "Tuned for a GPU (s)"]
    report(header, rows, options.out and options.out / "analysis.csv")
