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
_MIX = np.uint64(0x9E3779B97F4A7C15)
_SCALE, _LIMIT = np.float32(2.0**30), np.float32(2.0**62)


@dataclass(frozen=True)
class MarkSpares(SearchKernel):
    """Sets ``is_spare[j]`` if ``needed`` copies of the centre ``j`` win the tie against it. It may miss some.

    All centres that hold a NaN count as copies of each other.

    One core does this, and only if ``least_flagged`` points or more are flagged. The arrays ``holders`` and ``copies``
    are a table of ``2**table_bits`` places, each with a centre and the number of its copies so far.
    """

    last_tie: bool

    def write(self, w: SearchWriter) -> None:
        m, is_spare, bits = w.scalar("m"), w.array("is_spare", np.int8), w.scalar("table_bits")
        holders, copies = w.array("holders", np.int32), w.array("copies", np.int32)
        with w.hardware("group", w.scalar("groups"), "g.0"):
            flagged = w.count_points()
            with w.loop("j", choose(less(0, flagged), m, 0)) as j:
                w.assign(is_spare[j], 0)
            with w.when(less(w.scalar("least_flagged") - 1, flagged), "is_worth_it"):
                with w.loop("place", w.scalar("table_size")) as place:
                    w.assign_all((holders[place], copies[place]), (0, 0))
                with_nan = w.let("with_nan", 0, np.int32)
                with w.loop("turn", m, ROLLED) as turn:
                    j = w.size("j", m - 1 - turn if self.last_tie else turn)
                    place = w.size("place", _hash(w, j) >> w.size("shift", 64 - bits))
                    holder = w.size("holder", holders[place])
                    differences = w.let("differences", choose(less(0, copies[place]), 0, 1), np.int32)
                    with w.loop("k", choose(less(0, differences), 0, w.d)) as k:
                        differs = p.Comparison(w.center_at(j, k), "!=", w.center_at(holder, k))
                        w.assign(differences, differences + choose(differs, 1, 0))
                    earlier = w.let("earlier", choose(less(0, differences), 0, copies[place]), np.int32)
                    ahead = maximum(earlier, _count_nan(w, j, with_nan))
                    w.assign(is_spare[j], choose(less(ahead, w.scalar("needed")), 0, 1))
                    w.assign_all((holders[place], copies[place]), (j, earlier + 1))


def _count_nan(w: SearchWriter, j: Expr, so_far: Expr) -> Expr:
    """If the centre *j* holds a NaN, the number of those *so_far* that do, to which it is added. Else 0."""
    nans = w.let("nans", 0, np.int32)
    with w.loop("k", w.d) as k:
        coordinate = w.let("coordinate", w.center_at(j, k), w.origin_dtype)
        w.assign(nans, p.BitwiseOr((nans, choose(is_number(coordinate), 0, 1))))
    earlier = w.let("earlier", so_far * nans, np.int32)
    w.assign(so_far, so_far + nans)
    return earlier


def _hash(w: SearchWriter, j: Expr) -> Expr:
    total, count = w.let("hash", 0, np.uint64), w.size("hashed", minimum(w.d, _HASHED))
    with w.loop("s", count, ROLLED) as s:
        value = w.let("value", Converted(np.float32, w.center_at(j, quotient(s * w.d, count))) * _SCALE, np.float32)
        whole = w.let("whole", p.If(all_of(less(-_LIMIT, value), less(value, _LIMIT)), value, 0), np.int64)
        w.assign(total, (p.BitwiseXor((total, total >> 32)) + Converted(np.uint64, whole)) * _MIX)
    return total
