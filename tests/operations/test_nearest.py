"""nearest and preshuffle."""

import tracemalloc

import numpy as np
import pytest
from pyopencl.array import Array, to_device
from support import ROOT, assert_same, nan, oracle

import argred

pytestmark = pytest.mark.usefixtures("each_backend")


def grid(n, d, seed=0, dtype=np.float32):
    """Small whole numbers, so that the distances are exact and often equal."""
    return np.random.default_rng(seed).integers(1, 5, (n, d)).astype(dtype)


def distances(x, c, metric="sqeuclidean"):
    x, c = x.astype(np.float64)[:, None], c.astype(np.float64)
    squares, dots = ((x - c) ** 2).sum(-1), (x * c).sum(-1)
    if metric == "cosine":
        return 1 - dots / np.linalg.norm(x, axis=-1) / np.linalg.norm(c, axis=-1)
    return {"sqeuclidean": squares, "euclidean": np.sqrt(squares), "manhattan": abs(x - c).sum(-1), "dot": dots}[metric]


@pytest.mark.either_schedule
@pytest.mark.parametrize("d", [3, 37])
def test_first_of_equal_centres_wins_at_any_size(any_queue, d):
    for n, m in [(1, 1), (1, 70_001), (3, 15), (5, 16), (131, 17), (67, 33), (9, 1025), (1100, 40)]:
        x, c = grid(n, d), grid(m, d, seed=1)
        c[m // 2 :] = c[: m - m // 2]
        assert_same(argred.nearest(x, c, queue=any_queue), distances(x, c).argmin(1))


@pytest.mark.parametrize(
    ("metric", "on_gpu"),
    [("euclidean", True), ("manhattan", False), ("dot", False), ("cosine", False), ("cosine", True)],
)
def test_metrics_with_the_last_of_ties(queue, gpu_queue, metric, on_gpu):
    x, c = grid(40, 3), np.tile(grid(21, 3, seed=1), (2, 1))
    options = {"metric": metric, "ties": "last", "return_value": True, "queue": gpu_queue if on_gpu else queue}
    values, indices = argred.nearest(x, c, **options)
    true = distances(x, c, metric)
    best, expected = oracle(true, "argmax" if metric == "dot" else "argmin", "last")
    assert values.dtype == np.float32
    np.testing.assert_allclose([values, true[range(40), indices]], [best, best], rtol=1e-6, atol=1e-12)
    assert (indices >= 21).all() if metric == "cosine" else (indices == expected).all()


@pytest.mark.parametrize("d", [3, 37])
def test_exact_far_from_the_origin(any_queue, d):
    x, c = (1e4 + np.random.default_rng(n).random((n, d), np.float32) for n in (200, 300))
    true = distances(x, c)
    assert (true[range(200), argred.nearest(x, c, queue=any_queue)] <= true.min(1) * (1 + 1e-5)).all()
    assert (((c * c).sum(1) - 2 * x @ c.T).argmin(1) != true.argmin(1)).any()  # the shortcut does fail here


def test_nan_wins(any_queue):
    x, c = grid(3, 3), grid(50, 3)
    x[1, 0] = c[20, 2] = c[49, 1] = nan
    with pytest.warns(RuntimeWarning, match="centre 20 holds a NaN"):
        assert_same(argred.nearest(x, c, queue=any_queue), [20, 0, 20])


def test_integers_are_exact():
    values, indices = argred.nearest(
        [[2**24 + 1, 0], [0, 0]], np.int32([[2**24, 0], [2**24 + 1, 0]]), return_value=True
    )
    assert values.dtype == np.float64
    assert_same((values, indices), ([0, 2**48], [1, 0]))


def test_result_is_of_the_points_kind(queue):
    x, c = grid(30, 3), grid(21, 3, seed=1)
    expected = distances(x, c).argmin(1)
    for centers in (c, to_device(queue, c), argred.preshuffle(c), argred.preshuffle(to_device(queue, c))):
        result = argred.nearest(to_device(queue, x)[4:], centers)
        assert isinstance(result, Array)
        assert_same(result.get(), expected[4:])
        assert_same(argred.nearest(x[::-1].astype(">f4"), centers), expected[::-1])
    assert_same(argred.nearest(np.asfortranarray(x), np.asfortranarray(c)), expected)
    assert argred.nearest(x[:0], c).shape == (0,)


def test_no_distance_matrix_and_points_beyond_one_buffer(small_buffers):
    small_buffers(20_000)
    x, c = grid(3000, 3), grid(1000, 3, seed=1)
    assert_same(argred.nearest(x, c), distances(x, c).argmin(1))
    tracemalloc.start()
    argred.nearest(x, c)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(x) * len(c)


@pytest.mark.parametrize(
    ("points", "centers", "options", "error", "message"),
    [
        (grid(2, 3), grid(2, 4), {}, ValueError, "3 dimensions, and the centres 4"),
        (grid(2, 3), grid(0, 3), {}, ValueError, "no centres"),
        (grid(2, 0), grid(2, 0), {}, ValueError, "no dimensions"),
        (grid(2, 3), grid(2, 3), {"metric": "l3"}, ValueError, "'l3' is unknown. Use one of sqeuclidean"),
        (grid(2, 3), grid(2, 3), {"k": 3}, ValueError, "k is 3, .* the number of centres, which is 2"),
        ([[[1, 2, 3]]], grid(2, 3), {}, ValueError, r"points has shape \(1, 1, 3\)"),
        ([1, 2, 3], [1, 2, 3], {}, ValueError, r"centers has shape \(3,\)"),
        (grid(2, 3), grid(2, 3, dtype=complex), {}, TypeError, "complex128"),
        ([[2**53 + 1]], [[0]], {}, ValueError, "cannot hold exactly"),
        (np.ma.masked_less(grid(2, 3), 9), grid(2, 3), {}, ValueError, "masked"),
    ],
)
def test_bad_input(points, centers, options, error, message):
    with pytest.raises(error, match=message):
        argred.nearest(points, centers, **options)


def test_preshuffled_centres_come_back_bit_for_bit(any_queue):
    c = np.random.default_rng(0).integers(0, 2**32, (1001, 5), np.uint32).view(np.float32)  # with odd NaNs
    for given in (c, to_device(any_queue, c)):
        shuffled = argred.preshuffle(given, queue=any_queue)
        assert (shuffled.shape, shuffled.dtype) == ((1001, 5), np.float32)
        back = shuffled.unshuffle()
        assert type(back) is type(given)
        assert_same((back if given is c else back.get()).view(np.uint32), c.view(np.uint32))


def test_saved_layout_of_another_device_is_converted(cpu_queue, gpu_queue, tmp_path):
    x, c = grid(30, 3), grid(70, 3, seed=1)
    layouts = set()
    for maker, user in [(cpu_queue, gpu_queue), (gpu_queue, cpu_queue)]:
        argred.preshuffle(to_device(maker, c)).save(tmp_path / "centres")
        loaded = argred.Preshuffled.load(tmp_path / "centres")
        layouts.add(loaded.layout.block)
        assert_same(argred.nearest(x, loaded, queue=user), distances(x, c).argmin(1))
    assert layouts == {16, 32}


def test_file_of_version_1_opens():
    loaded = argred.Preshuffled.load(ROOT / "tests" / "stored" / "centres-1.npz")
    assert_same(loaded.unshuffle(), np.arange(60, dtype=np.float32).reshape(20, 3))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "has version 2"),
        ({"format": "other"}, "another format"),
        ({"shape": [40, 3]}, r"do not hold centres of shape \(40, 3\)"),
        ({"blocks": np.array([None])}, "damaged"),
        ({"blocks": np.zeros((2, 3, 16), complex)}, "complex128"),
        (lambda data: data[:-9], "damaged"),
        (lambda data: data.replace(np.float32(7).tobytes(), np.float32(8).tobytes()), "damaged"),
        (lambda data: b"", "damaged"),
    ],
)
def test_bad_file(tmp_path, change, message):
    good, path = ROOT / "tests" / "stored" / "centres-1.npz", tmp_path / "bad.npz"
    if callable(change):
        path.write_bytes(change(good.read_bytes()))
    else:
        with np.load(good) as members:
            np.savez(path, **{**members, **change})
    with pytest.raises(argred.ArgredError, match=message):
        argred.Preshuffled.load(path)
