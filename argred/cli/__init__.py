"""The ``argred`` command."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import loopy as lp
import numpy as np

import argred
from argred.backends import DriverError
from argred.backends.c.compiler import cure_for, fault_of, find_compiler
from argred.backends.c.processor import host_processor
from argred.backends.cuda.driver import CudaError, describe_gpu, device_count
from argred.backends.opencl.devices import all_devices, kind_of
from argred.cli import explain, reduce
from argred.errors import ArgredError
from argred.runtime.devices import (
    A_DRIVER,
    BACKENDS,
    backend_for,
    backend_named,
    cuda_fault,
    default_queue,
    faults,
    native_backend,
    open_device,
)
from argred.runtime.programs import machine_of
from argred.schedules.table import user_table
from argred.tuning.search import tune
from argred.tuning.workloads import default_workloads, read_workloads


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        return int(options.run(options))
    except (lp.LoopyError, np.exceptions.AxisError, DriverError, MemoryError) as error:
        print(f"argred: {' '.join(str(error).split())}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # the reader has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="argred", description=argred.__doc__)
    parser.add_argument("--version", action="version", version=f"argred {argred.__version__}")
    commands = parser.add_subparsers(required=True, dest="command")

    def command(name: str, run: Callable[[argparse.Namespace], int], text: str) -> Callable[..., object]:
        """Add a command, and return the function that adds an argument to it."""
        subparser = commands.add_parser(name, help=text)
        subparser.set_defaults(run=run)
        return subparser.add_argument

    command("devices", _devices, "list the C back end and the CUDA and OpenCL devices, and test each")
    for name, text in reduce.COMMANDS.items():
        reduce.add_arguments(name, command(name, reduce.reduce, text))
    add = command("tune", _tune, "measure the schedules' parameters where host data runs")
    add("--backend", choices=(*BACKENDS, "cuda"), help="tune this back end, whichever host data runs on")
    add("-i", "--input", metavar="SHAPES.csv", type=Path, help="the shapes to tune for")
    add("-o", "--output", metavar="TABLE.csv", type=Path, help=f"by default {user_table()}".replace("%", "%%"))
    add = command("explain", explain.explain, "show a kernel's schedule, transactions and bank conflicts")
    explain.add_arguments(add)
    return parser


def _native_line() -> str:
    processor, compiler = host_processor(), find_compiler()
    if problem := compiler if isinstance(compiler, str) else fault_of(compiler):
        return f"c    {processor.name} (CPU)  does not work: {problem}. {cure_for(problem)}."
    threads, use = (
        f"{processor.units} thread{'s' * (processor.units > 1)}",
        ", takes host data" * bool(native_backend()),
    )
    return f"c    {processor.name} (CPU, {threads}, {compiler})  works{use}"


def _print_cuda_devices() -> None:
    try:
        gpus = list(map(describe_gpu, range(device_count())))
    except CudaError as error:
        print(f"No CUDA device is listed. {error}", file=sys.stderr)
        return
    for ordinal, (processor, architecture) in enumerate(gpus):
        state = f"does not work: {fault}" if (fault := cuda_fault(ordinal)) else "works"
        print(f"cuda:{ordinal}  {processor.name} (GPU, {architecture})  {state}")


def _devices(options: argparse.Namespace) -> int:
    print(_native_line())
    devices, default, problem = all_devices(), None, None
    try:
        default = default_queue()
    except ArgredError as error:
        problem = error
    chosen = next((choice for choice, device in devices.items() if open_device(device) is default), None)
    for choice, device in devices.items():
        queue = open_device(device)
        state = f"does not work: {queue}" if isinstance(queue, str) else "works"
        if not isinstance(queue, str) and faults[device]:
            state = f"can give wrong results: {faults[device]}"
        state += ", default" * (choice == chosen)
        print(f"{choice}  {device.name.strip()} ({kind_of(device)}, {device.platform.name})  {state}")
    _print_cuda_devices()
    if default is None:
        raise problem or ArgredError(f"no OpenCL device works. Install {A_DRIVER}.")
    return 0


def _tune(options: argparse.Namespace) -> int:
    workloads, path = options.input and read_workloads(options.input), options.output or user_table()
    backend = backend_named(options.backend) if options.backend else backend_for()
    tune(backend, workloads or default_workloads(machine_of(backend).kind), path)
    hint = "" if path.resolve() == user_table().resolve() else " To use it, set ARGRED_TUNING to its path."
    print(f"Wrote {path}.{hint}")
    return 0
