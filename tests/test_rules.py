"""The rules for ties, zeros, NaN, extremes, masks and empty ranges, under every schedule."""

from itertools import product

import loopy as lp
import numpy as np
import pytest
from support import DTYPES, FUNCTIONS, SCHEDULES, TUNED, UNTUNED, assert_same, inf, nan, oracle, run, tricky

ROWS = "{[i,j]: 0<=i<n and 0<=j<m}"
every_schedule = pytest.mark.parametrize("schedule", SCHEDULES, ids=repr)


def reduce_rows(schedule, queue, function, ties="first", masked=False):
    operand = "where(mask[i,j], a[i,j])" if masked else "a[i,j]"
    knl = schedule(ROWS, f"v[i], ix[i] = {function}(j, {operand}, j)", ties=ties)

    def call(a, **mask):
        out = run(knl, queue, a=np.atleast_2d(a), **mask)
        return out["v"], out["ix"]

    return call


@every_schedule
@pytest.mark.parametrize(
    ("function", "table"),
    [
        (
            "argmin",
            [
                ([5, 1, 1, 1, 1, 5, 5, 5], 1),
                ([3, nan, 1, 2], 1),
                ([nan, nan, nan], 0),
                ([0.0, -0.0], 0),
                ([-0.0, 0.0], 0),
                ([inf] * 70, 0),
                ([1e-45, 0, -1e-45], 2),
            ],
        ),
        (
            "argmax",
            [
                ([-0.0, 0.0], 0),
                ([nan] * 5, 0),
                ([-inf] * 4, 0),
                (np.isin(np.arange(10_000), [17, 4100, 9999]), 17),
            ],
        ),
        ("nanargmin", [([nan, inf], 1), ([nan] * 69 + [inf], 69)]),
    ],
)
def test_known_answers(schedule, queue, function, table):
    call = reduce_rows(schedule, queue, function)
    for row, index in table:
        row = np.array(row, np.float32)
        assert_same(call(row), ([row[index]], [index]))


@every_schedule
def test_nan_wins_at_every_position(schedule, queue):
    call = reduce_rows(schedule, queue, "argmin")
    for length in range(1, 71):
        a = np.where(np.eye(length), nan, np.arange(length) % 5).astype(np.float32)
        assert_same(call(a)[1], np.arange(length))


@pytest.mark.parametrize("schedule", UNTUNED, ids=repr)  # the tests of the array functions cover the rest
@pytest.mark.parametrize("k", range(len(DTYPES)), ids=lambda k: DTYPES[k].name)
@pytest.mark.only_where(holds=lambda schedule, k: (k // 3 + UNTUNED.index(schedule)) % 3 == 0)
def test_every_dtype(schedule, queue, k):
    # The function, the tie rule and the mask rotate, so that each meets every schedule.
    turn = k + SCHEDULES.index(schedule)
    function, ties, masked = FUNCTIONS[turn % 4], ["first", "last"][turn // 4 % 2], turn % 3 == 0
    call = reduce_rows(schedule, queue, function, ties, masked)
    for shape in [(19, 1), (19, 7), (19, 67), (3, 1100)]:
        a = tricky(DTYPES[k], shape, seed=turn)
        mask = {"mask": tricky(bool, shape, seed=turn + 1)} if masked else {}
        values, indices = call(a, **mask)
        assert values.dtype == a.dtype
        expected = oracle(a, function, ties, **mask)
        assert_same(indices, expected[1])
        assert_same(values, expected[0])


@every_schedule
def test_masked_extreme_does_not_win(schedule, queue):
    call = reduce_rows(schedule, queue, "argmin", masked=True)
    a = np.array([[9, 255, 255], [1, 2, 3]], np.uint8)
    # 256 is true, although its low byte is 0.
    assert_same(call(a, mask=np.array([[0, 256, 1], [0, 0, 0]], np.int32)), ([255, 255], [1, -1]))


@every_schedule
def test_empty_rows_get_no_candidate(schedule, queue):
    knl = schedule(
        "{[i,j]: 0<=i<n and 0<=j<m}",
        "v[i], ix[i] = argmax(j, a[j] + b[i], j)",
        [lp.GlobalArg("a", shape=50), ...],
        assumptions="m<=50",
    )
    out = run(knl, queue, a=np.ones(50, np.float32), b=np.ones(3, np.float32), m=0)
    assert_same(out["v"], [-inf] * 3)
    assert_same(out["ix"], [-1] * 3)


@every_schedule
def test_triangle_starts_with_an_empty_row(schedule, queue):
    knl = schedule(
        "{[i,j]: 0<=i<n and 0<=j<i}", "v[i], ix[i] = argmax(j, a[i,j], j)", [lp.GlobalArg("a", shape="n,n"), ...]
    )
    a = tricky(np.float32, (40, 40))
    a[5:9] = -inf
    out = run(knl, queue, a=a)
    assert_same((out["v"], out["ix"]), oracle(a, "argmax", mask=np.tri(40, k=-1)))


@pytest.mark.either_schedule
@pytest.mark.parametrize(
    ("schedule", "dtype"),
    [*product(UNTUNED, [np.uint8, np.int16, np.uint32, np.int64, np.uint64]), *product(TUNED, [np.uint32])],
    ids=str,
)
@pytest.mark.either_schedule
def test_smallest_index_value_wins_in_any_index_type(schedule, queue, dtype):
    knl = schedule(ROWS, "v[i], ix[i] = nanargmin(j, a[i,j], label[j])")
    label = (np.iinfo(dtype).max - 1 - np.arange(6, dtype=dtype)).astype(dtype)
    out = run(knl, queue, a=np.array([[1, 0, 0, 2, 0, 3], [nan] * 6], np.float32), label=label)
    assert out["ix"].dtype == dtype
    assert_same(out["ix"], np.array([label[4], np.array(-1).astype(dtype)]))


@every_schedule
def test_negative_index_is_a_real_result(schedule, queue):
    knl = schedule("{[j]: 0<=j<m}", "v, ix = argmin(j, a[j], j - 1)")
    out = run(knl, queue, a=np.array([0, 5, 7, 0, 9], np.int32))
    assert (out["v"], out["ix"]) == (0, -1)
