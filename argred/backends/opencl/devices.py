"""List, choose and describe OpenCL devices."""

from __future__ import annotations

import loopy as lp
import pyopencl as cl

from argred.backends.base import Processor
from argred.backends.opencl.forks import refuse_if_driver_is_lost
from argred.errors import ArgredError

_LOCAL_BYTES_PER_ITEM = 48  # room for a candidate with four indices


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


def chosen_device(choice: str) -> cl.Device:
    """The device that this value of ``PYOPENCL_CTX`` names."""
    try:
        return cl.choose_devices(interactive=False, answers=choice.split(":"))[0]
    except (cl.Error, RuntimeError, ValueError) as error:
        refuse_if_driver_is_lost(error)
        raise ArgredError(f"PYOPENCL_CTX={choice} names no device ({error}). Run 'argred devices'.") from error


def kind_of(device: cl.Device) -> str:
    return "GPU" if device.type & cl.device_type.GPU else "CPU" if device.type & cl.device_type.CPU else "other"


def processor_of(device: cl.Device) -> Processor:
    kind, name = "cpu" if kind_of(device) == "CPU" else "gpu", " ".join(f"{device.platform.name} {device.name}".split())
    limits = (device.max_work_group_size, device.max_work_item_sizes[0], device.local_mem_size // _LOCAL_BYTES_PER_ITEM)
    size, lanes = max(min(limits), 1), getattr(device, "native_vector_width_float", 16)
    return Processor(
        kind, name, device.max_compute_units, size, device.local_mem_size, lp.PyOpenCLTarget, native_lanes=lanes
    )
