"""What the analysis needs to know of a device's memory."""

from __future__ import annotations

import os
from dataclasses import dataclass, fields
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from argred.errors import ArgumentError

VERSION = 1
_PRESETS: dict[str, dict[str, int]] = {
    "nvidia": {},
    "nvidia-sectors": {"line_bytes": 32},
    "amd-gcn": {"line_bytes": 64, "warp_size": 64},
}


@dataclass(frozen=True)
class Hardware:
    """Local memory has *banks* banks of *bank_width* bytes. Global memory comes in lines of *line_bytes*."""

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
        """``"nvidia"``, which is the default, ``"nvidia-sectors"``, which counts like ``ncu``, or ``"amd-gcn"``."""
        if not isinstance(name, str) or name not in _PRESETS:
            raise ArgumentError(f"there is no preset {name!r}. Use one of {', '.join(_PRESETS)}.")
        return cls(**_PRESETS[name])

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Hardware:
        """Read a YAML file with some of the four fields as keys. The others keep their defaults."""
        try:
            return cls(**_values(_text(Path(path).read_bytes())))
        except OSError as error:
            raise ArgumentError(f"cannot read {path}: {error.strerror}.") from error
        except yaml.YAMLError as error:
            raise ArgumentError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
        except ArgumentError as error:
            raise ArgumentError(f"{path}: {error}") from error


def _text(content: bytes) -> str:
    """Only a comment can hold more than ASCII, so an unknown encoding does no harm."""
    is_wide = content[:2] in (b"\xff\xfe", b"\xfe\xff")
    return content.decode("utf-16" if is_wide else "utf-8-sig", "replace").replace("\t", " ").replace("\xa0", " ")


def _values(text: str) -> dict[str, Any]:
    document, known = yaml.compose(text, yaml.BaseLoader), [*(field.name for field in fields(Hardware)), "version"]
    if not isinstance(document, yaml.MappingNode):
        raise ArgumentError("the file must hold lines such as 'banks: 32'.")
    values: dict[str, Any] = {}
    for key, node in document.value:
        name, line = str(key.value), key.start_mark.line + 1
        if name not in known:
            guess = "".join(f" Did you mean '{close}'?" for close in get_close_matches(name.lower(), known, 1))
            raise ArgumentError(f"the key '{name}' on line {line} is unknown.{guess} The keys are {', '.join(known)}.")
        if name in values:
            raise ArgumentError(f"the key '{name}' stands twice, again on line {line}.")
        value = node.value if isinstance(node, yaml.ScalarNode) else "a list or a table"
        values[name] = int(value) if value.isascii() and value.isdigit() else value  # YAML would read 032 as octal
    if (version := values.pop("version", VERSION)) != VERSION:
        raise ArgumentError(f"its version is {version}, and this release of argred reads {VERSION}.")
    return values
