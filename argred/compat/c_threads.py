"""Mixins that give a C target what a CPU schedule needs: groups that threads can share, and vectors.

Each stage of a kernel becomes a function that runs one group, and the kernel's own function spreads one stage after
the other. It does that with OpenMP if the source is built with it, or through the hooks that ``ARGRED_HOOKS`` asks for.
"""

from __future__ import annotations

from typing import Any

import cgen
import pymbolic.primitives as p
from loopy.codegen import UnvectorizableError
from loopy.codegen.result import GeneratedProgram
from loopy.schedule.tools import get_kernel_arg_info
from loopy.target.c import CFamilyASTBuilder, FunctionDeclarationWrapper
from pytools import memoize_on_first_arg

from argred.compat.c_expressions import ExpressionFixes, spelling_of
from argred.compat.c_functions import DeviceCode, function_in, live_names
from argred.compat.c_registers import define, definitions, lanes_in_register, vector_name, vector_type
from argred.compat.c_sums import with_fused_sums
from argred.compat.c_vectors import Streamed, Vectorizer, holds_vectors
from argred.compat.expressions import Expr, declared_dtype

_GROUP = "argred_group"
_LINE = 64  # bytes, to which temporaries are aligned
_STAGE = "void (*stage)(void const *, int64_t), void const *arguments, int64_t groups"
_EACH_GROUP = "for (int64_t k = 0; k < groups; ++k) stage(arguments, k);"
_SPREAD = (
    "#ifdef ARGRED_HOOKS",
    f"__attribute__((weak)) void (*argred_spread)({_STAGE});",
    "#else",
    f"static void argred_spread({_STAGE}) {{ ARGRED_PARALLEL {_EACH_GROUP} }}",
    "#endif",
)
_PARALLEL = (
    "#ifdef _OPENMP",
    '#define ARGRED_PARALLEL _Pragma("omp parallel for schedule(dynamic) if(groups > 1)")',
    "#else",
    "#define ARGRED_PARALLEL",
    "#endif",
)
_MEMORY = (
    "#ifdef ARGRED_HOOKS",
    "__attribute__((weak)) void (*argred_no_memory)(void);",
    "#else",
    "static void argred_no_memory(void) { __builtin_abort(); }",
    "#endif",
    "static char *argred_allocate(double size) { return size < (double) PTRDIFF_MAX ? __builtin_malloc(size) : 0; }",
    "static void argred_free(char *memory) { __builtin_free(memory); }",
    f"static void *argred_aligned(char *place) {{ return place + {_LINE} - (uintptr_t) place % {_LINE}; }}",
)


def group_function(stage: str) -> str:
    """The name of the function that takes a stage's arguments in a struct, and a group's number."""
    return f"argred_run_{stage}"


@memoize_on_first_arg
def _stages(var_name_generator: Any) -> dict[str, list[str]]:
    """The arguments that each stage uses. The generator is the one object that all states of a kernel share."""
    return {}


class _RegisterAccess(ExpressionFixes):
    """Mixed into the mapper of expressions."""

    def map_group_hw_index(self, expr: Expr, type_context: Any) -> Expr:
        return p.Variable(_GROUP) if expr.axis == 0 else super().map_group_hw_index(expr, type_context)

    def whole_vector(self, expr: Expr) -> Expr:
        return super().map_subscript(expr, None).aggregate

    def map_subscript(self, expr: Expr, type_context: Any) -> Expr:
        code, array = super().map_subscript(expr, type_context), self._variable(expr)
        if not holds_vectors(array):
            return code
        size = lanes_in_register(self.kernel.target, declared_dtype(array), array.shape[-1])
        if size == array.shape[-1]:
            return code
        return p.Subscript(p.Subscript(code.aggregate, code.index // size), code.index % size)


class StageCode(DeviceCode):
    """Mixed into a C target's builder of device code."""

    expression_fixes = _RegisterAccess

    def preamble_generators(self) -> Any:
        return [*super().preamble_generators(), _types, definitions]

    def add_vector_access(self, access_expr: Expr, index: int) -> Expr:
        return p.Subscript(access_expr, index)

    def get_array_base_declarator(self, ary: Any) -> Any:
        if not holds_vectors(ary):
            return super().get_array_base_declarator(ary)
        return cgen.Value(vector_name(declared_dtype(ary), ary.shape[-1]), ary.name)

    def emit_assignment(self, codegen_state: Any, insn: Any) -> Any:
        function = isinstance(insn.expression, p.Call) and codegen_state.callables_table[insn.expression.function.name]
        if getattr(function, "is_hint", False):  # whose result nothing reads
            return cgen.Statement(f"(void) {codegen_state.expression_to_code_mapper(insn.expression)}")
        codegen_state, insn = with_fused_sums(codegen_state, insn)
        if (loop := codegen_state.vectorization_info) is None:
            return super().emit_assignment(codegen_state, insn)
        scalar = codegen_state.copy(vectorization_info=None)
        try:
            code = Vectorizer(scalar.copy_and_assign(loop.iname, 0), insn, loop.iname, loop.length).statement()
        except UnvectorizableError:
            states = (scalar.copy_and_assign(loop.iname, lane) for lane in range(loop.length))
            lanes = [super(StageCode, self).emit_assignment(state, insn) for state in states]
            return cgen.Collection(lanes)
        return self.finished(codegen_state, insn, code)

    def emit_unroll_hint(self, value: int | None) -> Any:
        return value

    def emit_sequential_loop(
        self, codegen_state: Any, iname: str, dtype: Any, lbound: Expr, ubound: Expr, inner: Any, hints: Any
    ) -> Any:
        """gcc has a pragma of its own, which clang knows too, and which needs a number."""
        whole = ubound - lbound + 1 if type(lbound) is type(ubound) is int else 0
        is_simple = type(ubound) is int or "?" not in str(codegen_state.expression_to_code_mapper(ubound, None, "i"))
        counts = [count or whole for count in hints if is_simple]
        pragmas = [cgen.Pragma(f"GCC unroll {count}") for count in counts if 0 < count <= 1024]
        return super().emit_sequential_loop(codegen_state, iname, dtype, lbound, ubound, inner, pragmas)

    def get_function_declaration(self, codegen_state: Any, codegen_result: Any, schedule_index: int) -> Any:
        preambles, wrapper = super().get_function_declaration(codegen_state, codegen_result, schedule_index)
        if not codegen_state.is_entrypoint:  # gcc would call a step that several loops use
            function_in(wrapper).subdecl.typename = "static inline __attribute__((always_inline)) void"
        return preambles, wrapper

    def get_function_definition(
        self, codegen_state: Any, codegen_result: Any, schedule_index: int, function_decl: Any, function_body: Any
    ) -> Any:
        code = super().get_function_definition(
            codegen_state, codegen_result, schedule_index, function_decl, function_body
        )
        if not codegen_state.is_entrypoint:
            return code
        *constants, definition = code.contents if isinstance(code, cgen.Collection) else [code]
        kernel, function, used = codegen_state.kernel, function_in(definition.fdecl), live_names(definition.body)
        is_all_used = kernel.preambles or kernel.preamble_generators  # a macro may read any
        kept = [arg for arg in function.arg_decls if arg.name in used or is_all_used]
        kept.sort(key=lambda arg: "*" not in arg.inline())
        name, names = function.name, [arg.name for arg in kept]
        _stages(codegen_state.var_name_generator)[name] = names
        group = [cgen.Const(cgen.Value(self.target.dtype_to_typename(kernel.index_dtype), _GROUP))] * (_GROUP in used)
        head = cgen.FunctionDeclaration(
            cgen.Value("static void", f"argred_stage_{name}"), [*group, *kept] or [cgen.Value("void", "")]
        )
        struct, members = f"struct argred_for_{name}", " ".join(f"{arg.inline()};" for arg in kept) or "char none;"
        define(codegen_state, "00_argred_stages", "#include <fenv.h>", "#undef linux", "#undef unix")
        passed = ", ".join(["group"] * len(group) + [f"given->{name}" for name in names])
        has_streamed = any(Streamed() in insn.tags for insn in kernel.instructions)  # x86 keeps no order among those
        return cgen.Collection([
            *constants,
            cgen.FunctionBody(head, definition.body),
            cgen.Line(),
            cgen.Line(f"{struct} {{ {members} }};"),
            cgen.FunctionBody(
                cgen.Value("void", f"{group_function(name)}(void const *arguments, int64_t group)"),
                cgen.Block([
                    cgen.Statement(f"{struct} const *given = arguments" if kept else "(void) arguments"),
                    *[cgen.Statement("(void) group")] * (not group),
                    cgen.Statement("fenv_t mode"),
                    cgen.Statement("fegetenv(&mode), fesetenv(FE_DFL_ENV)"),  # the thread may flush subnormals
                    cgen.Statement(f"argred_stage_{name}({passed})"),
                    *[cgen.Statement("__atomic_thread_fence(__ATOMIC_SEQ_CST)")] * has_streamed,
                    cgen.Statement("fesetenv(&mode)"),
                ]),
            ),
        ])  # fmt: skip


def _types(info: Any) -> Any:
    for variable in (*info.kernel.args, *info.kernel.temporary_variables.values()):
        if holds_vectors(variable):
            vector_type(info.codegen_state, declared_dtype(variable), variable.shape[-1])
        if (spelling := spelling_of(variable, info.kernel.target)) and spelling.definitions:
            yield f"10_argred_{variable.dtype.numpy_dtype.name}", spelling.definitions


def stage_arguments(ast: Any) -> tuple[str, ...]:
    """The members of the struct in the code of a stage."""
    ast = ast if isinstance(ast.contents[-1], cgen.FunctionBody) else ast.contents[-1]
    return tuple(arg.name for arg in ast.contents[-4].fdecl.arg_decls if arg.name not in ("", _GROUP))


class EntryCode(StageCode):
    """Writes the host code. That goes into the device source, behind the stages."""

    def get_temporary_decls(self, codegen_state: Any, schedule_index: int) -> Any:
        return []

    def get_kernel_call(self, codegen_state: Any, subkernel_name: str, gsize: Any, lsize: Any) -> Any:
        groups = codegen_state.expression_to_code_mapper((*gsize, 1)[0], None, "i")
        values = ", ".join(_stages(codegen_state.var_name_generator)[subkernel_name]) or "0"
        arguments = f"&(struct argred_for_{subkernel_name}) {{{values}}}"
        return cgen.Statement(f"argred_spread({group_function(subkernel_name)}, {arguments}, {groups})")

    def get_function_declaration(self, codegen_state: Any, codegen_result: Any, schedule_index: int) -> Any:
        kernel, known = codegen_state.kernel, get_kernel_arg_info(codegen_state.kernel)
        declare = CFamilyASTBuilder.arg_to_cgen_declarator
        arguments = [declare(self, kernel, name, name in known.written_names) for name in known.passed_names]
        return [], FunctionDeclarationWrapper(cgen.FunctionDeclaration(cgen.Value("void", kernel.name), arguments))

    def get_function_definition(
        self, codegen_state: Any, codegen_result: Any, schedule_index: int, function_decl: Any, function_body: Any
    ) -> Any:
        if self.target.writes_entry:
            define(codegen_state, "13_argred_threads", *_PARALLEL, *_SPREAD)
            stages = function_body.contents if isinstance(function_body, cgen.Block) else [function_body]
            entry = cgen.FunctionBody(function_decl, cgen.Block(self._with_temporaries(codegen_state, stages)))
            codegen_result.device_programs.append(GeneratedProgram(codegen_state.kernel.name, True, entry))
        return cgen.Collection([])

    def _with_temporaries(self, codegen_state: Any, stages: list[Any]) -> list[Any]:
        """Put the temporaries in global memory into one block, which lives as long as the stages run."""
        kernel, to_c = codegen_state.kernel, codegen_state.expression_to_code_mapper
        passed = {name for names in _stages(codegen_state.var_name_generator).values() for name in names}
        temporaries = [tv for name, tv in sorted(kernel.temporary_variables.items()) if name in passed]
        if not temporaries:
            return stages
        define(codegen_state, "13_argred_memory", *_MEMORY)
        sizes, places, offset = [], [], "0"
        for number, tv in enumerate(temporaries):
            lengths = [to_c(length, None, "i") for length in tv.storage_shape or tv.shape]
            factors = [f"({n} > 0 ? {n} : 0)" if not str(n).isdigit() else str(n) for n in lengths]
            size = " * ".join([f"{tv.dtype.itemsize}.0", *factors])  # in a double, so that it cannot wrap around
            start = f"{offset} + " * bool(number)
            sizes.append(cgen.Statement(f"double const argred_end_{number} = {start}{size} + {_LINE}"))
            declarator = cgen.Pointer(self.get_array_base_declarator(tv))
            place = f"argred_memory + (uintptr_t) {offset}" if number else "argred_memory"
            places.append(cgen.Initializer(declarator, f"argred_aligned({place})"))
            offset = f"argred_end_{number}"
        return [
            *sizes,
            cgen.Statement(f"char *argred_memory = argred_allocate({offset})"),
            cgen.If("!argred_memory", cgen.Block([cgen.Statement("argred_no_memory()"), cgen.Statement("return")])),
            *places,
            *stages,
            cgen.Statement("argred_free(argred_memory)"),
        ]
