"""nearest beside each installed peer, and what preshuffled centres save."""

import numpy as np
from harness import Bench, installed, options_parser, random_array, report

import argred

CPU_CASES = [
    (2**17, 1024, 3, 0.8),
    (2**17, 1024, 16, 0.8),
    (2**15, 1024, 128, 1.0),
    (1, 10**6, 16, None),
    (16, 2**16, 128, None),
]
GPU_CASES = [
    (2**20, 1024, 3, 0.5),
    (2**20, 1024, 16, 0.5),
    (2**18, 1024, 128, 1.5),
    (1, 10**6, 16, None),
    (16, 2**16, 128, None),
]


def cpu_peers(bench, x, c):
    host = bench.peers[0]
    if metrics := installed("sklearn.metrics"):
        yield "scikit-learn", host, lambda: metrics.pairwise_distances_argmin(x, c)
    if faiss := installed("faiss"):
        yield "faiss", host, lambda: faiss.knn(x, c, 1)[1][:, 0]


def gpu_peers(bench, x, c):
    library = next((peer for peer in bench.peers if peer.name == "PyTorch"), None)
    if library:
        torch, x, c = library.module, library.upload(x), library.upload(c)
        yield "addmm", library, lambda: torch.addmm((c * c).sum(1), x, c.T, alpha=-2).argmin(1)
        yield "cdist", library, lambda: torch.cdist(x, c).argmin(1)
        compiled = torch.compile(lambda x, c: ((x[:, None] - c) ** 2).sum(-1).argmin(1), dynamic=False)
        yield "torch.compile", library, lambda: compiled(x, c)


def check(name, x, c, labels, tolerance):
    """The true distance of the chosen centre against the best, for a sample of the points."""
    for i in np.random.default_rng(0).choice(len(x), min(len(x), 2**26 // c.size + 1, 200), replace=False):
        distances = ((c.astype(np.float64) - x[i]) ** 2).sum(1)
        if distances[labels[i]] > distances.min() * (1 + 1e-5) + tolerance:
            raise SystemExit(f"{name} chose a wrong centre for point {i} of {len(x)}")


def main():
    options = options_parser(__doc__).parse_args()
    bench, rows, names = Bench(options.gpu), [], []
    for n, m, d, target in GPU_CASES if options.gpu else CPU_CASES:
        x, c = random_array((n, d), np.float32), random_array((m, d), np.float32, seed=1)
        points, centers = bench.ours.upload(x), bench.ours.upload(c)
        contenders = [
            (name, bench.ours, lambda points=points, given=given: argred.nearest(points, given))
            for name, given in [("argred", centers), ("Preshuffled", argred.preshuffle(centers))]
        ]
        peers = list((gpu_peers if options.gpu else cpu_peers)(bench, x, c))
        times, results = bench.compare([*contenders, *peers], 0.05)
        for position, (name, labels) in enumerate(results.items()):
            check(name, x, c, labels, 0 if position < len(contenders) else 1e-5 * d)  # the peers expand the square
        names, best = list(times), min(list(times.values())[2:], default=None)
        rows.append([f"{n} x {m} x {d}", *times.values(), best and times["argred"] / best, target])
    print(bench.describe())
    header = [f"Points x centres x dimensions ({bench.unit})", *names, "Over best peer", "Target"]
    report(header, rows, options.out and options.out / f"nearest-{bench.kind}.csv")


if __name__ == "__main__":
    main()
