"""Files that are larger than the memory that they may take."""

import numpy as np
import pytest
from support import assert_same, python, sorted_oracle

import argred

pytestmark = pytest.mark.usefixtures("each_backend")

MIB = 1 << 20
PEAK = """if True:
    import re, sys
    from pathlib import Path
    from argred.cli import main
    def peak():
        return int(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1]) * 1024
    main(["argmin", sys.argv[2], "--memory", "1M"])
    Path("/proc/self/clear_refs").write_text("5")
    before = peak()
    main(["argmin", sys.argv[1], "--memory", sys.argv[3], "--progress"])
    print(peak() - before)
"""


@pytest.fixture
def mapped(tmp_path):
    a = np.random.default_rng(0).integers(0, 50_000, (1300, 2001)).astype(np.float32)
    np.save(tmp_path / "a.npy", a)
    return a, np.load(tmp_path / "a.npy", mmap_mode="r")


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_chunks_give_global_indices(mapped, axis):
    (a, file), counts = mapped, []
    with argred.streaming(MIB, progress=counts.append):
        assert_same(argred.argmin(file, axis), a.argmin(axis))
    assert sum(counts) == a.size
    assert 0 < max(counts) * a.itemsize <= MIB


def test_topk_and_nearest_stream_too(mapped):
    (a, file), counts = mapped, []
    with argred.streaming(MIB, progress=counts.append):
        assert_same(argred.topk(file, 99, None, ties="last")[1], sorted_oracle(a.ravel(), "argmax", "last")[:99])
        assert_same(argred.topk(file, 3, ties="last")[1], sorted_oracle(a, "argmax", "last")[:, :3])
        assert_same(argred.nearest(file, a[:5])[:5], range(5))
    assert sum(counts) == 3 * a.size
    assert max(counts) * a.itemsize <= MIB


@pytest.mark.parametrize("mode", ["c", "r+"])
def test_changes_to_a_mapped_file_survive(mapped, mode):
    file = np.load(mapped[1].filename, mmap_mode=mode)
    file[700, 3] = -1
    with argred.streaming(MIB):
        assert argred.argmin(file) == argred.argmin(file) == 700 * 2001 + 3


def test_command_drops_the_pages_that_it_has_read(tmp_path, mapped):
    file = np.lib.format.open_memmap(tmp_path / "large.npy", "w+", np.float32, (80 * MIB,))
    file[[70 * MIB + 1, -1]] = -1
    del file
    process = python("-c", PEAK, tmp_path / "large.npy", mapped[1].filename, "32M")
    _, index, growth = map(int, process.stdout.split())
    assert index == 70 * MIB + 1
    assert growth < 100 * MIB  # of 320
    assert "100%" in process.stderr


@pytest.mark.parametrize("memory", [0, 1000, "64M", 2.5e9])
def test_bad_budget_is_named(memory):
    with pytest.raises(ValueError, match="memory budget"), argred.streaming(memory):
        pass
