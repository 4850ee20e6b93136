"""An inner reduction that two passes share is computed once."""

from dataclasses import replace

import loopy as lp
import numpy as np
import pytest
from schedules.users_kernels import DEVICES, Case, squared
from support import CPU, GPU, run

import argred

both = pytest.mark.parametrize("kind", DEVICES)


def excess(x, y):
    distances = squared(x, y)
    return {"ix": distances.argmin(1), "total": (distances - distances.min(1, keepdims=True)).sum(1)}


#: The last sizes are past the room for kept results.
TWO_PASSES = Case(
    "{[i,j,k,c,e]: 0<=i<n and 0<=j,k<m and 0<=c,e<dim}",
    """
    for i
      <> least, ix[i] = argmin(j, sum(c, (x[i,c] - y[j,c])**2), j)
      total[i] = sum(k, sum(e, (x[i,e] - y[k,e])**2) - least)
    end
    """,
    {"n": 4096, "m": 32, "dim": 128},
    {"x": "n,dim", "y": "m,dim"},
    excess,
    [(70, 17, 5), (3, 64, 1), (33, 65, 9)],
)


def loads_of_y(case, device, m):
    report = argred.analyze(argred.parallelize(case.unit(), device, case.hints), {"n": 64, "m": m, "dim": 8}, full=True)
    return sum(access.requests for access in report.accesses if access.array == "y")


@pytest.mark.parametrize("device", [CPU, GPU], ids=["cpu", "gpu"])
def test_second_pass_reads_no_operand_unless_there_was_no_room(device):
    assert 1.9 * loads_of_y(TWO_PASSES, device, 64) / 64 < loads_of_y(TWO_PASSES, device, 256) / 256


@pytest.mark.either_schedule
@both
@pytest.mark.parametrize("hints", [{}, {"n": 2, "m": 2**16}], ids=["many_rows", "few_rows"])
def test_kept_results_are_right_at_any_size(queue, kind, hints):
    replace(TWO_PASSES, hints=TWO_PASSES.hints | hints).check(queue, DEVICES[kind])


def test_lanes_along_the_kept_results_of_a_tile_of_rows(queue):
    text = TWO_PASSES.text.replace("y[j,c]", "y[c,j]").replace("y[k,e]", "y[e,k]")
    case = replace(TWO_PASSES, text=text, shapes={"x": "n,dim", "y": "dim,m"}, oracle=lambda x, y: excess(x, y.T))
    case = replace(case, hints={"n": 2**14, "m": 16, "dim": 128})
    assert "lanes along j; tiles of 4 i" in str(case.nest_of(CPU, "insn"))
    case.check(queue, CPU)


def test_operand_that_changes_between_the_passes_is_read_again(queue):
    def oracle(x, y):
        moved = x + np.eye(1, x.shape[1])
        return {"ix": squared(x, y).argmin(1), "total": squared(moved, y).sum(1)}

    text = """
    for i
      ix[i] = argmin(j, sum(c, (x[i,c] - y[j,c])**2), j) {id=first, dep=*}
      x[i,0] = x[i,0] + 1 {id=move, dep=first}
      total[i] = sum(k, sum(e, (x[i,e] - y[k,e])**2)) {dep=move}
    end
    """
    case = replace(TWO_PASSES, text=text, oracle=oracle, args=(lp.GlobalArg("x", np.float32, "n,dim"),))
    case.check(queue, CPU)


def in_sweeps(x, y, steps):
    y, total = y.copy(), np.zeros(len(x) + 1)
    for t in range(steps):
        total[t:-1] = excess(x[t:], y)["total"]
        y += total[0] > 0
    return total


@both
def test_rows_inside_the_hosts_loop_keep_their_results_in_the_workers_memory(queue, kind):
    """Their number changes from step to step, so no array could have an element for each."""
    text = TWO_PASSES.text.replace("j)\n", "j) {id=pick, dep=*}\n").replace("- least)", "- least) {id=add, dep=*pick}")
    t_unit = argred.make_kernel(
        ["{[t]: 0<=t<steps}", "{[i]: t<=i<n}", "{[j,k,l,c,e,f]: 0<=j,k,l<m and 0<=c,e,f<dim}"],
        f"for t\n {text}\n y[l,f] = y[l,f] + (1 if total[0] > 0 else 0) {{dep=add}}\n end",
        [
            lp.GlobalArg("x", np.float32, "n,dim"),
            lp.GlobalArg("y", np.float32, "m,dim"),
            lp.GlobalArg("total", np.float32, "n+1"),
            lp.GlobalArg("ix", np.int32, "n"),
            ...,
        ],
    )
    hints = {"steps": 10, "n": 2**16, "m": 64, "dim": 128}
    assert "the host counts t" in str(argred.describe_schedule(t_unit, DEVICES[kind], hints))
    given = TWO_PASSES.inputs({"n": 50, "m": 9, "dim": 7}, has_nan=False)
    expected = in_sweeps(**given, steps=3)
    out = run(argred.parallelize(t_unit, DEVICES[kind], hints), queue, **given, steps=3, total=np.zeros(51, np.float32))
    np.testing.assert_array_equal(out["total"], expected)
