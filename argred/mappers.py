"""Find every spelling of an arg-reduction, and give each an instruction in the normal form."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import Any

import loopy as lp
import numpy as np
import pymbolic.primitives as p
from loopy import Reduction

from argred.compat import domains
from argred.compat.names import SubArrayRef, SumReductionOperation
from argred.compat.parsing import open_conditional
from argred.compat.reductions import Combine, CountingSum, ParsedArgOperation, SiteInstruction, StepReduction
from argred.errors import instruction_error
from argred.ir.builder import AUXILIARY, Builder, Instruction
from argred.ir.expressions import (
    Converted,
    Expr,
    all_of,
    dependencies,
    expressions_of,
    is_condition,
    is_true,
    negate,
    nodes,
    substitute,
    transform,
    transform_instructions,
    truth,
)
from argred.keys.calls import key_call, stored_key_calls
from argred.ordering import Candidate, Comparator, LessKernel
from argred.sites import ArgReduction, ArgResult

_MAY_FAULT = p.Subscript | lp.LinearSubscript | p.Call | p.FloorDiv | p.Remainder | p.Quotient
_KeyStore = tuple[Expr, Expr, Expr]  # a target, its value without a candidate, and that with one


@dataclass(frozen=True)
class KeyFormulas:
    """A user's ordering: keys in terms of placeholders for the operands, and perhaps a kernel that compares them."""

    n_operands: int
    formulas: tuple[Expr, ...]
    less: LessKernel | None


def _is_unrewritten(expr: Expr) -> bool:
    """Is this an arg-reduction as loopy's parser leaves it?"""
    return isinstance(expr, Reduction) and isinstance(expr.operation, ParsedArgOperation)


def _has_unrewritten(expr: Expr) -> bool:
    return any(map(_is_unrewritten, nodes(expr, Reduction)))


def needs_rewriting(kernel: lp.LoopKernel) -> bool:
    """Has the kernel an arg-reduction that is not in the normal form yet?"""
    return _has_unrewritten_rule(kernel) or _has_unrewritten(expressions_of(*kernel.instructions))


def _has_unrewritten_rule(kernel: lp.LoopKernel) -> bool:
    return any(_has_unrewritten(rule.expression) for rule in kernel.substitutions.values())


def normalize(
    kernel: lp.LoopKernel, callables: dict[Any, Any], ties: str, orders: Mapping[str, KeyFormulas], combine: Combine
) -> lp.LoopKernel:
    """Give each arg-reduction of *kernel* an instruction of its own, in the step form.

    The functions of its keys go into *callables*. loopy calls *combine* for each reduction when it makes a loop of it.

    Before::

        out[i] = b[argmin(j, where(m[j], a[i, j]), j)]

    After::

        value, index, found = reduce(argred_argmin, j, a[i, j] if m[j] else False, j, m[j])
        out[i] = b[index]
    """
    kernel = _type_infinity(lp.expand_subst(kernel) if _has_unrewritten_rule(kernel) else kernel)
    kernel = _transform_everywhere(kernel, _count_truths)
    b = Builder(kernel)
    hoister = _Hoister(b, ties, orders, combine)
    for insn in kernel.instructions:
        hoister.append(insn)
    temporaries = {**kernel.temporary_variables, **b.temporaries}
    kernel = kernel.copy(instructions=b.instructions, temporary_variables=temporaries)
    for insn_id, stores in hoister.key_stores.items():
        kernel = _with_key_stores(kernel, kernel.id_to_insn[insn_id], stores)
    callables.update(hoister.functions)
    return kernel


def _with_key_stores(kernel: lp.LoopKernel, site: Instruction, stores: list[_KeyStore]) -> lp.LoopKernel:
    """Put the stores of a site's keys behind it. What waited for the site waits for them."""
    b = Builder(kernel, replacing=site.copy(tags=site.tags - {ArgResult()}))
    b.emit(SiteInstruction, site.assignees, site.expression, name=f"{site.id}_operand", tags=frozenset([ArgResult()]))
    for target, nothing, best in stores:
        b.assign(target, nothing)
        b.assign(target, best, predicates=b.predicates | {site.assignees[-1]})
    return b.finish()


def _type_infinity(kernel: lp.LoopKernel) -> lp.LoopKernel:
    """Make ``inf`` a constant. loopy takes it for an argument that the user forgot to declare."""
    arg = kernel.arg_dict.get("inf")
    if not isinstance(arg, lp.ValueArg) or arg.dtype is not None or "inf" in kernel.all_params():
        return kernel
    kernel = kernel.copy(args=[other for other in kernel.args if other is not arg])
    return _transform_everywhere(kernel, lambda node: np.float32(np.inf) if node == p.Variable("inf") else None)


def _count_truths(node: Expr) -> Expr | None:
    """Give a sum of comparisons the type int32. loopy infers bool, which cannot hold the count."""
    if isinstance(node, Reduction) and type(node.operation) is SumReductionOperation:
        return replace(node, operation=CountingSum(), expr=transform(node.expr, _count_truths))
    if isinstance(node, p.Sum) and all(map(is_condition, node.children)):
        first, *rest = transform(node.children, _count_truths)
        return p.Sum((Converted(np.int32, first), *rest))
    return None


def _transform_everywhere(kernel: lp.LoopKernel, replace_node: Callable[[Expr], Expr | None]) -> lp.LoopKernel:
    rules = {n: replace(r, expression=transform(r.expression, replace_node)) for n, r in kernel.substitutions.items()}
    return transform_instructions(kernel, replace_node).copy(substitutions=rules)


@dataclass(frozen=True)
class _SiteScope:
    """Where a sub-expression is evaluated: in which instruction and loops, and under which condition."""

    insn: Instruction
    inames: frozenset[str]
    condition: Expr
    needs: set[str]  # collects the ids of the instructions hoisted out of it

    def under(self, condition: Expr) -> _SiteScope:
        return replace(self, condition=all_of(self.condition, condition))


@dataclass
class _Hoister:
    """Moves arg-reductions out of the expressions of instructions. *b* collects the new kernel's instructions."""

    b: Builder
    ties: str
    orders: Mapping[str, KeyFormulas]
    combine: Combine
    functions: dict[str, Any] = field(default_factory=dict)  # that compute keys
    key_stores: dict[str, list[_KeyStore]] = field(default_factory=dict)  # by the id of their reduction

    def append(self, insn: Instruction) -> None:
        """Emit a site for each arg-reduction in *insn*, and then what is left of it."""
        if not _has_unrewritten(expressions_of(insn)):
            self.b.instructions.append(insn)
            return
        if any(isinstance(choice.else_, tuple) for choice in nodes(expressions_of(insn), p.If)):
            raise open_conditional(insn.id)
        scope = _SiteScope(insn, insn.within_inames, True, set())
        for predicate in sorted(insn.predicates, key=lambda e: (_has_unrewritten(e), str(e))):
            scope = scope.under(self.visit(predicate, scope))
        if any(map(_has_unrewritten, insn.predicates)):
            insn = insn.copy(predicates=frozenset([scope.condition]))
        if isinstance(insn, lp.MultiAssignmentBase) and _is_unrewritten(insn.expression):
            insn = self.assign_directly(insn, scope)
        else:
            insn = insn.with_transformed_expressions(lambda e: self.visit(e, scope))
        self.b.instructions.append(insn.copy(depends_on=insn.depends_on | scope.needs))

    def assign_directly(self, insn: Instruction, scope: _SiteScope) -> Instruction:
        """The site for ``targets = argmin(...)``. It keeps those targets: on a tagged loop, loopy stores no others."""
        reduction = self.normal_form(insn.expression, scope)
        rules = reduction.operation.rules
        comparator, n_results = rules.comparator, rules.n_results
        function, n_fields = comparator.function, comparator.n_keys + n_results
        targets = [self.visit(t.subscript if isinstance(t, SubArrayRef) else t, scope) for t in insn.assignees]
        if len(targets) != n_fields and (len(targets), n_results) != (1, 1):
            values = "a value" if comparator.n_keys == 1 else f"{comparator.n_keys} keys"
            problem = f"{function} gives {values} and {n_results} index(es) or payload(s)"
            cure = f"Assign to {n_fields} targets, as in 'v, ix = {function}(i, a[i], i)'"
            raise instruction_error(insn.id, f"{problem}, but the left side has {len(targets)} target(s)", cure)
        names = rules.names(f"{function}_")
        if len(targets) == 1:
            targets[:0] = map(self.temporary, names.keys)
        targets += map(self.temporary, names.fields[n_fields:])
        for k, operand in enumerate(reduction.expr[: comparator.n_keys]):
            key = operand.then if isinstance(operand, p.If) and operand.else_ is np.False_ else operand
            if isinstance(key, p.Call) and key.function.name in self.functions and self.is_used(targets[k]):
                # A key is ranked in as many bits as it needs, and stored in the type that loopy would give it.
                target, targets[k] = targets[k], self.temporary(names.keys[k])
                outcomes = stored_key_calls(key, comparator, targets[k], self.functions)
                self.key_stores.setdefault(insn.id, []).append((target, *outcomes))
        shared = ("id", "depends_on", "depends_on_is_final", "groups", "conflicts_with_groups", "no_sync_with")
        placement = ("within_inames", "within_inames_is_final", "priority", "predicates")
        if getattr(insn, "atomicity", ()):
            raise instruction_error(insn.id, f"{function} cannot store atomically", "Assign it to a temporary first")
        options = {key: getattr(insn, key) for key in (*shared, *placement)}
        return SiteInstruction(tuple(targets), reduction, tags=insn.tags | {ArgResult()}, **options)

    def is_used(self, target: Expr) -> bool:
        """Is this an argument, or a variable that the kernel reads?"""
        kernel, name = self.b.kernel, nodes(target, p.Variable)[0].name
        in_rules = dependencies(tuple(rule.expression for rule in kernel.substitutions.values()))
        is_read = kernel.reader_map().get(name) or name in kernel.all_params() | in_rules
        return name in kernel.arg_dict or bool(is_read)

    def temporary(self, name: str) -> p.Variable:
        return self.b.temporary(name, None, tags=AUXILIARY)

    def visit(self, expr: Expr, scope: _SiteScope) -> Expr:
        """*expr* with each arg-reduction replaced by the temporary that holds its index or its payload."""

        def replace_node(node: Expr) -> Expr | None:
            if not _has_unrewritten(node):
                return node
            if _is_unrewritten(node):
                rules, result = self.hoist(node, scope)
                if rules.n_results > 1:
                    problem = f"{node.operation} with several indices or payloads stands inside an expression"
                    cure = f"Assign it first, as in 'v, r, c = reduce({node.operation}, (i,j), a[i,j], i, j)'"
                    raise instruction_error(scope.insn.id, problem, cure)
                return result.indices[0]
            if isinstance(node, Reduction):
                operand = self.visit(node.expr, replace(scope, inames=scope.inames | set(node.inames)))
                return Reduction(node.operation, node.inames, operand, node.allow_simultaneous)
            if isinstance(node, p.If):
                test = self.guard(node.condition, scope)
                then = self.visit(node.then, scope.under(test))
                return p.If(test, then, self.visit(node.else_, scope.under(negate(test))))
            if isinstance(node, p.LogicalAnd | p.LogicalOr):
                parts, inner = [], scope
                for child in node.children:
                    parts.append(self.guard(child, inner))
                    inner = inner.under(parts[-1] if isinstance(node, p.LogicalAnd) else negate(parts[-1]))
                return type(node)(tuple(parts))
            return None

        return transform(expr, replace_node)

    def guard(self, condition: Expr, scope: _SiteScope) -> Expr:
        """*condition* in a form fit for a predicate, where loopy types no call and realises no reduction."""
        inner = replace(scope, needs=set(scope.needs))
        condition = truth(self.visit(condition, inner))
        scope.needs.update(inner.needs)
        if not nodes(condition, p.Call | Reduction):
            return condition
        flag = self.temporary("condition")
        self.emit(lp.Assignment, flag, all_of(scope.condition, condition), replace(scope, condition=True), scope.needs)
        return flag

    def hoist(
        self, parsed: Reduction, scope: _SiteScope, around: tuple[str, ...] = ()
    ) -> tuple[ArgReduction, Candidate]:
        """Emit a site for *parsed*, and give its rules and the temporaries that hold its result."""
        # Earlier results may be part of the condition.
        inner = replace(scope, needs=set() if is_true(scope.condition) else set(scope.needs))
        reduction = self.normal_form(parsed, inner, around)
        rules = reduction.operation.rules
        targets = rules.names(f"{rules.comparator.function}_").map(self.temporary)
        self.emit(SiteInstruction, targets.fields, reduction, scope, inner.needs, ArgResult())
        return rules, targets

    def emit(self, kind: Any, target: Any, value: Expr, scope: _SiteScope, needs: set[str], *tags: Any) -> None:
        """Emit an instruction in *scope*. It runs after *needs*, and before its user."""
        b, insn = self.b, scope.insn
        b.within, b.after = scope.inames, insn.depends_on | needs
        b.predicates = frozenset([] if is_true(scope.condition) else [scope.condition])
        all_tags = insn.tags | AUXILIARY | set(tags)
        b.emit(kind, target, value, name=f"{insn.id}_operand", no_sync_with=insn.no_sync_with, tags=all_tags)
        scope.needs.update(b.after)

    def normal_form(self, parsed: Any, scope: _SiteScope, around: tuple[str, ...] = ()) -> Any:
        """The reduction of ``(*keys, *results, *positions, is_candidate)`` that means the same as *parsed*.

        If that is the inner half of a reduction that was split, *around* has the inames of the outer half.
        """
        comparator = Comparator.named(str(parsed.operation), self.ties)
        self.check(parsed, scope)
        inner = replace(scope, inames=scope.inames | set(parsed.inames))
        if _is_unrewritten(parsed.expr):  # left by loopy's split_reduction_inward or _outward
            rules, result = self.hoist(parsed.expr, inner, (*around, *parsed.inames))
            fields = result.fields
        else:
            value, *indices = parsed.expr
            mask: Expr = np.True_
            while _is_call(value, "where"):
                if len(value.parameters) != 2:
                    problem = f"where has {len(value.parameters)} argument(s)"
                    raise instruction_error(scope.insn.id, problem, "Write where(mask, value)")
                condition, value = value.parameters
                mask = all_of(mask, self.guard(condition, inner.under(mask)))
            keys, less = self.keys(value, scope)
            comparator = replace(comparator, n_keys=len(keys), less=less)
            operands = [self.visit(operand, inner.under(mask)) for operand in (*keys, *indices)]
            if any(_is_call(call, "where") for call in nodes(tuple(operands), p.Call)):
                cure = f"Make it the whole operand, as in {comparator.function}(i, where(m[i], 2*a[i]), i)"
                raise instruction_error(scope.insn.id, "where(mask, value) stands inside the operand", cure)
            # False leaves the type of the other branch as it is, and 0 would widen it.
            guarded = [e if is_true(mask) or not nodes(e, _MAY_FAULT) else p.If(mask, e, np.False_) for e in operands]
            # loopy's bounds check rejects a call that passes True or False.
            *guarded, is_candidate = (int(e) if isinstance(e, bool | np.bool_) else e for e in (*guarded, mask))
            inames = _in_domain_order(self.b.kernel, {*around, *parsed.inames}) if around else parsed.inames
            positions = _positions(self.b.kernel, inames, indices)
            fields = (*guarded, *positions, is_candidate)
            rules = ArgReduction(comparator, len(indices) + len(positions), str(scope.insn.id), 0, len(positions))
        return Reduction(StepReduction(rules, self.combine), parsed.inames, tuple(fields), allow_simultaneous=True)

    def keys(self, value: Expr, scope: _SiteScope) -> tuple[tuple[Expr, ...], LessKernel | None]:
        """What is compared, and the user's kernel for that, if the operand is ``by(ordering(...))``."""
        call = value.parameters[0] if _is_call(value, "by") and len(value.parameters) == 1 else None
        if not isinstance(call, p.Call) or not call.parameters:
            return (value,), None
        name, operands = call.function.name, call.parameters
        if name not in self.orders:
            return operands, LessKernel(name, len(operands))
        order = self.orders[name]
        if len(operands) != order.n_operands:
            problem = f"the ordering {name} takes {order.n_operands} operand(s), and is given {len(operands)}"
            raise instruction_error(scope.insn.id, problem, "Pass one expression for each")
        origin = (self.b.kernel.name, scope.insn.id)
        keys = (key_call(formula, operands, origin, self.functions) for formula in order.formulas)
        return tuple(keys), order.less

    def check(self, parsed: Any, scope: _SiteScope) -> None:
        """Refuse a reduction that lacks an operand, or that has no loop of its own."""
        function, insn_id = str(parsed.operation), scope.insn.id
        if not _is_unrewritten(parsed.expr) and (not isinstance(parsed.expr, tuple) or len(parsed.expr) < 2):
            raise instruction_error(insn_id, f"{function} needs a value and an index", f"Write {function}(i, a[i], i)")
        for iname in parsed.inames:
            if iname not in self.b.kernel.all_inames():
                problem = f"{function} runs over '{iname}', which is no iname"
                raise instruction_error(insn_id, problem, "Add it to a domain")
            if iname in scope.inames or parsed.inames.count(iname) > 1:
                problem = f"{function} runs over '{iname}' inside a loop over '{iname}'"
                raise instruction_error(insn_id, problem, "Give the reduction an iname of its own")
        if not parsed.inames:
            raise instruction_error(insn_id, f"{function} runs over no iname", f"Write {function}(i, a[i], i)")


def _in_domain_order(kernel: lp.LoopKernel, inames: set[str]) -> list[str]:
    return [name for domain in kernel.domains for name in domains.inames_of(domain) if name in inames]


def _positions(kernel: lp.LoopKernel, inames: Sequence[str], results: Sequence[Expr]) -> list[Expr]:
    """What tells apart the candidates whose indices tie: the inames, but for those that lead the *results* already.

    The halves of an iname that was split count as that iname, so that the split does not change the winner.
    """
    names = list(inames)
    splits: dict[str, Expr] = {}
    for rewrite in reversed(kernel.applied_iname_rewrites):
        for whole, formula in rewrite.items():
            halves, name = dependencies(formula), str(whole)
            if len(rewrite) == 1 and len(halves) == 2 and halves <= set(names):
                names = list(dict.fromkeys(name if other in halves else other for other in names))
                splits[name] = substitute(formula, splits)
    positions = [splits.get(name, p.Variable(name)) for name in names]
    leading = list(takewhile(lambda e: e in positions, results))
    return [position for position in positions if position not in leading]


def _is_call(expr: Expr, name: str) -> bool:
    return isinstance(expr, p.Call) and expr.function == p.Variable(name)
