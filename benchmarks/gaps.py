"""What gaps and dates cost on host data, beside the plain call on the same bytes."""

from functools import partial

import numpy as np
from harness import Bench, options_parser, random_array, report

import argred

SIZE = 1 << 24


def arg(shape, axis):
    return lambda a, skipna=False, **options: (argred.nanargmax if skipna else argred.argmax)(
        a.reshape(shape), axis, **options
    )


CALLS = {
    "argmax, flat": arg(-1, None),
    "argmax, rows of 4": arg((-1, 4), 1),
    "argmax, rows of 32": arg((-1, 32), 1),
    "argmax, 64 planes": arg((64, -1), 0),
    "topk 10, flat": lambda a, **options: argred.topk(a, 10, **options)[1],
    "topk 4, rows of 64": lambda a, **options: argred.topk(a.reshape(-1, 64), 4, **options)[1],
    "cummax, flat": lambda a, **options: argred.cummax(a, **options)[1],
    "cummax, 64 planes": lambda a, **options: argred.cummax(a.reshape(64, -1), 0, **options)[1],
    "segment_argmax, of 128": lambda a, **options: argred.segment_argmax(a, OFFSETS, **options),
}
OFFSETS = np.arange(0, SIZE + 1, 128)


def with_gaps(a, gap):
    """One element in 50 is missing, but none that starts a row, so that every result has a candidate."""
    a, places = a.copy(), np.random.default_rng(1).integers(SIZE // 64, SIZE, SIZE // 50)
    a[places[places % 4 > 0]] = gap
    return a


def measure(bench, call, arrays, budget):
    floats, gappy_floats, counts, dates, gappy_dates = arrays
    calls = {
        "float32": partial(call, floats),
        "skipna": partial(call, gappy_floats, skipna=True),
        "allow_empty": partial(call, gappy_floats, skipna=True, allow_empty=True),
        "int64": partial(call, counts),
        "dates": partial(call, dates),
        "dates, skipna": partial(call, gappy_dates, skipna=True),
    }
    t, found = bench.compare([(name, bench.ours, partial(f, **bench.placement)) for name, f in calls.items()], budget)
    expected = {
        "skipna": call(np.nan_to_num(gappy_floats, nan=-1)),
        "dates": found["int64"],
        "dates, skipna": call(gappy_dates.view(np.int64)),
    }
    if not all(np.array_equal(found[name], indices) for name, indices in expected.items()):
        raise SystemExit("wrong result")
    plain, whole = t["float32"], t["int64"]
    return [plain, t["skipna"] / plain, t["allow_empty"] / plain, whole, t["dates"] / whole, t["dates, skipna"] / whole]


if __name__ == "__main__":
    parser = options_parser(__doc__)
    parser.add_argument("--only", default="", help="the cases whose names hold this text")
    parser.add_argument("--budget", type=float, default=0.1, help="seconds for one turn of one call")
    options = parser.parse_args()
    bench = Bench(gpu=False, with_peers=False)
    floats, counts = random_array(SIZE, np.float32), np.random.default_rng(0).integers(0, 1 << 60, SIZE)
    dates = counts.view("M8[ns]")
    arrays = floats, with_gaps(floats, np.nan), counts, dates, with_gaps(dates, "NaT")
    rows = [
        [name, *measure(bench, call, arrays, options.budget)] for name, call in CALLS.items() if options.only in name
    ]
    header = ["Call", "float32 (ms)", "skipna", "and allow_empty", "int64 (ms)", "datetime64", "with skipna"]
    report(header, rows, options.out and options.out / "gaps-cpu.csv")
