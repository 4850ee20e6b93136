"""The memory and the time of the array functions on an 800 MB cube in h5py, Zarr and xarray. Linux only."""

import ctypes
import tempfile
import time
from pathlib import Path

import dask.array as da
import h5py
import numpy as np
import xarray as xr
import zarr
from harness import options_parser, random_array, report
from streaming import MIB, peak_memory

import argred

SHAPE, BUDGET, DAY = (200, 1000, 1000), 32 * MIB, 137
PLANES, BRICKS = (1, 1000, 1000), (50, 100, 100)


def filled(array):
    """Each cell has its maximum on one day."""
    slab = random_array((50, *SHAPE[1:]), np.float32).round(2)
    for first in range(0, SHAPE[0], len(slab)):
        array[first : first + len(slab)] = slab
    array[DAY] = 2
    return array


def in_hdf5(folder, **options):
    return filled(h5py.File(folder / "a.h5", "w").create_dataset("a", SHAPE, np.float32, **options))


def in_zarr(folder, chunks):
    return filled(zarr.create_array(folder / "a.zarr", shape=SHAPE, dtype=np.float32, chunks=chunks))


STORES = {
    "h5py, contiguous": in_hdf5,
    "h5py, planes": lambda folder: in_hdf5(folder, chunks=PLANES),
    "Zarr, planes": lambda folder: in_zarr(folder, PLANES),
    "Zarr, bricks": lambda folder: in_zarr(folder, BRICKS),
    "xarray over Dask, bricks": lambda folder: xr.DataArray(da.from_array(in_hdf5(folder, chunks=BRICKS), BRICKS)),
    "xarray over Dask, 80 MB chunks": lambda folder: xr.DataArray(da.from_array(in_hdf5(folder), (20, 1000, 1000))),
}


def measure(call):
    """The growth of the peak resident memory beyond the result in MiB, the seconds, and the result."""
    ctypes.CDLL(None).malloc_trim(0)  # or memory that an earlier call freed would hide what this one takes
    Path("/proc/self/clear_refs").write_text("5")
    before, start = peak_memory(), time.perf_counter()
    result = call()
    return (peak_memory() - before - result.nbytes) / MIB, time.perf_counter() - start, result


def row(cube):
    cells = []
    for axis, expected in [(None, DAY * SHAPE[1] * SHAPE[2]), (0, DAY)]:
        with argred.streaming(BUDGET):
            argred.argmax(cube, axis)  # compiles
            *figures, result = measure(lambda axis=axis: argred.argmax(cube, axis))
        if (result != expected).any():
            raise SystemExit("wrong result")
        cells += figures
    return [*cells, *measure(lambda: np.asarray(cube).argmax())[:2]]


if __name__ == "__main__":
    parser = options_parser(__doc__)
    parser.add_argument("--only", default="", help="the stores whose names hold this text")
    options, rows = parser.parse_args(), []
    for name in (name for name in STORES if options.only in name):
        with tempfile.TemporaryDirectory() as folder:
            rows.append([name, *row(STORES[name](Path(folder)))])
    header = ["Store", *(f"{call} ({unit})" for call in ("Flat", "Axis 0", "NumPy, flat") for unit in ("MiB", "s"))]
    report(header, rows, options.out and options.out / "stores-cpu.csv")
