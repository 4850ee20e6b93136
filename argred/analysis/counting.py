"""From the addresses of a warp's threads to transactions and bank conflicts."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from math import gcd, inf
from typing import NamedTuple

import numpy as np

from argred.analysis.hardware import Hardware
from argred.analysis.report import Access, Sample, Unknown
from argred.analysis.values import Lanes, Stretch, Value, frozen, keep_from_falling


class Site(NamedTuple):
    stage: str
    kernel: str
    instruction: str
    kind: str
    space: str
    array: str
    text: str


class Request(NamedTuple):
    """One execution of an access by all simulated threads, in each step of the stretches around it."""

    site: Site
    address: Value
    n_bytes: int
    lanes: Lanes
    is_endless: bool


@dataclass
class _Record:
    """A request of one warp. In each of its parts, all threads move alike, and no two parts share a line."""

    request: Request
    threads: np.ndarray
    parts: list[tuple[np.ndarray, Counter[int]]]  # the threads, and how often they are shifted by so many bytes


@dataclass
class _Total:
    requests: int = 0
    low: int = 0
    high: float = 0
    ideal: int = 0
    is_known: bool = True
    sample: Sample | None = None


@dataclass
class Tally:
    """Requests wait here until the lengths of their stretches are known."""

    hardware: Hardware
    waiting: list[list[_Record]] = field(default_factory=list)
    totals: dict[Site, _Total] = field(default_factory=dict)

    def _unit(self, site: Site) -> int:
        """A shift by so many bytes changes no count."""
        return self.hardware.line_bytes if site.space == "global" else self.hardware.bank_width

    def begin(self) -> None:
        self.waiting.append([])

    def undo(self) -> None:
        self.waiting.pop()

    def end(self, stretch: Stretch) -> None:
        for record in self.waiting.pop():
            unit, slopes = self._unit(record.request.site), record.request.address.slopes.get(stretch)
            for number, (threads, shifts) in enumerate(record.parts):
                slope = int(slopes[threads[0]]) % unit if slopes is not None and threads.size else 0
                period, spread = unit // gcd(slope, unit), Counter[int]()
                for step in range(min(period, stretch.length)):
                    for shift, times in shifts.items():
                        spread[(shift + step * slope) % unit] += times * len(range(step, stretch.length, period))
                record.parts[number] = threads, spread
            self._keep(record)

    def add(self, request: Request) -> None:
        active = np.flatnonzero(request.lanes.possible)
        for threads in np.split(active, np.flatnonzero(np.diff(active // self.hardware.warp_size)) + 1):
            parts = self._parts(request, threads[request.address.known[threads]])
            self._keep(_Record(request, threads, [(part, Counter({0: 1})) for part in parts]))

    def _parts(self, request: Request, threads: np.ndarray) -> list[np.ndarray]:
        address = request.address
        threads = threads[np.argsort(address.base[threads], kind="stable")]
        gaps = Value(
            np.diff(address.base[threads]) - self._unit(request.site) - request.n_bytes + 1,
            np.ones(max(threads.size - 1, 0), bool),
            {stretch: np.diff(slope[threads]) for stretch, slope in address.slopes.items()},
        )
        parting = np.any([slope != 0 for s, slope in gaps.slopes.items() if s.length > 1] or [~gaps.known], axis=0)
        if not parting.any():
            return [threads]
        if request.site.space == "local" or (gaps.base[parting] < 0).any():
            frozen(gaps, parting)
            return [threads]
        keep_from_falling(gaps, parting)
        return np.split(threads, np.flatnonzero(parting) + 1)

    def _keep(self, record: _Record) -> None:
        if self.waiting:
            self.waiting[-1].append(record)
            return
        request, threads = record.request, record.threads
        site, address, sure = request.site, request.address, request.lanes.sure
        total, times = self.totals.setdefault(site, _Total()), record.parts[0][1].total()
        is_known = bool(sure[threads].all() and address.known[threads].all())
        low = high = 0
        for part, shifts in record.parts:
            for shift, count in shifts.items():
                most = self._cost(request, address.base[part] + shift)
                high += count * most
                low += count * (most if is_known else self._cost(request, address.base[part[sure[part]]] + shift))
        # A thread whose address is unknown may need lines or banks of its own.
        each = -(-request.n_bytes // (self._unit(site) * (self.hardware.banks if site.space == "local" else 1)))
        each += bool(self._unit(site) % request.n_bytes and request.n_bytes % self._unit(site))
        high += times * each * int((~address.known[threads]).sum())
        low = max(low, times * int(sure[threads].any()))
        ideal = self._ideal(request, address.base[threads]) if is_known else 0
        if site.space == "local":  # the first word of a bank is no conflict
            low, high, ideal = max(low - times, 0), max(high - times, 0), max(ideal - 1, 0)
        total.requests, total.low, total.ideal = total.requests + times, total.low + low, total.ideal + times * ideal
        total.high += inf if request.is_endless and high else high
        total.is_known &= is_known
        if is_known:
            addresses = address.base[threads] + max(
                record.parts[0][1], key=lambda s: self._cost(request, address.base[threads] + s)
            )
            cost = self._cost(request, addresses) - (site.space == "local")
            sample = Sample(tuple(threads.tolist()), tuple(addresses.tolist()), request.n_bytes, cost, ideal)
            total.sample = max(total.sample or sample, sample, key=lambda s: (s.cost - s.ideal, len(s.threads)))

    def _units(self, request: Request, addresses: np.ndarray, unit: int) -> np.ndarray:
        """The distinct lines, words or bytes that are touched."""
        offsets = np.array([*range(0, request.n_bytes, unit), request.n_bytes - 1])
        return np.unique((addresses[:, None] + offsets) // unit)

    def _cost(self, request: Request, addresses: np.ndarray) -> int:
        """The lines, or the most words in one bank."""
        units = self._units(request, addresses, self._unit(request.site))
        return (
            units.size
            if request.site.space == "global"
            else int(np.bincount(units % self.hardware.banks, minlength=1).max())
        )

    def _ideal(self, request: Request, addresses: np.ndarray) -> int:
        """The cost if the same bytes lay next to each other."""
        width = self._unit(request.site) * (self.hardware.banks if request.site.space == "local" else 1)
        return -(-self._units(request, addresses, 1).size // width)

    def accesses(self) -> tuple[Access, ...]:
        return tuple(
            Access(
                *site,
                t.requests,
                t.low if t.is_known else Unknown(t.low, t.high),
                t.ideal if t.is_known else None,
                t.sample,
            )
            for site, t in self.totals.items()
        )
