"""The scalar functions through which a kernel computes a key.

A key's arithmetic depends on its types, which a kernel often gets late. loopy tells a function when it has them.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import loopy as lp
import numpy as np
import pymbolic.primitives as p
from constantdict import constantdict
from loopy import to_loopy_type

from argred.compat.c_expressions import Macro, held_as
from argred.compat.callees import WithFields, callables_in, target_in
from argred.compat.names import LoopyKeyBuilder, ResolvedFunction, TypeInferenceFailure
from argred.dtypes import BFLOAT16, element_type
from argred.errors import DtypeError
from argred.ir.expressions import Converted, Expr, dependencies, substitute, transform, transform_instructions
from argred.keys.arithmetic import lower_key
from argred.keys.functions import FunctionTable
from argred.keys.parser import placeholder
from argred.ordering import Comparator


class ExpandedKey(NamedTuple):
    """A key's expression for known types, the functions that it calls, and the type of its value."""

    body: Expr
    functions: Any
    dtype: np.dtype
    stored_dtype: str  # the type that loopy would infer for the key as written


@dataclass(frozen=True, init=False)
class ExpressionFunction(WithFields, Macro):
    """A function whose calls become an expression. That is *body*, once the types are known. It calls *functions*."""

    arg_id_to_dtype: Any
    body: Expr = None
    functions: Any = constantdict()  # noqa: RUF009

    def applied_to(self, arguments: Sequence[Expr]) -> Expr:
        """The body, with these arguments in the place of the placeholders."""

        def passed(k: int, argument: Expr) -> Expr:
            dtype = self.arg_id_to_dtype[k].numpy_dtype
            is_stored = isinstance(argument, p.Variable | p.Subscript) and dtype.kind != "b"
            return argument if is_stored else Converted(dtype, argument)

        return substitute(self.body, {placeholder(k).name: passed(k, e) for k, e in enumerate(arguments)})

    def generate_preambles(self, target: Any) -> Iterator[tuple[str, str]]:
        for function in self.functions.values():
            yield from function.generate_preambles(target)

    def _typed(self, dtypes: Sequence[Any], result: np.dtype, **fields: Any) -> Any:
        by_position = constantdict({**dict(enumerate(dtypes)), -1: to_loopy_type(result)})
        return self.copy(arg_id_to_dtype=by_position, **fields)


@dataclass(frozen=True, init=False, kw_only=True)
class KeyFunction(ExpressionFunction):
    """The function that computes a key's *formula*. It gets its body once it has its types."""

    formula: Expr
    label: str  # tells this use of the key from others
    stored_dtype: str = ""

    def with_types(self, arg_id_to_dtype: Any, clbl_inf_ctx: Any) -> Any:
        dtypes = [arg_id_to_dtype.get(k) for k in range(len(dependencies(self.formula)))]
        if any(dtype is None for dtype in dtypes):
            return self, clbl_inf_ctx
        # A schedule passes a bfloat16 as it is and also as the float32 of a tile. loopy would mix up two versions.
        known = [self.arg_id_to_dtype[k] for k in range(len(dtypes))] if self.body is not None else []
        has_bfloat16 = any(dtype.numpy_dtype.name == BFLOAT16.name for dtype in known)
        if has_bfloat16 and list(map(held_as, known)) == list(map(held_as, dtypes)):
            return self, clbl_inf_ctx
        body, functions, result, stored = expand_key(
            self.formula, tuple(t.numpy_dtype for t in dtypes), target_in(clbl_inf_ctx)
        )
        return self._typed(dtypes, result, body=body, functions=functions, stored_dtype=stored), clbl_inf_ctx


def expand_key(formula: Expr, dtypes: tuple[np.dtype, ...], target: Any) -> ExpandedKey:
    """Write *formula* out for operands of the types *dtypes*, by the rules of ``arithmetic.py``."""
    return _expanded(repr(formula), formula, dtypes, target)


@lru_cache(maxsize=256)
def _expanded(text: str, formula: Expr, dtypes: tuple[np.dtype, ...], target: Any) -> ExpandedKey:
    """The cache behind :func:`expand_key`. *text* keeps it from taking 2 for 2.0."""
    opaque = {k: element_type(dtype).key for k, dtype in enumerate(dtypes) if dtype.name == BFLOAT16.name}
    dtypes = tuple(opaque.get(k, dtype) for k, dtype in enumerate(dtypes))
    functions = FunctionTable(dtypes, target)
    body, dtype = lower_key(formula, dtypes, functions)
    body = substitute(body, {placeholder(k).name: Converted(key, placeholder(k)) for k, key in opaque.items()})
    stored = dtype
    with contextlib.suppress(DtypeError, TypeInferenceFailure, OverflowError):  # the last on loopy's main branch
        stored = _inferred_dtype(formula, FunctionTable(dtypes, lp.PyOpenCLTarget()))
    return ExpandedKey(Converted(dtype, body), constantdict(functions.table), dtype, stored.name)


def _inferred_dtype(formula: Expr, functions: FunctionTable) -> np.dtype:
    """The type that loopy would infer for *formula* if it stood in a kernel as written."""

    def resolve_call(node: Expr) -> Expr | None:
        if not isinstance(node, p.Call):
            return None
        arguments = [transform(argument, resolve_call) for argument in node.parameters]
        types = [element_type(functions.type_of(argument)) for argument in arguments]
        widened = [e if t.key == t.storage else Converted(t.key, e) for e, t in zip(arguments, types, strict=True)]
        return functions.call(node.function.name, widened)

    return functions.type_of(transform(formula, resolve_call))


@dataclass(frozen=True, init=False, kw_only=True)
class StoredKeyFunction(ExpressionFunction):
    """``stored(key)`` is a reduction's best key, under the type that loopy would infer for its formula.

    Only the assignment narrows it, so a target that is declared wider gets all of it. With a *comparator*, this is
    that type's value for "no candidate".

    The call cannot take the operands, which exist only inside the loop. So it looks for the :class:`KeyFunction`
    with its *label*, which has its types by the time that the key has one.
    """

    label: str
    comparator: Comparator | None

    def with_types(self, arg_id_to_dtype: Any, clbl_inf_ctx: Any) -> Any:
        if self.body is not None or arg_id_to_dtype.get(0) is None:
            return self, clbl_inf_ctx
        key = stored = arg_id_to_dtype[0].numpy_dtype
        for other in callables_in(clbl_inf_ctx):
            is_mine = isinstance(other, KeyFunction) and other.label == self.label and other.body is not None
            if is_mine and other.arg_id_to_dtype[-1].numpy_dtype == key:
                stored = np.dtype(other.stored_dtype)
        body = placeholder(0) if self.comparator is None else Converted(stored, self.comparator.worst(stored))
        return self._typed([arg_id_to_dtype[0]], stored, body=body), clbl_inf_ctx


def key_call(formula: Expr, operands: Sequence[Expr], origin: Any, table: dict[str, Any]) -> Expr:
    """Apply a key to *operands*, and add its function to *table*. *origin* tells this use of the key from others."""
    if isinstance(formula, p.Variable):
        return substitute(formula, {placeholder(k).name: operand for k, operand in enumerate(operands)})
    used = [k for k in range(len(operands)) if placeholder(k).name in dependencies(formula)]
    # As in NumPy, a plain number does not widen the arithmetic beside it.
    numbers = {placeholder(k).name: operands[k] for k in used if type(operands[k]) in (int, float)}
    passed = [k for k in used if placeholder(k).name not in numbers]
    formula = substitute(formula, {**numbers, **{placeholder(k).name: placeholder(n) for n, k in enumerate(passed)}})
    arguments = tuple(operands[k] for k in passed)
    name = f"argred_key_{LoopyKeyBuilder()((repr(formula), repr(arguments), origin))[:12]}"
    table[name] = KeyFunction(name, formula=formula, label=name)
    return p.Call(ResolvedFunction(name), arguments)


def stored_key_calls(key: p.Call, comparator: Comparator, best: Expr, table: dict[str, Any]) -> tuple[Expr, Expr]:
    """The two values that a reduction over the call *key* may store: that for no candidate, and that for *best*."""
    label = key.function.name
    functions = [
        StoredKeyFunction(f"{label}_no_{comparator.function}", label=label, comparator=comparator),
        StoredKeyFunction(f"{label}_stored", label=label, comparator=None),
    ]
    table.update({function.name: function for function in functions})
    nothing, stored = (ResolvedFunction(function.name)(best) for function in functions)
    return nothing, stored


def with_signed_abs(kernel: lp.LoopKernel, table: dict[str, Any]) -> lp.LoopKernel:
    """Compute each ``abs`` as a key. OpenCL's turns an int64 into a uint64, which loopy then promotes to a float."""

    def replace_call(node: Expr) -> Expr | None:
        if isinstance(node, p.Call) and node.function.name == "abs" and len(node.parameters) == 1:
            operands = transform(node.parameters, replace_call)
            return key_call(p.Variable("abs")(placeholder(0)), operands, (), table)
        return None

    return transform_instructions(kernel, replace_call)


def with_keys_written_out(t_unit: lp.TranslationUnit) -> lp.TranslationUnit:
    """Replace each call of a key by its expression. The unit's types must be known."""
    table = dict(t_unit.callables_table)

    def replace_call(node: Expr) -> Expr | None:
        clbl = table.get(node.function.name) if isinstance(node, p.Call) else None
        if not isinstance(clbl, ExpressionFunction):
            return None
        table.update(clbl.functions)
        return clbl.applied_to(transform(node.parameters, replace_call))

    for name, clbl in t_unit.callables_table.items():
        if isinstance(clbl, lp.CallableKernel):
            table[name] = clbl.copy(subkernel=transform_instructions(clbl.subkernel, replace_call))
    return t_unit.copy(callables_table=constantdict(table))
