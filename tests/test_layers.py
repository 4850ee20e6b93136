"""The package's structure: imports point one way, and only ``compat`` reaches into loopy."""

import ast
import importlib
import inspect
from collections import Counter
from functools import cache
from graphlib import CycleError, TopologicalSorter

import loopy as lp
import pytest
from support import ROOT

from argred.compat.callees import Callee

#: Each imports only from itself and from those before it.
LAYERS = """
    errors compat ir files dtypes ordering sites keys mappers callables passes codegen orders backends schedules
    analysis inputs runtime operations distributed tuning api mpi torch __init__ cli __main__
""".split()  # noqa: SIM905
MAX_FILES_AT_THE_TOP = 12
MAX_FILES_WITH_PYOPENCL = 8
#: What loopy documents for a scalar function to override.
SCALAR_FUNCTION_METHODS = {"name", "with_types", "with_descrs", "generate_preambles", "emit_call", "emit_call_insn"}

SOURCES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): path.read_text() for path in ROOT.glob("argred/**/*.py")
}


def layer_of(module):
    return [*module.split("."), "__init__"][1]


def outside_compat(sources):
    return {module: source for module, source in sources.items() if layer_of(module) != "compat"}


@cache
def parsed(source):
    return list(ast.walk(ast.parse(source)))


def nodes(source, kind):
    return [node for node in parsed(source) if isinstance(node, kind)]


def imports_of(source):
    """The names of the modules, wherever in the file they are imported."""
    for node in nodes(source, ast.ImportFrom):
        assert not node.level, "imports are absolute"
        names = (f"{node.module}.{alias.name}" for alias in node.names)
        yield from (name if {name, f"{name}.__init__"} & SOURCES.keys() else node.module for name in names)
    yield from (alias.name for node in nodes(source, ast.Import) for alias in node.names)
    calls = (node for node in nodes(source, ast.Call) if ast.unparse(node.func).endswith("import_module"))
    yield from (call.args[0].value for call in calls if isinstance(call.args[0], ast.Constant))


def importers(sources, *packages):
    return {m for m, source in sources.items() if any(name.split(".")[0] in packages for name in imports_of(source))}


def unlisted_layers(sources):
    return {layer_of(module) for module in sources} - set(LAYERS)


def too_many_files_at_the_top(sources):
    files = [module for module in sources if module.count(".") == 1]
    return files if len(files) > MAX_FILES_AT_THE_TOP else []


def upward_imports(sources):
    rank = {name: position for position, name in enumerate(LAYERS)}
    return {
        (module, name)
        for module, source in sources.items()
        for name in imports_of(source)
        if name.split(".")[0] == "argred" and rank.get(layer_of(name), -1) > rank.get(layer_of(module), len(rank))
    }


def import_cycle(sources):
    graph = {module.removesuffix(".__init__"): set(imports_of(source)) for module, source in sources.items()}
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return error.args[1]
    return []


def loopy_internals(sources):
    """Submodules and private names of loopy, whether they are imported or reached as attributes."""
    found = set()
    for module, source in outside_compat(sources).items():
        found |= {(module, name) for name in imports_of(source) if name.startswith("loopy.")}
        aliases = {a.asname or a.name for node in nodes(source, ast.Import) for a in node.names if a.name == "loopy"}
        names = [node.attr for node in nodes(source, ast.Attribute) if getattr(node.value, "id", None) in aliases]
        names += [a.name for node in nodes(source, ast.ImportFrom) if node.module == "loopy" for a in node.names]
        found |= {(module, name) for name in names if name.startswith("_") or inspect.ismodule(getattr(lp, name, None))}
    return found


def private_names_from_compat(sources):
    imports = [(m, node) for m, source in outside_compat(sources).items() for node in nodes(source, ast.ImportFrom)]
    names = [(m, alias.name) for m, node in imports if node.module.startswith("argred.compat") for alias in node.names]
    return {(module, name) for module, name in names if name.startswith("_")}


def isl_users(sources):
    return importers(outside_compat(sources), "islpy", "namedisl")


def pyopencl_in_the_compiler(sources):
    compiler = LAYERS[LAYERS.index("ir") : LAYERS.index("backends")]
    return {module for module in importers(sources, "pyopencl") if layer_of(module) in compiler}


def too_many_pyopencl_users(sources):
    users = importers(sources, "pyopencl")
    return users if len(users) > MAX_FILES_WITH_PYOPENCL else set()


def eval_or_exec(sources):
    return {m for m, source in sources.items() if any(node.id in ("eval", "exec") for node in nodes(source, ast.Name))}


def doubled_class_names(sources):
    counts = Counter(node.name.lstrip("_") for source in sources.values() for node in nodes(source, ast.ClassDef))
    return {name for name, count in counts.items() if count > 1}


#: Each check, with sources that break its rule.
BREACHES = [
    (unlisted_layers, {"argred.misc.tools": ""}),
    (too_many_files_at_the_top, {f"argred.file{k}": "" for k in range(MAX_FILES_AT_THE_TOP + 1)}),
    (upward_imports, {"argred.ordering": "from argred import api"}),
    (upward_imports, {"argred.compat.kernel": "def f():\n  from argred.ir.builder import Builder"}),
    (upward_imports, {"argred.api": "importlib.import_module('argred.cli')"}),
    (import_cycle, {"argred.ir.a": "import argred.ir.b", "argred.ir.b": "import argred.ir.a"}),
    (loopy_internals, {"argred.mappers": "from loopy.symbolic import parse"}),
    (loopy_internals, {"argred.mappers": "from loopy import symbolic"}),
    (loopy_internals, {"argred.mappers": "import loopy as lp\nlp.kernel.data.Iname"}),
    (loopy_internals, {"argred.mappers": "import loopy\nloopy._DEFAULT_TARGET"}),
    (private_names_from_compat, {"argred.mappers": "from argred.compat.names import _preprocess_single_kernel"}),
    (isl_users, {"argred.ir.ranges": "import islpy as isl"}),
    (isl_users, {"argred.ir.ranges": "from namedisl import Set"}),
    (pyopencl_in_the_compiler, {"argred.ordering": "import pyopencl.array"}),
    (too_many_pyopencl_users, {f"argred.runtime.f{k}": "import pyopencl" for k in range(MAX_FILES_WITH_PYOPENCL + 1)}),
    (eval_or_exec, {"argred.api": "eval('1')"}),
    (eval_or_exec, {"argred.api": "run = exec"}),
    (doubled_class_names, {"argred.api": "class Plan: ...", "argred.mpi": "class _Plan: ..."}),
]


@pytest.mark.parametrize("check", dict(BREACHES))
def test_package_has_no(check):
    assert not check(SOURCES)


@pytest.mark.parametrize(("check", "sources"), BREACHES)
def test_check_finds(check, sources):
    assert check(sources)


def extends_loopy(cls):
    """Does this derive from a class of loopy? Errors, and scalar functions with the documented methods, don't count."""
    inherited = {base for base in cls.__mro__ if base.__module__.split(".")[0] == "loopy"}
    if not inherited or issubclass(cls, lp.LoopyError):
        return False
    if not inherited <= set(lp.ScalarCallable.__mro__):
        return True
    others = {name for name in dir(lp.ScalarCallable) if not name.startswith("_")} - SCALAR_FUNCTION_METHODS
    return any(getattr(cls, name) is not getattr(lp.ScalarCallable, name) for name in others)


def test_only_compat_has_subclasses_of_loopys_classes():
    names = [name.removesuffix(".__init__") for name in outside_compat(SOURCES) if name != "argred.__main__"]
    classes = [
        cls
        for module in map(importlib.import_module, names)
        for _, cls in inspect.getmembers(module, inspect.isclass)
        if cls.__module__ == module.__name__
    ]
    assert len(classes) > 50
    assert not list(filter(extends_loopy, classes))


@pytest.mark.parametrize(
    ("base", "method", "is_found"),
    [
        (lp.CallableKernel, "with_types", True),
        (lp.ScalarCallable, "with_added_arg", True),
        (Callee, "with_types", True),
        (lp.ScalarCallable, "with_types", False),
    ],
)
def test_check_finds_a_subclass(base, method, is_found):
    assert extends_loopy(type("Subclass", (base,), {method: lambda *args: None, "__module__": __name__})) == is_found
