"""A small first call in C does not wait for the optimiser. Every later one runs the optimised code."""

import multiprocessing
import os
import subprocess
import sys
import threading
from dataclasses import replace

import loopy as lp
import numpy as np
import pytest
from support import assert_same, tricky

import argred
from argred import api
from argred.backends.c import compiler, drafts
from argred.backends.c.backend import CBackend
from argred.backends.c.processor import host_processor
from argred.runtime import plans

A = tricky(np.float32, (3, 9001))


class Optimiser:
    """Holds back the optimised builds of other threads until it is released, and fails them on request."""

    def __init__(self):
        self.release, self.fails, self.builds = threading.Event(), False, []

    def __call__(self, build, self_, source, options=()):
        if "argred_run_" in source:
            is_draft, is_behind = "-O0" in options, threading.current_thread().name == "argred-compiler"
            if is_behind:
                assert self.release.wait(60)
                if self.fails:
                    raise compiler.CompilerError("interrupted")
            self.builds.append("draft" if is_draft else "behind" if is_behind else "in front")
        return build(self_, source, options)

    def release_when_awaited(self, monkeypatch):
        join = threading.Thread.join
        monkeypatch.setattr(threading.Thread, "join", lambda *arguments: self.release.set() or join(*arguments))


def use_new_backend(monkeypatch, units=2):
    backend = CBackend(compiler.host_compiler(), replace(host_processor(), units=units))
    monkeypatch.setattr(api, "backend_for", lambda *_: backend)
    compiler._built.cache_clear()
    return backend


@pytest.fixture
def optimiser(monkeypatch, tmp_path):
    optimiser, build = Optimiser(), compiler.Compiler.build
    monkeypatch.setattr(lp, "CACHING_ENABLED", True)
    monkeypatch.setattr("argred.backends.c.libraries.cache_folder", lambda: tmp_path)
    monkeypatch.setattr(plans, "_LIGHT_STEPS", A.size)
    monkeypatch.setattr(drafts, "_underway", {})
    monkeypatch.setattr(compiler.Compiler, "build", lambda *arguments: optimiser(build, *arguments))
    optimiser.release_when_awaited(monkeypatch)
    yield optimiser
    for thread in list(drafts._underway.values()):
        thread.join()


def launches(backend):
    return [
        launch for plan in backend.state.plans.values() for batch in getattr(plan, "batches", ()) for launch in batch
    ]


@pytest.mark.parametrize("fails", [False, True], ids=["built_behind", "interrupted"])
def test_second_call_leaves_the_draft_and_gives_the_same(optimiser, monkeypatch, fails):
    backend, optimiser.fails = use_new_backend(monkeypatch), fails
    first = argred.argmin(A, 1, return_value=True)
    assert optimiser.builds == ["draft"]
    drafted = {launch.address for launch in launches(backend)}
    second = argred.argmin(A, 1, return_value=True)
    assert optimiser.builds == ["draft", "in front" if fails else "behind"]
    assert drafted and drafted.isdisjoint(launch.address for launch in launches(backend))
    assert_same(first[1], A.argmin(1))
    assert [x.tobytes() for x in first] == [x.tobytes() for x in second]

    optimiser.builds.clear()
    backend = use_new_backend(monkeypatch)
    assert_same(argred.argmin(A, 1), A.argmin(1))
    assert optimiser.builds == []  # the disk has the optimised library
    assert not any(launch.successor for launch in launches(backend))


def test_large_call_waits_for_the_optimiser_that_a_small_one_has_started(optimiser, monkeypatch):
    use_new_backend(monkeypatch)
    for a, builds in [(A, ["draft"]), (np.tile(A, 2), ["draft", "behind"])]:
        assert_same(argred.argmin(a, 1), a.argmin(1))
        assert optimiser.builds == builds


@pytest.mark.parametrize(("units", "order"), [(1, None), (2, argred.Order("x"))], ids=["one_core", "computed_key"])
def test_no_draft_where_it_gains_nothing_or_could_round_differently(optimiser, monkeypatch, units, order):
    use_new_backend(monkeypatch, units)
    assert_same(argred.argmin(A, 1, order=order), A.argmin(1))
    assert optimiser.builds == ["in front"]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_forked_child_does_not_wait_for_its_parents_optimiser(optimiser, monkeypatch):
    def repeat():
        assert_same(argred.argmin(A, 1), A.argmin(1))
        assert optimiser.builds == ["draft", "in front"]

    use_new_backend(monkeypatch)
    argred.argmin(A, 1)
    child = multiprocessing.get_context("fork").Process(target=repeat, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_script_of_one_call_leaves_the_optimised_library_in_the_cache(tmp_path):
    script = "import argred; assert argred.argmin([3.0, 1.0]) == 1; print(len(argred.backends.c.drafts._underway))"
    environment = {name: value for name, value in os.environ.items() if name != "LOOPY_NO_CACHE"}
    environment |= {"XDG_CACHE_HOME": str(tmp_path), "ARGRED_BACKEND": "c"}
    started = [int(subprocess.check_output([sys.executable, "-c", script], env=environment)) for _ in range(2)]
    assert started == [int(host_processor().units > 1), 0]
