"""Bind the calls in a kernel to a callee that the user supplies."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

import loopy as lp
import numpy as np
import pymbolic.primitives as p
from constantdict import constantdict

from argred.callables import BoundCall, Callee, kernels_of
from argred.compat.names import (
    LoopyKeyBuilder,
    ResolvedFunction,
    SubArrayRef,
    flatten,
    get_loopy_callables,
    parse_reduction_op,
)
from argred.compat.targets import with_extended_target
from argred.errors import ArgredError, instruction_error
from argred.ir import domains
from argred.ir.builder import AUXILIARY, Builder, Instruction
from argred.ir.expressions import Expr, dependencies, nodes, substitute, transform
from argred.ir.reduction import by_address
from argred.ir.sites import is_site, slope
from argred.keys.calls import with_signed_abs
from argred.mappers import expressions_of, needs_rewriting
from argred.ordering import LessKernel
from argred.passes.creation import check_unit, make_kernel, rewrite
from argred.passes.deferral import outline_now
from argred.passes.repairs import finish

_RESERVED = frozenset(
    """auto bool break case char const constant continue default do double else enum extern float for global goto half
    if inline int kernel local long private reduce register restrict return short signed sizeof static struct switch
    typedef union unsigned void volatile where while""".split()  # noqa: SIM905
)


def get_argmin_kernel(n: int | None = None, *, ties: str = "first") -> lp.TranslationUnit:
    """A callee that takes an array of *n* elements and gives ``(value, index)`` of its minimum.

    Without *n* it fits an array of any length.
    """
    return _array_kernel("argmin", n, ties)


def get_argmax_kernel(n: int | None = None, *, ties: str = "first") -> lp.TranslationUnit:
    """Like :func:`get_argmin_kernel`, for the maximum."""
    return _array_kernel("argmax", n, ties)


def _array_kernel(function: str, n: int | None, ties: str) -> lp.TranslationUnit:
    if n is not None and (isinstance(n, bool) or not isinstance(n, int | np.integer) or n < 0):
        raise ArgredError(f"n is the length of the array: a whole number from 0 up, or None for any. Got {n!r}.")
    length: Any = "n" if n is None else int(n)
    args = [lp.GlobalArg("a", shape=(length,)), lp.GlobalArg("value,index", shape=(), is_input=False), ...]
    text = f"value, index = {function}(i, a[i], i)"
    return make_kernel(f"{{[i]: 0 <= i < {length}}}", text, args, name=f"{function}_of_array", ties=ties)


def register_callable_kernel(t_unit: lp.TranslationUnit, name: str, callee: Any) -> lp.TranslationUnit:
    """Bind the calls to *name* in *t_unit* to *callee*, a kernel or a unit with one main kernel.

    A call lists the callee's inputs in order, and assigns to its outputs in order. It may leave
    out sizes that follow from the shapes of the arrays. Arg-reductions in *callee* are rewritten.

    If an arg-reduction's operand is ``by(name(...))``, *callee* is its comparison. See :class:`Order`.
    """
    check_unit(t_unit, "register_callable_kernel")
    _check_name(t_unit, name)
    t_unit = with_extended_target(t_unit, repair=finish)
    t_unit = _bind_comparisons(t_unit, name, callee)
    function, helpers = _as_function(callee, name)
    fingerprint = LoopyKeyBuilder()((function, helpers))
    signatures = set()
    for kernel in kernels_of(t_unit):
        if any(_calls(rule.expression, name) for rule in kernel.substitutions.values()):
            kernel = lp.expand_subst(kernel)
        for insn_id in [insn.id for insn in kernel.instructions if _calls(expressions_of(insn), name)]:
            signature = _signature(kernel.id_to_insn[insn_id], function)
            signatures.add(tuple(signature.args))
            if len(signatures) > 1:
                raise instruction_error(
                    insn_id, f"this call to {name} differs from another", "Pass the same arguments in all"
                )
            kernel = _bind_call(kernel, kernel.id_to_insn[insn_id], signature, fingerprint)
        t_unit = t_unit.with_kernel(kernel)
    function = function.copy(args=list(signatures.pop())) if signatures else function
    bound = Callee(name, function, helpers, fingerprint=fingerprint)
    return t_unit.copy(callables_table=t_unit.callables_table.set(name, bound))


def _as_function(callee: Any, name: str) -> tuple[lp.LoopKernel, Any]:
    """The main kernel of *callee* under a new name, and what it calls."""
    unit = outline_now(rewrite(lp.make_program(callee) if isinstance(callee, lp.LoopKernel) else _checked(callee)))
    main = _main_kernel(unit)
    return _squeeze(main).copy(name=name), unit.callables_table.delete(main.name)


def as_comparison(callee: Any) -> LessKernel:
    """A user's kernel as the comparison of an ordering."""
    function, helpers = _as_function(callee, "less")
    inputs = [arg for arg in function.args if not arg.is_output]
    outputs = [arg.copy(is_input=False) for arg in function.args if arg.is_output]
    if (
        [arg.shape for arg in outputs] != [()]
        or not inputs
        or len(inputs) % 2
        or not all(isinstance(arg, lp.ValueArg) for arg in inputs)
    ):
        raise ArgredError(
            f"the comparison has the arguments ({', '.join(arg.name for arg in function.args)}). It must take the "
            "scalars of one element, then those of another, and give one scalar, as in 'is_less = abs(a) < abs(b)'."
        )
    helpers = dict(helpers)
    function = with_signed_abs(function.copy(args=[*inputs, *outputs]), helpers)
    fingerprint = LoopyKeyBuilder()((function, constantdict(helpers)))
    name = f"less_{fingerprint[:8]}"
    return LessKernel(name, len(inputs) // 2, fingerprint, Callee(name, function.copy(name=name), helpers))


def _bind_comparisons(t_unit: lp.TranslationUnit, name: str, callee: Any) -> lp.TranslationUnit:
    def bind(kernel: lp.LoopKernel, insn: Instruction) -> Instruction:
        spelled = [c for by in _calls(expressions_of(insn), "by") for c in by.parameters if _calls(c, name)[:1] == [c]]
        if spelled and needs_rewriting(kernel):
            raise instruction_error(insn.id, f"{name} is an ordering", "Pass the kernel to argred.rewrite first")
        if not is_site(insn) or getattr((old := insn.expression.operation).comparator.less, "name", None) != name:
            return insn
        less = as_comparison(callee)
        if less.arity != old.comparator.n_keys:
            problem = f"{name} compares elements of {less.arity} operand(s), and is given {old.comparator.n_keys}"
            raise instruction_error(insn.id, problem, "Pass one expression for each")
        operation = replace(old, comparator=replace(old.comparator, less=less))
        return insn.copy(expression=replace(insn.expression, operation=operation))

    for kernel in kernels_of(t_unit):
        t_unit = t_unit.with_kernel(kernel.copy(instructions=[bind(kernel, insn) for insn in kernel.instructions]))
    return t_unit


def _checked(callee: Any) -> lp.TranslationUnit:
    if not isinstance(callee, lp.TranslationUnit):
        raise ArgredError(
            f"the callee is a {type(callee).__name__}. Pass a kernel from make_kernel or loopy.make_function."
        )
    return callee


def _check_name(t_unit: lp.TranslationUnit, name: str) -> None:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise ArgredError(f"{name!r} is no identifier. Name the callee with ASCII letters, digits and underscores.")
    built_in = {*t_unit.target.get_device_ast_builder().known_callables, *get_loopy_callables(), *_RESERVED}
    owner = None
    if name in t_unit.callables_table:
        owner = "another callable of this unit"
    elif name in built_in or ("_" not in name and parse_reduction_op(name)):
        owner = "a built-in function or keyword"
    elif any(name in kernel.all_variable_names() for kernel in kernels_of(t_unit)):
        owner = "a variable of this unit"
    if owner:
        users = [i.id for k in kernels_of(t_unit) for i in k.instructions if _calls(expressions_of(i), name)]
        where = f"instruction '{users[0]}': " if users else ""
        raise ArgredError(f"{where}the name '{name}' is taken by {owner}. Choose another name, here and in the calls.")


def _calls(expr: Expr, name: str) -> list[p.Call]:
    return [call for call in nodes(expr, p.Call) if getattr(call.function, "name", None) == name]


def _main_kernel(unit: lp.TranslationUnit) -> lp.LoopKernel:
    kernels = kernels_of(unit)
    called = {
        k.name for k in kernels for other in kernels for i in other.instructions if _calls(expressions_of(i), k.name)
    }
    mains = [k for k in kernels if k.name in unit.entrypoints] or [k for k in kernels if k.name not in called]
    if len(mains) != 1:
        raise ArgredError(f"the callee has {len(mains)} main kernels. Pick one with its with_entrypoints method.")
    return mains[0]


def _squeeze(function: lp.LoopKernel) -> lp.LoopKernel:
    """Make arguments of shape ``(1,)`` scalars, which is how loopy's parser passes one element."""
    swept = {
        r.subscript.aggregate.name
        for i in function.instructions
        for r in nodes(expressions_of(i), SubArrayRef)
        if r.swept_inames
    }
    names = {arg.name for arg in function.args if getattr(arg, "shape", None) == (1,)} - swept
    args = [arg.copy(shape=(), dim_tags=()) if arg.name in names else arg for arg in function.args]
    return _as_scalars(function, names).copy(args=args)


def _as_scalars(kernel: lp.LoopKernel, names: set[str]) -> lp.LoopKernel:
    def drop_index(node: Expr) -> Expr | None:
        if isinstance(node, SubArrayRef) and node.subscript.aggregate.name in names:
            return by_address(node.subscript.aggregate)
        return node.aggregate if isinstance(node, p.Subscript) and node.aggregate.name in names else None

    return kernel.copy(
        instructions=[i.with_transformed_expressions(lambda e: transform(e, drop_index)) for i in kernel.instructions]
    )


def _signature(insn: Instruction, function: lp.LoopKernel) -> lp.LoopKernel:
    """*function* with its arguments in the order of this call: what it passes, the sizes, the results."""
    call: Any = getattr(insn, "expression", None)
    name = function.name
    if _calls(expressions_of(insn), name) != [call]:
        raise instruction_error(
            insn.id, f"{name} is called inside an expression", f"Assign it first, as in 'x = {name}(...)'"
        )
    outputs = [arg for arg in function.args if arg.is_output]
    if len(insn.assignees) != len(outputs):
        problem = f"{name} has {len(outputs)} output(s), but the left side has {len(insn.assignees)} target(s)"
        raise instruction_error(insn.id, problem, f"Assign to ({', '.join(arg.name for arg in outputs)})")
    sizes = dependencies(tuple(arg.shape for arg in function.args if isinstance(getattr(arg, "shape", None), tuple)))
    inputs = [arg for arg in function.args if arg.is_input]
    for in_place, with_sizes in [(False, False), (False, True), (True, False), (True, True)]:
        passed = [arg for arg in inputs if (in_place or not arg.is_output) and (with_sizes or arg.name not in sizes)]
        kinds = [
            isinstance(arg, lp.ValueArg) != isinstance(given, SubArrayRef)
            for arg, given in zip(passed, call.parameters, strict=False)
        ]
        if len(passed) == len(call.parameters) and all(kinds):
            implied = [arg for arg in inputs if arg.name in sizes and arg not in passed]
            results = [arg.copy(is_input=False) for arg in outputs if arg not in passed]
            return function.copy(args=[*passed, *implied, *results])
    shown = [
        arg.name if isinstance(arg, lp.ValueArg) else f"[...]: {arg.name}[...]" for arg in inputs if not arg.is_output
    ]
    problem = f"the {len(call.parameters)} argument(s) of this call do not fit the inputs of {name}"
    raise instruction_error(insn.id, problem, f"Write {name}({', '.join(shown)}), with each array as in '[j]: a[i, j]'")


def _bind_call(kernel: lp.LoopKernel, insn: Instruction, function: lp.LoopKernel, fingerprint: str) -> lp.LoopKernel:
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
                fits = fits and not unknown and domains.are_equal(kernel, substitute(wanted, given), length)
        if not fits:
            shapes = [f"({', '.join(map(str, shape))})" for shape in (arg.shape, [r.length for r in ranges])]
            problem = f"{function.name} takes '{arg.name}' with shape {shapes[0]}, but '{ref}' has shape {shapes[1]}"
            raise instruction_error(insn.id, problem, "Make the callee for that shape, or give it a symbolic size")


def _swept_range(kernel: lp.LoopKernel, insn: Instruction, iname: str) -> domains.Range:
    span = domains.plain_range(domains.intersect(domains.inner_domains(kernel, [iname], insn.within_inames)))
    if span is None or type(span.start) is not int or not dependencies(span.length) <= kernel.arg_dict.keys():
        problem = f"the range of '{iname}' has gaps or varies, and loopy would pass the callee another one"
        raise instruction_error(
            insn.id, problem, "Sweep from a fixed start over a fixed length, and shift the subscript"
        )
    return span
