"""The C back end: loopy's C target, on one core."""

from __future__ import annotations

import ctypes
import shutil
from collections.abc import Sequence
from math import inf
from struct import Struct
from typing import Any

import numpy as np

from argred.backends.base import Backend, BackendState, Code, Launch, Memo, Processor
from argred.backends.c.compiler import load_library
from argred.backends.c.processor import host_processor
from argred.backends.c.threads import spread

_UNTOUCHED = ctypes.create_string_buffer(256)


class CBackend(Backend):
    """Runs kernels as C functions. Its buffers are the bytes of NumPy arrays, and a launch returns when it is done."""

    state = BackendState("C", Memo(512), shares_memory=True, max_bytes=inf)

    @staticmethod
    def has_compiler() -> bool:
        return shutil.which("gcc") is not None  # the one that loopy's C target calls

    def processor(self) -> Processor:
        return host_processor()

    def build(self, code: Code) -> list[Any]:
        library = load_library(code.text, ["-ffp-contract=off"])
        letters = {name: dtype.char for name, dtype in code.scalars.items()}
        return [
            (
                ctypes.cast(library[f.name], ctypes.c_void_p).value,
                Struct("".join(letters.get(n, "P") for n in f.arguments)),
            )
            for f in code.functions
        ]

    def scratch(self, sizes: Sequence[int]) -> list[np.ndarray]:
        return [np.empty(n_bytes, np.uint8) for n_bytes in sizes]

    def share(self, memory: np.ndarray, *, is_written: bool) -> np.ndarray:
        return memory.reshape(-1).view(np.uint8)

    def launch(self, launches: Sequence[Launch], buffers: Sequence[np.ndarray]) -> None:
        for launch in launches:
            arguments: list[Any] = [
                ctypes.addressof(_UNTOUCHED) if value is None else value for value in launch.arguments
            ]
            for position, number in launch.buffers:
                arguments[position] = buffers[number].ctypes.data
            address, layout = launch.function
            spread(address, layout.pack(*arguments), launch.groups)

    def fetch(self, memory: np.ndarray, buffer: np.ndarray) -> None:
        """The buffer is the array's own memory."""

    def wait(self) -> None:
        """Every launch is done already."""
