"""The functions that a key calls: the target's own, and one-line intrinsics where C differs from NumPy."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import loopy as lp
import numpy as np
import pymbolic.primitives as p
from constantdict import constantdict
from loopy import to_loopy_type

from argred.compat.callees import WithFields
from argred.compat.names import ResolvedFunction, TypeReader, ValueArgDescriptor
from argred.errors import DtypeError
from argred.ir.builder import empty_kernel
from argred.ir.expressions import Expr
from argred.keys.parser import placeholder

#: The C expression of each intrinsic, by name and kind of dtype. T is the type, and U the unsigned one of its size.
#: They are functions because each uses an argument several times, so that nested copies would grow exponentially.
_INTRINSICS = {
    ("absolute", "i"): "a < 0 ? ({T}) (0 - ({U}) a) : a",
    ("floor_divide", "i"): "b == 0 ? 0 : b == -1 ? ({T}) (0 - ({U}) a) : a / b - (a % b != 0 && (a < 0) != (b < 0))",
    ("floor_divide", "u"): "b == 0 ? 0 : a / b",
    ("remainder", "i"): "b == 0 || b == -1 ? 0 : a % b + (a % b != 0 && (a < 0) != (b < 0) ? b : 0)",
    ("remainder", "u"): "b == 0 ? 0 : a % b",
    ("left_shift", "u"): "b > 63 ? 0 : a << b",
    ("right_shift", "i"): "a >> (b < 0 || b > 63 ? 63 : b)",
    ("right_shift", "u"): "b > 63 ? 0 : a >> b",
    ("compare_with_unsigned", "i"): "a < 0 ? -1 : (({U}) a > ({U}) b) - (({U}) a < ({U}) b)",
    **{("maximum", kind): "a > b ? a : b" for kind in "iu"},
    **{("minimum", kind): "a < b ? a : b" for kind in "iu"},
    ("maximum", "f"): "a > b || a != a ? a : b",
    ("minimum", "f"): "a < b || a != a ? a : b",
}


@dataclass(frozen=True, init=False)
class _Intrinsic(WithFields, lp.ScalarCallable):
    """A C function that returns the expression *body*, and is defined in the preamble."""

    body: str

    def with_types(self, arg_id_to_dtype: Any, clbl_inf_ctx: Any) -> Any:
        return self, clbl_inf_ctx

    def generate_preambles(self, target: Any) -> Iterator[tuple[str, str]]:
        dtype, *arguments = (self.arg_id_to_dtype or {}).values()  # all have one type
        own, unsigned = (target.dtype_to_typename(to_loopy_type(t)) for t in (dtype, np.dtype(f"u{dtype.itemsize}")))
        parameters = ", ".join(f"{own} {name}" for name in "ab"[: len(arguments)])
        head = f"{'__device__ ' * isinstance(target, lp.CudaTarget)}static inline {own} {self.name_in_target}"
        yield f"20_{self.name_in_target}", f"{head}({parameters}) {{ return {self.body.format(T=own, U=unsigned)}; }}"


class FunctionTable:
    """The functions that one key calls, in *table*. It also infers types, for operands of the types *dtypes*."""

    def __init__(self, dtypes: Sequence[np.dtype], target: Any) -> None:
        operands = [lp.ValueArg(placeholder(k).name, dtype) for k, dtype in enumerate(dtypes)]
        self.table: dict[str, Any] = {}
        self._target = target
        self._read = TypeReader(empty_kernel("key", operands, target=target), self.table)

    def type_of(self, expr: Expr) -> np.dtype:
        return np.dtype(self._read(expr).numpy_dtype)

    def call(self, name: str, arguments: Sequence[Expr]) -> Expr:
        """Build a call to one of the target's functions."""
        dtypes = dict(enumerate(map(self._read, arguments)))
        function = self._target.get_device_ast_builder().known_callables.get(name)
        problem = f"loopy has no {name} of {', '.join(str(t.numpy_dtype) for t in dtypes.values())} for this target"
        try:
            typed = function and function.with_types(dtypes, None)[0]
        except (lp.LoopyError, AssertionError, NameError) as error:  # some fail on their way to the message
            raise DtypeError(f"{problem}.") from error
        if typed is None or -1 not in typed.arg_id_to_dtype:
            raise DtypeError(f"{problem}.")
        return self._add("_".join(["argred", name, *(t.numpy_dtype.name for t in dtypes.values())]), typed, arguments)

    def intrinsic(self, name: str, dtype: np.dtype, arguments: Sequence[Expr]) -> Expr:
        """Build a call to an intrinsic whose arguments and result have one type."""
        dtypes = constantdict(dict.fromkeys(range(-1, len(arguments)), to_loopy_type(dtype)))
        body, name = _INTRINSICS[name, dtype.kind], f"argred_{name}_{dtype.name}"
        return self._add(name, _Intrinsic(name, body=body, arg_id_to_dtype=dtypes, name_in_target=name), arguments)

    def _add(self, name: str, function: Any, arguments: Sequence[Expr]) -> Expr:
        dtypes = constantdict({k: to_loopy_type(dtype) for k, dtype in function.arg_id_to_dtype.items()})
        scalars = constantdict(dict.fromkeys(dtypes, ValueArgDescriptor()))
        self.table[name] = function.copy(arg_id_to_dtype=dtypes, arg_id_to_descr=scalars)
        return p.Call(ResolvedFunction(name), tuple(arguments))
