"""The best of each group of one row, whose elements name their groups in any order.

The row is cut into consecutive parts, and each part has a table with an entry for each group. An entry holds the
offset of the group's best so far in that part. A last stage merges the tables.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from argred.schedules.arithmetic import bits_for, ceil_div, clamp
from argred.schedules.family.base import RowKernel, RowWriter
from argred.schedules.family.group_tables import LONGEST_PART
from argred.schedules.family.groups_cpu import CpuTables
from argred.schedules.family.groups_gpu import CLEARED, GpuTables

_GPU_ENTRIES = 1 << 15  # in all tables. With fewer, too many work-items would meet at one


@dataclass(frozen=True)
class Groups(RowKernel):
    """Stores the best element for each of ``n_groups`` values of ``ids``.

    A group without members gets -1, and one whose members are all no candidates gets ``no_candidate``. With
    ``catches_strays``, the last group also takes all ids that are too large.
    """

    id_dtype: np.dtype
    is_large: bool = False  # is a table too large for a core's cache?

    def plan(self, length: int, n_groups: int, units: int) -> dict[str, int]:
        """The scalar arguments. The tables have ``parts * pitch`` entries. *length* may be 0."""
        config, tuning, size = self.config, self.config.tuning, self.config.group_size
        most = clamp(16 * length // tuning.group_bytes, 1, units * tuning.wave_per_unit)
        if config.is_gpu:
            parts = clamp(_GPU_ENTRIES // n_groups, 1, most)
        else:  # each table has to be cleared and merged, and its first elements all change it
            parts = max(min(length // (2 * n_groups), units), min(length // (4096 * n_groups), most), 1)
        parts = max(min(parts, most), ceil_div(length, LONGEST_PART))
        shares = max(most // parts, 1) if config.is_gpu else 1
        share = max(ceil_div(length, parts * shares * size), 1) * size
        pitch = (n_groups | 31) + 1  # no two tables share a line, and each has room for a spare entry
        sizes = {"length": length, "n_groups": n_groups, "parts": parts, "pitch": pitch, "groups": parts * shares}
        sizes |= {"shares": shares, "share_length": share}
        if not config.is_gpu:
            return {**sizes, "merges": clamp(16 * parts * n_groups // tuning.group_bytes, 1, 4 * units)}
        bits = min(bits_for(ceil_div(parts, 4)), bits_for(size))
        clears = ceil_div(parts * pitch, CLEARED * size)
        return {**sizes, "team_bits": bits, "merges": ceil_div(n_groups, size >> bits), "clears": clears}

    def write(self, w: RowWriter) -> None:
        tables = GpuTables(w, self.id_dtype) if self.config.is_gpu else CpuTables(w, self.id_dtype, self.is_large)
        tables.fill()
        w.global_barrier()
        tables.merge()
