"""Dask arrays whose chunks are not what they declare."""

from itertools import pairwise
from uuid import uuid4

import dask
import dask.array as da
import numpy as np
import pytest
from orderings import IN_TURN
from support import assert_same, nan, oracle, output_of, ranked

import argred

pytestmark = pytest.mark.usefixtures("each_backend")


@pytest.fixture(autouse=True)
def in_this_thread():
    with dask.config.set(scheduler="synchronous", split_every=3):
        yield


def lying(blocks, chunks, dtype, *, masked_meta=False):
    """*blocks* come in C order, and Dask never looks at them."""
    name, meta = uuid4().hex, (np.ma if masked_meta else np).empty((0,) * len(chunks), dtype)
    numbers = np.ndindex(*map(len, chunks))
    graph = {(name, *number): (lambda x=x: x,) for number, x in zip(numbers, blocks, strict=True)}
    return da.Array(graph, name, chunks, meta=meta)


def vector(dtype, *blocks):
    return lying(blocks, (tuple(map(len, blocks)),), dtype)


def lists(result):
    return [x.tolist() for x in dask.compute(*result)]


@pytest.mark.parametrize("chunks", [4, 1])
def test_packed_integers_that_arrive_as_floats(chunks):
    a = da.from_array(np.int16([500, 325, 800, 150]), chunks).map_blocks(lambda b: b * 0.01, dtype=np.int16)
    assert argred.argmin(a).compute() == 3
    assert lists(argred.argmin(a, return_value=True)) == [1.5, 3]
    assert lists(argred.topk(a, 2, largest=False)) == [[1.5, 3.25], [3, 1]]


def test_masked_chunks_under_a_plain_meta():
    a = np.ma.masked_equal(np.float64([4, -999, 2, 7, -999, 3]), -999)
    assert lists(argred.topk(vector("f8", a[:2], a.data[2:4], a[4:]), 2, largest=False)) == [[2, 3], [2, 5]]
    with pytest.raises(ValueError, match="masked"):
        argred.topk(vector("f8", a[:3], a[3:]), 5, largest=False)[0].compute()


def test_nan_in_an_array_that_declares_integers():
    assert argred.nanargmin(vector("i4", np.array([nan, 3]), np.array([nan]), np.array([2, nan]))).compute() == 3
    with pytest.raises(ValueError, match="All-NaN"):
        argred.nanargmin(vector("i4", np.array([nan]), np.array([nan]))).compute()


def test_chunks_of_different_dtypes_merge_exactly():
    for other in (np.float64([2**53]), np.uint64([2**53])):
        assert lists(argred.argmin(vector("f8", np.int64([2**53 + 1]), other), return_value=True)) == [2**53, 1]
    a = vector("f8", np.int64([-(2**53) - 1]), np.float64([-(2**53)]))
    assert lists(argred.argmin(a, return_value=True)) == [-(2**53) - 1, 0]


@pytest.mark.parametrize(
    "blocks",
    [
        (np.int64([2**53 + 1]), np.float64([0.5])),
        (np.int64([2**63 - 1]), np.float64([2**63])),
        (np.int64([-1]), np.uint64([2**64 - 1])),
    ],
)
def test_chunks_that_no_dtype_holds_are_refused(blocks):
    for lazy in (argred.argmin(vector("f8", *blocks)), argred.topk(vector("f8", *blocks), 1, largest=False)[1]):
        with pytest.raises(TypeError, match=r"have the dtypes .*int64.* none of them holds"):
            lazy.compute()


def test_values_are_not_cut_to_the_dtype_of_the_first_block():
    values, index = argred.argmin(
        lying([np.int64([[2, 1]]), np.float64([[0.5, 1]])], ((1, 1), (2,)), "i8"), 1, return_value=True
    )
    assert index.compute().tolist() == [1, 0]
    with pytest.raises(TypeError, match="int64 does not hold"):
        values.compute()


def test_operands_of_an_order():
    x = vector("f8", np.int8([1, 0]), np.ma.array(np.int8([0, 0]), mask=[0, 1]))
    y = lying([np.float32([[0], [0]]), np.ma.array(np.float32([[-1]]), mask=True)], ((2, 1), (1,)), "i2")
    assert argred.argmin((x, y), order=IN_TURN, ties="last").compute() == 6
    assert lists(argred.topk((x, y), 2, None, largest=False, order=IN_TURN)[1:]) == [[1, 2]]
    with pytest.raises(TypeError, match="float32, int8, and an Order"):
        argred.argmin((np.int8([0, 0]), vector("f4", np.float32([1]), np.int8([1]))), order=IN_TURN).compute()


def test_python_float_follows_the_dtype_that_arrives():
    a = vector("f4", np.float64([0.1, np.float32(0.1)]))
    assert argred.argmin((a, 0.1), order=argred.Order("abs(x - t)", operands="x, t")).compute() == 0


def test_where_with_masked_chunks():
    where = vector("?", np.array([True]), np.ma.array([True, True, False], mask=[1, 0, 0]))
    a = np.float64([5, 1, 3, 0])
    assert argred.argmin(da.from_array(a, 2), where=where).compute() == 2
    assert argred.argmin(a, where=where) == 2
    with pytest.raises(TypeError, match="where has dtype float64"):
        argred.argmin(da.from_array(a), where=vector("?", a)).compute()


def test_nearest_reads_points_and_centres_as_they_arrive():
    x = lying([np.int16([[0], [1]]), np.float64([[0.75], [0.25]])], ((2,), (1, 1)), "i2")
    c = lying([np.int16([[0, 0]]), np.array([[0, 0.75], [1, 0.5]], ">f4")], ((1, 2), (2,)), "i2")
    assert lists(argred.nearest(x, c, return_value=True)) == [[0, 0.0625], [1, 2]]
    assert argred.nearest(np.float64([[0, 0.75]]), c).tolist() == [1]
    good = np.zeros((1, 2))
    for block, message in [(np.ma.masked_all((1, 1)), "masked"), (np.int64([[2**53 + 1]]), "cannot hold exactly")]:
        bad = lying([np.int64([[0]]), block], ((1,), (1, 1)), "f4")
        for points, centres in [(bad, good), (da.from_array(good), bad), (good, bad)]:
            with pytest.raises(ValueError, match=message):
                dask.compute(argred.nearest(points, centres))


def test_lazy_offsets_keep_their_mask():
    with pytest.raises(ValueError, match="offsets has masked"):
        argred.segment_argmin([1.0, 2.0], vector("i8", np.array([0]), np.ma.array([1, 2], mask=[1, 0])))


@pytest.mark.parametrize(
    ("block", "length", "error", "message"),
    [
        (np.ones((3, 1)), 2, ValueError, r"shape \(3, 1\), where its Dask array declares \(2, 1\)"),
        (np.ones((1, 1)), 2, ValueError, r"shape \(1, 1\)"),
        (np.ones((1, 1)), 0, ValueError, r"declares \(0, 1\)"),
        (np.ones(2), 2, ValueError, r"shape \(2,\)"),
        (np.ones((2, 1), complex), 2, TypeError, "complex128"),
        (np.array([["a"], ["b"]]), 2, TypeError, "U1"),
        ({"no": "array"}, 2, TypeError, "a chunk is a dict"),
        ([[1], [1, 2]], 2, TypeError, "a chunk is a list"),
    ],
)
def test_bad_chunk_is_named(block, length, error, message):
    a = lying([np.ones((1, 1)), block, np.ones((1, 1))], ((1, length, 1), (1,)), "f8")
    for lazy in (argred.argmin(a), argred.topk(a, 1, 0, largest=False)[1], argred.nearest(a, np.ones((1, 1)))):
        with pytest.raises(error, match=message):
            lazy.compute()


def disguised(rng, block):
    """The same values and mask, in any form."""
    if not block.size:
        return np.empty(block.shape, rng.choice(["f2", "O"]))
    is_whole = (block.data % 1 == 0).all() and not block.mask.any()
    data = block.data.astype(rng.choice(["f8", ">f8", *["i8", ">i8"] * int(is_whole)]))
    if block.mask.any():
        return np.ma.array(data, mask=block.mask)
    return [data, data.tolist(), np.ma.array(data)][rng.integers(3)]


def test_any_disguise_gives_the_answer_of_the_real_values(request):
    effort, draw = (request.config.getoption(name) for name in ("--effort", "--draw"))
    for seed in range(60 * effort):
        rng = np.random.default_rng([draw, seed])
        shape, axis = tuple(rng.integers(1, 8, 2)), [None, 0, 1][seed % 3]
        data = rng.choice([0, 1, 2, 300, -7, 0.5, nan], shape, p=[0.3, 0.3, 0.1, 0.1, 0.1, 0.05, 0.05])
        a = np.ma.array(data, mask=rng.random(shape) < rng.choice([0, 0.15]))
        ends = [[0, *np.sort(rng.integers(0, n + 1, rng.integers(3))).tolist(), int(n)] for n in shape]
        blocks = [disguised(rng, a[i:j, k:m]) for i, j in pairwise(ends[0]) for k, m in pairwise(ends[1])]
        chunks = tuple(tuple(np.diff(x).tolist()) for x in ends)
        lazy = lying(blocks, chunks, rng.choice(["?", "i1", "u8", "f2", ">f8"]), masked_meta=seed % 2)
        rows = a.reshape(1, -1) if axis is None else np.moveaxis(a, axis, -1)

        expected = oracle(rows.data, "nanargmin", mask=~rows.mask)[1]
        if (expected < 0).any():
            with pytest.raises(ValueError, match="no candidate"):
                argred.nanargmin(lazy, axis).compute()
        else:
            assert_same(np.ravel(argred.nanargmin(lazy, axis).compute()), expected)

        k = rng.integers(rows.count(1).min() + 1)
        best = [ranked((v, j) for j, v in enumerate(row.data) if not row.mask[j])[:k] for row in rows]
        values, index = (x.T if axis == 0 else x for x in argred.topk(lazy, k, axis, largest=False))
        assert index.compute().reshape(len(rows), k).tolist() == [[j for _, j in row] for row in best]
        if axis is None:
            assert_same(values.compute(), [v for v, _ in best[0]])


def test_calls_under_different_settings_share_no_task():
    a, lazy = da.from_array(np.arange(20.0) % 7, 2), []
    for width in (2, 3):
        with dask.config.set(split_every=width):
            lazy.append(argred.topk(a, 3, largest=False)[1])
    assert lazy[0].name != lazy[1].name
    assert lists(lazy) == [[0, 7, 14]] * 2


def test_query_planning_is_refused_by_name():
    script = """if True:
        import dask.array as da, pytest, argred
        a = da.ones((4, 2), chunks=2)
        for call in (lambda: argred.argmin(a), lambda: argred.topk(a, 1), lambda: argred.nearest(a, [[0, 0]])):
            with pytest.raises(argred.ArgredError, match="array.query-planning is on"):
                call()
        print("done")
    """
    assert "done" in output_of("-c", script, DASK_ARRAY__QUERY_PLANNING="True")


def test_masks_inside_a_list_beside_a_dask_array():
    a, where = da.from_array(np.float32([[5, 1, 3, 4]]), 2), np.ma.array([True, True, True, False], mask=[0, 1, 0, 0])
    assert_same(argred.argmin(a, where=[where]).compute(), 2)
    with pytest.raises(argred.ArgredError, match="centers has masked elements"):
        argred.nearest(a, [np.ma.masked_equal([5, 1, 3, 4], 1)])


def test_chunks_that_run_in_this_thread_report_progress():
    counts, a = [], np.arange(1000, dtype="f4")
    with argred.streaming(progress=counts.append):
        assert argred.argmin(da.from_array(a, 300)).compute(scheduler="sync") == 0
    assert sum(counts) == a.size
