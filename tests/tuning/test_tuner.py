"""argred tune. The clock is replaced, so that no test depends on a time."""

import numpy as np
import pytest
from support import assert_same

from argred.cli import main
from argred.runtime import programs
from argred.schedules.table import read_table
from argred.tuning import search
from argred.tuning.workloads import Workload, read_workloads


@pytest.fixture
def tune(tmp_path, monkeypatch, queue):
    """Tunes for a contiguous shape. The only other candidate, 24 for short_row, takes half the time."""
    kind, table = programs.machine_of(queue).kind, tmp_path / "table.csv"
    monkeypatch.setitem(search.CANDIDATES, (kind, "contiguous"), {"short_row": (24,)})
    monkeypatch.setattr(search, "_seconds", lambda _, queue: 1 if short_row(queue) == 24 else 2)
    (tmp_path / "shapes.csv").write_text("operation,dtype,shape,axis\nargmin,float32,50x300,-1\nargmin,float32,9x9,0\n")
    monkeypatch.setitem(search.CANDIDATES, (kind, "strided"), {})

    def run(status=0):
        assert main(["tune", "-i", str(tmp_path / "shapes.csv"), "-o", str(table)]) == status
        return {row.shape: dict(row.values)["short_row"] for row in read_table(table)[0]}

    return run


def short_row(queue):
    return programs.machine_of(queue).tuning("argmin", np.dtype(np.float32), "contiguous").short_row


def test_faster_candidate_is_saved(tune, capsys):
    rows = tune()
    assert rows["contiguous"] == 24 != rows["strided"]
    assert "100%" in capsys.readouterr().err


def test_wrong_candidate_is_rejected(tune, monkeypatch, capsys):
    prepare = Workload.prepare

    def spoilt(self, *arguments):
        run, expected = prepare(self, *arguments)
        return lambda queue: run(queue) + int(short_row(queue) == 24), expected

    monkeypatch.setattr(Workload, "prepare", spoilt)
    assert tune()["contiguous"] != 24
    assert "rejected for a wrong result" in capsys.readouterr().out


def test_interrupt_keeps_what_was_found(tune, monkeypatch):
    prepare = Workload.prepare

    def interrupted(self, *arguments):
        if self.key[2] == "strided":
            raise KeyboardInterrupt
        return prepare(self, *arguments)

    monkeypatch.setattr(Workload, "prepare", interrupted)
    assert tune(status=130) == {"contiguous": 24}


def test_hopeless_candidate_is_not_timed(gpu_queue, tmp_path, monkeypatch, capsys):
    """With 2 rows in a tile, a warp reads 8 bytes from each of 16 lines."""
    monkeypatch.setitem(search.CANDIDATES, ("gpu", "strided"), {"tile_rows": (2,)})
    monkeypatch.setattr(search, "_seconds", lambda *_: pytest.fail("it was timed"))
    search.tune(gpu_queue, [Workload("argmin", "float32", (65536, 64), 0)], tmp_path / "table.csv")
    assert "times the transactions" in capsys.readouterr().out
    assert dict(read_table(tmp_path / "table.csv")[0][0].values)["tile_rows"] == 32


def test_planted_answers_of_nearest(queue):
    run, expected = Workload("nearest", "float32", (37, 101, 3)).prepare(queue, None)
    assert_same(run(queue).get(), expected)


def test_shapes_file(tmp_path, capsys):
    path = tmp_path / "shapes.csv"
    path.write_text(
        "My shapes\r\nOperation; Dtype; Shape; Axis\r\n;;;\r\nARGMAX; Int8; 4 X 5; -2\r\nnearest;float32;9x8x3\r\n"
    )
    assert read_workloads(path) == [Workload("argmax", "int8", (4, 5), 0), Workload("nearest", "float32", (9, 8, 3))]
    path.write_text("operation,dtype,shape,axis\nargmin,float32,2**20\n\nargmin,float32,4x4,2\n")
    assert main(["tune", "-i", str(path), "-o", str(tmp_path / "table.csv")]) == 1
    error = capsys.readouterr().err
    assert "line 2: a size in shape is '2**20'" in error
    assert "line 4: axis is 2" in error
    assert not (tmp_path / "table.csv").exists()
