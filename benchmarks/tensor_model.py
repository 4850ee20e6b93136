"""A NumPy model of nearest's filter on tensor cores: the share of the points that it leaves to the next filter."""

import numpy as np
from harness import report

from argred.inputs.views import View
from argred.operations.gpu_ways import Chooser
from argred.operations.searches import Query
from argred.ordering import Comparator
from argred.schedules.neighbours.gpu_base import with_places
from argred.schedules.table import Machine

CASES = [
    (1024, 128, 1, "sqeuclidean"),
    (16_384, 64, 1, "sqeuclidean"),
    (100_000, 128, 10, "sqeuclidean"),
    (200_000, 384, 1, "cosine"),
    (200_000, 384, 10, "dot"),
]
KINDS = ["Uniform", "Normal", "Like embeddings", "100 clusters", "10 far clusters"]


def drawn(kind, count, d):
    rng = np.random.default_rng(1)

    def normal(*shape):
        return rng.standard_normal(shape, np.float32)

    def clusters(number, apart, spread):
        return apart * normal(number, d)[rng.integers(0, number, count)] + spread * normal(count, d)

    if kind == "Like embeddings":
        spectrum = np.arange(1, d + 1, dtype=np.float32) ** -0.5
        rows = clusters(1000, 1, 0.6) * spectrum + 1.5 * np.linalg.norm(spectrum) * normal(d) / d**0.5
        return rows / np.linalg.norm(rows, axis=1, keepdims=True)
    if kind.endswith("clusters"):
        return clusters(10, 10, 1) if "far" in kind else clusters(100, 1, 0.3)
    return rng.random((count, d), np.float32) if kind == "Uniform" else normal(count, d)


def first_way(n, m, d, k, metric):
    inputs = [View.dense(0, np.dtype(np.float32), (rows, d)) for rows in (n, m)]
    query = Query(metric, k, m, Comparator.named("argmin", "first"), np.dtype(float), None, np.inf, True)
    return Chooser(Machine.typical_gpu("CUDA"), query, inputs, np.inf).ways()[0]


def rounded(rows):
    """To 11 bits."""
    return ((rows.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32)


def unproven(x, c, k, metric):
    (n, d), sample = x.shape, c if metric == "dot" else x
    way = first_way(2**16 if len(c) < 2**15 else 1024, len(c), d, k, metric)
    error, wider, nine = way.error, with_places(way.error, way.shape.columns), sample[np.arange(9) * len(sample) // 9]
    origin = np.median(np.median(nine.reshape(3, 3, d), 0), 0)
    a, b = x - origin * way.form.moves_points, c - origin * way.form.moves_centers
    a2, b2, coarse, fine = (a * a).sum(1)[:, None], (b * b).sum(1), rounded(a) @ rounded(b).T, a @ b.T

    def scores(e, products=coarse):
        if metric == "cosine":
            return -products / np.sqrt(b2)
        return (-e * np.sqrt(a2 * b2) if metric == "dot" else b2 * (1 - e) / 2) - products

    def lower(score, e):
        if metric == "cosine":
            return 1 - e + score / np.sqrt(a2)
        return score if metric == "dot" else 2 * score + a2 * (1 - e)

    def kth(table):
        return np.partition(table, k - 1)[:, k - 1 : k]

    last = kth(lower(scores(0, fine), 0))
    if way.skip_bits is None:
        by_class = scores(wider).reshape(n, -1, way.shape.across, 2).swapaxes(1, 2).reshape(n, way.shape.across, -1)
        return (lower(np.partition(by_class, 1)[..., 1], wider) <= last).any(1).mean()
    reach = {"sqeuclidean": wider * a2, "dot": 0, "cosine": 2 * wider * np.sqrt(a2)}[metric]
    threshold = kth(scores(-wider)[:, :: 1 << way.skip_bits]) + reach
    return (((scores(error) < threshold).sum(1) > way.room) | (lower(threshold, error) <= last)[:, 0]).mean()


def main():
    rows = []
    for m, d, k, metric in CASES:
        n = 4000 if m < 10_000 else 200
        shares = (unproven(*np.split(drawn(kind, n + m, d), [n]), k, metric) for kind in KINDS)
        rows.append([f"{m} x {d}, {metric}, k={k}", *(f"{share:.1%}" for share in shares)])
    report(["Centres x dimensions", *KINDS], rows)


if __name__ == "__main__":
    main()
