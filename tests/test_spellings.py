"""Every way to write an arg-reduction, and every place where one can stand."""

import loopy as lp
import numpy as np
import pytest
from pyopencl.array import to_device
from support import FORMS, FUNCTIONS, PLAIN, SCHEDULES, assert_same, inf, oracle, run

import argred

pytestmark = pytest.mark.either_schedule
ROWS = "{[i,j]: 0<=i<n and 0<=j<m}"
SIZE = lp.ValueArg("size", np.int32)
every_form = pytest.mark.parametrize("form", FORMS, ids=repr)
every_schedule = pytest.mark.parametrize("schedule", SCHEDULES, ids=repr)


def ties(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 4, shape).astype(np.float32)


@every_schedule
def test_index_alone(schedule, queue):
    a = ties(5, 37)
    assert_same(run(schedule(ROWS, "ix[i] = argmax(j, a[i,j], j)"), queue, a=a)["ix"], a.argmax(1))


@every_schedule
def test_index_as_subscript(schedule, queue):
    a, b = ties(5, 37), np.arange(37.0) ** 2
    out = run(schedule(ROWS, "out[i] = 1 + b[argmin(j, a[i,j], j)]"), queue, a=a, b=b)
    assert_same(out["out"], 1 + b[a.argmin(1)])


@every_form
def test_index_on_the_left_and_in_a_predicate(form, queue):
    knl = form(
        "{[i,j,k]: 0<=i<n and 0<=j,k<m}",
        """
        if argmax(k, a[i,k], k) > 0
            hot[i, argmin(j, a[i,j], j)] = 1
        end
        """,
        [lp.GlobalArg("hot", np.int32, shape="n,m", is_input=True), ...],
    )
    a = ties(20, 5)
    expected = np.eye(5, dtype=np.int32)[a.argmin(1)] * (a.argmax(1) > 0)[:, None]
    assert_same(run(knl, queue, a=a, hot=np.zeros((20, 5), np.int32))["hot"], expected)


@every_form
@pytest.mark.parametrize(("order", "tie"), [("i,j", "last"), ("j,i", "first")])
def test_several_indices_compare_left_to_right(form, queue, order, tie):
    knl = lp.prioritize_loops(lp.make_kernel(ROWS, "v, r, c = reduce(argmin, (i,j), a[i,j], i, j)"), order)
    knl = form.rewrite(knl, ties=tie)
    a = ties(9, 70)
    a[0] = a[-1] = a[:, 0] = a[:, -1] = 3
    out = run(knl, queue, a=a)
    assert (out["r"], out["c"]) == divmod(int(oracle(a.ravel(), ties=tie)[1]), 70)


@every_schedule
def test_mask_guards_the_read(schedule, queue):
    knl = schedule(
        ROWS, "ix[i] = argmin(j, where(at[i,j] < size, a[at[i,j]]), j)", [lp.GlobalArg("a", shape="size"), SIZE, ...]
    )
    a, at = ties(9), np.random.default_rng(1).integers(0, 18, (6, 40))
    expected = oracle(a[at % 9], mask=at < 9)[1]
    at[at >= 9] = 2**45  # reading there would end the process
    assert_same(run(knl, queue, a=a, at=at)["ix"], expected)


@every_form
def test_affine_mask_satisfies_the_bounds_check(form, queue):
    knl = form("{[j]: 0<=j<m}", "ix = argmax(j, where(j > 0, a[j] - a[j-1]), j)", [lp.GlobalArg("a", shape="m"), ...])
    a = ties(50)
    assert run(knl, queue, a=a)["ix"] == np.diff(a).argmax() + 1


@every_schedule
def test_infinity_in_the_operand(schedule, queue):
    a, mask = ties(4, 20), ties(4, 20, seed=1) > 2
    out = run(schedule(ROWS, "v[i], ix[i] = argmin(j, (a[i,j] if mask[i,j] else inf), j)"), queue, a=a, mask=mask)
    assert_same((out["v"], out["ix"]), oracle(np.where(mask, a, np.float32(inf))))


@every_schedule
@pytest.mark.parametrize(
    ("domain", "points"),
    [("2<=j<6", range(2, 6)), ("-3<=j<44", range(-3, 44)), ("1<=j<45 and j mod 3 = 1", range(1, 45, 3))],
)
def test_range_starts_anywhere_and_has_a_stride(schedule, queue, domain, points):
    knl = schedule(f"{{[j]: {domain}}}", "v, ix = argmin(j, a[j+3], j)", [lp.GlobalArg("a", shape=50), ...])
    a = ties(50) + 1
    a[np.setdiff1d(np.arange(50), np.array(points) + 3)] = 0
    assert run(knl, queue, a=a)["ix"] == min(points, key=lambda j: a[j + 3])


@every_form
def test_csr_rows(form, queue):
    knl = form(
        ["{[i]: 0<=i<n}", "{[j]: start<=j<stop}"],
        """
        <> start = offsets[i]
        <> stop = offsets[i+1]
        v[i], ix[i] = argmin(j, a[j], j)
        """,
        [lp.GlobalArg("a", shape="size"), SIZE, lp.GlobalArg("v,ix", shape="n"), ...],
    )
    offsets, a = np.array([0, 0, 3, 3, 90, 91, 300, 300], np.int32), ties(300)
    out = run(knl, queue, a=a, offsets=offsets)
    inside = (offsets[:-1, None] <= np.arange(300)) & (np.arange(300) < offsets[1:, None])
    assert_same((out["v"], out["ix"]), oracle(np.tile(a, (7, 1)), mask=inside))


@every_form
def test_several_in_one_kernel(form, queue):
    knl = form(
        ROWS,
        """
        <> low, lo[i] = argmin(j, a[i,j], j)
        hi[i] = argmax(j, a[i,j], j)
        second[i] = argmin(j, where(a[i,j] > low, a[i,j]), j)
        """,
    )
    a = ties(7, 33)
    out = run(knl, queue, a=a)
    assert_same((out["lo"], out["hi"]), (a.argmin(1), a.argmax(1)))
    assert_same(out["second"], oracle(a, mask=a > a.min(1, keepdims=True))[1])


@every_schedule
def test_around_a_sum_with_equal_centres(schedule, queue):
    knl = schedule("{[i,j,k]: 0<=i<n and 0<=j<m and 0<=k<d}", "label[i] = argmin(j, sum(k, (x[i,k] - c[j,k])**2), j)")
    x, c = ties(200, 3), ties(21, 3, seed=1)
    c[7] = c[2]
    assert_same(run(knl, queue, x=x, c=c)["label"], ((x[:, None] - c) ** 2).sum(-1).argmin(1))


@every_form
def test_inside_a_sum(form, queue):
    a = ties(6, 19)
    assert run(form(ROWS, "total = sum(i, argmin(j, a[i,j], j))"), queue, a=a)["total"] == a.argmin(1).sum()


@pytest.mark.parametrize("form", PLAIN, ids=repr)
@pytest.mark.parametrize(
    "text",
    [
        "total = reduce(sum, i, argmin(j, a[i,j], j))",
        "total = simul_reduce(sum, [i], reduce(argmin, j, a[i,j], j))",
        "total = sum(i, (argmin(j, a[i,j], j)))",
        "total = sum ( (i) , ( ( +argmin (j, a[i,j], j) ) ) , )",
        "total = sum(i,  # of (the rows\n (argmin(j, a[i,j], j))\n )",
        ["total = sum(i,", "(argmin(j, a[i,j], j)))"],
        "best(p) := (argmin(j, a[p,j], j))\n other(p) := best(p)\n total = sum(i, other$tag(i))",
    ],
)
def test_whole_operand_of_a_sum_in_any_spelling(form, queue, text):
    a = ties(6, 19)
    knl = form(ROWS, instructions=text, kernel_data=[lp.GlobalArg("a", shape="n,m"), ...])
    assert run(knl, queue, a=a)["total"] == a.argmin(1).sum()


@pytest.mark.parametrize("function", FUNCTIONS)
def test_whole_operand_of_every_scalar_reduction(queue, function):
    outer = {"sum": np.sum, "product": np.prod, "min": np.min, "max": np.max, "any": np.any, "all": np.all}
    text = [
        f"{name}_of[k] = reduce({name}, i{name}, ({function}(j{name}, a[k,i{name},j{name}], j{name})))"
        for name in outer
    ]
    loops = [f"{{[i{name},j{name}]: 0<=i{name}<3 and 0<=j{name}<4}}" for name in outer]
    a = ties(60, 3, 4)
    a[::3, :, 1] = np.nan
    out = run(argred.make_kernel([*loops, "{[k]: 0<=k<60}"], text), queue, a=a)
    for name, reduce in outer.items():
        assert_same(out[f"{name}_of"], reduce(getattr(np, function)(a, 2), 1))


@pytest.mark.parametrize("form", PLAIN, ids=repr)
def test_whole_operands_inside_each_other(form, queue):
    text = "out = max(i, (argmin(j, reduce(sum, k, (nanargmax(l, a[i,j,k,l], l))), j)))"
    a = ties(2, 9, 3, 5)
    out = run(form("{[i,j,k,l]: 0<=i<2 and 0<=j<9 and 0<=k<3 and 0<=l<5}", text), queue, a=a)
    assert out["out"] == a.argmax(3).sum(2).argmin(1).max()


@every_form
@pytest.mark.parametrize(
    "text",
    [
        "v, ix = argmin(i, max(j, a[i,j]), i)",
        "v, ix = argmin(i, a[i, argmax(j, a[i,j], j)], i)",
        "for i\n <> top, <> at = argmax(j, a[i,j], j)\n end\n v, ix = argmin(i, top, i)",
    ],
)
def test_minimax(form, queue, text):
    a = np.random.default_rng(0).integers(0, 30, (40, 5)).astype(np.int32)
    out = run(form(ROWS, text, [lp.GlobalArg("a", shape="n,m"), ...]), queue, a=a)
    assert (out["v"], out["ix"]) == (a.max(1).min(), a.max(1).argmin())


@every_form
@pytest.mark.parametrize(
    "text",
    [
        "ix[i] = -7 {id=fill}\n ix[i] = argmin(j, a[row[i], j], j) {if=row[i] < 3, dep=fill}",
        "ix[i] = argmin(j, a[row[i], j], j) if row[i] < 3 else -7",
        "ix[i] = -7 if abs(row[i]) > 2 else argmin(j, a[row[i], j], j)",
    ],
)
def test_operand_is_not_read_under_a_false_predicate(form, queue, text):
    knl = form(ROWS, text, [lp.GlobalArg("a", shape="3,m"), ...])
    a = ties(3, 40)
    out = run(knl, queue, a=a, row=np.array([2, 2**45, 0, 2**45]))
    assert_same(out["ix"], [a[2].argmin(), -7, a[0].argmin(), -7])


@every_form
def test_inside_a_substitution_rule(form, queue):
    knl = form(ROWS, "dist(p, q) := abs(a[p,q] - 2)\n best(p) := argmin(j, dist(p, j), j)\n ix[i] = 2*best(i)")
    a = ties(5, 23)
    assert_same(run(knl, queue, a=a)["ix"], 2 * abs(a - 2).argmin(1))


@every_form
def test_rule_as_the_operand(form, queue):
    a = ties(5, 23)
    knl = form(ROWS, "dist(p, q) := abs(a[p,q] - 2)\n ix[i] = argmin(j, dist(i, j), j)")
    assert_same(run(knl, queue, a=a)["ix"], abs(a - 2).argmin(1))


@every_form
def test_operand_from_earlier_instructions(form, queue):
    knl = form(
        "{[i,j,k]: 0<=i<n and 0<=j<m and 0<=k<3}",
        """
        for i
            <> shift = b[i]
            for j
                <float32> total = 0 {id=zero}
                for k
                    <> part[k] = a[i,j] - shift*k
                    total = total + part[k]*part[k] {id=add, dep=zero}
                end
            end
            v[i], ix[i] = argmin(j, total, j) {dep=add}
        end
        """,
    )
    a, b = ties(6, 41), ties(6, seed=2)
    out = run(knl, queue, a=a, b=b)
    assert_same((out["v"], out["ix"]), oracle(sum((a - b[:, None] * k) ** 2 for k in range(3))))


@every_form
def test_loop_with_another_output(form, queue):
    knl = form(ROWS, "<> d = abs(a[i,j] - 2)\n dist[i,j] = d\n ix[i] = argmin(j, d, j)")
    a = ties(5, 23)
    out = run(knl, queue, a=a)
    assert_same(out["dist"], abs(a - 2))
    assert_same(out["ix"], abs(a - 2).argmin(1))


@every_form
def test_array_without_a_shape(form, queue):
    knl = form(ROWS, "ix[i] = argmin(j, a[m*i + j], j)", [lp.GlobalArg("a", shape=None), ...])
    a = ties(5, 23)
    assert_same(run(knl, queue, a=a.ravel(), n=5, m=23)["ix"], a.argmin(1))


@pytest.mark.parametrize("as_scan", [False, True])
def test_running_argmax(queue, as_scan):
    knl = argred.make_kernel(
        "{[i,j]: 0<=i<n and 0<=j<=i}",
        "v[i], ix[i] = argmax(j, a[j], j)",
        assumptions="n>0",
        silenced_warnings="unused_inames",
    )
    if as_scan:
        knl = lp.realize_reduction(lp.add_and_infer_dtypes(knl, {"a": np.int32}), force_scan=True)
    assert_same(run(knl, queue, a=np.array([1, 3, 3, 2, 3], np.int32))["ix"], [0, 1, 1, 1, 1])


@pytest.mark.parametrize("outline", [True, False])
def test_inside_a_callee_and_with_several_entrypoints(queue, outline):
    row = lp.make_function("{[j]: 0<=j<9}", "at = argmin(j, x[j], j)", name="row_min")
    rows = lp.make_kernel("{[i,k]: 0<=i<4 and 0<=k<9}", "[]: ix[i] = row_min([k]: a[i,k])", name="rows")
    flat = lp.make_kernel("{[j]: 0<=j<m}", "v, ix = argmax(j, b[j], j)", name="flat")
    rows, flat = lp.add_dtypes(rows, {"a": np.float32}), lp.add_dtypes(flat, {"b": np.float32})
    unit = argred.rewrite(lp.merge([rows, row, flat]), outline=outline)
    a = ties(4, 9)
    assert_same(run(unit, queue, entrypoint="rows", a=a)["ix"], a.argmin(1))
    assert run(unit, queue, entrypoint="flat", b=a[1])["ix"] == a[1].argmax()


@every_form
def test_64_bit_indices(form, queue):
    knl = form("{[j]: start<=j<start+40}", "v, ix = argmin(j, a[j-start], j)", index_dtype=np.int64)
    a = ties(40)
    assert run(knl, queue, a=a, start=2**40)["ix"] == 2**40 + a.argmin()


@every_form
def test_float16_is_computed_in_float32(form, queue):
    knl = form("{[j]: 0<=j<m}", "v, ix = argmax(j, abs(a[j]*b[j]), j)")
    a, b = np.array([300, 400, -500] * 7, np.float16), np.array([300, 400, 500] * 7, np.float16)
    out = run(knl, queue, a=a, b=b)
    assert (out["v"], out["ix"]) == (250_000, 2)


@pytest.mark.parametrize("form", [form for form in FORMS if "target" not in form.options], ids=repr)
def test_offsets_and_other_layouts(form, queue):
    knl = form(
        ROWS,
        "ix[i] = argmin(j, a[i,j] + b[j], j)",
        [lp.GlobalArg("a", shape="n,m", order="F"), ...],
        default_offset=lp.auto,
    )
    a, b = np.asfortranarray(ties(21, 40)), ties(43, seed=1)
    out = run(knl, queue, a=a, b=to_device(queue, b)[3:])
    assert_same(out["ix"], (a + b[3:]).argmin(1))
