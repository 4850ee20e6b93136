"""Choose a GPU's teams: how many work-items share a tile of rows, and how many teams make a group."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce
from operator import or_

import numpy as np

from argred.schedules.arithmetic import bits_for, clamp, power_up_to
from argred.schedules.general.costs import SMALL_TEAM, WARP, work
from argred.schedules.general.dependence import dependence
from argred.schedules.general.plans import LaunchPlan
from argred.schedules.general.scopes import dependents
from argred.schedules.general.tree import Body, Fold, Loop, Variables, loops_in, loops_of, walk, writes
from argred.schedules.table import Machine

GROUP_SIZE, UNIT_ITEMS = 256, 2048  # work-items in a usual group, and in one compute unit
_CACHE = 1 << 24  # the bytes that the last cache is sure to keep
_LOCAL_BYTES = 44 << 10  # for one group. NVIDIA's compiler takes a few of its 48 KiB for itself
_TILED_SHARE = 2  # so many times fewer work-items fit into a compute unit if each holds a tile
# With fewer steps, combining the results costs a work-item more than its share of the loop.
_STEPS_EACH, _STEPS_FOR_TILE = 4, 16


def with_teams(plan: LaunchPlan, machine: Machine, variables: Variables) -> LaunchPlan:
    """Give each job as many work-items as it takes to fill the GPU, and as its loops can occupy."""
    (folded, passed), local_bytes = _exchanged_bytes(plan, variables), min(machine.local_bytes, _LOCAL_BYTES)
    largest = power_up_to(clamp(local_bytes // (folded + passed), 1, min(machine.max_group_size, 2 * GROUP_SIZE)))
    group = min(GROUP_SIZE, largest)
    if plan.has_wide_rows:
        loops = list(_outermost_spreadable(plan.body, variables))
    else:
        loops = [loop for loop in loops_in(plan.body) if loop.iname in plan.wide]
    if not loops:  # small groups give each compute unit some of a few jobs
        return replace(plan, group_size=min(group, max(1 << bits_for(plan.jobs // machine.units), WARP)))

    has_tile = plan.has_wide_rows and (plan.is_tiled or plan.is_deep)
    wanted = machine.units * UNIT_ITEMS // (_TILED_SHARE if has_tile else 1) // plan.jobs
    hot = max(loops, key=lambda loop: work([loop]))
    steps, shared = plan.steps_of(hot), frozenset(loop.iname for loop in loops)
    if plan.has_wide_rows:
        # With a whole warp abreast, what all rows read is loaded once for it.
        abreast = WARP if plan.is_tiled and plan.is_heavy else SMALL_TEAM
        abreast = min(abreast, 1 << bits_for(plan.steps_of(plan.rows[-1])))
        team = power_up_to(clamp(wanted, 1, min(steps if plan.is_heavy else steps // 2, largest // abreast)))
        group = max(group, min(team * abreast, largest))
        team = team if _teams_keep_step(plan, shared, variables) else 1
    else:
        # Rows that are read twice have to stay in the cache, so only a few may be under way at a time.
        for_cache = machine.units * UNIT_ITEMS * _reread_bytes(loops, variables) // _CACHE
        most = largest if plan.jobs < machine.units or for_cache > group else group
        least = clamp(steps // _STEPS_EACH, SMALL_TEAM, WARP)
        around = next(loops_of(path) for node, path in walk(plan.body) if node is hot)
        if sum(plan.slots_of(loop) > 1 for loop in (*plan.rows, *around)) > 1:  # a whole tile of results to combine
            least, most = SMALL_TEAM, min(most, max(hot.typical // _STEPS_FOR_TILE, SMALL_TEAM))
        team = power_up_to(clamp(max(wanted, for_cache, least), 1, min(max(steps, 4), most)))
        if team > 1 and not _teams_keep_step(plan, shared, variables):
            group = team = max(team, min(WARP, group))
    group = max(team, min(group, team << bits_for(plan.jobs)))
    plan = replace(plan, exchanged_slots=(local_bytes // group - passed) // folded)
    return replace(plan, team=team, group_size=group, shared=shared if team > 1 else frozenset())


def _exchanged_bytes(plan: LaunchPlan, variables: Variables) -> tuple[int, int]:
    """The local memory that a work-item needs for the results of folds, and at most for other values."""
    steps = (node for node, _ in walk(plan.body) if isinstance(node, Fold))
    fields = reduce(or_, (Counter(step.operation.dtypes) for step in steps), Counter[np.dtype]())
    others = {variables.dtype(name) for name in writes(plan.body)} - fields.keys()
    return max(sum(dtype.itemsize for dtype in fields.elements()), 1), sum(dtype.itemsize for dtype in others)


def _reread_bytes(loops: Sequence[Loop], variables: Variables) -> int:
    """The most that a job reads in one of the *loops*, of an array that a later one reads too."""
    arrays = [frozenset(filter(variables.is_array, loop.reads)) for loop in loops]
    pairs = ((loop, name) for k, loop in enumerate(loops) for later in arrays[k + 1 :] for name in arrays[k] & later)
    return max((loop.typical * variables.dtype(name).itemsize for loop, name in pairs), default=0)


def _outermost_spreadable(body: Body, variables: Variables) -> Iterator[Loop]:
    for node in body:
        if isinstance(node, Loop) and not node.is_tiny and dependence(node, variables).is_spreadable:
            yield node
        else:
            yield from _outermost_spreadable(node.children, variables)


def _teams_keep_step(plan: LaunchPlan, shared: frozenset[str], variables: Variables) -> bool:
    """Can several teams be in one group? All must reach the same barriers, also one that computes nothing."""
    idle = writes(plan.body) if plan.updates_in_place(variables) else frozenset()
    moving = dependents(plan.body, frozenset(row.iname for row in plan.rows)) | idle
    around = (path for node, path in walk(plan.body) if isinstance(node, Loop) and node.iname in shared)
    return all(moving.isdisjoint(outer.operands) for path in around for outer in path)
