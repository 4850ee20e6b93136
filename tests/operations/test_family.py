"""Top-k, the scans and the segments, against a stable sort and plain loops."""

import re
from itertools import product
from types import SimpleNamespace

import loopy as lp
import numpy as np
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st
from orderings import CLOSER, ICAMAX, IN_TURN, closeness, comparison
from pyopencl.array import to_device
from support import CPU, DTYPES, assert_same, nothing, running_oracle, segment_oracle, sorted_oracle, tricky

import argred
from argred import Order
from argred.schedules.family.base import KernelConfig
from argred.schedules.family.insertion import Insert
from argred.schedules.family.selection import Select
from argred.schedules.table import Machine

pytestmark = pytest.mark.usefixtures("each_backend")

CASES = [(dtype, ("argmin", "argmax")[k // 2 % 2], ("first", "last")[k % 3 == 1]) for k, dtype in enumerate(DTYPES)]
LENGTHS = st.sampled_from([1, 2, 7, 15, 16, 17, 63, 64, 65, 257, 480, 481, 1000, 4097, 9001])


def each_dtype(turn):
    """Each dtype with one function and tie rule. With --quick it gets one schedule, and another for each *turn*."""

    def is_due(dtype, place, **_):
        return place == ("cpu", "c", "gpu", "c")[(DTYPES.index(dtype) + turn) % 4]

    cases = pytest.mark.parametrize(("dtype", "function", "ties"), CASES, ids=str)
    return lambda test: pytest.mark.only_where(holds=is_due)(cases(test))


@pytest.fixture
def drawn(request):
    def run(*strategies):
        effort, draw = (request.config.getoption(name) for name in ("--effort", "--draw"))
        return lambda check: seed(draw)(settings(max_examples=25 * effort)(given(*strategies)(check)))()

    return run


def data(dtype, rows, length, number):
    """Rich in ties, or in order, or at random."""
    if number % 3 == 0:
        return tricky(dtype, (rows, length), number)
    a = np.random.default_rng(number).integers(0, 2 if dtype.kind == "b" else 5000, (rows, length)).astype(dtype)
    return a if number % 3 == 1 else np.sort(a)[:, :: (-1) ** number].copy()


def check_topk(a, k, function="argmax", ties="first", axis=-1, keys=None, **options):
    values, indices = argred.topk(a, k, axis, largest=function == "argmax", ties=ties, **options)
    expected = sorted_oracle(np.moveaxis(a if keys is None else keys, axis, -1), function, ties)[..., :k]
    assert_same(indices, np.moveaxis(expected, -1, axis))
    assert_same(values, np.take_along_axis(a, indices, axis))
    assert (indices.dtype, values.dtype.name) == (np.intp, a.dtype.name)


def check_scan(a, function="argmin", ties="first", axis=-1, keys=None, **options):
    values, indices = getattr(argred, f"cum{function[3:]}")(a, axis, ties=ties, **options)
    expected = running_oracle(np.moveaxis(a if keys is None else keys, axis, -1), function, ties)
    assert_same(indices, np.moveaxis(expected, -1, axis))
    assert_same(values, np.take_along_axis(a, indices, axis))


@each_dtype(0)
def test_topk_is_the_start_of_a_stable_sort(place, drawn, dtype, function, ties):
    @drawn(st.integers(1, 5), LENGTHS, st.sampled_from([1, 2, 3, 8, 33, 300, 9999]), st.integers(0, 99))
    def _(rows, length, k, number):
        check_topk(data(dtype, rows, length, number), min(k, length), function, ties, queue=place)


@pytest.mark.parametrize(("dtype", "function", "ties"), CASES, ids=str)
def test_topk_with_a_row_in_each_lane(request, monkeypatch, each_backend, dtype, function, ties):
    queue = request.getfixturevalue("cpu_queue") if each_backend == "opencl" else None  # the default may be a GPU
    plans, plan = [], Insert.plan
    monkeypatch.setattr(Insert, "plan", lambda *arguments: plans.append(arguments) or plan(*arguments))
    cases = list(product([(16, 1), (17, 2), (47, 9), (33, 131), (200, 700)], [1, 2, 7, 131]))
    for number, ((rows, length), k) in enumerate(cases):
        check_topk(data(dtype, rows, length + 2, number)[:, 1:-1], min(k, length), function, ties, queue=queue)
    assert len(plans) >= 12


def test_lanes_of_topk_take_masks_orders_and_any_axis():
    rng = np.random.default_rng(0)
    a = data(np.dtype("f4"), 3 * 90, 21, 0).reshape(3, 90, 21)
    check_topk(a[::-1], 5, "argmin", axis=1)
    b = rng.integers(-9, 9, (37, 150)).astype("i2")
    check_topk(b, 4, ties="last", keys=abs(b), order=Order("abs(x)"))
    hidden = rng.random(b.shape) < rng.random((37, 1))
    hidden[:, rng.choice(150, 4, replace=False)] = False
    assert_same(
        argred.topk(np.ma.array(b, mask=hidden), 4)[1], sorted_oracle(np.where(hidden, -99, b), "argmax")[:, :4]
    )
    hidden[20, 3:] = True
    with pytest.raises(ValueError, match="too many elements are masked"):
        argred.topk(np.ma.array(b, mask=hidden), 4)


@each_dtype(1)
def test_scan_is_a_plain_loop(place, drawn, dtype, function, ties):
    @drawn(st.integers(1, 5), LENGTHS, st.integers(0, 99))
    def _(rows, length, number):
        check_scan(data(dtype, rows, length, number), function, ties, queue=place)


@each_dtype(3)
def test_segments_are_plain_loops(place, drawn, dtype, function, ties):
    @drawn(LENGTHS, st.sampled_from([1, 2, 20, 700]), st.integers(0, 99))
    def _(length, segments, number):
        a, rng = data(dtype, 1, length, number)[0], np.random.default_rng(number)
        offsets = np.sort((rng.random(segments + 1) ** (1 + number % 4) * (length + 1)).astype(np.int64))
        call = getattr(argred, f"segment_{function}")
        values, indices = call(a, offsets, return_value=True, ties=ties, queue=place)
        assert_same(indices, segment_oracle(a, offsets, function, ties))
        assert_same(values, np.where(indices < 0, nothing(dtype, function), a[indices]))


@pytest.mark.parametrize(("dtype", "mean"), [("f4", 11), ("u1", 5)])
def test_many_short_segments_take_short_vectors(dtype, mean):
    offsets = np.r_[0, np.random.default_rng(0).integers(0, 2 * mean, 17_000).cumsum()]
    a = data(np.dtype(dtype), 1, offsets[-1], 1)[0]
    assert_same(argred.segment_argmax(a, offsets, ties="last"), segment_oracle(a, offsets, "argmax", "last"))


def test_one_long_row_is_shared_out(any_queue):
    a = data(np.dtype("f4"), 1, 700_001, 1)[0] - np.arange(700_001, dtype="f4") // 50
    for k in (5, 5000):
        check_topk(a, k, ties="last", queue=any_queue)
    check_scan(a, "argmax", "last", queue=any_queue)
    check_scan(-a, "argmax", "last", queue=any_queue)
    offsets = np.r_[3, 3, 90, 350_000:350_100:7, 700_000, 700_000]
    found = argred.segment_argmax(a, offsets, ties="last", queue=any_queue)
    assert_same(found, segment_oracle(a, offsets, "argmax", "last"))


@pytest.mark.either_schedule
@pytest.mark.parametrize("shape", [(3, 700, 5), (2, 3, 300), (1, 40_001, 3)])
def test_any_axis_of_any_view(any_queue, shape):
    a = data(np.dtype("f4"), 1, np.prod(shape), 1).reshape(shape)[::-1, ::-1]
    for k in (2, shape[1]):
        check_topk(a, k, "argmax", "last", 1, queue=any_queue)
    check_scan(a, "argmax", "last", 1, queue=any_queue)


@pytest.mark.parametrize("place", ["c"], indirect=True)
def test_rows_may_have_more_than_ten_axes(place):
    a = data(np.dtype("f4"), 1, 3 * 2**11, 1).reshape(3, *[2] * 11).T
    check_topk(a, 2, queue=place)


def test_several_axes_count_in_c_order(queue):
    a = tricky("f4", (3, 4, 5))
    flat, pairs = a.ravel(), a.transpose(0, 2, 1).reshape(15, 4).copy()
    for source in (a, to_device(queue, a)):
        for axis in (None, (0, 1, 2)):
            indices = argred.topk(source, 7, axis, ties="last")[1]
            assert_same(indices if source is a else indices.get(), sorted_oracle(flat, "argmax", "last")[:7])
    assert_same(argred.cummax(a, (0, 2), ties="last")[1].T, running_oracle(pairs.T, "argmax", "last"))


def test_several_axes_of_a_device_array_may_have_any_strides(gpu_queue):
    a = tricky("f4", (3, 4, 5))
    x, pairs = to_device(gpu_queue, a), a.transpose(0, 2, 1).reshape(15, 4)
    assert_same(argred.cummax(x, (0, 2), ties="last")[1].get().T, running_oracle(pairs.T, "argmax", "last"))
    for view in (lambda y: y.transpose((2, 0, 1)), lambda y: y[:, ::-1, 1:4]):
        values, indices = (result.get() for result in argred.topk(view(x), 7, None, ties="last"))
        assert_same(indices, sorted_oracle(view(a).ravel(), "argmax", "last")[:7])
        assert_same(values, view(a).ravel()[indices])


def test_empty_results():
    assert argred.topk(np.ones((3, 5), "f4"), 0)[1].shape == (3, 0)
    assert argred.topk(np.ones((0, 5), "f4"), 2)[0].shape == (0, 2)
    assert argred.cummin(np.ones((3, 0)))[1].shape == (3, 0)
    assert argred.segment_argmin([1.0], [1]).shape == (0,)
    assert argred.segment_argmax(np.ones(0, "f4"), [0, 0, 0], ties="last").tolist() == [-1, -1]


def test_masked_elements_are_no_candidates():
    a = np.ma.array(np.float32([5, np.nan, 1, 7, 3]), mask=[0, 1, 0, 1, 0])
    assert [x.tolist() for x in argred.topk(a, 3, largest=False)] == [[1, 3, 5], [2, 4, 0]]
    assert argred.cummin(a)[1].tolist() == [0, 0, 2, 2, 2]
    assert argred.segment_argmin(a, [0, 2, 2, 5]).tolist() == [0, -1, 2]
    for call in (
        lambda: argred.topk(a, 4, largest=False),
        lambda: argred.cummin(a[1:]),
        lambda: argred.segment_argmin(a, [1, 2]),
    ):
        with pytest.raises(ValueError, match="masked"):
            call()


def hiding(shape, number):
    """A mask that hides few, half or nearly all elements, one by one or in long runs."""
    rng, run = np.random.default_rng(number), (1, 1, 40, 600)[number % 4]
    hidden = rng.random((*shape[:-1], -(-shape[-1] // run))) < (0.05, 0.5, 0.97)[number // 4 % 3]
    return hidden.repeat(run, -1)[..., : shape[-1]].copy()


def check_masked(operands, keys, hidden, function, ties, k, offsets, **options):
    """All three operations, with the mask on the first operand. *keys* rank as the elements of that matrix do."""
    length, options = keys.shape[1], {"ties": ties, **options}
    ranks = np.argsort(sorted_oracle(keys, function, ties))

    def check(call, hidden, oracle, rows=...):
        first, *others = (x[rows] if np.ndim(x) else x for x in (np.ma.array(operands[0], mask=hidden), *operands[1:]))
        values, indices = call((first, *others) if others else first)
        assert_same(indices, oracle((ranks + length * hidden)[rows]))
        picked = np.take_along_axis(first.data, indices, -1)
        assert_same((values[0] if others else values)[indices >= 0], picked[indices >= 0])

    def top(k):
        return lambda a: argred.topk(a, k, largest=function == "argmax", **options)

    def running(a):
        return getattr(argred, f"cum{function[3:]}")(a, **options)

    def segments(offsets):
        return lambda a: getattr(argred, f"segment_{function}")(a, offsets, return_value=True, **options)

    hidden[np.arange(len(hidden)), hidden.argmin(1)] = False
    fewest = (~hidden).sum(1).min()
    for count in {min(k, fewest), fewest}:
        check(top(count), hidden, lambda ranks, count=count: np.argsort(ranks)[:, :count])
    if fewest < length:
        with pytest.raises(ValueError, match="masked"):
            check(top(fewest + 1), hidden, None)

    check(running, hidden & (np.arange(length) > 0), running_oracle)
    with pytest.raises(ValueError, match="masked"):
        check(running, hidden | (np.arange(length) == 0), None)

    seen = np.r_[0, np.cumsum(~hidden[0])][offsets]
    is_void = (np.diff(seen) == 0) & (np.diff(offsets) > 0)
    if is_void.any():
        with pytest.raises(ValueError, match="masked"):
            check(segments(offsets), hidden, None, 0)
        hidden[0, (offsets[:-1] + offsets[1:])[is_void] // 2] = False
    check(segments(offsets), hidden, lambda ranks: segment_oracle(ranks, offsets), 0)


@pytest.mark.only_where(holds=lambda dtype, place, **_: place == "c" or dtype == "f4")
@pytest.mark.parametrize(("dtype", "function", "ties"), [("f4", "argmax", "last"), ("i8", "argmin", "first")])
def test_any_unmasked_element_beats_a_masked_one(place, drawn, dtype, function, ties):
    def check(rows, length, k, segments, number):
        a, rng = data(np.dtype(dtype), rows, length, number), np.random.default_rng(number)
        if number % 5 == 0:  # then nothing but the mask tells most elements from "no candidate"
            a[rng.random(a.shape) < 0.99] = nothing(dtype, function)
        offsets = np.sort(rng.integers(0, length + 1, segments + 1))
        check_masked((a,), a, hiding(a.shape, number), function, ties, k, offsets, queue=place)

    sizes = st.integers(1, 5), LENGTHS, st.sampled_from([1, 3, 8, 33, 300]), st.sampled_from([1, 20, 100, 700])
    drawn(*sizes, st.integers(0, 119))(check)
    for number in (7, 10, 35):  # in parts
        check(1, 300_001, 5, 9, number)


def test_masked_topk_reads_whole_vectors_on_a_cpu():
    def make(target):
        text = "for i\n <> best, <> at = argmax(j, where(shown[i, j] != 0, a[i, j]), j)\n end"
        arrays = [lp.GlobalArg(name, dtype, shape="n, m") for name, dtype in [("a", "f4"), ("shown", "i1")]]
        arguments, domains = [*arrays, lp.ValueArg("n, m", "i8")], ["{[i]: 0 <= i < n}", "{[j]: 0 <= j < m}"]
        return argred.make_kernel(domains, text, arguments, target=target, outline=False)

    config = KernelConfig.of(Machine.of(CPU), Machine.of(CPU).tuning("topk", np.dtype("f4"), "contiguous"), [], 999)
    source = lp.generate_code_v2(Select(SimpleNamespace(make=make), config).make(lp.PyOpenCLTarget())).device_code()
    assert {"a", "shown"} <= set(re.findall(r"vload16\(0, &\(?(\w+)\[", source))


BAD_OFFSETS = [([0, 9, 4, 900], "decrease from 9 to 4"), ([0, 5, 1001], "1000 elements"), ([-1, 5], "from -1")]


@pytest.mark.parametrize(("offsets", "message"), [*BAD_OFFSETS, ([2**62, -(2**63), 7, 2**63 - 1, 8], "decrease")])
def test_wrong_offsets(any_queue, offsets, message):
    a = np.arange(1000, dtype="f4")
    on_device = to_device(any_queue, a)
    for source in (a, on_device):
        with pytest.raises(ValueError, match=message):
            argred.segment_argmax(source, offsets, ties="last", queue=any_queue)
    found = argred.segment_argmax(on_device, to_device(any_queue, np.array(offsets)), ties="last")
    assert found.get().tolist() == [-1] * (len(offsets) - 1)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda: argred.topk([1, 2], 3),
            ValueError,
            "k is 3, and must be from 0 to the length of the axis, which is 2",
        ),
        (lambda: argred.topk([1, 2], -1), ValueError, "k is -1"),
        (lambda: argred.topk([1, 2], 1.0), TypeError, "k must be an integer"),
        (lambda: argred.topk([1, 2], 1, 1), np.exceptions.AxisError, "axis 1"),
        (lambda: argred.cummin([1j]), TypeError, "cummin: .* complex128"),
        (lambda: argred.cummax([1], ties="any"), ValueError, "ties"),
        (lambda: argred.segment_argmin([[1]], [0, 1]), ValueError, "Give a vector"),
        (lambda: argred.segment_argmin([1], []), ValueError, "one entry more"),
        (lambda: argred.segment_argmin([1], [0.0, 1.0]), TypeError, "integer type"),
        (lambda: argred.argmin([1], order="abs(x)"), TypeError, "argred.Order"),
        (lambda: argred.argmin([1, 2], order=IN_TURN), ValueError, "tuple of 2"),
        (lambda: argred.topk(([1, 2], [1, 2, 3]), 1, order=IN_TURN), ValueError, "do not broadcast"),
        (lambda: argred.argmin([1j], order=Order("2*x")), TypeError, "complex128"),
        (lambda: argred.argmin(["a"], order=Order("x")), TypeError, "<U1"),
    ],
)
def test_bad_argument_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


def ordered_data(name, shape):
    """An order, its operands, and keys that rank alike."""
    rng = np.random.default_rng(0)
    x, y = (rng.integers(0, high, shape).astype("f4") for high in (360, 9))
    if name == "icamax":
        return ICAMAX, ((x - 1j * y).astype("c8"),), x + y
    if name == "in_turn":
        return IN_TURN, (y.astype("i1"), x), 1000 * y + x
    return Order(less=CLOSER), (x, 355.0), closeness(x, 355)


@pytest.mark.either_schedule
@pytest.mark.parametrize("name", ["icamax", "closest_angle", "in_turn"])
def test_users_order_drives_every_operation(any_queue, name):
    order, operands, keys = ordered_data(name, (3, 1500))
    arrays = [to_device(any_queue, x) if np.ndim(x) else x for x in operands]
    options = {"order": order, "ties": "last"}

    def check(call, pick, expected):
        values, indices = call(
            tuple(x if np.isscalar(x) else pick(x) for x in arrays) if arrays[1:] else pick(arrays[0])
        )
        assert_same(indices.get(), expected)
        for value, operand in zip(values if arrays[1:] else [values], operands, strict=True):
            whole = pick(np.broadcast_to(operand, keys.shape))
            assert_same(value.get(), np.take_along_axis(whole, expected, -1))

    ranks, whole, offsets = sorted_oracle(keys, "argmax", "last"), lambda x: x, np.array([0, 1, 40, 1400])
    check(lambda a: argred.argmax(a, 1, keepdims=True, return_value=True, **options), whole, ranks[:, :1])
    check(lambda a: argred.topk(a, 9, **options), whole, ranks[:, :9])
    check(lambda a: argred.cummax(a, **options), whole, running_oracle(keys, "argmax", "last"))
    expected = segment_oracle(keys[1], offsets, "argmax", "last")
    check(lambda a: argred.segment_argmax(a, offsets, return_value=True, **options), lambda x: x[1], expected)


@pytest.mark.only_where(holds=lambda name, place: (name == "in_turn") == (place == "c"))
@pytest.mark.either_schedule
@pytest.mark.parametrize("name", ["closest_angle", "in_turn"])
def test_masks_go_with_a_users_order(place, name):
    order, operands, keys = ordered_data(name, (3, 1500))
    offsets = np.array([0, 1, 1, 40, 700, 1400])
    for number in (4, 7, 10):
        hidden = hiding(keys.shape, number)
        check_masked(operands, keys, hidden, "argmax", "last", 9, offsets, order=order, queue=place)


def test_order_holds_across_chunks_of_host_data():
    order, (x, y), keys = ordered_data("in_turn", 1_200_000)
    values, index = argred.argmin((x[::-1], y.astype(">f4")[::-1]), order=order, return_value=True)
    assert (index, values) == (keys[::-1].argmin(), (0, 0))


def test_comparison_that_is_no_order_gives_indices_in_range(any_queue):
    order = Order(less=comparison("is_less = (a + 1) % 3 == b % 3"))
    a = np.random.default_rng(0).integers(0, 99, 200, np.int32)
    values, indices = argred.topk(a, 200, order=order, queue=any_queue)
    assert_same(values, a[indices.astype(np.uint32)])


@pytest.mark.either_schedule
@pytest.mark.parametrize(("metric", "d"), [("sqeuclidean", 3), ("euclidean", 20), ("dot", 2)])
def test_k_nearest_centres(any_queue, metric, d):
    rng = np.random.default_rng(0)
    for n, m, k in [(37, 300, 8), (2, 5000, 3), (5, 9, 9), (4, 70, 0)]:
        x, c = (rng.integers(0, 5, (size, d)).astype("f4") for size in (n, m))
        scores = x @ c.T if metric == "dot" else ((x[:, None] - c) ** 2).sum(-1)
        values, indices = argred.nearest(x, c, k, metric=metric, return_value=True, queue=any_queue)
        assert_same(indices, sorted_oracle(scores, "argmax" if metric == "dot" else "argmin")[:, :k])
        picked = np.take_along_axis(scores, indices, 1)
        np.testing.assert_allclose(values, np.sqrt(picked) if metric == "euclidean" else picked, rtol=1e-6)
