"""``argred explain``."""

import pytest
from PIL import Image
from support import ROOT

from argred.cli import main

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
    assert "// load a: 2,048 transactions" in capsys.readouterr().out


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
