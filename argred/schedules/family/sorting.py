"""Sort lists of candidates by merging, and keep only the first k of every sorted run.

One kernel sorts a tile in local memory. If a list is longer than a tile, another merges the tiles' runs, one
pass a launch. Run number r of a pass starts at ``r * min(run, K)``, where K is k rounded up to a power of two.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pymbolic.primitives as p

from argred.ir.expressions import Expr, all_of, choose, less, maximum, minimum, negate
from argred.ordering import Candidate
from argred.schedules.arithmetic import bits_for, ceil_div, clamp, quotient, shift_left
from argred.schedules.family.base import KernelConfig, RowKernel, RowWriter
from argred.schedules.writer import ROLLED, Bindings

_CPU_TILE_BITS = 12

_Read = Callable[[Expr], Candidate]
_Write = Callable[[Expr, Candidate], None]


class Listing(NamedTuple):
    """Says which positions of a row are sorted. There are *entries* of them, and *mode* tells where they come from.

    ``ALL``: every position. ``LISTED`` (on a CPU): those in the array ``listed``.

    The other two are for a GPU, and for a row that is dealt out into *classes* by the remainder of the position,
    *members* to each. ``LEADERS``: ``listed`` has the number of each class's best member. ``MEMBERS``: all members
    of the classes of the k positions in ``listed``, then the elements that were left over.

    For a sieve, the classes may instead be *runs* of neighbours.

    In ``listed``, -1 stands for no candidate.
    """

    mode: int
    entries: int
    classes: int = 0
    members: int = 0
    runs: bool = False

    @property
    def steps(self) -> tuple[int, int]:
        """From a member to the next, and from a class to the next."""
        return (1, self.members) if self.runs else (self.classes, 1)


ALL, LISTED, LEADERS, MEMBERS = range(4)


def tile_bits(config: KernelConfig) -> int:
    """The base-2 logarithm of the number of entries that one group sorts."""
    return (config.group_size * config.per_item).bit_length() - 1 if config.is_gpu else _CPU_TILE_BITS


def _run_sizes(config: KernelConfig, entries: int, k: int) -> dict[str, int]:
    """The scalars that both kernels take. "pitch" is the length of one row in the arrays ``old`` and ``new``."""
    bits = tile_bits(config)
    pitch = ceil_div(entries, 1 << bits) << min(bits, bits_for(k))
    return {"entries": entries, "kept": k, "k_bits": bits_for(k), "pitch": pitch, "opaque_zero": 0}


@dataclass(frozen=True)
class Sort(RowKernel):
    """Sorts tiles. A tile is a piece of one row's list, or the whole lists of several rows.

    If a list is one piece, this stores the results. Otherwise it writes each piece's run into the arrays ``new``.
    """

    def plan(self, rows: int, listing: Listing, k: int, units: int) -> dict[str, int]:
        """The scalar arguments, for a device with *units* cores."""
        most = tile_bits(self.config)
        list_bits, pieces = min(bits_for(listing.entries), most), ceil_div(listing.entries, 1 << most)
        row_bits = most - list_bits
        if not self.config.is_gpu:  # leave some for each core
            row_bits = min(row_bits, max(bits_for(rows // (4 * units)), 8 - list_bits, 0))
        else:  # and an entry for each work-item
            row_bits = min(row_bits, max(bits_for(rows // units), bits_for(self.config.group_size) - list_bits, 0))
        sizes = {"list_bits": list_bits, "tile_row_bits": row_bits, "pieces": pieces}
        groups = ceil_div(rows, 1 << row_bits) * pieces
        return {**listing._asdict(), **_run_sizes(self.config, listing.entries, k), **sizes, "groups": groups}

    def write(self, w: RowWriter) -> None:
        size, capacity, pieces = self.config.group_size, 1 << tile_bits(self.config), w.scalar("pieces")
        list_bits, row_bits, k_bits = (w.scalar(name, np.int32) for name in ("list_bits", "tile_row_bits", "k_bits"))
        half = capacity + capacity // 32  # each level of merges goes from one half of the arrays to the other
        runs = [w.shared_array("run", dtype, 2 * half) for dtype in w.entry_dtypes]

        def place_of(side: Expr, e: Expr) -> Expr:
            # A gap after every 32 spreads the work-items' chunks over the banks.
            return w.small("place", side + e + (e >> 5 if self.config.is_gpu else 0))

        with w.grid_in_waves() as (group, item):
            item, tile = w.small("item", item), w.size("tile", quotient(group, pieces))
            piece, first_row = w.size("piece", group - tile * pieces), w.size("first_row", shift_left(tile, row_bits))
            rows = w.small("tile_rows", minimum(w.rows - first_row, shift_left(1, row_bits)))
            count = w.small("count", minimum(w.scalar("entries") - piece * capacity, capacity))
            with w.interleaved("slot", w.small("slots", shift_left(rows, list_bits)), item, size, 32) as slot:
                r, e = _split_bits(w, slot, list_bits)
                with w.when(less(e, count), "is_entry"):
                    new = _read_listed(w, w.size("row", first_row + r), piece * capacity + e)
                    w.put_entry(runs, place_of(0, slot), new)
            w.barrier()

            side = w.let("side", 0, np.int32)
            with w.loop("level", list_bits, ROLLED) as level:
                level = w.small("level", level)
                in_bits = w.small("in_bits", list_bits - level + minimum(level, k_bits))
                chunk_bits = run_bits = w.small("run_bits", minimum(level + 1, k_bits))
                out_bits = w.small("out_bits", list_bits - level - 1 + run_bits)
                if self.config.is_gpu:  # so that each work-item gets a job
                    chunk_bits = w.small("chunk_bits", clamp(out_bits + row_bits - bits_for(size), 0, run_bits))
                job_bits = w.small("job_bits", out_bits - chunk_bits)
                with w.interleaved("job", w.small("jobs", shift_left(rows, job_bits)), item, size, 32) as job:
                    r, number = _split_bits(w, job, job_bits)
                    source = w.small("source", shift_left(r, in_bits))
                    target = w.small("target", shift_left(r, out_bits))

                    def read(e: Expr) -> Candidate:
                        return w.get_entry(runs, place_of(side, w.small("e", source + e)))

                    def write(e: Expr, best: Candidate) -> None:
                        _copy_entry(w, runs, place_of(half - side, w.small("e", target + e)), best)

                    slot = w.small("slot", shift_left(number, chunk_bits))
                    _merge_chunk(w, np.int32, count, level, slot, shift_left(1, chunk_bits), read, write)
                w.assign(side, half - side)
                w.barrier()

            run_bits = w.small("run_bits", minimum(list_bits, k_bits))
            with w.interleaved("slot", w.small("slots", shift_left(rows, run_bits)), item, size, 32) as slot:
                r, e = _split_bits(w, slot, run_bits)
                with w.when(all_of(less(e, count), less(e, w.scalar("kept"))), "is_result"):
                    row, place = w.size("row", first_row + r), w.size("place", shift_left(piece, run_bits) + e)
                    _deliver(w, less(pieces, 2), row, w.row(row), place, w.get_entry(runs, place_of(side, slot)))


@dataclass(frozen=True)
class MergeRuns(RowKernel):
    """Merges pairs of runs from the arrays ``old`` into ``new``. The last pass stores the results instead."""

    counter: type = np.int64  # has room for twice the length of a list

    def plan(self, rows: int, count: int, k: int, level: int, units: int) -> dict[str, int]:
        """The scalar arguments, for lists of *count* entries in which each run covers ``2**level`` so far."""
        run_bits, runs = min(level + 1, bits_for(k)), ceil_div(count, 2 << level)
        if self.config.is_gpu:
            chunk_bits, per_group = min(run_bits, self._gpu_chunk_bits), self.config.group_size
        else:  # a job is a whole run, if there are enough of those for all cores
            chunk_bits = min(run_bits, 30 if rows * runs >= 2 * units else _CPU_TILE_BITS)
            per_group = ceil_div(1 << _CPU_TILE_BITS, 1 << chunk_bits)
        jobs = ceil_div(((runs - 1) << run_bits) + min(k, count - ((runs - 1) << level + 1)), 1 << chunk_bits)
        sizes = {"level": level, "chunk_bits": chunk_bits, "jobs": jobs, "is_last": int(runs == 1)}
        return {**_run_sizes(self.config, count, k), **sizes, "groups": ceil_div(rows * jobs, per_group)}

    @property
    def _gpu_chunk_bits(self) -> int:
        return self.config.per_item.bit_length() - 1

    def write(self, w: RowWriter) -> None:
        jobs, chunk_bits, is_last = w.scalar("jobs"), w.scalar("chunk_bits", np.int32), w.flag("is_last")
        old, chunk, size = _run_arrays(w, "old"), shift_left(1, chunk_bits), self.config.group_size

        def start_of(job: Expr) -> tuple[Expr, Expr]:
            row = w.size("row", quotient(job, jobs))
            return row, w.position("slot", shift_left(job - row * jobs, chunk_bits))

        def merge(row: Expr, slot: Expr, write: _Write) -> None:
            origin = w.size("origin", row * w.scalar("pitch"))
            count, level = w.scalar("entries"), w.scalar("level", np.int32)
            _merge_chunk(w, self.counter, count, level, slot, chunk, lambda e: w.get_entry(old, origin + e), write)

        with w.grid_in_waves() as (group, item):
            total = w.size("all_jobs", w.rows * jobs)
            if not self.config.is_gpu:
                with w.my_block("job", total, group, w.scalar("groups")) as job:
                    row, slot = start_of(job)
                    at = w.row(row)
                    merge(row, slot, lambda e, best: _deliver(w, is_last, row, at, e, best))
                return
            # The chunks go through local memory, so that neighbours store neighbours.
            step = 1 << self._gpu_chunk_bits | 1
            staged = [w.shared_array("staged", dtype, size * step) for dtype in w.entry_dtypes]
            rows, slots = (w.shared_array(name, self.config.position_dtype, size) for name in ("row_of", "slot_of"))
            counts, made = w.shared_array("count_of", np.int32, size), w.let("made", 0, np.int32)
            job = w.size("job", w.size("group", group) * size + item)
            with w.when(less(job, total), "has_job"):

                def stage(_: Expr, best: Candidate) -> None:
                    _copy_entry(w, staged, item * step + made, best)
                    w.assign(made, made + 1)

                row, slot = start_of(job)
                merge(row, slot, stage)
                w.assign_all((rows[item], slots[item]), (row, slot))
            w.assign(counts[item], made)
            w.barrier()
            with w.loop("turn", chunk, ROLLED) as turn:
                owner, e = _split_bits(w, w.small("entry", turn * size + item), chunk_bits)
                with w.when(less(e, counts[owner]), "is_made"):
                    row, best = w.size("row", rows[owner]), w.get_entry(staged, owner * step + e)
                    _deliver(w, is_last, row, w.row(row), w.size("place", slots[owner] + e), best)


def _run_arrays(w: RowWriter, name: str) -> list[Expr]:
    return [w.array(f"{name}{k}", dtype) for k, dtype in enumerate(w.entry_dtypes)]


def _copy_entry(w: RowWriter, arrays: list[Expr], place: Expr, entry: Candidate) -> None:
    """Write what came from other arrays of entries, and so already has the position -1 if it is no candidate."""
    w.put_entry(arrays, place, replace(entry, found=True))


def _split_bits(w: RowWriter, number: Expr, bits: Expr) -> tuple[Expr, Expr]:
    """``divmod(number, 2**bits)``."""
    high = w.small("high", number >> bits)
    return high, w.small("low", number - shift_left(high, bits))


def _deliver(w: RowWriter, is_final: Expr, row: Expr, at: Bindings, place: Expr, entry: Candidate) -> None:
    """Store an entry as a result, or as a part of a run for the next pass."""
    with w.when(is_final, "is_final"):
        w.store(at, place, entry)
    with w.when(negate(is_final), "is_run"):
        _copy_entry(w, _run_arrays(w, "new"), row * w.scalar("pitch") + place, entry)


def _read_listed(w: RowWriter, row: Expr, entry: Expr) -> Candidate:
    """The element that has the number *entry* in a row's :class:`Listing`."""
    at, entry, is_gpu = w.row(row), w.position("entry", entry), w.config.is_gpu
    listed, mode, k = w.array("listed", np.int64), w.scalar("mode", np.int32), w.scalar("kept")
    position, classes = w.let("position", entry, np.int64), w.scalar("classes")
    with w.when(p.Comparison(mode, "==", LEADERS if is_gpu else LISTED), "is_listed"):
        number = listed[row * w.scalar("entries") + entry]
        w.assign(position, number * classes + entry if is_gpu else number)  # negative if the number is -1
    if is_gpu:
        with w.when(p.Comparison(mode, "==", MEMBERS), "is_member"):
            member = w.size("member", quotient(entry, k))
            leader, members = w.size("leader", listed[row * k + entry - member * k]), w.scalar("members")
            inside = choose(w.is_position(leader), leader + (member - quotient(leader, classes)) * classes, -1)
            w.assign(position, choose(less(member, members), inside, entry + members * (classes - k)))
    new = w.read(at, choose(w.is_position(position), position, 0))
    return replace(new, found=all_of(w.is_position(position), new.found))


def _merge_chunk(
    w: RowWriter, dtype: type, count: Expr, level: Expr, slot: Expr, chunk: Expr, read: _Read, write: _Write
) -> None:
    """Make *chunk* entries of the next pass, from *slot* on, in a list of *count* whose runs cover ``2**level``.

    Whatever a user's comparison answers, this reads only entries that exist, and writes each of its own.
    """

    def let(name: str, value: Expr) -> Expr:
        return w.let(name, value, dtype)

    def beats(a: Expr, b: Expr) -> Expr:
        return w.outranks(read(a), read(b))

    def move(target: Expr, a: Expr, b: Expr, takes_a: Expr) -> None:
        write(target, read(let("at", w.pick(takes_a, a, b))))

    one, k, k_bits = let("one", 1), let("k_here", minimum(w.scalar("kept"), count)), w.scalar("k_bits", np.int32)
    in_bits, out_bits = w.small("in_bits", minimum(level, k_bits)), w.small("out_bits", minimum(level + 1, k_bits))
    pair, run = let("pair", slot >> out_bits), let("run_length", shift_left(one, level))
    skipped, rest = let("skipped", slot - shift_left(pair, out_bits)), let("rest", count - 2 * pair * run)
    n_left, n_right = (let("n", clamp(covered, 0, minimum(run, k))) for covered in (rest, rest - run))
    left = let("left", shift_left(2 * pair, in_bits))
    right = let("right", left + choose(less(0, n_right), shift_left(one, in_bits), 1))
    last_left, last_right = let("last_left", left + n_left - 1), let("last_right", right + n_right - 1)
    steps = let("steps", minimum(minimum(n_left + n_right, k) - skipped, chunk))

    if not w.config.is_gpu:
        # Two whole runs of one length need no test for their ends, and merge from both sides at once.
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
        # Find how many of the entries before this chunk come from the left run.
        probes = choose(less(0, skipped), in_bits + 1, 0)
        low, high = maximum(skipped - n_right, 0), minimum(skipped, n_left)
        taken = w.bisect(low, high, probes, dtype, lambda i: less(0, beats(left + i, right + skipped - 1 - i)))
        w.assign_all((left, right), (left + taken, right + skipped - taken))
        with w.loop("step", steps, ROLLED) as step:
            a, b = let("at_left", minimum(left, last_left)), let("at_right", minimum(right, last_right))
            wins = p.BitwiseOr((beats(a, b), choose(less(last_right, right), 1, 0)))
            is_left = let("is_left", p.BitwiseAnd((wins, choose(less(last_left, left), 0, 1))))
            move(slot + let("done", step), a, b, is_left)
            w.assign_all((left, right), (left + is_left, right + 1 - is_left))
