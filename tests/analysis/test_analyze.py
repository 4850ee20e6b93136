"""The counts, against figures that are known and against a walk through every thread and iteration."""

import runpy
from collections import Counter
from math import inf

import loopy as lp
import numpy as np
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st
from support import GPU, ROOT, in_work_group

import argred
from argred import Hardware, Unknown, analyze
from argred.analysis import simulation

TRANSPOSES = runpy.run_path(ROOT / "examples/transpose.py")
LOOP = ["{[t]: 0<=t<40}", "{[j]: 0<=j<m}", "{[k]: 0<=k<5}"]
LOCAL = lp.AddressSpace.LOCAL


def kernel(text, *args, domains=LOOP, dtype=np.float32, tags=None):
    args = [lp.GlobalArg("a", dtype, shape=None), lp.GlobalArg("out", dtype, shape=None), *args, ...]
    knl = lp.make_kernel(domains, text, args, lang_version=(2018, 2), silenced_warnings="write_race(*);v1_*")
    knl = lp.set_options(knl, enforce_array_accesses_within_bounds="no_check")
    return lp.tag_inames(knl, tags or {"t": "l.0"})


def counts(report):
    return report.load_transactions, report.store_transactions, report.bank_conflicts


def of(report, array, kind="load"):
    return sum(access.count for access in report.accesses if (access.array, access.kind) == (array, kind))


@pytest.mark.parametrize(("name", "expected"), [("plain", (1, 32, 0)), ("tiled", (1, 1, 31)), ("padded", (1, 1, 0))])
def test_transpose(name, expected):
    assert counts(analyze(TRANSPOSES[name], {"n": 1024})) == expected
    assert counts(analyze(TRANSPOSES[name], {"n": 64}, group=(1, 1), full=True)) == tuple(32 * n for n in expected)


@pytest.mark.parametrize("text", ["ix[i] = argmin(j, a[i,j], j)", "s[i] = sum(j, a[i,j])"])
def test_work_group_reduction_stores_once(text):
    knl = argred.make_kernel("{[i,j]: 0<=i<n and 0<=j<m}", text, outline=False, silenced_warnings="write_race(*)")
    knl = lp.tag_inames(in_work_group(lp.add_dtypes(knl, {"a": np.float32}), size=128), {"i": "g.0"})
    report = analyze(knl, {"n": 3, "m": 2**20}, full=True)
    assert (report.load_transactions, report.store_transactions) == (2**15, 1)


INDICES = [
    "t + 40*j", "33*t + j", "t*j", "j // 3 + 2*t", "(5*j + t) % 77", "(j >> 2) * 9 + (t & 3)",
    "abs(700 - 7*j - t)", "(3*j + k) // 7 * t", "(t + j) // 32 * 64 + k", "(t ^ j) + k",
    "900 if t + 8*j > 900 else t + 8*j", "t if j % 5 < 2 else 2000 + 3*j",
]  # fmt: skip
GUARDS = ["1 > 0", "t + j < 90", "j % 3 == t % 2", "t < 9 or j > 50 + k", "not (j // 10 == 4)"]


def walked(index, guard, m, size, hardware):
    """The lines, and the bank conflicts if the array were local."""
    lines = conflicts = 0
    index, guard = (compile(text, "", "eval") for text in (index, guard))
    for first in range(0, 40, hardware.warp_size):
        for j, k in np.ndindex(m, 5):
            threads = [{"t": t, "j": j, "k": k} for t in range(first, min(first + hardware.warp_size, 40))]
            touched = [
                eval(index, names) * size + byte for names in threads if eval(guard, names) for byte in range(size)
            ]
            lines += len({byte // hardware.line_bytes for byte in touched})
            words = {byte // hardware.bank_width for byte in touched}
            conflicts += max(Counter(word % hardware.banks for word in words).values(), default=1) - 1
    return lines, conflicts


@pytest.mark.parametrize("index", INDICES)
def test_counts_equal_a_plain_walk(request, index):
    machines = st.sampled_from([Hardware(), Hardware(16, 8, 32, 8), Hardware.preset("amd-gcn")])

    @seed(request.config.getoption("--draw") + INDICES.index(index))
    @settings(max_examples=4 * request.config.getoption("--effort"))
    @given(st.sampled_from(GUARDS), st.integers(60, 170), st.sampled_from(["i1", "f4", "c16"]), machines)
    def check(guard, m, dtype, hardware):
        text = f"for t, j, k\n if {guard}\n tile[{index}] = a[{index}]\n end\n end"
        knl = kernel(text, lp.TemporaryVariable("tile", dtype, 9999, LOCAL), dtype=dtype)
        report = analyze(lp.prioritize_loops(knl, "j,k"), {"m": m}, hardware=hardware, full=True)
        assert counts(report)[::2] == walked(index, guard, m, np.dtype(dtype).itemsize, hardware)

    check()


def test_cost_does_not_grow_with_the_trip_count(monkeypatch):
    monkeypatch.setattr(simulation, "_MOST_STATEMENTS", 400)
    text = """
        for t
            <> cursor = t  {id=start}
            for j
                out[(j // 6) * 64 + t] = a[cursor if cursor < 32*m - 33 else 32*m - 33]  {id=move, dep=start}
                cursor = cursor + 32  {dep=move}
            end
        end
    """
    assert counts(analyze(kernel(text, domains=LOOP[:2]), {"m": 2**25})) == (2**25, 2**25, 0)
    with pytest.raises(argred.ArgredError, match="smaller sizes"):
        analyze(kernel("out[t] = a[j*j]", domains=LOOP[:2]), {"m": 2**25})


def test_callee_and_partial_group():
    knl = argred.make_kernel("{[i,j]: 0<=i<n and 0<=j<m}", "v[i], ix[i] = argmin(j, abs(a[i,j] - b[j]), j)")
    knl = lp.split_iname(lp.add_dtypes(knl, {"a,b": np.float64}), "i", 64, outer_tag="g.0", inner_tag="l.0")
    report = analyze(knl, {"n": 103, "m": 1000}, group=(1,), warp=1)
    assert (of(report, "a"), of(report, "b"), report.store_transactions) == (7 * 1000, 1000, 2)
    assert "stride of 8,000 bytes" in report.findings[0]
    assert "// load a: 7,000 transactions; load b: 1,000 transactions" in report.source()


def test_vector_is_one_access_unless_loopy_unrolls_it():
    arrays = [lp.GlobalArg("x, y", np.float32, shape=(32, 4), dim_tags="c,vec")]
    options = {"domains": "{[t,v]: 0<=t<32 and 0<=v<4}", "tags": {"t": "l.0", "v": "vec"}}
    assert counts(analyze(kernel("y[t, v] = 2*x[t, v]", *arrays, **options), {})) == (4, 4, 0)
    assert counts(analyze(kernel("y[t, v] = x[t, 3 - v]", *arrays, **options), {})) == (16, 16, 0)


def test_each_device_kernel_has_its_own_grid():
    knl = lp.add_dtypes(argred.make_kernel("{[i]: 0<=i<n}", "ix = argmin(i, a[i], i)"), {"a": np.float16})
    knl = argred.parallelize(knl, GPU, {"n": 2**24})
    first, later = (analyze(knl, {"n": 2**24}, group=(group,)) for group in (0, 1))
    assert [len({access.stage for access in report.accesses}) for report in (first, later)] == [2, 1]
    assert (of(first, "ix", "store"), of(later, "ix", "store")) == (1, 0)
    assert later.accesses[0].count == later.accesses[0].ideal == 43_693  # lines: a sixth of the array, rounded up


def test_loop_on_the_host_repeats_each_device_kernel():
    text = """
        for t, j
            out[t] = a[t]  {id=copy, dep=*}
            ... gbarrier  {id=between, dep=copy}
            a[2*t] = out[t]  {id=spread, dep=between}
            ... gbarrier  {dep=spread}
        end
    """
    report = analyze(kernel(text, domains=LOOP[:2]), {"m": 9})
    assert len({access.stage for access in report.accesses}) == 2
    assert (of(report, "out", "store"), of(report, "a", "store")) == (9, 18)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("out[t] = a[place[t]]", Unknown(1, 32)),
        ("out[t] = a[64*t] if place[t] > 0 else 0", Unknown(0, 32)),
        ("out[t] = a[64*t]  {if=t < 3 or place[t] > 0}", Unknown(3, 32)),
        ("<> p = place[t] if t < 2 else t\n out[t] = a[p]", Unknown(1, 3)),
        ("<> m = place[t]\n out[t] = sum(j, a[j])", Unknown(0, inf)),
        ("<> p = t {id=p}\n p = 0 {id=q, dep=p, if=place[0] > 0}\n out[t] = a[p] {dep=q}", Unknown(1, 32)),
        ("out[t] = a[t] if t < 99 or place[t] > 0 else a[0]", 1),
    ],
)
def test_what_depends_on_data_is_unknown(text, expected):
    domains = LOOP[: 1 + ("m =" in text)]
    report = analyze(kernel(text, lp.GlobalArg("place", np.int32, shape=40), domains=domains), {})
    assert of(report, "a") == expected
    assert ("`a` depends on data" in str(report)) == isinstance(expected, Unknown)


def test_report_says_what_is_wrong():
    report = analyze(TRANSPOSES["plain"], {"n": 1024})
    assert report.findings == [
        "the store to `out` has a stride of 4,096 bytes between threads: 32 transactions, where 1 would do"
    ]
    assert "Load transactions: 1. Store transactions: 32." in str(report)
    shifted = analyze(kernel("out[t*t] = a[t + 1]", domains=LOOP[0]), {})
    assert [finding.split(":")[0] for finding in shifted.findings] == [
        "the load from `a` does not start at the edge of a line",
        "the store to `out` is scattered",
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"sizes": {}}, "lacks 'n'"),
        ({"sizes": {"n": 64, "m": 1}}, "names 'm'"),
        ({"sizes": {"n": 6.4}}, "whole number"),
        ({"sizes": {"n": 2**40}}, "int32 cannot hold"),
        ({"sizes": {"n": 50}}, "assumptions"),
        ({"group": (0, 2)}, r"group \(0, 2, 0\) is out of range: the grid is \(2, 2, 1\)"),
        ({"group": (-1,)}, "from 0 up"),
        ({"warp": 32}, "warp 32 is out of range: a group has 32"),
        ({"hardware": "nvidia"}, "Hardware.preset"),
        ({"t_unit": argred.get_argmin_kernel(), "sizes": {"n": 3}}, "type of a"),
    ],
)
def test_bad_argument_is_named(arguments, message):
    with pytest.raises(argred.ArgredError, match=message):
        analyze(**{"t_unit": TRANSPOSES["plain"], "sizes": {"n": 64}, **arguments})


def test_stored_hardware_file_opens():
    assert Hardware.load(ROOT / "tests/stored/hardware-1.yaml") == Hardware(16, 8, 64, 32)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("banks: 32\nbank_with: 4", "'bank_with' on line 2 is unknown. Did you mean 'bank_width'"),
        ("line_bytes: 128 B", "line_bytes is '128 B'"),
        ("warp_size: 0", "warp_size is 0"),
        ("banks: [1]", "banks is 'a list"),
        ("banks: 16\nbanks: 32", "twice"),
        ("version: 2", "version is 2"),
        ("banks: [", "not valid YAML"),
        ("", "lines such as"),
    ],
)
def test_bad_hardware_file_is_named(tmp_path, text, message):
    (tmp_path / "gpu.yaml").write_text(text)
    with pytest.raises(argred.ArgredError, match=f"gpu.yaml.*{message}"):
        Hardware.load(tmp_path / "gpu.yaml")
