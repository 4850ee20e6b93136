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
    group_bytes: int  # the least input that is worth a group
    worker_bytes: int  # GPU: the least input for a work-item. CPU: the most for a part of a strided row
    lanes: int  # the most elements in a vector
    unroll: int  # vectors that are read before the first is compared
    tile_rows: int  # rows that are reduced side by side
    short_row: int  # CPU: rows shorter than this are reduced side by side, although they are contiguous


@dataclass(frozen=True)
class Machine:
    """What a schedule needs to know of a device."""

    kind: str  # "cpu" or "gpu"
    name: str
    units: int
    max_group_size: int
    local_bytes: int

    @classmethod
    def of(cls, device: Any) -> Machine:
        is_cpu = device.type & cl.device_type.CPU and not device.type & cl.device_type.GPU
        group_size = min(device.max_work_group_size, device.max_work_item_sizes[0])
        name = f"{device.platform.name} {device.name}"
        return cls("cpu" if is_cpu else "gpu", name, device.max_compute_units, group_size, device.local_mem_size)

    def tuning(self, operation: str, dtype: np.dtype, shape: str) -> Tuning:
        """The last row of the table that fits, within the device's limits."""
        row = next(
            row
            for row in reversed(_rows())
            if (row["device"] == self.kind or row["device"] in self.name)
            and row["operation"] in ("*", operation)
            and row["dtype"] in ("*", dtype.name)
            and row["shape"] == shape
        )
        tuning = Tuning(**{field.name: int(row[field.name]) for field in fields(Tuning)})
        group_size = min(tuning.group_size, self.max_group_size)
        return replace(tuning, group_size=1 << (group_size.bit_length() - 1))


@cache
def _rows() -> list[dict[str, str]]:
    with Path(__file__).with_name("table.csv").open(newline="") as file:
        return list(csv.DictReader(file))
