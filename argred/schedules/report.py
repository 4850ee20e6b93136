"""What ``parallelize`` does with each loop nest, and why not more."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import loopy as lp
import numpy as np
import pymbolic.primitives as p

from argred.ir.builder import AUXILIARY
from argred.ir.expressions import dependencies, expressions_of, nodes

#: The operations from which on a nest counts as large: some milliseconds for one core.
LARGE = 1 << 24

SMALL = "the hints say that one worker finishes it sooner than several would start. Raise them if it is larger"
NO_ROWS = "none of its loops is proven independent. Let each iteration store at its own affine subscripts"
SEVERAL_KEYS = (
    "an ordering with several keys or a kernel of its own takes one candidate at a time. Pack it into one key"
)


@dataclass(frozen=True)
class NestSchedule:
    """The schedule of one loop nest, which runs the *instructions* with these ids.

    It is *spread* if several cores or work-items share its work, and *vectorized* if that work fills a CPU's SIMD lanes
    or a GPU's warps. If either is false, *reason* gives the cause and the cure.
    """

    instructions: tuple[str, ...]
    spread: bool
    vectorized: bool
    reason: str | None
    _how: str = field(default="", repr=False, compare=False)
    #: The operations that the hints say stay with one worker, although spreading them would pay.
    _serial_work: int = field(default=0, repr=False, compare=False)

    @property
    def is_large_and_serial(self) -> bool:
        return self._serial_work >= LARGE

    def __str__(self) -> str:
        state = f"{'spread' if self.spread else 'one worker'}, {'vectorized' if self.vectorized else 'scalar'}"
        how, reason = f" ({self._how})" * bool(self._how), f". Why: {self.reason}" * (self.reason is not None)
        return f"{', '.join(self.instructions)}: {state}{how}{reason}."


@dataclass(frozen=True)
class ScheduleDescription:
    """The result of :func:`describe_schedule`. It prints a line for each of its *nests*, in their order."""

    nests: Sequence[NestSchedule]

    def __str__(self) -> str:
        return "\n".join(map(str, self.nests))


def quoted(names: Sequence[str]) -> str:
    return ", ".join(f"'{name}'" for name in names)


def in_users_terms(nests: Sequence[NestSchedule], given: lp.LoopKernel, plain: lp.LoopKernel) -> list[NestSchedule]:
    """*nests* with ids of the kernel that the user has *given*, in the place of those of its parts in *plain*."""
    own = [str(insn.id) for insn in given.instructions if not insn.tags >= AUXILIARY]
    owners = {str(insn.id): str(insn.id) for insn in plain.instructions if insn.id in own}
    for name in set(own) - owners.keys():  # an instruction that fed a reduction may have come back under a longer id
        owners |= {str(i.id): name for i in plain.instructions if re.fullmatch(rf"{re.escape(name)}(_\d+)+", str(i.id))}
    waiting = deque(owners)
    while waiting:  # any other part serves the first instruction that waits for it
        user = waiting.popleft()
        for part in sorted(plain.id_to_insn[user].depends_on - owners.keys()):
            owners[part] = owners[user]
            waiting.append(part)
    found = ({owners.get(insn_id) for insn_id in nest.instructions} for nest in nests)
    return [
        replace(nest, instructions=tuple(i for i in own if i in ids)) for nest, ids in zip(nests, found, strict=True)
    ]


def with_likely_types(kernel: lp.LoopKernel) -> lp.LoopKernel:
    """*kernel* with float32 for its inputs without a type, but int32 for those that subscripts or bounds come from."""
    whole = dependencies(tuple(e.index for e in nodes(expressions_of(*kernel.instructions), p.Subscript)))
    whole |= kernel.all_params()
    for insn in kernel.instructions:
        if isinstance(insn, lp.Assignment) and not whole.isdisjoint(insn.assignee_var_names()):
            whole |= frozenset() if nodes(insn.expression, lp.Reduction) else insn.read_dependency_names()
    untyped = (arg.name for arg in kernel.args if arg.dtype is None and arg.is_input)
    return lp.add_dtypes(kernel, {name: np.int32 if name in whole else np.float32 for name in untyped})
