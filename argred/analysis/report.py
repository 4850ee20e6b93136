"""What :func:`argred.analyze` returns."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from itertools import pairwise
from math import inf
from typing import Any, NamedTuple

from argred.analysis.drawing import draw
from argred.analysis.hardware import Hardware
from argred.compat.targets import source_by_instruction


@dataclass(frozen=True)
class Unknown:
    """A count that depends on data. It lies from *low* to *high*, which is ``math.inf`` if a loop's length does."""

    low: int
    high: float

    def __add__(self, other: Count) -> Unknown:
        low, high = (other.low, other.high) if isinstance(other, Unknown) else (other, other)
        return Unknown(self.low + low, self.high + high)

    __radd__ = __add__

    def __format__(self, spec: str) -> str:
        return f"unknown ({self.low:,} {'or more' if self.high == inf else f'to {self.high:,}'})"


Count = int | Unknown


class Sample(NamedTuple):
    """The most wasteful execution of an access by one warp."""

    threads: tuple[int, ...]
    addresses: tuple[int, ...]
    n_bytes: int
    cost: int
    ideal: int


@dataclass(frozen=True)
class Access:
    """One read or write in one instruction, summed over all of its executions."""

    stage: str  #: The device kernel.
    kernel: str  #: The loopy kernel or the callee that holds the instruction.
    instruction: str  #: The instruction's id.
    kind: str  #: ``"load"`` or ``"store"``.
    space: str  #: ``"global"`` or ``"local"``.
    array: str  #: Its name in the main kernel.
    text: str  #: The subscript.
    requests: int  #: How often a warp runs it, or may. A loop of unknown length counts once.
    count: Count  #: Transactions in global memory, and bank conflicts in local memory.
    ideal: int | None  #: The count if each request's bytes lay next to each other. *None* if the count is unknown.
    _sample: Sample | None = field(repr=False, compare=False)

    @property
    def load_transactions(self) -> Count:
        return self.count if (self.space, self.kind) == ("global", "load") else 0

    @property
    def store_transactions(self) -> Count:
        return self.count if (self.space, self.kind) == ("global", "store") else 0

    @property
    def bank_conflicts(self) -> Count:
        return self.count if self.space == "local" else 0


@dataclass(frozen=True, eq=False)
class Report:
    """The counts are integers, or :class:`Unknown`. ``print`` gives a table and the findings."""

    accesses: tuple[Access, ...]  #: Those that the chosen threads run, in order.
    hardware: Hardware
    _scope: str = field(repr=False)
    _t_unit: Any = field(repr=False)

    @property
    def load_transactions(self) -> Count:
        """In all."""
        return sum(access.load_transactions for access in self.accesses)

    @property
    def store_transactions(self) -> Count:
        """In all."""
        return sum(access.store_transactions for access in self.accesses)

    @property
    def bank_conflicts(self) -> Count:
        """In all."""
        return sum(access.bank_conflicts for access in self.accesses)

    @property
    def findings(self) -> list[str]:
        """A sentence for each access that costs more than it has to, or whose cost is unknown."""
        return list(dict.fromkeys(filter(None, map(_finding, self.accesses))))

    def source(self) -> str:
        """The generated source, with each access's counts beside it."""
        notes: dict[tuple[str, str], list[str]] = {}
        for a in self.accesses:
            notes.setdefault((a.kernel, a.instruction), []).append(f"{a.kind} {a.array}: {_counted(a.count, a)}")
        lines = source_by_instruction(self._t_unit)
        # loopy repeats an instruction that it unrolls. The counts stand at the first copy.
        return "\n".join(
            f"{line}  // {'; '.join(notes.pop(place))}" if place in notes else line for line, place in lines
        )

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Draw which thread touches which line or bank, for each access whose addresses are known. Needs matplotlib."""
        draw([(f"{a.kind} {a.text}", a.space, a._sample) for a in self.accesses if a._sample], self.hardware, path)

    def __str__(self) -> str:
        rows = [("Kernel", "Instruction", "Access", "Memory", "Requests", "Transactions", "Bank conflicts", "Ideal")]
        for a in self.accesses:
            counts = (f"{a.count:,}", "") if a.space == "global" else ("", f"{a.count:,}")
            text, ideal = (
                a.text if len(a.text) <= 40 else f"{a.text[:36]}...]",
                "" if a.ideal is None else f"{a.ideal:,}",
            )
            rows.append((a.stage, a.instruction, f"{a.kind} {text}", a.space, f"{a.requests:,}", *counts, ideal))
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        table = ["  ".join([*map(str.ljust, row[:4], widths), *map(str.rjust, row[4:], widths[4:])]) for row in rows]
        totals = (
            f"Load transactions: {self.load_transactions:,}. Store transactions: {self.store_transactions:,}. "
            f"Bank conflicts: {self.bank_conflicts:,}."
        )
        findings = [f"- {finding}" for finding in self.findings] or ["No access costs more than it has to."]
        return "\n".join([f"{self._scope}, on {self.hardware}", "", *map(str.rstrip, table), "", totals, *findings])


def _counted(count: Count, access: Access) -> str:
    return f"{count:,} {'transaction' if access.space == 'global' else 'bank conflict'}{'s' * (count != 1)}"


def _finding(access: Access) -> str | None:
    subject, sample = f"the {'load from' if access.kind == 'load' else 'store to'} `{access.array}`", access._sample
    if isinstance(access.count, Unknown):
        return f"{subject} depends on data: {_counted(access.count, access)}"
    if sample is None or sample.cost <= sample.ideal:
        return None
    steps = {(b - a) / (t - s) for (s, a), (t, b) in pairwise(zip(sample.threads, sample.addresses, strict=True))}
    if len(steps) > 1:
        cause = "is scattered"
    elif (stride := abs(max(steps, default=0))) > sample.n_bytes or max(
        b - a for a, b in pairwise((*sample.threads, 0))
    ) > 1:
        cause = f"has a stride of {stride:,.0f} bytes between threads"
    else:
        cause = f"does not start at the edge of a {'line' if access.space == 'global' else 'word'}"
    better = f"{sample.ideal:,} would do" if sample.ideal else "there need be none"
    return f"{subject} {cause}: {_counted(sample.cost, access)}, where {better}"
