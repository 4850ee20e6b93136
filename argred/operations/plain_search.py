"""The search for the nearest centres as a user would write it: an ``argmin`` over a ``sum``, with no filter."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import loopy as lp
import numpy as np

from argred.compat.names import parse
from argred.dtypes import element_type
from argred.inputs.views import View
from argred.ir.expressions import Expr, cast, substitute
from argred.keys.calls import ExpressionFunction
from argred.keys.parser import placeholder
from argred.operations.base import INDEX
from argred.operations.centers import Shuffle
from argred.operations.kernels import ReductionSpec, strided_arguments
from argred.operations.rows import RowBatch
from argred.operations.searches import Query
from argred.operations.topk import plan_best_k
from argred.passes.creation import make_kernel
from argred.runtime.plans import Planner
from argred.schedules.blocking import block_size
from argred.schedules.neighbours.forms import Exact
from argred.schedules.pairs import MANY_ROWS
from argred.schedules.problem import Blocked

#: The function, the operand in terms of x(k) and c(k), and the value that is reported.
METRICS = {
    "sqeuclidean": ("argmin", "sum(k, (x(k) - c(k))**2)", "best"),
    "euclidean": ("argmin", "sum(k, (x(k) - c(k))**2)", "sqrt(best)"),
    "manhattan": ("argmin", "sum(k, abs(x(k) - c(k)))", "best"),
    "cosine": (
        "argmin",
        "in_range(1 - sum(k, x(k)*c(k)) / (sqrt(sum(k1, x(k1)**2)) * sqrt(sum(k2, c(k2)**2))))",
        "best",
    ),
    "dot": ("argmax", "sum(k, x(k)*c(k))", "best"),
}
FIXED_DIMENSIONS = 16  # up to here a kernel is compiled for each number, and keeps its points in registers


class _InRange(ExpressionFunction):
    """Clamps a cosine as the exact form does, ahead of the ranking. A call spares a second copy of the sums."""

    def with_types(self, arg_id_to_dtype: Any, clbl_inf_ctx: Any) -> Any:
        if (dtype := arg_id_to_dtype.get(0)) is None:
            return self, clbl_inf_ctx
        body = Exact("cosine", dtype.numpy_dtype).in_range(placeholder(0))
        return self._typed([dtype], dtype.numpy_dtype, body=body), clbl_inf_ctx


@dataclass(frozen=True)
class _Plain:
    """The kernel for the nearest centre, from which those for several start."""

    metric: str
    function: str
    ties: str
    points_dtype: np.dtype
    unit: bool  # are the coordinates of a point neighbours in memory?
    few_points: bool
    centers_dtype: np.dtype
    dtype: np.dtype  # of the arithmetic
    value_dtype: np.dtype | None
    dimensions: int | None
    block: int

    def make(self, target: Any) -> lp.TranslationUnit:
        _, operand, value = METRICS[self.metric]
        d, block = self.dimensions or "d", self.block
        shape = f"(m + {block - 1}) // {block}, {d}, {block}"
        centers = lp.GlobalArg("centers", self.centers_dtype, shape=shape, tags=frozenset([Blocked()]))
        points = strided_arguments("points", self.points_dtype, f"n, {d}", unit=self.unit)
        outputs = strided_arguments("index", INDEX, "n", unit=True, is_input=False)
        instructions = [
            self._rule("x", "points[i, q]", self.points_dtype),
            self._rule("c", f"centers[j // {block}, q, j % {block}]", self.centers_dtype),
            f"<> best, index[i] = {self.function}(j, {operand}, j)",
        ]
        if self.value_dtype is not None:
            outputs += strided_arguments("value", self.value_dtype, "n", unit=True, is_input=False)
            instructions.append(f"value[i] = {value}")
        terms = [f"{{[{k}]: 0 <= {k} < {d}}}" for k in ("k", "k1", "k2") if f"({k})" in operand]
        knl = make_kernel(
            ["{[i]: 0 <= i < n}", "{[j]: 0 <= j < m}", *terms],
            instructions,
            [*points, centers, *outputs, lp.ValueArg("n,m,d", np.int64)],
            assumptions=f"n < {MANY_ROWS}" if self.few_points else "",
            name=f"nearest_{self.metric}", target=target, index_dtype=np.int64, ties=self.ties, outline=False,
        )  # fmt: skip
        if self.metric == "cosine":
            knl = lp.register_callable(knl, "in_range", _InRange("in_range"))
        return lp.expand_subst(knl)

    def _rule(self, name: str, element: str, dtype: np.dtype) -> lp.SubstitutionRule:
        return lp.SubstitutionRule(
            name, ("q",), parse(element) if dtype == self.dtype else cast(parse(element), self.dtype)
        )

    def report(self, key: Expr) -> Expr:
        return substitute(parse(METRICS[self.metric][2]), {"best": key})


def plan_plain(
    planner: Planner, query: Query, spec: ReductionSpec, inputs: list[View], results: list[View], *, is_few: bool
) -> None:
    """Fill the indices and perhaps the values. They have a second axis unless the best one alone is wanted."""
    (points, centers), m, d, wants_one = inputs, query.m, inputs[0].shape[1], len(results[0].shape) == 1
    if len(centers.shape) == 2:
        shuffle = Shuffle((m,), d, centers.dtype, block_size(planner.machine))
        matrix, centers = centers, planner.scratch(*shuffle.results[0], "the centres")
        shuffle.plan(planner, [matrix], [centers])
    fixed = d if d <= FIXED_DIMENSIONS else None
    reported = results[1].dtype if results[1:] else None if wants_one else spec.dtypes[0]
    search = _Plain(
        query.metric, spec.function, spec.ties, element_type(points.dtype).storage, d == 1 or points.strides[1] == 1,
        wants_one and is_few and not fixed and planner.machine.kind == "gpu", element_type(centers.dtype).storage,
        query.key_dtype, reported, fixed, centers.shape[2],
    )  # fmt: skip
    rows = RowBatch(search, (query.key_dtype,), ("n",), m, {"points": points}, {"centers": centers}, {"m": m, "d": d})
    if wants_one:
        rows.call(planner, search, {}, dict(zip(("index", "value"), results, strict=False)))
    else:
        plan_best_k(planner, rows, *results)
