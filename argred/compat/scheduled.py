"""The class of a kernel whose statements a schedule has written. It spares loopy work that grows with their number."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import loopy as lp

from argred.compat.kernel import RewrittenKernel
from argred.compat.plain_loops import is_same


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ScheduledKernel(RewrittenKernel):
    """A kernel of many statements in plain loops. Its functions are written by ``c_bodies.py``."""

    def __hash__(self) -> int:
        # loopy's is a digest of all statements, made anew for each copy that is in the key of a memoised call.
        return hash((self.name, len(self.instructions), self.state))

    def copy(self, **changes: Any) -> lp.LoopKernel:
        # At each loop, code generation goes on with a copy that has the loop's slab for its domain, and that has
        # forgotten all that was memoised. Without slabs, it is the same kernel.
        if self.linearization and changes.keys() == {"domains", "overridden_get_grid_sizes_for_insn_ids"}:
            pairs = zip(self.domains, changes["domains"], strict=False)
            if len(self.domains) == len(changes["domains"]) and all(a is b or is_same(a, b) for a, b in pairs):
                return self
        return super().copy(**changes)


def as_scheduled(kernel: lp.LoopKernel) -> lp.LoopKernel:
    """*kernel* as a :class:`ScheduledKernel`."""
    return ScheduledKernel.of(kernel, getattr(kernel, "guard", _unguarded))


def _unguarded(before: lp.LoopKernel, after: lp.LoopKernel, changed: Any) -> lp.LoopKernel:
    return after
