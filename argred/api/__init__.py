"""The public array functions. Each describes its inputs, checks an operation, and runs it where the inputs lie."""

from argred.api.arg import argmax, argmin, nanargmax, nanargmin
from argred.api.extremes import argminmax
from argred.api.family import cummax, cummin, segment_argmax, segment_argmin, topk
from argred.api.groups import group_argmax, group_argmin
from argred.api.neighbours import nearest, preshuffle
from argred.api.windows import rolling_argmax, rolling_argmin

__all__ = [
    "argmax", "argmin", "argminmax", "cummax", "cummin", "group_argmax", "group_argmin", "nanargmax", "nanargmin",
    "nearest", "preshuffle", "rolling_argmax", "rolling_argmin", "segment_argmax", "segment_argmin", "topk",
]  # fmt: skip
