"""Each rank reduces its slice, all exchange their winners in one collective call, and each merges them."""

from __future__ import annotations

from hashlib import sha256
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from argred.errors import ArgredError, ArgumentError, DtypeError
from argred.inputs.columns import labelled
from argred.inputs.description import HOST, Elements, Inputs, describe, on_host, refuse_dask
from argred.inputs.tensors import as_float32
from argred.operations.arg import BestOfRows, merge_winners
from argred.operations.kernels import checked_spec
from argred.runtime.chunking import Host
from argred.runtime.devices import backend_for

#: The index, or the value and the index.
MpiResult = np.intp | tuple[np.generic, np.intp]


class _RankReport(NamedTuple):
    """What one rank tells the others."""

    call: tuple[str, str]
    size: int
    dtype: str
    position: int  # of the rank's winner, or -1
    value: bytes
    categories: str = ""  # a digest of the labels of an ordered categorical


def argmin(
    comm: Any, local: Elements, *, ties: str = "first", return_value: bool = False, allow_empty: bool = False
) -> MpiResult:
    """The index of the smallest element of an array, on every rank of the mpi4py communicator *comm*.

    :arg local: this rank's slice, on the host or on a device. The slices follow each other in the order of the
        ranks, may differ in size and may be empty. One with several axes counts in C order.

    All ranks must make the same call. If that fails on one, it raises on all. The other arguments are those of
    :func:`argred.argmin`.
    """
    return _reduce("argmin", comm, local, ties, return_value, allow_empty)


def argmax(
    comm: Any, local: Elements, *, ties: str = "first", return_value: bool = False, allow_empty: bool = False
) -> MpiResult:
    """Like :func:`argmin`, for the largest."""
    return _reduce("argmax", comm, local, ties, return_value, allow_empty)


def _reduce(function: str, comm: Any, local: Any, ties: str, return_value: bool, allow_empty: bool) -> Any:
    if not hasattr(comm, "allgather") or comm.Is_inter():
        raise TypeError(
            f"comm must be an intracommunicator of mpi4py, such as MPI.COMM_WORLD, not a {type(comm).__name__}."
        )
    try:
        refuse_dask(function, local)
        inputs = describe(function, local)
        mine = _reduce_slice(function, inputs, ties)
    except Exception as error:
        kind = next(
            (k for base, k in [(TypeError, DtypeError), (ValueError, ArgumentError)] if isinstance(error, base)),
            ArgredError,
        )
        comm.allgather(kind(f"rank {comm.Get_rank()}: {error}"))
        raise
    reports = comm.allgather(mine)
    for rank, report in enumerate(reports):
        if isinstance(report, Exception):
            raise report
        if report.call != reports[0].call:
            raise ArgumentError(f"rank {rank} calls {report.call}, and rank 0 calls {reports[0].call}.")
    dtypes = {report.dtype: rank for rank, report in reversed(list(enumerate(reports))) if report.size}
    if len(dtypes) > 1:
        raise DtypeError(f"the slices differ in dtype: {', '.join(f'{t} on rank {r}' for t, r in dtypes.items())}.")
    if len({report.categories for report in reports}) > 1:
        raise DtypeError("the slices differ in their ordered categories.")
    firsts = accumulate((report.size for report in reports), initial=0)
    winners = [(first + r.position, r.value) for first, r in zip(firsts, reports, strict=False) if r.position >= 0]
    if not winners and not allow_empty:
        raise ArgumentError(f"{function} has no candidate: the slices of all ranks are empty or masked.")
    dtype = np.dtype(next(iter(dtypes), reports[0].dtype))
    spec = checked_spec(function, function, ties, (dtype,), None, ())
    partials = [[np.array([position], np.intp), np.frombuffer(value, dtype)] for position, value in winners]
    nothing = [np.array([-1], np.intp), np.array([spec.blank(dtype)], dtype)]
    (index,), (value,) = merge_winners(Host(backend_for()), spec, partials or [nothing])
    for labels in inputs.labels:
        value = labelled(value, index, labels, spec.blank) if labels is not None else value
    return (value, index) if return_value else index


def _reduce_slice(function: str, inputs: Inputs, ties: str) -> _RankReport:
    operation = BestOfRows.over(function, function, inputs, None, ties, None, True, False)
    is_widened = bool(inputs.dtypes[0].names)  # a tensor's bfloat16, for which NumPy has no dtype
    size, dtype = operation.length, "float32" if is_widened else operation.spec.dtypes[0].name
    categories = [sha256(repr(x.tolist()).encode()).hexdigest()[:16] for x in inputs.labels if x is not None]
    if not size:
        return _RankReport((function, ties), 0, dtype, -1, b"", *categories)
    backend, whole = backend_for(inputs.arrays[0]), tuple(slice(0, length) for length in operation.shape)
    if inputs.kind is HOST:
        index, value = operation.partial_result(Host(backend, inputs.arrays), inputs.arrays, whole, size)
    else:
        index, value = map(on_host, operation.run(backend, inputs.arrays))
    value = as_float32(value) if is_widened else value
    return _RankReport((function, ties), size, dtype, index.item(), value.tobytes(), *categories)
