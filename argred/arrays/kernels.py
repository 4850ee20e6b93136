"""The kernels behind the array functions. They are written as a user would write them."""

from __future__ import annotations

from typing import Any, NamedTuple

import loopy as lp
import numpy as np
import pymbolic.primitives as p

from argred.arrays.layout import Form
from argred.creation import make_kernel


class Mask(NamedTuple):
    dtype: np.dtype
    hides: bool  # true marks what is no candidate, as in numpy.ma


class Reduce(NamedTuple):
    """Reduces a view of the given form. It stores the values too if ``wants_value`` is set."""

    function: str
    ties: str
    dtype: np.dtype
    masks: tuple[Mask, ...]
    index_dtype: np.dtype
    form: Form

    def make(self, target: Any) -> lp.TranslationUnit:
        form = self.form
        rows, every = range(form.rows), range(form.rows + form.reduced)
        reduced, by_distance = every[form.rows :], sorted(every, key=lambda k: k == form.nearest)

        def array(name: str, dtype: np.dtype, dimensions: Any, *, unit: bool = False, **options: Any) -> lp.ArrayArg:
            strides = tuple(1 if unit and k == form.nearest else p.Variable(f"{name}_stride{k}") for k in dimensions)
            shape = tuple(p.Variable(f"n{k}") for k in dimensions)
            return lp.GlobalArg(
                name, dtype, shape=shape, strides=strides, offset=p.Variable(f"{name}_start"), **options
            )

        here, row = (",".join(f"i{k}" for k in dimensions) for dimensions in (by_distance, rows))
        arrays = [array("a", self.dtype, by_distance, unit=form.unit[0])]
        operand = f"a[{here}]"
        for k, mask in enumerate(self.masks):
            arrays.append(array(f"mask{k}", mask.dtype, by_distance, unit=form.unit[k + 1]))
            operand = f"where(mask{k}[{here}] {'==' if mask.hides else '!='} 0, {operand})"
        arrays += [
            array("index", self.index_dtype, rows, is_input=False),
            array("value", self.dtype, rows, is_input=False),
        ]
        indices = ", ".join(f"n{k} - 1 - i{k}" if form.backwards and k == form.nearest else f"i{k}" for k in reduced)
        inames, targets = (", ".join(f"{prefix}{k}" for k in reduced) for prefix in ("i", "<> at"))
        count = " + ".join(f"at{k}*count_stride{k}" for k in reduced)
        text = f"""
            for {row}
                <> best, {targets} = reduce({self.function}, [{inames}], {operand}, {indices})
                index[{row}] = -1 if at{reduced[0]} < 0 else first + {count}
                value[{row}] = best {{if=wants_value}}
            end
        """
        scalars = [f"n{k}" for k in every] + [f"count_stride{k}" for k in reduced] + ["first", "wants_value"]
        for arg in arrays:
            scalars += [
                v.name for v in (*(tag.stride for tag in arg.dim_tags), arg.offset) if isinstance(v, p.Variable)
            ]
        return make_kernel(
            [f"{{[i{k}]: 0 <= i{k} < n{k}}}" for k in every],
            text,
            [*arrays, *(lp.ValueArg(name, np.int64) for name in scalars)],
            name=f"{self.function}_{self.dtype.name}",
            target=target, index_dtype=np.int64, ties=self.ties, outline=False,
        )  # fmt: skip


class Merge(NamedTuple):
    """Combines two results for the same rows into the first. An index of -1 is no candidate."""

    function: str
    ties: str
    dtype: np.dtype

    def make(self, target: Any) -> lp.TranslationUnit:
        return make_kernel(
            ["{[i]: 0 <= i < n}", "{[k]: 0 <= k < 2}"],
            f"""
            <> best, <> at = {self.function}(k, where(index[k, i] >= 0, value[k, i]), index[k, i])  {{id=read, dep=*}}
            value[0, i] = best  {{dep=read}}
            index[0, i] = at  {{dep=read}}
            """,
            [lp.GlobalArg("value", self.dtype, shape="2,n"), lp.GlobalArg("index", np.int64, shape="2,n"), ...],
            name=f"merge_{self.function}_{self.dtype.name}",
            target=target, index_dtype=np.int64, ties=self.ties, outline=False,
        )  # fmt: skip
