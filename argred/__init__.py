"""argmin and argmax for loopy and PyOpenCL: one right answer under every schedule."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

import loopy as _loopy

from argred import mpi
from argred.analysis import analyze
from argred.analysis.hardware import Hardware
from argred.analysis.report import Access, Report, Unknown
from argred.api import (
    argmax,
    argmin,
    argminmax,
    cummax,
    cummin,
    group_argmax,
    group_argmin,
    nanargmax,
    nanargmin,
    nearest,
    preshuffle,
    rolling_argmax,
    rolling_argmin,
    segment_argmax,
    segment_argmin,
    topk,
)
from argred.backends.opencl.lifetimes import keep_until_done
from argred.codegen import generate_code
from argred.compat.reductions import parse_reduction as _parse_reduction
from argred.errors import ArgredError, SerialScheduleWarning
from argred.inputs.budget import streaming
from argred.operations.centers import Preshuffled
from argred.orders import Order
from argred.passes.creation import get_argmax_kernel, get_argmin_kernel, make_kernel, register_callable_kernel, rewrite
from argred.passes.extraction import extract
from argred.passes.inlining import inline_callees
from argred.passes.splitting import split_reduction_inward, split_reduction_outward
from argred.runtime.devices import default_queue
from argred.runtime.pipelines import pipeline
from argred.schedules import describe_schedule, parallelize

__version__ = "0.1.0"
__all__ = [
    "Access",
    "ArgredError",
    "Hardware",
    "Order",
    "Preshuffled",
    "Report",
    "SerialScheduleWarning",
    "Unknown",
    "analyze",
    "argmax",
    "argmin",
    "argminmax",
    "cummax",
    "cummin",
    "default_queue",
    "describe_schedule",
    "extract",
    "generate_code",
    "get_argmax_kernel",
    "get_argmin_kernel",
    "group_argmax",
    "group_argmin",
    "inline_callees",
    "keep_until_done",
    "make_kernel",
    "mpi",
    "nanargmax",
    "nanargmin",
    "nearest",
    "parallelize",
    "pipeline",
    "preshuffle",
    "register_callable_kernel",
    "rewrite",
    "rolling_argmax",
    "rolling_argmin",
    "segment_argmax",
    "segment_argmin",
    "split_reduction_inward",
    "split_reduction_outward",
    "streaming",
    "topk",
]

_loopy.register_reduction_parser(_parse_reduction)

if not _TYPE_CHECKING:  # which would take any name for an attribute

    def __getattr__(name: str) -> object:
        """``argred.torch`` imports PyTorch, so it comes only when it is asked for."""
        if name != "torch":
            raise AttributeError(f"module 'argred' has no attribute {name!r}")
        return _import_module("argred.torch")
