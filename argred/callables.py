"""The callees: building the step of a reduction, and registering a kernel that the user supplies.

A *step* is the callable kernel that takes two candidates and gives the winner.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any, Literal

import loopy as lp
import numpy as np
import pymbolic.primitives as p
from constantdict import constantdict

from argred.compat.callees import Callee, StepCallable, built_in_functions, kernels_of, step_callable
from argred.compat.names import LoopyKeyBuilder, ResolvedFunction, parse_reduction_op
from argred.compat.targets import is_extended, settings_of
from argred.errors import ArgredError, instruction_error
from argred.ir.builder import Builder, Instruction, empty_kernel
from argred.ir.calls import bind_call, by_address, calls_to, signature_for, squeeze
from argred.ir.expressions import Expr, expressions_of, truth
from argred.keys.calls import with_signed_abs
from argred.mappers import needs_rewriting
from argred.ordering import Candidate, Comparator, LessKernel
from argred.sites import ArgReduction, field_names, in_places, is_site

StepKind = Literal["step", "next", "beats"]

_KEYWORDS = frozenset(
    """auto bool break case char const constant continue default do double else enum extern float for global goto half
    if inline int kernel local long private reduce register restrict return short signed sizeof static struct switch
    typedef union unsigned void volatile where while""".split()  # noqa: SIM905
)


def add_step(
    callables: Any,
    comparator: Comparator,
    dtypes: Candidate,
    target: Any,
    kind: StepKind = "step",
    places: Sequence[int] = (),
) -> tuple[Expr, Any]:
    """Put the step for these types into a table of callables. Returns its function and the table.

    The kind "next" is a step whose new candidate has the larger index. "beats" only says whether the second
    of two real candidates wins. *places* puts a candidate's fields into another order in the signature.
    """
    moved = () if list(places) == sorted(places) else tuple(places)
    step = _make_step(comparator, dtypes, target, settings_of(target), kind, moved)
    name = step.name
    while not isinstance(callables.get(name, step), StepCallable):  # the user's
        name += "_"
    return ResolvedFunction(name), callables if name in callables else callables.set(name, step.with_name(name))


@lru_cache(maxsize=256)
def _make_step(
    comparator: Comparator, dtypes: Candidate, target: Any, settings: Any, kind: StepKind, places: tuple[int, ...]
) -> Any:
    """The callable for :func:`add_step`. Equal targets may differ in their *settings*, so the cache needs those too."""
    verdict = kind == "beats"
    names = partial(field_names, comparator.n_keys, len(dtypes.indices), n_payloads=len(dtypes.payloads))
    best, new, out = (names(prefix).map(p.Variable) for prefix in ("best_", "new_", "out_"))

    def typed(one: Candidate) -> Sequence[tuple[Any, np.dtype]]:
        pairs = list(zip(one.fields, dtypes.fields, strict=True))
        return in_places(pairs, places) if places else pairs

    inputs = [pair for one in (best, new) for pair in typed(one)[: -1 if verdict else None]]
    new_wins = p.Variable("new_wins")
    outputs = [(new_wins, np.dtype(np.int32))] if verdict else typed(out)
    args: list[Any] = [lp.ValueArg(variable.name, dtype) for variable, dtype in inputs]
    args += [
        lp.ArrayArg(v.name, dtype, shape=(), address_space=lp.AddressSpace.PRIVATE, is_input=False, is_output=True)
        for v, dtype in outputs
    ]
    words = [f"argred_{comparator}_{kind}", *(dtype.name for dtype in (*dtypes.keys, *dtypes.indices))]
    if dtypes.payloads:
        words += ["with", *(dtype.name for dtype in dtypes.payloads), *map(str, places)]
    if not comparator.is_plain:
        words += ["by", f"{comparator.n_keys}_keys", *([comparator.less.callee.name] if comparator.less else [])]
    state = lp.KernelState.INITIAL if comparator.less else lp.KernelState.CALLS_RESOLVED
    b = Builder(empty_kernel("_".join(words), args, target=target, index_dtype=target.index_dtype, state=state))
    if verdict:
        b.assign(new_wins, comparator.verdict(new, best, dtypes, _BuilderEmitter(b, comparator)))
    else:
        keep_winner(b, comparator, dtypes, out, best, new, ascending=kind == "next", eager=kind == "next")
    return step_callable(b.finish(), comparator.less.callee if comparator.less else None)


@dataclass(frozen=True)
class _BuilderEmitter:
    """An :class:`~argred.ordering.Emitter` that appends its statements to a builder."""

    b: Builder
    comparator: Comparator

    def name(self, score: Expr) -> Expr:
        return self.b.let("score", score, np.int32)

    def flag(self, condition: Expr) -> Expr:
        return self.b.let("displaces", condition, np.bool_)

    def ask(self, condition: Expr, a: Sequence[Expr], b: Sequence[Expr]) -> Expr:
        assert self.comparator.less is not None
        verdict, answer = self.b.let("is_less", 0, np.int32), self.b.temporary("answer", None)
        with self.b.when(self.b.let("can_ask", condition, np.bool_), "asks"):
            call = ResolvedFunction(self.comparator.less.callee.name)(*a, *b)
            self.b.emit(lp.CallInstruction, (by_address(answer),), call, name="ask")
            self.b.assign(verdict, p.If(truth(answer), 1, 0))
        return verdict


def keep_winner(
    b: Builder,
    comparator: Comparator,
    dtypes: Candidate,
    out: Candidate,
    best: Candidate,
    new: Candidate,
    *,
    ascending: bool,
    eager: bool = False,
) -> None:
    """Emit ``out = new if new wins else best``."""
    condition = comparator.replaces(new, best, dtypes, _BuilderEmitter(b, comparator), ascending=ascending, eager=eager)
    wins = b.let("wins", condition, np.bool_)
    for target, yes, no in zip(out.fields[:-1], new.fields, best.fields, strict=False):
        b.assign(target, p.If(wins, yes, no))
    b.assign(out.found, p.LogicalOr((wins, best.found)))


@p.expr_dataclass()
class _StepMark(p.CommonSubexpression):
    """Wraps the first argument of a step that is called as a function. loopy gives that instruction no tags."""

    mapper_method = "map_common_subexpression"


def call_step(
    rules: ArgReduction, dtypes: Sequence[Any], best: Sequence[Expr], new: Sequence[Expr], callables: Any, target: Any
) -> tuple[Expr, Any]:
    """The call that combines two candidates in the loop that loopy makes of a site, and *callables* with its step."""
    if not is_extended(target):  # then nothing would turn the call into one of a kernel
        problem = "the unit's target was replaced after it was rewritten"
        raise instruction_error(rules.origin, problem, "Pass the unit to argred.rewrite once more")
    # A site whose results hold a call or a reduction gets their types only here, with its fields not yet in order.
    types, places = rules.settled_dtypes(dtypes)
    step, callables = add_step(callables, rules.comparator, types, target, places=places)
    return step(_StepMark(best[0], None, p.cse_scope.EVALUATION), *best[1:], *new), callables


def calls_step_by_value(insn: Instruction) -> bool:
    """Did loopy make this instruction of :func:`call_step`'s result? It calls the step as a scalar function."""
    parameters = getattr(insn.expression, "parameters", ()) if isinstance(insn, lp.CallInstruction) else ()
    return any(isinstance(parameter, _StepMark) for parameter in parameters)


def as_kernel_call(insn: Instruction) -> Instruction:
    """*insn*, but if it calls a step by value, with addresses for its results, which a kernel needs."""
    if not calls_step_by_value(insn):
        return insn
    first, *others = insn.expression.parameters
    call = insn.expression.function(first.child, *others)
    return insn.copy(assignees=tuple(map(by_address, insn.assignees)), expression=call)


def register(t_unit: lp.TranslationUnit, name: str, callee: lp.TranslationUnit) -> lp.TranslationUnit:
    """Bind the calls to *name* in *t_unit* to the main kernel of *callee*, which is rewritten and outlined."""
    function, helpers = _as_function(callee, name)
    fingerprint = LoopyKeyBuilder()((function, helpers))
    signatures = set()
    for kernel in kernels_of(t_unit):
        if any(calls_to(rule.expression, name) for rule in kernel.substitutions.values()):
            kernel = lp.expand_subst(kernel)
        for insn_id in [insn.id for insn in kernel.instructions if calls_to(expressions_of(insn), name)]:
            signature = signature_for(kernel.id_to_insn[insn_id], function)
            signatures.add(tuple(signature.args))
            if len(signatures) > 1:
                problem = f"this call to {name} differs from another"
                raise instruction_error(insn_id, problem, "Pass the same arguments in all")
            kernel = bind_call(kernel, kernel.id_to_insn[insn_id], signature, fingerprint)
        t_unit = t_unit.with_kernel(kernel)
    function = function.copy(args=list(signatures.pop())) if signatures else function
    bound = Callee(name, kernel=function, helpers=helpers, fingerprint=fingerprint)
    return t_unit.copy(callables_table=t_unit.callables_table.set(name, bound))


def less_kernel(callee: lp.TranslationUnit) -> LessKernel:
    """The main kernel of *callee*, which is rewritten and outlined, as the comparison of an ordering."""
    function, helpers = _as_function(callee, "less")
    inputs = [arg for arg in function.args if not arg.is_output]
    outputs = [arg.copy(is_input=False) for arg in function.args if arg.is_output]
    takes_two_elements = inputs and len(inputs) % 2 == 0 and all(isinstance(arg, lp.ValueArg) for arg in inputs)
    if not takes_two_elements or [arg.shape for arg in outputs] != [()]:
        raise ArgredError(
            f"the comparison has the arguments ({', '.join(arg.name for arg in function.args)}). It must take the "
            "scalars of one element, then those of another, and give one scalar, as in 'is_less = abs(a) < abs(b)'."
        )
    helpers = dict(helpers)
    function = with_signed_abs(function.copy(args=[*inputs, *outputs]), helpers)
    fingerprint = LoopyKeyBuilder()((function, constantdict(helpers)))
    name = f"less_{fingerprint[:8]}"
    bound = Callee(name, kernel=function.copy(name=name), helpers=constantdict(helpers))
    return LessKernel(name, len(inputs) // 2, fingerprint, bound)


def bind_comparisons(t_unit: lp.TranslationUnit, name: str, make_less: Callable[[], LessKernel]) -> lp.TranslationUnit:
    """Give each site whose operand was ``by(name(...))`` the comparison from *make_less*."""

    def bind(kernel: lp.LoopKernel, insn: Instruction) -> Instruction:
        orderings = (call for by in calls_to(expressions_of(insn), "by") for call in by.parameters)
        if any(call in calls_to(call, name) for call in orderings) and needs_rewriting(kernel):
            raise instruction_error(insn.id, f"{name} is an ordering", "Pass the kernel to argred.rewrite first")
        if not is_site(insn) or getattr((old := insn.expression.operation.rules).comparator.less, "name", None) != name:
            return insn
        less = make_less()
        if less.arity != old.comparator.n_keys:
            problem = f"{name} compares elements of {less.arity} operand(s), and is given {old.comparator.n_keys}"
            raise instruction_error(insn.id, problem, "Pass one expression for each")
        rules = replace(old, comparator=replace(old.comparator, less=less))
        operation = replace(insn.expression.operation, rules=rules)
        return insn.copy(expression=replace(insn.expression, operation=operation))

    return lp.for_each_kernel(lambda k: k.copy(instructions=[bind(k, insn) for insn in k.instructions]))(t_unit)


def check_name(t_unit: lp.TranslationUnit, name: str) -> None:
    """Refuse a name for a callee that is no identifier, or that is taken."""
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise ArgredError(f"{name!r} is no identifier. Name the callee with ASCII letters, digits and underscores.")
    owner = None
    if name in t_unit.callables_table:
        owner = "another callable of this unit"
    elif name in built_in_functions(t_unit.target) | _KEYWORDS or ("_" not in name and parse_reduction_op(name)):
        owner = "a built-in function or keyword"
    elif any(name in kernel.all_variable_names() for kernel in kernels_of(t_unit)):
        owner = "a variable of this unit"
    if owner:
        users = [i.id for k in kernels_of(t_unit) for i in k.instructions if calls_to(expressions_of(i), name)]
        where = f"instruction '{users[0]}': " if users else ""
        raise ArgredError(f"{where}the name '{name}' is taken by {owner}. Choose another name, here and in the calls.")


def _as_function(unit: lp.TranslationUnit, name: str) -> tuple[lp.LoopKernel, Any]:
    """The main kernel of *unit* under a new name, and what it calls."""
    kernels = kernels_of(unit)
    everything = expressions_of(*(insn for kernel in kernels for insn in kernel.instructions))
    uncalled = [k for k in kernels if not calls_to(everything, k.name)]
    mains = [k for k in kernels if k.name in unit.entrypoints] or uncalled
    if len(mains) != 1:
        raise ArgredError(f"the callee has {len(mains)} main kernels. Pick one with its with_entrypoints method.")
    return squeeze(mains[0]).copy(name=name), unit.callables_table.delete(mains[0].name)
