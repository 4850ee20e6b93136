"""The ways in which a GPU finds the best k, each on both sides of its limits, against a stable sort."""

from dataclasses import replace

import numpy as np
import pytest
from support import GPU, assert_same, posing_as, sorted_oracle, tricky

import argred
from argred.runtime.plans import Planner
from argred.schedules.table import Machine, Row
from argred.tuning.workloads import Workload

H200 = Machine.typical_gpu("H200")


def tuned(machine, **values):
    return replace(machine, rows=(*machine.rows, Row("any", "any", "topk", "any", "any", tuple(values.items()))))


#: Its local memory holds 128 scores of 8 bytes, so short rows fill it. It keeps the teams for rows up to 256.
CRAMPED = tuned(replace(Machine.of(GPU), local_bytes=2800), group_size=16, split_bytes=1 << 16)


def kernels_for(machine, dtype, shape, k):
    return [type(call.recipe).__name__ for call in Workload("topk", dtype, shape, 1, k).kernel_calls(machine)]


@pytest.fixture
def kernels(monkeypatch):
    """The names of the kernels that are planned."""
    names, call = [], Planner.call
    monkeypatch.setattr(Planner, "call", lambda *args: names.append(type(args[1]).__name__) or call(*args))
    return names


def hard_rows(dtype, length):
    """Random, in order, constant, rich in ties, and with the best in few slots and few classes."""
    rng, j = np.random.default_rng(length), np.arange(length)
    noise = rng.integers(-999, 999, length)
    rows = [noise, j // 3, -j // 3, 0 * j, noise % 3, *(noise + 9999 * (j % n < n // 8) for n in (8, 17, 128))]
    return np.r_[np.array(rows).astype(dtype), tricky(dtype, (5, length), length)]


def check(queue, a, k, function="argmax", ties="first"):
    values, indices = argred.topk(a, k, largest=function == "argmax", ties=ties, queue=queue)
    assert_same(indices, sorted_oracle(a, function, ties)[:, :k])
    assert_same(values, np.take_along_axis(a, indices, 1))


@pytest.mark.parametrize(
    ("dtype", "shape", "k", "expected"),
    [
        *(("float32", (n, m), k, "CountPlaces") for n in (64, 2**18) for m, k in [(17, 2), (160, 6), (256, 8)]),
        ("float32", (64, 8), 2, "CountPlaces"),
        ("float32", (2**18, 8), 2, "PickInTurn"),
        ("float64", (64, 1024), 32, "CountPlaces"),
        ("float32", (64, 1025), 8, "Sieve"),
        ("bfloat16", (64, 8192), 100, "Sieve"),
        ("bfloat16", (4096, 8192), 100, "Reduce Sieve"),
        ("float16", (1, 151_936), 50, "Reduce Sieve"),
        ("float32", (64, 163_840), 2048, "Reduce Sieve"),
        ("float32", (64, 131_072), 4096, "Sieve Sieve"),
        ("float32", (1, 2**28), 8, "Reduce Sieve"),
        ("float32", (64, 256), 256, "Sort"),
    ],
    ids=str,
)
def test_common_shapes_take_one_or_two_kernels(dtype, shape, k, expected):
    assert kernels_for(H200, dtype, shape, k) == expected.split()


def test_one_huge_row_is_not_left_to_one_group():
    assert "Sieve" not in kernels_for(H200, "float32", (1, 2**28), 1000)
    assert "Sieve" not in kernels_for(H200, "float32", (1, 50_000), 5000)


def test_table_switches_each_way_off(queue, kernels):
    assert kernels_for(tuned(H200, short_row=0), "float32", (64, 1024), 8) == ["Sieve"]
    assert kernels_for(tuned(H200, max_team=32), "float32", (64, 1024), 8) == ["Sieve"]
    assert kernels_for(tuned(H200, split_bytes=0), "float32", (64, 4096), 8) == ["Reduce", "Sieve"]
    merging = posing_as(tuned(Machine.of(GPU), short_row=0, group_bytes=1), queue)
    kernels.clear()
    for length, k in [(64, 4), (1000, 8), (9001, 33)]:
        check(merging, hard_rows("f4", length), k)
    assert {"Reduce", "Sort", "MergeRuns"} <= set(kernels) and not {"CountPlaces", "Sieve"} & set(kernels)


@pytest.mark.parametrize(("dtype", "function", "ties"), [("f4", "argmax", "first"), ("f2", "argmin", "last")])
def test_teams_of_every_size(gpu_queue, kernels, dtype, function, ties):
    cases = [(n, k) for n in (4, 5, 8, 9, 31, 33, 64, 65, 128, 160, 257, 511, 512) for k in (1, 2, 3, 5, 9, 10, 17)]
    cases = [(length, k) for length, k in cases if length >= 4 * k]
    for length, k in cases:
        check(gpu_queue, hard_rows(dtype, length), k, function, ties)
    assert kernels.count("CountPlaces") == len(cases)


def test_list_of_a_team_has_room_for_all_elements_of_its_best_workers(gpu_queue):
    for team, k in [(8, 5), (16, 9), (32, 17)]:
        j = np.arange(16 * team)
        worker = j % team ^ j // team % 4
        check(gpu_queue, np.tile(np.float32((worker < k - 1) * 999 + j), (9, 1)), k)


def test_few_short_rows_of_any_length_share_one_kernel():
    workloads = (Workload("topk", "float32", (64, length), 1, 2) for length in (8, 50, 100, 1000))
    assert len({call.recipe for workload in workloads for call in workload.kernel_calls(H200)}) == 1


def test_teams_leave_the_driver_some_local_memory():
    """In groups of 1,024, the scores of int8 would take all of its 48 KiB."""
    machine = tuned(H200, group_size=1024)
    assert kernels_for(machine, "int8", (64, 256), 8) == ["Sieve"]
    assert kernels_for(machine, "int8", (64, 128), 8) == ["CountPlaces"]


@pytest.mark.parametrize(("length", "k"), [(17, 1), (65, 5), (256, 8)])
def test_many_rows_get_a_kernel_for_their_team(gpu_queue, length, k):
    rows = 20_000 // length
    (call,) = Workload("topk", "float32", (rows, length), 1, k).kernel_calls(Machine.of(GPU))
    assert call.recipe.team_bits is not None
    check(gpu_queue, np.resize(hard_rows("f4", length), (rows, length)), k)


@pytest.mark.parametrize(("dtype", "function", "ties"), [("f4", "argmax", "first"), ("i8", "argmin", "last")])
def test_sieve_goes_on_when_local_memory_is_full(queue, kernels, dtype, function, ties):
    queue, cases = posing_as(CRAMPED, queue), [(n, k) for n in (385, 1024, 2049, 9001) for k in (1, 7, 32, 33, 96)]
    for length, k in cases:
        check(queue, hard_rows(dtype, length), k, function, ties)
    assert kernels.count("Sieve") == len(cases) and "Reduce" in kernels


def test_tiny_rows_get_a_work_item_each(queue, kernels):
    gpu_queue = posing_as(Machine.of(GPU), queue)  # for a real one, these rows would be too few
    a = np.resize(hard_rows("f4", 7), (3001, 7))
    for k in (1, 2, 7):
        check(gpu_queue, a, k, "argmin", "last")
    _, indices = argred.topk(a, 7, skipna=True, allow_empty=True, queue=gpu_queue)
    expected = np.argsort(-a, kind="stable")  # NumPy sorts NaN last
    assert_same(indices, np.where(np.isnan(np.take_along_axis(a, expected, 1)), -1, expected))
    assert kernels.count("PickInTurn") == 4


def test_classes_are_runs_where_those_are_read_in_vectors(queue):
    """The rows of 9001 are out of step with the vectors, and those down columns have no runs."""
    queue = posing_as(CRAMPED, queue)
    for length, k, step in [(9004, 33, 16), (8192, 7, 32), (9001, 33, 1)]:
        assert Workload("topk", "float32", (13, length), 1, k).kernel_calls(CRAMPED)[-1].scalars["class_step"] == step
        check(queue, hard_rows("f4", length), k)
    check(queue, np.asfortranarray(hard_rows("f4", 2049)), 33)


def test_sieve_takes_a_large_k_in_several_launches(queue, kernels):
    """Each goes on behind the last result, which may be among equals, or none."""
    queue, a = posing_as(CRAMPED, queue), hard_rows("f4", 1500)
    a[0, 100:] = np.nan
    expected = np.argsort(-a, kind="stable")[:, :301]
    _, indices = argred.topk(a, 301, skipna=True, allow_empty=True, queue=queue)
    assert_same(indices, np.where(np.isnan(np.take_along_axis(a, expected, 1)), -1, expected))
    assert kernels.count("Sieve") == 5


def test_sieve_with_all_of_its_buckets(queue):
    queue = posing_as(H200, queue)
    for k in (65, 700, 3072):
        check(queue, hard_rows("f4", 12_301), k)


@pytest.mark.parametrize(("length", "k"), [(200, 8), (70_001, 40)])
def test_hidden_element_loses_to_the_worst_value(queue, length, k):
    rng = np.random.default_rng(0)
    a = np.full((4, length), np.iinfo("i2").min, "i2")
    shown = rng.random(a.shape).argsort(1) < np.c_[[k - 1, k, 3 * k, length]]
    expected = np.argsort(~shown, kind="stable")[:, :k]
    _, indices = argred.topk(np.ma.array(a, mask=~shown), k, allow_empty=True, queue=posing_as(CRAMPED, queue))
    assert_same(indices, np.where(np.take_along_axis(shown, expected, 1), expected, -1))


def test_rows_with_few_candidates_end_in_none(queue, kernels):
    queue, rng = posing_as(CRAMPED, queue), np.random.default_rng(0)
    for length, k in [(200, 8), (1000, 40), (9001, 40)]:
        a = np.full((6, length), np.nan, "f4")
        for row, count in zip(a, (0, 1, k - 1, k, k + 1, length // 2), strict=True):
            row[rng.choice(length, count, replace=False)] = rng.choice([-np.inf, 0, 1], count)
        values, indices = argred.topk(a, k, skipna=True, allow_empty=True, queue=queue)
        expected = np.argsort(-a, kind="stable")[:, :k]  # NumPy sorts NaN last
        picked = np.take_along_axis(a, expected, 1)
        assert_same(indices, np.where(picked == picked, expected, -1))
        assert_same(values, np.where(picked == picked, picked, -np.inf))
    assert [name for name in kernels if name != "_Probe"] == ["CountPlaces", "Sieve", "Reduce", "Sieve"]


@pytest.mark.parametrize("function", ["argmin", "argmax"])
def test_ranks_tell_all_float16_apart(gpu_queue, function):
    every = np.arange(2**16, dtype=np.uint16).view("f2")
    neighbours = np.stack([np.roll(every, shift) for shift in (0, 1, 2**15, 2**15 - 1)], 1).repeat(2, 1)
    check(gpu_queue, neighbours, 2, function, "last" if function == "argmin" else "first")
