"""All passes, in the order in which they run.

Only the first group runs in ``rewrite``. The others wait for the user's transforms or for the types, so loopy starts
them, through the subclasses in ``compat/``. Each group is a function here, and those subclasses hold it and call it.

Two functions also wait for the types, and are no passes: that of an ``Order``'s key gets its body in type inference
(``keys/calls.py``), and a site's step is built when loopy makes a loop of the site (``callables.call_step``).

The transforms that a user asks for by name (inlining, splitting, extraction) have files of their own.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from collections.abc import Set as AbstractSet
from typing import Any, TypeVar

import loopy as lp
from constantdict import constantdict

from argred.callables import call_step
from argred.compat.callees import with_kernel_from
from argred.compat.deferred import await_preprocessing
from argred.compat.kernel import RewrittenKernel
from argred.compat.names import apply_single_writer_dependency_heuristic, check_bounds, filter_reachable_callables
from argred.compat.targets import with_extended_target
from argred.mappers import KeyFormulas, normalize
from argred.passes import repairs
from argred.passes.deferral import drop_reservations, isolate, reserve_callees, restore_bounds
from argred.passes.outlining import expand_to_loop, outline_reductions
from argred.passes.splitting import separate_loops
from argred.sites import ReductionSite, site_ids

T = TypeVar("T")


def on_rewrite(
    t_unit: lp.TranslationUnit, name: str, ties: str, orders: Mapping[str, KeyFormulas], outline: bool
) -> lp.TranslationUnit:
    """1. In ``rewrite``, for each kernel that has an arg-reduction as the user wrote it."""
    kernel, callables = t_unit[name], dict(t_unit.callables_table)
    settled = set(site_ids(kernel))
    # First, so that every other pass knows only one spelling: the site.
    kernel = normalize(kernel, callables, ties, orders, combine=call_step)
    # As soon as there are sites to guard.
    kernel = RewrittenKernel.of(kernel, guard=after_each_transform)
    new = sorted(set(site_ids(kernel)) - settled)
    # While the operands are still in the kernel that the user wrote. Type inference checks the rest.
    for insn_id in new:
        ReductionSite.of(kernel, insn_id).check_known_dtypes(callables)
    if outline:
        # Only a name for now, because loopy's transforms cannot see into a callee.
        kernel, reserved = reserve_callees(kernel, callables, new, restore=with_callbacks)
        # Before any transform, so that none changes a loop that a callee will take.
        kernel = isolate(kernel, reserved)
    # After isolating, because a loop that is set aside has no other user.
    kernel = separate_loops(kernel)
    # Now, because split_iname would drop the bounds that an empty row of a ragged domain needs.
    kernel = repairs.keep_empty_rows(kernel, only_ragged=True)
    # Last, because it reads the domains that the passes above have made.
    kernel = repairs.mark_ragged(kernel)
    return with_callbacks(t_unit.copy(callables_table=constantdict(callables)).with_kernel(kernel))


def after_each_transform(before: lp.LoopKernel, kernel: Any, changed: AbstractSet[str]) -> lp.LoopKernel:
    """2. Whenever a rewritten kernel is copied with new values for the fields *changed*."""
    # At once, because loopy acts on the tag before it asks argred again.
    if "inames" in changed:
        kernel = repairs.unroll_in_place_of_ilp(kernel)
    # At once, because only the kernel from before the transform shows what was replaced.
    if "instructions" in changed:
        repairs.check_ranges_follow(before, kernel)
    # At once, because the next transform would fail on a name that is no iname.
    if "instructions" in changed or "loop_priority" in changed:
        kernel = repairs.follow_set_aside_loops(kernel)
    return kernel


def once_types_are_known(
    t_unit: lp.TranslationUnit, name: str, schedule: Callable[..., tuple[lp.TranslationUnit, T]], *arguments: Any
) -> tuple[lp.TranslationUnit, T]:
    """3. For ``parallelize``, when the entrypoint *name* has its types: at once, or at its first call.

    The schedules are a later layer, so they hand in ``schedule(t_unit, name, *arguments)``.
    """
    # First, because the types decide the vectors' widths. Other entrypoints may still lack theirs.
    alone = filter_reachable_callables(lp.infer_unknown_types(t_unit.with_entrypoints(name), expect_completion=True))
    # While the subscripts are still affine.
    check_bounds(lp.realize_reduction(alone))
    # Before loopy realises the sites, which the schedule writes anew.
    alone, result = schedule(alone, name, *arguments)
    return alone if t_unit.entrypoints == {name} else with_kernel_from(t_unit, alone, name), result


def after_transforms(
    kernel: lp.LoopKernel, callables: dict[Any, Any], reserved: Collection[str], fresh_name: Callable[[str], str]
) -> lp.LoopKernel:
    """4. When loopy starts to preprocess a kernel that has reserved callees. They go into *callables*."""
    # loopy does both only later, and a site's feeders are found by their uses and dependencies.
    kernel = apply_single_writer_dependency_heuristic(lp.expand_subst(kernel))
    # Before outlining, so that the callee's domain has its real bounds.
    kernel = restore_bounds(kernel)
    # Also where a transform has made a callee impossible: that site stays in the step form.
    kernel, ids = drop_reservations(kernel, reserved)
    if kernel.state >= lp.KernelState.PREPROCESSED:
        return kernel
    # Before loopy infers types, so that it infers those of the callees too.
    return outline_reductions(kernel, callables, ids, fresh_name, once_typed=once_callee_is_typed)


def after_realization(kernel: lp.LoopKernel) -> lp.LoopKernel:
    """5. For each kernel, as the last thing that loopy's preprocessing does to it alone."""
    # The checks come first, while the kernel is what the transforms have made of it.
    repairs.check_still_ragged(kernel)
    repairs.check_parts_are_together(kernel)
    # After loopy has placed the temporaries, and before it describes the arguments of the calls.
    kernel = repairs.pass_results_by_address(kernel)
    # After that, because it looks for the temporaries whose address is taken.
    kernel = repairs.unpack_vectors(kernel)
    # No sooner, because prefetching a tile needs the rows and the reduction in one domain.
    kernel = repairs.keep_empty_rows(kernel)
    # Last, because it changes the loops of instructions, from which the pass above finds the rows.
    return repairs.follow_leader(kernel)


def once_callee_is_typed(kernel: lp.LoopKernel, callables: Any) -> lp.LoopKernel:
    """6. For each outlined callee, at the end of its caller's preprocessing. Group 5 then runs on it."""
    # No sooner, because the comparison and the value for "no candidate" depend on the types.
    return expand_to_loop(kernel, callables)


def with_callbacks(t_unit: lp.TranslationUnit) -> lp.TranslationUnit:
    """*t_unit* with the subclasses through which loopy starts the groups 2, 4 and 5."""
    t_unit = with_extended_target(t_unit, repair=after_realization)
    return await_preprocessing(t_unit, guard=after_each_transform, outline=after_transforms)
