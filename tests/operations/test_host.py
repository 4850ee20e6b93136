"""The arg functions on NumPy arrays and lists."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import DTYPES, FUNCTIONS, assert_same, inf, nan, oracle, tricky

import argred
from argred.operations import arg
from argred.runtime import programs
from argred.runtime.devices import backend_for

pytestmark = pytest.mark.usefixtures("each_backend")


def along(a, axis, function="argmin", ties="first", mask=True):
    """The oracle, for any axes."""
    axes = sorted(np.lib.array_utils.normalize_axis_tuple(range(a.ndim) if axis is None else axis, a.ndim))
    shape = (*np.delete(a.shape, axes), -1)
    a, mask = (np.moveaxis(x, axes, range(-len(axes), 0)).reshape(shape) for x in np.broadcast_arrays(a, mask))
    return oracle(a, function, ties, mask)


def ties(*shape):
    return np.random.default_rng(0).integers(0, 40, shape).astype(np.float32)


@pytest.mark.either_schedule
@pytest.mark.only_where(holds=lambda k, **_: DTYPES[k].name not in ("uint16", "uint32", "int16", "float32"))
@pytest.mark.parametrize("k", range(len(DTYPES)), ids=lambda k: DTYPES[k].name)
def test_every_dtype(any_queue, queue, k):
    # The function, the tie rule, the mask and the layout rotate, so that a few kernels cover them all.
    turn = k + 5 * (any_queue is not queue)
    function, tie, masked, axis = (
        FUNCTIONS[turn % 4],
        ["first", "last"][turn // 4 % 2],
        turn % 3 == 0,
        int(turn % 5 > 0),
    )
    for shape in [(19, 2), (35, 7), (19, 67), (130, 31), (3, 4200)]:
        a, mask = tricky(DTYPES[k], shape, seed=turn), tricky(bool, shape, seed=turn + 1) | (not masked)
        a[:, shape[1] // 2], mask[:, shape[1] // 2] = 1, True
        expected = oracle(a, function, tie, mask)
        a, mask = (x if axis else x.T.copy() for x in (a, mask))
        options = {"ties": tie, "where": mask if masked else None, "return_value": True, "queue": any_queue}
        values, indices = getattr(argred, function)(a, axis, **options)
        assert (values.dtype, indices.dtype) == (a.dtype, np.intp)
        assert_same(indices, expected[1])
        assert_same(values, expected[0])


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.either_schedule
def test_sizes_around_every_boundary(any_queue, axis):
    rng = np.random.default_rng(1)
    lengths = [n + d for n in (2, 16, 32, 64, 128, 1024, 4096) for d in (0, 1, 15)]
    shapes = [(n, m) for n in (2, 15, 16, 17, 1025) for m in lengths] + [(2, 2**20 + 1), (33, 40_001), (70_001, 3)]
    for n, m in shapes:
        a = np.zeros((n, m), np.float32)
        for places in ([0, m - 1], [m - 1], range(m), range(m)):  # each row has a few equal winners
            a[range(n), rng.choice(places, n)] = rng.choice([-1, -1, -1, 0, nan], n)
        assert_same(argred.argmin(a if axis else a.T.copy(), axis, queue=any_queue), a.argmin(1))


@pytest.mark.parametrize("axis", [None, 0, -1, 2, (0, 1), (3, 1), (0, 2, 3), ()])
def test_any_axis(queue, axis):
    a = ties(3, 4, 5, 18)
    assert_same(argred.argmin(a, axis, return_value=True), along(a, axis))
    assert argred.argmin(a, axis, keepdims=True).shape == a.min(axis, keepdims=True).shape


@pytest.mark.parametrize("shape", [(70, 3), (3, 700), (400, 300)])
def test_flat_index_of_a_transposed_array(any_queue, shape):
    for a in [ties(*shape).T, np.zeros(shape, np.float32).T]:
        assert argred.argmin(a, queue=any_queue) == a.argmin()


def unaligned(a):
    view = np.zeros(a.nbytes + 1, np.uint8)[1:].view(a.dtype).reshape(a.shape)
    view[...] = a
    return view


def field(a):
    records = np.zeros(a.shape, [("x", a.dtype), ("flag", "u1")])
    records["x"] = a
    return records["x"]


VIEWS = {
    "fortran": np.asfortranarray,
    "offset": lambda a: a[1:, 3:],
    "reversed": lambda a: a[::-1, ::-1],
    "stepped": lambda a: a[::2, ::3],
    "broadcast": lambda a: np.broadcast_to(a[0], a.shape),
    "read_only": lambda a: np.frombuffer(a.tobytes(), a.dtype).reshape(a.shape),
    "unaligned": unaligned,
    "big_endian": lambda a: a.astype(">f4"),
    "field": field,
    "matrix": lambda a: a.view(type("Subclass", (np.ndarray,), {})),
}


@pytest.mark.parametrize("name", VIEWS)
def test_arrays_as_users_have_them(name):
    a = VIEWS[name](ties(37, 70))
    for axis in (0, 1):
        assert_same(argred.argmin(a, axis), np.argmin(a, axis))


@pytest.mark.parametrize("count", [0, 1])
def test_field_of_so_few_packed_records_that_their_stride_is_never_taken(count):
    a = field(ties(count, 1))[:, 0]
    rows = np.zeros(count, [("x", "f4", 70), ("flag", "u1")])["x"]
    rows[...] = ties(count, 70)
    assert_same(argred.argmin(rows, 1), rows.argmin(1))
    assert_same(argred.topk(rows, 1, largest=False)[1], rows.argmin(1)[:, None])
    assert_same(argred.cummin(a)[1], [0] * count)


def test_lists_scalars_and_empty_results():
    assert argred.argmax([False, True, True]) == 1
    result = argred.argmin(np.float32(3))
    assert (result, type(result)) == (0, np.intp)
    assert argred.argmin(np.array(3, np.float32), axis=-1, keepdims=True, return_value=True) == (3, 0)
    assert argred.argmin(np.empty((0, 3)), 1).shape == (0,)


def test_memory_map_is_read_in_place(tmp_path):
    a = ties(2**21)
    np.save(tmp_path / "a.npy", a)
    mapped = np.load(tmp_path / "a.npy", mmap_mode="r")[1:]
    assert argred.argmin(mapped) == a[1:].argmin()
    tracemalloc.start()
    argred.argmin(mapped)
    copied = tracemalloc.get_traced_memory()[1] > a.nbytes // 2
    tracemalloc.stop()
    assert not copied


def test_masks():
    a = np.ma.array([[9, 255, 255], [1, 2, 3]], mask=[[1, 0, 0], [0, 0, 0]], dtype=np.uint8)
    assert_same(argred.argmin(a, 1), [1, 0])
    assert_same(argred.argmin(a, 1, where=[True, False, True]), [2, 0])


def test_masks_inside_a_list():
    row = np.ma.masked_equal(np.float32([4, -999, 2, 7, -999, 3]), -999)
    assert_same(argred.argmin([row, row], 1), [2, 2])
    assert_same(argred.argmin(([row], [np.arange(6, dtype=np.float32)]), 2), [[2], [0]])
    assert_same(argred.argmin(list(row)), 2)
    assert_same(argred.argmax([2**60, np.ma.masked, 2**60 + 1]), 2)
    assert argred.topk([row], 2, largest=False)[1].tolist() == [[2, 5]]
    assert_same(argred.argmin([[5, 1, 3, 4]], where=[np.ma.array([True, True, True, False], mask=[0, 1, 0, 0])]), 2)
    with pytest.raises(argred.ArgredError, match="points has masked elements"):
        argred.nearest([row[:2]], [[4, -999], [4, 0]])
    with pytest.raises(argred.ArgredError, match="offsets has masked entries"):
        argred.segment_argmin(row.data, [0, np.ma.masked, 6])


def test_list_that_holds_itself():
    items = []
    items += [items, items]
    with pytest.raises(argred.ArgredError, match="holds itself"):
        argred.argmin(items)


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_array_larger_than_the_largest_buffer(monkeypatch, small_buffers, axis):
    small_buffers(2000)
    monkeypatch.setattr(arg, "_MERGE_ROWS", 20)
    a = ties(23, 700)
    a[:9] = a[:, :600] = nan
    a[-1] = a[:, -1] = inf
    for view in (a, a.astype(">f4")):
        assert_same(argred.nanargmin(view, axis, ties="last", return_value=True), along(a, axis, "nanargmin", "last"))


def test_index_beyond_32_bits(any_queue, gpu_queue, queue):
    if queue is gpu_queue is not any_queue:
        pytest.skip("the CPU schedule would take minutes on a GPU")
    a = np.zeros(2**31 + 5, np.int8)  # untouched pages take no memory
    a[-1] = 1
    assert argred.argmax(a, queue=any_queue) == 2**31 + 4


@pytest.mark.parametrize(
    ("function", "filler", "tie"), [("argmax", np.int8(0), "first"), ("nanargmin", np.float32(nan), "last")]
)
def test_winner_in_any_screened_block(cpu_queue, function, filler, tie):
    a = np.full((30, 13_000), filler)
    for places in np.random.default_rng(0).integers(0, 13_000, (3, 30)):
        a[range(30), places] = np.where(places % 3, 1, 2 if tie == "first" else inf)
    assert_same(getattr(argred, function)(a, 1, ties=tie, queue=cpu_queue), oracle(a, function, tie)[1])


def test_out():
    a = ties(6, 50)
    for out in [np.zeros(6, np.intp), np.zeros(12, np.intp)[::-2], np.zeros(6, ">i4")]:
        assert argred.argmin(a, 1, out) is out
        assert_same(out, a.argmin(1))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda a, out: argred.argmin(a, 2, out), np.exceptions.AxisError, "axis 2 is out of bounds"),
        (lambda a, out: argred.argmin(a, (1, -1), out), ValueError, "repeated axis"),
        (lambda a, out: argred.argmin(a, 1.0, out), TypeError, "integer"),
        (lambda a, out: argred.argmin(a, True, out), TypeError, "integer"),
        (lambda a, out: argred.argmin(a, 0, out), ValueError, r"out has shape \(2,\)"),
        (lambda a, out: argred.argmin(a, 1, out.view(float)), ValueError, "out has dtype float64"),
        (lambda a, out: argred.argmin(np.ones((2, 300)), 1, out.view("i1")[:2]), ValueError, "cannot hold"),
        (lambda a, out: argred.argmin(a, 1, [0, 0]), ValueError, "not a list"),
        (lambda a, out: argred.argmin(a, 1, np.frombuffer(bytes(16), np.intp)), ValueError, "read-only"),
        (lambda a, out: argred.argmin(a[:, :0], 1, out), ValueError, "empty sequence"),
        (lambda a, out: argred.nanargmin(a, 1, out, ties="last"), ValueError, "All-NaN slice"),
        (lambda a, out: argred.argmin(np.ma.array(np.ones((2, 3), "u1"), mask=a != a), 1, out), ValueError, "masked"),
        (lambda a, out: argred.argmin(a, 1, out, where=[True, False]), ValueError, "cannot be broadcast"),
        (lambda a, out: argred.argmin(a, 1, out, where=a), TypeError, "where has dtype float32"),
        (lambda a, out: argred.argmin(a, 1, out, ties="any"), ValueError, "'first' or 'last'"),
        (lambda a, out: argred.argmin(a, 1, out, queue="gpu"), TypeError, "CommandQueue"),
        (lambda a, out: argred.argmin(a.astype(complex), 1, out), TypeError, "complex128"),
        (lambda a, out: argred.argmin(a.astype(object), 1, out), TypeError, "object"),
        (lambda a, out: argred.argmin(a.astype("U3"), 1, out), TypeError, "U3"),
        (lambda a, out: argred.argmin(np.zeros((2, 3), "U3"), 1, out), TypeError, "<U3"),
    ],
)
def test_bad_input_leaves_out_untouched(call, error, message):
    out = np.full(2, 77)
    with pytest.raises(error, match=message):
        call(np.array([[1, 0, 2], [nan, nan, nan]], np.float32), out)
    assert_same(out, [77, 77])


def test_threads_and_new_sizes_share_one_kernel(any_queue):
    argred.argmin(ties(5), queue=any_queue)
    if programs.machine_of(backend_for(queue=any_queue)).kind == "gpu":  # which has a second kernel for long arrays
        argred.argmin(np.ones(500_003, np.float32), queue=any_queue)
    built = programs._program.cache_info().misses
    arrays = [np.random.default_rng(size).random(size, np.float32) for size in [1, 2, 77, 4099, 300_001, 900_001] * 8]
    with ThreadPoolExecutor(6) as threads:
        results = list(threads.map(lambda a: argred.argmin(a, queue=any_queue), arrays))
    assert results == [a.argmin() for a in arrays]
    assert programs._program.cache_info().misses == built
