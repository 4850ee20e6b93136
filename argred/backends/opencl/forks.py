"""Turn the use of OpenCL after a ``fork`` into an error.

A driver's threads stay with the parent, so a child would wait for its commands forever.
"""

from __future__ import annotations

import contextlib
import multiprocessing
import threading
import time

import pyopencl as cl

from argred.backends.locks import in_child
from argred.errors import ArgredError

_PATIENCE = 3.0  # seconds in which an idle driver has to answer
_BUSY = 0.05  # CPU seconds in that time, above which the driver may just be at work

_is_child = multiprocessing.parent_process() is not None  # the fork may have come before this import
_is_cut_off = False
_in_use: set[cl.Device] = set()


def _note_fork() -> None:
    global _is_child, _is_cut_off
    _is_child, _is_cut_off = True, _is_cut_off or bool(_in_use)


in_child(_note_fork)


def refuse_after_fork() -> None:
    """Raise if this process is a child whose parent had used a driver."""
    if _is_cut_off:
        raise ArgredError("OpenCL does not survive a fork. Start this process with multiprocessing's 'spawn' method.")


def refuse_if_driver_is_lost(error: Exception) -> None:
    """Raise if a fork explains *error*. In a child, NVIDIA's driver calls each of its devices invalid."""
    global _is_cut_off
    if _is_child and getattr(error, "code", None) == cl.status_code.INVALID_DEVICE:
        _is_cut_off = True
        refuse_after_fork()


def begin_to_use(context: cl.Context, device: cl.Device) -> None:
    """Note that a device is in use. A child first asks the driver, which the parent may have used without argred."""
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
