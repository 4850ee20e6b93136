"""The arrays of pandas, Arrow, Polars, xarray and SciPy: read exactly, or refused."""

import datetime

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
import xarray as xr
from support import nan, output_of

import argred

pytestmark = pytest.mark.usefixtures("in_c")
BIG = [2**62, None, 2**62 + 1, -5]  # as floats, the first and the third are equal


@pytest.mark.parametrize(
    "column",
    [
        pd.Series(BIG, dtype="Int64"),
        pd.array(BIG, "Int64"),
        pd.Index(BIG, dtype="Int64"),
        pd.Series(BIG, dtype="int64[pyarrow]"),
        pd.Series(pd.array(BIG, "Int64"), dtype="category"),
        pa.array(BIG),
        pa.array([None] * 11 + BIG + [2**63 - 1])[11:-1],
        pa.chunked_array([BIG[:1], BIG[1:]]),
        pa.array(BIG).dictionary_encode(),
        pl.Series(BIG),
        xr.DataArray(pd.array(BIG, "Int64").astype("category")),
    ],
    ids=lambda x: type(x).__name__,
)
def test_missing_is_masked_and_integers_stay_exact(column):
    value, index = argred.argmax(column, return_value=True)
    assert (value.dtype, value, index) == (np.int64, 2**62 + 1, 2)
    assert argred.cummax(column)[1].tolist() == [0, 0, 2, 2]


def test_nan_is_not_missing():
    assert argred.argmax(pd.Series([1, 5, nan])) == 2
    assert argred.argmax(pa.array([1, None, nan])) == 2
    assert argred.argmax(pd.Series([1, 5, None], dtype="Float64")) == 1


def test_nullable_where_and_operands():
    where = pd.array([True, None, False, True], "boolean")
    assert argred.argmax([1, 9, 8, 2], where=where) == 3
    gap = argred.Order("abs(x - y)", operands="x, y")
    assert argred.argmin((pd.Series([None, 7, 2], dtype="Int64"), 0), order=gap) == 2


def test_tables():
    columns = {"a": BIG, "b": [0, 1, 0, -7]}
    frame = pd.DataFrame({"a": pd.array(BIG, "Int64"), "b": np.int8(columns["b"])})
    for table in (frame, pa.table(columns), pl.DataFrame(columns)):
        assert argred.argmax(table, 0).tolist() == [2, 1]
        assert argred.argmax(table, 1).tolist() == [0, 1, 0, 0]
    assert argred.argmax([frame.a, frame.b], 1).tolist() == [2, 1]
    assert argred.argmax(pd.DataFrame({"a": [1, 2], "b": [1.5, 0.5]}), 1).tolist() == [1, 0]
    with pytest.raises(TypeError, match="float64, int64, and no dtype holds"):
        argred.argmax(frame.assign(b=0.5), 0)


def test_table_is_rounded_only_if_that_keeps_its_order():
    frame = pd.DataFrame({"id": [2**62 + 1, 2**62 + 9999, 2**62 + 1], "x": [np.inf, nan, 0.5], "n": np.int8([1, 2, 3])})
    assert argred.argmax(frame, 0).tolist() == [1, 1, 2]
    assert argred.argmax(pd.DataFrame({"u": np.uint64([2**64 - 1, 1]), "i": [-1, 2]}), 1).tolist() == [0, 1]
    for a, b in [(2**53 + 1, 2.0**53), (-(2**62) - 1, -(2.0**62)), (np.uint64(2**63), 2**63 - 1)]:
        with pytest.raises(TypeError, match="keeps them apart"):
            argred.argmax(pd.DataFrame({"a": [a], "b": [b], "c": [-0.5]}), 1)


def test_nulls_inside_a_column_of_rows():
    column = pl.Series([[2**62, None], [2**62, 2**62 + 1], None], dtype=pl.Array(pl.Int64, 2))
    for rows in (column, column.arr.to_struct(["a", "b"])):
        assert argred.argmax(rows[:2], 1).tolist() == [0, 1]
        assert argred.argmax(rows, 1, allow_empty=True).tolist() == [0, 1, -1]


def test_columns_of_times():
    times = pd.Series(pd.to_datetime(["2024-11-03 05:30", "2024-11-03 06:10"], utc=True)).dt.as_unit("s")
    local = times.dt.tz_convert(datetime.timezone(datetime.timedelta(hours=-5)))
    for column in (local, pd.Index(local), pa.array(local), pl.Series(times.dt.tz_convert(None).dt.as_unit("ms"))):
        assert argred.argmax(column, return_value=True) == (np.datetime64("2024-11-03T06:10"), 1)
    assert argred.argmax(local, return_value=True)[0].dtype == "M8[s]"
    assert argred.argmax(pd.concat([local, pd.Series([pd.NaT], dtype=local.dtype)])) == 2
    assert argred.argmax(pa.chunked_array([[None, datetime.date(2024, 1, 2)], [datetime.date(2023, 1, 1)]])) == 1
    assert argred.argmax(pd.period_range("2024-01", periods=3, freq="M")) == 2
    gap = argred.Order("abs(t - u)", operands="t, u")
    for moment in (local[1], local[1].to_pydatetime()):
        assert argred.argmin((local, moment), order=gap) == 1


def test_ordered_categorical_ranks_by_its_order():
    sizes = pd.Series(pd.Categorical(["M", None, "L", "S"], ["S", "M", "L"], ordered=True))
    for column in (sizes, pa.array(sizes), pl.Series(["M", None, "L", "S"], dtype=pl.Enum(["S", "M", "L"]))):
        assert argred.argmax(column, return_value=True) == ("L", 2)
    assert argred.topk(sizes, 4, allow_empty=True)[0].tolist() == ["L", "M", "S", None]
    grades = pd.Categorical([3, 1, 5], [5, 3, 1], ordered=True)
    for column in (grades, dd.from_pandas(pd.Series(grades), 2)):
        assert argred.argmax(column, return_value=True) == (1, 1)
    assert argred.argmax(pd.DataFrame({"a": grades, "b": grades[::-1]}), 1).tolist() == [0, 0, 1]
    with pytest.raises(TypeError, match="beside columns of another kind"):
        argred.argmax(pd.DataFrame({"a": grades, "b": [1, 2, 3]}), 0)


def test_categoricals_under_an_order():
    order = argred.Order(["size", "abs(x - 20)"], operands="size, x")
    sizes = pd.Categorical(["M", "S", "S"], ["S", "M"], ordered=True)
    numbers = pd.Categorical([20, 10, 21], ordered=True)
    assert argred.argmin((sizes, numbers), order=order, return_value=True) == (("S", 21), 2)
    with pytest.raises(TypeError, match="Pass its codes"):
        argred.argmin((sizes, da.ones(3)), order=order)


def test_unordered_categorical_counts_as_its_values():
    assert argred.argmax(pd.Categorical([3, 1, 5], [5, 3, 1])) == 2
    with pytest.raises(TypeError, match="as_ordered"):
        argred.argmax(pd.Categorical(["a", "b"]))


SQUARE = xr.DataArray([[1, 9], [5, 3]], {"y": [10, 20], "x": [1, 2]}, ("y", "x"))
FRAME = SQUARE.to_pandas()


@pytest.mark.parametrize(
    ("a", "where", "message"),
    [
        (SQUARE, SQUARE.T < 9, r"dimensions \('x', 'y'\), and the array \('y', 'x'\)"),
        (SQUARE, SQUARE.y > 10, "dimensions"),
        (SQUARE.variable, SQUARE.chunk().T < 9, "dimensions"),
    ],
)
def test_where_that_does_not_line_up_is_refused(a, where, message):
    with pytest.raises(ValueError, match=message):
        argred.argmax(a, where=where)


@pytest.mark.parametrize(
    ("a", "where", "message"),
    [
        (SQUARE, SQUARE[::-1] < 9, "another order"),
        (FRAME, FRAME.T < 9, "another axis"),
        (FRAME, FRAME[1] > 1, "another axis"),
        (FRAME.reset_index(drop=True), pd.Series([True, False]), "another axis"),
        (FRAME[2], FRAME[2].sort_values() < 9, "another order"),
    ],
)
def test_labels_that_do_not_line_up_warn_and_pair_by_place(a, where, message):
    with pytest.warns(RuntimeWarning, match=message) as caught:
        assert argred.argmax(a, where=where) == np.where(where, a, -1).argmax()
    assert caught[0].filename == __file__


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_what_lines_up_is_taken():
    assert argred.argmax(SQUARE[:1], where=SQUARE.y[:1] > 0) == 1
    assert argred.argmax(da.from_array(FRAME.values), where=FRAME < 9).compute() == 2
    assert argred.argmax(SQUARE, where=SQUARE < 9) == argred.argmax(SQUARE, where=SQUARE.x < 2) == 2
    assert argred.argmax(FRAME, where=FRAME < 9) == argred.argmax(FRAME, where=pd.Series([True, False])) == 2
    assert argred.argmax(SQUARE, where=xr.DataArray(SQUARE.values < 9)) == 2


def test_operands_must_line_up_too():
    with pytest.raises(ValueError, match="operand 2 has the dimensions"):
        argred.argmax((SQUARE, SQUARE.T), order=argred.Order("x - y", operands="x, y"))
    with pytest.warns(RuntimeWarning, match="centers has the labels of points in another order"):
        assert argred.nearest(FRAME, FRAME[[2, 1]]).tolist() == [1, 1]
    assert argred.nearest(FRAME, FRAME[::-1]).tolist() == [1, 0]


@pytest.mark.parametrize("kind", [scipy.sparse.csr_array, scipy.sparse.coo_matrix])
def test_sparse_matrix_is_named(kind):
    matrix = kind(np.eye(2))
    calls = argred.argmin, lambda x: argred.topk(x, 1), lambda x: argred.nearest(x, np.eye(2))
    for call in (*calls, lambda x: argred.argmin(da.ones((2, 2)), where=x)):
        with pytest.raises(TypeError, match=rf"{kind.__name__} is a sparse matrix.*segment_argmin"):
            call(matrix)


def test_no_container_is_imported():
    names = {"pandas", "xarray", "scipy", "h5py", "zarr", "pyarrow", "polars"}
    script = f"import sys, argred; argred.argmin([[1, 2]], where=[1, 0]); print({names} & sys.modules.keys())"
    assert output_of("-c", script).strip() == "set()"
