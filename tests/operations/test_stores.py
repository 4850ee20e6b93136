"""h5py, Zarr and xarray over Dask or over a file are read in slices."""

from math import prod

import dask.array as da
import h5py
import numpy as np
import pytest
import xarray as xr
import zarr
from hypothesis import given
from hypothesis import strategies as st
from support import nan, running_oracle, segment_oracle, sorted_oracle

import argred
from argred.inputs.stores import StoredArray
from argred.runtime.slicing import slice_shape

pytestmark = pytest.mark.usefixtures("in_c")
BUDGET, CHUNKS = 1 << 20, (7, 50, 64)
CUBE = np.random.default_rng(0).integers(0, 50, (30, 120, 100)).astype(np.float32)
CUBE[:, :9, :9] = nan


@pytest.fixture(scope="module", params=["h5py", "contiguous", "zarr", "dask", "file"])
def store(request, tmp_path_factory):
    """A function that stores an array."""
    folder, kind = tmp_path_factory.mktemp("stores"), request.param

    def put(a):
        chunks, path = CHUNKS[-a.ndim :] if a.ndim > 1 else (9999,), folder / str(len(list(folder.iterdir())))
        if kind in ("h5py", "contiguous"):
            dtype, chunks = (a.dtype, chunks) if kind == "h5py" else (a.dtype.newbyteorder(), None)
            return h5py.File(path, "w").create_dataset("a", data=a, dtype=dtype, chunks=chunks)
        if kind == "zarr":
            return zarr.create_array(path, data=a, chunks=chunks)
        lazy = xr.DataArray(da.from_array(a, chunks), name="a", dims=list("tyx")[-a.ndim :])
        if kind == "file":
            lazy.to_zarr(path, consolidated=False)
        return lazy if kind == "dask" else xr.open_zarr(path, chunks=None, consolidated=False).a

    return put


@pytest.fixture
def reads(monkeypatch):
    """The elements of each slice that is read under a small budget."""
    sizes, read = [], StoredArray.__getitem__
    monkeypatch.setattr(StoredArray, "__getitem__", lambda x, box: sizes.append((part := read(x, box)).size) or part)
    with argred.streaming(BUDGET):
        yield sizes


@pytest.mark.parametrize("axis", [None, 0, 2, (0, 1)])
def test_each_element_is_read_once_and_within_the_budget(store, reads, axis):
    result = argred.nanargmax(store(CUBE), axis, allow_empty=True)
    rows = CUBE.reshape(-1, 100) if axis == (0, 1) else CUBE
    rows, axis = np.nan_to_num(rows, nan=-1), 0 if axis == (0, 1) else axis
    assert isinstance(result, np.ndarray | np.intp)
    np.testing.assert_array_equal(result, np.where(rows.max(axis) < 0, -1, rows.argmax(axis)))
    assert sum(reads) == CUBE.size and 4 * max(reads) <= BUDGET / 2


def test_other_functions(store, reads):
    cube, rows = store(CUBE), np.moveaxis(CUBE, 0, -1)
    expected = sorted_oracle(rows, "argmax")[..., :3], running_oracle(rows, "argmax")
    for (_, indices), wanted in zip((argred.topk(cube, 3, 0), argred.cummax(cube, 0)), expected, strict=True):
        np.testing.assert_array_equal(np.moveaxis(indices, 0, -1), wanted)
    flat, offsets = CUBE.ravel(), [5, 5, 70_000, 70_001, 300_000]
    np.testing.assert_array_equal(argred.segment_argmin(store(flat), offsets), segment_oracle(flat, offsets))
    assert 4 * max(reads) <= BUDGET / 2


def test_points_and_centres(store, reads):
    many, few = CUBE[:, 9:].reshape(-1, 100), CUBE[0, 9:12]
    distances = ((many[:, None] - few) ** 2).sum(2)
    np.testing.assert_array_equal(argred.nearest(store(many), few), distances.argmin(1))
    np.testing.assert_array_equal(argred.nearest(few, store(many)), distances.argmin(0))
    assert 4 * max(reads) <= BUDGET / 2


def test_stored_points_that_float64_would_round_are_refused(reads):
    with pytest.raises(ValueError, match="beyond 2"):
        argred.nearest(zarr.array(np.full((30_000, 1), 2**60)), np.ones((1, 1)))


def test_stored_where_is_broadcast(store, reads):
    cubes, mask, out = np.stack([CUBE, -CUBE]), (CUBE % 7 > 0).astype(np.int16), np.empty((2, 30), np.intp)
    argred.argmin(cubes, (2, 3), out, where=store(mask))
    np.testing.assert_array_equal(out, np.where(mask, cubes, 99).reshape(2, 30, -1).argmin(2))
    assert max(reads) < mask.size


def test_small_one_is_read_at_once(store):
    np.testing.assert_array_equal(argred.argmin(store(CUBE), 0), CUBE.argmin(0))


@pytest.mark.parametrize(
    ("change", "message"), [(lambda x: np.ma.masked_less(x, 2), "has a mask"), (lambda x: x + 0.5, "float64")]
)
def test_chunk_that_xarray_misdescribes_is_read_as_it_is_or_refused(change, message):
    real, numbers = change(np.arange(4)), da.arange(10**5, chunks=10**4)
    with argred.streaming(BUDGET):
        for lazy in (numbers[:4], numbers):
            given = xr.DataArray(lazy.map_blocks(change, meta=np.empty(0, int)))
            assert argred.argmin(given, return_value=True) == (real.min(), real.argmin())
        later = numbers[::-1].map_blocks(lambda x: x if x.min() else change(x), meta=np.empty(0, int))
        with pytest.raises(TypeError, match=message):
            argred.argmin(xr.DataArray(later))


def test_xarray_over_chunks_of_unknown_size():
    lazy = da.from_array(np.array([1, 3, 0, 9]), 2)
    assert argred.argmax(xr.DataArray(lazy[lazy > 1])) == 1


def test_null_dataset_is_refused(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file, pytest.raises(ValueError, match="/a is null"):
        argred.argmin(file.create_dataset("a", data=h5py.Empty("f")))


@given(st.data())
def test_slices_keep_to_their_limits_and_to_whole_chunks(data):
    shape = data.draw(st.lists(st.integers(1, 60), min_size=1, max_size=4).map(tuple))
    grain = tuple(data.draw(st.integers(1, n + 3)) for n in shape)
    axes = tuple(sorted(data.draw(st.sets(st.sampled_from(range(len(shape)))))))
    size, rows = data.draw(st.integers(1, 20_000)), data.draw(st.integers(1, 2000))

    def fits(tile):
        return prod(tile) <= size and prod(n for k, n in enumerate(tile) if k not in axes) <= rows

    tile = slice_shape(shape, grain, axes, size, lambda _: rows, 1)
    assert fits(tile) and all(1 <= n <= whole for n, whole in zip(tile, shape, strict=True))
    if fits(list(map(min, grain, shape))):
        assert all(n == whole or n % step == 0 for n, whole, step in zip(tile, shape, grain, strict=True))
