"""The board on which a caller posts a launch, and the two kernels that take groups from it.

The caller waits for the groups that were claimed and never for a helper, so one that comes late costs nothing. A claim
that succeeds keeps its launch on the board until the group is done, so it may read all of the board.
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

#: The board's entries: how many helpers may work, whether a caller has the board, the groups that are not claimed and
#: those that are not done, the launch, and how many groups the last caller ran itself.
ENTRIES = ("seats", "taken", "unclaimed", "unfinished", "function", "arguments", "groups", "own")
SEATS, OWN = ENTRIES.index("seats"), ENTRIES.index("own")

_DEFINITIONS = f"""\
#include <sched.h>
#include <stdint.h>
typedef void (*group_function)(void const *, int64_t);
_Atomic int64_t board[{len(ENTRIES)}];
"""
_INTRINSICS = {
    "peek": "#define peek(entry) board[entry]",
    "post": "#define post(entry, value) (board[entry] = (value))",
    "add": "#define add(entry, step) ((board[entry] += (step)) - (step))",
    "run": "#define run(f, arguments, group) ((group_function) (intptr_t) (f))((void *) (intptr_t) (arguments), group)",
    "give_way": "#define give_way() sched_yield()",
    "leave": "#define leave() break",
}

_CLAIM = """
    <> rank = add({unclaimed}, -1) if peek({unclaimed}) > 0 else 0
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
        <> has_board = groups > 1 and add({taken}, 1) == 0
        if has_board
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
        if rest == 0 or peek({unfinished}) == 0
            leave()
        end
        {claim}
        own = own + (rank > 0)
    end
    if rest > 0
        post({taken}, 0)
    end
    post({own}, own)
"""
_HELP = """
    <int64> idle = 0
    for turn
        if idle >= patience or seat >= peek({seats})
            leave()
        end
        {claim}
        idle = 0 if rank > 0 else idle + 1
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


def _kernel(name: str, domains: list[str], text: str, args: list[Any]) -> lp.TranslationUnit:
    numbers = {entry: number for number, entry in enumerate(ENTRIES)}
    return lp.make_kernel(
        [*domains, f"{{[turn]: 0 <= turn < {1 << 62}}}"],  # loopy has no endless loop
        text.format(claim=_CLAIM.format(**numbers), **numbers),
        args,
        name=name, target=lp.CTarget(), seq_dependencies=True, index_dtype=np.int64, lang_version=(2018, 2),
    )  # fmt: skip


def _source() -> str:
    launch = [lp.ValueArg("function, arguments", np.intp), lp.ValueArg("groups", np.int64)]
    kernels = [
        _kernel("lead", ["{[group]: 0 <= group < groups}"], _LEAD, launch),
        _kernel("help", [], _HELP, [lp.ValueArg("seat, patience", np.int64)]),
    ]
    t_unit = lp.merge(kernels).with_entrypoints(frozenset(["lead", "help"]))
    for name in _INTRINSICS:
        t_unit = lp.register_callable(t_unit, name, _BoardIntrinsic(name))
    return str(lp.generate_code_v2(t_unit).device_code())


class Board:
    """The process's board, with its kernels. It is made under the lock for loopy."""

    def __init__(self) -> None:
        if (source := stored(key := repr(("board", source_fingerprint(), lp.VERSION)))) is None:
            store(key, source := _source().encode())
        library, number, pointer = load_library(source.decode()), ctypes.c_int64, ctypes.c_void_p
        self.lead = ctypes.CFUNCTYPE(None, pointer, pointer, number)(("lead", library))
        self.help = ctypes.CFUNCTYPE(None, number, number)(("help", library))
        self.entries = (number * len(ENTRIES)).in_dll(library, "board")
