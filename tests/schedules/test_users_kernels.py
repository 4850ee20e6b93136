"""The general schedule, on kernels as users write them, at sizes far from the hints."""

import re
import warnings
from dataclasses import replace

import loopy as lp
import pytest
from schedules.users_kernels import (
    BESIDE_THE_PIVOT,
    BY_HAND,
    CHAINS,
    DEVICES,
    FLOYD_WARSHALL,
    FLOYD_WARSHALL_IN_PLACE,
    HISTOGRAM,
    MEASURED,
    SHIFT_IN_PLACE,
    SHORT_ROWS,
    TEXTBOOK_DIJKSTRA,
)
from support import CPU, GPU, NARROW_CPU, native

import argred

pytestmark = pytest.mark.filterwarnings("error::argred.SerialScheduleWarning")
both = pytest.mark.parametrize("kind", DEVICES)


def is_wide(nest):
    return nest.spread and nest.vectorized


@pytest.mark.either_schedule
@both
@pytest.mark.parametrize("name", MEASURED)
def test_measured_kernel_is_right_at_any_size(queue, name, kind):
    MEASURED[name].check(queue, DEVICES[kind])


@pytest.mark.parametrize("name", MEASURED)
def test_measured_kernel_is_right_in_c(name):
    MEASURED[name].check(None, native((8, 16, 4)[list(MEASURED).index(name) % 3]))


@pytest.mark.parametrize("case", [FLOYD_WARSHALL, FLOYD_WARSHALL_IN_PLACE], ids=["copied", "in_place"])
def test_c_runs_the_loops_around_its_stages(case):
    assert is_wide(case.nest_of(native(8), "relax"))
    case.check(None, native(8))


@pytest.mark.parametrize("name", ["chebyshev", "viterbi"])
def test_cpu_with_short_vectors_gets_eight_lanes(queue, name):
    case = MEASURED[name]
    source = argred.generate_code(argred.parallelize(case.unit(), NARROW_CPU, case.hints))
    assert "float8" in source
    assert "float16" not in source
    case.check(queue, NARROW_CPU)


@pytest.mark.either_schedule
@both
def test_accumulators_by_hand_are_spread_as_reductions(queue, kind):
    assert is_wide(BY_HAND.nest_of(DEVICES[kind], "add_s"))
    BY_HAND.check(queue, DEVICES[kind])


@pytest.mark.either_schedule
@both
def test_scattered_updates_are_spread_and_keep_what_the_arrays_held(queue, kind):
    assert HISTOGRAM.nest_of(DEVICES[kind], "add").spread
    HISTOGRAM.check(queue, DEVICES[kind])


@pytest.mark.either_schedule
@both
def test_row_is_updated_in_place_once(queue, kind):
    assert is_wide(SHIFT_IN_PLACE.nest_of(DEVICES[kind], "shift"))
    SHIFT_IN_PLACE.check(queue, DEVICES[kind])


@pytest.mark.parametrize(
    ("kind", "m", "how"), [("cpu", 12, "lanes along i"), ("gpu", 40, "teams of 8 share j")], ids=["cpu", "gpu"]
)
def test_rows_shorter_than_a_vector_or_a_warp(queue, kind, m, how):
    case = replace(SHORT_ROWS, hints={"n": 2**20, "m": m})
    assert how in str(case.nest_of(DEVICES[kind], "pick"))
    case.check(queue, DEVICES[kind])


@pytest.mark.either_schedule
@both
def test_work_inside_a_sequential_loop_is_spread(queue, kind):
    assert is_wide(FLOYD_WARSHALL.nest_of(DEVICES[kind], "relax"))
    FLOYD_WARSHALL.check(queue, DEVICES[kind])


@pytest.mark.either_schedule
@both
def test_update_in_place_is_spread_around_its_pivot(queue, kind):
    assert is_wide(FLOYD_WARSHALL_IN_PLACE.nest_of(DEVICES[kind], "relax"))
    FLOYD_WARSHALL_IN_PLACE.check(queue, DEVICES[kind])


@pytest.mark.either_schedule
@both
def test_update_under_a_condition_is_vectorized_around_its_pivot(queue, kind):
    assert TEXTBOOK_DIJKSTRA.nest_of(DEVICES[kind], "relax").vectorized
    TEXTBOOK_DIJKSTRA.check(queue, DEVICES[kind])


@pytest.mark.either_schedule
@both
@pytest.mark.parametrize(
    ("case", "insn_id"), [(BESIDE_THE_PIVOT, "relax"), (CHAINS, "step")], ids=["beside_the_pivot", "chains"]
)
def test_loop_that_carries_a_dependency_keeps_its_order(queue, case, insn_id, kind):
    with pytest.warns(argred.SerialScheduleWarning, match=f"'{insn_id}'.*carries a dependency"):
        case.check(queue, DEVICES[kind])


def loads(case, device):
    """Those with one subscript are in one loop, where the compiler merges them."""
    sizes = {name: size if name == "m" else 1 for name, size in case.hints.items()}
    report = argred.analyze(argred.parallelize(case.unit(), device, case.hints), sizes, full=True)
    return sum({access.text: access.requests for access in report.accesses if access.array == "a"}.values())


@pytest.mark.parametrize("device", [CPU, GPU], ids=["cpu", "gpu"])
def test_reductions_of_one_range_share_one_pass(device):
    summary = MEASURED["row_summary"]
    alone = replace(summary, domains="{[i,l]: 0<=i<n and 0<=l<m}", text="total[i] = sum(l, a[i,l])")
    twice = MEASURED["softmax"]  # whose sum needs the maximum
    assert loads(summary, device) < 1.5 * loads(alone, device) < loads(twice, device)


@pytest.mark.parametrize("device", [CPU, GPU], ids=["cpu", "gpu"])
def test_reductions_of_a_flat_array_share_one_pass(device):
    flat = replace(MEASURED["row_summary"], hints={"m": 2**24}, args=())
    alone = replace(flat, domains="{[k]: 0<=k<m}", text="total = sum(k, a[k])")
    two = replace(flat, domains="{[j,k]: 0<=j,k<m}", text="ix = argmin(j, a[j], j)\n total = sum(k, a[k])")
    assert loads(two, device) < 1.5 * loads(alone, device)
    assert "depends on data" not in str(argred.analyze(argred.parallelize(two.unit(), device, two.hints), two.hints))


def source_with_total(target):
    """loopy takes the array between these two for an input, which has no type."""
    text = "total[i] = sum(j, a[i,j])\n ix[i] = argmin(k, abs(a[i,k] - total[i]), k)"
    t_unit = argred.make_kernel("{[i,j,k]: 0<=i<n and 0<=j,k<m}", text, target=target())
    return argred.generate_code(
        argred.parallelize(lp.add_dtypes(t_unit, {"a": "float32"}), GPU, {"n": 4096, "m": 4096})
    )


def test_schedule_does_not_wait_for_a_type_that_loopy_infers():
    assert "reqd_work_group_size(32, 1, 1)" in source_with_total(lp.PyOpenCLTarget)


@pytest.mark.parametrize("target", [lp.PyOpenCLTarget, lp.CudaTarget])
def test_array_that_a_team_passes_across_a_barrier_is_not_restrict(target):
    """NVIDIA's compiler would load it ahead of the barrier. PoCL does not, so only the source shows it."""
    source = source_with_total(target)
    assert re.search(r"float \*total\b", source)
    assert re.search(r"__restrict__ a\b", source)


@pytest.mark.only_where(holds=lambda name: name in ("softmax", "farthest_point", "viterbi"))
@pytest.mark.parametrize("name", MEASURED)
def test_source_for_cuda_has_no_word_of_opencl(name):
    case = MEASURED[name]
    with warnings.catch_warnings():  # without host code, one group runs the steps of a sequential loop
        warnings.filterwarnings("ignore", ".*the host cannot launch its steps", argred.SerialScheduleWarning)
        t_unit = argred.parallelize(case.unit(target=lp.CudaTarget()), DEVICES["gpu"], case.hints)
    source = argred.generate_code(t_unit)
    assert "__global__ void" in source
    assert "threadIdx" in source
    assert not re.search(
        r"__kernel|__local|__global |\bbarrier\(|\b[lg]id\(|\bv(load|store)\d|argred_(opaque|count)", source
    )
