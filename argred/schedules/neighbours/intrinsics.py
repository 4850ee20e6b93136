"""The intrinsics that only the GPU's kernels of ``nearest`` call."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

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


class MultiplyTiles(lp.ScalarCallable):
    """``*c = multiply(*c, *a, *b)``, as a call instruction of a whole warp, adds a product on NVIDIA's tensor cores.

    They take the upper 19 bits of each float32 of A, which is 16 by 8, and of B, which is 8 by 8. With the number
    ``4g + t`` in its warp, a work-item has::

        a = A[g, t], A[g + 8, t], A[g, t + 4], A[g + 8, t + 4]
        b = B[t, g], B[t + 4, g]
        c = C[g, 2t], C[g, 2t + 1], C[g + 8, 2t], C[g + 8, 2t + 1]
    """

    def with_types(self, arg_id_to_dtype: Any, clbl_inf_ctx: Any) -> Any:
        dtypes = constantdict(dict.fromkeys(range(-4, 10), to_loopy_type(np.float32)))
        return self.copy(arg_id_to_dtype=dtypes), clbl_inf_ctx

    def emit_call_insn(self, insn: Any, target: Any, expression_to_code_mapper: Any) -> Any:
        return p.Variable(self.name)(
            *(expression_to_code_mapper.rec(e, "f") for e in insn.expression.parameters)
        ), False

    def generate_preambles(self, target: Any) -> Iterator[tuple[str, str]]:
        is_opencl, sums, factors = (
            isinstance(target, lp.OpenCLTarget),
            ["c0", "c1", "c2", "c3"],
            ["a0", "a1", "a2", "a3", "b0", "b1"],
        )
        text = (
            "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        )
        written = ", ".join(f'"+f"({name})' for name in sums)
        read = ", ".join(f'"r"({"as_uint" if is_opencl else "__float_as_uint"}({name}))' for name in factors)
        define = f'#define {self.name}({", ".join(sums + factors)}) asm volatile("{text}" : {written} : {read})'
        yield f"20_{self.name}", "#ifndef __NV_CL_C_VERSION\n#error no tensor cores\n#endif\n" * is_opencl + define
