"""``parallelize(t_unit, "cpu")``, and the C that the array functions run, under each compiler and register size."""

import ctypes
import subprocess

import loopy as lp
import numpy as np
import pytest
from loopy.target.c.c_execution import CCompiler
from support import (
    C_TARGET,
    assert_same,
    every_compiler,
    native,
    oracle,
    output_of,
    run,
    running_oracle,
    segment_oracle,
    sorted_oracle,
    tricky,
)

import argred
from argred.runtime.devices import backend_named

ROWS = "{[i,j]: 0<=i<n and 0<=j<m}"
PAIRS = "{[i,j,c]: 0<=i<n and 0<=j<m and 0<=c<d}"


def rows(target=C_TARGET, text="v[i], ix[i] = argmin(j, a[i,j], j)", dtype=np.float32, **options):
    return argred.make_kernel(ROWS, text, [lp.GlobalArg("a", dtype, shape="n,m"), ...], target=target, **options)


@every_compiler
@pytest.mark.parametrize("flags", [["-std=c99", "-O0"], ["-O2", "-march=native"]], ids=["plain", "native"])
def test_source_builds_without_a_warning_and_takes_the_kernels_arguments(tmp_path, compiler, flags):
    t_unit = argred.parallelize(rows(lp.CTarget(), name="rows"), "cpu", {"n": 3, "m": 2**20})
    (tmp_path / "rows.c").write_text(argred.generate_code(t_unit))
    threads = ["-fopenmp"] * (compiler == "gcc")  # clang's OpenMP is a package of its own
    options = [*flags, *threads, "-Wall", "-Wextra", "-Werror", "-Wno-psabi", "-shared", "-fPIC"]
    subprocess.run([compiler, *options, "rows.c", "-o", "rows.so", "-lm"], cwd=tmp_path, check=True)
    assert (b"GOMP_parallel" in (tmp_path / "rows.so").read_bytes()) == bool(threads)
    arrays = {"a": tricky("f4", (3, 20_001)), "v": np.empty(3, "f4"), "ix": np.empty(3, "i4")}
    values = {name: ctypes.c_void_p(array.ctypes.data) for name, array in arrays.items()} | {"n": 3, "m": 20_001}
    ctypes.CDLL(str(tmp_path / "rows.so")).rows(*(values[arg.name] for arg in t_unit["rows"].args))
    assert_same((arrays["v"], arrays["ix"]), oracle(arrays["a"]))


def test_header_compiles_and_two_files_with_hooks_link(tmp_path):
    for name in ("select", "random"):  # which stdlib.h would take
        t_unit = argred.parallelize(rows(lp.CTarget(), name=name), "cpu", {"n": 3, "m": 2**20})
        (tmp_path / f"{name}.c").write_text(argred.generate_code(t_unit))
    header = "\n".join(["#include <stdbool.h>\n#include <stdint.h>", *map(str, lp.generate_header(t_unit))])
    assert "void random(float const *__restrict__ a, " in header
    (tmp_path / "header.c").write_text(header)
    subprocess.run(["gcc", "-shared", "-fPIC", "-DARGRED_HOOKS", *tmp_path.glob("*.c")], cwd=tmp_path, check=True)


def test_serial_kernel_is_not_touched_by_a_scheduled_one():
    argred.generate_code(argred.parallelize(rows(lp.CTarget(), dtype=np.int16), "cpu"))
    serial = rows(lp.CTarget(), dtype=np.int16, outline=False, name="after")
    assert "static void argred_argmin_step_int16" in argred.generate_code(serial)


def test_two_entrypoints_share_a_step():
    t_unit = lp.merge([rows(name=name) for name in ("one", "other")]).with_entrypoints({"one", "other"})
    t_unit, a = argred.parallelize(t_unit, "cpu", {"n": 2, "m": 2**20}), tricky("f4", (2, 100))
    for name in ("one", "other"):
        assert_same(run(t_unit, None, name, a=a)["ix"], oracle(a)[1])


def test_unsigned_size_leaves_no_room_in_a_short_array():
    program = """
import mmap, ctypes, numpy as np, loopy as lp, argred
args = [lp.ValueArg("n", np.uint32), ...]
t_unit = argred.make_kernel("{[j]: 0<=j<n}", "v = sum(j, a[j])", args, target=lp.ExecutableCTarget())
pages = np.frombuffer(mmap.mmap(-1, 2 * mmap.PAGESIZE), np.uint8)
assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(pages.ctypes.data + mmap.PAGESIZE), mmap.PAGESIZE, 0)
a = pages[mmap.PAGESIZE - 12 : mmap.PAGESIZE].view("f4")
a[:] = 1, 2, 4
print(argred.parallelize(t_unit, "cpu", {"n": 10**7})(a=a)[1][0])
"""
    assert output_of("-c", program) == "7.0\n"


@pytest.mark.parametrize("text", ["top[i] = max(j, a[i,j])", "top[i] = max(k, a[i,k])\nix[i] = argmin(j, a[i,j], j)"])
def test_own_groups_stay(text):
    domains = [ROWS, "{[k]: 0<=k<m}"][: 1 + ("k" in text)]
    t_unit = lp.tag_inames(argred.make_kernel(domains, text, target=C_TARGET), {"i": "g.0"})
    for dtype in ("f4", "i8"):
        a = np.random.default_rng(0).integers(-99, 0, (7, 100)).astype(dtype)
        assert_same(run(argred.parallelize(t_unit, "cpu", {}), None, a=a)["top"], a.max(1))


def test_own_work_items_are_refused():
    with pytest.raises(argred.ArgredError, match=r"'i_inner' is tagged l\.0.*only the axis g\.0"):
        argred.describe_schedule(lp.split_iname(rows(), "i", 4, outer_tag="g.0", inner_tag="l.0"), "cpu")


def test_types_may_come_with_the_first_call():
    t_unit = argred.parallelize(rows(dtype=None), "cpu", {"n": 2, "m": 2**20})
    for dtype in ("f8", "u1"):
        a = tricky(dtype, (2, 5003))
        out = run(t_unit, None, a=a)
        assert_same((out["v"], out["ix"]), oracle(a))


def test_description_is_of_threads_and_vectors():
    (nest,) = argred.describe_schedule(rows(), native(8), {"n": 4096, "m": 4096}).nests
    assert nest.spread
    assert nest.vectorized


def test_operand_is_not_fused_but_a_sum_is():
    a, b = np.float32([1 + 2**-12] * 40), np.float32([-(1 + 2**-11)] * 40)
    text = "v, ix = argmin(j, a[j]*a[j] + b[j], j)"
    t_unit = argred.parallelize(argred.make_kernel("{[j]: 0<=j<n}", text, target=C_TARGET), "cpu")
    assert run(t_unit, None, a=a, b=b)["v"] == (a * a + b)[0] == 0  # in one rounding, it would be 2**-24
    distances = argred.make_kernel(PAIRS, "ix[i] = argmin(j, sum(c, (x[i,c] - y[j,c])**2), j)", target=C_TARGET)
    distances = argred.parallelize(lp.add_dtypes(distances, {"x,y": np.float32}), "cpu")
    assert "argred_fmaf(" in argred.generate_code(distances)
    x, y = (np.random.default_rng(n).random((n, 19), np.float32) for n in (37, 1))
    for m in (3, 17, 1001):  # twins tie, in a vector and outside of one
        assert not run(distances, None, x=x, y=np.repeat(y, m, 0))["ix"].any()


def test_names_of_the_user_may_be_those_of_the_c_library():
    text = "free[i], malloc[i] = argmin(j, a[i,j] + group + linux, j)"
    t_unit = argred.parallelize(rows(text=text), "cpu", {"n": 2, "m": 2**20})
    a = tricky("f4", (2, 100))
    out = run(t_unit, None, a=a, group=np.float32(0), linux=np.float32(0))
    assert_same(out["malloc"], oracle(a)[1])


def test_build_options_and_the_compilers_macros_count():
    target = lp.ExecutableCTarget(CCompiler(defines=["UNITS=1"]))
    args = [lp.GlobalArg("a", np.float32, shape="n"), lp.GlobalArg("out", np.int32, shape=1), ...]
    store = lp.CInstruction([], "out[0] = TENS + UNITS;", assignees="out[0]")
    t_unit = argred.make_kernel("{[j]: 0<=j<n}", ["v, ix = argmin(j, a[j], j)", store], args, target=target)
    t_unit = lp.set_options(argred.parallelize(t_unit, "cpu"), build_options=["-DTENS=40"])
    out = run(t_unit, None, a=-np.arange(100, dtype="f4"), out=np.zeros(1, np.int32))
    assert (out["out"][0], out["ix"]) == (41, 99)


def test_temporaries_beyond_all_memory_are_an_error():
    t_unit = argred.make_kernel(
        ["{[i,k]: 0<=i<n and 0<=k<m}", "{[j]: 0<=j<n}"],
        "t[i,k] = i + k {id=fill}\nix = argmin(j, t[j, j % m], j) {dep=fill}",
        [lp.TemporaryVariable("t", np.float64, "n,m", lp.AddressSpace.GLOBAL), ...],
        target=C_TARGET, index_dtype=np.int64, assumptions="m > 0",
    )  # fmt: skip
    t_unit = argred.parallelize(t_unit, "cpu", {"n": 4096, "m": 4096})
    assert run(t_unit, None, n=5, m=3)["ix"] == 0
    with pytest.raises(MemoryError, match="temporaries"):
        run(t_unit, None, n=2**40, m=2**40)


@pytest.mark.parametrize(
    ("target", "device", "message"),
    [
        (lp.CTarget(), "gpu", "or 'cpu', not 'gpu'"),
        (lp.CudaTarget(), "cpu", "'cpu' is for the C targets"),
        (lp.CTarget(fortran_abi=True), "cpu", "fortran_abi"),
    ],
)
def test_wrong_pair_of_target_and_device(target, device, message):
    with pytest.raises(argred.ArgredError, match=message):
        argred.parallelize(rows(target), device)


@pytest.mark.usefixtures("in_c")
@every_compiler
@pytest.mark.parametrize(("lanes", "dtypes"), [(4, ("f2", "i8")), (8, ("?", "f8")), (16, ("f2", "u1"))])
def test_array_functions_under_any_compiler_and_register_size(monkeypatch, forget_plans, compiler, lanes, dtypes):
    monkeypatch.setenv("CC", compiler)
    state = backend_named("c").state
    monkeypatch.setattr(state, "machine", native(lanes))
    monkeypatch.setattr(state, "builds", type(state.builds)(64))
    forget_plans()
    for dtype in dtypes:
        a = tricky(dtype, (37, 211), lanes)
        assert_same(argred.argmax(a, 1, return_value=True), oracle(a, "argmax"))
        assert_same(argred.argmin(a, 0, ties="last", return_value=True), oracle(a.T, "argmin", "last"))
    assert_same(argred.argmin(a.reshape(-1)[:7800].reshape(-1, 3), 1), a.reshape(-1)[:7800].reshape(-1, 3).argmin(1))
    assert_same(argred.topk(a, 5)[1], sorted_oracle(a, "argmax")[:, :5])
    assert_same(argred.topk(a.ravel(), 5)[1], sorted_oracle(a.ravel(), "argmax")[:5])
    assert_same(argred.cummin(a)[1], running_oracle(a))
    offsets = np.arange(0, a.size, 41)
    assert_same(argred.segment_argmin(a.ravel(), offsets), segment_oracle(a.ravel(), offsets))
    x, y = (np.random.default_rng(n).integers(0, 9, (n, 3)).astype("f4") for n in (150, 301))
    assert_same(argred.nearest(x, y), ((x[:, None] - y) ** 2).sum(-1).argmin(1))
