"""argmin and argmax of an array that is spread over the ranks of an MPI communicator."""

from argred.distributed.mpi import argmax, argmin

__all__ = ["argmax", "argmin"]
