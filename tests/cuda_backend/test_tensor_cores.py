"""nearest's filter on tensor cores, which the stand-in emulates, and the trial that they have to pass first."""

import ctypes
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
from gpus import needs_stand_in
from operations.test_nearest_filter import DRAWS, drawn, mistakes

import argred
from argred.backends.cuda import backend as cuda_backend
from argred.backends.cuda.backend import CudaBackend
from argred.backends.cuda.driver import CudaError
from argred.backends.cuda.replays import cuda_replays
from argred.operations import gpu_search, gpu_ways, searches, tensor_cores
from argred.runtime import devices
from argred.runtime.programs import machine_of
from argred.schedules.neighbours.forms import Rounding
from argred.schedules.neighbours.gpu_tensor import Products
from argred.schedules.table import Row

SHAPE = 200, 300, 20  # two batches of points, three tiles and two steps, of which the last are ragged
#: The centres are packed, or for few points read as they are.
SEARCHES = pytest.mark.parametrize(
    ("metric", "k", "n", "is_preshuffled"),
    [("sqeuclidean", 1, SHAPE[0], False), ("dot", 3, SHAPE[0], False), ("cosine", 1, 70, False), ("dot", 3, 5, True)],
)
FLOAT = np.dtype(np.float32)


def forget_plans(backend):
    backend.state.plans.clear()
    cuda_replays.clear()


@pytest.fixture
def backend(gpu, monkeypatch):
    """Any search gets a filter, and what that leaves goes straight to the exact sweep. A slab is one tile."""
    ways, backend = gpu_search.GpuSearch.ways, CudaBackend.on(0)
    monkeypatch.setattr(searches, "_SMALL_SEARCH", 0)
    monkeypatch.setattr(gpu_search.GpuSearch, "ways", lambda self: ways(self)[:1])
    monkeypatch.setattr(gpu_ways, "_SCANNED_POINTS", 0)
    monkeypatch.setattr(gpu_search, "_SLAB_BYTES", 1)
    monkeypatch.setattr(gpu_search, "_SETTLED", 0)
    monkeypatch.setattr(tensor_cores, "_verdicts", {})
    forget_plans(backend)
    yield backend
    forget_plans(backend)


@pytest.fixture
def filter_alone(backend, monkeypatch):
    monkeypatch.setattr(gpu_search.GpuSearch, "_sweep_exactly", lambda self: None)


def within(c, found):
    """Without the exact sweep, a result may be any number. One that names no centre counts as a mistake."""
    return np.where((found >= 0) & (found < len(c)), found, -1)


def wrong(gpu, x, c, k=1, metric="sqeuclidean", is_preshuffled=False):
    centers = argred.preshuffle(gpu.tensor(c)) if is_preshuffled else gpu.tensor(c)
    return mistakes(x, c, k, within(c, gpu.host(argred.nearest(gpu.tensor(x), centers, k, metric=metric))), metric)


def is_used(backend):
    return tensor_cores.may_use_tensor_cores(backend, FLOAT, SHAPE[2])


def rounded_one_way():
    """For the last points, two centres that rounding to 11 bits moves as far as it can, and past each other.

    They are in one class, and most of the others are at the origin of the filter.
    """
    (n, m, d), half = SHAPE, 2.0**-11
    x, c = np.zeros((n, d), np.float32), np.zeros((m, d), np.float32)
    x[-2:, :10], x[-2:, 10:] = 1 + 0.99 * half, 1 + 1.01 * half
    c[8, :10], c[16, 10:] = 1 + 0.99 * half, 1 + 1.01 * half
    c[16, 10] += 2**-4
    return x, c


@SEARCHES
def test_filter_loses_no_winner(gpu, backend, metric, k, n, is_preshuffled):
    for name in DRAWS:
        assert not wrong(gpu, *drawn(name, n, *SHAPE[1:]), k, metric, is_preshuffled), name
    x, c = rounded_one_way()
    assert not wrong(gpu, x[-n:], c, k, metric, is_preshuffled)
    assert is_used(backend)


@SEARCHES
def test_filter_settles_ordinary_data(gpu, filter_alone, metric, k, n, is_preshuffled):
    """Its scale does not matter, though float16 has a narrow range."""
    x, c = drawn("plain", n, *SHAPE[1:])
    for scale, offset in [(1, 0), (1e-9, 0), (1e12, 0), (1, 1e4 * (metric != "cosine"))]:
        assert wrong(gpu, x * scale + offset, c * scale + offset, k, metric, is_preshuffled) <= (n > 50), scale
    huge = drawn("huge", n, *SHAPE[1:])
    assert wrong(gpu, *huge, k, metric, is_preshuffled) > n // 10  # so the exact sweep is cut off


@needs_stand_in
def test_bound_of_plain_arithmetic_would_not_do(gpu, backend, monkeypatch):
    assert is_used(backend)
    monkeypatch.setattr(Rounding, "on_tensor_cores", property(lambda self: self))
    assert wrong(gpu, *rounded_one_way())


@needs_stand_in
@pytest.mark.parametrize("flaw", [1, 2], ids=["other layout", "coarser sums"])
def test_flawed_tensor_cores_fail_the_trial(gpu, backend, flaw):
    setting = ctypes.c_int.in_dll(gpu.driver.library, "tensor_flaw")
    setting.value = flaw
    try:
        assert not is_used(backend)
    finally:
        setting.value = 0


@pytest.mark.parametrize("has_passed", [False, True])
def test_refusal_of_the_compiler_costs_only_time(gpu, backend, monkeypatch, has_passed):
    def refusing(source, *arguments):
        if "mma.sync" in source:
            raise CudaError("no such instruction")
        return cubin_of(source, *arguments)

    assert not has_passed or is_used(backend)
    cubin_of, kept = cuda_backend.cubin_of, dict(backend.state.builds)
    monkeypatch.setattr(cuda_backend, "cubin_of", refusing)
    for key in kept:
        if isinstance(key[0], Products) or getattr(getattr(key[0], "shape", None), "on_tensor_cores", False):
            del backend.state.builds[key]
    assert not wrong(gpu, *drawn("plain", *SHAPE))
    assert not is_used(backend)


@pytest.mark.parametrize(("dtype", "d"), [(np.float16, 40), (ml_dtypes.bfloat16, 44)])
def test_few_points_stream_floats_of_16_bits(gpu, filter_alone, monkeypatch, dtype, d):
    """They are read as words, eight at a time or four."""
    monkeypatch.setattr(devices, "_host_backend", lambda queue: CudaBackend.on(0))
    x, c = (a.astype(dtype) for a in drawn("plain", 20, SHAPE[1], d))
    assert not mistakes(x, c, 1, within(c, argred.nearest(x, c, metric="dot")), "dot")
    assert list(tensor_cores._verdicts.values()) == [True]


def test_table_turns_them_off(backend):
    other, machine = backend.sibling(), machine_of(backend)
    other.state.machine = replace(machine, rows=(*machine.rows, Row(*["any"] * 5, (("tensor_cores", 0),))))
    assert not is_used(other)
    assert not tensor_cores._verdicts


@needs_stand_in
def test_trial_leaves_the_callers_stream_alone_even_in_a_capture(gpu, backend):
    x, c = drawn("plain", *SHAPE)
    arrays = gpu.tensor(x), gpu.tensor(c)
    found, replay = gpu.captured(lambda: argred.nearest(*arrays))
    assert list(tensor_cores._verdicts.values()) == [True]
    replay()
    assert not mistakes(x, c, 1, gpu.host(found))
    waits = gpu.driver.n_waits
    argred.nearest(*arrays)
    assert gpu.driver.n_waits == waits
