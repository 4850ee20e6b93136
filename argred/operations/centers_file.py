"""Write preshuffled centres to an ``.npz`` file, and read them back without trusting anything that the file claims."""

from __future__ import annotations

import io
import os
import stat
import sys
import zipfile
import zlib
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from argred.dtypes import BFLOAT16, element_type
from argred.errors import ArgredError
from argred.files.access import replacing
from argred.files.text import excerpt, open_at_once

_FORMAT, _VERSION = "argred.Preshuffled", 1
_BFLOAT16_BITS = np.dtype([("bfloat16", "<u2")])  # NumPy's format has no name for that type
_MAX_LISTING_BYTES = 1 << 20
_MAX_HEADER_BYTES = 4096  # also the limit for the whole of any member but the blocks
_MAX_EXPANSION, _ALWAYS_UNPACKED_BYTES = 100, 64 << 20
_HEADER_READERS = {(1, 0): np.lib.format.read_array_header_1_0, (2, 0): np.lib.format.read_array_header_2_0}
# What zipfile and NumPy raise for bytes that they cannot make sense of.
_DAMAGE_ERRORS = (ValueError, KeyError, EOFError, OSError, OverflowError, RuntimeError, zipfile.BadZipFile, zlib.error)


class _FolderError(ArgredError, IsADirectoryError):
    """The path names a folder. Callers may catch this as argred's error, or as the one that ``open`` raises."""


class _BoundedReader(io.BufferedReader):
    """A file that refuses large reads. zipfile makes only one: of the list of members, at whatever size it claims."""

    def read(self, size: int | None = -1, /) -> bytes:
        if size is not None and size > _MAX_LISTING_BYTES:
            raise ValueError(f"its list of members is larger than the limit of {_MAX_LISTING_BYTES:,} bytes")
        return super().read(size)


def write_blocks(path: str | os.PathLike[str], blocks: np.ndarray, shape: tuple[int, int]) -> None:
    """Write *blocks*, which hold centres of the given *shape*, to a file."""
    if blocks.dtype.name == BFLOAT16.name:
        blocks = blocks.view(np.uint16).astype(_BFLOAT16_BITS)
    with replacing(Path(path)) as file:
        np.savez(file, format=_FORMAT, version=_VERSION, shape=np.array(shape, np.int64), blocks=blocks)


def read_blocks(path: str | os.PathLike[str]) -> tuple[np.ndarray, tuple[int, int]]:
    """Read what :func:`write_blocks` wrote: the blocks, and the shape of the centres in them."""
    if os.path.isdir(path):
        raise _FolderError(f"{path} is a folder, and not a file of preshuffled centres.")
    with _BoundedReader(io.FileIO(path, opener=open_at_once)) as file:
        status = os.fstat(file.fileno())
        if not stat.S_ISREG(status.st_mode):
            raise ArgredError(f"{path} is not a regular file.")
        try:
            with zipfile.ZipFile(file) as archive:
                blocks, (m, d) = _read_members(archive, str(path), status.st_size)
        except ArgredError:
            raise
        except _DAMAGE_ERRORS as error:
            cause = excerpt(str(error), 200) or "it is cut off"
            raise ArgredError(f"{path} is damaged, or does not hold preshuffled centres: {cause}") from error
    if blocks.dtype == _BFLOAT16_BITS:
        dtype = getattr(sys.modules.get("ml_dtypes"), "bfloat16", BFLOAT16)
        blocks = np.ascontiguousarray(blocks["bfloat16"], np.uint16).view(dtype)
    else:
        blocks = np.ascontiguousarray(blocks, blocks.dtype.name)
    # The search takes the lanes past the end for copies of the last centre, whoever wrote the file.
    last = (m - 1) % blocks.shape[2]
    blocks[-1, :, last + 1 :] = blocks[-1, :, last : last + 1]
    return blocks, (m, d)


def _read_members(archive: zipfile.ZipFile, path: str, file_bytes: int) -> tuple[np.ndarray, tuple[int, int]]:
    """Read the blocks and the shape. Every size that the file claims is checked before memory is set aside for it."""
    if _read_small_member(archive, "format", (), "U") != _FORMAT:
        raise ValueError("it has another format")
    if (version := _read_small_member(archive, "version", (), "biuf")) != _VERSION:
        raise ArgredError(f"{path} has version {version}, and this release reads {_VERSION}. Upgrade argred.")
    m, d = _read_small_member(archive, "shape", (2,), "i")
    shape, dtype, _ = _read_header(archive, "blocks")
    if dtype != _BFLOAT16_BITS and element_type(dtype).extremes is None:
        raise ArgredError(f"{path} holds no centres: its dtype is {excerpt(str(dtype))}.")
    if len(shape) != 3 or min(m, d, shape[2]) < 1 or shape[:2] != (-(-m // shape[2]), d):
        raise ValueError(f"blocks of shape {shape} do not hold centres of shape {(m, d)}")
    member = archive.getinfo("blocks.npy")
    if member.compress_type == zipfile.ZIP_STORED and member.file_size > file_bytes:
        raise ValueError(f"its blocks claim {member.file_size:,} bytes, and the file has {file_bytes:,}")
    if member.file_size > (limit := max(_MAX_EXPANSION * file_bytes, _ALWAYS_UNPACKED_BYTES)):
        raise ArgredError(
            f"{path} would unpack to {member.file_size:,} bytes, and the limit for its size is {limit:,}. "
            "Save it without compression."
        )
    with archive.open(member) as file:
        return np.lib.format.read_array(file, allow_pickle=False), (m, d)


def _read_small_member(archive: zipfile.ZipFile, name: str, shape: tuple[int, ...], kinds: str) -> Any:
    """Read a member as plain Python values. It must have this *shape*, and a dtype of one of these *kinds*."""
    found, dtype, data = _read_header(archive, name)
    if found != shape or dtype.kind not in kinds or len(data) != prod(shape) * dtype.itemsize:
        raise ValueError(f"its member '{name}' is an array of shape {found} and dtype {dtype}")
    if dtype.kind == "U":  # NumPy does not check that the numbers are characters
        return data.decode("utf-32-be" if dtype.str[0] == ">" else "utf-32-le").rstrip("\0")
    return np.frombuffer(data, dtype).reshape(shape).tolist()


def _read_header(archive: zipfile.ZipFile, name: str) -> tuple[tuple[int, ...], np.dtype, bytes]:
    """Read and check a member's shape and dtype. Return them with the first bytes of its data."""
    member = archive.getinfo(f"{name}.npy")
    if member.flag_bits & 1:
        raise ValueError("it is encrypted")
    # zipfile unpacks the other methods without a bound.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"it is compressed by method {member.compress_type}, and only deflate is read")
    with archive.open(member) as file:
        start = io.BytesIO(file.read(_MAX_HEADER_BYTES))
    try:
        shape, _, dtype = _HEADER_READERS[np.lib.format.read_magic(start)](start)
    except Exception as error:  # NumPy's header parser raises many kinds
        raise ValueError(f"its member '{name}' does not start like an array") from error
    if dtype.hasobject:
        raise ValueError(f"its member '{name}' holds Python objects, which argred never unpickles")
    # A member with bytes to spare is refused too, because zipfile compares the checksum only when it reads to the end.
    if any(isinstance(size, bool) for size in shape) or start.tell() + prod(shape) * dtype.itemsize != member.file_size:
        raise ValueError(f"its member '{name}' has {member.file_size:,} bytes, and claims the shape {shape}")
    return shape, dtype, start.read()
