"""Sort lists of candidates by merging, and keep only the first k of every run.

One kernel sorts a tile in local memory. If a list is longer than a tile, another merges the tiles' runs, one
pass a launch. Run number r of a pass starts at ``r * min(run, K)``, where K is k rounded up to a power of two.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pymbolic.primitives as p

from argred.ir.expressions import Expr, all_of, choose, less, maximum, minimum
from argred.ordering import Candidate
from argred.schedules.arithmetic import bits_for, ceil_div, clamp, quotient, shift_left
from argred.schedules.family.base import KernelConfig, RowKernel, RowWriter
from argred.schedules.writer import ROLLED, Bindings

_CPU_TILE_BITS = 12


class Listing(NamedTuple):
    """Which positions of a row are sorted: *entries* of them, by the formula *mode*.

    ``ALL``: every one. ``LISTED``: those in the array ``listed``.

    The other two are for a row that is dealt out into *classes* by the remainder of the position, *members* to each.
    ``LEADERS``: ``listed`` has the number of each class's best member. ``MEMBERS``: all members of the classes of
    the k positions in ``listed``, then the elements that were left over.
    """

    mode: int
    entries: int
    classes: int = 0
    members: int = 0


ALL, LISTED, LEADERS, MEMBERS = range(4)


def tile_bits(config: KernelConfig) -> int:
    return (config.group_size * config.per_item).bit_length() - 1 if config.is_gpu else _CPU_TILE_BITS


def _run_sizes(config: KernelConfig, entries: int, k: int) -> dict[str, int]:
    """The scalars that both kernels take. "pitch" is the length of one row in the arrays ``old`` and ``new``."""
    bits = tile_bits(config)
    pitch = ceil_div(entries, 1 << bits) << min(bits, bits_for(k))
    return {"entries": entries, "kept": k, "k_bits": bits_for(k), "pitch": pitch, "opaque_zero": 0}


@dataclass(frozen=True)
class Sort(RowKernel):
    """Sorts tiles. A tile is a piece of one row's list, or the whole lists of several rows."""

    def plan(self, rows: int, listing: Listing, k: int, units: int) -> dict[str, int]:
        most = tile_bits(self.config)
        list_bits, pieces = min(bits_for(listing.entries), most), ceil_div(listing.entries, 1 << most)
        row_bits = most - list_bits
        if not self.config.is_gpu:  # leave some for each core
            row_bits = min(row_bits, max(bits_for(rows // (4 * units)), 8 - list_bits, 0))
        sizes = {"list_bits": list_bits, "tile_row_bits": row_bits, "pieces": pieces}
        groups = ceil_div(rows, 1 << row_bits) * pieces
        return {**listing._asdict(), **_run_sizes(self.config, listing.entries, k), **sizes, "groups": groups}

    def write(self, c: RowWriter) -> None:
        w, size, capacity = c.w, self.config.group_size, 1 << tile_bits(self.config)
        list_bits, k_bits, pieces = c.small("list_bits"), c.small("k_bits"), c.scalar("pieces")
        half = capacity + capacity // 32
        arrays = [c.tile("run", dtype, 2 * half) for dtype in c.problem.dtypes.fields[:-1]]

        def kept(side: Expr, place: Expr) -> Candidate:
            # A gap after every 32 spreads the work-items' chunks over the banks.
            place = w.small("place", side + place + (place >> 5 if self.config.is_gpu else 0))
            return _candidate(c, arrays, place)

        with c.wave() as (group, item):
            item, tile = w.small("item", item), w.size("tile", quotient(group, pieces))
            piece = w.size("piece", group - tile * pieces)
            first_row = w.size("first_row", shift_left(tile, c.small("tile_row_bits")))
            rows = w.small("tile_rows", minimum(c.rows - first_row, shift_left(1, c.small("tile_row_bits"))))
            count = w.small("count", minimum(c.scalar("entries") - piece * capacity, capacity))
            with w.interleaved("slot", w.small("slots", shift_left(rows, list_bits)), item, size, 32) as slot:
                r, e = _split(c, slot, list_bits)
                with w.when(less(e, count), "is_entry"):
                    row = w.size("row", first_row + r)
                    new = c.read(c.row(row), _listed_position(c, row, c.position("entry", piece * capacity + e)))
                    w.assign_all(kept(0, slot).fields[:-1], new.fields[:-1])
            c.barrier()

            side = w.let("side", 0, np.int32)
            with w.loop("level", list_bits, ROLLED) as level:
                level = w.small("level", level)
                in_bits = w.small("in_bits", list_bits - level + minimum(level, k_bits))
                run_bits = w.small("run_bits", minimum(level + 1, k_bits))
                out_bits = w.small("out_bits", list_bits - level - 1 + run_bits)
                chunk_bits = run_bits
                if self.config.is_gpu:  # so that each work-item gets a job
                    spare = out_bits + c.small("tile_row_bits") - bits_for(size)
                    chunk_bits = w.small("chunk_bits", clamp(spare, 0, run_bits))
                job_bits = w.small("job_bits", out_bits - chunk_bits)
                with w.interleaved("job", w.small("jobs", shift_left(rows, job_bits)), item, size, 32) as job:
                    r, number = _split(c, job, job_bits)
                    source, target = (
                        w.small("source", shift_left(r, in_bits)),
                        w.small("target", shift_left(r, out_bits)),
                    )

                    def read(e: Expr) -> Candidate:
                        return kept(side, w.small("e", source + e))

                    def write(e: Expr, best: Candidate) -> None:
                        w.assign_all(kept(half - side, w.small("e", target + e)).fields[:-1], best.fields[:-1])

                    slot = w.small("slot", shift_left(number, chunk_bits))
                    _merge_chunk(c, np.int32, count, level, slot, shift_left(1, chunk_bits), read, write)
                w.assign(side, half - side)
                c.barrier()

            run_bits = w.small("run_bits", minimum(list_bits, k_bits))
            with w.interleaved("slot", w.small("slots", shift_left(rows, run_bits)), item, size, 32) as slot:
                r, e = _split(c, slot, run_bits)
                with w.when(all_of(less(e, count), less(e, c.scalar("kept"))), "is_result"):
                    row, place = w.size("row", first_row + r), w.size("place", shift_left(piece, run_bits) + e)
                    _deliver(c, less(pieces, 2), row, c.row(row), place, kept(side, slot))


@dataclass(frozen=True)
class MergeRuns(RowKernel):
    """One pass over the runs in the arrays ``old``. It writes into ``new``, or the results if it is the last."""

    def plan(self, rows: int, count: int, k: int, level: int, units: int) -> dict[str, int]:
        run_bits, runs = min(level + 1, bits_for(k)), ceil_div(count, 2 << level)
        most_bits = (
            bits_for(self._most_per_job) if self.config.is_gpu else 30 if rows * runs >= 2 * units else _CPU_TILE_BITS
        )
        chunk = 1 << min(run_bits, most_bits)
        jobs = ceil_div(((runs - 1) << run_bits) + min(k, count - ((runs - 1) << level + 1)), chunk)
        per_group = self.config.group_size if self.config.is_gpu else ceil_div(1 << _CPU_TILE_BITS, chunk)
        sizes = {**_run_sizes(self.config, count, k), "level": level, "chunk": chunk, "jobs": jobs}
        return {
            **sizes,
            "chunk_bits": bits_for(chunk),
            "is_last": int(runs == 1),
            "groups": ceil_div(rows * jobs, per_group),
        }

    def write(self, c: RowWriter) -> None:
        w, jobs, chunk, size = c.w, c.scalar("jobs"), c.small("chunk"), self.config.group_size
        old, is_last = _runs(c, "old"), less(0, c.small("is_last"))

        def place_of(job: Expr) -> tuple[Expr, Expr]:
            row = w.size("row", quotient(job, jobs))
            return row, c.position("slot", (job - row * jobs) * chunk)

        def merge(row: Expr, slot: Expr, write: Callable[[Expr, Candidate], None]) -> None:
            origin, count = w.size("origin", row * c.scalar("pitch")), c.scalar("entries")
            _merge_chunk(
                c, np.int64, count, c.small("level"), slot, chunk, lambda e: _candidate(c, old, origin + e), write
            )

        with c.wave() as (group, item):
            total = w.size("all_jobs", c.rows * jobs)
            if not self.config.is_gpu:
                with w.my_block("job", total, group, c.scalar("groups")) as job:
                    row, slot = place_of(job)
                    at = c.row(row)
                    merge(row, slot, lambda e, best: _deliver(c, is_last, row, at, e, best))
                return
            # The chunks go through local memory, so that neighbours store neighbours.
            step = self._most_per_job | 1
            staged = [c.tile("staged", dtype, size * step) for dtype in c.problem.dtypes.fields[:-1]]
            rows, slots = (c.tile(name, self.config.position_dtype, size) for name in ("row_of", "slot_of"))
            counts, made = c.tile("count_of", np.int32, size), w.let("made", 0, np.int32)
            job = w.size("job", w.size("group", group) * size + item)
            with w.when(less(job, total), "has_job"):

                def stage(_: Expr, best: Candidate) -> None:
                    w.assign_all(
                        [*(array[item * step + made] for array in staged), made], (*best.fields[:-1], made + 1)
                    )

                row, slot = place_of(job)
                merge(row, slot, stage)
                w.assign_all((rows[item], slots[item]), (row, slot))
            w.assign(counts[item], made)
            c.barrier()
            with w.loop("turn", chunk, ROLLED) as turn:
                owner, e = _split(c, w.small("entry", turn * size + item), c.small("chunk_bits"))
                with w.when(less(e, counts[owner]), "is_made"):
                    row = w.size("row", rows[owner])
                    _deliver(
                        c,
                        is_last,
                        row,
                        c.row(row),
                        w.size("place", slots[owner] + e),
                        _candidate(c, staged, owner * step + e),
                    )

    @property
    def _most_per_job(self) -> int:
        return 1 << self.config.per_item.bit_length() - 1


def _candidate(c: RowWriter, arrays: list[Expr], place: Expr) -> Candidate:
    return Candidate.of([*(array[place] for array in arrays), True], c.problem.site.comparator.n_keys)


def _runs(c: RowWriter, name: str) -> list[Expr]:
    return [c.array(f"{name}{k}", dtype) for k, dtype in enumerate(c.problem.dtypes.fields[:-1])]


def _split(c: RowWriter, number: Expr, bits: Expr) -> tuple[Expr, Expr]:
    high = c.w.small("high", number >> bits)
    return high, c.w.small("low", number - shift_left(high, bits))


def _deliver(c: RowWriter, is_final: Expr, row: Expr, at: Bindings, place: Expr, best: Candidate) -> None:
    with c.w.when(is_final, "is_final"):
        c.store(at, place, best)
    with c.w.when(p.LogicalNot(is_final), "is_run"):
        c.w.assign_all([array[row * c.scalar("pitch") + place] for array in _runs(c, "new")], best.fields[:-1])


def _listed_position(c: RowWriter, row: Expr, entry: Expr) -> Expr:
    w, listed, mode, k = c.w, c.array("listed", np.int64), c.small("mode"), c.scalar("kept")
    position, classes = w.let("position", entry, np.int64), c.scalar("classes")
    with w.when(p.Comparison(mode, "==", LEADERS if c.config.is_gpu else LISTED), "is_listed"):
        noted = listed[row * c.scalar("entries") + entry]
        w.assign(position, noted * classes + entry if c.config.is_gpu else noted)
    if c.config.is_gpu:
        with w.when(p.Comparison(mode, "==", MEMBERS), "is_member"):
            member = w.size("member", quotient(entry, k))
            leader, members = w.size("leader", listed[row * k + entry - member * k]), c.scalar("members")
            inside = leader + (member - quotient(leader, classes)) * classes
            w.assign(position, choose(less(member, members), inside, entry + members * (classes - k)))
    return position


def _merge_chunk(
    c: RowWriter, dtype: type, count: Expr, level: Expr, slot: Expr, chunk: Expr,
    read: Callable[[Expr], Candidate], write: Callable[[Expr, Candidate], None],
) -> None:  # fmt: skip
    """Make *chunk* entries of the next pass, from *slot* on, in a list of *count* whose runs cover ``2**level``.

    Whatever a user's comparison answers, this reads only entries that exist, and writes each of its own.
    """
    w, k_bits = c.w, c.small("k_bits")

    def let(name: str, value: Expr) -> Expr:
        return w.let(name, value, dtype)

    def beats(a: Expr, b: Expr) -> Expr:
        return c.problem.beats(w, read(a), read(b))

    def move(target: Expr, a: Expr, b: Expr, takes_a: Expr) -> None:
        write(target, read(let("at", c.pick(takes_a, a, b))))

    one, k = let("one", 1), let("k_here", minimum(c.scalar("kept"), count))
    in_bits, out_bits = w.small("in_bits", minimum(level, k_bits)), w.small("out_bits", minimum(level + 1, k_bits))
    pair, run = let("pair", slot >> out_bits), let("run_length", shift_left(one, level))
    skipped, rest = let("skipped", slot - shift_left(pair, out_bits)), let("rest", count - 2 * pair * run)
    n_left, n_right = (let("n", clamp(covered, 0, minimum(run, k))) for covered in (rest, rest - run))
    left = let("left", shift_left(2 * pair, in_bits))
    right = let("right", left + choose(less(0, n_right), shift_left(one, in_bits), 1))
    last_left, last_right = let("last_left", left + n_left - 1), let("last_right", right + n_right - 1)
    steps = let("steps", minimum(minimum(n_left + n_right, k) - skipped, chunk))

    if (
        not c.config.is_gpu
    ):  # two whole runs of one length need no test for their ends, and merge from both sides at once
        is_even = all_of(p.Comparison(n_left, "==", n_right), p.Comparison(steps, "==", 2 * n_left))
        with w.when(is_even, "is_even"):
            with w.loop("step", n_left, ROLLED) as step:
                front, back = beats(left, right), beats(last_right, last_left)
                move(slot + step, left, right, front)
                move(slot + steps - 1 - step, last_left, last_right, back)
                ends = (left, right, last_left, last_right)
                w.assign_all(ends, (left + front, right + 1 - front, last_left - back, last_right - 1 + back))
            w.assign(steps, 0)
    with w.when(less(0, steps), "has_entries"):
        probes, low, high = (
            choose(less(0, skipped), in_bits + 1, 0),
            maximum(skipped - n_right, 0),
            minimum(skipped, n_left),
        )
        taken = c.bisect(low, high, probes, dtype, lambda i: less(0, beats(left + i, right + skipped - 1 - i)))
        w.assign_all((left, right), (left + taken, right + skipped - taken))
        with w.loop("step", steps, ROLLED) as step:
            a, b = let("at_left", minimum(left, last_left)), let("at_right", minimum(right, last_right))
            wins = p.BitwiseOr((beats(a, b), choose(less(last_right, right), 1, 0)))
            is_left = let("is_left", p.BitwiseAnd((wins, choose(less(last_left, left), 0, 1))))
            move(slot + let("done", step), a, b, is_left)
            w.assign_all((left, right), (left + is_left, right + 1 - is_left))
