"""The source that loopy writes. See stock.py."""

import re

import loopy as lp
import numpy as np
import pymbolic.primitives as p
import pytest
from loopy.symbolic import parse
from stock import function, kernel, line, source, with_callee, workaround

pytestmark = pytest.mark.filterwarnings("ignore:This function is deprecated")  # loopy calls it itself
STAGES = "<> t[i] = a[i] {id=fill}\n ... gbarrier {id=wait, dep=fill}\n out[j] = t[7-j] {dep=wait}"


def in_two_stages(target):
    t_unit = kernel("{[i,j]: 0<=i,j<8}", STAGES, target=target)
    return source(lp.set_temporary_address_space(t_unit, "t", "global"))


def in_vectors(statements, silenced_warnings="v1_scheduler_fallback;vectorize_failed"):
    t_unit = kernel("{[i]: 0<=i<4}", f"{statements}\n out[i] = u[i]", silenced_warnings=silenced_warnings)
    return source(lp.tag_array_axes(lp.tag_inames(t_unit, "i:vec"), "t,u", "vec"))


@workaround("HeldTypes")
def test_float16_has_no_type_in_the_source():
    with pytest.raises((KeyError, ValueError), match="float16"):
        line("out[i] = a[i]", np.float16)


@workaround("with_sound_pointers")
def test_array_that_work_items_pass_across_a_barrier_is_restrict():
    text = STAGES.replace("<> t", "t").replace("gbarrier {", "lbarrier {mem_kind=global, ")
    text = text.replace("{dep=wait}", "{dep=wait, nosync=fill@global}")
    t_unit = lp.tag_inames(kernel("{[i,j]: 0<=i,j<8}", text), {"i": "l.0", "j": "l.0"})
    assert re.search(r"__restrict__ t\b.*barrier\(CLK_GLOBAL_MEM_FENCE", source(t_unit), re.DOTALL)


@workaround("_subscript", only_on_main=True)
def test_shift_in_a_subscript_is_a_type_error():
    with pytest.raises(TypeError, match=">>"):
        line("out[i] = a[i + (i >> 2)]", args=[lp.GlobalArg("a", shape=None), ...])


@workaround("CMath")
def test_c_has_no_abs_of_an_integer():
    with pytest.raises(lp.LoopyError, match="abs does not support"):
        source(lp.add_dtypes(lp.make_kernel("{:}", "out = abs(a)", target=lp.CTarget()), {"a": np.int32}))


@workaround("CMath")
def test_real_part_is_complex_in_c():
    t_unit = lp.add_dtypes(lp.make_kernel("{:}", "out = real(a)", target=lp.CTarget()), {"a": np.complex64})
    assert lp.infer_unknown_types(t_unit).default_entrypoint.arg_dict["out"].dtype.is_complex()


@workaround("constant_in_c", not_on_main=True)
def test_maximum_of_floats_has_no_start_in_c():
    t_unit = lp.make_kernel("{[i]: 0<=i<8}", "out = max(i, a[i])", target=lp.CTarget())
    with pytest.raises(lp.LoopyError, match="INFINITY"):
        source(lp.add_dtypes(t_unit, {"a": np.float32}))


@workaround("_Widening")
def test_math_function_takes_no_float16():
    with pytest.raises(lp.LoopyError, match="sin does not support type float16"):
        line("out[i] = sin(a[i])", np.float16, target=lp.CTarget())


@workaround("map_constant")
def test_float16_constant_cannot_be_written():
    with pytest.raises(lp.LoopyError, match="constant of numpy type 'float16'"):
        line([lp.Assignment("out[i]", np.float16(1))], args=[lp.GlobalArg("out", np.float32, shape=8)])


@workaround("spelling_of")
def test_bool_is_read_as_the_byte_that_it_is():
    assert "a[i] == b[i]" in line("out[i] = a[i] == b[i]", np.bool_)


@workaround("map_bitwise_not")
def test_complement_of_a_bool_is_that_of_its_byte():
    assert "~a[i]" in line("out[i] = ~a[i]", np.bool_)


@workaround("map_product", "Subtractions")
def test_difference_is_written_as_a_product():
    assert "-1.0f * b[i]" in line("out[i] = a[i] - b[i]")


@workaround("map_comparison")
def test_comparison_of_a_bitwise_and_lacks_parentheses():
    is_even = p.Comparison(parse("a[i] & 1"), "==", 0)
    assert "a[i] & 1 == 0" in line([lp.Assignment("out[i]", is_even)], np.int32)


@workaround("_shift")
def test_sum_in_a_shift_lacks_parentheses():
    assert "a[i] + 1 << 2" in line("out[i] = (a[i] + 1) << 2", np.int32)


@workaround("get_function_declaration")
def test_cuda_callee_is_declared_like_a_kernel():
    assert "__global__ static void" in source(with_callee(target=lp.CudaTarget()))


@workaround("get_temporary_arg_decl")
def test_cuda_pointer_to_a_temporary_is_declared_global():
    assert "__global__ float" in in_two_stages(lp.CudaTarget())


@workaround("EveryStage")
def test_target_without_host_code_stops_after_the_first_stage():
    assert in_two_stages(lp.OpenCLTarget()).count("__kernel") == 1


@workaround("_headers")
def test_integer_power_is_defined_ahead_of_its_header():
    code = line("out[i] = a[i] ** b[i]", np.int32, target=lp.CTarget())
    assert code.index("loopy_pow") < code.index("<stdint.h>")


@workaround("_headers")
def test_variable_may_hide_the_function_barrier():
    assert "float const barrier" in line("out[i] = barrier")


@workaround("choose")
def test_logical_and_is_not_vectorised():
    assert "u.s3 =" in in_vectors("<> t[i] = a[i]\n <> u[i] = t[i] if t[i] > 0 and t[i] < 1 else 0")


@workaround("VectorLoad")
def test_neighbours_in_a_plain_array_are_loaded_one_by_one():
    assert "t.s3 = a[3]" in in_vectors("<> t[i] = a[i]\n <> u[i] = t[i]")


@workaround("apply_schedule")
def test_vector_loop_announces_the_older_scheduler():
    with pytest.warns(lp.LoopyWarning, match="v1_scheduler_fallback"):
        in_vectors("<> t[i] = a[i]\n <> u[i] = t[i]", silenced_warnings="vectorize_failed")


@workaround("LaneTag")
def test_function_of_a_vector_is_called_lane_by_lane():
    assert "u.s3 = fabs(t.s3)" in in_vectors("<> t[i] = a[i]\n <> u[i] = fabs(t[i])")


@workaround("_folded")
def test_neutral_operands_stay():
    assert "i * 1 + 0" in line("out[i] = i*1 + 0", args=[lp.GlobalArg("out", np.int32, shape=8)])


@workaround("wrap_in_typecast")
def test_constant_is_cast():
    assert "(long) (5)" in line("out[i] = 5", args=[lp.GlobalArg("out", np.int64, shape=8)])


@workaround("_one_above")
def test_loop_runs_up_to_one_less_than_its_bound():
    assert "i <= -1 + n" in source(kernel("{[i]: 0<=i<n}", "out[i] = i"))


@workaround("_pruned")
def test_variable_that_nothing_reads_stays():
    assert "idle = i" in line("<> idle = i\n out[i] = a[i]")


@workaround("_without_standard_headers")
def test_header_is_included_twice():
    assert line("out[i] = a[i] > 0 and i > 0", target=lp.CTarget()).count("<stdbool.h>") > 1


@workaround("source_and_arguments")
def test_size_of_the_grid_is_passed_although_nothing_reads_it():
    t_unit = lp.tag_inames(kernel("{[i]: 0<=i<n}", "out[i] = i"), "i:g.0")
    assert len(re.findall(r"\bn\b", source(t_unit))) == 1


@workaround("_idle_sizes")
def test_callee_gets_the_size_of_an_array_that_it_does_not_need():
    args = [lp.GlobalArg("x", np.float32, shape=None), lp.GlobalArg("y", np.float32, shape=(), is_input=False)]
    callee = function("{:}", "y = x[0]", args, options=lp.Options(enforce_array_accesses_within_bounds=False))
    main = kernel(
        "{[i]: 0<=i<n}",
        "[]: out[()] = f([i]: a[i])",
        [lp.GlobalArg("out", np.float32, shape=()), ...],
        assumptions="n>0",
    )
    assert "_lpy_arg" in source(lp.merge([main, callee]))
