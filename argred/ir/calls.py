"""Fit a call, as the user wrote it, to the arguments of the kernel that it calls."""

from __future__ import annotations

from typing import Any

import loopy as lp
import pymbolic.primitives as p

from argred.compat import domains
from argred.compat.callees import BoundCall
from argred.compat.names import HardwareConcurrentTag, ResolvedFunction, SubArrayRef, flatten, get_kw_pos_association
from argred.errors import instruction_error
from argred.ir.builder import AUXILIARY, Builder, Instruction
from argred.ir.expressions import (
    Expr,
    all_of,
    choose,
    dependencies,
    expressions_of,
    nodes,
    slope,
    substitute,
    transform_instructions,
)
from argred.ir.ranges import Range, are_equal, plain_range


def by_address(scalar: Expr) -> SubArrayRef:
    """A variable or an element as an argument that a callee can write."""
    if isinstance(scalar, SubArrayRef):
        return scalar
    return SubArrayRef((), scalar if isinstance(scalar, p.Subscript) else p.Subscript(scalar, ()))


def calls_to(expr: Expr, name: str) -> list[p.Call]:
    """The calls to the function *name* in *expr*, outermost first."""
    return [call for call in nodes(expr, p.Call) if getattr(call.function, "name", None) == name]


def squeeze(function: lp.LoopKernel) -> lp.LoopKernel:
    """Make arguments of shape ``(1,)`` scalars, which is how loopy's parser passes one element."""
    refs = nodes(expressions_of(*function.instructions), SubArrayRef)
    swept = {ref.subscript.aggregate.name for ref in refs if ref.swept_inames}
    names = {arg.name for arg in function.args if getattr(arg, "shape", None) == (1,)} - swept
    args = [arg.copy(shape=(), dim_tags=()) if arg.name in names else arg for arg in function.args]
    return _as_scalars(function, names).copy(args=args)


def _as_scalars(kernel: lp.LoopKernel, names: set[str]) -> lp.LoopKernel:
    def drop_index(node: Expr) -> Expr | None:
        if isinstance(node, SubArrayRef) and node.subscript.aggregate.name in names:
            return by_address(node.subscript.aggregate)
        return node.aggregate if isinstance(node, p.Subscript) and node.aggregate.name in names else None

    return transform_instructions(kernel, drop_index)


def signature_for(insn: Instruction, function: lp.LoopKernel) -> lp.LoopKernel:
    """*function* with its arguments in the order of this call: what it passes, the sizes, the results."""
    call: Any = getattr(insn, "expression", None)
    name = function.name
    if calls_to(expressions_of(insn), name) != [call]:
        cure = f"Assign it first, as in 'x = {name}(...)'"
        raise instruction_error(insn.id, f"{name} is called inside an expression", cure)
    outputs = [arg for arg in function.args if arg.is_output]
    if len(insn.assignees) != len(outputs):
        problem = f"{name} has {len(outputs)} output(s), but the left side has {len(insn.assignees)} target(s)"
        raise instruction_error(insn.id, problem, f"Assign to ({', '.join(arg.name for arg in outputs)})")
    sizes = dependencies(tuple(arg.shape for arg in function.args if isinstance(getattr(arg, "shape", None), tuple)))
    inputs = [arg for arg in function.args if arg.is_input]
    by_value = [not isinstance(given, SubArrayRef) for given in call.parameters]
    for in_place, with_sizes in [(False, False), (False, True), (True, False), (True, True)]:
        passed = [arg for arg in inputs if (in_place or not arg.is_output) and (with_sizes or arg.name not in sizes)]
        if [isinstance(arg, lp.ValueArg) for arg in passed] == by_value:
            implied = [arg for arg in inputs if arg.name in sizes and arg not in passed]
            results = [arg.copy(is_input=False) for arg in outputs if arg not in passed]
            return function.copy(args=[*passed, *implied, *results])
    shown = [a.name if isinstance(a, lp.ValueArg) else f"[...]: {a.name}[...]" for a in inputs if not a.is_output]
    problem = f"the {len(call.parameters)} argument(s) of this call do not fit the inputs of {name}"
    raise instruction_error(insn.id, problem, f"Write {name}({', '.join(shown)}), with each array as in '[j]: a[i, j]'")


def bind_call(kernel: lp.LoopKernel, insn: Instruction, function: lp.LoopKernel, fingerprint: str) -> lp.LoopKernel:
    """*kernel* with the call *insn* in the form that loopy needs. *function* is from :func:`signature_for`."""
    inputs = [arg for arg in function.args if arg.is_input]
    outputs = [arg for arg in function.args if arg.is_output]
    targets = list(map(by_address, insn.assignees))
    given = dict(zip([arg.name for arg in inputs], insn.expression.parameters, strict=False))
    given |= {arg.name: target for arg, target in zip(outputs, targets, strict=True) if not arg.is_input}
    _match_shapes(kernel, insn, function, given)

    # A scalar result goes through a temporary, so that the user's target may have another type.
    b = Builder(kernel, replacing=insn)
    scalars = {
        arg.name: b.temporary(f"{function.name}_{arg.name}", None, tags=AUXILIARY)
        for arg in outputs
        if arg.shape == () and not arg.is_input
    }
    results = tuple(by_address(scalars[arg.name]) if arg.name in scalars else given[arg.name] for arg in outputs)
    call = ResolvedFunction(function.name)(*(given[arg.name] for arg in inputs))
    b.emit(BoundCall, results, call, name=f"{insn.id}_call", fingerprint=fingerprint)
    for name, temporary in scalars.items():
        target = given[name].subscript
        b.emit(lp.Assignment, target if target.index_tuple else target.aggregate, temporary, name=f"{insn.id}_store")
    kernel = b.finish()

    # loopy's parser gives "<> v = f([i]: a[i])" the shape (1,), although v is then used as a scalar.
    declared = {t.subscript.aggregate.name for t in targets if not t.swept_inames} & kernel.temporary_variables.keys()
    declared = {name for name in declared if kernel.temporary_variables[name].shape in [(1,), ()]}
    temporaries = {
        n: tv.copy(shape=(), dim_tags=(), base_indices=()) if n in declared else tv
        for n, tv in kernel.temporary_variables.items()
    }
    return _as_scalars(kernel, declared).copy(temporary_variables=temporaries)


def _match_shapes(kernel: lp.LoopKernel, insn: Instruction, function: lp.LoopKernel, given: dict[str, Expr]) -> None:
    """Check each array against the callee's shape, and add the sizes that the call leaves out to *given*."""
    arrays: list[Any] = [arg for arg in function.args if isinstance(getattr(arg, "shape", None), tuple)]
    for arg in arrays:
        ref = given[arg.name]
        ranges = [_swept_range(kernel, insn, iname.name) for iname in ref.swept_inames]
        if arg.shape == () and all(r.length == 1 for r in ranges):
            given[arg.name] = SubArrayRef((), substitute(ref.subscript, {r.iname: r.start for r in ranges}))
            continue
        fits = len(ranges) == len(arg.shape)
        for wanted, length in zip(arg.shape, [r.length for r in ranges], strict=False):
            unknown = sorted(dependencies(wanted) - given.keys())
            if len(unknown) == 1 and slope(wanted, unknown[0]) == 1:
                given[unknown[0]] = flatten(length - substitute(wanted, {**given, unknown[0]: 0}))
            elif wanted is not None:
                fits = fits and not unknown and are_equal(kernel, substitute(wanted, given), length)
        if not fits:
            shapes = [f"({', '.join(map(str, shape))})" for shape in (arg.shape, [r.length for r in ranges])]
            problem = f"{function.name} takes '{arg.name}' with shape {shapes[0]}, but '{ref}' has shape {shapes[1]}"
            raise instruction_error(insn.id, problem, "Make the callee for that shape, or give it a symbolic size")


def _swept_range(kernel: lp.LoopKernel, insn: Instruction, iname: str) -> Range:
    span = plain_range(kernel, iname, insn.within_inames)
    if span is None or type(span.start) is not int or not dependencies(span.length) <= kernel.arg_dict.keys():
        problem = f"the range of '{iname}' has gaps or varies, and loopy would pass the callee another one"
        cure = "Sweep from a fixed start over a fixed length, and shift the subscript"
        raise instruction_error(insn.id, problem, cure)
    return span


def has_hardware_axes(kernel: lp.LoopKernel) -> bool:
    return any(iname.tags_of_type(HardwareConcurrentTag) for iname in kernel.inames.values())


def is_plain(callee: lp.LoopKernel) -> bool:
    """Is *callee* only loops and assignments, which mean the same wherever they stand?"""
    if callee.state >= lp.KernelState.PREPROCESSED or has_hardware_axes(callee):
        return False
    for tv in callee.temporary_variables.values():
        if tv.base_storage or not (tv.read_only or tv.address_space in (lp.auto, lp.AddressSpace.PRIVATE)):
            return False
    return all(map(_is_plain_instruction, callee.instructions))


def _is_plain_instruction(insn: Instruction) -> bool:
    is_ordered = insn.groups or insn.conflicts_with_groups or getattr(insn, "atomicity", ())
    return isinstance(insn, lp.MultiAssignmentBase | lp.NoOpInstruction) and not is_ordered


def fit_for_inlining(
    kernel: lp.LoopKernel, insn: Instruction, callee: lp.LoopKernel
) -> tuple[lp.LoopKernel, lp.LoopKernel] | None:
    """A caller and its callee from ``loopy.merge``, with what loopy's passing of arguments does written out.

    Gives *None* if the arguments of the call *insn* are not simply other names for the caller's variables.
    """
    passed = insn.arg_id_to_arg()
    positions, names = get_kw_pos_association(callee)
    if passed.keys() != names.keys() or not _is_plain_instruction(insn):
        return None
    given = {arg.name: passed[positions[arg.name]] for arg in callee.args}
    if not all(_is_same_slice(kernel, given[name], passed[position]) for position, name in names.items()):
        return None
    callee = _indexed_as(callee, given)
    if callee is None:
        return None
    # A temporary of the callee's is one work-item's, whatever its subscripts come to hold.
    temporaries = {
        name: tv.copy(address_space=lp.AddressSpace.PRIVATE) if tv.address_space is lp.auto else tv
        for name, tv in callee.temporary_variables.items()
    }
    kernel = _with_result_types(kernel, callee, given)
    # The types that a call passes take the place of those that the callee declares.
    callee = callee.copy(args=[arg.copy(dtype=None) for arg in callee.args], temporary_variables=temporaries)
    return _with_values_named(kernel, insn, callee), callee


def _is_same_slice(kernel: lp.LoopKernel, a: Expr, b: Expr) -> bool:
    """Are these the same elements? An array that is updated in place stands on both sides of a call."""
    if a == b:
        return True
    if not (isinstance(a, SubArrayRef) and isinstance(b, SubArrayRef)) or len(a.swept_inames) != len(b.swept_inames):
        return False
    pairs = list(zip(a.swept_inames, b.swept_inames, strict=True))
    starts_agree = all(domains.first_value(kernel, x.name) == domains.first_value(kernel, y.name) for x, y in pairs)
    return starts_agree and substitute(a.subscript, {x.name: y for x, y in pairs}) == b.subscript


def _indexed_as(callee: lp.LoopKernel, given: dict[str, Expr]) -> Any:
    """*callee* with one index for each axis of the slices that it is *given*, or *None* if that cannot be had."""
    ranks = {name: len(ref.swept_inames) for name, ref in given.items() if isinstance(ref, SubArrayRef)}
    if any(isinstance(arg, lp.ValueArg) == (arg.name in ranks) for arg in callee.args):
        return None
    # A callee may declare a single element as an array of length 1.
    callee = _as_scalars(
        callee, {name for name, rank in ranks.items() if not rank and callee.arg_dict[name].shape == (1,)}
    )
    everything = expressions_of(*callee.instructions)
    for name, rank in ranks.items():
        subscripts = [node for node in nodes(everything, p.Subscript) if node.aggregate.name == name]
        is_whole = sum(node.name == name for node in nodes(everything, p.Variable)) > len(subscripts)
        is_scalar = callee.arg_dict[name].shape in [(), (1,)]
        if any(len(node.index_tuple) != rank for node in subscripts) or (is_whole and (rank or not is_scalar)):
            return None
    return callee


def _with_result_types(kernel: lp.LoopKernel, callee: lp.LoopKernel, given: dict[str, Expr]) -> lp.LoopKernel:
    """Give the untyped variables that a call writes the types that the callee declares for them."""
    dtypes = {given[arg.name].subscript.aggregate.name: arg.dtype for arg in callee.args if arg.is_output}

    def typed(variable: Any) -> Any:
        is_result = variable.dtype is None and not getattr(variable, "is_input", False)
        is_result = is_result and len(kernel.writer_map().get(variable.name, ())) == 1
        return variable.copy(dtype=dtypes.get(variable.name)) if is_result else variable

    temporaries = {name: typed(tv) for name, tv in kernel.temporary_variables.items()}
    return kernel.copy(args=list(map(typed, kernel.args)), temporary_variables=temporaries)


def _with_values_named(kernel: lp.LoopKernel, insn: Instruction, callee: lp.LoopKernel) -> lp.LoopKernel:
    """Assign to temporaries the sizes that no domain can hold, and values whose type would depend on their place."""
    _, names = get_kw_pos_association(callee)
    scalars = {arg.name for arg in kernel.args if isinstance(arg, lp.ValueArg)} | kernel.all_inames()
    scalars |= kernel.all_params() - set(insn.assignee_var_names())
    b = Builder(kernel, replacing=insn)
    parameters = list(insn.expression.parameters)
    for position, value in enumerate(parameters):
        if isinstance(value, SubArrayRef):
            continue
        if dependencies(value) <= scalars and domains.interval("@", value) is not None:
            continue
        if names[position] in callee.all_params():
            # The loop's bound is read even where the call's predicates are false.
            parameters[position] = b.temporary(names[position], b.index_dtype)
            size = choose(all_of(*sorted(insn.predicates, key=str)), value, 0)
            b.assign(parameters[position], size, predicates=frozenset())
        elif not isinstance(value, p.Variable):
            parameters[position] = b.temporary(names[position], None)
            b.assign(parameters[position], value)
    if not b.instructions:
        return kernel
    b.emit(lp.CallInstruction, insn.assignees, insn.expression.function(*parameters))
    return b.finish()


def with_settings_of(kernel: lp.LoopKernel, callee: lp.LoopKernel) -> lp.LoopKernel:
    """*kernel* with what the instructions that it has taken from *callee* rely on."""
    fields = ("preambles", "preamble_generators", "symbol_manglers")
    joined: dict[str, Any] = {f: tuple(dict.fromkeys([*getattr(kernel, f), *getattr(callee, f)])) for f in fields}
    # The callee's assumptions hold only where it is called. Without them, its subscripts may seem out of bounds.
    is_unchecked = callee.options.enforce_array_accesses_within_bounds == "no_check"
    if is_unchecked or domains.constrained_parameters(callee.assumptions):
        joined["options"] = kernel.options.copy(enforce_array_accesses_within_bounds="no_check")
    return kernel.copy(**joined)
