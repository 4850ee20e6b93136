"""The kernels behind the array functions. They are written as a user would write them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import loopy as lp
import numpy as np
import pymbolic.primitives as p

from argred.arrays.layout import Form, numbered
from argred.compat.names import parse
from argred.compat.targets import with_extended_target
from argred.orders import Order, key_count
from argred.passes.creation import make_kernel


def strided_arguments(name: str, dtype: np.dtype, shape: str, *, unit: bool = False, **options: Any) -> list[Any]:
    """An array of any offset and strides, and the scalars that give those. With *unit* the last stride is 1."""
    strides = [f"{name}_stride{k}" for k in range(shape.count(",") + 1 - unit)]
    layout = {"strides": (*map(p.Variable, strides), *[1] * unit), "offset": p.Variable(f"{name}_start")}
    scalars = (lp.ValueArg(scalar, np.int64) for scalar in (*strides, f"{name}_start"))
    return [lp.GlobalArg(name, dtype, shape=shape, **layout, **options), *scalars]


class ReductionSpec(NamedTuple):
    """How the elements of some arrays compete. Without an *order* there is one array."""

    function: str
    ties: str
    dtypes: tuple[np.dtype, ...]  # in native byte order
    order: Order | None = None

    @property
    def skips_nan(self) -> bool:
        return self.function.startswith("nan") and (self.order is not None or self.dtypes[0].kind == "f")

    def operand(self, elements: Sequence[str]) -> str:
        return f"by(order({', '.join(elements)}))" if self.order else elements[0]

    def keys(self) -> str:
        """Targets for the keys of a reduction's result."""
        return ", ".join(f"<> {name}" for name in numbered("best", key_count(self.order)))

    def kernel(self, prefix: str, target: Any, *args: Any) -> lp.TranslationUnit:
        # PoCL makes a file's name of the kernel's, and aborts the process if that is too long.
        name = "_".join([prefix + self.function, *(dtype.name for dtype in self.dtypes[:8])])
        return make_kernel(
            *args, name=name, target=target,
            index_dtype=np.int64, ties=self.ties, outline=False, orders={"order": self.order} if self.order else None,
        )  # fmt: skip


class Mask(NamedTuple):
    dtype: np.dtype
    hides: bool  # true marks what is no candidate, as in numpy.ma


def _masked(operand: str, masks: Sequence[Mask], elements: Sequence[str]) -> str:
    for mask, element in zip(masks, elements, strict=True):
        operand = f"where({element} {'==' if mask.hides else '!='} 0, {operand})"
    return operand


class Reduce(NamedTuple):
    """Reduces views of the given form. It stores the winning elements too if ``wants_value`` is set."""

    ranking: ReductionSpec
    masks: tuple[Mask, ...]
    index_dtype: np.dtype
    form: Form

    def make(self, target: Any) -> lp.TranslationUnit:
        form, ranking = self.form, self.ranking
        rows, every = range(form.rows), range(form.rows + form.reduced)
        reduced, by_distance = every[form.rows :], sorted(every, key=lambda k: k == form.nearest)

        def array(name: str, like: str, dtype: np.dtype, dimensions: Any, *, unit: bool = False, **options: Any) -> Any:
            strides = tuple(1 if unit and k == form.nearest else p.Variable(f"{like}_stride{k}") for k in dimensions)
            shape = tuple(p.Variable(f"n{k}") for k in dimensions)
            return lp.GlobalArg(
                name, dtype, shape=shape, strides=strides, offset=p.Variable(f"{like}_start"), **options
            )

        def turned(k: int, index: str) -> str:
            return f"n{k} - 1 - {index}" if form.backwards and k == form.nearest else index

        here, row = (",".join(f"i{k}" for k in dimensions) for dimensions in (by_distance, rows))
        inputs, values = numbered("a", len(form.unit)), numbered("value", len(ranking.dtypes))
        dtypes = (*ranking.dtypes, *(mask.dtype for mask in self.masks))
        arrays = [array(a, a, t, by_distance, unit=unit) for a, t, unit in zip(inputs, dtypes, form.unit, strict=True)]
        arrays.append(array("index", "index", self.index_dtype, rows, is_input=False))
        arrays += [array(v, "value", t, rows, is_input=False) for v, t in zip(values, ranking.dtypes, strict=True)]
        operand = ranking.operand([f"{name}[{here}]" for name in inputs[: len(values)]])
        operand = _masked(operand, self.masks, [f"{name}[{here}]" for name in inputs[len(values) :]])
        indices = ", ".join(turned(k, f"i{k}") for k in reduced)
        inames, targets = (", ".join(f"{prefix}{k}" for k in reduced) for prefix in ("i", "<> at"))
        count, is_empty = " + ".join(f"at{k}*count_stride{k}" for k in reduced), f"at{reduced[0]} < 0"
        winner = ",".join(turned(k, f"at{k}") if k in reduced else f"i{k}" for k in by_distance)
        elements = [f"False if {is_empty} else {name}[{winner}]" if ranking.order else "best" for name in inputs]
        text = [
            f"for {row}",
            f"{ranking.keys()}, {targets} = reduce({ranking.function}, [{inames}], {operand}, {indices})",
            f"index[{row}] = -1 if {is_empty} else first + {count}",
            *(f"{name}[{row}] = {e} {{if=wants_value}}" for name, e in zip(values, elements, strict=False)),
            "end",
        ]
        scalars = [f"n{k}" for k in every] + [f"count_stride{k}" for k in reduced] + ["first", "wants_value"]
        for arg in arrays:
            scalars += [
                v.name for v in (*(tag.stride for tag in arg.dim_tags), arg.offset) if isinstance(v, p.Variable)
            ]
        args = [*arrays, *(lp.ValueArg(name, np.int64) for name in dict.fromkeys(scalars))]
        return ranking.kernel("", target, [f"{{[i{k}]: 0 <= i{k} < n{k}}}" for k in every], "\n".join(text), args)


class Merge(NamedTuple):
    """Combines ``count`` results for the same rows into the first. An index of -1 is no candidate."""

    ranking: ReductionSpec

    def make(self, target: Any) -> lp.TranslationUnit:
        ranking, values = self.ranking, numbered("value", len(self.ranking.dtypes))
        operand = f"where(index[k, i] >= 0, {ranking.operand([f'{name}[k, i]' for name in values])})"
        reduction = f"reduce({ranking.function}, k, {operand}, index[k, i], k)"
        text = [
            f"{ranking.keys()}, <> at, <> source = {reduction}  {{id=read, dep=*}}",
            *(f"{name}[0, i] = {name}[source, i]  {{dep=*read, if=source > 0}}" for name in ("index", *values)),
        ]
        args = [
            lp.GlobalArg(n, t, shape="count, n")
            for n, t in zip(("index", *values), (np.int64, *ranking.dtypes), strict=True)
        ]
        return ranking.kernel(
            "merge_", target, ["{[i]: 0 <= i < n}", "{[k]: 0 <= k < count}"], "\n".join(text), [*args, ...]
        )


class Rows(NamedTuple):
    """The plain reduction of rows with *n_axes* axes, from which the family's kernels start."""

    ranking: ReductionSpec
    n_axes: int
    unit: tuple[bool, ...]  # for each operand and then each mask, whether neighbours in a row are neighbours in memory
    masks: tuple[Mask, ...] = ()

    @property
    def value_dtype(self) -> np.dtype | None:
        return None if self.ranking.order else self.ranking.dtypes[0]

    def report(self, key: Any) -> Any:
        return key

    def make(self, target: Any) -> lp.TranslationUnit:
        ranking, names = self.ranking, numbered("a", len(self.unit))
        domains, shape, here = _box(self.n_axes)
        arrays = zip(names, (*ranking.dtypes, *(mask.dtype for mask in self.masks)), self.unit, strict=True)
        args = [arg for name, dtype, unit in arrays for arg in strided_arguments(name, dtype, shape, unit=unit)]
        elements, count = [f"{name}[{here}]" for name in names], len(ranking.dtypes)
        operand = _masked(ranking.operand(elements[:count]), self.masks, elements[count:])
        text = f"for {here.removesuffix(', j')}\n {ranking.keys()}, <> at = {ranking.function}(j, {operand}, j)\n end"
        return ranking.kernel("", target, domains, text, [*args, lp.ValueArg(shape, np.int64)])


class Take(NamedTuple):
    """Picks the elements that ``index`` names in each row of ``a``. An index of -1 gives *filler*."""

    dtype: np.dtype
    n_axes: int
    filler: Any

    def make(self, target: Any) -> lp.TranslationUnit:
        domains, shape, here = _box(self.n_axes)
        rows = here.removesuffix("j")
        args = [
            *strided_arguments("a", self.dtype, shape.replace("length", "source_length")),
            *strided_arguments("index", np.dtype(np.intp), shape),
            *strided_arguments("value", self.dtype, shape, is_input=False),
            lp.ValueArg(f"{shape}, source_length", np.int64),
        ]
        value = p.If(parse(f"index[{here}] < 0"), self.filler, parse(f"a[{rows}index[{here}]]"))
        instruction = lp.Assignment(parse(f"value[{here}]"), value)
        knl = make_kernel(domains, [instruction], args, name="take", target=target, index_dtype=np.int64)
        return with_extended_target(knl)


def _box(n_axes: int) -> tuple[list[str], str, str]:
    """The domains, the shape and the subscript for rows with so many axes."""
    loops = [*((f"i{k}", f"n{k}") for k in range(n_axes)), ("j", "length")]
    inames, sizes = zip(*loops, strict=True)
    return [f"{{[{i}]: 0 <= {i} < {n}}}" for i, n in loops], ", ".join(sizes), ", ".join(inames)
