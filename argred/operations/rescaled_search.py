"""Plan the kernels that mend a search in float64 whose exact form has overflowed or underflowed."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from argred.inputs.host import even_step
from argred.inputs.views import View
from argred.operations.base import INDEX
from argred.operations.searches import Query, Search
from argred.runtime.chunking import launch_work
from argred.runtime.plans import Planner
from argred.schedules.arithmetic import ceil_div
from argred.schedules.neighbours.rescaling import ALARMS, ClearAlarms, Rescale, Survey

_PAIR_WORK, _TERM_WORK = 24, 1
_GROUPS_PER_UNIT = 4


@contextmanager
def rescaled(planner: Planner, query: Query, inputs: list[View], results: list[View]) -> Iterator[Query]:
    """Around the plan of a search, which has to take the query that this yields.

    The *results* have an axis for k. They are the indices, perhaps the values, and perhaps their minor keys.
    """
    (index, value, minor, *_), machine = (*results, None, None), planner.machine
    assert index is not None
    alarms, mark = planner.scratch((len(ALARMS),), np.int32), planner.mark()
    query = query._replace(alarms=alarms)
    search = Search(planner, query, inputs, index, value)
    kernel, most_groups = (*search.operands, search.group_size), machine.units * _GROUPS_PER_UNIT
    if search.group_size == 1 or search.exact.multiplies:
        planner.call(ClearAlarms(*search.operands, 1), {"groups": 1}, {"alarms": alarms})
    planner.recycle(mark)
    yield query
    planner.recycle(mark)
    gate = alarms if search.group_size == 1 else None
    if search.exact.multiplies:
        with planner.idle_without(gate):
            groups = min(ceil_div(query.m, 64), 8 * most_groups)
            planner.call(Survey(*kernel, search.exact), search.sizes | {"groups": groups}, search.arrays)
    work = query.m * (_PAIR_WORK + _TERM_WORK * search.d) / launch_work(machine)
    rows = even_step(search.n, max(1 / work, machine.units * search.group_size))
    groups = min(ceil_div(rows, search.group_size), most_groups)
    size = (min(groups * search.group_size, rows) * query.k,)
    lists = {"keys": planner.scratch(size, query.key_dtype), "winners": planner.scratch(size, INDEX)}
    by_point = {name: search.arrays[name] for name in ("points", "index", "value")}
    by_point |= {"minor": minor} if minor else {}
    rescale = Rescale(*kernel, search.exact, query.order, query.metric == "euclidean", minor is not None)
    with planner.idle_without(None if minor else gate):
        for first in range(0, search.n, rows):
            parts = {name: view.part(0, first, rows) for name, view in by_point.items()}
            sizes = {"n": parts["index"].shape[0], "own_offset": search.sizes["own_offset"] + first, "groups": groups}
            sizes["levels"] = query.k.bit_length() - 1
            planner.call(rescale, search.sizes | sizes, search.arrays | lists | parts, load=min(rows * work, 1))
