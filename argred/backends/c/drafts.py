"""Answer a small first call from a *draft*: the same source unoptimised, which compiles in a third of the time.

A thread builds the real library meanwhile. It is no daemon, so that a short script still leaves that in the cache.
"""

from __future__ import annotations

import ctypes
import threading
from contextlib import suppress

from argred.backends.c.compiler import Compiler, library_from
from argred.backends.c.libraries import stored
from argred.errors import ArgredError

_UNOPTIMISED = ("-O0", "-fno-sanitize=undefined")  # which zig would switch on at that level

_underway: dict[tuple[Compiler, str, tuple[str, ...]], threading.Thread] = {}


def draft(compiler: Compiler, source: str, options: tuple[str, ...]) -> ctypes.CDLL | None:
    """Start to build the library, and return its draft. *None* if :func:`finished` is the quicker way."""
    key = (compiler, source, options)
    if key not in _underway:
        if stored(compiler.key(source, options)) is not None:
            return None
        thread = threading.Thread(None, _build, "argred-compiler", key, daemon=False)
        try:
            thread.start()
        except RuntimeError:  # the process is at its limit of threads, or at its end
            return None
        _underway[key] = thread
    with suppress(ArgredError):  # some intrinsics compile only with the optimiser
        return library_from(compiler, source, (*options, *_UNOPTIMISED))
    return None


def _build(compiler: Compiler, source: str, options: tuple[str, ...]) -> None:
    with suppress(ArgredError):  # whoever needs the library tries again, and gets the error
        library_from(compiler, source, options)


def is_underway(compiler: Compiler, source: str, options: tuple[str, ...]) -> bool:
    """Is a thread still building this library? In a forked child none is."""
    return (thread := _underway.get((compiler, source, options))) is not None and thread.is_alive()


def finished(compiler: Compiler, source: str, options: tuple[str, ...]) -> ctypes.CDLL:
    """The optimised library. If a thread is building it, wait for that."""
    if thread := _underway.get(key := (compiler, source, options)):
        thread.join()
        _underway.pop(key, None)
    return library_from(*key)
