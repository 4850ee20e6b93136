"""The best of each window that slides along a row, in a time that does not grow with the window.

The row is cut into blocks that are no longer than a window. A window that starts in a block consists of:

1. the rest of that block, whose best comes from a scan backwards,
2. a middle, which all windows of that block share,
3. a head of the block's length that ends where the last of those windows ends, whose best comes from a scan forwards.

A window that is short enough is one block, and has no middle. For the others, a plain reduction finds each block's
best, and :class:`Middles` joins runs of those. Short windows have simpler kernels, and those for a GPU
are in ``windows_gpu.py``.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from argred.ir.expressions import Expr, choose, less, minimum
from argred.ordering import Candidate
from argred.schedules.arithmetic import bits_for, ceil_div, clamp, quotient
from argred.schedules.family.base import RowKernel, RowWriter
from argred.schedules.tracker import Tracker, widened
from argred.schedules.writer import LANEWISE, ROLLED, Bindings, items
from argred.sites import declare

_STRIP = 1 << 12  # the windows of a row that a core takes at once, at least
_PIECE = 1 << 12  # elements, whose windows a core doubles in its first cache
_SHORT = 64  # elements. Shorter rows go side by side, to fill the vectors
_LEAST_BLOCK = 64  # on a CPU, however many rows go side by side


@dataclass(frozen=True)
class WindowKernel(RowKernel):
    """Each row has ``jobs`` pieces of work."""

    strided: bool  # do neighbours in memory belong to different rows?

    def row_and_job(self, w: RowWriter, number: Expr) -> tuple[Expr, Expr]:
        """Neighbouring numbers stand for neighbours in memory."""
        inner = w.size("rows", w.rows) if self.strided else w.scalar("jobs")
        high = w.size("high", quotient(number, inner))
        low = w.size("low", number - high * inner)
        return (low, high) if self.strided else (high, low)

    def _grid_for_jobs(self, rows: int, jobs: int, units: int) -> dict[str, int]:
        """The scalar arguments for :meth:`_each_job`."""
        config = self.config
        shares = clamp(64 * rows * jobs // config.tuning.group_bytes, 1, units * config.tuning.groups_per_unit)
        return {"jobs": jobs, "groups": ceil_div(rows * jobs, config.group_size) if config.is_gpu else shares}

    @contextmanager
    def _each_job(self, w: RowWriter) -> Iterator[tuple[Expr, Expr]]:
        """A loop with one work-item for each job. It yields the numbers of the row and of the job in that."""
        with w.grid("groups") as (group, item):
            total = w.size("total", w.rows * w.scalar("jobs"))
            if self.config.is_gpu:
                number = w.size("number", w.size("group", group) * self.config.group_size + item)
                with w.when(less(number, total), "has_job"):
                    yield self.row_and_job(w, number)
            else:
                with w.my_block("number", total, group, w.scalar("groups")) as number:
                    yield self.row_and_job(w, number)


@dataclass(frozen=True)
class ShortWindows(WindowKernel):
    """A core reads all of each window, for keys that fit into no vector."""

    def longest_window(self, inner: int) -> int:
        return self.config.tuning.short_row

    def plan(self, rows: int, count: int, window: int, units: int) -> dict[str, int]:
        """The scalar arguments, for *count* windows in each row."""
        return {**self._grid_for_jobs(rows, count, units), "window": window}

    def write(self, w: RowWriter) -> None:
        with self._each_job(w) as (row, job):
            at, first, best = w.row(row), w.position("first", job), w.problem.start(w)
            with w.loop("offset", w.scalar("window", np.int32), "unr_hint.4") as offset:
                w.problem.keep_better(w, best, w.read(at, first + offset), ascending=True)
            w.store(at, first, best)


@dataclass(frozen=True)
class DoubledWindows(WindowKernel):
    """A core copies a piece of some rows, and doubles the windows' length there, in vectors and without a branch.

    A job is ``stride`` windows in each of ``abreast`` rows. Their elements lie offset by offset.
    """

    def longest_window(self, inner: int) -> int:
        """The most for which the pieces overlap little, if *inner* rows are neighbours in memory."""
        return _PIECE // (4 * min(inner, self.config.tuning.lanes))

    def plan(self, rows: int, count: int, window: int, units: int) -> dict[str, int]:
        """The scalar arguments, for *count* windows in each row."""
        tuning, length = self.config.tuning, count + window - 1
        most = min(_PIECE // min(4 * window, length), tuning.tile_rows, rows)
        abreast = most if self.strided or length < _SHORT else 1
        stride = _PIECE // abreast - window + 1
        tiles, jobs = ceil_div(rows, abreast), ceil_div(count, stride)
        groups = clamp(16 * rows * count // tuning.group_bytes, 1, min(tiles * jobs, units * tuning.groups_per_unit))
        sizes = {"count": count, "window": window, "doublings": bits_for(window), "abreast": abreast, "stride": stride}
        return {**sizes, "jobs": jobs, "shares": tiles * jobs, "groups": groups}

    def write(self, w: RowWriter) -> None:
        window, stride, abreast, width = (
            w.scalar("window"),
            w.scalar("stride"),
            w.scalar("abreast"),
            w.config.tuning.lanes,
        )
        tracker = Tracker(w, w.problem, widened(w.problem.dtypes.value), (), width)
        arrays = values, offsets = tracker.plain_arrays(_PIECE + width)
        with (
            w.grid("groups") as (group, _),
            w.my_block("share", w.scalar("shares"), group, w.scalar("groups")) as share,
        ):
            tile = w.size("tile", quotient(share, w.scalar("jobs")))
            first = w.size("first", (share - tile * w.scalar("jobs")) * stride)
            count = w.size("windows", minimum(stride, w.scalar("count") - first))
            rows = _RowsAbreast(w, w.size("first_row", tile * abreast), abreast, self.config.tuning.tile_rows)
            with rows.each(count + window - 1, by_offset=self.strided) as (at, offset, place):
                new = w.read(at, first + offset)
                w.assign_all((values[place], offsets[place]), (new.value, choose(new.found, offset, -1)))
            size, run = w.size("size", (count + window - 1) * rows.count), w.let("run", 1, np.int64)
            with w.lanes(width, LANEWISE) as (lane,):  # the last vector reaches past the end
                w.assign_all((values[size + lane], offsets[size + lane]), (0, 0))
            with w.loop("doubling", w.scalar("doublings"), ROLLED):
                step = w.size("step", minimum(run, window - run))
                w.assign(run, run + step)
                _join_runs(w, tracker, arrays, size - (run - 1) * rows.count, w.size("shift", step * rows.count))
            with rows.each(count, by_offset=self.strided) as (at, offset, place):
                position = choose(tracker.holds(offsets[place]), first + offsets[place], -1)
                w.store(at, first + offset, Candidate((values[place],), (w.size("position", position),), True))


class _RowsAbreast:
    """Up to *wanted* rows from the one with the number *first* on, which a core takes side by side."""

    def __init__(self, w: RowWriter, first: Expr, wanted: Expr, most: int) -> None:
        self.w, self.count = w, w.size("tile_rows", minimum(wanted, w.rows - first)) if most > 1 else 1
        self.inames = {span.iname: w.temporary(f"{span.iname}_of", np.int64, (most,)) for span in w.ranges}
        with w.loop("r", self.count) as r:
            w.assign_all([array[r] for array in self.inames.values()], map(w.row(first + r).get, self.inames))

    def at(self, r: Expr) -> Bindings:
        return {iname: self.w.let(iname, array[r], np.int64) for iname, array in self.inames.items()}

    @contextmanager
    def each(self, length: Expr, *, by_offset: bool) -> Iterator[tuple[Bindings, Expr, Expr]]:
        """A loop over *length* offsets of each row. It yields the row, the offset, and their place in a piece."""
        w = self.w
        if by_offset:
            with w.loop("offset", length) as offset, w.loop("r", self.count) as r:
                yield self.at(r), offset, w.size("place", offset * self.count + r)
        else:
            with w.loop("r", self.count) as r:
                at = self.at(r)
                with w.loop("offset", length) as offset:
                    yield at, offset, w.size("place", offset * self.count + r)


def _join_runs(w: RowWriter, tracker: Tracker, arrays: tuple[Expr, Expr], count: Expr, shift: Expr) -> None:
    """Let each of the first *count* entries take in the one that lies *shift* behind it."""
    with w.loop("v", ceil_div(count, tracker.width), ROLLED) as v:
        first = w.size("first", v * tracker.width)
        tracker.copy_in(arrays, first)
        tracker.take_in(arrays, first + shift)
        tracker.copy_out((), arrays, first)


@dataclass(frozen=True)
class Middles(WindowKernel):
    """Lists in ``wider`` the position of the best in each run of ``run`` blocks, given ``listed`` for shorter runs.

    Those are ``shorter`` blocks long, and the entry for block ``k`` counts from the position ``k * origin_step``. The
    ``rest`` elements behind a run belong to it. The lists leave out a row's first block.
    """

    def plan(self, rows: int, jobs: int, units: int) -> dict[str, int]:
        """The scalar arguments for a list of *jobs* entries in each row."""
        return self._grid_for_jobs(rows, jobs, units)

    def write(self, w: RowWriter) -> None:
        run, block = w.scalar("run"), w.scalar("block")
        with self._each_job(w) as (row, job):
            at, best = w.row(row), w.problem.start(w)
            with w.loop("step", ceil_div(run, w.scalar("shorter")), ROLLED) as step:
                keep_listed(w, best, at, row, job, step)
            behind = w.position("behind", (job + 1 + run) * block)
            with w.loop("offset", w.scalar("rest"), ROLLED) as offset:
                w.problem.keep_better(w, best, w.read(at, behind + offset), ascending=True)
            w.assign(w.element("wider", np.int64, row, job), best.indices[0])


def keep_listed(w: RowWriter, best: Candidate, at: Bindings, row: Expr, job: Expr, step: Expr) -> None:
    """Let *best* take in one of the shorter runs that make up a job's, with the arguments of :class:`Middles`."""
    run, shorter = w.scalar("run"), w.scalar("shorter")
    entry = w.size("entry", job + minimum(step * shorter, run - shorter))
    position = w.size("listed_position", w.element("listed", np.int64, row, entry))
    with w.when(w.is_position(position), "is_listed"):
        position = w.position("position", position + (entry + 1) * w.scalar("origin_step"))
        w.problem.keep_better(w, best, w.read(at, position))


@dataclass(frozen=True)
class Windows(WindowKernel):
    """Stores the best of ``count`` windows on a CPU. A job is those that start in a block. See ``middles``."""

    @property
    def longest_block(self) -> int:
        """The tails of a tile of rows stay in the cache."""
        return max(min(self.config.tuning.worker_bytes, 1 << 18) // (8 * self._tile_rows), _LEAST_BLOCK)

    def plan(self, rows: int, count: int, window: int, block: int, units: int) -> dict[str, int]:
        """The scalar arguments, for *count* windows in each row."""
        tuning, jobs = self.config.tuning, ceil_div(count, block)
        sizes = {"count": count, "window": window, "block": block, "jobs": jobs}
        strip = ceil_div(_STRIP, block * min(rows, self._tile_rows))
        strips = ceil_div(jobs, strip)
        shares = ceil_div(rows, self._tile_rows) * strips
        groups = clamp(16 * rows * count // tuning.group_bytes, 1, min(shares, units * tuning.groups_per_unit))
        return {**sizes, "strip": strip, "strips": strips, "shares": shares, "groups": groups}

    @property
    def _tile_rows(self) -> int:
        return self.config.tuning.tile_rows if self.strided else 1

    def write(self, w: RowWriter) -> None:
        with (
            w.grid("groups") as (group, _),
            w.my_block("share", w.scalar("shares"), group, w.scalar("groups")) as share,
        ):
            self._scan_in_sequence(w, share)

    def _scan_in_sequence(self, w: RowWriter, share: Expr) -> None:
        """One work-item takes a strip of jobs, in a tile of neighbouring rows side by side."""
        problem, size, block, strip = w.problem, self._tile_rows, w.scalar("block"), w.scalar("strip")
        tile = w.size("tile", quotient(share, w.scalar("strips")))
        first_job, first_row = w.size("first_job", (share - tile * w.scalar("strips")) * strip), tile * size
        abreast = _RowsAbreast(w, first_row, size, size)
        rows = abreast.count
        tails = [w.shared_array("tail", dtype, size * self.longest_block) for dtype in w.entry_dtypes]
        bests = problem.start(w, (size,))

        @contextmanager
        def each_row() -> Iterator[tuple[Expr, Bindings, Candidate]]:
            with w.loop("r", rows) as r:
                yield r, abreast.at(r), items(bests, r)

        with w.loop("turn", minimum(strip, w.scalar("jobs") - first_job), ROLLED) as turn:
            first = w.position("first", (first_job + turn) * block)
            with each_row() as (_, _, best):
                problem.clear(w, best)
            with w.loop("back", block) as back, each_row() as (r, at, best):
                offset = w.position("offset", block - 1 - back)
                keep_with_earlier(w, best, w.read(at, first + offset))
                w.put_entry(tails, offset * rows + r, best)
            with each_row() as (r, at, best):
                w.assign_all(best.fields, _middle(w, at, first_row + r, first_job + turn).fields)
            head = w.position("head", first + w.scalar("window") - 1)
            with w.loop("offset", minimum(block, w.scalar("count") - first)) as offset, each_row() as (r, at, best):
                problem.keep_better(w, best, w.read(at, head + offset), ascending=True)
                w.store(at, first + offset, better_of(w, w.get_entry(tails, offset * rows + r), best))


def _middle(w: RowWriter, at: Bindings, row: Expr, job: Expr) -> Candidate:
    """The best of the middle of a job's windows, if they have one."""
    best = w.problem.start(w)
    with w.when(less(w.scalar("block"), w.scalar("window")), "has_middle"):
        position = w.position("position", w.element("middles", np.int64, row, job))
        with w.when(w.is_position(position), "is_listed"):
            w.problem.keep_better(w, best, w.read(at, position))
    return best


def better_of(w: RowWriter, earlier: Candidate, later: Candidate) -> Candidate:
    """The winner of two candidates, of which *later* has no smaller position."""
    best = declare(w, "better", w.problem.dtypes)
    w.assign_all(best.fields, earlier.fields)
    w.problem.keep_better(w, best, later, ascending=True)
    return best


def keep_with_earlier(w: RowWriter, best: Candidate, new: Candidate) -> None:
    """``best = new if new wins else best``, where *new* has no larger position."""
    w.assign_all(best.fields, better_of(w, new, best).fields)
