"""Turn a typed kernel's instructions into a tree, with a loop and an accumulator for each reduction."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import loopy as lp
import numpy as np
import pymbolic.primitives as p
from loopy import LinearSubscript, Reduction
from pytools.graph import CycleError, compute_sccs, compute_topological_order

from argred.compat import domains
from argred.compat.names import IlpBaseTag, SubArrayRef, TypeReader, UnrollTag, flatten
from argred.dtypes import element_type
from argred.ir.builder import AUXILIARY, Instruction
from argred.ir.expressions import (
    Converted,
    Expr,
    all_of,
    dependencies,
    expressions_of,
    is_condition,
    is_true,
    negate,
    nodes,
    transform,
    truth,
)
from argred.ir.ranges import Box, Range, bounding_box
from argred.schedules.arithmetic import evaluate, is_known
from argred.schedules.general.folds import KINDS, Accumulation, Choosing, as_flagging, as_update
from argred.schedules.general.tree import Assign, Body, Fold, Loop, Node, Variables, When, name_of, signed, with_body
from argred.sites import ReductionSite, is_site

#: The lengths that stand for loops without a hint: a lone one, the two outermost, and one further in.
_FLAT, _OUTER, _INNER = 1 << 22, 2048, 16


class UnreadableError(Exception):
    """The kernel holds something that a tree cannot. The message says what, and what to write in its place."""


@dataclass(frozen=True, eq=False)
class _Piece:
    """A statement in the loops *within*, of which its reduction runs over *reduced*. It runs after *needs*."""

    id: str
    statements: Body
    within: frozenset[str]
    condition: Expr
    needs: frozenset[str]
    reduced: frozenset[str] = frozenset()


def read_kernel(kernel: lp.LoopKernel, callables: Any, sizes: Mapping[str, int]) -> tuple[Body, Variables]:
    """The tree of *kernel*.

    Before::

        ix[i] = argmin(j, sum(c, x[i, c]*y[j, c]), j)

    After::

        for i
            best = nothing
            for j
                total = 0
                for c
                    total += x[i, c]*y[j, c]
                end
                best = better(best, (total, j))
            end
            ix[i] = best.index
        end
    """
    for name in sorted(kernel.get_written_variables() & kernel.temporary_variables.keys()):
        tv = kernel.temporary_variables[name]
        if tv.initializer is not None or not isinstance(tv.shape, tuple) or any(i != 0 for i in tv.base_indices or ()):
            raise UnreadableError(
                f"the temporary '{name}' is no plain array. Declare it with a shape and no initializer"
            )
    variables = Variables(kernel)
    lowering = _Cutter(variables, callables)
    for insn in kernel.instructions:
        lowering.add(insn)
    return _Nesting(variables, sizes).arrange(lowering.pieces, {}), variables


class _Cutter:
    """Cuts instructions into pieces that hold no reduction."""

    def __init__(self, variables: Variables, callables: Any) -> None:
        self.variables, self.kernel, self.callables = variables, variables.kernel, callables
        self.pieces: list[_Piece] = []
        self._types = TypeReader(self.kernel, callables)

    def type_of(self, expr: Expr) -> np.dtype:
        return element_type(self._types(expr).numpy_dtype).key

    def add(self, insn: Instruction) -> None:
        is_call = isinstance(insn, lp.CallInstruction) and not is_site(insn)
        if is_call or nodes(expressions_of(insn), LinearSubscript | SubArrayRef):
            raise UnreadableError(
                f"instruction '{insn.id}' calls a kernel, has several results or has a linear subscript. "
                "Write it as plain assignments"
            )
        if nodes(tuple(getattr(insn, "assignees", ())), p.Lookup):
            raise UnreadableError(f"instruction '{insn.id}' stores into a field. Give each field an array of its own")
        condition = all_of(*map(truth, _in_one_spelling(tuple(sorted(insn.predicates, key=str)))))
        piece = _Piece(insn.id, (), insn.within_inames, condition, insn.depends_on)
        first = len(self.pieces)
        if is_site(insn):
            statements = self.site(insn, piece)
        elif isinstance(insn, lp.Assignment):
            statements, condition = self.assignment(insn, piece)
        else:
            statements = ()
        needs = insn.depends_on | {inner.id for inner in self.pieces[first:]}
        self.pieces.append(replace(piece, statements=statements, condition=condition, needs=needs))

    def assignment(self, insn: Instruction, piece: _Piece) -> tuple[Body, Expr]:
        (target, value), condition = _in_one_spelling((insn.assignee, insn.expression)), piece.condition
        dtype = self.variables.dtype(name_of(target))

        def update_in(expr: Expr) -> tuple[Accumulation, Expr] | None:
            flagging = as_flagging(target, expr, dtype) if self.is_flag(name_of(target), insn) else None
            return flagging or as_update(target, expr, dtype, self.type_of, lambda f: self.callables[f.name].name)

        update = update_in(value)
        if update is None and not is_true(condition) and (update := update_in(p.If(condition, value, target))):
            condition = True  # if term < least: least = term
        if update is None or nodes(target, Reduction):
            return (Assign(self.lower(target, piece), self.lower(value, piece), insn.id),), piece.condition
        operation, term = update
        if operation.function is not None and self.stays_a_number(name_of(target), insn):
            operation = replace(operation, function=None)
        return (Fold(operation, (target,), (self.lower(term, piece),), (operation.neutral,), insn.id),), condition

    def other_stores(self, name: str, update: Instruction) -> list[Instruction]:
        return [self.kernel.id_to_insn[i] for i in self.kernel.writer_map()[name] - {update.id}]

    def is_flag(self, name: str, update: Instruction) -> bool:
        """Is this a scalar that starts outside of the loop of *update*, and that all others set to 0 or 1?"""
        others = self.other_stores(name, update) if self.variables.is_scalar(name) else []
        has_start = any(insn.within_inames < update.within_inames and not insn.predicates for insn in others)
        return has_start and all(is_condition(insn.expression) or insn.expression in (0, 1) for insn in others)

    def stays_a_number(self, name: str, update: Instruction) -> bool:
        """Does this accumulator start as a constant that is not NaN? Then a comparison does what fmin does."""
        values = [insn.expression for insn in self.other_stores(name, update)]
        is_plain = all(
            not dependencies(e) and not nodes(e, p.Call | p.Quotient | p.Sum | p.NaN) and e == e for e in values
        )
        return self.variables.is_scalar(name) and is_plain

    def site(self, insn: Instruction, piece: _Piece) -> Body:
        site = ReductionSite(self.kernel, insn)
        types = site.dtypes(self.callables).map(lambda dtype: element_type(dtype).key)
        operation, operand = Choosing(site.comparator, types), site.operand
        if site.comparator.is_plain and types.value.kind in "iu" and types.value.itemsize < 4:
            # NVIDIA's compiler can forget that a difference of bytes wraps around, where it sees a minimum of bytes.
            operation = Choosing(site.comparator, replace(types, keys=(np.dtype(np.int32),)))
            operand = replace(operand, keys=(Converted(types.value, operand.value),))
        names = ["best"] * len(types.keys) + ["best_index"] * (len(types.fields) - len(types.keys) - 1) + ["found"]
        neutral = site.comparator.nothing(types).fields
        best = self.fold(operation, names, operand.fields, neutral, site.inames, piece)
        targets = (t.subscript if isinstance(t, SubArrayRef) else t for t in insn.assignees)
        return tuple(Assign(self.lower(t, piece), field, insn.id) for t, field in zip(targets, best, strict=True))

    def fold(
        self,
        operation: Accumulation | Choosing,
        names: Sequence[str],
        terms: Sequence[Expr],
        neutral: tuple[Expr, ...],
        inames: Sequence[str],
        outer: _Piece,
    ) -> tuple[Expr, ...]:
        """Add the piece for a reduction's step, and give its accumulator."""
        inner, first = replace(outer, within=outer.within.union(inames)), len(self.pieces)
        terms = tuple(self.lower(term, inner) for term in terms)
        pairs = zip(names, operation.dtypes, strict=True)
        targets = tuple(self.variables.add(name, dtype, tags=AUXILIARY) for name, dtype in pairs)
        step = Fold(operation, targets, terms, neutral, outer.id)
        needs = outer.needs | {piece.id for piece in self.pieces[first:]}
        self.pieces.append(_Piece(f"@{targets[0]}", (step,), inner.within, outer.condition, needs, frozenset(inames)))
        return targets

    def lower(self, expr: Expr, piece: _Piece) -> Expr:
        """*expr* with an accumulator in the place of each reduction."""

        def under(condition: Expr, part: Expr) -> Expr:
            return self.lower(part, replace(piece, condition=all_of(piece.condition, condition), needs=needs()))

        def needs() -> frozenset[str]:
            return piece.needs | {earlier.id for earlier in self.pieces[first:]}

        def replace_node(node: Expr) -> Expr | None:
            if isinstance(node, p.If) and nodes((node.then, node.else_), Reduction):
                test = self.lower(node.condition, piece)
                return p.If(test, under(truth(test), node.then), under(negate(truth(test)), node.else_))
            if not isinstance(node, Reduction):
                return None
            kind: Any = str(node.operation)
            if kind not in KINDS or (kind in ("min", "max") and not element_type(self.type_of(node)).extremes):
                raise UnreadableError(f"instruction '{piece.id}' reduces by {kind}. Use one of {', '.join(KINDS)}")
            operation = Accumulation(kind, self.type_of(node))
            name = f"{kind}_{'_'.join(node.inames)}"
            return self.fold(operation, [name], [node.expr], (operation.neutral,), node.inames, piece)[0]

        first = len(self.pieces)
        return _in_one_spelling(transform(expr, replace_node))


class _Nesting:
    """Puts pieces into loops, and orders them by their dependencies."""

    def __init__(self, variables: Variables, sizes: Mapping[str, int]) -> None:
        self.variables, self.kernel, self.sizes = variables, variables.kernel, sizes

    def arrange(self, pieces: Sequence[_Piece], outer: Mapping[str, int]) -> Body:
        """*outer* has a typical value for each iname around the pieces."""
        body: list[Node] = []
        for group in self._groups(pieces, outer):
            if group[0].within - outer.keys():
                iname = self._outermost(group, outer)
                starting = [piece for piece in group if iname in piece.reduced and piece.reduced.isdisjoint(outer)]
                body += [start for piece in starting for step in piece.statements for start in step.start()]  # type: ignore[attr-defined]
                body.append(self._loop(iname, group, outer))
            elif is_true(group[0].condition):
                body += group[0].statements
            elif group[0].statements:
                _append_branch(body, When(group[0].condition, group[0].statements, bool(group[0].reduced)))
        return tuple(body)

    def _groups(self, pieces: Sequence[_Piece], outer: Mapping[str, int]) -> list[list[_Piece]]:
        """The pieces that share loops, in an order in which they can run."""
        numbers = range(len(pieces))
        inner = [piece.within - outer.keys() for piece in pieces]
        sharing = {a: [b for b in numbers if inner[a] & inner[b]] for a in numbers}
        groups = [tuple(sorted(members)) for members in compute_sccs(sharing)]
        home = {pieces[member].id: group for group in groups for member in group}
        followers: dict[tuple[int, ...], set[tuple[int, ...]]] = {group: set() for group in groups}
        for piece in pieces:
            for other in piece.needs & home.keys():
                followers[home[other]] |= {home[piece.id]} - {home[other]}
        try:
            order = compute_topological_order(followers, key=min)
        except CycleError:
            raise self._tangled(frozenset().union(*inner)) from None
        return [[pieces[member] for member in group] for group in order]

    def _tangled(self, inames: frozenset[str]) -> UnreadableError:
        return UnreadableError(
            f"the loops over {', '.join(sorted(inames))} do not nest, or their instructions wait for each other. "
            "Give each nest inames of its own, and check the dependencies"
        )

    def _outermost(self, group: Sequence[_Piece], outer: Mapping[str, int]) -> str:
        """The loop that loopy would put outermost. Where only reductions care, the one that is furthest in memory."""
        kernel, remaining = self.kernel, frozenset().union(*(piece.within for piece in group)) - outer.keys()
        common = frozenset.intersection(*(piece.within for piece in group)) - outer.keys()
        homes = {name: kernel.domains[kernel.get_home_domain_index(name)] for name in common}
        free = {name for name in common if remaining.isdisjoint(domains.parameters_of(homes[name]))}
        later = {
            b for order in kernel.loop_priority for k, a in enumerate(order) if a in common for b in order[k + 1 :]
        }
        # A reduction starts and ends inside the other loops around it.
        waiting = {name for piece in group if piece.within - piece.reduced - outer.keys() for name in piece.reduced}
        if not free - waiting:
            raise self._tangled(remaining)
        choices = sorted(free - waiting - later or free - waiting)
        choices = [name for name in choices if not kernel.inames[name].tags] or choices
        if all(piece.reduced for piece in group):
            return min(choices, key=lambda name: self._nearness(group, name))
        return choices[0]

    def _nearness(self, group: Sequence[_Piece], iname: str) -> int:
        inputs = tuple(statement.inputs for piece in group for statement in piece.statements)
        strides = [self.variables.stride(read, iname) for read in nodes(inputs, p.Subscript)]
        return sum(type(step) is int and abs(step) == 1 for step in strides)

    def _of_fixed_length(self, box: Box) -> Box:
        """A loop that is to be unrolled goes through all values that it can take, and tests each."""
        (span,), variable = box.ranges, p.Variable(box.ranges[0].iname)
        if not dependencies(span.length) or (extent := domains.fixed_extent(self.kernel, span.iname)) is None:
            return box
        is_inside = all_of(
            variable.ge(span.start), p.Comparison(flatten(variable - span.start), "<", signed(span.length))
        )
        return Box((Range(span.iname, *extent),), all_of(is_inside, box.contains))

    def _loop(self, iname: str, group: Sequence[_Piece], outer: Mapping[str, int]) -> Loop:
        box = bounding_box(self.kernel, [iname], outer)
        tags = {UnrollTag() if isinstance(tag, IlpBaseTag) else tag for tag in self.kernel.inames[iname].tags}
        if box is None:
            raise UnreadableError(f"the loop over '{iname}' has no end. Bound it in its domain")
        if not all(type(tag) is UnrollTag or str(tag).startswith("unr_hint") for tag in tags):
            raise UnreadableError(f"the loop over '{iname}' is tagged. Leave the tag out, or use 'unr'")
        own = box.ranges
        box = self._of_fixed_length(box) if UnrollTag() in tags else box
        (span,), values = box.ranges, {**self.sizes, **outer}
        start, length = evaluate(span.start, values), evaluate(span.length, values)
        is_lone = all(piece.within == {iname} for piece in group)
        is_innermost = all(piece.within <= {iname, *outer} for piece in group)
        guess = _FLAT if is_lone else _INNER if len(outer) > 1 and is_innermost else _OUTER
        typical = max(length, 1) if is_known(length) else guess
        body = self.arrange(group, {**outer, iname: (start if is_known(start) else 0) + typical // 2})
        bounds = domains.comparisons_for(self.kernel, iname, outer)
        if box.ranges != own:
            bounds = [p.Variable(iname).ge(start), p.Variable(iname).lt(start + length)]
        facts = tuple(fact for fact in bounds if dependencies(fact).isdisjoint(self.variables.temporaries))
        loop = Loop(iname, evaluate(span.start, {}), evaluate(span.length, {}), body, typical, not is_known(length))
        loop = replace(loop, facts=facts, is_exact=len(facts) == len(bounds), tag=next(iter(tags), None))
        return loop if is_true(box.contains) else with_body(loop, [When(box.contains, body)])


def _in_one_spelling(expr: Expr) -> Expr:
    """*expr* with ``x`` for ``x[()]``, and a tuple for each other index, so that equal elements compare equal."""

    def respell(node: Expr) -> Expr | None:
        if not isinstance(node, p.Subscript):
            return None
        return p.Subscript(node.aggregate, _in_one_spelling(node.index_tuple)) if node.index_tuple else node.aggregate

    return transform(expr, respell)


def _append_branch(body: list[Node], branch: When) -> None:
    """Add *branch*, to the one before it if that has the same condition."""
    last = body[-1] if body else None
    is_same = isinstance(last, When) and (last.condition, last.is_guard) == (branch.condition, branch.is_guard)
    if last and is_same and last.writes.isdisjoint(last.operands):
        body[-1] = with_body(last, last.children + branch.body)
    else:
        body.append(branch)
