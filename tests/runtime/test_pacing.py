"""A call on host data hands the device only so much work at once, so that Ctrl-C gets through."""

import gc
import weakref
from collections import Counter
from dataclasses import replace
from math import prod

import numpy as np
import pyopencl as cl
import pytest
from pyopencl.array import Array
from support import CPU, assert_same, nan, running_oracle, sorted_oracle

import argred
from argred.operations import arg
from argred.operations.nearest import Nearest
from argred.operations.reduce import Reduce
from argred.runtime import chunking
from argred.runtime.devices import backend_for
from argred.schedules.table import Machine
from argred.tuning.workloads import Workload

pytestmark = pytest.mark.usefixtures("in_opencl")


def planned(machine, *workload):
    return [(call.recipe, call.scalars) for call in Workload(*workload).kernel_calls(machine)]


@pytest.fixture
def allow(monkeypatch, forget_plans):
    """Sets the work of one launch, whatever the number of cores. Tests that use it take shapes of their own."""

    def set_work(work):
        monkeypatch.setattr(chunking, "CORE_WORK", work / chunking.Host(backend_for()).work * chunking.CORE_WORK)
        forget_plans()

    return set_work


def test_many_short_columns_go_whole_into_as_few_launches_as_the_work_allows(allow, shared, monkeypatch):
    monkeypatch.setattr(arg, "_MERGE_ROWS", 20)
    allow(50_000)
    a = np.random.default_rng(0).random((2, 6007), np.float32)
    assert_same(argred.argmin(a, 0), a.argmin(0))
    assert len(shared.read) == 3


@pytest.fixture
def searches(monkeypatch):
    """The terms of each launch of nearest."""
    terms, run = [], chunking.Host.run

    def counting(self, job, *arguments):
        if isinstance(job, Nearest):
            terms.append(job.shape[0] * job.shape[1] * job.dimensions)
        return run(self, job, *arguments)

    monkeypatch.setattr(chunking.Host, "run", counting)
    return terms


@pytest.mark.parametrize(
    ("metric", "k", "is_in_c"),
    [("sqeuclidean", 1, False), ("euclidean", 3, False), ("cosine", 1, False), ("dot", 2, True)],
)
def test_nearest_in_short_launches_keeps_its_bits(request, allow, searches, metric, k, is_in_c):
    if is_in_c:
        request.getfixturevalue("in_c")
    rng, cases = np.random.default_rng(0), []
    for n, m in [(9000, 40), (3, 60_001), (700, 700)]:
        x, c = (rng.random((size, 20), np.float32) for size in (n, m))
        c[m // 2 :], x[1, 0] = c[: m - m // 2], nan
        c[:, 1:] *= m < 999  # many keys differ by less than their square roots can show
        cases.append((x, c, argred.nearest(x, c, k, metric=metric, return_value=True)))
    assert len(searches) == (0 if is_in_c else len(cases))  # in C, a call of one piece is a replay
    allow(200_000)
    for x, c, expected in cases:
        for centres in (c, argred.preshuffle(c)):
            searches.clear()
            assert_same(argred.nearest(x, centres, k, metric=metric, return_value=True), expected)
            assert sum(searches) == x.size * len(c)
            assert max(searches) < 1_100_000


def test_nearest_counts_the_work_for_its_results(in_c):
    """A result costs about a thousand pairs in few dimensions, so a million of them fill a core's launch."""
    x, c = (np.broadcast_to(np.float32(0), (size, 3)) for size in (200_000, 5000))
    host = chunking.Host(backend_for())
    rows, length = Nearest.checked(x, c, 250, "sqeuclidean", "first", False).tile(host, [x, c])
    assert length == len(c)
    assert 250 * rows <= 1_000_000 * host.machine.units


def test_reductions_take_a_bounded_number_of_elements_at_once(each_backend, shared, allow):
    a = np.random.default_rng(0).integers(0, 999, (1000, 1000)).astype("f4")
    allow(400_000)
    for axis in (None, 0, 1):
        assert_same(argred.argmin(a, axis), a.argmin(axis))
    found = argred.segment_argmax(a.ravel(), [0, 1000, a.size], ties="last")
    assert_same(found, [999 - a[0, ::-1].argmax(), a.size - 1 - a.ravel()[::-1].argmax()])
    assert max(shared.read) <= 400_000
    shared.read.clear()
    assert argred.argmin(np.broadcast_to(a[0], a.shape)) == a[0].argmin()
    assert len(shared.read) >= 10


@pytest.mark.parametrize(
    ("operation", "shape", "axis", "k", "most"),
    [
        ("topk", (2**28,), 0, 2**28, 2**24),
        ("topk", (2**31,), 0, 8, 2**26),
        ("topk", (2**24, 128), 1, 8, 2**26),
        ("cummin", (2**30,), 0, 1, 2**24),
        ("cummin", (3, 2**29), 1, 1, 2**24),
        ("cummin", (2**20, 2**10), 0, 1, 2**24),
    ],
)
@pytest.mark.parametrize("cores", [1, 2, 64])
def test_large_plans_come_in_waves_that_cover_every_group(operation, shape, axis, k, most, cores):
    launches = planned(replace(Machine.of(CPU), units=cores), operation, "f4", shape, axis, k)
    done = 0
    for recipe, sizes in launches:
        if isinstance(recipe, Reduce):  # the first pass of a scan, which only reads
            assert prod(sizes[f"n{k}"] for k in range(recipe.n_rows + recipe.n_reduced)) <= 2**26 * cores
            continue
        assert sizes["first_group"] == done
        done = (done + sizes["wave_groups"]) % sizes["groups"]
        elements = sizes["n0"] * sizes.get("n1", 1) * sizes.get("entries", sizes["length"])
        assert elements * sizes["wave_groups"] / sizes["groups"] <= most * cores, recipe
    assert done == 0


@pytest.mark.parametrize("operation", ["topk", "cummin"])
def test_gpu_takes_each_kernel_whole(operation):
    launches = planned(Machine.typical_gpu("H200"), operation, "f4", (2**30,), 0, 2**30)
    assert all(sizes["wave_groups"] == sizes["groups"] for _, sizes in launches)
    assert chunking.launch_work(Machine.typical_gpu("H200")) > 1000 * chunking.CORE_WORK


def test_waves_give_the_same_results_and_stop_at_ctrl_c(monkeypatch, allow, cpu_queue):
    rng = np.random.default_rng(0)
    allow(1 << 21)
    for shape in [(1, 700_003), (5, 100_003), (3001, 203)]:
        a = rng.integers(0, 5000, shape).astype("f4")
        ranks = sorted_oracle(a, "argmax", "last")
        for k in (3, 150, shape[1]):
            assert_same(argred.topk(a, k, ties="last", queue=cpu_queue)[1], ranks[:, :k])
        assert_same(argred.cummax(a, ties="last", queue=cpu_queue)[1], running_oracle(a, "argmax", "last"))

    counts, enqueue = Counter(), cl.enqueue_nd_range_kernel

    def interrupted(events):
        raise KeyboardInterrupt

    monkeypatch.setattr(cl, "enqueue_nd_range_kernel", lambda *args: counts.update(["launch"]) or enqueue(*args))
    argred.topk(a, 203, ties="last", queue=cpu_queue)
    assert counts.pop("launch") > 2
    monkeypatch.setattr(cl, "wait_for_events", interrupted)
    with pytest.raises(KeyboardInterrupt):
        argred.topk(a, 203, ties="last", queue=cpu_queue)
    assert counts["launch"] == 1


def test_arrays_outlive_their_kernels_when_ctrl_c_comes_twice(monkeypatch, cpu_queue):
    queue = cl.CommandQueue(cpu_queue.context)
    a = np.arange(5000, dtype="f4")
    assert argred.argmax(a, queue=queue) == 4999
    alive, gate = weakref.ref(a), cl.UserEvent(queue.context)
    cl.enqueue_barrier(queue, [gate])

    def interrupted(*args, **options):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(cl, "enqueue_copy", interrupted)
        patch.setattr(cl, "wait_for_events", interrupted)
        with pytest.raises(KeyboardInterrupt):
            argred.argmax(a, queue=queue)
    del a
    gc.collect()
    was_kept = alive() is not None
    gate.set_status(cl.command_execution_status.COMPLETE)
    queue.finish()
    assert was_kept


def test_one_launch_still_counts_beyond_32_bits(queue):
    a = np.zeros(2**31 + 5, np.int8)  # untouched pages take no memory
    a[-1] = 1
    buffer = cl.Buffer(queue.context, cl.mem_flags.READ_ONLY | cl.mem_flags.USE_HOST_PTR, hostbuf=a)
    assert argred.argmax(Array(queue, a.shape, a.dtype, data=buffer)).get() == 2**31 + 4
