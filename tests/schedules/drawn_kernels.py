"""Whole kernels, drawn from a small grammar that writes each of them twice: for loopy, and as plain Python.

The data are small integers, so a sum has the same bits in any order. The Python form raises :class:`InexactError` where
that would not hold, and those sizes are passed over. As a script, this checks many kernels, also under Oclgrind::

    PYTHONPATH=tests python tests/schedules/drawn_kernels.py --count 500 --forms serial cpu gpu
"""

import argparse
import math
import random
import re
import sys
import traceback
import warnings
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import NamedTuple
from unittest.mock import patch

import loopy as lp
import numpy as np
import pyopencl as cl
from support import CPU, FUNCTIONS, GPU, NARROW_CPU, native, nothing, run, target_for

import argred
from argred.backends.c.compiler import load_library
from argred.compat.targets import with_extended_target
from argred.schedules.table import Machine

DTYPES = ["float32", "float32", "float32", "float64", "int32", "int64", "int8", "uint8", "int16"]
SIZES = [1, 2, 3, 5, 15, 16, 17, 31, 32, 33, 63, 64, 65, 130, 515]
HINTS = [
    None,
    {"n": 3, "m": 2, "d": 1},
    {"n": 2**20, "m": 6, "d": 3},
    {"n": 2, "m": 2**22, "d": 4},
    {"n": 2**24, "m": 2**8, "d": 2},
    {"n": 2**12, "m": 2**11, "d": 64},
]
#: With these, the results of an inner sum are kept for the next pass, unless m is far above its hint.
LONG_SUMS = [{"n": n, "m": m, "d": 128} for n, m in [(2**14, 16), (2**12, 2**9), (2, 2**16), (40, 24)]]
DEVICES = {"cpu": CPU, "gpu": GPU, "narrow": NARROW_CPU, "h200": Machine.typical_gpu("H200")}
#: For the C targets, with registers as on Arm, with AVX2 and with AVX-512.
NATIVE = {f"c{lanes}": native(lanes) for lanes in (4, 8, 16)}
LARGEST = 2**17  # no value passes this, so that float32 also holds what a reordered loop adds up on its way
MOST_STEPS = 30_000  # of the Python form, at one set of sizes


class InexactError(Exception):
    """The result would depend on rounding or on an overflow."""


class Arithmetic:
    """The functions that the Python form calls, for elements of one type."""

    def __init__(self, dtype, ties):
        self.dtype, self.ties = np.dtype(dtype), ties

    def exact(self, x):
        if LARGEST < abs(x) < math.inf:
            raise InexactError
        return x

    def stored(self, x):
        """C computes with narrow integers as with int. They wrap around when they are stored."""
        if self.dtype.itemsize >= 4:
            return x
        low = int(np.iinfo(self.dtype).min)
        return (x - low) % 256**self.dtype.itemsize + low

    def total(self, terms):
        self.exact(sum(abs(x) for x in terms if math.isfinite(x)))
        return self.stored(sum(terms))

    def product(self, factors):
        self.exact(math.prod(abs(int(x)) for x in factors if x and math.isfinite(x)))
        return self.stored(math.prod(factors))

    def least(self, values):
        return min((self.stored(x) for x in values if x == x), default=nothing(self.dtype, "min").item())

    def most(self, values):
        return max((self.stored(x) for x in values if x == x), default=nothing(self.dtype, "max").item())

    def fmin(self, x, y):
        return y if x != x or y < x else x

    def fmax(self, x, y):
        return y if x != x or y > x else x

    def best(self, function, n_indices, candidates):
        """The winner among tuples ``(value, *indices)``."""
        candidates = [(self.stored(x), *at) for x, *at in candidates if x == x or not function.startswith("nan")]
        candidates.sort(key=lambda candidate: candidate[1:], reverse=self.ties == "last")
        if not candidates:
            return nothing(self.dtype, function).item(), *[-1] * n_indices
        nans = [candidate for candidate in candidates if candidate[0] != candidate[0]]
        return nans[0] if nans else (max if function.endswith("max") else min)(candidates, key=lambda c: c[0])


class Term(NamedTuple):
    """An expression in loopy's spelling and in Python's."""

    text: str
    code: str
    is_wide: bool = False  # loopy subtracts by adding -1 times, which makes an int32 of a narrower integer

    @property
    def functions(self):
        """The name of the :class:`Arithmetic` with which the Python form reduces this."""
        return "wide" if self.is_wide else "plain"


def term(text, *parts, code=None):
    """Fill the templates *text* and *code*. A part that is a string is the same in both languages."""
    parts = [Term(part, part) if isinstance(part, str) else part for part in parts]
    text, code = text.format(*(part.text for part in parts)), (code or text).format(*(part.code for part in parts))
    return Term(text, code, any(part.is_wide for part in parts))


def arithmetic(text, *parts):
    result = term(f"({text})", *parts, code=f"exact({text})")
    return result._replace(is_wide=result.is_wide or "-" in text)


def element(name, subscripts):
    return Term(f"{name}[{', '.join(subscripts)}]" if subscripts else name, f"{name}[{', '.join(subscripts) or '()'}]")


class Index(NamedTuple):
    """An iname or a temporary, whose values are valid subscripts for an axis of length *size*."""

    name: str
    size: str
    steps: str = ""  # a loop's range, in Python


class View(NamedTuple):
    """The part of a written array that may be read: its leading subscripts, and the sizes of the other axes."""

    name: str
    leading: tuple
    sizes: tuple


@dataclass
class Scope:
    """What a statement or an operand can use."""

    outer: "Scope | None" = None
    loops: tuple = ()  # those of statements
    indices: tuple = ()  # those loops, the reductions' and what a guard has shown to be in range
    values: list = field(default_factory=list)
    winners: list = field(default_factory=list)  # indices that may be -1
    views: list = field(default_factory=list)
    guards: tuple = ()
    is_whole: bool = True  # whether the loops cover their sizes

    def inner(self, **changes):
        lists = {name: list(getattr(self, name)) for name in ("values", "winners", "views")}
        return replace(self, outer=self, **lists, **changes)


class Program:
    """A kernel in the making. Expressions are drawn in a scope, and statements are appended to both forms."""

    def __init__(self, rng):
        self.rng, self.dtype, self.ties = rng, rng.choice(DTYPES), rng.choice(["first", "first", "last"])
        self.is_float = self.dtype.startswith("float")
        # With all loops in one domain, loopy runs none of them if any is empty.
        self.has_one_domain = rng.random() < 0.3
        self.lines, self.code, self.depth = [], [], 0
        self.arrays, self.temporaries, self.outputs = {}, {}, []
        self.domains, self.bounds, self.priorities, self.nestings, self.accesses = {}, {}, [], [], []
        self.n_names, self.n_reductions, self.has_arg_reduction, self.is_ordered = 0, 0, False, False
        self.scope, self.unevenness = Scope(), 0.15

    def chance(self, probability):
        return self.rng.random() < probability

    def one_of(self, *options):
        return self.rng.choice(options)

    def name(self, stem):
        self.n_names += 1
        return f"{stem}{self.n_names}"

    # Variables

    def input(self, stem, sizes, dtype=None):
        """An array whose *stem* says what it holds. See :meth:`Drawn.data`."""
        name = f"{stem}_{''.join(sizes)}"
        self.arrays[name] = dtype or self.dtype, tuple(sizes)
        return name

    def output(self, sizes, dtype=None):
        """An array that the kernel writes. It arrives filled, so it may be read first, or written in part."""
        self.outputs.append(name := self.name("out"))
        self.arrays[name] = dtype or self.dtype, tuple(sizes)
        return name

    def temporary(self, stem="t", dtype=None, sizes=()):
        self.temporaries[name := self.name(stem)] = dtype or self.dtype, tuple(sizes)
        return name

    def result(self, dtype=None):
        """A new element for each iteration of the current loops. What follows may read those of the kernel's type."""
        loops = self.scope.loops
        sizes, names = [loop.size for loop in loops], tuple(loop.name for loop in loops)
        name = self.output(sizes, dtype)
        if dtype is None:
            self.publish(name, names, sizes)
        return element(name, names)

    def publish(self, name, subscripts, sizes):
        scope = self.scope
        while scope:
            scope.views.append(View(name, subscripts[: len(scope.loops)], tuple(sizes[len(scope.loops) :])))
            scope = scope.outer

    # Loops

    def inner_size(self, scope):
        used = [index.size for index in scope.indices]
        return self.one_of("m", "m", "m", "n") if len(used) < 2 and "m" not in used else self.one_of("d", "d", "3", "m")

    def new_loop(self, scope, size, shape=None):
        """An iname for a loop in *scope*. *shape* is its constraints and its Python range, by default drawn."""
        j = self.name("ijkl"[min(len(scope.indices), 3)])
        shapes = [(f"0 <= @ < {size}", f"range({size})")]
        if shape is None and size.isalpha() and self.chance(self.unevenness):
            shapes = [(f"2 <= @ < {size}", f"range(2, {size})")]
            shapes += [(f"0 <= @ < {size} and @ mod 3 = 1", f"range(1, {size}, 3)")]
            if scope.loops:
                i = scope.loops[-1].name
                shapes += [(f"0 <= @ < {size} and @ < {i}", f"range(min({size}, {i}))")]
                shapes += [(f"0 <= @ < {size} and {i} <= @", f"range({i}, {size})")]
            if scope.loops and not scope.guards and self.chance(0.4):
                shapes = [self.range_from_data(j, size)]
        constraints, steps = shape or self.one_of(*shapes)
        self.domains[j] = constraints.replace("@", j)
        self.nestings.append([*(index.size for index in scope.indices if index.steps), size])
        return Index(j, size, steps)

    def range_from_data(self, j, size):
        """As in a sparse matrix, each row has its own start and stop."""
        row = self.scope.loops[-1]
        self.bounds[j] = start, stop = self.temporary("start", "int32"), self.temporary("stop", "int32")
        for bound, stem in [(start, f"starts{size}"), (stop, f"stops{size}")]:
            self.assign(bound, element(self.input(stem, [row.size], "int32"), [row.name]), converts=False)
        return f"{start} <= @ < {stop}", f"range({start}, {stop})"

    @contextmanager
    def block(self, text, code, scope):
        self.emit(text, code)
        self.scope, self.depth = scope, self.depth + 1
        yield
        self.scope, self.depth = scope.outer, self.depth - 1
        self.emit("end", None)

    @contextmanager
    def loop(self, size, shape=None, index=None):
        scope = self.scope
        j = index or self.new_loop(scope, size, shape)
        self.priorities += [(outer.name, j.name) for outer in scope.loops[-1:]]
        is_whole = scope.is_whole and j.steps == f"range({size})"
        inner = scope.inner(loops=(*scope.loops, j), indices=(*scope.indices, j), is_whole=is_whole)
        with self.block(f"for {j.name}", f"for {j.name} in {j.steps}:", inner):
            yield j.name

    def whole_loop(self, size, start=0):
        return self.loop(size, (f"{start} <= @ < {size}", f"range({start}, {size})" if start else f"range({size})"))

    @contextmanager
    def when(self, condition, *in_range):
        """loopy tests a predicate anew for each instruction, so one that reads a written variable gets a name."""
        if not in_range and names_in(condition.text) & {*self.temporaries, *self.outputs}:
            self.assign(flag := self.temporary("flag", "int32"), term("(1 if {} else 0)", condition), converts=False)
            condition = term("{} > 0", flag)
        scope = self.scope
        inner = scope.inner(guards=(*scope.guards, condition.text), indices=(*in_range, *scope.indices), is_whole=False)
        with self.block(f"if {condition.text}", f"if {condition.code}:", inner):
            yield

    # Expressions

    def subscript(self, index):
        if self.chance(0.06):
            return f"{self.input(f'route{index.size}', [index.size], 'int32')}[{index.name}]"
        return f"{index.size} - 1 - {index.name}" if self.chance(0.05) else index.name

    def read(self, scope, stem=None, dtype=None, indices=None):
        """An element of an input, which moves with the innermost loop and with some of the others."""
        if indices is None:
            outer = [index for index in scope.indices[:-1] if self.chance(0.7)]
            indices = [*outer[-2:], *scope.indices[-1:]]
        indices = indices[::-1] if self.chance(0.25) else indices
        name = self.input(stem or self.one_of("a", "a", "b"), [index.size for index in indices], dtype)
        return element(name, list(map(self.subscript, indices)))

    def earlier(self, scope):
        """Something that the kernel has computed, or *None*."""
        options = list(scope.values)
        for view in scope.views:
            fitting = [[index for index in scope.indices if index.size == size] for size in view.sizes]
            if all(fitting):
                subscripts = [self.subscript(self.one_of(*indices, indices[-1])) for indices in fitting]
                options.append(element(view.name, [*view.leading, *subscripts]))
        return self.one_of(*options, *options[-2:]) if options else None

    def leaf(self, scope):
        return (self.chance(0.4) and self.earlier(scope)) or self.read(scope)

    def value(self, scope, depth=2):
        """An expression of the kernel's type."""
        if depth > 0 and len(scope.indices) < 3 and self.n_reductions < 3 and self.chance(0.3):
            return self.reduction(scope, depth - 1)
        if depth <= 0 or self.chance(0.3):
            return self.leaf(scope)
        x, y = self.value(scope, depth - 1), self.leaf(scope)
        kind = self.one_of("+", "-", "-", "*", "if", "mixed", "function")
        if kind == "if":
            return term("({} if {} else {})", x, self.condition(scope), y)
        if kind == "mixed":
            return arithmetic("{} + {}", x, self.read(scope, "c", "int8" if self.dtype != "uint8" else "uint8"))
        if kind == "function":
            return term(self.one_of("abs({} - {})", "fmin({}, {})", "fmax({}, {})"), x, y) if self.is_float else x
        return arithmetic(f"{{}} {kind} {{}}", x, y)

    def condition(self, scope):
        if scope.winners and scope.indices and self.chance(0.6):
            return term("{} != {}", scope.indices[-1].name, self.one_of(*scope.winners).name)
        if self.chance(0.3):
            return term("{} != 0", self.read(scope, "keep", "int8"))
        x, y = self.leaf(scope), self.leaf(scope)
        y = y if x != y and self.chance(0.5) else self.one_of("0", "1", "2")  # compilers warn of "x < x"
        return term(f"{{}} {self.one_of('<', '>', '<=', '>=', '==', '!=')} {{}}", x, y)

    def over(self, scope, size=None):
        """The loops of a new reduction: the scope inside them, their inames, and a comprehension's clauses."""
        self.n_reductions += 1
        loops = []
        for _ in range(2 if size is None and len(scope.indices) < 2 and self.chance(0.15) else 1):
            loops.append(self.new_loop(scope, size or self.inner_size(scope)))
            scope = scope.inner(indices=(*scope.indices, loops[-1]))
        inames = loops[0].name if len(loops) == 1 else f"({', '.join(j.name for j in loops)})"
        return scope, loops, Term(inames, " ".join(f"for {j.name} in {j.steps}" for j in loops))

    def reduction(self, scope, depth=1, operand=None, size=None):
        """A sum, a product, a minimum or a maximum. *operand* draws what is reduced, given the scope."""
        scope, _, over = self.over(scope, size)
        extremes = ["min", "max"] if np.dtype(self.dtype).itemsize >= 4 else []  # loopy has no start for the others
        kind = self.one_of("sum", "sum", *extremes, *([] if operand else ["product"]))
        operand = operand or (lambda inner: self.value(inner, depth))
        x = self.read(scope, "factor") if kind == "product" else operand(scope)
        function = {"sum": "total", "min": "least", "max": "most", "product": "product"}[kind]
        return term(f"reduce({kind}, {{}}, {{}})", over, x, code=f"{x.functions}.{function}([{{1}} {{0}}])")

    def arg_reduction(self, scope, operand=None, size=None):
        """A tuple of the value and the indices, and the loops for which those are valid subscripts."""
        scope, loops, over = self.over(scope, size)
        self.has_arg_reduction, function = True, self.one_of(*FUNCTIONS, "argmin", "argmax")
        x = operand(scope) if operand else self.value(scope)
        form = "{}" if size or self.chance(0.85) else self.one_of("2*{} - 5", "-{}")
        indices = ", ".join(form.format(j.name) for j in loops)
        if self.chance(0.6 if scope.winners else 0.2):
            mask = self.condition(scope)
            x = x._replace(text=f"where({mask.text}, {x.text})")
            over = over._replace(code=f"{over.code} if {mask.code}")
        code = f"{x.functions}.best('{function}', {len(loops)}, [({{1}}, {indices}) {{0}}])"
        found = term(f"reduce({function}, {{}}, {{}}, {indices})", over, x, code=code)
        return found, [j.size if form == "{}" else None for j in loops]

    def distance(self, scope):
        """An operand that pairs each row with each candidate."""

        def gap(inner):
            row, candidate, c = inner.indices[0], *inner.indices[-2:]
            x, y = self.read(inner, "a", indices=[row, c]), self.read(inner, "b", indices=[candidate, c])
            forms = ["abs({0} - {1})", "({0} - {1})**2"] if self.is_float else []
            return arithmetic(self.one_of("({0} - {1})*({0} - {1})", "{0}*{1}", *forms), x, y)

        return self.reduction(scope, operand=gap, size=self.one_of("d", "d", "3"))

    # Statements

    def emit(self, text, code):
        self.lines += [] if text is None else ["  " * self.depth + text]
        self.code += [] if code is None else ["  " * self.depth + code]

    def instruction(self, targets, text, code):
        """Append an instruction, which waits for just those earlier ones that touch the same variables."""
        writes = {target.text.partition("[")[0] for target in targets}
        line = f"{', '.join(target.text for target in targets)} = {text}"
        names = names_in(" ".join([line, *self.scope.guards, *(loop.name for loop in self.scope.loops)]))
        names = names.union(*(self.bounds.get(name, ()) for name in names))
        waits = [f"s{k}" for k, (used, written) in enumerate(self.accesses) if names & written or writes & used]
        self.emit(
            f"{line} {{id=s{len(self.accesses)}, dep=*{':'.join(waits)}}}",
            f"{', '.join(t.code for t in targets)} = {code}",
        )
        self.accesses.append((names, writes))

    def assign(self, target, value, converts=True):
        target, value = term("{}", target), term("{}", value)
        self.instruction([target], value.text, f"stored({value.code})" if converts else value.code)

    def assign_winner(self, targets, found):
        self.instruction(targets, found.text, found.code)
        self.emit(None, f"{targets[0].code} = stored({targets[0].code})")

    def let(self, value):
        self.assign(name := self.temporary(), value)
        self.scope.values.append(Term(name, name))
        return name

    def store(self, value=None):
        value = value or self.value(self.scope)
        self.assign(self.result(), value)

    def store_integer(self, kind=None):
        """A count, a truth, or what becomes of an arg-reduction's index inside another reduction."""
        scope, _, over = self.over(self.scope)
        kind = kind or self.one_of("any", "all", "sum", "nested")
        if kind == "nested":
            found, _ = self.arg_reduction(scope, size="d")
            kind, x = "sum", term("0 + {}", found, code="{}[1]")
        else:
            x = self.condition(scope)
        value = term(f"reduce({kind}, {{}}, {{}})", over, x, code=f"int({kind}([{{1}} {{0}}]))")
        self.assign(self.result("int32"), value, converts=False)

    def pick(self, operand=None, size=None):
        """An arg-reduction, with its results stored. Returns the last index, if later statements can use it."""
        found, sizes = self.arg_reduction(self.scope, operand, size)
        if size is None and self.chance(0.4):
            return self.assign_winner([self.result(), *(self.result("int32") for _ in sizes)], found)
        value, *indices = self.temporary("top"), *(self.temporary("at", "int32") for _ in sizes)
        self.assign_winner([Term(name, name) for name in (value, *indices)], found)
        self.scope.values.append(Term(value, value))
        for name in indices:
            self.assign(self.result("int32"), name, converts=False)
        self.scope.winners += [Index(name, size) for name, size in zip(indices, sizes, strict=True) if size]
        return Index(indices[-1], sizes[-1])

    def pick_after(self, size, body):
        """An arg-reduction over a loop of statements. *body* writes them, and gives the operand."""
        self.n_reductions, self.has_arg_reduction = self.n_reductions + 1, True
        j, seen, function = self.new_loop(self.scope, size), self.name("seen"), self.one_of(*FUNCTIONS)
        self.emit(None, f"{seen} = []")
        with self.loop(size, index=j):
            x = term("{}", body())
            self.emit(None, f"{seen}.append(({x.code}, {j.name}))")
        text = f"{function}({j.name}, {x.text}, {j.name})"
        self.assign_winner([self.result(), self.result("int32")], Term(text, f"plain.best('{function}', 1, {seen})"))

    def update(self, target, x, *others):
        """Combine *x* into *target*, as a reduction would or in one of the *others* ways."""
        forms = ["{0} + {1}", "{0} + {1}", "{1} + {0}", "{0} - {1}", "{1} if {1} < {0} else {0}", *others]
        form = self.one_of(*forms, *(["fmin({0}, {1})", "fmax({1}, {0})"] if self.is_float else []))
        x = self.let(x) if " if " in form and "reduce" in x.text else x  # two reductions cannot share an iname
        self.assign(target, arithmetic(form, target, x))

    def accumulate(self, operand=None, size=None):
        """A reduction by hand, into a temporary or into an element of an output."""
        self.n_reductions += 1
        start, is_product = self.leaf(self.scope) if self.chance(0.3) else "0", not operand and self.chance(0.1)
        is_temporary = self.chance(0.6)
        target = (
            self.temporary("acc")
            if is_temporary
            else element(
                self.output([loop.size for loop in self.scope.loops]), [loop.name for loop in self.scope.loops]
            )
        )
        if is_temporary or self.chance(0.7):
            self.assign(target, "1" if is_product else start)
        with self.loop(size or self.inner_size(self.scope)), self.sometimes_guarded():
            if is_product:
                self.assign(target, arithmetic("{} * {}", target, self.read(self.scope, "factor")))
            else:
                self.update(target, operand(self.scope) if operand else self.value(self.scope, 1))
        self.scope.values.append(term("{}", target))
        return term("{}", target)

    @contextmanager
    def sometimes_guarded(self, probability=0.2):
        if self.chance(probability):
            with self.when(self.condition(self.scope)):
                yield
        else:
            yield

    @contextmanager
    def rows(self):
        """No loop, one or two."""
        count = self.one_of(0, 1, 1, 1, 2)
        with ExitStack() as stack:
            for size in ["n", "d"][:count]:
                stack.enter_context(self.loop(size))
            yield

    def anything(self):
        kind = self.one_of("pick", "store", "reduce", "integer", "accumulate")
        if kind == "reduce":
            self.store(self.reduction(self.scope))
        elif kind == "accumulate":
            self.store(self.accumulate())
        else:
            {"pick": self.pick, "store": self.store, "integer": self.store_integer}[kind]()


def names_in(text):
    return set(re.findall(r"[A-Za-z_]\w*", text))


# Each theme writes the statements of one kind of kernel.


def beside(g):
    """Several reductions of one row."""
    with g.rows():
        g.pick(g.read)
        g.store(g.reduction(g.scope, 0))
        g.store_integer(g.one_of("any", "all", "sum"))
        if g.chance(0.4):
            g.pick(g.read)


def nested(g):
    """Reductions inside and around each other."""
    with g.rows():
        if g.chance(0.6):
            g.pick(lambda scope: arithmetic("{} + {}", g.leaf(scope), g.reduction(scope)))
        else:
            g.store_integer("nested")
            g.store(g.reduction(g.scope, operand=g.reduction))


def dependent(g):
    """As in a softmax or a second best, each reduction needs the one before."""
    with g.rows():
        g.pick(g.one_of(g.read, g.value), "m")
        top = g.scope.values[-1]
        if g.chance(0.6):
            g.let(g.reduction(g.scope, operand=lambda scope: arithmetic("{} - {}", g.read(scope), top), size="m"))
        if g.chance(0.5):
            with g.loop("m"):
                g.store(arithmetic("{} - {}", g.read(g.scope), g.scope.values[-1]))
        else:
            g.pick(g.one_of(g.read, g.value), "m")


def distances(g):
    """The nearest, then perhaps the second nearest, or the farthest of the nearest."""
    if g.chance(0.25):
        return g.pick(lambda scope: g.reduction(scope, operand=g.distance, size="m"), "n")
    with g.loop("n"):
        for _ in range(g.one_of(1, 1, 2)):
            g.pick(g.distance, "m")
    return None


def repeats(g):
    """Several passes over distances, of which most are the same ones again."""
    seeds = [g.rng.random(), g.rng.random()]

    def distance(scope):
        with patch.object(g, "rng", random.Random(seeds[g.chance(0.15)])):
            return g.distance(scope)

    def excess(scope):
        return arithmetic("{} - {}", distance(scope), g.scope.values[-1])

    with g.loop("n"):
        g.pick(distance, "m")
        for _ in range(g.one_of(1, 2)):
            if g.chance(0.6):
                g.pick(excess, "m")
            else:
                g.let(g.reduction(g.scope, operand=excess, size="m"))
        g.store(g.scope.values[-1])


def min_plus(g):
    """A product of matrices, in which an arg-reduction takes the place of the sum."""

    def path(scope):
        i, j, k = scope.indices[-3:]
        return arithmetic("{} + {}", g.read(scope, "a", indices=[i, k]), g.read(scope, "b", indices=[k, j]))

    with g.loop("n"), g.loop("m"):
        g.pick(path, "d")
        if g.chance(0.3):
            g.store(g.reduction(g.scope, operand=path, size="d"))


def by_hand(g):
    """Accumulators that the kernel updates itself, beside an arg-reduction or as its operand."""
    with g.rows():
        if g.chance(0.5):
            g.pick_after("m", lambda: g.accumulate(size=g.one_of("d", "3")))
        else:
            g.store(g.accumulate())
            g.anything()


def scatter(g):
    """One step of k-means: each row adds to the totals of its label, which a later nest reads."""
    with g.loop("n") as i:
        if g.chance(0.5):
            label = g.pick(g.one_of(g.distance, g.read), "m")
        else:
            label = Index(g.temporary("label", "int32"), "m")
            g.assign(label.name, element(g.input("labelm", ["n"], "int32"), [i]), converts=False)
        totals, counts = g.output(["m", "d"]), g.output(["m"], "int32")
        with g.when(term("{} >= 0", label.name), label):
            count = element(counts, [label.name])
            g.assign(count, term("{} + 1", count), converts=False)
            with g.loop("d") as c:
                g.update(element(totals, [label.name, c]), g.read(g.scope))
    g.scope.views.append(View(totals, (), ("m", "d")))
    if g.chance(0.6):
        with g.loop("m") as j:
            g.pick(lambda scope: element(totals, [j, scope.indices[-1].name]), "d")


def store_then_reduce(g):
    """A loop updates an array in place, and a reduction reads it: in that loop, or after it."""

    def body():
        target = element(name, [loop.name for loop in g.scope.loops])
        with g.sometimes_guarded():
            g.update(target, g.value(g.scope))
        return target

    with g.rows():
        size, rows = g.inner_size(g.scope), g.scope.loops
        name = g.output([*(loop.size for loop in rows), size])
        if g.chance(0.6):
            g.pick_after(size, body)
        else:
            with g.loop(size):
                body()
            g.pick(lambda scope: element(name, [*(i.name for i in rows), g.subscript(scope.indices[-1])]), size)


def private_array(g):
    """Each row fills a small array of its own, and reduces it."""
    with g.loop("n"):
        name = g.temporary("own", sizes=["3"])
        with g.whole_loop("3") as c:
            g.assign(element(name, [c]), g.value(g.scope))
        if g.chance(0.4):
            with g.loop("m"), g.whole_loop("3") as c:
                g.update(element(name, [c]), g.read(g.scope))
        g.scope.views.append(View(name, (), ("3",)))

        def own(scope):
            return arithmetic("{} * {}", element(name, [g.subscript(scope.indices[-1])]), g.read(scope))

        g.pick(*g.one_of((own, "3"), (lambda scope: g.reduction(scope, operand=own, size="3"), "m")))


def guarded(g):
    """Reductions under predicates, and one whose index is a subscript."""
    with g.loop("n"):
        with g.when(g.condition(g.scope)):
            g.anything()
        at = g.pick(g.read, "m")
        with g.when(term("{} >= 0", at.name), at):
            g.anything()


def ragged(g):
    """Rows of different lengths."""
    with g.loop("n"):
        g.unevenness = 0.8
        g.pick()
        g.anything()


def stages(g):
    """Nests that hand their results on through a global temporary."""
    sizes = g.one_of(["n"], ["m"], ["n", "m"])
    name = g.temporary("between", sizes=sizes)
    with ExitStack() as stack:
        subscripts = [stack.enter_context(g.whole_loop(size)) for size in sizes]
        g.assign(element(name, subscripts), g.value(g.scope))
    with g.loop("n") as i:
        g.pick(
            lambda scope: element(name, [i if size == "n" else g.subscript(scope.indices[-1]) for size in sizes]), "m"
        )
        g.store(g.scope.values[-1])
    g.store(g.reduction(g.scope, operand=lambda scope: g.earlier(scope) or g.read(scope), size="n"))


def sweeps(g):
    """Each step needs all of the step before, as in Viterbi's algorithm or value iteration."""
    g.is_ordered, keeps_all = True, g.chance(0.5)
    state, new = g.output(["d", "m"] if keeps_all else ["m"]), g.output(["m"]) if not keeps_all else None
    with g.whole_loop("d", start=1) as t:
        before = [f"{t} - 1"] if keeps_all else []
        with g.loop("m") as i:
            g.pick(lambda s: arithmetic("{} + {}", element(state, [*before, s.indices[-1].name]), g.read(s)), "m")
            g.assign(element(state, [t, i]) if keeps_all else element(new, [i]), g.scope.values[-1])
        if not keeps_all:
            with g.loop("m") as i:
                g.assign(element(state, [i]), element(new, [i]))


def steps(g):
    """Each step picks an element and updates the others by it, as Dijkstra's algorithm and pivoting do."""
    g.is_ordered, is_matrix = True, g.chance(0.4)
    state = g.output(["m", "d"] if is_matrix else ["m"])
    with g.whole_loop("d") as t:
        column = [t] if is_matrix else []
        at = g.pick(lambda scope: element(state, [scope.indices[-1].name, *column]), "m")
        with g.when(term("{} >= 0", at.name), at):
            if is_matrix:
                with g.loop("d") as c:
                    pivot = g.let(element(state, [at.name, c]))
                    with g.loop("m") as j:
                        g.update(element(state, [j, c]), Term(pivot, pivot))
            else:
                with g.loop("m") as j:
                    # Without the temporary, the elements after the chosen one see its new value.
                    chosen = g.one_of(g.scope.values[-1], element(state, [at.name]))
                    g.update(element(state, [j]), arithmetic("{} + {}", chosen, g.read(g.scope)))
                g.assign(element(state, [at.name]), g.read(g.scope))


def carried_by_array(g):
    """A loop that looks like one over rows, but whose iterations meet in an array."""
    g.is_ordered = True
    kind = g.one_of("neighbour", "mirror", "collision", "reduction", "wavefront", "histogram")
    state = g.output(["n", "m"] if kind == "wavefront" else ["n"])
    with g.whole_loop("n", start=1) as i:
        route = f"{g.input('routen', ['n'], 'int32')}[{i}]"
        if kind == "wavefront":
            with g.whole_loop("m", start=1) as j:
                near = [element(state, at) for at in ([f"{i} - 1", j], [i, f"{j} - 1"], [f"{i} - 1", f"{j} - 1"])]
                x, y = g.rng.sample(near, 2)
                g.assign(element(state, [i, j]), arithmetic("({0} if {0} < {1} else {1}) + {2}", x, y, g.read(g.scope)))
            g.pick(lambda scope: element(state, [i, scope.indices[-1].name]), "m")
            return
        if kind == "reduction":
            g.pick(lambda scope: arithmetic("{} + {}", element(state, [scope.indices[-1].name]), g.read(scope)), "n")
        else:
            g.pick(g.read, "m")
        top = g.scope.values[-1]
        if kind == "histogram":
            g.update(element(state, [route]), top)
            g.store(element(state, [route]))
        elif kind in ("collision", "reduction"):
            g.assign(element(state, [i if kind == "reduction" else g.one_of(route, f"{i} // 2", "0")]), top)
        else:
            pairs = [(i, f"{i} - 1"), (f"{i} - 1", i)] if kind == "neighbour" else [(i, f"n - {i}"), (i, route)]
            target, source = g.one_of(*pairs)
            g.assign(element(state, [target]), arithmetic("{} + {}", element(state, [source]), top))


def carried_by_temporary(g):
    """A temporary that looks private or like an accumulator, but hands on more than a reduction would."""
    g.is_ordered = True
    kind = g.one_of("previous", "sometimes", "running", "unordered", "limited", "compaction", "in part")
    with ExitStack() as stack:
        size = "m" if g.chance(0.4) else "n"
        rows = [stack.enter_context(g.loop("n"))] if size == "m" else []
        kept, count = g.temporary("kept", sizes=["3"] * (kind == "in part")), None
        if kind == "in part":
            with g.whole_loop("3") as c:
                g.assign(element(kept, [c]), "0")
        else:
            g.assign(kept, "1")
        if kind == "compaction":
            g.assign(count := g.temporary("count", "int32"), "0")
        with g.loop(size) as i:
            if g.chance(0.5):
                g.pick(g.read, "d")
            x = Term(*[g.let(g.leaf(g.scope))] * 2)
            if kind == "previous":
                g.store(term("{}", kept))
                g.assign(kept, x)
            elif kind == "sometimes":
                with g.when(g.condition(g.scope)):
                    g.assign(kept, x)
                g.store(term("{}", kept))
            elif kind == "running":
                g.update(kept, x)
                g.store(term("{}", kept))
            elif kind == "unordered":  # these are no reductions, the last one because of NaN
                forms = ["{1} - {0}", "{1}", "{0} + {1} if {0} < 4 else {1}", "{0} if {0} < {1} else {1}"]
                g.assign(kept, arithmetic(g.one_of(*forms), kept, x))
            elif kind == "limited":
                with g.when(term("{} < 5", kept)):
                    g.update(kept, x)
            elif kind == "compaction":
                with g.when(g.condition(g.scope)):
                    g.assign(element(g.output([*["n"] * len(rows), size]), [*rows, count]), x)
                    g.assign(count, term("{} + 1", count), converts=False)
            else:
                g.assign(element(kept, [f"{i} % 3"]), x)
                g.pick(lambda scope: element(kept, [scope.indices[-1].name]), "3")
        if kind != "in part":
            g.store(term("{}", kept))


def free(g):
    """Any statements, in one nest or in two."""
    for _ in range(g.one_of(1, 2)):
        with g.rows():
            for _ in range(g.one_of(1, 2)):
                with g.sometimes_guarded(0.1):
                    g.anything()


THEMES = {
    theme.__name__: theme
    for theme in (
        beside, nested, dependent, distances, min_plus, by_hand, scatter, store_then_reduce, private_array, guarded,
        ragged, stages, sweeps, steps, carried_by_array, carried_by_temporary, free, repeats,
    )
}  # fmt: skip


class ShuffledProgram(cl.Program):
    """A program whose groups run backwards, and whose work-items start from the middle of their group.

    A CPU runs a small grid in order, so a loop that is wrongly spread would else still give the serial result.
    """

    def __init__(self, context, source):
        for call, shuffled in [
            ("get_group_id(N)", "(get_num_groups(N) - 1 - get_group_id(N))"),
            ("get_local_id(N)", "((get_local_id(N) + get_local_size(N) / 2) % get_local_size(N))"),
        ]:
            assert call in source
            source = source.replace(call, shuffled)
        super().__init__(context, source)


def built_backwards(source, name, options, most_groups):
    """The same for C: its function as it stands in the source, but with the groups from the last to the first."""
    forwards = "k = 0; k < groups; ++k"
    assert forwards in source
    return load_library(source.replace(forwards, "k = groups - 1; k >= 0; --k"), ["-ffp-contract=off"])[name]


class Drawn:
    """The kernel of a *theme* that has the number *seed*, with hints and cases to run it on."""

    def __init__(self, theme, seed):
        self.title = f"theme {theme}, seed {seed}"
        self.rng = rng = random.Random(self.title)
        self.cases = []
        while len(self.cases) < 3:
            self.g = g = Program(rng)
            THEMES[theme](g)
            if not g.has_arg_reduction:
                with g.rows():
                    g.pick()
            self.priorities = g.priorities if g.is_ordered or rng.random() < 0.3 else []
            self.cases = [case for sizes in self.draw_sizes() if (case := self.case(sizes))]
        self.hints = rng.choice(LONG_SUMS if theme == "repeats" else HINTS)

    def draw_sizes(self):
        """All sizes 1, then each size in turn as the large one, then any, and then one size 0."""
        rng = self.rng
        yield dict.fromkeys("nmd", 1)
        for kept in ["n", "m", "d", "n", "m", None]:
            sizes = {name: rng.choice(SIZES[4:] if name == kept else SIZES[1:-2]) for name in "nmd"}
            while sum(math.prod(int(sizes.get(s, s)) for s in nest) for nest in self.g.nestings) > MOST_STEPS:
                name = rng.choice([name for name in sizes if sizes[name] > 3 and name != kept] or [kept])
                sizes[name] = rng.choice([size for size in SIZES[1:] if size < sizes[name]])
            yield sizes
        if not self.g.has_one_domain:
            for empty in rng.sample("nmd", 2):
                yield {name: 0 if name == empty else rng.choice(SIZES[:7]) for name in "nmd"}

    def data(self, name, sizes, rng, has_nans):
        dtype, shape = self.g.arrays[name]
        shape = tuple(int(sizes.get(size, size)) for size in shape)
        if indices := re.match(r"(route|label|starts|stops)(\w)_", name):
            size = int(sizes.get(indices[2], indices[2]))
            low, high = {"route": (0, size), "label": (-1, size), "starts": (0, size // 2 + 1)}.get(
                indices[1], (0, size + 1)
            )
            return rng.integers(low, max(high, low + 1), shape).astype(dtype)
        if name.startswith("factor"):
            return np.asarray(rng.choice([1, -1, 2, 0], shape, p=[0.55, 0.4, 0.045, 0.005])).astype(dtype)
        if name.startswith("keep"):
            return np.asarray(rng.random(shape) < rng.choice([0.05, 0.5, 0.9])).astype(dtype)
        # The extremes are rare, so that they tie, but far into a row too.
        values = np.asarray(np.clip(np.rint(rng.normal(0, rng.choice([0.6, 1.5]), shape)), -4, 4))
        if has_nans and dtype.startswith("float"):
            return np.where(rng.random(shape) < 0.02, np.nan, values).astype(dtype)
        return np.asarray(values + 4 * (dtype == "uint8")).astype(dtype)

    def case(self, sizes):
        """The sizes, the arrays before and the outputs after. *None* if those would not be exact."""
        g, rng = self.g, np.random.default_rng(self.rng.getrandbits(32))
        has_nans = rng.random() < 0.3
        arrays = {name: self.data(name, sizes, rng, has_nans) for name in g.arrays}
        plain = Arithmetic(g.dtype, g.ties)
        names = {"plain": plain, "wide": plain if plain.dtype.itemsize >= 4 else Arithmetic("int32", g.ties)}
        names |= {name: getattr(plain, name) for name in ("exact", "stored", "fmin", "fmax")}
        names |= sizes | {name: array.astype(object) for name, array in arrays.items()}
        for name, (_, shape) in g.temporaries.items():
            names[name] = np.full([int(sizes.get(size, size)) for size in shape], None) if shape else None
        try:
            exec("\n".join(g.code), names)
        except InexactError:
            return None
        return sizes, arrays, {name: names[name].astype(arrays[name].dtype) for name in g.outputs}

    def domains(self):
        g = self.g
        plain = [j for j, text in g.domains.items() if g.has_one_domain and re.fullmatch(rf"0 <= {j} < \w", text)]
        # Inner loops come first. loopy would else nest a loop's domain in that of its sibling.
        own = [f"{{[{j}]: {text}}}" for j, text in reversed(g.domains.items()) if j not in plain]
        shared = [f"{{[{', '.join(plain)}]: {' and '.join(map(g.domains.get, plain))}}}"] if plain else []
        return [*shared, *own] if len(own) == 1 else [*own, *shared]

    def unit(self, target=None, **options):
        """The kernel as ``argred.make_kernel`` gives it."""
        g = self.g
        args = [lp.ValueArg("n, m, d", np.int32)]
        for name, (dtype, shape) in g.arrays.items():
            args.append(lp.GlobalArg(name, dtype, ",".join(shape) or (), is_input=True, is_output=name in g.outputs))
        for name, (dtype, shape) in g.temporaries.items():
            space = lp.AddressSpace.GLOBAL if "".join(shape).isalpha() else lp.auto
            args.append(lp.TemporaryVariable(name, np.dtype(dtype), ",".join(shape) or (), space))
        t_unit = lp.make_kernel(self.domains(), "\n".join(g.lines), args, lang_version=(2018, 2), target=target)
        for pair in self.priorities:
            t_unit = lp.prioritize_loops(t_unit, pair)
        return argred.rewrite(t_unit, ties=g.ties, **options)

    def __str__(self):
        g = self.g
        heading = f"{self.title}: {g.dtype}, ties={g.ties!r}, hints={self.hints}, priorities={self.priorities}"
        return "\n".join([heading, *self.domains(), *g.lines])

    def check(self, queue, form):
        """Compare the "serial" form, or that for one of the devices, with the Python form, in every case."""
        sizes = None
        try:
            device = (DEVICES | NATIVE).get(form)
            t_unit = self.unit(target_for(device))
            if form != "serial":
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore", argred.SerialScheduleWarning)  # many carry a dependency
                    t_unit = argred.parallelize(t_unit, device, self.hints)
                    t_unit = with_extended_target(t_unit, builder=built_backwards) if form in NATIVE else t_unit
            for sizes, arrays, expected in self.cases:
                with patch("pyopencl.Program", ShuffledProgram), warnings.catch_warnings():
                    warnings.filterwarnings("ignore", "Unable to generate code to automatically find")  # we pass sizes
                    out = run(t_unit, queue, **sizes, **{name: array.copy() for name, array in arrays.items()})
                for name, array in expected.items():
                    np.testing.assert_array_equal(out[name], array, err_msg=name)
        except Exception as error:
            raise AssertionError(f"The {form} form fails at the sizes {sizes}.\n{self}") from error


def main():
    parser = argparse.ArgumentParser(description="Check drawn kernels against plain Python.")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1, help="the number of seeds for each theme")
    parser.add_argument("--themes", nargs="+", choices=THEMES, default=list(THEMES))
    forms = ["serial", *DEVICES, *NATIVE]
    parser.add_argument("--forms", nargs="+", choices=forms, default=forms)
    options, queue, n_checks, n_failures = parser.parse_args(), argred.default_queue(), 0, 0
    for seed in range(options.first, options.first + options.count):
        for drawn in (Drawn(theme, seed) for theme in options.themes):
            for form in options.forms:
                print(f"{drawn.title}, {form}", file=sys.stderr, flush=True)  # a crash leaves no traceback
                n_checks += 1
                try:
                    drawn.check(queue, form)
                except AssertionError:
                    n_failures += 1
                    traceback.print_exc(limit=-3)
    print(f"{n_failures} of {n_checks} checks failed")
    return bool(n_failures)


if __name__ == "__main__":
    sys.exit(main())
