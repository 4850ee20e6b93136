"""Recognise a call of a user's kernel that does what an earlier one did, and repeat that."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from argred.backends.cuda.libraries import layout_check, layout_of
from argred.backends.cuda.replays import CudaReplay

Arguments = dict[str, Any]


class Repeat(NamedTuple):
    """All that a call has done. Its buffers are the arrays *given*, the new outputs, and the temporaries."""

    replay: CudaReplay
    given: tuple[str, ...]
    written: tuple[str, ...]
    note_written: Any
    outputs: tuple[int, ...]  # the numbers of their buffers
    names: tuple[str, ...] | None  # if they come as a dict

    def run(self, given: Arguments) -> Any:
        arrays = [*map(given.__getitem__, self.given)]
        arrays += self.replay(*arrays)
        for name in self.written:
            self.note_written(given[name])
        outputs = map(arrays.__getitem__, self.outputs)
        return tuple(outputs) if self.names is None else dict(zip(self.names, outputs, strict=True))


def key_of(given: Arguments) -> Hashable:
    """Equal for calls that do the same, or *None*. A float goes by its text, which tells the two zeros apart."""
    key: list[object] = [*given]
    for value in given.values():
        if type(value) is int or value is None:
            key.append(value)
        elif layout := layout_of(value):
            key.append(layout)
        elif type(value) in (float, bool) or isinstance(value, np.generic):
            key.append((type(value), repr(value)))
        else:
            return None
    return tuple(key)


def recogniser(given: Arguments) -> Callable[[Arguments], bool]:
    """For a call that has a key, a test that takes half the time of :func:`key_of`. It may miss an equal call."""
    scalars = {name: value for name, value in given.items() if layout_of(value) is None}
    names, arrays = [*given], [name for name in given if name not in scalars]
    types, same_scalars = [*map(type, given.values())], scalars.items()
    has_layouts = layout_check([given[name] for name in arrays])
    if has_layouts is None or any(value == 0 and not isinstance(value, Integral) for value in scalars.values()):
        return never  # the other zero would pass for this one
    return lambda call: (
        [*call] == names
        and [*map(type, call.values())] == types
        and same_scalars <= call.items()
        and has_layouts(*map(call.__getitem__, arrays))
    )


def never(given: Arguments) -> bool:
    return False
