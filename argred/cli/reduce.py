"""The commands that reduce the array in a file."""

from __future__ import annotations

import argparse
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

import argred
from argred.cli.results import Results
from argred.errors import ArgredError, ArgumentError
from argred.files.access import regular_file, replacing

COMMANDS = {
    "argmin": "find the smallest element of an array. NaN wins",
    "argmax": "find the largest element of an array. NaN wins",
    "nanargmin": "find the smallest element of an array, without NaN",
    "nanargmax": "find the largest element of an array, without NaN",
    "topk": "find the k largest or smallest elements of an array",
}


def add_arguments(command: str, add: Callable[..., object]) -> None:
    add("file", metavar="FILE.npy", type=Path)
    if command == "topk":
        add("-k", metavar="N", type=int, required=True, help="how many elements to find, best first")
        add("--smallest", action="store_true", help="find the smallest, not the largest")
        add("--skipna", action="store_true", help="leave out NaN, which otherwise ranks first")
    add("--axis", metavar="N", type=int, help="reduce along this axis, not over the whole array")
    add("--a", dest="axis", type=int, help=argparse.SUPPRESS)  # released as an abbreviation of --axis
    add("--ties", choices=("first", "last"), default="first", help="which of equal elements wins (first)")
    add("--allow-empty", action="store_true", help="give -1 where there is no candidate, and do not fail")
    add("--values", action="store_true", help="also give each winner's value")
    add("--coords", "--coordinates", action="store_true", help="also give each winner's place along every axis")
    add("--out", metavar="FILE", type=Path, help="save the result instead of printing it")
    add("--format", choices=("csv", "npy"), help="by default, plain text is printed and --out writes npy")
    text = "how much of the file is in memory at once, such as 64M or 2G (256M)"
    add("--memory", metavar="SIZE", type=_size, help=text)
    add(
        "--progress",
        action=argparse.BooleanOptionalAction,
        help="show a bar on standard error (by default on a terminal)",
    )


def reduce(options: argparse.Namespace) -> int:
    out, array = options.out, _load(options.file)
    if out is None and options.format == "npy":
        raise ArgredError("--format npy needs --out.")
    if out is not None and os.path.exists(out) and out.samefile(options.file):
        raise ArgredError(f"{out} is the input. Choose another file for --out.")
    values, indices = _run(options, array)
    axis = options.axis % array.ndim if options.axis is not None and array.ndim else None
    results = Results(array.shape, axis, indices, values if options.values else None, options.coords)
    if out is None:
        sys.stdout.writelines(results.as_csv() if options.format else results.as_text())
        return 0
    with replacing(out) as file:
        if options.format == "csv":
            file.writelines(lines.encode() for lines in results.as_csv())
        else:
            np.save(file, results.as_array(), allow_pickle=False)
    if options.format is None and out.name.lower().endswith(".csv"):
        print(f"argred: {out} holds a .npy array, despite its name. For CSV, add --format csv.", file=sys.stderr)
    return 0


def _run(options: argparse.Namespace, array: np.ndarray) -> tuple[Any, Any]:
    """The values, which may be *None* unless they are asked for, and the indices."""
    arguments = {"axis": options.axis, "ties": options.ties, "allow_empty": options.allow_empty}
    hidden = None if options.progress is None else not options.progress
    bar = tqdm(total=array.nbytes, unit="B", unit_scale=True, unit_divisor=1024, disable=hidden, leave=hidden is False)
    try:
        with bar, argred.streaming(options.memory, progress=lambda count: bar.update(count * array.itemsize)):
            if options.command == "topk":
                return argred.topk(array, options.k, largest=not options.smallest, skipna=options.skipna, **arguments)
            result = getattr(argred, options.command)(array, return_value=options.values, **arguments)
    except ArgumentError as error:
        raise ArgumentError(str(error).replace("allow_empty=True", "--allow-empty")) from error
    return result if options.values else (None, result)


def _size(text: str) -> int:
    match = re.fullmatch(r"(\d{1,30}(?:\.\d+)?)\s*(?:([KMGT])I?)?B?", text.strip().upper())
    if match is None:
        raise argparse.ArgumentTypeError(f"'{text}' is no size. Write one such as 64M or 2G.")
    return int(float(match[1]) * 1024 ** " KMGT".index(match[2] or " "))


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
