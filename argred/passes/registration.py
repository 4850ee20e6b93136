"""The public functions for callees. Each rewrites the callee, and leaves the binding to ``callables.py``."""

from __future__ import annotations

from typing import Any

import loopy as lp
import numpy as np

from argred.callables import bind_comparisons, check_name, less_kernel, register
from argred.errors import ArgredError
from argred.ordering import LessKernel
from argred.passes.creation import check_unit, make_kernel, rewrite
from argred.passes.lowering import once_key_is_typed, outline_now, with_callbacks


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
    return less_kernel(_outlined(callee), once_key_is_typed)


def _outlined(callee: object) -> lp.TranslationUnit:
    unit = lp.make_program(callee) if isinstance(callee, lp.LoopKernel) else callee
    if not isinstance(unit, lp.TranslationUnit):
        raise ArgredError(
            f"the callee is a {type(callee).__name__}. Pass a kernel from make_kernel or loopy.make_function."
        )
    return outline_now(rewrite(unit))
