"""Which devices work, and which back end takes host data."""

from __future__ import annotations

import os
import threading
import time
import warnings
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, TypeVar

import loopy as lp
import numpy as np

from argred.backends import Device, DriverError, Event, OpenCLArray, Queue, download
from argred.backends.base import Backend, DeviceBackend, Memo, NoDoublesError
from argred.backends.c.backend import CBackend
from argred.backends.c.compiler import NoHalvesError, cure_for, find_compiler, host_compiler
from argred.backends.c.processor import host_processor
from argred.backends.cuda.arrays import CudaArray
from argred.backends.cuda.backend import CudaBackend
from argred.backends.cuda.driver import CudaError, current_ordinal
from argred.backends.environment import watcher
from argred.backends.locks import in_child, unlocked_in_child
from argred.backends.opencl.backend import OpenCLBackend
from argred.backends.opencl.devices import all_devices, chosen_device, kind_of
from argred.backends.opencl.forks import refuse_after_fork
from argred.errors import ArgredError, ArgumentError, warn_user
from argred.inputs.views import View
from argred.passes.creation import make_kernel
from argred.runtime.execution import run_on_device
from argred.runtime.plans import Planner

BACKENDS = ("c", "opencl")  # for host data
A_DRIVER = "a driver such as PoCL (Debian's pocl-opencl-icd, or without root conda-forge's pocl-cpu)"
CUTS_LOOPS = "it cuts long loops short"

_STEPS, _FACTOR = 70_000, 1_664_525  # Mesa's llvmpipe leaves a loop after 65,535 steps
_PATIENCE = 2.0  # seconds that a user's call waits for the test of a device, which may be busy

_choosing = unlocked_in_child(threading.Lock())
B = TypeVar("B", bound=DeviceBackend)


@dataclass(frozen=True)
class _Probe:
    """The test kernel. One result needs no loop, and one comes from a recurrence that no compiler can solve."""

    results = (((2,), np.dtype(np.uint32)),)

    def plan(self, planner: Planner, inputs: list[View], results: list[View]) -> None:
        planner.call(self, {"steps": _STEPS, "factor": _FACTOR}, {"out": results[0]})

    def make(self, target: Any) -> lp.TranslationUnit:
        knl = make_kernel(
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
            target=target, name="probe", silenced_warnings=["write_race(*)"],
        )  # fmt: skip
        return lp.tag_inames(knl, {"group": "g.0"})


class _RunningProbe:
    """The test kernel on a back end of its own, where it waits for none of the user's commands."""

    def __init__(self, backend: DeviceBackend) -> None:
        (self.result,) = run_on_device(backend, _Probe(), [])
        self.backend, self.deadline = backend, time.monotonic() + _PATIENCE

    def ends_in_time(self) -> bool:
        while not self.backend.is_done():
            if time.monotonic() > self.deadline:
                return False
            time.sleep(0.001)
        return True

    def fault(self) -> str:
        """Wait for the kernel, and say what is wrong with the device, if anything."""
        plain, looped = download(self.result).tolist()
        if plain != _FACTOR + 1:
            return "a test kernel gave a wrong result"
        geometric_sum = (pow(_FACTOR, _STEPS, (_FACTOR - 1) << 32) - 1) // (_FACTOR - 1)
        return "" if looped == geometric_sum else CUTS_LOOPS


#: What the test has found on each device, or the test while it runs.
faults: dict[Hashable, str | _RunningProbe] = {}


def tested(backend: B) -> B:
    """Return *backend*, which a call is about to use. If its device fails the test, warn once."""
    if not backend.state.is_tested:
        device = backend.state.device
        try:
            found = faults[device] if device in faults else faults.setdefault(device, _RunningProbe(backend.sibling()))
            if isinstance(found, _RunningProbe):
                if not found.ends_in_time():  # a later call looks again
                    return backend
                found = faults[device] = found.fault()
        except DriverError:  # the call's own kernel will say what is wrong
            found = faults[device] = ""
        if found:
            name = backend.processor().name
            message = f"{name} can give wrong results: {found}. Use another device (see 'argred devices')."
            warnings.warn(message, RuntimeWarning, stacklevel=1)
        backend.state.is_tested = True
    return backend


@cache
def open_device(device: Device) -> Queue | str:
    """A queue for the device, or what is wrong with it. Some drivers list a device that builds nothing."""
    try:
        backend = OpenCLBackend.on(device)
        fault = faults[device] = _RunningProbe(backend).fault()
    except DriverError as error:
        lines = [line.strip() for line in str(error).splitlines()]
        return next((line for line in lines if "error" in line), lines[0])
    return backend.queue if fault in ("", CUTS_LOOPS) else fault


def cuda_fault(ordinal: int) -> str:
    """What is wrong with this CUDA device, if anything."""
    try:
        return _RunningProbe(CudaBackend.on(ordinal)).fault()
    except CudaError as error:
        return " ".join(str(error).split())


def default_queue() -> Queue | None:
    """The OpenCL queue that argred would pick, or *None* if no device works.

    Its device is the one that ``PYOPENCL_CTX`` names, else a CPU, else any other.
    """
    refuse_after_fork()
    with _choosing:
        return _default_queue(os.environ.get("PYOPENCL_CTX"))


@cache
def _default_queue(choice: str | None) -> Queue | None:
    if not choice:
        return _first_sound(all_devices().values())
    queue = open_device(chosen_device(choice))
    if isinstance(queue, str):
        raise ArgredError(f"PYOPENCL_CTX={choice} names a device that does not work: {queue}")
    return tested(OpenCLBackend(queue)).queue


def _first_sound(devices: Iterable[Device]) -> Queue | None:
    for device in sorted(devices, key=lambda device: kind_of(device) != "CPU"):
        if not isinstance(queue := open_device(device), str) and not faults[device]:
            return queue
    return None


def check_queue(queue: object) -> None:
    if queue is not None and not isinstance(queue, Queue):
        raise TypeError(f"queue must be a pyopencl.CommandQueue, not a {type(queue).__name__}.")


def backend_for(
    array: Any = None, queue: Queue | None = None, allocator: Any = None, wait_for: Iterable[Event] | None = None
) -> Backend:
    """The back end for a call whose first input is *array*. For host data, this waits for the events *wait_for*."""
    if isinstance(array, CudaArray):
        if queue is not None or allocator is not None or wait_for:
            raise ArgumentError("queue, allocator and wait_for are for OpenCL. A CUDA array uses its current stream.")
        return CudaBackend(array)
    if queue is not None:
        check_queue(queue)
    events = list(wait_for) if wait_for else ()
    if events and not all(isinstance(event, Event) for event in events):
        raise TypeError("wait_for must be a list of pyopencl.Event.")
    if isinstance(array, OpenCLArray):
        if (queue := queue or array.queue) is None:
            raise ArgumentError("this array has no queue. Pass queue=, or attach one with its with_queue method.")
        on_device = OpenCLBackend(queue, allocator or array.allocator, events)
        return on_device if on_device.state.is_tested else tested(on_device)
    backend = _host_backend(queue)
    for event in events:
        event.wait()
    return backend


def forced_backend() -> str:
    """One of :data:`BACKENDS`, as ``ARGRED_BACKEND`` says, or nothing."""
    name = os.environ.get("ARGRED_BACKEND", "")
    if (known := name.strip().lower()) not in ("", *BACKENDS):
        raise ArgumentError(f"ARGRED_BACKEND={name} names no back end. Use {' or '.join(BACKENDS)}, or unset it.")
    return known


def backend_named(name: str) -> Backend:
    """The back end of this name, on its default device."""
    if name == "c":
        return _c_backend(host_compiler(), host_processor())
    if name == "cuda":
        return CudaBackend.on(current_ordinal())
    if (queue := default_queue()) is None:
        raise ArgredError(f"the back end opencl was asked for, and no OpenCL device works. Install {A_DRIVER}.")
    return tested(OpenCLBackend(queue))


_c_backend = lru_cache(maxsize=8)(CBackend)  # each keeps its plans
_environment = watcher("ARGRED_BACKEND", "PYOPENCL_CTX", "CC", "OMP_NUM_THREADS")
_native = Memo(8)
in_child(_native.clear)  # a worker often takes other cores than its parent


def native_backend() -> Backend | None:
    """The C back end, if host data without a queue goes there. This leaves OpenCL alone, so it works after a fork."""
    backend: Backend | None = _native.get(key := _environment())
    if backend is None:
        forced = forced_backend()
        if forced == "c" or not (forced or os.environ.get("PYOPENCL_CTX") or isinstance(find_compiler(), str)):
            backend = _native.keep(key, backend_named("c"))
    return backend


def _host_backend(queue: Queue | None) -> Backend:
    if queue is not None:
        if forced_backend() != "c":
            return tested(OpenCLBackend(queue))
        _warn_once("ARGRED_BACKEND=c sends host data to the C back end, so queue= is ignored for it.")
    if (native := native_backend()) is not None:
        return native
    if forced_backend() or os.environ.get("PYOPENCL_CTX"):
        return backend_named("opencl")
    problem = str(find_compiler())
    if default_queue() is None:
        raise ArgredError(f"{problem}, and no OpenCL device works. {cure_for(problem)}. Or install {A_DRIVER}.")
    if problem.startswith("CC="):
        _warn_once(f"{problem}, so host data runs on OpenCL. {cure_for(problem)}.")
    return backend_named("opencl")


def backend_with_doubles() -> Backend:
    """The back end for host data that needs float64, where its own device has none."""
    with _choosing:
        queue = _first_sound(device for device in all_devices().values() if device.double_fp_config)
    if queue is not None:
        return tested(OpenCLBackend(queue))
    problem = "no OpenCL device that works has float64"
    if forced_backend() == "opencl":
        raise NoDoublesError(f"{problem}. Use float32, or unset ARGRED_BACKEND.")
    if isinstance(found := find_compiler(), str):
        raise ArgredError(f"{problem}, and {found}. {cure_for(found)}.")
    _warn_once(f"{problem}, so argred runs such host data on the C back end.")
    return backend_named("c")


def backend_with_halves(error: NoHalvesError) -> Backend:
    """The back end for host data in float16, where the C compiler has none. Without one, this raises *error*."""
    if forced_backend() or default_queue() is None:
        raise error
    return backend_named("opencl")


@cache
def _warn_once(message: str) -> None:
    warn_user(message)
