"""Describe loops by expressions: where each one starts, and how long it runs."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from functools import reduce

import pymbolic.primitives as p
from loopy import LoopKernel
from pymbolic import flatten

from argred.compat import domains
from argred.ir.expressions import Expr, all_of, dependencies, maximum, minimum


@dataclass(frozen=True)
class Range:
    """The consecutive values that an iname takes."""

    iname: str
    start: Expr
    length: Expr


@dataclass(frozen=True)
class Box:
    """A rectangular cover of a domain. No length is negative, and *contains* tells the domain from the rest."""

    ranges: tuple[Range, ...]
    contains: Expr


def bounding_box(kernel: LoopKernel, inames: Collection[str], outer: Collection[str] = ()) -> Box | None:
    """Return the box around the loops *inames* inside *outer*, or *None* if they are unbounded."""
    domain = domains.intersect(domains.inner_domains(kernel, inames, outer))
    if domains.is_empty(domain):
        return Box(tuple(Range(name, 0, 0) for name in domains.inames_of(domain)), True)
    ranges, shadows = [], {name: domains.shadow(domain, name) for name in domains.inames_of(domain)}
    for name, shadow in shadows.items():
        starts, stops, conditions = domains.bounds_of(shadow)
        if not starts or not stops:
            return None
        start = reduce(maximum, starts)
        length = maximum(flatten((stop := reduce(minimum, stops)) - start), 0)
        if any(_is_unsigned(kernel, name) for name in dependencies((start, stop))):  # the difference could wrap around
            length = p.If(p.Comparison(start, "<", stop), flatten(stop - start), 0)
        ranges.append(Range(name, start, p.If(all_of(*conditions), length, 0) if conditions else length))
    return Box(tuple(ranges), all_of(*domains.conditions_within(domain, shadows.values())))


def _is_unsigned(kernel: LoopKernel, name: str) -> bool:
    dtype = getattr(kernel.arg_dict.get(name) or kernel.temporary_variables.get(name), "dtype", None)
    return hasattr(dtype, "numpy_dtype") and dtype.numpy_dtype.kind == "u"  # type: ignore[union-attr]


def plain_range(kernel: LoopKernel, iname: str, outer: Collection[str] = ()) -> Range | None:
    """Return the range of a loop inside *outer*, if it has no gaps. Its length may be negative where it is empty."""
    span = domains.start_and_length(domains.intersect(domains.inner_domains(kernel, [iname], outer)))
    return Range(iname, *span) if span else None


def are_equal(kernel: LoopKernel, a: Expr, b: Expr) -> bool:
    """Tell whether two sizes agree wherever the kernel's assumptions hold."""
    if a == b:
        return True
    points = domains.with_parameters(domains.iterations(kernel, ()), dependencies((a, b)))
    return bool(domains.is_within(points, a - b, 1))
