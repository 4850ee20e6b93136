"""A forked child gets an error where it would hang, and works where it can."""

import pytest
from support import output_of

pytestmark = pytest.mark.usefixtures("in_opencl")

# Each child prints how its calls end. The alarm ends one that hangs.
START = """
import os, signal, sys, threading, numpy as np, pyopencl as cl, pyopencl.array
A = np.float32([[3, 1, 2], [0, 5, 4]])

def in_child(*calls):
    if os.fork() == 0:
        signal.alarm(120)
        for call in calls:
            try:
                print(call(), flush=True)
            except Exception as error:
                print(error, flush=True)
        os._exit(0)
    assert os.wait()[1] == 0

def open_queue():
    global context, queue, a
    context = cl.create_some_context(interactive=False)
    queue = cl.CommandQueue(context)
    a = cl.array.to_device(queue, A)
    return queue

def hold_all_locks():
    from argred.backends import locks
    from argred.backends.opencl import backend, lifetimes, queues
    from argred.runtime import devices
    def hold():
        with devices._choosing, locks.building, backend._launching, lifetimes._lock, queues._lock:
            held.set()
            done.wait()
    held, done = threading.Event(), threading.Event()
    threading.Thread(target=hold, daemon=True).start()
    held.wait()
    return done
"""
REFUSAL = "OpenCL does not survive a fork. Start this process with multiprocessing's 'spawn' method."


def test_every_operation_is_refused_after_the_parent_used_only_device_arrays():
    program = """
import argred, gc
queue, knl = open_queue(), argred.make_kernel("{[j]: 0<=j<3}", "ix = argmin(j, x[j], j)")
centers, gate, unused = argred.preshuffle(a), cl.UserEvent(context), cl.CommandQueue(context)
mask, row = cl.array.zeros(queue, 3, np.int8), a[0]
argred.argmin(a, 1).get()
argred.argmin(a, 1, wait_for=[gate])  # so that the thread which watches the events runs
calls = [
    lambda x, **k: argred.argmin(x, 1, **k),
    lambda x, **k: argred.argmin(x, 1, order=argred.Order("-x"), wait_for=[gate], **k),
    lambda x, **k: argred.nanargmax(x, where=mask, **k),
    lambda x, **k: argred.topk(x, 1, **k),
    lambda x, **k: argred.cummin(x, **k),
    lambda x, **k: argred.segment_argmin(row if x is a else x[0], [0, 3], **k),
    lambda x, **k: argred.nearest(x, centers, **k),
    lambda x, **k: argred.preshuffle(x, **k),
    lambda x, **k: list(argred.pipeline([knl], [{"x": row if x is a else x[0]}], **k)),
]
done = hold_all_locks()
in_child(
    *[lambda f=f, x=x, k=k: f(x, **k) for f in calls for x, k in [(a, {}), (A, {}), (A, {"queue": queue})]],
    lambda: (gc.collect(), argred.argmin(A, queue=unused)),
    lambda: list(argred.pipeline([dict], [{"x": a}])),
    lambda: argred.keep_until_done(queue, a),
    lambda: centers.save(os.devnull),
    centers.unshuffle,
)
done.set()
gate.set_status(cl.command_execution_status.COMPLETE)
print(argred.argmin(a, 1).get())
"""
    assert output_of("-c", START + program).splitlines() == [REFUSAL] * 32 + ["[1 0]"]


@pytest.mark.parametrize("call", ["argred.argmin(a).get()", "argred.argmin(A)"])
def test_child_is_refused_after_the_parent_used_only_pyopencl(call):
    program = f"import argred; open_queue(); in_child(lambda: {call}, lambda: {call})"
    assert output_of("-c", START + program).splitlines() == [REFUSAL] * 2


def test_child_that_imports_argred_is_refused_too():
    program = """
import multiprocessing
def work():
    signal.alarm(120)
    import argred
    try:
        argred.argmin(A, queue=queue)
    except argred.ArgredError as error:
        print(error, flush=True)
open_queue()
multiprocessing.get_context("fork").Process(target=work).start()
"""
    assert output_of("-c", START + program).splitlines() == [REFUSAL]


def test_child_of_a_parent_that_left_opencl_alone_works():
    program = """
import argred
done = hold_all_locks()
in_child(
    lambda: argred.argmin(A, 1, queue=open_queue()),
    lambda: argred.argmin(a, 1).get(),
    lambda: argred.argmin(A, 1),
    lambda: in_child(lambda: argred.argmin(A, 1)),
)
done.set()
"""
    assert output_of("-c", START + program).splitlines() == [*["[1 0]"] * 3, REFUSAL, "None"]


def test_program_ends_while_a_background_thread_holds_the_locks():
    """At exit, Python stops such a thread wherever it is, and then collects garbage."""
    program = """
import argred, gc, time
signal.alarm(60)
open_queue()
gate = cl.UserEvent(context)
argred.keep_until_done(gate, a)
while not gc.callbacks:
    time.sleep(0.01)
hold_all_locks()
gate.set_status(cl.command_execution_status.COMPLETE)
print("end")
"""
    assert output_of("-c", START + program) == "end\n"
