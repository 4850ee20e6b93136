"""How much work a call on host data hands to a device at once. Python sees Ctrl-C only once that is done.

Work is an estimate, in nanoseconds of one core of a modest CPU. It decides where launches end, and never a result.
"""

from __future__ import annotations

from argred.schedules.table import Machine

CORE_WORK = 1 << 28
_GPU_UNIT = 8  # the cores that one compute unit of a GPU is worth


def launch_work(machine: Machine | None) -> int:
    """*None* is the C target, which has one core and no vectors."""
    if machine is None:
        return CORE_WORK // 4
    return CORE_WORK * machine.units * (_GPU_UNIT if machine.kind == "gpu" else 1)
