"""A kernel as a tree of loops, branches and statements, which run in the order in which they stand."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import loopy as lp
import numpy as np
import pymbolic.primitives as p

from argred.compat.expressions import declared_dtype
from argred.compat.names import flatten
from argred.compat.scheduled import ScheduledTemporary
from argred.dtypes import element_type
from argred.ir.expressions import Converted, Expr, dependencies, maximum, slope, substitute
from argred.schedules.arithmetic import evaluate
from argred.schedules.general.folds import FoldOperation

# A loop is unrolled, and counts as straight code, up to this fixed length and this many copies of a statement.
_TINY, _TINY_NEST = 8, 32


def name_of(place: Expr) -> str:
    """The variable or the array that an assignment's target names."""
    return str((place.aggregate if isinstance(place, p.Subscript) else place).name)


def index_of(place: Expr) -> tuple[Expr, ...]:
    return place.index_tuple if isinstance(place, p.Subscript) else ()


class Node:
    """What all nodes have. *inputs* are the expressions that the node itself evaluates."""

    @property
    def inputs(self) -> tuple[Expr, ...]:
        raise NotImplementedError

    @property
    def outputs(self) -> tuple[Expr, ...]:
        return ()

    @property
    def children(self) -> Body:
        return getattr(self, "body", ())

    @cached_property
    def operands(self) -> frozenset[str]:
        """The names that the node itself reads."""
        return dependencies((*self.inputs, *map(index_of, self.outputs)))

    @cached_property
    def reads(self) -> frozenset[str]:
        return self.operands | reads(self.children)

    @cached_property
    def writes(self) -> frozenset[str]:
        return frozenset(map(name_of, self.outputs)) | writes(self.children)

    def mapped(self, function: Callable[[Expr], Expr]) -> Any:
        """A copy with *function* applied to all expressions, those of the children too."""
        raise NotImplementedError


Body = tuple[Node, ...]


@dataclass(frozen=True, eq=False)
class Assign(Node):
    """``target = value``. *origin* is the id of the instruction that it comes from."""

    target: Expr
    value: Expr
    origin: str = ""

    @property
    def inputs(self) -> tuple[Expr, ...]:
        return (self.value,)

    @property
    def outputs(self) -> tuple[Expr, ...]:
        return (self.target,)

    def mapped(self, function: Callable[[Expr], Expr]) -> Assign:
        return Assign(function(self.target), function(self.value), self.origin)


@dataclass(frozen=True, eq=False)
class Fold(Node):
    """One step of a reduction: ``targets = operation(targets, terms)``. Folding *neutral* in changes nothing.

    *direction* is 1 if each step of an arg-reduction brings a larger index than the last, -1 if a smaller, else 0.
    """

    operation: FoldOperation
    targets: tuple[Expr, ...]
    terms: tuple[Expr, ...]
    neutral: tuple[Expr, ...]
    origin: str = ""
    direction: int = 0

    @property
    def inputs(self) -> tuple[Expr, ...]:
        return (*self.terms, *self.targets)

    @property
    def outputs(self) -> tuple[Expr, ...]:
        return self.targets

    def mapped(self, function: Callable[[Expr], Expr]) -> Fold:
        targets, terms, neutral = (tuple(map(function, part)) for part in (self.targets, self.terms, self.neutral))
        return replace(self, targets=targets, terms=terms, neutral=neutral)

    def start(self) -> Body:
        """The statements that empty the accumulator."""
        return copies(self.targets, self.neutral, self.origin)

    def of_partial(self, terms: Sequence[Expr]) -> Fold:
        """The step that takes in the result of a part of the terms."""
        return replace(self, terms=tuple(terms), direction=0)


@dataclass(frozen=True, eq=False)
class When(Node):
    """A branch. One that *is_guard* only spares a reduction whose result goes unused, or keeps it from a fault."""

    condition: Expr
    body: Body
    is_guard: bool = False

    @property
    def inputs(self) -> tuple[Expr, ...]:
        return (self.condition,)

    def mapped(self, function: Callable[[Expr], Expr]) -> When:
        return When(function(self.condition), mapped(self.body, function), self.is_guard)


@dataclass(frozen=True, eq=False)
class Loop(Node):
    """``for iname in range(start, start + length)``. The length is not negative, and is usually about *typical*.

    *facts* are comparisons that hold in the body. With *is_exact*, they hold for no other value of the iname.
    Each iteration has its own copy of the temporaries *own*. A loop with the user's *tag* stays as it is.
    """

    iname: str
    start: Expr
    length: Expr
    body: Body
    typical: int
    is_guess: bool = False
    facts: tuple[Expr, ...] = ()
    is_exact: bool = False
    own: frozenset[str] = frozenset()
    tag: Any = None
    is_independent: bool = False  # by its making, where no proof would see it

    @property
    def inputs(self) -> tuple[Expr, ...]:
        return self.start, self.length

    @property
    def variable(self) -> Expr:
        return p.Variable(self.iname)

    @property
    def runs(self) -> Expr:
        """The condition for at least one iteration."""
        return np.bool_(self.length > 0) if type(self.length) is int else p.Comparison(signed(self.length), ">", 0)

    @cached_property
    def _copies(self) -> int:
        """How often a statement would stand here if all short loops were unrolled."""
        is_short = type(self.length) is int and self.length <= _TINY
        return (self.length if is_short else 1) * max((loop._copies for loop in loops_in(self.body)), default=1)

    @property
    def is_tiny(self) -> bool:
        return type(self.length) is int and self.length <= _TINY and self._copies <= _TINY_NEST

    @cached_property
    def inner_own(self) -> frozenset[str]:
        """The temporaries that live no longer than an iteration."""
        return self.own.union(*(loop.own for loop in loops_in(self.body)))

    def mapped(self, function: Callable[[Expr], Expr]) -> Loop:
        start, length, *facts = map(function, (self.start, self.length, *self.facts))
        return replace(self, start=start, length=length, facts=tuple(facts), body=mapped(self.body, function))


def signed(length: Expr) -> Expr:
    """A length that may be negative where *length* is 0, and so is affine more often."""
    return length.else_ if isinstance(length, p.If) and length == maximum(length.else_, 0) else length


def with_body(node: Any, body: Sequence[Node]) -> Any:
    return replace(node, body=tuple(body))


def exchanged(outer: Loop) -> Loop:
    """*outer* inside the one loop that makes up its body."""
    (inner,) = loops_in(outer.body)[:1]
    return replace(inner, own=frozenset(), body=(replace(outer, own=inner.own, body=inner.body),))


def copies(targets: Sequence[Expr], values: Sequence[Expr], origin: str = "") -> Body:
    return tuple(Assign(target, value, origin) for target, value in zip(targets, values, strict=True))


def mapped(body: Sequence[Node], function: Callable[[Expr], Expr]) -> Body:
    return tuple(node.mapped(function) for node in body)


def renamed(body: Sequence[Node], bindings: Mapping[str, Expr]) -> Body:
    return mapped(body, lambda expr: substitute(expr, bindings))


def cloned(body: Sequence[Node], variables: Variables) -> Body:
    """A copy whose loops have new inames, and new temporaries of their own."""

    def clone(node: Node) -> Body:
        if not isinstance(node, Loop):
            return (node,)
        names = {name: variables.like(p.Variable(name), "again", variables[name].shape) for name in sorted(node.own)}
        loop = replace(node, iname=variables.fresh_iname(node), own=frozenset(new.name for new in names.values()))
        return renamed([loop], {**names, node.iname: loop.variable})

    return rebuilt(body, clone)


def reads(body: Sequence[Node]) -> frozenset[str]:
    return frozenset().union(*(node.reads for node in body))


def writes(body: Sequence[Node]) -> frozenset[str]:
    return frozenset().union(*(node.writes for node in body))


def uses(body: Sequence[Node]) -> frozenset[str]:
    return reads(body) | writes(body)


def conflicts(a: Sequence[Node], b: Sequence[Node]) -> frozenset[str]:
    """The names that one side writes and the other uses."""
    return writes(a) & uses(b) | writes(b) & uses(a)


def walk(body: Sequence[Node], path: Body = ()) -> Iterator[tuple[Any, Body]]:
    """Each node in the order of the text, with the loops and branches around it."""
    for node in body:
        yield node, path
        yield from walk(node.children, (*path, node))


def loops_in(body: Sequence[Node]) -> list[Loop]:
    return [node for node, _ in walk(body) if isinstance(node, Loop)]


def loops_of(path: Sequence[Node]) -> list[Loop]:
    return [node for node in path if isinstance(node, Loop)]


def rebuilt(body: Sequence[Node], change: Callable[[Any], Sequence[Node]]) -> Body:
    """Put ``change(node)`` in the place of each node, innermost first."""
    inner = (with_body(node, rebuilt(node.children, change)) if node.children else node for node in body)
    return tuple(new for node in inner for new in change(node))


class Variables:
    """The kernel's arguments and temporaries, and those that the schedule adds."""

    def __init__(self, kernel: lp.LoopKernel) -> None:
        self.kernel = kernel
        self.index_dtype = kernel.index_dtype.numpy_dtype
        self.fresh_name = kernel.get_var_name_generator()
        written = kernel.get_written_variables()
        #: The temporaries that are written. The schedule decides where those live, and keeps them in C order.
        self.temporaries: dict[str, Any] = {
            name: ScheduledTemporary(name, tv.dtype, tv.shape, tags=tv.tags)
            for name, tv in kernel.temporary_variables.items()
            if name in written
        }
        #: The scalar arguments, which alone may decide the shape of a global temporary.
        self.sizes = frozenset(arg.name for arg in kernel.args if isinstance(arg, lp.ValueArg))
        self._sources: dict[str, str] = {}

    def __getitem__(self, name: str) -> Any:
        return self.temporaries.get(name) or self.kernel.get_var_descriptor(name)

    def dtype(self, name: str) -> np.dtype:
        return declared_dtype(self[name])

    def is_scalar(self, name: str) -> bool:
        """Is this a temporary that a register can hold?"""
        return name in self.temporaries and self.temporaries[name].shape == ()

    def is_signed(self, name: str) -> bool:
        """Is this an iname, or another scalar integer that can be negative and does not wrap around early?"""
        if name in self.sizes or self.is_scalar(name):
            return self.dtype(name).kind == "i" and self.dtype(name).itemsize >= self.index_dtype.itemsize
        return self.source_of(name) in self.kernel.all_inames()

    def is_array(self, name: str) -> bool:
        """Is this in memory? An argument of shape ``()`` is, unless it is passed by value."""
        is_declared = (
            name in self.temporaries or name in self.kernel.temporary_variables or name in self.kernel.arg_dict
        )
        return is_declared and name not in self.sizes and not self.is_scalar(name)

    def is_global(self, name: str) -> bool:
        """Is this array in global memory, and no table of constants? A temporary is, if lanes go through it."""
        array = self.kernel.arg_dict.get(name)
        return name in self.temporaries or (
            type(array) is lp.ArrayArg and array.address_space == lp.AddressSpace.GLOBAL
        )

    def add(self, name: str, dtype: Any, shape: tuple[Expr, ...] = (), **options: Any) -> p.Variable:
        name = self.fresh_name(name)
        self.temporaries[name] = ScheduledTemporary(name, lp.to_loopy_type(dtype), shape, **options)
        return p.Variable(name)

    def like(self, place: Expr, suffix: str, shape: tuple[Expr, ...] = ()) -> p.Variable:
        """A new temporary for the values of *place*."""
        new = self.add(f"{name_of(place)}_{suffix}", element_type(self.dtype(name_of(place))).key, shape)
        self._sources[new.name] = self.source_of(name_of(place))
        return new

    def fresh_iname(self, loop: Loop, suffix: str = "") -> str:
        """An iname for a loop that the schedule derives from *loop*."""
        iname = self.fresh_name(f"{loop.iname}_{suffix}" if suffix else loop.iname)
        self._sources[iname] = self.source_of(loop.iname)
        return iname

    def source_of(self, name: str) -> str:
        """The user's name for what the schedule has made a copy of."""
        return self._sources.get(name, name)

    def stride(self, read: p.Subscript, iname: str) -> Expr | None:
        """By how many elements a step of *iname* moves *read*, or *None* if that differs from step to step."""
        tags = self[name_of(read)].dim_tags or ()
        steps: list[Any] = [slope(index, iname) for index in read.index_tuple]
        strides = [getattr(tag, "stride", lp.auto) for tag in tags]
        if len(strides) != len(steps) or any(step is None for step in steps):
            return None
        moving = [(step, size) for step, size in zip(steps, strides, strict=True) if step != 0]
        if any(size is lp.auto for _, size in moving):
            return None
        return evaluate(sum(step * size for step, size in moving), {})

    def has_room(self, place: Expr, count: int) -> Expr | None:
        """The condition that *count* elements of its buffer follow *place*, if the array's declaration tells."""
        array = self[name_of(place)]
        strides = [getattr(tag, "stride", lp.auto) for tag in array.dim_tags or ()]
        if not isinstance(array.shape, tuple) or any(
            size is None or size is lp.auto for size in (*array.shape, *strides)
        ):
            return None
        here, last = (
            sum(i * step for i, step in zip(index, strides, strict=True))
            for index in (index_of(place), [n - 1 for n in array.shape])
        )
        # With an unsigned size, the difference would wrap around in a short array.
        wide = {name: Converted(np.int64, p.Variable(name)) for name in self.sizes if self.dtype(name).kind == "u"}
        return substitute(p.Comparison(flatten(here), "<=", flatten(last - count)), wide)

    def can_pass_end(self, place: Expr, written: frozenset[str]) -> bool:
        """May a load go on past *place*, where there is room? It must not meet what other workers write."""
        return name_of(place) not in written and self.has_room(place, 0) is not None

    def crosses(self, place: Expr, wide: Loop, inner: Loop) -> bool:
        """Is this a plain element of global memory that jumps with *wide*, and goes to its neighbour with *inner*?"""
        if not index_of(place) or not self.is_global(name_of(place)) or wide.iname not in dependencies(place):
            return False
        stored, steps = self.dtype(name_of(place)), [self.stride(place, loop.iname) for loop in (wide, inner)]
        is_plain = stored.itemsize >= 4 and element_type(stored).extremes is not None
        return is_plain and [type(step) is int and step == 1 for step in steps] == [False, True]
