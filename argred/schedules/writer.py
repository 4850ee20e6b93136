"""The builder with which all schedules write their statements."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import loopy as lp
import numpy as np
import pymbolic.primitives as p

from argred.compat.c_lanes import LaneTag
from argred.compat.domains import universe
from argred.compat.expressions import declared_dtype
from argred.compat.names import ResolvedFunction, flatten
from argred.compat.scheduled import ScheduledTemporary, as_scheduled
from argred.ir.builder import Builder, Instruction
from argred.ir.expressions import Expr, dependencies, less, maximum, minimum, substitute
from argred.ir.ranges import Range
from argred.ordering import Candidate
from argred.schedules.arithmetic import ceil_div, is_known, product, quotient

#: The value of each iname at some point of a kernel.
Bindings = dict[str, Expr]

#: The tag that keeps a compiler from unrolling a loop, which on a GPU would cost registers.
ROLLED = "unr_hint.1"
#: The tag of a loop over lanes that does more than loopy can vectorise. What code generation cannot either is unrolled.
LANEWISE: Any = LaneTag()


def item(array: Expr, *index: Expr) -> Expr:
    return p.Subscript(array, index) if index else array


def items(arrays: Candidate, *index: Expr) -> Candidate:
    return arrays.map(lambda array: item(array, *index))


class Writer(Builder):
    """A builder that also collects the callables that its statements call."""

    temporary_class = ScheduledTemporary

    def __init__(self, kernel: lp.LoopKernel, callables: Any, replacing: Instruction | None = None) -> None:
        super().__init__(kernel, replacing)
        self.callables = callables
        #: Scalar arguments that the host computes, in order: each with its type and its formula.
        self.arguments: dict[str, tuple[Any, Expr]] = {}

    def size(self, name: str, value: Expr, dtype: Any = np.int64) -> Expr:
        """Name an integer. By default it has 64 bits, so that rounding up cannot overflow a 32-bit size."""
        value = flatten(value)
        if is_known(value):
            return value
        scalars = {arg.name: arg for arg in self.kernel.args if isinstance(arg, lp.ValueArg)}
        if isinstance(value, p.Variable):
            named = self.temporaries.get(value.name) or scalars.get(value.name)
            if (declared_dtype(named) if named else self.arguments.get(value.name, [None])[0]) == dtype:
                return value
        if not self.arguments or not dependencies(value) <= scalars.keys() | self.arguments.keys():
            return self.let(name, value, dtype)
        # Where the host computes the grid, it computes this too: an argument costs a GPU no register.
        known = next((other for other, formula in self.arguments.items() if formula == (dtype, value)), None)
        return p.Variable(known) if known else self.argument(name, dtype, value)

    def small(self, name: str, value: Expr) -> Expr:
        """Name an integer that fits into 32 bits."""
        return self.size(name, value, np.int32)

    def argument(self, name: str, dtype: Any, formula: Expr | None) -> p.Variable:
        """Add a scalar argument, which the host computes by *formula*, or else as a size of the grid."""
        name = self.fresh_name(name)
        self.arguments[name] = dtype, formula
        return p.Variable(name)

    def function(self, clbl: lp.ScalarCallable) -> Expr:
        """Register an intrinsic, and return the name to call it by."""
        self.callables = self.callables.set(clbl.name, clbl)
        return ResolvedFunction(clbl.name)

    def built_in(self, name: str) -> Expr:
        """The same for a function that the target has."""
        return self.function(self.kernel.target.get_device_ast_builder().known_callables[name])

    def global_barrier(self) -> None:
        self.emit(lp.BarrierInstruction, synchronization_kind="global", mem_kind="global", name="next_stage")

    def local_barrier(self) -> None:
        self.emit(lp.BarrierInstruction, synchronization_kind="local", mem_kind="local", name="meet")

    @contextmanager
    def without_barriers(self) -> Iterator[None]:
        """Tell loopy that in this block no work-item touches local memory that another one writes."""
        start = len(self.instructions)
        yield
        others = frozenset((str(insn.id), "local") for insn in self.instructions[start:])
        self.instructions[start:] = [insn.copy(no_sync_with=others) for insn in self.instructions[start:]]

    @contextmanager
    def hardware(self, name: str, count: Expr, tag: str) -> Iterator[Expr]:
        """A loop over a hardware axis. *count* is a number or an argument."""
        if is_known(count) and count == 1:
            yield 0
            return
        iname = self.new_iname(name, count, tag)
        saved = self.within
        self.within |= {iname}  # and no loop priority, of which loopy would warn
        yield p.Variable(iname)
        self.within = saved

    @contextmanager
    def interleaved(self, name: str, total: Expr, worker: Expr, workers: Expr, bits: int = 64) -> Iterator[Expr]:
        """``for name in range(worker, total, workers)``, in integers of that many *bits*."""
        with self.when(less(worker, total), f"has_{name}"):  # spares most workers a division
            count = ceil_div(total - worker, workers, bits)
            with self.loop(f"{name}_turn", max(count, 0) if is_known(count) else count, ROLLED) as turn:
                yield self.size(name, worker + product(turn, workers), np.dtype(f"int{bits}").type)

    def block_of(self, name: str, total: Expr, worker: Expr, workers: Expr) -> tuple[Expr, Expr]:
        """The start and the length of one worker's consecutive share of ``range(total)``."""
        if is_known(workers) and workers == 1:
            return 0, total
        share = self.size(f"{name}_share", ceil_div(total, workers))
        first = self.size(f"first_{name}", product(worker, share))
        return first, self.size(f"{name}_count", maximum(minimum(share, total - first), 0))

    @contextmanager
    def my_block(self, name: str, total: Expr, worker: Expr, workers: Expr) -> Iterator[Expr]:
        """A loop over one worker's consecutive share of ``range(total)``."""
        first, count = self.block_of(name, self.size(f"{name}s", total), worker, workers)
        with self.loop(f"{name}_step", count) as step:
            yield self.size(name, first + step)

    def point(self, ranges: Sequence[Range], position: Expr, at: Bindings) -> Bindings:
        """Extend *at* by the inames of *ranges*, at the point that has this *position* in C order."""
        bound = dict(at)
        for span in reversed(ranges):
            offset = position
            if span is not ranges[0]:
                length = self.size(f"{span.iname}_length", substitute(span.length, at))
                position = self.size("outer", quotient(position, length))
                offset = offset - product(position, length)
            bound[span.iname] = self.let(span.iname, substitute(span.start, at) + offset)
        return bound

    def vectors(self, name: str, dtype: Any, shape: tuple[int, ...], width: int, **options: Any) -> p.Variable:
        """An array of vectors, whose last index is the lane. At width 1 there is no such index."""
        if width == 1:
            return self.temporary(name, dtype, shape, **options)
        return self.temporary(name, dtype, (*shape, width), dim_tags=",".join([*"c" * len(shape), "vec"]), **options)

    def finish(self, dropping: Collection[str] = ()) -> lp.LoopKernel:
        return as_scheduled(super().finish(dropping))

    def replace_body(self, private: Collection[str]) -> lp.LoopKernel:
        """The kernel with the new statements in the place of all of its own, and of their temporaries *private*."""
        old = self.kernel
        # The rows are independent, and each stage is a launch of its own. loopy cannot see either.
        options = old.options.copy(
            disable_global_barriers=True,
            enforce_array_accesses_within_bounds="no_check",
            enforce_variable_access_ordered="no_check",
        )
        self.kernel = old.copy(
            instructions=[],
            domains=[universe([], old.all_params() & old.arg_dict.keys())],
            inames={},
            loop_priority=frozenset(),
            iname_slab_increments=type(old.iname_slab_increments)(),
            temporary_variables={name: tv for name, tv in old.temporary_variables.items() if name not in private},
            args=[*old.args, *(lp.ValueArg(name, dtype) for name, (dtype, _) in self.arguments.items())],
            options=options,
            silenced_warnings=frozenset([*old.silenced_warnings, "write_race(*)"]),
        )
        return self.finish()

    @contextmanager
    def lanes(self, width: int, tag: str = "vec") -> Iterator[tuple[Expr, ...]]:
        """A loop over the lanes. It yields the last index of an array from :meth:`vectors`."""
        with self.loop("lane", width, tag if width > 1 else None) as lane:
            yield (lane,) if width > 1 else ()
