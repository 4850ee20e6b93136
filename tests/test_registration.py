"""register_callable_kernel, with argred's callees and the user's."""

import loopy as lp
import numpy as np
import pytest
from support import CPU, assert_same, nan, oracle, run, tricky

import argred


def caller():
    return lp.make_kernel("{[i]:0<=i<10}", "min_val, min_index = custom_argmin([i]:b[i])")


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_the_founding_program(queue, dtype):
    knl = argred.register_callable_kernel(caller(), "custom_argmin", argred.get_argmin_kernel(10))
    out = run(knl, queue, b=np.array([5, 1, 1, 1, 1, 5, 5, 5, 9, 2], dtype) + 2**40 * (dtype == np.int64))
    assert_same(out["min_index"], [1])
    assert out["min_val"].dtype == dtype
    assert_same(out["min_val"], [1 + 2**40 * (dtype == np.int64)])


@pytest.mark.parametrize("tuned", [False, True])
def test_callee_of_any_length_inside_a_loop(queue, tuned):
    knl = lp.make_kernel("{[i,j]: 0<=i<n and 0<=j<m}", "v[i], ix[i] = top([j]: a[i,j])")
    knl = argred.register_callable_kernel(knl, "top", argred.get_argmax_kernel(ties="last"))
    knl = argred.parallelize(knl, CPU) if tuned else lp.split_iname(knl, "i", 4, inner_tag="l.0", outer_tag="g.0")
    a = tricky(np.float32, (11, 37))
    out = run(knl, queue, a=a)
    assert_same((out["v"], out["ix"]), oracle(a, "argmax", "last"))


def test_users_callee_inside_a_loop(queue):
    spread = lp.make_function(
        "{[k,l]: 0<=k,l<size}",
        """
        <> low, <> first = nanargmin(k, x[k], k)
        <> high, <> last = nanargmax(l, x[l], l)
        width = scale*(high - low)
        gap = last - first
        """,
        [lp.GlobalArg("x", shape="size"), lp.ValueArg("scale"), lp.GlobalArg("width,gap", shape=()), ...],
        name="spread",
    )
    knl = lp.make_kernel("{[i,j]: 0<=i<n and 0<=j<4}", "w[i], g[i] = spread([j]: a[i,j], i + 1)")
    knl = argred.register_callable_kernel(knl, "spread", spread)
    out = run(lp.add_dtypes(knl, {"a": np.float64}), queue, a=np.array([[3, nan, 7, 1], [0, 0, 5, 5]]))
    assert_same((out["w"], out["g"]), ([6, 10], [-1, 2]))


def test_guard_holds_when_the_call_is_inlined(queue):
    knl = lp.make_kernel(
        "{[i,j]: 0<=i<3 and 0<=j<5}",
        "v[i], ix[i] = low([j]: a[i,j]) {if=i != 1}",
        [lp.GlobalArg("v", np.float32, 3, is_input=True), lp.GlobalArg("ix", np.int32, 3, is_input=True), ...],
    )
    knl = argred.register_callable_kernel(knl, "low", argred.get_argmin_kernel(5))
    knl = argred.inline_callees(lp.add_dtypes(knl, {"a": np.float32}))
    a = 1 - np.eye(3, 5, 2, dtype=np.float32)
    assert_same(run(knl, queue, a=a, v=np.zeros(3, np.float32), ix=np.full(3, -7, np.int32))["ix"], [2, -7, 4])


@pytest.mark.parametrize(
    ("text", "callee", "message"),
    [
        ("v, ix = f([i]: b[i])", 2, r"shape \(2\), but .* has shape \(10\)\. Make the callee"),
        ("v, ix = f([i]: b[i], [i]: c[i])", 10, r"2 argument\(s\) .* Write f\("),
        ("v, ix = f(b[3])", 10, "do not fit"),
        ("v = f([i]: b[i])", 10, r"2 output\(s\).* Assign to \(value, index\)"),
        ("v = 1 + f([i]: b[i])", 10, "inside an expression. Assign it first"),
    ],
)
def test_call_that_does_not_fit(text, callee, message):
    knl, before = (lp.make_kernel("{[i]: 0<=i<10}", text + " {id=here}") for _ in range(2))
    with pytest.raises(argred.ArgredError, match=f"instruction 'here': .*{message}"):
        argred.register_callable_kernel(knl, "f", argred.get_argmin_kernel(callee))
    assert knl == before


@pytest.mark.parametrize("name", ["b", "sin", "argmin", "loopy_kernel", "float", "custom_argmin"])
def test_name_that_is_taken(name):
    knl = argred.register_callable_kernel(caller(), "custom_argmin", argred.get_argmin_kernel(10))
    with pytest.raises(argred.ArgredError, match=f"'{name}' is taken by .* Choose another"):
        argred.register_callable_kernel(knl, name, argred.get_argmin_kernel(10))


@pytest.mark.parametrize("name", ["", "2fast", "a b", "naïve", None])
def test_name_that_is_no_identifier(name):
    with pytest.raises(argred.ArgredError, match="no identifier"):
        argred.register_callable_kernel(caller(), name, argred.get_argmin_kernel(10))


@pytest.mark.parametrize("n", [-1, 2.5, True, "n"])
def test_length_that_is_no_count(n):
    with pytest.raises(argred.ArgredError, match="whole number"):
        argred.get_argmin_kernel(n)


def test_callee_that_is_no_kernel():
    with pytest.raises(argred.ArgredError, match="the callee is a function"):
        argred.register_callable_kernel(caller(), "custom_argmin", argred.get_argmin_kernel)
