"""Arrays beside memory that no kernel may touch. As a script, it shows that reductions stop before they reach that."""

import ctypes
import mmap

import numpy as np

import argred

_LIBC = ctypes.CDLL(None)
_LIBC.mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


def between_fences(n_bytes, fence=mmap.PAGESIZE):
    """The bytes of a fence, of whole pages that can be read and written, and of another fence."""
    pages = mmap.mmap(-1, n_bytes + 2 * fence, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    start = ctypes.addressof(ctypes.c_char.from_buffer(pages))
    for place in (start, start + fence + n_bytes):
        assert _LIBC.mprotect(place, fence, 0) == 0
    memory = (ctypes.c_uint8 * len(pages)).from_address(start)  # argred would take a map for a file
    memory.pages = pages
    return np.frombuffer(memory, np.uint8)


def fenced(a, *, at_end):
    """A copy of *a* that has a fence right behind its last element, or right in front of its first."""
    memory = between_fences(a.nbytes + -a.nbytes % mmap.PAGESIZE)[mmap.PAGESIZE : -mmap.PAGESIZE]
    own = memory[len(memory) - a.nbytes :] if at_end else memory[: a.nbytes]
    copy = own.view(a.dtype).reshape(a.shape)
    copy[...] = a
    return copy


if __name__ == "__main__":  # on one thread, which takes the groups in order
    READABLE = 1 << 16
    for function, ties, step, dtype, filler, unbeatable in [
        (argred.argmax, "first", 1, bool, False, True),
        (argred.argmin, "last", 1, np.float32, -np.inf, np.nan),
        (argred.nanargmin, "first", -1, np.float32, np.nan, -np.inf),
        (argred.argmin, "last", -1, np.int64, 0, -(2**63)),
    ]:
        goes_up = (ties == "first") == (step == 1)
        for fence in (1 << 16, 1 << 26, 1 << 30)[: 3 if ties == "first" else 2]:  # one group, many, and many chunks
            memory = between_fences(READABLE, fence)
            readable = memory[fence:-fence].view(dtype)[:: 1 if goes_up else -1]
            readable[:], readable[[777, 778, 5000]] = filler, unbeatable
            a = (memory[fence:] if goes_up else memory[:-fence]).view(dtype)[::step]
            assert function(a, ties=ties) == (777 if ties == "first" else len(a) - 778)
    print("done")
