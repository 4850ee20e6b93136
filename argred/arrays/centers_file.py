"""The file that holds preshuffled centres."""

from __future__ import annotations

import os
import zipfile
import zlib
from pathlib import Path

import numpy as np

from argred.errors import ArgredError, DtypeError
from argred.files import replacing
from argred.ordering import check_value_dtype

_FORMAT, _VERSION = "argred.Preshuffled", 1


def write_blocks(path: str | os.PathLike[str], blocks: np.ndarray, shape: tuple[int, int]) -> None:
    with replacing(Path(path)) as file:
        np.savez(file, format=_FORMAT, version=_VERSION, shape=np.array(shape, np.int64), blocks=blocks)


def read_blocks(path: str | os.PathLike[str]) -> tuple[np.ndarray, tuple[int, int]]:
    """The blocks, and the shape of the centres in them."""
    with open(path, "rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as members:
                if members["format"].tolist() != _FORMAT:
                    raise ValueError("it has another format")
                if (version := members["version"].tolist()) != _VERSION:
                    raise ArgredError(
                        f"{path} has version {version}, and this release reads {_VERSION}. Upgrade argred."
                    )
                shape, blocks = members["shape"], members["blocks"]
            (m, d), (_, _, block) = shape.tolist(), blocks.shape
            check_value_dtype(blocks.dtype, str(path))
            if shape.dtype.kind != "i" or min(m, d, block) < 1 or blocks.shape != (-(-m // block), d, block):
                raise ValueError(f"blocks of shape {blocks.shape} do not hold centres of shape {(m, d)}")
        except DtypeError as error:
            raise ArgredError(f"{path} holds no centres: its dtype is {blocks.dtype}.") from error
        except (ValueError, TypeError, KeyError, EOFError, AttributeError, zipfile.BadZipFile, zlib.error) as error:
            raise ArgredError(f"{path} is damaged, or does not hold preshuffled centres: {error}") from error
    return np.ascontiguousarray(blocks, blocks.dtype.name), (m, d)
