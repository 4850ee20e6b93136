"""Use a file that the user has named: say plainly why that fails, and write it whole or not at all."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from argred.errors import ArgredError


@contextmanager
def regular_file(path: Path, action: str) -> Iterator[None]:
    """Refuse a *path* that is a folder, a pipe or a device, and report an ``OSError`` as "cannot *action*"."""
    try:
        if path.exists() and not path.is_file():
            raise ArgredError(f"{path} is not a regular file.")
        yield
    except OSError as error:
        raise ArgredError(f"cannot {action} {path}: {error.strerror or error}.") from error


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Open a new file, which replaces *path* when the ``with`` block ends without an error."""
    target = Path(os.path.realpath(path))
    with regular_file(path, "write"), tempfile.TemporaryDirectory(dir=target.parent, prefix=".argred-") as folder:
        draft = Path(folder, "draft")
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
