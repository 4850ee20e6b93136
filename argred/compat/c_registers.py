"""Vectors in C, with the vector types of gcc and clang.

gcc keeps a vector that is wider than a register in memory, and compares it lane by lane. So a wide one is written
as an array of registers, and each operation once for each of those.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from typing import Any

import cgen
import loopy as lp
import numpy as np
import pymbolic.primitives as p
from loopy.codegen import SeenFunction
from loopy.symbolic import Literal
from pytools import memoize_on_first_arg

from argred.compat.c_dialects import Dialect, Lane, Vector, combined, mask_type, math_name
from argred.compat.c_expressions import spelling_of
from argred.compat.expressions import Expr

_DEFINITION = "argred definition"
_INT = np.dtype(np.int32)
_CLANG = "defined(__clang__)"
_PACKED = "struct __attribute__((packed, may_alias)) { type lanes; }"
_MACROS = {
    "ARGRED_INLINE": ["#define ARGRED_INLINE static inline __attribute__((always_inline, unused))"],
    "ARGRED_VECTOR": [f"#define ARGRED_VECTOR(type, place) ((({_PACKED} *) (place))->lanes)"],
    "ARGRED_LANES": [
        f"#if {_CLANG}",
        "#define ARGRED_LANES",
        "#else",
        '#define ARGRED_LANES _Pragma("GCC unroll 1")',
        "#endif",
    ],
    "ARGRED_STREAM": [
        f"#if {_CLANG}",
        "#define ARGRED_STREAM(bits, a, b) __builtin_nontemporal_store(b, (__typeof__(b) *) a)",
        "#else",
        "#define ARGRED_STREAM(bits, a, b) "
        "__builtin_ia32_movntdq##bits(a, (long long __attribute__((vector_size(sizeof b)))) b)",
        "#endif",
    ],
    "ARGRED_SHUFFLE": [
        f"#if {_CLANG}",
        "#define ARGRED_SHUFFLE(mask, a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)",
        "#else",
        "#define ARGRED_SHUFFLE(mask, a, b, ...) __builtin_shuffle(a, b, ((mask) {__VA_ARGS__}))",
        "#endif",
    ],
}
_LANE_NAMES = "abc"
#: clang cuts a loop over sixteen lanes into quarters. It fuses this on the CPUs on which the scalar is fused.
_FUSED_IN_CLANG = '_Pragma("clang fp contract(on)") return a * b + c;'
_IN_GLIBC = ("exp", "log", "sin", "cos", "pow")
_X86_REGISTERS = {
    16: ("b", "__SSE2__"),
    32: ("d", "__AVX2__"),
    64: ("e", "__AVX512F__"),
}  # glibc's letter, and the macro
_EXTREMES = {"min": "<", "fmin": "<", "max": ">", "fmax": ">"}


def lanes_in_register(target: Any, dtype: np.dtype, width: int) -> int:
    return int(min(width, target.register_bytes // dtype.itemsize))


def define(codegen_state: Any, tag: str, *lines: str) -> None:
    """Put *lines* in front of the source, in the order of the tags."""
    codegen_state.seen_functions.add(SeenFunction(_DEFINITION, f"{tag}\n" + "\n".join(lines), (), ()))


def definitions(info: Any) -> Iterator[tuple[str, str]]:
    """The preambles for all that has been defined."""
    for seen in info.seen_functions:
        if seen.name == _DEFINITION:
            tag, text = seen.c_name.split("\n", 1)
            yield tag, text


def macro(codegen_state: Any, name: str) -> Expr:
    """Define one of the macros above."""
    define(codegen_state, f"10_{name}", *_MACROS[name])
    return p.Variable(name)


def vector_name(dtype: np.dtype, lanes: int) -> str:
    return f"argred_{_short(dtype, lanes)}"


def vector_type(codegen_state: Any, dtype: np.dtype, lanes: int) -> str:
    """Define the type of so many *lanes*, which is a register or an array of those, and return its name."""
    name, defined = vector_name(dtype, lanes), _defined_types(codegen_state.var_name_generator)
    if name in defined:
        return name
    defined.add(name)
    if (size := lanes_in_register(codegen_state.target, dtype, lanes)) < lanes:
        define(
            codegen_state, f"11b_{name}", f"typedef {vector_type(codegen_state, dtype, size)} {name}[{lanes // size}];"
        )
    else:
        attribute = f"__attribute__((vector_size({lanes * dtype.itemsize})))"
        define(codegen_state, f"11a_{name}", f"typedef {_scalar_type(codegen_state, dtype)} {name} {attribute};")
    return name


@memoize_on_first_arg
def _defined_types(var_name_generator: Any) -> set[str]:
    """The generator is the one object that all states of a kernel share."""
    return set()


def _short(dtype: np.dtype, lanes: int) -> str:
    return f"{dtype.kind}{8 * dtype.itemsize}x{lanes}"


def _scalar_type(codegen_state: Any, dtype: np.dtype) -> str:
    return str(codegen_state.kernel.target.dtype_to_typename(lp.to_loopy_type(dtype)))


class RegisterDialect(Dialect):
    """A vector is one register, or several of the target's ``register_bytes``."""

    widths, narrows = (2, 4, 8, 16, 32, 64), False

    def _lanes(self, dtype: np.dtype, width: int = 0) -> int:
        return lanes_in_register(self.state.kernel.target, dtype, width or self.width)

    def _type(self, dtype: np.dtype, lanes: int = 0) -> str:
        return vector_type(self.state, dtype, lanes or self._lanes(dtype))

    def _text(self, code: Expr) -> str:
        return str(self.scalar.printed(code))

    def _cast(self, dtype: np.dtype, code: Expr, lanes: int = 0) -> Expr:
        """The same bits in another type."""
        return p.Variable(f"({self._type(dtype, lanes)}) ")(code)

    def _function(
        self, name: str, result: str, parameters: Sequence[str], body: str, better: str = "", when: str = _CLANG
    ) -> Expr:
        """Define a function of one line, whose parameters ``a``, ``b`` and ``c`` have these types.

        *when* is the preprocessor's condition for a *better* body.
        """
        declared = ", ".join(f"{kind} {letter}" for kind, letter in zip(parameters, _LANE_NAMES, strict=False))
        lines = [f"ARGRED_INLINE {result} argred_{name}({declared}) {{ {text} }}" for text in (better, body) if text]
        macro(self.state, "ARGRED_INLINE")
        define(self.state, f"12_{name}", *([f"#if {when}", lines[0], "#else", lines[1], "#endif"] if better else lines))
        return p.Variable(f"argred_{name}")

    def _lanewise(
        self, name: str, dtype: np.dtype, arguments: Sequence[Vector], lane: str, in_clang: str = ""
    ) -> Vector:
        """A function whose lane ``k`` is *lane*. gcc has no other way to say it that becomes one instruction."""
        count, result = self._lanes(dtype), self._type(dtype)
        body = self._by_lane(dtype, lane)
        kinds = [self._type(argument.dtype) for argument in arguments]
        function = self._function(f"{name}_{_short(dtype, count)}", result, kinds, body, in_clang)
        return combined(function, *arguments)._replace(dtype=dtype)

    def _by_lane(self, dtype: np.dtype, lane: str) -> str:
        # With -O3, gcc would unroll the loop before it looks for vectors.
        loop = f"{macro(self.state, 'ARGRED_LANES')} for (int k = 0; k < {self._lanes(dtype)}; ++k)"
        return f"{self._type(dtype)} r; {loop} r[k] = {lane}; return r;"

    def _braces(self, dtype: np.dtype, scalars: Sequence[str]) -> str:
        return f"({self._type(dtype, len(scalars))}) {{{', '.join(scalars)}}}"

    def literal(self, dtype: np.dtype, *scalars: Expr) -> Vector:
        count = self._lanes(dtype)
        if len(scalars) == 1:
            body, kind = f"return {self._braces(dtype, ['a'] * count)};", _scalar_type(self.state, dtype)
            fill = self._function(f"all_{_short(dtype, count)}", self._type(dtype), [kind], body)
            return Vector((fill(*scalars),) * (self.width // count), dtype, scalars)
        parts = (Literal(f"({self._braces(dtype, list(map(self._text, run)))})") for run in _cut(scalars, count))
        return Vector(tuple(parts), dtype, scalars)

    def convert(self, vector: Vector, dtype: np.dtype) -> Vector:
        old = vector.dtype
        if len(vector.scalars) == 1:
            casts = (p.Variable(f"({_scalar_type(self.state, t)}) ") for t in (dtype, old))
            return self.literal(dtype, next(casts)(next(casts)(*vector.scalars)))
        if "f" in (old.kind, dtype.kind) and min(old.itemsize, dtype.itemsize) < 4:  # no CPU does that in one step
            return self.convert(self.convert(vector, _INT), dtype)
        given, wanted = self._lanes(old), self._lanes(dtype)
        if dtype.itemsize > old.itemsize:
            starts = [divmod(first, given) for first in range(0, self.width, wanted)]
            return Vector(tuple(self._taking(old, given, dtype, wanted, k)(vector.parts[n]) for n, k in starts), dtype)
        if "f" in (old.kind, dtype.kind):
            convert, name = p.Variable("__builtin_convertvector"), p.Variable(self._type(dtype, given))
            small = [convert(part, name) for part in vector.parts]
            return self._gather([Lane(part, given, k) for part in small for k in range(given)], dtype)
        ratio = old.itemsize // dtype.itemsize
        low = 0 if sys.byteorder == "little" else ratio - 1
        same = [self._cast(dtype, part, given * ratio) for part in vector.parts]
        return self._gather([Lane(part, given * ratio, k * ratio + low) for part in same for k in range(given)], dtype)

    def _taking(self, old: np.dtype, given: int, dtype: np.dtype, wanted: int, first: int) -> Expr:
        """A function that converts so many lanes as are *wanted*. gcc does this better than its own built-in."""
        body = f"return {self._braces(dtype, [f'a[{first + k}]' for k in range(wanted)])};"
        name = f"{_short(dtype, wanted)}_of_{_short(old, given)}" + f"_from_{first}" * bool(first)
        if first and given == 2 * wanted:  # unless they come straight from memory: then it reads them one by one
            both = f"{_scalar_type(self.state, dtype)} __attribute__((vector_size({given * dtype.itemsize})))"
            body = f"{both} r = __builtin_convertvector(a, {both}); return (({self._type(dtype, wanted)} *) &r)[1];"
        return self._function(name, self._type(dtype, wanted), [self._type(old, given)], body)

    def compare(self, left: Vector, operator: str, right: Vector) -> Vector:
        dtype = mask_type(left.dtype)
        tests = combined(lambda a, b: self._cast(dtype, p.Comparison(a, operator, b)), left, right)
        return tests._replace(dtype=dtype)

    def _blend(self, dtype: np.dtype, mask: str, yes: str, no: str) -> str:
        """With AVX-512, gcc makes three operations of the usual ``yes & mask | no & ~mask``, and one of this."""
        bits = self._type(mask_type(dtype))
        return f"return ({self._type(dtype)}) ((({bits}) {yes} & {mask}) ^ ~(~({bits}) {no} | {mask}));"

    def select(self, mask: Vector, yes: Vector, no: Vector) -> Vector:
        dtype, own = yes.dtype, self._type(yes.dtype)
        name, body = f"select_{_short(dtype, self._lanes(dtype))}", self._blend(dtype, "a", "b", "c")
        function = self._function(name, own, [self._type(mask.dtype), own, own], body)
        return combined(function, mask, yes, no)._replace(dtype=dtype)

    def extreme(self, left: Vector, operator: str, right: Vector) -> Vector:
        if operator not in ("<", ">"):
            return super().extreme(left, operator, right)
        dtype, name = left.dtype, "lesser" if operator == "<" else "greater"
        blend = self._blend(dtype, f"({self._type(mask_type(dtype))}) (a {operator} b)", "a", "b")
        return self._lanewise(name, dtype, [left, right], f"a[k] {operator} b[k] ? a[k] : b[k]", blend)

    def call(self, function: Any, arguments: Sequence[Vector], dtype: np.dtype) -> Vector:
        name, operator = function.name_in_target, _EXTREMES.get(math_name(function))
        if math_name(function) in _IN_GLIBC and self._lanes(dtype) * dtype.itemsize in _X86_REGISTERS:
            return self._from_glibc(name, arguments, dtype)
        if operator is None:
            lanes = ", ".join(f"{letter}[k]" for letter in _LANE_NAMES[: len(arguments)])
            in_clang = _FUSED_IN_CLANG * (math_name(function) == "argred_fma")
            return self._lanewise(name, dtype, arguments, f"{name}({lanes})", in_clang)
        if dtype.kind != "f":
            return self.extreme(arguments[0], operator, arguments[1])
        # No compiler makes a vector operation of the library's fmin, which passes over a NaN.
        a, b, own = Vector((p.Variable("a"),), dtype), Vector((p.Variable("b"),), dtype), self._type(dtype)
        (choice,) = self.select(self.compare(b, "!=", b), a, self.extreme(a, operator, b)).parts
        name = f"the_{name}_{_short(dtype, self._lanes(dtype))}"  # it sorts behind the functions that it calls
        return combined(self._function(name, own, [own, own], f"return {self._text(choice)};"), *arguments)

    def _from_glibc(self, name: str, arguments: Sequence[Vector], dtype: np.dtype) -> Vector:
        """Call glibc's vector form of a function, which ``-lm`` brings. Elsewhere, each lane has a call of its own."""
        own, count, letters = self._type(dtype), self._lanes(dtype), _LANE_NAMES[: len(arguments)]
        variant, feature = _X86_REGISTERS[count * dtype.itemsize]
        symbol, kinds = f"_ZGV{variant}N{count}{'v' * len(letters)}_{name}", [own] * len(letters)
        wide = (
            f"extern {own} {symbol}({', '.join(kinds)}) __attribute__((const)); return {symbol}({', '.join(letters)});"
        )
        plain = self._by_lane(dtype, f"{name}({', '.join(f'{letter}[k]' for letter in letters)})")
        when = f"defined(__GLIBC__) && defined(__x86_64__) && defined({feature}) && !{_CLANG}"  # zig's clang lacks it
        return combined(self._function(f"{name}_{_short(dtype, count)}", own, kinds, plain, wide, when), *arguments)

    def _in_registers(self, lanes: Sequence[Lane], dtype: np.dtype) -> list[Lane]:
        """The same lanes, each as one of a register."""
        sizes = [self._lanes(dtype, lane.width) for lane in lanes]
        return [
            lane if size == lane.width else Lane(p.Subscript(lane.whole, lane.number // size), size, lane.number % size)
            for lane, size in zip(lanes, sizes, strict=True)
        ]

    def pick(self, lanes: Sequence[Lane], dtype: np.dtype) -> Vector:
        return self._gather(self._in_registers(lanes, dtype), dtype)

    def _gather(self, lanes: Sequence[Lane], dtype: np.dtype) -> Vector:
        return Vector(tuple(self._shuffled(run, dtype) for run in _cut(lanes, self._lanes(dtype))), dtype)

    def _shuffled(self, lanes: Sequence[Lane], dtype: np.dtype) -> Expr:
        """One register from lanes of registers, which all have one size."""
        sources, size, count = list(dict.fromkeys(lane.whole for lane in lanes)), lanes[0].width, len(lanes)
        if count > 2 * size and len(sources) > 1:  # gcc would pad each source in memory
            halves = [self._shuffled(half, dtype) for half in _cut(lanes, count // 2)]
            return self._shuffled([Lane(half, count // 2, k) for half in halves for k in range(count // 2)], dtype)
        if len(sources) > 2:  # each half of them fills its lanes of a register, and the two are blended
            early = sources[: (len(sources) + 1) // 2]
            sides = [[lane for lane in lanes if (lane.whole in early) == side] for side in (True, False)]
            yes, no = (self._shuffled([k if k in side else side[0] for k in lanes], dtype) for side in sides)
            return self._shuffled([Lane(yes if k.whole in early else no, count, n) for n, k in enumerate(lanes)], dtype)
        places = [lane.number + size * sources.index(lane.whole) for lane in lanes]
        if size == count:
            mask = p.Variable(self._type(mask_type(dtype), count))
            is_whole = places == list(range(count))
            return (
                sources[0] if is_whole else macro(self.state, "ARGRED_SHUFFLE")(mask, sources[0], sources[-1], *places)
            )
        return self._resizing(dtype, size, places)(*sources)

    def _resizing(self, dtype: np.dtype, size: int, places: Sequence[int]) -> Expr:
        """A function that takes the lanes at *places* from one or two registers of another *size*."""
        count, is_pair = len(places), max(places) >= size
        is_run = list(places) == list(range(places[0], places[0] + count))
        name = f"{_short(dtype, count)}_of_{'two_' * is_pair}x{size}_" + (
            f"from_{places[0]}" if is_run else "at_" + "_".join(map(str, places))
        )
        new = f"return __builtin_shufflevector(a, {'b' if is_pair else 'a'}, {', '.join(map(str, places))});"
        old = f"return {self._braces(dtype, [f'{_LANE_NAMES[k // size]}[{k % size}]' for k in places])};"
        kinds = [self._type(dtype, size)] * (1 + is_pair)
        return self._function(name, self._type(dtype, count), kinds, old, new, f"{_CLANG} || __GNUC__ >= 12")

    def put(self, lanes: Sequence[Lane], value: Vector, *, is_read: bool) -> Any:
        dtype, places = value.dtype, self._in_registers(lanes, value.dtype)
        size, count = places[0].width, self._lanes(dtype)
        new = dict(zip(places, (Lane(part, count, k) for part in value.parts for k in range(count)), strict=True))
        stores = []
        for register in dict.fromkeys(place.whole for place in places):
            own = [Lane(register, size, k) for k in range(size)]
            filler = next(new[lane] for lane in own if lane in new)
            moved = [new.get(lane, filler._replace(number=lane.number % count)) for lane in own]
            code = self._shuffled(moved, dtype)
            kept = [Lane(code, size, lane.number) if lane in new else lane for lane in own]
            stores.append((register, self._shuffled(kept, dtype)))
        if not is_read or len(stores) == 1:
            return _in_turn([self.assignment(*pair) for pair in stores])
        values = " ".join(f"{self._type(dtype, size)} argred_{k} = {self._text(e)};" for k, (_, e) in enumerate(stores))
        targets = " ".join(f"{self._text(register)} = argred_{k};" for k, (register, _) in enumerate(stores))
        return cgen.Line(f"{{ {values} {targets} }}")

    def _addresses(self, first: Expr, dtype: np.dtype) -> list[Expr]:
        start = self.scalar.address(first)
        return [p.Sum((start, k)) if k else start for k in range(0, self.width, self._lanes(dtype))]

    def load(self, first: Expr, dtype: np.dtype, intrinsic: Expr = None) -> Vector:
        kernel, name, vector = self.state.kernel, self._type(dtype), macro(self.state, "ARGRED_VECTOR")
        spelling = spelling_of(kernel.get_var_descriptor(first.aggregate.name), kernel.target)
        if spelling is None:
            return Vector(tuple(vector(p.Variable(name), place) for place in self._addresses(first, dtype)), dtype)
        fields = {"type": name, "width": self._lanes(dtype)}
        texts = (spelling.lanes.format(**fields, address=self._text(e)) for e in self._addresses(first, dtype))
        return Vector(tuple(map(Literal, texts)), dtype)

    def store(self, first: Expr, value: Vector, *, is_wide: bool) -> Any:
        name, vector = p.Variable(self._type(value.dtype)), macro(self.state, "ARGRED_VECTOR")
        pairs = zip(self._addresses(first, value.dtype), value.parts, strict=True)
        return _in_turn([self.assignment(vector(name, place), part) for place, part in pairs])

    def stream(self, first: Expr, value: Vector) -> Any:
        """Like :meth:`store`, but past the caches wherever x86 can do that."""
        own, count = self._type(value.dtype), self._lanes(value.dtype)
        if (n_bytes := count * value.dtype.itemsize) not in _X86_REGISTERS:
            return self.store(first, value, is_wide=True)
        plain = f"{macro(self.state, 'ARGRED_VECTOR')}({own}, a) = b;"
        past = macro(self.state, "ARGRED_STREAM")(8 * n_bytes if n_bytes > 16 else Literal(""), *map(p.Variable, "ab"))
        better = f"if ((uintptr_t) a % {n_bytes}) {plain} else {self._text(past)};"
        name, when = f"stream_{_short(value.dtype, count)}", f"defined({_X86_REGISTERS[n_bytes][1]})"
        function = self._function(name, "void", ["void *", own], plain, better, when)
        calls = map(function, self._addresses(first, value.dtype), value.parts)
        return _in_turn([cgen.ExpressionStatement(self.scalar.printed(call)) for call in calls])


def _cut(items: Sequence[Any], size: int) -> list[Sequence[Any]]:
    return [items[first : first + size] for first in range(0, len(items), size)]


def _in_turn(statements: list[Any]) -> Any:
    return statements[0] if len(statements) == 1 else cgen.Collection(statements)
