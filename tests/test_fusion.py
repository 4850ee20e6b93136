"""Units that were rewritten apart are fused or merged."""

import loopy as lp
import numpy as np
import pytest
from support import CPU, PLAIN, assert_same, oracle, run

import argred

ROWS = "{[i,j]: 0<=i<n and 0<=j<m}"
A = np.random.default_rng(0).integers(0, 9, (5, 13)).astype(np.float32)
every_form = pytest.mark.parametrize("form", PLAIN, ids=repr)
#: An operand, the rule for ties, and the operand's values.
VARIANTS = [
    ("a[i,j]", "first", A),
    ("-a[i,j]", "first", -A),
    ("a[i,j]", "last", A),
    ("abs(a[i,j] - 4)", "first", abs(A - 4)),
]
STAGES = {"declared": lambda k: k, "inferred": lp.infer_unknown_types, "inlined": argred.inline_callees}


def typed(t_unit, dtype=np.float32):
    return lp.add_dtypes(t_unit, {"a": dtype})


def variants(form):
    return [
        typed(form(ROWS, f"ix{k}[i] = argmin(j, {operand}, j)", name=f"variant{k}", ties=ties))
        for k, (operand, ties, _) in enumerate(VARIANTS)
    ]


def check_variant(k, out):
    _, ties, values = VARIANTS[k]
    assert_same(out[f"ix{k}"], oracle(values, ties=ties)[1])


def test_two_units_keep_their_own_operands(queue):
    low, high = (
        argred.make_kernel(ROWS, f"{x}[i] = argmin(j, {sign}a[i,j], j)") for x, sign in [("lo", ""), ("hi", "-")]
    )
    out = run(lp.fuse_kernels([low, high]), queue, a=np.float32([[3, 1, 2]]))
    assert_same((out["lo"], out["hi"]), ([1], [0]))


@every_form
@pytest.mark.parametrize("stage", STAGES)
def test_many_units_are_fused(queue, form, stage):
    out = run(lp.fuse_kernels([STAGES[stage](k) for k in variants(form)]), queue, a=A)
    for k in range(len(VARIANTS)):
        check_variant(k, out)


@every_form
@pytest.mark.parametrize("stage", STAGES)
def test_many_units_are_merged(queue, form, stage):
    merged = lp.merge([STAGES[stage](k) for k in variants(form)])
    for k in range(len(VARIANTS)):
        check_variant(k, run(merged, queue, entrypoint=f"variant{k}", a=A))


def test_fused_unit_is_outlined_and_parallelized(queue):
    fused = lp.fuse_kernels(variants(PLAIN[0])[:2])
    assert argred.generate_code(fused).count("argred_argmin_0(") == 3
    out = run(argred.parallelize(fused, CPU), queue, a=A)
    check_variant(0, out)
    check_variant(1, out)


def test_fused_units_keep_their_own_ranges(queue):
    def window(name, start, stop):
        text = f"<> start = {start}\n <> stop = {stop}\n {name}[i] = argmin(j, a[i,j], j)"
        return argred.make_kernel(["{[i]: 0<=i<n}", "{[j]: start<=j<stop}"], text, [array, ...])

    array = lp.GlobalArg("a", np.float32, ("n", 13))
    heads = [
        argred.make_kernel(
            f"{{[i,j]: 0<=i<n and 0<=j<{x}}}",
            f"head_{x}[i] = argmin(j, a[i,j], j)",
            [array, ...],
            assumptions=f"{x}<=13",
        )
        for x in "pq"
    ]
    out = run(lp.fuse_kernels([window("early", 1, "i + 3"), window("late", "7 + i", 13), *heads]), queue, a=A, p=4, q=0)
    row, column = np.indices(A.shape)
    masks = {
        "early": (column >= 1) & (column < row + 3),
        "late": column >= 7 + row,
        "head_p": column < 4,
        "head_q": False,
    }
    for name, mask in masks.items():
        assert_same(out[name], oracle(A, mask=mask)[1])


def test_fused_unit_uses_the_result_of_another(queue):
    args = [
        lp.GlobalArg("a", np.float32, "n,m"),
        lp.GlobalArg("first", np.int32, "n", is_input=False, is_output=True),
        ...,
    ]
    best = argred.make_kernel(ROWS, "first[i] = argmin(j, a[i,j], j)", args)
    runner_up = argred.make_kernel(ROWS, "second[i] = 0 + argmin(j, where(j != first[i], a[i,j]), j)", args)
    out = run(lp.fuse_kernels([best, runner_up], data_flow=[("first", 0, 1)]), queue, a=A)
    assert_same(out["second"], np.argsort(A, kind="stable")[:, 1])


def test_unit_without_a_reduction_may_come_first(queue):
    """The fused unit takes its target from the first."""
    plain = lp.make_kernel("{[i]: 0<=i<n}", "twice[i] = 2*i")
    fused = lp.fuse_kernels([plain, variants(PLAIN[0])[1]])
    check_variant(1, run(fused, queue, a=A))
    assert_same(run(fused, queue, a=A[:, :0].copy())["ix1"], [-1] * 5)
    fused = lp.fuse_kernels([plain, variants(PLAIN[1])[1]])
    with pytest.raises(argred.ArgredError, match=r"argred\.rewrite once more"):
        run(fused, queue, a=A)
    check_variant(1, run(argred.rewrite(fused), queue, a=A))


@pytest.mark.parametrize(
    ("transform", "index_dtypes"),
    [(lambda k: argred.parallelize(k, CPU), [np.int32] * 2), (lambda k: k, [np.int32, np.int64])],
    ids=["parallelized", "index_dtypes"],
)
def test_units_of_different_types_are_merged(queue, transform, index_dtypes):
    dtypes, text = {"single": np.float32, "double_": np.float64}, "ix[i] = argmin(j, abs(a[i,j] - 4), j)"
    units = [
        transform(typed(argred.make_kernel(ROWS, text, name=name, index_dtype=index_dtype), dtype))
        for (name, dtype), index_dtype in zip(dtypes.items(), index_dtypes, strict=True)
    ]
    merged = lp.merge(units)
    for name, dtype in dtypes.items():
        assert_same(run(merged, queue, entrypoint=name, a=A.astype(dtype))["ix"], abs(A - 4).argmin(1))


@every_form
def test_orders_of_one_name_are_kept_apart(queue, form):
    keys = {"abs(x - 4)": abs(A - 4), "-x*x": -A * A, "x*(x - 5)": A * (A - 5)}
    units = [
        typed(form(ROWS, f"v{k}[i], ix{k}[i] = argmin(j, by(size(a[i,j])), j)", orders={"size": argred.Order(key)}))
        for k, key in enumerate(keys)
    ]
    out = run(lp.fuse_kernels(units), queue, a=A)
    for k, values in enumerate(keys.values()):
        assert_same((out[f"v{k}"], out[f"ix{k}"]), oracle(values))


def test_rewritten_callee_is_merged_into_a_plain_unit(queue):
    row = argred.rewrite(lp.make_function("{[j]: 0<=j<13}", "at = argmin(j, abs(x[j]), j)", name="row_min"))
    text = "[]: ix[i] = row_min([k]: a[i,k])\n []: iy[i] = row_min([l]: b[i,l])"
    caller = lp.make_kernel("{[i,k,l]: 0<=i<5 and 0<=k,l<13}", text)
    merged = lp.merge([lp.add_dtypes(caller, {"a": np.float32, "b": np.float64}), row])
    assert "argred_argmin(" in lp.generate_code_v2(merged).device_code()
    out = run(merged, queue, a=A, b=np.float64(9 - A))
    assert_same((out["ix"], out["iy"]), (A.argmin(1), A.argmax(1)))


def calling(k, callee):
    caller = lp.make_kernel(ROWS, f"v{k}[i], ix{k}[i] = best([j]: a[i,j])")
    return typed(argred.register_callable_kernel(caller, "best", callee))


@pytest.mark.parametrize("stage", ["declared", "inferred"])
def test_registered_callees_of_one_name_are_kept_apart_or_refused(queue, stage):
    callees = [argred.get_argmin_kernel(), argred.get_argmax_kernel(), argred.get_argmin_kernel(ties="last")]
    units = [STAGES[stage](calling(k, callee)) for k, callee in enumerate(callees)]
    out = run(lp.fuse_kernels(units[:2]), queue, a=A)
    check_variant(0, out)
    check_variant(1, out)
    for consume in [argred.generate_code, argred.inline_callees]:
        with pytest.raises(argred.ArgredError, match=r"'best' .* under different names"):
            consume(lp.fuse_kernels(units))


def test_registered_callee_is_renamed(queue):
    renamed = lp.rename_callable(calling(0, argred.get_argmin_kernel()), "best", "lowest")
    assert "void lowest(" in argred.generate_code(renamed)
    check_variant(0, run(renamed, queue, a=A))
