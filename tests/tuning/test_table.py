"""Reading and writing the tuning table."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple

import numpy as np
import pyopencl as cl
import pytest
from support import CPU, ROOT, stand_in

import argred
from argred.schedules.table import Machine, read_table
from argred.tuning.store import store_row

STORED = ROOT / "tests" / "stored" / "tuning-1.csv"
CLEAN = STORED.read_text()
KEYS = {"kind": "cpu", "device": "box", "operation": "argmin", "dtype": "int8", "shape": "strided"}
FLOAT = np.dtype(np.float32)


def test_shipped_table_has_no_fault():
    rows, problems = read_table(ROOT / "argred" / "schedules" / "table.csv")
    assert rows
    assert not problems


def test_users_rows_of_version_1_override_ours(monkeypatch):
    ours = Machine.of(CPU)
    monkeypatch.setenv("ARGRED_TUNING", str(STORED))
    machine = Machine.of(CPU)
    assert astuple(machine.tuning("argmin", FLOAT, "strided")) == (1, 3, 5, 7000, 9000, 11, 8, 6, 2, 512, 2, 4, 33, 0)
    assert machine.tuning("nearest", FLOAT, "few_terms").tile_rows == 3
    assert machine.tuning("argmin", FLOAT, "contiguous") == ours.tuning("argmin", FLOAT, "contiguous")


def test_defaults_respect_a_small_device():
    device = stand_in(cl.device_type.GPU, 100)
    assert Machine.of(device).tuning("argmin", FLOAT, "contiguous").group_size == 64
    device.local_mem_size = 1024
    assert Machine.of(device).tuning("argmin", FLOAT, "contiguous").group_size == 16


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        ("sep=;\n" + CLEAN.replace(",", ";").replace(";512;", ";512,0;")).encode(),
        CLEAN.upper().replace(",", " , ").replace("GROUP_SIZE", "Group size").encode(),
        ("Größen, by me\n\n" + CLEAN.replace("\n", "\n,,,\n\n")).encode("cp1252"),
        "\n".join(",".join(f'"{cell}"' for cell in reversed(line.split(","))) for line in CLEAN.splitlines()).encode(),
    ],
    ids=range(6),
)
def test_saved_by_a_spreadsheet_or_an_editor(tmp_path, saved):
    (tmp_path / "table.csv").write_bytes(saved)
    assert read_table(tmp_path / "table.csv") == read_table(STORED)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (",512,", ",2**9,", "tile_rows is '2**9', which is no whole number"),
        (",512,", ",1.000,", "either of two numbers"),
        (",8,6,", ",5,6,", "lanes is 5, and must be a power of two from 2 to 16"),
        ("float32", "real", "dtype is 'real'"),
        ("1,cpu", "2,cpu", "its version is 2"),
        (",33\n", ",33,1\n", "under no column"),
    ],
)
def test_bad_row_is_reported_with_its_line_and_skipped(tmp_path, monkeypatch, old, new, message):
    (tmp_path / "table.csv").write_text("A title\n" + CLEAN.replace(old, new))
    monkeypatch.setenv("ARGRED_TUNING", str(tmp_path / "table.csv"))
    with pytest.warns(RuntimeWarning, match=r"table\.csv, line 3: ") as caught:
        machine = Machine.of(CPU)
    assert message in str(caught[0].message)
    assert machine.tuning("argmin", FLOAT, "strided").unroll != 6
    assert machine.tuning("nearest", FLOAT, "few_terms").tile_rows == 3


def test_new_row_keeps_the_rest_and_writes_no_formula(tmp_path):
    path = tmp_path / "table.csv"
    path.write_text(
        "=1+1\nVersion;Kind;Device;Operation;Dtype;Shape;Unroll;Note\n7;@x\n1;cpu;box;argmin;int8;strided;2;mine\n"
    )
    store_row(path, {**KEYS, "unroll": 3})
    store_row(path, {**KEYS, "device": "=cmd()", "unroll": 4})
    rows, problems = read_table(path)
    assert [(row.device, row.values) for row in rows] == [("box", (("unroll", 3),)), ("=cmd()", (("unroll", 4),))]
    assert len(problems) == 1
    assert path.read_text() == (
        "=1+1\nVersion;Kind;Device;Operation;Dtype;Shape;Unroll;Note\n7;@x\n"
        "1;cpu;box;argmin;int8;strided;3;mine\n1;cpu;'=cmd();argmin;int8;strided;4;\n"
    )


def test_file_that_is_no_table_is_not_overwritten(tmp_path):
    (tmp_path / "notes.csv").write_text("a,b\n1,2\n")
    with pytest.raises(argred.ArgredError, match="no header line"):
        store_row(tmp_path / "notes.csv", KEYS)
    assert (tmp_path / "notes.csv").read_text() == "a,b\n1,2\n"


def test_writers_at_the_same_time_lose_no_row(tmp_path):
    path, names = tmp_path / "new" / "table.csv", {f"box {k}" for k in range(24)}
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda name: store_row(path, {**KEYS, "device": name}), names))
    assert {row.device for row in read_table(path)[0]} == names
