"""The normal form of an arg-reduction. A *site* is the one instruction that computes it.

A site is in the *step form*: loopy can make a loop of it that calls a kernel, the step, to compare two candidates.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import loopy as lp
import numpy as np
from loopy import Reduction
from pytools.tag import Tag, tag_dataclass

from argred.compat import domains
from argred.compat.expressions import known_dtype
from argred.compat.kernel import SetAside
from argred.compat.names import TypeReader
from argred.compat.reductions import StepReduction
from argred.dtypes import check_value_dtype
from argred.errors import DtypeError, instruction_error
from argred.ir.builder import Builder, Fragment, Instruction, inames_used_by
from argred.ir.expressions import Expr, dependencies, reduction_inames, slope
from argred.ordering import Candidate, Comparator


@tag_dataclass
class ArgResult(Tag):
    """Marks the instruction of a step-form reduction, and so the stores that loopy makes of it."""


@dataclass(frozen=True)
class ArgReduction:
    """What a reduction of ``(*keys, *indices, *payloads, found)`` computes. Errors name the instruction *origin*.

    The last *n_positions* of the indices are not the user's. They are the reduction's inames, and decide whose payload
    is kept where the other indices tie. While *n_payloads* is 0, an index of the user's may yet prove to be one.
    """

    comparator: Comparator
    n_indices: int
    origin: str
    n_payloads: int = 0
    n_positions: int = 0

    def __str__(self) -> str:
        return f"argred_{self.comparator}"

    @property
    def n_fields(self) -> int:
        return self.comparator.n_keys + self.n_indices + self.n_payloads + 1

    @property
    def n_results(self) -> int:
        """The indices and the payloads that the user wrote."""
        return self.n_indices - self.n_positions + self.n_payloads

    def candidate(self, fields: Sequence[Any]) -> Candidate:
        return Candidate.of(fields, self.comparator.n_keys, self.n_payloads)

    def names(self, prefix: str) -> Candidate:
        """Names for variables that hold the result."""
        names = field_names(self.comparator.n_keys, self.n_indices - self.n_positions, prefix, self.n_payloads)
        return replace(names, indices=(*names.indices, *_numbered(f"{prefix}position", self.n_positions)))

    def with_payloads(self, dtypes: Sequence[np.dtype]) -> tuple[ArgReduction, list[int]]:
        """The rules for results of these types, and for each of their fields the place that it has under these."""
        places = list(range(self.n_fields))
        n_integers = next((k for k, dtype in enumerate(dtypes) if dtype.kind not in "iu"), self.n_results)
        if self.n_payloads or n_integers == self.n_results:
            return self, places
        if not n_integers + self.n_positions:
            problem = f"the index of {self.comparator.function} was an integer, and now has type {dtypes[0]}"
            raise instruction_error(self.origin, problem, "Change its type before the kernel is rewritten")
        first, stop = self.comparator.n_keys + n_integers, self.comparator.n_keys + self.n_results
        rules = replace(self, n_indices=n_integers + self.n_positions, n_payloads=stop - first)
        return rules, [*places[:first], *places[stop:-1], *places[first:stop], places[-1]]

    def result_dtypes(self, dtypes: Sequence[Any]) -> tuple[Any, ...]:
        """loopy's types of the result's fields, given those of the operand's, which are checked. *None* is unknown."""
        fields = self.candidate(dtypes)
        for key in fields.keys:
            if key is not None and not (self.comparator.less and key.numpy_dtype in (np.complex64, np.complex128)):
                check_value_dtype(key.numpy_dtype, f"instruction '{self.origin}'")
        for result in (*fields.indices, *fields.payloads):
            if result is not None and result.numpy_dtype.kind not in "biufc":
                raise DtypeError(
                    f"instruction '{self.origin}': a payload of {self.comparator.function} has dtype "
                    f"{result.numpy_dtype}, which is no number. Give each of its components as a payload of its own."
                )
        return (*dtypes[:-1], lp.to_loopy_type(np.bool_))

    def numpy_dtypes(self, dtypes: Sequence[Any]) -> Candidate:
        """NumPy's types of the result's fields, given loopy's types of the operand's."""
        less = self.comparator.less
        if less is not None and less.callee is None:
            cure = "Bind a comparison to it with argred.register_callable_kernel, or name it in orders="
            raise instruction_error(self.origin, f"the ordering '{less.name}' is unknown", cure)
        return self.candidate([dtype.numpy_dtype for dtype in self.result_dtypes(dtypes)])

    def settled_dtypes(self, dtypes: Sequence[Any]) -> tuple[Candidate, list[int]]:
        """Like :meth:`numpy_dtypes`, with the payloads told apart. It also gives each field's place in the operand."""
        types = self.numpy_dtypes(dtypes)
        rules, places = self.with_payloads(types.indices[: self.n_results])
        return rules.candidate([types.fields[k] for k in places]), places

    def neutral_element(self, dtypes: Sequence[Any]) -> tuple[Expr, ...]:
        """The fields of the result for no candidate."""
        types, places = self.settled_dtypes(dtypes)
        return in_places(self.comparator.nothing(types).fields, places)


def in_places(fields: Sequence[Any], places: Sequence[int]) -> tuple[Any, ...]:
    """The fields, with each moved to its place."""
    return tuple(fields[places.index(k)] for k in range(len(fields)))


def _numbered(name: str, count: int) -> tuple[str, ...]:
    return tuple(f"{name}{k if count > 1 else ''}" for k in range(count))


def field_names(n_keys: int, n_indices: int, prefix: str = "", n_payloads: int = 0) -> Candidate:
    """Names for the fields of a candidate, such as ``value``, ``index0``, ``index1`` and ``found``."""
    keys, indices = _numbered(f"{prefix}value", n_keys), _numbered(f"{prefix}index", n_indices)
    return Candidate(keys, indices, f"{prefix}found", _numbered(f"{prefix}payload", n_payloads))


def declare(b: Builder, prefix: str, dtypes: Candidate, shape: tuple[Expr, ...] = (), **options: Any) -> Candidate:
    """New temporaries for the fields of a candidate."""
    names = field_names(len(dtypes.keys), len(dtypes.indices), f"{prefix}_", len(dtypes.payloads))
    return names.map(lambda name, dtype: b.temporary(name, dtype, shape, **options), dtypes)


def is_site(insn: Instruction) -> bool:
    """Is this an arg-reduction in the normal form?"""
    expression = getattr(insn, "expression", None)
    return isinstance(expression, Reduction) and isinstance(expression.operation, StepReduction)


def site_ids(kernel: lp.LoopKernel) -> list[str]:
    return [str(insn.id) for insn in kernel.instructions if is_site(insn)]


@dataclass(frozen=True, eq=False)
class ReductionSite:
    """An arg-reduction in a kernel, with the instructions that feed it.

    *insn* is ``*keys, *indices, *payloads, found = reduce(operation, inames, ...)``, with an operand for each target.
    """

    kernel: lp.LoopKernel
    insn: Instruction

    @classmethod
    def of(cls, kernel: lp.LoopKernel, insn_id: str) -> ReductionSite:
        return cls(kernel, kernel.id_to_insn[insn_id])

    @property
    def rules(self) -> ArgReduction:
        return self.insn.expression.operation.rules

    @property
    def comparator(self) -> Comparator:
        return self.rules.comparator

    @property
    def inames(self) -> tuple[str, ...]:
        return tuple(self.insn.expression.inames)

    @property
    def operand(self) -> Candidate:
        """The expressions for the candidate of one iteration."""
        operand = self.rules.candidate(self.insn.expression.expr)
        return replace(operand, found=np.bool_(operand.found)) if type(operand.found) is int else operand

    @cached_property
    def feeders(self) -> list[Instruction]:
        """The other instructions inside the reduction's loops."""
        inner = reduction_inames(self.insn.expression)
        while True:
            found = [insn for insn in self.kernel.instructions if insn.within_inames & inner]
            wider = inner.union(*map(inames_used_by, found)) - self.insn.within_inames
            if wider == inner:
                return found
            inner = wider

    @cached_property
    def inner_inames(self) -> frozenset[str]:
        """The reduction's loops, and all loops inside them."""
        return frozenset().union(*map(inames_used_by, [self.insn, *self.feeders])) - self.insn.within_inames

    @cached_property
    def scratch(self) -> frozenset[str]:
        """The variables that the feeders write."""
        return frozenset(name for insn in self.feeders for name in insn.assignee_var_names())

    def unread_positions(self) -> set[str]:
        """The temporaries that receive the winner's positions, unless one of them is needed elsewhere."""
        kernel, indices = self.kernel, self.rules.candidate(self.insn.assignee_var_names()).indices
        names = set(indices[len(indices) - self.rules.n_positions :])
        is_needed = any(name not in kernel.temporary_variables or kernel.reader_map().get(name) for name in names)
        return set() if is_needed else names

    def is_self_contained(self) -> bool:
        """Do the reduction's loops do nothing but compute its result?"""
        kernel, ids = self.kernel, {self.insn.id, *(insn.id for insn in self.feeders)}
        if self.insn.groups or self.insn.conflicts_with_groups:
            return False
        for insn in self.feeders:
            if not isinstance(insn, lp.MultiAssignmentBase | lp.NoOpInstruction) or insn.groups:
                return False
            if not insn.within_inames >= self.insn.within_inames or getattr(insn, "atomicity", False):
                return False
        for name in self.scratch:
            tv = kernel.temporary_variables.get(name)
            if tv is None or tv.address_space not in (lp.auto, lp.AddressSpace.PRIVATE) or tv.base_storage:
                return False
            if not kernel.reader_map().get(name, set()) | kernel.writer_map()[name] <= ids:
                return False
        return self.scratch.isdisjoint(self.insn.assignee_var_names())

    def is_tagged(self) -> bool:
        """Has the user given one of the inner loops a tag or slabs?"""
        slabs = self.kernel.iname_slab_increments
        tags = [tag for name in self.inner_inames for tag in self.kernel.inames[name].tags]
        has_slabs = any(any(slabs.get(name, ())) for name in self.inner_inames)
        return has_slabs or not all(isinstance(tag, SetAside) for tag in tags)

    def looks_like_scan(self) -> bool:
        """Does each row extend the row before it, so that loopy may realise it as a scan?"""
        if len(self.inames) > 1 or self.feeders:
            return False
        (iname,) = self.inames
        lower, upper = domains.names_in_bounds(self.kernel.domains[self.kernel.get_home_domain_index(iname)], iname)
        return bool((upper & self.insn.within_inames) - lower - dependencies(self.operand.fields))

    def direction(self, iname: str) -> int:
        """1 if the indices grow with *iname* whatever else is held fixed, -1 if they fall, else 0."""
        if self.scratch & dependencies(self.operand.indices):
            return 0
        moving = [index for index in self.operand.indices if iname in dependencies(index)]
        step = slope(moving[0], iname) if moving else None
        return (step > 0) - (step < 0) if type(step) is int else 0

    def dtypes(self, callables: object) -> Candidate:
        """The types of the result's fields, in a kernel whose types are known."""
        read = TypeReader(self.kernel, callables)
        return self.rules.numpy_dtypes([read(field) for field in self.operand.fields])

    def check_known_dtypes(self, callables: Mapping[Any, Any]) -> None:
        """Refuse an operand whose type is known already, and is one that the rules do not allow."""
        self.rules.result_dtypes([known_dtype(field, self.kernel, callables) for field in self.operand.fields])

    def body(self, outer: frozenset[str], *instructions: Instruction) -> Fragment:
        """The feeders, followed by *instructions*, for one iteration of the loops *outer*."""
        feeders = frozenset(insn.id for insn in self.feeders)
        last = [insn.copy(depends_on=insn.depends_on | feeders) for insn in instructions]
        return Fragment.cut(self.kernel, [*self.feeders, *last], outer, self.scratch)
