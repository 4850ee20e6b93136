"""Which devices there are, which of them work, and which one takes host data."""

from __future__ import annotations

import os
import threading
import warnings
from dataclasses import dataclass
from functools import cache
from typing import Any

import loopy as lp
import numpy as np
import pyopencl as cl
from loopy.version import MOST_RECENT_LANGUAGE_VERSION

from argred.errors import ArgredError
from argred.runtime.programs import Call

_choosing = threading.Lock()
_processes: set[int] = set()


@dataclass(frozen=True)
class _Probe:
    def make(self, target: Any) -> lp.TranslationUnit:
        args = [lp.GlobalArg("out", np.int32, shape=4)]
        version = MOST_RECENT_LANGUAGE_VERSION
        return lp.make_kernel(
            "{[i]: 0<=i<4}", "out[i] = i + 1", args, target=target, name="probe", lang_version=version
        )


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
        queue = cl.CommandQueue(cl.Context([device]))
        result = np.zeros(4, np.int32)
        buffer = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, result.nbytes)
        Call(_Probe(), queue, (), ["out"])([buffer], [])
        cl.enqueue_copy(queue, result, buffer)
    except cl.Error as error:
        lines = [line.strip() for line in str(error).splitlines()]
        return next((line for line in lines if "error" in line), lines[0])
    return queue if result.tolist() == [1, 2, 3, 4] else "a test kernel gave a wrong result"


def default_queue() -> cl.CommandQueue | None:
    """The device that ``PYOPENCL_CTX`` names, else a CPU, else any that works, else *None*."""
    with _choosing:
        return _default_queue(os.environ.get("PYOPENCL_CTX"), os.getpid())


@cache
def _default_queue(choice: str | None, process: int) -> cl.CommandQueue | None:
    _processes.add(process)
    if len(_processes) > 1:  # the driver's threads stayed with the parent, so a launch would hang
        raise ArgredError("OpenCL does not survive a fork. Start this process with multiprocessing's 'spawn' method.")
    if choice:
        try:
            device = cl.choose_devices(interactive=False, answers=choice.split(":"))[0]
        except (cl.Error, RuntimeError, ValueError) as error:
            raise ArgredError(f"PYOPENCL_CTX={choice} names no device ({error}). Run 'argred devices'.") from error
        queue = open_device(device)
        if isinstance(queue, str):
            raise ArgredError(f"PYOPENCL_CTX={choice} names a device that does not work: {queue}")
        return queue
    cpus_first = sorted(all_devices().values(), key=lambda device: not device.type & cl.device_type.CPU)
    return next((queue for queue in map(open_device, cpus_first) if not isinstance(queue, str)), None)


@cache
def warn_of_fallback() -> None:
    warnings.warn(
        "no OpenCL device works, so argred runs on one core through loopy's C target. "
        "Install PoCL (on Debian, pocl-opencl-icd), and check with 'argred devices'.",
        RuntimeWarning,
        stacklevel=5,
    )
