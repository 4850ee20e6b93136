"""Find the centres that equal so many others that they cannot be among the best. No bound tells equal ones apart."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pymbolic.primitives as p

from argred.ir.expressions import Converted, Expr, all_of, choose, less, maximum, minimum
from argred.schedules.arithmetic import quotient
from argred.schedules.neighbours.base import SearchKernel, SearchWriter
from argred.schedules.neighbours.forms import is_number
from argred.schedules.writer import ROLLED

_HASHED = 16  # so many coordinates, evenly apart, pick a centre's place in the table
_HASH_BITS = 31
_MIX = np.uint64(0x9E3779B97F4A7C15)
_SCALE, _LIMIT = np.float32(2.0**30), np.float32(2.0**62)


@dataclass(frozen=True)
class HashCenters(SearchKernel):
    """Clears ``is_spare``, and fills ``hashes`` if ``least_flagged`` points or more are flagged.

    The hash is 0 for a centre that holds a NaN, and for no other.
    """

    def write(self, w: SearchWriter) -> None:
        with w.hardware("group", w.scalar("groups"), "g.0") as group:
            flagged = w.count_points()
            with w.my_block("j", choose(less(0, flagged), w.scalar("m"), 0), group, w.scalar("groups")) as j:
                w.assign(w.array("is_spare", np.int8)[j], 0)
                with w.when(_is_worth_it(w, flagged), "is_worth_it"):
                    upper = w.size("upper_bits", _hash(w, j) >> w.size("shift", 64 - _HASH_BITS))
                    w.assign(w.array("hashes", np.int32)[j], choose(_has_nan(w, j), 0, maximum(upper, 1)))


@dataclass(frozen=True)
class MarkSpares(SearchKernel):
    """Then sets ``is_spare[j]`` if ``needed`` copies of the centre ``j`` win the tie against it. It may miss some.

    All centres that hold a NaN count as copies of each other. The arrays ``holders`` and ``copies`` are a table of
    ``2**table_bits`` places, each with a centre and the number of its copies so far. A hash picks a pair of places, so
    that two centres do not keep taking each other's. A group has a run of pairs.
    """

    last_tie: bool

    def write(self, w: SearchWriter) -> None:
        m, hashes, bits = w.scalar("m"), w.array("hashes", np.int32), w.scalar("table_bits")
        holders, copies = w.array("holders", np.int32), w.array("copies", np.int32)
        with w.hardware("group", w.scalar("groups"), "g.0") as group:
            first, count = w.block_of("pair", quotient(w.scalar("table_size"), 2), group, w.scalar("groups"))
            with w.when(_is_worth_it(w, w.count_points()), "is_worth_it"):
                with w.loop("own", 2 * count) as own:
                    w.assign_all((holders[2 * first + own], copies[2 * first + own]), (0, 0))
                with w.loop("turn", m, ROLLED) as turn:
                    j = w.size("j", m - 1 - turn if self.last_tie else turn)
                    hashed = w.size("hashed", hashes[j])
                    pair = w.size("pair", maximum(hashed >> w.size("shift", _HASH_BITS + 1 - bits), minimum(hashed, 1)))
                    with w.when(all_of(less(first - 1, pair), less(pair, first + count)), "is_own"):
                        is_alike = p.Comparison(hashes[w.size("holder", holders[2 * pair])], "==", hashed)
                        place = w.size("place", 2 * pair + choose(is_alike, 0, minimum(copies[2 * pair], 1)))
                        earlier = _count_copies(w, j, hashed, w.size("holder", holders[place]), copies[place])
                        with w.when(less(w.scalar("needed") - 1, earlier), "is_surplus"):
                            w.assign(w.array("is_spare", np.int8)[j], 1)
                        w.assign_all((holders[place], copies[place]), (j, earlier + 1))


def _is_worth_it(w: SearchWriter, flagged: Expr) -> Expr:
    return less(w.scalar("least_flagged") - 1, flagged)


def _count_copies(w: SearchWriter, j: Expr, hashed: Expr, holder: Expr, copies: Expr) -> Expr:
    """The *copies* of the centre *holder* if the centre *j* is another one, or else 0."""
    is_alike = p.Comparison(w.array("hashes", np.int32)[holder], "==", hashed)
    earlier, differences = w.let("earlier", choose(is_alike, copies, 0), np.int32), w.let("differences", 0, np.int32)
    with w.loop("k", choose(all_of(less(0, earlier), less(0, hashed)), w.d, 0)) as k:
        differs = p.Comparison(w.center_at(j, k), "!=", w.center_at(holder, k))
        w.assign(differences, differences + choose(differs, 1, 0))
    return w.let("earlier", choose(less(0, differences), 0, earlier), np.int32)


def _has_nan(w: SearchWriter, j: Expr) -> Expr:
    nans = w.let("nans", 0, np.int32)
    with w.loop("k", w.d) as k:
        coordinate = w.let("coordinate", w.center_at(j, k), w.origin_dtype)
        w.assign(nans, p.BitwiseOr((nans, choose(is_number(coordinate), 0, 1))))
    return less(0, nans)


def _hash(w: SearchWriter, j: Expr) -> Expr:
    total, count = w.let("hash", 0, np.uint64), w.size("hashed", minimum(w.d, _HASHED))
    with w.loop("s", count, ROLLED) as s:
        k = w.size("k", quotient(s * maximum(w.d, _HASHED), _HASHED))
        value = w.let("value", Converted(np.float32, w.center_at(j, k)) * _SCALE, np.float32)
        whole = w.let("whole", p.If(all_of(less(-_LIMIT, value), less(value, _LIMIT)), value, 0), np.int64)
        w.assign(total, (p.BitwiseXor((total, total >> 32)) + Converted(np.uint64, whole)) * _MIX)
    return total
