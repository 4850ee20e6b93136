"""The package as a user installs it, and its manual."""

import doctest
import re
import shutil
import subprocess

import pytest
from support import ROOT, output_of

PIP = ["-m", "pip", "--disable-pip-version-check", "-q"]
OFFLINE = ["--no-deps", "--no-build-isolation", "--no-index"]


@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.only_where(holds=lambda source: source == "wheel")
def test_install_works_outside_the_checkout(tmp_path, source):
    clone, site = tmp_path / "clone", tmp_path / "site"
    shutil.copytree(ROOT / "argred", clone / "argred", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ["pyproject.toml", "README.md", "LICENSE"]:
        shutil.copy(ROOT / name, clone)
    if source == "wheel":
        output_of(*PIP, "wheel", *OFFLINE, "-w", tmp_path, clone)
        (requirement,) = tmp_path.glob("*.whl")
    else:
        for command in ["init -q", "add .", "-c user.name=test -c user.email= commit -q -m test"]:
            subprocess.run(["git", *command.split()], cwd=clone, check=True)
        requirement = f"git+{clone.as_uri()}"
    output_of(*PIP, "install", *OFFLINE, "--target", site, requirement)
    shutil.rmtree(clone)
    elsewhere = {"cwd": tmp_path, "PYTHONPATH": str(site)}
    program = "import argred, numpy; print(argred.__file__, argred.argmin(numpy.float32([3, 1, 1])))"
    assert output_of("-c", program, **elsewhere) == f"{site / 'argred' / '__init__.py'} 1\n"
    assert "works, default" in output_of(site / "bin" / "argred", "devices", **elsewhere)


def test_manual_builds_without_warnings(tmp_path):
    output_of("-m", "sphinx", "-W", "-q", "docs", tmp_path)
    assert "parallelize" in (tmp_path / "reference.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/tutorial.rst",
        "docs/data.rst",
        "docs/cuda.rst",
        "docs/family.rst",
        "docs/orderings.rst",
        "docs/schedules.rst",
        "docs/pytato.rst",
    ],
)
def test_sessions_in_the_manual_run(page):
    text = re.sub(r"(?m)^```.*$", "", (ROOT / page).read_text(encoding="utf-8"))
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    failed, attempted = runner.run(doctest.DocTestParser().get_doctest(text, {}, page, page, 0))
    assert attempted
    assert not failed
