"""Each of loopy's public transforms gives the right answer on a rewritten unit, or an error that names the cure."""

import inspect
from zlib import crc32

import islpy as isl
import loopy as lp
import numpy as np
import pytest
from support import CPU, GPU, ON_LOOPY_MAIN, assert_same, oracle, run
from transform_table import SHAPES, USES, Use, data, groups, on_kernel, rows, with_other

import argred

pytestmark = pytest.mark.filterwarnings("ignore::loopy.diagnostic.LoopyWarning")  # some uses warn on any kernel
both_forms = pytest.mark.parametrize("outline", [True, False], ids=["outlined", "step"])

#: Functions of loopy's that the table need not cover.
ELSEWHERE = {
    "tested in another file": "merge inline_callable_kernel",
    "fail on loopy's own argmin": "split_reduction_inward split_reduction_outward pack_and_unpack_args_for_call",
    "older names": "set_array_dim_names set_temporary_scope split_arg_axis tag_data_axes get_one_scheduled_kernel",
    "make a kernel": """make_copy_kernel make_einsum make_function make_kernel make_program c_preprocess parse_fortran
        parse_transformed_fortran GlobalArg""",
    "change no kernel's statements": """clear_in_mem_caches for_each_kernel memoize_on_disk set_caching_enabled
        register_callable register_preamble_generators register_reduction_parser register_symbol_manglers
        to_loopy_type""",
    "only read a kernel": """auto_test_vs_ref find_instructions find_most_recent_global_barrier find_one_rule_matching
        find_rules_matching find_unused_axis_tag gather_access_footprint_bytes gather_access_footprints generate_body
        generate_code generate_code_v2 generate_header generate_loop_schedules get_dot_dependency_graph
        get_global_barrier_order get_iname_duplication_options get_mem_access_map get_one_linearized_kernel get_op_map
        get_subkernel_to_insn_id_map get_subkernels get_synchronization_map has_schedulable_iname_nesting
        show_dependency_graph t_unit_to_python""",
}


def test_table_covers_what_loopy_exports():
    exported = {name for name in lp.__all__ if callable(f := getattr(lp, name)) and not inspect.isclass(f)}
    covered = {name for key in USES for name in key.partition(":")[0].split()}
    removed = {"c_preprocess", "parse_fortran", "parse_transformed_fortran"} if ON_LOOPY_MAIN else set()
    assert exported == covered | {name for names in ELSEWHERE.values() for name in names.split()} - removed


def pytest_generate_tests(metafunc):
    """Each use meets all shapes in each form. With --quick it meets two, which its name picks."""
    if metafunc.function is test_transform_keeps_the_answer:
        cases = []
        for name, use in USES.items():
            for form in ["outlined", "step"]:
                shapes = [shape for shape in SHAPES if use.fits(SHAPES[shape])]
                shapes.sort(key=lambda shape: crc32(f"{name}{form}".encode()) * crc32(shape.encode()) % 1009)
                chosen = shapes[:2] if metafunc.config.getoption("--quick") else shapes
                assert chosen, name
                cases += [(name, shape, form) for shape in chosen]
        metafunc.parametrize(("name", "shape", "form"), cases)


def test_transform_keeps_the_answer(queue, name, shape, form):
    use, shape = USES[name], SHAPES[shape]
    use.check(use.apply(shape, outline=form == "outlined"), shape, queue)


@pytest.mark.parametrize(
    ("name", "shape", "device"),
    [
        ("split_array_axis: rows", "fused", CPU),
        ("split_array_axis: columns", "plain", GPU),
        ("assignment_to_subst: array", "feeders", GPU),
        ("add_prefetch: over rows", "masked", CPU),
        ("to_batched", "in_expression", CPU),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_transformed_unit_is_parallelized(queue, name, shape, device):
    use, shape = USES[name], SHAPES[shape]
    use.check(argred.parallelize(use.apply(shape, target=lp.PyOpenCLTarget()), device), shape, queue)


@pytest.mark.parametrize(
    "name", ["split_array_axis: rows", "assignment_to_subst: array", "add_prefetch: over rows", "infer_unknown_types"]
)
def test_reduction_is_still_outlined_after_the_transform(name):
    assert "void argred_argmin(" in lp.generate_code_v2(USES[name].apply(SHAPES["feeders"])).device_code()


def test_local_array_is_not_passed_to_a_callee():
    """loopy would place no barrier between the prefetch and the call."""
    source = lp.generate_code_v2(USES["add_prefetch: local, whole vector"].apply(SHAPES["fused"])).device_code()
    assert "barrier(" in source
    assert "argred_argmin(" not in source


@pytest.mark.parametrize(
    "transform",
    [
        lambda k: lp.tag_inames(k, {"j": "unr"}),
        lambda k: lp.chunk_iname(k, "j", 2),
        lambda k: lp.join_inames(k, ["j", "k"]),
        lambda k: lp.duplicate_inames(k, "j", None),
        lambda k: lp.rename_iname(k, "j", "column"),
        pytest.param(
            lambda k: lp.affine_map_inames(k, "j", "column", "column = j + 1"),
            marks=pytest.mark.skipif(ON_LOOPY_MAIN, reason="loopy has removed it"),
        ),
        lambda k: lp.add_prefetch(k, "a", "j"),
        lambda k: lp.add_prefetch(groups(k), "c", "k"),
        lambda k: lp.add_prefetch(k, "c[j, :]"),
        lambda k: lp.buffer_array(k, "v", "j"),
        on_kernel(lambda k: lp.untag_inames(k, "j", lp.kernel.data.UnrollTag)),
    ],
)
def test_transform_of_a_loop_that_is_set_aside_points_to_the_step_form(transform):
    with pytest.raises(argred.ArgredError, match=r"no iname '[jk]'.*outline=False"):
        transform(SHAPES["inner_sum"].make())


def test_name_of_a_loop_that_is_set_aside_is_free(queue):
    use = Use(lambda k: lp.rename_iname(lp.tag_inames(k, {"j": "unr"}, ignore_nonexistent=True), "i", "j"))
    assert "j" not in SHAPES["plain"].make().default_entrypoint.all_inames()
    use.check(use.apply(SHAPES["plain"]), SHAPES["plain"], queue)


@both_forms
def test_transform_that_picks_one_part_of_an_instruction_is_refused(queue, outline):
    def moving(match):
        return Use(lambda k: lp.duplicate_inames(with_other(k), "i", match))

    shape = SHAPES["in_expression"]
    t_unit = moving("id:pick").apply(shape, outline=outline, target=lp.PyOpenCLTarget())
    for consume in [argred.generate_code, lambda k: argred.parallelize(k, CPU)]:
        with pytest.raises(argred.ArgredError, match=r"^instruction 'pick': .* 'id:pick\*'"):
            consume(t_unit)
    use = moving("id:pick*")
    use.check(use.apply(shape, outline=outline), shape, queue)


A = data(8, 8)["a"]
ROW, COLUMN = np.indices(A.shape)
START, STOP = np.int32([0, 2, 3, 3, 1, 0, 7, 5]), np.int32([8, 2, 5, 8, 4, 1, 8, 5])
RAGGED = {
    "triangle": ("{[i,j]: 0<=i<8 and 0<=j<8 and j<i}", "", COLUMN < ROW),
    "from_data": (
        ["{[i]: 0<=i<8}", "{[j]: start<=j<stop}"],
        "<> start = starts[i]\n <> stop = stops[i]",
        (START[:, None] <= COLUMN) & (STOP[:, None] > COLUMN),
    ),
}
ON_THE_ROWS = {
    "split": rows,
    "renamed": lambda k: lp.rename_iname(k, "i", "row"),
    "duplicated": lambda k: lp.duplicate_inames(k, "i", None),
    "joined": lambda k: lp.join_inames(rows(k), ["i_outer", "i_inner"]),
    "mapped": lambda k: lp.map_domain(k, isl.BasicMap("{[i] -> [row]: row = i + 2}")),
    "privatized": lambda k: lp.privatize_temporaries_with_inames(rows(k), "i_inner"),
}


def ragged(name, **options):
    domain, bounds, _ = RAGGED[name]
    args = [
        lp.GlobalArg("a", np.float32, (8, 8)),
        lp.GlobalArg("starts,stops", np.int32, 8),
        lp.GlobalArg("ix", shape=8),
    ]
    return argred.make_kernel(
        domain, f"{bounds}\n ix[i] = argmin(j, a[i,j], j)", args, target=lp.ExecutableCTarget(), **options
    )


def check_ragged(t_unit, name, queue):
    assert_same(run(t_unit, queue, a=A, starts=START, stops=STOP)["ix"], oracle(A, mask=RAGGED[name][2])[1])


@pytest.mark.parametrize("transform", ON_THE_ROWS)
@pytest.mark.parametrize("name", RAGGED)
def test_range_follows_a_transform_of_the_rows(queue, name, transform):
    check_ragged(ON_THE_ROWS[transform](ragged(name)), name, queue)


def test_range_follows_a_bound_into_a_rule(queue):
    check_ragged(lp.assignment_to_subst(ragged("from_data"), "stop"), "from_data", queue)


def test_range_follows_a_split_in_the_step_form(queue):
    check_ragged(rows(ragged("triangle", outline=False)), "triangle", queue)


@pytest.mark.parametrize("transform", ["renamed", "duplicated", "joined"])
def test_range_that_cannot_follow_in_the_step_form_is_refused(queue, transform):
    with pytest.raises(argred.ArgredError, match=r"depends on 'i\w*', .* Call argred.rewrite after"):
        argred.generate_code(ON_THE_ROWS[transform](ragged("triangle", outline=False)))
    with_value = lp.make_kernel(
        RAGGED["triangle"][0], "v[i], ix[i] = argmin(j, a[i,j], j)", target=lp.ExecutableCTarget()
    )
    cured = argred.rewrite(ON_THE_ROWS[transform](with_value), outline=False)
    assert_same(run(cured, queue, a=A[:, :7].copy())["ix"][1:], oracle(A, mask=COLUMN < ROW)[1][1:])


@pytest.mark.parametrize("transform", ["renamed", "duplicated"])
def test_range_that_cannot_follow_is_refused_after_a_fusion_too(transform):
    first = ragged("triangle", outline=False)
    fused = lp.fuse_kernels([first, lp.rename_argument(first, "ix", "at")])
    with pytest.raises(argred.ArgredError, match=r"depends on the row, .* Call argred.rewrite after"):
        argred.generate_code(ON_THE_ROWS[transform](fused))
