"""One record for each element type. Schedules, code generation and the rules all read their facts here."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np
import pymbolic.primitives as p

from argred.compat.c_expressions import Spelling, declare_type
from argred.errors import DtypeError
from argred.ir.expressions import Expr


@dataclass(frozen=True)
class ElementType:
    """An element has the type *storage* in global memory, *key* in a kernel's arithmetic, and *lane* in a vector."""

    storage: np.dtype
    key: np.dtype
    lane: np.dtype
    #: The least and the greatest value, as constants of a kernel. A type without an order has *None*.
    extremes: tuple[Expr, Expr] | None = None
    #: Is there a value that fails every comparison, also that with itself?
    has_nan: bool = False
    #: Is any byte but 0 true, and are all true values equal?
    is_truth: bool = False
    #: Is it a date or a duration? Only the array functions rank those, through keys that ``ordering.py`` gives them.
    is_time: bool = False
    #: By language: "opencl", "cuda" or "c".
    spellings: Mapping[str, Spelling] = field(default_factory=dict)
    #: OpenCL that reads ``{width}`` lanes at ``{address}``.
    vector_load: str = "vload{width}(0, {address})"
    #: OpenCL that makes the lanes from ``bits``, their memory as the type ``{words}``. *None* if they are those bits.
    from_words: str | None = None


def _integer(name: str) -> ElementType:
    dtype, limits = np.dtype(name), np.iinfo(name)
    # C has no literal for the least int64.
    least = p.Sum((np.int64(limits.min + 1), -1)) if name == "int64" else dtype.type(limits.min)
    return ElementType(dtype, dtype, dtype, (least, dtype.type(limits.max)))


_BOOL, _INT8, _FLOAT16, _FLOAT32, _FLOAT64 = map(np.dtype, ("bool", "int8", "float16", "float32", "float64"))
_INFINITIES = np.float32(-np.inf), np.float32(np.inf)
_AS_BYTE = Spelling("(*(char const *) {address} != 0)")  # a compiler takes for granted that a bool is 0 or 1
_WIDEN, _ASSIGN = "(float) ({element})", "{element} = {value}"
_TRUTHS = "(-({type}) (ARGRED_VECTOR({type}, {address}) != 0))"  # in a vector, true is -1
# gcc converts a vector of float16 lane by lane. So does an old clang, once it has narrowed a comparison to that type.
_HALVES = """\
#if defined(__clang__) && !defined(__FLT16_MAX__)
#define _Float16 __fp16
#elif !defined(__FLT16_MAX__)
#error argred: float16 needs gcc 12 or clang
#endif
#define ARGRED_RUN(type, n, place) ARGRED_VECTOR(type __attribute__((vector_size(2 * n))), place)
#if !defined(__F16C__) || __clang_major__ >= 16
#define ARGRED_HALVES(type, n, place) __builtin_convertvector(ARGRED_RUN(_Float16, n, place), type)
#else
#define ARGRED_HALVES(type, n, place) ARGRED_HALVES_##n(type, place)
#define ARGRED_HALVES_2(type, place) __builtin_convertvector(ARGRED_RUN(_Float16, 2, place), type)
#define ARGRED_OPAQUE(type, value) ({ type argred_lanes = value; __asm__("" : "+x"(argred_lanes)); argred_lanes; })
typedef short argred_halves __attribute__((vector_size(16)));
#define ARGRED_LOW(place) (argred_halves) (int64_t __attribute__((vector_size(16)))) {ARGRED_VECTOR(int64_t, place)}
#define ARGRED_HALVES_4(type, place) ARGRED_OPAQUE(type, __builtin_ia32_vcvtph2ps(ARGRED_LOW(place)))
#define ARGRED_HALVES_8(type, place) ARGRED_OPAQUE(type, __builtin_ia32_vcvtph2ps256(ARGRED_RUN(short, 8, place)))
#ifdef __AVX512F__
#define ARGRED_HALVES_16(type, place) __builtin_ia32_vcvtph2ps512_mask(ARGRED_RUN(short, 16, place), (type) {0}, -1, 4)
#else
#define ARGRED_HALVES_16(type, place) __builtin_convertvector(ARGRED_RUN(_Float16, 16, place), type)
#endif
#endif"""

# A bfloat16 is the upper half of a float32. A store rounds to the nearest, with ties to even, and keeps a NaN a NaN.
_ROUNDED = "(x == x ? {0} + 0x7fffu + ({0} >> 16 & 1) : {0} | 0x400000u) >> 16"
_TO_UPPER = "{element} = argred_to_bfloat16({value})"
_BOTH = "((union {{ uint32_t u; float f; }}) {{.{} = {}}})"
_IN_C = f"""\
static inline float argred_from_bfloat16(uint32_t x) {{ return {_BOTH.format("u", "x << 16")}.f; }}
static inline uint16_t argred_to_bfloat16(float x) {{ return {_ROUNDED.format(_BOTH.format("f", "x") + ".u")}; }}"""
# gcc widens a list of lanes in one instruction, and takes four for its own built-in.
_UPPER_HALVES = """\
#define ARGRED_OF(type, n) type __attribute__((vector_size(sizeof(type) * n)))
#define ARGRED_2(a, k) a[k], a[k + 1]
#define ARGRED_4(a, k) ARGRED_2(a, k), ARGRED_2(a, k + 2)
#define ARGRED_8(a, k) ARGRED_4(a, k), ARGRED_4(a, k + 4)
#define ARGRED_16(a, k) ARGRED_8(a, k), ARGRED_8(a, k + 8)
#define ARGRED_WORDS(n, place) ({ ARGRED_OF(uint16_t, n) argred_bits = ARGRED_VECTOR(ARGRED_OF(uint16_t, n), place); \
(ARGRED_OF(uint32_t, n)) {ARGRED_##n(argred_bits, 0)}; })"""


class bfloat(np.void, np.number):  # type: ignore[misc]
    """NumPy makes a dtype's name of that of its scalars and its number of bits. loopy casts only numbers."""


#: bfloat16 for an array without ``ml_dtypes``, such as PyTorch's. NumPy can hold it, but cannot compute with it.
BFLOAT16 = np.dtype((bfloat, [("bits", np.uint16)]))
# What kernels declare for either kind, since loopy cannot hash the dtype of ml_dtypes. They cast it before any
# arithmetic. loopy lets a record stand beside the type of its fields, which is how a mask can put False in its place.
_DECLARED_BFLOAT16 = np.dtype((bfloat, [("low", _BOOL), ("high", _BOOL)]))

_RECORDS = (
    ElementType(
        _BOOL, _BOOL, _INT8, (np.False_, np.True_), is_truth=True,
        spellings={"opencl": Spelling("({element} != 0)"), "cuda": _AS_BYTE, "c": _AS_BYTE._replace(lanes=_TRUTHS)},
        vector_load="-(vload{width}(0, {address}) != (char) 0)",  # in a vector, true is -1
        # Four bytes at a time: a carry marks each that is not 0.
        from_words="as_char{width}(({words}) (((((bits & 0x7f7f7f7fu) + 0x7f7f7f7fu) | bits) >> 7) & 0x01010101u))",
    ),
    *(_integer(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)),
    ElementType(
        _FLOAT16, _FLOAT32, _FLOAT32, _INFINITIES, has_nan=True,
        spellings={
            "opencl": Spelling("vload_half(0, {address})", "vstore_half({value}, 0, {address})", "half"),
            "cuda": Spelling(_WIDEN, _ASSIGN, "__half", "cuda_fp16.h"),
            "c": Spelling(_WIDEN, _ASSIGN, "_Float16", None, "ARGRED_HALVES({type}, {width}, {address})", _HALVES),
        },
        vector_load="vload_half{width}(0, {address})",
        from_words="vload_half{width}(0, (half const *) &bits)",
    ),
    ElementType(
        _DECLARED_BFLOAT16, _FLOAT32, _FLOAT32, _INFINITIES, has_nan=True,
        spellings={
            "opencl": Spelling(
                "as_float((uint) {element} << 16)", _TO_UPPER, "ushort",
                functions=f"static ushort argred_to_bfloat16(float x) {{ return {_ROUNDED.format('as_uint(x)')}; }}",
            ),
            "cuda": Spelling(
                "__uint_as_float((unsigned) {element} << 16)", _TO_UPPER, "unsigned short",
                functions="static __device__ unsigned short argred_to_bfloat16(float x) "
                f"{{ return {_ROUNDED.format('__float_as_uint(x)')}; }}",
            ),
            "c": Spelling(
                "argred_from_bfloat16({element})", _TO_UPPER, "uint16_t", None,
                "(({type}) (ARGRED_WORDS({width}, {address}) << 16))", _UPPER_HALVES, _IN_C,
            ),
        },
        vector_load="as_float{width}(convert_uint{width}(vload{width}(0, {address})) << 16)",
        from_words="as_float{width}(convert_uint{width}(as_ushort{width}(bits)) << 16)",
    ),
    ElementType(_FLOAT32, _FLOAT32, _FLOAT32, _INFINITIES, has_nan=True),
    ElementType(_FLOAT64, _FLOAT64, _FLOAT64, _INFINITIES, has_nan=True),
)  # fmt: skip

for _record in _RECORDS:
    declare_type(_record.storage.name, _record.key, _record.spellings)

#: The names of the types that have an order.
NAMES = tuple(record.storage.name for record in _RECORDS)


@cache
def element_type(dtype: np.dtype) -> ElementType:
    """The record for *dtype*, in either byte order. That of any other type, such as complex64, has no extremes."""
    dtype = np.dtype(dtype)
    if dtype.name in NAMES:
        return _RECORDS[NAMES.index(dtype.name)]
    if dtype.kind in "mM":
        return replace(element_type(np.dtype(np.int64)), extremes=None, is_time=True)
    return ElementType(dtype, dtype, dtype, has_nan=dtype.kind == "f")


def dtype_named(name: str) -> np.dtype:
    """The dtype of this name, in native byte order."""
    return BFLOAT16 if name == BFLOAT16.name else np.dtype(name)


def check_value_dtype(dtype: np.dtype, context: str) -> None:
    """Raise unless values of *dtype* can be compared."""
    if element_type(dtype).extremes is None:
        *floats, last = (record.storage.name for record in _RECORDS if record.has_nan)
        raise DtypeError(
            f"{context}: values of dtype {dtype} have no order here. "
            f"Use bool, an integer type, {', '.join(floats)} or {last}."
        )
