"""The parts of a kernel, run in turn, equal the whole."""

from itertools import pairwise

import loopy as lp
import numpy as np
import pytest
from support import CPU, ON_LOOPY_MAIN, PLAIN, assert_same, run

import argred

A = np.random.default_rng(0).integers(0, 9, (7, 11)).astype(np.float32)
ROWS = ["{[i]: 2<=i<n}", "{[j]: 0<=j<m}", "{[k]: 0<=k<m}"]
TEXT = """
    <> scale = 2*a[0, 0] + 1  {id=scale}
    for i
        <> total = sum(k, a[i, k])  {id=total}
        <> low, <> at = argmin(j, a[i, j] * scale, j)  {id=pick}
        total = total - low  {id=reduce, dep=total}
        out[i - 2] = total + at  {id=store, dep=reduce}
        out[i - 2] = out[i - 2] * scale  {id=again, dep=store}
    end
"""
ARGS = [lp.GlobalArg("a", shape="n, m"), lp.GlobalArg("out", shape="n - 2", is_input=False), ...]
IDS = ["scale", "total", "pick", "reduce", "store", "again"]


def in_turn(queue, parts, **values):
    for part in parts:
        wanted = {arg.name for arg in part.default_entrypoint.args if arg.is_input}
        values |= run(part, queue, **{name: value for name, value in values.items() if name in wanted})
    return values


@pytest.mark.parametrize("form", PLAIN, ids=repr)
@pytest.mark.parametrize("cuts", [[1], [3], [1, 2, 3, 4, 5]], ids=str)
def test_parts_equal_the_whole(queue, form, cuts):
    knl = form(ROWS, TEXT, ARGS, assumptions="n>0 and m>0" if ON_LOOPY_MAIN else "")  # it checks a[0, 0] too
    parts = [argred.extract(knl, IDS[low], IDS[high - 1]) for low, high in pairwise([0, *cuts, len(IDS)])]
    scale = 2 * A[0, 0] + 1
    expected = (A.sum(1) - A.min(1) * scale + A.argmin(1)) * scale
    assert_same(in_turn(queue, parts, a=A)["out"], expected[2:])


def test_crossing_temporary_gets_an_axis_for_each_loop(queue):
    text = "<> d = abs(a[i, j] - 4) {id=gap}\n ix[i] = 1 + argmin(j, d, j) {id=pick}"
    knl = argred.make_kernel("{[i,j]: 0<=i<n and 0<=j<m}", text, outline=False)
    first, second = argred.extract(knl, end="gap"), argred.extract(knl, "pick")
    assert {arg.name for arg in second.default_entrypoint.args} == {"d", "ix", "n", "m"}
    values = in_turn(queue, [first, argred.parallelize(second, CPU)], a=A)
    assert_same(values["d"], abs(A - 4))
    assert_same(values["ix"], 1 + abs(A - 4).argmin(1))


@pytest.mark.parametrize(
    ("text", "arguments", "message"),
    [
        (
            "<> s = 0 {id=zero}\n for i\n s = s + a[i] {id=x, dep=zero}\n out[i] = s {id=y, dep=x}\n end",
            [],
            "'s' may pass .* over 'i'",
        ),
        ("for i\n b[i] = c[i] {id=x, dep=*}\n c[i + 1] = b[i] {id=y, dep=x}\n end", [], "'c' may pass"),
        ("<> m = 3 {id=x}\n out[j] = j {id=y}", [lp.GlobalArg("out", shape=9)], "'m' bounds a loop"),
        (
            "t[i] = 1 {id=x}\n out = t[0] {id=y}",
            [lp.TemporaryVariable("t", shape=9, address_space=lp.AddressSpace.LOCAL)],
            "local memory",
        ),
        ("out[i] = 1 {id=x}", [], "no instruction 'y'. The ids are: x"),
    ],
)
def test_impossible_cut_says_why(text, arguments, message):
    knl = argred.make_kernel(["{[i]: 0<=i<9}", "{[j]: 0<=j<m}"], text, [*arguments, ...])
    with pytest.raises(argred.ArgredError, match=message):
        argred.extract(knl, "y")


def test_ends_in_the_wrong_order_are_refused():
    with pytest.raises(argred.ArgredError, match="'total' runs first"):
        argred.extract(argred.make_kernel(ROWS, TEXT, ARGS), "store", "total")


@pytest.mark.parametrize("form", PLAIN, ids=repr)
@pytest.mark.parametrize("name", ["x_store", "x_call", "x_operand_0"])
def test_users_instruction_is_not_taken_for_its_name(queue, form, name):
    text = f"early[i] = 1 {{id={name}}}\n ix[i] = 1 + argmin(j, a[i, j], j) {{id=x, dep={name}}}"
    out = run(argred.extract(form("{[i,j]: 0<=i<n and 0<=j<m}", text), start="x"), queue, a=A)
    assert out.keys() == {"ix"}
    assert_same(out["ix"], 1 + A.argmin(1))


def test_cut_inside_an_outlined_reduction(queue):
    text = "<> d = abs(a[i, j] - 4) {id=gap}\n ix[i] = argmin(j, d, j) {id=pick}"
    knl = argred.make_kernel("{[i,j]: 0<=i<n and 0<=j<m}", text)
    values = in_turn(queue, [argred.extract(knl, end="gap"), argred.extract(knl, "pick")], a=A)
    assert_same(values["ix"], abs(A - 4).argmin(1))


def test_all_parts_of_a_registered_call_are_taken(queue):
    text = "early[i] = 1 {id=first}\n v[i], ix[i] = low([j]: a[i, j]) {id=x, dep=first}"
    knl = argred.register_callable_kernel(
        lp.make_kernel("{[i,j]: 0<=i<n and 0<=j<m}", text), "low", argred.get_argmin_kernel()
    )
    out = run(argred.extract(knl, start="x"), queue, a=A)
    assert out.keys() == {"v", "ix"}
    assert_same((out["v"], out["ix"]), (A.min(1), A.argmin(1)))
