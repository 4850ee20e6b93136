"""Notice a change of the environment, in much less time than a small call takes."""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable


def watcher(*names: str) -> Callable[[], Hashable]:
    """A function whose result changes with these variables.

    ``os.environ.get`` takes a microsecond for each one that is not set, so this looks into the dict behind it.
    """
    keys, lookup = tuple(map(os.environ.encodekey, names)), vars(os.environ)["_data"].get
    return lambda: tuple(map(lookup, keys))
