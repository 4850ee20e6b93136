"""The class of a rewritten kernel. loopy's transforms copy it, so it is there to meet each of them."""

from __future__ import annotations

from dataclasses import fields
from typing import Any

import loopy as lp
from loopy.kernel.data import IlpBaseTag, Iname, UnrollTag

from argred.errors import ArgredError
from argred.sites import is_site


class _MissingInameError(ArgredError, KeyError):
    __str__ = Exception.__str__


class RewrittenKernel(lp.LoopKernel):
    @classmethod
    def of(cls, kernel: lp.LoopKernel) -> lp.LoopKernel:
        return cls(**{field.name: getattr(kernel, field.name) for field in fields(kernel)}).copy(inames=kernel.inames)

    def iname_tags(self, iname: str) -> Any:
        if iname not in self.inames:
            raise _MissingInameError(
                f"kernel '{self.name}' has no iname '{iname}'. If an arg-reduction ran over it, argred has moved that "
                "loop into a callee. To transform it, pass outline=False to argred.make_kernel, "
                "or call argred.rewrite last."
            )
        return super().iname_tags(iname)

    def copy(self, **changes: Any) -> lp.LoopKernel:
        """Turn ``ilp`` on a reduction's iname into ``unr``.

        loopy means to run such a loop in sequence, but then gives each iteration its own accumulator.
        """
        tagged = [name for name, iname in changes.get("inames", {}).items() if iname.tags_of_type(IlpBaseTag)]
        if tagged:
            instructions: Any = changes.get("instructions", self.instructions)
            reduced = {name for insn in instructions if is_site(insn) for name in insn.expression.inames}.intersection(
                tagged
            )
            unrolled = {name: Iname(name, frozenset([UnrollTag()])) for name in reduced}
            changes["inames"] = {**changes["inames"], **unrolled}
        return super().copy(**changes)
