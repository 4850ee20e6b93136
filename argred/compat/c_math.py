"""C's math functions and constants, with the types that they have in OpenCL, so that one kernel serves both."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import loopy as lp
import numpy as np
from constantdict import constantdict
from loopy.target.c import CMathCallable

from argred.compat.c_expressions import held_as

#: The constants from which loopy's ``min`` and ``max`` start, by their types and their names in the usual headers.
_CONSTANTS = {
    "INFINITY": (np.float32, "INFINITY"), "HUGE_VAL": (np.float64, "HUGE_VAL"),
    "INT_MAX": (np.int32, "INT32_MAX"), "INT_MIN": (np.int32, "INT32_MIN"), "UINT_MAX": (np.uint32, "UINT32_MAX"),
    "LONG_MAX": (np.int64, "INT64_MAX"), "LONG_MIN": (np.int64, "INT64_MIN"), "ULONG_MAX": (np.uint64, "UINT64_MAX"),
}  # fmt: skip


def constant_in_c(kernel: lp.LoopKernel, name: str) -> tuple[Any, str] | None:
    """A symbol mangler. For C, loopy knows few of its own constants."""
    return (lp.to_loopy_type(_CONSTANTS[name][0]), _CONSTANTS[name][1]) if name in _CONSTANTS else None


class CMath(CMathCallable):
    """loopy's own takes no float16 and no ``abs`` of an integer, and calls the parts of a complex number complex."""

    def with_types(self, arg_id_to_dtype: Any, clbl_inf_ctx: Any) -> Any:
        given = {key: held_as(dtype) for key, dtype in arg_id_to_dtype.items()}
        first: Any = given[0].numpy_dtype if given.get(0) else np.dtype(object)
        if self.name == "abs" and first.kind in "iu":
            typed, result = self.copy(name_in_target=f"lpy_abs_{first.name}"), np.dtype(f"u{first.itemsize}")
        else:
            typed, clbl_inf_ctx = super().with_types(given, clbl_inf_ctx)
            if self.name not in ("abs", "real", "imag") or first.kind != "c":
                return typed, clbl_inf_ctx
            result = np.finfo(first).dtype
        return typed.copy(arg_id_to_dtype=constantdict({0: given[0], -1: lp.to_loopy_type(result)})), clbl_inf_ctx

    def generate_preambles(self, target: Any) -> Iterator[tuple[str, str]]:
        if self.name_in_target is None:  # loopy has left it without types, and its own method would fail
            return
        yield from super().generate_preambles(target)
        if str(self.name_in_target).startswith("lpy_abs_"):
            own, unsigned = (target.dtype_to_typename((self.arg_id_to_dtype or {})[k]) for k in (0, -1))
            body = f"return a > 0 ? ({unsigned}) a : ({unsigned}) (0 - ({unsigned}) a);"
            yield f"10_{self.name_in_target}", f"static inline {unsigned} {self.name_in_target}({own} a) {{ {body} }}"
