"""Generate source, and the intrinsics: the one-line functions that a schedule can call where loopy's IR has no word."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import loopy as lp
import numpy as np
import pymbolic.primitives as p
from constantdict import constantdict
from loopy import to_loopy_type

from argred.compat.c_expressions import language_of
from argred.compat.callees import WithFields
from argred.dtypes import ElementType, dtype_named, element_type
from argred.passes.creation import rewrite

_ON_CPU = "defined(__x86_64__) || defined(__aarch64__)"


def generate_code(t_unit: lp.TranslationUnit) -> str:
    """The device source of *t_unit*, for its target. Arg-reductions are rewritten first."""
    return str(lp.generate_code_v2(rewrite(t_unit)).device_code())


@dataclass(frozen=True, init=False)
class VectorLoad(WithFields, lp.ScalarCallable):
    """``x[lane] = load(a[i])`` under a ``vec`` iname reads ``a[i : i + width]`` at once.

    With *aligned*, the address must be a multiple of the vector's size in bytes.
    """

    width: int = 1
    aligned: bool = False

    def with_types(self, arg_id_to_dtype: Any, clbl_inf_ctx: Any) -> Any:
        stored = arg_id_to_dtype[0]
        dtypes = constantdict({0: stored, -1: to_loopy_type(element_type(stored.numpy_dtype).lane)})
        return self.copy(arg_id_to_dtype=dtypes), clbl_inf_ctx

    def generate_preambles(self, target: Any) -> Iterator[tuple[str, str]]:
        if isinstance(target, lp.CudaTarget):
            yield f"20_{self.name}", self._in_cuda(target)
        elif self.aligned and self._element.from_words:
            value = self._element.from_words.format(width=self.width, words=self._words)
            yield (
                f"20_{self.name}",
                f"static {self._lanes(target)} {self.name}({self._words} bits) {{ return {value}; }}",
            )

    def emit_call(self, expression_to_code_mapper: Any, expression: Any, target: Any) -> Any:
        return expression_to_code_mapper.fill_in(self._template(target), expression.parameters[0], width=self.width)

    def _template(self, target: Any) -> str:
        if isinstance(target, lp.CudaTarget):
            return f"{self.name}({{address}})"
        if not self.aligned:
            return self._element.vector_load
        # NVIDIA's compiler splits a vector of small elements into several loads, so read words.
        function = self.name if self._element.from_words else f"as_{self._lanes(target)}"
        return f"{function}(*(__global {self._words} const *) ({{address}}))"

    def _in_cuda(self, target: Any) -> str:
        """A function that reads the words, and makes each lane as the dtype's record says."""
        spelling = self._element.spellings.get("cuda")
        load = spelling.load if spelling else "{element}"
        lanes = (load.format(element=f"run[{k}]", address=f"(run + {k})") for k in range(self.width))
        words = {"ushort": "ushort1", "uint": "uint1"}.get(self._words, self._words)
        read = f"{words} bits = *({words} const *) at; T run[{self.width}]; memcpy(run, &bits, sizeof run);"
        head = f"template <class T> static __device__ {self._lanes(target)} {self.name}(T const *at)"
        return f"{head} {{ {read if self.aligned else 'T const *run = at;'} return {{{', '.join(lanes)}}}; }}"

    @property
    def _element(self) -> ElementType:
        return element_type((self.arg_id_to_dtype or {})[0].numpy_dtype)

    @property
    def _words(self) -> str:
        n_bytes = self.width * self._element.storage.itemsize
        return {2: "ushort", 4: "uint"}.get(n_bytes, f"uint{n_bytes // 4}")

    def _lanes(self, target: Any) -> str:
        return str(target.dtype_to_typename(target.vector_dtype(to_loopy_type(self._element.lane), self.width)))


@dataclass(frozen=True, init=False)
class StagingCopy(VectorLoad):
    """``local[k] = copy(a[i])``, as a call instruction, moves *width* elements as they are, between aligned places."""

    space: str = "local"  # or "private"

    def with_types(self, arg_id_to_dtype: Any, clbl_inf_ctx: Any) -> Any:
        stored = arg_id_to_dtype[0]
        dtypes = constantdict({0: stored, -1: to_loopy_type(np.dtype(f"u{stored.itemsize}"))})
        return self.copy(arg_id_to_dtype=dtypes), clbl_inf_ctx

    def emit_call_insn(self, insn: Any, target: Any, expression_to_code_mapper: Any) -> Any:
        places = map(expression_to_code_mapper.address, (*insn.assignees, *insn.expression.parameters))
        return p.Variable(self.name)(*places), False

    def generate_preambles(self, target: Any) -> Iterator[tuple[str, str]]:
        n_bytes = self.width * self._element.storage.itemsize
        words = {1: "unsigned char", 2: "unsigned short", 4: "unsigned"}.get(n_bytes, self._words)
        near, far = (f"__{self.space} ", "__global ") if isinstance(target, lp.OpenCLTarget) else ("", "")
        yield f"20_{self.name}", f"#define {self.name}(to, at) *({near}{words} *) (to) = *({far}{words} const *) (at)"


class WordCopy(StagingCopy):
    """The same from any place, into private memory: it moves one aligned uint32 more than the elements would fill."""

    def generate_preambles(self, target: Any) -> Iterator[tuple[str, str]]:
        far, count = "__global " * isinstance(target, lp.OpenCLTarget), self.width * self._element.storage.itemsize // 4
        first = f"(({far}unsigned const *) (({far}char const *) (at) - ((size_t) (at) & 3)))"
        moves = ", ".join(f"(to)[{k}] = {first}[{k}]" for k in range(count + 1))
        yield f"20_{self.name}", f"#define {self.name}(to, at) {moves}"


@dataclass(frozen=True, init=False)
class StagedLoad(VectorLoad):
    """An aligned :class:`VectorLoad` of what :class:`StagingCopy` has left. *of* names the type of those elements."""

    of: str = ""
    space: str = "local"

    def with_types(self, arg_id_to_dtype: Any, clbl_inf_ctx: Any) -> Any:
        dtypes = constantdict({0: arg_id_to_dtype[0], -1: to_loopy_type(self._element.lane)})
        return self.copy(arg_id_to_dtype=dtypes), clbl_inf_ctx

    def generate_preambles(self, target: Any) -> Iterator[tuple[str, str]]:
        return super().generate_preambles(target) if self.width > 1 else iter(())

    def _template(self, target: Any) -> str:
        language, spelling = language_of(target), self._element.spellings.get(language_of(target))
        if self.width > 1 and language == "opencl":
            return super()._template(target).replace("__global", f"__{self.space}")
        name = (spelling and spelling.name) or target.dtype_to_typename(to_loopy_type(self._element.lane))
        address = f"(({f'__{self.space} ' * (language == 'opencl')}{name} const *) {{address}})"
        if self.width > 1:
            return f"{self.name}{address}"
        return (spelling.load if spelling else "{element}").format(element=f"(*{address})", address=address)

    @property
    def _element(self) -> ElementType:
        return element_type(dtype_named(self.of))


class LaneLoad(VectorLoad):
    """``load(a[i])`` reads one element of global memory by an instruction of its own (OpenCL and C).

    With AVX-512, LLVM would join the loads of a vector's lanes into gathers, which take twice as long on AMD's CPUs.
    """

    def emit_call(self, expression_to_code_mapper: Any, expression: Any, target: Any) -> Any:
        (element,) = expression.parameters
        name = target.dtype_to_typename(expression_to_code_mapper.infer_type(element))
        space = "__global " * isinstance(target, lp.OpenCLTarget)
        return p.Variable(f"*({space}{name} const volatile *) ")(expression_to_code_mapper.address(element))


class BitCount(lp.ScalarCallable):
    """The number of set bits in a uint64."""

    def with_types(self, arg_id_to_dtype: Any, clbl_inf_ctx: Any) -> Any:
        dtypes = constantdict({0: to_loopy_type(np.uint64), -1: to_loopy_type(np.int32)})
        return self.copy(arg_id_to_dtype=dtypes), clbl_inf_ctx

    def emit_call(self, expression_to_code_mapper: Any, expression: Any, target: Any) -> Any:
        name = {"opencl": "popcount", "cuda": "__popcll", "c": "__builtin_popcountll"}[language_of(target)]
        return p.Variable(name)(expression_to_code_mapper.rec(expression.parameters[0], "i"))


class FloatBits(lp.ScalarCallable):
    """The memory of a float32 or a float64, as an unsigned integer (OpenCL and CUDA)."""

    def with_types(self, arg_id_to_dtype: Any, clbl_inf_ctx: Any) -> Any:
        number = arg_id_to_dtype[0]
        dtypes = constantdict({0: number, -1: to_loopy_type(np.dtype(f"u{number.itemsize}"))})
        return self.copy(arg_id_to_dtype=dtypes), clbl_inf_ctx

    def emit_call(self, expression_to_code_mapper: Any, expression: Any, target: Any) -> Any:
        names = {"opencl": ("as_uint", "as_ulong"), "cuda": ("__float_as_uint", "(size_t) __double_as_longlong")}
        name = names[language_of(target)][(self.arg_id_to_dtype or {})[0].itemsize == 8]
        return p.Variable(name)(expression_to_code_mapper.rec(expression.parameters[0], None))


class Address(lp.ScalarCallable):
    """``address(a[i])`` is the place of that element in memory, in bytes (OpenCL and CUDA)."""

    def with_types(self, arg_id_to_dtype: Any, clbl_inf_ctx: Any) -> Any:
        dtypes = constantdict({0: arg_id_to_dtype[0], -1: to_loopy_type(np.uint32)})
        return self.copy(arg_id_to_dtype=dtypes), clbl_inf_ctx

    def emit_call(self, expression_to_code_mapper: Any, expression: Any, target: Any) -> Any:
        unsigned = "uint" if isinstance(target, lp.OpenCLTarget) else "unsigned"
        return p.Variable(f"({unsigned}) (size_t) ")(expression_to_code_mapper.address(expression.parameters[0]))


class KeepOrder(lp.ScalarCallable):
    """``keep_order()``, as a call instruction, does nothing, but NVIDIA's assembler moves no instruction across it.

    To save registers, that would else put off each load until the one before it has arrived and is used up.
    """

    def with_types(self, arg_id_to_dtype: Any, clbl_inf_ctx: Any) -> Any:
        return self.copy(arg_id_to_dtype=constantdict()), clbl_inf_ctx

    def emit_call_insn(self, insn: Any, target: Any, expression_to_code_mapper: Any) -> Any:
        return p.Variable(self.name)(), False

    def generate_preambles(self, target: Any) -> Iterator[tuple[str, str]]:
        test, define = "__CUDA_ARCH__" if isinstance(target, lp.CudaTarget) else "__NV_CL_C_VERSION", "#define"
        event = f'{define} {self.name}() asm volatile("pmevent 0;")'  # which only a profiler can see
        yield f"20_{self.name}", f"#ifdef {test}\n{event}\n#else\n{define} {self.name}()\n#endif"


class Prefetch(Address):
    """``prefetch(a[i])`` asks a CPU for that element's line, and gives 0. It may lie past the end (OpenCL and C)."""

    is_hint = True
    options = ""

    def generate_preambles(self, target: Any) -> Iterator[tuple[str, str]]:
        hint = f"(__builtin_prefetch((void const *) (size_t) (place){self.options}), 0)"
        define = f"#define {self.name}(place)"
        if isinstance(target, lp.OpenCLTarget):
            yield f"20_{self.name}", f"#if {_ON_CPU}\n{define} {hint}\n#else\n{define} 0\n#endif"
        else:
            yield f"20_{self.name}", f"{define} {hint.replace('size_t', 'uintptr_t')}"

    def emit_call(self, expression_to_code_mapper: Any, expression: Any, target: Any) -> Any:
        return p.Variable(self.name)(expression_to_code_mapper.address(expression.parameters[0]))


class FarPrefetch(Prefetch):
    """The same, into the second cache and not the first."""

    options = ", 0, 2"


class Opaque(lp.ScalarCallable):
    """``opaque(k)`` is the int32 *k*. On a CPU, the compiler cannot tell that two of these are equal (OpenCL only).

    PoCL can run a kernel wrongly if it sees that work-items branch in the same way before and after a barrier.
    """

    def with_types(self, arg_id_to_dtype: Any, clbl_inf_ctx: Any) -> Any:
        dtypes = constantdict(dict.fromkeys((0, -1), to_loopy_type(np.int32)))
        return self.copy(arg_id_to_dtype=dtypes, name_in_target=self.name), clbl_inf_ctx

    def generate_preambles(self, target: Any) -> Iterator[tuple[str, str]]:
        hidden = f"static int {self.name}(int k) {{ volatile int kept = k; return kept; }}"
        yield f"20_{self.name}", f"#if {_ON_CPU}\n{hidden}\n#else\n#define {self.name}(k) (k)\n#endif"


class OpaqueCount(Opaque):
    """The same for NVIDIA's compiler, which else works out a loop's length in a way that its assembler gets wrong.

    It writes ``min(a, b - 1, c)`` as ``~max(~a, -b, ~c)``, and on Hopper, a maximum of three drops that minus sign.
    """

    def generate_preambles(self, target: Any) -> Iterator[tuple[str, str]]:
        hidden = f'static int {self.name}(int k) {{ asm("mov.b32 %0, %0;" : "+r"(k)); return k; }}'
        test, space = (
            ("__CUDA_ARCH__", "__device__ ") if isinstance(target, lp.CudaTarget) else ("__NV_CL_C_VERSION", "")
        )
        yield f"20_{self.name}", f"#ifdef {test}\n{space}{hidden}\n#else\n#define {self.name}(k) (k)\n#endif"


class Peek(lp.ScalarCallable):
    """``peek(flags[i])`` reads an int32 in global memory that other groups may :class:`Post` to at the same time."""

    def with_types(self, arg_id_to_dtype: Any, clbl_inf_ctx: Any) -> Any:
        dtypes = constantdict(dict.fromkeys((0, -1), to_loopy_type(np.int32)))
        return self.copy(arg_id_to_dtype=dtypes), clbl_inf_ctx

    def emit_call(self, expression_to_code_mapper: Any, expression: Any, target: Any) -> Any:
        address = expression_to_code_mapper.address(expression.parameters[0])
        if isinstance(target, lp.OpenCLTarget):
            return p.Variable("atomic_or")(address, 0)
        return p.Variable("__atomic_load_n")(address, p.Variable("__ATOMIC_RELAXED"))


class Post(Peek):
    """``flags[i] = post(k)``, as a call instruction, stores *k* where other groups may :class:`Peek`."""

    def emit_call_insn(self, insn: Any, target: Any, expression_to_code_mapper: Any) -> Any:
        address = expression_to_code_mapper.address(insn.assignees[0])
        value = expression_to_code_mapper.rec(insn.expression.parameters[0], "i")
        if isinstance(target, lp.OpenCLTarget):
            return p.Variable("atomic_xchg")(address, value), False
        if isinstance(target, lp.CudaTarget):
            return p.Variable("atomicExch")(address, value), False
        return p.Variable("__atomic_store_n")(address, value, p.Variable("__ATOMIC_RELAXED")), False


class AddTo(Peek):
    """``counts[i] = add(k)``, as a call instruction, adds the int32 *k* in one step (GPUs only)."""

    def emit_call_insn(self, insn: Any, target: Any, expression_to_code_mapper: Any) -> Any:
        address = expression_to_code_mapper.address(insn.assignees[0])
        value = expression_to_code_mapper.rec(insn.expression.parameters[0], "i")
        return p.Variable("atomic_add" if isinstance(target, lp.OpenCLTarget) else "atomicAdd")(address, value), False


class RaiseTo(Peek):
    """``bars[i] = raise_to(k)``, as a call instruction, stores the int32 *k* if it is greater, atomically (GPUs)."""

    def emit_call_insn(self, insn: Any, target: Any, expression_to_code_mapper: Any) -> Any:
        address = expression_to_code_mapper.address(insn.assignees[0])
        value = expression_to_code_mapper.rec(insn.expression.parameters[0], "i")
        return p.Variable("atomic_max" if isinstance(target, lp.OpenCLTarget) else "atomicMax")(address, value), False


class CompareAndSwap(Peek):
    """``flags[i], found = swap(expected, k)`` stores the int32 *k* if it finds *expected*, in one step (GPUs only)."""

    def with_types(self, arg_id_to_dtype: Any, clbl_inf_ctx: Any) -> Any:
        dtypes = constantdict(dict.fromkeys((0, 1, -1, -2), to_loopy_type(np.int32)))
        return self.copy(arg_id_to_dtype=dtypes), clbl_inf_ctx

    def emit_call_insn(self, insn: Any, target: Any, expression_to_code_mapper: Any) -> Any:
        place, found = map(expression_to_code_mapper.address, insn.assignees)
        values = (expression_to_code_mapper.rec(e, "i") for e in insn.expression.parameters)
        return p.Variable(self.name)(place, *values, found), False

    def generate_preambles(self, target: Any) -> Iterator[tuple[str, str]]:
        swap = "atomic_cmpxchg" if isinstance(target, lp.OpenCLTarget) else "atomicCAS"
        yield f"20_{self.name}", f"#define {self.name}(place, old, k, found) *(found) = {swap}(place, old, k)"


class Glance(Peek):
    """Like :class:`Peek`, but it may give an earlier value, which NVIDIA's GPUs can take from a cache (GPUs only)."""

    def emit_call(self, expression_to_code_mapper: Any, expression: Any, target: Any) -> Any:
        return p.Variable(self.name)(expression_to_code_mapper.address(expression.parameters[0]))

    def generate_preambles(self, target: Any) -> Iterator[tuple[str, str]]:
        plain, atomic = (f"#define {self.name}(place) {read}" for read in ("(*(place))", "atomic_or(place, 0)"))
        is_opencl = isinstance(target, lp.OpenCLTarget)
        yield f"20_{self.name}", f"#ifdef __NV_CL_C_VERSION\n{plain}\n#else\n{atomic}\n#endif" if is_opencl else plain


class LeaveIf(lp.ScalarCallable):
    """``leave_if(k)``, as a call instruction, ends the loop that it stands in unless the int32 *k* is 0."""

    def with_types(self, arg_id_to_dtype: Any, clbl_inf_ctx: Any) -> Any:
        return self.copy(arg_id_to_dtype=constantdict({0: to_loopy_type(np.int32)})), clbl_inf_ctx

    def emit_call_insn(self, insn: Any, target: Any, expression_to_code_mapper: Any) -> Any:
        return p.Variable(self.name)(expression_to_code_mapper.rec(insn.expression.parameters[0], "i")), False

    def generate_preambles(self, target: Any) -> Iterator[tuple[str, str]]:
        yield f"20_{self.name}", f"#define {self.name}(k) if (k) break"


class Reserve(lp.ScalarCallable):
    """``old, count[0] = reserve(k)``, as a call instruction, adds the int32 *k* to a count that all groups share."""

    def with_types(self, arg_id_to_dtype: Any, clbl_inf_ctx: Any) -> Any:
        dtypes = constantdict(dict.fromkeys((0, -1, -2), to_loopy_type(np.int32)))
        return self.copy(arg_id_to_dtype=dtypes), clbl_inf_ctx

    def emit_call_insn(self, insn: Any, target: Any, expression_to_code_mapper: Any) -> Any:
        address = expression_to_code_mapper.address(insn.assignees[1])
        value = expression_to_code_mapper.rec(insn.expression.parameters[0], "i")
        if isinstance(target, lp.OpenCLTarget | lp.CudaTarget):
            return p.Variable("atomic_add" if isinstance(target, lp.OpenCLTarget) else "atomicAdd")(
                address, value
            ), True
        return p.Variable("__atomic_fetch_add")(address, value, p.Variable("__ATOMIC_RELAXED")), True
