"""The argred command."""

import io
import pickle

import numpy as np
import pyopencl as cl
import pytest
from support import assert_same, python

from argred.cli import main
from argred.runtime import devices

A = np.array([[3, 1, 1], [0, 5, 0]], np.float32)


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.npy").write_bytes(npy(A))
    return tmp_path


def test_devices_names_the_default(capsys, queue):
    assert main(["devices"]) == 0
    (default,) = (line for line in capsys.readouterr().out.splitlines() if line.endswith("works, default"))
    assert queue.device.name.strip() in default


def test_device_that_builds_nothing_is_reported(capsys, monkeypatch):
    def refuse(*_):
        raise cl.RuntimeError("clBuildProgram failed\nerror: unknown target CPU 'generic'")

    monkeypatch.setattr(devices, "run_on_device", refuse)
    for name in ("open_device", "_default_queue"):
        monkeypatch.setattr(devices, name, getattr(devices, name).__wrapped__)
    monkeypatch.setattr("argred.cli.open_device", devices.open_device)
    assert main(["devices"]) == 1
    assert "does not work: error: unknown target CPU" in capsys.readouterr().out


def test_choice_of_a_missing_device(folder):
    process = python("-m", "argred", "argmin", "a.npy", cwd=folder, PYOPENCL_CTX="97:0")
    assert process.returncode == 1
    assert process.stderr.startswith("argred: PYOPENCL_CTX=97:0 names no device")


def test_indices_are_printed_or_saved(folder, capsys):
    assert main(["argmin", "a.npy"]) == main(["argmin", "a.npy", "--axis", "-1"]) == 0
    assert capsys.readouterr().out == "3\n1\n0\n"
    for axis in ("--axis", "--a"):
        assert main(["argmax", "a.npy", axis, "1", "--out", f"result{axis}"]) == 0
        assert_same(np.load(f"result{axis}"), [0, 1])


GAPS = np.array([[0.1, np.nan, 7], [2.5, np.nan, -1]], np.float32)


@pytest.mark.parametrize(
    ("array", "command", "printed"),
    [
        (GAPS, "nanargmax", "2"),
        (GAPS, "nanargmin --values --coords", "5\t1\t2\t-1.0"),
        (GAPS, "nanargmin --axis 0 --allow-empty --values", "0\t0.1|-1\tnan|1\t-1.0"),
        (GAPS, "nanargmin --axis 0 --allow-empty --values --format csv", "index,value|0,0.1|-1,|1,-1.0"),
        (GAPS, "argmax --axis -1 --coords --format csv", "index,axis0,axis1|1,0,1|1,1,1"),
        (GAPS, "topk -k 3", "1|4|2"),
        (GAPS, "topk -k 2 --axis 1 --skipna --smallest", "0 2|2 0"),
        (GAPS.T, "topk -k 2 --axis 0 --skipna --format csv", "index,axis0,axis1|2,2,0|0,0,0|0,0,1|2,2,1"),
        (GAPS, "topk -k 0 --values --format csv", "index,value"),
        (GAPS[:, 1:2], "nanargmax --allow-empty --coords", "-1\t-1\t-1"),
        (GAPS[:0], "argmax --allow-empty --coords", "-1\t-1\t-1"),
        (np.float32(3), "argmin --axis 0 --values --coords", "0\t3.0"),
        (A[None], "argmin --axis 2 --ties last", "2 2"),
        (np.array([0, "NaT", 19723], "M8[D]"), "nanargmax --values", "2\t2024-01-01"),
        (np.array([1, 2**63 - 1], ">i8"), "argmax --values", f"1\t{2**63 - 1}"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_printed(folder, capsys, in_c, array, command, printed):
    np.save("in.npy", array)
    assert main([*command.split(), "in.npy"]) == 0
    assert capsys.readouterr().out.splitlines() == printed.split("|")


def test_format_of_a_file_is_never_guessed(folder, capsys):
    assert main(["argmax", "a.npy", "--axis", "1", "--out", "b.CSV"]) == 0
    assert_same(np.load("b.CSV"), [0, 1])
    assert "--format csv" in capsys.readouterr().err
    assert main(["argmax", "a.npy", "--axis", "1", "--out", "b.csv", "--format", "csv"]) == 0
    assert (folder / "b.csv").read_text() == "index\n0\n1\n"
    assert main(["argmax", "a.npy", "--axis", "1", "--out", "b.csv", "--format", "npy", "--values", "--coords"]) == 0
    assert np.load("b.csv")[["index", "axis0", "axis1", "value"]].tolist() == [(0, 0, 0, 3), (1, 1, 1, 5)]
    assert capsys.readouterr() == ("", "")


def test_errors_name_the_flags(folder, capsys):
    np.save("in.npy", GAPS)
    assert main(["nanargmin", "in.npy", "--axis", "0"]) == main(["argmin", "in.npy", "--format", "npy"]) == 1
    first, second = capsys.readouterr().err.splitlines()
    assert "--allow-empty" in first and "needs --out" in second


def test_size_beyond_any_float_is_refused(folder, capsys):
    with pytest.raises(SystemExit):
        main(["argmin", "a.npy", "--memory", "9" * 400])
    assert "is no size" in capsys.readouterr().err


class Trap:
    def __reduce__(self):
        return open, ("unpickled", "w")


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (None, [], "cannot read in.npy: No such file"),
        (b"", [], "not a .npy file"),
        (b"1,2,3\n", [], "not a .npy file"),
        (pickle.dumps(Trap()), [], "not a .npy file"),
        (npy(np.array([Trap()])), [], "never unpickles"),
        (npy(A)[:-3], [], "cut off"),
        (npy(A)[:20], [], "cut off"),
        (npy(A.astype(complex)), [], "complex128"),
        (npy(A[:0]), [], "empty sequence"),
        (npy(A), ["--axis", "2"], "axis 2 is out of bounds"),
        (npy(A), ["--out", "missing/out.npy"], "cannot write"),
        (npy(A), ["--out", "x" * 300], "name too long"),
        (npy(A), ["--out", "in.npy"], "is the input"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_file_gets_one_line_and_changes_nothing(folder, capsys, content, options, message):
    if content is not None:
        (folder / "in.npy").write_bytes(content)
    before = {path: path.read_bytes() for path in folder.iterdir()}
    assert main(["argmin", "in.npy", "--out", "a.npy", *options]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert {path: path.read_bytes() for path in folder.iterdir()} == before
