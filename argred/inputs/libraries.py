"""Tell the arrays of other libraries without importing those. One that the user has not imported has no arrays."""

from __future__ import annotations

import sys
from importlib import import_module
from math import isnan
from typing import Any

import numpy as np

from argred.errors import ArgumentError, DtypeError
from argred.inputs.stores import StoredArray


def is_a(x: Any, module: str, *classes: str) -> bool:
    """Is *x* an instance of one of these classes of the module?"""
    if (found := sys.modules.get(module)) is not None:
        for name in classes:
            if isinstance(x, getattr(found, name, ())):
                return True
    return False


def is_xarray(x: Any) -> bool:
    return is_a(x, "xarray", "DataArray", "Variable")


def refuse_sparse(caller: str, x: Any) -> None:
    if is_a(x, "scipy.sparse", "spmatrix", "sparray") or is_a(x, "sparse", "SparseArray"):
        raise DtypeError(
            f"{caller}: a {type(x).__name__} is a sparse matrix, and argred reads dense arrays. For the best stored "
            "entry of each row, take m = x.tocsr() and call segment_argmin or segment_argmax on m.data and m.indptr. "
            "If the zeros count too, pass x.toarray()."
        )


def stored_array(caller: str, x: Any) -> StoredArray | None:
    """*x*, if it is an array that can be read in slices."""
    if is_a(x, "h5py", "Dataset") or is_a(x, "zarr", "Array"):
        if x.shape is None:
            raise ArgumentError(f"{caller}: the dataset {x.name} is null: it has no shape and no elements.")
        return StoredArray(caller, x, x.chunks, x.__getitem__)
    if not is_xarray(x) or not isinstance(x.dtype, np.dtype) or isnan(x.size):
        return None
    variable = getattr(x, "variable", x)
    if variable.chunks is not None and is_a(lazy := variable.data, "dask.array", "Array"):
        dask = import_module("argred.inputs.dask")
        grain = tuple(max(*sizes, 1) for sizes in dask.as_dask(caller, lazy).chunks)
        return StoredArray(caller, x, grain, lambda box: dask.computed(caller, lazy[box]))
    if variable._in_memory or variable.chunks is not None:
        return None
    grain = tuple(variable.encoding.get("preferred_chunks", {}).get(name, 1) for name in variable.dims)
    return StoredArray(caller, x, grain, lambda box: variable[box].values)
