"""Run the groups of a launch on several threads.

The caller posts its launch on the process's one board, and claims groups from there, as do any helpers that are awake.
It waits for the groups that were claimed and never for a helper, so one that comes late or not at all costs nothing.
All of that is one foreign call, which no Ctrl-C interrupts: when Python goes on, no group is running.

Helpers are Python threads. They linger for a moment after a launch, so that the next one finds them outside of the
interpreter lock, and then go to sleep.
"""

from __future__ import annotations

import ctypes
import os
import threading
from contextlib import suppress
from queue import SimpleQueue

from argred.backends.c.compiler import load_library
from argred.backends.c.processor import allowed_cores, thread_count
from argred.backends.locks import in_child

_PATIENCE = 1000  # the times that an idle helper offers its core to others before it sleeps
_FAN_OUT = 2  # the helpers that one thread wakes
_STACK_BYTES = 1 << 23  # a kernel's private arrays are on the stack

# `left` counts the groups that are not claimed, and `open` those that are not done. A claim that succeeds keeps the
# launch on the board, so it may read the other members. The caller has the seat -1, which it never loses.
_INTRINSICS = """\
#include <sched.h>
#include <stdint.h>
typedef void (*kernel)(void const *, int64_t);
struct { _Atomic int64_t seats, taken, left, open; kernel run; void const *arguments; int64_t groups; } board;
static int claim(int seat) { int64_t k; return seat < board.seats && board.left > 0 && (k = board.left--) > 0 && (board.run(board.arguments, board.groups - k), board.open--, 1); }
static void post(kernel run, void const *arguments, int64_t groups, int64_t left) { board.run = run, board.arguments = arguments, board.groups = groups, board.open = left, board.left = left; }
static void finish(void) { while (board.open) if (!claim(-1)) sched_yield(); }
void alone(kernel run, void const *arguments, int64_t groups) { for (int64_t g = 0; g < groups; g++) run(arguments, g); }
void lead(kernel run, void const *arguments, int64_t groups) { for (int64_t g = 0; g < groups; run(arguments, g++)) if (!board.taken++) { post(run, arguments, groups, groups - g), finish(), board.taken = 0; return; } }
void help(int seat, int patience) { for (int idle = 0; idle < patience && seat < board.seats;) idle = claim(seat) ? 0 : (sched_yield(), idle + 1); }
"""  # noqa: E501


class _Crew:
    """The helpers of this process. Each has a seat, and works only while the callers leave that many cores free."""

    def __init__(self) -> None:
        library = load_library(_INTRINSICS)
        self.alone, self.lead, self.help = library.alone, library.lead, library.help
        self.alone.argtypes = self.lead.argtypes = (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)
        self.board = (ctypes.c_int64 * 4).in_dll(library, "board")
        self.seats = ctypes.c_int64.from_buffer(self.board)
        self.start_afresh()
        in_child(self.start_afresh)

    def start_afresh(self) -> None:
        """A forked child has none of its parent's helpers, and none of its other callers."""
        self.board[:] = [0] * len(self.board)
        self.callers: dict[int, int] = {}  # by thread, the helpers that it has work for
        self.bells: dict[int, SimpleQueue[None]] = {}  # by seat
        self.awake: set[int] = set()
        self.cores: set[int] = set()
        self.threads = 1

    def spread(self, function: int, arguments: int, groups: int, helpers: int) -> None:
        callers, me = self.callers, threading.get_ident()
        self.cores = cores = allowed_cores()
        self.threads = thread_count(cores)
        try:
            callers[me] = helpers
            self.seats.value = max(self.threads - len(callers), 0)
            self._wake()
            self.lead(function, arguments, groups)
        finally:
            del callers[me]
        if callers:  # they can use this thread's core now
            self.seats.value = max(self.threads - len(callers), 0)
            self._wake()

    def _wanted(self) -> int:
        return min(self.seats.value, max([0, *self.callers.values()]))

    def _wake(self) -> None:
        """Wake a few of the helpers that are wanted. Those wake the next, unless the work is done by then."""
        for seat in [seat for seat in range(self._wanted()) if seat not in self.awake][:_FAN_OUT]:
            if bell := self.bells.get(seat) or self._hire(seat):
                self.awake.add(seat)
                bell.put(None)

    def _hire(self, seat: int) -> SimpleQueue[None] | None:
        bell: SimpleQueue[None] = SimpleQueue()
        if self.bells.setdefault(seat, bell) is not bell:
            return None
        usual = threading.stack_size(_STACK_BYTES)
        try:
            threading.Thread(target=self._serve, args=(seat, bell), name=f"argred-helper-{seat}", daemon=True).start()
        except RuntimeError:  # the process is at its limit of threads, or at its end
            del self.bells[seat]
            return None
        finally:
            threading.stack_size(usual)
        return bell

    def _serve(self, seat: int, bell: SimpleQueue[None]) -> None:
        cores = allowed_cores()
        while True:
            self.awake.discard(seat)
            if seat >= self._wanted():
                bell.get()
            self.awake.add(seat)
            if cores != self.cores:  # an affinity belongs to a thread, and not to its process
                with suppress(OSError, AttributeError):
                    os.sched_setaffinity(0, cores := self.cores)
            self._wake()
            self.help(seat, _PATIENCE)


_crews: dict[None, _Crew] = {}


def _crew() -> _Crew:
    return _crews.get(None) or _crews.setdefault(None, _Crew())


def spread(function: int, arguments: int, groups: int, helpers: int | None = None) -> None:
    """Call the C function at the address *function* with *arguments* and each number below *groups*, and wait.

    :arg helpers: how many more threads the work is worth. By default, one for each group but the first.
    """
    helpers = groups - 1 if helpers is None else min(helpers, groups - 1)
    if helpers > 0:
        _crew().spread(function, arguments, groups, helpers)
    else:
        _crew().alone(function, arguments, groups)
