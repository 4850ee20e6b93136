"""What every array function does with a checked operation: run it where its inputs lie, and pair the results."""

from __future__ import annotations

from collections.abc import Sequence
from importlib import import_module
from typing import Any

from argred.errors import ArgumentError
from argred.inputs.columns import labelled
from argred.inputs.description import DASK, Inputs
from argred.inputs.tensors import widened
from argred.operations import Operation
from argred.operations.repeats import Call, remember
from argred.runtime.devices import backend_for


def on_dask(name: str, queue: Any, allocator: Any, wait_for: Any, out: Any = None) -> Any:
    """The module for Dask arrays, which can be imported only where Dask is installed."""
    unwanted = {"out": out, "queue": queue, "allocator": allocator, "wait_for": list(wait_for or ()) or None}
    for argument, value in unwanted.items():
        if value is not None:
            raise ArgumentError(f"{name}: {argument} cannot go with a Dask array, whose chunks run elsewhere.")
    return import_module("argred.distributed.dask")


def paired(results: Sequence[Any]) -> Any:
    """The indices, with the values in front if there are any."""
    if len(results) == 1:
        return results[0]
    return widened(results[1]) if len(results) == 2 else tuple(map(widened, results[1:])), results[0]


def with_labels(operation: Operation, inputs: Inputs, results: Sequence[Any]) -> list[Any]:
    """*results*, in which the values of an ordered categorical are its labels."""
    index, *values = results
    for k, labels in enumerate(inputs.labels if values else ()):
        if labels is not None:
            values[k] = labelled(values[k], index, labels, operation.blank)
    return [index, *values]


def results_of(
    operation: Operation, inputs: Inputs, a: Any, queue: Any, allocator: Any, wait_for: Any, out: Any = None,
    call: Call | None = None,
) -> list[Any]:  # fmt: skip
    if inputs.kind is DASK:
        return list(on_dask(operation.name, queue, allocator, wait_for, out).spread(operation, inputs, a))
    backend = backend_for(inputs.arrays[0], queue, allocator, wait_for)
    results = operation.run(backend, inputs.arrays, () if out is None else [out])
    if call is not None:
        remember(call, backend, operation, a)
    return results


def run(operation: Operation, inputs: Inputs, *others: Any) -> Any:
    """What the user gets. *others* are the further arguments of :func:`results_of`."""
    return paired(with_labels(operation, inputs, results_of(operation, inputs, *others)))
