"""A cache only saves time: a damaged one does no harm, and none keeps memory without bound."""

import gc
import sqlite3
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from functools import partial

import loopy as lp
import numpy as np
import pyopencl as cl
import pytest
from pyopencl.array import to_device
from pytools.persistent_dict import PersistentDict
from support import assert_same

import argred
from argred.backends.c.processor import host_processor
from argred.backends.opencl import queues
from argred.runtime import programs
from argred.schedules.table import Machine
from argred.tuning.workloads import Workload

A = np.random.default_rng(0).permutation(70_000).astype(np.float32).reshape(2, -1)
SOURCE = np.random.default_rng(0).bytes(2000)


def flipped(entry):
    return entry[:1000] + bytes([entry[1000] ^ 1]) + entry[1001:]


@pytest.fixture
def database(tmp_path, monkeypatch):
    """A cache with one entry."""
    monkeypatch.setattr(lp, "CACHING_ENABLED", True)
    monkeypatch.setattr(programs, "PersistentDict", partial(PersistentDict, container_dir=str(tmp_path)))
    programs._from_disk("key", lambda: SOURCE)
    assert programs._from_disk("key", pytest.fail) == SOURCE
    (path,) = tmp_path.iterdir()
    return path


@pytest.mark.parametrize("damage", [lambda entry: entry[:500], lambda _: b"", lambda _: "text", flipped])
def test_damaged_entry_is_replaced(database, damage):
    with closing(sqlite3.connect(database, isolation_level=None)) as connection:
        ((entry,),) = connection.execute("SELECT key_value FROM dict")
        connection.execute("UPDATE dict SET key_value = ?", [damage(entry)])
    assert programs._from_disk("key", lambda: SOURCE) == SOURCE
    assert programs._from_disk("key", pytest.fail) == SOURCE


@pytest.mark.parametrize("damage", ["cut_off", "foreign", "read_only", "folder"])
def test_unusable_database_is_passed_over(database, damage):
    data = database.read_bytes()
    if damage == "folder":
        database.unlink()
        database.mkdir()
    else:  # SQLite does not write to a file whose byte 18 names a later format, not even for root
        contents = {"cut_off": data[:5000], "foreign": SOURCE, "read_only": data[:18] + b"\x09" + data[19:]}
        database.write_bytes(contents[damage])
    assert programs._from_disk("key", lambda: SOURCE) == SOURCE
    assert programs._from_disk("another", lambda: b"new") == b"new"


@pytest.mark.parametrize(
    "workload",
    [
        Workload("argmin", "float32", (1 << 24,)),
        Workload("argmax", "int16", (1 << 20, 5), 0),
        Workload("argmax", "float64", (1 << 12, 1 << 10), 0),
        Workload("argmin", "uint8", (1 << 22, 3), 1),
        Workload("cummin", "float32", (8, 4096), 1),
    ],
    ids=str,
)
def test_one_program_serves_any_number_of_cores(workload):
    def launches(program, call):
        values = dict(call.scalars)
        for grid in program.grids:
            grid.add_to(values)
        return program.code.text, values, program.groups(values)

    codes = []
    for units in (1, 24):
        machine = replace(Machine.of(host_processor()), units=units)
        call = workload.kernel_calls(machine)[0]
        shared = programs._program(call.recipe, machine)
        assert launches(shared, call) == launches(programs._generate(call.recipe, machine), call)
        codes.append(shared.code)
    assert codes[0] is codes[1]


def top(a, queue):
    index = argred.topk(a, 5000, ties="last", queue=queue)[1]
    assert_same(index if a is A else index.get(), np.argsort(-A)[:, :5000])


def kept_bytes(queue):
    return sum(buffer.size for _, buffers in queues.state_of(queue).scratch.values() for buffer in buffers)


def test_dropped_queue_takes_its_memory_with_it(queue):
    class Queue(cl.CommandQueue):
        """Takes weak references."""

    own = Queue(queue.context)
    for a in (A, to_device(own, A)):
        top(a, own)
        argred.argmin(a, queue=own)
        argred.preshuffle(a.reshape(-1, 2), queue=own)
    own.finish()
    assert kept_bytes(own) > A.nbytes // 4
    alive = [weakref.ref(own), weakref.ref(queues.state_of(own))]
    del own, a
    gc.collect()
    assert [reference() for reference in alive] == [None, None]


def test_dropped_contexts_take_their_kernels_with_them(queue):
    builds = []
    for _ in range(5):
        context = cl.Context([queue.device])
        own = cl.CommandQueue(context)
        assert argred.argmin(A[0], queue=own) == A[0].argmin()
        builds.append(weakref.ref(queues.state_of(own).builds))
    gc.collect()
    assert [reference() is None for reference in builds] == [True, True, True, False, False]


def test_scratch_of_all_queues_shares_one_limit(queue, monkeypatch):
    first, *others = [cl.CommandQueue(queue.context) for _ in range(6)]
    top(A, first)
    monkeypatch.setattr(queues, "KEPT_BYTES", 2 * kept_bytes(first))
    for own in others:
        top(A, own)
    assert [kept_bytes(own) > 0 for own in (first, *others)] == [False] * 4 + [True] * 2


def test_threads_on_one_queue_do_not_share_scratch(queue):
    """Each call takes several launches, between which another thread's may come."""
    arrays = [np.random.default_rng(seed).permuted(A, axis=1) for seed in range(24)]
    with ThreadPoolExecutor(4) as threads:
        found = list(threads.map(lambda a: argred.topk(a, 5000, ties="last", queue=queue)[1], arrays))
    for a, index in zip(arrays, found, strict=True):
        assert_same(index, np.argsort(-a)[:, :5000])
