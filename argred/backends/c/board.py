"""The board on which a caller posts a launch, and the two kernels that take groups from it.

The caller waits for the groups that were claimed and never for a helper, so one that comes late costs nothing. A claim
that succeeds keeps its launch on the board until the group is done, so it may read all of the board.

A helper sleeps on a lock of its own, its bell. Whoever claims a group rings up to two, so that helpers wake in a tree,
and only while work is left. They need no interpreter lock for that, at which they would queue up with the caller.
"""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from typing import Any

import loopy as lp
import numpy as np
from constantdict import constantdict

from argred.backends.c.compiler import load_library
from argred.backends.c.libraries import store, stored
from argred.compat.targets import source_fingerprint

MOST_HELPERS = 1024

_ENTRIES = (
    "seats",  # how many helpers may work
    "wanted",  # and how many of those are worth waking
    "own",  # the groups that the last caller has run itself
    "taken",  # is a launch on the board?
    "function",
    "arguments",
    "groups",
    "unclaimed",
    "unfinished",
    "acquire",  # the addresses of Python's two functions for a lock
    "release",
    "bells",  # from here on, one for each seat: the helper's bell if it sleeps
)
SEATS, WANTED, OWN, ACQUIRE, RELEASE = map(_ENTRIES.index, ("seats", "wanted", "own", "acquire", "release"))
_SIZE = len(_ENTRIES) + MOST_HELPERS

_DEFINITIONS = f"""\
#include <sched.h>
#include <stdatomic.h>
#include <stdint.h>
typedef void (*group_function)(void const *, int64_t);
_Atomic int64_t board[{_SIZE}];
"""
_INTRINSICS = {
    "peek": "#define peek(entry) atomic_load(board + (entry))",
    "post": "#define post(entry, value) atomic_store(board + (entry), value)",
    "swap": "#define swap(entry, value) atomic_exchange(board + (entry), value)",
    "add": "#define add(entry, step) atomic_fetch_add(board + (entry), step)",
    "run": "#define run(f, arguments, group) ((group_function) (intptr_t) (f))((void *) (intptr_t) (arguments), group)",
    "wait_at": "#define wait_at(f, bell) ((int (*)(void *, int)) (intptr_t) (f))((void *) (intptr_t) (bell), 1)",
    "ring": "#define ring(f, bell) ((void (*)(void *)) (intptr_t) (f))((void *) (intptr_t) (bell))",
    "give_way": "#define give_way() sched_yield()",
    "leave": "#define leave() break",
}

#: Claim a group and run it. *rank* counts the groups that were left, with this one.
_CLAIM = """
    <> rank = add({unclaimed}, -1) if may_claim and peek({unclaimed}) > 0 else 0
    <int64> rung = 0
    for other
        if rank <= rung + 1 or rung == 2 or other >= peek({wanted})
            leave()
        end
        <> sleeper = swap({bells} + other, 0) if peek({bells} + other) != 0 else 0
        if sleeper != 0
            ring(peek({release}), sleeper)
            rung = rung + 1
        end
    end
    if rank > 0
        run(peek({function}), peek({arguments}), peek({groups}) - rank)
        add({unfinished}, -1)
    else
        give_way()
    end
"""
#: While another caller has the board, this one runs its groups alone.
_LEAD = """
    <int64> own = 0
    for group
        if groups > 1 and swap({taken}, 1) == 0
            leave()
        end
        run(function, arguments, group)
        own = own + 1
    end
    <> rest = groups - own
    if rest > 0
        post({function}, function)
        post({arguments}, arguments)
        post({groups}, groups)
        post({unfinished}, rest)
        post({unclaimed}, rest)
    end
    for turn
        <> may_claim = rest > 0 and peek({unfinished}) > 0
        if not may_claim
            leave()
        end
        {claim}
        own = own + (rank > 0)
    end
    post({own}, own)
    if rest > 0
        post({taken}, 0)
    end
"""
#: A helper lingers for *patience* turns, so that the next launch of a series finds it awake.
_HELP = """
    <int64> idle = 0
    for turn
        <> may_claim = seat < peek({seats})
        {claim}
        idle = 0 if rank > 0 else idle + 1
        <> is_tired = idle >= patience or not may_claim
        if is_tired
            post({bells} + seat, bell)
            wait_at(peek({acquire}), bell)
            idle = 0
        end
    end
"""


class _BoardIntrinsic(lp.ScalarCallable):
    """One of the intrinsics. Its arguments and its value are int64."""

    def with_types(self, arg_id_to_dtype: Any, clbl_inf_ctx: Any) -> Any:
        dtypes = constantdict(dict.fromkeys([-1, *arg_id_to_dtype], lp.to_loopy_type(np.int64)))
        return self.copy(name_in_target=self.name, arg_id_to_dtype=dtypes), clbl_inf_ctx

    def generate_preambles(self, target: Any) -> Iterator[tuple[str, str]]:
        yield "argred_board", _DEFINITIONS
        yield f"argred_board_{self.name}", _INTRINSICS[self.name]


def _kernel(name: str, domains: list[str], text: str, addresses: str, numbers: str) -> lp.TranslationUnit:
    places = {entry: place for place, entry in enumerate(_ENTRIES)}
    endless = f"{{[turn]: 0 <= turn < {1 << 62}}}"
    return lp.make_kernel(
        [*domains, endless, f"{{[other]: 0 <= other < {MOST_HELPERS}}}"],
        text.format(claim=_CLAIM.format(**places), **places),
        [lp.ValueArg(addresses, np.intp), lp.ValueArg(numbers, np.int64)],
        name=name, target=lp.CTarget(), seq_dependencies=True, index_dtype=np.int64, lang_version=(2018, 2),
    )  # fmt: skip


def _source() -> str:
    kernels = [
        _kernel("lead", ["{[group]: 0 <= group < groups}"], _LEAD, "function, arguments", "groups"),
        _kernel("help", [], _HELP, "bell", "seat, patience"),
    ]
    t_unit = lp.merge(kernels).with_entrypoints(frozenset(["lead", "help"]))
    for name in _INTRINSICS:
        t_unit = lp.register_callable(t_unit, name, _BoardIntrinsic(name))
    with lp.CacheMode(False):  # loopy raises where it cannot write to its caches
        return str(lp.generate_code_v2(t_unit).device_code())


def _from_python(name: str, result: Any, *arguments: Any) -> Any:
    return ctypes.CFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


_new_lock = _from_python("PyThread_allocate_lock", ctypes.c_void_p)
_acquire = _from_python("PyThread_acquire_lock", ctypes.c_int, ctypes.c_void_p, ctypes.c_int)
_release = _from_python("PyThread_release_lock", None, ctypes.c_void_p)


def new_bell() -> int:
    """A lock that is held, so that the next to take it waits until another thread releases it."""
    bell: int | None = _new_lock()
    if not bell:
        raise MemoryError("there is no room for a lock.")
    _acquire(bell, 1)
    return bell


class Board:
    """The process's board, with its kernels. It is made under the lock for loopy."""

    def __init__(self) -> None:
        if (source := stored(key := repr(("board", source_fingerprint(), lp.VERSION)))) is None:
            store(key, source := _source().encode())
        library, number, pointer = load_library(source.decode()), ctypes.c_int64, ctypes.c_void_p
        self.lead = ctypes.CFUNCTYPE(None, pointer, pointer, number)(("lead", library))
        self.help = ctypes.CFUNCTYPE(None, pointer, number, number)(("help", library))
        self.entries = (number * _SIZE).in_dll(library, "board")

    def wipe(self) -> None:
        ctypes.memset(self.entries, 0, ctypes.sizeof(self.entries))
        for entry, function in ((ACQUIRE, _acquire), (RELEASE, _release)):
            self.entries[entry] = ctypes.cast(function, ctypes.c_void_p).value or 0
