"""Choose the filters for a search on a GPU: their forms, the shapes of their tiles, and the sizes of their lists."""

from __future__ import annotations

from collections.abc import Callable
from math import gcd, isqrt
from typing import NamedTuple

import numpy as np

from argred.inputs.views import View
from argred.operations import searches
from argred.operations.searches import Query
from argred.schedules.arithmetic import bits_for, ceil_div
from argred.schedules.neighbours.base import holding_dtype
from argred.schedules.neighbours.forms import (
    SMALL_ERROR,
    Cosines,
    Differences,
    Dots,
    Filter,
    RoundedDifferences,
    Rounding,
    Squares,
)
from argred.schedules.neighbours.gpu_base import QUAD
from argred.schedules.neighbours.gpu_held import PLACES
from argred.schedules.neighbours.gpu_pack import STEP, STEP_WORDS, WARP, WORD
from argred.schedules.neighbours.gpu_tiles import GroupShape, RowReaders
from argred.schedules.table import Machine

_FLOAT32 = np.dtype(np.float32)

#: Lines, work-items across, rows, columns and quads. Smaller devices, and few dimensions or centres, get less of each.
_PACKED_TILE = GroupShape(16, 8, 8, 16, 2, on_tensor_cores=True, is_packed=True)
_SMALL_TILE = GroupShape(32, 4, 4, 16, 2, on_tensor_cores=True, is_packed=True)
#: For up to 16 points, up to 32, and more, if the centres are rows of four bytes a coordinate.
_STREAMED_TILES = [
    GroupShape(8, 16, *sizes, on_tensor_cores=True, joined_bits=1) for sizes in [(2, 8, 4), (4, 4, 4), (8, 8, 2)]
]
_WIDE_COLUMNS, _WIDE_QUADS = 8, 2  # for wider coordinates
_NARROW_QUADS = 4  # for narrower ones
_WIDE_TILE, _FLAT_TILE = GroupShape(32, 4, 4, 16, 4), GroupShape(4, 32, 4, 4, 8)
EXACT_TILE = GroupShape(16, 8, 4, 4, 4)
GROUP_SIZE, _SHORT_TILE, _FEW_COLUMNS = 128, 32, 4

# Work is counted in the instructions of one work-item.
_FEW_DIMENSIONS = 16  # up to here points are held in registers, by a kernel for each number
_HELD_PER_UNIT, _SHORT_SWEEP = 256, 2048  # the points that fill a unit then, and the work for a point that needs none
_TENSOR_DIMENSIONS, _TENSOR_CROWD = 12, 16  # with fewer, or with centres more crowded, 11 bits are too coarse
_TENSOR_TERMS = 16  # take the time of one instruction there
_MANY_POINTS = 192  # are worth packing the centres
_FEW_PACKED, _MANY_PACKED = 512, 1 << 15  # the centres for a small tile, and for a sample
_MANY_CENTERS = 8192  # from here on, a sample costs less than to keep the leaders of all
_SECOND_FILTER = 64  # times the least work for a first one
_PAIR_WORK, _ENTRY_WORK = 5, 400  # beside the terms of a pair, and for a collected centre
_SHORT_LIST, _SQUARE_WORK, _SORT_WORK = 64, 20, 256  # a check's work grows with the square of a list, unlike a sort's

# A scan
_SCANNED_POINTS, _PLAIN_POINTS = 16, 4  # the most for one, and for one that has no use for tensor cores
_TEAM_ROWS = {1: 8, 2: 8, 4: 8, 8: 8, 16: 4}  # by the points that a team holds
_LARGEST_TEAM, _SMALL_TEAM = 16, 4
_BUSY_POINTS, _SHIFT_POINTS = 8, 3  # take longer to multiply than float32 takes to read, and as long as a shift
_LOAD_BYTES, _SUM_BYTES = 16, 5  # of a load, and of a sum in local memory with its padding
_HINTED_DIMENSIONS = 128  # from here on, a scan of 16-bit floats on tensor cores gains from hints to the cache

# The sizes of lists
_MOST_SKIP_BITS, _SHORT_ROOM = 5, 8  # and the skip that lists allow for, however many the points are
_CAPACITY = 1024  # of a check's group, which is twice that for long lists and for few points
_ENTRY_BYTES, _TEAM_BYTES, _LIST_BYTES = 20, 20, 8  # in that group, and of an entry in a list
_SCRATCH_BYTES, _POINT_BYTES = 1 << 27, 32  # the most for all points, or for each if that is more


class Way(NamedTuple):
    """A filter, how it is planned, and the scratch memory that it takes for each point."""

    form: Filter
    error: float  # the bound on its rounding
    shape: GroupShape | None  # or the points are held in registers
    skip_bits: int | None = None  # of the sample, if there is one
    room: int = 0
    is_scan: bool = False  # for a few points, by the kernels of gpu_scan.py


def _capacity(machine: Machine, needed: int, *, is_roomy: bool = False) -> int:
    """The entries that a check's group holds."""
    wanted = _CAPACITY << (is_roomy or _least_room(needed) > _CAPACITY // 2)
    return min(wanted, 1 << max((machine.local_bytes - _TEAM_BYTES * GROUP_SIZE) // _ENTRY_BYTES, 1).bit_length() - 1)


def _least_room(needed: int) -> int:
    """The entries to allow for each centre that one of the sample stands for. More are seldom collected."""
    return 2 * needed + 14 + min(2 * needed - 2, 18)


def is_long(machine: Machine, k: int, m: int, d: int) -> bool:
    """Is this a list for the kernels of top-k?"""
    return k > _SHORT_LIST and (_least_room(k) > _capacity(machine, k) or _SQUARE_WORK * k * k > m * (d + _SORT_WORK))


def suits_tensor_cores(metric: str, n: int, m: int, d: int) -> bool:
    if m <= _SHORT_TILE or n * m * d < searches._SMALL_SEARCH:
        return False
    return metric != "manhattan" and d >= _TENSOR_DIMENSIONS and m ** (2 / d) <= _TENSOR_CROWD


class Chooser:
    """The choices for the points and the centres in *inputs*. No buffer may have more than *max_bytes*."""

    def __init__(self, machine: Machine, query: Query, inputs: list[View], max_bytes: float) -> None:
        (points, centers), self.machine, self.query = inputs, machine, query
        self.n, self.d = points.shape
        self.metric, self.centers = query.metric.removeprefix("sq"), centers
        self.holding_dtype = holding_dtype(points.dtype, centers.dtype)
        self.group_size = min(GROUP_SIZE, 1 << machine.max_group_size.bit_length() - 1)
        self.needed = min(query.k + (query.own_offset is not None), query.m)
        self.capacity = _capacity(machine, self.needed, is_roomy=self.n <= machine.units)
        self.scan_capacity = min(self.capacity, _CAPACITY)
        self.most_bytes = min(max(_SCRATCH_BYTES, _POINT_BYTES * self.n), query.room, max_bytes)

    def ways(self) -> list[Way]:
        """The filters. Where the exact sweep would be short for all points, a second is not worth its launches."""
        work = self.n * max(self.query.m, _SHORT_TILE) * (self.d + _FEW_DIMENSIONS)
        return self._all_ways()[: 1 if work < _SECOND_FILTER * searches._SMALL_SEARCH else 2]

    def _all_ways(self) -> list[Way]:
        """The quickest filter that may do, and then one that clusters far apart do not defeat."""
        metric, n, m, d = self.metric, self.n, self.query.m, self.d
        rounding = Rounding.of(_FLOAT32, self.query.key_dtype)
        is_small = max(n, EXACT_TILE.lines) * m * d < searches._SMALL_SEARCH or m < 2
        if is_small or max(n, m) >= 2**30 or not rounding.on_tensor_cores.holds_for(d):
            return []
        if max(_least_room(self.needed), self.group_size) > self.capacity or self.group_size < PLACES:
            return []
        differences = Differences if self.holding_dtype == _FLOAT32 else RoundedDifferences
        safe: Callable[..., Filter] = Dots if metric == "dot" else Cosines if metric == "cosine" else differences
        is_flat, crowd = n <= _FLAT_TILE.points, m ** (2 / d)
        quick = Squares if metric == "euclidean" and crowd <= searches.CROWDED and not is_flat else safe
        forms = [form(metric, _FLOAT32, rounding) for form in dict.fromkeys((quick, safe))]
        error, plain = rounding.at(d), _FLAT_TILE if is_flat else _WIDE_TILE
        if self._suits_scan(rounding):
            return self._scans(forms[0], rounding)
        if self.needed == 1 and d <= _FEW_DIMENSIONS and forms[0].starts_at_offset:
            if m * (d + _PAIR_WORK) <= _SHORT_SWEEP:
                return [Way(form, error, None) for form in forms]
            if n >= _HELD_PER_UNIT * self.machine.units:
                return [Way(forms[0], error, None), *(self._tiled(form, error, _WIDE_TILE) for form in forms[1:])]
        if self.query.on_tensor_cores and suits_tensor_cores(metric, n, m, d):
            form = Squares(metric, _FLOAT32, rounding) if metric == "euclidean" else forms[0]
            first = self._tiled(form, rounding.on_tensor_cores.at(d), self._tensor_tile())
            return [first, self._tiled(forms[-1], error, plain)]
        return [self._tiled(form, error, plain) for form in forms]

    def _suits_scan(self, rounding: Rounding) -> bool:
        is_bounded = 2 * rounding.on_tensor_cores.at(self.d) < SMALL_ERROR
        is_short = self.query.m * (self.d + _PAIR_WORK) <= _SHORT_SWEEP
        has_room = 4 * max(self.needed, PLACES) <= self.scan_capacity
        return self.n <= _SCANNED_POINTS and has_room and is_bounded and not is_short

    def _scans(self, form: Filter, rounding: Rounding) -> list[Way]:
        """One in plain arithmetic, and perhaps one on tensor cores ahead of it."""
        metric, n, d = self.metric, self.n, self.d
        plain = Way(form, rounding.at(d), self._row_tile() or self._fitted(_FLAT_TILE, _FLOAT32), is_scan=True)
        if n > _PLAIN_POINTS and self.query.on_tensor_cores and suits_tensor_cores(metric, n, self.query.m, d):
            form = Squares(metric, _FLOAT32, rounding) if metric == "euclidean" else form
            is_narrow = self.centers.dtype.itemsize == 2 and searches.operand_of(self.centers).unit
            shape = self._tensor_tile()._replace(looks_ahead=is_narrow and d >= _HINTED_DIMENSIONS)
            return [Way(form, rounding.on_tensor_cores.at(d), shape, is_scan=True), plain]
        return [plain]

    def _row_tile(self) -> GroupShape | None:
        """The tile of teams that read rows in place, if those lie along memory and their sums fit."""
        group, teams = self.group_size, self._row_readers()
        if not searches.operand_of(self.centers).unit or group < WARP:
            return None
        if _SUM_BYTES * (teams.points + 1) * teams.rows * group > self.machine.local_bytes:
            return None
        length = group * teams.rows // teams.size
        across = min(length, group)
        lines = group // across
        return GroupShape(lines, across, ceil_div(teams.points, lines), length // across, 1, teams=teams)

    def _row_readers(self) -> RowReaders:
        """A large team reads whole lines of memory. A small one leaves fewer work-items idle, and adds up less."""
        centers, points, itemsize = self.centers, 1 << bits_for(self.n), self.centers.dtype.itemsize
        in_words = "CUDA" in self.machine.name and centers.dtype.name in ("float32", "float16", "bfloat16")
        grain = gcd(centers.start, centers.strides[0], self.d, _LOAD_BYTES // itemsize if in_words else QUAD)
        is_shifted = in_words and grain < QUAD
        width = _LOAD_BYTES // itemsize if is_shifted else max(grain, QUAD)
        if is_shifted and self.readable_rows(width) < self.group_size:
            width, in_words, is_shifted = QUAD, False, False
        loads = ceil_div(self.d + is_shifted * (width - grain), width)
        is_busy = (points + _SHIFT_POINTS * is_shifted) * _FLOAT32.itemsize >= _BUSY_POINTS * itemsize
        size = min(1 << bits_for(loads), _LARGEST_TEAM >> is_busy)
        while size > _SMALL_TEAM and 4 * loads < 3 * size * ceil_div(loads, size):
            size //= 2
        size = min(size, self.group_size // width) if is_shifted else size
        return RowReaders(size, _TEAM_ROWS[points], points, width, in_words, is_shifted)

    def readable_rows(self, width: int) -> int:
        """The first rows, which aligned loads of this *width* can cover without passing the end of the last."""
        start, stride, m = self.centers.start, self.centers.strides[0], self.query.m
        beyond = (start + (m - 1) * stride + self.d) % width
        return m - ceil_div(beyond, stride) if stride > 0 else 0

    def _tiled(self, form: Filter, error: float, shape: GroupShape) -> Way:
        m, needed = self.query.m, self.needed
        shape = shape if shape.on_tensor_cores else self._fitted(shape, _FLOAT32)
        if needed == 1 and m < (_MANY_PACKED if shape.is_packed else _MANY_CENTERS) and self.n > _FLAT_TILE.points:
            return Way(form, error, shape)
        terms = self.d // _TENSOR_TERMS if shape.on_tensor_cores else self.d
        work = m * (_PAIR_WORK + terms) * max(_MANY_POINTS // self.n, 1)  # few points wait for memory
        # The lists of many points are kept short, or they would need many batches, and teams that are mostly idle.
        affordable = max(int(self.most_bytes) // (_LIST_BYTES * self.n), _SHORT_ROOM * _least_room(needed))
        room = min(affordable, self.capacity)
        most = min(isqrt(work // (_ENTRY_WORK * needed)), room // _least_room(needed), m // (8 * needed))
        bits = min(max(most, 1).bit_length() - 1, _MOST_SKIP_BITS)
        return Way(form, error, shape, bits, min(2 * _least_room(needed) << bits, room, m))

    def _tensor_tile(self) -> GroupShape:
        if self.n >= _MANY_POINTS:
            return _SMALL_TILE if self.query.m <= _FEW_PACKED else _PACKED_TILE
        shape = next((tile for tile in _STREAMED_TILES if self.n <= tile.points), _STREAMED_TILES[-1])
        if self.centers.dtype.itemsize > 4:
            shape = shape._replace(columns=_WIDE_COLUMNS, quads=_WIDE_QUADS)
        if self.centers.dtype.itemsize < 4:
            shape = shape._replace(quads=_NARROW_QUADS, joined_bits=shape.joined_bits + 1)
        quads = min(shape.quads, 1 << bits_for(ceil_div(self.d, STEP)))
        return shape._replace(quads=quads, joined_bits=min(shape.joined_bits, bits_for(quads)))

    def _fitted(self, shape: GroupShape, dtype: np.dtype, *, has_keys: bool = False) -> GroupShape:
        """*shape* without what the data leaves empty, and within the device's limits."""
        if shape.across == 4:
            columns = max(1 << bits_for(self.query.m), _SHORT_TILE) // shape.across
            shape = shape._replace(columns=min(shape.columns, columns))
        if self.group_size < GROUP_SIZE:  # such a device has few registers too
            shape = shape._replace(columns=min(shape.columns, _FEW_COLUMNS))
        shape = shape._replace(quads=min(shape.quads, 1 << bits_for(ceil_div(self.d, QUAD)), self.group_size))

        def halved(shape: GroupShape) -> GroupShape:
            name = "lines" if shape.lines >= shape.across else "across"
            return shape._replace(**{name: getattr(shape, name) // 2})

        def n_bytes(shape: GroupShape) -> int:
            return shape.local_bytes(dtype) + has_keys * shape.length * (shape.points + 2) * dtype.itemsize

        while shape.group_size > self.group_size:
            shape = halved(shape)
        while n_bytes(shape) > self.machine.local_bytes and shape.group_size > 1:
            shape = shape._replace(quads=shape.quads // 2) if shape.quads > 1 else halved(shape)
        return shape

    def _least_parts(self, shape: GroupShape) -> int:
        """A class tells of two centres. With so many classes, few have more of the best than that."""
        return ceil_div(4 * self.needed, 3 * shape.across)

    def point_bytes(self) -> int:
        """About the most scratch memory that a point takes."""

        def n_bytes(shape: GroupShape, room: int) -> int:
            copy = shape.on_tensor_cores * self._steps(shape) * STEP_WORDS * WORD.itemsize
            return copy + 8 * room + 12 * shape.across * self._least_parts(shape)

        return max([16 * self.needed, *(n_bytes(way.shape, way.room) for way in self.ways() if way.shape)]) + 16

    def _steps(self, shape: GroupShape) -> int:
        """Those of a packed row, which are whole stages."""
        return ceil_div(self.d, STEP * shape.quads) * shape.quads
