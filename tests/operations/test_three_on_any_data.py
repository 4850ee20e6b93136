"""argminmax, the groups and the windows on dates, bfloat16, columns and stored arrays, and in the tuner."""

import h5py
import ml_dtypes
import numpy as np
import pandas as pd
import pytest
from ranks import group_oracle, series, window_oracle
from support import assert_same

import argred
from argred.runtime.devices import backend_for
from argred.tuning.search import PlantedCall
from argred.tuning.workloads import Workload

pytestmark = pytest.mark.usefixtures("by_default")

A = series("f4", 3000, 1) % 200
IDS = np.random.default_rng(0).integers(-1, 40, A.size)
GAPS = np.where(np.random.default_rng(1).random(A.size) < 0.01, np.nan, A)


def check_all(given, like, skipna=False, keep=True):
    """*given* ranks as the floats *like* do. Returns each result's values and indices."""
    prefix, options = "nan" * skipna, {"return_value": True, "skipna": skipna}
    results = [
        *argred.argminmax(given, **options),
        argred.group_argmax(given, IDS, **options),
        argred.rolling_argmax(given, 50, **options),
    ]
    expected = [
        *(window_oracle(like, like.size, prefix + function, "first", keep)[0] for function in ("argmin", "argmax")),
        group_oracle(like, IDS, 40, prefix + "argmax", "first", keep),
        window_oracle(like, 50, prefix + "argmax", "first", keep),
    ]
    for (_, index), wanted in zip(results, expected, strict=True):
        assert_same(index, wanted)
    return results


@pytest.mark.parametrize(("unit", "skipna"), [("datetime64[D]", False), ("timedelta64[s]", True)])
def test_nat_is_the_nan_of_dates(unit, skipna):
    times = np.where(np.isnan(GAPS), np.iinfo(np.int64).min, A.astype(np.int64) - 100).view(unit)
    for values, index in check_all(times, GAPS, skipna):
        assert values.dtype == times.dtype
        assert_same(values, times[index])
    assert np.isnat(argred.group_argmax(times, IDS, 41, return_value=True, skipna=skipna)[0][40])


def test_bfloat16():
    for values, index in check_all(GAPS.astype(ml_dtypes.bfloat16), GAPS):
        assert values.dtype == ml_dtypes.bfloat16
        assert_same(values.astype(float), GAPS[index])


def test_nullable_column_stays_exact():
    column = pd.Series(GAPS).astype("Int64") + 2**60
    for values, index in check_all(column, A, keep=~np.isnan(GAPS)):
        assert_same(values, A[index].astype(np.int64) + 2**60)


def test_groups_are_those_of_pandas():
    table = pd.DataFrame({"price": GAPS, "shop": pd.array(np.where(IDS < 0, None, IDS), "Int64")})
    assert_same(argred.group_argmin(table.price, table.shop, skipna=True), table.groupby("shop").price.idxmin())
    with pytest.raises(ValueError, match="ids has the labels of the array in another order"):
        argred.group_argmin(table.price, table.shop[::-1])


def test_ordered_categorical_gives_labels_and_each_end_its_blank():
    sizes = pd.Categorical([[30.0, 10.0, 20.0][k] for k in (1, 2, 0, 1)], [30.0, 10.0, 20.0], ordered=True)
    assert argred.argminmax(sizes, return_value=True) == ((30, 2), (20, 1))
    nothing = argred.argminmax(sizes, where=np.zeros(4, bool), return_value=True, allow_empty=True)
    assert nothing == ((np.inf, -1), (-np.inf, -1))


def test_stored_arrays_are_read_in_slices(tmp_path, shared):
    a, ids = np.tile(A, 100), np.tile(IDS, 100)
    a[200_003], a[77] = -1, 999
    with h5py.File(tmp_path / "a.h5", "w") as file, argred.streaming(1 << 20):
        x, stored_ids = (file.create_dataset(name, data=y, chunks=(5000,)) for name, y in [("a", a), ("ids", ids)])
        found = argred.argminmax(x), argred.group_argmin(x, stored_ids), argred.rolling_argmax(x, 50)
        with pytest.raises(ValueError, match="ids holds 39, but n_groups is 30"):
            argred.group_argmin(x, stored_ids, 30)
    assert max(shared.read) <= 1 << 19
    assert found[0] == (200_003, 77)
    assert_same(found[1], group_oracle(a, ids, 40))
    assert_same(found[2], np.lib.stride_tricks.sliding_window_view(a, 50).argmax(1) + np.arange(a.size - 49))


@pytest.mark.parametrize(
    "workload",
    [
        Workload("argminmax", "float32", (3, 5000), 1),
        Workload("group_argmin", "float32", (20, 30), None, 7),
        Workload("rolling_argmin", "float32", (3, 500), 1, 40),
        Workload("rolling_argmin", "float32", (500, 3), 0, 40),
    ],
    ids=str,
)
def test_tuner_knows_the_right_answers(workload):
    for operation in (workload.operation(), workload.operation().ragged()):
        assert operation.tuning_key == workload.operation().tuning_key
        call = PlantedCall(backend_for(), operation)
        assert call.is_right(backend_for())
        call.expected[..., -1] += 1
        assert not call.is_right(backend_for())
