"""Take ``restrict`` off the arguments of a kernel for which it leads NVIDIA's compiler to wrong or slow code."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import takewhile
from typing import Any

import cgen
import loopy as lp
import pymbolic.primitives as p
from cgen.cuda import CudaRestrictPointer
from loopy.schedule import Barrier, ReturnFromKernel, RunInstruction
from loopy.symbolic import TypeCast, get_dependencies
from pytools.tag import Tag, tag_dataclass

from argred.compat.expressions import Expr, nodes


@tag_dataclass
class EarlyLoad(Tag):
    """Marks a statement that reads memory well ahead of its use. A ``restrict`` load would be moved past a barrier."""


def with_sound_pointers(arguments: Sequence[Any], kernel: Any, schedule_index: int) -> list[Any]:
    """The declarations *arguments* of the function that starts at *schedule_index*."""
    items = list(takewhile(lambda item: not isinstance(item, ReturnFromKernel), kernel.linearization[schedule_index:]))
    instructions = [kernel.id_to_insn[item.insn_id] for item in items if isinstance(item, RunInstruction)]
    names = {argument.name for argument in arguments}
    written = names & {name for insn in instructions for name in insn.assignee_var_names()}
    plain = _chosen_beside(written, names, [insn for insn in instructions if isinstance(insn, lp.Assignment)])
    # The qualifier also promises that no other work-item writes, so a load could move ahead of such a barrier.
    if any(isinstance(item, Barrier) and item.mem_kind == "global" for item in items):
        plain |= written
    plain.update(*(insn.read_dependency_names() for insn in instructions if EarlyLoad() in insn.tags))
    return [_unrestricted(argument) if argument.name in plain else argument for argument in arguments]


def _chosen_beside(written: set[str], arguments: set[str], assignments: Sequence[lp.Assignment]) -> set[str]:
    """The inputs between which and one of the arrays *written* a condition may choose.

    ``c ? a[i] : out[i]`` becomes one load through a chosen pointer. If ``a`` is ``const`` and ``restrict``, that goes
    through the cache for constant data, and misses what has been stored into ``out``.
    """
    if not any(written & insn.read_dependency_names() for insn in assignments):
        return set()
    copied = defaultdict(set)
    for insn in assignments:
        if source := _copied_name(insn.expression):
            copied[insn.assignee_name].add(source)

    def origins(names: Iterable[str]) -> set[str]:
        found = set(names)
        while new := {source for name in found - arguments for source in copied.get(name, ())} - found:
            found |= new
        return found & arguments

    choices = nodes(tuple(insn.expression for insn in assignments), p.If)
    sides = [(origins(get_dependencies(choice.then)), origins(get_dependencies(choice.else_))) for choice in choices]
    sides += [(origins(sources), origins(sources)) for sources in copied.values()]  # under if and else
    return {name for pair in sides for one, other in (pair, pair[::-1]) if one & written for name in other} - written


def _copied_name(value: Expr) -> str | None:
    if isinstance(value, TypeCast | p.Subscript):
        return _copied_name(value.child if isinstance(value, TypeCast) else value.aggregate)
    return value.name if isinstance(value, p.Variable) else None


def _unrestricted(argument: Any) -> Any:
    if isinstance(argument, cgen.Const):
        return cgen.Const(_unrestricted(argument.subdecl))
    return (
        cgen.Pointer(argument.subdecl) if isinstance(argument, cgen.RestrictPointer | CudaRestrictPointer) else argument
    )
