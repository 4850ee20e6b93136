"""The GPU schedules read whole lines and keep clear of each other's banks. This guards their speed without a GPU."""

from dataclasses import replace

import pytest

from argred.schedules.table import Machine, Row
from argred.tuning.workloads import Workload, waste

H200 = Machine.typical_gpu("H200")


def explain(machine, *workload, **options):
    return Workload(*workload).reports(machine, **options)


def costs(report, *arrays):
    """The transactions of the reads of these arrays, and those that would do, where their addresses are known."""
    reads = [a for a in report.accesses if a.array in arrays and a.ideal is not None]
    return sum(a.count for a in reads), sum(a.ideal for a in reads)


def avoidable_conflicts(report):
    # Hardware serves 64-bit elements to half of a warp at a time, so one conflict for each request is none.
    local = (a for a in report.accesses if a.space == "local" and a.ideal is not None)
    return [a for a in local if a.count > max(a.ideal, a.requests * a.array.startswith("shared_index"))]


@pytest.mark.parametrize(
    "workload",
    [
        ("argmin", "float32", (2**28,)),
        ("argmin", "float32", (2048, 131072), 1),
        ("argmin", "float32", (16384, 16384), 0),
        ("argmin", "float32", (2**24, 16), 0),
        ("nanargmax", "float16", (2**28,)),
        ("argmin", "int8", (2**28,)),
        ("argmin", "float32", (2**24, 33), 1),
        ("argmax", "float16", (32, 21, 2**18), 1),
        ("argmax", "uint8", (64, 2**18, 8), 1),
        ("cummin", "float32", (2048, 131072)),
        ("cummin", "float32", (16384, 16384), 0),
        ("segment_argmin", "float32", (2**28,), None, 2**24),
        ("argminmax", "float32", (2048, 131072), 1),
        ("topk", "float32", (2048, 131072), 1, 8),
        ("topk", "float32", (64, 2048), 1, 2048),
        ("nearest", "float32", (2**20, 1024, 3)),
        ("nearest", "float32", (2**18, 1024, 128)),
    ],
    ids=str,
)
def test_input_is_coalesced_and_banks_are_shared_out(workload):
    reports = explain(H200, *workload, warp=1)
    count, ideal = costs(reports[0], "a", "centers")
    assert count == ideal > 0
    assert not [access for report in reports for access in avoidable_conflicts(report)]


def test_short_rows_touch_each_line_no_more_than_four_times():
    """A work-item reads its own row of 64 bytes in four loads, of which three hit the cache."""
    count, ideal = costs(explain(H200, "argmin", "float32", (2**24, 16), 1)[0], "a")
    assert 0 < count <= 4 * ideal


@pytest.mark.parametrize("workload", [("uint8", (2**27, 3)), ("float32", (2**24, 17)), ("float16", (32, 21, 2**18))])
def test_results_of_short_rows_are_stored_in_whole_lines(workload):
    (report,) = explain(H200, "argmax", *workload, 1, warp=1)
    count, ideal = costs(report, "index")
    assert count == ideal > 0


def test_check_fails_on_a_bad_schedule():
    narrow = replace(H200, rows=(*H200.rows, Row(*["any"] * 5, (("tile_rows", 4), ("short_row", 0)))))
    assert waste(explain(narrow, "argmin", "float32", (16384, 16384), 0)) > 7
