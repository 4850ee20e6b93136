"""What the operations' kernels share. They are all written as a user would write them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import loopy as lp
import numpy as np
import pymbolic.primitives as p
from pymbolic import evaluate

from argred.backends.locks import building
from argred.compat.names import parse
from argred.compat.targets import with_extended_target
from argred.dtypes import check_value_dtype, element_type
from argred.errors import DtypeError
from argred.inputs.description import Mask
from argred.inputs.views import Dimension, View, merge_dimensions
from argred.ir.expressions import Expr, cast
from argred.ordering import EARLIEST, NAT, Comparator
from argred.orders import Order, for_times, key_count
from argred.passes.creation import make_kernel
from argred.runtime.plans import Planner
from argred.schedules.family.base import typed_problem


def numbered(name: str, count: int) -> list[str]:
    """The names of so many arguments of one kind: ``a``, ``a1``, ``a2`` and so on."""
    return [f"{name}{k or ''}" for k in range(count)]


def strided_arguments(name: str, dtype: np.dtype, shape: str, *, unit: bool = False, **options: Any) -> list[Any]:
    """An array of any offset and strides, and the scalars that give those. With *unit* the last stride is 1."""
    strides = [f"{name}_stride{k}" for k in range(shape.count(",") + 1 - unit)]
    layout = {"strides": (*map(p.Variable, strides), *[1] * unit), "offset": p.Variable(f"{name}_start")}
    scalars = (lp.ValueArg(scalar, np.int64) for scalar in (*strides, f"{name}_start"))
    return [lp.GlobalArg(name, element_type(dtype).storage, shape=shape, **layout, **options), *scalars]


def as_key(element: Expr, dtype: np.dtype) -> Expr:
    """An *element* of this dtype, in a type that can stand beside others in an expression."""
    record = element_type(dtype)
    return element if record.key == record.storage else cast(element, record.key)


def plain_kernel(name: str, target: Any, *args: Any) -> lp.TranslationUnit:
    """A kernel without a reduction, which can still read and write every dtype of argred's."""
    return with_extended_target(make_kernel(*args, name=name, target=target, index_dtype=np.int64))


class ReductionSpec(NamedTuple):
    """What a kernel reduces: operands of these *dtypes* under these *masks*, and how their elements compete."""

    function: str  # one of the four arg functions
    ties: str
    dtypes: tuple[np.dtype, ...]  # in native byte order. Without an order there is one
    order: Order | None = None
    masks: tuple[Mask, ...] = ()

    @property
    def input_dtypes(self) -> tuple[np.dtype, ...]:
        return (*self.dtypes, *(mask.dtype for mask in self.masks))

    @property
    def comparator(self) -> Comparator:
        return Comparator.named(self.function, self.ties)

    @property
    def has_times(self) -> bool:
        return any(element_type(dtype).is_time for dtype in self.dtypes)

    @property
    def ranking(self) -> Order | None:
        """The order as a kernel has it."""
        return for_times(self.order, self.dtypes) if self.order and self.has_times else self.order

    def without_unit(self) -> ReductionSpec:
        """What a recipe needs, so that dates and durations of all units share their kernels."""
        return self._replace(dtypes=(np.dtype("M8"),)) if self.has_times and not self.order else self

    @property
    def skips_nan(self) -> bool:
        """Can an element be no candidate for its value?"""
        may_be_nan = bool(self.order) or self.has_times or element_type(self.dtypes[0]).has_nan
        return self.comparator.skip_nan and may_be_nan

    @property
    def left_out(self) -> str:
        """What the elements are that are no candidates, in words."""
        return " or ".join(["masked"] * bool(self.masks) + ["NaT" if self.has_times else "NaN"] * self.skips_nan)

    def filler(self, dtype: np.dtype) -> Any:
        """The value of an operand where there is no candidate, as a constant of a kernel."""
        if element_type(dtype).is_time:
            return NAT
        return np.False_ if self.order else self.comparator.worst(dtype)

    def blank(self, dtype: np.dtype) -> Any:
        """The same as a scalar on the host."""
        return dtype.type("NaT") if element_type(dtype).is_time else evaluate(self.filler(dtype))

    def named(self, inputs: Sequence[View]) -> dict[str, View]:
        """The operands and the masks, under the names and with the dtypes that the kernels take them with."""
        count = len(self.dtypes)
        masks = (view._replace(dtype=mask.dtype) for view, mask in zip(inputs[count:], self.masks, strict=True))
        return dict(zip(numbered("a", len(inputs)), (*inputs[:count], *masks), strict=True))

    def operand(self, elements: Sequence[str], *, masks_nat: bool = True) -> str:
        """The text of a reduction's operand, given that of an element of each input.

        Unless it *masks_nat*, a NaT that is to be skipped wins where nothing else is, and :meth:`is_nat` tells that.
        """
        count = len(self.dtypes)
        text = f"by(order({', '.join(elements[:count])}))" if self.order else elements[0]
        if self.has_times and not self.order:
            key = f"time_key({text})"
            text = f"where({text} >= earliest, {key})" if self.skips_nan and masks_nat else key
        for mask, element in zip(self.masks, elements[count:], strict=True):
            text = f"where({element} {'==' if mask.hides else '!='} 0, {text})"
        return text

    def is_nat(self, key: str) -> str:
        """The text of the condition that this *key* is that of NaT."""
        return f"time_of({key}) < earliest"

    def value(self, key: str, index: str) -> str:
        """Without an order, the text of the element that won with this *key*. *index* is negative if none did."""
        return f"earliest - 1 if {index} < 0 else time_of({key})" if self.has_times else key

    def key_targets(self) -> str:
        """The text that declares temporaries for the keys of a reduction's result."""
        return ", ".join(f"<> {name}" for name in numbered("best", key_count(self.ranking)))

    def kernel(self, prefix: str, target: Any, domains: list[str], text: str, args: list[Any]) -> lp.TranslationUnit:
        """The kernel of a *text* that is made with the methods above."""
        # PoCL makes a file's name of the kernel's, and aborts the process if that is too long.
        name = "_".join([prefix + self.function, *(dtype.name.partition("[")[0] for dtype in self.dtypes[:8])])
        order, rules = self.ranking, self._rules_for_times() if self.has_times and not self.order else []
        t_unit = make_kernel(
            domains, [*rules, text], args, name=name, target=target,
            index_dtype=np.int64, ties=self.ties, outline=False, orders={"order": order} if order else None,
        )  # fmt: skip
        return lp.expand_subst(t_unit) if rules else t_unit

    def _rules_for_times(self) -> list[lp.SubstitutionRule]:
        """loopy's text cannot spell their casts and typed constants."""
        return [
            lp.SubstitutionRule("earliest", (), EARLIEST),
            lp.SubstitutionRule("time_key", ("x",), self.comparator.time_key(p.Variable("x"))),
            lp.SubstitutionRule("time_of", ("x",), self.comparator.time_of(p.Variable("x"))),
        ]


def checked_spec(
    caller: str, function: str, ties: str, dtypes: Sequence[np.dtype], order: Order | None, masks: tuple[Mask, ...]
) -> ReductionSpec:
    """Raise unless *order* can rank operands of these dtypes."""
    for dtype in dtypes:
        if not element_type(dtype).is_time and (order is None or dtype.name not in ("complex64", "complex128")):
            check_value_dtype(dtype, caller)
    spec = ReductionSpec(function, ties, tuple(dtype.newbyteorder("=") for dtype in dtypes), order, masks)
    try:
        key_dtypes(spec)
    except (lp.LoopyError, TypeError, NotImplementedError) as error:
        names = ", ".join(dtype.name for dtype in dtypes)
        raise DtypeError(f"{caller}: {order} cannot rank elements of dtype {names} ({error})") from error
    return spec


@lru_cache(maxsize=1024)
def key_dtypes(spec: ReductionSpec) -> tuple[np.dtype, ...]:
    """The types in which kernels hold the keys."""
    if spec.order is None:
        return (element_type(spec.dtypes[0]).key,)
    with building:
        rows = RowReduction(spec, 1, (True,) * len(spec.input_dtypes))
        return typed_problem(rows, lp.PyOpenCLTarget())[1].dtypes.keys


@dataclass(frozen=True)
class RowReduction:
    """The plain reduction of rows with *n_axes* axes, from which the kernels of top-k, scans and segments start."""

    spec: ReductionSpec
    n_axes: int
    unit: tuple[bool, ...]  # for each input, whether neighbours in a row are neighbours in memory
    is_abreast: bool = False  # in all inputs, the last of the rows' axes has the stride 1

    @property
    def value_dtype(self) -> np.dtype | None:
        return None if self.spec.order else self.spec.dtypes[0]

    def report(self, key: Any) -> Any:
        return self.spec.comparator.time_of(key) if self.spec.has_times else key

    def make(self, target: Any) -> lp.TranslationUnit:
        spec, names = self.spec, numbered("a", len(self.unit))
        domains, shape, here = _row_loops(self.n_axes)
        arrays = zip(names, spec.input_dtypes, self.unit, strict=True)
        args = [arg for name, dtype, unit in arrays for arg in strided_arguments(name, dtype, shape, unit=unit)]
        if self.is_abreast:
            args = [_with_unit_stride(arg, self.n_axes - 1) if arg.name in names else arg for arg in args]
        reduction = f"{spec.function}(j, {spec.operand([f'{name}[{here}]' for name in names])}, j)"
        text = f"for {here.removesuffix(', j')}\n {spec.key_targets()}, <> at = {reduction}\n end"
        return spec.kernel("", target, domains, text, [*args, lp.ValueArg(shape, np.int64)])


def _with_unit_stride(array: Any, axis: int) -> Any:
    return array.copy(dim_tags=[tag.copy(stride=1) if k == axis else tag for k, tag in enumerate(array.dim_tags)])


@lru_cache(maxsize=1024)
def fits_lanes(rows: RowReduction) -> bool:
    """Can a vector hold the elements of this reduction? Those of an order can be too many or too complex."""
    if rows.spec.order is None:
        return True
    with building:
        return typed_problem(rows, lp.PyOpenCLTarget())[1].by_position is not None


@dataclass(frozen=True)
class Take:
    """Picks from each row of an array the elements at some indices. An index of -1 gives *filler*."""

    dtype: np.dtype
    n_axes: int  # that count the rows
    filler: Any = np.False_  # which is 0 in every dtype

    results = ()

    def plan(self, planner: Planner, inputs: list[View], results: list[View]) -> None:
        (array, index), (*rows, length) = inputs, inputs[1].shape
        sizes = {**{f"n{k}": n for k, n in enumerate(rows)}, "length": length, "source_length": array.shape[-1]}
        planner.call(self, sizes, {"a": array, "index": index, "value": results[0]})

    def make(self, target: Any) -> lp.TranslationUnit:
        domains, shape, here = _row_loops(self.n_axes)
        args = [
            *strided_arguments("a", self.dtype, shape.replace("length", "source_length")),
            *strided_arguments("index", np.dtype(np.intp), shape),
            *strided_arguments("value", self.dtype, shape, is_input=False),
            lp.ValueArg(f"{shape}, source_length", np.int64),
        ]
        element = as_key(parse(f"a[{here.removesuffix('j')}index[{here}]]"), self.dtype)
        value = p.If(parse(f"index[{here}] < 0"), self.filler, element)
        return plain_kernel("take", target, domains, [lp.Assignment(parse(f"value[{here}]"), value)], args)


@dataclass(frozen=True)
class _Copy:
    """Copies an array into another, whose last stride is 1."""

    dtype: np.dtype
    n_axes: int  # besides the last

    def make(self, target: Any) -> lp.TranslationUnit:
        domains, shape, here = _row_loops(self.n_axes)
        args = [
            *strided_arguments("a", self.dtype, shape),
            *strided_arguments("copy", self.dtype, shape, unit=True, is_input=False),
            lp.ValueArg(shape, np.int64),
        ]
        return plain_kernel("copy_bits", target, domains, f"copy[{here}] = a[{here}]", args)


def plan_copy(planner: Planner, source: View, copy: View) -> None:
    """Fill *copy*, which is dense in some order of its axes, with the bits of *source*."""
    dimensions = map(Dimension, source.shape, zip(source.strides, copy.strides, strict=True))
    lengths, strides = zip(*merge_dimensions(sorted(dimensions, key=lambda d: -d.strides[1])), strict=True)
    dtype = np.dtype(f"u{source.dtype.itemsize}") if source.dtype.kind != "c" else source.dtype
    views = {
        name: view._replace(dtype=dtype, shape=lengths, strides=steps)
        for name, view, steps in zip(("a", "copy"), (source, copy), zip(*strides, strict=True), strict=True)
    }
    sizes = {**{f"n{k}": n for k, n in enumerate(lengths[:-1])}, "length": lengths[-1]}
    planner.call(_Copy(dtype, len(lengths) - 1), sizes, views)


def _row_loops(n_axes: int) -> tuple[list[str], str, str]:
    """The domains, the shape and the subscript for rows with so many axes."""
    loops = [*((f"i{k}", f"n{k}") for k in range(n_axes)), ("j", "length")]
    inames, sizes = zip(*loops, strict=True)
    return [f"{{[{i}]: 0 <= {i} < {n}}}" for i, n in loops], ", ".join(sizes), ", ".join(inames)
