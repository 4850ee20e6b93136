"""topk and cummin beside PyTorch, and the segments beside argred's own flat argmin."""

import numpy as np
from harness import Bench, options_parser, random_array, report

import argred

#: Values of k and lengths of rows, on both sides of the limits between a GPU's ways of selecting.
MORE_ON_A_GPU = [(4, 64), (6, 160), (8, 256), (64, 256), (8, 384), (16, 1024), (8, 2048), (50, 4096), (512, 8192)]


class Family:
    def __init__(self, bench, only):
        self.bench, self.only, self.rows = bench, only, []
        self.torch = next((peer for peer in bench.peers if peer.name == "PyTorch"), None)
        self.budget = 0.05 if bench.gpu else 0.08

    def wanted(self, name):
        return any(part in name for part in self.only.split("|"))

    def against_torch(self, name, a, target, ours, theirs):
        """Each call gives values and indices. PyTorch has no rule for ties, so the indices are checked by value."""
        if not self.wanted(name):
            return
        bench, x = self.bench, self.bench.ours.upload(a)
        contenders = [("argred", bench.ours, lambda: ours(x)[0])]
        if self.torch:
            y = self.torch.upload(a)
            contenders.append(("PyTorch", self.torch, lambda: theirs(y)[0]))
        times, values = bench.compare(contenders, self.budget)
        picked = np.take_along_axis(a, bench.ours.download(ours(x)[1]), 0 if "axis 0" in name else -1)
        if not all(np.array_equal(result, picked) for result in values.values()):
            raise SystemExit(f"{name}: the results disagree")
        self.add(name, times["argred"], "PyTorch", times.get("PyTorch"), target)

    def segments(self, name, a, lengths):
        if not self.wanted(name):
            return
        bench, offsets = self.bench, np.r_[0, np.cumsum(lengths)]
        offsets = offsets[offsets <= a.size]
        offsets[-1] = a.size
        x, bounds = map(bench.ours.upload, (a, offsets))
        calls = {"segments": lambda: argred.segment_argmin(x, bounds), "flat": lambda: argred.argmin(x)}
        times, results = bench.compare([(key, bench.ours, call) for key, call in calls.items()], self.budget)
        if not np.array_equal(a[results["segments"]], np.minimum.reduceat(a, offsets[:-1])):
            raise SystemExit(f"{name}: argred and NumPy disagree")
        self.add(name, times["segments"], "flat argmin", times["flat"], 2.0)

    def add(self, name, ours, peer, theirs, target):
        self.rows.append([name, ours, peer, theirs, theirs and ours / theirs, target])


def top(k, axis=-1):
    return lambda x: argred.topk(x, k, axis), lambda x: x.topk(k, axis)


def running(axis=-1):
    return lambda x: argred.cummin(x, axis), lambda x: x.cummin(axis)


def main():
    parser = options_parser(__doc__)
    parser.add_argument("--only", default="", help="run the cases whose name has one of these texts, between |")
    options = parser.parse_args()
    bench, gpu = Bench(options.gpu), options.gpu
    family, flat = Family(bench, options.only), random_array(2**28 if gpu else 2**26, np.float32)
    rows, rng = flat.reshape(-1, 131072), np.random.default_rng(0)
    some, no_cliff = rows[: len(rows) // 4], None if gpu else 1.0

    family.against_torch("Top 8 of rows of 131072", rows, 0.25 if gpu else 0.4, *top(8))
    family.against_torch("Top 8, flat", flat, None, *top(8))
    for k, length in [(2, 8), (4, 32), (8, 128), (32, 128), (10, 1000), *MORE_ON_A_GPU * bool(gpu)]:
        short = some.reshape(-1)[: some.size // length * length].reshape(-1, length)
        family.against_torch(f"Top {k} of rows of {length}, 1/4 of the data", short, no_cliff, *top(k))
    family.against_torch("Top 8, axis 0, 1/4 of the data", some.reshape(4096, -1), None, *top(8, 0))
    rising = np.sort(some)
    for order, a in [("random", some), ("rising", rising), ("falling", rising[:, ::-1].copy())]:
        for k in (8, 128, 1024):
            family.against_torch(f"Top {k}, {order}, 1/4 of the rows", a, no_cliff, *top(k))
    for k in (4096, 16384, 131072):
        sort = (top(k)[0], lambda x, k=k: [part[:, :k] for part in x.sort(descending=True)])
        family.against_torch(f"Top {k} against a sort, 1/16 of the rows", rows[: len(rows) // 16], 1.0, *sort)
    family.against_torch("cummin of rows of 131072", rows, 0.6, *running())
    family.against_torch("cummin, flat, 2^24", flat[: 2**24], 0.05 if gpu else 1.0, *running())
    family.against_torch("cummin of rows of 16, 1/4 of the data", some.reshape(-1, 16), None, *running())
    family.against_torch("cummin, axis 0, 1/4 of the data", some.reshape(4096, -1), None, *running(0))
    for length in (16, 17, 50, 1000, 2**20):
        family.segments(f"Segments of {length}", flat, np.full(flat.size // length, length))
    count = flat.size // 16
    family.segments("Segments: one of half the data, the rest of 16", flat, np.r_[flat.size // 2, np.full(count, 16)])
    family.segments("Segments by a power law, from 16 up", flat, (16 * (1 + rng.pareto(1.1, count))).astype(np.int64))

    print(bench.describe())
    header = ["Work", f"argred ({bench.unit})", "Against", f"Its time ({bench.unit})", "Ratio", "Target"]
    report(header, family.rows, options.out and options.out / f"family-{bench.kind}.csv")


if __name__ == "__main__":
    main()
