"""What the family's schedules share: a reduction's rows, and arguments that are declared as they are used."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import loopy as lp
import numpy as np
import pymbolic.primitives as p
from loopy import to_loopy_type

from argred.compat.names import filter_reachable_callables
from argred.compat.targets import with_extended_target
from argred.ir.expressions import Expr, less, minimum
from argred.ir.sites import Site, site_ids
from argred.ordering import Candidate
from argred.schedules.arithmetic import product
from argred.schedules.problem import Problem, box_of
from argred.schedules.table import Machine, Tuning
from argred.schedules.teams import Team, work_items
from argred.schedules.writer import ROLLED, Bindings, Writer

_BYTES_PER_ITEM = 20  # of local memory, for a team's tree and its scan, besides their keys


class RowSource(Protocol):
    """A recipe for a kernel with one arg-reduction over ``0 <= j < length``, whose index is ``j``."""

    @property
    def value_dtype(self) -> np.dtype | None:
        """That of the values that are reported, or *None* if the keys are not what the caller wants."""

    def make(self, target: Any) -> lp.TranslationUnit: ...

    def report(self, key: Expr) -> Expr: ...


class KernelConfig(NamedTuple):
    """All that a kernel is compiled for, besides its source."""

    is_gpu: bool
    tuning: Tuning
    per_item: int  # the elements that one work-item keeps in local memory
    position_dtype: np.dtype  # of loop counters, and of the numbers of rows and of elements in a row

    @classmethod
    def of(
        cls, machine: Machine, tuning: Tuning, keys: Sequence[np.dtype], largest: int, copies: int = 1
    ) -> KernelConfig:
        """Local memory has room for *copies* of each element with its position."""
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
        """*per_item*, made odd. Work-items that each walk so many neighbours then never meet in a bank."""
        return self.per_item - 1 | 1


@dataclass(frozen=True)
class RowKernel(ABC):
    """A recipe for one of the family's kernels."""

    source: RowSource
    config: KernelConfig

    @abstractmethod
    def write(self, c: RowWriter) -> None:
        """Emit the body."""

    def make(self, target: Any) -> lp.TranslationUnit:
        writer = RowWriter(self.source, self.config, target)
        self.write(writer)
        return writer.finish(type(self).__name__.lower())


def typed_problem(source: RowSource, target: Any, index_dtype: Any = np.int64) -> tuple[lp.TranslationUnit, Problem]:
    t_unit = source.make(target)
    t_unit = t_unit.with_kernel(t_unit.default_entrypoint.copy(index_dtype=to_loopy_type(index_dtype)))
    t_unit = filter_reachable_callables(lp.infer_unknown_types(with_extended_target(t_unit), expect_completion=True))
    kernel = t_unit.default_entrypoint
    (site,) = (Site(kernel, kernel.id_to_insn[insn_id]) for insn_id in site_ids(kernel))
    problem = Problem.of(site, t_unit.callables_table)
    assert problem is not None
    return t_unit, problem


class RowWriter:
    """A source's kernel, whose body is written anew."""

    def __init__(self, source: RowSource, config: KernelConfig, target: Any) -> None:
        self.source, self.config = source, config
        self.t_unit, self.problem = typed_problem(source, target, config.position_dtype)
        problem = self.problem
        box = box_of(problem.kernel, problem.site.insn.within_inames, ())
        self.ranges = sorted(box.ranges if box else (), key=lambda span: span.iname)
        self.length = problem.along.length
        self.rows = product(*(span.length for span in self.ranges))
        self.w = Writer(problem.kernel, self.t_unit.callables_table)
        self._declared = {arg.name: arg for arg in problem.kernel.args if arg.is_input}
        self._tiles: set[str] = set()

    def scalar(self, name: str, dtype: Any = np.int64) -> Expr:
        return self._declare(lp.ValueArg(name, dtype))

    def small(self, name: str) -> Expr:
        return self.scalar(name, np.int32)

    def array(self, name: str, dtype: Any) -> Expr:
        """A flat array that starts with its buffer."""
        return self._declare(lp.GlobalArg(name, dtype, shape=None, is_input=True, is_output=True))

    def element(self, name: str, dtype: Any, *index: Expr) -> Expr:
        """An element of an array with any offset and strides."""
        steps = (product(e, self.scalar(f"{name}_stride{k}")) for k, e in enumerate(index))
        return self.array(name, dtype)[sum(steps, self.scalar(f"{name}_start"))]

    def _declare(self, arg: Any) -> Expr:
        if arg.name not in self._declared:
            assert arg.name not in self.w.temporaries and arg.name not in self.w.inames, arg.name
            self.w.fresh_name.add_name(arg.name, conflicting_ok=True)
            self._declared[arg.name] = arg
        return p.Variable(arg.name)

    def tile(self, name: str, dtype: Any, size: int) -> Expr:
        """An array that a group shares. loopy places no barriers for it: it cannot see who owns an element."""
        space = lp.AddressSpace.LOCAL if self.config.is_gpu else lp.AddressSpace.PRIVATE
        array = self.w.temporary(name, dtype, (size,), address_space=space)
        self._tiles.add(array.name)
        return array

    def barrier(self) -> None:
        if self.config.group_size > 1:
            self.w.local_barrier()

    @contextmanager
    def work_items(self, groups: str) -> Iterator[tuple[Expr, Expr]]:
        with work_items(self.w, self.scalar(groups), self.config.group_size) as place:
            yield place

    @contextmanager
    def wave(self) -> Iterator[tuple[Expr, Expr]]:
        """The work-items of ``groups`` groups. On a CPU a launch runs ``wave_groups`` of them, from ``first_group``."""
        with self.work_items("groups" if self.config.is_gpu else "wave_groups") as (group, item):
            yield group if self.config.is_gpu else self.w.size("group", self.scalar("first_group") + group), item

    def row(self, number: Expr) -> Bindings:
        return self.w.point(self.ranges, number, {})

    def position(self, name: str, value: Expr) -> Expr:
        return self.w.size(name, value, self.config.position_dtype.type)

    def read(self, at: Bindings, position: Expr) -> Candidate:
        return self.problem.evaluate(self.w, self.problem.at_offset(self.w, at, position))

    def fill(self, keys: Sequence[Expr], place: Expr, at: Bindings, position: Expr) -> None:
        """Put the keys at *position*, or at the row's end if that comes first, into arrays."""
        new = self.read(at, minimum(position, self.position("last", self.length - 1)))
        self.w.assign_all([array[place] for array in keys], new.keys)

    def best_of_listed(self, team: Team, at: Bindings, listed: Expr, first: Expr, count: Expr) -> Candidate:
        """The best of the positions ``listed[first:first + count]``, in the team's first worker. -1 is none."""
        w, best = self.w, self.problem.start(self.w)
        with w.interleaved("entry", w.small("n_listed", count), team.worker, w.small("team", 1 << team.bits), 32) as k:
            position = self.position("listed_position", listed[first + k])
            with w.when(less(-1, position), "is_listed"):
                self.problem.keep_better(w, best, self.read(at, position))
        team.combine(w, self.problem, best)
        return best

    def store(self, at: Bindings, place: Expr, result: Candidate) -> None:
        """Write one result of a row, with its value if ``wants_value`` is set."""
        w, index = self.w, (*(at[span.iname] for span in self.ranges), place)
        w.assign(self.element("index", np.int64, *index), result.indices[0])
        if self.source.value_dtype is not None:
            wanted = frozenset([less(0, self.small("wants_value"))])
            value = self.element("value", self.source.value_dtype, *index)
            w.assign(value, self.source.report(result.value), predicates=wanted)

    def pick(self, wins: Expr, a: Expr, b: Expr) -> Expr:
        """The integer *a* if *wins* is 1, and *b* if it is 0.

        For a CPU, LLVM would turn any select that it recognises into a branch, which a sort mispredicts half of
        the time. It cannot see through the argument ``opaque_zero``.
        """
        if self.config.is_gpu:
            return p.If(less(0, wins), a, b)
        return b + p.BitwiseAnd((a - b, self.small("opaque_zero") - wins))

    def bisect(self, low: Expr, high: Expr, steps: Expr, dtype: Any, goes_on: Any) -> Expr:
        """The first number from *low* up to *high* for which *goes_on* gives false. ``2**steps > high - low``."""
        w = self.w
        low, high = w.let("low", low, dtype), w.let("high", high, dtype)
        with w.loop("probe", steps, ROLLED), w.when(less(low, high), "is_open"):
            middle = w.let("middle", low + ((high - low) >> 1), dtype)
            is_before = w.let("is_before", goes_on(middle), np.bool_)
            w.assign_all((low, high), (p.If(is_before, middle + 1, low), p.If(is_before, high, middle)))
        return low

    def finish(self, name: str) -> lp.TranslationUnit:
        w, old = self.w, self.w.kernel
        sharing = {insn.id for insn in w.instructions if insn.dependency_names() & self._tiles}
        unsynced = frozenset((insn_id, "local") for insn_id in sharing)
        w.instructions = [i.copy(no_sync_with=unsynced) if i.id in sharing else i for i in w.instructions]
        written = {name for insn in w.instructions for name in insn.assignee_var_names()}
        args = [
            arg if isinstance(arg, lp.ValueArg) else arg.copy(is_output=arg.name in written)
            for arg in self._declared.values()
        ]
        w.kernel = old.copy(args=args, silenced_warnings=frozenset([*old.silenced_warnings, "v1_scheduler_fallback"]))
        kernel = w.replace_body(old.temporary_variables).copy(name=f"{name}_{old.name}", state=lp.KernelState.INITIAL)
        table = w.callables.delete(old.name).set(kernel.name, lp.CallableKernel(kernel))
        return lp.TranslationUnit(table, self.t_unit.target, frozenset([kernel.name]))
