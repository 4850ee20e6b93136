"""Which devices there are, which of them work, and which one takes host data."""

from __future__ import annotations

import os
import shutil
import threading
import time
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any

import loopy as lp
import numpy as np
import pyopencl as cl
from loopy import MOST_RECENT_LANGUAGE_VERSION

from argred.errors import ArgredError
from argred.runtime.forks import refuse_after_fork, refuse_if_driver_is_lost, unlocked_in_child
from argred.runtime.programs import Call
from argred.runtime.queues import QueueState, state_of

GET_A_DRIVER = "Install a driver such as PoCL (Debian's pocl-opencl-icd, or without root conda-forge's pocl-cpu)"
CUTS_LOOPS = "it cuts long loops short"

_STEPS, _FACTOR = 70_000, 1_664_525  # Mesa's llvmpipe leaves a loop after 65,535 steps
_PATIENCE = 2.0  # seconds that a user's call waits for the test of a device, which may be busy

_choosing = unlocked_in_child(threading.Lock())


@dataclass(frozen=True)
class _Probe:
    """A result without a loop, and one from a recurrence that no compiler can turn into a formula."""

    def make(self, target: Any) -> lp.TranslationUnit:
        knl = lp.make_kernel(
            ["{[group]: 0 <= group < 1}", "{[step]: 0 <= step < steps}"],
            """
            for group
                <uint32> x = 0  {id=start}
                x = factor*x + 1  {id=step, dep=start, inames=group:step}
                out[0] = factor + 1  {id=plain}
                out[1] = x  {dep=step:plain}
            end
            """,
            [lp.GlobalArg("out", np.uint32, shape=2), lp.ValueArg("steps", np.int32), lp.ValueArg("factor", np.uint32)],
            target=target, name="probe", lang_version=MOST_RECENT_LANGUAGE_VERSION,
            silenced_warnings=["write_race(*)"],
        )  # fmt: skip
        return lp.tag_inames(knl, {"group": "g.0"})


class _Trial:
    """The probe, on a queue of its own, so that it waits for none of the user's commands."""

    def __init__(self, context: cl.Context, device: cl.Device) -> None:
        self.queue, self.result = cl.CommandQueue(context, device), np.zeros(2, np.uint32)
        call = Call(_Probe(), self.queue, (("steps", _STEPS), ("factor", _FACTOR)), (("out", self.result.dtype),))
        self.buffer = cl.Buffer(context, cl.mem_flags.READ_WRITE, self.result.nbytes)
        self.event, self.deadline = call(self.queue, [self.buffer], []), time.monotonic() + _PATIENCE
        self.queue.flush()

    def ends_in_time(self) -> bool:
        while self.event.command_execution_status > cl.command_execution_status.COMPLETE:
            if time.monotonic() > self.deadline:
                return False
            time.sleep(0.001)
        return True

    def fault(self) -> str:
        """Wait for the probe, and say what is wrong with the device, if anything."""
        cl.enqueue_copy(self.queue, self.result, self.buffer)
        plain, looped = self.result.tolist()
        if plain != _FACTOR + 1:
            return "a test kernel gave a wrong result"
        geometric_sum = (pow(_FACTOR, _STEPS, (_FACTOR - 1) << 32) - 1) // (_FACTOR - 1)
        return "" if looped == geometric_sum else CUTS_LOOPS


#: What the probe has found on each device, or the probe while it runs.
faults: dict[cl.Device, str | _Trial] = {}


def vetted(queue: cl.CommandQueue) -> QueueState:
    """The state of a queue that a call is about to use. One on a device that fails the probe gets a warning."""
    state = state_of(queue)
    if not state.is_vetted:
        device = state.device
        try:
            found = faults[device] if device in faults else faults.setdefault(device, _Trial(state.context, device))
            if isinstance(found, _Trial):
                if not found.ends_in_time():  # a later call looks again
                    return state
                found = faults[device] = found.fault()
        except cl.Error:  # the call's own kernel will say what is wrong
            found = faults[device] = ""
        if found:
            message = f"{device.name} can give wrong results: {found}. Use another device (see 'argred devices')."
            warnings.warn(message, RuntimeWarning, stacklevel=1)
        state.is_vetted = True
    return state


def all_devices() -> dict[str, cl.Device]:
    """Every device, under the value of ``PYOPENCL_CTX`` that picks it."""
    found = {}
    try:
        platforms = cl.get_platforms()
    except cl.Error:  # no driver is installed
        return {}
    for i, platform in enumerate(platforms):
        try:
            found.update({f"{i}:{j}": device for j, device in enumerate(platform.get_devices())})
        except cl.Error:  # a driver without its hardware
            continue
    return found


@cache
def open_device(device: cl.Device) -> cl.CommandQueue | str:
    """A queue for the device, or what is wrong with it. Some drivers list a device that builds nothing."""
    try:
        trial = _Trial(cl.Context([device]), device)
        fault = faults[device] = trial.fault()
    except cl.Error as error:
        lines = [line.strip() for line in str(error).splitlines()]
        return next((line for line in lines if "error" in line), lines[0])
    return trial.queue if fault in ("", CUTS_LOOPS) else fault


def default_queue() -> cl.CommandQueue | None:
    """The device that ``PYOPENCL_CTX`` names, else a CPU, else any that works, else *None*."""
    refuse_after_fork()
    with _choosing:
        return _default_queue(os.environ.get("PYOPENCL_CTX"))


@cache
def _default_queue(choice: str | None) -> cl.CommandQueue | None:
    if choice:
        try:
            device = cl.choose_devices(interactive=False, answers=choice.split(":"))[0]
        except (cl.Error, RuntimeError, ValueError) as error:
            refuse_if_driver_is_lost(error)
            raise ArgredError(f"PYOPENCL_CTX={choice} names no device ({error}). Run 'argred devices'.") from error
        queue = open_device(device)
        if isinstance(queue, str):
            raise ArgredError(f"PYOPENCL_CTX={choice} names a device that does not work: {queue}")
        vetted(queue)
        return queue
    return _first_sound(all_devices().values())


def _first_sound(devices: Iterable[cl.Device]) -> cl.CommandQueue | None:
    for device in sorted(devices, key=lambda device: not device.type & cl.device_type.CPU):
        if not isinstance(queue := open_device(device), str) and not faults[device]:
            return queue
    return None


@cache
def queue_with_doubles() -> cl.CommandQueue | None:
    """For host data that needs float64, where its own device has none. *None* stands for the C target."""
    with _choosing:
        queue = _first_sound(device for device in all_devices().values() if device.double_fp_config)
    if queue is None:
        _fall_back("no OpenCL device that works has float64", stacklevel=1)
    return queue


@cache
def warn_of_fallback() -> None:
    _fall_back("no OpenCL device works", stacklevel=6)


def _fall_back(reason: str, stacklevel: int) -> None:
    if not shutil.which("gcc"):  # the compiler that loopy's C target calls
        raise ArgredError(f"{reason}, and there is no C compiler. {GET_A_DRIVER}, or gcc.")
    warnings.warn(
        f"{reason}, so argred runs on one core through loopy's C target. {GET_A_DRIVER}, and check with "
        "'argred devices'.",
        RuntimeWarning,
        stacklevel=stacklevel,
    )
