"""How loopy treats kernels that call kernels. See stock.py."""

import loopy as lp
import numpy as np
import pytest
from stock import LINE, function, kernel, source, typed, with_callee, workaround


def kernel_names(t_unit):
    return [name for name, clbl in t_unit.callables_table.items() if isinstance(clbl, lp.CallableKernel)]


@workaround("Callee")
def test_transform_of_a_unit_fails_in_the_callee():
    t_unit = with_callee("[k]: out[k] = f([i]: a[i])\n b[j] = j", "{[i,j,k]: 0<=i,j,k<8}")
    with pytest.raises((lp.LoopyError, KeyError), match="j"):
        lp.split_iname(t_unit, "j", 2)


@workaround("Reservation", "AwaitingPreprocessing")
def test_prefetch_fails_on_an_array_that_a_call_passes():
    with pytest.raises(AssertionError):
        source(lp.add_prefetch(typed(with_callee()), "a", "i", default_tag=None))


@workaround("WithFields")
def test_callable_with_a_field_of_its_own_gets_no_constructor():
    assert not lp.ScalarCallable.__dataclass_params__.init


@workaround("FinishedStep", "_TypedStep")
def test_typed_callee_is_copied_for_an_argument_of_another_type():
    callee = function("{:}", "y = x", [lp.ValueArg("x", np.bool_), lp.GlobalArg("y", np.bool_, shape=())])
    main = kernel(LINE, "[]: u[i] = f(1)\n []: v[i] = f(a[i] > 0)")
    assert len(kernel_names(lp.infer_unknown_types(typed(lp.merge([main, callee]))))) > 2


@workaround("_check_array_types")
def test_pointer_of_the_wrong_type_is_passed():
    out = lp.GlobalArg("out", np.int8, shape=8)
    code = source(with_callee(args=[out, ...]))
    assert "float *__restrict__ y" in code and "char *__restrict__ out" in code


@workaround("_match_shapes")
def test_callee_for_8_elements_takes_20():
    assert "f(" in source(with_callee(domains="{[i,k]: 0<=i,k<20}"))


@workaround("bind_call")
def test_temporary_that_a_call_declares_is_no_scalar():
    main = kernel(LINE, "<> v = f([i]: a[i])\n out = v").default_entrypoint
    assert main.temporary_variables["v"].shape == (1,)


@workaround("_pass_array")
def test_slice_that_starts_at_a_quotient_has_no_strides():
    a = lp.GlobalArg("a", shape=(2, 8))
    with pytest.raises(NotImplementedError):
        source(with_callee("[k]: out[r,k] = f([i]: a[r//2,i])", "{[r,i,k]: 0<=r<4 and 0<=i,k<8}", [a, ...]))


@workaround("_may_be_local", "pass_results_by_address")
def test_callee_gets_no_barrier_for_local_memory():
    callee = function("{[c]: 0<=c<8}", "x[c] = c\n y[c] = x[7-c]", [lp.GlobalArg("x", shape=8, is_input=False), ...])
    tile = lp.TemporaryVariable("t", shape=8, address_space=lp.AddressSpace.LOCAL)
    main = kernel("{[i,k]: 0<=i,k<8}", "[i]: t[i], [k]: out[k] = f()", [tile, ...])
    assert "barrier" not in source(lp.merge([main, lp.tag_inames(callee, "c:l.0")]))


@workaround("wait_for_bounds")
def test_loop_gets_no_dependency_on_the_writer_of_its_bound():
    text = "for i\n <> stop = i\n out[i,j] = 0 {id=use}\n end"
    t_unit = kernel([LINE, "{[j]: 0<=j<stop}"], text, [lp.GlobalArg("out", shape=(8, 8))])
    assert not t_unit.default_entrypoint.id_to_insn["use"].depends_on


@workaround("splice")
def test_indirect_dependency_on_the_one_writer_draws_a_warning():
    t_unit = kernel(LINE, "<> t = a[i] {id=write}\n u[i] = 0 {id=between, dep=write}\n out[i] = t {id=read}")
    main = lp.map_instructions(
        t_unit.default_entrypoint, "id:read", lambda i: i.copy(depends_on=frozenset(["between"]))
    )
    t_unit = t_unit.with_kernel(main)
    with pytest.warns(lp.LoopyWarning, match="single-writer"):
        source(t_unit)


@workaround("inline_callees")
def test_inlined_call_loses_its_condition():
    t_unit = lp.inline_callable_kernel(with_callee("if flag > 0\n [k]: out[k] = f([i]: a[i])\n end"), "f")
    assert "if (" not in source(t_unit)


@workaround("inline_callees", not_on_main=True)
def test_inliner_leaks_an_iname_into_the_assumptions():
    callee = function("{[c]: 0<=c<n}", "y[c] = 1", [lp.ValueArg("n"), ...], assumptions="n>0")
    t_unit = lp.merge([kernel([LINE, "{[k]: 0<=k<i}"], "[k]: out[i,k] = f(i)"), callee])
    assert "i > 0" in str(lp.inline_callable_kernel(t_unit, "f").default_entrypoint.assumptions)


@workaround("inline_callees", only_on_main=True)
def test_inliner_fails_on_a_callee_that_takes_a_size():
    callee = function("{[c]: 0<=c<size}", "y[c] = 1", [lp.ValueArg("size", np.int32), ...])
    with pytest.raises(lp.LoopyError, match="UnknownVariableError: n"):
        lp.inline_callable_kernel(lp.merge([kernel("{[k]: 0<=k<n}", "[k]: out[k] = f(n)"), callee]), "f")


@workaround("_readable_names", not_on_main=True)
def test_inliner_loses_a_bound_that_has_the_same_name_in_the_caller():
    callee = function("{[c]: 0<=c<n}", "y[c] = 1", [lp.ValueArg("n", np.int32), ...])
    t_unit = lp.merge([kernel("{[k]: 0<=k<n}", "[k]: out[k] = f(n)"), callee])
    assert " n" not in str(lp.inline_callable_kernel(t_unit, "f").default_entrypoint.domains[-1]).split(":")[-1]


@pytest.mark.filterwarnings("ignore:.*get_insn_count")
@workaround("inline_callees")
def test_operations_of_an_argmin_cannot_be_counted():
    with pytest.raises(TypeError, match="ArgExtOp"):
        lp.get_op_map(typed(kernel(LINE, "v, ix = argmin(i, a[i], i)")), subgroup_size=1)


@workaround("SiteInstruction")
def test_inliner_fails_beside_a_reduction_of_tuples():
    t_unit = with_callee("[k]: out[k] = f([i]: a[i])\n v, ix = argmin(j, a[j], j)", "{[i,j,k]: 0<=i,j,k<8}")
    with pytest.raises(AttributeError, match="function"):
        lp.inline_callable_kernel(t_unit, "f")


@workaround("BoundCall")
def test_renaming_a_callable_skips_the_resolved_calls():
    t_unit = lp.rename_callable(lp.infer_unknown_types(typed(with_callee())), "f", "g")
    assert t_unit.default_entrypoint.instructions[0].expression.function.name == "f"


@workaround("named_by_types", "with_kernel_from")
def test_merge_refuses_one_function_under_two_types():
    units = [typed(kernel(LINE, "out[i] = abs(a[i])", name=t), t) for t in ("float32", "float64")]
    with pytest.raises(NotImplementedError, match="different callable names"):
        lp.merge([lp.infer_unknown_types(unit) for unit in units])


@workaround("_CExecutor")
def test_c_executor_runs_the_callee_too():
    with pytest.raises((AssertionError, AttributeError, KeyError)):
        with_callee(target=lp.ExecutableCTarget()).executor()(a=np.ones(8))


@workaround("_as_c_argument")
def test_c_executor_fails_on_an_empty_array():
    with pytest.raises((TypeError, ValueError)):
        kernel("{[i]: 0<=i<n}", "out[i] = a[i]", target=lp.ExecutableCTarget()).executor()(a=np.ones(0))
