"""When a load may run on past the end of a row: what lies between two elements of an array is in its buffer too."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce

import loopy as lp
import numpy as np
import pymbolic.primitives as p

from argred.codegen import FarPrefetch, Prefetch
from argred.compat.names import flatten
from argred.ir.expressions import (
    Expr,
    choose,
    dependencies,
    less,
    maximum,
    minimum,
    negate,
    nodes,
    slope,
    substitute,
    transform,
)
from argred.ir.ranges import Range
from argred.schedules.problem import Problem
from argred.schedules.writer import Bindings, Writer

_LINE_BYTES = 64
_NEAR_BYTES = 10 << 10  # of a block, if the first cache is to hold the next one too
#: How far ahead to :func:`prefetch`.
AHEAD_BYTES = 4096


def pitch(problem: Problem, read: p.Subscript, iname: str) -> Expr | None:
    """The elements by which *read* moves with a step of *iname*, or *None* if that varies or is not declared."""
    tags = problem.kernel.get_var_descriptor(read.aggregate.name).dim_tags or ()
    strides = [getattr(tag, "stride", lp.auto) for tag in tags]
    slopes: list[Expr] = [slope(index, iname) for index in read.index_tuple]
    if len(strides) != len(slopes) or any(factor is None or factor is lp.auto for factor in (*slopes, *strides)):
        return None
    step = flatten(sum(factor * stride for factor, stride in zip(slopes, strides, strict=True)))
    return (
        step if dependencies(step) <= problem.kernel.arg_dict.keys() - problem.kernel.get_written_variables() else None
    )


def reads_along(problem: Problem, iname: str) -> list[p.Subscript]:
    return list(dict.fromkeys(a.subscript for a in problem.accesses if iname in dependencies(a.subscript)))


def loads_vectors(problem: Problem, iname: str) -> bool:
    """Does one load fill the lanes along *iname*, for every array that moves with it?"""
    reads = reads_along(problem, iname)
    return not problem.sums and all(read in problem.hoistable and problem.is_contiguous(read, iname) for read in reads)


def may_run_on(problem: Problem, rows: Sequence[Range], iname: str) -> bool:
    """Can the operand be evaluated for lanes past the last value of *iname*, wherever there is :func:`room`?"""
    reads, operand = reads_along(problem, iname), problem.site.operand
    if (
        not reads
        or not loads_vectors(problem, iname)
        or nodes((operand.value, operand.found), p.FloorDiv | p.Remainder)
    ):
        return False  # a stray element could be a divisor of 0
    return all(pitch(problem, read, span.iname) is not None for read in reads for span in (*rows, problem.along))


def common_pitch(problem: Problem, iname: str, other: str) -> Expr | None:
    """The step in *iname* that is as good as one in *other*, if the operand cannot tell these apart."""
    reads, operand = reads_along(problem, iname), problem.site.operand
    rest = transform((operand.value, operand.found), lambda e: 0 if isinstance(e, p.Subscript) and e in reads else None)
    pitches = {pitch(problem, read, other) for read in reads}
    return pitches.pop() if len(pitches) == 1 and dependencies(rest).isdisjoint((iname, other)) else None


def least_pitch(problem: Problem, iname: str, other: str) -> Expr:
    """The least step with *other* of the arrays that move with *iname*, for a problem that :func:`may_run_on`."""
    return reduce(minimum, dict.fromkeys(pitch(problem, read, other) for read in reads_along(problem, iname)))


def room(w: Writer, problem: Problem, rows: Sequence[Range], iname: str, at: Bindings) -> Expr:
    """How many elements follow those at the point *at*, at least, in the arrays that move with *iname*.

    That holds for all values of a loop that *at* leaves out.
    """

    def behind(read: p.Subscript, span: Range) -> Expr:
        step = w.size("pitch", pitch(problem, read, span.iname))
        return w.size("reach", maximum(step, 0) * (span.length - 1)) - step * (at[span.iname] - span.start)

    loops = [span for span in (*rows, problem.along) if span.iname in at]
    rooms = (w.size("room", sum(behind(read, span) for span in loops)) for read in reads_along(problem, iname))
    return reduce(lambda a, b: w.size("room", minimum(a, b)), rooms)


def count_with_room(w: Writer, count: Expr, need: int, room_at: Callable[[Expr], Expr]) -> Expr:
    """How many of the first *count* steps of a loop can load *need* elements. *room_at* gives a step's :func:`room`."""

    def has_room(step: Expr) -> Expr:
        return less(need - 2, room_at(step))

    usable: Expr = 0
    for fewer in (need, 1, 0):
        kept = w.size("but_the_last", maximum(count - fewer, 1)) if fewer else count
        usable = choose(has_room(kept - 1), kept, usable)
    return w.size("usable", choose(has_room(0), usable, 0))


def runs_along(problem: Problem, iname: str) -> list[p.Subscript]:
    """The reads that :func:`prefetch` asks for."""
    return [r for r in reads_along(problem, iname) if r in problem.hoistable and problem.is_contiguous(r, iname)]


def prefetch(w: Writer, problem: Problem, at: Bindings, iname: str, count: int, *, is_far: bool = False) -> None:
    """Ask for *count* elements from the point *at* on along *iname*, which may lie anywhere.

    What *is_far* would crowd the first cache until it is read, so it goes only into the second.
    """
    hint = FarPrefetch("argred_prefetch_far") if is_far else Prefetch("argred_prefetch")
    for read in runs_along(problem, iname):
        per_line = _LINE_BYTES // problem.element_dtype(read).itemsize
        with w.loop("line", -(-count // per_line), "unr_hint") as line:
            place = substitute(read, {**at, iname: at[iname] + line * per_line})
            w.let("hint", w.function(hint)(place), np.uint32)


def prefetch_block(w: Writer, problem: Problem, at: Bindings, iname: str, count: int, n_bytes: Expr) -> None:
    """:func:`prefetch` a piece of the next block, where each has *n_bytes* and is not read in the order of memory."""
    is_far = bool(runs_along(problem, iname)) and less(_NEAR_BYTES, n_bytes)
    if isinstance(is_far, bool):
        prefetch(w, problem, at, iname, count, is_far=is_far)
        return
    with w.when(negate(is_far), "is_near"):
        prefetch(w, problem, at, iname, count)
    with w.when(is_far, "is_far"):
        prefetch(w, problem, at, iname, count, is_far=True)
