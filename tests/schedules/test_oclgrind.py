"""Races and accesses out of bounds, found by a simulator."""

import os
import shutil

import pytest
from support import output_of

pytestmark = pytest.mark.skipif(not shutil.which("oclgrind") and "CI" not in os.environ, reason="needs Oclgrind")


def findings(program, tmp_path):
    """Oclgrind exits with 0 whatever it finds, so its log is the result."""
    log = tmp_path / "log"
    prefix = ["oclgrind", "--data-races", "--log", str(log)]
    prefix += ["--uniform-writes"] * ("family" not in program)  # there, all who find a wrong offset set one flag
    prefix += ["--build-options", "-cl-opt-disable"]  # it cannot run all that its optimiser emits
    assert output_of("tests/schedules/under_oclgrind.py", program, prefix=prefix, PYOPENCL_NO_CACHE="1") == "done\n"
    return log.read_text()


@pytest.mark.parametrize(
    "program", ["gpu", "cpu", "gpu_paths", "gpu_family", "cpu_family", "gpu_three", "cpu_three", "by_hand"]
)
def test_schedule_is_clean(program, tmp_path):
    assert findings(program, tmp_path) == ""


def test_selection_of_topk_is_clean(tmp_path):
    assert findings("best_few", tmp_path) == ""


@pytest.mark.only_where(holds=lambda program: program == "gpu_neighbours")
@pytest.mark.parametrize("program", ["gpu_neighbours", "cpu_neighbours"])
def test_filter_of_nearest_is_clean(program, tmp_path):
    assert findings(program, tmp_path) == ""


@pytest.mark.only_where(holds=lambda program: program in ("teams", "short_rows"))
@pytest.mark.parametrize("program", ["teams", "launches", "lanes", "short_rows", "small_teams", "pivots", "drawn"])
def test_general_schedule_is_clean(program, tmp_path):
    assert findings(program, tmp_path) == ""


@pytest.mark.parametrize(("program", "finding"), [("race", "data race"), ("overrun", "Invalid read")])
def test_check_fails_on_a_faulty_kernel(program, finding, tmp_path):
    assert finding in findings(program, tmp_path)
