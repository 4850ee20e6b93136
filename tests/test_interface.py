"""Programs and scripts that were written for a release keep working.

stored/interface-0.1.0.txt was recorded at commit 6a730a4. It is never rewritten: a later release gets its own file.
"""

import inspect
from inspect import Parameter

import pytest
from interface import STORED, interface

RELEASES = sorted(STORED.glob("interface-*.txt"))
BY_POSITION = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD, Parameter.VAR_POSITIONAL)
BY_NAME = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
STARRED = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def parameters(signature):
    return list(inspect.signature(eval(f"lambda {signature[1:-1]}: None")).parameters.values())


def takes_every_call(old, new):
    unmatched = {parameter.name: parameter for parameter in new}
    for position, was in enumerate(old):
        if was.kind in BY_POSITION:
            found = [now for now in new[position : position + 1] if now.kind in BY_POSITION]
        else:
            found = [now for now in new if (now.kind == was.kind if was.kind in STARRED else now.name == was.name)]
        if not found:
            return False
        now = unmatched.pop(found[0].name)
        if was.kind in BY_NAME and (now.kind not in BY_NAME or now.name != was.name):
            return False
        if was.kind in STARRED and now.kind != was.kind:
            return False
        if was.default is not Parameter.empty and repr(now.default) != repr(was.default):
            return False
    return all(now.default is not Parameter.empty or now.kind in STARRED for now in unmatched.values())


def still_holds(old, new):
    if old.startswith("("):
        return new.startswith("(") and takes_every_call(parameters(old), parameters(new))
    if old.startswith("is "):
        return set(old.split()) <= set(new.split())
    return old in ("exists", new, f"{new}, required")


def breaks(old, new):
    changed = [name for name in old if name not in new or not still_holds(old[name], new[name])]
    demanded = [name for name in new.keys() - old if new[name].endswith("required") and command_of(name) in old]
    return {name: f"{old.get(name)} -> {new.get(name)}" for name in changed + demanded}


def command_of(argument):
    return argument.partition(" -")[0].partition(" <")[0]


def test_released_interface_is_whole():
    assert RELEASES
    for path in RELEASES:
        assert breaks(dict(line.split(": ", 1) for line in path.read_text().splitlines()), interface()) == {}


@pytest.mark.parametrize(
    ("old", "new", "holds"),
    [
        ("(a, b=1, *, c=2)", "(a, b=1, d=0, *, e=0, c=2, **more)", True),
        ("(a, *, c=2)", "(a=None, c=2)", True),
        ("(*args, c=2, **kwargs)", "(*rest, c=2, d=3, **more)", True),
        ("(a, b=1)", "(a, d=0, b=1)", False),
        ("(a, b=1)", "(x, b=1)", False),
        ("(a, b=1)", "(a, /, b=1)", False),
        ("(a, b=1)", "(a, *, b=1)", False),
        ("(a, b=1)", "(a, b=True)", False),
        ("(a, b=1)", "(a, b)", False),
        ("(a, *, c=2)", "(a)", False),
        ("(a)", "(a, *, c)", False),
        ("(a, *rest)", "(a, b=0, *rest)", False),
        ("(a, **more)", "(a)", False),
        ("(a)", "exists", False),
        ("is ValueError", "is ArgredError ValueError", True),
        ("is ArgredError ValueError", "is ArgredError", False),
        ("one value, required", "one value", True),
        ("one value", "one value, required", False),
        ("no value", "one value", False),
    ],
)
def test_check_tells_an_addition_from_a_break(old, new, holds):
    assert bool(breaks({"f": old}, {"f": new})) != holds


def test_check_finds_what_is_gone_or_newly_required():
    old = {"$ argred tune": "exists", "$ argred tune -i": "one value"}
    new = {"$ argred tune": "exists", "$ argred tune -x": "one value, required", "$ argred new -y": "required"}
    assert breaks(old, new).keys() == {"$ argred tune -i", "$ argred tune -x"}
