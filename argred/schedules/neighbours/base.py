"""What these kernels share: their arguments, the cutting of a sweep into jobs, and sums along one pair."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import loopy as lp
import numpy as np
import pymbolic.primitives as p
from constantdict import constantdict

from argred.codegen import BitCount, VectorLoad
from argred.compat.c_vectors import WideAccess
from argred.compat.targets import with_extended_target
from argred.dtypes import element_type
from argred.ir.builder import empty_kernel
from argred.ir.expressions import Converted, Expr, all_of, choose, less, maximum, minimum, negate
from argred.ordering import Comparator
from argred.schedules.arithmetic import ceil_div, clamp, quotient
from argred.schedules.neighbours.forms import INFINITY, Exact, Filter, Form, is_number
from argred.schedules.writer import LANEWISE, ROLLED, Writer, item

#: On a CPU, an exact sum of many terms is so many interleaved ones, added up in order, and then the terms left over.
CHAINS, _LEAST_CHAINED = 8, 32
_WIDE = frozenset([WideAccess()])


class Operand(NamedTuple):
    """The points or the centres, as they lie in memory."""

    dtype: np.dtype
    unit: bool  # are the coordinates of a row neighbours?
    block: int = 1  # the rows in a block of preshuffled centres


@dataclass(frozen=True)
class SearchKernel(ABC):
    """A recipe for one of these kernels. Its arrays ``points`` and ``centers`` are ``n`` and ``m`` by ``d``."""

    points: Operand
    centers: Operand
    group_size: int  # 1 on a CPU

    suits_any_cores = True

    @abstractmethod
    def write(self, w: SearchWriter) -> None:
        """Emit the body."""

    def make(self, target: Any) -> lp.TranslationUnit:
        w = SearchWriter(self, target)
        self.write(w)
        return w.to_unit()


class SweepJob(NamedTuple):
    """A run of the *count* points of a sweep, and a part of the centres. Their lists start at the number *slot*."""

    first_point: Expr
    points: Expr
    first_center: Expr
    centers: Expr
    slot: Expr


def count_parts(batches: Expr, jobs: Expr, most: Expr) -> Expr:
    """Into how many parts the centres are cut, if there are to be about so many *jobs*."""
    return clamp(quotient(jobs, maximum(batches, 1)), 1, most)


class SearchWriter(Writer):
    """Writes a kernel from nothing. An argument is declared when it is first asked for."""

    def __init__(self, recipe: SearchKernel, target: Any) -> None:
        name = f"nearest_{type(recipe).__name__.lower()}"
        super().__init__(empty_kernel(name, [], target=target, index_dtype=lp.to_loopy_type(np.int64)), constantdict())
        self.recipe, self._declared, self._shared = recipe, dict[str, Any](), set[str]()
        self.d = self.scalar("d")

    # Arguments

    def scalar(self, name: str) -> Expr:
        return self._declare(lp.ValueArg(name, np.int64))

    def flag(self, name: str) -> Expr:
        return less(0, self.scalar(name))

    def array(self, name: str, dtype: Any) -> Expr:
        """A flat array argument, which has no offset into its buffer."""
        return self._declare(lp.GlobalArg(name, element_type(dtype).storage, shape=None, is_input=True, is_output=True))

    def element(self, name: str, dtype: Any, *index: Expr, unit: bool = False) -> Expr:
        """An element of an array argument with any offset and strides. With *unit* the last stride is 1."""
        steps = [e * self.scalar(f"{name}_stride{k}") for k, e in enumerate(index[: len(index) - unit])]
        return self.array(name, dtype)[sum([*steps, *index[len(steps) :]], self.scalar(f"{name}_start"))]

    def _declare(self, arg: Any) -> Expr:
        if arg.name not in self._declared:
            assert arg.name not in self.temporaries and arg.name not in self.inames, arg.name
            self.fresh_name.add_name(arg.name, conflicting_ok=True)
            self._declared[arg.name] = arg
        return p.Variable(arg.name)

    def shared_array(self, name: str, dtype: Any, shape: tuple[int, ...], width: int = 1) -> Expr:
        """An array in local memory. loopy places no barriers for it: it cannot see who owns an element."""
        array = self.vectors(name, dtype, shape, width, address_space=lp.AddressSpace.LOCAL)
        self._shared.add(array.name)
        return array

    def point_at(self, i: Expr, k: Expr) -> Expr:
        return self.element("points", self.recipe.points.dtype, i, k, unit=self.recipe.points.unit)

    def center_at(self, j: Expr, k: Expr) -> Expr:
        dtype, unit, block = self.recipe.centers
        if block == 1:
            return self.element("centers", dtype, j, k, unit=unit)
        lane = p.BitwiseAnd((j, block - 1))
        return self.array("centers", dtype)[self.scalar("centers_start") + (j - lane) * self.d + k * block + lane]

    def moved(self, coordinate: Expr, k: Expr, dtype: np.dtype, *, has_origin: bool) -> Expr:
        """A coordinate as a sweep takes it. An origin is subtracted before any bits are lost."""
        return Converted(
            dtype, Converted(self.origin_dtype, coordinate) - self.origin_at(k) if has_origin else coordinate
        )

    def origin_at(self, k: Expr) -> Expr:
        return self.array("origin", self.origin_dtype)[k]

    @property
    def origin(self) -> Operand:
        return Operand(self.origin_dtype, True)

    @property
    def origin_dtype(self) -> np.dtype:
        return holding_dtype(self.recipe.points.dtype, self.recipe.centers.dtype)

    # Jobs

    def count_points(self) -> Expr:
        """The number of points to do: all, or if ``only_flagged`` is set those that a check has flagged."""
        flagged = self.array("flag_count", np.int32)[0]
        return self.size("count", choose(self.flag("only_flagged"), Converted(np.int64, flagged), self.scalar("n")))

    def row_of(self, number: Expr) -> Expr:
        """The row of the point with this *number* among those."""
        flagged = Converted(np.int64, self.array("flags", np.int32)[number])
        return self.size("row", choose(self.flag("only_flagged"), flagged, number))

    def cut(self, count: Expr) -> tuple[Expr, Expr]:
        """The numbers of batches of points, and of parts of the centres. Only a kernel knows a flagged *count*."""
        batches = self.size("batches", ceil_div(count, self.scalar("batch")))
        return batches, self.size("parts", count_parts(batches, self.scalar("jobs"), self.scalar("most_parts")))

    @contextmanager
    def each_job(self, group: Expr, count: Expr, grain: int) -> Iterator[SweepJob]:
        """The jobs of one group. A part starts at a multiple of *grain*, and may be empty."""
        (batches, parts), m, batch = self.cut(count), self.scalar("m"), self.scalar("batch")
        groups, share = self.scalar("groups"), self.size("share", ceil_div(m, parts * grain) * grain)
        with self.loop("turn", ceil_div(maximum(batches * parts - group, 0), groups), ROLLED) as turn:
            job = self.size("job", group + turn * groups)
            part = self.size("part", quotient(job, batches))
            point, center = (
                self.size("first_point", (job - part * batches) * batch),
                self.size("first_center", part * share),
            )
            points, centers = self.size("n_points", minimum(count - point, batch)), clamp(m - center, 0, share)
            yield SweepJob(
                point, points, center, self.size("n_centers", centers), self.size("slot", part * count + point)
            )

    # Vectors

    def load(self, name: str, first: Expr, dtype: np.dtype, width: int) -> Expr:
        """A vector of the elements from *first* on in an argument, whose dtype is *dtype*."""
        vector = self.vectors(name, element_type(dtype).lane, (), width)
        load = self.function(VectorLoad(f"argred_load_{dtype.name}x{width}", width=width))
        with self.lanes(width, LANEWISE) as (lane,):
            self.assign(vector[lane], load(first.aggregate[first.index + lane]), tags=_WIDE)
        return vector

    def computed(self, name: str, dtype: Any, width: int, value: Callable[[Expr], Expr]) -> Expr:
        """A vector with this value in each lane."""
        vector = self.vectors(name, dtype, (), width)
        with self.lanes(width, LANEWISE) as lane:
            self.assign(item(vector, *lane), value(lane[0] if lane else 0))
        return vector

    def store(self, array: Expr, first: Expr, vector: Expr, width: int) -> None:
        with self.lanes(width, LANEWISE) as (lane,):
            self.assign(array[first + lane], vector[lane], tags=_WIDE)

    def coordinates(self, operand: Operand, at: Callable[[Expr], Expr], k: Expr, dtype: np.dtype, width: int) -> Expr:
        """The coordinates of a row from *k* on, as a vector of *dtype*. *at* names one of them."""
        if width == 1 or not operand.unit:
            return self.computed("coordinates", dtype, width, lambda lane: at(k + lane))
        stored = self.load("stored", at(k), operand.dtype, width)
        is_ready = element_type(operand.dtype).lane == dtype
        return stored if is_ready else self.computed("coordinates", dtype, width, lambda lane: stored[lane])

    def each_column(
        self, operand: Operand, at: Callable[[Expr, Expr], Expr], dtype: np.dtype, width: int,
        take: Callable[[Expr, Expr], None],
    ) -> None:  # fmt: skip
        """Transpose *width* rows, whose elements *at* names. *take* gets each dimension and its vector."""
        starts, array = self.temporary("starts", np.int64, (width,)), at(0, 0).aggregate
        with self.loop("seat", width, ROLLED) as seat:
            self.assign(starts[seat], at(seat, 0).index)
        done, step = 0, 1 if operand.unit else self.size("step", at(0, 1).index - at(0, 0).index)
        if operand.unit:
            squares = self.size("squares", quotient(self.d, width))
            with self.loop("square", squares, ROLLED) as square:
                rows, first = self.vectors("rows", dtype, (width,), width), self.size("first", square * width)
                with self.loop("seat", width, "unr_hint") as seat:
                    row = self.coordinates(operand, lambda k: array[starts[seat] + k], first, dtype, width)
                    with self.lanes(width) as (lane,):
                        self.assign(rows[seat, lane], row[lane])
                for _ in range(width.bit_length() - 1):
                    rows = self._unzipped(rows, dtype, width)
                with self.loop("seat", width, "unr_hint") as seat:
                    take(first + seat, self.computed("column", dtype, width, lambda lane: rows[seat, lane]))
            done = self.size("done", squares * width)
        with self.loop("k", self.d - done, ROLLED) as k:
            k = self.size("k", done + k)
            take(k, self.computed("column", dtype, width, lambda lane: array[starts[lane] + k * step]))

    def _unzipped(self, rows: Expr, dtype: np.dtype, width: int) -> Expr:
        """The even elements of a square of vectors, and then the odd ones."""
        unzipped, half = self.vectors("unzipped", dtype, (width,), width), width // 2
        with self.loop("pair", half, "unr_hint") as pair, self.lanes(width, LANEWISE) as (lane,):
            for odd in (0, 1):
                self.assign(unzipped[pair + odd * half, lane], rows[2 * pair + lane // half, (2 * lane + odd) % width])
        return unzipped

    def folded(self, vector: Expr, dtype: Any, width: int, combine: Callable[[Expr, Expr], Expr]) -> Expr:
        """Combine all lanes, by halves."""
        while width := width // 2:
            wider, vector = vector, self.vectors("folded", dtype, (), width)
            with self.lanes(width, LANEWISE) as lane:
                self.assign(item(vector, *lane), combine(wider[width + sum(lane)], wider[sum(lane)]))
        return vector

    def or_of_lanes(self, vector: Expr, dtype: Any, width: int) -> Expr:
        return self.folded(vector, dtype, width, lambda a, b: p.BitwiseOr((a, b)))

    def lane_mask(self, flag: Callable[[Expr], Expr], dtype: np.dtype, width: int) -> Expr:
        """A uint64 with a bit for each lane whose *flag*, an integer of *dtype*, is -1."""
        powers = self.computed("powers", dtype, width, lambda lane: p.LeftShift(1, lane))
        bits = self.computed("bits", dtype, width, lambda lane: p.BitwiseAnd((flag(lane), powers[lane])))
        return self.let("lane_mask", self.or_of_lanes(bits, dtype, width), np.uint64)

    @contextmanager
    def each_bit(self, mask: Expr) -> Iterator[Expr]:
        """A loop over the places of the bits that are set in the uint64 *mask*, which it clears."""
        count = self.function(BitCount("argred_bit_count"))
        with self.loop("bit", self.size("n_bits", count(mask)), ROLLED):
            lower = self.let("lower", mask + ~np.uint64(0), np.uint64)  # less one
            place = self.size("place", count(p.BitwiseAnd((lower, p.BitwiseNot(mask)))))
            self.assign(mask, p.BitwiseAnd((mask, lower)))
            yield place

    # Sums

    def sums(
        self, count: int, dtype: np.dtype, width: int, add: Callable[[Sequence[Expr], Expr, int], None],
        *, in_order: bool = False,
    ) -> list[Expr]:  # fmt: skip
        """So many sums over the dimensions. ``add(totals, k, width)`` adds the terms from *k* on to vectors."""
        totals, done = [self.let("total", 0, dtype) for _ in range(count)], 0
        if width > 1:
            steps = self.chained_steps() if in_order else self.size("steps", quotient(self.d, width))
            with self.when(less(0, steps), "has_vectors"):
                vectors = [self.computed("totals", dtype, width, lambda _: 0) for _ in totals]
                with self.loop("step", steps, ROLLED) as step:
                    add(vectors, step * width, width)
                for total, vector in zip(totals, vectors, strict=True):
                    lanes = tuple(vector[lane] for lane in range(width))
                    self.assign(
                        total, p.Sum(lanes) if in_order else self.folded(vector, dtype, width, lambda a, b: a + b)
                    )
            done = self.size("done", steps * width)
        with self.loop("k", self.d - done, ROLLED if width > 1 else "unr_hint.4") as k:
            add(totals, done + k, 1)
        return totals

    def chained_steps(self) -> Expr:
        """The terms in each of the :data:`CHAINS` of an exact sum."""
        return self.size("steps", choose(less(self.d, _LEAST_CHAINED), 0, quotient(self.d, CHAINS)))

    def add_terms(self, form: Form, total: Expr, x: Expr, c: Expr, width: int) -> None:
        with self.lanes(width, "vec" if form.multiplies else LANEWISE) as lane:
            self.assign(item(total, *lane), form.added(*(item(vector, *lane) for vector in (total, x, c))))

    def add_squares(self, total: Expr, x: Expr, width: int) -> None:
        with self.lanes(width) as lane:
            self.assign(item(total, *lane), item(total, *lane) + item(x, *lane) * item(x, *lane))

    def exact_sums(self, form: Exact, i: Expr, j: Expr, *, with_norm: bool) -> list[Expr]:
        """The sum for the point *i* and the centre *j* if both are given, and perhaps the norm of the last given."""

        def add(totals: Sequence[Expr], k: Expr, width: int) -> None:
            rows = [(self.recipe.points, self.point_at, i), (self.recipe.centers, self.center_at, j)]
            vectors = [
                self.coordinates(operand, partial(at, row), k, form.dtype, width)
                for operand, at, row in rows
                if row is not None
            ]
            if is_pair:
                self.add_terms(form, totals[0], vectors[0], vectors[1], width)
            if with_norm:
                self.add_squares(totals[-1], vectors[-1], width)

        is_pair, width = i is not None and j is not None, CHAINS if self.recipe.group_size == 1 else 1
        return self.sums(is_pair + with_norm, form.dtype, width, add, in_order=True)

    def exact_length(self, form: Exact, i: Expr, j: Expr) -> Expr:
        """What the exact form needs of the point *i* or the centre *j* alone."""
        return form.weight(*self.exact_sums(form, i, j, with_norm=True)) if form.metric == "cosine" else 0

    def error(self, form: Form, dtype: np.dtype) -> Expr:
        return self.let("error", form.rounding.bound(self.d, dtype), dtype) if isinstance(form, Filter) else 0

    def center_numbers(self, form: Form, order: Comparator, j: Expr, norm: Expr, error: Expr) -> tuple[Expr, Expr]:
        """The factor and the offset of the centre *j*, whose norm is given."""
        factor = self.let("factor", form.factor(norm), form.dtype)
        offset = self.let("offset", form.offset(norm, error), form.dtype)
        if isinstance(form, Filter):
            with self.when(negate(form.is_tame(norm)), "is_wild"):
                is_candidate = self.let("is_candidate", not order.skip_nan or is_number(norm), np.bool_)
                if order.skip_nan and form.metric == "cosine":  # its squares may have underflowed
                    has_length = self.let("has_length", False, np.bool_)
                    with self.loop("k", self.d, ROLLED) as k:
                        self.assign(has_length, p.LogicalOr((has_length, p.Comparison(self.center_at(j, k), "!=", 0))))
                    self.assign(is_candidate, all_of(is_candidate, has_length))
                self.assign_all((factor, offset), (0, p.If(is_candidate, -INFINITY, INFINITY)))
            if self.recipe.group_size == 1:
                is_spare = all_of(self.flag("only_flagged"), less(0, self.array("is_spare", np.int8)[j]))
                self.assign(offset, p.If(is_spare, INFINITY, offset))
        return factor, offset

    def to_unit(self) -> lp.TranslationUnit:
        old = self.kernel
        sharing = {insn.id for insn in self.instructions if insn.dependency_names() & self._shared}
        unsynced = frozenset((insn_id, "local") for insn_id in sharing)
        self.instructions = [i.copy(no_sync_with=unsynced) if i.id in sharing else i for i in self.instructions]
        self.kernel = old.copy(
            args=list(self._declared.values()), silenced_warnings=frozenset(["v1_scheduler_fallback"])
        )
        kernel = self.replace_body(())
        written = kernel.get_written_variables()
        args = [a if isinstance(a, lp.ValueArg) else a.copy(is_output=a.name in written) for a in kernel.args]
        table = self.callables.set(kernel.name, lp.CallableKernel(kernel.copy(args=args)))
        return with_extended_target(lp.TranslationUnit(table, old.target, frozenset([kernel.name])))


def holding_dtype(*dtypes: np.dtype) -> np.dtype:
    """float32 if that holds all values of these dtypes, else float64."""
    return np.result_type(np.float32, *(element_type(dtype).key for dtype in dtypes))
