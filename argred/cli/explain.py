"""``argred explain``: the schedule and the analysis of a user's kernel, or of one of argred's operations."""

from __future__ import annotations

import argparse
import os
import re
import runpy
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import loopy as lp
import numpy as np

from argred.analysis import analyze
from argred.analysis.hardware import Hardware
from argred.backends.base import Processor
from argred.backends.c.processor import host_processor
from argred.dtypes import NAMES, dtype_named
from argred.errors import ArgredError, ArgumentError
from argred.operations import OPERATIONS
from argred.schedules import describe_schedule
from argred.schedules.assembly import as_it_stands, has_own_grid
from argred.schedules.report import SMALL
from argred.schedules.table import Machine
from argred.tuning.workloads import Workload


def add_arguments(add: Callable[..., object]) -> None:
    add("what", metavar="WHAT", help=f"FILE.py:NAME, which is run to get a kernel, or one of {', '.join(OPERATIONS)}")
    add("-s", "--size", metavar="NAME=N", action="append", default=[], help="a size of the kernel. Repeat it for each")
    add("--dtype", metavar="[NAME=]TYPE", action="append", default=[], help="of one input, or of all without a type")
    add("--shape", metavar="NxM", help="of the operation's input. For nearest: points, centres and dimensions")
    add("--axis", metavar="N", type=int, help="of the operation")
    add("-k", metavar="N", type=int, default=1, help="of topk or nearest, a window, or a number of segments or groups")
    add("--gpu", metavar="NAME", default="H200", help="the GPU whose tuning the schedule gets (H200)")
    add("--hardware", metavar="PRESET|FILE.yaml", default="nvidia", help="nvidia, nvidia-sectors, amd-gcn or a file")
    add("--group", metavar="X[,Y[,Z]]", default="0", help="the group to follow (0)")
    add("--warp", metavar="N", type=int, default=0, help="the warp to follow (0)")
    add("--full", action="store_true", help="sum over all warps of the group")
    add("--source", action="store_true", help="print the generated source with the counts")
    add("--plot", metavar="FILE.png", type=Path, help="draw which thread touches which line or bank")


def explain(options: argparse.Namespace) -> int:
    is_file = Path(options.hardware).suffix or os.path.isfile(options.hardware)
    hardware = Hardware.load(options.hardware) if is_file else Hardware.preset(options.hardware)
    choice: dict[str, Any] = {"group": _numbers("--group", options.group), "warp": options.warp, "full": options.full}
    launches = _of_operation(options) if options.what in OPERATIONS else [_of_file(options)]
    gpu = Machine.typical_gpu(options.gpu)
    for number, launch in enumerate(launches, 1):
        if len(launches) > 1:
            print(f"{chr(10) * (number > 1)}Launch {number} of {len(launches)}")
        # The schedule comes first, as it is also known at sizes that are too large to simulate.
        is_own = options.what in OPERATIONS
        for passage in [_launch_schedule(*launch, gpu)] if is_own else _schedules(*launch, gpu):
            print(passage, end="\n\n")
        report = analyze(*launch, hardware=hardware, **choice)
        print(*[report.source(), ""] * options.source, report, sep="\n")
        if options.plot:
            report.plot(options.plot.with_stem(f"{options.plot.stem}-{number}") if launches[1:] else options.plot)
    return 0


def _schedules(t_unit: lp.TranslationUnit, sizes: dict[str, int], gpu: Machine) -> Iterator[str]:
    """What ``parallelize`` would do with a user's kernel, on *gpu* and on this machine's cores."""
    machines: dict[str, Any] = {f"a GPU ({gpu.name})": gpu}
    if not isinstance(t_unit.target, lp.CudaTarget) and not any(has_own_grid(t_unit[n]) for n in t_unit.entrypoints):
        cpu = host_processor()
        if not isinstance(t_unit.target, lp.CTarget):
            cpu = Processor("cpu", "CPU", cpu.units, 1, 0, lp.PyOpenCLTarget)
        machines[f"a CPU with {cpu.units} core(s)"] = Machine.of(cpu)
    for title, machine in machines.items():
        try:
            description = describe_schedule(t_unit, machine, sizes)
        except lp.LoopyError as error:  # analyze takes more: any target, and a unit that is preprocessed
            yield f"No schedule from parallelize: {' '.join(str(error).split())}"
            return
        if description.nests:
            yield f"Under parallelize, on {title}:\n{description}"


def _launch_schedule(t_unit: lp.TranslationUnit, sizes: dict[str, int], gpu: Machine) -> str:
    """The line for a launch of an operation. It goes by the kernel's name, as no user wrote its instructions."""
    (name,) = t_unit.entrypoints
    return str(replace(as_it_stands(t_unit, name, gpu, sizes, SMALL), instructions=(name,)))


def _numbers(option: str, text: str) -> tuple[int, ...]:
    parts = [part.strip() for part in re.split("[x,\u00d7]", text)]
    if not all(re.fullmatch("-?[0-9]{1,18}", part) for part in parts):
        raise ArgumentError(f"{option} is '{text}', and must consist of whole numbers.")
    return tuple(map(int, parts))


def _dtype(name: str) -> np.dtype:
    if name not in (*NAMES, "complex64", "complex128"):
        raise ArgumentError(f"--dtype is '{name}'. Use one of {', '.join(NAMES)}.")
    return dtype_named(name)


def _of_operation(options: argparse.Namespace) -> list[tuple[lp.TranslationUnit, dict[str, int]]]:
    if options.shape is None or options.size:
        raise ArgumentError(f"{options.what} takes its sizes from --shape, as in --shape 4096x4096.")
    shape, machine = _numbers("--shape", options.shape), Machine.typical_gpu(options.gpu)
    if min(*shape, options.k) < 1:
        raise ArgumentError("--shape and -k must be positive.")
    dtype = _dtype([*options.dtype[::-1], "float32"][0])
    return Workload(options.what, dtype.name, shape, options.axis, options.k).kernels(machine)


def _of_file(options: argparse.Namespace) -> tuple[lp.TranslationUnit, dict[str, int]]:
    path, _, name = options.what.rpartition(":") if re.search(r":\w+$", options.what) else (options.what, "", "")
    if not os.path.isfile(path):
        raise ArgumentError(f"'{path}' is no file, and none of {', '.join(OPERATIONS)}.")
    if options.shape is not None or options.axis is not None:
        raise ArgumentError("--shape and --axis are for argred's operations. Give a kernel's sizes as in -s n=1024.")
    try:
        names = runpy.run_path(path)
        t_unit = names.get(name)
        t_unit = t_unit() if callable(t_unit) and not isinstance(t_unit, lp.TranslationUnit) else t_unit
    except Exception as error:
        raise ArgredError(f"{path} failed with {type(error).__name__}: {error}") from error
    units = {key: value for key, value in names.items() if isinstance(value, lp.TranslationUnit)}
    if not name and len(units) == 1:
        (t_unit,) = units.values()
    if not isinstance(t_unit, lp.TranslationUnit):
        raise ArgumentError(
            f"write {path}:NAME, with a kernel or a function that makes one. Its kernels: {', '.join(units) or 'none'}."
        )
    if options.dtype and len(t_unit.entrypoints) == 1:  # analyze refuses any other unit
        t_unit = t_unit.with_kernel(_with_dtypes(t_unit.default_entrypoint, options.dtype))
    sizes = {}
    for key, _, number in (text.partition("=") for text in options.size):
        sizes[key.strip()], *more = _numbers(f"the size of '{key}'", number)
        if more:
            raise ArgumentError(f"the size of '{key}' is '{number}'. Give one number, without separators.")
    return t_unit, sizes


def _with_dtypes(kernel: lp.LoopKernel, texts: list[str]) -> lp.LoopKernel:
    """Give *kernel* the types of the options ``--dtype``. One without a name is for all inputs that have no type."""
    dtypes = {key: _dtype(name) for key, _, name in (text.rpartition("=") for text in texts)}
    untyped = [a.name for a in kernel.args if a.dtype is None and a.is_input and not isinstance(a, lp.ValueArg)]
    defaults = dict.fromkeys(untyped, dtypes.pop("")) if "" in dtypes else {}
    for key, dtype in dtypes.items():
        if key not in kernel.arg_dict:
            raise ArgumentError(f"--dtype names '{key}', which is no argument of {kernel.name}.")
        if (own := kernel.arg_dict[key].dtype) is not None and own.numpy_dtype != dtype:
            raise ArgumentError(f"--dtype names '{key}', which already has the type {own.numpy_dtype}.")
    return lp.add_dtypes(kernel, defaults | dtypes)
