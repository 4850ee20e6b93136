"""Casts that change no value, or no order."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

import numpy as np


def exactly(values: np.ndarray, dtype: np.dtype) -> np.ndarray | None:
    """*values* in another dtype, or *None* if that would change one of them."""
    if values.dtype == dtype:
        return values
    if values.dtype.kind == dtype.kind and dtype.kind in "mM":
        with suppress(OverflowError):
            cast = values.astype(dtype)
            return cast if np.array_equal(cast.astype(values.dtype), values, equal_nan=True) else None
    if (
        values.dtype.kind not in "biufc"
        or dtype.kind not in "biufc"
        or (values.dtype.kind == "c") > (dtype.kind == "c")
    ):
        return None
    with np.errstate(all="ignore"):
        cast = values.astype(dtype)
        is_same = (cast == values) | ((cast != cast) & (values != values))
        for whole, other in [(values, cast), (cast, values)]:
            if whole.dtype.kind in "iu" and other.dtype.kind in "fc":  # NumPy has compared those as rounded floats
                is_same &= (other.real.astype(whole.dtype) == whole) & (other.real != np.iinfo(whole.dtype).max + 1.0)
    return cast if is_same.all() else None


def in_common_dtype(arrays: Sequence[np.ndarray]) -> Sequence[np.ndarray] | None:
    """*arrays*, converted to one dtype that holds all of their values, or *None* if there is none."""
    dtypes = list(dict.fromkeys(x.dtype for x in arrays))
    if len(dtypes) <= 1:
        return arrays
    for dtype in (np.result_type(*dtypes), *dtypes) if all(t.kind in "biufc" for t in dtypes) else dtypes:
        cast = [y for x in arrays if (y := exactly(x, dtype)) is not None]
        if len(cast) == len(arrays):
            return cast
    return None


def in_float64(arrays: Sequence[np.ndarray]) -> Sequence[np.ndarray] | None:
    """*arrays* rounded to float64, or *None* if that would change how two of their values compare."""
    if any(x.dtype.kind not in "biuf" for x in arrays):
        return None
    rounded, pairs = [x.astype(np.float64) for x in arrays], []
    for x, near in zip(arrays, rounded, strict=True):
        is_large = np.isfinite(near) & (abs(near) >= 2**53)
        # Integers that round alike are less than 4096 apart, so their remainders tell them apart.
        pairs.append(near[is_large] + 1j * (x[is_large] % np.uint16(4096)))
    distinct = np.unique(np.concatenate(pairs)).real
    return rounded if (distinct[:-1] < distinct[1:]).all() else None


def zero_filled(array: np.ndarray) -> np.ndarray:
    """*array* without its mask, and with 0 under that, which every dtype holds."""
    return array.filled(np.zeros(1, array.dtype)[0]) if isinstance(array, np.ma.MaskedArray) else array
