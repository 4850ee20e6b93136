"""Plan a search for the nearest centres on a GPU: a chain of filters, each with its check, and the exact sweep."""

from __future__ import annotations

from math import gcd

import numpy as np

from argred.inputs.host import even_step
from argred.inputs.views import View
from argred.operations import searches
from argred.operations.base import INDEX
from argred.operations.gpu_ways import EXACT_TILE, Chooser, Way
from argred.operations.searches import Query
from argred.runtime.plans import Planner
from argred.schedules.arithmetic import bits_for, ceil_div, clamp
from argred.schedules.neighbours.base import count_parts
from argred.schedules.neighbours.check import Prepare
from argred.schedules.neighbours.forms import SMALL_ERROR, Differences, Exact, Filter, Squares
from argred.schedules.neighbours.gpu import Collect, ExactSweep, FindLeaders
from argred.schedules.neighbours.gpu_base import QUAD, Answer, GpuKernel, QuadLayout, error_argument, with_places
from argred.schedules.neighbours.gpu_check import CountTwins, MergeHeaps, Settle, TeamCheck, Thresholds, team_size
from argred.schedules.neighbours.gpu_held import HELD, PLACES, HeldPoints
from argred.schedules.neighbours.gpu_pack import AT_ONCE, SIXTEEN, STEP_WORDS, WARP, WORD, PackCenters, PackPoints
from argred.schedules.neighbours.gpu_recheck import RANKERS, MergeLists, Recheck, recheck_size
from argred.schedules.neighbours.gpu_scan import ScanCenters
from argred.schedules.neighbours.gpu_tiles import GroupShape
from argred.schedules.table import Machine

_FLOAT32, _INT32 = np.dtype(np.float32), np.dtype(np.int32)

_PREPARERS = 512  # the work-items that find the origin
_TWIN_POINTS = 4  # flagged ones for each centre, that are worth a look for equal centres
_SECTOR_BITS = 3  # a sample of blocks takes whole sectors of memory
_SLAB_BYTES, _MOST_PACKERS = 48 << 20, 256  # of packed centres, and the work-items for sixteen rows
_MOST_CLASSES, _MOST_SAMPLE_PARTS, _MOST_MERGED = 128, 512, 2048  # for one point
_MOST_SCANNED, _HIGHS = 1 << 19, 2048  # the classes of all points in a scan, and the highs of one
_CLASS_BYTES, _SPARE_BINS = 32, 16  # that are set aside for such a class, and the bins for ranking the highs
_DOUBTFUL_READS = 2  # of all centres, in the exact form, take as long as a second scan
# For each unit
_SCAN_JOBS, _STREAM_JOBS, _MERGE_JOBS = 12, 6, 4  # whole rounds of the 2 to 4 groups that fit, or of 2 or 3
_RECHECK_JOBS = 2, 8  # a second check may have all centres to do, for only one of the points
_LEADER_JOBS, _COLLECT_JOBS, _EXACT_JOBS = 4, 16, 4
_GROUPS, _IDLE_GROUPS, _WORKERS, _PACKED_ITEMS, _SETTLED = 256, 8, 512, 256, 256


def rows_of(view: View, d: int, machine: Machine) -> QuadLayout:
    """Only NVIDIA's compilers gain from aligned loads, and only its buffers are known to be aligned."""
    operand, is_whole = searches.operand_of(view), d % QUAD == 0
    steps = gcd(view.start, view.strides[0] if view.shape[0] > 1 else 0)
    is_even = "CUDA" in machine.name and 2 <= operand.dtype.itemsize <= 4 and not steps % QUAD
    in_eights = is_even and operand.dtype.itemsize == 2 and not gcd(steps, d) % (2 * QUAD)
    return QuadLayout(operand, is_whole, is_even and is_whole, in_eights)


def plan_on_gpu(planner: Planner, query: Query, inputs: list[View], index: View, value: View | None) -> None:
    """Fill *index* and perhaps *value*, for so many points at a time that their lists fit into the scratch memory."""
    n, mark = inputs[0].shape[0], planner.mark()
    whole = GpuSearch(planner, query, inputs, index, value)
    rows = even_step(n, whole.most_bytes / whole.point_bytes())
    ways = whole.ways()
    for first in range(0, n, rows):
        planner.recycle(mark)
        part = query if query.own_offset is None else query._replace(own_offset=query.own_offset + first)
        some, *results = (x.part(0, first, rows) for x in (inputs[0], index, value or index))
        GpuSearch(planner, part, [some, inputs[1]], results[0], value and results[1]).plan(ways)


class GpuSearch(Chooser):
    """The kernels that fill *index* and perhaps *value*, which have a row for each point."""

    def __init__(self, planner: Planner, query: Query, inputs: list[View], index: View, value: View | None) -> None:
        super().__init__(planner.machine, query, inputs, planner.max_bytes)
        self.planner, (points, centers), machine = planner, inputs, planner.machine
        self.rows = rows_of(points, self.d, machine), rows_of(centers, self.d, machine)
        value_or_none = value or View(None, _FLOAT32, index.shape, (0, 0))
        exact = Exact(self.metric, query.key_dtype)
        self.answer = Answer(exact, query.order, query.metric == "euclidean", value_or_none.dtype)
        self.arrays = {"points": points, "centers": centers, "index": index, "value": value_or_none}
        self.sizes = {"n": self.n, "m": query.m, "d": self.d, "k": query.k, "needed": self.needed, "only_flagged": 0}
        self.sizes["own_offset"] = searches.NO_OWN if query.own_offset is None else query.own_offset
        self.sizes |= {"wants_value": int(value is not None), "workers": machine.units * _WORKERS}
        self.sizes |= {"has_spares": 0, "trial": 0}

    def plan(self, ways: list[Way]) -> None:
        if ways and ways[0].is_scan:
            self._plan_scans(ways)
            return
        if ways:
            self._prepare(ways)
            if ways[0].shape and ways[0].shape.on_tensor_cores:
                self._pack_points(ways[0].form, ways[0].shape)
        for way in ways:
            if way is not ways[0] and self.n >= _TWIN_POINTS * self.query.m:
                self._count_twins()
            mark = self.planner.mark()
            if way.shape is None:
                self._hold(way)
            elif way.skip_bits is None:
                self._check_leaders(way, self._lead(way, way.shape))
            else:
                self._collect(way, way.shape)
            self.planner.recycle(mark)
            arrays, self.sizes["only_flagged"] = self.arrays, 1
            arrays |= {"flags": arrays["new_flags"], "flag_count": arrays["new_count"]}
            arrays |= {"new_flags": arrays["last_flags"], "new_count": arrays["last_count"]}
        self._sweep_exactly()

    def _scratch(self, **arrays: tuple[int, np.dtype]) -> None:
        for name, (size, dtype) in arrays.items():
            self.arrays[name] = self.planner.scratch((size,), dtype, "the lists of the nearest centres")

    def _call(self, kernel: GpuKernel | Prepare, sizes: dict[str, int], groups: int) -> None:
        may_be_idle = self.sizes["only_flagged"] or (isinstance(kernel, TeamCheck) and sizes.get("only_open"))
        is_streamed = isinstance(kernel, Collect) and kernel.shape.is_streamed
        has_group_per_job = is_streamed or isinstance(kernel, ScanCenters | Recheck | MergeLists)
        if not has_group_per_job:
            groups = min(groups, self.machine.units * (_IDLE_GROUPS if may_be_idle else _GROUPS))
        self.planner.call(kernel, self.sizes | sizes | {"groups": groups}, dict(self.arrays))

    def _prepare(self, ways: list[Way]) -> None:
        self._scratch(origin=(self.d, self.holding_dtype), new_count=(1, _INT32), last_count=(1, _INT32))
        self._scratch(norms=(self.n if ways[-1].shape else 1, _FLOAT32), open_count=(1, _INT32))
        self._scratch(new_flags=(self.n, _INT32), last_flags=(self.n if ways[1:] else 1, _INT32))
        (xs, cs), form = self.rows, ways[0].form
        size = min(_PREPARERS, self.machine.max_group_size)
        kernel = Prepare(xs.operand, cs.operand, size, amid_centers=form.metric == "dot")
        self._call(kernel, {"wanted": self.d * form.moves_centers}, 1)

    def _count_twins(self) -> None:
        m, self.sizes["has_spares"] = self.query.m, 1
        self._scratch(is_spare=(m, np.dtype(np.int8)))
        kernel = CountTwins(*self.rows, self.group_size, self.query.order.last_tie)
        least = max(_TWIN_POINTS * m, searches._SMALL_SEARCH // (_TWIN_POINTS * self.d))
        self._call(kernel, {"least_flagged": least}, ceil_div(m, self.group_size))

    def _cut(
        self, shape: GroupShape, jobs: int, least: int, most: int, slot_bytes: int, tiles: int = 0
    ) -> tuple[dict[str, int], int, int]:
        """The sizes that cut a sweep into jobs, and the most jobs and lists that they lead to."""
        n, batches, batch = self.n, ceil_div(self.n, shape.points), min(self.n, shape.points)
        jobs = int(clamp(self.most_bytes // (batch * slot_bytes), 1, self.machine.units * jobs))
        most = max(most, least)
        parts = max(count_parts(batches, jobs, most), least)
        if shape.is_packed:
            parts = least = most = self._filling_parts(shape, least, max(parts, least), tiles)
        n_jobs, slots = batches * parts, n * parts
        if self.sizes["only_flagged"]:  # the fewer the points, the more parts
            n_jobs, slots = max(min(jobs, batches * most), n_jobs), max(min(n * most, jobs * batch), slots)
        return {"batch": shape.points, "jobs": jobs, "least_parts": least, "most_parts": most}, n_jobs, slots

    def _filling_parts(self, shape: GroupShape, least: int, most: int, tiles: int) -> int:
        """Few of these groups fit on the device at once, so a last round of them should not leave it idle."""
        batches = ceil_div(self.n, shape.points)
        at_once = self.machine.units * _PACKED_ITEMS // shape.group_size
        fitting = self.arrays["numbers"].shape[0] // (2 * shape.length)
        choices = range(least, max(min(most, fitting), least) + 1)
        return min(choices, key=lambda parts: ceil_div(batches * parts, at_once) * (2 * ceil_div(tiles, parts) + 1))

    def _packers(self) -> int:
        """The size of a group that holds sixteen rows, or as much of them as it can."""
        return min(WARP * ceil_div(self.sizes["steps"], AT_ONCE), _MOST_PACKERS, self.machine.max_group_size)

    def _pack_points(self, form: Filter, shape: GroupShape) -> None:
        rows, steps = ceil_div(self.n, shape.points) * shape.points, self._steps(shape)
        self.sizes["steps"], words = steps, steps * STEP_WORDS
        self.sizes["joined_bits"] = shape.joined_bits
        self._scratch(packed_points=(rows * words, WORD))
        sizes = {"packed_rows": rows, "tile_rows": shape.points}
        self._call(PackPoints(*self.rows, self._packers(), form), sizes, rows // SIXTEEN)
        if shape.is_packed:
            fitting = int(min(_SLAB_BYTES, self.most_bytes)) // (shape.length * words * WORD.itemsize)
            rows = shape.length * max(min(fitting, 2 * ceil_div(self.query.m, shape.length)), self._least_parts(shape))
            self._scratch(packed_centers=(rows * words, WORD), numbers=(2 * rows, _FLOAT32))

    def _sweep(self, kernel: FindLeaders | Collect, sizes: dict[str, int], jobs: int) -> None:
        """Packed centres go through in slabs that stay in the cache."""
        shape = kernel.shape
        if not shape.is_packed:
            self._call(kernel, sizes, jobs)
            return
        parts = sizes["least_parts"]
        runs = ceil_div(self.query.m, parts << sizes["run_bits"] + sizes["skip_bits"])
        tiles, rows = ceil_div(runs << sizes["run_bits"], shape.length), parts * shape.length
        step = even_step(tiles, self.arrays["numbers"].shape[0] // (2 * rows))
        pack = PackCenters(*self.rows, self._packers(), kernel.form, self.query.order)
        for first in range(0, tiles, step):
            count = min(step, tiles - first)
            slab = {"first_tile": first, "slab_tiles": count, "packed_rows": count * rows, "tile_rows": shape.length}
            self._call(pack, sizes | slab, count * rows // SIXTEEN)
            self._call(kernel, sizes | slab, jobs)

    def _hold(self, way: Way) -> None:
        assert isinstance(way.form, Differences | Squares)
        kernel = HeldPoints(*self.rows, self.group_size, self.d, way.form, self.answer)
        self._call(kernel, error_argument(with_places(way.error, PLACES)), ceil_div(self.n, HELD * self.group_size))

    def _lead(self, way: Way, shape: GroupShape) -> dict[str, int]:
        """Find the leaders of all centres, or of a sample. Returns the sizes by which another kernel reads them."""
        is_sample, skip_bits = way.skip_bits is not None, way.skip_bits or 0
        m, error = self.query.m >> skip_bits, with_places(way.error, shape.columns)
        most = _MOST_SAMPLE_PARTS if is_sample else min(_MOST_CLASSES, self.capacity) // shape.across
        least, most = self._least_parts(shape), min(ceil_div(m, shape.length), most)
        sizes, jobs, slots = self._cut(shape, _LEADER_JOBS, least, most, 12 * shape.across, ceil_div(m, shape.length))
        entries, run_bits = slots * shape.across, 0 if self.rows[1].operand.unit else _SECTOR_BITS
        sizes |= {"classes": shape.across, "run_bits": run_bits, "skip_bits": skip_bits}
        kernel = FindLeaders(*self.rows, shape.group_size, shape, way.form, self.query.order)
        self._scratch(scores=(entries, _FLOAT32), indices=(entries, _INT32), bounds=(entries, _FLOAT32))
        self._sweep(kernel, sizes | error_argument(-error if is_sample else error), jobs)
        return sizes | error_argument(error) | {"room": entries // self.n}

    def _collect(self, way: Way, shape: GroupShape) -> None:
        n, form, room = self.n, way.form, way.room
        self._scratch(thresholds=(n, _FLOAT32), counts=(n, _INT32))
        mark, sizes = self.planner.mark(), self._lead(way, shape)
        # An odd number, or the same class of each part would fall into a few bins.
        spare = clamp(self.sizes["workers"] // n, WARP, self.group_size)
        bins = min(max(4 * self.needed, spare), 2 * self.capacity) - 1
        kernel = Thresholds(*self.rows, self.group_size, form, 2 * self.capacity)
        self._call(kernel, sizes | {"bins": bins}, self._teams(min(bins, 2 * sizes["room"]), kernel.capacity))
        self.planner.recycle(mark)
        self._scratch(scores=(n * room, _FLOAT32), indices=(n * room, _INT32))
        tiles = ceil_div(self.query.m, shape.length)
        sizes, jobs, _ = self._cut(shape, _COLLECT_JOBS, tiles if shape.is_streamed else 1, tiles, 1, tiles)
        sizes |= {"room": room, "run_bits": bits_for(shape.length), "skip_bits": 0, **error_argument(way.error)}
        self._sweep(Collect(*self.rows, shape.group_size, shape, form, self.query.order), sizes, jobs)
        self._check(form, sizes, has_leaders=False)

    def _teams(self, entries: int, capacity: int) -> int:
        """The groups for a kernel in which each point has a team, and so many *entries*."""
        size = self.group_size
        team = team_size(size, self.n, ceil_div(entries, capacity // size), self.sizes["workers"])
        return ceil_div(self.n * team, size)

    def _check_leaders(self, way: Way, sizes: dict[str, int]) -> None:
        """For many points, it pays to settle those first that need no exact form."""
        is_bounded = self.metric != "dot" and 2 * way.error < SMALL_ERROR
        is_many = self.n >= _SETTLED * self.machine.units and not self.sizes["only_flagged"]
        sizes = sizes | {"only_open": int(is_bounded and is_many and not self.sizes["wants_value"])}
        if sizes["only_open"]:
            self._scratch(open=(self.n, _INT32))
            kernel = Settle(*self.rows, self.group_size, way.form, self.answer)
            self._call(kernel, sizes, ceil_div(self.n, self.group_size))
        self._check(way.form, sizes, has_leaders=True)

    def _check(self, listed: Filter, sizes: dict[str, int], *, has_leaders: bool) -> None:
        kernel = TeamCheck(*self.rows, self.group_size, listed, self.answer, has_leaders, self.capacity)
        self._call(kernel, sizes, self._teams(sizes["room"], self.capacity))

    def _plan_scans(self, ways: list[Way]) -> None:
        n, k, (form, _, shape, *_) = self.n, self.query.k, ways[0]
        if form.moves_centers:
            self._prepare(ways)
        else:
            self._scratch(norms=(n, _FLOAT32))
        if shape and shape.on_tensor_cores:
            self._pack_points(form, shape)
        cuts = [self._cut_scan(way, jobs) for way, jobs in zip(ways, _RECHECK_JOBS, strict=False)]
        self.sizes["room"] = room = k * max(cut["shares"] for cut in cuts)
        self._scratch(keys=(n * room, self.query.key_dtype), winners=(n * room, _INT32))
        self._scratch(counts=(n, _INT32), given_up=(1, _INT32))
        for way, cut in zip(ways, cuts, strict=True):
            mark = self.planner.mark()
            self._scan(way, cut, is_second=way is not ways[0], is_last=way is ways[-1])
            self.planner.recycle(mark)
        groups = min(ceil_div(room * RANKERS, self.group_size), ceil_div(self.machine.units * _MERGE_JOBS, n))
        self._call(MergeLists(*self.rows, self.group_size, self.answer), {}, n * groups)

    def _cut_scan(self, way: Way, jobs: int) -> dict[str, int]:
        """The sizes that cut the centres into parts for the scan, and their classes into shares for the check."""
        assert way.shape is not None
        n, across, tiles, units = self.n, way.shape.across, ceil_div(self.query.m, way.shape.length), self.machine.units
        fitting = int(min(self.most_bytes // _CLASS_BYTES, _MOST_SCANNED)) // (n * across)
        most = units * (_STREAM_JOBS if way.shape.on_tensor_cores and way.shape.quads >= QUAD else _SCAN_JOBS)
        parts = ceil_div(tiles, ceil_div(tiles, clamp(fitting, 1, most)))
        share = clamp(ceil_div(parts * across, max(units * jobs // n, 1)), self.query.k, self.scan_capacity)
        sizes = {"most_parts": parts, "n_highs": clamp(_HIGHS // parts, 1, across), "n_shared": share}
        return sizes | {"shares": ceil_div(parts * across, share)}

    def _scan(self, way: Way, sizes: dict[str, int], *, is_second: bool, is_last: bool) -> None:
        assert way.shape is not None
        n, m, shape, parts, capacity = self.n, self.query.m, way.shape, sizes["most_parts"], self.scan_capacity
        size, classes = recheck_size(self.machine, capacity), n * parts * shape.across
        self._scratch(scores=(classes, _FLOAT32), indices=(classes, _INT32), bounds=(classes, _FLOAT32))
        self._scratch(highs=(n * parts * sizes["n_highs"], _FLOAT32))
        sizes = sizes | error_argument(with_places(way.error, shape.columns))
        bins = min(3 * self.needed + _SPARE_BINS, 3 * self.needed // 2 + 2 * _SPARE_BINS, capacity // 2 - 1)
        sizes["bins"] = bins | 1
        sizes["readable"] = self.readable_rows(shape.teams.width) if shape.teams and shape.teams.is_shifted else m
        sizes["most_doubtful"] = 2**62 if is_last else int(_DOUBTFUL_READS * (m / (n * sizes["shares"]) + size))
        scan = ScanCenters(*self.rows, shape.group_size, shape, way.form, self.query.order, is_second)
        self._call(scan, sizes, parts * ceil_div(n, shape.points))
        check = Recheck(*self.rows, size, shape, way.form, self.answer, capacity, is_second)
        self._call(check, sizes, n * sizes["shares"])

    def _sweep_exactly(self) -> None:
        exact, kept = self.answer.exact, self.needed
        shape = self._fitted(EXACT_TILE, exact.dtype, has_keys=True)
        most = min(self.query.m // max(2 * shape.length, 4 * kept), _MOST_MERGED // kept)
        sizes, jobs, slots = self._cut(shape, _EXACT_JOBS, 1, most, 16 * kept)
        sizes |= {"kept": kept, "pitch": kept, "levels": kept.bit_length() - 1}
        self._scratch(scores=(slots * kept, exact.dtype), indices=(slots * kept, INDEX))
        self._call(ExactSweep(*self.rows, shape.group_size, shape, exact, self.query.order), sizes, jobs)
        self._call(MergeHeaps(*self.rows, self.group_size, self.answer), sizes, ceil_div(slots * kept, self.group_size))
