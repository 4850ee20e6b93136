"""The shape and the sizes of a CPU's sweep for the nearest centres, as its registers and caches allow."""

from __future__ import annotations

from typing import NamedTuple

from argred.schedules.arithmetic import ceil_div, clamp
from argred.schedules.neighbours.cpu import GRAIN, MOST_BLOCK
from argred.schedules.neighbours.grid import MOST_DIMENSIONS
from argred.schedules.neighbours.keepers import MOST_BATCH, CrossedLeaders, Keeper, Leaders, Queues, TileShape
from argred.schedules.neighbours.lists import Ranking
from argred.schedules.table import Machine

_PANEL_BYTES, _STAGED_BYTES = 1 << 19, 1 << 15  # for the second cache, and for the first
_LEAST_BATCH = 256  # points, for which it costs little to stage the centres
_WHOLE_TILES = 3 * GRAIN  # centres, which fill tiles of 4, of 6 and of 8
_FEW_DIMENSIONS = 64  # up to here, keeping the leaders takes much of the time
_UNROLLED = 4  # up to here a sweep is compiled for each number of dimensions
_LONG_PAIRS = 128  # dimensions. With more, a wide panel of 16-bit integers outgrows half of the first cache
_LEAST_QUEUE = 8

_GRID_CROWD = 1 << 16  # the squared extent of evenly spread centres over their squared distance, as CROWDED is
_GRID_TERMS = 1 << 13  # for each core and each centre. Fewer do not pay for putting that on the grid
_GRID_RUN, _GRID_RUNS_PER_UNIT = 256, 16  # the fewest points of a group, and the most groups


class SweepSizing(NamedTuple):
    """A sweep of *n* points and *m* centres in *d* dimensions, with lists of *kept* entries."""

    ranking: Ranking
    n: int
    m: int
    d: int
    kept: int
    native_lanes: int
    room: float  # the bytes for the copies of all groups, and as many for their lists
    in_pairs: bool = False  # is it the sweep in 16-bit integers?

    @property
    def keeps_one(self) -> bool:
        return self.kept == 1 and self.m < 2**31

    @property
    def keeper(self) -> type[Keeper]:
        if not self.keeps_one:
            return Queues
        return CrossedLeaders if self.ranking.is_filter and self.d <= _FEW_DIMENSIONS else Leaders

    @property
    def _row_bytes(self) -> int:
        return self.d * self.ranking.form.dtype.itemsize

    def _queue(self, rows: int) -> int:
        """One as long as the list takes the fewest steps of sorting. A whole tile must fit in at any time."""
        return 0 if self.keeps_one else min(max(self.kept, _LEAST_QUEUE), self.m) + rows

    @property
    def _fitting(self) -> tuple[int, int]:
        """The rows that all groups together may copy, and the points for which they may keep lists."""
        list_bytes = 2 * self.ranking.form.dtype.itemsize * (self.kept + self._queue(0))
        return int(self.room // self._row_bytes), int(self.room // (2 * list_bytes))

    def tile(self) -> tuple[TileShape, int | None]:
        """Its shape, and the number of dimensions if the loop over them is to be unrolled."""
        is_filter, width = self.ranking.is_filter, 4 * self.native_lanes // self.ranking.form.dtype.itemsize
        vectors = 4 if self.native_lanes == 16 else 2
        while vectors > 2 - is_filter and vectors * width >= min(2 * self.n, *(x // 2 for x in self._fitting)):
            vectors //= 2
        if self.keeper is CrossedLeaders and self.in_pairs:
            return (TileShape(4, vectors, width) if self.d >= width else TileShape(6, min(vectors, 2), width)), None
        if self.keeper is CrossedLeaders:
            # Each row's best needs a register beside its sum. One vector takes a load for each product, which suits
            # only the shortest sums.
            fixed = self.d if self.d <= _UNROLLED else None
            return TileShape(8, 1, width) if fixed and width == 16 else TileShape(6, min(vectors, 2), width), fixed
        if self.in_pairs and self.d > _LONG_PAIRS:
            return TileShape(8, min(vectors, 2), width), None
        return TileShape({1: 8, 2: 6, 4: 6 if is_filter else 4}[vectors], vectors, width), None

    def sizes(self, shape: TileShape, jobs: int, most_parts: int) -> dict[str, int]:
        """The kernel's arguments, for up to so many *jobs*."""
        n, panel, (rows, lists) = self.n, shape.panel, self._fitting
        groups = clamp(min(rows // (panel + GRAIN), lists // panel), 1, jobs)
        panel_bytes = _PANEL_BYTES if self.m > MOST_BLOCK else _PANEL_BYTES // 4  # few centres are soon staged again
        most = min(clamp(panel_bytes // self._row_bytes, _LEAST_BATCH, MOST_BATCH), rows // (2 * groups))
        most = max(min(most, lists // groups) // panel, 1) * panel
        if n >= _LEAST_BATCH * groups:  # as many equal batches for each group
            batches = ceil_div(n, most * groups) * groups
        else:  # the groups share out the centres too
            batches = max(ceil_div(n, min(most, _LEAST_BATCH)), ceil_div(groups, most_parts))
        batch = min(ceil_div(n, batches * panel) * panel, most)
        block = clamp(_STAGED_BYTES // self._row_bytes // _WHOLE_TILES * _WHOLE_TILES, _WHOLE_TILES, MOST_BLOCK)
        block = block if groups * (batch + block) <= rows else GRAIN
        return {"batch": batch, "block": block, "queue": self._queue(shape.rows), "jobs": groups, "groups": groups}


class GridSizing(NamedTuple):
    """The search of grid_search.py, for *n* points and *m* centres in *d* dimensions."""

    n: int
    m: int
    d: int
    machine: Machine

    @property
    def is_worth_it(self) -> bool:
        """One core lays the grid, and the groups share out only the points."""
        is_fine_enough = self.d <= MOST_DIMENSIONS and self.m ** (2 / self.d) <= _GRID_CROWD
        return is_fine_enough and self.n >= max(_GRID_RUN, _GRID_TERMS // (self.d + 5)) * self.machine.units

    @property
    def shape(self) -> TileShape:
        return TileShape(self.machine.native_lanes // 2, 2, self.machine.native_lanes)

    @property
    def arrays(self) -> dict[str, int]:
        """The lengths of those that hold int32."""
        places = ceil_div(self.m, self.shape.width) * self.shape.width
        words, table = places * (ceil_div(self.d, 2) + 1), 2 << self.m.bit_length()
        return {"grid": words, "center_numbers": places, "holders": table, "grid_count": 1}

    def sizes(self, most_groups: int) -> dict[str, int]:
        """The allowance is about as much work as the exact sweep of a panel, less its two sweeps on the grid."""
        panel, groups = self.shape.panel, min(self.n // _GRID_RUN, self.machine.units * _GRID_RUNS_PER_UNIT)
        run = ceil_div(self.n, clamp(most_groups, 1, groups) * panel) * panel
        return {"run": run, "groups": ceil_div(self.n, run), "allowance": panel * (2 + self.m // 128)}
