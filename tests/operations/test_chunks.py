"""Under a memory budget, every operation on every kind of view gives the same results from small chunks."""

import errno
import mmap
import tracemalloc
from math import prod
from types import SimpleNamespace

import numpy as np
import pytest
from orderings import IN_TURN
from support import assert_same, running_oracle, segment_oracle, sorted_oracle, tricky

import argred
from argred.inputs import budget, host
from argred.operations import segments

pytestmark = pytest.mark.usefixtures("each_backend")

MIB = 1 << 20
SHAPE = (1500, 1400)  # 8 MiB


def mapped(path, a, offset=0):
    file = np.memmap(path, a.dtype, "w+", offset, a.shape)
    file[...] = a
    return np.memmap(path, a.dtype, "r", offset, a.shape)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("maps"), np.random.default_rng(0)
    a, mask = rng.integers(0, 50_000, SHAPE).astype("f4"), rng.random(SHAPE) < 0.3
    mask[0] = mask[:, 0] = False
    kinds = {"plain": a, "swapped": a.astype(">f4"), "int64": a.astype("i8"), "mask": mask, "bytes": a.astype("i1")}
    found = {name: mapped(folder / name, x) for name, x in kinds.items()}
    return SimpleNamespace(**found, unaligned=mapped(folder / "unaligned", a, 1))


VIEWS = {
    "plain": lambda f: f.plain,
    "transposed": lambda f: f.plain.T,
    "sliced": lambda f: f.plain[:, :3],
    "reversed": lambda f: f.plain[::-1, ::-1],
    "broadcast": lambda f: np.broadcast_to(f.swapped[:, :1], SHAPE),
    "swapped": lambda f: f.swapped,
    "unaligned": lambda f: f.unaligned.T,
    "masked": lambda f: np.ma.array(f.plain.T, mask=f.mask.T),
    "ordered": lambda f: (f.bytes, f.swapped),
}


def leaves(result):
    return [x for part in result for x in leaves(part)] if isinstance(result, tuple) else [np.asarray(result)]


@pytest.fixture
def within_budget(shared):
    """Checks a call under a budget of 1 MiB against the same call without one."""

    def check(call, n_elements, results=leaves):
        expected, counts = results(call()), []
        with argred.streaming(MIB):
            call()  # compiles
        shared.read.clear()
        shared.written.clear()
        tracemalloc.start()
        with argred.streaming(MIB, progress=counts.append):
            found = call()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert max(shared.read + shared.written) <= MIB
        assert peak - sum(x.nbytes for x in results(found)) < 2 * MIB
        assert sum(counts) == n_elements
        for actual, wanted in zip(results(found), expected, strict=True):
            assert_same(actual, wanted)

    return check


@pytest.mark.parametrize("name", VIEWS)
@pytest.mark.parametrize(
    "call",
    [
        lambda a, **options: argred.argmax(a, None, return_value=True, **options),
        lambda a, **options: argred.topk(a, 5, None, **options),
        lambda a, **options: argred.topk(a, 200, 0, **options),
        lambda a, **options: argred.cummax(a, None, **options),
        lambda a, **options: argred.cummax(a, 0, **options),
    ],
    ids=["argmax", "flat_topk", "topk_of_columns", "flat_scan", "scan_of_columns"],
)
def test_any_view_keeps_to_the_budget(files, within_budget, call, name):
    a, order = VIEWS[name](files), IN_TURN if name == "ordered" else None
    within_budget(lambda: call(a, order=order, ties="last"), prod(SHAPE) if order else a.size)


@pytest.mark.parametrize("name", ["plain", "swapped", "masked"])
def test_segments_keep_to_the_budget(files, within_budget, tmp_path, name):
    a = np.ma.array(files.plain, mask=files.mask).ravel() if name == "masked" else VIEWS[name](files).ravel()[::-1]
    short = np.arange(900_000, 2_000_000, 70 if name == "masked" else 7)
    offsets = mapped(tmp_path / "offsets", np.r_[70, 70, 140, 800_000, 800_000, short].astype(">u8"))
    within_budget(lambda: argred.segment_argmax(a, offsets, return_value=True, ties="last"), a.size)


@pytest.mark.parametrize("name", ["plain", "transposed", "sliced", "swapped", "unaligned", "int64"])
def test_points_and_centres_keep_to_the_budget(files, within_budget, name):
    many = files.int64 if name == "int64" else VIEWS[name](files)
    few = np.array(many[:5], "f4")
    for k in (1, 3) if name in ("plain", "sliced", "swapped") else (1,):
        within_budget(lambda k=k: argred.nearest(many, few, k, return_value=True), many.size)
        within_budget(lambda k=k: argred.nearest(few, many, k, return_value=True), few.size)
    within_budget(lambda: argred.preshuffle(many), many.size, lambda centres: [centres._blocks])


def test_copy_that_joins_axes_is_made_in_pieces(files, monkeypatch):
    sizes = []
    monkeypatch.setattr(host, "drop_pages", lambda views: sizes.extend(view.nbytes for view in views))
    a = np.array(files.plain).T
    assert_same(argred.cummax(a, None, ties="last")[0], np.maximum.accumulate(a.ravel()))
    assert sum(sizes) == a.nbytes
    assert max(sizes) <= 4 * MIB


def test_axes_stay_joined_in_a_converted_copy():
    """Axes 0 and 2 step through this view as one, and would not in a copy in C order."""
    a = tricky("f4", (4, 5, 3)).astype(">f4").transpose(1, 0, 2)
    rows = a.transpose(1, 0, 2).reshape(4, 15)
    assert_same(argred.cummax(a, (0, 2), ties="last")[1].T, running_oracle(rows, "argmax", "last"))
    assert_same(argred.topk(a, 4, (0, 2), ties="last")[1].T, sorted_oracle(rows, "argmax", "last")[:, :4])


def test_checks_of_a_file_drop_its_pages_as_they_go(files, monkeypatch):
    sizes, drop_pages = [], host.drop_pages

    def counting(views):
        views = list(views)
        sizes.extend(map(host.span, views))
        drop_pages(views)

    monkeypatch.setattr(host, "drop_pages", counting)
    with argred.streaming(MIB):
        argred.nearest(files.int64, np.zeros((1, SHAPE[1]), "f4"))
    assert sum(sizes) >= files.int64.nbytes
    assert max(sizes) <= MIB


@pytest.fixture
def tiny_buffers(small_buffers):
    small_buffers(400)


@pytest.mark.parametrize("ties", ["first", "last"])
@pytest.mark.usefixtures("tiny_buffers")
def test_ties_and_nan_across_any_cuts(ties):
    for seed in range(14):
        rng = np.random.default_rng(seed)
        a = tricky("f4", rng.permutation([rng.integers(1, 5), rng.integers(2, 12), rng.integers(5, 60)]), seed)
        a = a.transpose(rng.permutation(3))[:: rng.choice([1, -1])]
        axes = [(0,), (1,), (2,), (0, 1), (0, 2), (1, 2), (0, 1, 2)][seed % 7]
        rows = np.moveaxis(a, axes, range(-len(axes), 0))
        rows = rows.reshape(*rows.shape[: 3 - len(axes)], -1)
        k = min(rng.choice([1, 3, 20]), rows.shape[-1])
        for found, expected in [
            (argred.topk(a, k, axes, ties=ties), sorted_oracle(rows, "argmax", ties)[..., :k]),
            (argred.cummax(a, axes, ties=ties), running_oracle(rows, "argmax", ties)),
        ]:
            values, index = (np.moveaxis(x, axes[0], -1) for x in found)
            assert_same(index, expected)
            assert_same(values, np.take_along_axis(rows, expected, -1))
        flat, offsets = a.ravel(), np.sort((rng.random(2 + 5 * seed) ** 3 * (a.size + 1)).astype(np.intp))
        assert_same(argred.segment_argmax(flat, offsets, ties=ties), segment_oracle(flat, offsets, "argmax", ties))


@pytest.mark.usefixtures("tiny_buffers")
def test_mistakes_show_in_any_chunk():
    a = np.ma.masked_greater(np.arange(999, dtype="f4"), 2)
    for call, message in [
        (lambda: argred.topk(a, 4, ties="last"), "masked"),
        (lambda: argred.cummax(a[::-1], ties="last"), "masked"),
        (lambda: argred.segment_argmax(a, [0, 3, 999], ties="last"), "masked"),
        (lambda: argred.segment_argmax(a, [0, 3, 5], ties="last"), "masked"),
        (lambda: argred.segment_argmax(a.data, [0, 900, 800, 999]), "decrease from 900 to 800, at entry 2"),
        (lambda: argred.segment_argmax(a.data, [0, 1000]), "999 elements"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_wrong_offset_is_found_far_into_a_file(files, tmp_path):
    offsets = np.arange(300_000)
    offsets[250_000] = 7
    with argred.streaming(MIB), pytest.raises(ValueError, match="from 249999 to 7, at entry 250000"):
        argred.segment_argmax(files.plain.ravel(), mapped(tmp_path / "offsets", offsets))


def test_many_offsets_of_little_data_lose_their_pages_as_they_go(tmp_path, monkeypatch):
    sizes, offsets = [], mapped(tmp_path / "offsets", np.arange(300_000) // 300)
    monkeypatch.setattr(segments, "drop_pages", lambda views: sizes.extend(view.nbytes for view in views))
    a = np.arange(999, dtype="f4")
    with argred.streaming(MIB):
        assert_same(argred.segment_argmax(a, offsets, ties="last"), np.where(np.diff(offsets), offsets[:-1], -1))
    assert sum(sizes) >= offsets.nbytes
    assert max(sizes) <= MIB


def test_progress_adds_up_without_results_too():
    counts, a = [], np.zeros(10, "f4")
    with argred.streaming(progress=counts.append):
        argred.topk(a, 0)
        argred.segment_argmin(a, [0])
    assert counts == [10, 10]


def test_locked_pages_only_cost_time(files):
    class Locked(mmap.mmap):
        def madvise(self, *arguments):
            refused.append(arguments)
            raise OSError(errno.EINVAL, "Invalid argument")  # as Linux does after mlock

    refused = []
    with open(files.plain.filename, "rb") as file:
        mapping = Locked(file.fileno(), 0, access=mmap.ACCESS_READ)
    a = np.ndarray.__new__(np.memmap, SHAPE, "f4", mapping)
    a.mode, a.offset = "r", 0
    assert argred.argmax(a) == files.plain.argmax()
    assert refused


@pytest.mark.parametrize(("access", "is_dropped"), [(mmap.ACCESS_READ, True), (mmap.ACCESS_COPY, False)])
def test_own_map_loses_its_pages_only_if_they_cannot_hold_changes(files, access, is_dropped):
    with open(files.plain.filename, "rb") as file:
        a = np.frombuffer(mmap.mmap(file.fileno(), 0, access=access), "f4")
    assert (budget.map_behind(a[5::2]) is not None) == is_dropped


def test_out_with_a_hard_mask_is_refused():
    a, out = np.float32([[1, 0], [0, 1]]), np.ma.array([7, 7], mask=[1, 0], hard_mask=True)
    with pytest.raises(ValueError, match="hard mask"):
        argred.argmin(a, 1, out)
    assert argred.argmin(a, 1, out.soften_mask()).tolist() == [1, 0]


def test_file_of_centres_with_inexact_integers_is_refused(tmp_path):
    blocks = np.full((1, 1, 16), 2**53 + 1)
    np.savez(tmp_path / "c.npz", format="argred.Preshuffled", version=1, shape=[1, 1], blocks=blocks)
    with pytest.raises(ValueError, match="cannot hold exactly"):
        argred.nearest([[0]], argred.Preshuffled.load(tmp_path / "c.npz"))
