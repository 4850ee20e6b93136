"""Run the groups of a launch on several threads.

The caller's part is one foreign call, which no Ctrl-C interrupts: when Python goes on, no group is running. Helpers are
Python threads, each of which spends its life in one foreign call.
"""

from __future__ import annotations

import _thread
import multiprocessing
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from time import perf_counter
from types import BuiltinFunctionType
from typing import Any

from argred.backends.c.board import MOST_HELPERS, SEATS, WANTED, Board, new_bell
from argred.backends.c.processor import allowed_cores, current_core, thread_count
from argred.backends.environment import watcher
from argred.backends.locks import building, in_child, unlocked_in_child

_PATIENCE = 500  # the times that an idle helper offers its core to others before it sleeps: some 0.3 ms
_THREAD_SECONDS = 20e-6  # the least work that is worth a thread
_STACK_BYTES = 1 << 23  # a kernel's private arrays are on the stack

_environment = watcher("OMP_NUM_THREADS")
_alone: set[int] = set()  # the threads whose calls get no helpers


class Crew:
    """The helpers of this process. Each has a seat, and works only while the callers leave that many cores free."""

    def __init__(self) -> None:
        self.board = Board()
        self._start_afresh()
        in_child(self._start_afresh)

    def _start_afresh(self) -> None:
        """A forked child has none of its parent's helpers, and none of its other callers."""
        self.board.wipe()
        self._callers: dict[int, int] = {}  # by thread, the helpers that it has work for
        self._helpers: list[threading.Thread] = []
        self._cores: set[int] = set()
        self._environment: object = None
        self._avoided: int | None = None  # the core that the helpers stay off, or -1
        self._threads = 1

    def attend(self, helpers: int, function: Callable[..., None], *arguments: Any) -> float:
        """Call a C function that leads launches, and let it wake so many helpers. Returns the seconds of the call."""
        callers, me = self._callers, threading.get_ident()
        if allowed_cores() != self._cores or _environment() != self._environment:
            self._adapt()
        try:
            callers[me] = 0 if me in _alone else helpers
            if self._share_out() > len(self._helpers):
                self._hire()
            if (core := current_core() if len(callers) == 1 else -1) != self._avoided:
                self._keep_off(core)
            start = perf_counter()
            function(*arguments)
            return perf_counter() - start
        finally:
            callers.pop(me, None)
            self._share_out()

    def _share_out(self) -> int:
        """Tell the board how many helpers may work beside the callers. Returns how many of them are wanted."""
        entries, wishes = self.board.entries, [*self._callers.values()] or [0]
        entries[SEATS] = seats = self._threads - len(wishes)
        entries[WANTED] = wanted = min(seats, max(wishes))
        return wanted

    def _adapt(self) -> None:
        self._cores, self._environment, self._avoided = allowed_cores(), _environment(), None
        self._threads = min(thread_count(self._cores), MOST_HELPERS)

    def _keep_off(self, core: int) -> None:
        """Give the helpers the caller's affinity, which belongs to its thread alone, but without the caller's *core*.

        Linux wakes a thread on the core where it last ran. If that is the caller's, it can stay there for seconds.
        """
        self._avoided = core
        for helper in self._helpers:
            with suppress(OSError, AttributeError):
                os.sched_setaffinity(helper.native_id or 0, self._cores - {core} or self._cores)

    def _hire(self) -> None:
        if not isinstance(_thread.start_new_thread, BuiltinFunctionType):  # gevent's would never give way again
            self._threads = len(self._helpers) + 1
            return
        with _hiring:  # the size of a new stack is a setting of the process
            usual = threading.stack_size(_STACK_BYTES)
            try:
                for seat in range(len(self._helpers), self.board.entries[WANTED]):
                    arguments = (new_bell(), seat, _PATIENCE)
                    helper = threading.Thread(None, self.board.help, f"argred-helper-{seat}", arguments, daemon=True)
                    helper.start()
                    self._helpers.append(helper)
                    self._avoided = None
            except RuntimeError:  # the process is at its limit of threads, or at its end
                self._threads = len(self._helpers) + 1
            finally:
                threading.stack_size(usual)


_hiring = unlocked_in_child(threading.RLock())
_crew: Crew | None = None


def crew() -> Crew:
    global _crew
    if _crew is None:
        with building:
            _crew = _crew or Crew()
    return _crew


@contextmanager
def as_task() -> Iterator[None]:
    """For a scheduler's task. If a pool of processes runs it, which fills the cores by itself, it gets no helpers."""
    in_pool = multiprocessing.parent_process() is not None and threading.current_thread() is threading.main_thread()
    if in_pool and not os.environ.get("OMP_NUM_THREADS"):
        _alone.add(threading.get_ident())
    try:
        yield
    finally:
        _alone.discard(threading.get_ident())


def helpers_for(seconds: float) -> int:
    """How many helpers it pays to wake for work that takes one thread so long."""
    return max(int(seconds / _THREAD_SECONDS) - 1, 0)
