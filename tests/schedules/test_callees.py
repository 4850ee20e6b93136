"""``parallelize`` on units from ``loopy.merge``, and on what loopy's inliner and pytato make of them."""

import loopy as lp
import numpy as np
import pytest
from loopy.kernel.data import GroupInameTag
from pytools.tag import Tag
from support import CPU, GPU, ON_LOOPY_MAIN, assert_same, oracle, run

import argred
from argred.passes.inlining import to_plain_instructions

A = np.random.default_rng(0).integers(-3, 4, (37, 19)).astype(np.float32)
HINTS = {"n": 2**16, "m": 256}
ROWS = ["{[i]: 0<=i<n}", "{[k,l]: 0<=k,l<m}"]
VERSION = {"lang_version": (2018, 2)}


def function(name, domains, text, *args, **options):
    """A callee. An argument that is given as text is a scalar result."""
    args = [lp.GlobalArg(arg, shape=(), is_input=False) if isinstance(arg, str) else arg for arg in args]
    return lp.make_function(domains, text, args, name=name, **VERSION, **options)


def over_a_row(name="row_min", text="at = argmin(j, x[j], j)", result="at", **options):
    args = lp.ValueArg("size", np.int32), lp.GlobalArg("x", shape="size"), result
    return function(name, "{[j]: 0<=j<size}", text, *args, **options)


def caller(text, *args, domains=ROWS, dtype=np.float32, **options):
    args = [lp.GlobalArg("a", dtype, "n,m"), lp.ValueArg("n,m", options.get("index_dtype", np.int32)), *args, ...]
    return lp.make_kernel(domains, text, args, **VERSION, **options)


def spread(t_unit, device):
    """``parallelize(t_unit)``, after a check that work-groups share all reading of ``a``."""
    t_unit = argred.parallelize(t_unit, device, HINTS)
    typed = t_unit.with_kernel(lp.add_dtypes(t_unit.default_entrypoint, {"a": np.float32}))
    kernel = lp.infer_unknown_types(typed).default_entrypoint
    readers = [insn for insn in kernel.instructions if "a" in insn.read_dependency_names()]
    assert readers
    for insn in readers:
        assert not insn.sub_array_ref_inames()
        assert any(kernel.iname_tags_of_type(name, GroupInameTag) for name in insn.within_inames), insn
    return t_unit


def plain(t_unit):
    """What the schedules are given."""
    return to_plain_instructions(argred.rewrite(t_unit, outline=False))


def each_row_calls(callee, **options):
    return lp.merge([caller("[]: ix[i] = row_min(m, [k]: a[i,k]) {id=pick}", **options), callee])


def whole_array_calls(callee):
    """As pytato calls a kernel: once, outside of all loops, and after loopy has been asked for its types and shapes."""
    callee = lp.infer_arg_descr(lp.infer_unknown_types(lp.add_dtypes(callee, {"x": np.float32})))
    given = {"x": "[r,c]: a[r,c]", "n": "n", "m": "m"}
    call = ", ".join(given[arg.name] for arg in callee["rows"].args if arg.is_input)
    main = caller(f"[s]: ix[s] = rows({call})", domains=["{[r,c]: 0<=r<n and 0<=c<m}", "{[s]: 0<=s<n}"])
    return lp.merge([main, callee.with_entrypoints(frozenset())])


def with_registered_callee():
    rows = lp.make_kernel("{[i,j]: 0<=i<n and 0<=j<m}", "y[i] = least([j]: x[i,j])", name="rows", **VERSION)
    return argred.register_callable_kernel(rows, "least", over_a_row())


def inlined(t_unit, name="row_min"):
    if ON_LOOPY_MAIN:
        pytest.skip("its inliner fails on any callee that takes a size")
    return lp.inline_callable_kernel(t_unit, name)


WAYS = {
    "untyped": (CPU, lambda: each_row_calls(over_a_row(), dtype=None)),
    "rewritten callee": (GPU, lambda: each_row_calls(argred.rewrite(over_a_row()))),
    "inlined before the rewrite": (CPU, lambda: inlined(each_row_calls(over_a_row()))),
    "inlined after the rewrite": (GPU, lambda: inlined(argred.rewrite(each_row_calls(over_a_row())))),
    "typed and shaped": (GPU, lambda: whole_array_calls(with_registered_callee())),
}


@pytest.mark.parametrize("way", WAYS)
def test_reduction_in_a_callee_is_spread(queue, way):
    device, make = WAYS[way]
    t_unit = make()
    assert any(insn.reduction_inames() for insn in plain(t_unit).default_entrypoint.instructions)
    assert_same(run(spread(t_unit, device), queue, a=A)["ix"], A.argmin(1))


def test_typed_and_shaped_callee_still_runs_without_a_schedule(queue):
    assert_same(run(whole_array_calls(with_registered_callee()), queue, a=A)["ix"], A.argmin(1))


def test_nested_and_repeated_calls_with_sums_and_slices(queue):
    total = over_a_row("total", "s = sum(j, x[j])", "s")
    text = """
        <> first = x[0]
        []: sums[0] = total(size, [p]: x[p])
        at = argmin(j, abs(size*x[j] - sums[0] + first), j)
        """
    args = (
        lp.ValueArg("size", np.int32),
        lp.GlobalArg("x", shape="size"),
        lp.TemporaryVariable("sums", shape=(1,)),
        "at",
    )
    typical = function("typical", "{[j,p]: 0<=j,p<size}", text, *args, assumptions="size > 0")
    text = """
        []: ix[i] = typical(m - 2, [k]: a[i,k])
        []: iy[l] = typical(n, [r]: a[n-1-r, l])
        """
    domains = ["{[i]: 0<=i<n}", "{[k]: 2<=k<m}", "{[l]: 0<=l<m}", "{[r]: 0<=r<n}"]
    out = run(spread(lp.merge([caller(text, domains=domains), typical, total]), GPU), queue, a=A)
    for name, rows in [("ix", A[:, 2:]), ("iy", A[::-1].T)]:
        assert_same(out[name], abs(rows.shape[1] * rows - rows.sum(1, keepdims=True) + rows[:, :1]).argmin(1))


def test_guarded_call_with_a_size_from_data(queue):
    text = """
        for i
            ix[i] = -7 {id=start}
            if lengths[i] <= m
                []: ix[i] = row_min(lengths[i], [k]: a[i,k]) {dep=start}
            end
        end
        """
    lengths = np.resize(np.int32([19, 0, 2**30, 5, 17]), len(A))
    main = caller(text, lp.GlobalArg("lengths", np.int32, "n"), lp.GlobalArg("ix", np.int32, "n", is_input=False))
    out = run(spread(lp.merge([main, over_a_row()]), CPU), queue, a=A, lengths=lengths)
    assert_same(out["ix"], np.where(lengths > 19, -7, oracle(A, mask=np.arange(19) < lengths[:, None])[1]))


def test_inlined_call_means_what_the_call_did(queue):
    """An array that is updated in place, a float by value, an array of one element, and a result's declared type."""
    args = [
        lp.GlobalArg("x", shape=19, is_input=True, is_output=True),
        lp.ValueArg("factor"),
        lp.GlobalArg("last", np.int8, shape=(1,), is_input=False),
    ]
    text = "x[j] = x[j-1] + factor*x[j] {id=scan}\n last[0] = x[18] {dep=scan}"
    scan = function("scan", "{[j]: 1<=j<19}", text, *args)
    text = """
        [k]: b[i,k], [z]: tail[i,z] = scan([l]: b[i,l], 0.1) {id=call}
        ix[i] = argmax(c, b[i,c], c) {dep=call}
        """
    args = [lp.GlobalArg("b", np.float64, (37, 19), is_input=True, is_output=True), ...]
    domains = ["{[i]: 0<=i<37}", "{[k,l,c]: 0<=k,l,c<19}", "{[z]: 0<=z<1}"]
    t_unit = argred.rewrite(lp.merge([lp.make_kernel(domains, text, args, **VERSION), scan]))
    assert "scan" not in plain(t_unit).callables_table
    called, flat = (run(unit, queue, b=np.float64(10 * A)) for unit in (t_unit, plain(t_unit)))
    assert flat["tail"].dtype == np.int8
    for name in ("b", "tail", "ix"):
        assert_same(flat[name], called[name])


def test_call_keeps_its_id():
    instructions = plain(each_row_calls(argred.rewrite(over_a_row()))).default_entrypoint.id_to_insn
    assert instructions["pick"].assignee_var_names() == ("ix",)
    assert all(insn_id.startswith("pick") for insn_id in instructions)


OWN_PLANS = {
    "hardware axis": lambda: lp.tag_inames(function("other", "{[c]: 0<=c<4}", "y[c] = c", Y), "c:l.0"),
    "barrier": lambda: function("other", "{[c]: 0<=c<4}", "y[c] = c {id=set}\n ... lbarrier {dep=set}", Y),
    "wider indices": lambda: function("other", "{[c]: 0<=c<4}", "y[c] = c", Y, index_dtype=np.int64),
}
Y = lp.GlobalArg("y", np.int32, 4, is_input=False)


@pytest.mark.parametrize("plan", OWN_PLANS)
def test_callee_with_its_own_plan_is_still_called(plan):
    outer = function("outer", "{[d]: 0<=d<4}", "[d]: y[d] = other()", Y)
    text = "[]: ix[i] = row_min(m, [k]: a[i,k])\n [e]: four[e] = outer()"
    main = caller(text, domains=[*ROWS, "{[e]: 0<=e<4}"])
    table = plain(lp.merge([main, outer, OWN_PLANS[plan](), over_a_row()])).callables_table
    assert {"outer", "other"} <= table.keys()
    assert "row_min" not in table


def test_recursion_is_refused():
    endless = over_a_row(text="[]: at[()] = row_min(size, [j]: x[j])\n <> v, <> w = argmin(j, x[j], j)")
    with pytest.raises(argred.ArgredError, match="call each other in a circle"):
        argred.parallelize(each_row_calls(endless), CPU)


class Batch(Tag):
    """A label for a loop, which says nothing about how it runs."""


def staged(last):
    """Two temporaries in one piece of memory, labelled loops, no-ops, and a loop of one iteration around it all."""
    text = f"""
        for z
            ... nop {{id=start}}
            first[z,i,k] = -a[i,k] {{id=negate, dep=start}}
            tops[r] = argmin(j, first[z,r,j], j) {{id=pick, dep=negate}}
            ... nop {{id=middle, dep=pick}}
            second[s] = 2*tops[s] {{id=double, dep=middle}}
            ix[z,t] = {last} {{dep=double}}
        end
        """
    temporaries = [
        lp.TemporaryVariable(name, np.float32, shape, lp.AddressSpace.GLOBAL, base_storage=storage)
        for name, shape, storage in [("first", "1,n,m", "pool"), ("tops", "n", None), ("second", "n", "pool")]
    ]
    domains = ["{[z]: z=0}", "{[i,k]: 0<=i<n and 0<=k<m}", "{[r,s,t]: 0<=r,s,t<n}", "{[j]: 0<=j<m}"]
    t_unit = caller(text, *temporaries, domains=domains, assumptions="m > 0")
    return lp.tag_inames(t_unit, {"i": Batch(), "k": Batch()})


def test_generated_kernel_is_spread(queue):
    assert_same(run(spread(staged("second[t]"), GPU), queue, a=A)["ix"], [2 * A.argmax(1)])


def test_storage_stays_shared_if_one_temporary_is_read_through_another():
    temporaries = plain(staged("second[t] + first[0,t,0]")).default_entrypoint.temporary_variables
    assert temporaries["first"].base_storage == temporaries["second"].base_storage == "pool"


def test_temporaries_that_take_turns_are_parted():
    text = "<> u[k] = a[0,k]\n ix = argmin(j, u[j], j)\n <> w[l] = a[1,l]\n iy = argmin(c, w[c], c)"
    t_unit = caller(text, domains="{[k,l,j,c]: 0<=k,l,j,c<8}")
    kernel = plain(lp.alias_temporaries(t_unit, ["u", "w"])).default_entrypoint
    assert not any(tv.base_storage for tv in kernel.temporary_variables.values())
    assert not any(insn.groups or insn.conflicts_with_groups for insn in kernel.instructions)


def test_assumption_that_the_inliner_leaks_is_dropped(queue):
    text = "[]: ix[i] = row_min(i + 1, [k]: a[i,k])"
    main = caller(text, domains=["{[i]: 0<=i<n and i<m}", "{[k]: 0<=k<m}"])
    t_unit = inlined(lp.merge([main, over_a_row(assumptions="size > 0")]))
    a = A[:19]
    assert_same(run(spread(t_unit, CPU), queue, a=a)["ix"], oracle(a, mask=np.tri(19, dtype=bool))[1])
