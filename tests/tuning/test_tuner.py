"""argred tune. The clock is replaced, so that no test depends on a time."""

from pathlib import Path

import numpy as np
import pytest
from support import assert_same, running_oracle, segment_oracle, sorted_oracle

from argred.backends.opencl.backend import OpenCLBackend
from argred.cli import main
from argred.operations import BestOfRows
from argred.runtime.devices import backend_for
from argred.runtime.programs import machine_of
from argred.schedules.table import SHAPE_CLASSES, read_table
from argred.tuning import search
from argred.tuning.workloads import Workload, default_workloads, read_workloads


@pytest.fixture
def tune(tmp_path, monkeypatch, each_backend):
    """Tunes for a contiguous shape. The only other candidate, 24 for short_row, takes half the time."""
    kind, table = machine_of(backend_for()).kind, tmp_path / "table.csv"
    monkeypatch.setitem(search.CANDIDATES, (kind, "argmin", "contiguous"), {"short_row": (24,)})
    monkeypatch.setattr(search.PlantedCall, "seconds", lambda _, backend: 1 if short_row(backend) == 24 else 2)
    (tmp_path / "shapes.csv").write_text("operation,dtype,shape,axis\nargmin,float32,50x300,-1\nargmin,float32,9x9,0\n")
    monkeypatch.setitem(search.CANDIDATES, (kind, "argmin", "strided"), {})

    def run(status=0):
        assert main(["tune", "-i", str(tmp_path / "shapes.csv"), "-o", str(table)]) == status
        return {row.shape: dict(row.values)["short_row"] for row in read_table(table)[0]}

    return run


def short_row(backend):
    return machine_of(backend).tuning("argmin", np.dtype(np.float32), "contiguous").short_row


def test_faster_candidate_is_saved(tune, capsys):
    rows = tune()
    assert rows["contiguous"] == 24 != rows["strided"]
    assert "100%" in capsys.readouterr().err


def test_wrong_candidate_is_rejected(tune, monkeypatch, capsys):
    run = BestOfRows.run

    def spoilt(self, backend, arrays, given):
        """The candidate writes nothing, so a result that another has left must not pass for its own."""
        return given if short_row(backend) == 24 else run(self, backend, arrays, given)

    monkeypatch.setattr(BestOfRows, "run", spoilt)
    assert tune()["contiguous"] != 24
    assert "rejected for a wrong result" in capsys.readouterr().out


def test_interrupt_keeps_what_was_found(tune, monkeypatch):
    planted = BestOfRows.planted

    def interrupted(self, rng):
        if self.is_strided:
            raise KeyboardInterrupt
        return planted(self, rng)

    monkeypatch.setattr(BestOfRows, "planted", interrupted)
    assert tune(status=130) == {"contiguous": 24}


def test_hopeless_candidate_is_not_timed(gpu_queue, tmp_path, monkeypatch, capsys):
    """With 2 rows in a tile, a warp reads 8 bytes from each of 16 lines."""
    monkeypatch.setitem(search.CANDIDATES, ("gpu", "argmin", "strided"), {"tile_rows": (2,)})
    monkeypatch.setattr(search.PlantedCall, "seconds", lambda *_: pytest.fail("it was timed"))
    search.tune(OpenCLBackend(gpu_queue), [Workload("argmin", "float32", (4000, 64), 0)], tmp_path / "table.csv")
    assert "times the transactions" in capsys.readouterr().out
    assert dict(read_table(tmp_path / "table.csv")[0][0].values)["tile_rows"] == 32


def test_saved_row_leaves_the_switch_for_tensor_cores_to_the_user(gpu_queue, tmp_path, monkeypatch):
    """A tuned row comes last, so it would overrule the user's. The first release warns of that column, too."""
    monkeypatch.setitem(search.CANDIDATES, ("gpu", "nearest", "any"), {})
    monkeypatch.setattr(search._RowTuner, "_is_right", lambda *_: True)
    search.tune(OpenCLBackend(gpu_queue), [Workload("nearest", "float32", (37, 101, 3))], tmp_path / "table.csv")
    released = Path(__file__).parents[1] / "stored" / "tuning-1.csv"
    header, _ = (tmp_path / "table.csv").read_text().splitlines()
    assert header == released.read_text().splitlines()[0]


@pytest.mark.parametrize(
    "workload",
    [
        Workload("argmin", "float32", (3, 50, 4), 1),
        Workload("argmax", "bool", (5, 1)),
        Workload("topk", "float32", (5, 300), None, 7),
        Workload("topk", "uint8", (40, 3), 0, 40),
        Workload("cummin", "float32", (3, 50, 4), 1),
        Workload("cummax", "float16", (70,)),
        Workload("segment_argmin", "float32", (20, 30), None, 7),
        Workload("segment_argmax", "int8", (5,), None, 9),
        Workload("nearest", "float32", (37, 101, 3)),
        Workload("nearest", "float32", (9, 11, 3), None, 4),
    ],
    ids=str,
)
def test_planted_answers_are_those_of_the_oracle(workload):
    for operation in (workload.operation(), workload.operation().ragged()):
        assert operation.tuning_key == workload.operation().tuning_key
        (a, *more), planted = operation.planted(np.random.default_rng(0))
        function, axis = operation.spec.function, operation.result_axis
        if workload.function == "nearest":
            expected = np.argsort(((a[:, None] - more[0]) ** 2).sum(-1), stable=True)[:, : operation.k]
        elif more:
            expected = segment_oracle(a, more[0], function)
        elif workload.function.startswith("arg"):
            expected = getattr(np, function)(a, operation.axes[0] if len(operation.axes) == 1 else None)
        else:
            oracle = sorted_oracle if workload.function == "topk" else running_oracle
            expected = np.moveaxis(oracle(np.moveaxis(a, axis, -1), function)[..., : operation.count], -1, axis)
        assert_same(planted.ravel(), np.ravel(expected))


@pytest.mark.parametrize(
    "line", ["topk,float32,9x3000,,5", "cummin,float32,9x3000,,", "segment_argmin,float32,9000,,40"]
)
def test_top_k_scans_and_segments_are_tuned(each_backend, tmp_path, monkeypatch, line):
    """The one other candidate takes half the time."""
    operation, table = line.partition(",")[0], tmp_path / "table.csv"

    def group_bytes(backend):
        return machine_of(backend).tuning(operation, np.dtype(np.float32), "contiguous").group_bytes

    key = (machine_of(backend_for()).kind, operation, "contiguous")
    monkeypatch.setitem(search.CANDIDATES, key, {"group_bytes": (4096,)})
    monkeypatch.setattr(search.PlantedCall, "seconds", lambda _, backend: 1 if group_bytes(backend) == 4096 else 2)
    (tmp_path / "shapes.csv").write_text(f"operation,dtype,shape,axis,k\n{line}\n")
    assert main(["tune", "-i", str(tmp_path / "shapes.csv"), "-o", str(table)]) == 0
    (row,) = read_table(table)[0]
    assert (row.operation, row.shape, dict(row.values)["group_bytes"]) == (operation, "contiguous", 4096)


@pytest.mark.parametrize("kind", ["cpu", "gpu"])
def test_default_shapes_cover_every_class_of_the_table(kind):
    keys = {workload.operation().tuning_key[::2] for workload in default_workloads(kind)}
    assert keys == {(operation, shape) for operation, shapes in SHAPE_CLASSES.items() for shape in shapes}
    assert all(
        {(kind, operation, shape), (kind, operation, "any")} & search.CANDIDATES.keys() for operation, shape in keys
    )


def test_planted_answers_of_nearest(each_backend):
    backend = backend_for()
    assert search.PlantedCall(backend, Workload("nearest", "float32", (37, 101, 3)).operation()).is_right(backend)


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
