"""The kernels behind tests/golden. As a script, it writes their source into a folder."""

import sys
from pathlib import Path

import loopy as lp
import numpy as np
from schedules.users_kernels import DEVICES, MEASURED
from support import CPU, GPU, native, target_for

import argred

ROWS = "{[i,j]: 0<=i<n and 0<=j<m}"
TARGETS = {"pyopencl.cl": lp.PyOpenCLTarget, "opencl.cl": lp.OpenCLTarget, "cuda.cu": lp.CudaTarget, "c.c": lp.CTarget}


def rows(target, outline=True):
    """Each of these finds the smallest ``abs(a[i,j] - b[j])`` in every row."""
    knl = argred.make_kernel(
        ROWS, "v[i], ix[i] = argmin(j, abs(a[i,j] - b[j]), j)", target=target(), outline=outline, name="rows"
    )
    return lp.add_dtypes(knl, {"a,b": np.float32})


KERNELS = {
    **{f"outlined.{name}": lambda target=target: rows(target) for name, target in TARGETS.items()},
    **{f"step.{name}": lambda target=target: rows(target, outline=False) for name, target in TARGETS.items()},
    "cpu.pyopencl.cl": lambda: argred.parallelize(rows(lp.PyOpenCLTarget), CPU, {"n": 2, "m": 2**20}),
    "cpu.c.c": lambda: argred.parallelize(rows(lp.CTarget), native(8), {"n": 2, "m": 2**20}),
    "gpu.pyopencl.cl": lambda: argred.parallelize(rows(lp.PyOpenCLTarget), GPU, {"n": 2, "m": 2**20}),
    "gpu.cuda.cu": lambda: argred.parallelize(rows(lp.CudaTarget), GPU, {"n": 8, "m": 4096}),
}
#: The general schedule: the kernel's name in ``MEASURED``, and the device.
GENERAL = {
    "min_plus.cpu.cl": ("min_plus", CPU),
    "softmax.cpu.c": ("softmax", native(8)),
    "dijkstra.gpu.cl": ("dijkstra", DEVICES["gpu"]),
}


def general(file_name):
    name, device = GENERAL[file_name]
    return argred.parallelize(MEASURED[name].unit(name=name, target=target_for(device)), device, MEASURED[name].hints)


if __name__ == "__main__":
    for name, make in KERNELS.items():
        Path(sys.argv[1], name).write_text(argred.generate_code(make()) + "\n")
    for name in GENERAL:
        Path(sys.argv[1], name).write_text(argred.generate_code(general(name)) + "\n")
