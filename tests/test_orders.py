"""A user's ordering, as a reduction in their own kernels."""

import pickle

import loopy as lp
import numpy as np
import pytest
from orderings import CLOSER, DIGIT_SUM, ICAMAX, IN_TURN, SMALLER, closeness, comparison, digit_sum
from support import FORMS, PLAIN, SCHEDULES, UNTUNED, assert_same, nan, oracle, ranked, run, tricky

import argred
from argred import ArgredError, Order

ROWS = "{[i,j]: 0<=i<n and 0<=j<m}"


@pytest.mark.parametrize("form", PLAIN, ids=repr)
def test_key_ranks_complex_numbers(queue, form):
    z = np.random.default_rng(0).integers(-3, 4, (9, 70)).astype(np.float32).view(np.complex64)
    knl = form(ROWS, "v[i], ix[i] = argmax(j, by(size(z[i,j])), j)", orders={"size": ICAMAX})
    out, expected = run(knl, queue, z=z), oracle(abs(z.real) + abs(z.imag), "argmax")
    assert_same(out["v"], expected[0])
    assert_same(out["ix"], expected[1])


@pytest.mark.either_schedule
@pytest.mark.parametrize("form", SCHEDULES, ids=repr)
def test_later_key_decides_between_equals(queue, form):
    a, b = tricky(np.float32, (20, 41)), tricky(np.int16, (20, 41), 1)
    knl = form(
        ROWS, "x[i], y[i], ix[i] = argmin(j, by(both(a[i,j], b[i,j])), j)", orders={"both": IN_TURN}, ties="last"
    )
    out = run(knl, queue, a=a, b=b)
    by_b = [[j for _, j in ranked(zip(row, range(41), strict=True), ties="last")] for row in b]
    expected = np.array([order[oracle(row[order])[1]] for row, order in zip(a, by_b, strict=True)])
    assert_same(out["ix"], expected)
    assert_same(out["x"], a[range(20), expected])
    assert_same(out["y"], b[range(20), expected])


@pytest.mark.either_schedule
@pytest.mark.parametrize("form", SCHEDULES, ids=repr)
def test_comparison_is_bound_by_registration(queue, form):
    a = np.random.default_rng(0).integers(0, 360, (12, 53)).astype(np.float32)
    a[3, [7, 30]] = nan
    knl = argred.make_kernel(ROWS, "ix[i] = argmin(j, by(closer(a[i,j], target)), j)", **form.options)
    knl = form.transform(argred.register_callable_kernel(knl, "closer", CLOSER))
    assert_same(run(knl, queue, a=a, target=np.float32(355))["ix"], oracle(closeness(a, 355))[1])


def test_comparison_with_a_loop_under_a_mask_in_two_reductions(queue):
    a, m = np.random.default_rng(0).integers(0, 9999, (9, 40), np.int32), tricky(bool, (9, 40))
    text = """
        low[i] = argmin(j, where(mask[i,j], by(digits(a[i,j]))), j)
        high[i] = argmax(j, by(digits(a[i,j])), j)
    """
    knl = lp.add_dtypes(argred.make_kernel(ROWS, text, orders={"digits": DIGIT_SUM}), {"a": np.int32, "mask": np.int8})
    for unit in (pickle.loads(pickle.dumps(knl)), argred.inline_callees(knl)):
        out = run(unit, queue, a=a, mask=m.view(np.int8))
        assert_same(out["low"], oracle(digit_sum(a), mask=m)[1])
        assert_same(out["high"], oracle(digit_sum(a), "argmax")[1])


@pytest.mark.parametrize("function", ["argmax", "nanargmin"])
def test_comparison_with_equality_and_nan_keeps_the_rules(queue, function):
    a = tricky(np.float64, (30, 9))
    orders = {"by_size": Order(less=comparison("is_less = a <= b"))}
    knl = UNTUNED[-1](ROWS, f"ix[i] = {function}(j, by(by_size(a[i,j])), j)", orders=orders)
    assert_same(run(knl, queue, a=a)["ix"], oracle(a, function)[1])


@pytest.mark.parametrize("form", FORMS[::3], ids=repr)
def test_comparison_takes_complex_numbers(queue, form):
    z = np.random.default_rng(0).integers(-3, 4, (9, 70)).astype(np.float32).view(np.complex64)
    z[2, 5] = complex(1, nan)
    knl = form(ROWS, "ix[i] = argmin(j, by(smaller(z[i,j])), j)", orders={"smaller": SMALLER})
    assert_same(run(knl, queue, z=z)["ix"], oracle(z.real**2 + z.imag**2)[1])


def test_changed_comparison_is_not_served_from_a_cache(queue):
    knl = argred.make_kernel(ROWS, "ix[i] = argmin(j, by(first(a[i,j])), j)")
    for text, expected in [("is_less = a < b", 0), ("is_less = a > b", 2)]:
        bound = argred.register_callable_kernel(knl, "first", comparison(text))
        assert run(bound, queue, a=np.int32([[1, 2, 3]]))["ix"] == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "needs a key"),
        ({"key": "x", "less": CLOSER}, "not both"),
        ({"key": []}, "empty"),
        ({"key": abs}, "in a string"),
        ({"key": "x +"}, "no expression"),
        ({"key": "x, y", "operands": "x, y"}, "list of strings"),
        ({"key": "x - t"}, "uses 't'"),
        ({"key": "1"}, "no operand"),
        ({"key": "norm(x)"}, "calls 'norm'"),
        ({"key": "x", "operands": "x, x"}, "distinct names"),
        ({"less": comparison("is_less = a < b + c")}, "those of another"),
        ({"less": "a < b"}, "Pass a kernel"),
    ],
)
def test_bad_order_is_explained(arguments, message):
    with pytest.raises(ArgredError, match=message):
        Order(**arguments)


def test_bad_use_in_a_kernel_is_explained():
    text = "ix[i] = argmin(j, by(mine(a[i,j])), j) {id=pick}"
    with pytest.raises(ArgredError, match=r"'pick'.*takes 2 operand"):
        argred.make_kernel(ROWS, text, orders={"mine": IN_TURN})
    with pytest.raises(ArgredError, match="orders maps names"):
        argred.make_kernel(ROWS, text, orders={"mine": "abs(x)"})
    knl = lp.add_dtypes(argred.make_kernel(ROWS, text), {"a": np.float32})
    with pytest.raises(ArgredError, match=r"'pick'.*'mine' is unknown"):
        argred.generate_code(knl)
    with pytest.raises(ArgredError, match=r"'pick'.*elements of 2 operand"):
        argred.register_callable_kernel(knl, "mine", CLOSER)
    with pytest.raises(ArgredError, match=r"argred\.rewrite first"):
        argred.register_callable_kernel(lp.make_kernel(ROWS, text, lang_version=(2018, 2)), "mine", SMALLER)
