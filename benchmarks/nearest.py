"""nearest beside each installed peer. With --far, how many of everyone's answers are wrong far from the origin.

On a GPU it is also timed without tensor cores. --clusters gives data that its first filter leaves to the second.
"""

from functools import partial

import numpy as np
from harness import Bench, compiled, installed, options_parser, random_array, report

import argred
from argred.operations import nearest as operation

#: Points, centres, dimensions, k, the metric, and the target for the time over the best peer's that has float32.
CPU_CASES = [
    (2**17, 1024, 3, 1, "sqeuclidean", 0.8),
    (2**17, 1024, 16, 1, "sqeuclidean", 0.8),
    (2**15, 1024, 128, 1, "sqeuclidean", 0.8),
    (512, 50_000, 128, 10, "sqeuclidean", 0.8),
    (256, 50_000, 384, 1, "cosine", 0.8),
    (256, 50_000, 384, 10, "dot", 0.8),
    (16, 2**16, 128, 1, "sqeuclidean", None),
    (1, 200_000, 384, 10, "dot", None),
]
GPU_CASES = [
    (2**24, 16, 2, 1, "sqeuclidean", None),
    (2**22, 64, 16, 1, "sqeuclidean", None),
    (2**20, 16, 64, 1, "sqeuclidean", None),
    (2**20, 1024, 3, 1, "sqeuclidean", 0.5),
    (2**20, 1024, 16, 1, "sqeuclidean", 0.5),
    (2**18, 1024, 128, 1, "sqeuclidean", 0.5),
    (2**16, 16_384, 64, 1, "sqeuclidean", 0.4),
    (2**15, 2**15, 3, 16, "sqeuclidean", 0.15),
    (4096, 100_000, 128, 10, "sqeuclidean", 0.5),
    (1024, 200_000, 384, 1, "cosine", 0.5),
    (1024, 200_000, 384, 10, "dot", 0.5),
    (16, 2**16, 128, 1, "sqeuclidean", None),
    (64, 10**6, 384, 10, "dot", None),
    (1, 10**6, 384, 10, "dot", 0.85),
]
FAR_SHAPE, OFFSETS = (1000, 10_000, 32), (0, 10, 100, 1000, 10_000)
PRODUCT, TF32, PLAIN = "Product alone", "TF32", "No tensor cores"


def peers(bench, x, c, k, metric):
    """Each expands the square. What depends on the centres alone is worked out beforehand."""
    if metric == "cosine":
        c = c / np.linalg.norm(c, axis=1, keepdims=True)
    if not bench.gpu and (faiss := installed("faiss")):
        kind = faiss.METRIC_L2 if metric == "sqeuclidean" else faiss.METRIC_INNER_PRODUCT
        yield "faiss", bench.peers[0], lambda: faiss.knn(x, c, k, kind)[1]
    if library := next((peer for peer in bench.peers if peer.name == "PyTorch"), None):
        torch, points, centers = library.module, library.upload(x), library.upload(c)
        norms = (centers * centers).sum(1)

        def search():
            is_square = metric == "sqeuclidean"
            scores = torch.addmm(norms, points, centers.T, beta=-1, alpha=2) if is_square else points @ centers.T
            return scores.argmax(1) if k == 1 else scores.topk(k).indices

        def with_precision(precision, function):
            torch.set_float32_matmul_precision(precision)
            return function()

        yield "PyTorch", library, partial(with_precision, "highest", search)
        if bench.gpu:
            fused = compiled(search)  # once for each precision
            yield "Compiled", library, partial(with_precision, "highest", fused)
            yield f"PyTorch, {TF32}", library, partial(with_precision, "high", search)
            yield f"Compiled, {TF32}", library, partial(with_precision, "high", fused)


def count_wrong(x, c, metric, found, rows, tolerance=1e-12):
    """Of these points, those with a neighbour that is farther than the right one in its place, in float64."""
    x, c, found, wrong = x.astype(float), c.astype(float), found.reshape(len(x), -1), 0
    lengths = np.linalg.norm(c, axis=1) if metric == "cosine" else 1
    for i in rows:
        keys = ((c - x[i]) ** 2).sum(1) if metric == "sqeuclidean" else -(c @ x[i]) / lengths
        right = np.sort(keys)[: found.shape[1]]
        wrong += (keys[found[i]] > right + tolerance * (1 + abs(right))).any()
    return int(wrong)


def without_tensor_cores(call):
    allowed, operation.may_use_tensor_cores = operation.may_use_tensor_cores, lambda *arguments: False
    try:
        return call(wait_for=())  # so that no earlier call is replayed
    finally:
        operation.may_use_tensor_cores = allowed


def speeds(bench, *, in_clusters):
    for n, m, d, k, metric, target in GPU_CASES if bench.gpu else CPU_CASES:
        x, c = random_array((n, d), np.float32), random_array((m, d), np.float32, seed=1)
        if in_clusters:
            x[::2], c[::2] = x[::2] + 1000, c[::2] + 1000
        points, centers = bench.ours.upload(x), bench.ours.upload(c)
        ours = [
            (name, bench.ours, partial(argred.nearest, points, given, k, metric=metric))
            for name, given in [("argred", centers), ("Preshuffled", argred.preshuffle(centers))]
        ]
        if bench.gpu:
            ours.append((PLAIN, bench.ours, partial(without_tensor_cores, ours[0][2])))
        times, results = bench.compare([*ours, *peers(bench, x, c, k, metric)], 0.05 if bench.gpu else 0.4)
        sample = np.random.default_rng(0).choice(n, min(n, 2**25 // c.size + 1, 100), replace=False)
        for name, found in results.items():
            is_ours = name in ("argred", "Preshuffled", PLAIN)
            tolerance = 1e-12 if is_ours else 1e-2 * d if TF32 in name else 1e-5 * d
            if (is_ours or not in_clusters) and count_wrong(x, c, metric, found, sample, tolerance):
                raise SystemExit(f"{name} chose a wrong centre for one of {n} points")
        best = min((times[name] for name in ("faiss", "PyTorch", "Compiled") if name in times), default=None)
        if not bench.gpu:
            product = partial(np.matmul, x, c.T, out=np.empty((n, m), np.float32))
            times[PRODUCT] = bench.measure(bench.peers[0], product, 0.1, fetch=False)[0]
        label = ", ".join([f"{n} x {m} x {d}", *[metric] * (metric != "sqeuclidean"), *[f"k={k}"] * (k > 1)])
        yield {
            f"Points x centres x dimensions ({bench.unit})": label,
            **times,
            "Over best peer": best and times["argred"] / best,
            "Target": None if in_clusters else target,
        }


def mistakes(bench):
    n, m, d = FAR_SHAPE
    for offset in OFFSETS:
        x, c = (random_array((size, d), np.float32, seed=size) + offset for size in (n, m))
        ours = "argred", bench.ours, partial(argred.nearest, bench.ours.upload(x), bench.ours.upload(c), 10)
        row = {f"Offset (wrong of {n} points)": str(offset)}
        for name, library, call in [ours, *peers(bench, x, c, 10, "sqeuclidean")]:
            row[name] = str(count_wrong(x, c, "sqeuclidean", library.download(call()), range(n)))
        yield row


def main():
    parser = options_parser(__doc__)
    parser.add_argument("--far", action="store_true", help="count wrong answers, and time nothing")
    parser.add_argument("--clusters", action="store_true", help="move half of the data far away")
    options = parser.parse_args()
    bench, name = Bench(options.gpu), "nearest-far" if options.far else "nearest" + "-clusters" * options.clusters
    rows = list(mistakes(bench) if options.far else speeds(bench, in_clusters=options.clusters))
    print(bench.describe())
    report(list(rows[0]), [row.values() for row in rows], options.out and options.out / f"{name}-{bench.kind}.csv")


if __name__ == "__main__":
    main()
