"""Write the body of a scheduled kernel's function in one pass over its linearisation.

For each loop, each statement and each iteration of an unrolled loop, loopy asks isl which conditions are still to be
tested, and in the end it checks the answers. A schedule's loops have a domain each, so there are none. This pass
builds the tree that loopy would, from loopy's own statements, and hands it each loop that is not so plain.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import cgen
import loopy as lp
import pymbolic.primitives as p
from loopy.codegen import UnvectorizableError, VectorizationInfo, instruction
from loopy.codegen.control import generate_code_for_sched_index
from loopy.codegen.loop import set_up_hw_parallel_loops
from loopy.kernel.data import InameImplementationTag, UnrollHintTag, UnrollTag, VectorizeTag
from loopy.schedule import Barrier, EnterLoop, LeaveLoop, ReturnFromKernel, RunInstruction
from loopy.symbolic import get_dependencies
from loopy.target.c import ScopingBlock

from argred.compat.c_lanes import LaneTag, is_vectorized
from argred.compat.expressions import Expr
from argred.compat.plain_loops import PlainLoop, is_implemented, plain_loop, points_of

_GENERATORS: Sequence[tuple[type, Any]] = (
    (lp.Assignment, instruction.generate_assignment_instruction_code),
    (lp.CallInstruction, instruction.generate_call_code),
    (lp.CInstruction, instruction.generate_c_instruction_code),
    (lp.NoOpInstruction, instruction.generate_nop_instruction_code),
)


class _Item:
    """A statement, a barrier, or a loop with its *body*, at the place *index* of the kernel's linearisation."""

    def __init__(self, kernel: Any, index: int, body: Sequence[_Item] = ()) -> None:
        self.kernel, self.index, self.body = kernel, index, body
        self.entry = kernel.linearization[index]
        self.insn = kernel.id_to_insn[self.entry.insn_id] if isinstance(self.entry, RunInstruction) else None
        self.iname: str = getattr(self.entry, "iname", "")

    @cached_property
    def predicates(self) -> frozenset[Expr]:
        """The conditions that can be tested once, in front of the whole item."""
        if self.insn is not None:
            return frozenset(self.insn.predicates)
        return frozenset(test for test in _shared_predicates(self.body) if self.iname not in get_dependencies(test))

    @cached_property
    def tag(self) -> Any:
        return next(iter(self.kernel.iname_tags_of_type(self.iname, InameImplementationTag, max_num=1)), None)

    @cached_property
    def loop(self) -> PlainLoop | None:
        """The bounds of a loop that is written here. loopy writes the others."""
        if len(self.kernel.iname_tags_of_type(self.iname, InameImplementationTag)) > 1:
            return None
        loop = plain_loop(self.kernel, self.iname)
        if loop is None or self.tag is None:
            return loop
        if isinstance(self.tag, UnrollHintTag):
            return None if loop.flag else loop
        if loop.flag or loop.first != 0 or type(loop.last) is not int:
            return None
        if isinstance(self.tag, VectorizeTag):
            return loop if all(item.insn is not None and not item.predicates for item in self.body) else None
        # To write a part of an unrolled loop, loopy would need the iteration as a domain.
        return loop if isinstance(self.tag, UnrollTag) and all(item.can_be_unrolled for item in self.body) else None

    @cached_property
    def can_be_unrolled(self) -> bool:
        if not self.iname:
            return True
        is_plain = self.loop is not None and not isinstance(self.tag, VectorizeTag)
        return is_plain and all(item.can_be_unrolled for item in self.body)

    def inames(self) -> Iterator[str]:
        """The inames of the statements in this item, but for its own loops."""
        if self.insn is not None:
            yield from self.insn.within_inames
        yield from {name for item in self.body for name in item.inames()} - {self.iname}


def _shared_predicates(items: Sequence[_Item]) -> frozenset[Expr]:
    return frozenset.intersection(*(item.predicates for item in items)) if items else frozenset()


def _items(kernel: Any, places: Iterator[int]) -> list[_Item]:
    """Read the linearisation at *places*, up to the end of the current loop or function."""
    items = []
    for index in places:
        entry = kernel.linearization[index]
        if isinstance(entry, LeaveLoop | ReturnFromKernel):
            break
        items.append(_Item(kernel, index, _items(kernel, places) if isinstance(entry, EnterLoop) else ()))
    return items


def statements_of_function(codegen_state: Any, schedule_index: int) -> list[Any] | None:
    """The statements of the function that starts at *schedule_index*, or *None* if they are left to loopy."""
    kernel = codegen_state.kernel
    if kernel.iname_slab_increments:
        return None
    items = _items(kernel, iter(range(schedule_index + 1, len(kernel.linearization))))
    states: list[Any] = []
    set_up_hw_parallel_loops(codegen_state, schedule_index, states.append)
    outer = {name for item in items for name in item.inames()}
    if len(states) != 1 or not all(is_implemented(states[0], name) for name in outer):
        return None
    return _block(states[0], items, ())


def _block(state: Any, items: Sequence[_Item], loops: tuple[str, ...]) -> list[Any]:
    """The code of *items*, which stand in *loops*. Neighbours share one test of the predicates that they share."""
    code, start = [], 0
    while start < len(items):
        tests, stop = items[start].predicates - state.implemented_predicates, start + 1
        while tests and stop < len(items) and tests & items[stop].predicates:
            tests, stop = tests & items[stop].predicates, stop + 1
        if tests:
            code.append(_guarded(state, items[start:stop], loops, [], tests))
        else:
            code += _flattened(_code(state, items[start], loops))
        start = stop
    return code


def _guarded(state: Any, items: Sequence[_Item], loops: tuple[str, ...], first: list[Expr], tests: Any) -> Any:
    state = state.copy(implemented_predicates=state.implemented_predicates | tests)
    body = _as_one(_block(state, items, loops))
    condition = state.expression_to_code_mapper(p.LogicalAnd((*first, *sorted(tests, key=repr))))
    return state.ast_builder.emit_if(condition, body)


def _code(state: Any, item: _Item, loops: tuple[str, ...]) -> list[Any]:
    if isinstance(item.insn, lp.Assignment) and state.vectorization_info and state.target.register_bytes:
        return [state.ast_builder.emit_assignment(state, item.insn)]  # loopy would refuse what OpenCL lacks
    if item.insn is not None:
        return [next(generate for kind, generate in _GENERATORS if isinstance(item.insn, kind))(state, item.insn)]
    if isinstance(item.entry, Barrier):
        return [
            state.ast_builder.emit_barrier(item.entry.synchronization_kind, item.entry.mem_kind, item.entry.comment)
        ]
    loop, inside = item.loop, (*loops, item.iname)
    if loop is None:
        return _by_loopy(state, item, loops)
    if loop.flag:
        return [_branch(state, item, loop.flag, inside)]
    if isinstance(item.tag, VectorizeTag):
        try:
            vector = VectorizationInfo(item.iname, loop.last + 1)
            return _block(state.copy(vectorization_info=vector), item.body, inside)
        except UnvectorizableError:
            return _by_loopy(state, item, loops)
    if isinstance(item.tag, UnrollTag):
        return _unrolled(state, item, loop.last + 1, inside)
    builder, body = state.ast_builder, _as_one(_block(state, item.body, inside))
    hints = [builder.emit_unroll_hint(item.tag.value)] if item.tag else []
    return [builder.emit_sequential_loop(state, item.iname, state.kernel.index_dtype, *loop[:2], body, hints)]


def _branch(state: Any, item: _Item, flag: Expr, loops: tuple[str, ...]) -> Any:
    builder, body = state.ast_builder, list(item.body)
    zero = state.expression_to_code_mapper(0, type_context="i")
    code = [
        builder.emit_initializer(state, state.kernel.index_dtype, item.iname, zero, True),
        builder.emit_blank_line(),
    ]
    # A barrier that loopy has put at the top is for all work-items, also for those that skip the branch.
    while isinstance(body[0].entry, Barrier) and not body[0].entry.originating_insn_id:
        code += _code(state, body.pop(0), loops)
    tests = _shared_predicates(body) - state.implemented_predicates
    return ScopingBlock([*code, _guarded(state, body, loops, [p.Comparison(flag, ">", 0)], tests)])


def _unrolled(state: Any, item: _Item, count: int, loops: tuple[str, ...]) -> list[Any]:
    code, body = [], item.body
    for value in range(count):
        code += _block(state.copy_and_assign(item.iname, value), body, loops)
        if isinstance(item.tag, LaneTag):
            body = [part for part in body if part.insn is None or not is_vectorized(state.kernel, part.insn)]
        if not body:
            break
    return code


def _by_loopy(state: Any, item: _Item, loops: Iterable[str]) -> list[Any]:
    for iname in loops:
        state = state.intersect(points_of(state.kernel, iname))
    result = generate_code_for_sched_index(state, item.index)
    return [] if result is None else [result.current_ast(state)]


def _flattened(code: Iterable[Any]) -> Iterator[Any]:
    for node in code:
        yield from node.contents if isinstance(node, cgen.Block) and not isinstance(node, ScopingBlock) else [node]


def _as_one(code: list[Any]) -> Any:
    return code[0] if len(code) == 1 else cgen.Block(code)
