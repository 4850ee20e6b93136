"""loopy's transforms, caches and tools on a rewritten unit."""

import pickle

import loopy as lp
import numpy as np
import pytest
from loopy.library.reduction import ArgExtOp, _ArgExtremumReductionOperation
from loopy.symbolic import Reduction
from loopy.tools import LoopyKeyBuilder
from support import CPU, ON_LOOPY_MAIN, PLAIN, assert_same, oracle, output_of, run, tricky

import argred
from argred.compat.callees import kernels_of
from argred.ir.expressions import expressions_of, nodes
from argred.passes.creation import uses_argred

ROWS = "{[i,j]: 0<=i<n and 0<=j<m}"
TEXT = "v[i], ix[i] = argmin(j, a[i,j], j)"
every_form = pytest.mark.parametrize("form", PLAIN, ids=repr)


def check(t_unit, queue, shape=(12, 37), dtype=np.float32):
    a = tricky(dtype, shape)
    out = run(t_unit, queue, a=a)
    assert_same((out["v"], out["ix"]), oracle(a))


def typed(t_unit):
    return lp.add_dtypes(t_unit, {"a": np.float32})


@every_form
def test_nothing_of_loopys_argmin_is_left_at_any_stage(form):
    t_unit = typed(form(ROWS, TEXT))
    for stage in [lambda k: k, lp.infer_unknown_types, lp.preprocess_kernel, lp.linearize]:
        t_unit = stage(t_unit)
        assert not any(isinstance(key, ArgExtOp) for key in t_unit.callables_table)
        reductions = [
            r for k in kernels_of(t_unit) for i in k.instructions for r in nodes(expressions_of(i), Reduction)
        ]
        assert not any(isinstance(r.operation, _ArgExtremumReductionOperation) for r in reductions)
    assert len(kernels_of(t_unit)) == 2
    source = lp.generate_code_v2(t_unit).device_code()
    assert "loopy_argmin" not in source
    assert "argred_argmin" in source


@every_form
def test_one_untyped_kernel_serves_several_types(form, queue):
    executor = form(ROWS, TEXT).executor(queue.context)
    for dtype in [np.float32, np.int64]:
        a = tricky(dtype, (5, 9))
        _, (indices, values) = executor(queue, a=a)
        assert values.dtype == dtype
        assert_same(values, oracle(a)[0])
        assert_same(indices, oracle(a)[1])


@every_form
@pytest.mark.parametrize("tag", ["l.0", "unr", "ilp", "vec"])
def test_outer_loop_is_split_and_tagged(form, queue, tag):
    t_unit = typed(form(ROWS, TEXT, silenced_warnings=["v1_scheduler_fallback", "vectorize_failed"]))
    t_unit = lp.tag_inames(lp.split_iname(t_unit, "i", 4), {"i_outer": "g.0", "i_inner": tag})
    check(t_unit, queue, (14, 37))


def in_tiles(t_unit):
    t_unit = lp.split_iname(lp.split_iname(t_unit, "i", 4, outer_tag="g.0", inner_tag="l.0"), "j", 4)
    tag = "l.auto" if uses_argred(t_unit) else None  # l.auto fails on loopy's own argmin
    t_unit = lp.add_prefetch(t_unit, "a", ["i_inner", "j_inner"], fetch_outer_inames="i_outer,j_outer", default_tag=tag)
    return t_unit if tag else lp.tag_inames(t_unit, {"a_dim_1": "l.0"})


ON_THE_REDUCTION = {
    "split": lambda k: lp.prioritize_loops(lp.split_iname(k, "j", 5), "j_inner,j_outer"),
    "slabs": lambda k: lp.split_iname(k, "j", 4, inner_tag="unr", slabs=(0, 1)),
    "local": lambda k: lp.tag_inames(lp.fix_parameters(k, m=37), {"j": "l.0", "i": "g.0"}),
    "tiles": in_tiles,
    "renamed": lambda k: lp.rename_iname(k, "j", "column"),
}


@pytest.mark.parametrize("name", ON_THE_REDUCTION)
@pytest.mark.parametrize("rewrite_first", [True, False])
def test_reduction_loop_is_transformed_before_or_after_the_rewrite(queue, name, rewrite_first):
    t_unit, transform = typed(lp.make_kernel(ROWS, TEXT)), ON_THE_REDUCTION[name]
    check(
        transform(argred.rewrite(t_unit, outline=False)) if rewrite_first else argred.rewrite(transform(t_unit)), queue
    )


@pytest.mark.parametrize("split", [argred.split_reduction_inward, argred.split_reduction_outward])
@pytest.mark.parametrize("tag", [None, "ilp"])
def test_reduction_is_split_in_two(queue, split, tag):
    t_unit = argred.make_kernel(ROWS, TEXT, outline=False, silenced_warnings=["v1_scheduler_fallback"])
    t_unit = lp.split_iname(t_unit, "j", 4, inner_tag=tag)
    check(split(t_unit, "j_outer" if split is argred.split_reduction_inward else "j_inner"), queue)


@every_form
def test_rewrite_is_idempotent_and_the_result_pickles(form, queue):
    t_unit = form(ROWS, TEXT)
    assert type(t_unit) is lp.TranslationUnit
    assert argred.rewrite(t_unit) == argred.rewrite(t_unit, ties="last", outline=False) == t_unit
    copy = pickle.loads(pickle.dumps(t_unit))
    assert copy == t_unit
    check(copy, queue)


def test_pickled_unit_runs_its_deferred_passes_in_a_new_process(tmp_path):
    text, orders = "ix[i] = argmin(j, by(size(a[i,j])), j)", {"size": argred.Order("abs(x - 3)")}
    units = [form(ROWS, text, orders=orders) for form in PLAIN]
    units.append(argred.parallelize(units[0], CPU))
    (tmp_path / "units").write_bytes(pickle.dumps(units))
    program = """
import pickle, sys, loopy as lp, numpy as np
units = pickle.loads(open(sys.argv[1], "rb").read())
from loopy.tools import LoopyKeyBuilder
from argred.runtime.devices import default_queue
from support import ON_LOOPY_MAIN, run
queue = default_queue()
for unit in units:
    fresh = unit.with_kernel(unit.default_entrypoint.copy())  # a pickle holds its own key
    print(LoopyKeyBuilder()(fresh), *run(unit, queue, a=np.array([[9, 4, 0], [1, 7, 3]], np.int32))["ix"])
"""
    assert output_of("-c", program, tmp_path / "units").splitlines() == [f"{LoopyKeyBuilder()(u)} 1 2" for u in units]


def test_kernel_without_an_arg_reduction_is_loopys_own():
    arguments = ROWS, "out[i] = sum(j, a[i,j]) + max(j, a[i,j])"
    ours, theirs = argred.make_kernel(*arguments), lp.make_kernel(*arguments)
    assert ours == theirs
    assert type(ours.target) is type(theirs.target)


def test_disk_cache_serves_a_new_process_and_tells_tie_rules_apart(tmp_path):
    program = f"""
import logging, sys, numpy as np, loopy as lp, argred
logging.basicConfig(stream=sys.stdout)
logging.getLogger("loopy.codegen").setLevel(logging.DEBUG)
for ties in ["first", "last"]:
    for outline in [True, False]:
        knl = argred.make_kernel({ROWS!r}, {TEXT!r}, ties=ties, outline=outline)
        print("has last:", "argmin_last" in argred.generate_code(lp.add_dtypes(knl, dict(a=np.float32))))
"""
    cold, warm = (
        output_of("-c", program, XDG_CACHE_HOME=str(tmp_path), LOOPY_NO_CACHE="0", PYTHONHASHSEED="0") for _ in range(2)
    )
    assert (cold.count("code generation cache hit"), warm.count("code generation cache hit")) == (0, 4)
    assert [line[10:] for line in warm.splitlines() if line.startswith("has last")] == ["False"] * 2 + ["True"] * 2


@every_form
def test_fix_parameters(form, queue):
    t_unit = lp.fix_parameters(form(ROWS, TEXT), n=12, m=37)
    assert [arg.name for arg in t_unit.default_entrypoint.args] == ["a", "ix", "v"]
    check(t_unit, queue)


@pytest.mark.xfail(ON_LOOPY_MAIN, reason="its inliner fails on any callee that takes a size", strict=True)
def test_loopy_inlines_the_callee(queue):
    t_unit = argred.make_kernel(ROWS, TEXT)
    for stage in [t_unit, typed(t_unit), lp.preprocess_kernel(typed(t_unit))]:
        (callee,) = (name for name in stage.callables_table if name.startswith("argred_argmin"))
        inlined = lp.inline_callable_kernel(stage, callee)
        assert f"{callee}(" not in argred.generate_code(typed(inlined) if stage is t_unit else inlined)
        check(inlined, queue)


@every_form
def test_operations_and_accesses_are_counted(form, queue):
    t_unit = argred.inline_callees(typed(form(ROWS, "v[i], ix[i] = argmin(j, 3*a[i,j], j)")))
    options, sizes = {"count_redundant_work": True, "subgroup_size": 32}, {"n": 10, "m": 7}
    with pytest.warns(lp.LoopyWarning):  # loopy says that it counts both sides of a conditional
        operations, accesses = lp.get_op_map(t_unit, **options), lp.get_mem_access_map(t_unit, **options)
    assert operations.filter_by(dtype=[np.float32], name=["mul"]).eval_and_sum(sizes) == 70
    assert accesses.filter_by(variable=["a"]).eval_and_sum(sizes) == 70
    assert accesses.filter_by(direction=["store"], mtype=["global"]).eval_and_sum(sizes) == 20
    assert "argred_argmin" not in argred.generate_code(t_unit)


def test_auto_test_vs_ref(queue):
    reference = typed(argred.make_kernel(ROWS, TEXT))
    tuned = argred.parallelize(reference, queue.device, sizes={"n": 500, "m": 300})
    wrong = typed(argred.make_kernel(ROWS, TEXT.replace("argmin", "argmax")))
    options = {"parameters": {"n": 50, "m": 300}, "quiet": True, "warmup_rounds": 1}
    assert "elapsed_wall" in lp.auto_test_vs_ref(reference, queue.context, tuned, **options)
    with pytest.raises(lp.diagnostic.AutomaticTestFailure):
        lp.auto_test_vs_ref(reference, queue.context, wrong, **options)


def test_users_temporary_is_not_taken_for_its_name():
    low = lp.TemporaryVariable("argmin_value", np.float32, (), lp.AddressSpace.PRIVATE)
    t_unit = typed(argred.make_kernel(ROWS, "argmin_value, ix[i] = argmin(j, a[i,j], j) {id=pick}", [low, ...]))
    assert "argmin_value" in lp.preprocess_kernel(t_unit).default_entrypoint.get_written_variables()


@pytest.mark.parametrize("name", ["argred_argmin_step_float32_int32", "argred_argmin"])
@every_form
def test_users_callee_is_not_taken_for_its_name(form, queue, name):
    caller = lp.make_kernel(
        ROWS, f"{TEXT}\n []: twice[i] = {name}(a[i,0])", [lp.GlobalArg("a", np.float32, "n,m"), ...], assumptions="m>0"
    )
    callee = lp.make_function(
        "{:}", "y = 2*x", [lp.ValueArg("x", np.float32), lp.GlobalArg("y", np.float32, shape=())], name=name
    )
    t_unit = form.rewrite(lp.merge([caller, callee]))
    a = np.float32([[3, 1, 2], [5, 6, 4]])
    for unit in [t_unit, argred.inline_callees(t_unit)]:
        assert f"void {name}(float const x" in argred.generate_code(unit)
        out = run(unit, queue, a=a)
        assert_same((out["ix"], out["twice"]), ([1, 2], [6, 10]))
