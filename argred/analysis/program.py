"""A linearised unit as nested statements, without those that decide no address, guard or loop."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import loopy as lp
import pymbolic
import pymbolic.primitives as p
from loopy import LinearSubscript

from argred.codegen import VectorLoad
from argred.compat.names import (
    AxisTag,
    CallKernel,
    EnterLoop,
    GroupInameTag,
    LeaveLoop,
    ReturnFromKernel,
    RunInstruction,
    UnvectorizableError,
    VectorizabilityChecker,
    VectorizeTag,
)
from argred.errors import ArgredError, instruction_error
from argred.ir import domains
from argred.ir.builder import Instruction
from argred.ir.expressions import Expr, all_of, dependencies, nodes
from argred.mappers import expressions_of


class Statement(NamedTuple):
    insn: Instruction
    guard: Expr  # what the loops around it do not ensure of its domain
    is_relevant: bool  # does an address, a guard or a loop need its value?
    vector: str | None  # the iname whose iterations are the lanes of one vector operation


class Loop(NamedTuple):
    iname: str
    guard: Expr
    first: Expr
    last: Expr
    body: list[Statement | Loop]


class HardwareAxis(NamedTuple):
    is_group: bool
    axis: int
    first: Expr


@dataclass(frozen=True)
class Stage:
    """One device kernel. Its body includes any loops on the host that launch it again and again."""

    name: str
    body: list[Statement | Loop]
    sizes: tuple[tuple[Expr, ...], tuple[Expr, ...]]

    @property
    def grid_names(self) -> frozenset[str]:
        return dependencies(self.sizes)

    def grid(self, values: Mapping[str, int]) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The groups and the work-items of a group, along three axes."""
        groups, items = ((*(int(pymbolic.evaluate(size, values)) for size in axes), 1, 1, 1)[:3] for axes in self.sizes)
        return groups, items


class Program:
    def __init__(self, t_unit: lp.TranslationUnit) -> None:
        self.t_unit = t_unit
        self._functions: dict[tuple[str, bool], Function] = {}
        self.main = Function(self, t_unit.default_entrypoint, frozenset())
        self.stages = self.main.stages()

    def callee(self, insn: Instruction, wanted: frozenset[str] | None = None) -> Function | None:
        """The kernel that an instruction calls. *wanted* are the caller's relevant names, by default all."""
        if not isinstance(insn, lp.CallInstruction):
            return None
        clbl = self.t_unit.callables_table[insn.expression.function.name]
        if not isinstance(clbl, lp.CallableKernel):
            return None
        has_use = wanted is None or not wanted.isdisjoint(insn.assignee_var_names())
        if (key := (clbl.subkernel.name, has_use)) not in self._functions:
            outputs = frozenset(arg.name for arg in clbl.subkernel.args if arg.is_output and has_use)
            self._functions[key] = Function(self, clbl.subkernel, outputs)
        return self._functions[key]


class Function:
    """A kernel or a callee. *wanted* are outputs whose values its caller needs."""

    def __init__(self, program: Program, kernel: lp.LoopKernel, wanted: frozenset[str]) -> None:
        self.program, self.kernel = program, kernel
        arrays = [v for v in (*kernel.args, *kernel.temporary_variables.values()) if not isinstance(v, lp.ValueArg)]
        self.memory = {v.name for v in arrays if space_of(v) in ("global", "local")}
        self._conditions: dict[Any, Expr] = {}
        self._reaches: dict[int, tuple[Expr, bool]] = {}
        for insn in kernel.instructions:
            if isinstance(insn, lp.CInstruction):
                raise instruction_error(insn.id, "analyze cannot see into C code", "Write it as an assignment")
        self.relevant, self.kept = self._slice(wanted)
        self.axes = {
            name: HardwareAxis(isinstance(tag, GroupInameTag), tag.axis, domains.lower_bound(kernel, name))
            for name in set().union(*(kernel.id_to_insn[i].within_inames for i in self.kept))
            for tag in kernel.iname_tags_of_type(name, AxisTag)
        }
        self.body = self._nest(iter(kernel.linearization), ())

    def reaches_memory(self, expr: Expr) -> bool:
        if id(expr) not in self._reaches:
            self._reaches[id(expr)] = expr, not self.memory.isdisjoint(v.name for v in nodes(expr, p.Variable))
        return self._reaches[id(expr)][1]

    def _slice(self, wanted: frozenset[str]) -> tuple[frozenset[str], set[str]]:
        """The names whose values matter, and the instructions that write those or touch memory."""
        kernel, relevant = self.kernel, set(wanted)
        done: dict[str, bool] = {}  # with or without its value
        instructions = [insn for insn in kernel.instructions if isinstance(insn, lp.MultiAssignmentBase)]
        touching = {i.id for i in instructions if self.reaches_memory(expressions_of(i))}
        touching |= {i.id for i in instructions if (f := self.program.callee(i, frozenset())) and f.kept}
        while True:
            before = len(relevant), len(done)
            for insn in reversed(instructions):
                is_needed = not relevant.isdisjoint(set(insn.assignee_var_names()) - self.memory)
                if (is_needed or insn.id in touching) and done.get(insn.id) != is_needed:
                    done[insn.id] = is_needed
                    relevant |= self._needs(insn, is_needed)
            if before == (len(relevant), len(done)):
                return frozenset(relevant - self.memory), set(done)

    def _needs(self, insn: Instruction, is_needed: bool) -> set[str]:
        kernel, everything = self.kernel, expressions_of(insn)
        names = set(dependencies(tuple(insn.predicates)))
        for iname in insn.within_inames | insn.sub_array_ref_inames():
            names.update(domains.parameters_of(kernel.domains[kernel.get_home_domain_index(iname)]))
        callee = self.program.callee(insn, None if is_needed else frozenset())
        if callee is not None:
            passed = passed_to(callee, insn)
            names.update(*(dependencies(expr) for name, expr in passed.items() if name in callee.relevant))
        elif is_needed:
            names |= dependencies(insn.expression)
        for node in nodes(everything, p.Subscript | LinearSubscript | p.If | p.LogicalAnd | p.LogicalOr):
            if isinstance(node, p.Subscript | LinearSubscript):
                if is_needed or node.aggregate.name in self.memory or (callee and node.aggregate.name in names):
                    names |= dependencies(node.index)
            elif self.reaches_memory(node):
                names |= dependencies(node.condition if isinstance(node, p.If) else node.children[:-1])
        for name in {variable.name for variable in nodes(everything, p.Variable)} & (
            names | self.memory | set(insn.assignee_var_names())
        ):
            array = kernel.arg_dict.get(name) or kernel.temporary_variables.get(name)
            if array is not None and not isinstance(array, lp.ValueArg):
                names |= dependencies((*(getattr(tag, "stride", 0) for tag in array.dim_tags or ()), offset_of(array)))
        return names

    def _membership(self, number: int, inames: frozenset[str]) -> Expr:
        domain = self.kernel.domains[number]
        key = number, inames.intersection([*domains.inames_of(domain), *domains.parameters_of(domain)])
        if key not in self._conditions:
            self._conditions[key] = domains.as_condition(self._seen_from(*key))
        return self._conditions[key]

    def _seen_from(self, number: int, inames: frozenset[str]) -> domains.Domain:
        return domains.project_out(self.kernel.domains[number], self.kernel.all_inames() - inames)

    def _nest(self, items: Iterator[Any], outer: tuple[str, ...]) -> list[Any]:
        """The statements up to the end of the current loop. A device kernel becomes a pair of its name and its body."""
        kernel = self.kernel
        body: list[Any] = []
        for item in items:
            if isinstance(item, LeaveLoop | ReturnFromKernel):
                break
            if isinstance(item, CallKernel):
                body.append(Launch(item.kernel_name, *self._launch(items, outer)))
            elif isinstance(item, EnterLoop) and (inner := self._nest(items, (*outer, item.iname))):
                inames = frozenset.intersection(
                    *(s.insn.within_inames for s in statements_in(inner)), kernel.all_inames()
                )
                seen = self._seen_from(
                    kernel.get_home_domain_index(item.iname), inames & self.axes.keys() | {*outer, item.iname}
                )
                body.append(Loop(item.iname, *domains.loop_over(seen, item.iname), inner))
            elif isinstance(item, RunInstruction) and item.insn_id in self.kept:
                body.append(self._statement(kernel.id_to_insn[item.insn_id]))
        return body

    def _launch(self, items: Iterator[Any], outer: tuple[str, ...]) -> tuple[list[Any], frozenset[str]]:
        ids = []

        def noted() -> Iterator[Any]:
            for item in items:
                ids.extend([item.insn_id] if isinstance(item, RunInstruction) else [])
                yield item

        return self._nest(noted(), outer), frozenset(ids)

    def _statement(self, insn: Instruction) -> Statement:
        kernel, inames = self.kernel, insn.within_inames
        numbers = sorted({kernel.get_home_domain_index(iname) for iname in inames})
        unchecked = [
            n
            for n in numbers
            if domains.has_stride(d := kernel.domains[n])
            or len(domains.inames_of(d)) > 1
            or not self.axes.keys().isdisjoint(domains.inames_of(d))
        ]
        guard = all_of(*(self._membership(number, inames) for number in unchecked))
        vector = next(
            (i for i in inames if kernel.iname_tags_of_type(i, VectorizeTag) and self._is_vector(insn, i)), None
        )
        return Statement(insn, guard, not self.relevant.isdisjoint(insn.assignee_var_names()), vector)

    def _is_vector(self, insn: Instruction, iname: str) -> bool:
        """Where loopy cannot vectorise an instruction, it unrolls the loop."""
        if not isinstance(insn, lp.Assignment) or iname in dependencies(tuple(insn.predicates)):
            return False
        if isinstance(insn.expression, p.Call) and isinstance(self.scalar_callable(insn.expression), VectorLoad):
            return True
        check = VectorizabilityChecker(self.kernel, iname, self.kernel.get_constant_iname_length(iname))
        try:
            check(insn.expression)
            return bool(check(insn.assignee))
        except UnvectorizableError:
            return False

    def scalar_callable(self, call: p.Call) -> Any:
        return self.program.t_unit.callables_table.get(getattr(call.function, "name", None))

    def stages(self) -> list[Stage]:
        def around(body: list[Any]) -> Iterator[tuple[Launch, list[Any]]]:
            for node in body:
                if isinstance(node, Launch):
                    yield node, node.body
                elif isinstance(node, Loop):
                    yield from ((launch, [node._replace(body=inner)]) for launch, inner in around(node.body))

        table, sizes_of = self.program.t_unit.callables_table, self.kernel.get_grid_sizes_for_insn_ids_as_exprs
        stages = [Stage(launch.name, body, sizes_of(launch.ids, table)) for launch, body in around(self.body)]
        if not stages:
            raise ArgredError(f"kernel '{self.kernel.name}' has no instructions.")
        return stages


class Launch(NamedTuple):
    name: str
    body: list[Any]
    ids: frozenset[str]


def statements_in(body: list[Any]) -> Iterator[Statement]:
    for node in body:
        yield from [node] if isinstance(node, Statement) else statements_in(node.body)


def space_of(array: Any) -> str:
    if getattr(array, "initializer", None) is not None and array.read_only:
        return "table"
    if isinstance(array, lp.ConstantArg | lp.ImageArg):
        return "constant"
    return {lp.AddressSpace.GLOBAL: "global", lp.AddressSpace.LOCAL: "local"}.get(array.address_space, "private")


def offset_of(array: Any) -> Expr:
    return p.Variable(array.offset) if isinstance(array.offset, str) else array.offset or 0


def passed_to(callee: Function, insn: Instruction) -> dict[str, Expr]:
    positions, _ = lp.kernel.function_interface.get_kw_pos_association(callee.kernel)
    given = insn.arg_id_to_arg()
    return {arg.name: given[positions[arg.name]] for arg in callee.kernel.args}
