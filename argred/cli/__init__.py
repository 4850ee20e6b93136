"""The ``argred`` command."""

from __future__ import annotations

import argparse
import os
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import loopy as lp
import numpy as np
from tqdm import tqdm

import argred
from argred.backends import DriverError
from argred.backends.c.compiler import cure_for, fault_of, find_compiler
from argred.backends.c.processor import host_processor
from argred.backends.opencl.devices import all_devices, kind_of
from argred.cli import explain
from argred.errors import ArgredError
from argred.files.access import regular_file, replacing
from argred.runtime.devices import (
    A_DRIVER,
    BACKENDS,
    backend_for,
    backend_named,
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

    command("devices", _devices, "list the C back end and the OpenCL devices, and test each")
    for name, which in (("argmin", "smallest"), ("argmax", "largest")):
        add = command(name, _reduce, f"find the {which} element of an array")
        add("file", metavar="FILE.npy", type=Path)
        add("--axis", metavar="N", type=int, help="reduce along this axis, not over the whole array")
        add("--out", metavar="FILE.npy", type=Path, help="save the indices instead of printing them")
        text = "how much of the file is in memory at once, such as 64M or 2G (256M)"
        add("--memory", metavar="SIZE", type=_size, help=text)
        text = "show a bar on standard error (by default on a terminal)"
        add("--progress", action=argparse.BooleanOptionalAction, help=text)
    add = command("tune", _tune, "measure the schedules' parameters where host data runs")
    add("--backend", choices=BACKENDS, help="tune this back end, whichever host data runs on")
    add("-i", "--input", metavar="SHAPES.csv", type=Path, help="the shapes to tune for")
    add("-o", "--output", metavar="TABLE.csv", type=Path, help=f"by default {user_table()}".replace("%", "%%"))
    add = command("explain", explain.explain, "show a kernel's schedule, transactions and bank conflicts")
    explain.add_arguments(add)
    return parser


def _size(text: str) -> int:
    match = re.fullmatch(r"(\d{1,30}(?:\.\d+)?)\s*(?:([KMGT])I?)?B?", text.strip().upper())
    if match is None:
        raise argparse.ArgumentTypeError(f"'{text}' is no size. Write one such as 64M or 2G.")
    return int(float(match[1]) * 1024 ** " KMGT".index(match[2] or " "))


def _native_line() -> str:
    processor, compiler = host_processor(), find_compiler()
    if problem := compiler if isinstance(compiler, str) else fault_of(compiler):
        return f"c    {processor.name} (CPU)  does not work: {problem}. {cure_for(problem)}."
    threads, use = (
        f"{processor.units} thread{'s' * (processor.units > 1)}",
        ", takes host data" * bool(native_backend()),
    )
    return f"c    {processor.name} (CPU, {threads}, {compiler})  works{use}"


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


def _reduce(options: argparse.Namespace) -> int:
    array = _load(options.file)
    if options.out is not None and os.path.exists(options.out) and options.out.samefile(options.file):
        raise ArgredError(f"{options.out} is the input. Choose another file for --out.")
    hidden = None if options.progress is None else not options.progress
    bar = tqdm(total=array.nbytes, unit="B", unit_scale=True, unit_divisor=1024, disable=hidden, leave=hidden is False)
    with bar, argred.streaming(options.memory, progress=lambda count: bar.update(count * array.itemsize)):
        indices = getattr(argred, options.command)(array, options.axis)
    if options.out is not None:
        with replacing(options.out) as file:
            np.save(file, indices, allow_pickle=False)
    elif indices.size:  # a line for each index, or for each row of them
        np.savetxt(sys.stdout, indices.reshape(-1, indices.shape[-1] if indices.ndim > 1 else 1), fmt="%d")
    return 0


def _load(path: Path) -> np.ndarray:
    """Map the array in a file. This way of reading cannot unpickle."""
    with regular_file(path, "read"), path.open("rb") as file:
        if file.read(6) != np.lib.format.MAGIC_PREFIX:
            raise ArgredError(f"{path} is not a .npy file. Write one with numpy.save.")
        try:
            return np.lib.format.open_memmap(path, mode="r")
        except OSError:
            raise
        except Exception as error:  # NumPy's header parser raises many kinds
            problem = f"is cut off or damaged: {error}"
            if "Python objects" in str(error):
                problem = "holds Python objects (dtype object), which argred never unpickles."
            raise ArgredError(f"{path} {problem}") from error
