"""The numbers that tune a schedule."""

from __future__ import annotations

import csv
from dataclasses import dataclass, fields, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pyopencl as cl


@dataclass(frozen=True)
class Tuning:
    group_size: int  # work-items in a group
    groups_per_unit: int  # the most groups for each compute unit
    wave_per_unit: int  # the same where rows are cut into parts. On a GPU, as many as run at once
    group_bytes: int  # the least input that is worth a group
    worker_bytes: int  # GPU: the least input for a work-item. CPU: the most for a part of a strided row
    split_bytes: int  # the least input for one group that is worth a second stage
    lanes: int  # the most elements in a vector
    unroll: int  # vectors that are read before the first is compared
    tile_rows: int  # rows that are reduced side by side
    min_team: int  # GPU: work-items for a row that has a cache line for each, so that their reads coalesce
    max_team: int  # GPU: the most work-items for a row, if there are enough rows to fill the device
    short_row: int  # CPU: rows shorter than this are reduced side by side, although they are contiguous


@dataclass(frozen=True)
class Row:
    device: str  # "cpu", "gpu", or a part of the platform's and the device's name
    operation: str
    dtype: str
    shape: str
    tuning: Tuning


@dataclass(frozen=True)
class Machine:
    """What a schedule needs to know of a device."""

    kind: str  # "cpu" or "gpu"
    name: str
    units: int
    max_group_size: int
    rows: tuple[Row, ...]

    @classmethod
    def of(cls, device: Any) -> Machine:
        is_cpu = device.type & cl.device_type.CPU and not device.type & cl.device_type.GPU
        kind, name = "cpu" if is_cpu else "gpu", f"{device.platform.name} {device.name}"
        rows = tuple(row for row in _rows() if row.device == kind or row.device in name)
        return cls(
            kind, name, device.max_compute_units, min(device.max_work_group_size, device.max_work_item_sizes[0]), rows
        )

    def tuning(self, operation: str, dtype: np.dtype, shape: str) -> Tuning:
        """The last row of the table that fits, within the device's limits."""
        fitting = (r for r in reversed(self.rows) if r.operation in ("*", operation) and r.dtype in ("*", dtype.name))
        tuning = next(row.tuning for row in fitting if row.shape == shape)
        group_size = min(tuning.group_size, self.max_group_size)
        return replace(tuning, group_size=1 << (group_size.bit_length() - 1))


@cache
def _rows() -> list[Row]:
    with Path(__file__).with_name("table.csv").open(newline="") as file:
        return [
            Row(r["device"], r["operation"], r["dtype"], r["shape"], Tuning(*(int(r[f.name]) for f in fields(Tuning))))
            for r in csv.DictReader(file)
        ]
