"""The class of a rewritten kernel. loopy's transforms copy it, so it is there to meet each of them."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import loopy as lp
from loopy.kernel.data import Iname
from pytools import memoize_method
from pytools.tag import Tag, tag_dataclass

from argred.errors import ArgredError


@tag_dataclass
class SetAside(Tag):
    """Marks a loop that will move into a callee. *name* is what the user called it."""

    name: str


class _MissingInameError(ArgredError, KeyError):
    __str__ = Exception.__str__


def missing_iname(iname: str) -> ArgredError:
    """The error for a transform that names a loop which has been set aside, or which never was."""
    return _MissingInameError(
        f"the kernel has no iname '{iname}'. If an arg-reduction ran over it, argred has set that loop "
        "aside for a callee. To transform it, pass outline=False to argred.make_kernel, or call argred.rewrite last."
    )


class _Inames(dict[str, Iname]):
    """The inames of a kernel with loops that are set aside. A transform would otherwise raise a bare ``KeyError``."""

    def __missing__(self, name: str) -> Iname:
        raise missing_iname(name)

    def update_persistent_hash(self, key_hash: Any, key_builder: Any) -> None:
        key_builder.rec(key_hash, dict(self))


class _InameSet(frozenset[str]):
    """The names of those inames. A transform that looks here for one of *set_aside* would not say where it is."""

    set_aside: Collection[str]

    def __contains__(self, name: object) -> bool:
        if name in self.set_aside:
            # Anyone else gets a plain answer, and so does a transform that can do without the loop.
            asking = sys._getframe(1)
            harmless = asking.f_locals.get("ignore_nonexistent") or asking.f_locals.get("new_iname") == name
            harmless = harmless or asking.f_code.co_name == "rename_inames_multi"  # loopy's main branch, of new names
            if asking.f_globals.get("__name__", "").startswith("loopy.transform.") and not harmless:
                raise missing_iname(str(name))
        return super().__contains__(name)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class RewrittenKernel(lp.LoopKernel):
    """A kernel that says where a loop has gone, and shows each transform's result to *guard*.

    loopy has no hook for transforms, but each of them ends in a copy of the kernel. ``guard(before, after, changed)``
    also gets the names of the changed fields, and gives the kernel to go on with. It is a function of a module, so
    that it pickles.
    """

    guard: Callable[..., lp.LoopKernel]

    @classmethod
    def of(cls, kernel: lp.LoopKernel, guard: Callable[..., lp.LoopKernel]) -> lp.LoopKernel:
        values = {field.name: getattr(kernel, field.name) for field in fields(lp.LoopKernel)}
        return cls(**values, guard=guard).copy(inames=kernel.inames)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.set_aside:
            object.__setattr__(self, "inames", _Inames(self.inames))

    @cached_property
    def set_aside(self) -> dict[str, list[str]]:
        """For each name of the user's that has left the kernel, the loops that had it."""
        loops: dict[str, list[str]] = {}
        present = (self.inames, self.temporary_variables, self.arg_dict, self.substitutions)
        for name, iname in self.inames.items():
            for tag in iname.tags:
                if isinstance(tag, SetAside) and not any(tag.name in names for names in present):
                    loops.setdefault(tag.name, []).append(name)
        return loops

    @memoize_method
    def all_inames(self) -> frozenset[str]:
        if not self.set_aside:
            return frozenset(self.inames)
        names = _InameSet(self.inames)
        names.set_aside = self.set_aside
        return names

    def iname_tags(self, iname: str) -> Any:
        if iname not in self.inames:
            raise missing_iname(iname)
        return super().iname_tags(iname)

    def get_leaf_domain_indices(self, inames: Collection[str]) -> Any:
        for name in sorted(self.set_aside.keys() & set(inames)):
            raise missing_iname(name)
        return super().get_leaf_domain_indices(inames)

    def copy(self, **changes: Any) -> lp.LoopKernel:
        return self.guard(self, super().copy(**changes), changes.keys())
