"""Scans and windows down the columns of a wide matrix on a CPU, where one load gives an element of several rows."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from argred.dtypes import element_type
from argred.ir.expressions import Converted, Expr, choose, less, maximum, minimum
from argred.ordering import Candidate
from argred.schedules.arithmetic import ceil_div, clamp, product, quotient
from argred.schedules.family.base import RowKernel, RowWriter
from argred.schedules.family.scans import best_of_earlier_parts
from argred.schedules.margins import prefetch
from argred.schedules.operand import Axis, Tile
from argred.schedules.teams import Team
from argred.schedules.tracker import Tracker, widened
from argred.schedules.writer import ROLLED

_MOST_ROWS = 1024  # in a tile
_TAILS = 1 << 15  # the entries of a tile's scans backwards, which stay in the second cache
_AHEAD = 8  # offsets. The CPU's own prefetching starts anew in each

_Arrays = tuple[Expr, Expr]  # of values and of positions


@dataclass(frozen=True)
class _AbreastKernel(RowKernel):
    """The last of the rows' axes has the stride 1 in all arrays, and fills a vector. A job is a part of a tile."""

    @property
    def width(self) -> int:
        return self.config.tuning.lanes

    def _plan_tiles(self, row_shape: tuple[int, ...], most: int) -> dict[str, int]:
        """Tiles of up to *most* rows. The last one also takes the rows that fill no vector."""
        vectors = row_shape[-1] // self.width
        per_outer = ceil_div(vectors, max(most // self.width - 1, 1))
        size = ceil_div(vectors, per_outer)
        per_outer = ceil_div(vectors, size)
        return {"tile_size": size * self.width, "per_outer": per_outer, "tiles": product(*row_shape[:-1], per_outer)}

    def _plan_jobs(self, tiles: int, parts: int, elements: int, units: int) -> dict[str, int]:
        tuning = self.config.tuning
        groups = clamp(16 * elements // tuning.group_bytes, 1, min(tiles * parts, units * tuning.groups_per_unit))
        return {"parts": parts, "groups": groups}

    @contextmanager
    def _each_job(self, w: RowWriter) -> Iterator[tuple[_RowsInLanes, Expr]]:
        """A loop over the jobs. It also yields the number of the part."""
        parts = w.scalar("parts")
        with (
            w.grid_in_waves() as (group, _),
            w.my_block("job", w.scalar("tiles") * parts, group, w.scalar("groups")) as job,
        ):
            tile = w.size("tile", quotient(job, parts))
            yield _RowsInLanes(w, tile, self.width), w.size("part", job - tile * parts)


class _RowsInLanes:
    """Some neighbouring rows, and a tracker for one vector of them."""

    def __init__(self, w: RowWriter, number: Expr, width: int) -> None:
        (*outer, inner), per_outer, size = w.ranges, w.scalar("per_outer"), w.scalar("tile_size")
        before = w.size("outer", quotient(number, per_outer)) if outer else 0
        own = w.size("own", number - product(before, per_outer))
        self.w, self.iname, self.at, self.first = w, inner.iname, w.point(outer, before, {}), w.size("low", own * size)
        self.count = w.size("tile_rows", choose(less(own, per_outer - 1), size, inner.length - self.first))
        self.first_number = w.size("first_row", product(before, inner.length) + self.first)
        self.tracker = Tracker(w, w.problem, widened(element_type(w.problem.dtypes.value).lane), (), width)

    @contextmanager
    def each_vector(self) -> Iterator[Expr]:
        """A loop over the numbers of the vectors' first rows. The last moves back, and meets some elements twice."""
        w, width = self.w, self.tracker.width
        with w.loop("v", ceil_div(self.count, width), ROLLED) as v:
            yield w.size("r", minimum(v * width, self.count - width))

    def offer_elements(self, r: Expr, position: Expr, ahead: int = 0) -> None:
        w, tracker, along = self.w, self.tracker, self.w.problem.along.iname
        if ahead:
            place = {along: w.size("ahead", position + ahead), self.iname: self.first + r}
            prefetch(w, w.problem, self.at | place, self.iname, tracker.width)
        axes = [Axis(along, 1, lambda _: position), Axis(self.iname, 1, lambda _: self.first + r, tracker.width)]
        values, flags = Tile(w, w.problem, self.at, axes).evaluate(tracker.dtype, tracker.ticket_dtype, as_vectors=True)
        tracker.update((), values, flags, (0, 0), position)

    def store(self, r: Expr, place: Expr) -> None:
        """Store what the tracker holds, as the results at this *place* of each row."""
        w, tracker = self.w, self.tracker
        row, place = w.size("row", self.first + r), w.size("place", place)

        def result(lane: Expr) -> tuple[dict[str, Expr], Candidate]:
            value = Converted(w.problem.dtypes.value, tracker.values[lane])
            return self.at | {self.iname: row + lane}, Candidate((value,), (tracker.tickets[lane],), True)

        w.store_lanes(tracker.width, place, result)


@dataclass(frozen=True)
class ScanAbreast(_AbreastKernel):
    """Stores the running best. ``part_bests`` has the place of the best in each part but the last."""

    def plan(self, row_shape: tuple[int, ...], length: int, units: int) -> dict[str, int]:
        """The scalar arguments, for a CPU with *units* cores."""
        tiles, elements = self._plan_tiles(row_shape, _MOST_ROWS), product(*row_shape, length)
        worthwhile = min(4 * elements // self.config.tuning.group_bytes, length // 64)
        parts = min(ceil_div(units, tiles["tiles"]), worthwhile) if tiles["tiles"] < units else 1
        part_length = ceil_div(length, max(parts, 1))
        jobs = self._plan_jobs(tiles["tiles"], ceil_div(length, part_length), elements, units)
        return {**tiles, **jobs, "part_length": part_length}

    def write(self, w: RowWriter) -> None:
        with self._each_job(w) as (tile, part):
            tracker, part_length = tile.tracker, w.scalar("part_length")
            bests, first = tracker.plain_arrays(_MOST_ROWS + self.width), w.size("first", part * part_length)
            with w.loop("r", tile.count, ROLLED) as r:
                best = best_of_earlier_parts(w, Team.whole_group(w, 1, 0), w.size("row", tile.first_number + r), part)
                position = best.indices[0] if w.problem.may_skip else maximum(best.indices[0], 0)
                w.assign_all([array[r] for array in bests], (best.value, position))
            with w.loop("offset", minimum(part_length, w.length - first), ROLLED) as offset, tile.each_vector() as r:
                tracker.copy_in(bests, r)
                tile.offer_elements(r, first + offset, _AHEAD)
                tracker.copy_out((), bests, r)
                tile.store(r, first + offset)


@dataclass(frozen=True)
class WindowsAbreast(_AbreastKernel):
    """Stores the best of ``count`` windows, by the two scans of ``windows.py``. A block is as long as a window."""

    @property
    def longest_window(self) -> int:
        return _TAILS // (2 * self.width)

    def plan(self, row_shape: tuple[int, ...], count: int, window: int, units: int) -> dict[str, int]:
        """The scalar arguments, for a CPU with *units* cores."""
        tiles, blocks = self._plan_tiles(row_shape, min(_TAILS // window, _MOST_ROWS)), ceil_div(count, window)
        strip = ceil_div(blocks, ceil_div(4 * units, tiles["tiles"]))
        elements = product(*row_shape, count + window - 1)
        jobs = self._plan_jobs(tiles["tiles"], ceil_div(blocks, strip), elements, units)
        return {**tiles, **jobs, "count": count, "window": window, "blocks": blocks, "strip": strip}

    def write(self, w: RowWriter) -> None:
        window, strip = w.scalar("window"), w.scalar("strip")
        with self._each_job(w) as (tile, part):
            tails, heads = (tile.tracker.plain_arrays(size + self.width) for size in (_TAILS, _MOST_ROWS))
            with w.loop("turn", minimum(strip, w.scalar("blocks") - part * strip), ROLLED) as turn:
                first = w.size("first", (part * strip + turn) * window)
                self._scan_backwards(w, tile, first, tails)
                self._scan_forwards(w, tile, first, tails, heads)

    def _scan_backwards(self, w: RowWriter, tile: _RowsInLanes, first: Expr, tails: _Arrays) -> None:
        """Fill *tails* with the best from each offset of the block to its end."""
        tracker, window = tile.tracker, w.scalar("window")
        with w.loop("back", window, ROLLED) as back, tile.each_vector() as r:
            offset = w.size("offset", window - 1 - back)
            tracker.reset((), w.let("own", first + offset, tracker.ticket_dtype))
            tile.offer_elements(r, first + offset)
            with w.when(less(0, back), "has_later"):
                tracker.take_in(tails, w.size("later", (offset + 1) * tile.count + r))
            tracker.copy_out((), tails, w.size("entry", offset * tile.count + r))

    def _scan_forwards(self, w: RowWriter, tile: _RowsInLanes, first: Expr, tails: _Arrays, heads: _Arrays) -> None:
        """Store the windows that start in the block. Their heads start with its last element."""
        tracker, head = tile.tracker, w.size("head", first + w.scalar("window") - 1)
        with tile.each_vector() as r:
            tracker.reset((), w.let("own", head, tracker.ticket_dtype))
            tracker.copy_out((), heads, r)
        count = minimum(w.scalar("window"), w.scalar("count") - first)
        with w.loop("offset", count, ROLLED) as offset, tile.each_vector() as r:
            tracker.copy_in(heads, r)
            tile.offer_elements(r, head + offset, _AHEAD)
            tracker.copy_out((), heads, r)
            tracker.copy_in(tails, w.size("entry", offset * tile.count + r))
            tracker.take_in(heads, r)
            tile.store(r, first + offset)
