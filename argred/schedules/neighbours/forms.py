"""The forms in which a sweep scores a pair, and the bounds on their rounding. docs/nearest.rst derives those.

A score is a sum over the dimensions, finished with one number for the point and two for the centre. The least wins, so
the *key* of a dot product is its negative. A *norm* is always a sum of squares here.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
import pymbolic.primitives as p

from argred.ir.expressions import Converted, Expr, all_of, less

#: With norms below HUGE no sum overflows float32, and all that underflows in one adds up to less than TINY.
TINY, HUGE = np.float32(2.0**-100), np.float32(2.0**120)
#: The same for float64: a sum between these has lost nothing to either end of the range.
LOW, HIGH = np.float64(2.0**-960), np.float64(2.0**1000)
INFINITY = np.float32(np.inf)
SMALL_ERROR = 1 / 20
_SPARE_TERMS = 16  # stand for the roundings around the sums, of which OpenCL's roots and quotients have several
_MOST_ERROR = 1 / 8  # up to here the spare factor in the bound covers the products of errors

sqrt, absolute = p.Variable("sqrt"), p.Variable("abs")


class Rounding(NamedTuple):
    """The largest relative errors: of a coordinate as the filter reads it, of a step in its sums, and in the check's.

    *extra* is what coarser steps add to the bound. It is worked out closely, so it gets no spare factor.
    """

    coordinate: float
    filter: float
    check: float
    extra: float = 0

    @classmethod
    def of(cls, dtype: np.dtype, check_dtype: np.dtype) -> Rounding:
        """For plain arithmetic. A coordinate is rounded twice: when the origin is subtracted, and to *dtype*."""
        unit, check_unit = (float(np.finfo(t).eps) / 2 for t in (dtype, check_dtype))
        return cls(2 * unit, unit, check_unit)

    @property
    def on_tensor_cores(self) -> Rounding:
        """They round both factors of a product to 11 bits, and cut off the terms of a sum."""
        return self._replace(filter=2 * self.filter, extra=self.extra + 2 * 2.0**-11)

    @property
    def coefficients(self) -> tuple[float, float]:
        """The bound for ``d`` dimensions is the first of these, plus ``d`` times the second."""
        step = self.filter + self.check
        return 4 * (_SPARE_TERMS * step + 2 * self.coordinate) + self.extra, 4 * step

    def at(self, dimensions: int) -> float:
        constant, slope = self.coefficients
        return constant + slope * dimensions

    def holds_for(self, dimensions: int) -> bool:
        return self.at(dimensions) <= _MOST_ERROR

    def bound(self, dimensions: Expr, dtype: np.dtype) -> Expr:
        constant, slope = map(dtype.type, self.coefficients)
        return p.Sum((constant, p.Product((slope, Converted(dtype, dimensions)))))


@dataclass(frozen=True)
class Form(ABC):
    """How a pair is scored for a *metric*, in arithmetic of *dtype*."""

    metric: str
    dtype: np.dtype

    moves_points: ClassVar[bool] = False  # is an origin subtracted from their coordinates?
    moves_centers: ClassVar[bool] = False
    starts_at_offset: ClassVar[bool] = False  # is the score the sum plus the offset?

    @property
    def multiplies(self) -> bool:
        """Is the sum one of products, and not of differences?"""
        return self.metric in ("dot", "cosine")

    @property
    def tiny(self) -> Expr:
        return LOW if self.dtype == np.float64 else TINY

    @property
    def huge(self) -> Expr:
        return HIGH if self.dtype == np.float64 else HUGE

    def added(self, total: Expr, x: Expr, c: Expr) -> Expr:
        """*total* with the term for two coordinates."""
        if self.multiplies:
            return total + x * c
        return total + (absolute(x - c) if self.metric == "manhattan" else (x - c) ** 2)

    def is_tame(self, norm: Expr) -> Expr:
        """Is a vector with this norm so far from the ends of the range that scores are finite, and bounds hold?"""
        return all_of(less(norm, self.huge), self.metric != "cosine" or exceeds(norm, self.tiny))

    def weight(self, norm: Expr) -> Expr:
        """The point's number."""
        return 0

    def factor(self, norm: Expr) -> Expr:
        """The centre's first number."""
        return 0

    def offset(self, norm: Expr, error: Expr) -> Expr:
        """The centre's second number. *error* is the bound of :class:`Rounding`."""
        return 0

    @abstractmethod
    def score(self, total: Expr, weight: Expr, factor: Expr, offset: Expr) -> Expr:
        """The score of a pair whose sum is *total*."""


@dataclass(frozen=True)
class Exact(Form):
    """The definition of the result. Its score is the key."""

    def weight(self, norm: Expr) -> Expr:
        return sqrt(norm) if self.metric == "cosine" else 0

    factor = weight

    def score(self, total: Expr, weight: Expr, factor: Expr, offset: Expr) -> Expr:
        if self.metric == "cosine":
            return 1 - total / (weight * factor)
        return -total if self.metric == "dot" else total

    def in_range(self, score: Expr) -> Expr:
        """Rounding may take a cosine past its ends. NaN stays."""
        zero, two = self.dtype.type(0), self.dtype.type(2)
        return p.If(less(score, zero), zero, p.If(less(two, score), two, score))


@dataclass(frozen=True)
class Filter(Form):
    """A cheap form, from whose score a lower bound on the key follows if both vectors are *tame*.

    A centre that is not gets an infinite offset, which is then its score: below all others, or above if it is no
    candidate.
    """

    rounding: Rounding
    is_paired: bool = False  # are its sums in 16-bit integers, as in cpu_pairs.py?

    @abstractmethod
    def lower(self, score: Expr, norm: Expr, error: Expr) -> Expr:
        """What the key is at least, for a point with this *norm*."""

    def reach(self, score: Expr, norm: Expr, error: Expr) -> Expr:
        """A score that rules out what is behind a centre with this *score*, whose offset had the negative *error*."""
        return score + TINY

    def upper(self, score: Expr, norm: Expr, error: Expr) -> Expr:
        """What the key is at most, for an *error* below :data:`SMALL_ERROR`."""
        return INFINITY

    def slack(self, spread: Expr, weight: Expr, error: Expr) -> Expr:
        """How much higher a score is with the negative *error*, at most, if its offset is no larger than *spread*."""
        return 0

    def ceiling(self, score: Expr, norm: Expr, error: Expr) -> Expr:
        """The same as :meth:`upper`, for a score with its slack."""
        return self.upper(score, norm, error)


@dataclass(frozen=True)
class Differences(Filter):
    """The exact form in fewer bits, for coordinates that those hold. No term is negative, so the error is relative."""

    starts_at_offset = True

    def score(self, total: Expr, weight: Expr, factor: Expr, offset: Expr) -> Expr:
        return total + offset

    def lower(self, score: Expr, norm: Expr, error: Expr) -> Expr:
        return score * (1 - error) - TINY

    def reach(self, score: Expr, norm: Expr, error: Expr) -> Expr:
        return score + 3 * (score - self.lower(score, norm, error))

    def upper(self, score: Expr, norm: Expr, error: Expr) -> Expr:
        return 2 * score - self.lower(score, norm, error)


@dataclass(frozen=True)
class RoundedDifferences(Differences):
    """The same for any coordinates. Rounding moves a vector by a share of its length, which is from amid the points."""

    moves_points = moves_centers = True

    def lower(self, score: Expr, norm: Expr, error: Expr) -> Expr:
        least, length = super().lower(score, norm, error), sqrt(norm + TINY)
        if self.metric == "manhattan":
            return least - error * length
        return least - np.float32(8 * self.rounding.coordinate) * length * sqrt(score + TINY)


@dataclass(frozen=True)
class Squares(Filter):
    """Half of ``|c|^2 - 2xc``. Its error grows with the norms, so those are measured from amid the points."""

    moves_points = moves_centers = starts_at_offset = multiplies = True

    def added(self, total: Expr, x: Expr, c: Expr) -> Expr:
        return total + p.Product((-1, x, c))

    def offset(self, norm: Expr, error: Expr) -> Expr:
        return norm * (1 - error) * self.dtype.type(0.5)

    def score(self, total: Expr, weight: Expr, factor: Expr, offset: Expr) -> Expr:
        return total + offset

    def lower(self, score: Expr, norm: Expr, error: Expr) -> Expr:
        return 2 * score + norm * (1 - error) - self.tiny

    def reach(self, score: Expr, norm: Expr, error: Expr) -> Expr:
        return score + error * norm + TINY

    def upper(self, score: Expr, norm: Expr, error: Expr) -> Expr:
        """It follows from ``|b|^2 <= 2|a|^2 + 2key``."""
        return (2 * score + norm * (1 + 5 * error) + TINY) * (1 + 5 * error)

    def slack(self, spread: Expr, weight: Expr, error: Expr) -> Expr:
        return 2 * error * spread / (1 - error)

    def ceiling(self, score: Expr, norm: Expr, error: Expr) -> Expr:
        return 2 * score + norm * (1 + error) + TINY


@dataclass(frozen=True)
class Dots(Filter):
    """``-xc`` less the most by which that can be wrong, with *c* from amid the centres. The check adds the origin's."""

    moves_centers = True

    def weight(self, norm: Expr) -> Expr:
        return sqrt(norm + TINY)

    def offset(self, norm: Expr, error: Expr) -> Expr:
        return -error * sqrt(norm + TINY)

    def score(self, total: Expr, weight: Expr, factor: Expr, offset: Expr) -> Expr:
        return offset * weight - total

    def lower(self, score: Expr, norm: Expr, error: Expr) -> Expr:
        return score

    def slack(self, spread: Expr, weight: Expr, error: Expr) -> Expr:
        return 2 * spread * weight

    def ceiling(self, score: Expr, norm: Expr, error: Expr) -> Expr:
        return score


@dataclass(frozen=True)
class Cosines(Filter):
    """``-xc / |c|``."""

    def factor(self, norm: Expr) -> Expr:
        return -1 / sqrt(norm)

    def score(self, total: Expr, weight: Expr, factor: Expr, offset: Expr) -> Expr:
        return offset + total * factor

    def lower(self, score: Expr, norm: Expr, error: Expr) -> Expr:
        return 1 - error + score / sqrt(norm)

    def reach(self, score: Expr, norm: Expr, error: Expr) -> Expr:
        return score + 2 * error * sqrt(norm)

    def upper(self, score: Expr, norm: Expr, error: Expr) -> Expr:
        return self.lower(score, norm, -error)


def exceeds(value: Expr, limit: Expr) -> Expr:
    """On the left of a comparison, loopy would try a float64 *limit* in float32, and NumPy would warn."""
    return p.Comparison(value, ">", limit)


def is_number(value: Expr) -> Expr:
    return p.Comparison(value, "==", value)


def is_finite(value: Expr) -> Expr:
    return all_of(less(-INFINITY, value), less(value, INFINITY))
