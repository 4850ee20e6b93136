"""Run the groups of a launch on several threads.

The caller's part is one foreign call, which no Ctrl-C interrupts: when Python goes on, no group is running. Helpers are
Python threads. They linger at the board for a moment after a launch, so that the next one finds them outside of the
interpreter lock, and then go to sleep.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from time import perf_counter
from typing import Any

from argred.backends.c.board import ENTRIES, SEATS, Board
from argred.backends.c.processor import allowed_cores, thread_count
from argred.backends.environment import watcher
from argred.backends.locks import building, in_child, unlocked_in_child

_PATIENCE = 500  # the times that an idle helper offers its core to others before it sleeps: some 0.3 ms
_THREAD_SECONDS = 20e-6  # the least work that is worth a thread
_FAN_OUT = 2  # the helpers that one thread wakes
_STACK_BYTES = 1 << 23  # a kernel's private arrays are on the stack

_environment = watcher("OMP_NUM_THREADS")


class Crew:
    """The helpers of this process. Each has a seat, and works only while the callers leave that many cores free."""

    def __init__(self) -> None:
        self.board = Board()
        self.start_afresh()
        in_child(self.start_afresh)

    def start_afresh(self) -> None:
        """A forked child has none of its parent's helpers, and none of its other callers."""
        self.board.entries[:] = [0] * len(ENTRIES)
        self.callers: dict[int, int] = {}  # by thread, the helpers that it has work for
        self.bells: dict[int, SimpleQueue[None]] = {}  # by seat
        self.awake: set[int] = set()
        self.limits: tuple[set[int], object] = (set(), None)  # the cores and the environment that gave `threads`
        self.threads = 1

    def attend(self, helpers: int, function: Callable[..., None], *arguments: Any) -> float:
        """Call a C function that leads launches, with up to so many helpers awake. Returns the seconds of the call."""
        callers, me = self.callers, threading.get_ident()
        if (limits := (allowed_cores(), _environment())) != self.limits:
            self.threads, self.limits = thread_count(limits[0]), limits
        try:
            callers[me] = helpers
            self._wake()
            start = perf_counter()
            function(*arguments)
            seconds = perf_counter() - start
        finally:
            callers.pop(me, None)
        if callers:  # they can use this thread's core now
            self._wake()
        return seconds

    def _wanted(self) -> int:
        """How many helpers should be awake. The board learns how many may be."""
        wishes = [*self.callers.values()]
        self.board.entries[SEATS] = seats = self.threads - (len(wishes) or 1)
        return min(seats, max(wishes, default=0))

    def _wake(self) -> None:
        """Wake a few of the helpers that are wanted. Those wake the next, unless the work is done by then."""
        if not self.awake.issuperset(seats := range(self._wanted())):
            asleep = [k for k in seats if k not in self.awake and (k not in self.bells or self.bells[k].empty())]
            for seat in asleep[:_FAN_OUT]:
                if bell := self.bells.get(seat) or self._hire(seat):
                    bell.put(None)

    def _hire(self, seat: int) -> SimpleQueue[None] | None:
        bell: SimpleQueue[None] = SimpleQueue()
        with _hiring:  # the size of a new stack is a setting of the process
            if seat in self.bells:
                return None
            usual = threading.stack_size(_STACK_BYTES)
            try:
                threading.Thread(None, self._serve, f"argred-helper-{seat}", (seat, bell), daemon=True).start()
            except RuntimeError:  # the process is at its limit of threads, or at its end
                return None
            finally:
                threading.stack_size(usual)
            return self.bells.setdefault(seat, bell)

    def _serve(self, seat: int, bell: SimpleQueue[None]) -> None:
        cores = allowed_cores()
        while True:
            self.awake.discard(seat)
            if seat >= self._wanted():
                bell.get()
            self.awake.add(seat)
            if cores != self.limits[0]:  # an affinity belongs to a thread, and not to its process
                with suppress(OSError, AttributeError):
                    os.sched_setaffinity(0, cores := self.limits[0])
            self._wake()
            self.board.help(seat, _PATIENCE)


_hiring = unlocked_in_child(threading.RLock())
_crew: Crew | None = None


def crew() -> Crew:
    global _crew
    if _crew is None:
        with building:
            _crew = _crew or Crew()
    return _crew


def helpers_for(seconds: float) -> int:
    """How many helpers it pays to wake for work that takes one thread so long."""
    return max(int(seconds / _THREAD_SECONDS) - 1, 0)
