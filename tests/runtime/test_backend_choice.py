"""Which back end takes host data."""

import numpy as np
import pytest
from support import output_of

import argred
from argred.backends.c.backend import CBackend
from argred.backends.opencl.backend import OpenCLBackend
from argred.cli import main
from argred.runtime import devices
from argred.schedules.table import read_table
from argred.tuning import search

pytestmark = pytest.mark.usefixtures("by_default")

A = np.float32([3, 1, 2])


@pytest.fixture
def used(monkeypatch):
    """Calls argmin on host data, and says which back end has run it."""

    def call(**options):
        launches.clear()
        assert argred.argmin(A, **options) == 1
        return "opencl" if launches else "c"

    launches, launch = [], OpenCLBackend.launch
    monkeypatch.setattr(OpenCLBackend, "launch", lambda *arguments: launches.append(launch(*arguments)))
    return call


def test_each_choice_holds_from_the_next_call(monkeypatch, used, queue):
    assert [used(), used(), used(queue=queue), used()] == ["c", "c", "opencl", "c"]
    for name, value, expected in [
        ("ARGRED_BACKEND", "opencl", "opencl"),
        ("ARGRED_BACKEND", "", "c"),
        ("PYOPENCL_CTX", "0", "opencl"),
        ("ARGRED_BACKEND", " C ", "c"),
    ]:
        monkeypatch.setenv(name, value)
        assert used() == expected


def test_forced_back_end_overrules_a_queue_with_a_warning(in_c, used, queue):
    devices._warn_once.cache_clear()
    with pytest.warns(RuntimeWarning, match="queue= is ignored"):
        assert used(queue=queue) == "c"


def test_unknown_back_end_is_named(monkeypatch, queue):
    argred.argmin(A)
    monkeypatch.setenv("ARGRED_BACKEND", "cuda")
    for options in ({}, {"queue": queue}):
        with pytest.raises(ValueError, match=r"ARGRED_BACKEND=cuda names no back end\. Use c or opencl"):
            argred.argmin(A, **options)


def test_forced_opencl_without_a_device_is_an_error(in_opencl, monkeypatch):
    monkeypatch.setattr(devices, "default_queue", lambda: None)
    with pytest.raises(argred.ArgredError, match=r"opencl was asked for, and no OpenCL device works\. Install"):
        argred.argmin(A)


def test_host_data_leaves_opencl_alone_and_so_works_in_forked_workers():
    program = """if True:
        import multiprocessing, numpy as np, pyopencl as cl
        cl.get_platforms = cl.Context = None
        import argred
        a = np.random.default_rng(0).random((4, 1 << 20), np.float32)
        argred.argmin(a[0])
        with multiprocessing.get_context("fork").Pool(2) as pool:
            print(pool.map_async(argred.argmin, a).get(300) == a.argmin(1).tolist())
    """
    assert output_of("-c", program) == "True\n"


def test_devices_lists_the_c_back_end_and_fails_without_opencl(monkeypatch, capsys):
    monkeypatch.setattr("argred.cli.all_devices", dict)
    monkeypatch.setattr("argred.cli.device_count", int)
    monkeypatch.setattr("argred.cli.default_queue", lambda: None)
    assert main(["devices"]) == 1
    (line,) = capsys.readouterr().out.splitlines()
    assert line.startswith("c    native C ")
    assert line.endswith("works, takes host data")
    monkeypatch.setenv("CC", "no-such-cc")
    main(["devices"])
    assert "does not work: CC=no-such-cc names no program" in capsys.readouterr().out


@pytest.mark.parametrize(("options", "kind"), [([], CBackend), (["--backend", "opencl"], OpenCLBackend)])
def test_tuned_rows_stay_with_their_back_end(tmp_path, monkeypatch, options, kind):
    for key in [key for key in search.CANDIDATES if key[1] == "argmin"]:
        monkeypatch.setitem(search.CANDIDATES, key, {})
    (tmp_path / "shapes.csv").write_text("operation,dtype,shape\nargmin,float32,300\n")
    assert main(["tune", "-i", str(tmp_path / "shapes.csv"), "-o", str(tmp_path / "table.csv"), *options]) == 0
    (row,), _ = read_table(tmp_path / "table.csv")
    for backend in map(devices.backend_named, devices.BACKENDS):
        machine = backend.processor()
        assert row.is_for(machine.kind, machine.name) == isinstance(backend, kind)
