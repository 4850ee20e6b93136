"""Source generation, and the little that a target lacks: float16, and a few intrinsics."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import cgen
import loopy as lp
import numpy as np
import pymbolic.primitives as p
from constantdict import constantdict
from loopy import to_loopy_type

from argred.compat.names import (
    CallKernel,
    CExpression,
    DTypeRegistryWrapper,
    FunctionDeclarationWrapper,
    UnrollHintTag,
    VectorizeTag,
    dtype_to_type_context,
    generate_code_for_sched_index,
    get_start_subscript_from_sar,
)
from argred.dtypes import element_type
from argred.ir.expressions import Converted, Expr, truth

BOOL, HALF, FLOAT = map(to_loopy_type, (np.bool_, np.float16, np.float32))
MARK = "//instruction"

Mixin: Any = object  # stands for the class that :func:`mixed_in` puts behind a mixin


@cache
def mixed_in(mixin: Any, base: Any) -> Any:
    """A subclass of one of loopy's classes, or of the user's, with *mixin* in front."""

    def reduce(self: object) -> Any:
        return blank_instance, (mixin, base), self.__getstate__()

    members = {"base": base, "__reduce__": reduce, "__module__": __name__}
    return type(f"Argred{base.__name__}", (mixin, base), members)


def blank_instance(mixin: type, base: type) -> Any:
    return object.__new__(mixed_in(mixin, base))


def _stores_half(variable: Any) -> bool:
    """float16 takes two bytes in global memory. Everywhere else it is held as a float."""
    in_memory = getattr(variable, "address_space", None) == lp.AddressSpace.GLOBAL
    return in_memory and variable.dtype == HALF


def _in_parentheses(code: Expr) -> Expr:
    return p.Variable("")(code)


def _has_half_type(target: Any) -> bool:
    return not isinstance(target, lp.OpenCLTarget)


class HalfAsFloat(DTypeRegistryWrapper):
    def dtype_to_ctype(self, dtype: Any) -> Any:
        return self.wrapped_registry.dtype_to_ctype(FLOAT if to_loopy_type(dtype, allow_none=True) == HALF else dtype)


class _Expressions(Mixin):
    """Mixed into a target's mapper from loopy expressions to C expressions."""

    kernel: Any

    def element(self, expr: Expr) -> Expr:
        """The array element itself, not loaded from float16."""
        parent: Any = super()
        return parent.map_subscript(expr, None) if isinstance(expr, p.Subscript) else parent.map_variable(expr, None)

    def address(self, expr: Expr) -> Expr:
        element = self.element(expr)
        if isinstance(element, p.Variable):
            name = expr.aggregate.name if isinstance(expr, p.Subscript) else expr.name
            if self.kernel.get_var_descriptor(name).address_space == lp.AddressSpace.GLOBAL:
                return element
        return p.Variable("&")(element)

    def __call__(self, expr: Expr, prec: Any = None, type_context: Any = None, needed_dtype: Any = None) -> Any:
        is_target = type_context is None and self._reads_foreign_bool(expr) and expr in self._targets
        if is_target:  # loopy maps the left side of an assignment as it does any other expression
            return CExpression(self.codegen_state.ast_builder.get_c_expression_to_code_mapper(), self.element(expr))
        return super().__call__(expr, prec, type_context, needed_dtype)

    @property
    def _targets(self) -> list[Expr]:
        return [target for insn in self.kernel.instructions for target in getattr(insn, "assignees", ())]

    def _reads_foreign_bool(self, expr: Expr) -> bool:
        """The caller's memory may hold any byte but 0 for true."""
        variable = expr.aggregate if isinstance(expr, p.Subscript) else expr
        array = self.kernel.arg_dict.get(variable.name) if isinstance(variable, p.Variable) else None
        return getattr(array, "address_space", None) == lp.AddressSpace.GLOBAL and getattr(array, "dtype", None) == BOOL

    def _load(self, expr: Expr, name: str, type_context: Any, fallback: Any) -> Expr:
        if self._reads_foreign_bool(expr):
            # OpenCL has it as a char. A compiler of C takes for granted that a bool is 0 or 1.
            is_char = isinstance(self.kernel.target, lp.OpenCLTarget)
            byte = self.element(expr) if is_char else p.Variable("*(char const *) ")(self.address(expr))
            return _in_parentheses(p.Comparison(byte, "!=", 0))
        if not _stores_half(self.kernel.arg_dict.get(name) or self.kernel.temporary_variables.get(name)):
            return fallback(expr, type_context)
        if _has_half_type(self.kernel.target):
            return p.Variable("(float) ")(self.element(expr))
        return p.Variable("vload_half")(0, self.address(expr))

    def map_subscript(self, expr: Expr, type_context: Any) -> Expr:
        return self._load(expr, expr.aggregate.name, type_context, super().map_subscript)

    def map_variable(self, expr: Expr, type_context: Any) -> Expr:
        return self._load(expr, expr.name, type_context, super().map_variable)

    def map_sub_array_ref(self, expr: Expr, type_context: Any) -> Expr:
        return self.address(get_start_subscript_from_sar(expr, self.kernel) if expr.swept_inames else expr.subscript)

    def map_product(self, expr: Expr, type_context: Any) -> Expr:
        """loopy writes ``a - b`` as ``a + -1.0f * b``, for which a CPU would take up a multiplier."""
        sign, *rest = expr.children
        if type(sign) is int and sign == -1 and len(rest) == 1 and self.infer_type(rest[0]).numpy_dtype.kind == "f":
            return p.Variable("-")(self.rec(rest[0], type_context))
        return super().map_product(expr, type_context)

    def map_type_cast(self, expr: Expr, type_context: Any) -> Expr:
        if not isinstance(expr, Converted):
            return super().map_type_cast(expr, type_context)
        given, wanted = self.infer_type(expr.child), self.infer_type(expr)
        if wanted == BOOL:
            return _in_parentheses(self.rec(truth(expr.child), "b"))
        context = dtype_to_type_context(self.kernel.target, FLOAT if wanted == HALF else wanted)
        if given != wanted:
            return self.rec(expr.child, context, wanted)
        code = self.rec(expr.child, context)
        if wanted.numpy_dtype.kind not in "iuf":
            return _in_parentheses(code)
        return p.Variable(f"({self.kernel.target.dtype_to_typename(wanted)}) ")(code)

    def map_bitwise_not(self, expr: Expr, type_context: Any) -> Expr:
        """In C, ``~`` makes both false and true into true."""
        if self.infer_type(expr.child) == BOOL:
            return p.LogicalNot(self.rec(expr.child, type_context))
        return super().map_bitwise_not(expr, type_context)

    def map_comparison(self, expr: Expr, type_context: Any) -> Expr:
        """loopy sets parentheses by Python's precedences, and C would read ``x & 1 == 0`` as ``x & (1 == 0)``."""
        code = super().map_comparison(expr, type_context)
        loose = p.Comparison | p.BitwiseAnd | p.BitwiseOr | p.BitwiseXor
        left, right = (_in_parentheses(e) if isinstance(e, loose) else e for e in (code.left, code.right))
        return p.Comparison(left, code.operator, right)

    def _shift(self, expr: Expr, type_context: Any) -> Expr:
        """Compilers warn of a sum in a shift without parentheses, and loopy writes none."""
        operands = (self.rec(operand, type_context) for operand in (expr.shiftee, expr.shift))
        return type(expr)(*(_in_parentheses(e) if isinstance(e, p.Sum) else e for e in operands))

    map_left_shift = map_right_shift = _shift

    def map_constant(self, expr: Expr, type_context: Any) -> Expr:
        if isinstance(expr, np.float16) or (type_context is None and type(expr) is float):
            expr = np.float32(expr)
        return super().map_constant(expr, type_context)


@dataclass(frozen=True, init=False)
class _Widening(lp.ScalarCallable):
    """One of the target's math functions, which takes float16 as float32."""

    function: Any

    def __init__(self, name: str, function: Any, **fields: Any) -> None:
        super().__init__(name, **fields)
        object.__setattr__(self, "function", function)

    def with_types(self, arg_id_to_dtype: Any, clbl_inf_ctx: Any) -> Any:
        widened = {key: FLOAT if dtype == HALF else dtype for key, dtype in arg_id_to_dtype.items()}
        return self.function.with_types(widened, clbl_inf_ctx)

    def with_descrs(self, arg_id_to_descr: Any, clbl_inf_ctx: Any) -> Any:
        return self.function.with_descrs(arg_id_to_descr, clbl_inf_ctx)


def _unless_variable(mangler: Any, kernel: lp.LoopKernel, name: str) -> Any:
    """loopy takes every name that starts like ``M_PI`` or ``INT_MAX`` for a constant of that type."""
    meaning = mangler(kernel, name)
    return None if meaning is None or name in kernel.all_variable_names() else meaning


class DeviceCode(Mixin):
    """Mixed into a target's builder of device code."""

    target: Any

    @property
    def known_callables(self) -> Any:
        return {name: _Widening(name, clbl) for name, clbl in super().known_callables.items()}

    def symbol_manglers(self) -> Any:
        return [partial(_unless_variable, mangler) for mangler in super().symbol_manglers()]

    def preamble_generators(self) -> Any:
        return [*super().preamble_generators(), _headers]

    def get_expression_to_c_expression_mapper(self, codegen_state: Any) -> Any:
        mapper = super().get_expression_to_c_expression_mapper(codegen_state)
        return mixed_in(_Expressions, mapper.__class__)(codegen_state, mapper.fortran_abi, mapper.type_inf_mapper)

    def get_array_base_declarator(self, ary: Any) -> Any:
        if not _stores_half(ary):
            return super().get_array_base_declarator(ary)
        in_c = "__half" if isinstance(self.target, lp.CudaTarget) else "_Float16"
        return cgen.Value(in_c if _has_half_type(self.target) else "half", ary.name)

    def get_temporary_arg_decl(self, temp_var: Any, is_written: bool) -> Any:
        if isinstance(self.target, lp.CudaTarget):  # loopy writes __global__ in front of the pointer
            return self.get_array_arg_declarator(temp_var, is_written)
        return super().get_temporary_arg_decl(temp_var, is_written)

    def _marked(self, codegen_state: Any, insn: Any, code: Any) -> Any:
        if not self.target.marks_instructions:
            return code
        return cgen.Collection([cgen.Line(f"{MARK} {codegen_state.kernel.name} {insn.id}"), code])

    def emit_multiple_assignment(self, codegen_state: Any, insn: Any) -> Any:
        return self._marked(codegen_state, insn, super().emit_multiple_assignment(codegen_state, insn))

    def emit_assignment(self, codegen_state: Any, insn: Any) -> Any:
        return self._marked(codegen_state, insn, self._assignment(codegen_state, insn))

    def _assignment(self, codegen_state: Any, insn: Any) -> Any:
        if not _stores_half(codegen_state.kernel.get_var_descriptor(insn.assignee_var_names()[0])):
            return super().emit_assignment(codegen_state, insn)
        to_c = codegen_state.expression_to_code_mapper
        value = to_c.rec(insn.expression, "f", FLOAT)
        printer = self.get_c_expression_to_code_mapper()
        if _has_half_type(self.target):
            return cgen.Assign(CExpression(printer, to_c.element(insn.assignee)), CExpression(printer, value))
        store = p.Variable("vstore_half")(value, 0, to_c.address(insn.assignee))
        return cgen.ExpressionStatement(CExpression(printer, store))

    def get_function_declaration(self, codegen_state: Any, codegen_result: Any, schedule_index: int) -> Any:
        if isinstance(self.target, lp.CudaTarget) and not codegen_state.is_entrypoint:
            # loopy declares a callee __global__, like the kernel that calls it.
            declare = lp.target.c.CFamilyASTBuilder.get_function_declaration
            preambles, plain = declare(self, codegen_state, codegen_result, schedule_index)
            return preambles, FunctionDeclarationWrapper(cgen.DeclSpecifier(plain.subdecl, "__device__"))
        return super().get_function_declaration(codegen_state, codegen_result, schedule_index)


class EveryStage(Mixin):
    """For a target without host code, loopy stops after the first device kernel. This host builder goes on."""

    def get_kernel_call(self, codegen_state: Any, name: str, gsize: Any, lsize: Any) -> Any:
        items = codegen_state.kernel.linearization
        starts = [k for k, item in enumerate(items) if isinstance(item, CallKernel)]
        following = starts[[items[k].kernel_name for k in starts].index(name) + 1 :]
        return generate_code_for_sched_index(codegen_state, following[0]) if following else None


def _headers(info: Any) -> Iterator[tuple[str, str]]:
    kernel = info.kernel
    if isinstance(kernel.target, lp.OpenCLTarget) and "barrier" in kernel.all_variable_names():
        # The variable would hide the function from the schedules.
        yield "10_argred_barrier", "static void argred_barrier(cl_mem_fence_flags flags) { barrier(flags); }"
        yield "11_argred_barrier", "#undef barrier\n#define barrier(flags) argred_barrier(flags)"
    if isinstance(kernel.target, lp.CudaTarget):
        # NVRTC has no math.h.
        yield "10_argred_inf", "#ifndef INFINITY\n#define INFINITY __int_as_float(0x7f800000)\n#endif"
        if any(map(_stores_half, [*kernel.args, *kernel.temporary_variables.values()])):
            yield "10_argred_half", "#include <cuda_fp16.h>"
    elif not isinstance(kernel.target, lp.OpenCLTarget):
        # First, because loopy defines its integer power ahead of the headers that it includes.
        yield "00_argred_headers", "#include <math.h>\n#include <stdbool.h>\n#include <stdint.h>"
    elif any(iname.tags_of_type((VectorizeTag, UnrollHintTag)) for iname in kernel.inames.values()):
        # clang warns of an inlined call that returns a vector wider than a register, and of a hint that it drops.
        for flag in ("-Wpsabi", "-Wpass-failed"):
            quiet = f'#if __has_warning("{flag}")\n#pragma clang diagnostic ignored "{flag}"\n#endif'
            yield f"10_argred{flag}", f"#ifdef __has_warning\n{quiet}\n#endif"


@dataclass(frozen=True, init=False)
class VectorLoad(lp.ScalarCallable):
    """``x[lane] = load(a[i])`` under a ``vec`` iname reads ``a[i : i + width]`` at once (OpenCL only).

    With *aligned*, the address must be a multiple of the vector's size in bytes.
    """

    width: int
    aligned: bool

    def __init__(self, name: str, width: int, aligned: bool, **fields: Any) -> None:
        super().__init__(name, **fields)
        object.__setattr__(self, "width", width)
        object.__setattr__(self, "aligned", aligned)

    def with_types(self, arg_id_to_dtype: Any, clbl_inf_ctx: Any) -> Any:
        stored = arg_id_to_dtype[0]
        dtypes = constantdict({0: stored, -1: to_loopy_type(element_type(stored.numpy_dtype).lane)})
        return self.copy(arg_id_to_dtype=dtypes), clbl_inf_ctx

    def generate_preambles(self, target: Any) -> Iterator[tuple[str, str]]:
        if self.aligned and self.arg_id_to_dtype[0] == HALF:
            result, value = "float", f"vload_half{self.width}(0, (half const *) &bits)"
        elif self.aligned and self.arg_id_to_dtype[0] == BOOL:  # four bytes at a time: a carry marks each that is not 0
            ones = "((((bits & 0x7f7f7f7fu) + 0x7f7f7f7fu) | bits) >> 7) & 0x01010101u"
            result, value = "char", f"as_char{self.width}(({self._words}) ({ones}))"
        else:
            return
        yield f"20_{self.name}", f"static {result}{self.width} {self.name}({self._words} bits) {{ return {value}; }}"

    def emit_call(self, expression_to_code_mapper: Any, expression: Any, target: Any) -> Any:
        stored = expression_to_code_mapper.infer_type(expression.parameters[0])
        address = expression_to_code_mapper.address(expression.parameters[0])
        if not self.aligned:
            loaded = p.Variable(f"vload{'_half' * (stored == HALF)}{self.width}")(0, address)
            is_true = p.Comparison(loaded, "!=", p.Variable("(char) ")(0))  # in a vector, that is -1
            return p.Variable("-")(is_true) if stored == BOOL else loaded
        # NVIDIA's compiler splits a vector of small elements into several loads, so read words.
        words = p.Variable(f"*(__global {self._words} const *) ")(address)
        lanes = target.vector_dtype(to_loopy_type(element_type(stored.numpy_dtype).lane), self.width)
        return p.Variable(self.name if stored in (HALF, BOOL) else f"as_{target.dtype_to_typename(lanes)}")(words)

    @property
    def _words(self) -> str:
        n_bytes = self.width * self.arg_id_to_dtype[0].itemsize
        return {2: "ushort", 4: "uint"}.get(n_bytes, f"uint{n_bytes // 4}")


class LaneLoad(VectorLoad):
    """``load(a[i])`` reads one element of global memory by an instruction of its own (OpenCL only).

    With AVX-512, LLVM would join the loads of a vector's lanes into gathers, which take twice as long on AMD's CPUs.
    """

    def emit_call(self, expression_to_code_mapper: Any, expression: Any, target: Any) -> Any:
        (element,) = expression.parameters
        name = target.dtype_to_typename(expression_to_code_mapper.infer_type(element))
        return p.Variable(f"*(__global {name} const volatile *) ")(expression_to_code_mapper.address(element))


class BitCount(lp.ScalarCallable):
    """The number of set bits in a uint64."""

    def with_types(self, arg_id_to_dtype: Any, clbl_inf_ctx: Any) -> Any:
        dtypes = constantdict({0: to_loopy_type(np.uint64), -1: to_loopy_type(np.int32)})
        return self.copy(arg_id_to_dtype=dtypes), clbl_inf_ctx

    def emit_call(self, expression_to_code_mapper: Any, expression: Any, target: Any) -> Any:
        name = "popcount" if isinstance(target, lp.OpenCLTarget) else "__builtin_popcountll"
        return p.Variable(name)(expression_to_code_mapper.rec(expression.parameters[0], "i"))


class Address(lp.ScalarCallable):
    """``address(a[i])`` is the place of that element in memory, in bytes (OpenCL only)."""

    def with_types(self, arg_id_to_dtype: Any, clbl_inf_ctx: Any) -> Any:
        dtypes = constantdict({0: arg_id_to_dtype[0], -1: to_loopy_type(np.uint32)})
        return self.copy(arg_id_to_dtype=dtypes), clbl_inf_ctx

    def emit_call(self, expression_to_code_mapper: Any, expression: Any, target: Any) -> Any:
        return p.Variable("(uint) (size_t) ")(expression_to_code_mapper.address(expression.parameters[0]))


class Prefetch(Address):
    """``prefetch(a[i])`` asks a CPU for that element's line, and gives 0. It may lie past the end (OpenCL only)."""

    def generate_preambles(self, target: Any) -> Iterator[tuple[str, str]]:
        hint = "(__builtin_prefetch((void const *) (size_t) (place)), 0)"
        define = f"#define {self.name}(place)"
        yield (
            f"20_{self.name}",
            f"#if defined(__x86_64__) || defined(__aarch64__)\n{define} {hint}\n#else\n{define} 0\n#endif",
        )

    def emit_call(self, expression_to_code_mapper: Any, expression: Any, target: Any) -> Any:
        return p.Variable(self.name)(expression_to_code_mapper.address(expression.parameters[0]))
