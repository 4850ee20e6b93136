"""Draw which thread touches which line or bank."""

from __future__ import annotations

import os
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from argred.analysis.hardware import Hardware
from argred.errors import ArgredError, ArgumentError
from argred.files.writing import replacing


def draw(samples: Sequence[tuple[str, str, Any]], hardware: Hardware, path: str | os.PathLike[str]) -> None:
    """*samples* has a title, a kind of memory and one request for each panel."""
    try:
        figures = import_module("matplotlib.figure")
    except ImportError as error:
        raise ArgredError('drawing needs matplotlib. In a clone of argred, run pip install ".[plot]".') from error
    if not samples:
        raise ArgredError("there is nothing to draw: no access has known addresses.")
    columns = min(len(samples), 2 if len(samples) <= 4 else 3)
    rows = -(-len(samples) // columns)
    figure = figures.Figure(figsize=(4.2 * columns, 2.8 * rows), layout="constrained")
    kind, kinds = Path(path).suffix[1:].lower(), figure.canvas.get_supported_filetypes()
    if kind not in kinds:
        raise ArgumentError(f"{path} must end in the name of a format, such as .png, .svg or .pdf.")
    for number, (title, space, sample) in enumerate(samples):
        axes, addresses = figure.add_subplot(rows, columns, number + 1), np.array(sample.addresses)
        unit = hardware.line_bytes if space == "global" else hardware.bank_width
        places = (addresses[:, None] + np.array([*range(0, sample.n_bytes, unit), sample.n_bytes - 1])) // unit
        places = places - places.min() if space == "global" else places % hardware.banks
        colour = "#d1495b" if sample.cost > sample.ideal else "#30638e"
        axes.plot(np.repeat(sample.threads, places.shape[1]), places.ravel(), "s", markersize=3, color=colour)
        cost = f"{sample.cost} {'transaction' if space == 'global' else 'bank conflict'}{'s' * (sample.cost != 1)}"
        axes.set_title(f"{title[:48]}\n{cost}", fontsize=9)
        axes.set(xlabel="thread", ylabel="line, from the first" if space == "global" else "bank")
        axes.set_ylim(-1, max(places.max() * 1.04 + 1, 2) if space == "global" else hardware.banks)
        axes.yaxis.get_major_locator().set_params(integer=True)
    with replacing(Path(path)) as file:
        figure.savefig(file, format=kind, dpi=110)
