"""The report that :func:`argred.analyze` returns, as numbers, as text and as a figure."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from importlib import import_module
from itertools import pairwise
from math import inf
from pathlib import Path
from typing import Any, NamedTuple

import loopy as lp
import numpy as np
from pytools import Table

from argred.analysis.hardware import Hardware, memories_of
from argred.compat.targets import source_by_instruction
from argred.errors import ArgredError, ArgumentError
from argred.files.access import replacing

_COLUMNS = ("Kernel", "Instruction", "Access", "Memory", "Requests", "Transactions", "Bank conflicts", "Ideal")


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

    threads: list[int]
    addresses: list[int]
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
    array: str  #: The array's name in the main kernel.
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
    """The result of :func:`analyze`. Its counts are integers or :class:`Unknown`, and ``print`` shows them all."""

    accesses: tuple[Access, ...]  #: The accesses that the chosen threads run, in order.
    hardware: Hardware
    _scope: str = field(repr=False)
    _t_unit: lp.TranslationUnit = field(repr=False)

    @property
    def load_transactions(self) -> Count:
        """The transactions of all loads from global memory."""
        return sum(access.load_transactions for access in self.accesses)

    @property
    def store_transactions(self) -> Count:
        """The transactions of all stores to global memory."""
        return sum(access.store_transactions for access in self.accesses)

    @property
    def bank_conflicts(self) -> Count:
        """The bank conflicts of all accesses to local memory."""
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
        try:
            figures = import_module("matplotlib.figure")
        except ImportError as error:
            raise ArgredError('drawing needs matplotlib. In a clone of argred, run pip install ".[plot]".') from error
        if not (panels := [(access, access._sample) for access in self.accesses if access._sample]):
            raise ArgredError("there is nothing to draw: no access has known addresses.")
        columns = min(len(panels), 2 if len(panels) <= 4 else 3)
        rows = -(-len(panels) // columns)
        figure = figures.Figure(figsize=(4.2 * columns, 2.8 * rows), layout="constrained")
        if (kind := Path(path).suffix[1:].lower()) not in figure.canvas.get_supported_filetypes():
            raise ArgumentError(f"{path} must end in the name of a format, such as .png, .svg or .pdf.")
        for number, (access, sample) in enumerate(panels, 1):
            _draw(figure.add_subplot(rows, columns, number), access, sample, self.hardware)
        with replacing(Path(path)) as file:
            figure.savefig(file, format=kind, dpi=110)

    def __str__(self) -> str:
        table = Table(alignments=("l", "l", "l", "l", "r"))
        table.add_row(_COLUMNS)
        for a in self.accesses:
            counts = (f"{a.count:,}", "") if a.space == "global" else ("", f"{a.count:,}")
            text = a.text if len(a.text) <= 40 else f"{a.text[:36]}...]"
            ideal = "" if a.ideal is None else f"{a.ideal:,}"
            table.add_row((a.stage, a.instruction, f"{a.kind} {text}", a.space, f"{a.requests:,}", *counts, ideal))
        totals = (
            f"Load transactions: {self.load_transactions:,}. Store transactions: {self.store_transactions:,}. "
            f"Bank conflicts: {self.bank_conflicts:,}."
        )
        findings = [f"- {finding}" for finding in self.findings] or ["No access costs more than it has to."]
        return "\n".join(
            [f"{self._scope}, on {self.hardware}", "", *map(str.rstrip, str(table).splitlines()), "", totals, *findings]
        )


def _counted(count: Count, access: Access) -> str:
    return f"{count:,} {'transaction' if access.space == 'global' else 'bank conflict'}{'s' * (count != 1)}"


def _finding(access: Access) -> str | None:
    subject, sample = f"the {'load from' if access.kind == 'load' else 'store to'} `{access.array}`", access._sample
    if isinstance(access.count, Unknown):
        return f"{subject} depends on data: {_counted(access.count, access)}"
    if sample is None or sample.cost <= sample.ideal:
        return None
    steps = {(b - a) / (t - s) for (s, a), (t, b) in pairwise(zip(sample.threads, sample.addresses, strict=True))}
    stride, has_gaps = abs(max(steps, default=0)), any(b - a > 1 for a, b in pairwise(sample.threads))
    if len(steps) > 1:
        cause = "is scattered"
    elif stride > sample.n_bytes or has_gaps:
        cause = f"has a stride of {stride:,.0f} bytes between threads"
    else:
        cause = f"does not start at the edge of a {'line' if access.space == 'global' else 'word'}"
    better = f"{sample.ideal:,} would do" if sample.ideal else "there need be none"
    return f"{subject} {cause}: {_counted(sample.cost, access)}, where {better}"


def _draw(axes: Any, access: Access, sample: Sample, hardware: Hardware) -> None:
    is_global, title = access.space == "global", f"{access.kind} {access.text}"
    places = memories_of(hardware)[access.space].words(np.array(sample.addresses), sample.n_bytes)
    places = places - places.min() if is_global else places % hardware.banks
    colour = "#d1495b" if sample.cost > sample.ideal else "#30638e"
    axes.plot(np.repeat(sample.threads, places.shape[1]), places.ravel(), "s", markersize=3, color=colour)
    axes.set_title(f"{title[:48]}\n{_counted(sample.cost, access)}", fontsize=9)
    axes.set(xlabel="thread", ylabel="line, from the first" if is_global else "bank")
    axes.set_ylim(-1, max(places.max() * 1.04 + 1, 2) if is_global else hardware.banks)
    axes.yaxis.get_major_locator().set_params(integer=True)
