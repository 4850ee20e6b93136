"""The source for each target, and what that source computes."""

import ctypes
import re
import shutil
import subprocess
from types import SimpleNamespace

import loopy as lp
import numpy as np
import pyopencl as cl
import pytest
from golden_kernels import GENERAL, KERNELS, general, rows
from schedules.users_kernels import MEASURED
from support import GPU, ROOT, assert_golden, assert_same, oracle, output_of, run, tricky

import argred
from argred.backends.c.entries import entry_function
from argred.compat.targets import with_extended_target

GOLDEN = ROOT / "tests" / "golden"
A, B = tricky(np.float32, (3, 70_001)), np.zeros(70_001, np.float32)


def named(suffix):
    return pytest.mark.parametrize("name", [name for name in KERNELS if name.endswith(suffix)])


@pytest.fixture(scope="module")
def expected():
    return oracle(abs(A))


def test_source_equals_the_golden_files(request, tmp_path):
    folder = GOLDEN if request.config.getoption("--update-golden") else tmp_path
    output_of("tests/golden_kernels.py", folder, PYTHONHASHSEED="0", LOOPY_NO_CACHE="1")  # loopy iterates over sets
    assert {path.name for path in GOLDEN.iterdir()} == {*KERNELS, *GENERAL, "arrays"}
    for name in [*KERNELS, *GENERAL]:
        assert_golden(folder / name, GOLDEN / name)


def launcher(queue, name, t_unit):
    """Runs the golden file *name* with the host code of *t_unit*."""
    invoker = lp.set_options(t_unit, return_dict=True).executor(queue.context).translation_unit_info().invoker
    kernels = cl.Program(queue.context, (GOLDEN / name).read_text()).build().all_kernels()
    by_name = SimpleNamespace(**{k.function_name: k for k in kernels})
    return lambda **arguments: invoker(by_name, queue, None, None, True, **arguments)[1]


@named(".cl")
def test_opencl_file_runs(queue, expected, name):
    out = launcher(queue, name, KERNELS[name.replace(".opencl", ".pyopencl")]())(a=A, b=B)
    assert_same((out["v"], out["ix"]), expected)


@pytest.mark.parametrize("name", GENERAL)
def test_file_of_the_general_schedule_runs(queue, name):
    case, t_unit = MEASURED[GENERAL[name][0]], general(name)
    if name.endswith(".cl"):
        case.compare(launcher(queue, name, t_unit))
        return
    t_unit = with_extended_target(t_unit, builder=build_golden_softmax)
    case.compare(lambda **arguments: run(t_unit, None, **arguments))


def build_golden_softmax(source, *arguments):
    return entry_function((GOLDEN / "softmax.cpu.c").read_text(), *arguments)


def arguments_of(source):
    signature = re.search(r"\brows\((.*)\)\n\{", source).group(1)
    return [parameter.split()[-1] for parameter in signature.split(",")]


@named(".c")
def test_c_file_runs(tmp_path, expected, name):
    subprocess.run(["cc", "-std=c99", "-shared", "-fPIC", "-o", tmp_path / "rows.so", GOLDEN / name, "-lm"], check=True)
    arrays = {"a": A, "b": B, "v": np.empty(3, np.float32), "ix": np.empty(3, np.int32)}
    values = {key: ctypes.c_void_p(array.ctypes.data) for key, array in arrays.items()} | {"n": 3, "m": len(B)}
    ctypes.CDLL(str(tmp_path / "rows.so")).rows(*(values[key] for key in arguments_of((GOLDEN / name).read_text())))
    assert_same((arrays["v"], arrays["ix"]), expected)


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
@named(".cu")
def test_cuda_file_compiles(tmp_path, name):
    subprocess.run(["nvcc", "--ptx", "-o", tmp_path / "rows.ptx", GOLDEN / name], check=True)
    assert ".entry rows(" in (tmp_path / "rows.ptx").read_text()


@named(".cu")
def test_cuda_file_runs(expected, name):
    cupy = pytest.importorskip("cupy", reason="needs CuPy and a GPU")
    source, t_unit = (GOLDEN / name).read_text(), lp.preprocess_kernel(KERNELS[name]())
    grid, block = t_unit["rows"].get_grid_size_upper_bounds_as_exprs(t_unit.callables_table)
    values = {"a": cupy.asarray(A), "b": cupy.asarray(B), "v": cupy.empty(3, np.float32), "ix": cupy.empty(3, np.int32)}
    values |= {"n": np.int32(3), "m": np.int32(len(B))}
    cupy.RawKernel(source, "rows")(grid or (1,), block or (1,), tuple(values[key] for key in arguments_of(source)))
    assert_same((values["v"].get(), values["ix"].get()), expected)


@pytest.mark.parametrize(("target", "word"), [(lp.CudaTarget, "__global__"), (lp.OpenCLTarget, "__kernel")])
def test_target_without_host_code_gets_both_stages(target, word):
    source = argred.generate_code(argred.parallelize(rows(target), GPU, {"n": 2, "m": 2**20}))
    assert source.count(word) == source.count(f"{word} void") == 2
    assert "ix[" in source


@pytest.mark.parametrize("outline", [True, False])
def test_target_is_replaced_after_the_rewrite(queue, expected, outline):
    t_unit = argred.rewrite(rows(lp.PyOpenCLTarget, outline).copy(target=lp.ExecutableCTarget()))
    out = run(t_unit, queue, a=A, b=B)
    assert_same((out["v"], out["ix"]), expected)


def test_host_data_runs_through_c_without_opencl(tmp_path):
    program = """
import warnings, numpy as np, pyopencl as cl, argred
cl.get_platforms = lambda: []
a = np.array([[3, 1, 1], [np.nan, 2, 0]])
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    print(argred.argmin(a), argred.nanargmax(a.astype(">f2").T, 0, where=[[False], [True], [True]]), end=" ")
    print(argred.nearest(a[:1], argred.preshuffle([[0, 0, 0], [3, 1, 2]])))
print(*(f"{w.filename}: {w.message}" for w in caught if w.category is RuntimeWarning), sep="\\n")
"""
    result, warning = output_of("-c", program, PYOPENCL_CTX="", ARGRED_BACKEND="").splitlines()
    assert result == "3 [1 1] [1]"
    assert not warning
