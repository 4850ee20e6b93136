"""How loopy reads, types and analyses expressions. See stock.py."""

import loopy as lp
import numpy as np
import pymbolic.primitives as p
import pytest
from loopy.library import reduction
from loopy.symbolic import IdentityMapper, parse
from pymbolic import evaluate
from pymbolic.mapper import UnsupportedExpressionError
from stock import LINE, ROWS, function, kernel, line, typed, workaround


def inferred(statement, dtype, **options):
    t_unit = lp.infer_unknown_types(typed(kernel(LINE, statement, **options), dtype))
    return t_unit.default_entrypoint.arg_dict["out"].dtype.numpy_dtype


@workaround("_wrap_bare_operands")
def test_argmin_is_rejected_as_the_whole_operand_of_a_sum():
    with pytest.raises(lp.LoopyError, match="got a tuple typed argument"):
        kernel(ROWS, "out = sum(i, argmin(j, a[i,j], j))")


@workaround("_wrap_bare_operands", only_on_main=True)
def test_no_shape_is_guessed_beside_a_reduction_in_a_subscript():
    with pytest.raises(lp.LoopyError, match="find shape/strides"):
        kernel(ROWS, "out[i] = b[argmin(j, a[i,j], j)]")


@workaround("_has_open_conditional")
def test_else_branch_swallows_the_next_argument():
    assert len(parse("f(a if c else b, i)").parameters) == 1


@workaround("_explain")
def test_reduction_over_an_unknown_iname_is_a_bare_key_error():
    with pytest.raises(KeyError):
        kernel(LINE, "v, ix = argmin(j, a[j], j)")


@workaround("UnrewrittenReduction")
def test_nanargmin_is_taken_for_a_function(monkeypatch):
    monkeypatch.setattr(reduction, "_REDUCTION_OP_PARSERS", [])
    assert isinstance(parse("nanargmin(j, a[j], j)"), p.Call)


@pytest.mark.parametrize(("text", "in_python"), [("3*x // 4", 2), ("not x < 5", False), ("x | 1 ^ 3", 3)])
@workaround("KeyParser")
def test_precedence_is_not_pythons(text, in_python):
    assert evaluate(parse(text), {"x": 3}) != in_python


@workaround("_Transformer")
def test_mapper_takes_equal_constants_of_different_types_for_the_same():
    x = p.Variable("x")
    first, second = IdentityMapper()((p.Sum((x, 1)), p.Sum((x, 1.0))))
    assert type(first.children[1]) is type(second.children[1])


@workaround("_type_infinity")
def test_inf_is_taken_for_an_argument():
    assert "inf" in kernel(LINE, "out[i] = inf").default_entrypoint.arg_dict


@pytest.mark.parametrize("statement", ["out = sum(i, a[i] > 0)", "out[i] = (a[i] > 0) + (a[i] > 1)"])
@workaround("CountingSum", "_count_truths")
def test_sum_of_comparisons_is_a_bool(statement):
    assert inferred(statement, np.float32) == np.bool_


@workaround("with_signed_abs")
def test_abs_of_an_int64_turns_a_sum_into_a_float():
    assert inferred("out[i] = abs(a[i]) + a[i]", np.int64) == np.float64


@workaround("FunctionTable")
def test_abs_of_a_complex_number_is_complex_in_c():
    assert inferred("out[i] = abs(a[i])", np.complex64, target=lp.CTarget()).kind == "c"


@workaround("_literal")
def test_unsigned_constant_is_negated_to_type_a_comparison():
    with pytest.warns(RuntimeWarning, match="overflow"):
        line([lp.Assignment("out[i]", p.Comparison(parse("a[i]"), "<", np.uint32(3)))], np.uint32)


@workaround("_unless_variable")
def test_variable_named_like_a_constant_gets_that_constants_type():
    assert inferred("out[i] = M_PIVOT", np.int32) != np.int32


@workaround("_NotAffine", "Cast")
def test_cast_in_a_subscript_is_an_error():
    element = p.Variable("a")[lp.TypeCast(np.int64, p.Variable("i"))]
    with pytest.raises(UnsupportedExpressionError):
        line([lp.Assignment("out[i]", element)], args=[lp.GlobalArg("a", shape=8), ...])


@workaround("Converted")
def test_cast_to_the_inferred_type_is_dropped():
    code = line([lp.Assignment("out[i]", lp.TypeCast(np.int8, parse("a[i] + a[i]")))], np.int8)
    assert "= a[i] + a[i];" in code


@workaround("truth")
def test_conversion_to_bool_goes_through_char():
    assert "(char) (a[i])" in line("out[i] = a[i]", np.int32, [lp.GlobalArg("out", np.bool_, shape=8), ...])


@workaround("quotient")
def test_signed_quotient_tests_the_signs():
    assert "loopy_floor_div" in line("out[i] = a[i] // b[i]", np.int32)


@workaround("_Hoister")
def test_bounds_check_rejects_a_call_that_passes_true():
    callee = function("{:}", "y = x", [lp.ValueArg("x", np.bool_), lp.GlobalArg("y", shape=())])
    call = lp.CallInstruction((parse("[]: out[()]"),), p.Variable("f")(True))
    t_unit = lp.merge([kernel("{:}", [call], [lp.GlobalArg("out", shape=())]), callee])
    with pytest.raises(AssertionError):
        lp.generate_code_v2(t_unit)


@workaround("remove_inames")
def test_size_has_no_type_unless_it_is_a_parameter_of_a_domain():
    t_unit = lp.infer_unknown_types(kernel(LINE, "out[i] = 0", [lp.GlobalArg("out", np.int32, shape="n+8"), "n"]))
    assert t_unit.default_entrypoint.arg_dict["n"].dtype is None
