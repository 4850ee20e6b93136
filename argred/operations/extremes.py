"""``argminmax``: the least and the greatest element of each row, from one read."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import loopy as lp
import numpy as np
import pymbolic.primitives as p

from argred.errors import ArgumentError
from argred.inputs.description import DEVICE, Inputs
from argred.inputs.host import Box
from argred.inputs.views import View
from argred.operations.arg import BestOfRows
from argred.operations.base import T
from argred.operations.kernels import numbered
from argred.operations.reduce import Reduce
from argred.orders import key_count
from argred.runtime.chunking import Arrays, Host
from argred.runtime.plans import ArraySpec, Planner
from argred.schedules.extremes import BothEnds

_MOST_KEYS = 2  # of which a GPU's local memory is sure to hold a pair for each work-item


@dataclass(frozen=True)
class ReduceBothEnds:
    """The recipe *least*, which also stores the greatest. An array of results has a twin with the same strides."""

    least: Reduce

    @property
    def suits_any_cores(self) -> bool:
        return self.least.suits_any_cores

    @property
    def twins(self) -> tuple[tuple[str, str], ...]:
        return tuple((name, f"greatest_{name}") for name in ("index", *numbered("value", len(self.least.spec.dtypes))))

    def make(self, target: Any) -> lp.TranslationUnit:
        t_unit = replace(self.least, masks_nat=True).make(target)
        kernel: Any = t_unit.default_entrypoint
        args = list(kernel.args)
        for name, twin in self.twins:
            args.append(kernel.arg_dict[name].copy(name=twin, offset=p.Variable(f"{twin}_start")))
            args.append(lp.ValueArg(f"{twin}_start", np.int64))
        return t_unit.with_kernel(kernel.copy(args=args).tagged(BothEnds(self.twins)))


@dataclass(frozen=True)
class Extremes(BestOfRows):
    """``argminmax``. The results for the least come first, and those for the greatest are arrays of their own."""

    @classmethod
    def of(
        cls, inputs: Inputs, axis: Any, keepdims: Any, return_value: Any, ties: str, order: Any, **gaps: Any
    ) -> Self:
        self = cls.over("argminmax", "argmin", inputs, axis, ties, order, bool(return_value), bool(keepdims), **gaps)
        if inputs.kind is not DEVICE and not self.length and not self.allow_empty:
            raise ArgumentError(f"attempt to get argminmax of an empty sequence: the shape is {self.shape}.")
        return self.with_marks(inputs)

    @cached_property
    def ends(self) -> tuple[BestOfRows, BestOfRows]:
        """The operations for the least and for the greatest."""
        described = self.name, self.spec, self.shape, self.axes, self.wants_values, self.keepdims
        least = BestOfRows(*described, allow_empty=self.allow_empty)
        return least, replace(least, spec=self.spec._replace(function=self.spec.function.replace("min", "max")))

    def list_results(self) -> list[ArraySpec]:
        return [*self.ends[0].results, *super().list_results()]

    def plan(self, planner: Planner, inputs: list[View], results: list[View]) -> None:
        (least, greatest), spec = self.ends, self.spec
        least, (lows, highs) = replace(least, marks=self.marks), halves(results)
        marks = results[2 * len(lows) :]
        trial = Planner(planner.machine, planner.n_arrays)
        least.plan(trial, inputs, lows + marks)
        call, *others = trial.calls
        is_too_wide = planner.machine.kind == "gpu" and key_count(spec.ranking) > _MOST_KEYS
        has_two_keys = spec.has_times and not spec.order and not spec.skips_nan  # NaT has to win at both ends
        # A CPU takes all of a narrow matrix in steps.
        if is_too_wide or has_two_keys or others or not isinstance(call.recipe, Reduce):
            least.plan(planner, inputs, lows + marks)
            greatest.plan(planner, inputs, highs)
            return
        recipe, arrays = ReduceBothEnds(call.recipe), dict(call.arrays)
        for k, (name, twin) in enumerate(recipe.twins):
            view = arrays[twin] = arrays[name]
            if k < len(lows):
                arrays[twin] = view._replace(buffer=highs[k].buffer, start=view.start + highs[k].start - lows[k].start)
        planner.call(recipe, call.scalars, arrays)

    def is_settled(self, partial: Arrays, box: Box) -> bool:
        return False

    def in_whole_rows(self, results: Arrays, box: Box) -> Arrays:
        return [x for half in halves(results) for x in self.ends[0].in_whole_rows(half, box)]

    def merge(self, host: Host, partials: Sequence[Arrays]) -> Arrays:
        by_end = zip(self.ends, zip(*map(halves, partials), strict=True), strict=True)
        return [x for end, own in by_end for x in end.merge(host, own)]

    def finish(self, host: Host, partial: Arrays) -> Arrays:
        lows, highs = (half[: len(self.ends[0].results)] for half in halves(partial))
        return [*lows, *highs, lows[0] < 0] if self.marks else [*lows, *highs]

    @classmethod
    def example(cls, name: str, inputs: Inputs, axis: int | None, k: int) -> Self:
        return cls.of(inputs, axis, False, False, "first", None)


def halves(results: list[T]) -> tuple[list[T], list[T]]:
    """Those for the least, and those for the greatest. Marks are left out."""
    count = len(results) // 2
    return results[:count], results[count : 2 * count]
