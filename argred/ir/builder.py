"""Write loopy IR as a structured program, and copy pieces of one kernel into another."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import loopy as lp
import numpy as np
import pymbolic.primitives as p
from loopy import to_loopy_type
from pytools.tag import Tag, tag_dataclass

from argred.compat import domains
from argred.compat.domains import Domain
from argred.compat.names import Iname, flatten, parse_tag
from argred.ir.expressions import Expr, all_of, choose, dependencies, is_true, substitute, truth

Instruction = Any  # loopy's instruction classes share no typed interface for their expressions


@tag_dataclass
class Auxiliary(Tag):
    """Marks an instruction or a temporary that argred has made to serve one of the user's instructions."""


@tag_dataclass
class Ragged(Tag):
    """Marks a reduction whose loop has a domain of its own, which depends on a loop around it."""


AUXILIARY = frozenset([Auxiliary()])
_INHERITED = ("target", "index_dtype", "preambles", "preamble_generators", "symbol_manglers", "silenced_warnings")


@dataclass(frozen=True)
class Fragment:
    """Instructions with the loops and the temporaries that are theirs alone."""

    instructions: tuple[Instruction, ...]
    domains: tuple[Domain, ...]
    temporaries: tuple[lp.TemporaryVariable, ...]
    inames: Mapping[str, Iname]
    loop_priority: frozenset[tuple[str, ...]]

    @classmethod
    def cut(
        cls, kernel: lp.LoopKernel, instructions: Sequence[Instruction], outer: Collection[str], own: Iterable[str]
    ) -> Fragment:
        """One iteration of the loops *outer*, whose inames become free variables."""
        ids = {insn.id for insn in instructions}
        inner = set().union(*map(inames_used_by, instructions)) - set(outer)
        orders = {tuple(name for name in order if name in inner) for order in kernel.loop_priority}
        return cls(
            tuple(
                insn.copy(
                    within_inames=insn.within_inames - set(outer),
                    depends_on=insn.depends_on & ids,
                    tags=insn.tags - {Ragged()},
                    no_sync_with=frozenset(pair for pair in insn.no_sync_with if pair[0] in ids),
                )
                for insn in instructions
            ),
            tuple(domains.inner_domains(kernel, inner, outer)),
            tuple(kernel.temporary_variables[name] for name in sorted(own)),
            {name: kernel.inames[name] for name in sorted(inner)},
            frozenset(order for order in orders if len(order) > 1),
        )

    def free_variables(self) -> set[str]:
        names = set().union(*(insn.dependency_names() for insn in self.instructions))
        names.update(*map(domains.parameters_of, self.domains))
        names.update(*(dependencies(tv.shape) for tv in self.temporaries if isinstance(tv.shape, tuple)))
        return names - set(self.inames) - {tv.name for tv in self.temporaries}


def inames_used_by(insn: Instruction) -> frozenset[str]:
    """The loops around an instruction, and those that its reductions and slices run over."""
    return frozenset(insn.within_inames | insn.reduction_inames() | insn.sub_array_ref_inames())


def empty_kernel(name: str, args: Sequence[Any], like: lp.LoopKernel | None = None, **fields: Any) -> lp.LoopKernel:
    """A kernel with arguments only. *like* lends its target, index type and preambles."""
    if like is not None:
        fields = {key: getattr(like, key) for key in _INHERITED} | fields
    fields.setdefault("options", lp.Options())
    return lp.LoopKernel(
        domains=[], instructions=[], args=list(args), assumptions=domains.no_assumptions(),
        temporary_variables={}, inames={}, substitutions={}, tags=frozenset(), name=name, **fields,
    )  # fmt: skip


class Builder:
    """Appends statements to a kernel. Each statement runs after the one before it.

    With *replacing*, the statements take the place of that instruction: they stand in its loops and
    under its predicates, and what waited for it waits for them.
    """

    temporary_class: type[lp.TemporaryVariable] = lp.TemporaryVariable

    def __init__(self, kernel: lp.LoopKernel, replacing: Instruction | None = None) -> None:
        self.kernel = kernel
        self.index_dtype = kernel.index_dtype.numpy_dtype
        self.fresh_name = kernel.get_var_name_generator()
        self.fresh_id = kernel.get_instruction_id_generator()
        self.instructions: list[Instruction] = []
        self.temporaries: dict[str, lp.TemporaryVariable] = {}
        self.inames: dict[str, Iname] = {}
        # Inner loops come first. loopy then sees no domain as another's child, and so never meets
        # a branch in its domain tree.
        self.domains: list[Domain] = []
        self.loop_priority: set[tuple[str, ...]] = set()
        self.replacing = replacing
        self.loops: tuple[str, ...] = ()
        self.within: frozenset[str] = replacing.within_inames if replacing else frozenset()
        self.after: frozenset[str] = replacing.depends_on if replacing else frozenset()
        self.predicates: frozenset[Expr] = replacing.predicates if replacing else frozenset()

    def temporary(self, name: str, dtype: Any, shape: tuple[Expr, ...] = (), **options: Any) -> p.Variable:
        options.setdefault("address_space", lp.AddressSpace.PRIVATE)
        name = self.fresh_name(name)
        dtype = None if dtype is None else to_loopy_type(dtype)
        self.temporaries[name] = self.temporary_class(name, dtype, shape, **options)
        return p.Variable(name)

    def emit(self, kind: Any, *args: Any, name: str = "argred", **options: Any) -> None:
        """Append ``kind(*args, **options)``, one of loopy's instructions, in the current loops and predicates."""
        options.setdefault("predicates", self.predicates)
        insn = kind(
            *args, id=self.fresh_id(name), depends_on=self.after, depends_on_is_final=True,
            within_inames=self.within, within_inames_is_final=True, **options,
        )  # fmt: skip
        self.instructions.append(insn)
        self.after = frozenset([insn.id])

    def assign(self, target: Expr, value: Expr, **options: Any) -> None:
        name = (target.aggregate if isinstance(target, p.Subscript) else target).name
        value = np.bool_(value) if isinstance(value, bool) else value
        self.emit(lp.Assignment, target, value, name=f"set_{name}", **options)

    def assign_all(self, targets: Iterable[Expr], values: Iterable[Expr]) -> None:
        for target, value in zip(targets, values, strict=True):
            self.assign(target, value)

    def let(self, name: str, value: Expr, dtype: Any = None) -> Expr:
        """Give a name to a value, by default one of the index type. A plain integer needs none."""
        if dtype is None:
            value = flatten(value)
            if type(value) is int:
                return value
        variable = self.temporary(name, self.index_dtype if dtype is None else dtype)
        self.assign(variable, value)
        return variable

    def _let_always(self, name: str, value: Expr, dtype: Any) -> p.Variable:
        """Like :meth:`let`, but outside of the current predicates, where the value is 0."""
        variable = self.temporary(name, dtype)
        self.assign(variable, choose(all_of(*sorted(self.predicates, key=str)), value, 0), predicates=frozenset())
        return variable

    def new_iname(self, name: str, stop: Expr, tag: str | None = None) -> str:
        iname = self.fresh_name(name)
        self.domains.insert(0, _interval(iname, stop))
        self.inames[iname] = Iname(iname, frozenset(filter(None, [parse_tag(tag)])))
        return iname

    @contextmanager
    def inside(self, *inames: str) -> Iterator[None]:
        """Put the statements of the block into these loops, of which the first is the outermost."""
        saved = self.within, self.loops
        for iname in inames:
            if self.loops:
                self.loop_priority.add((self.loops[-1], iname))
            self.within, self.loops = self.within | {iname}, (*self.loops, iname)
        yield
        self.within, self.loops = saved

    @contextmanager
    def loop(self, name: str, count: Expr, tag: str | None = None) -> Iterator[Expr]:
        """``for name in range(count)``, for any integer expression *count*."""
        if type(count) is int and count == 1 and tag != "vec":
            yield 0
            return
        saved = self.predicates
        if type(count) is not int:
            count = self._let_always(f"n_{name}", count, self.index_dtype)
            self.predicates = frozenset()
        iname = self.new_iname(name, count, tag)
        with self.inside(iname):
            yield p.Variable(iname)
        self.predicates = saved

    @contextmanager
    def when(self, condition: Expr, name: str = "active") -> Iterator[None]:
        """``if condition``. A predicate would not cover the start of a reduction, nor the bounds of a loop."""
        if is_true(condition):
            yield
            return
        saved, iname = self.predicates, self.fresh_name(f"if_{name}")
        self.domains.insert(0, domains.branch(iname, self._let_always(name, truth(condition), np.int32).name))
        self.inames[iname], self.predicates = Iname(iname, frozenset()), frozenset()
        with self.inside(iname):
            yield
        self.predicates = saved

    def paste(self, fragment: Fragment, bindings: Mapping[str, Expr]) -> dict[str, Expr]:
        """Append a copy of *fragment*. Returns *bindings* with the copy's new names added."""
        names = dict(bindings)
        for tv in fragment.temporaries:
            names[tv.name] = p.Variable(self.fresh_name(tv.name))
        for tv in fragment.temporaries:
            copy = tv.copy(name=names[tv.name].name).map_exprs(lambda e: substitute(e, names))
            self.temporaries[copy.name] = copy
        with self.when(1 if self.predicates and fragment.domains else True):
            self._paste_loops(fragment, names)
            self._paste_instructions(fragment, names)
        return names

    def _paste_loops(self, fragment: Fragment, names: dict[str, Expr]) -> None:
        for old, iname in fragment.inames.items():
            new = self.fresh_name(old)
            names[old], self.inames[new] = p.Variable(new), iname.copy(name=new)
        own = {*fragment.inames, *(tv.name for tv in fragment.temporaries)}
        renames = {name: names[name].name for name in own}
        for name in sorted({name for d in fragment.domains for name in domains.parameters_of(d)} - own):
            value = names.get(name, p.Variable(name))
            if not (isinstance(value, p.Variable) and isinstance(self.kernel.arg_dict.get(value.name), lp.ValueArg)):
                value = self.let(name, value, self.index_dtype)
            renames[name] = value.name
        self.domains[:0] = [domains.rename(domain, renames) for domain in fragment.domains]
        self.loop_priority.update(tuple(renames[name] for name in order) for order in fragment.loop_priority)

    def _paste_instructions(self, fragment: Fragment, names: Mapping[str, Expr]) -> None:
        ids = {insn.id: self.fresh_id(insn.id) for insn in fragment.instructions}
        for insn in fragment.instructions:
            insn = insn.with_transformed_expressions(lambda e: substitute(e, names))
            self.instructions.append(
                insn.copy(
                    id=ids[insn.id],
                    within_inames=self.within | {names[name].name for name in insn.within_inames},
                    within_inames_is_final=True,
                    depends_on=self.after | {ids[other] for other in insn.depends_on},
                    depends_on_is_final=True,
                    no_sync_with=frozenset((ids[other], scope) for other, scope in insn.no_sync_with),
                    predicates=_in_order(self.predicates, insn.predicates),
                )
            )
        self.after = frozenset(ids.values()) or self.after

    def finish(self, dropping: Collection[str] = ()) -> lp.LoopKernel:
        """The kernel with the new statements, and without the instructions *dropping*."""
        kernel, new = self.kernel, self.instructions
        instructions = [*kernel.instructions, *new]
        if self.replacing is not None:
            old = self.replacing
            if self.after != {new[-1].id}:
                self.emit(lp.NoOpInstruction)
            new[:-1] = [insn.copy(tags=insn.tags | AUXILIARY) for insn in new[:-1]]
            new[-1] = new[-1].copy(id=old.id, tags=old.tags)
            instructions = splice(kernel.instructions, old, new, dropping)
        return kernel.copy(
            instructions=instructions,
            domains=[*self.domains, *kernel.domains] or [domains.universe([])],
            inames={**kernel.inames, **self.inames},
            temporary_variables={**kernel.temporary_variables, **self.temporaries},
            loop_priority=kernel.loop_priority | self.loop_priority,
        )


def _interval(iname: str, stop: Expr) -> Domain:
    """Most loops run over one of a few counts, and to rename a domain is quicker than to make it."""
    return domains.rename(_counted(stop), {"i": iname}) if type(stop) is int else domains.interval(iname, stop)


@lru_cache(maxsize=64)
def _counted(stop: int) -> Domain:
    return domains.interval("i", stop)


def _in_order(outer: frozenset[Expr], inner: frozenset[Expr]) -> frozenset[Expr]:
    """Both sets of predicates, such that *inner* is evaluated only where *outer* holds."""
    if outer and inner:
        return frozenset([all_of(*sorted(outer, key=str), *sorted(inner, key=str))])
    return outer | inner


def splice(
    instructions: Iterable[Instruction], old: Instruction, new: Sequence[Instruction], dropping: Collection[str] = ()
) -> list[Instruction]:
    """Put *new*, one of which has the id of *old*, in the place of *old* and of the ids *dropping*."""
    instructions = list(instructions)
    gone = {old.id, *dropping}
    inherited = frozenset().union(*(insn.depends_on for insn in instructions if insn.id in gone)) - gone
    unsynced = frozenset(pair for pair in old.no_sync_with if pair[0] not in gone)
    result = []
    for insn in instructions:
        if insn.id == old.id:
            for part in new:
                depends_on = (part.depends_on - gone) | inherited
                result.append(part.copy(depends_on=depends_on, no_sync_with=part.no_sync_with | unsynced))
        elif insn.id not in gone:
            if not insn.depends_on.isdisjoint(dropping):
                insn = insn.copy(depends_on=(insn.depends_on - gone) | {old.id})
            if old.id in insn.depends_on:  # loopy warns if a reader waits for its one writer only indirectly
                reads = insn.read_dependency_names()
                writers = {part.id for part in new if not reads.isdisjoint(part.assignee_var_names())}
                insn = insn.copy(depends_on=insn.depends_on | writers)
            scopes = {scope for other, scope in insn.no_sync_with if other in gone}
            if scopes:
                kept = {pair for pair in insn.no_sync_with if pair[0] not in gone}
                insn = insn.copy(no_sync_with=frozenset(kept | {(part.id, s) for part in new for s in scopes}))
            result.append(insn)
    return result
