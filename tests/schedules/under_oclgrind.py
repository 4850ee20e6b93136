"""The programs that test_oclgrind.py runs. Each checks its own results, then prints "done"."""

import sys
from dataclasses import replace

import loopy as lp
import numpy as np
import pyopencl as cl
from pyopencl.array import to_device
from ranks import group_oracle, series, window_oracle
from schedules import users_kernels
from schedules.drawn_kernels import Drawn
from support import (
    CPU,
    GPU,
    assert_same,
    in_work_group,
    oracle,
    run,
    running_oracle,
    segment_oracle,
    sorted_oracle,
    tricky,
)

import argred
from argred.backends.opencl.queues import state_of
from argred.operations import searches
from argred.schedules import gpu_paths as paths
from argred.schedules.table import Machine, Row

(platform,) = [p for p in cl.get_platforms() if p.name == "Oclgrind"]
queue = cl.CommandQueue(cl.Context(platform.get_devices()))


def arrays(device):
    """The simulator is slow, so the thresholds are lowered until small arrays take every path."""
    small = {"group_bytes": 256, "worker_bytes": 64, "split_bytes": 0, "wave_per_unit": 4, "groups_per_unit": 4}
    machine = Machine.of(device)
    state_of(queue).machine = replace(machine, rows=(*machine.rows, Row(*["any"] * 5, tuple(small.items()))))
    for shape in [(1, 3001), (3, 517), (70, 37), (300, 3), (17, 64)]:
        # With NaN in vectors of floats, Oclgrind's results differ from those of real devices.
        a, mask = tricky(np.float32 if device is GPU else np.int32, shape), tricky(bool, shape)
        assert_same(argred.argmin(to_device(queue, a), 1).get(), oracle(a)[1])
        assert_same(argred.argmin(to_device(queue, a.T.copy()), 0).get(), oracle(a)[1])
        if device is GPU:
            result = argred.nanargmax(to_device(queue, a), 1, where=to_device(queue, mask), ties="last")
            assert_same(result.get(), oracle(a, "nanargmax", "last", mask)[1])
    rng = np.random.default_rng(0)
    for n, m, d in [(1, 700, 3), (37, 21, 3), (131, 40, 19)]:
        x, c = (rng.integers(0, 4, (size, d)).astype(np.float32) for size in (n, m))
        assert_same(argred.nearest(to_device(queue, x), c).get(), ((x[:, None] - c) ** 2).sum(-1).argmin(1))


def gpu_paths():
    """Short rows and columns. Each array ends with its buffer, and most end inside of a tile and of a vector."""
    machine, paths._WORTH_A_KERNEL = Machine.of(GPU), 1
    small = Row(*["any"] * 5, (("worker_bytes", 32), ("split_bytes", 0)))
    state_of(queue).machine = replace(machine, rows=(*machine.rows, small))
    for dtype, shapes in [
        (np.float32, [(135, 4), (71, 17), (45, 24), (3, 4, 44), (1, 803, 3), (45, 8, 3)]),
        (np.uint8, [(301, 3), (230, 19), (1, 300, 13), (2, 5, 35), (1, 9, 257), (5, 520, 8)]),
    ]:
        for shape in shapes:
            a = tricky(dtype, shape)
            assert_same(argred.argmin(to_device(queue, a), 1).get(), a.argmin(1))
    a = tricky(np.float32, (71, 20))
    assert_same(argred.argmin(to_device(queue, a)[:, 3:], 1).get(), a[:, 3:].argmin(1))


def neighbours(device):
    """Equal centres send some points through every sweep. The simulator is slow, so a filter is used for any size."""
    state_of(queue).machine, searches._SMALL_SEARCH = Machine.of(device), 0
    rng = np.random.default_rng(0)
    for n, m, d, k in [(35, 75, 19, 2), *([(3, 530, 33, 2)] if device is CPU else [(33, 1100, 1, 1), (2, 330, 9, 3)])]:
        x, c = (rng.integers(0, 4, (size, d)).astype(np.float32) for size in (n, m))
        x[1], c[3:40:2] = 1, np.eye(19, d) + 1
        squares = ((x[:, None] - c) ** 2).sum(-1) + np.diag([1e9] * m)[:n]
        found = argred.nearest(to_device(queue, x), to_device(queue, c), k, exclude_self=True).get()
        assert_same(found.reshape(n, k), sorted_oracle(squares)[:, :k])


def family(device):
    small = {"group_bytes": 256, "groups_per_unit": 2, "wave_per_unit": 4, "unroll": 3}
    machine = Machine.of(device)
    state_of(queue).machine = replace(machine, rows=(*machine.rows, Row(*["any"] * 5, tuple(small.items()))))
    for shape in [*[(19, 70)] * (device is not GPU), (1, 1301), (7, 19)]:
        a = tricky(np.float32 if device is GPU else np.int32, shape) + np.arange(shape[1], dtype=np.int8) % 5
        on_device = to_device(queue, a)
        for k in (3, shape[1]):
            assert_same(argred.topk(on_device, k)[1].get(), sorted_oracle(a, "argmax")[:, :k])
        assert_same(argred.cummin(on_device)[1].get(), running_oracle(a))
        assert_same(
            argred.cummin(to_device(queue, np.tile(a.T, 2).copy()), 0)[1].get().T, running_oracle(np.tile(a, (2, 1)))
        )
    row = to_device(queue, np.tile(a.ravel(), 12))
    offsets = np.r_[2, 2, 5, 20:420:17, 1400, 1400, 1590]
    assert_same(argred.segment_argmin(row, offsets).get(), segment_oracle(row.get(), offsets))
    for wrong in (offsets[::-1].copy(), offsets * 2, offsets - 3, offsets * 2**40 * (-1) ** offsets):
        assert (argred.segment_argmin(row, to_device(queue, wrong)).get() == -1).all()


def best_few():
    """Teams for few and many rows, and a sieve with and without leaders, whose local memory the last row fills."""
    small = {"group_size": 8, "unroll": 2, "split_bytes": 4096, "worker_bytes": 1}
    machine = replace(Machine.of(GPU), local_bytes=1000)
    state_of(queue).machine = replace(machine, rows=(*machine.rows, Row(*["any"] * 5, tuple(small.items()))))
    for rows, length, k in [(3, 100, 3), (3, 9, 2), (31, 19, 2), (3, 301, 5), (3, 301, 40), (3, 1101, 40)]:
        a = tricky(np.float32, (rows, length))
        a[-1] = np.arange(length) + 9999 * (np.arange(length) % 64 < 16)
        assert_same(argred.topk(to_device(queue, a), k)[1].get(), sorted_oracle(a, "argmax")[:, :k])


def three_operations(device):
    """argminmax, the groups and the windows."""
    small = {"group_bytes": 256, "wave_per_unit": 2, "unroll": 4, "worker_bytes": 64, "split_bytes": 0}
    machine = Machine.of(device)
    state_of(queue).machine = replace(machine, rows=(*machine.rows, Row(*["any"] * 5, tuple(small.items()))))
    a = series(np.float32 if device is GPU else np.int32, (3, 333), 1)
    x, flat = to_device(queue, a), to_device(queue, a.ravel())
    assert_same([end.get() for end in argred.argminmax(x, 1)], (a.argmin(1), a.argmax(1)))
    for window in (2, 17, 333, 295):
        assert_same(argred.rolling_argmin(x, window).get(), window_oracle(a, window))
    for window in (19, 131):
        assert_same(argred.rolling_argmin(to_device(queue, a.T.copy()), window, 0).get().T, window_oracle(a, window))
    wild = np.random.default_rng(0).choice([-(2**63), -1, 0, 0, 0, 1, 4, 5, 6, 2**32, 2**63 - 1], a.size)
    for n_groups, ids in [(5, wild), (5000, np.arange(a.size) // 5)]:
        found = argred.group_argmin(flat, to_device(queue, ids), n_groups)
        assert_same(found.get(), group_oracle(a.ravel(), ids, n_groups))


def general(*runs):
    """Each run is a case, a device, the sizes to run it at, and perhaps other hints."""
    for case, device, sizes, *hints in runs:
        case = replace(case, hints=dict(zip(case.hints, hints[0], strict=True))) if hints else case
        # With NaN in vectors of floats, Oclgrind's results differ from those of real devices.
        (replace(case, with_nan=()) if device is CPU else case).check(queue, device, sizes)


MEASURED = users_kernels.MEASURED
#: Its groups hold several teams, and its teams fold in several rounds. It has few units, so that the grids are small.
WIDE_GPU = replace(Machine.typical_gpu("H200"), units=1, max_group_size=128)


def teams():
    general(
        (MEASURED["row_summary"], WIDE_GPU, [(1, 1301), (3, 37)], (2, 4096)),
        (MEASURED["softmax"], WIDE_GPU, [(1, 1), (7, 131)], (64, 1024)),
        (MEASURED["chebyshev"], WIDE_GPU, [(37, 35, 3)], (64, 1024, 4)),
        (users_kernels.SHIFT_IN_PLACE, WIDE_GPU, [(1, 5), (7, 131), (2, 0)], (64, 128)),
        (MEASURED["dijkstra"], WIDE_GPU, [(19,)]),
    )


def launches():
    general(
        (MEASURED["farthest_point"], WIDE_GPU, [(0,), (1301,)]),
        (users_kernels.HISTOGRAM, WIDE_GPU, [(0, 3), (517, 5)]),
        (MEASURED["viterbi"], WIDE_GPU, [(1, 5), (3, 37)]),
    )


def lanes():
    general(
        (MEASURED["min_plus"], CPU, [(5, 67, 3)]),
        (MEASURED["column_summary"], CPU, [(1, 1), (131, 5)]),
        (users_kernels.HISTOGRAM, CPU, [(517, 5)]),
    )


def short_rows():
    """The last rows of a buffer leave no room for a whole load. Some sizes leave just enough, or one element less."""
    case = users_kernels.SHORT_ROWS
    general(
        (case, CPU, [(1, 5), (3, 12), (16, 15), (17, 5), (17, 7), (17, 8), (18, 5), (35, 12), (16, 21), (33, 1)]),
        (case, CPU, [(1, 1), (1, 15), (2, 8), (3, 5), (4, 4), (9, 12), (2, 17)], (2**16, 128)),  # lanes within a row
    )


def small_teams():
    case = replace(users_kernels.SHORT_ROWS, hints={"n": 2**16, "m": 64})
    assert "teams of 8" in str(case.nest_of(WIDE_GPU, "pick"))
    general(
        (case, WIDE_GPU, [(1, 1), (3, 12), (67, 37)]),
        (users_kernels.MANY_FIELDS, replace(WIDE_GPU, local_bytes=8 << 10), [(1, 1), (2, 301)]),
    )


def pivots():
    general(
        (users_kernels.FLOYD_WARSHALL_IN_PLACE, WIDE_GPU, [(1,), (5,)]),
        (users_kernels.TEXTBOOK_DIJKSTRA, WIDE_GPU, [(11,)]),
    )


def drawn():
    for theme, seed in [("dependent", 1), ("private_array", 1), ("steps", 2)]:  # whose hints call for teams
        kernel = Drawn(theme, seed)
        kernel.cases = kernel.cases[:3]
        kernel.check(queue, "gpu")


def by_hand():
    knl = argred.make_kernel("{[i,j]: 0<=i<n and 0<=j<m}", "v[i], ix[i] = argmin(j, a[i,j], j)", outline=False)
    a = tricky(np.float32, (5, 37))
    assert_same(run(lp.tag_inames(in_work_group(knl, size=8), {"i": "g.0"}), queue, a=a)["ix"], oracle(a)[1])


def faulty(text):
    arguments = [lp.GlobalArg("a", shape=None), lp.TemporaryVariable("t", np.int32, 8, lp.AddressSpace.LOCAL), ...]
    knl = lp.make_kernel("{[l]: 0<=l<8}", text, arguments, lang_version=(2018, 2))
    run(lp.tag_inames(knl, {"l": "l.0"}), queue, a=np.arange(8, dtype=np.int32))


{
    "gpu": lambda: arrays(GPU),
    "cpu": lambda: arrays(CPU),
    "gpu_paths": gpu_paths,
    "gpu_family": lambda: family(GPU),
    "cpu_family": lambda: family(CPU),
    "best_few": best_few,
    "gpu_three": lambda: three_operations(GPU),
    "cpu_three": lambda: three_operations(CPU),
    "gpu_neighbours": lambda: neighbours(GPU),
    "cpu_neighbours": lambda: neighbours(CPU),
    "teams": teams,
    "launches": launches,
    "lanes": lanes,
    "short_rows": short_rows,
    "small_teams": small_teams,
    "pivots": pivots,
    "drawn": drawn,
    "by_hand": by_hand,
    "race": lambda: faulty("t[l] = a[l] {id=put}\n out[l] = t[7-l] {dep=put, nosync=put}"),
    "overrun": lambda: faulty("t[l] = a[l+1] {id=put}\n out[l] = t[7-l] {dep=put}"),
}[sys.argv[1]]()
print("done")
