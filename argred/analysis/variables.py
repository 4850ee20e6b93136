"""The threads' private variables, and how they change from one iteration to the next."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field

import numpy as np

from argred.analysis.values import Lanes, Stretch, Value, select

Key = tuple[Hashable, int]  # a variable, and an element of it


@dataclass
class _Pass:
    """One simulated step of a stretch."""

    stretch: Stretch
    guesses: dict[Key, np.ndarray]  # how much each variable grows in a step
    saved: dict[Key, Value]
    written: dict[Key, np.ndarray] = field(default_factory=dict)  # by which threads
    carried: dict[Key, tuple[Value, np.ndarray]] = field(default_factory=dict)  # read before written: value, threads


class Variables:
    """A variable that passes from step to step is guessed to grow as it did last time. The step has to prove that."""

    def __init__(self, unknown: Value) -> None:
        self.unknown = unknown
        self.values: dict[Key, Value] = {}
        self.passes: list[_Pass] = []

    def read(self, key: Key, lanes: np.ndarray) -> Value:
        value = self.values.get(key, self.unknown)
        for step in self.passes:
            old = ~step.written.get(key, self.unknown.known)
            if key not in step.carried and (lanes & old).any():
                if key in step.guesses:
                    slopes = {**value.slopes, step.stretch: np.where(old, step.guesses[key], value.slope(step.stretch))}
                    value = self.values[key] = Value(value.base, value.known, slopes)
                step.carried[key] = value, old
        return value

    def write(self, key: Key, value: Value, lanes: Lanes) -> None:
        value = Value(value.base, value.known & lanes.sure, value.slopes)
        if not lanes.possible.all():
            value = select(lanes.possible, value, self.values.get(key, self.unknown))
        self.values[key] = value
        for step in self.passes:
            step.written[key] = step.written.get(key, self.unknown.known) | lanes.possible

    def forget(self, variable: Hashable, lanes: np.ndarray) -> None:
        """Any element may have changed."""
        for key in [key for key in self.values if key[0] == variable]:
            self.write(key, self.unknown, Lanes(lanes, lanes))

    def begin(self, stretch: Stretch, guesses: dict[Key, np.ndarray]) -> None:
        self.passes.append(_Pass(stretch, guesses, dict(self.values)))

    def undo(self) -> None:
        """Go back to the start of the step. An outer guess that it was the first to apply is lost with that."""
        step = self.passes.pop()
        for outer in self.passes:
            for key in step.carried.keys() & outer.carried.keys():
                if key in outer.guesses and outer.stretch not in step.saved.get(key, self.unknown).slopes:
                    outer.stretch.length = 1
        self.values = step.saved

    def end(self) -> None:
        """Cut the stretch to one step if a guess was wrong, and move all variables to its end."""
        step = self.passes.pop()
        stretch = step.stretch
        for key, (before, lanes) in step.carried.items():
            after = self.values.get(key, self.unknown)
            change, both = after.plus(before, -1), lanes & before.known & after.known
            is_proven = not (lanes & (before.known != after.known)).any() and not change.moving(lanes)
            if not is_proven or (change.base != before.slope(stretch))[both].any():
                stretch.length = 1
            step.guesses.pop(key, None)
            if not change.is_float and change.base[both].any():
                step.guesses[key] = np.where(both, change.base, 0)
        for key in step.carried.keys() | step.written.keys():
            if key in self.values:
                self.values[key] = self.values[key].at_end_of(stretch)
