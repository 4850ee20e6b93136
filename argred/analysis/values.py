"""Numbers and private variables, for all threads at once and for many iterations at once.

A *stretch* is a run of iterations of one loop that is simulated in one go. Within it, a value is
``base + slope * step``. Whatever is not linear, such as a comparison, shortens the stretch to the steps for which
its outcome stays the same. Only the threads in an operation's *mask* count for that.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from functools import reduce
from math import lcm
from typing import Any, NamedTuple

import numpy as np
from pymbolic.primitives import Comparison


@dataclass(eq=False)
class Stretch:
    """A run of iterations of one loop. Its length is a first guess, which the simulated operations shorten."""

    depth: int  # how many stretches lie around it
    length: int  # in steps


class PeriodNeededError(Exception):
    """A division would be linear if a step of *stretch* took *factor* times as many iterations."""

    def __init__(self, stretch: Stretch, factor: int) -> None:
        self.stretch, self.factor = stretch, factor


class Threads(NamedTuple):
    """Two masks: of the threads that surely run a statement, and of those that may, depending on data."""

    sure: np.ndarray
    possible: np.ndarray

    def where(self, condition: Value) -> Threads:
        holds = condition.base != 0
        return Threads(self.sure & condition.known & holds, self.possible & (holds | ~condition.known))


@dataclass(frozen=True, slots=True)
class Value:
    """A number for each thread, with its growth in a step of each stretch. If it depends on data, it is not *known*."""

    base: np.ndarray
    known: np.ndarray
    slopes: dict[Stretch, np.ndarray] = field(default_factory=dict)

    @property
    def is_float(self) -> bool:
        return self.base.dtype.kind == "f"

    def slope(self, stretch: Stretch) -> Any:
        return self.slopes.get(stretch, 0)

    def moving(self, mask: np.ndarray) -> list[Stretch]:
        """The stretches in which the value changes for some of these threads, innermost first."""
        if not self.slopes:
            return []
        mask = mask & self.known
        found = (s for s, slope in self.slopes.items() if s.length > 1 and slope[mask].any())
        return sorted(found, key=lambda stretch: -stretch.depth)

    def at_end_of(self, stretch: Stretch) -> Value:
        rest = {other: slope for other, slope in self.slopes.items() if other is not stretch}
        return Value(self.base + self.slope(stretch) * (stretch.length - 1), self.known, rest)

    def plus(self, other: Value, sign: int = 1) -> Value:
        slopes = {s: self.slope(s) + sign * other.slope(s) for s in (self.slopes | other.slopes)}
        return Value(self.base + sign * other.base, self.known & other.known, slopes)

    def scaled(self, factor: Any) -> Value:
        return Value(self.base * factor, self.known, {s: slope * factor for s, slope in self.slopes.items()})

    def shifted(self, amount: Any) -> Value:
        return Value(self.base + amount, self.known, self.slopes)


def select(condition: np.ndarray, yes: Value, no: Value) -> Value:
    slopes = {s: np.where(condition, yes.slope(s), no.slope(s)) for s in (yes.slopes | no.slopes)}
    return Value(np.where(condition, yes.base, no.base), np.where(condition, yes.known, no.known), slopes)


def held_constant(value: Value, mask: np.ndarray) -> Value:
    """Return *value* without slopes, and shorten the stretches in which it moves to one step."""
    for stretch in value.moving(mask):
        stretch.length = 1
    return Value(value.base, value.known)


def keep_from_falling(value: Value, mask: np.ndarray) -> None:
    """Shorten the stretches until *value*, which starts at 0 or above, stays there. Inner loops have the first pick."""
    if stretches := value.moving(mask):
        mask = mask & value.known
        slack = value.base[mask]
        for stretch in stretches:
            fall = np.maximum(-value.slopes[stretch][mask], 0)
            if fall.any():
                stretch.length = min(stretch.length, int((slack[fall > 0] // fall[fall > 0]).min()) + 1)
                slack = slack - fall * (stretch.length - 1)


def is_negative(value: Value, mask: np.ndarray) -> Value:
    below = value.base < 0
    if value.slopes:
        keep_from_falling(select(below, value.scaled(-1).shifted(-1), value), mask)
    return Value(below.astype(np.int64), value.known)


def pointwise(function: Callable[..., Any], operands: Iterable[Value], mask: np.ndarray) -> Value:
    """Apply a NumPy *function* that is not linear, which holds its operands constant."""
    values = [held_constant(operand, mask) for operand in operands]
    with np.errstate(all="ignore"):
        result = function(*(value.base for value in values))
    result = result.astype(np.float64 if result.dtype.kind == "f" else np.int64)
    return Value(result, reduce(np.logical_and, (value.known for value in values)))


def add(a: Value, b: Value, mask: np.ndarray) -> Value:
    return pointwise(np.add, (a, b), mask) if a.is_float or b.is_float else a.plus(b)


def multiply(a: Value, b: Value, mask: np.ndarray) -> Value:
    if a.is_float or b.is_float:
        return pointwise(np.multiply, (a, b), mask)
    a, b = sorted((a, b), key=lambda value: max((s.depth for s in value.moving(mask)), default=-1))
    product = b.scaled(held_constant(a, mask).base)
    return Value(product.base, a.known & b.known, product.slopes)


def divide(a: Value, b: Value, mask: np.ndarray) -> tuple[Value, Value]:
    """The quotient, rounded down, and the remainder."""
    if a.is_float or b.is_float:
        return pointwise(np.floor_divide, (a, b), mask), pointwise(np.mod, (a, b), mask)
    divisor = held_constant(b, mask).base
    known, divisor = a.known & b.known & (divisor != 0), np.where(divisor == 0, 1, divisor)
    mask, exact, uneven = mask & known, {}, {}
    for stretch in a.moving(mask):
        slope = a.slopes[stretch]
        factor = lcm(*set((abs(divisor) // np.gcd(slope, divisor))[mask].tolist()))
        if factor == 1:
            exact[stretch] = slope // divisor
        elif 2 * factor <= stretch.length:
            raise PeriodNeededError(stretch, factor)
        else:
            uneven[stretch] = slope
    remainder = Value(a.base % divisor, known, uneven)
    size = remainder.scaled(np.sign(divisor))
    keep_from_falling(size, mask)
    keep_from_falling(size.scaled(-1).shifted(abs(divisor) - 1), mask)
    return Value(a.base // divisor, known, exact), remainder


def compare(symbol: str, a: Value, b: Value, mask: np.ndarray) -> Value:
    if a.is_float or b.is_float:
        return pointwise(getattr(operator, Comparison.operator_to_name[symbol]), (a, b), mask)
    lead = a.plus(b, -1)
    below = is_negative(lead, mask).base if symbol not in ("<=", ">") else 0
    above = is_negative(lead.scaled(-1), mask).base if symbol not in (">=", "<") else 0
    differs: Any = below | above
    return Value(1 - differs if symbol in ("<=", ">=", "==") else differs, lead.known)


Slot = tuple[Hashable, int]  # a variable, and the number of an element in it


@dataclass
class _StepLog:
    """What happens to the variables in the one step of a stretch that is simulated."""

    stretch: Stretch
    guesses: dict[Slot, np.ndarray]  # how much each variable grows in a step
    saved: dict[Slot, Value]  # the values at its start
    written: dict[Slot, np.ndarray] = field(default_factory=dict)  # by which threads
    carried: dict[Slot, tuple[Value, np.ndarray]] = field(default_factory=dict)  # read before written: value, threads


class PrivateVariables:
    """The values of the private variables.

    One that is carried from step to step is guessed to grow as it did last time, and the step has to prove that.
    """

    def __init__(self, unknown: Value) -> None:
        self.unknown = unknown
        self.values: dict[Slot, Value] = {}
        self.steps: list[_StepLog] = []

    def read(self, slot: Slot, mask: np.ndarray) -> Value:
        value = self.values.get(slot, self.unknown)
        for step in self.steps:
            old = ~step.written.get(slot, self.unknown.known)
            if slot not in step.carried and (mask & old).any():
                if slot in step.guesses:
                    slopes = {
                        **value.slopes,
                        step.stretch: np.where(old, step.guesses[slot], value.slope(step.stretch)),
                    }
                    value = self.values[slot] = Value(value.base, value.known, slopes)
                step.carried[slot] = value, old
        return value

    def write(self, slot: Slot, value: Value, threads: Threads) -> None:
        value = Value(value.base, value.known & threads.sure, value.slopes)
        if not threads.possible.all():
            value = select(threads.possible, value, self.values.get(slot, self.unknown))
        self.values[slot] = value
        for step in self.steps:
            step.written[slot] = step.written.get(slot, self.unknown.known) | threads.possible

    def forget(self, variable: Hashable, mask: np.ndarray) -> None:
        """Make all elements of *variable* unknown for the threads in *mask*."""
        for slot in [slot for slot in self.values if slot[0] == variable]:
            self.write(slot, self.unknown, Threads(mask, mask))

    def begin(self, stretch: Stretch, guesses: dict[Slot, np.ndarray]) -> None:
        self.steps.append(_StepLog(stretch, guesses, dict(self.values)))

    def undo(self) -> None:
        """Go back to the start of the step. If that takes back an outer stretch's guess, cut that stretch short."""
        step = self.steps.pop()
        for outer in self.steps:
            for slot in step.carried.keys() & outer.carried.keys():
                if slot in outer.guesses and outer.stretch not in step.saved.get(slot, self.unknown).slopes:
                    outer.stretch.length = 1
        self.values = step.saved

    def end(self) -> None:
        """Cut the stretch to one step if a guess was wrong, and move all variables to its end."""
        step = self.steps.pop()
        stretch = step.stretch
        for slot, (before, mask) in step.carried.items():
            after = self.values.get(slot, self.unknown)
            change, both = after.plus(before, -1), mask & before.known & after.known
            is_proven = not (mask & (before.known != after.known)).any() and not change.moving(mask)
            if not is_proven or (change.base != before.slope(stretch))[both].any():
                stretch.length = 1
            step.guesses.pop(slot, None)
            if not change.is_float and change.base[both].any():
                step.guesses[slot] = np.where(both, change.base, 0)
        for slot in step.carried.keys() | step.written.keys():
            if slot in self.values:
                self.values[slot] = self.values[slot].at_end_of(stretch)
