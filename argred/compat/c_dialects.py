"""How a language spells operations on vectors: the interface, and OpenCL's spelling."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import cgen
import loopy as lp
import numpy as np
import pymbolic.primitives as p
from loopy.codegen import UnvectorizableError

from argred.compat.c_expressions import spelling_of
from argred.compat.expressions import Expr

# PoCL's vstore writes a quarter of a vector at a time, and its vload hides from the compiler that it reads one.
_PACKED = "struct __attribute__((packed)) { type lanes; }"
UNALIGNED = f"#define ARGRED_VECTOR(space, type, place) (((space {_PACKED} *) (place))->lanes)"


def require(condition: object) -> None:
    if not condition:
        raise UnvectorizableError


class Vector(NamedTuple):
    """Code for each register of a vector, and the type of its lanes. If it is made of *scalars*, those come too."""

    parts: tuple[Expr, ...]
    dtype: np.dtype
    scalars: tuple[Expr, ...] = ()

    @property
    def numbers(self) -> tuple[int, ...]:
        """The integers that it is made of, if that is all and its type holds them: (uchar) -1 is 255."""
        is_exact = all(type(k) is int and int(np.array(k).astype(self.dtype)) == k for k in self.scalars)
        return self.scalars if is_exact else ()


def combined(operation: Callable[..., Expr], *operands: Vector) -> Vector:
    """An *operation* that all languages spell alike, on vectors of one type."""
    return Vector(tuple(map(operation, *(operand.parts for operand in operands))), operands[0].dtype)


def mask_type(dtype: np.dtype) -> np.dtype:
    return np.dtype(f"i{dtype.itemsize}")


def math_name(function: Any) -> str:
    """The name of a target's function, without what C adds for its type."""
    name = str(getattr(function, "name_in_target", None))
    return re.sub(r"^lpy_(min|max|abs)_\w+$|^(?!erf$)(\w+)f$|^l+(abs)$", r"\1\2\3", name)


class Lane(NamedTuple):
    """The lane *number* of the private vector *whole*, which has so many as *width* says."""

    whole: Expr
    width: int
    number: int


class Dialect(ABC):
    """Spells the vectors of one statement, which all have *width* lanes."""

    widths: tuple[int, ...]
    #: Does the compiler find out by itself that arithmetic on narrow integers need not be widened?
    narrows: bool

    def __init__(self, codegen_state: Any, width: int) -> None:
        self.state, self.scalar, self.width = codegen_state, codegen_state.expression_to_code_mapper, width

    def assignment(self, target: Expr, value: Expr) -> Any:
        return cgen.Assign(self.scalar.printed(target), self.scalar.printed(value))

    @abstractmethod
    def literal(self, dtype: np.dtype, *scalars: Expr) -> Vector:
        """A vector from a scalar for each lane, or from one for all."""

    @abstractmethod
    def convert(self, vector: Vector, dtype: np.dtype) -> Vector:
        """Convert each lane to another type, as C does a scalar."""

    @abstractmethod
    def compare(self, left: Vector, operator: str, right: Vector) -> Vector:
        """-1 in the lanes where the comparison holds, else 0."""

    @abstractmethod
    def select(self, mask: Vector, yes: Vector, no: Vector) -> Vector:
        """Choose lane by lane. All three have lanes of one size."""

    def extreme(self, left: Vector, operator: str, right: Vector) -> Vector:
        """``left operator right ? left : right``."""
        return self.select(self.compare(left, operator, right), left, right)

    @abstractmethod
    def call(self, function: Any, arguments: Sequence[Vector], dtype: np.dtype) -> Vector:
        """Apply one of the target's math functions to each lane."""

    @abstractmethod
    def pick(self, lanes: Sequence[Lane], dtype: np.dtype) -> Vector:
        """A vector of lanes from private vectors."""

    @abstractmethod
    def put(self, lanes: Sequence[Lane], value: Vector, *, is_read: bool) -> Any:
        """The statement that stores into lanes of a private vector. *is_read* if *value* takes others of them."""

    @abstractmethod
    def load(self, first: Expr, dtype: np.dtype, intrinsic: Expr = None) -> Vector:
        """The consecutive elements from the kernel's element *first* on. *intrinsic* is a call that asks for them."""

    @abstractmethod
    def store(self, first: Expr, value: Vector, *, is_wide: bool) -> Any:
        """The statement that stores consecutive elements."""


class OpenCLDialect(Dialect):
    """OpenCL's vector types. The compiler cuts those into registers."""

    widths, narrows = (2, 4, 8, 16), True

    def _name(self, dtype: np.dtype) -> str:
        target = self.state.kernel.target
        return str(target.dtype_to_typename(target.vector_dtype(lp.to_loopy_type(dtype), self.width)))

    def literal(self, dtype: np.dtype, *scalars: Expr) -> Vector:
        return Vector((p.Variable(f"({self._name(dtype)}) ")(*scalars),), dtype, scalars)

    def convert(self, vector: Vector, dtype: np.dtype) -> Vector:
        return Vector((p.Variable(f"convert_{self._name(dtype)}")(*vector.parts),), dtype)

    def compare(self, left: Vector, operator: str, right: Vector) -> Vector:
        return Vector((p.Comparison(*left.parts, operator, *right.parts),), mask_type(left.dtype))

    def select(self, mask: Vector, yes: Vector, no: Vector) -> Vector:
        return Vector((p.If(*mask.parts, *yes.parts, *no.parts),), yes.dtype)

    def call(self, function: Any, arguments: Sequence[Vector], dtype: np.dtype) -> Vector:
        return combined(p.Variable(function.name_in_target), *arguments)._replace(dtype=dtype)

    def pick(self, lanes: Sequence[Lane], dtype: np.dtype) -> Vector:
        runs = [list(run) for _, run in groupby(lanes, lambda lane: lane.whole)]
        swizzles = [_swizzle(part) for run in runs for part in ([run] if len(run) in self.widths else zip(run))]
        return Vector((swizzles[0] if len(swizzles) == 1 else self.literal(dtype, *swizzles).parts[0],), dtype)

    def put(self, lanes: Sequence[Lane], value: Vector, *, is_read: bool) -> Any:
        return self.assignment(_swizzle(lanes), *value.parts)

    def _in_memory(self, first: Expr, dtype: np.dtype) -> Expr:
        array = self.state.kernel.get_var_descriptor(first.aggregate.name)
        space = "__global" if array.address_space == lp.AddressSpace.GLOBAL else "__private"
        return p.Variable("ARGRED_VECTOR")(p.Variable(space), p.Variable(self._name(dtype)), self.scalar.address(first))

    def load(self, first: Expr, dtype: np.dtype, intrinsic: Expr = None) -> Vector:
        if intrinsic is None:
            return Vector((p.Variable(f"vload{self.width}")(0, self.scalar.address(first)),), dtype)
        kernel = self.state.kernel
        array = kernel.get_var_descriptor(first.aggregate.name)
        is_plain = array.dtype.numpy_dtype == dtype and not spelling_of(array, kernel.target)
        return Vector((self._in_memory(first, dtype) if is_plain else self.scalar.rec(intrinsic, None),), dtype)

    def store(self, first: Expr, value: Vector, *, is_wide: bool) -> Any:
        if is_wide:
            return self.assignment(self._in_memory(first, value.dtype), *value.parts)
        call = p.Variable(f"vstore{self.width}")(*value.parts, 0, self.scalar.address(first))
        return cgen.ExpressionStatement(self.scalar.printed(call))


def _swizzle(lanes: Sequence[Lane]) -> Expr:
    """Some lanes of one vector."""
    whole, every, picked = lanes[0].whole, list(range(lanes[0].width)), [lane.number for lane in lanes]
    middle = len(every) // 2
    halves = {"lo": every[:middle], "hi": every[middle:], "even": every[::2], "odd": every[1::2]}
    name = next((name for name, half in halves.items() if half == picked), "s" + "".join(f"{k:x}" for k in picked))
    return whole if picked == every else whole.attr(name)
