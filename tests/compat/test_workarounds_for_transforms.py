"""What loopy's transforms and its domains do to a reduction. See stock.py."""

from dataclasses import fields

import loopy as lp
import pytest
from loopy.diagnostic import CannotBranchDomainTree, WriteRaceConditionWarning
from pytools.graph import CycleError
from stock import LINE, ROWS, kernel, source, typed, workaround

ARGMIN = "v[i], ix[i] = argmin(j, a[i,j], j)"
SQUARE = [lp.GlobalArg("a", shape=(8, 8)), lp.GlobalArg("out", shape=8), ...]


@workaround("_Inames")
def test_splitting_a_missing_iname_is_a_bare_key_error():
    with pytest.raises(KeyError):
        lp.split_iname(kernel(LINE, "out[i] = 0"), "j", 2)


@workaround("follow_set_aside_loops")
def test_priority_takes_a_missing_iname():
    assert lp.prioritize_loops(kernel(LINE, "out[i] = 0"), "i,j").default_entrypoint.loop_priority == {("i", "j")}


@workaround("unroll_in_place_of_ilp")
def test_ilp_gives_each_iteration_of_a_reduction_its_own_accumulator():
    with pytest.raises((lp.LoopyError, WriteRaceConditionWarning), match=r"privatization|write race"):
        source(lp.tag_inames(kernel(LINE, "out = sum(i, a[i])"), "i:ilp"))


@workaround("check_ranges_follow", "check_still_ragged")
def test_new_iname_leaves_the_old_one_in_an_inner_domain():
    t_unit = kernel([LINE, "{[j]: 0<=j<i}"], "out[i] = sum(j, a[i,j])", SQUARE)
    domains = lp.duplicate_inames(t_unit, "i", within=None, new_inames="row").default_entrypoint.domains
    assert all("row" not in str(domain) for domain in domains if "[j]" in str(domain))


@workaround("keep_empty_rows", "outer_domain")
def test_row_with_an_empty_reduction_is_skipped():
    assert "i = 1;" in source(kernel("{[i,j]: 0<=i<8 and 0<=j<i}", "out[i] = sum(j, a[i,j])", SQUARE))


@workaround("keep_empty_rows")
def test_splitting_drops_a_bound_that_only_an_empty_row_needs():
    t_unit = lp.split_iname(kernel("{[i,j]: 0<=i<8 and 0<=j<i}", "out[i] = sum(j, a[i,j])", SQUARE), "j", 2)
    assert "0 <= i" not in str(t_unit.default_entrypoint.domains[0])


@workaround("has_branching_domains", "Builder")
def test_statement_cannot_stand_in_two_children_of_one_domain():
    with pytest.raises(CannotBranchDomainTree):
        source(kernel([LINE, "{[j]: 0<=j<i}", "{[k]: 0<=k<i}"], "out[i] = sum((j, k), a[j,k])", SQUARE))


@workaround("branch")
def test_barrier_takes_no_predicate():
    with pytest.raises(lp.LoopyError, match="conditional barriers"):
        source(kernel(LINE, "if flag > 0\n ... lbarrier\n end\n out[i] = 0"))


@pytest.mark.parametrize("split", [lp.split_reduction_inward, lp.split_reduction_outward])
@workaround("split_reduction_inward", "split_reduction_outward")
def test_reduction_of_tuples_cannot_be_split(split):
    with pytest.raises((AssertionError, ValueError)):
        source(split(kernel(ROWS, "v, ix = argmin((i,j), a[i,j], j)"), "j"))


@workaround("SiteInstruction")
def test_automatic_local_axis_fails_beside_a_reduction_of_tuples():
    with pytest.raises(AttributeError, match="function"):
        source(lp.add_prefetch(typed(kernel("{[i,j]: 0<=i,j<8}", ARGMIN)), "a", "i,j", default_tag="l.auto"))


@workaround("separate_loops")
def test_two_reductions_over_one_iname_share_a_loop():
    with pytest.raises(CycleError):
        source(kernel(LINE, "<> top = simul_reduce(max, i, a[i])\n out = simul_reduce(sum, i, a[i] - top)"))


@workaround("run_where_result_is")
def test_user_of_a_work_group_reduction_lacks_the_local_axis():
    t_unit = lp.tag_inames(kernel(LINE, "<> v, <> ix = argmin(i, a[i], i)\n out = ix"), "i:l.0")
    with pytest.raises(lp.LoopyError, match="local hw axes"):
        source(t_unit)


@workaround("run_where_result_is")
def test_store_by_one_work_item_is_taken_for_a_race():
    t_unit = lp.tag_inames(kernel(LINE, "out = a[i] {if=i==0}"), "i:l.0")
    with pytest.warns(WriteRaceConditionWarning):
        source(t_unit)


@workaround("unpack_vectors")
def test_there_are_no_vectors_of_bool():
    t_unit = lp.tag_array_axes(kernel(LINE, "<> t[i] = a[i] > 0\n out[i] = t[i]"), "t", "vec")
    with pytest.raises(KeyError):
        source(t_unit)


@workaround("fixed_parameters", only_on_main=True)
def test_fixed_size_stays_in_the_domain():
    main = lp.fix_parameters(kernel(ROWS, ARGMIN), n=8).default_entrypoint
    assert "n" in main.all_params() - main.arg_dict.keys()


@workaround("_digest")
def test_fusion_takes_inames_of_one_name_for_one_loop():
    fused = lp.fuse_kernels([kernel(LINE, "u[i] = 0"), kernel(LINE, "v[i] = 0", name="other")])
    assert next(iter(fused.callables_table.values())).subkernel.all_inames() == {"i"}


@workaround("with_callbacks", "Reservation")
def test_fusion_drops_the_class_of_a_kernel():
    class Special(lp.LoopKernel):
        pass

    def special(name):
        t_unit = kernel(LINE, f"{name}[i] = 0", name=f"fill_{name}")
        plain = t_unit.default_entrypoint
        return t_unit.with_kernel(Special(**{field.name: getattr(plain, field.name) for field in fields(plain)}))

    fused = lp.fuse_kernels([special("u"), special("v")])
    assert not any(isinstance(clbl.subkernel, Special) for clbl in fused.callables_table.values())
