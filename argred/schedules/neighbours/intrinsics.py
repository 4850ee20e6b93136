"""The intrinsics that only the GPU's kernels of ``nearest`` call."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, ClassVar

import loopy as lp
import numpy as np
import pymbolic.primitives as p
from constantdict import constantdict
from loopy import to_loopy_type

from argred.codegen import VectorLoad
from argred.compat.c_expressions import language_of
from argred.dtypes import element_type


class QuadLoad(VectorLoad):
    """``x, y, z, w = load(a[i])``, as a call instruction. loopy has no ``vec`` iname for an array without a shape."""

    def with_types(self, arg_id_to_dtype: Any, clbl_inf_ctx: Any) -> Any:
        stored = arg_id_to_dtype[0]
        lanes = dict.fromkeys(range(-4, 0), to_loopy_type(element_type(stored.numpy_dtype).lane))
        return self.copy(arg_id_to_dtype=constantdict({0: stored, **lanes})), clbl_inf_ctx

    def emit_call_insn(self, insn: Any, target: Any, expression_to_code_mapper: Any) -> Any:
        vector = self.emit_call(expression_to_code_mapper, insn.expression, target)
        lanes = (expression_to_code_mapper.rec(lane, None) for lane in insn.assignees)
        return p.Variable("argred_unpack")(p.Variable(self._lanes(target)), vector, *lanes), False

    def generate_preambles(self, target: Any) -> Iterator[tuple[str, str]]:
        yield from super().generate_preambles(target)
        body = "do { T argred_v = v; a = argred_v.x, b = argred_v.y, c = argred_v.z, d = argred_v.w; } while (0)"
        yield "20_argred_unpack", f"#define argred_unpack(T, v, a, b, c, d) {body}"


class FloatOfBits(lp.ScalarCallable):
    """The float32 whose memory is this uint32 (OpenCL and CUDA)."""

    def with_types(self, arg_id_to_dtype: Any, clbl_inf_ctx: Any) -> Any:
        dtypes = constantdict({0: to_loopy_type(np.uint32), -1: to_loopy_type(np.float32)})
        return self.copy(arg_id_to_dtype=dtypes), clbl_inf_ctx

    def emit_call(self, expression_to_code_mapper: Any, expression: Any, target: Any) -> Any:
        name = {"opencl": "as_float", "cuda": "__uint_as_float"}[language_of(target)]
        bits = expression_to_code_mapper.rec(expression.parameters[0], "i")
        return p.Variable(name)(p.Variable("(unsigned) ")(bits))  # loopy writes a uint32 constant with 64 bits


class _Assembly(lp.ScalarCallable):
    """A call instruction that is one line of NVIDIA's assembly. A letter is an operand's type, as that has them."""

    text: ClassVar[str]
    written: ClassVar[str]
    read: ClassVar[str]
    updates: ClassVar[bool] = False  # are the results the first arguments too?

    def with_types(self, arg_id_to_dtype: Any, clbl_inf_ctx: Any) -> Any:
        letters = dict(enumerate(self.written * self.updates + self.read))
        letters |= {-1 - k: letter for k, letter in enumerate(self.written)}
        dtypes = {k: to_loopy_type(np.float32 if letter == "f" else np.uint32) for k, letter in letters.items()}
        return self.copy(arg_id_to_dtype=constantdict(dtypes)), clbl_inf_ctx

    def emit_call_insn(self, insn: Any, target: Any, expression_to_code_mapper: Any) -> Any:
        operands = *(() if self.updates else insn.assignees), *insn.expression.parameters
        return p.Variable(self.name)(*(expression_to_code_mapper.rec(e, None) for e in operands)), False

    def generate_preambles(self, target: Any) -> Iterator[tuple[str, str]]:
        kinds = [*("=+"[self.updates] + letter for letter in self.written), *self.read]
        names, count = [f"x{k}" for k in range(len(kinds))], len(self.written)
        operands = [f'"{kind}"({name})' for kind, name in zip(kinds, names, strict=True)]
        body = f'"{self.text}" : {", ".join(operands[:count])} : {", ".join(operands[count:])}'
        if isinstance(target, lp.OpenCLTarget):
            yield "19_argred_nvidia", "#ifndef __NV_CL_C_VERSION\n#error no tensor cores\n#endif"
        yield f"20_{self.name}", f"#define {self.name}({', '.join(names)}) asm{' volatile' * self.updates}({body})"


class Narrow(_Assembly):
    """``word = narrow(low, high)`` rounds two float32 to the nearest float16."""

    text, written, read = "cvt.rn.f16x2.f32 %0, %2, %1;", "r", "ff"


class Widen(_Assembly):
    """``low, high = widen(word)`` gives the bits of its two float16 as float32."""

    text = "{ .reg .b16 l, h; mov.b32 {l, h}, %2; cvt.f32.f16 %0, l; cvt.f32.f16 %1, h; }"
    written, read = "rr", "r"


_OPERANDS = "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"


class MultiplySingles(_Assembly):
    """``*c = multiply(*c, *a, *b)``, as a call instruction of a whole warp, adds a product on NVIDIA's tensor cores.

    They take the upper 19 bits (TF32) of each float32 of A, which is 16 by 8, and of B, which is 8 by 8. With the
    number ``4g + t`` in its warp, a work-item has::

        a = A[g, t], A[g + 8, t], A[g, t + 4], A[g + 8, t + 4]
        b = B[t, g], B[t + 4, g]
        c = C[g, 2t], C[g, 2t + 1], C[g + 8, 2t], C[g + 8, 2t + 1]
    """

    text = f"mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {_OPERANDS}"
    written, read, updates = "ffff", "rrrrrr", True


class MultiplyHalves(MultiplySingles):
    """The same in the same time, with two float16 in each word of A and B. So each sum has 16 terms."""

    text = f"mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {_OPERANDS}"


class QuadStore(lp.ScalarCallable):
    """``a[i] = store(x, y, z, w)``, as a call instruction, writes four uint32 from an aligned place on."""

    def with_types(self, arg_id_to_dtype: Any, clbl_inf_ctx: Any) -> Any:
        dtypes = constantdict(dict.fromkeys(range(-1, 4), to_loopy_type(np.uint32)))
        return self.copy(arg_id_to_dtype=dtypes), clbl_inf_ctx

    def emit_call_insn(self, insn: Any, target: Any, expression_to_code_mapper: Any) -> Any:
        words = (expression_to_code_mapper.rec(e, None) for e in insn.expression.parameters)
        return p.Variable(self.name)(expression_to_code_mapper.address(insn.assignees[0]), *words), False

    def generate_preambles(self, target: Any) -> Iterator[tuple[str, str]]:
        is_opencl = isinstance(target, lp.OpenCLTarget)
        space, vector = ("__global ", "(uint4) (x, y, z, w)") if is_opencl else ("", "uint4{x, y, z, w}")
        yield f"20_{self.name}", f"#define {self.name}(at, x, y, z, w) *({space}uint4 *) (at) = {vector}"


class WordLoad(VectorLoad):
    """``x, y, ... = load(a[i])``, as a call instruction, reads *width* elements from an aligned place, as uint32."""

    def with_types(self, arg_id_to_dtype: Any, clbl_inf_ctx: Any) -> Any:
        words = dict.fromkeys(range(-self.width * arg_id_to_dtype[0].itemsize // 4, 0), to_loopy_type(np.uint32))
        return self.copy(arg_id_to_dtype=constantdict({0: arg_id_to_dtype[0], **words})), clbl_inf_ctx

    def emit_call_insn(self, insn: Any, target: Any, expression_to_code_mapper: Any) -> Any:
        words = (expression_to_code_mapper.rec(word, None) for word in insn.assignees)
        return p.Variable(self.name)(expression_to_code_mapper.address(insn.expression.parameters[0]), *words), False

    def generate_preambles(self, target: Any) -> Iterator[tuple[str, str]]:
        space, fields = "__global " * isinstance(target, lp.OpenCLTarget), "xyzw"[: int(self._words[-1])]
        copies = ", ".join(f"to_{field} = argred_v.{field}" for field in fields)
        body = f"do {{ {self._words} argred_v = *({space}{self._words} const *) (at); {copies}; }} while (0)"
        yield f"20_{self.name}", f"#define {self.name}(at, {', '.join(f'to_{field}' for field in fields)}) {body}"


class CacheHint(lp.ScalarCallable):
    """``hint(a[i])``, as a call instruction, starts to bring that element into the second cache of NVIDIA's GPUs."""

    def with_types(self, arg_id_to_dtype: Any, clbl_inf_ctx: Any) -> Any:
        return self.copy(arg_id_to_dtype=constantdict({0: arg_id_to_dtype[0]})), clbl_inf_ctx

    def emit_call_insn(self, insn: Any, target: Any, expression_to_code_mapper: Any) -> Any:
        return p.Variable(self.name)(expression_to_code_mapper.address(insn.expression.parameters[0])), False

    def generate_preambles(self, target: Any) -> Iterator[tuple[str, str]]:
        test = "__NV_CL_C_VERSION" if isinstance(target, lp.OpenCLTarget) else "__CUDA_ARCH__"
        define, hint = f"#define {self.name}(at)", 'asm volatile("prefetch.global.L2 [%0];" :: "l"(at))'
        yield f"20_{self.name}", f"#ifdef {test}\n{define} {hint}\n#else\n{define}\n#endif"
