"""NVRTC compiles the CUDA source of every operation, as an H100 would get it. That takes no GPU."""

import re
from functools import partial

import loopy as lp
import numpy as np
import pytest
from pytools.persistent_dict import PersistentDict

from argred.backends.base import Processor
from argred.backends.cuda import compiler
from argred.backends.cuda.driver import CudaError
from argred.inputs.views import View
from argred.operations import OPERATIONS
from argred.operations.nearest import Nearest
from argred.runtime.plans import take_down
from argred.runtime.programs import _program
from argred.schedules.neighbours.gpu_check import TeamCheck
from argred.schedules.table import Machine
from argred.tuning.workloads import Workload

H100 = Machine.of(Processor("gpu", "CUDA NVIDIA H100 80GB HBM3", 132, 1024, 48 << 10, lp.CudaTarget))
KERNEL = 'extern "C" __global__ void fill(int *out) { *out = 7; }'


def sources_of(*workload):
    recipes = dict.fromkeys(call.recipe for call in Workload(*workload).kernel_calls(H100))
    return [_program(recipe, H100).code.text for recipe in recipes]


@pytest.mark.parametrize("name", OPERATIONS)
def test_operation_compiles(name):
    sources = sources_of(name, "float16" if "max" in name else "float32", (300, 5000, 24), 1, 8)
    assert sources
    for source in sources:
        assert compiler.cubin_of(source, "sm_90").startswith(b"\x7fELF")


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "float16", "bfloat16", "float32", "float64"])
def test_long_rows_are_read_sixteen_bytes_at_a_time_from_registers(dtype):
    (source,) = sources_of("argmax", dtype, (64, 1 << 18), 1)
    ptx = compiler.compiled(source, "sm_90", form="PTX").decode()
    assert len(re.findall(r"ld\.global(\.nc)?\.(v4\.[buf]32|v2\.[buf]64)", ptx)) >= 2
    assert ".local" not in ptx


@pytest.mark.parametrize(
    ("dtype", "shape"), [("float32", (1 << 20, 16)), ("float16", (1 << 20, 20)), ("bfloat16", (32, 21, 1 << 18))]
)
def test_short_rows_are_read_sixteen_bytes_at_a_time_into_registers_or_local_memory(dtype, shape):
    (source,) = sources_of("argmax", dtype, shape, 1)
    ptx = compiler.compiled(source, "sm_90", form="PTX").decode()
    assert len(re.findall(r"ld\.global(\.nc)?\.(v4\.[buf]32|v2\.[buf]64)", ptx)) >= 3
    assert ".local" not in ptx


@pytest.mark.parametrize(
    ("name", "dtype", "length", "is_free"),
    [
        ("argmax", "uint8", 3, True),
        ("argmax", "uint8", 15, True),
        ("argmax", "float32", 100, True),
        ("argmax", "float32", 33, False),
        ("argmax", "float16", 5, False),
        ("argmax", "float16", 5000, False),
        ("argminmax", "uint8", 3, False),
    ],
)
def test_only_some_short_rows_may_take_any_registers(name, dtype, length, is_free):
    (source,) = sources_of(name, dtype, (1 << 20, length), 1)
    assert (b".minnctapersm 1" in compiler.compiled(source, "sm_90", form="PTX")) == is_free


def test_top_k_holds_a_short_row_in_registers_and_meets_three_times():
    (source,) = sources_of("topk", "float32", (1 << 18, 256), 1, 8)
    ptx = compiler.compiled(source, "sm_90", form="PTX").decode()
    assert ptx[: ptx.index("bar.sync")].count("ld.global") == 16 and ptx.count("bar.sync") == 3
    assert ".local" not in ptx and ".f64" not in ptx


def test_machine_code_is_kept_on_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(compiler, "PersistentDict", partial(PersistentDict, container_dir=str(tmp_path)))
    monkeypatch.setattr(lp, "CACHING_ENABLED", True)
    cubins = [compiler.cubin_of(KERNEL, architecture) for architecture in ("sm_80", "sm_90")]
    monkeypatch.setattr(compiler, "compiled", pytest.fail)
    assert compiler.cubin_of(KERNEL, "sm_80") == cubins[0] != cubins[1] == compiler.cubin_of(KERNEL, "sm_90")


@pytest.mark.parametrize(
    ("source", "architecture", "words"),
    [(KERNEL.replace("7", "seven"), "sm_90", '"seven" is undefined'), (KERNEL, "sm_35", "sm_35")],
)
def test_compilers_complaint_is_passed_on(source, architecture, words):
    with pytest.raises(CudaError, match=words):
        compiler.cubin_of(source, architecture)


@pytest.mark.parametrize(("name", "wide_loads"), [("float32", True), ("float64", False), ("uint8", False)])
def test_check_of_nearest_compiles_with_whole_quads(name, wide_loads):
    """It has no vectors of its own, so each load has to bring the types that it needs."""
    views = [View.dense(k, np.dtype(name), (2**12, 32)) for k in range(2)]
    calls = take_down(Nearest.checked(*views, 1, "manhattan", "first", False), H100, views, []).calls
    (check,) = (call.recipe for call in calls if isinstance(call.recipe, TeamCheck))
    assembly = compiler.compiled(_program(check, H100).code.text, "sm_90", form="PTX").decode()
    assert bool(re.search(r"ld\.global\S*\.v4\.[bfu]32", assembly)) == wide_loads
