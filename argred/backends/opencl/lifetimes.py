"""Keep memory from being freed while a queue still uses it.

A pool takes a buffer back as soon as Python drops it, and may then hand it to another queue. So argred keeps a
reference until the event of the last use is complete. That works with any pool. It also spares the host a wait on
drivers that free a plain buffer only once the device is done with it.
"""

from __future__ import annotations

import gc
import sys
import threading
import time
from collections import deque
from typing import Any

import pyopencl as cl
from pyopencl.array import Array

from argred.backends.locks import in_child, unlocked_in_child
from argred.backends.opencl.forks import refuse_after_fork

_STATUS = cl.event_info.COMMAND_EXECUTION_STATUS
_COMPLETE = cl.command_execution_status.COMPLETE  # a failed command's status is below it
_PAUSE = 0.02  # seconds between two looks at the events, when no call takes one

_lock = unlocked_in_child(threading.RLock())
_held: dict[Any, deque[tuple[Any, Any]]] = {}  # events and memory by owner, oldest first
_watcher: threading.Thread | None = None
_is_busy = False
_inherited: list[Any] = []


def keep_until_done(user: cl.CommandQueue | cl.Event, *arrays: Array | cl.MemoryObjectHolder | cl.SVMPointer) -> None:
    """Declare that *arrays* are in use on a device, so that no pool hands out their memory too early.

    :arg user: the event of the last command that uses them, or a queue, which stands for all that is in it now.
    :arg arrays: PyOpenCL arrays or buffers. The caller may drop them at once.

    It does not wait. argred's own functions do this by themselves.
    """
    if not isinstance(user, cl.CommandQueue | cl.Event):
        raise TypeError(f"keep_until_done takes a queue or an event first, not a {type(user).__name__}.")
    for array in arrays:
        if not isinstance(array, Array | cl.MemoryObjectHolder | cl.SVMPointer):
            raise TypeError(f"keep_until_done takes PyOpenCL arrays or buffers, not a {type(array).__name__}.")
    refuse_after_fork()
    if isinstance(user, cl.CommandQueue):
        hold(user, cl.enqueue_marker(user), arrays)
        user.flush()
    else:
        hold(user, user, arrays)


def hold(owner: Any, event: cl.Event, memory: Any) -> None:
    """Keep *memory* until *event*, and those that were given before it for the same *owner*, are complete."""
    global _watcher, _is_busy
    with _lock:
        entries = _held.get(owner) or _held.setdefault(owner, deque())
        done = []  # freed outside of the lock, because a driver may take its time
        while entries and entries[0][0].get_info(_STATUS) <= _COMPLETE:
            done.append(entries.popleft())
        entries.append((event, memory))
        _is_busy = True
        if _watcher is None:
            _watcher = threading.Thread(target=_watch, name="argred-lifetimes", daemon=True)
            _watcher.start()


def release_done() -> None:
    """Drop all memory whose events are complete."""
    done = []
    with _lock:
        for owner, entries in list(_held.items()):
            while entries and entries[0][0].get_info(_STATUS) <= _COMPLETE:
                done.append(entries.popleft())
            if not entries:
                _held.pop(owner, None)


def _before_collection(phase: str, info: dict[str, int]) -> None:
    """PyOpenCL collects garbage when a device is out of memory, and then tries again.

    Python also collects at exit, when it may have stopped the watcher with the lock in its hands.
    """
    if phase == "start" and info["generation"] == 2 and not (sys.is_finalizing() or _lock._is_owned()):
        release_done()


def _watch() -> None:
    global _watcher, _is_busy
    gc.callbacks.append(_before_collection)
    while True:
        time.sleep(_PAUSE)
        release_done()
        with _lock:
            if not (_held or _is_busy):
                gc.callbacks.remove(_before_collection)
                _watcher = None
                return
            _is_busy = False


def _forget_parents_events() -> None:
    """In a child, asking the driver about them, or freeing their memory, might wait for a thread that is gone."""
    global _held, _watcher
    _inherited.append(_held)
    _held, _watcher = {}, None
    if _before_collection in gc.callbacks:
        gc.callbacks.remove(_before_collection)


in_child(_forget_parents_events)
