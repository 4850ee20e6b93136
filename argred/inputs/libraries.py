"""Tell the arrays of other libraries without importing those. One that the user has not imported has no arrays."""

from __future__ import annotations

import sys
from typing import Any

from argred.errors import DtypeError


def is_a(x: Any, module: str, *classes: str) -> bool:
    """Is *x* an instance of one of these classes of the module?"""
    found = sys.modules.get(module)
    return found is not None and isinstance(x, tuple(getattr(found, name, ()) for name in classes))


def is_xarray(x: Any) -> bool:
    return is_a(x, "xarray", "DataArray", "Variable")


def refuse_sparse(caller: str, x: Any) -> None:
    if is_a(x, "scipy.sparse", "spmatrix", "sparray") or is_a(x, "sparse", "SparseArray"):
        raise DtypeError(
            f"{caller}: a {type(x).__name__} is a sparse matrix, and argred reads dense arrays. For the best stored "
            "entry of each row, take m = x.tocsr() and call segment_argmin or segment_argmax on m.data and m.indptr. "
            "If the zeros count too, pass x.toarray()."
        )
