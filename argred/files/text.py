"""Read a small text file of the user's, and quote from it in a message."""

from __future__ import annotations

import os
import select
from dataclasses import dataclass
from pathlib import Path

from charset_normalizer import from_bytes

from argred.errors import ArgumentError

# Any bytes are valid in the last of these, so a note in some other code page does no harm.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "latin_1"]
_SECONDS_FOR_A_WRITER = 2


@dataclass(frozen=True)
class Text:
    """A file's characters, and what it takes to write them as the same bytes."""

    content: str = ""
    encoding: str = "utf_8"
    start: str = ""  # the byte-order mark
    end: str = ""  # Ctrl-Z, with which some Windows programs end a file

    @classmethod
    def decode(cls, data: bytes) -> Text:
        # The library judges by how much a sample looks like prose, which tables and numbers do not. With an empty
        # sample and no threshold, it only matters in which encoding all bytes are valid.
        match = from_bytes(
            data, steps=1, chunk_size=0, threshold=float("inf"), cp_isolation=_ENCODINGS, preemptive_behaviour=False
        )[0]
        whole, encoding = str(match), match.encoding
        if encoding in ("utf_16", "utf_32"):  # Python would write these in the machine's byte order
            encoding += "_le" if data[0] == 0xFF else "_be"
        content = whole.rstrip("\x1a")
        return cls(content, encoding, "\ufeff" * match.bom, whole[len(content) :])

    def encode(self) -> bytes:
        return (self.start + self.content + self.end).encode(self.encoding)


def read_text(path: Path, max_bytes: int) -> Text:
    """Read and decode a file of at most *max_bytes*. It may be a pipe, as from a shell's ``<(...)``."""
    try:
        is_pipe = path.is_fifo()
        with open(path, "rb", opener=open_at_once) as file:
            is_silent = is_pipe and not _has_input(file.fileno())
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise ArgumentError(f"cannot read {path}: {error.strerror}.") from error
    if is_silent and not data:
        raise ArgumentError(f"{path} is a pipe that nothing writes to.")
    if len(data) > max_bytes:
        raise ArgumentError(f"{path} is larger than the limit of {max_bytes:,} bytes.")
    return Text.decode(data)


def open_at_once(path: str, flags: int) -> int:
    """An opener for ``open`` that does not wait for the other end of a named pipe."""
    if not hasattr(os, "O_NONBLOCK"):
        return os.open(path, flags)
    descriptor = os.open(path, flags | os.O_NONBLOCK)
    os.set_blocking(descriptor, True)
    return descriptor


def _has_input(descriptor: int) -> bool:
    poll = select.poll()
    poll.register(descriptor, select.POLLIN)
    return bool(poll.poll(1000 * _SECONDS_FOR_A_WRITER))


def excerpt(text: str, length: int = 40) -> str:
    """The start of *text*, with nothing in it that a terminal would obey."""
    shown = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text[: length + 1])
    return shown if len(shown) <= length else f"{shown[:length]}..."


def nul_hint(text: Text) -> str:
    """A sentence to add to the error about a file that holds NUL bytes, or ``""`` if it holds none."""
    hint = " It holds NUL bytes, as a workbook does, or UTF-16 that is cut off or unmarked. Save it as text in UTF-8."
    return hint * ("\0" in text.content)
