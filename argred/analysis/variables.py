"""The threads' private variables, and how they change from one iteration to the next."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field

import numpy as np

from argred.analysis.values import Stretch, Threads, Value, select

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
