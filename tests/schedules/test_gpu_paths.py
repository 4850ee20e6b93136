"""The GPU's schedules for short rows and for columns, on any OpenCL device."""

import re
from dataclasses import replace

import loopy as lp
import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array
import pytest
from support import GPU, assert_same, nothing, posing_as, run, sorted_oracle, tricky

import argred
from argred.operations import reduce
from argred.runtime.programs import linearized
from argred.schedules import gpu_columns, gpu_lanes, gpu_paths, single
from argred.schedules.stages import NestShape
from argred.schedules.table import Machine, Row
from argred.tuning.workloads import Workload

H200 = Machine.typical_gpu("H200")
ROWS = "{[i,j]: 0<=i<n and 0<=j<m}"


def tuned(machine, **values):
    return replace(machine, rows=(*machine.rows, Row(*["any"] * 5, tuple(values.items()))))


def path_of(machine, dtype, shape, axis):
    (call,) = Workload("argmax", dtype, shape, axis).kernel_calls(machine)
    return call.recipe.path


@pytest.fixture
def paths(monkeypatch):
    """The paths that the array functions choose, which they then do for small arrays too."""
    chosen = []
    monkeypatch.setattr(gpu_paths, "_WORTH_A_KERNEL", 1)
    monkeypatch.setattr(
        reduce, "choose_gpu_path", lambda *a: chosen.append(gpu_paths.choose_gpu_path(*a)) or chosen[-1]
    )
    return chosen


@pytest.fixture
def small_gpu(queue):
    return posing_as(tuned(Machine.of(GPU), worker_bytes=32, split_bytes=0, short_row=1 << 20), queue)


def expected(a, function, ties, mask):
    """The values and the indices along the last axis, from a stable sort."""
    order = sorted_oracle(a, function, ties)
    counts = np.take_along_axis(mask & ((a == a) | (not function.startswith("nan"))), order, -1)
    index = np.take_along_axis(order, counts.argmax(-1)[..., None], -1)
    values, found = np.take_along_axis(a, index, -1)[..., 0], counts.any(-1)
    return np.where(found, values, nothing(a.dtype, function)), np.where(found, index[..., 0], -1)


def placed(queue, a, start):
    """*a* on the device, behind *start* other elements."""
    flat = cl_array.to_device(queue, np.concatenate([a.ravel()[:start], a.ravel()]))
    return flat[start:].reshape(a.shape)


# The shapes of a case share a kernel. Each is reduced along axis 1, and may be followed by its start in its buffer.
@pytest.mark.parametrize(
    ("name", "dtype", "function", "ties", "is_masked", "shapes"),
    [
        ("registers", "u1", "argmax", "first", False, [[(n, 3), n % 2] for n in (2, 255, 256, 257, 545)]),
        ("registers", "f2", "nanargmin", "last", True, [[(n, 16), 8] for n in (31, 64, 201)]),
        ("staged", "f4", "argminmax", "last", False, [[(59, 17)], [(64, 17), 1], [(301, 11)]]),
        ("staged", "f4", "argminmax", "last", False, [[(97, 31), 4], [(70, 23)], [(65, 23), 1]]),
        ("staged", "f2", "argmax", "first", False, [[(97, 48)], [(70, 56), 1]]),
        ("staged", "i1", "argmin", "first", False, [[(33, 80)], [(70, 96)], [(65, 128), 3]]),
        ("staged", "f2", "argmax", "first", True, [[(70, 20)], [(200, 36), 1], [(65, 60)]]),
        ("columns", "f2", "argmax", "first", False, [[(3, 20, 512)], [(9, 8, 40)], [(1, 4, 264)], [(1, 701, 16)]]),
        ("columns", "i1", "argminmax", "last", True, [[(1, 4, 13)], [(7, 68, 8), 1], [(1, 20, 23)], [(1, 64, 8), 1]]),
        ("columns", "f2", "argminmax", "first", False, [[(3, 131, 8)], [(2, 700, 16)], [(41, 100, 8)]]),
        ("columns", "u2", "argminmax", "last", False, [[(3, 131, 8)], [(2, 700, 16)]]),
        ("columns", "i2", "argmin", "last", False, [[(3, 131, 8)], [(2, 700, 16)], [(41, 100, 8)]]),
        ("shifted", "i1", "argminmax", "last", True, [[(2, 8, 131)], [(1, 700, 37)], [(1, 64, 32), 1], [(9, 16, 257)]]),
        ("shifted", "f2", "argmax", "first", False, [[(2, 4, 131)], [(1, 701, 37), 1], [(30, 8, 33)], [(1, 4, 257)]]),
        ("matrices", "f4", "argminmax", "last", False, [[(90, 8, 3)], [(301, 16, 4)], [(9, 16, 15), 1], [(2, 8, 2)]]),
        ("matrices", "u1", "argmax", "first", True, [[(700, 7, 3)], [(133, 7, 5)], [(40, 7, 7), 3]]),
        ("folded", "f4", "nanargmax", "first", False, [[(1, 3001, 3)], [(1, 2050, 17)], [(1, 403, 2)], [(2, 404, 3)]]),
        ("folded", "i2", "argmin", "last", False, [[(3, 400, 3)], [(2, 704, 12)]]),
    ],
)
def test_path_follows_the_rules(small_gpu, paths, name, dtype, function, ties, is_masked, shapes):
    for shape, *start in shapes:
        rows = (shape[0], *shape[2:], shape[1])
        a, mask = tricky(dtype, rows, nans=0.002), tricky(bool, rows, seed=1) | (not is_masked)
        x, where = (placed(small_gpu, np.moveaxis(array, -1, 1), sum(start)) for array in (a, mask))
        found = getattr(argred, function)(x, 1, ties=ties, return_value=True, where=where if is_masked else None)
        assert [path.name for path in set(paths)] == [name]
        for end, results in (
            zip(("argmin", "argmax"), found, strict=True) if "minmax" in function else [(function, found)]
        ):
            for actual, wanted in zip(results, expected(a, end, ties, mask), strict=True):
                assert_same(actual.get(), wanted)


@pytest.mark.parametrize(("dtype", "length", "views"), [("f4", 28, [(32, 4), (32, 1), (31, 0)]), ("u1", 29, [(40, 5)])])
def test_rows_with_gaps_are_gathered(small_gpu, paths, dtype, length, views):
    for pitch, first in views:
        a, view = tricky(dtype, (301, pitch)), np.s_[:, first : first + length]
        assert_same(argred.argmax(cl_array.to_device(small_gpu, a)[view], 1).get(), a[view].argmax(1))
    assert {path.name for path in paths} == {"gathered"}


def test_long_row_and_its_mask_may_differ_in_alignment(small_gpu):
    a, mask = tricky(np.float32, (5, 1001), nans=0.0005), tricky(bool, (1001,))
    found = argred.argmin(cl_array.to_device(small_gpu, a), 1, where=cl_array.to_device(small_gpu, mask))
    assert_same(found.get(), expected(a, "argmin", "first", np.broadcast_to(mask, a.shape))[1])


def test_vector_with_both_infinities_holds_no_nan(small_gpu):
    a = np.zeros((3, 1000), np.float32)
    a[:, 100:102], a[:, 500:504], a[1, 703], a[2, 5] = (np.inf, -np.inf), 3e38, np.nan, np.inf
    assert_same(argred.argmax(cl_array.to_device(small_gpu, a), 1).get(), np.array([100, 703, 5]))


def test_mask_for_all_rows_is_not_staged(small_gpu, paths):
    a, mask = tricky(np.int32, (150, 13)), np.arange(13) % 3 > 0
    found = argred.argmax(cl_array.to_device(small_gpu, a), 1, where=cl_array.to_device(small_gpu, mask))
    assert_same(found.get(), expected(a, "argmax", "first", np.broadcast_to(mask, a.shape))[1])
    assert [path.name for path in paths] == ["staged"]


def test_path_keeps_its_group_where_the_key_reads_another_type(queue, paths):
    machine = Machine.of(GPU)
    machine = replace(machine, rows=(*machine.rows, Row("any", "any", "any", "int16", "any", (("group_size", 16),))))
    x, y = (tricky(dtype, (17, 404)).T.copy() for dtype in (np.int32, np.int16))
    found = argred.argmin((x, y), 0, order=argred.Order("y", operands="x, y"), queue=posing_as(machine, queue))
    assert_same(found, y.argmin(0))
    assert [path.name for path in paths] == ["folded"]


def test_few_long_rows_take_larger_steps(queue, paths):
    a = tricky(np.int16, (2, 16_500))
    assert_same(argred.argmin(a, 1, queue=posing_as(Machine.of(GPU), queue)), a.argmin(1))
    assert paths == [gpu_paths.GpuPath("teams", 1, 8)]


def test_bytes_outlast_their_tickets(small_gpu, paths, monkeypatch):
    """A byte and its ticket share a register. A real array would need millions of steps to run out of them."""
    monkeypatch.setattr(gpu_lanes, "TICKET_BITS", 3)
    knl = argred.make_kernel(ROWS, "v[i], ix[i] = argmax(j, a[j,i], j)")
    knl = argred.parallelize(lp.add_dtypes(knl, {"a": np.uint8}), GPU, {"n": 4097, "m": 3})
    a = np.random.default_rng(0).integers(0, 256, (40, 300), np.uint8)
    assert_same(run(knl, small_gpu, a=a)["ix"], a.argmax(0))


def test_huge_array_of_shorts_has_parts_enough_for_its_tickets():
    """Else one work-item would go through the rest of each column."""
    schedule = gpu_columns.VectorColumns(H200.tuning("argmin", np.dtype("i2"), "strided"), 2, 2, width=8, loads=4)
    shape = NestShape(1, 64, 1, 1 << 27)
    depth = schedule.lay_out(shape, lambda _, value: value).depth
    assert schedule.grid(shape).capacity // 64 * depth << gpu_lanes.SHORT_TICKET_BITS - 1 >= shape.length


def test_buffer_may_start_anywhere(small_gpu, paths):
    """The host's memory can. The plan sees only the offset, so the kernel has to find that out."""
    memory = np.empty(4 * 2000 + 16, np.uint8)
    a = memory[-memory.ctypes.data % 16 + 4 :][: 4 * 3 * 404].view(np.float32).reshape(1, 404, 3)
    a[...] = tricky(np.float32, (3, 404), nans=0).T
    a[a != a] = 0
    buffer = cl.Buffer(small_gpu.context, cl.mem_flags.USE_HOST_PTR | cl.mem_flags.READ_ONLY, hostbuf=a)
    assert_same(argred.nanargmax(cl_array.Array(small_gpu, a.shape, a.dtype, data=buffer), 1).get(), a.argmax(1))
    assert paths.pop().width == 4


@pytest.mark.parametrize(
    ("schedule", "subscript", "other", "n", "m"),
    [
        ("RowsInRegisters", "i,j", "i,j", 1 << 16, 8),
        ("StagedRows", "i,j", "j", 1 << 16, 18),
        ("VectorColumns", "j,i", "i", 2048, 200),
        ("FoldedColumns", "j,i", "j,i", 17, 1 << 15),
    ],
)
def test_users_kernel_is_right_whatever_the_hints_say(queue, monkeypatch, schedule, subscript, other, n, m):
    chosen = []
    monkeypatch.setattr(single, "gpu_schedule", lambda *a: chosen.append(gpu_paths.gpu_schedule(*a)) or chosen[-1])
    knl = argred.make_kernel(ROWS, f"v[i], ix[i] = argmin(j, abs(a[{subscript}] - b[{other}]), j)")
    knl = argred.parallelize(lp.add_dtypes(knl, {"a,b": np.float32}), GPU, {"n": n, "m": m})
    assert type(chosen[-1]).__name__ == schedule
    axis, rng = subscript.index("j") // 2, np.random.default_rng(0)
    for rows, length in [(n + 300 * axis, m), (n, 3), (5, m + 1), (3, 2000), (1, 1), (4, 0)]:
        a, b = rng.integers(0, 50, (2, rows, length) if axis else (2, length, rows)).astype(np.float32)
        b = b if other == subscript else rng.integers(0, 50, a.shape[1]).astype(np.float32)
        assert_same(run(knl, queue, a=a, b=b)["ix"], abs(a - b).argmin(axis) if length else np.full(rows, -1))


def test_shifted_columns_are_right_whatever_the_hints_say(queue):
    knl = lp.add_dtypes(argred.make_kernel(ROWS, "v[i], ix[i] = argmax(j, a[j,i], j)"), {"a": np.uint8})
    knl = argred.parallelize(knl, GPU, {"n": 4097, "m": 300})
    assert "argred_fetch_around" in argred.generate_code(knl)
    for shape in [(300, 4097), (1, 50), (2, 33), (900, 3), (5, 1), (0, 40)]:
        a = tricky(np.uint8, shape)
        assert_same(run(knl, queue, a=a)["ix"], a.argmax(0) if len(a) else np.full(shape[1], -1))


def test_staged_matrices_are_right_whatever_the_hints_say(queue):
    knl = argred.make_kernel("{[h,i,j]: 0<=h<k and 0<=i<n and 0<=j<m}", "v[h,i], ix[h,i] = argmin(j, a[h,j,i], j)")
    knl = argred.parallelize(lp.add_dtypes(knl, {"a": np.float32}), GPU, {"k": 1 << 16, "m": 16, "n": 3})
    assert "a_staged" in argred.generate_code(knl)
    for shape in [(99, 16, 3), (50, 9, 4), (7, 9, 3), (9, 2, 2), (3, 400, 4), (2, 8, 40_000), (2, 0, 3)]:
        a = tricky(np.float32, shape)
        assert_same(run(knl, queue, a=a)["ix"], a.argmin(1) if a.size else np.full((2, 3), -1))


def test_staged_rows_may_be_far_shorter_than_their_hint(queue):
    """A tile must not then hold more rows than its small divisions can tell apart."""
    knl = argred.make_kernel("{[h,i,j]: 0<=h<k and 0<=i<n and 0<=j<m}", "v[h,i], ix[h,i] = argmin(j, a[h,i,j], i + j)")
    hints = {"k": 99, "n": 999, "m": 19}
    knl = argred.parallelize(lp.add_dtypes(knl, {"a": np.uint8}), tuned(H200, tile_rows=256), hints)
    assert_same(run(knl, queue, a=np.zeros((4, 24573, 1), np.uint8))["ix"], np.tile(np.arange(24573), (4, 1)))


def scheduled_source(machine, sizes):
    knl = argred.make_kernel(ROWS, "v[i], ix[i] = argmin(j, a[i,j], j)")
    return argred.generate_code(argred.parallelize(lp.add_dtypes(knl, {"a": np.float32}), machine, sizes))


def test_many_rows_of_unknown_length_take_one_launch():
    assert scheduled_source(H200, {"n": 100_000}).count("__kernel") == 1


@pytest.mark.parametrize("spare", [0, 1024])
def test_path_leaves_some_local_memory_to_the_driver(spare):
    source = scheduled_source(replace(H200, local_bytes=(16 << 10) + spare), {"m": 17})
    assert ("a_staged[4096]" in source) == bool(spare)


def test_group_shrinks_until_its_keys_fit_into_local_memory(queue, monkeypatch):
    chosen = []
    monkeypatch.setattr(single, "gpu_schedule", lambda *a: chosen.append(gpu_paths.gpu_schedule(*a)) or chosen[-1])
    monkeypatch.setattr(lp, "CACHING_ENABLED", False)
    keys = np.random.default_rng(0).integers(0, 3, (7, 300, 50))
    names = [f"x{k}" for k in range(len(keys))]
    order, small = argred.Order(names, operands=", ".join(names)), replace(H200, local_bytes=16 << 10)
    found = argred.argmin(tuple(keys), 0, order=order, queue=posing_as(small, queue))
    assert_same(found, np.lexsort(keys[::-1], 0)[0])
    assert [schedule.tuning.group_size for schedule in chosen] == [128]  # of 65 bytes each


@pytest.mark.parametrize("local_bytes", [8 << 10, 32 << 10])
def test_payloads_of_a_distance_fit_into_local_memory(local_bytes):
    targets, payloads = (", ".join(form.format(k) for k in range(5)) for form in ("u{}[i]", "e[j,{}]"))
    text = f"v[i], ix[i], {targets} = reduce(argmin, j, sum(k, (x[i,k] - c[j,k])**2), j, {payloads})"
    t_unit = argred.make_kernel("{[i,j,k]: 0<=i<n and 0<=j<m and 0<=k<d}", text)
    t_unit = lp.add_dtypes(t_unit, {"x,c": np.float32, "e": np.complex128})
    machine = replace(Machine.typical_gpu("small"), local_bytes=local_bytes)
    scheduled = argred.parallelize(t_unit, machine, {"m": 4096, "d": 128})
    arrays, launches = (
        scheduled.default_entrypoint.temporary_variables,
        argred.generate_code(scheduled).split("__kernel"),
    )
    most = max(sum(arrays[name].nbytes for name in re.findall(r"__local \w+ (\w+)\[", text)) for text in launches)
    assert "c_blocks" in arrays
    assert 0 < most < local_bytes


@pytest.mark.parametrize(
    ("dtype", "shape", "axis", "name"),
    [
        ("uint8", (2**27, 3), 1, "registers"),
        ("float32", (2**24, 16), 1, "registers"),
        ("float32", (2**24, 17), 1, "staged"),
        ("float64", (2**20, 64), 1, "staged"),
        ("bfloat16", (32, 21, 512, 512), 1, "columns"),
        ("float16", (32, 21, 513, 513), 1, "shifted"),
        ("int8", (16384, 16384), 0, "columns"),
        ("float32", (16384, 16384), 0, "columns"),
        ("float32", (2**24, 17), 0, "folded"),
        ("float32", (2**20, 17, 3), 1, "matrices"),
        ("float32", (2**28,), 0, "teams"),
        ("float16", (64, 151_936), 1, "teams"),
    ],
)
def test_table_switches_a_path_off(dtype, shape, axis, name):
    assert path_of(H200, dtype, shape, axis).name == name
    assert path_of(tuned(H200, short_row=0), dtype, shape, axis) is None


@pytest.mark.parametrize(("shape", "axis"), [((2048, 131072), 1), ((2**20, 257), 1), ((1000, 3), 1), ((1000, 30), 0)])
def test_teams_keep_many_long_rows_and_small_arrays(shape, axis):
    assert path_of(H200, "float32", shape, axis) is None


@pytest.mark.parametrize(
    ("shape", "axis"), [((2**28,), 0), ((95, 1_400_000), 1), ((300, 151_936), 1), ((2**14,) * 2, 0)]
)
def test_few_rows_give_each_compute_unit_a_group(shape, axis):
    (call,) = Workload("argmax", "float32", shape, axis).kernel_calls(H200)
    (grid,), values = linearized(call.recipe, H200)[1], call.scalars
    grid.add_to(values)
    assert values["parts"] > 1
    assert values["groups"] >= H200.units


def test_lengths_share_few_kernels():
    assert len({path_of(H200, "float32", (2**20, length), 1) for length in range(2, 300)}) <= 24
