"""The class of a rewritten kernel. loopy's transforms copy it, so it is there to meet each of them."""

from __future__ import annotations

import sys
from collections.abc import Collection
from dataclasses import fields
from functools import cached_property
from typing import Any

import loopy as lp
from loopy.kernel.data import IlpBaseTag, Iname, UnrollTag

from argred.errors import ArgredError, instruction_error
from argred.ir import domains
from argred.ir.sites import SetAside, is_site, with_renamed


class _MissingInameError(ArgredError, KeyError):
    __str__ = Exception.__str__


def _missing(iname: str) -> ArgredError:
    return _MissingInameError(
        f"the kernel has no iname '{iname}'. If an arg-reduction ran over it, argred has set that loop "
        "aside for a callee. To transform it, pass outline=False to argred.make_kernel, or call argred.rewrite last."
    )


class _Inames(dict[str, Iname]):
    """The inames of a kernel with loops that are set aside. A transform would else raise a bare ``KeyError``."""

    def __missing__(self, name: str) -> Iname:
        raise _missing(name)

    def update_persistent_hash(self, key_hash: Any, key_builder: Any) -> None:
        key_builder.rec(key_hash, dict(self))


class _InameSet(frozenset[str]):
    """Their names. A transform that looks here for one of *set_aside* would only say that there is no such iname."""

    set_aside: Collection[str]

    def __contains__(self, name: object) -> bool:
        if name in self.set_aside:
            # Anyone else gets a plain answer, and so does a transform that can do without the loop.
            asking = sys._getframe(1)
            harmless = asking.f_locals.get("ignore_nonexistent") or asking.f_locals.get("new_iname") == name
            if asking.f_globals.get("__name__", "").startswith("loopy.transform.") and not harmless:
                raise _missing(str(name))
        return super().__contains__(name)


class RewrittenKernel(lp.LoopKernel):
    @classmethod
    def of(cls, kernel: lp.LoopKernel) -> lp.LoopKernel:
        return cls(**{field.name: getattr(kernel, field.name) for field in fields(kernel)}).copy(inames=kernel.inames)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self._set_aside:
            object.__setattr__(self, "inames", _Inames(self.inames))

    @cached_property
    def _set_aside(self) -> dict[str, list[str]]:
        """For each name of the user's that has left the kernel, the loops that had it."""
        loops: dict[str, list[str]] = {}
        present = (self.inames, self.temporary_variables, self.arg_dict, self.substitutions)
        for name, iname in self.inames.items():
            for tag in iname.tags:
                if isinstance(tag, SetAside) and not any(tag.name in names for names in present):
                    loops.setdefault(tag.name, []).append(name)
        return loops

    @cached_property
    def _all_inames(self) -> frozenset[str]:
        if not self._set_aside:
            return frozenset(self.inames)
        names = _InameSet(self.inames)
        names.set_aside = self._set_aside
        return names

    def all_inames(self) -> frozenset[str]:
        return self._all_inames

    def iname_tags(self, iname: str) -> Any:
        if iname not in self.inames:
            raise _missing(iname)
        return super().iname_tags(iname)

    def get_leaf_domain_indices(self, inames: Collection[str]) -> Any:
        for name in sorted(self._set_aside.keys() & set(inames)):
            raise _missing(name)
        return super().get_leaf_domain_indices(inames)

    def copy(self, **changes: Any) -> lp.LoopKernel:
        if "inames" in changes:
            changes["inames"] = _without_ilp(changes["inames"], changes.get("instructions", self.instructions))
        kernel = super().copy(**changes)
        if "instructions" in changes:
            self._check_ranges_follow(kernel)
        if not changes.keys().isdisjoint(["instructions", "loop_priority"]) and kernel._set_aside:
            kernel = kernel._following_loops()
        return kernel

    def _check_ranges_follow(self, result: lp.LoopKernel) -> None:
        """Some transforms move a reduction to a new row iname, and leave the old one in the domain of its loop."""
        before = {insn.id: insn.within_inames for insn in self.instructions if is_site(insn)}
        for insn in result.instructions if before else ():
            old = before.get(insn.id, insn.within_inames)
            left, entered = old - insn.within_inames, insn.within_inames - old
            if not (left and entered and is_site(insn)):
                continue
            for domain in result.domains:
                bounds = set(domains.constrained_parameters(domain))
                if (
                    set(domains.inames_of(domain)) & set(insn.expression.inames)
                    and bounds & left
                    and not bounds & entered
                ):
                    problem = (
                        f"the range of its reduction depends on '{min(bounds & left)}', which the transform replaces"
                    )
                    raise instruction_error(insn.id, problem, "Call argred.rewrite after the transform")

    def _following_loops(self) -> lp.LoopKernel:
        """Some transforms take an iname's name unchecked, for a priority or as the place of an instruction."""
        gone = self._set_aside.keys()
        placed = {name for insn in self.instructions for name in gone & insn.within_inames}
        if not placed and all(map(gone.isdisjoint, self.loop_priority)):
            return self
        names = {name: loops[0] for name, loops in self._set_aside.items() if len(loops) == 1}
        for name in sorted(placed - names.keys()):
            raise _missing(name)
        orders = (tuple(names.get(n, n) for n in order if n in names or n not in gone) for order in self.loop_priority)
        return super().copy(
            instructions=[with_renamed(insn, names) for insn in self.instructions], loop_priority=frozenset(orders)
        )


def _without_ilp(inames: Any, instructions: Any) -> Any:
    """Turn ``ilp`` on a reduction's iname into ``unr``.

    loopy means to run such a loop in sequence, but then gives each iteration its own accumulator.
    """
    tagged = {name for name, iname in inames.items() if iname.tags_of_type(IlpBaseTag)}
    if not tagged:
        return inames
    reduced = tagged.intersection(name for insn in instructions if is_site(insn) for name in insn.expression.inames)
    return {**inames, **{name: Iname(name, frozenset([UnrollTag()])) for name in reduced}}
