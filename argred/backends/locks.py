"""Locks that survive a ``fork``."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from typing import Any


def in_child(action: Callable[[], Any]) -> None:
    """Call *action* in the child after each fork, on a system that forks."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=action)


def unlocked_in_child(lock: Any) -> Any:
    """Returns *lock*. A thread that holds it at a fork does not exist in the child, and would never release it."""
    in_child(lambda: lock._at_fork_reinit())
    return lock


#: Held while loopy works on a kernel, because loopy is not thread-safe.
building = unlocked_in_child(threading.RLock())
