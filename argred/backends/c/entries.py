"""Call a user's kernel that ``parallelize`` has given threads. Its C function hands each stage back to be spread."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable, Sequence
from typing import Any

from argred.backends.c.compiler import load_library
from argred.backends.c.threads import spread


class _Call(threading.local):
    """What has gone wrong in this thread's call. No exception can pass through the C function."""

    error: BaseException | None = None


_call = _Call()


def _spread_stage(function: int, arguments: int, groups: int) -> None:
    try:
        if _call.error is None and groups > 0:
            spread(function, arguments, groups)
    except BaseException as error:  # also Ctrl-C. The later stages are skipped
        _call.error = error


def _lack_memory() -> None:
    _call.error = MemoryError("there is no room for the kernel's temporaries.")


_HOOKS = {
    "argred_spread": ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)(_spread_stage),
    "argred_no_memory": ctypes.CFUNCTYPE(None)(_lack_memory),
}


def entry_function(source: str, name: str, options: Sequence[str], most_groups: float) -> Callable[..., None]:
    """Build *source*, and return its function *name*, which takes arguments of ctypes."""
    library = load_library(source, ["-DARGRED_HOOKS", "-ffp-contract=off", *options])
    for hook, callback in _HOOKS.items():
        if hasattr(library, hook):
            ctypes.c_void_p.in_dll(library, hook).value = ctypes.cast(callback, ctypes.c_void_p).value
    function = library[name]
    function.restype = None

    def call(*arguments: Any) -> None:
        _call.error = None
        function(*arguments)
        if (error := _call.error) is not None:
            _call.error = None
            raise error

    return call
