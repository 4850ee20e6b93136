"""Twelve different first calls on 2 MB of host data: with empty caches, and in a second process with full ones."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

N_BYTES = 2**21
TARGET = 0.25  # of the time that release 0.1.0 takes with empty caches


def data(dtype, *shape):
    rng, size = np.random.default_rng(0), N_BYTES // np.dtype(dtype).itemsize
    values = rng.random(size) if np.dtype(dtype).kind == "f" else rng.integers(0, 2 if dtype is bool else 100, size)
    return values.astype(dtype)[: size - size % abs(np.prod(shape or 1))].reshape(shape or -1)


def arg_calls(argred):
    """Each call is a name, a function and its right answer."""
    mask, holes = data(np.float32) > 0.5, np.where(data(np.float64) < 0.1, np.nan, data(np.float64))
    for name, function, a, axis in [
        ("float32, flat", "argmin", data(np.float32), None),
        ("float64, flat", "argmax", data(np.float64), None),
        ("float32, rows of 512", "argmax", data(np.float32, -1, 512), 1),
        ("float32, axis 0", "argmin", data(np.float32, -1, 512), 0),
        ("float64, rows of 10", "argmin", data(np.float64, -1, 10), 1),
        ("int32, middle axis", "argmax", data(np.int32, 32, -1, 64), 1),
        ("int64, every other element", "argmin", data(np.int64)[::2], None),
        ("uint8, pixels", "argmax", data(np.uint8, 512, -1, 3), 2),
        ("float16, rows of 1000", "argmax", data(np.float16, -1, 1000), 1),
        ("bool, flat", "argmax", data(bool), None),
        ("float64 with NaNs, flat", "nanargmin", holes, None),
    ]:
        yield (
            f"{function}: {name}",
            lambda f=function, a=a, k=axis: getattr(argred, f)(a, k),
            getattr(np, function)(a, axis),
        )
    masked = np.ma.masked_array(data(np.float32), mask)
    yield "argmin: masked", lambda: argred.argmin(masked), masked.argmin()


def mixed_calls(argred):
    yield from list(arg_calls(argred))[1:12:2]
    rows, flat, points = data(np.float32, -1, 512), data(np.float64), data(np.float32, -1, 16)
    offsets, centers = np.arange(0, flat.size + 1, 64), points[:64]
    yield "topk: rows of 512", lambda: argred.topk(rows, 5)[1], np.argsort(-rows, kind="stable")[:, :5]
    yield "topk: flat", lambda: argred.topk(flat, 100)[1], np.argsort(-flat, kind="stable")[:100]
    yield "cummin: rows of 512", lambda: argred.cummin(rows)[0], np.minimum.accumulate(rows, 1)
    yield "cummax: flat", lambda: argred.cummax(flat)[0], np.maximum.accumulate(flat)
    yield "segment_argmin", lambda: argred.segment_argmin(flat, offsets), flat.reshape(-1, 64).argmin(1) + offsets[:-1]
    own = np.arange(len(points)) % len(centers)
    near = centers[own] + points / 100
    yield "nearest", lambda: argred.nearest(near, centers), own


SESSIONS = {"arg": arg_calls, "mixed": mixed_calls}


def time_session(session):
    """Runs in a process of its own, and prints the seconds by name."""
    start = time.perf_counter()
    import argred  # noqa: PLC0415  (the import is timed)

    times = {"import argred": time.perf_counter() - start}
    for name, call, expected in list(SESSIONS[session](argred)):
        start = time.perf_counter()
        result = call()
        times[name] = time.perf_counter() - start
        if not np.array_equal(result, expected):
            raise SystemExit(f"{name}: argred and NumPy disagree")
    print(json.dumps(times))


def cold_and_warm(session, checkout):
    with tempfile.TemporaryDirectory() as cache:
        places = {"XDG_CACHE_HOME": cache, "POCL_CACHE_DIR": cache, "PYTHONPATH": str(checkout)}
        command = [sys.executable, __file__, "--in-process", session]
        return [json.loads(subprocess.check_output(command, env=os.environ | places)) for _ in range(2)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", type=Path, help="another checkout of argred, to be measured too")
    parser.add_argument("--only", choices=SESSIONS, help="run the arg functions alone, or the mixed calls")
    parser.add_argument("--out", type=Path, help="a folder for the results")
    parser.add_argument("--in-process", choices=SESSIONS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.in_process:
        time_session(options.in_process)
        return
    from harness import report  # noqa: PLC0415  (it imports argred)

    checkouts, totals = [Path(__file__).parents[1], *filter(None, [options.against])], []
    header = ["Work (s)", "Empty caches", "Full caches", "Other, empty", "Other, full"][: 1 + 2 * len(checkouts)]
    for session, title in [("arg", "Twelve arg functions"), ("mixed", "Six of them, and six other functions")]:
        if options.only in (None, session):
            runs = [run for checkout in checkouts for run in cold_and_warm(session, checkout.resolve())]
            report(header, [[name, *(run[name] for run in runs)] for name in runs[0]])
            print()
            sums = [sum(run.values()) - run["import argred"] for run in runs]
            totals.append([title, *sums, *([sums[0] / sums[2], TARGET] if options.against else [])])
    header += ["Ratio, empty", "Target"] if options.against else []
    report(header, totals, options.out and options.out / "first-calls-cpu.csv")


if __name__ == "__main__":
    main()
