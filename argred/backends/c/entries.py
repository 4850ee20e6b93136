"""Call a user's kernel that ``parallelize`` has given threads. Its C function leads each stage on the board."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable, Sequence
from typing import Any

from argred.backends.base import Memo
from argred.backends.c.board import MOST_HELPERS
from argred.backends.c.compiler import load_library
from argred.backends.c.threads import crew, helpers_for

_lacking_memory: set[int] = set()  # the threads whose call has failed. No exception can pass through the C function
_NO_MEMORY = ctypes.CFUNCTYPE(None)(lambda: _lacking_memory.add(threading.get_ident()))


def entry_function(source: str, name: str, options: Sequence[str], most_groups: float) -> Callable[..., None]:
    """Build *source*, and return its function *name*, which takes arguments of ctypes."""
    library, team = load_library(source, ["-DARGRED_HOOKS", "-ffp-contract=off", *options]), crew()
    for hook, target in (("argred_spread", team.board.lead), ("argred_no_memory", _NO_MEMORY)):
        if hasattr(library, hook):
            ctypes.c_void_p.in_dll(library, hook).value = ctypes.cast(target, ctypes.c_void_p).value
    function, most = library[name], int(min(max(most_groups - 1, 0), MOST_HELPERS))
    function.restype = None
    worth = Memo(256)  # by the scalar arguments, the helpers that the last such call was worth

    def call(*arguments: Any) -> None:
        sizes = tuple([x.value for x in arguments if type(x) is not ctypes.c_void_p])
        helpers = worth.get(sizes, most)
        try:
            seconds = team.attend(helpers, function, *arguments)
        finally:
            lacks_memory = threading.get_ident() in _lacking_memory
            _lacking_memory.discard(threading.get_ident())
        if lacks_memory:
            raise MemoryError("there is no room for the kernel's temporaries.")
        # Helpers make a large call look small, so one that had them keeps them unless it was very short.
        worth.keep(sizes, most if helpers_for(seconds) else 0)

    return call
