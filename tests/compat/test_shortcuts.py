"""The array functions skip most of loopy's passes and checks. loopy's whole way, on the same kernel, is the oracle."""

import loopy as lp
import numpy as np
import pymbolic.primitives as p
import pytest
from stock import kernel
from support import CPU, GPU

from argred.backends.c.processor import host_processor
from argred.compat import shortcuts
from argred.compat.targets import with_extended_target
from argred.ordering import FUNCTIONS
from argred.runtime.programs import scheduled
from argred.schedules.table import Machine
from argred.schedules.writer import Writer
from argred.tuning.workloads import Workload


def assert_same_source(t_unit):
    short = shortcuts.generate_code(shortcuts.linearize(shortcuts.preprocess(t_unit)))
    with lp.CacheMode(False):
        assert short.device_code() == lp.generate_code_v2(t_unit).device_code()


@pytest.mark.parametrize("device", [host_processor(), CPU, GPU], ids=["c", "cpu", "gpu"])
@pytest.mark.parametrize(
    "workload",
    [
        Workload("argmin", "float32", (1 << 23,)),
        Workload("nanargmin", "float16", (64, 4096), 1),
        Workload("argmax", "int8", (4096, 64), 0),
        Workload("argmin", "uint8", (4096, 3), 1),
        Workload("argmax", "float32", (4096, 19), 1),
        Workload("argmin", "float32", (4096, 5), 0),
        Workload("topk", "float64", (8, 4096), 1, 8),
        Workload("cummin", "float32", (8, 4096), 1),
        Workload("segment_argmin", "int32", (4096,), None, 16),
        Workload("nearest", "float32", (512, 64, 3)),
    ],
    ids=str,
)
def test_array_function_passes_loopys_checks_and_gets_its_source(workload, device, monkeypatch):
    machine = Machine.of(device)
    if workload.function in FUNCTIONS:  # their first calls depend on the short way
        monkeypatch.setattr(shortcuts, "_preprocess_uncached", pytest.fail)
    for recipe in {call.recipe for call in workload.kernel_calls(machine)}:
        assert_same_source(scheduled(recipe, machine)[0])


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (1, 0, 2, 3), (0, 2, 1, 3), (3, 2, 1, 0)])
def test_statements_run_in_the_order_of_their_dependencies_wherever_they_stand(order):
    t_unit = with_extended_target(kernel("{[i]: 0<=i<4}", "out[i] = 0", [lp.GlobalArg("out", np.int32, shape=4)]))
    w, out = Writer(t_unit.default_entrypoint, t_unit.callables_table), p.Variable("out")
    w.assign(out[0], 1)
    with w.loop("k", 3) as k:
        w.assign(out[k], out[k] + 2)
        w.assign(out[k + 1], out[k])
    w.assign(out[3], 7)
    written = w.replace_body(())
    assert_same_source(t_unit.with_kernel(written.copy(instructions=[written.instructions[k] for k in order])))
