"""Count transactions and bank conflicts from the addresses that a warp's threads use."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from functools import partial
from math import gcd, inf
from typing import NamedTuple

import numpy as np

from argred.analysis.hardware import Hardware, memories_of
from argred.analysis.report import Access, Sample, Unknown
from argred.analysis.values import Stretch, Threads, Value, held_constant, keep_from_falling


class Execution(NamedTuple):
    """One execution of an access by all simulated threads, in each step of the stretches around it."""

    access: Access  # with counts of 0
    address: Value
    n_bytes: int
    threads: Threads
    is_endless: bool


class _WarpRequest(NamedTuple):
    """One warp's share of an execution. The threads of one part move alike, and no two parts share a line."""

    execution: Execution
    threads: np.ndarray
    parts: list[tuple[np.ndarray, Counter[int]]]  # the threads, and how often they are shifted by so many bytes


class Tally:
    """Sums the costs of each access. A request waits until the lengths of the stretches around it are known."""

    def __init__(self, hardware: Hardware) -> None:
        self.warp_size, self.memories = hardware.warp_size, memories_of(hardware)
        self.waiting: list[list[_WarpRequest]] = []
        self.totals: dict[Access, Access] = {}  # from each access with counts of 0 to the same with its sums

    def begin(self) -> None:
        self.waiting.append([])

    def undo(self) -> None:
        self.waiting.pop()

    def end(self, stretch: Stretch) -> None:
        """Repeat the stretch's requests for each of its steps. A shift by a whole word or line changes no count."""
        for request in self.waiting.pop():
            execution = request.execution
            unit, slopes = self.memories[execution.access.space].word_bytes, execution.address.slopes.get(stretch)
            for number, (threads, shifts) in enumerate(request.parts):
                slope = int(slopes[threads[0]]) % unit if slopes is not None and threads.size else 0
                period, spread = unit // gcd(slope, unit), Counter[int]()
                for step in range(min(period, stretch.length)):
                    for shift, times in shifts.items():
                        spread[(shift + step * slope) % unit] += times * len(range(step, stretch.length, period))
                request.parts[number] = threads, spread
            self._count(request)

    def add(self, execution: Execution) -> None:
        active = np.flatnonzero(execution.threads.possible)
        for threads in np.split(active, np.flatnonzero(np.diff(active // self.warp_size)) + 1):
            parts = self._parts(execution, threads[execution.address.known[threads]])
            self._count(_WarpRequest(execution, threads, [(part, Counter({0: 1})) for part in parts]))

    def _parts(self, execution: Execution, threads: np.ndarray) -> list[np.ndarray]:
        """Split *threads* where they move apart, and shorten the stretches until the parts stay apart."""
        address, space = execution.address, execution.access.space
        threads = threads[np.argsort(address.base[threads], kind="stable")]
        gaps = Value(
            np.diff(address.base[threads]) - self.memories[space].word_bytes - execution.n_bytes + 1,
            np.ones(max(threads.size - 1, 0), bool),
            {stretch: np.diff(slope[threads]) for stretch, slope in address.slopes.items()},
        )
        parting = np.any([slope != 0 for s, slope in gaps.slopes.items() if s.length > 1] or [~gaps.known], axis=0)
        if not parting.any():
            return [threads]
        if space == "local" or (gaps.base[parting] < 0).any():
            held_constant(gaps, parting)
            return [threads]
        keep_from_falling(gaps, parting)
        return np.split(threads, np.flatnonzero(parting) + 1)

    def _count(self, request: _WarpRequest) -> None:
        if self.waiting:
            self.waiting[-1].append(request)
            return
        (access, address, n_bytes, (sure, _), is_endless), threads, parts = request
        total, memory, times = self.totals.get(access, access), self.memories[access.space], parts[0][1].total()
        free = int(access.space == "local")  # the first word of a bank is no conflict

        def cost(threads: np.ndarray, shift: int) -> int:
            return memory.passes(address.base[threads] + shift, n_bytes)

        passes = sum(n * cost(part, shift) for part, shifts in parts for shift, n in shifts.items())
        if sure[threads].all() and address.known[threads].all():
            worst = max(parts[0][1], key=partial(cost, threads))
            addresses = address.base[threads] + worst
            ideal = memory.fewest_passes(np.unique(addresses[:, None] + np.arange(n_bytes)).size) - free
            new = Sample(threads.tolist(), addresses.tolist(), n_bytes, cost(threads, worst) - free, ideal)
            sample = max(total._sample or new, new, key=lambda s: (s.cost - s.ideal, len(s.threads)))
            ideal_sum = None if total.ideal is None else total.ideal + times * ideal
            total = replace(total, count=total.count + (passes - free * times), ideal=ideal_sum, _sample=sample)
        else:
            low = sum(n * cost(part[sure[part]], shift) for part, shifts in parts for shift, n in shifts.items())
            low = max(low, times * int(sure[threads].any()))
            # A thread whose address is unknown may need lines or banks of its own.
            each = memory.fewest_passes(n_bytes) + bool(memory.word_bytes % n_bytes and n_bytes % memory.word_bytes)
            high = max(passes + times * each * int((~address.known[threads]).sum()) - free * times, 0)
            bounds = Unknown(max(low - free * times, 0), inf if is_endless and high else high)
            total = replace(total, count=total.count + bounds, ideal=None)
        self.totals[access] = replace(total, requests=total.requests + times)
