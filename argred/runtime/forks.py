"""Turn the use of OpenCL after a ``fork`` into an error.

A driver's threads stay with the parent, so a child would wait for its commands forever.
"""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import threading
import time
from collections.abc import Callable
from typing import Any

import pyopencl as cl

from argred.errors import ArgredError

_PATIENCE = 3.0  # seconds in which an idle driver has to answer
_BUSY = 0.05  # CPU seconds in that time, above which the driver may just be at work

_is_child = multiprocessing.parent_process() is not None  # the fork may have come before this import
_is_cut_off = False
_in_use: set[cl.Device] = set()


def in_child(action: Callable[[], Any]) -> None:
    """Call *action* in the child after each fork, on a system that forks."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=action)


def unlocked_in_child(lock: Any) -> Any:
    """Returns *lock*. A thread that holds it at a fork does not exist in the child, and would never release it."""
    in_child(lambda: lock._at_fork_reinit())
    return lock


def _note_fork() -> None:
    global _is_child, _is_cut_off
    _is_child, _is_cut_off = True, _is_cut_off or bool(_in_use)


in_child(_note_fork)


def refuse_after_fork() -> None:
    if _is_cut_off:
        raise ArgredError("OpenCL does not survive a fork. Start this process with multiprocessing's 'spawn' method.")


def refuse_if_driver_is_lost(error: Exception) -> None:
    """In a child, NVIDIA's driver calls each of its devices invalid."""
    global _is_cut_off
    if _is_child and getattr(error, "code", None) == cl.status_code.INVALID_DEVICE:
        _is_cut_off = True
        refuse_after_fork()


def begin_to_use(context: cl.Context, device: cl.Device) -> None:
    """Only the driver can tell whether a parent started it through PyOpenCL alone, so a child asks it."""
    global _is_cut_off
    refuse_after_fork()
    if _is_child and device not in _in_use and not _answers(context, device):
        _is_cut_off = True
        refuse_after_fork()
    _in_use.add(device)


def _answers(context: cl.Context, device: cl.Device) -> bool:
    answers = []

    def ask() -> None:
        with contextlib.suppress(cl.Error):
            queue = cl.CommandQueue(context, device)
            buffer = cl.Buffer(context, cl.mem_flags.READ_WRITE, 4)
            answers.append(cl.enqueue_copy(queue, bytearray(4), buffer))

    asker = threading.Thread(target=ask, name="argred-forks", daemon=True)
    asker.start()
    while True:
        before = time.process_time()
        asker.join(_PATIENCE)
        if not asker.is_alive() or time.process_time() - before < _BUSY:
            return bool(answers)
