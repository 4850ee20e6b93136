"""What loopy's CUDA lacks: vectors of more than four lanes, arithmetic on any, some functions and constants."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import cgen
import loopy as lp
import numpy as np
import pymbolic.primitives as p
from loopy.schedule import get_insn_ids_for_block_at
from loopy.target.c import get_c_callables
from loopy.target.cuda import vec
from pytools.tag import Tag, tag_dataclass

from argred.compat.c_functions import DeviceCode, HeldTypes
from argred.compat.c_math import CMath

_WIDEST_ACCESS = 16  # bytes
_LIKE_SQRT = ("rsqrt", "acosh", "asinh", "atanh")
#: Where loopy's ``min`` and ``max`` start. NVRTC has none of the headers that define these.
_CONSTANTS = {
    "INFINITY": (np.float32, "INFINITY"), "HUGE_VAL": (np.float64, "((double) INFINITY)"),
    "INT_MAX": (np.int32, "2147483647"), "INT_MIN": (np.int32, "(-2147483647 - 1)"), "UINT_MAX": (np.uint32, "(~0U)"),
    "LONG_MAX": (np.int64, "((long long) (~0ULL >> 1))"), "LONG_MIN": (np.int64, "((long long) (1ULL << 63))"),
    "ULONG_MAX": (np.uint64, "(~0ULL)"),
}  # fmt: skip


@tag_dataclass
class InClusters(Tag):
    """Marks a kernel whose groups start in clusters of this *size*."""

    size: int


@tag_dataclass
class AnyRegisters(Tag):
    """Marks a statement whose function is quicker if NVRTC does not save registers to fit more groups."""


class _ClusterDims(cgen.NestedDeclarator):
    def __init__(self, subdecl: Any, size: int) -> None:
        super().__init__(subdecl)
        self.size = size

    def get_decl_pair(self) -> Any:
        kind, function = self.subdecl.get_decl_pair()
        return kind, f"__cluster_dims__({self.size}) {function}"


def vector_dtype(lane: np.dtype, count: int) -> Any:
    """The type of a vector that CUDA lacks, or *None* if it has one."""
    is_built_in = (lane, count) in vars(vec)["types"]
    return None if is_built_in else lp.to_loopy_type(np.dtype([("argred_lanes", lane, count)]))


def _field(lane: int) -> str:
    return "xyzw"[lane] if lane < 4 else f"s{lane:x}"


def _lanes_of(dtype: Any) -> tuple[np.dtype, int] | None:
    """The type and the number of the lanes, if *dtype* comes from :func:`vector_dtype`."""
    dtype = getattr(dtype, "numpy_dtype", dtype)
    return (dtype[0].base, dtype[0].shape[0]) if getattr(dtype, "names", None) == ("argred_lanes",) else None


class CudaTypes(HeldTypes):
    """Also names the vectors that CUDA lacks."""

    def dtype_to_ctype(self, dtype: Any) -> Any:
        lanes = _lanes_of(dtype)
        return f"argred_{lanes[0].name}x{lanes[1]}" if lanes else super().dtype_to_ctype(dtype)


class CudaMath(CMath):
    """C's functions and a few more. loopy's own for CUDA never get their types."""

    def with_types(self, arg_id_to_dtype: Any, clbl_inf_ctx: Any) -> Any:
        if self.name not in _LIKE_SQRT:
            return super().with_types(arg_id_to_dtype, clbl_inf_ctx)
        typed, clbl_inf_ctx = self.copy(name="sqrt").with_types(arg_id_to_dtype, clbl_inf_ctx)
        in_target = typed.name_in_target and typed.name_in_target.replace("sqrt", self.name)
        return typed.copy(name=self.name, name_in_target=in_target), clbl_inf_ctx

    def generate_preambles(self, target: Any) -> Iterator[tuple[str, str]]:
        for _, text in super().generate_preambles(target):  # loopy has one tag for the maxima of all types
            yield f"40_{self.name_in_target}", re.sub(r"static inline( static)?", "static inline __device__", text)


class CudaCode(DeviceCode):
    """Mixed into the builder of CUDA's device code. A vector is loaded or copied whole, and else goes lane by lane."""

    @property
    def known_callables(self) -> Any:
        names = (*get_c_callables(), *_LIKE_SQRT)
        return {**super().known_callables, **{name: CudaMath(name) for name in names}}

    def symbol_manglers(self) -> Any:
        return [_constant, *super().symbol_manglers()]

    def get_function_declaration(self, codegen_state: Any, codegen_result: Any, schedule_index: int) -> Any:
        preambles, declaration = super().get_function_declaration(codegen_state, codegen_result, schedule_index)
        kernel = codegen_state.kernel
        ids = get_insn_ids_for_block_at(kernel.linearization, schedule_index)
        if any(AnyRegisters() in kernel.id_to_insn[name].tags for name in ids):
            declaration.subdecl.min_blocks_per_mp = 1
        for tag in kernel.tags_of_type(InClusters):
            declaration.subdecl = _ClusterDims(declaration.subdecl, tag.size)
        return preambles, declaration

    def add_vector_access(self, access_expr: Any, index: int) -> Any:
        return access_expr.attr(_field(index))

    def preamble_generators(self) -> Any:
        return [*super().preamble_generators(), _definitions]

    def emit_assignment(self, codegen_state: Any, insn: Any) -> Any:
        vector = codegen_state.vectorization_info
        if vector is None or _is_whole(codegen_state, insn):
            return super().emit_assignment(codegen_state, insn)
        scalar = codegen_state.copy(vectorization_info=None)
        states = (scalar.copy_and_assign(vector.iname, lane) for lane in range(vector.length))
        return cgen.Block([self.emit_assignment(state, insn) for state in states])


def _constant(kernel: lp.LoopKernel, name: str) -> tuple[Any, str] | None:
    if name not in _CONSTANTS or name in kernel.all_variable_names():
        return None
    return lp.to_loopy_type(_CONSTANTS[name][0]), _CONSTANTS[name][1]


def _is_whole(codegen_state: Any, insn: lp.Assignment) -> bool:
    """Does *insn* give a vector the value of another one of its type, or that of a load?"""
    value, lane = insn.expression, p.Variable(codegen_state.vectorization_info.iname)
    if isinstance(value, p.Call):
        return hasattr(codegen_state.callables_table[value.function.name], "width")
    type_of = codegen_state.expression_to_code_mapper.infer_type
    return isinstance(value, p.Subscript) and lane in value.index_tuple and type_of(value) == type_of(insn.assignee)


def _definitions(info: Any) -> Iterator[tuple[str, str]]:
    kernel, target = info.kernel, info.kernel.target
    yield "10_argred_nan", "#ifndef NAN\n#define NAN __int_as_float(0x7fc00000)\n#endif"
    for array in (*kernel.args, *kernel.temporary_variables.values()):
        count = array.vector_length() if getattr(array, "dim_tags", None) else 1
        if count > 1 and (lanes := _lanes_of(dtype := target.vector_dtype(array.dtype, count))):
            name, alignment = target.dtype_to_typename(dtype), min(dtype.itemsize & -dtype.itemsize, _WIDEST_ACCESS)
            fields = f"{target.dtype_to_typename(lp.to_loopy_type(lanes[0]))} {', '.join(map(_field, range(count)))};"
            yield f"10_{name}", f"struct __align__({alignment}) {name} {{ {fields} }};"
