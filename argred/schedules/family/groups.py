"""The best of each group of one row, whose elements name their groups in any order.

The row is cut into consecutive parts, and each part has a table with an entry for each group. An entry holds the
offset of the group's best so far in that part. A last stage merges the tables.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from argred.schedules.arithmetic import bits_for, ceil_div, clamp
from argred.schedules.family.base import SPARE_BYTES, KernelConfig, RowKernel, RowSource, RowWriter
from argred.schedules.family.group_tables import LONGEST_PART
from argred.schedules.family.groups_cpu import CpuTables
from argred.schedules.family.groups_gpu import CLEARED, GpuTables
from argred.schedules.table import Machine

_SAMPLED = 256  # elements of each group, from which a GPU takes the first bars
_CACHED_GROUPS = 1 << 17  # the most whose table stays in a core's cache
_GPU_ENTRIES = 1 << 15  # in all tables. With fewer, too many work-items would meet at one


@dataclass(frozen=True)
class Groups(RowKernel):
    """Stores the best element for each of ``n_groups`` values of ``ids``.

    A group without members gets -1, and one whose members are all no candidates gets ``no_candidate``. With
    ``catches_strays``, the last group also takes all ids that are too large.
    """

    id_dtype: np.dtype
    is_large: bool = False  # is a table too large for a core's cache?
    n_bars: int = 0  # that a GPU's local memory holds, if it holds those of all groups

    @classmethod
    def suiting(
        cls, source: RowSource, config: KernelConfig, keys: Sequence[np.dtype], id_dtype: np.dtype, n_groups: int,
        machine: Machine,
    ) -> Groups:  # fmt: skip
        if not config.is_gpu:
            return cls(source, config, id_dtype, is_large=n_groups > _CACHED_GROUPS)
        # Some drivers add up the local memory of all stages, and the last has a candidate for each work-item.
        merging = config.group_size * (sum(dtype.itemsize for dtype in (*keys, config.position_dtype)) + 1)
        most = (machine.local_bytes - merging - SPARE_BYTES) // 4
        return cls(source, config, id_dtype, n_bars=next((room for room in (most // 8, most) if room >= n_groups), 0))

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
        sizes["sample_length"] = min(ceil_div(_SAMPLED * n_groups, parts * shares), share // 4)
        clears = ceil_div(parts * pitch, CLEARED * size)
        return {**sizes, "team_bits": bits, "merges": ceil_div(n_groups, size >> bits), "clears": clears}

    def write(self, w: RowWriter) -> None:
        tables = (
            GpuTables(w, self.id_dtype, self.n_bars)
            if self.config.is_gpu
            else CpuTables(w, self.id_dtype, self.is_large)
        )
        tables.fill()
        w.global_barrier()
        tables.merge()
