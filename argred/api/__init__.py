"""The public array functions. Each describes its inputs, checks an operation, and runs it where the inputs lie."""

from argred.api.arg import argmax, argmin, nanargmax, nanargmin
from argred.api.family import cummax, cummin, segment_argmax, segment_argmin, topk
from argred.api.neighbours import nearest, preshuffle

__all__ = [
    "argmax", "argmin", "cummax", "cummin", "nanargmax", "nanargmin", "nearest", "preshuffle", "segment_argmax",
    "segment_argmin", "topk",
]  # fmt: skip
