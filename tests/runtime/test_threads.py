"""The threads of the C back end. No test waits for a time: groups that need each other wait until they have met."""

import ctypes
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster
from meetings import Meeting
from support import assert_same, output_of

import argred
from argred.backends.base import Launch
from argred.backends.c import launches, processor, threads
from argred.backends.c.compiler import load_library

pytestmark = pytest.mark.usefixtures("by_default")

START = """
import os, signal, threading, numpy as np, argred
from meetings import Meeting
from argred.backends.c import threads
signal.alarm(300)
A = np.random.default_rng(0).permutation(1 << 21).astype(np.float32)
"""


@pytest.fixture
def cores(monkeypatch):
    """Lets the process keep so many threads busy, whatever the machine has."""

    def pretend(count):
        monkeypatch.setattr(threads, "thread_count", lambda _: count)
        threads.crew()._adapt()

    yield pretend
    monkeypatch.undo()
    threads.crew()._adapt()


@pytest.mark.parametrize("count", [1, 2, 7])
def test_every_thread_takes_part_and_every_group_runs_once(cores, count):
    cores(count)
    for groups in (count, 200):
        meeting = Meeting(groups, of=count).hold()
        assert meeting.most_at_once == count
        assert_same(meeting.runs, [1] * groups)


def test_launch_without_groups_runs_nothing():
    assert Meeting(0).hold().most_at_once == 0


def test_callers_count_among_the_threads(cores):
    """While three callers are busy, a fourth gets one helper for its five cores."""
    cores(5)
    busy = [Meeting(1, of=2) for _ in range(3)]
    with ThreadPoolExecutor(3) as callers:
        for meeting in busy:
            callers.submit(meeting.hold)
            meeting.wait_for(1)
        try:
            assert Meeting(100, of=2).hold().most_at_once == 2
        finally:
            for meeting in busy:
                meeting.arrive()
    assert Meeting(100, of=5).hold().most_at_once == 5


def test_caller_that_finds_the_board_taken_does_not_wait_for_it(cores):
    cores(2)
    first = Meeting(2, of=3)
    with ThreadPoolExecutor(1) as caller:
        caller.submit(first.hold)
        first.wait_for(2)
        try:
            assert_same(Meeting(9).hold().runs, [1] * 9)
            assert not first.runs.any()
        finally:
            first.arrive()
    assert_same(first.runs, [1, 1])


def test_many_callers_lose_no_group(cores):
    cores(6)
    with ThreadPoolExecutor(4) as callers:
        meetings = list(callers.map(Meeting.hold, [Meeting(1 + k % 40, pause=0) for k in range(4000)]))
    assert all((meeting.runs == 1).all() for meeting in meetings)


def test_ctrl_c_waits_for_the_groups(cores, request):
    """They use memory that the exception would free."""
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, usual))
    cores(2)
    meeting = Meeting(6, of=3)

    def interrupt():
        meeting.wait_for(2)
        for _ in range(2):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        meeting.arrive()

    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        meeting.hold()
    assert_same(meeting.runs, [1] * 6)
    assert Meeting(6, of=2).hold().most_at_once == 2


@pytest.mark.parametrize(
    ("value", "count"), [("3", 3), ("4,2", 4), (" 2 ", 2), ("99", 8), ("", 8), ("0", 8), ("-1", 8), ("many", 8)]
)
def test_omp_num_threads(monkeypatch, value, count):
    monkeypatch.setattr(processor, "_fair_share", lambda: 64)
    monkeypatch.setenv("OMP_NUM_THREADS", value)
    assert processor.thread_count(set(range(8))) == count


def test_change_of_omp_num_threads_holds_from_the_next_call(monkeypatch):
    monkeypatch.setattr(threads, "allowed_cores", lambda: set(range(4)))
    for count in (3, 1, 2):
        monkeypatch.setenv("OMP_NUM_THREADS", str(count))
        assert Meeting(50, of=count).hold().most_at_once == count


@pytest.mark.parametrize(
    ("files", "ranks", "count"),
    [
        ({}, "", 16),
        ({"cpu.max": "max 100000"}, "", 16),
        ({"cpu.max": "250000 100000"}, "", 3),
        ({"jobs/cpu.max": "400000 100000", "jobs/mine/cpu.max": "max 100000"}, "", 4),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, "", 1),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, "", 16),
        ({}, "3", 5),
        ({}, "40", 1),
    ],
)
def test_quota_of_a_container_is_shared_by_the_mpi_ranks(monkeypatch, tmp_path, files, ranks, count):
    for name, text in {**files, "own": "0::/jobs/mine\n"}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(processor, "_CGROUPS", tmp_path)
    monkeypatch.setattr(processor, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(os, "cpu_count", lambda: 16)
    monkeypatch.setenv("OMPI_COMM_WORLD_LOCAL_SIZE", ranks)
    assert processor._fair_share.__wrapped__() == count


@pytest.mark.skipif(
    len(processor.allowed_cores()) < 2 or not hasattr(os, "sched_getaffinity"), reason="needs two cores"
)
def test_helpers_keep_within_the_affinity_and_off_the_callers_core(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    everywhere = os.sched_getaffinity(0)
    first, second, *_ = everywhere
    monkeypatch.setattr(threads, "current_core", lambda: first)
    try:
        os.sched_setaffinity(0, {first})
        assert Meeting(50).hold().most_at_once == 1
        os.sched_setaffinity(0, {first, second})
        assert Meeting(50, of=2).hold().most_at_once == 2
        assert {core for helper in threads.crew()._helpers for core in os.sched_getaffinity(helper.native_id)} == {
            second
        }
    finally:
        os.sched_setaffinity(0, everywhere)


def test_small_calls_start_no_thread_and_a_large_one_does():
    program = """
threads.thread_count = lambda cores: 3
threading.stack_size(1 << 16)
a = A[:100]
argred.argmin(a), argred.segment_argmin(a, [0, 50, 100]), argred.nearest(a.reshape(-1, 2), a.reshape(-1, 2))
print(threading.active_count())
print(argred.argmin(A) == A.argmin(), threading.active_count(), threading.stack_size())
print(Meeting(3, of=3, stack=1 << 20).hold().most_at_once)
"""
    assert output_of("-c", START + program).split() == ["1", "True", "3", "65536", "3"]


@pytest.mark.parametrize(("n_bytes", "expected"), [(100, [0, 0, 0, 0, 0, 7, 0]), (1 << 20, [7, 0, 7, 7, 7, 7, 7])])
def test_helpers_follow_the_last_two_runs(monkeypatch, n_bytes, expected):
    worths, asked = iter([0, 0, 9, 0, 9, 9, 0]), []
    monkeypatch.setattr(launches, "helpers_for", lambda seconds: next(worths))
    function = launches.CFunction(
        ctypes.cast(load_library("void idle(void *a, long group) {}").idle, ctypes.c_void_p).value, ""
    )
    launch = launches.CLaunch(Launch(function, 8, 1, [], [], n_bytes))
    for _ in expected:
        launch.run([])
        asked.append(launch.helpers)
    assert asked == expected


def test_process_that_can_start_no_thread_works_alone():
    program = """
def refuse(self):
    raise RuntimeError("can't start new thread")
threads.thread_count, threading.Thread.start = lambda cores: 3, refuse
print(argred.argmin(A) == A.argmin())
"""
    assert output_of("-c", START + program) == "True\n"


def test_green_threads_make_no_helpers():
    program = """
import _thread, threading, numpy as np, argred
_thread.start_new_thread = lambda function, arguments: function(*arguments)  # as gevent replaces it
print(argred.argmax(np.arange(1 << 22, dtype="f4")), threading.active_count())
"""
    assert output_of("-c", program, ARGRED_BACKEND="c") == f"{2**22 - 1} 1\n"


def test_forked_child_has_threads_of_its_own():
    """At the fork, one thread is in a launch and one is in a build. The parent has used OpenCL too."""
    program = """
from argred.backends.locks import building
threads.thread_count = lambda cores: 3
argred.argmin(A, queue=argred.default_queue()), argred.argmin(A)
busy, is_held = Meeting(3, of=4), threading.Event()
threading.Thread(target=busy.hold).start()
threading.Thread(target=lambda: (building.acquire(), is_held.set(), busy.wait_for(4), building.release())).start()
busy.wait_for(3), is_held.wait()
if os.fork() == 0:
    signal.alarm(200)
    print(Meeting(9, of=3).hold().most_at_once, argred.argmin(A) == A.argmin(), argred.argmax(A) == A.argmax())
    os.environ["OMP_NUM_THREADS"] = "1"
    print(argred.runtime.devices.backend_for().processor().units, flush=True)
    os._exit(0)
status = os.wait()[1]
busy.arrive()
print(status, argred.argmin(A) == A.argmin())
"""
    assert output_of("-c", START + program).splitlines() == ["3 True True", "1", "0 True"]


def test_program_ends_in_the_middle_of_a_launch_and_may_call_at_exit():
    program = """
import atexit
threads.thread_count = lambda cores: 3
atexit.register(lambda: print(argred.argmin(A) == A.argmin()))
endless = Meeting(2, of=9)
threading.Thread(target=endless.hold, daemon=True).start()
endless.wait_for(2)
"""
    assert output_of("-c", START + program) == "True\n"


def test_array_functions_in_dasks_threads(cores):
    cores(3)
    a = np.random.default_rng(0).permutation(1 << 23).astype(np.float32)
    assert argred.argmin(da.from_array(a, 1 << 19)).compute(scheduler="threads", num_workers=4) == a.argmin()


def test_dasks_pool_of_processes_starts_no_helpers():
    program = """
import multiprocessing, numpy as np, dask, dask.array as da, argred, threading
from concurrent.futures import ProcessPoolExecutor
count = dask.delayed(lambda index: (int(index), [t.name for t in threading.enumerate() if "argred" in t.name]))
with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
    print(count(argred.argmax(da.arange(1 << 23, chunks=1 << 22))).compute(scheduler="processes", pool=pool))
"""
    assert output_of("-c", program, OMP_NUM_THREADS="", ARGRED_BACKEND="c") == f"({2**23 - 1}, [])\n"


def test_worker_of_a_dask_cluster_keeps_to_its_own_thread(tmp_path):
    def threads_of_a_call():
        argred.argmin(np.zeros(1 << 22, np.float32))
        return [thread.name for thread in threading.enumerate() if thread.name.startswith("argred")]

    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path}
    with (
        LocalCluster(n_workers=1, threads_per_worker=1, processes=True, **options) as cluster,
        Client(cluster) as client,
    ):
        assert client.submit(threads_of_a_call).result(timeout=300) == []
