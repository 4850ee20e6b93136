"""The ways of nearest on a GPU: which search takes which, and that each gives the winner of the exact form."""

import re
from dataclasses import replace

import numpy as np
import pyopencl as cl
import pytest
from operations.test_nearest_filter import DRAWS, drawn, mistakes, quietly
from pyopencl.array import to_device
from support import assert_same

import argred
from argred.backends.opencl.queues import state_of
from argred.inputs.views import View
from argred.operations import gpu_search, gpu_ways, nearest, searches
from argred.operations.nearest import Nearest
from argred.runtime.plans import take_down
from argred.runtime.programs import _program, linearized
from argred.schedules.table import Machine


@pytest.fixture
def without_scan(monkeypatch):
    """A few points take the way of their long lists."""
    monkeypatch.setattr(gpu_ways, "_SCANNED_POINTS", 0)


@pytest.fixture
def filtering(gpu_queue, monkeypatch, without_scan):
    """A queue on which any search gets a filter."""
    monkeypatch.setattr(searches, "_SMALL_SEARCH", 0)
    monkeypatch.setattr(gpu_search, "_SETTLED", 0)
    state_of(gpu_queue).plans.clear()
    yield gpu_queue
    state_of(gpu_queue).plans.clear()


@pytest.mark.parametrize(
    ("metric", "shape", "k", "options"),
    [
        ("sqeuclidean", (900, 203, 3), 1, {"ties": "last"}),  # with the points in registers
        ("dot", (5, 1500, 36), 4, {"exclude_self": True}),  # in flat tiles, after a sample
    ],
    ids=str,
)
def test_way_loses_no_winner(filtering, metric, shape, k, options):
    for name in DRAWS:
        x, c = drawn(name, *shape)
        found = quietly(x, c, k, metric=metric, queue=filtering, **options)
        assert not mistakes(x, c, k, found, metric, **options), name


def test_distances_that_are_equal_in_float32_do_not_tie(filtering):
    x, c = np.zeros((133, 3), np.float32), np.full((77, 3), 9, np.float32)
    c[[40, 50]] = [1, 1e-4, 0], [1, 2e-4, 0]
    values, index = argred.nearest(x, c, ties="last", return_value=True, queue=filtering)
    assert_same((values, index), ([1] * 133, [40] * 133))


def test_sample_suits_sorted_and_periodic_centres(filtering, monkeypatch):
    """A sample that missed a point's neighbourhood would leave it to the exact sweep, which is cut off here."""
    monkeypatch.setattr(gpu_search.GpuSearch, "_sweep_exactly", lambda self: None)
    x, c = drawn("plain", 5, 1500, 36)
    ranked = c[np.argsort(c @ x[0])]
    for centers in (ranked, ranked[::-1].copy(), ranked.reshape(4, -1, 36).swapaxes(0, 1).reshape(c.shape)):
        found = argred.nearest(x, centers, 4, metric="dot", exclude_self=True, queue=filtering)
        assert not mistakes(x, centers, 4, found, "dot", exclude_self=True)


@pytest.mark.parametrize("name", ["two clusters", "plain"])
def test_second_filter_settles_far_clusters_and_equal_centres(filtering, monkeypatch, name):
    monkeypatch.setattr(gpu_search.GpuSearch, "_sweep_exactly", lambda self: None)
    x, c = drawn(name, 600, 77, 3)
    if name == "plain":
        c = c[np.arange(77) % 20]
    assert not mistakes(x, c, 1, argred.nearest(x, c, ties="last", queue=filtering), ties="last")


def test_distant_centres_do_not_defeat_a_filter(filtering, monkeypatch):
    """Unused centres are often parked at infinity."""
    monkeypatch.setattr(gpu_search.GpuSearch, "_sweep_exactly", lambda self: None)
    x, c = drawn("plain", 600, 77, 3)
    c[3], c[70, 1] = np.inf, -1e30
    assert not mistakes(x, c, 1, argred.nearest(x, c, ties="last", queue=filtering), ties="last")


def test_points_go_in_batches_whose_lists_fit(filtering, monkeypatch):
    monkeypatch.setattr(gpu_ways, "_SCRATCH_BYTES", 10_000)
    x, c = drawn("among the centres", 13, 1500, 36)
    found = argred.nearest(to_device(filtering, x), to_device(filtering, c), 4, metric="dot", exclude_self=True)
    assert not mistakes(x, c, 4, found.get(), "dot", exclude_self=True)


def test_preshuffled_centres_are_rows_until_a_long_list_needs_blocks(gpu_queue, monkeypatch):
    """The same plan serves them and plain centres, and they take no more memory than those."""
    x, c = drawn("plain", 3, 77, 3)
    plans, plan = [], nearest.plan_on_gpu
    monkeypatch.setattr(nearest, "plan_on_gpu", lambda *a: plans.append(a[2][1]._replace(buffer=0)) or plan(*a))
    state_of(gpu_queue).plans.clear()
    points, plain = (to_device(gpu_queue, a) for a in (x, c))
    centers = argred.preshuffle(plain)
    for given in (plain, centers):
        assert not mistakes(x, c, 1, argred.nearest(points, given).get())
    assert plans == [View.dense(0, c.dtype, c.shape)] * 2
    assert (centers._blocks.nbytes, centers._converted, centers.layout.block) == (c.nbytes, None, 32)
    assert not mistakes(x, c, 70, argred.nearest(points, centers, 70).get())
    assert centers._converted.shape == (3, 3, 32)


def planned(n, m, d, k=1, metric="sqeuclidean", **changes):
    views = [View.dense(number, np.dtype(np.float32), (rows, d)) for number, rows in enumerate((n, m))]
    search = replace(Nearest.checked(*views, k, metric, "first", False), **changes)
    return take_down(search, Machine.typical_gpu("NVIDIA CUDA H200"), views, [])


def recipe_in(plan, name):
    return next(call for call in plan.calls if type(call.recipe).__name__ == name)


@pytest.mark.parametrize(("n", "name"), [(1024, "PackCenters"), (1024, "FindLeaders"), (20, "FindLeaders")])
def test_source_for_tensor_cores_is_opencl_that_only_nvidia_takes(queue, n, name):
    plan = planned(n, 4096, 128, on_tensor_cores=True)
    text = _program(recipe_in(plan, name).recipe, plan.machine).code.text
    if "NVIDIA" not in queue.device.platform.name:
        with pytest.raises(cl.Error, match="no tensor cores"):
            cl.Program(queue.context, text).build()
        text, count = re.subn(r'asm( volatile)?\(".*', "x0 = x2", text.replace("#error", "// "))
        assert count
    assert cl.Program(queue.context, text).build().kernel_names == f"nearest_{name.lower()}"


@pytest.mark.parametrize(
    ("n", "on_tensor_cores", "arrays"),
    [(1, False, {"centers", "stages"}), (1, True, {"centers", "packed_points"}), (4096, True, {"packed_centers"})],
)
def test_tiles_use_whole_sectors_and_share_out_the_banks(without_scan, n, on_tensor_cores, arrays):
    plan = planned(n, 100_000, 128, 10, on_tensor_cores=on_tensor_cores)
    call = recipe_in(plan, "Collect")
    t_unit, values = linearized(call.recipe, plan.machine)[0], call.scalars
    sizes = {arg.name: values[arg.name] for arg in t_unit.default_entrypoint.args if arg.name in values}
    accesses = argred.analyze(t_unit, sizes, warp=1).accesses
    known = [access for access in accesses if access.ideal is not None and access.instruction != "hint"]
    assert arrays <= {access.array for access in known}
    assert not [a for a in known if a.count > a.ideal * (2 if a.space == "global" else 1)]  # a stage is half a line


@pytest.mark.parametrize("n", [1, 16, 17, 127, 1024])
def test_few_points_fill_the_device_and_copy_no_centres(without_scan, n):
    plan = planned(n, 10**6, 384, 10, "dot")
    sweeps = [call for call in plan.calls if type(call.recipe).__name__ in ("Collect", "ExactSweep")]
    assert len(sweeps) == 2
    assert all(call.scalars["groups"] >= plan.machine.units for call in sweeps)
    assert sum(plan.scratch_bytes) < 2**25


@pytest.mark.parametrize("n", [1, 4, 5, 16])
@pytest.mark.parametrize("k", [1, 100])
def test_few_points_take_one_scan_that_fills_the_device(n, k):
    plan = planned(n, 10**6, 384, k, "cosine", on_tensor_cores=True)
    names = [type(call.recipe).__name__ for call in plan.calls]
    assert names == [*["PackPoints", "ScanCenters", "Recheck"] * (n > 4), "ScanCenters", "Recheck", "MergeLists"]
    assert all(recipe_in(plan, name).scalars["groups"] >= plan.machine.units for name in ("ScanCenters", "Recheck"))
    assert sum(plan.scratch_bytes) < 2**24


@pytest.mark.parametrize("case", [(2**24, 16, 3), (2**20, 1024, 128), (2**20, 10**6, 64, 10), (10**5, 10**6, 3, 500)])
def test_scratch_memory_is_bounded(case):
    assert sum(planned(*case).scratch_bytes) < 2 * max(2**27, 32 * case[0])
