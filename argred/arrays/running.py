"""The running best along an axis."""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np

from argred.arrays.elements import Elements
from argred.arrays.lines import Lines, along_one_axis, pick_along, result_arrays
from argred.arrays.places import Place
from argred.arrays.workspace import View, Workspace
from argred.schedules.family.scans import Scan

_SCAN_WORK = 16  # for an element. Most of it is the first touch of the results' pages


def running_best(place: Place, elements: Elements, axis: Any) -> tuple[list[Any], Any]:
    function = f"cum{elements.ranking.function[-3:]}"
    elements, axis = along_one_axis(function, elements, axis)
    return pick_along(place, elements, axis, elements.shape[axis], scan, function)


def scan(space: Workspace, lines: Lines, index: View, value: View | None) -> None:
    rows, inner = prod(lines.row_shape), abs(index.strides[-1])  # the results are most of the traffic
    strided = inner > 1
    kernel = Scan(lines.source, lines.style(space.machine, "cummin", "strided" if strided else "contiguous"), strided)
    work = _SCAN_WORK * lines.length
    plan = kernel.plan(rows, inner, lines.length, lines.units(space.machine, work))
    sizes, arrays = result_arrays(index, value)
    is_split = plan["parts"] > 1
    arrays["notes"] = space.scratch((rows * plan["parts"],), np.int64) if is_split else index._replace(memory=None)
    for storing in (0, 1) if is_split else (1,):
        lines.run_in_waves(space, kernel, {**plan, **sizes, "storing": storing}, arrays, work)
