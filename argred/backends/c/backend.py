"""The C back end: kernels as functions of a library, on the host's own memory and threads."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from math import inf
from typing import Any, Self

import numpy as np

from argred.backends.base import LINE_BYTES, Backend, BackendState, Code, Launch, Memo, Processor
from argred.backends.c.compiler import Compiler, library_from
from argred.backends.c.launches import UNTOUCHED, CFunction, CLaunch, DeferredLaunch, address_of


class CBackend(Backend):
    """Its buffers are the bytes of NumPy arrays. A launch returns when it is done, so all calls can share one."""

    def __init__(self, compiler: Compiler, processor: Processor, builds: Memo | None = None) -> None:
        self.compiler, self._processor = compiler, processor
        self.state = BackendState(compiler, Memo(512) if builds is None else builds, shares_memory=True, max_bytes=inf)
        self.state.plans.capacity *= 8  # a call has three entries, and a new plan takes as long as sixty small calls

    def sibling(self) -> Self:
        return type(self)(self.compiler, self._processor, self.state.builds)

    def processor(self) -> Processor:
        return self._processor

    def build(self, code: Code) -> list[CFunction]:
        library = library_from(self.compiler, code.text, ("-ffp-contract=off",))
        return [
            CFunction(
                ctypes.cast(library[function.name], ctypes.c_void_p).value or 0,
                "".join(code.scalars[name].char for name in function.arguments if name in code.scalars),
            )
            for function in code.functions
        ]

    def prepare(self, launch: Launch) -> CLaunch:
        return CLaunch(launch)

    def deferred(self, count: int, prepared: Callable[[], list[Any]]) -> DeferredLaunch:
        return DeferredLaunch(count, prepared)

    def scratch(self, sizes: Sequence[int]) -> list[np.ndarray]:
        blocks = [np.empty(n_bytes + LINE_BYTES, np.uint8) for n_bytes in sizes]
        return [block[-address_of(block) % LINE_BYTES :] for block in blocks]

    def share(self, memory: np.ndarray, *, is_written: bool) -> np.ndarray:
        return memory.reshape(-1).view(np.uint8)

    def launch(self, launches: Sequence[Any], buffers: Sequence[np.ndarray]) -> None:
        addresses = [*map(address_of, buffers), UNTOUCHED]
        for launch in launches:
            launch.run(addresses)

    def fetch(self, memory: np.ndarray, buffer: np.ndarray) -> None:
        """The buffer is the array's own memory."""

    def wait(self) -> None:
        """Every launch is done already."""
