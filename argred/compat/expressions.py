"""Walking, rebuilding and typing loopy's expressions, and a cast that loopy does not drop."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping
from typing import Any

import loopy as lp
import numpy as np
import pymbolic.primitives as p
from loopy import symbolic
from loopy.diagnostic import TypeInferenceFailure
from loopy.symbolic import UncachedIdentityMapper, UncachedWalkMapper
from loopy.translation_unit import make_clbl_inf_ctx
from loopy.type_inference import TypeInferenceMapper

#: An expression or a number. pymbolic's own union forbids arithmetic on half of its members.
Expr = Any


class _NotAffine:
    """A base that makes loopy's conversion to isl, which fails on a cast, take it for a node that is not affine.

    The release says so of a literal, and the main branch only of a call. pymbolic's printer then takes the cast for
    a call too, and asks for a *function* and *parameters*.
    """

    mapper_method = "map_call" if hasattr(symbolic, "nisl") else "map_literal"
    function = property(lambda self: p.Variable(self.type.numpy_dtype.name))
    parameters = property(lambda self: (self.child,))


@p.expr_dataclass(init=False)
class Cast(lp.TypeCast, _NotAffine):
    """loopy's own cast, in a form that may stand in a subscript, a condition or a quotient."""

    mapper_method = "map_type_cast"


@p.expr_dataclass(init=False)
class Converted(Cast):
    """The value that a variable of this type would hold after ``variable = child``.

    loopy drops a cast to the type that it infers, although C widens the sum of two bytes to an ``int``. It also
    lets the surrounding expression decide the type of a constant, and whether ``/`` divides integers.
    """

    mapper_method = "map_type_cast"

    def __init__(self, dtype: Any, child: Expr) -> None:
        name = lp.to_loopy_type(dtype).numpy_dtype.name  # loopy asks NumPy for the type of this name
        object.__setattr__(self, "_type_name", "float32" if name == "bfloat16" else name)
        object.__setattr__(self, "child", child)


def transform(expr: Expr, replace: Callable[[Expr], Expr | None]) -> Expr:
    """Rebuild *expr* from the top down. A node for which *replace* gives a result is final."""
    return _Transformer(replace)(expr)


def substitute(expr: Expr, bindings: Mapping[str, Expr]) -> Expr:
    """Replace variables, array names and reduction inames."""
    return transform(expr, lambda e: bindings.get(e.name) if isinstance(e, p.Variable) else None)


def nodes(expr: Expr, kind: Any) -> list[Any]:
    """The sub-expressions of the given class, outermost first."""
    collector = _Collector(kind)
    collector(expr)
    return collector.found


def expressions_of(*instructions: Any) -> tuple[Expr, ...]:
    """The predicates, the targets and the right sides of these instructions."""
    found: list[Expr] = []
    for insn in instructions:
        found += insn.predicates
        found += (*insn.assignees, insn.expression) if isinstance(insn, lp.MultiAssignmentBase) else ()
    return tuple(found)


def declared_dtype(variable: Any) -> np.dtype:
    """The NumPy type of an argument or a temporary, at a point where loopy has inferred all types."""
    return variable.dtype.numpy_dtype


def known_dtype(expr: Expr, kernel: lp.LoopKernel, callables: Mapping[Any, Any]) -> Any:
    """loopy's type for *expr*, or *None* if finding it takes type inference on the whole unit."""
    if not nodes(expr, lp.Reduction | p.Call):
        infer = TypeInferenceMapper(kernel, make_clbl_inf_ctx(callables, frozenset()))
        with contextlib.suppress(TypeInferenceFailure):
            return next(iter(infer(expr, return_dtype_set=True)), None)
    return None


class _Transformer(UncachedIdentityMapper):
    """The mapper behind :func:`transform`. It has no cache, which would take 0, 0.0 and False for one constant."""

    def __init__(self, replace: Callable[[Expr], Expr | None]) -> None:
        super().__init__()
        self.replace = replace

    def __call__(self, expr: Expr) -> Expr:
        result = self.replace(expr)
        if result is not None:
            return result
        return expr if type(expr) is p.Variable or type(expr) is int else super().__call__(expr)

    rec = __call__


class _Collector(UncachedWalkMapper):
    def __init__(self, kind: Any) -> None:
        super().__init__()
        self.kind = kind
        self.found: list[Any] = []

    def __call__(self, expr: Expr) -> None:
        # Most nodes are leaves, and pymbolic takes five calls to find that out of a number.
        if type(expr) is p.Variable or type(expr) is int:
            self.visit(expr)
        elif type(expr) is tuple:
            self.map_tuple(expr)
        else:
            super().__call__(expr)

    rec = __call__

    def visit(self, expr: Expr) -> bool:
        if isinstance(expr, self.kind):
            self.found.append(expr)
        return True
