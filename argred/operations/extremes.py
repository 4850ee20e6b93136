"""``argminmax``: the least and the greatest element of each row, from one read."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import loopy as lp
import numpy as np
import pymbolic.primitives as p

from argred.backends.base import Backend
from argred.errors import ArgumentError
from argred.inputs.description import DEVICE, Inputs
from argred.inputs.host import Box
from argred.inputs.stores import HostArray
from argred.inputs.views import View
from argred.operations.arg import BestOfRows
from argred.operations.kernels import numbered
from argred.operations.reduce import Reduce
from argred.orders import key_count
from argred.runtime.chunking import Arrays, Host
from argred.runtime.execution import run_on_device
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
class _Apart:
    """The job for two operations that differ only in their direction. The results of the first come first."""

    least: BestOfRows
    greatest: BestOfRows

    @property
    def results(self) -> Sequence[ArraySpec]:
        return [*self.least.results, *self.greatest.results]

    def plan(self, planner: Planner, inputs: list[View], results: list[View]) -> None:
        lows, highs = results[: len(results) // 2], results[len(results) // 2 :]
        trial = Planner(planner.machine, planner.n_arrays)
        self.least.plan(trial, inputs, lows)
        (call, *others), spec = trial.calls, self.least.spec
        is_too_wide = planner.machine.kind == "gpu" and key_count(spec.ranking) > _MOST_KEYS
        has_two_keys = spec.has_times and not spec.order and not spec.skips_nan  # NaT has to win at both ends
        # A CPU takes all of a narrow matrix in steps.
        if is_too_wide or has_two_keys or others or not isinstance(call.recipe, Reduce):
            self.least.plan(planner, inputs, lows)
            self.greatest.plan(planner, inputs, highs)
            return
        recipe, arrays = ReduceBothEnds(call.recipe), dict(call.arrays)
        for k, (name, twin) in enumerate(recipe.twins):
            view = arrays[twin] = arrays[name]
            if k < len(lows):
                arrays[twin] = view._replace(buffer=highs[k].buffer, start=view.start + highs[k].start - lows[k].start)
        planner.call(recipe, call.scalars, arrays)


@dataclass(frozen=True)
class Extremes(BestOfRows):
    """``argminmax``. On the host, each result has a first axis with the least and the greatest."""

    count = 2

    @classmethod
    def of(
        cls, inputs: Inputs, axis: Any, keepdims: Any, return_value: Any, ties: str, order: Any, **gaps: Any
    ) -> Self:
        self = cls.over("argminmax", "argmin", inputs, axis, ties, order, bool(return_value), bool(keepdims), **gaps)
        if inputs.kind is not DEVICE and not self.length and not self.allow_empty:
            raise ArgumentError(f"attempt to get argminmax of an empty sequence: the shape is {self.shape}.")
        return self

    @cached_property
    def ends(self) -> tuple[BestOfRows, BestOfRows]:
        """The operations for the least and for the greatest."""
        described = self.name, self.spec, self.shape, self.axes, self.wants_values, self.keepdims
        least = BestOfRows(*described, allow_empty=self.allow_empty)
        return least, replace(least, spec=self.spec._replace(function=self.spec.function.replace("min", "max")))

    @property
    def result_axis(self) -> int:
        return 0

    def by_result_axis(self, items: Sequence[Any], row: Any) -> tuple[Any, ...]:
        return (row, *self.ends[0].by_result_axis(items, 1))

    def plan(self, planner: Planner, inputs: list[View], results: list[View]) -> None:
        halves = [view.part(0, end, 1) for end in (0, 1) for view in results]
        _Apart(*self.ends).plan(planner, inputs, halves)

    def run(self, backend: Backend, arrays: list[Any], given: Sequence[Any] = ()) -> list[Any]:
        """The results for the least, and then those for the greatest. Only those *given* have both in one array."""
        if given or isinstance(arrays[0], HostArray):
            return super().run(backend, arrays, given)
        return run_on_device(backend, _Apart(*self.ends), arrays)

    def delivered(self, results: Arrays) -> list[Any]:
        self.check_found(results[0])
        return [x[end] for end in (0, 1) for x in results]

    def is_settled(self, partial: Arrays, box: Box) -> bool:
        return False

    def merge(self, host: Host, partials: Sequence[Arrays]) -> Arrays:
        merged = (end.merge(host, [[x[k : k + 1] for x in one] for one in partials]) for k, end in enumerate(self.ends))
        return [np.concatenate(pair) for pair in zip(*merged, strict=True)]

    @classmethod
    def example(cls, name: str, inputs: Inputs, axis: int | None, k: int) -> Self:
        return cls.of(inputs, axis, False, False, "first", None)

    @property
    def is_strided(self) -> bool:
        return self.ends[0].is_strided

    def planted(self, rng: np.random.Generator) -> tuple[Arrays, np.ndarray]:
        """All other elements are equal, so the first of them is the greatest."""
        least = self.ends[0]
        data, places = least.with_winners(rng, 1)
        return [data], np.stack([places, (places == 0) * min(self.length - 1, 1)])
