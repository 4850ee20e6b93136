"""All passes, in the order in which they run.

Only the first group runs in ``rewrite``. The others wait for the user's transforms or for the types, so loopy starts
them, through the subclasses in ``compat/``. Each group is a numbered function here, which those subclasses call.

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
from argred.passes.payloads import settle_amid_transform, settle_known_payloads, settle_payloads
from argred.passes.splitting import separate_loops
from argred.sites import ReductionSite, site_ids

T = TypeVar("T")


def on_rewrite(
    t_unit: lp.TranslationUnit, name: str, ties: str, orders: Mapping[str, KeyFormulas], outline: bool
) -> lp.TranslationUnit:
    """1. In ``rewrite``, for each kernel that has an arg-reduction as the user wrote it."""
    kernel, callables = t_unit[name], dict(t_unit.callables_table)
    settled = set(site_ids(kernel))
    # Make a site of each spelling. This is first, so that every other pass knows only sites.
    kernel = normalize(kernel, callables, ties, orders, combine=call_step)
    # From here on, group 2 follows every change.
    kernel = RewrittenKernel.of(kernel, guard=after_each_transform)
    new = sorted(set(site_ids(kernel)) - settled)
    # Refuse a bad type while the operand is still in the kernel that the user wrote. Type inference checks the rest.
    for insn_id in new:
        ReductionSite.of(kernel, insn_id).check_known_dtypes(callables)
    # Most sites show by now that they have no payload. The passes below then meet no positions.
    kernel = settle_known_payloads(kernel)
    if outline:
        # A callee gets only its name for now, because loopy's transforms cannot see into one.
        kernel, reserved = reserve_callees(kernel, callables, new, restore=with_callbacks)
        # Set aside the loops that the callees will take, before a transform can change them.
        kernel = isolate(kernel, reserved)
    # Give reductions that wait for each other loops of their own. Those that are set aside have them by now.
    kernel = separate_loops(kernel)
    # Split ragged domains now, because split_iname would drop the bounds that an empty row needs.
    kernel = repairs.keep_empty_rows(kernel, only_ragged=True)
    # Tag the ragged sites for group 5. This is last, because it reads the domains that the passes above have made.
    kernel = repairs.mark_ragged(kernel)
    return with_callbacks(t_unit.copy(callables_table=constantdict(callables)).with_kernel(kernel))


def after_each_transform(before: lp.LoopKernel, kernel: Any, changed: AbstractSet[str]) -> lp.LoopKernel:
    """2. Whenever a transform copies a rewritten kernel, with new values for the fields *changed*."""
    # loopy would act on the tag before any later group runs.
    if "inames" in changed:
        kernel = repairs.unroll_in_place_of_ilp(kernel)
    # Only the kernel from before the transform shows what was replaced, so this check cannot wait.
    if "instructions" in changed:
        repairs.check_ranges_follow(before, kernel)
    # The next transform would fail on the old name of a loop that is set aside.
    if "instructions" in changed or "loop_priority" in changed:
        kernel = repairs.follow_set_aside_loops(kernel)
    # Types show once the arguments have theirs and the rules are expanded. In the step form no later group would do.
    if "args" in changed or "substitutions" in changed:
        kernel = settle_amid_transform(kernel)
    return kernel


def once_types_are_known(
    t_unit: lp.TranslationUnit, name: str, schedule: Callable[..., tuple[lp.TranslationUnit, T]], *arguments: Any
) -> tuple[lp.TranslationUnit, T]:
    """3. For ``parallelize``, when the entrypoint *name* has its types: at once, or at its first call.

    ``parallelize`` has run group 4 early and inlined the callees. The schedules are a later layer, so they hand in
    ``schedule(t_unit, name, *arguments)``.
    """
    # The types decide the vectors' widths. Other entrypoints may still lack theirs, so this one is taken alone.
    alone = filter_reachable_callables(lp.infer_unknown_types(t_unit.with_entrypoints(name), expect_completion=True))
    # The schedules take every index for an integer.
    alone = alone.with_kernel(settle_payloads(alone[name], alone.callables_table))
    # Check the bounds while the subscripts are still affine. The schedule's are not.
    check_bounds(lp.realize_reduction(alone))
    # Write the sites and the loops around them anew, before loopy makes its own loops of them.
    alone, result = schedule(alone, name, *arguments)
    return alone if t_unit.entrypoints == {name} else with_kernel_from(t_unit, alone, name), result


def after_transforms(
    kernel: lp.LoopKernel, callables: dict[Any, Any], reserved: Collection[str], fresh_name: Callable[[str], str]
) -> lp.LoopKernel:
    """4. When loopy starts to preprocess a kernel that has reserved callees. They go into *callables*."""
    # loopy does both only later, and a site's feeders are found by their uses and dependencies.
    kernel = apply_single_writer_dependency_heuristic(lp.expand_subst(kernel))
    # Put the bounds of the set-aside loops back into their domains, which the callees are about to take.
    kernel = restore_bounds(kernel)
    # Every reservation goes, also where a transform has made a callee impossible: that site stays in the step form.
    kernel, ids = drop_reservations(kernel, reserved)
    if kernel.state >= lp.KernelState.PREPROCESSED:
        return kernel
    # Cut the callees out before loopy infers types, so that it infers theirs too.
    return outline_reductions(kernel, callables, ids, fresh_name, once_typed=once_callee_is_typed)


def after_realization(kernel: lp.LoopKernel) -> lp.LoopKernel:
    """5. For each kernel, as the last thing that loopy's preprocessing does to it alone."""
    # The checks come first, while the kernel is what the transforms have made of it.
    repairs.check_still_ragged(kernel)
    repairs.check_parts_are_together(kernel)
    # This needs the temporaries' address spaces, and must precede loopy's description of the calls' arguments.
    kernel = repairs.pass_results_by_address(kernel)
    # This looks for the temporaries whose address the pass above has taken.
    kernel = repairs.unpack_vectors(kernel)
    # Split the other domains only now, because prefetching a tile needs the rows and the reduction in one.
    kernel = repairs.keep_empty_rows(kernel)
    # This is last, because it changes the loops of instructions, from which the pass above finds the rows.
    return repairs.run_where_result_is(kernel)


def once_callee_is_typed(kernel: lp.LoopKernel, callables: Any) -> lp.LoopKernel:
    """6. For each outlined callee, at the end of its caller's preprocessing. Group 5 then runs on it."""
    # The loop compares the indices and not the payloads.
    kernel = settle_payloads(kernel, callables)
    # Write its loop out only now, because the comparison and the value for "no candidate" depend on the types.
    return expand_to_loop(kernel, callables)


def with_callbacks(t_unit: lp.TranslationUnit) -> lp.TranslationUnit:
    """*t_unit* with the subclasses through which loopy starts the groups 2, 4 and 5."""
    t_unit = with_extended_target(t_unit, repair=after_realization)
    return await_preprocessing(t_unit, guard=after_each_transform, outline=after_transforms)
