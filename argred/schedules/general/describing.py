"""Say, for each loop nest of a planned kernel, where its work runs and what keeps it from running wider."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from math import prod
from typing import NamedTuple

from argred.schedules.general.costs import WARP, operations_in, refuses_lanes
from argred.schedules.general.dependence import dependence
from argred.schedules.general.planning import LaunchPlanner
from argred.schedules.general.plans import LaunchPlan
from argred.schedules.general.staging import Stage, host_can_count, launches_in
from argred.schedules.general.tree import Body, Loop, loops_in, loops_of, walk, with_body
from argred.schedules.report import LARGE, SMALL, NestSchedule, quoted

_SHORT = "its loops are too short to fill a vector"


class _Portion(NamedTuple):
    """The work of one statement, by the hints and guesses and by the hints alone, and where it runs."""

    work: int
    sure_work: int
    is_spread: bool
    is_vectorized: bool
    plan: LaunchPlan
    loops: Sequence[Loop]
    on_host: Sequence[Loop]


def describe_program(tree: Body, stages: Sequence[Stage], planner: LaunchPlanner) -> list[NestSchedule]:
    shares = defaultdict(list)
    for plan, around in launches_in(stages):
        for origin, share in _shares(plan, around, planner):
            shares[origin].append(share)
    nests = _nests(tree)
    return [_describe(ids, [share for origin in ids for share in shares[origin]], planner) for ids in nests]


def _nests(tree: Body) -> list[tuple[str, ...]]:
    """The instructions of each nest. What stands outside of all loops joins the nest before it, or the first."""
    origins = [
        dict.fromkeys(inner.origin for inner, _ in walk([node]) if getattr(inner, "origin", "")) for node in tree
    ]
    looping = {origin for node, ids in zip(tree, origins, strict=True) if loops_in([node]) for origin in ids}
    nests: list[dict[str, None]] = []
    early: dict[str, None] = {}
    for node, ids in zip(tree, origins, strict=True):
        if loops_in([node]):
            sharing = [nest for nest in nests if nest.keys() & ids]
            nests = [nest for nest in nests if nest not in sharing] + [{k: None for n in (*sharing, ids) for k in n}]
        else:
            (nests[-1] if nests else early).update(dict.fromkeys(origin for origin in ids if origin not in looping))
    return [tuple(nest) for nest in ([early | nests[0], *nests[1:]] if nests else [early]) if nest]


def _shares(plan: LaunchPlan, around: Sequence[Loop], planner: LaunchPlanner) -> Iterator[tuple[str, _Portion]]:
    for node, path in walk(plan.body):
        if getattr(node, "origin", ""):
            loops = [*plan.rows, *loops_of(path)]
            inames, repeats = {loop.iname for loop in loops}, [*around, *loops]
            if planner.is_gpu:
                items = plan.jobs * (1 if inames.isdisjoint(plan.shared) else plan.team)
                is_spread, is_vectorized = items > 1, items >= WARP
            else:
                is_spread, is_vectorized = plan.groups > 1, not inames.isdisjoint(plan.wide)
            amounts = (
                prod(loop.typical for loop in repeats if counts or not loop.is_guess) for counts in (True, False)
            )
            all_work, sure_work = (amount * operations_in(node) for amount in amounts)
            share = _Portion(all_work, sure_work, is_spread, is_vectorized, plan, loops, around)
            # One group of a GPU counts as one worker, if each step of a sequential loop has work for many.
            is_confined = plan.groups == 1 and _steps_around(share, planner) and not _has_short_steps(share, planner)
            yield node.origin, share._replace(is_spread=False) if is_confined else share


def _describe(ids: tuple[str, ...], shares: Sequence[_Portion], planner: LaunchPlanner) -> NestSchedule:
    total = sum(share.work for share in shares)
    serial, scalar = [s for s in shares if not s.is_spread], [s for s in shares if not s.is_vectorized]
    is_spread, is_vectorized = (2 * sum(share.work for share in rest) < total for rest in (serial, scalar))
    blocked = [share for share in serial if _dependency(share, planner) and not _has_short_steps(share, planner)]
    serial_work = sum(share.sure_work for share in blocked)
    reasons = []
    if not is_spread or serial_work >= LARGE:
        reasons.append(_why_serial(max(blocked if serial_work >= LARGE else serial, key=_work_of), planner))
    if not is_vectorized:
        why = (_why_serial if planner.is_gpu else _why_scalar)(max(scalar, key=_work_of), planner)
        reasons.append(_SHORT if is_spread and why == SMALL else why)
    reason = "; and ".join(dict.fromkeys(reasons)) or None
    how = _how(max(shares, key=_work_of), planner)
    return NestSchedule(ids, is_spread and serial_work < LARGE, is_vectorized, reason, how, serial_work)


def _work_of(share: _Portion) -> int:
    return share.work


def _inner_loops(share: _Portion) -> Sequence[Loop]:
    return share.loops[len(share.plan.rows) :]


def _dependency(share: _Portion, planner: LaunchPlanner) -> str | None:
    """What is wrong with the longest loop around a statement that cannot be spread."""
    variables = planner.variables
    for loop in sorted(_inner_loops(share), key=lambda loop: -loop.typical):
        shared, iname = dependence(loop, variables), variables.source_of(loop.iname)
        names = sorted({variables.source_of(name) for name in shared.carried})
        if shared.is_tagged:
            return f"the loop over '{iname}' is tagged. Leave the tag out"
        if names:
            own = [name for name in names if name in variables.kernel.all_variable_names()]
            return (
                f"the loop over '{iname}' carries a dependency through {quoted(own or names)}. Let each "
                "iteration store at its own affine subscripts and read no other's, or write a reduction"
            )
        if names := sorted({variables.source_of(name) for step in shared.scatters for name in step.writes}):
            cure = "Write" if share.is_spread else "Declare a shape for it that is small beside the loop, or write"
            cause = f"iterations of '{iname}' may update the same element of {quoted(names)}"
            return f"{cause}. {cure} a reduction for each element"
    return None


def _steps_around(share: _Portion, planner: LaunchPlanner) -> tuple[Loop, Loop] | None:
    """A sequential loop around a statement, and a loop between the two that could be spread."""
    loops = [loop for loop in _inner_loops(share) if not loop.is_tiny]
    free = next((loop for loop in loops if dependence(loop, planner.variables).is_spreadable), None)
    return (loops[0], free) if free is not None and free is not loops[0] else None


def _has_short_steps(share: _Portion, planner: LaunchPlanner) -> bool:
    """Is this in a loop that could be spread, but that is too short to pay for a launch?"""
    loops = [loop for loop in _inner_loops(share) if not loop.is_tiny]
    free = next((loop for loop in loops if dependence(loop, planner.variables).is_spreadable), None)
    return free is not None and share.is_vectorized and not planner.is_starved(planner.plan((), (free,)))


def _why_serial(share: _Portion, planner: LaunchPlanner) -> str:
    is_free = bool(share.plan.rows) or (share.loops and dependence(share.loops[0], planner.variables).is_spreadable)
    cause = None if is_free and not planner.is_starved(share.plan) else _dependency(share, planner)
    if not cause or not (loops := _steps_around(share, planner)) or loops[0].tag is not None:
        return cause or SMALL
    steps = f"the loop over '{planner.variables.source_of(loops[0].iname)}' carries a dependency"
    if _has_short_steps(share, planner):
        return (
            f"{steps}, and one core does a step of it sooner than a launch would start. "
            "Put independent problems into a loop around it"
        )
    if not host_can_count(loops[0], [loop.iname for loop in share.on_host], planner.variables):
        return (
            f"{steps}, and the host cannot launch its steps. "
            "Use PyOpenCLTarget, a C target or the device 'cuda', and give the loop one lower and one upper bound "
            "that are affine in the sizes"
        )
    return cause


def _why_scalar(share: _Portion, planner: LaunchPlanner) -> str:
    rows = [with_body(row, share.plan.body) for row in share.plan.rows if not row.is_independent]
    free = [*rows, *(loop for loop in _inner_loops(share) if dependence(loop, planner.variables).is_spreadable)]
    refusals = [refuses_lanes(loop, planner.variables) for loop in free if loop.typical >= planner.model.width]
    if refusals and not all(refusals):
        return "no long loop goes through neighbouring elements. Make the axis of one the contiguous axis of the arrays"
    return next(filter(None, refusals), None) or _dependency(share, planner) or _SHORT


def _how(share: _Portion, planner: LaunchPlanner) -> str:
    plan = share.plan
    groups = {
        "the host counts {}": share.on_host,
        "workers share {}": plan.rows if share.is_spread else (),
        f"teams of {plan.team} share {{}}": [loop for loop in share.loops if loop.iname in plan.shared],
        "lanes along {}": [loop for loop in share.loops if loop.iname in plan.wide],
    }
    name = planner.variables.source_of
    parts = [
        text.format(", ".join(dict.fromkeys(name(loop.iname) for loop in loops)))
        for text, loops in groups.items()
        if loops
    ]
    tiled = [f"{plan.slots_of(loop)} {name(loop.iname)}" for loop in share.loops if plan.slots_of(loop) > 1]
    return "; ".join(parts + [f"tiles of {' x '.join(tiled)}"] * bool(tiled))
