"""Look for cliffs: one array as rows of every length, along both axes, random and sorted."""

import numpy as np
from harness import Bench, options_parser, random_array, report

LENGTHS = [2, 3, 5, 8, 15, 16, 17, 32, 33, 63, 64, 100, 128, 129, 257, 1023, 4096, 16385, 2**20 - 1, 2**20]


def main():
    parser = options_parser(__doc__)
    parser.add_argument("--dtype", default="float32", type=np.dtype)
    parser.add_argument("--lengths", type=int, nargs="+", default=LENGTHS)
    options = parser.parse_args()
    bench, size = Bench(options.gpu), (2**30 if options.gpu else 2**28) // options.dtype.itemsize
    ours, peer = bench.ours, (bench.peers[0] if bench.peers else Bench(False).peers[0])
    # Falling values replace the best at every step, which is the worst case for a branch.
    data = [random_array(size, options.dtype), np.linspace(100, -100, size, dtype=np.float32).astype(options.dtype)]
    uploads = [(ours.upload(a), peer.upload(a)) for a in data]
    rows = []
    for length in options.lengths:
        n, row = size // length, [str(length)]
        for axis in (1, 0):
            times = []
            for pair in uploads:
                a, b = (x[: n * length].reshape(n, length) for x in pair)
                time, result = bench.measure(ours, lambda a=a, axis=axis: ours.module.argmin(a, axis), 0.1)
                if not np.array_equal(result, peer.download(peer.module.argmin(b, axis))):
                    raise SystemExit(f"{n} x {length}, axis {axis}: argred and {peer.name} disagree")
                times.append(time)
            limit = bench.limit(data[:1], result.size)
            row += [*times, limit and max(times) / limit]
        rows.append(row)
    columns = [f"Axis {axis}: {what}" for axis in (1, 0) for what in ("random", "sorted", "over limit")]
    print(bench.describe())
    report([f"Row length ({bench.unit})", *columns], rows, options.out and options.out / f"sweep-{bench.kind}.csv")


if __name__ == "__main__":
    main()
