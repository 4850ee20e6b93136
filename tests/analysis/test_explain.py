"""``argred explain``."""

import runpy

import pytest
from PIL import Image
from support import ROOT

import argred
from argred.cli import main
from argred.schedules.table import Machine

TRANSPOSES = str(ROOT / "examples/transpose.py")


def test_users_kernel_with_source_and_picture(capsys, tmp_path):
    assert main(["explain", f"{TRANSPOSES}:tiled", "-s", "n=64", "--source", "--plot", str(tmp_path / "a.png")]) == 0
    output = capsys.readouterr().out
    assert "tile[32 * lid(0) + lid(1)];  // load tile: 31 bank conflicts; store out: 1 transaction\n" in output
    assert (0xD1, 0x49, 0x5B) in [colour for _, colour in Image.open(tmp_path / "a.png").convert("RGB").getcolors(9999)]


def test_untyped_kernel_on_other_hardware(capsys, tmp_path):
    (tmp_path / "mine.py").write_text("import argred\nknl = argred.get_argmin_kernel()\n")
    (tmp_path / "gpu.yaml").write_bytes("line_bytes: 4  # \xb5\r\n".encode("utf-16"))
    options = ["-s", "n=1000", "--dtype", "float64", "--hardware", str(tmp_path / "gpu.yaml")]
    assert main(["explain", str(tmp_path / "mine.py"), *options]) == 0
    assert "Load transactions: 2,000. Store transactions: 3." in capsys.readouterr().out


UNITS = """
import loopy as lp
def copy(name):
    return lp.make_kernel("{[i]: 0<=i<64}", "y[i] = x[i]", name=name, lang_version=(2018, 2))
halve = lp.make_function("{[j]: 0<=j<64}", "b[j] = a[j] / 2", name="halve", lang_version=(2018, 2))
caller = lp.make_kernel("{[i]: 0<=i<64}", "[i]: y[i] = halve([i]: x[i])", lang_version=(2018, 2))
calling = lp.merge([caller, halve])
two = lp.merge([copy("one"), copy("other")])
typed = lp.add_dtypes(copy("typed"), {"x": "float32"})
"""


@pytest.mark.parametrize(
    ("name", "dtypes", "status", "text"),
    [
        ("calling", ["float64"], 0, "double const *__restrict__ x"),
        ("calling", ["float64", "float32"], 0, "float const *__restrict__ x"),
        ("calling", ["x=float64", "x=float32", "float64"], 0, "float const *__restrict__ x"),
        ("typed", ["x=float64"], 1, "already has the type float32"),
        ("typed", ["z=float64"], 1, "no argument of typed"),
        ("two", ["float32"], 1, "one main kernel"),
    ],
)
def test_dtype_goes_to_the_main_kernel(capsys, tmp_path, name, dtypes, status, text):
    (tmp_path / "units.py").write_text(UNITS)
    assert main(["explain", f"{tmp_path}/units.py:{name}", "--source", *(f"--dtype={t}" for t in dtypes)]) == status
    assert text in "".join(capsys.readouterr())


def test_own_operation(capsys):
    assert main(["explain", "argmin", "--shape", "16384x16384", "--axis", "0", "--source"]) == 0
    output = capsys.readouterr().out
    assert "// load a: 2,048 transactions" in output
    assert output.splitlines()[0].endswith(": spread, vectorized.")


NESTS = """
import argred, loopy as lp
def make(text, **options):
    arguments = [lp.GlobalArg("a", "float32", shape="n,m"), lp.GlobalArg("ix", "int32", shape="n+1"), ...]
    return argred.make_kernel("{[i,j]: 0<=i<n and 0<=j<m}", text, arguments, **options)
ROWS = "ix[i] = argmin(j, a[i,j], j) {id=pick}"
rows, for_cuda, for_c = make(ROWS), make(ROWS, target=lp.CudaTarget()), make(ROWS, target=lp.CTarget())
preprocessed = lp.preprocess_kernel(rows)
chain = make("ix[i+1] = argmin(j, a[i,j] + ix[i], j) {id=pick}")
"""


@pytest.fixture
def nests(tmp_path):
    (tmp_path / "nests.py").write_text(NESTS)
    return str(tmp_path / "nests.py")


@pytest.mark.parametrize(
    ("name", "n", "m", "cpu_line"),
    [
        ("rows", 4096, 512, "pick: spread, vectorized"),
        ("rows", 2, 3, "pick: one worker"),
        ("chain", 4096, 2, "carries a dependency through 'ix'"),
    ],
)
def test_schedule_is_described_for_a_gpu_and_a_cpu(capsys, nests, name, n, m, cpu_line):
    assert main(["explain", f"{nests}:{name}", "-s", f"n={n}", "-s", f"m={m}", "--gpu", "A100"]) == 0
    gpu, cpu, report = capsys.readouterr().out.split("\n\n", 2)
    expected = argred.describe_schedule(runpy.run_path(nests)[name], Machine.typical_gpu("A100"), {"n": n, "m": m})
    assert gpu == f"Under parallelize, on a GPU (A100):\n{expected}"
    assert cpu.startswith("Under parallelize, on a CPU")
    assert cpu_line in cpu
    assert report.startswith("Warp 0")


@pytest.mark.parametrize(
    ("name", "start"),
    [
        ("for_cuda", "Under parallelize, on a GPU"),
        ("for_c", "No schedule from parallelize: "),
        ("preprocessed", "No schedule from parallelize: this unit is already preprocessed"),
    ],
)
def test_kernel_that_parallelize_refuses_for_a_device_is_still_analysed(capsys, nests, name, start):
    assert main(["explain", f"{nests}:{name}", "-s", "n=8", "-s", "m=8"]) == 0
    schedule, report = capsys.readouterr().out.split("\n\n", 1)
    assert schedule.startswith(start)
    assert report.startswith("Warp 0")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["argmim"], "no file, and none of argmin"),
        (["x" * 300], "no file"),
        (["argmin", "--hardware", "x" * 300], "no preset"),
        (["argmin"], "--shape"),
        (["argmin", "--shape", "4xfour"], "whole numbers"),
        (["argmin", "--shape", "4", "--dtype", "float"], "--dtype is 'float'"),
        (["argmin", "--shape", "4", "--hardware", "cray"], "no preset 'cray'"),
        (["topk", "--shape", "4", "-k", "5"], "k is 5"),
        ([TRANSPOSES], "Its kernels: plain, tiled, padded"),
        ([f"{TRANSPOSES}:plain"], "lacks 'n'"),
        ([f"{TRANSPOSES}:plain", "-s", "n=1,024"], "one number"),
        ([f"{TRANSPOSES}:plain", "-s", "n=64", "--group", "2"], "out of range"),
        ([f"{TRANSPOSES}:transpose"], "failed with TypeError"),
    ],
)
def test_mistake_gets_one_line(capsys, arguments, message):
    assert main(["explain", *arguments]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
