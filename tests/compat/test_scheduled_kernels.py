"""A scheduled kernel takes a shorter way through loopy. loopy's own way, on the same statements, is the oracle."""

import dataclasses
import pickle
import warnings

import loopy as lp
import numpy as np
import pymbolic.primitives as p
import pytest
from loopy.kernel.data import VectorizeTag
from stock import LINE, kernel, source, workaround

from argred.compat import c_bodies
from argred.compat.c_functions import DeviceCode
from argred.compat.scheduled import ScheduledKernel
from argred.compat.targets import with_extended_target
from argred.ir.builder import Fragment
from argred.ir.expressions import less
from argred.schedules.writer import LANEWISE, Writer

A, OUT, N = map(p.Variable, ("a", "out", "n"))
ARGS = [lp.GlobalArg("a,out", np.float32, shape=(4096,)), lp.ValueArg("n", np.int32)]


@pytest.fixture(autouse=True)
def _no_cache():
    with lp.CacheMode(False):  # the two classes of kernel have one key there
        yield


def written(write, target=lp.PyOpenCLTarget):
    t_unit = with_extended_target(kernel("{[i]: 0<=i<n}", "out[i] = a[i]", ARGS, target=target()))
    w = Writer(t_unit.default_entrypoint, t_unit.callables_table)
    write(w)
    return t_unit.with_kernel(w.replace_body(()))


def as_plain(t_unit):
    values = {field.name: getattr(t_unit.default_entrypoint, field.name) for field in dataclasses.fields(lp.LoopKernel)}
    values["silenced_warnings"] |= {"v1_scheduler_fallback"}
    return t_unit.with_kernel(lp.LoopKernel(**values))


def fragment(domains, statements):
    piece = kernel(domains, statements, ARGS, seq_dependencies=True).default_entrypoint
    return Fragment.cut(piece, piece.instructions, (), ())


def lanes(w):
    x, y = w.vectors("x", np.float32, (2,), 4), w.vectors("y", np.float32, (2,), 4)
    with w.loop("step", N // 8) as step, w.loop("u", 2, "unr_hint") as u:
        with w.lanes(4, LANEWISE) as (lane,):  # one statement stays with its lanes, and one is for all
            w.assign(x[u, lane], A[step * 8 + u + 2 * lane])
            w.assign(y[u, lane], lane)
        with w.lanes(4) as (lane,):
            w.assign(y[u, lane], x[u, lane] * y[u, lane])
        with w.loop("copy", 2, "unr") as copy, w.lanes(4, LANEWISE) as (lane,):
            w.assign(OUT[copy * N + step * 8 + u * 4 + lane], y[u, lane])


def vector_that_loopy_unrolls(w):
    w.kernel = w.kernel.copy(silenced_warnings=frozenset(["vectorize_failed"]))
    with w.loop("step", N) as step, w.lanes(4) as (lane,):
        w.assign(OUT[4 * step + lane], A[lane])


def barriers(w):
    shared = w.temporary("shared", np.float32, (8,), address_space=lp.AddressSpace.LOCAL)
    with w.hardware("group", N, "g.0") as group, w.hardware("item", 8, "l.0") as item:
        with w.loop("turn", 3) as turn, w.when(less(turn, N)):  # loopy inserts barriers, one at the top
            w.assign(shared[item], A[turn + item])
            w.assign(OUT[group * 8 + item], shared[7 - item])
        w.local_barrier()
        with w.when(less(item, 4)):
            w.assign(OUT[item], shared[0])


def launches_in_a_loop(w):
    with w.inside(sweep := w.new_iname("sweep", N - 1)):
        for width in (4, 8):
            with w.hardware("item", width, "l.0") as item:
                w.assign(OUT[item], A[item + p.Variable(sweep)])
            w.global_barrier()


def axes_of_two_sizes(w):
    for width in (4, 8):
        with w.hardware("item", width, "l.0") as item:
            w.assign(OUT[item], A[item + width])


def predicates(w):
    statements = """
        for k
            out[k] = 1  {if=n > 2}
            out[k + 1] = 2  {if=n > 2:k > 1}
            out[k + 2] = 3  {if=k > 1}
        end
        out[0] = 4  {if=n > 2}
        out[1] = 5  {if=n > 2:a[0] > 0}
    """
    w.paste(fragment("{[k]: 0<=k<n}", statements), {})
    with w.when(less(0, A[1])):
        w.paste(fragment("{[k]: 1<=k<=n}", "out[k] = 6  {if=a[2] > 0}"), {})


def loops_that_are_not_plain(w):
    with w.loop("step", N), w.when(less(0, A[0])):
        w.paste(fragment("{[i,j]: 0<=i<n and 0<=j<i and j<9}", "out[i] = out[i] + a[j]"), {})
        with w.loop("copy", 2, "unr"):
            w.paste(fragment("{[k]: 0<=k<n and k mod 2 = 0}", "out[k] = 0"), {})
        with w.loop("never", 0) as never:
            w.assign(OUT[never], 1)


@pytest.mark.parametrize(
    ("write", "target"),
    [
        (lanes, lp.PyOpenCLTarget),
        (vector_that_loopy_unrolls, lp.PyOpenCLTarget),
        (barriers, lp.PyOpenCLTarget),
        (barriers, lp.CudaTarget),
        (launches_in_a_loop, lp.PyOpenCLTarget),
        (axes_of_two_sizes, lp.PyOpenCLTarget),
        (predicates, lp.CTarget),
        (loops_that_are_not_plain, lp.OpenCLTarget),
    ],
)
def test_source_is_the_one_that_loopy_writes(write, target):
    t_unit = written(write, target)
    ours, loopys = lp.generate_code_v2(t_unit), lp.generate_code_v2(as_plain(t_unit))
    assert ours.device_code() == loopys.device_code()
    assert ours.host_code() == loopys.host_code()


def test_vector_statement_is_visited_once_and_no_plain_loop_goes_to_loopy(monkeypatch):
    visits, emit = [], DeviceCode.emit_assignment
    monkeypatch.setattr(DeviceCode, "emit_assignment", lambda *args: visits.append(args[2].id) or emit(*args))
    monkeypatch.setattr(c_bodies, "generate_code_for_sched_index", None)
    lp.generate_code_v2(written(lanes))
    assert {name: visits.count(name) for name in visits} == {
        "set_n_step": 1, "set_x": 4, "set_y": 1, "set_y_0": 1, "set_out": 2,
    }  # fmt: skip


def test_vec_loop_keeps_its_tag_and_needs_no_older_scheduler():
    t_unit = written(lanes)
    with warnings.catch_warnings():
        warnings.simplefilter("error", lp.LoopyWarning)
        linearized = lp.linearize(pickle.loads(pickle.dumps(lp.preprocess_kernel(t_unit)))).default_entrypoint
    assert isinstance(linearized, ScheduledKernel)
    assert linearized.inames == t_unit.default_entrypoint.inames
    assert any(iname.tags_of_type(VectorizeTag) for iname in linearized.inames.values())


def test_transform_reaches_a_scheduled_kernel():
    t_unit = lp.split_iname(written(lanes), "step", 3, slabs=(0, 1))
    assert "slab for 'step_outer'" in source(t_unit)


@workaround("_VectorInWaiting")
def test_vec_loop_takes_the_older_scheduler():
    with pytest.warns(lp.LoopyWarning, match="v1_scheduler_fallback"):
        lp.linearize(lp.preprocess_kernel(lp.tag_inames(kernel(LINE, "out[i] = a[i]", ARGS), "i:vec")))


@workaround("ScheduledTemporary")
def test_temporary_is_built_anew_where_nothing_changes():
    temporary = lp.TemporaryVariable("t", np.float32, (4,))
    assert temporary.map_exprs(lambda expr: expr) is not temporary
