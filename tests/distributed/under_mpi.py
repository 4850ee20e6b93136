"""What each of three ranks runs for test_mpi.py. It checks its own results, then prints "done"."""

import numpy as np
import pandas as pd
import pytest
from mpi4py import MPI
from pyopencl.array import to_device
from support import assert_same, nan, oracle, tricky

import argred
from argred import default_queue

comm = MPI.COMM_WORLD
rank = comm.Get_rank()
assert comm.Get_size() == 3

for number, cuts in enumerate([(0, 0), (0, 90), (7, 7), (1, 50), (90, 90), (44, 45)] * 3):
    whole = tricky(np.float32, 90, number)
    local = np.split(whole, cuts)[rank]
    for function, ties in [("argmin", "first"), ("argmax", "last")]:
        mine = to_device(default_queue(), local) if rank == 1 else local if local.size else []
        value, index = getattr(argred.mpi, function)(comm, mine, ties=ties, return_value=True)
        assert_same([value, index], oracle(whole, function, ties))

assert argred.mpi.argmin(comm, np.ma.array(np.float32([nan, 3 - rank]), mask=[1, rank == 2])) == 3
assert argred.mpi.argmin(comm, np.array([5, 3 - rank], [">f4", "<f4"][rank % 2]), return_value=True) == (1, 5)
days = np.array([[7, 5], [9, "NaT"], [2, "NaT"]][rank], "M8[D]")
assert argred.mpi.argmax(comm, days) == 3
assert argred.mpi.argmax(comm, days[:1], return_value=True) == (np.datetime64(9, "D"), 1)
sizes = pd.Categorical([["S", "L", "M"][rank]], ["S", "M", "L"], ordered=True)
assert argred.mpi.argmax(comm, sizes, return_value=True) == ("L", 1)
one = np.ones(1, np.float32)
assert argred.mpi.argmin(comm, one[:0], return_value=True, allow_empty=True) == (np.inf, -1)
for local, ties, error, message in [
    ([1j] if rank == 1 else one, "first", TypeError, "complex128"),
    ([[1], [1, 2]] if rank == 2 else one, "first", ValueError, "inhomogeneous"),
    (one, "any" if rank == 0 else "first", ValueError, "ties"),
    ([], "last" if rank == 2 else "first", ValueError, "rank 2 calls"),
    (one.view(np.int32) if rank == 2 else one, "first", TypeError, "int32 on rank 2"),
    (sizes.set_categories(list("LMS")) if rank else sizes, "first", TypeError, "ordered categories"),
    ([], "first", ValueError, "no candidate"),
]:
    with pytest.raises(error, match=message):
        argred.mpi.argmin(comm, local, ties=ties)
print("done")
