"""argmin and argmax for loopy and PyOpenCL: one right answer under every schedule."""

import loopy as _loopy

from argred.api import argmax, argmin, nanargmax, nanargmin, nearest, preshuffle
from argred.arrays.shuffling import Preshuffled
from argred.creation import generate_code, make_kernel, rewrite
from argred.errors import ArgredError
from argred.inlining import inline_callees
from argred.reduction import parse_reduction as _parse_reduction
from argred.registration import get_argmax_kernel, get_argmin_kernel, register_callable_kernel
from argred.schedules import parallelize
from argred.splitting import split_reduction_inward, split_reduction_outward

__version__ = "0.1.0"
__all__ = [
    "ArgredError",
    "Preshuffled",
    "argmax",
    "argmin",
    "generate_code",
    "get_argmax_kernel",
    "get_argmin_kernel",
    "inline_callees",
    "make_kernel",
    "nanargmax",
    "nanargmin",
    "nearest",
    "parallelize",
    "preshuffle",
    "register_callable_kernel",
    "rewrite",
    "split_reduction_inward",
    "split_reduction_outward",
]

_loopy.register_reduction_parser(_parse_reduction)
