"""The public functions that make kernels and callees. They check their arguments, and start the passes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Protocol

import loopy as lp
import numpy as np

from argred.callables import bind_comparisons, check_name, less_kernel, register
from argred.compat.callees import Callee, kernels_of
from argred.compat.deferred import outline_now
from argred.compat.parsing import parse_kernel
from argred.compat.reductions import has_realized_arg_reductions
from argred.compat.targets import warn_of_build_options
from argred.errors import ArgredError
from argred.mappers import KeyFormulas, needs_rewriting
from argred.ordering import LessKernel, check_ties
from argred.passes.lowering import on_rewrite, with_callbacks
from argred.sites import ArgResult


class OrderLike(Protocol):
    """An :class:`argred.Order`. That class builds on the passes, so they cannot import it."""

    _keys: KeyFormulas


Orders = Mapping[str, OrderLike] | None


def make_kernel(
    *args: Any, ties: str = "first", outline: bool = True, orders: Orders = None, **kwargs: Any
) -> lp.TranslationUnit:
    """:func:`loopy.make_kernel`, then :func:`rewrite`. It takes the arguments of both."""
    check_ties(ties)
    kwargs.setdefault("lang_version", lp.MOST_RECENT_LANGUAGE_VERSION)
    return rewrite(parse_kernel(*args, **kwargs), ties=ties, outline=outline, orders=orders)


def rewrite(
    t_unit: lp.TranslationUnit, *, ties: str = "first", outline: bool = True, orders: Orders = None
) -> lp.TranslationUnit:
    """Replace every arg-reduction in *t_unit* by calls to callable kernels.

    *ties* is ``"first"`` or ``"last"``. With *outline*, a reduction's whole loop moves into a callee
    where that is possible. Without, the loop stays and can be split and tagged, and the callee is
    the step that combines two candidates. Reductions that are already rewritten stay as they are.

    *orders* gives names to :class:`Order` objects, for operands such as ``by(name(a[i]))``.
    """
    check_ties(ties)
    check_unit(t_unit, "rewrite")
    formulas = _formulas_of({} if orders is None else orders)
    if has_realized_arg_reductions(t_unit):
        raise ArgredError("loopy has already realised this unit's arg-reductions. Call rewrite before that step.")
    if t_unit.state >= lp.KernelState.PREPROCESSED:
        return t_unit
    names = [kernel.name for kernel in kernels_of(t_unit) if needs_rewriting(kernel)]
    if not names and not uses_argred(t_unit):
        return t_unit

    # First, so that every callee inherits the target.
    t_unit = with_callbacks(t_unit)
    for name in names:
        warn_of_build_options(name, t_unit.target, t_unit[name].options.build_options)
        t_unit = on_rewrite(t_unit, name, ties, formulas, outline)
    return t_unit


def check_unit(t_unit: object, function: str) -> None:
    """Refuse anything but a translation unit as the argument of the public *function*."""
    if not isinstance(t_unit, lp.TranslationUnit):
        raise ArgredError(f"{function} takes a TranslationUnit, as make_kernel returns, not a {type(t_unit).__name__}.")


def _formulas_of(orders: Mapping[str, OrderLike]) -> dict[str, KeyFormulas]:
    if isinstance(orders, Mapping) and all(isinstance(getattr(o, "_keys", None), KeyFormulas) for o in orders.values()):
        return {name: order._keys for name, order in orders.items()}
    raise ArgredError(f"orders maps names to argred.Order objects, as in {{'size': Order('abs(x)')}}. Got {orders!r}.")


def uses_argred(t_unit: lp.TranslationUnit) -> bool:
    """Has the unit a rewritten arg-reduction, or a callee that argred has made or registered?"""
    in_step_form = any(ArgResult() in insn.tags for kernel in kernels_of(t_unit) for insn in kernel.instructions)
    return in_step_form or any(isinstance(clbl, Callee) for clbl in t_unit.callables_table.values())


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


def register_callable_kernel(
    t_unit: lp.TranslationUnit, name: str, callee: lp.TranslationUnit | lp.LoopKernel
) -> lp.TranslationUnit:
    """Bind the calls to *name* in *t_unit* to *callee*, a kernel or a unit with one main kernel.

    A call lists the callee's inputs in order, and assigns to its outputs in order. It may leave
    out sizes that follow from the shapes of the arrays. Arg-reductions in *callee* are rewritten.

    If an arg-reduction's operand is ``by(name(...))``, *callee* is its comparison. See :class:`Order`.
    """
    check_unit(t_unit, "register_callable_kernel")
    check_name(t_unit, name)
    t_unit = bind_comparisons(with_callbacks(t_unit), name, lambda: as_comparison(callee))
    return register(t_unit, name, _outlined(callee))


def as_comparison(callee: lp.TranslationUnit | lp.LoopKernel) -> LessKernel:
    """A user's kernel as the comparison of an ordering."""
    return less_kernel(_outlined(callee))


def _outlined(callee: object) -> lp.TranslationUnit:
    unit = lp.make_program(callee) if isinstance(callee, lp.LoopKernel) else callee
    if not isinstance(unit, lp.TranslationUnit):
        raise ArgredError(
            f"the callee is a {type(callee).__name__}. Pass a kernel from make_kernel or loopy.make_function."
        )
    return outline_now(rewrite(unit))
