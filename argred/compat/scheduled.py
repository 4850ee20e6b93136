"""The class of a kernel whose statements a schedule has written. It spares loopy work that grows with their number."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import loopy as lp
import pymbolic
import pymbolic.primitives as p
from loopy.kernel.data import AxisTag, Iname, UnrollTag, VectorizeTag
from pytools import memoize_method

from argred.compat.expressions import nodes, transform
from argred.compat.kernel import RewrittenKernel
from argred.compat.plain_loops import is_same, product_of


class _VectorInWaiting(UnrollTag):
    """Stands for ``vec`` from the end of preprocessing until the kernel is linearised.

    One ``vec`` loop sends loopy back to its older scheduler, whose time is quadratic in the number of statements.
    """


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ScheduledKernel(RewrittenKernel):
    """A kernel of many statements in plain loops. Its functions are written by ``c_bodies.py``."""

    def __hash__(self) -> int:
        # loopy's is a digest of all statements, made anew for each copy that is in the key of a memoised call.
        return hash((self.name, len(self.instructions), self.state))

    def copy(self, **changes: Any) -> lp.LoopKernel:
        if self._is_unchanged_by(changes):
            return self  # a copy would forget all that is memoised
        if changes.keys() == {"state"} and changes["state"] == lp.KernelState.PREPROCESSED > self.state:
            if _can_wait(self):
                changes["inames"] = _retagged(self.inames, VectorizeTag, _VectorInWaiting())
        elif changes.get("state") == lp.KernelState.LINEARIZED:
            changes["inames"] = _retagged(changes.get("inames", self.inames), _VectorInWaiting, VectorizeTag())
        return super().copy(**changes)

    def _is_unchanged_by(self, changes: Mapping[str, Any]) -> bool:
        # At each loop, code generation goes on with a copy that has the loop's slab for its domain, and the old grid.
        grid = {"overridden_get_grid_sizes_for_insn_ids"} if self.linearization else set()
        if changes.keys() - grid != {"domains"} or len(self.domains) != len(changes["domains"]):
            return False
        return all(a is b or is_same(a, b) for a, b in zip(self.domains, changes["domains"], strict=True))

    @memoize_method
    def combine_domains(self, domains: Sequence[int]) -> Any:
        # loopy aligns the names of each pair in Python, for every statement's loops. Most share all but the innermost.
        if len(domains) > 1 and all(self.parents_per_domain()[index] is None for index in domains):
            inner, outer = self.combine_domains(domains[:1]), self.combine_domains(domains[1:])
            if (both := product_of(inner, outer)) is not None:
                return both
        return super().combine_domains(domains)

    def iname_tags_of_type(self, iname: str, tag_type_or_types: Any, *limits: Any, **named_limits: Any) -> Any:
        # loopy's checks ask this of each iname of each statement, many times over.
        if iname in self.inames and not limits and not named_limits:
            return {tag for tag in self.inames[iname].tags if isinstance(tag, tag_type_or_types)}
        return super().iname_tags_of_type(iname, tag_type_or_types, *limits, **named_limits)

    def mangle_symbol(self, ast_builder: Any, identifier: str) -> Any:
        # An extended target takes no variable for one of its constants, so only the user's manglers could.
        is_variable = not self.symbol_manglers and identifier in self.all_variable_names()
        return None if is_variable else super().mangle_symbol(ast_builder, identifier)


def as_scheduled(kernel: lp.LoopKernel) -> lp.LoopKernel:
    """*kernel* as a :class:`ScheduledKernel`."""
    return ScheduledKernel.of(kernel, getattr(kernel, "guard", _unguarded))


def _unguarded(before: lp.LoopKernel, after: lp.LoopKernel, changed: Any) -> lp.LoopKernel:
    return after


def _can_wait(kernel: lp.LoopKernel) -> bool:
    """Would loopy's newer scheduler nest the ``vec`` loops as the older one does, and without a warning?"""
    if any(kernel.iname_tags_of_type(name, AxisTag) for order in kernel.loop_priority for name in order):
        return False
    loops: dict[str, list[Any]] = {name: [] for name in kernel.inames if kernel.iname_tags_of_type(name, VectorizeTag)}
    for insn in kernel.instructions:
        for name in insn.within_inames & loops.keys():
            loops[name].append(insn)
    return all(_is_one_run(body) and _is_innermost(kernel, name, body) for name, body in loops.items() if body)


def _is_innermost(kernel: lp.LoopKernel, iname: str, body: Sequence[Any]) -> bool:
    """Is each other loop of these statements a hardware axis, around more statements, or outside by a priority?"""
    others = {name for name in body[0].within_inames - {iname} if not kernel.iname_tags_of_type(name, AxisTag)}
    tied = {name for name in others if len(kernel.iname_to_insns()[name]) == len(body)}
    while outer := {name for name in tied if (name, iname) in kernel.loop_priority}:
        tied, iname = tied - outer, min(outer)
    return not tied


def _is_one_run(instructions: Sequence[Any]) -> bool:
    """Do these follow each other directly, in the same loops?"""
    return all(b.depends_on == {a.id} and a.within_inames == b.within_inames for a, b in pairwise(instructions))


def _retagged(inames: Mapping[str, Iname], old: type, new: Any) -> dict[str, Iname]:
    def retagged(iname: Iname) -> Iname:
        found: frozenset[Any] = iname.tags_of_type(old)
        return iname.copy(tags=iname.tags - found | {new}) if found else iname

    return {name: retagged(iname) for name, iname in inames.items()}


class ScheduledTemporary(lp.TemporaryVariable):
    """A temporary that stays as it is where a pass changes nothing. loopy would build it anew in each of a dozen."""

    def map_exprs(self, mapper: Callable[[Any], Any]) -> Any:
        if isinstance(self.shape, tuple):
            sizes = (*self.shape, *(getattr(tag, "stride", 1) for tag in self.dim_tags or ()))
            if all(type(size) is int and mapper(size) is size for size in sizes):
                return self
        return super().map_exprs(partial(_through_conditions, mapper))


def _through_conditions(mapper: Callable[[Any], Any], size: Any) -> Any:
    """Map a size name by name if it holds a condition. ``fix_parameters`` would ask for that condition's truth."""
    if not isinstance(size, p.ExpressionNode | tuple) or not nodes(size, p.If):
        return mapper(size)
    if isinstance(size, tuple):
        return tuple(_through_conditions(mapper, length) for length in size)
    size = transform(size, lambda node: mapper(node) if isinstance(node, p.Variable) else None)
    return size if nodes(size, p.Variable) else pymbolic.evaluate(size)
