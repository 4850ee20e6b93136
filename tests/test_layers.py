"""Imports point one way: a layer uses only the compiler core and the layers before it."""

import ast
from graphlib import TopologicalSorter

from support import ROOT

CORE_FOLDERS = ["compat", "files", "ir", "keys", "passes"]
LAYERS = [
    "schedules",
    "analysis",
    "runtime",
    "arrays",
    "distributed",
    "mpi",
    "tuning",
    "api",
    "__init__",
    "explain",
    "cli",
    "__main__",
]
MODULES = {".".join(path.relative_to(ROOT).with_suffix("").parts): path for path in ROOT.glob("argred/**/*.py")}


def imports_of(source):
    """The names of the modules, wherever in the file they are imported."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, "imports are absolute"
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if {name, f"{name}.__init__"} & MODULES.keys() else node.module for name in names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.Call) and getattr(node.func, "id", "") == "import_module":
            yield node.args[0].value


def layer(module):
    """-1 is the core."""
    name = [*module.split("."), "__init__"][1]
    return LAYERS.index(name) if name in LAYERS else -1


def violations(module, source):
    imported = set(imports_of(source))
    upwards = {name for name in imported if name.split(".")[0] == "argred" and layer(name) > layer(module)}
    return upwards | {name for name in imported if layer(module) < 0 and name.startswith("pyopencl")}


def test_no_module_imports_from_a_later_layer():
    assert {path.parent.name for path in ROOT.glob("argred/*/__init__.py")} <= {*LAYERS, *CORE_FOLDERS}
    assert not {module: found for module, path in MODULES.items() if (found := violations(module, path.read_text()))}


def test_no_modules_import_each_other():
    graph = {module.removesuffix(".__init__"): set(imports_of(path.read_text())) for module, path in MODULES.items()}
    assert len(list(TopologicalSorter(graph).static_order())) >= len(MODULES)


def test_check_finds_an_import_that_points_the_wrong_way():
    source = "import pyopencl\nfrom argred import domains, api\ndef f():\n  from argred.runtime.devices import x"
    assert violations("argred.ordering", source) == {"pyopencl", "argred.api", "argred.runtime.devices"}
