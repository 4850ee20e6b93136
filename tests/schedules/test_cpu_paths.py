"""The CPU's paths for one reduction, at the ends of their vectors, blocks and tiles, and of their input."""

from dataclasses import replace
from typing import NamedTuple

import loopy as lp
import numpy as np
import pytest
from schedules.fenced import fenced
from support import CPU, DTYPES, assert_same, every_compiler, nan, oracle, output_of, run, sorted_oracle, tricky

import argred
from argred.runtime.devices import backend_named
from argred.runtime.plans import Planner
from argred.runtime.programs import machine_of
from argred.schedules import paths
from argred.schedules.table import Machine
from argred.tuning.workloads import Workload


class Case(NamedTuple):
    """Calls that take one kernel. The last axis of each array has so many unused elements as *gap* says."""

    path: str
    function: str
    ties: str
    dtype: str
    shapes: list
    axis: int
    gap: int = 0
    is_masked: bool = False

    def __str__(self):
        return "-".join([self.path, self.function, self.ties, self.dtype, *["masked"] * self.is_masked])


def around(*sizes):
    return [size + step for size in sizes for step in (-1, 0, 1)]


ROWS = around(33, 64, 256, 288)
LONG = (
    [(3, n) for n in around(512, 1024, 1920, 2048, 4096)]
    + [(1, n) for n in around(16384, 65536)]
    + [(1, n) for n in around(16, 32, 64, 128)]
)
NARROW = [(n, c) for n in (257, 300, 1001) for c in range(2, 17)] + [(n, 3) for n in around(2, 32768)[1:]]
CASES = [
    Case("along", "argmin", "first", "f4", [*LONG, (2, 270_001)], 1),
    Case("along", "argmax", "last", "u1", [*LONG, (1, 1_100_001)], 1),
    Case("along", "argmax", "last", "f8", LONG, 1, is_masked=True),
    Case("along", "nanargmin", "first", "f2", LONG, 1),
    Case("pieces", "argmin", "first", "f4", [(n, m) for n in ROWS for m in (4, 5, 8, 19)] + [(40, 256)], 1),
    Case("transposed", "argmax", "last", "u1", [(n, m) for n in ROWS[1:] for m in (2, 15, 16, 17, 127, 128)], 1, 3),
    Case("transposed", "nanargmax", "last", "f2", [(n, m) for n in ROWS for m in (2, 3, 7)], 1, 5, is_masked=True),
    Case("interleaved", "argmax", "first", "u1", [(n, 3) for n in ROWS], 1),
    Case("interleaved", "argmin", "last", "i2", [(n, 3) for n in ROWS], 1, 1, is_masked=True),
    Case("short", "argmin", "first", "f4", [(m, n) for n in around(17, 1024, 1040) for m in (2, 5)], 0),
    Case("short", "argmax", "last", "i4", [(b, m, 3) for b in around(17, 30, 256) for m in (2, 7)], 1),
    Case("columns", "argmin", "first", "f4", NARROW, 0),
    Case("columns", "argmax", "last", "i1", NARROW, 0, 1, is_masked=True),
    Case("columns", "nanargmin", "last", "f8", [(3, n, c) for n in (2, 9, 70) for c in (2, 7)], 1, 20, is_masked=True),
    Case("across", "argmax", "first", "i1", [(n, c) for n in around(256) for c in (257, 2100)], 0),
    Case("longer", "argmin", "last", "i1", [(70, m) for m in around(130, 144, 256, 511)], 1, is_masked=True),
    Case("longer", "argmax", "first", "u1", [(70, m) for m in around(130, 144, 256, 511)], 1),
    Case("pieces", "argmin", "last", "i8", [(b, 3, m) for b in around(33, 256) for m in (2, 7)], 2, 3),
    Case("batches", "argmin", "first", "f4", [(b, m, c) for b in around(33, 1360) for m, c in [(2, 3), (9, 4)]], 1),
    Case("batches", "argmax", "last", "i1", [(35, 128, 2), (35, 3, 15), (99, 2, 16)], 1, 1, is_masked=True),
    Case("batches", "nanargmin", "last", "f2", [(35, 3, c) for c in (17, 32, 33, 256)], 1),
]


def samples(dtype, shape, rng):
    """A winner anywhere, many ties, values that nothing beats, and only values that beat nothing."""
    limits = np.iinfo(dtype) if np.dtype(dtype).kind in "iu" else None
    special = np.array([limits.min, limits.max] if limits else [-np.inf, np.inf, nan, 0.0, -0.0], dtype)
    plain = rng.integers(2, 100, shape).astype(dtype)
    for base, rate in [(plain, 3 / max(shape)), (plain, 0.3), *((np.full_like(plain, x), 1e-4) for x in special[:2])]:
        rare = np.r_[special, np.array([1, 101], dtype)][rng.permutation(len(special) + 2)[:2]]
        yield np.where(rng.random(shape) < rate, rng.choice(rare, shape), base)


def expected(a, axis, function, ties, mask=True):
    a, mask = (np.moveaxis(x, axis, -1) for x in np.broadcast_arrays(a, mask & ((a == a) | ("nan" not in function))))
    order = sorted_oracle(a, function, ties)
    index = np.take_along_axis(order, np.take_along_axis(mask, order, -1).argmax(-1)[..., None], -1)
    return np.take_along_axis(a, index, -1)[..., 0], index[..., 0]


def with_gap(a, gap, filler, at_end):
    wide = np.concatenate([a, np.full((*a.shape[:-1], gap), filler, a.dtype)], -1)
    memory = fenced(wide.ravel()[: wide.size - gap], at_end=at_end)
    return np.lib.stride_tricks.as_strided(memory, a.shape, wide.strides)


@pytest.fixture
def recipes(monkeypatch, forget_plans):
    def recording(self, recipe, *arguments, **options):
        taken.add(recipe)
        call(self, recipe, *arguments, **options)

    taken, call = set(), Planner.call
    monkeypatch.setattr(Planner, "call", recording)
    return taken


def check(case, **options):
    rng = np.random.default_rng(0)
    for shape in case.shapes:
        for k, a in enumerate(samples(case.dtype, shape, rng)):
            mask = rng.random(shape) < 0.7 if case.is_masked else np.ones(shape, bool)
            sure = rng.integers(shape[case.axis])  # each row has a candidate
            a.swapaxes(0, case.axis)[sure] = np.nan_to_num(a.swapaxes(0, case.axis)[sure], False, 5, np.inf, -np.inf)
            mask.swapaxes(0, case.axis)[sure] = True
            where = {"where": with_gap(mask, case.gap, True, k != 1)} if case.is_masked else {}
            given = with_gap(a, case.gap, 127 if "max" in case.function else -127, k != 1)
            result = getattr(argred, case.function)(
                given, case.axis, ties=case.ties, return_value=True, **where, **options
            )
            for actual, right in zip(result, expected(a, case.axis, case.function, case.ties, mask), strict=True):
                assert_same(actual, right)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_path_is_right_in_c(case, in_c, recipes):
    check(case)
    assert case.path in {recipe.path.name for recipe in recipes}


@pytest.mark.only_where(holds=lambda case: not case.is_masked or case.dtype == "i1")
@pytest.mark.parametrize("case", CASES, ids=str)
def test_path_is_right_in_opencl(case, cpu_queue):
    check(case, queue=cpu_queue)


@pytest.mark.parametrize(
    ("lanes", "dtype", "length", "gap"), [(16, "f4", 5, 0), (16, "i2", 9, 1), (16, "u1", 7, 0), (8, "f8", 5, 1)]
)
def test_many_short_rows_are_taken_apart_in_registers(lanes, dtype, length, gap, in_c, recipes, monkeypatch):
    backend = backend_named("c")
    monkeypatch.setattr(backend.state, "machine", replace(machine_of(backend), native_lanes=lanes))
    monkeypatch.setattr(paths, "_WORTH_A_KERNEL", 1)
    check(Case("interleaved", "argmax", "last", dtype, [(n, length) for n in ROWS], 1, gap, is_masked=bool(gap)))
    assert {recipe.path.name for recipe in recipes} == {"interleaved"}


@every_compiler
def test_results_that_bypass_the_caches_are_right_at_any_alignment(compiler, in_c, recipes, monkeypatch):
    monkeypatch.setenv("CC", compiler)
    monkeypatch.setattr(paths, "_outgrows_caches", lambda shape, dtype: True)
    check(Case("pieces", "argmax", "last", "f4", [(n, 9) for n in ROWS], 1))
    a, memory = tricky("f4", (300, 9)), np.zeros(308, np.intp)
    for start in range(8):
        assert_same(argred.argmax(a, 1, memory[start : start + 300], ties="last"), oracle(a, "argmax", "last")[1])
    assert all(recipe.path.is_streamed for recipe in recipes)


@pytest.mark.parametrize("columns", [16, 23, 1043])
def test_streamed_results_of_matrices_start_anywhere_in_a_line(columns, in_c, recipes, monkeypatch):
    monkeypatch.setattr(paths, "_outgrows_caches", lambda shape, dtype: True)
    a = tricky("f4", (9, 5, columns))
    values, index = argred.argmax(a, 1, return_value=True, keepdims=True)
    assert_same(index, a.argmax(1, keepdims=True))
    assert_same(values, np.take_along_axis(a, index, 1))
    assert {(recipe.path.name, recipe.path.is_streamed) for recipe in recipes} == {("short", True)}


@pytest.mark.parametrize("lanes", [4, 16])
@pytest.mark.parametrize("case", [CASES[k] for k in (1, 4, 7, 12, 14)], ids=str)
def test_path_is_right_with_the_registers_of_other_cpus(case, lanes, in_c, monkeypatch, forget_plans):
    backend = backend_named("c")
    monkeypatch.setattr(backend.state, "machine", replace(machine_of(backend), native_lanes=lanes))
    check(case)


def test_new_lengths_and_numbers_of_columns_need_no_new_kernel(in_c, recipes):
    a = np.random.default_rng(0).random(1 << 16, np.float32)
    for m in range(5, 101):
        rows = a[: 500 * m].reshape(500, m)
        assert_same(argred.argmin(rows, 1), rows.argmin(1))
        assert_same(argred.argmin(rows[:, :16], 0), rows[:, :16].argmin(0))
    assert sorted(recipe.path.name for recipe in recipes) == ["columns", "pieces"]


@pytest.mark.parametrize("axis", [0, 1])
def test_reversed_narrow_matrix(axis, in_c):
    for a in samples("f4", (700, 5), np.random.default_rng(0)):
        for at_end in (False, True):
            view = fenced(a, at_end=at_end)[::-1, ::-1]
            assert_same(argred.argmax(view, axis), view.argmax(axis))


@pytest.mark.parametrize(("function", "ties"), [("argmin", "first"), ("nanargmax", "last")])
def test_runs_of_one_row_that_memory_holds_in_another_order(function, ties, in_c):
    rng = np.random.default_rng(0)
    for length in around(16, 512):
        for a in samples("f4", (length, 7), rng):
            a[3, 3] = 5
            index = getattr(argred, function)(fenced(a.T, at_end=True).T, ties=ties)
            assert index == expected(a.ravel(), 0, function, ties)[1]


def test_reduction_stops_at_a_value_that_nothing_can_beat():
    assert output_of("tests/schedules/fenced.py", ARGRED_BACKEND="c", OMP_NUM_THREADS="1") == "done\n"


@pytest.mark.parametrize("ties", ["first", "last"])
def test_parts_that_race_give_the_right_tie(ties, each_backend):
    rng = np.random.default_rng(0)
    for count in [0, 1, 2, 40] * 3:
        a, places = np.zeros(17 << 20, bool), np.sort(rng.integers(17 << 20, size=count))
        a[places] = True
        assert argred.argmax(a, ties=ties) == (places if count else range(len(a)))[-(ties == "last")]


def test_later_chunk_with_earlier_indices_is_not_skipped(in_c, small_buffers):
    small_buffers(1 << 12)
    a = np.zeros((300, 100), bool, order="F")
    a[200, 0] = a[3, 99] = True
    assert argred.argmax(a) == a.argmax()


@pytest.mark.parametrize(
    ("operand", "hints", "mark"),
    [
        ("a[i,j] - b[j]", {"m": 9}, "mixed"),
        ("a[i,j] // c[i,j]", {"m": 9}, "mixed"),  # what lies behind a row may be no divisor
        ("a[j,i]", {"n": 3}, "depth"),
        ("a[j,i] + j", {"n": 3}, "joined"),  # one load would hold different values of j
        ("a[i,j]", {"n": 1, "m": 1 << 23}, "settled_by"),
    ],
)
def test_users_kernel_takes_the_path_of_its_hints_and_is_right_for_other_sizes(operand, hints, mark, queue):
    in_c = mark != "mixed"
    knl = argred.make_kernel(
        "{[i,j]: 0<=i<n and 0<=j<m}",
        f"v[i], ix[i] = argmin(j, {operand}, j)",
        assumptions="n, m > 0",
        target=lp.ExecutableCTarget() if in_c else None,
    )
    names = [name for name in "abc" if f"{name}[" in operand]
    t_unit = argred.parallelize(lp.add_dtypes(knl, dict.fromkeys(names, np.int32)), "cpu" if in_c else CPU, hints)
    assert mark in argred.generate_code(t_unit)
    rng = np.random.default_rng(0)
    for n, m in [(1, 1), (3, 2), (17, 3), (16, 4), (300, 9), (3, 70_000), (37, 41), (70, 300)]:
        a, b, c = (rng.integers(1, 9, shape, np.int32) for shape in [(n, m), m, (n, m)])
        values = {"-": a - b, "//": a // c, "+": a + np.arange(m), "": a}["".join(operand.split()[1:2])]
        arrays = {"a": a.T.copy() if "a[j,i]" in operand else a, "b": b, "c": c}
        results = run(t_unit, queue, **{name: arrays[name] for name in names})
        assert_same(results["ix"], values.argmin(1))
        assert_same(results["v"], values.min(1))


@pytest.mark.usefixtures("in_c")
@pytest.mark.parametrize("function", ["argmin", "argmax"])
@pytest.mark.parametrize("dtype", [dtype for dtype in DTYPES if dtype.kind in "iu"], ids=str)
def test_only_the_extreme_of_an_integer_type_ends_a_row(dtype, function):
    extreme, step = (np.iinfo(dtype).max, -1) if function == "argmax" else (np.iinfo(dtype).min, 1)
    a = np.full(9001, extreme + 2 * step, dtype)
    a[3], a[[5000, 8000]] = extreme + step, extreme
    assert getattr(argred, function)(a) == 5000


@pytest.mark.usefixtures("each_backend")
@pytest.mark.parametrize(("dtype", "function", "ties"), [("f2", "nanargmin", "first"), ("?", "argmax", "last")])
def test_all_of_a_narrow_matrix_goes_column_by_column(dtype, function, ties):
    a = tricky(dtype, (9001, 4))
    a[8000, 1] = 1
    for view in (a.T, a[:, :3], a[::-1, 2::-1].T):
        found = getattr(argred, function)(view, ties=ties, return_value=True)
        assert_same(found, oracle(view.ravel(), function, ties))
    where = np.arange(a.size).reshape(a.shape).T > 20_000
    assert (
        getattr(argred, function)(a.T, where=where, ties=ties) == oracle(a.T.ravel(), function, ties, where.ravel())[1]
    )
    with pytest.raises(ValueError, match="no candidate"):
        getattr(argred, function)(a.T, where=where & False, ties=ties)


def over_axes(a, axes, function, ties, mask=True):
    moved = (np.moveaxis(x, axes, range(-len(axes), 0)) for x in np.broadcast_arrays(a, mask))
    a, mask = (x.reshape(*x.shape[: -len(axes)], -1) for x in moved)
    return expected(a, -1, function, ties, mask)


@pytest.mark.parametrize(
    ("path", "dtype", "function", "ties", "shapes"),
    [
        ("interleaved", "u1", "argmax", "first", [(5, 2, 300, 2), (9, 8, 67, 2)]),
        ("pieces", "f4", "argmin", "last", [(3, 2, 257, 5), (3, 9, 200, 8)]),
        ("longer", "i1", "argmin", "last", [(6, 9, 100, 5), (6, 3, 100, 140)]),  # too many for a byte's ticket
        ("interleaved", "f4", "argmax", "first", [(2, 3, 3, 2, 100, 2)]),
        ("batches", "f4", "argmax", "last", [(2, 2, 70, 3, 3), (1, 5, 33, 2, 4)]),
        ("short", "i2", "argmin", "first", [(2, 3, 3, 2, 300)]),
    ],
)
def test_pooling_windows_are_reduced_side_by_side(path, dtype, function, ties, shapes, in_c, recipes):
    for shape in shapes:
        axes = tuple(range(1, len(shape), 2))
        for k, a in enumerate(samples(dtype, shape, np.random.default_rng(0))):
            found = getattr(argred, function)(fenced(a, at_end=k != 1), axes, ties=ties, return_value=True)
            assert_same(found, over_axes(a, axes, function, ties))
    assert {recipe.path.name for recipe in recipes} == {path}


def test_batch_whose_columns_have_a_step_is_gathered_across_tiles(in_c, recipes):
    for shape in [(b, m, 6) for b in around(256) for m in (2, 7)]:
        for a in samples("i4", shape, np.random.default_rng(0)):
            view = fenced(a, at_end=True)[..., 1::2]
            assert_same(argred.argmax(view, 1, ties="last", return_value=True), expected(view, 1, "argmax", "last"))
    assert {recipe.path for recipe in recipes} == {paths.Path("short", is_swapped=True)}


def test_sliding_windows_are_read_across(in_c, recipes):
    for a in samples("f4", (700,), np.random.default_rng(0)):
        windows = np.lib.stride_tricks.sliding_window_view(fenced(a, at_end=True), 5)
        assert_same(argred.argmin(windows, 1), windows.argmin(1))
    assert {recipe.path.name for recipe in recipes} == {"short"}


def test_channels_of_many_small_images_go_column_by_column(in_c, recipes):
    for a in samples("f4", (3000, 3, 7), np.random.default_rng(0)):
        for view in (a, a[:, ::-1, ::-1]):
            assert_same(argred.argmin(view, (0, 2), return_value=True), over_axes(view, (0, 2), "argmin", "first"))
    assert "_BestColumn" in {type(recipe).__name__ for recipe in recipes}


@pytest.mark.parametrize(("dtype", "columns"), [("f4", 3), ("u1", 7), ("f4", 40)])
def test_mask_for_whole_rows(dtype, columns, in_c, recipes):
    rng = np.random.default_rng(0)
    for n in (*around(8, 1024), 33_000):
        for k, a in enumerate(samples(dtype, (n, columns), rng)):
            mask = rng.random((n, 1)) < 0.7
            mask[n // 2] = True
            found = argred.argmax(fenced(a, at_end=k != 1), 0, where=fenced(mask, at_end=k != 1), return_value=True)
            assert_same(found, expected(a, 0, "argmax", "first", mask))
    assert all(recipe.still == (False, True) for recipe in recipes)


def hinted(domain, text, hints):
    knl = argred.make_kernel(domain, text, assumptions="n, m, k > 0", target=lp.ExecutableCTarget())
    return argred.parallelize(lp.add_dtypes(knl, {"a": np.int32}), "cpu", hints)


@pytest.mark.parametrize("result", ["j", "j + c"])
def test_users_batch_of_matrices_is_right_for_other_sizes(result):
    domain, text = "{[b,j,c]: 0<=b<n and 0<=j<m and 0<=c<k}", f"ix[b,c] = argmin(j, a[b,j,c], {result})"
    t_unit = hinted(domain, text, {"n": 10_000, "m": 4, "k": 3})
    assert ("is_one_run" in argred.generate_code(t_unit)) == (result == "j")
    for shape in [(1, 1, 1), (700, 4, 3), (33, 50, 7), (9, 2, 257)]:
        a = fenced(np.random.default_rng(0).integers(9, size=shape, dtype=np.int32), at_end=True)
        assert_same(run(t_unit, None, a=a)["ix"], a.argmin(1) + np.arange(shape[2]) * (result != "j"))


def test_users_pooling_is_right_for_other_sizes():
    domain = "{[i,p,q]: 0<=i<n and 0<=p<m and 0<=q<k}"
    t_unit = hinted(domain, "<> top, y[i], x[i] = reduce(argmax, [p,q], a[p,i,q], p, q)", {"n": 9999, "m": 3, "k": 5})
    assert "first_ticket" in argred.generate_code(t_unit)
    for shape in [(1, 1, 1), (3, 300, 5), (7, 70, 2), ((1 << 15) + 1, 33, 4)]:
        a = fenced(np.random.default_rng(0).integers(99, size=shape, dtype=np.int32), at_end=True)
        a[-1, 0, -1] = 99
        results = run(t_unit, None, a=a)
        assert_same(results["y"] * shape[2] + results["x"], over_axes(a, (0, 2), "argmax", "first")[1])


def test_users_batch_may_be_an_array_without_a_shape():
    domain, text = "{[b,j,c]: 0<=b<n and 0<=j<m and 0<=c<3}", "ix[b,c] = argmin(j, a[(b*m + j)*3 + c], j)"
    args = [lp.GlobalArg("a", np.int32, shape=None), ...]
    knl = argred.make_kernel(domain, text, args, assumptions="n, m > 0", target=lp.ExecutableCTarget())
    a = np.random.default_rng(0).integers(9, size=(70, 4, 3), dtype=np.int32)
    t_unit = argred.parallelize(knl, "cpu", {"n": 9999, "m": 4})
    assert_same(run(t_unit, None, a=a.ravel(), n=70, m=4)["ix"], a.argmin(1))


@pytest.fixture
def hinted_paths(monkeypatch):
    def recording(*arguments):
        taken.append(choose(*arguments))
        return taken[-1]

    taken, choose = [], paths._hinted_path
    monkeypatch.setattr(paths, "_hinted_path", recording)
    return taken


@pytest.mark.parametrize(("side", "name"), [(5, "pieces"), (50, None)])
def test_only_small_windows_count_on_many_rows_without_a_hint(side, name, hinted_paths):
    domain = "{[i,p,q]: 0<=i<n and 0<=p<m and 0<=q<k}"
    hinted(domain, "<> top, y[i], x[i] = reduce(argmax, [p,q], a[i,p,q], p, q)", {"m": side, "k": side})
    assert {path and path.name for path in hinted_paths} == {name}


@pytest.mark.parametrize("rows", [{}, {"n": 1 << 21}])
def test_results_bypass_the_caches_only_if_the_hints_say_they_are_many(rows, hinted_paths):
    hinted("{[b,j,c]: 0<=b<n and 0<=j<m and 0<=c<k}", "ix[b,c] = argmin(j, a[b,j,c], j)", {"m": 4, "k": 3, **rows})
    assert {(path.name, path.is_streamed) for path in hinted_paths} == {("batches", bool(rows))}


@pytest.mark.parametrize(
    ("shape", "is_strided", "units", "name"),
    [
        ((1, 600, 300, 20), False, 2, "pieces"),
        ((1, 600, 300, 20), False, 64, "across"),  # three tiles
        ((1, 600, 4, 20), False, 64, "pieces"),
        ((1, 9999, 60, 150), False, 2, "along"),
        ((32, 256, 3, 3), True, 64, "batches"),
        ((32, 256, 9999, 3), True, 64, "across"),  # four tiles
    ],
)
def test_large_windows_are_not_left_to_a_few_cores_or_transposed(shape, is_strided, units, name):
    machine, dtype = Machine.of(CPU), np.dtype("f4")
    tuning = machine.tuning("argmin", dtype, "strided" if is_strided else "contiguous")
    layout = paths.Arrangement(is_strided, True, True, 10**6, shape[0] * is_strided, loops=2)
    registers = paths.registers_of(machine, tuning, lp.CTarget)
    assert paths.choose_path(tuning, registers, dtype, paths.NestShape(*shape), layout, units).name == name


def test_batch_is_planned_for_a_cpu_that_reports_no_vectors():
    machine = replace(Machine.of(CPU), native_lanes=1)
    ((t_unit, _),) = Workload("argmin", "float32", (700, 4, 3), 1).kernels(machine)
    assert any(name.startswith("is_one_run") for name in t_unit.default_entrypoint.temporary_variables)
