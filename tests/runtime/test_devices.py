"""What other drivers do differently. Stand-ins make the driver at hand behave like them."""

import re
import warnings
from functools import cache

import loopy as lp
import numpy as np
import pyopencl as cl
import pytest
from pyopencl.array import to_device
from support import ROOT, assert_same, python, running_oracle, sorted_oracle

import argred
from argred import cli
from argred.compat import targets
from argred.operations.nearest import Nearest
from argred.runtime import devices

pytestmark = pytest.mark.usefixtures("in_opencl")

A = np.random.default_rng(0).permutation(120).astype(np.float32).reshape(40, 3)


@pytest.fixture
def afresh(monkeypatch, queue):
    """No device has been tried yet. Returns a queue in a context without kernels."""
    monkeypatch.delenv("PYOPENCL_CTX", raising=False)
    monkeypatch.setattr(devices, "all_devices", lambda: {"0:0": queue.device})
    monkeypatch.setattr(cl, "choose_devices", lambda **_: [queue.device])
    for name, value in [
        ("faults", {}),
        *((n, cache(getattr(devices, n).__wrapped__)) for n in ("open_device", "_default_queue", "_warn_once")),
    ]:
        for module in (devices, cli):
            if hasattr(module, name):
                monkeypatch.setattr(module, name, value)
    context = cl.Context([queue.device])
    yield cl.CommandQueue(context)


@pytest.fixture
def cutting(monkeypatch, afresh):
    """Like Mesa's llvmpipe, which leaves a loop after 65,535 steps."""

    def cut_short(self, planner, inputs, results):
        planner.call(self, {"steps": 65_535, "factor": devices._FACTOR}, {"out": results[0]})

    monkeypatch.setattr(devices._Probe, "plan", cut_short)
    monkeypatch.setattr(devices, "_PATIENCE", 120)
    return afresh


def test_device_that_cuts_loops_short_is_never_the_default(cutting, capsys):
    assert devices.default_queue() is None
    assert cli.main(["devices"]) == 1
    assert "can give wrong results: it cuts long loops short" in capsys.readouterr().out


@pytest.mark.parametrize("way", ["PYOPENCL_CTX", "queue", "array", "family", "pipeline"])
def test_choice_of_a_device_that_cuts_loops_short_gets_a_warning(cutting, monkeypatch, way):
    monkeypatch.setenv("PYOPENCL_CTX", "0:0")
    with pytest.warns(RuntimeWarning, match="cuts long loops short"):
        if way == "pipeline":
            argred.pipeline([argred.make_kernel("{[j]: 0<=j<3}", "ix = argmin(j, x[j], j)")], [], queue=cutting)
        elif way == "family":
            argred.cummin(to_device(cutting, A))[1].get()
        elif way == "array":
            argred.argmin(to_device(cutting, A), 1).get()
        else:
            argred.argmin(A, 1, queue=cutting if way == "queue" else None)


def test_sound_device_is_tried_quietly_while_the_users_queue_is_held_up(afresh, monkeypatch):
    monkeypatch.setattr(devices, "_PATIENCE", 120)
    a, gate = to_device(afresh, A), cl.UserEvent(afresh.context)
    cl.enqueue_barrier(afresh, [gate])
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", RuntimeWarning)
            result = argred.argmin(a, 1)
        assert devices.faults == {afresh.device: ""}
    finally:
        gate.set_status(cl.command_execution_status.COMPLETE)
    assert_same(result.get(), A.argmin(1))


def test_device_without_float64_takes_float32_and_passes_on_host_data(afresh, monkeypatch):
    monkeypatch.setattr(cl.Device, "double_fp_config", 0)
    assert_same(argred.topk(to_device(afresh, A), 2)[1].get(), sorted_oracle(A, "argmax")[:, :2])
    fine, whole = 1 + A.astype(float) * 1e-12, A.astype(np.int32)
    with pytest.raises(TypeError, match="cannot compute with dtype float64"):
        argred.argmin(to_device(afresh, fine), 1)
    with pytest.raises(TypeError, match=r"has float64\. Use float32, or unset ARGRED_BACKEND"):
        argred.argmin(fine, 1, queue=afresh)
    monkeypatch.delenv("ARGRED_BACKEND")
    monkeypatch.setenv("PYOPENCL_CTX", "0:0")
    with pytest.warns(RuntimeWarning, match="has float64, so argred runs such host data on the C back end"):
        assert_same(argred.argmin(fine, 1, queue=afresh), A.argmin(1))
    assert_same(argred.cummin(fine)[1], running_oracle(A))
    assert_same(argred.nearest(whole, whole), np.arange(40))
    assert_same(argred.nearest(A, A.astype(float), 2)[:, 0], np.arange(40))


def test_device_that_flushes_subnormals_gets_a_warning_for_float32(afresh, monkeypatch):
    monkeypatch.setattr(cl.Device, "single_fp_config", afresh.device.single_fp_config & ~cl.device_fp_config.DENORM)
    monkeypatch.setattr(targets, "_warn_of_flushing", targets._warn_of_flushing.__wrapped__)
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        argred.argmax(A.astype(np.uint8), 1, queue=afresh)
    with pytest.warns(RuntimeWarning, match="subnormal"):
        argred.argmin(A, 1, queue=afresh)
    with pytest.warns(RuntimeWarning, match="subnormal"):
        argred.make_kernel("{[j]: 0<=j<3}", "ix = argmin(j, x[j], j)").executor(afresh.context)


@pytest.mark.parametrize("option", ["-cl-denorms-are-zero", "-cl-unsafe-math-optimizations", "-cl-fast-relaxed-math"])
def test_build_option_that_flushes_subnormals_gets_a_warning(afresh, monkeypatch, option):
    knl = argred.make_kernel("{[j]: 0<=j<3}", "ix = argmin(j, x[j], j)")
    with pytest.warns(lp.LoopyWarning, match=f"{option}.*subnormal"):
        lp.set_options(knl, build_options=[option]).executor(afresh.context)
    monkeypatch.setenv("PYOPENCL_BUILD_OPTIONS", option)
    with pytest.warns(lp.LoopyWarning, match=f"{option}.*subnormal"):
        devices.open_device(afresh.device)


class Lazy(cl.CommandQueue):
    """Like Mesa's rusticl, it starts nothing before a flush."""

    def __init__(self, context):
        super().__init__(context)
        self.gate = cl.UserEvent(context)
        cl.enqueue_barrier(self, [self.gate])

    def flush(self):
        if self.gate.command_execution_status != cl.command_execution_status.COMPLETE:
            self.gate.set_status(cl.command_execution_status.COMPLETE)
        super().flush()


@pytest.mark.parametrize("name", ["argmin", "cummin", "preshuffle", "input"])
def test_what_another_queue_may_wait_for_is_flushed(queue, name):
    if "NVIDIA" in queue.device.platform.vendor:
        pytest.skip("this driver needs no flush, and gets none")
    lazy, a = Lazy(queue.context), to_device(queue, A)
    try:
        if name == "input":
            a = a.with_queue(lazy)
            a.events.append(cl.enqueue_marker(lazy))
            argred.argmin(a, 1, queue=queue)
        else:
            getattr(argred, name)(a, queue=lazy)
        assert lazy.gate.command_execution_status == cl.command_execution_status.COMPLETE
    finally:
        lazy.flush()
        lazy.finish()


def test_queue_that_has_lost_its_context_is_named(queue):
    class Orphan(cl.CommandQueue):
        @property
        def context(self):
            raise cl.LogicError("clRetainContext failed: INVALID_CONTEXT")

    with pytest.raises(ValueError, match="context is gone"):
        argred.argmin(A, queue=Orphan(queue.context))


def test_project_keeps_the_context_of_each_queue_that_it_makes():
    """On Intel's CPU runtime, a queue does not."""
    patterns = ["README.md", "docs/*.rst", "examples/*.py", "benchmarks/*.py", "argred/**/*.py"]
    dropping = re.compile(r"CommandQueue\(cl\.(Context|create_some_context)\(")
    assert not [path for p in patterns for path in ROOT.glob(p) if dropping.search(path.read_text(encoding="utf-8"))]


@pytest.mark.parametrize("step", [1, -1])
def test_large_host_data_is_shared_from_the_start_of_a_line(queue, monkeypatch, step):
    """Intel's CPU runtime copies any other memory."""

    def recording(context, flags, size=0, hostbuf=None, original=cl.Buffer):
        if getattr(hostbuf, "nbytes", 0) > 1 << 21:
            places.append(hostbuf.ctypes.data % 128)
        return original(context, flags, size, hostbuf)

    places, whole = [], np.full(1_200_064, -1, np.float32)
    a = whole[(20 - whole.ctypes.data) % 128 // 4 :][:1_200_000][::step]
    a[:] = np.random.default_rng(0).permutation(a.size)
    monkeypatch.setattr(cl, "Buffer", recording)
    assert argred.argmin(a) == a.argmin()
    assert_same(argred.segment_argmin(a, [0, a.size]), [a.argmin()])
    assert places == [0 if queue.device.type & cl.device_type.CPU else 20] * 2


def test_no_driver_and_no_compiler_gets_one_line_with_the_ways_out(tmp_path):
    np.save(tmp_path / "a.npy", A)
    program = """if True:
        import sys, pyopencl as cl, argred.cli
        cl.get_platforms, sys.modules["ziglang"] = list, None
        exit(argred.cli.main(["argmin", "a.npy"]))
    """
    process = python("-c", program, cwd=tmp_path, PATH=str(tmp_path), PYOPENCL_CTX="", ARGRED_BACKEND="", CC="")
    (line,) = process.stderr.splitlines()
    assert process.returncode == 1
    assert re.search(
        r"no C compiler.*gcc or clang.*argred\[cc\].*pocl-opencl-icd.*without root conda-forge's pocl-cpu", line
    )


@pytest.mark.parametrize("k", [1, 2])
def test_large_input_whose_kernel_takes_no_offset_stays_where_it_is(k):
    """A slab of centres starts at a block, which need not start a line."""
    centers = np.random.default_rng(0).random((400_016, 3), np.float32)
    points, blocks = centers[[-1, 20]], argred.preshuffle(centers)._blocks
    block = blocks.shape[2]
    search = Nearest.checked(points, centers[block:], k, "sqeuclidean", "first", False)
    (index,) = search.run(devices.backend_for(), [points, blocks[1:]])
    assert index.flat[0] == len(centers) - block - 1
