"""Mixins for loopy's builders of C functions: what the targets lack, and the removal of dead code."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import cgen
import loopy as lp
import pymbolic.primitives as p
from loopy.codegen.control import generate_code_for_sched_index
from loopy.expression import dtype_to_type_context
from loopy.kernel.data import UnrollHintTag, VectorizeTag
from loopy.schedule import CallKernel, get_insn_ids_for_block_at
from loopy.symbolic import get_dependencies
from loopy.target.c import (
    CFamilyASTBuilder,
    CMathCallable,
    DTypeRegistryWrapper,
    FunctionDeclarationWrapper,
    c99_preamble_generator,
)
from loopy.type_inference import TypeReader

from argred.compat.c_bodies import statements_of_function
from argred.compat.c_dialects import UNALIGNED
from argred.compat.c_expressions import (
    ExpressionFixes,
    Mixin,
    QuickTypeReader,
    Subtractions,
    held_as,
    language_of,
    spelling_of,
)
from argred.compat.c_lanes import vector_statement
from argred.compat.c_math import CMath, constant_in_c
from argred.compat.c_pointers import with_sound_pointers
from argred.compat.c_vectors import WideAccess
from argred.compat.expressions import nodes
from argred.compat.scheduled import ScheduledKernel

MARK = "//instruction"

_words = re.compile(r"\w+").findall
_STANDARD_HEADERS = ("#include <math.h>", "#include <stdbool.h>", "#include <stdint.h>")


@cache
def mixed_in(mixin: Any, base: Any) -> Any:
    """A subclass of one of loopy's classes, or of the user's, with *mixin* in front."""

    def reduce(self: Any) -> Any:
        return blank_instance, (mixin, base), self.__getstate__() if hasattr(self, "__getstate__") else vars(self)

    members = {"base": base, "__reduce__": reduce, "__module__": __name__}
    return type(f"Argred{base.__name__}", (mixin, base), members)


def blank_instance(mixin: type, base: type) -> Any:
    return object.__new__(mixed_in(mixin, base))


class HeldTypes(DTypeRegistryWrapper):
    """Gives a type that is only stored, such as float16, the name of the type that holds it."""

    def dtype_to_ctype(self, dtype: Any) -> Any:
        return self.wrapped_registry.dtype_to_ctype(held_as(lp.to_loopy_type(dtype, allow_none=True)))


@dataclass(frozen=True, init=False)
class _Widening(lp.ScalarCallable):
    """One of the target's math functions, which takes a type that is only stored as the type that holds it."""

    function: Any

    def __init__(self, name: str, function: Any, **fields: Any) -> None:
        super().__init__(name, **fields)
        object.__setattr__(self, "function", function)

    def with_types(self, arg_id_to_dtype: Any, clbl_inf_ctx: Any) -> Any:
        return self.function.with_types({key: held_as(dtype) for key, dtype in arg_id_to_dtype.items()}, clbl_inf_ctx)

    def with_descrs(self, arg_id_to_descr: Any, clbl_inf_ctx: Any) -> Any:
        return self.function.with_descrs(arg_id_to_descr, clbl_inf_ctx)


def _unless_variable(mangler: Any, kernel: lp.LoopKernel, name: str) -> Any:
    """loopy takes every name that starts like ``M_PI`` or ``INT_MAX`` for a constant of that type."""
    meaning = mangler(kernel, name)
    return None if meaning is None or name in kernel.all_variable_names() else meaning


class DeviceCode(Mixin):
    """Mixed into a target's builder of device code.

    A statement that has no effect but on one private variable gets that name as its attribute ``defines``.
    """

    target: Any
    expression_fixes: Any = ExpressionFixes

    @property
    def known_callables(self) -> Any:
        is_c = language_of(self.target) == "c"
        return {
            name: CMath(name) if is_c and type(clbl) is CMathCallable else _Widening(name, clbl)
            for name, clbl in super().known_callables.items()
        }

    def symbol_manglers(self) -> Any:
        own = [constant_in_c] * (language_of(self.target) == "c")
        return [partial(_unless_variable, mangler) for mangler in (*own, *super().symbol_manglers())]

    def preamble_generators(self) -> Any:
        generators = super().preamble_generators()
        if language_of(self.target) == "c":
            generators = [partial(_without_standard_headers, generator) for generator in generators]
        return [*generators, _headers]

    def get_expression_to_c_expression_mapper(self, codegen_state: Any) -> Any:
        mapper = super().get_expression_to_c_expression_mapper(codegen_state)
        types = mapper.type_inf_mapper
        types = QuickTypeReader(types.kernel, types.callables) if type(types) is TypeReader else types
        return mixed_in(self.expression_fixes, mapper.__class__)(codegen_state, mapper.fortran_abi, types)

    def get_c_expression_to_code_mapper(self) -> Any:
        return mixed_in(Subtractions, super().get_c_expression_to_code_mapper().__class__)()

    def get_array_base_declarator(self, ary: Any) -> Any:
        spelling = spelling_of(ary, self.target)
        return (
            cgen.Value(spelling.name, ary.name)
            if spelling and spelling.name
            else super().get_array_base_declarator(ary)
        )

    def get_temporary_arg_decl(self, temp_var: Any, is_written: bool) -> Any:
        if isinstance(self.target, lp.CudaTarget):  # loopy writes __global__ in front of the pointer
            return self.get_array_arg_declarator(temp_var, is_written)
        return super().get_temporary_arg_decl(temp_var, is_written)

    def get_temporary_decls(self, codegen_state: Any, schedule_index: int) -> Any:
        """The declarations, and for a scheduled kernel the whole body, for which loopy has no hook of its own."""
        declarations = super().get_temporary_decls(codegen_state, schedule_index)
        is_scheduled = isinstance(codegen_state.kernel, ScheduledKernel)
        body = statements_of_function(codegen_state, schedule_index) if is_scheduled else None
        if body is None:
            return declarations
        # loopy made this state for this one function, and next writes the items up to that index: now none.
        object.__setattr__(codegen_state, "schedule_index_end", schedule_index)
        return [*declarations, *body]

    def get_temporary_var_declarator(self, codegen_state: Any, temp_var: Any) -> Any:
        return _defining(temp_var.name, super().get_temporary_var_declarator(codegen_state, temp_var))

    def emit_initializer(self, codegen_state: Any, dtype: Any, name: str, val_str: Any, is_const: bool) -> Any:
        return _defining(name, super().emit_initializer(codegen_state, dtype, name, val_str, is_const))

    def _marked(self, codegen_state: Any, insn: Any, code: Any) -> Any:
        if not self.target.marks_instructions or (isinstance(code, cgen.Collection) and not code.contents):
            return code
        mark = cgen.Line(f"{MARK} {codegen_state.kernel.name} {insn.id}")
        return cgen.Collection([_defining(getattr(code, "defines", None), mark), code])

    def emit_multiple_assignment(self, codegen_state: Any, insn: Any) -> Any:
        code = super().emit_multiple_assignment(codegen_state, insn)
        callee = getattr(codegen_state.callables_table[insn.expression.function.name], "subkernel", None)
        if callee and (idle := _idle_sizes(callee, codegen_state.callables_table)):
            call = code.expr.expr
            kept = (value for arg, value in zip(callee.args, call.parameters, strict=True) if arg.name not in idle)
            code = cgen.ExpressionStatement(codegen_state.expression_to_code_mapper.printed(call.function(*kept)))
        return self._marked(codegen_state, insn, code)

    def emit_assignment(self, codegen_state: Any, insn: Any) -> Any:
        kernel, (name,) = codegen_state.kernel, insn.assignee_var_names()
        spelling = spelling_of(kernel.get_var_descriptor(name), self.target)
        if spelling and spelling.store:
            to_c, dtype = codegen_state.expression_to_code_mapper, held_as(kernel.get_var_descriptor(name).dtype)
            value = to_c.rec(insn.expression, dtype_to_type_context(self.target, dtype), dtype)
            code = cgen.Statement(to_c.fill_in(spelling.store, insn.assignee, value=value).s)
        else:
            code = vector_statement(codegen_state, insn) or super().emit_assignment(codegen_state, insn)
        return self.finished(codegen_state, insn, code)

    def finished(self, codegen_state: Any, insn: Any, code: Any) -> Any:
        """The *code* of an assignment, with its mark and with the name that it defines."""
        name = insn.assignee_name if _is_private(codegen_state.kernel, insn) else None
        return self._marked(codegen_state, insn, _defining(name, code))

    def get_function_declaration(self, codegen_state: Any, codegen_result: Any, schedule_index: int) -> Any:
        if codegen_state.is_entrypoint:
            preambles, wrapper = super().get_function_declaration(codegen_state, codegen_result, schedule_index)
            function = function_in(wrapper)
            if not self.target.register_bytes:
                function.arg_decls = with_sound_pointers(function.arg_decls, codegen_state.kernel, schedule_index)
            return preambles, wrapper
        is_cuda = isinstance(self.target, lp.CudaTarget)  # loopy declares a callee __global__, like its caller
        declare = (
            partial(CFamilyASTBuilder.get_function_declaration, self) if is_cuda else super().get_function_declaration
        )
        preambles, wrapper = declare(codegen_state, codegen_result, schedule_index)
        function, idle = function_in(wrapper), _idle_sizes(codegen_state.kernel, codegen_state.callables_table)
        function.arg_decls = [arg for arg in function.arg_decls if arg.name not in idle]
        return preambles, FunctionDeclarationWrapper(cgen.DeclSpecifier(function, "__device__")) if is_cuda else wrapper

    def get_function_definition(
        self, codegen_state: Any, codegen_result: Any, schedule_index: int, function_decl: Any, function_body: Any
    ) -> Any:
        is_written = codegen_state.schedule_index_end == schedule_index
        assert not (is_written and codegen_result.implemented_domains), "loopy has written the body a second time"
        body = function_body if _has_own_c(codegen_state.kernel) else _pruned(function_body, live_names(function_body))
        return super().get_function_definition(codegen_state, codegen_result, schedule_index, function_decl, body)


class EveryStage(Mixin):
    """For a target without host code, loopy stops after the first device kernel. This host builder goes on."""

    def get_kernel_call(self, codegen_state: Any, name: str, gsize: Any, lsize: Any) -> Any:
        items = codegen_state.kernel.linearization
        starts = [k for k, item in enumerate(items) if isinstance(item, CallKernel)]
        following = starts[[items[k].kernel_name for k in starts].index(name) + 1 :]
        return generate_code_for_sched_index(codegen_state, following[0]) if following else None


def grids_of(kernel: Any, callables: Any) -> Iterator[tuple[str, Any, Any]]:
    """For each function of a linearised kernel, its name, and its groups and their size along each axis."""
    for position, call in enumerate(kernel.linearization):
        if isinstance(call, CallKernel):
            ids = get_insn_ids_for_block_at(kernel.linearization, position)
            groups, items = kernel.get_grid_sizes_for_insn_ids_as_exprs(ids, callables)
            yield call.kernel_name, groups, items


def source_and_arguments(t_unit: lp.TranslationUnit, code: Any) -> tuple[str, dict[str, tuple[str, ...]]]:
    """The device source in a linearised unit's *code*, for a caller that launches it without loopy's executor.

    Each stage takes only the arguments that it uses. Their names come too, by the name of the stage.
    """
    stages = t_unit.default_entrypoint.linearization or ()
    source, arguments = code.device_code(), {}
    for program in code.device_programs:
        if any(isinstance(item, CallKernel) and item.kernel_name == program.name for item in stages):
            definition = program.ast.contents[-1] if isinstance(program.ast, cgen.Collection) else program.ast
            declared, used = function_in(definition.fdecl).arg_decls, live_names(definition.body)
            kept = [arg for arg in declared if arg.name in used]
            old, new = (f" {program.name}({', '.join(arg.inline() for arg in args)})" for args in (declared, kept))
            source, arguments[program.name] = source.replace(old, new), tuple(arg.name for arg in kept)
    return source, arguments


def function_in(declarator: Any) -> Any:
    return declarator if isinstance(declarator, cgen.FunctionDeclaration) else function_in(declarator.subdecl)


def _idle_sizes(callee: lp.LoopKernel, callables: Any) -> set[str]:
    """loopy adds an argument for each size in the shape of an array that is passed, also where nothing reads it."""
    # A call and its callee have to agree, and lp.merge can bring in kernels whose target leaves out nothing.
    targets = (clbl.subkernel.target for clbl in callables.values() if isinstance(clbl, lp.CallableKernel))
    if not all(isinstance(target.get_device_ast_builder(), DeviceCode) for target in targets):
        return set()
    idle = {arg.name for arg in callee.args if arg.name.startswith("_lpy_arg")}
    if idle:
        strides = tuple(getattr(tag, "stride", 0) for a in callee.args for tag in getattr(a, "dim_tags", None) or ())
        idle.difference_update(get_dependencies(strides), *(insn.dependency_names() for insn in callee.instructions))
    return idle


def _has_own_c(kernel: lp.LoopKernel) -> bool:
    """Has the user written C? A macro there may read a variable that no statement names."""
    has_statements = any(isinstance(insn, lp.CInstruction) for insn in kernel.instructions)
    return bool(has_statements or kernel.preambles or kernel.preamble_generators)


def _is_private(kernel: lp.LoopKernel, insn: Any) -> bool:
    """Does this assignment write a private variable, and neither call a function nor read memory?"""
    names = insn.dependency_names() - kernel.all_inames()
    variables = [kernel.arg_dict.get(name) or kernel.temporary_variables.get(name) for name in names]
    private = (isinstance(v, lp.TemporaryVariable) and v.address_space == lp.AddressSpace.PRIVATE and not v.base_storage
               for v in variables if not isinstance(v, lp.ValueArg))  # fmt: skip
    return all(private) and not nodes(insn.expression, p.Call)


def _defining(name: str | None, statement: Any) -> Any:
    for part in (statement, *getattr(statement, "contents", ())):
        part.defines = name
    return statement


def _statements(node: Any) -> Iterator[Any]:
    """The simple statements, and the heads of loops and branches."""
    if isinstance(node, cgen.Block):
        parts = node.contents
    elif isinstance(node, cgen.For):
        parts = [node.intro_line(), node.body]
    elif isinstance(node, cgen.If):
        parts = [node.condition, node.then_, node.else_ or ""]
    else:
        yield node
        return
    for part in parts:
        yield from _statements(part)


def live_names(body: Any) -> set[str]:
    """The words of the statements that have an effect, and of those that these need."""
    needs: defaultdict[str | None, set[str]] = defaultdict(set)
    for statement in _statements(body):
        needs[getattr(statement, "defines", None)].update(_words(str(statement)))
    live: set[str] = set()
    new = needs[None]
    while new:
        live |= new
        new = set().union(*(needs[name] for name in new)) - live
    return live


def _pruned(node: Any, live: set[str]) -> Any:
    """*node* without the statements that define other names than those."""

    def is_dead(statement: Any) -> bool:
        name = getattr(statement, "defines", None)
        return name is not None and name not in live

    if isinstance(node, cgen.For):
        return cgen.For(node.start, node.condition, node.update, _pruned(node.body, live))
    if isinstance(node, cgen.If):
        return cgen.If(node.condition, _pruned(node.then_, live), _pruned(node.else_, live))
    if not isinstance(node, cgen.Block):
        return cgen.Block([]) if is_dead(node) else node
    contents = []
    for child in node.contents:
        # For a loop that runs once, loopy opens a block with its iname and a blank line.
        first = child.contents[0] if isinstance(child, cgen.Block) and child.contents else None
        if isinstance(first, cgen.Initializer) and is_dead(first):
            contents += _pruned(cgen.Block(child.contents[2:]), live).contents
        elif not is_dead(child):
            contents.append(_pruned(child, live))
    return type(node)(contents)


def _without_standard_headers(generator: Any, info: Any) -> Iterator[tuple[str, str]]:
    """loopy includes them up to three times, and behind its integer power, which needs them."""
    if generator is c99_preamble_generator and not any(dtype.is_complex() for dtype in info.seen_dtypes):
        return  # it would search all statements for a reason to include one
    for tag, text in generator(info):
        if not all(line.strip() in ("", *_STANDARD_HEADERS) for line in text.splitlines()):
            yield tag, text


def _headers(info: Any) -> Iterator[tuple[str, str]]:
    kernel, language = info.kernel, language_of(info.kernel.target)
    for variable in (*kernel.args, *kernel.temporary_variables.values()):
        if (spelling := spelling_of(variable, kernel.target)) and spelling.header:
            yield f"10_argred_{spelling.header}", f"#include <{spelling.header}>"
        if spelling and spelling.functions:
            yield f"09_argred_{variable.dtype.numpy_dtype.name}", spelling.functions
    if language == "c":
        yield "00_argred_headers", "\n".join(_STANDARD_HEADERS)
    if language == "cuda":  # NVRTC has no math.h
        yield "10_argred_inf", "#ifndef INFINITY\n#define INFINITY __int_as_float(0x7f800000)\n#endif"
    if language == "opencl" and any(WideAccess() in insn.tags for insn in kernel.instructions):
        yield "10_argred_vector", UNALIGNED
    if language == "opencl" and "barrier" in kernel.all_variable_names():
        # The variable would hide the function from the schedules.
        yield "10_argred_barrier", "static void argred_barrier(cl_mem_fence_flags flags) { barrier(flags); }"
        yield "11_argred_barrier", "#undef barrier\n#define barrier(flags) argred_barrier(flags)"
    if language == "opencl" and any(i.tags_of_type((VectorizeTag, UnrollHintTag)) for i in kernel.inames.values()):
        # clang warns of an inlined call that returns a vector wider than a register, and of a hint that it drops.
        for flag in ("-Wpsabi", "-Wpass-failed"):
            quiet = f'#if __has_warning("{flag}")\n#pragma clang diagnostic ignored "{flag}"\n#endif'
            yield f"10_argred{flag}", f"#ifdef __has_warning\n{quiet}\n#endif"
