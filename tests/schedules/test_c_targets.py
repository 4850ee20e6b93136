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


def test_header_declares_the_kernel_alone():
    t_unit = argred.parallelize(rows(lp.CTarget(), name="rows"), "cpu", {"n": 3, "m": 2**20})
    (declaration,) = (text for text in map(str, lp.generate_header(t_unit)) if "ARGRED_INLINE" not in text)
    assert declaration.startswith("void rows(float const *__restrict__ a, ")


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
    text = "free[i], malloc[i] = argmin(j, a[i,j] + group + arguments, j)"
    t_unit = argred.parallelize(rows(text=text), "cpu", {"n": 2, "m": 2**20})
    a = tricky("f4", (2, 100))
    out = run(t_unit, None, a=a, group=np.float32(0), arguments=np.float32(0))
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
