"""The back ends, which build and launch kernels, and the types of theirs that users pass in."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pyopencl as cl
from pyopencl.array import Array

from argred.backends.cuda.arrays import CudaArray
from argred.backends.opencl.queues import state_of
from argred.errors import ArgumentError

Allocator = Callable[[int], Any]
Device = cl.Device
DeviceArray = Array | CudaArray
DriverError = cl.Error
Event = cl.Event
OpenCLArray = Array
Queue = cl.CommandQueue


def download(array: DeviceArray) -> np.ndarray:
    """``array.get()``, which after a fork would hang."""
    if isinstance(array, CudaArray):
        return array.get()
    if array.queue is None:
        raise ArgumentError("this array has no queue. Attach one with its with_queue method.")
    state_of(array.queue)
    return array.get()
