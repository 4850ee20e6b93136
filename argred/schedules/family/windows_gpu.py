"""Sliding windows on a GPU. A team takes a block of windows, and each of its workers a chunk of those.

The team *stages* in local memory the block's elements, and behind them those in which its last windows end. The
windows of a chunk consist of:

1. the rest of that chunk, whose best comes from a scan backwards in registers,
2. some whole chunks, whose best the team finds by doubling, and a few elements more,
3. a head of a chunk's length, whose best comes from a scan forwards.

A window that is longer than the block also has a middle, which is not staged, and which all of the block's share.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from argred.ir.expressions import Expr, choose, is_true, less, maximum, minimum, negate
from argred.ordering import Candidate
from argred.schedules.arithmetic import bits_for, ceil_div, product, shift_left
from argred.schedules.family.base import SPARE_BYTES, KernelConfig, RowSource, RowWriter
from argred.schedules.family.windows import WindowKernel, better_of, keep_listed, keep_with_earlier
from argred.schedules.table import Machine
from argred.schedules.teams import Team
from argred.schedules.writer import ROLLED
from argred.sites import declare

_FEW_LOADS = 3  # behind the block, for each worker. Windows that need no more get a kernel with less local memory
_BATCH = 8  # the elements of a middle that a worker reads at once
_BLOCKS_IN_WINDOW = 4  # the most, unless a team is as large as it can be
_READ_BLOCKS = 2  # a middle of up to so many blocks is read, and a longer one looked up


@dataclass(frozen=True)
class TeamWindows(WindowKernel):
    """Stores the best of ``count`` windows in each row. A job is a block of ``chunk << team_bits`` windows."""

    chunk: int  # odd, so that no two workers meet in a bank
    behind: int  # the elements that a worker stages behind the block
    is_direct: bool  # is each window short enough to go through all of it?
    has_middle: bool
    team_bits: int | None  # if it is compiled for one size of team

    @classmethod
    def suiting(
        cls, source: RowSource, config: KernelConfig, keys: tuple[np.dtype, ...], inner: int, count: int, window: int,
        rows: int, machine: Machine,
    ) -> tuple[TeamWindows, int]:  # fmt: skip
        """The kernel and its ``team_bits``, for *count* windows in rows of which *inner* are neighbours in memory."""
        config, longest = _fitted(config, keys, machine.local_bytes - SPARE_BYTES)
        tuning, chunk = config.tuning, max(min(config.tuning.unroll, longest), 1) - 1 | 1
        is_direct = window <= tuning.short_row
        if inner == 1 and count + window - 1 < 4 * chunk:  # so few workers would each read lines of their own
            chunk = max(chunk // 2, 1) - 1 | 1
        while chunk > window and not is_direct:
            chunk = chunk // 2 - 1 | 1

        def cost(bits: int) -> float:
            """Of a row. What a job takes in behind its block costs about half as much as what is in it."""
            block = chunk << bits
            return ceil_div(count, block) * (block + (window - 1) / 2)

        most = max(bits_for(config.group_size) - bits_for(min(inner, tuning.tile_rows)), 0)
        wanted = max(min(tuning.min_team, ceil_div(count + window - 1, chunk)), window // (_BLOCKS_IN_WINDOW * chunk))
        bits = min(range(most, min(bits_for(wanted), most) - 1, -1), key=cost)
        has_middle = window - 1 > chunk << bits
        is_large = rows * count >= tuning.group_bytes * machine.units  # else few kernels serve all sizes
        behind = min(_FEW_LOADS, chunk) if is_large and window - 1 <= _FEW_LOADS << bits else chunk
        sizes = chunk, behind, is_direct and not has_middle, has_middle, bits if is_large else None
        return cls(source, config, inner != 1, *sizes), bits

    def listed_blocks(self, window: int, bits: int) -> int:
        """How many blocks of a middle are to be looked up in ``listed``."""
        whole = (window - 1) // (self.chunk << bits) - 1
        return whole if whole >= _READ_BLOCKS else 0

    def plan(self, rows: int, count: int, window: int, bits: int) -> dict[str, int]:
        """The scalar arguments, but for those of :func:`keep_listed`."""
        block = self.chunk << bits
        jobs, reach = ceil_div(count, block), min(window - 1, block)
        chunks = max(reach // self.chunk - 1, 0)
        return {
            "count": count, "window": window, "jobs": jobs, "team_bits": bits, "reach": reach, "chunks": chunks,
            "loose": max(reach - (chunks + 1) * self.chunk, 0), "doublings": max(bits_for(chunks) - 1, 0),
            "rest": window - 1 - reach - self.listed_blocks(window, bits) * block,
            "groups": ceil_div(rows * jobs, self.config.group_size >> bits),
        }  # fmt: skip

    def write(self, w: RowWriter) -> None:
        with w.grid("groups") as (group, item):
            bits = w.scalar("team_bits", np.int32) if self.team_bits is None else self.team_bits
            team = Team.join(w, self.config.group_size, item, bits, rows_first=self.strided)
            number = w.size("number", shift_left(w.size("group", group), team.row_bits) + team.slot)
            total = w.size("total", w.rows * w.scalar("jobs"))
            row, job = self.row_and_job(w, w.size("number", minimum(number, total - 1)))
            block = _Block(self, w, team, row, job, less(number, total))
            block.stage()
            if self.is_direct:
                block.go_through_windows()
            else:
                block.scan()


def _staged_dtype(key: np.dtype) -> np.dtype:
    """Narrower keys would share their banks."""
    return key if key.itemsize >= 4 else np.dtype(np.int32)


def _fitted(config: KernelConfig, keys: tuple[np.dtype, ...], room: int) -> tuple[KernelConfig, int]:
    """*config* with a group that fits into *room* bytes of local memory, and the longest chunk with which it does.

    A work-item has up to ``2 * chunk + 1`` staged elements, ``chunk`` winners, and four entries for the doublings.
    """
    position, size = config.position_dtype.itemsize, config.group_size
    staged = sum(_staged_dtype(key).itemsize for key in keys) + 1  # with a mask's flag
    fixed, each = staged + 4 * (sum(key.itemsize for key in keys) + position), 2 * staged + position
    while size > 1 and size * (fixed + each) > room:
        size //= 2
    return config._replace(tuning=replace(config.tuning, group_size=size)), (room // size - fixed) // each


class _Block:
    """The steps of a job, as one worker takes them. An *offset* counts through the staged elements."""

    def __init__(self, kernel: TeamWindows, w: RowWriter, team: Team, row: Expr, job: Expr, exists: Expr) -> None:
        self.kernel, self.w, self.team, self.problem, self.chunk = kernel, w, team, w.problem, kernel.chunk
        self.row, self.job, self.at = row, job, w.row(row)
        self.workers = w.small("workers", shift_left(1, team.bits))
        self.size, self.mine = w.small("block", self.workers * self.chunk), w.small("mine", team.worker * self.chunk)
        self.first, self.reach = w.position("first", job * self.size), w.scalar("reach", np.int32)
        self.count = w.small("windows", choose(exists, minimum(self.size, w.scalar("count") - self.first), 0))
        #: What is added to an offset from the block's size on, to give its position.
        self.later = w.position("later", self.first + (w.scalar("window") - 1 - self.reach) * int(kernel.has_middle))
        self.staged_each = self.chunk + kernel.behind | 1
        dtypes = [*map(_staged_dtype, self.problem.dtypes.keys)]
        dtypes += [np.dtype(np.int8)] * (not is_true(self.problem.site.operand.found))
        self.staged = [w.shared_array("staged", dtype, team.group_size * self.staged_each) for dtype in dtypes]

    def _place(self, offset: Expr, each: int) -> Expr:
        """Where the team's entry with this *offset* lies, in an array that has *each* entries for a work-item."""
        team = self.team
        origin = team.slot if self.kernel.strided else team.slot * self.workers * each
        return self.w.small("place", origin + product(offset, team.spacing))

    @contextmanager
    def _in_memory_order(self, turns: int) -> Iterator[tuple[Expr, Expr]]:
        """A loop in which neighbouring workers take neighbours. It yields the turn and the offset."""
        with self.w.loop("u", turns, "unr_hint") as u:
            yield u, self.w.small("offset", self.w.small("turn", u) * self.workers + self.team.worker)

    def _element(self, offset: Expr, origin: Expr) -> Candidate:
        """A staged element, whose position counts from *origin*."""
        w, place = self.w, self._place(offset, self.staged_each)
        dtypes = self.problem.dtypes.keys
        keys = tuple(w.let("key", array[place], dtype) for array, dtype in zip(self.staged, dtypes, strict=False))
        is_shown = less(0, self.staged[-1][place]) if len(self.staged) > len(keys) else True
        new = Candidate(keys, (w.position("position", origin + offset),), is_shown)
        return replace(new, found=w.is_admitted(new) if w.may_skip else True)

    def _copy(self, name: str, candidate: Candidate) -> Candidate:
        copy = declare(self.w, name, self.problem.dtypes)
        self.w.assign_all(copy.fields, candidate.fields)
        return copy

    def _registers(self, name: str, count: int) -> list[Expr]:
        return [self.w.temporary(name, dtype, (count,)) for dtype in self.w.entry_dtypes]

    def stage(self) -> None:
        """A job that is far from the row's end tests no position, and so has the simplest addresses."""
        w, behind = self.w, self.kernel.behind
        last, end = w.position("last", w.length - 1), w.position("end", self.later + self.size + self.reach)
        is_inside = w.let("is_inside", less(self.later + self.size + behind * self.workers - 1, w.length), np.bool_)
        final = w.position("final", minimum(end - 1, last))

        def stage_all(limit: Callable[[Expr], Expr]) -> None:
            for start, origin, turns in [(0, self.first, self.chunk), (self.size, self.later, behind)]:
                with self._in_memory_order(turns) as (_, offset):
                    new = w.read(self.at, limit(origin + start + offset))
                    place = self._place(start + offset, self.staged_each)
                    for array, field in zip(self.staged, (*new.keys, choose(new.found, 1, 0)), strict=False):
                        w.assign(array[place], field)

        if self.kernel.team_bits is None:
            stage_all(lambda position: minimum(position, final))
            return
        with w.when(is_inside, "is_inside"):
            stage_all(lambda position: position)
        with w.when(negate(is_inside), "is_at_end"):
            stage_all(lambda position: minimum(position, final))

    def go_through_windows(self) -> None:
        w, bests = self.w, self._registers("bests", self.chunk)
        w.barrier()
        with self._in_memory_order(self.chunk) as (u, offset):
            w.put_entry(bests, u, self._element(offset, self.first))
        with w.loop("step", self.reach, ROLLED) as step, self._in_memory_order(self.chunk) as (u, offset):
            new = self._element(offset + w.small("distance", step + 1), self.first)
            w.put_entry(bests, u, better_of(w, w.get_entry(bests, u), new))
        self._store(lambda u: w.get_entry(bests, u))

    def scan(self) -> None:
        w, chunk, mine = self.w, self.chunk, self.mine
        middle = self._share_of_middle() if self.kernel.has_middle else None
        w.barrier()
        tails, best = self._registers("tails", chunk), self._copy("best", self._element(mine + chunk - 1, self.first))
        tail = self._copy("tail", best)
        with w.loop("back", chunk, "unr_hint") as back:
            u = w.small("u", chunk - 1 - back)
            keep_with_earlier(w, tail, self._element(mine + u, self.first))
            w.put_entry(tails, u, tail)
        self._take_in_whole_chunks(best, tail, middle)
        loose = w.scalar("loose", np.int32)
        with w.loop("k", loose, "unr_hint.4") as k:
            new = self._element(mine + self.reach - loose + w.small("step", k), self.first)
            self.problem.keep_better(w, best, new, ascending=True)
        winners = w.shared_array("winners", w.config.position_dtype, self.team.group_size * chunk)
        with w.loop("u", chunk, "unr_hint") as u:
            offset = w.small("offset", mine + u)
            self.problem.keep_better(w, best, self._element(offset + self.reach, self.later), ascending=True)
            winner = better_of(w, w.get_entry(tails, u), best)
            w.put_entry([winners], self._place(offset, chunk), replace(winner, keys=()))
        w.barrier()

        def result(u: Expr) -> Candidate:
            """Where only the position is stored, compilers drop the read."""
            position = w.position("winner", winners[self._place(u * self.workers + self.team.worker, chunk)])
            keys = w.read_clamped(self.at, maximum(position, 0) if w.may_skip else position).keys
            return Candidate(keys, (position,), True)

        self._store(result)

    def _share_of_middle(self) -> Candidate:
        """The best of this worker's share of the middle: of some listed runs of blocks, and of the ``rest``."""
        w, worker, rest = self.w, self.team.worker, self.w.scalar("rest", np.int32)
        last = w.position("last", self.later + self.size - 1)
        best = self._copy("middle", w.read(self.at, last))
        with w.loop("batch", (rest + _BATCH * self.workers - 1) >> self.team.bits + bits_for(_BATCH), ROLLED) as batch:
            start = w.small("start", batch * _BATCH * self.workers)
            with self._in_memory_order(_BATCH) as (_, offset):
                keep_with_earlier(w, best, w.read(self.at, last - minimum(start + offset, rest - 1)))
        with w.interleaved("step", w.scalar("steps", np.int32), worker, self.workers, 32) as step:
            keep_listed(w, best, self.at, self.row, self.job, step)
        return best

    def _take_in_whole_chunks(self, best: Candidate, own: Candidate, middle: Candidate | None) -> None:
        """Let *best* take in the ``chunks`` chunks after the worker's, whose best is *own*, and the whole middle.

        A worker also looks after the chunk that lies a block behind its own. With a middle, each worker's run has one
        of the two chunks of every other. So the shares of the middle go round with those, at no cost.
        """
        w, problem, worker, chunks = self.w, self.problem, self.team.worker, self.w.scalar("chunks", np.int32)
        other, is_in_order, table = self._copy("other", own), middle is None, 2 * self.team.group_size
        with w.when(less(worker, chunks), "has_other"):
            w.assign_all(other.fields, self._element(self.size + self.mine, self.later).fields)
            with w.loop("u", self.chunk, "unr_hint") as u:
                new = self._element(self.size + self.mine + w.small("step", u), self.later)
                problem.keep_better(w, other, new, ascending=True)
        if middle:
            for each in (best, own, other):
                problem.keep_better(w, each, middle)

        # The doublings take turns with two tables, so that one barrier each will do.
        runs, side = [w.shared_array("runs", t, 2 * table) for t in w.entry_dtypes], w.let("side", 0, np.int32)
        held = [(own, worker), (other, worker + self.workers)]

        def publish() -> None:
            for each, number in held:
                w.put_entry(runs, side + self._place(number, 2), each)
            w.barrier()

        def take_in(each: Candidate, number: Expr) -> None:
            new = self._copy("run", w.get_entry(runs, side + self._place(number, 2)))
            problem.keep_better(w, each, new, ascending=is_in_order)

        publish()
        run = w.let("run", 1, np.int32)
        with w.loop("doubling", w.scalar("doublings", np.int32), ROLLED):
            take_in(own, worker + run)
            take_in(other, minimum(worker + self.workers + run, 2 * self.workers - 1))
            w.assign_all((run, side), (2 * run, table - side))
            publish()
        with w.when(less(0, chunks), "has_chunks"):
            take_in(best, worker + 1)
            take_in(best, worker + 1 + chunks - run)

    def _store(self, result: Callable[[Expr], Candidate]) -> None:
        w, worker = self.w, self.team.worker
        first, room = w.position("first_result", self.first + worker), w.small("room", self.count - worker)
        w.store_spaced(self.at, first, self.workers, room, self.chunk, result, is_dense=not self.kernel.strided)
