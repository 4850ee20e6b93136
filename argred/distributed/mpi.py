"""Each rank reduces its slice, all exchange their winners in one collective call, and each merges them."""

from __future__ import annotations

from itertools import accumulate
from math import prod
from typing import Any, NamedTuple

import numpy as np
from pyopencl.array import Array

from argred.arrays.device import reduce_on_device
from argred.arrays.elements import elements_of
from argred.arrays.host import merge_results, reduce_part
from argred.arrays.kernels import ReductionSpec
from argred.arrays.request import make_request
from argred.errors import ArgredError, ArgumentError, DtypeError
from argred.runtime.memory import host_runner


class _Report(NamedTuple):
    call: tuple[str, str]
    size: int
    dtype: str
    position: int  # of the rank's winner, or -1
    value: bytes


def argmin(comm: Any, local: Any, *, ties: str = "first", return_value: bool = False) -> Any:
    """The index of the smallest element of an array, on every rank of the mpi4py communicator *comm*.

    :arg local: this rank's slice, on the host or on a device. The slices follow each other in the order of the
        ranks, may differ in size and may be empty. One with several axes counts in C order.

    All ranks must make the same call. If that fails on one, it raises on all. The other arguments are those of
    :func:`argred.argmin`.
    """
    return _reduce("argmin", comm, local, ties, return_value)


def argmax(comm: Any, local: Any, *, ties: str = "first", return_value: bool = False) -> Any:
    """Like :func:`argmin`, for the largest."""
    return _reduce("argmax", comm, local, ties, return_value)


def _reduce(function: str, comm: Any, local: Any, ties: str, return_value: bool) -> Any:
    if not hasattr(comm, "allgather") or comm.Is_inter():
        raise TypeError(
            f"comm must be an intracommunicator of mpi4py, such as MPI.COMM_WORLD, not a {type(comm).__name__}."
        )
    try:
        mine = _reduce_slice(function, local, ties)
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
    firsts = accumulate((report.size for report in reports), initial=0)
    winners = [(first + r.position, r.value) for first, r in zip(firsts, reports, strict=False) if r.position >= 0]
    if not winners:
        raise ArgumentError(f"{function} has no candidate: the slices of all ranks are empty or masked.")
    dtype = np.dtype(*dtypes)
    index = np.array([[position] for position, _ in winners], np.intp)
    value = np.frombuffer(bytearray().join(value for _, value in winners), dtype).reshape(-1, 1)
    merge_results(host_runner(None, ()), ReductionSpec(function, ties, (dtype,)), [index, value])
    return (value[0, 0], index[0, 0]) if return_value else index[0, 0]


def _reduce_slice(function: str, local: Any, ties: str) -> _Report:
    ranking, operands, shape = elements_of(function, local, ties, None)
    request = make_request(ranking, shape, None, keepdims=True)
    if isinstance(operands[0], Array):
        values, index = reduce_on_device(request, operands, None, None, True, None, None, ())
        index, value = index.get(), values[0].get()
    else:
        index, value = reduce_part(request, operands, None, 0)
    return _Report((function, ties), int(prod(shape)), value.dtype.name, index.item(), value.tobytes())
