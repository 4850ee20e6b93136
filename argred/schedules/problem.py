"""One arg-reduction as the schedules see it: ranges, strides and a way to get a candidate."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import loopy as lp
import numpy as np
import pymbolic.primitives as p
from loopy import LinearSubscript, Reduction
from pytools.tag import Tag, tag_dataclass

from argred.callables import StepKind, add_step
from argred.compat import domains
from argred.compat.expressions import declared_dtype
from argred.compat.names import FixedStrideArrayDimTag, SumReductionOperation, TypeReader, flatten
from argred.dtypes import element_type
from argred.ir.accesses import ElementAccess, accesses_in, axes_in_bounds
from argred.ir.builder import Fragment
from argred.ir.calls import by_address
from argred.ir.expressions import Expr, dependencies, is_true, nodes, slope, substitute
from argred.ir.ranges import Box, Range, bounding_box
from argred.ordering import Candidate, Comparator
from argred.schedules.arithmetic import product
from argred.schedules.writer import Bindings, Writer
from argred.sites import ReductionSite, declare


@tag_dataclass
class Blocked(Tag):
    """Marks an aligned array that is read as ``c[j // block, ..., j % block]``.

    Its last block is filled up with copies of the last real entry.
    """


@dataclass(frozen=True, eq=False)
class Problem:
    """A site whose loops a schedule may rewrite.

    The iname that runs closest to the order of memory is *along*. Each point of the other ranges, *segments*, starts
    one run of it. Together they form a box around the domain, and *contains* tells its points from the rest.
    """

    site: ReductionSite
    dtypes: Candidate
    segments: tuple[Range, ...]
    along: Range
    contains: Expr
    type_of: TypeReader

    @classmethod
    def of(cls, site: ReductionSite, callables: Any) -> Problem | None:
        """The problem of *site*, or *None* if its loops have to stay as they are."""
        if not site.is_self_contained() or any(site.kernel.inames[name].tags for name in site.inames):
            return None
        box = bounding_box(site.kernel, site.inames, site.insn.within_inames)
        if box is None:
            return None
        dtypes = site.dtypes(callables).map(lambda dtype: element_type(dtype).key)
        ranges = sorted(box.ranges, key=lambda span: site.inames.index(span.iname))
        problem = cls(site, dtypes, (), ranges[-1], box.contains, TypeReader(site.kernel, callables))
        along = max(reversed(ranges), key=lambda r: (problem.nearness(r.iname), site.direction(r.iname) != 0))
        return replace(problem, segments=tuple(span for span in ranges if span is not along), along=along)

    @property
    def kernel(self) -> lp.LoopKernel:
        return self.site.kernel

    @property
    def n_segments(self) -> Expr:
        return product(*(span.length for span in self.segments))

    @cached_property
    def is_uniform(self) -> bool:
        """Do all rows have the same ranges?"""
        bounds = tuple(e for span in (*self.segments, self.along) for e in (span.start, span.length))
        return dependencies(bounds) <= self.kernel.arg_dict.keys() - self.kernel.get_written_variables()

    @cached_property
    def accesses(self) -> list[ElementAccess]:
        operand = self.site.operand
        return accesses_in((*operand.keys, operand.found), self.site.insn.within_inames | set(self.site.inames))

    @cached_property
    def streams(self) -> list[p.Subscript]:
        """The reads that move with the reduction."""
        moving = (a.subscript for a in self.accesses if not dependencies(a.subscript).isdisjoint(self.site.inames))
        return list(dict.fromkeys(moving))

    @cached_property
    def hoistable(self) -> list[p.Subscript]:
        """The reads that may be made ahead of the operand, whatever its conditions say."""
        direct = (a for a in self.accesses if a.subscript.index_tuple and not nodes(a.subscript.index, _INDIRECT))
        # A vector holds only the types that have an order.
        real = (a for a in direct if element_type(self.element_dtype(a.subscript)).extremes)
        return list(dict.fromkeys(access.subscript for access in real if self._is_safe(access)))

    def _is_safe(self, access: ElementAccess) -> bool:
        points = domains.iterations(self.kernel, access.inames)
        return not access.conditions or all(axes_in_bounds(self.kernel, access.subscript, points))

    def element_dtype(self, subscript: p.Subscript) -> np.dtype:
        return declared_dtype(self.kernel.get_var_descriptor(subscript.aggregate.name))

    def is_contiguous(self, subscript: p.Subscript, iname: str) -> bool:
        """Does a step in *iname* lead to the next element of an array in global memory?"""
        array = self.kernel.get_var_descriptor(subscript.aggregate.name)
        if getattr(array, "address_space", None) != lp.AddressSpace.GLOBAL or getattr(array, "read_only", False):
            return False
        if array.tags_of_type(Blocked):
            return iname in dependencies(subscript.index_tuple[-1])
        tags = array.dim_tags or ()  # loopy cannot vectorise the read of an array without a shape
        if len(tags) != len(subscript.index_tuple) or not all(isinstance(t, FixedStrideArrayDimTag) for t in tags):
            return False
        moving = [
            (slope(e, iname), t.stride)
            for e, t in zip(subscript.index_tuple, tags, strict=True)
            if iname in dependencies(e)
        ]
        return len(moving) == 1 and all(f is not None and f is not lp.auto and flatten(f) == 1 for f in moving[0])

    def nearness(self, iname: str, row: str | None = None) -> int:
        """How well a loop over *iname* follows memory: the bytes of the streams whose fastest axis it indexes.

        Given a *row*, only the streams that move with it count. The others stay in the cache.
        """
        total = 0
        for stream in (stream for stream in self.streams if row is None or row in dependencies(stream)):
            tags = self.kernel.get_var_descriptor(stream.aggregate.name).dim_tags or ()
            fastest = next((k for k, tag in enumerate(tags) if getattr(tag, "stride", None) == 1), -1)
            if stream.index_tuple and iname in dependencies(stream.index_tuple[fastest]):
                total += self.element_dtype(stream).itemsize * (2 if self.is_contiguous(stream, iname) else 1)
        return total

    @property
    def element_bytes(self) -> int:
        """What one candidate reads, roughly."""
        return sum(self.element_dtype(s).itemsize for s in self.streams) or 4

    @cached_property
    def blocked_streams(self) -> list[p.Subscript]:
        return [s for s in self.streams if self.kernel.get_var_descriptor(s.aggregate.name).tags_of_type(Blocked)]

    def box_of_sum(self, node: Reduction) -> Box | None:
        return bounding_box(self.kernel, node.inames, self.site.insn.within_inames | set(self.site.inames))

    @property
    def n_terms(self) -> Expr:
        """The number of terms in the operand's first sum."""
        box = self.box_of_sum(self.sums[0]) if self.by_position and self.sums else None
        return product(*(span.length for span in box.ranges)) if box else 1

    @cached_property
    def sums(self) -> list[Reduction]:
        return list(dict.fromkeys(nodes(self.site.insn.expression.expr, Reduction)))

    @cached_property
    def by_position(self) -> Comparator | None:
        """The comparator that breaks ties by the offset in *along*, or *None* if lanes cannot hold the operand."""
        site, direction = self.site, self.site.direction(self.along.iname)
        if not direction or site.feeders or not is_true(self.contains):
            return None
        # The indices and the payloads are evaluated for the lanes' winner alone, by plain substitution.
        if not site.comparator.is_plain or nodes((site.operand.indices, site.operand.payloads), Reduction):
            return None
        for node in self.sums:
            if not isinstance(node.operation, SumReductionOperation) or nodes(node.expr, Reduction):
                return None
            if self.type_of(node).numpy_dtype.kind not in "iuf":  # a vector holds nothing else
                return None
            # A sum runs ahead of the conditions around it, which may be there to keep a divisor from 0.
            divisions = nodes(node.expr, p.FloorDiv | p.Remainder)
            if any(dependencies(d.denominator) for d in divisions) and nodes(site.operand.fields, _CONDITIONAL):
                return None
            box = self.box_of_sum(node)
            if box is None or not is_true(box.contains) or any(self.kernel.inames[name].tags for name in node.inames):
                return None
            if not dependencies(tuple((r.start, r.length) for r in box.ranges)) <= self.kernel.arg_dict.keys():
                return None
            if not all(self._is_safe(a) for a in self.accesses if a.inames >= set(node.inames)):
                return None
        return replace(site.comparator, last_tie=site.comparator.last_tie != (direction < 0))

    @property
    def may_skip(self) -> bool:
        """Can an element of the range be no candidate?"""
        admitted = self.site.comparator.admits(p.Variable("x"), self.dtypes.value)
        return not (is_true(self.site.operand.found) and is_true(admitted))

    @cached_property
    def _body(self) -> Fragment:
        site = self.site
        inames = site.insn.within_inames | set(site.inames)
        stores = [
            lp.Assignment(p.Variable(name), field, id=f"{site.insn.id}_{name}", within_inames=inames)
            for name, field in zip(self.placeholders, site.operand.fields, strict=True)
        ]
        return site.body(inames, *stores)

    @cached_property
    def placeholders(self) -> list[str]:
        fresh_name = self.kernel.get_var_name_generator()
        return [fresh_name("field") for _ in self.dtypes.fields]

    def start(self, w: Writer, shape: tuple[int, ...] = ()) -> Candidate:
        """Declare the best candidate so far. Without a shape, it starts as "no candidate"."""
        best = declare(w, "best", self.dtypes, shape)
        if not shape:
            self.clear(w, best)
        return best

    def shares(self, best: Candidate) -> tuple[Candidate, ...]:
        """The candidate for each end of the problem. Only that of ``couples.py`` has two."""
        return (best,)

    def clear(self, w: Writer, best: Candidate) -> None:
        w.assign_all(best.fields, self.site.comparator.nothing(self.dtypes).fields)

    def keep_better(self, w: Writer, best: Candidate, new: Candidate, *, ascending: bool = False) -> None:
        """Call the step kernel: ``best = new if new wins else best``. *ascending* promises the larger index."""
        step = self._add_step(w, "next" if ascending else "step")
        new = replace(new, found=1) if new.found is True else new  # loopy's bounds check rejects True in a call
        w.emit(lp.CallInstruction, tuple(map(by_address, best.fields)), step(*best.fields, *new.fields), name="keep")

    def beats(self, w: Writer, new: Candidate, old: Candidate) -> Expr:
        """Call the kernel that gives 1 if one real candidate beats another, else 0."""
        function, wins = self._add_step(w, "beats"), w.temporary("wins", np.int32)
        w.emit(lp.CallInstruction, (by_address(wins),), function(*old.fields[:-1], *new.fields[:-1]), name="compare")
        return wins

    def _add_step(self, w: Writer, kind: StepKind) -> Expr:
        function, w.callables = add_step(w.callables, self.site.comparator, self.dtypes, w.kernel.target, kind)
        return function

    def at_offset(self, w: Writer, at: Bindings, offset: Expr) -> Bindings:
        return {**at, self.along.iname: w.let(self.along.iname, substitute(self.along.start, at) + offset)}

    def consider(self, w: Writer, best: Candidate, at: Bindings, offset: Expr) -> None:
        """Evaluate the operand at one place, and keep it if it wins."""
        at = self.at_offset(w, at, offset)
        with w.when(substitute(self.contains, at), "in_domain"):
            self.keep_better(w, best, self.evaluate(w, at))

    def evaluate(self, w: Writer, at: Bindings) -> Candidate:
        """The operand at a point of the domain."""
        new = declare(w, "candidate", self.dtypes)
        w.paste(self._body, {**at, **dict(zip(self.placeholders, new.fields, strict=True))})
        return new

    def accept(self, w: Writer, best: Candidate, at: Bindings, offset: Expr, value: Expr, found: Expr) -> None:
        """Like :meth:`consider`, for a place whose value is known."""
        with w.when(found, "has_winner"):
            results = substitute(
                (*self.site.operand.indices, *self.site.operand.payloads), self.at_offset(w, at, offset)
            )
            new = declare(w, "winner", self.dtypes)
            w.assign_all(new.fields, (value, *results, True))
            self.keep_better(w, best, new)


_INDIRECT = p.Subscript | LinearSubscript
_CONDITIONAL = p.If | p.LogicalAnd | p.LogicalOr
