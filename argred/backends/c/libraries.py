"""Keep built libraries on disk, and load them.

The loader trusts what it maps, so a damaged file would kill the process. It therefore never sees a file of the cache,
but a private copy of bytes that have passed their checksum.
"""

from __future__ import annotations

import ctypes
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import TypeVar

import loopy as lp
import platformdirs

from argred.errors import ArgredError
from argred.files.access import regular_file, replacing

T = TypeVar("T")

_DIGEST_BYTES = sha256().digest_size


def cache_folder() -> Path:
    return platformdirs.user_cache_path("argred") / "libraries"


def _entry(key: str) -> Path:
    return cache_folder() / sha256(ascii(key).encode()).hexdigest()


def _digest(entry: Path, content: bytes) -> bytes:
    return sha256(entry.name.encode() + content).digest()


def stored(key: str) -> bytes | None:
    """What :func:`store` was given for *key*, if the cache has it whole."""
    if lp.CACHING_ENABLED:
        with suppress(ArgredError), regular_file(entry := _entry(key), "read"):
            data = entry.read_bytes()
            if data[:_DIGEST_BYTES] == _digest(entry, content := data[_DIGEST_BYTES:]):
                return content
    return None


def store(key: str, content: bytes) -> None:
    """A cache that cannot be written only costs time."""
    if lp.CACHING_ENABLED:
        with suppress(ArgredError, OSError):
            (entry := _entry(key)).parent.mkdir(parents=True, exist_ok=True)
            with replacing(entry) as file:
                file.write(_digest(entry, content) + content)


def _places() -> Iterator[Path]:
    with suppress(OSError):  # no temporary folder takes a file
        yield Path(tempfile.gettempdir())
    with suppress(OSError):
        cache_folder().mkdir(parents=True, exist_ok=True)
    yield from (cache_folder(), Path("/dev/shm"))


def in_new_folder(action: Callable[[Path], T]) -> T:
    """Call *action* with an empty folder. A disk may be full or forbid programs, so after an ``OSError`` try others."""
    errors = []
    for place in _places():
        try:
            folder = tempfile.mkdtemp(prefix="argred-", dir=place)  # a forked child would remove a TemporaryDirectory
            try:
                return action(Path(folder))
            finally:
                shutil.rmtree(folder, ignore_errors=True)
        except OSError as error:
            errors.append(error)
    raise errors[0]


def loaded(content: bytes) -> ctypes.CDLL:
    """Load the library whose file would have this content. Raises ``OSError``."""

    def load(folder: Path) -> ctypes.CDLL:
        (copy := folder / "kernel.so").write_bytes(content)
        return ctypes.CDLL(os.fspath(copy))

    return in_new_folder(load)
