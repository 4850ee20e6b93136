"""The description of a device's memory that the analysis works with, and the YAML file that may hold it."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, fields
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import yaml

from argred.errors import ArgumentError
from argred.files.text import excerpt, nul_hint, read_text

VERSION = 1
_MAX_BYTES, _MAX_NODES, _MAX_DEPTH = 256 << 10, 1000, 20
_PRESETS: dict[str, dict[str, int]] = {
    "nvidia": {},
    "nvidia-sectors": {"line_bytes": 32},
    "amd-gcn": {"line_bytes": 64, "warp_size": 64},
}


@dataclass(frozen=True)
class Hardware:
    """The memory of a GPU, whose threads run in warps of *warp_size*.

    Local memory has *banks* banks of *bank_width* bytes. Global memory comes in lines of *line_bytes*.
    """

    banks: int = 32
    bank_width: int = 4
    line_bytes: int = 128
    warp_size: int = 32

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, bool) or not isinstance(value, int | np.integer) or not 1 <= value <= 4096:
                raise ArgumentError(f"{name} is {value!r}, and must be a whole number from 1 to 4096.")
            object.__setattr__(self, name, int(value))

    @classmethod
    def preset(cls, name: str) -> Hardware:
        """Look up ``"nvidia"`` (the default), ``"nvidia-sectors"`` (which counts like ``ncu``) or ``"amd-gcn"``."""
        if not isinstance(name, str) or name not in _PRESETS:
            raise ArgumentError(f"there is no preset {name!r}. Use one of {', '.join(_PRESETS)}.")
        return cls(**_PRESETS[name])

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Hardware:
        """Read a YAML file with some of the four fields as keys. The others keep their defaults."""
        text = read_text(Path(path), _MAX_BYTES)
        try:
            return cls(**_values(text.content))
        except ArgumentError as error:
            raise ArgumentError(f"{path}: {error}") from error
        except (yaml.YAMLError, ValueError, OverflowError) as error:  # the last two for numbers in escapes
            cause = " ".join(excerpt(word) for word in str(error).split())
            raise ArgumentError(f"{path} is not valid YAML: {cause}{nul_hint(text)}") from error


class BankedMemory(NamedTuple):
    """A memory that serves one word from each bank in a pass. Global memory is one bank, whose words are the lines."""

    word_bytes: int
    banks: int

    def words(self, addresses: np.ndarray, n_bytes: int) -> np.ndarray:
        """The words that an access of *n_bytes* touches, in a row for each address."""
        return (addresses[:, None] + np.array([*range(0, n_bytes, self.word_bytes), n_bytes - 1])) // self.word_bytes

    def passes(self, addresses: np.ndarray, n_bytes: int) -> int:
        return int(np.bincount(np.unique(self.words(addresses, n_bytes)) % self.banks, minlength=1).max())

    def fewest_passes(self, n_bytes: int) -> int:
        return -(-n_bytes // (self.word_bytes * self.banks))


def memories_of(hardware: Hardware) -> dict[str, BankedMemory]:
    return {"global": BankedMemory(hardware.line_bytes, 1), "local": BankedMemory(hardware.bank_width, hardware.banks)}


class _BoundedLoader(yaml.BaseLoader):
    """A YAML loader that gives up early on a document that is far too large or too deep to describe hardware."""

    n_nodes = depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.n_nodes += 1
        self.depth += 1
        if self.n_nodes > _MAX_NODES or self.depth > _MAX_DEPTH:
            limit = f"{_MAX_DEPTH} levels" if self.depth > _MAX_DEPTH else f"{_MAX_NODES:,} keys and values"
            raise ArgumentError(f"line {self.peek_event().start_mark.line + 1} is past the limit of {limit}.")
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node


def _scalar(node: yaml.Node) -> str:
    """The text of a scalar node. Others are not looked into: through aliases, a few lines can be huge."""
    return excerpt(node.value) if isinstance(node, yaml.ScalarNode) else "a list or a table"


def _values(text: str) -> dict[str, Any]:
    # YAML forbids tabs in most places, and control characters even in a comment.
    text = re.sub("[\t\x80-\xa0]", " ", text)
    document, known = yaml.compose(text, _BoundedLoader), [*(field.name for field in fields(Hardware)), "version"]
    if not isinstance(document, yaml.MappingNode):
        raise ArgumentError("the file must hold lines such as 'banks: 32'.")
    values: dict[str, Any] = {}
    for key, node in document.value:
        name, line = _scalar(key), key.start_mark.line + 1
        if name not in known:
            guess = "".join(f" Did you mean '{close}'?" for close in get_close_matches(name.lower(), known, 1))
            raise ArgumentError(f"the key '{name}' on line {line} is unknown.{guess} The keys are {', '.join(known)}.")
        if name in values:
            raise ArgumentError(f"the key '{name}' stands twice, again on line {line}.")
        value = _scalar(node)
        values[name] = int(value) if value.isascii() and value.isdigit() else value  # YAML would read 032 as octal
    if (version := values.pop("version", VERSION)) != VERSION:
        raise ArgumentError(f"its version is {version}, and this release of argred reads {VERSION}.")
    return values
