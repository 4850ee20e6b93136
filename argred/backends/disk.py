"""Keep on disk what takes long to make."""

from __future__ import annotations

import contextlib
import pickle
import sqlite3
import zlib
from collections.abc import Callable
from typing import TypeVar

import loopy as lp
from pytools.persistent_dict import PersistentDict

T = TypeVar("T")


def stored_or_made(open_store: Callable[[], PersistentDict[str, bytes]], key: str, make: Callable[[], T]) -> T:
    """What the store has under *key*, or else a new value. A store that cannot be read or written only costs time."""
    store = None
    if lp.CACHING_ENABLED:
        with contextlib.suppress(Exception):  # unpickling a damaged entry can raise anything
            store = open_store()
            found: T = pickle.loads(zlib.decompress(store.fetch(key)))  # zlib's checksum finds a changed bit
            return found
    value = make()
    if store is not None:
        with contextlib.suppress(OSError, sqlite3.Error):
            store.store(key, zlib.compress(pickle.dumps(value)))
    return value
