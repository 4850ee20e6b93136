"""Describe argred's public interface from the outside, a line for each part.

``PYTHONPATH=CHECKOUT python tests/interface.py > tests/stored/interface-VERSION.txt`` records that of a release.
"""

import argparse
import inspect
import pkgutil
import tomllib
from functools import cache
from pathlib import Path
from unittest import mock

import loopy as lp
import numpy as np

import argred

ROOT = Path(__file__).parents[1]
STORED = ROOT / "tests" / "stored"
IMPORTS = ["argred.__version__", "argred.runtime.devices.default_queue"]  # the second is in a released example
OPERATORS = ["__add__", "__radd__", "__eq__", "__hash__", "__format__", "__str__"]
MISTAKES = {
    "an unknown rule for ties": lambda: argred.argmin(np.ones(3), ties="middle"),
    "an axis out of range": lambda: argred.argmin(np.ones(3), 1),
    "no candidate": lambda: argred.argmin(np.ones(0)),
    "a dtype without an order": lambda: argred.argmin(np.ones(3, complex)),
    "an out of floats": lambda: argred.argmin(np.ones((3, 3)), 0, np.ones(3)),
    "a where of floats": lambda: argred.argmin(np.ones(3), where=np.ones(3)),
    "an unknown metric": lambda: argred.nearest(np.ones((3, 3)), np.ones((3, 3)), metric="other"),
    "an order without a key": lambda: argred.Order(),
    "hardware without banks": lambda: argred.Hardware(banks=0),
    "an unknown preset": lambda: argred.Hardware.preset("other"),
    "a missing hardware file": lambda: argred.Hardware.load(STORED / "missing"),
    "a foreign hardware file": lambda: argred.Hardware.load(STORED / "tuning-1.csv"),
    "a missing file of centres": lambda: argred.Preshuffled.load(STORED / "missing"),
    "a foreign file of centres": lambda: argred.Preshuffled.load(STORED / "tuning-1.csv"),
}


def signature(function):
    parameters = [p.replace(annotation=p.empty) for p in inspect.signature(function).parameters.values()]
    return str(inspect.Signature(parameters))


def ancestry(kind):
    """Of argred's own exceptions, only one is public."""
    return " ".join(
        base.__name__
        for base in kind.__mro__[:-3]
        if base is argred.ArgredError or not base.__module__.startswith("argred")
    )


def describe(thing):
    if inspect.isclass(thing) and issubclass(thing, Exception):
        return f"is {ancestry(thing)}"
    # A constructor with private parameters is argred's own to call.
    is_public = callable(thing) and not any(name.startswith("_") for name in inspect.signature(thing).parameters)
    return signature(thing) if is_public else "exists"


def names():
    for module in (argred, argred.mpi):
        yield from ((f"{module.__name__}.{name}", describe(getattr(module, name))) for name in module.__all__)
    yield from ((name, describe(pkgutil.resolve_name(name))) for name in IMPORTS)


def members():
    """Taken from instances, so that a field may become a property."""
    kernel = argred.make_kernel("{[i]: 0 <= i < 4}", "y[i] = x[i]", lang_version=(2018, 2))
    report = argred.analyze(lp.add_dtypes(kernel, {"x": np.float32}), {})
    centres = argred.Preshuffled.load(STORED / "centres-1.npz")
    for thing in [report.accesses[0], argred.Hardware(), argred.Order("x"), centres, report, argred.Unknown(0, 1)]:
        kind = type(thing)
        for name in dir(thing):
            if not name.startswith("_"):
                is_on_class = inspect.ismethod(getattr(kind, name, None))
                yield f"{kind.__name__}{'()' * (not is_on_class)}.{name}", describe(getattr(thing, name))
            elif name in OPERATORS and getattr(kind, name) not in (getattr(object, name, None), None):
                yield f"{kind.__name__}().{name}", "exists"
    yield from ((f"Preshuffled().layout.{name}", "exists") for name in ["block"] if hasattr(centres.layout, name))


def errors():
    for name, mistake in MISTAKES.items():
        try:
            mistake()
        except Exception as error:
            yield f"the error for {name}", f"is {ancestry(type(error))}"


def command_line():
    """The parser is caught as the command's entry point is about to use it."""
    main = pkgutil.resolve_name(tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"]["argred"])
    with mock.patch.object(argparse.ArgumentParser, "parse_known_args", autospec=True, side_effect=SystemExit) as parse:
        try:
            main([])
        except SystemExit:
            yield from arguments("$ argred", parse.call_args.args[0])


def arguments(command, parser):
    positionals = [action for action in parser._actions if not action.option_strings]
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, subparser in action.choices.items():
                yield f"{command} {name}", "exists"
                yield from arguments(f"{command} {name}", subparser)
            continue
        facts = [
            {0: "no value", None: "one value"}.get(action.nargs, f"{action.nargs} values"),
            *["repeats"] * isinstance(action, argparse._AppendAction),
            *[f"default {action.default!r}"] * (action.default not in (None, argparse.SUPPRESS)),
            *["required"] * action.required,
        ]
        for flag in action.option_strings or [f"<positional {positionals.index(action) + 1}>"]:
            yield f"{command} {flag}", ", ".join(facts)


@cache
def interface():
    return dict([*names(), *members(), *errors(), *command_line()])


if __name__ == "__main__":
    print(*(f"{name}: {description}" for name, description in interface().items()), sep="\n")
