"""The columns and tables of pandas, Arrow and Polars, as NumPy arrays in which what is missing is masked.

NumPy's own conversion makes floats of a column with gaps, which rounds its integers and lets a gap win as NaN.
"""

from __future__ import annotations

import datetime
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from argred.errors import DtypeError
from argred.inputs.casts import in_common_dtype, in_float64, zero_filled
from argred.inputs.libraries import is_a, is_xarray

_ORDERED = "biufmM"  # kinds of dtype


class Categories(NamedTuple):
    """An ordered categorical: each element is the place of its value among *labels*."""

    codes: np.ndarray
    labels: np.ndarray


def as_numpy(caller: str, x: Any) -> Any:
    """*x* as a NumPy array if it is a column, a table, or a date or a duration. Else *x* itself."""
    if isinstance(x, list | tuple):
        one_of_each = dict(zip(map(type, x), x, strict=True)).values() if x and hasattr(x[0], "__len__") else ()
        return _table(caller, x, axis=0) if any(map(_is_column, one_of_each)) else x
    if is_a(x, "dask.dataframe", "Series", "DataFrame"):
        x = x.compute()
    if _is_plain(x):
        return x.to_numpy() if is_a(x, "pandas", "Series", "Index") else x
    if (columns := _columns_of(x)) is not None:
        return _table(caller, columns)
    if isinstance(x, datetime.date | datetime.timedelta):
        return _time(x)
    if is_a(x, "pandas", "DataFrame"):
        return x.to_numpy()
    x = _array_in(x)
    if is_a(x, "pandas.api.extensions", "ExtensionArray"):
        return _of_pandas(caller, x)
    if is_a(x, "pyarrow", "Array", "ChunkedArray"):
        return _of_arrow(caller, x)
    return _of_polars(caller, x) if is_a(x, "polars", "Series") else x


def categories_of(caller: str, x: Any) -> Categories | None:
    """*x* if it is an ordered categorical, or a table whose columns all have the same ordered categories."""
    if isinstance(x, list) or _is_plain(x):
        return None
    if is_a(x, "dask.dataframe", "Series") and getattr(x.dtype, "ordered", False):
        x = x.compute()
    if columns := _columns_of(x):
        found = [one for column in columns if (one := categories_of(caller, column))]
        if len(found) < len(columns) or not all(np.array_equal(one.labels, found[0].labels) for one in found):
            return None
        return Categories(_table(caller, [one.codes for one in found]), found[0].labels)
    x = _array_in(x)
    if is_a(x, "pandas", "Categorical") and x.ordered:
        return Categories(np.ma.MaskedArray(x.codes, x.codes < 0), _labels(as_numpy(caller, x.categories.array)))
    if is_a(x, "pyarrow", "Array", "ChunkedArray") and getattr(x.type, "ordered", False):
        x = _in_one_chunk(x)
        return Categories(_of_arrow(caller, x.indices), _labels(_of_arrow(caller, x.dictionary)))
    if is_a(x, "polars", "Series") and is_a(x.dtype, "polars", "Enum"):
        return Categories(as_numpy(caller, x.to_physical()), x.dtype.categories.to_numpy())
    return None


def ranks_as_its_values(categories: Categories) -> bool:
    """Are the labels numbers or times that rise?"""
    labels = categories.labels
    return labels.dtype.kind in _ORDERED and bool((labels[:-1] < labels[1:]).all())


def labelled(codes: Any, index: Any, labels: np.ndarray, blank: Callable[[np.dtype], Any]) -> Any:
    """The labels that *codes* stand for. Where *index* is -1, that is the *blank* of their dtype, or *None*."""
    nothing = np.full(1, blank(labels.dtype), labels.dtype) if labels.dtype.kind in _ORDERED else np.full(1, None)
    return np.concatenate([labels, nothing])[np.where(index < 0, -1, codes.astype(np.intp))]


def _labels(values: Any) -> np.ndarray:
    return zero_filled(np.asanyarray(values))


def _is_plain(x: Any) -> bool:
    """Has *x* a dtype of NumPy's, so that NumPy converts it exactly?"""
    return isinstance(getattr(x, "dtype", None), np.dtype)


def _is_column(x: Any) -> bool:
    return is_a(x, "pandas", "Series") or is_a(x, "pyarrow", "Array", "ChunkedArray") or is_a(x, "polars", "Series")


def _array_in(x: Any) -> Any:
    """The array behind a column with an index, or behind an array of pandas that holds one of Arrow."""
    x = x.data if is_xarray(x) else x
    x = x.array if is_a(x, "pandas", "Series", "Index") else x
    return x.__arrow_array__() if is_a(x, "pandas.arrays", "ArrowExtensionArray") else x


def _columns_of(x: Any) -> Sequence[Any] | None:
    """The columns of a table, unless NumPy can take it as it is, which may save a copy."""
    if is_a(x, "pandas", "DataFrame"):
        dtypes = set(x.dtypes)
        is_plain = len(dtypes) <= 1 and all(isinstance(dtype, np.dtype) for dtype in dtypes)
        return None if is_plain else [column for _, column in x.items()]
    if is_a(x, "pyarrow", "Table", "RecordBatch"):
        return x.columns or None
    return (x.get_columns() or None) if is_a(x, "polars", "DataFrame") else None


def _unranked(caller: str, column: Any) -> Any:
    if (categories := categories_of(caller, column)) and not ranks_as_its_values(categories):
        raise DtypeError(f"{caller}: an ordered categorical stands beside columns of another kind. Pass it alone.")
    return column


def _table(caller: str, given: Sequence[Any], axis: int = -1) -> np.ndarray:
    """The columns side by side, along the new *axis*."""
    columns = [np.asanyarray(as_numpy(caller, _unranked(caller, column))) for column in given]
    filled = list(map(zero_filled, columns))
    if (cast := in_common_dtype(filled) or in_float64(filled)) is None:
        names = ", ".join(sorted({column.dtype.name for column in columns}))
        raise DtypeError(
            f"{caller}: the columns have the dtypes {names}, and no dtype holds all of their values and keeps them "
            "apart. Select columns of one kind, or convert them with astype."
        )
    table = np.stack(cast)
    if any(map(np.ma.is_masked, columns)):
        table = np.ma.MaskedArray(table, np.stack(list(map(np.ma.getmaskarray, columns))))
    return np.moveaxis(table, 0, axis)


def _of_pandas(caller: str, x: Any) -> np.ndarray:
    if is_a(x, "pandas.arrays", "IntegerArray", "FloatingArray", "BooleanArray"):
        return np.ma.MaskedArray(x._data, x._mask)  # to_numpy and isna would copy them
    if is_a(x, "pandas", "Categorical"):
        labels, is_missing = _labels(as_numpy(caller, x.categories)), x.codes < 0
        if labels.dtype == object:
            raise DtypeError(
                f"{caller}: this categorical holds no numbers. To rank it, give it an order with as_ordered(). "
                "For the numbers of its categories, pass its codes."
            )
        return _with_gaps(labels[x.codes[~is_missing]], is_missing)
    if is_a(x.dtype, "pandas", "DatetimeTZDtype"):
        return np.asarray(x.tz_convert(None))
    return np.asarray(x.to_timestamp() if is_a(x.dtype, "pandas", "PeriodDtype") else x)


def _of_arrow(caller: str, x: Any) -> np.ndarray:
    types = sys.modules["pyarrow"].types
    if types.is_dictionary(x.type):
        x = x.cast(x.type.value_type)
    if not x.null_count:
        return np.asarray(x)
    if not types.is_primitive(x.type) or types.is_null(x.type):
        return _with_gaps(np.asarray(x.drop_null()), np.asarray(x.is_null()))
    x = _in_one_chunk(x)
    validity, data = x.buffers()
    values = np.asarray(x.from_buffers(x.type, len(x), [None, data], offset=x.offset))
    is_missing = np.unpackbits(~np.frombuffer(validity, np.uint8), count=x.offset + len(x), bitorder="little")
    return np.ma.MaskedArray(values, is_missing[x.offset :].view(bool))


def _of_polars(caller: str, x: Any) -> np.ndarray:
    present = x.drop_nulls()
    if is_a(x.dtype, "polars", "Array"):  # there may be nulls inside of the rows too
        values = _of_polars(caller, present.reshape((-1,))).reshape(len(present), *x.dtype.shape)
    else:
        values = as_numpy(caller, present.struct.unnest()) if is_a(x.dtype, "polars", "Struct") else present.to_numpy()
    return _with_gaps(values, x.is_null().to_numpy())


def _in_one_chunk(x: Any) -> Any:
    if not is_a(x, "pyarrow", "ChunkedArray"):
        return x
    return x.chunk(0) if x.num_chunks == 1 else x.combine_chunks()


def _with_gaps(present: np.ndarray, is_missing: np.ndarray) -> np.ndarray:
    if len(present) == len(is_missing):
        return present
    values = np.ma.MaskedArray(np.zeros((len(is_missing), *present.shape[1:]), present.dtype), True)
    values[~is_missing] = present
    return values


def _time(x: Any) -> Any:
    """One of Python's or pandas' dates or durations. One with a time zone counts in UTC."""
    if hasattr(x, "to_numpy"):
        return x.to_numpy()
    if isinstance(x, datetime.timedelta):
        return np.timedelta64(x)
    return np.datetime64(x.astimezone(datetime.UTC).replace(tzinfo=None) if getattr(x, "tzinfo", None) else x)
