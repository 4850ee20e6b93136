"""Plan a search for the nearest centres on a CPU: choose a filter, size its sweep, and follow it with the check."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from math import isqrt
from typing import NamedTuple

import numpy as np

from argred.dtypes import element_type
from argred.inputs.host import even_step
from argred.inputs.views import View
from argred.operations.base import INDEX
from argred.operations.cpu_sweeps import GridSizing, SweepSizing
from argred.operations.kernels import ReductionSpec
from argred.operations.rows import RowBatch
from argred.operations.topk import plan_best_k
from argred.ordering import Comparator
from argred.runtime.plans import Planner
from argred.schedules.arithmetic import ceil_div, clamp
from argred.schedules.neighbours import cpu, scan
from argred.schedules.neighbours.base import CHAINS, LEAST_APART, SearchKernel, count_parts, holding_dtype
from argred.schedules.neighbours.check import COUNTS, MOST_RUN, Check, Prepare
from argred.schedules.neighbours.cpu_pairs import PairedSweep, in_pairs, words_for
from argred.schedules.neighbours.forms import (
    Cosines,
    Differences,
    Dots,
    Exact,
    Filter,
    Form,
    RoundedDifferences,
    Rounding,
    Squares,
)
from argred.schedules.neighbours.grid import LayGrid
from argred.schedules.neighbours.grid_search import MOST_MOVE, GridSearch
from argred.schedules.neighbours.lists import Ranking, index_dtype
from argred.schedules.neighbours.twins import HashCenters, MarkSpares
from argred.schedules.neighbours.vectors import Operand
from argred.schedules.tracker import same_width_integer

_FLOAT32, _INT32 = np.dtype(np.float32), np.dtype(np.int32)
NO_OWN = -(1 << 62)  # an offset that leads from no point to a centre

# The choice of a filter. Work is counted in the terms of sums.
_SMALL_SEARCH = 1 << 22  # below this, a filter would save less than it costs to launch and to compile
_ENTRY_TERMS = 1 << 12  # the work for each of several results
_POINT_TERMS = 32  # that of reading a coordinate of a point. Its first result takes eight times as much
_SHORT_SWEEP = 1 << 22  # for one point. In a longer one, spare entries cost little, and a second sweep much
_SHORT_LATER_SWEEP = 1 << 16  # the same for points that a filter has left, many of which are in a tie
_SHORTEST_SWEEP = 64  # centres. Up to here each sweep takes about as long as it does to read the points
_LEAST_FOR_KEYS = 25  # centres. With fewer, a filter saves less than a check costs that has to work out keys
CROWDED = 1 << 12  # the squared extent of evenly spread centres over their squared distance. More defeat products
_SHORT_LIST, _LONGEST_LIST = 256, 2048  # the lists of a vector of points should stay in a CPU's second cache
_TRIAL, _FIRST_TRIAL = 32, 64  # points, and of how many times as many points the first filter gets a trial
_PAIRED_DIMENSIONS, _PAIRED_CROWD = range(8, 2049), 16  # beyond these, 16 bits gain little or are too coarse
_LEAST_PAIRED_SQUARES = 16  # dimensions. With fewer, Euclidean distances gain nothing from 16 bits
_FEW_POINTS = 256  # for fewer, even a trial takes much of a sweep's time, so one filter less is tried
_LEAST_TWICE = 8  # dimensions. With fewer, lists take most of the time, and the exact sweep's are the shortest
_SORT_TERMS = 100  # the work that those lists save for each result, against the kernels of top-k

# The sizes of the sweeps and the checks
_JOBS_PER_UNIT, _CHECKS_PER_UNIT = 2, 4
_JOB_TERMS = 1 << 21  # are worth a job on a CPU
_CORE_BYTES = 1 << 24  # the most for one core's copies
_GPU_GROUP = 64  # work-items of the kernels in rescaling.py
_TABLE_BITS, _TWIN_TERMS = 18, 1 << 15  # for the places of the table of twins, and the work for a group

# The dimensions from which an exact sum has chains. They speed up the check, which takes most of the time where the
# centres are few, and short ones slow down the exact sweep.
_LEAST_CHAINED, _LEAST_CHAINED_FOR_FEW = 32, 16
FEW_CENTERS = 128


class Query(NamedTuple):
    """What is asked for. The centre ``i + own_offset`` is left out for the point ``i``."""

    metric: str
    k: int
    m: int  # the number of centres
    order: Comparator  # of the keys
    key_dtype: np.dtype
    own_offset: int | None
    room: float  # the bytes for copies of coordinates
    on_tensor_cores: bool = False
    has_few_centers: bool = False  # in the whole call, of which these may be a slab
    alarms: View | None = None  # for float64 data, as in rescaling.py


def operand_of(view: View) -> Operand:
    dtype = element_type(view.dtype).storage
    return Operand(dtype, False, view.shape[2]) if view.shape[2:] else Operand(dtype, view.strides[1] == 1)


def _is_paired(form: Form) -> bool:
    return isinstance(form, Filter) and form.is_paired


def plan_search(planner: Planner, query: Query, inputs: list[View], index: View, value: View | None) -> None:
    """Fill *index* and perhaps *value*. For long lists, a CPU stores the keys of some points at a time."""
    (points, centers), (n, d), k, m = inputs, inputs[0].shape, query.k, query.m
    is_wasteful = n < cpu.GRAIN or 2 * k * (d - _SORT_TERMS) > m * d  # with idle lanes, or with most keys checked
    is_long = k >= _LONGEST_LIST or (k > _SHORT_LIST and is_wasteful)
    if planner.machine.kind != "cpu" or not is_long:
        Search(planner, query, inputs, index, value).plan()
        return
    room, mark = min(query.room / 2, _CORE_BYTES * planner.machine.units), planner.mark()
    rows = even_step(n, room / (m * query.key_dtype.itemsize))
    for first in range(0, n, rows):
        planner.recycle(mark)
        part = query if query.own_offset is None else query._replace(own_offset=query.own_offset + first)
        some, *results = (x.part(0, first, rows) for x in (points, index, value or index))
        Search(planner, part, [some, centers], results[0], value and results[1]).plan_by_selection()


class Search:
    """The kernels that fill *index* and perhaps *value*, which have a row for each point."""

    def __init__(self, planner: Planner, query: Query, inputs: list[View], index: View, value: View | None) -> None:
        (points, centers), self.machine = inputs, planner.machine
        self.planner, self.query, (self.n, self.d) = planner, query, points.shape
        self.operands = operand_of(points), operand_of(centers)
        self.holding_dtype = holding_dtype(points.dtype, centers.dtype)
        self.exact = Exact(query.metric.removeprefix("sq"), query.key_dtype)
        self.needed = min(query.k + (query.own_offset is not None), query.m)
        own_offset = NO_OWN if query.own_offset is None else query.own_offset
        self.sizes = {"n": self.n, "m": query.m, "d": self.d, "k": query.k, "own_offset": own_offset}
        self.sizes |= dict.fromkeys(("only_flagged", "has_spares", "trial", "most_failures"), 0)
        self.sizes["wants_value"] = int(value is not None)
        is_chained = self.d >= (_LEAST_CHAINED_FOR_FEW if query.has_few_centers else _LEAST_CHAINED)
        self.sizes["chain_length"] = self.d // CHAINS if is_chained else 0
        unused = View(None, _FLOAT32, index.shape, (0, 0))
        self.arrays = {"points": points, "centers": centers, "index": index, "value": value or unused}
        self.later_counts: list[View] = []
        self.arrays |= {"alarms": query.alarms} if query.alarms else {}
        if query.k > 1:
            self._scratch(keys=(self.n * query.k, query.key_dtype), winners=(self.n * query.k, INDEX))

    def plan(self) -> None:
        if filters := self._filters():
            self._prepare(filters)
        for form in filters:
            with self.planner.idle_without(self.arrays.get("flag_count")):
                if form is filters[-1] and len(filters) > 1:
                    self._find_twins()
                mark = self.planner.mark()
                self._check(self._checker(form), self._sweep(form))
                self.planner.recycle(mark)
        with self.planner.idle_without(self.arrays.get("flag_count")):
            self._check(self._checker(self.exact), self._sweep(self.exact))

    def plan_by_selection(self) -> None:
        """Store all keys, and leave it to the kernels of top-k to find the best."""
        n, m, kept, order, dtype = self.n, self.query.m, self.needed, self.query.order, self.exact.dtype
        pitch = ceil_div(m, cpu.GRAIN) * cpu.GRAIN
        kernel, sizes = self._few_on_cpu(Ranking(self.exact, order), 0)
        self._scratch(table=(n * pitch, dtype), space=(sizes["groups"] * sizes["batch"] * self.d, dtype))
        self._scratch(scores=(n * kept, dtype), indices=(n * kept, INDEX))
        self._call(kernel, sizes | {"pitch": pitch, "most_parts": self._most_parts(1)})
        table = self.arrays["table"]._replace(shape=(n, m), strides=(pitch, 1))
        lists = (self.arrays[name]._replace(shape=(n, kept), strides=(kept, 1)) for name in ("indices", "scores"))
        spec = ReductionSpec(
            "nanargmin" if order.skip_nan else "argmin", "last" if order.last_tie else "first", (dtype,)
        )
        plan_best_k(self.planner, RowBatch.of(spec, [table]), *lists)
        check = replace(self._checker(self.exact), is_sorted=True, is_best_first=True)
        self._check(check, {"kept": kept, "pitch": kept, "batch": n, "jobs": 1, "most_parts": 1})

    @property
    def _is_scan(self) -> bool:
        return self.n <= scan.MOST_POINTS

    def _spare(self, form: Form) -> int:
        """The entries that a filter keeps beyond those needed, so that near ties seldom outnumber them."""
        is_later = self.sizes["only_flagged"] and form.dtype == _FLOAT32 and not _is_paired(form)
        short = _SHORT_LATER_SWEEP if is_later else _SHORT_SWEEP
        if not isinstance(form, Filter) or (self.needed == 1 and self.query.m * self.d <= short):
            return 0
        if _is_paired(form):
            return 4 + isqrt(8 * self.needed)
        return 2 + isqrt(2 * self.needed) + (self.needed - 1) * self.sizes["has_spares"]  # the twins of the last

    def _filters(self) -> list[Filter]:
        """The cheapest form whose bound holds, if that is worth it. What defeats it gets finer ones."""
        metric, m, rounding = self.exact.metric, self.query.m, Rounding.of(_FLOAT32, self.exact.dtype)
        least = _LEAST_FOR_KEYS if metric == "dot" or self.needed > 1 else 4
        is_worth_it = self._work >= _SMALL_SEARCH and m >= least and self.needed <= _LONGEST_LIST and not self._is_scan
        if not is_worth_it or not rounding.holds_for(self.d) or max(self.n, m) >= 2**31:
            return []
        differences = Differences if self.holding_dtype == _FLOAT32 else RoundedDifferences
        safe: Callable[..., Filter] = Dots if metric == "dot" else Cosines if metric == "cosine" else differences
        first = Squares if metric == "euclidean" and m ** (2 / self.d) <= CROWDED else safe
        filters = [form(metric, _FLOAT32, rounding) for form in (first, safe)]
        if metric == "euclidean" and self.exact.dtype != _FLOAT32:
            filters[1] = Squares(metric, self.exact.dtype, Rounding.of(self.exact.dtype, self.exact.dtype))
            if (self.needed > 1 and self.d < _LEAST_TWICE) or self.n < self._worth_twins:
                del filters[1]
        is_worth_pairs = self.d in _PAIRED_DIMENSIONS and m ** (2 / self.d) <= _PAIRED_CROWD
        is_worth_pairs &= metric != "euclidean" or self.d >= _LEAST_PAIRED_SQUARES
        if self.machine.multiplies_pairs and is_worth_pairs and filters[0].multiplies:
            paired = replace(filters[0], rounding=in_pairs(rounding, self.d), is_paired=True)
            filters = [paired, *filters[self.n < _FEW_POINTS :]]
        return filters

    def _scratch(self, **arrays: tuple[int, np.dtype]) -> None:
        for name, (size, dtype) in arrays.items():
            self.arrays[name] = self.planner.scratch((size,), dtype, "the lists of the nearest centres")

    def _call(self, kernel: SearchKernel, sizes: dict[str, int]) -> None:
        self.planner.call(kernel, self.sizes | sizes, dict(self.arrays))

    @property
    def group_size(self) -> int:
        return 1 if self.machine.kind == "cpu" else min(_GPU_GROUP, self.machine.max_group_size)

    def _prepare(self, filters: list[Filter]) -> None:
        """Empty the lists of flagged points, and set the origin. A search on the grid goes ahead of the *filters*."""
        self._scratch(origin=(self.d, self.holding_dtype), new_flags=(self.n, _INT32), last_flags=(self.n, _INT32))
        self._scratch(**dict.fromkeys(COUNTS, (1, _INT32)))
        self.later_counts = [self.arrays[name] for name in COUNTS[1:]]
        if self._suits_grid:
            self._search_grid()
        else:
            kernel = Prepare(*self.operands, 1, amid_centers=self.exact.metric == "dot", is_on_cpu=True)
            self._call(kernel, {"groups": 1, "wanted": self.d * any(form.moves_centers for form in filters)})

    @property
    def _suits_grid(self) -> bool:
        query, machine = self.query, self.machine
        is_plain = self.exact.metric == "euclidean" and query.k == 1 and query.own_offset is None
        return is_plain and machine.has_short_products and GridSizing(self.n, query.m, self.d, machine).is_worth_it

    def _search_grid(self) -> None:
        sizing, mark = GridSizing(self.n, self.query.m, self.d, self.machine), self.planner.mark()
        self._scratch(grid_scale=(1, _FLOAT32), **{name: (size, _INT32) for name, size in sizing.arrays.items()})
        lay = LayGrid(*self.operands, 1, False, sizing.shape.width, self.query.order.last_tie, is_on_cpu=True)
        self._call(lay, {"groups": 1, "wanted": self.d, "table_size": sizing.arrays["holders"]})
        check = self._checker(self.exact)
        self._call(
            GridSearch(*self.operands, 1, check, sizing.shape, MOST_MOVE),
            sizing.sizes(self._work // _JOB_TERMS),
        )
        self.planner.recycle(mark)
        self._pass_on_flagged()

    @property
    def _worth_twins(self) -> int:
        """So many points take as long in the exact sweep as it takes to find equal centres."""
        return 20 * (self.d + 30) // (self.d + 3)

    def _find_twins(self) -> None:
        m, self.sizes["has_spares"] = self.query.m, 1
        self._scratch(is_spare=(m, np.dtype(np.int8)))
        mark, bits = self.planner.mark(), min(m.bit_length() + 2, _TABLE_BITS)
        self._scratch(hashes=(m, _INT32), holders=(1 << bits, _INT32), copies=(1 << bits, _INT32))
        least = max(min(ceil_div(self.n, 2), 8 * cpu.GRAIN), self._worth_twins)
        sizes = {"table_bits": bits, "table_size": 1 << bits, "least_flagged": least, "needed": self.needed}
        sizes["groups"] = clamp(m * (self.d + 30) // _TWIN_TERMS, 1, self.machine.units)
        self._call(HashCenters(*self.operands, 1), sizes)
        self._call(MarkSpares(*self.operands, 1, self.query.order.last_tie), sizes)
        self.planner.recycle(mark)

    def _sweep(self, form: Form) -> dict[str, int]:
        """Returns the sizes by which a check finds the lists."""
        is_filter, n = isinstance(form, Filter), self.n
        kept, order = self.needed + self._spare(form), self.query.order
        ranking = Ranking(form, replace(order, last_tie=False) if is_filter else order)
        sized = self._few_on_cpu if self._is_scan else self._on_cpu
        kernel, sizes = sized(ranking, kept)
        sizes |= {"kept": kept, "pitch": kept, "levels": kept.bit_length() - 1, "most_parts": self._most_parts(kept)}
        batches = ceil_div(n, sizes["batch"])
        parts = count_parts(batches, sizes["jobs"], sizes["most_parts"])
        slots, sizes["full_kept"] = n * parts, kept * parts
        if self.sizes["only_flagged"] or self._has_trial(form):  # the fewer the points, the more parts
            slots = max(min(n * sizes["most_parts"], sizes["jobs"] * min(sizes["batch"], n)), n)
        sizes["groups"] = min(sizes["groups"], max(batches, min(sizes["jobs"], batches * sizes["most_parts"])))
        self._scratch(scores=(slots * kept, form.dtype), indices=(slots * kept, index_dtype(form)))
        if is_filter:
            self._scratch(bounds=(slots, form.dtype), norms=(slots, form.dtype))
        self._scratch(space=(sizes["groups"] * (sizes["batch"] + sizes["block"]) * self.d, form.dtype))
        if _is_paired(form):
            self._scratch(pairs=(sizes["groups"] * words_for(sizes["batch"] + sizes["block"], self.d), _INT32))
        if sizes.get("queue"):
            size = sizes["groups"] * sizes["batch"] * (kept + sizes["queue"])
            self._scratch(lane_scores=(size, form.dtype), lane_tickets=(size, same_width_integer(form.dtype)))
        if self._has_trial(form):
            self._try(form, kernel, sizes)
        self._call(kernel, sizes)
        return sizes

    def _has_trial(self, form: Form) -> bool:
        """Every search pays for a trial of the first filter, so that takes many points."""
        if not isinstance(form, Filter):
            return False
        is_first = not self.sizes["only_flagged"]
        return self.n >= (_FIRST_TRIAL if is_first else LEAST_APART) * _TRIAL and self._work >= 4 * _SMALL_SEARCH

    def _try(self, form: Form, sweep: SearchKernel, sizes: dict[str, int]) -> None:
        """Filter and check a few points first. If many fail, the filter would only add to the next sweep's time."""
        self._scratch(failures=(1, _INT32), failed=(_TRIAL, _INT32))
        sizes["most_failures"] = _TRIAL // (
            6 if self.query.m <= _SHORTEST_SWEEP else 2 if form.dtype == _FLOAT32 else 3
        )
        trial = sizes | {"trial": _TRIAL}
        self._call(sweep, trial)
        flags = {"new_flags": self.arrays["failed"], "new_count": self.arrays["failures"]}
        trial |= {"run": _TRIAL, "groups": 1, "levels": self.query.k.bit_length() - 1}
        self.planner.call(self._checker(form), self.sizes | trial, self.arrays | flags)

    def _most_parts(self, kept: int) -> int:
        """Each part has to fill lists of its own."""
        return max(self.query.m // (64 * kept), 1)

    @property
    def _work(self) -> int:
        """In terms of a sum."""
        for_each = self.query.m * self.d + _POINT_TERMS * (self.d + 8) + _ENTRY_TERMS * (self.needed - 1)
        return max(self.n, cpu.GRAIN) * for_each

    def _cpu_jobs(self) -> int:
        return int(clamp(self._work // _JOB_TERMS, 1, self.machine.units * _JOBS_PER_UNIT))

    @property
    def _core_room(self) -> int:
        """The bytes that all groups together may have for copies of points and centres."""
        return int(min(self.query.room, _CORE_BYTES * self.machine.units))

    def _lanes(self, dtype: np.dtype) -> int:
        return 4 * self.machine.native_lanes // dtype.itemsize

    def _few_on_cpu(self, ranking: Ranking, kept: int) -> tuple[SearchKernel, dict[str, int]]:
        """If none is to be *kept* in a list, all keys are stored."""
        held = holding_dtype(self.operands[1].dtype)
        groups = clamp(self._core_room // (cpu.GRAIN * self.d * ranking.form.dtype.itemsize), 1, self._cpu_jobs())
        batch = even_step(self.n, scan.MOST_BATCH)
        along_rows = self.operands[1].unit and self.d >= max(_LEAST_CHAINED, cpu.GRAIN * batch)
        if not along_rows:
            self._scratch(blocks=(groups * cpu.GRAIN * self.d, held))
        kernel = scan.FewPointSweep(*self.operands, 1, ranking, self._lanes(held), not kept, along_rows)
        return kernel, {"batch": batch, "block": 0, "jobs": groups, "groups": groups}

    def _on_cpu(self, ranking: Ranking, kept: int) -> tuple[SearchKernel, dict[str, int]]:
        is_paired, lanes = _is_paired(ranking.form), self.machine.native_lanes
        room = self._core_room / (1.5 if is_paired else 1)  # it copies coordinates twice
        sizing = SweepSizing(ranking, self.n, self.query.m, self.d, kept, lanes, room, is_paired)
        shape, fixed = sizing.tile()
        kernel = (PairedSweep if is_paired else cpu.CpuSweep)(*self.operands, 1, ranking, sizing.keeper, shape, fixed)
        return kernel, sizing.sizes(shape, self._cpu_jobs(), self._most_parts(kept))

    def _checker(self, listed: Form) -> Check:
        query, is_sorted = self.query, not self._is_scan
        wants_root, value_dtype = query.metric == "euclidean", self.arrays["value"].dtype
        return Check(
            *self.operands, 1, listed, self.exact, query.order, query.k == 1, wants_root, value_dtype, is_sorted
        )

    def _check(self, kernel: Check, sweep: dict[str, int]) -> None:
        run = clamp(self.n // (8 * self.machine.units), 1, MOST_RUN)
        groups = min(ceil_div(self.n, run), self.machine.units * _CHECKS_PER_UNIT)
        self._call(kernel, sweep | {"run": run, "groups": groups, "levels": self.query.k.bit_length() - 1})
        if kernel.listed != self.exact:
            self._pass_on_flagged()

    def _pass_on_flagged(self) -> None:
        """The next sweep takes the points that the last kernel has flagged, and its check fills the other list."""
        arrays, self.sizes["only_flagged"] = self.arrays, 1
        arrays.pop("failures", None)  # a kernel that lacks an array reads zeros
        flags = arrays["new_flags"]
        arrays |= {"new_flags": arrays["last_flags"], "flags": flags, "last_flags": flags}
        arrays["flag_count"] = arrays.pop("new_count")
        if self.later_counts:
            arrays["new_count"] = self.later_counts.pop()
