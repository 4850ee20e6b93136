"""Turn a linearised kernel into nested loops and statements, and drop those on which no memory access depends."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from itertools import takewhile
from typing import Any, NamedTuple

import loopy as lp
import pymbolic.primitives as p
from loopy import LinearSubscript

from argred.codegen import Address, LeaveIf, VectorLoad
from argred.compat import domains
from argred.compat.names import (
    AxisTag,
    CallKernel,
    EnterLoop,
    GroupInameTag,
    LeaveLoop,
    ReturnFromKernel,
    RunInstruction,
    SubArrayRef,
    UnvectorizableError,
    VectorizabilityChecker,
    VectorizeTag,
    get_kw_pos_association,
)
from argred.errors import instruction_error
from argred.ir.builder import Instruction
from argred.ir.expressions import Expr, all_of, dependencies, expressions_of, nodes, transform

_READS = p.Variable | p.Subscript | LinearSubscript | p.If | p.LogicalAnd | p.LogicalOr


class Statement(NamedTuple):
    """An instruction in the body of a sliced kernel."""

    insn: Instruction
    guard: Expr  # the part of its domain that the loops around it do not ensure
    is_relevant: bool  # does an address, a guard or a loop need its value?
    vector: str | None  # the iname whose iterations are the lanes of one vector operation


class ForLoop(NamedTuple):
    iname: str
    guard: Expr
    first: Expr
    last: Expr
    body: Body
    instructions: list[Instruction]  # all that the body holds, also in inner loops
    may_end_early: bool


Body = list[Statement | ForLoop]


class DeviceKernel(NamedTuple):
    """One of the kernels that a unit launches. Its body includes any loops on the host that launch it repeatedly."""

    name: str
    body: Body
    grid: tuple[tuple[Expr, ...], ...]  # the numbers of groups, and of work-items in a group, along each axis


class SlicedKernel:
    """A kernel or a callee, cut down to the instructions that touch memory or decide where and whether others do."""

    def __init__(self, t_unit: lp.TranslationUnit, kernel: lp.LoopKernel, needs_outputs: bool = False) -> None:
        self.t_unit, self.kernel = t_unit, kernel
        arrays = [v for v in (*kernel.args, *kernel.temporary_variables.values()) if not isinstance(v, lp.ValueArg)]
        self.memory = {v.name for v in arrays if space_of(v) in ("global", "local")}
        self._callees: dict[tuple[str, bool], SlicedKernel] = {}
        self._conditions: dict[tuple[int, frozenset[str]], Expr] = {}
        self._reads: dict[int, tuple[Expr, list[Expr]]] = {}
        for insn in kernel.instructions:
            if isinstance(insn, lp.CInstruction):
                raise instruction_error(insn.id, "analyze cannot see into C code", "Write it as an assignment")
        self.relevant, self.kept = self._slice({arg.name for arg in kernel.args if arg.is_output and needs_outputs})
        self.hardware_inames = {
            name: (isinstance(tag, GroupInameTag), tag.axis, domains.lower_bound(kernel, name))
            for name in set().union(*(kernel.id_to_insn[i].within_inames for i in self.kept))
            for tag in kernel.iname_tags_of_type(name, AxisTag)
        }

    @cached_property
    def body(self) -> Body:
        return self._nest(iter(self.kernel.linearization or ()), ())

    @cached_property
    def _loops_left(self) -> set[frozenset[str]]:
        """Each loop that a statement can leave, with the loops around it."""
        calls = (insn for insn in self.kernel.instructions if isinstance(insn, lp.CallInstruction))
        leaving = (insn for insn in calls if isinstance(self.callable_of(insn.expression), LeaveIf))
        return {insn.within_inames.difference(self.hardware_inames) for insn in leaving}

    def device_kernels(self) -> Iterator[DeviceKernel]:
        items, host_loops = list(self.kernel.linearization or ()), []
        for number, item in enumerate(items):
            if isinstance(item, EnterLoop):
                host_loops.append(item)
            elif isinstance(item, LeaveLoop):
                host_loops.pop()
            elif isinstance(item, CallKernel):
                own = list(takewhile(lambda later: not isinstance(later, ReturnFromKernel), items[number:]))
                ids = frozenset(run.insn_id for run in own if isinstance(run, RunInstruction))
                grid = self.kernel.get_grid_sizes_for_insn_ids_as_exprs(ids, self.t_unit.callables_table)
                yield DeviceKernel(item.kernel_name, self._nest(iter([*host_loops, *own]), ()), grid)

    def callable_of(self, expr: Expr) -> object:
        """The function or the kernel that *expr* calls, or *None* if it is no call."""
        return self.t_unit.callables_table.get(getattr(expr.function, "name", "")) if isinstance(expr, p.Call) else None

    def callee(self, insn: Instruction, needs_outputs: bool) -> SlicedKernel | None:
        """The kernel that an instruction calls, if it calls one."""
        clbl = self.callable_of(insn.expression)
        if not isinstance(clbl, lp.CallableKernel):
            return None
        if (key := (clbl.subkernel.name, needs_outputs)) not in self._callees:
            self._callees[key] = SlicedKernel(self.t_unit, clbl.subkernel, needs_outputs)
        return self._callees[key]

    def arguments_in(self, call: Instruction) -> dict[str, Expr]:
        """What an instruction that calls this kernel passes for each of its arguments, by name."""
        positions, given = get_kw_pos_association(self.kernel)[0], call.arg_id_to_arg()
        return {arg.name: given[positions[arg.name]] for arg in self.kernel.args}

    def reads_in(self, expr: Expr) -> list[Expr]:
        """The outermost parts of *expr* that read memory, or that hold a read under a condition."""

        def collect(node: Expr) -> Expr | None:
            if not isinstance(node, _READS) and not isinstance(self.callable_of(node), VectorLoad | Address):
                return node if isinstance(node, SubArrayRef) else None
            if self._names_memory(node):
                self._reads[id(expr)][1].append(node)
            return node

        if id(expr) not in self._reads:
            self._reads[id(expr)] = expr, []  # holding on to expr keeps its id from being used again
            transform(expr, collect)
        return self._reads[id(expr)][1]

    def _names_memory(self, expr: Expr) -> bool:
        return not self.memory.isdisjoint(variable.name for variable in nodes(expr, p.Variable))

    def _slice(self, relevant: set[str]) -> tuple[frozenset[str], set[str]]:
        """Add all names whose values matter to *relevant*. Return them and the ids of the instructions to keep."""
        done: dict[str, bool] = {}  # for each instruction that is kept, whether its value is needed
        instructions = [insn for insn in self.kernel.instructions if isinstance(insn, lp.MultiAssignmentBase)]
        touching = {i.id for i in instructions if self._names_memory(expressions_of(i))}
        touching |= {i.id for i in instructions if (callee := self.callee(i, False)) and callee.kept}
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
        """The names on which an instruction's accesses depend, and its value too if that *is_needed*."""
        kernel, everything = self.kernel, expressions_of(insn)
        names = set(dependencies(tuple(insn.predicates)))
        for iname in insn.within_inames | insn.sub_array_ref_inames():
            names.update(domains.parameters_of(kernel.domains[kernel.get_home_domain_index(iname)]))
        callee = self.callee(insn, is_needed)
        if callee is not None:
            passed = callee.arguments_in(insn)
            names.update(*(dependencies(expr) for name, expr in passed.items() if name in callee.relevant))
        elif is_needed:
            names |= dependencies(insn.expression)
        for node in nodes(everything, p.Subscript | LinearSubscript | p.If | p.LogicalAnd | p.LogicalOr):
            if isinstance(node, p.Subscript | LinearSubscript):
                if is_needed or node.aggregate.name in self.memory or (callee and node.aggregate.name in names):
                    names |= dependencies(node.index)
            elif self._names_memory(node):
                names |= dependencies(node.condition if isinstance(node, p.If) else node.children[:-1])
        addressed = names | self.memory | set(insn.assignee_var_names())
        for name in addressed.intersection(variable.name for variable in nodes(everything, p.Variable)):
            array = kernel.arg_dict.get(name) or kernel.temporary_variables.get(name)
            if array is not None and not isinstance(array, lp.ValueArg):
                names |= dependencies((*(getattr(tag, "stride", 0) for tag in array.dim_tags or ()), offset_of(array)))
        return names

    def _membership(self, number: int, inames: frozenset[str]) -> Expr:
        """The condition that *inames* lie in the kernel's domain with this *number*."""
        domain = self.kernel.domains[number]
        key = number, inames.intersection([*domains.inames_of(domain), *domains.parameters_of(domain)])
        if key not in self._conditions:
            self._conditions[key] = domains.as_condition(self._projected(*key))
        return self._conditions[key]

    def _projected(self, number: int, inames: frozenset[str]) -> domains.Domain:
        gone = self.kernel.all_inames() - inames | domains.fixed_parameters(self.kernel)
        return domains.project_out(self.kernel.domains[number], gone)

    def _nest(self, items: Iterator[Any], outer: tuple[str, ...]) -> Body:
        """Consume the linearised *items* up to the end of the innermost of the *outer* loops."""
        kernel, body = self.kernel, Body()
        for item in takewhile(lambda item: not isinstance(item, LeaveLoop), items):
            if isinstance(item, EnterLoop) and (inner := self._nest(items, (*outer, item.iname))):
                insns = [i for node in inner for i in (node.instructions if isinstance(node, ForLoop) else [node.insn])]
                fixed = frozenset(self.hardware_inames).intersection(*(insn.within_inames for insn in insns))
                domain = self._projected(kernel.get_home_domain_index(item.iname), fixed | {*outer, item.iname})
                is_left = frozenset({*outer, item.iname}) in self._loops_left
                body.append(ForLoop(item.iname, *domains.loop_over(domain, item.iname), inner, insns, is_left))
            elif isinstance(item, RunInstruction) and item.insn_id in self.kept:
                body.append(self._statement(kernel.id_to_insn[item.insn_id]))
        return body

    def _statement(self, insn: Instruction) -> Statement:
        kernel, inames = self.kernel, insn.within_inames
        numbers = sorted({kernel.get_home_domain_index(iname) for iname in inames})
        unchecked = [
            n
            for n in numbers
            if domains.has_stride(d := kernel.domains[n])
            or len(domains.inames_of(d)) > 1
            or not self.hardware_inames.keys().isdisjoint(domains.inames_of(d))
        ]
        guard = all_of(*(self._membership(number, inames) for number in unchecked))
        vectors = (i for i in inames if kernel.iname_tags_of_type(i, VectorizeTag) and self._is_vector(insn, i))
        return Statement(insn, guard, not self.relevant.isdisjoint(insn.assignee_var_names()), next(vectors, None))

    def _is_vector(self, insn: Instruction, iname: str) -> bool:
        """Will loopy emit one vector operation for the loop over *iname*? Otherwise it unrolls that loop."""
        if not isinstance(insn, lp.Assignment) or iname in dependencies(tuple(insn.predicates)):
            return False
        if isinstance(self.callable_of(insn.expression), VectorLoad):
            return True
        check = VectorizabilityChecker(self.kernel, iname, self.kernel.get_constant_iname_length(iname))
        try:
            check(insn.expression)
            return bool(check(insn.assignee))
        except UnvectorizableError:
            return False


def space_of(array: Any) -> str:
    """The kind of memory that holds an array. A "table" is a constant whose values stand in the kernel."""
    if getattr(array, "initializer", None) is not None and array.read_only:
        return "table"
    if isinstance(array, lp.ConstantArg | lp.ImageArg):
        return "constant"
    return {lp.AddressSpace.GLOBAL: "global", lp.AddressSpace.LOCAL: "local"}.get(array.address_space, "private")


def offset_of(array: Any) -> Expr:
    return p.Variable(array.offset) if isinstance(array.offset, str) else array.offset or 0
