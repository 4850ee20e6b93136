"""The base class of these kernels, and the writer with which they read a row's elements and store its results."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import loopy as lp
import numpy as np
import pymbolic.primitives as p
from loopy import to_loopy_type

from argred.compat.names import filter_reachable_callables
from argred.compat.targets import with_extended_target
from argred.dtypes import element_type
from argred.ir.expressions import Expr, all_of, choose, is_true, less, minimum
from argred.ordering import NAT, Candidate
from argred.schedules.arithmetic import product
from argred.schedules.blocking import plain_span
from argred.schedules.problem import Problem
from argred.schedules.standalone import StandaloneWriter
from argred.schedules.table import Machine, Tuning
from argred.schedules.teams import Team, work_items
from argred.schedules.writer import LANEWISE, ROLLED, Bindings
from argred.sites import ReductionSite, site_ids

SPARE_BYTES = 64  # of local memory, for a counter or two and for what a driver puts there
_BYTES_PER_ITEM = 20  # of local memory, for a team's tree and its scan, besides their keys


class RowSource(Protocol):
    """A recipe for a kernel that has one arg-reduction in each row, over ``0 <= j < length`` and with the index j."""

    @property
    def value_dtype(self) -> np.dtype | None:
        """The dtype of the values to store, or *None* to store only indices."""

    def make(self, target: Any) -> lp.TranslationUnit: ...

    def report(self, key: Expr) -> Expr:
        """The value to store for a winner with this key."""


class KernelConfig(NamedTuple):
    """The choices that a kernel is compiled for, besides its source."""

    is_gpu: bool
    tuning: Tuning
    per_item: int  # the elements that one work-item takes at a time
    position_dtype: np.dtype  # of loop counters, and of the numbers of rows and of elements in a row

    @classmethod
    def of(
        cls, machine: Machine, tuning: Tuning, keys: Sequence[np.dtype], largest: int, copies: int = 1
    ) -> KernelConfig:
        """Shrink *tuning* until local memory holds *copies* of each element. *largest* bounds the kernel's sizes."""
        position = np.dtype(np.int32 if largest < 2**31 - 2**24 else np.int64)  # with room to overshoot
        if machine.kind == "cpu":
            return cls(False, replace(tuning, group_size=1), tuning.unroll, position)
        key_bytes, size = sum(dtype.itemsize for dtype in keys), tuning.group_size
        fixed, each = _BYTES_PER_ITEM + 2 * key_bytes, copies * (key_bytes + position.itemsize)
        while size > 1 and size * (fixed + 2 * each) > machine.local_bytes:
            size //= 2
        per_item = min(tuning.unroll, (machine.local_bytes // size - fixed) * 32 // (33 * each))
        return cls(True, replace(tuning, group_size=size), max(per_item, 1), position)

    @property
    def group_size(self) -> int:
        return self.tuning.group_size

    @property
    def chunk(self) -> int:
        """How many neighbours a work-item walks in local memory. It is odd, so that no two meet in a bank."""
        return self.per_item - 1 | 1


@dataclass(frozen=True)
class RowKernel(ABC):
    """A recipe for one of these kernels. Each has a method ``plan``, which computes its scalar arguments."""

    source: RowSource
    config: KernelConfig

    suits_any_cores = True

    @abstractmethod
    def write(self, w: RowWriter) -> None:
        """Emit the body."""

    def make(self, target: Any) -> lp.TranslationUnit:
        w = RowWriter(self.source, self.config, target)
        self.write(w)
        return w.to_unit(f"{type(self).__name__.lower()}_{w.kernel.name}")


def typed_problem(source: RowSource, target: Any, index_dtype: Any = np.int64) -> tuple[lp.TranslationUnit, Problem]:
    """The source's unit with its types inferred, and the reduction in it."""
    t_unit = source.make(target)
    t_unit = t_unit.with_kernel(t_unit.default_entrypoint.copy(index_dtype=to_loopy_type(index_dtype)))
    t_unit = filter_reachable_callables(lp.infer_unknown_types(with_extended_target(t_unit), expect_completion=True))
    kernel = t_unit.default_entrypoint
    (site,) = (ReductionSite.of(kernel, insn_id) for insn_id in site_ids(kernel))
    problem = Problem.of(site, t_unit.callables_table)
    assert problem is not None
    return t_unit, problem


class RowWriter(StandaloneWriter):
    """Writes a new body for a source's kernel."""

    def __init__(self, source: RowSource, config: KernelConfig, target: Any) -> None:
        t_unit, problem = typed_problem(source, target, config.position_dtype)
        super().__init__(problem.kernel, t_unit.callables_table)
        self.source, self.config, self.problem, self.comparator = source, config, problem, problem.site.comparator
        inames = sorted(problem.site.insn.within_inames, key=lambda name: (len(name), name))  # i9 before i10
        self.ranges = [plain_span(problem, iname) for iname in inames]
        self.rows = product(*(span.length for span in self.ranges))
        self.length = plain_span(problem, problem.along.iname).length
        #: Can an element be no candidate? If not, no test for that is emitted.
        self.may_skip = not is_true(self.is_admitted(problem.site.operand))
        #: The types of an entry: a candidate in memory, as its keys and its position. The position -1 means none.
        self.entry_dtypes = problem.dtypes.fields[:-1]

    def shared_array(self, name: str, dtype: Any, size: int) -> Expr:
        """An array that a group shares, with no barriers but those that are written."""
        space = lp.AddressSpace.LOCAL if self.config.is_gpu else lp.AddressSpace.PRIVATE
        return self.shared(self.temporary(name, dtype, (size,), address_space=space))

    def barrier(self) -> None:
        if self.config.group_size > 1:
            self.local_barrier()

    def grid(self, groups: str) -> AbstractContextManager[tuple[Expr, Expr]]:
        """Run as many groups as the argument *groups* says. Yields the numbers of the group and of the work-item."""
        return work_items(self, self.scalar(groups), self.config.group_size)

    @contextmanager
    def grid_in_waves(self) -> Iterator[tuple[Expr, Expr]]:
        """A grid of ``groups`` groups. On a CPU one launch runs only ``wave_groups`` of them, from ``first_group``."""
        with self.grid("groups" if self.config.is_gpu else "wave_groups") as (group, item):
            yield group if self.config.is_gpu else self.size("group", self.scalar("first_group") + group), item

    def row(self, number: Expr) -> Bindings:
        """The values of the source's inames in the row with this number."""
        return self.point(self.ranges, number, {})

    def position(self, name: str, value: Expr) -> Expr:
        """Name a position in a row."""
        return self.size(name, value, self.config.position_dtype.type)

    def read(self, at: Bindings, position: Expr) -> Candidate:
        """The element at *position* of the row *at*. Its field ``found`` says whether it is a candidate."""
        new = self.problem.evaluate(self, self.problem.at_offset(self, at, position))
        return replace(new, found=self.is_admitted(new) if self.may_skip else True)

    def read_clamped(self, at: Bindings, position: Expr) -> Candidate:
        """Like :meth:`read`, but a position past the end gives the row's last element."""
        return self.read(at, minimum(position, self.position("last", self.length - 1)))

    def is_admitted(self, element: Candidate) -> Expr:
        """The condition that neither a mask nor a NaN keeps *element* from being a candidate."""
        return all_of(element.found, *map(self.comparator.admits, element.keys, self.problem.dtypes.keys))

    def put_entry(self, arrays: Sequence[Expr], place: Expr, element: Candidate) -> None:
        """Write an element into one array for each of :attr:`entry_dtypes`."""
        position = choose(element.found, element.indices[0], -1) if self.may_skip else element.indices[0]
        self.assign_all([array[place] for array in arrays], (*element.keys, position))

    def get_entry(self, arrays: Sequence[Expr], place: Expr) -> Candidate:
        """The element that :meth:`put_entry` wrote."""
        *keys, position = (array[place] for array in arrays)
        return Candidate(tuple(keys), (position,), self.is_position(position))

    def is_position(self, position: Expr) -> Expr:
        """The condition that an entry's position is that of a candidate."""
        return less(-1, position) if self.may_skip else True

    def outranks(self, a: Candidate, b: Candidate) -> Expr:
        """1 if *a* comes before *b* in a sort, else 0. What is no candidate comes last."""
        if not self.may_skip:
            return self.problem.beats(self, a, b)
        wins = self.let("outranks", choose(a.found, 1, 0), np.int32)
        with self.when(all_of(a.found, b.found), "are_candidates"):
            self.assign(wins, self.problem.beats(self, a, b))
        return wins

    def best_of_listed(
        self, team: Team, at: Bindings, listed: Expr, first: Expr, count: Expr, origin_step: Expr = 0
    ) -> Candidate:
        """The best of the positions ``listed[first:first + count]``, in the team's first worker. -1 is none.

        Number ``k`` among those counts from ``k * origin_step``.
        """
        best, count = self.problem.start(self), self.small("n_listed", count)
        with self.interleaved("entry", count, team.worker, self.small("team", 1 << team.bits), 32) as k:
            position = self.position("listed_position", listed[first + k])
            with self.when(less(-1, position), "is_listed"):
                self.problem.keep_better(self, best, self.read(at, position + product(k, origin_step)))
        team.combine(self, self.problem, best)
        return best

    def store(self, at: Bindings, place: Expr, result: Candidate) -> None:
        """Write one result of a row into ``index``, and into ``value`` if ``wants_value`` is set."""
        self.assign(self.result("index", np.int64, at, place), result.indices[0])
        if (dtype := self.source.value_dtype) is not None:
            target, wanted = self.result("value", dtype, at, place), frozenset([self.flag("wants_value")])
            self.assign(target, self._reported(result, dtype), predicates=wanted)

    def store_lanes(self, width: int, place: Expr, result: Callable[[Expr], tuple[Bindings, Candidate]]) -> None:
        """Like :meth:`store`, for the row and the *result* of each lane. Those rows' results must be neighbours."""
        with self.lanes(width, LANEWISE) as (lane,):
            at, best = result(lane)
            self.assign(self.result("index", np.int64, at, place, is_abreast=True), best.indices[0])
        if (dtype := self.source.value_dtype) is not None:
            with self.when(self.flag("wants_value"), "stores_value"), self.lanes(width, LANEWISE) as (lane,):
                at, best = result(lane)
                self.assign(self.result("value", dtype, at, place, is_abreast=True), self._reported(best, dtype))

    def store_spaced(
        self, at: Bindings, first: Expr, step: Expr, room: Expr, turns: int, result: Callable[[Expr], Candidate],
        *, is_dense: bool = False,
    ) -> None:  # fmt: skip
        """Like :meth:`store`, for the *result* of each turn. They lie *step* apart, within *room* places from *first*.

        With *is_dense*, the results of a row are neighbours. A GPU spends less on these addresses than on any others.
        """

        def store_all(name: str, dtype: Any, room: Expr, field: Callable[[Candidate], Expr]) -> None:
            row = (at[span.iname] for span in self.ranges)
            start = self.element(name, element_type(dtype).storage, *row, first, unit=is_dense)
            spot = self.size("spot", start.index)
            stride = self.size("stride", step if is_dense else step * self.scalar(f"{name}_stride{len(self.ranges)}"))
            with self.loop("u", turns, "unr_hint") as u:
                is_inside = frozenset([less(self.small("distance", u * step), room)])
                self.assign(start.aggregate[spot + u * stride], field(result(u)), predicates=is_inside)

        store_all("index", np.int64, room, lambda best: best.indices[0])
        if (dtype := self.source.value_dtype) is not None:
            with self.when(self.flag("wants_value"), "stores_value"):
                # The flag is 1. A compiler that saw the same tests would hold all their outcomes in registers.
                same = self.small("room", room * self.scalar("wants_value", np.int32))
                store_all("value", dtype, same, lambda best: self._reported(best, dtype))

    def store_entries(
        self, at: Bindings, first: Expr, entries: Sequence[Expr], place: Expr, step: Expr, count: Expr
    ) -> None:
        """Like :meth:`store`, for *count* of the *entries* from *place* on, which lie *step* apart as their results do.

        The addresses are carried from turn to turn. NVRTC would else work each out from the kernel's arguments.
        Unrolled, the loop would take 80 registers for 48.
        """
        dtypes = {"index": np.dtype(np.int64), "value": self.source.value_dtype}
        starts = {name: self.result(name, dtype, at, first) for name, dtype in dtypes.items() if dtype is not None}
        spots = {name: self.let("spot", start.index, np.int64) for name, start in starts.items()}
        strides = {name: self.size("stride", step * self.scalar(f"{name}_stride{len(self.ranges)}")) for name in spots}
        source = self.let("source", place, np.int32)
        with self.loop("u", count, ROLLED):
            best = self.get_entry(entries, source)
            self.assign(starts["index"].aggregate[spots["index"]], best.indices[0])
            if (dtype := self.source.value_dtype) is not None:
                target, wanted = starts["value"].aggregate[spots["value"]], frozenset([self.flag("wants_value")])
                self.assign(target, self._reported(best, dtype), predicates=wanted)
            self.assign(source, source + step)
            self.assign_all(spots.values(), [spot + strides[name] for name, spot in spots.items()])

    def result(self, name: str, dtype: Any, at: Bindings, place: Expr, *, is_abreast: bool = False) -> Expr:
        *outer, inner = (at[span.iname] for span in self.ranges)
        element = self.element(name, element_type(dtype).storage, *outer, 0 if is_abreast else inner, place)
        return element.aggregate[element.index + inner] if is_abreast else element

    def _reported(self, result: Candidate, dtype: np.dtype) -> Expr:
        if element_type(dtype).is_time:
            return choose(less(-1, result.indices[0]), self.source.report(result.value), NAT)
        worst = self.comparator.worst(self.problem.dtypes.value)
        return self.source.report(choose(self.is_position(result.indices[0]), result.value, worst))

    def pick(self, wins: Expr, a: Expr, b: Expr) -> Expr:
        """The integer *a* if *wins* is 1, and *b* if it is 0.

        For a CPU, LLVM would turn any select that it recognises into a branch, which a sort mispredicts half of
        the time. It cannot see through the argument ``opaque_zero``, which a plan sets to 0.
        """
        if self.config.is_gpu:
            return p.If(less(0, wins), a, b)
        return b + p.BitwiseAnd((a - b, self.scalar("opaque_zero", np.int32) - wins))

    def bisect(self, low: Expr, high: Expr, steps: Expr, dtype: Any, is_too_low: Callable[[Expr], Expr]) -> Expr:
        """The first number from *low* up to *high* that is not too low. ``2**steps`` must exceed ``high - low``."""
        low, high = self.let("low", low, dtype), self.let("high", high, dtype)
        with self.loop("probe", steps, ROLLED), self.when(less(low, high), "is_open"):
            middle = self.let("middle", low + ((high - low) >> 1), dtype)
            is_before = self.let("is_before", is_too_low(middle), np.bool_)
            self.assign_all((low, high), (p.If(is_before, middle + 1, low), p.If(is_before, high, middle)))
        return low
