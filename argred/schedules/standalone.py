"""The writer of a kernel for an array function, which declares each argument when it is first asked for."""

from __future__ import annotations

from itertools import chain
from typing import Any

import loopy as lp
import numpy as np
import pymbolic.primitives as p

from argred.dtypes import element_type
from argred.ir.expressions import Expr, less
from argred.schedules.arithmetic import product
from argred.schedules.writer import LANEWISE, Writer


class StandaloneWriter(Writer):
    """Writes a new body for *kernel*, whose inputs stay."""

    def __init__(self, kernel: lp.LoopKernel, callables: Any) -> None:
        super().__init__(kernel, callables)
        self._declared = {arg.name: arg for arg in kernel.args if arg.is_input}
        self._shared: set[str] = set()

    def scalar(self, name: str, dtype: Any = np.int64) -> Expr:
        """The scalar argument with this name."""
        return self._declare(lp.ValueArg(name, dtype))

    def flag(self, name: str) -> Expr:
        """The condition that a scalar argument is set."""
        return less(0, self.scalar(name, np.int32))

    def array(self, name: str, dtype: Any) -> Expr:
        """A flat array argument, which has no offset into its buffer."""
        return self._declare(lp.GlobalArg(name, element_type(dtype).storage, shape=None, is_input=True, is_output=True))

    def element(self, name: str, dtype: Any, *index: Expr, unit: bool = False) -> Expr:
        """An element of an array argument with any offset and strides. With *unit* the last stride is 1."""
        strided = index[: len(index) - unit]
        steps = (product(e, self.scalar(f"{name}_stride{k}")) for k, e in enumerate(strided))
        return self.array(name, dtype)[sum(chain(steps, index[len(strided) :]), self.scalar(f"{name}_start"))]

    def _declare(self, arg: Any) -> Expr:
        if arg.name not in self._declared:
            assert arg.name not in self.temporaries and arg.name not in self.inames, arg.name
            self.fresh_name.add_name(arg.name, conflicting_ok=True)
            self._declared[arg.name] = arg
        return p.Variable(arg.name)

    def shared(self, array: p.Variable) -> Expr:
        """Mark an *array* that a group shares. loopy places no barriers for it: it cannot see who owns an element."""
        self._shared.add(array.name)
        return array

    def or_of_lanes(self, vector: Expr, dtype: Any, width: int) -> Expr:
        """The bits that are set in any lane of a *vector* of integers."""
        while width > 2:
            width, wider = width // 2, vector
            vector = self.vectors("either", dtype, (), width)
            with self.lanes(width, LANEWISE) as (lane,):
                self.assign(vector[lane], p.BitwiseOr((wider[lane], wider[width + lane])))
        return p.BitwiseOr((vector[0], vector[1]))

    def to_unit(self, name: str) -> lp.TranslationUnit:
        """The finished kernel. It takes no argument that it has no use for."""
        old = self.kernel
        sharing = {insn.id for insn in self.instructions if insn.dependency_names() & self._shared}
        unsynced = frozenset((insn_id, "local") for insn_id in sharing)
        self.instructions = [i.copy(no_sync_with=unsynced) if i.id in sharing else i for i in self.instructions]
        silenced = frozenset([*old.silenced_warnings, "v1_scheduler_fallback"])
        self.kernel = old.copy(args=list(self._declared.values()), silenced_warnings=silenced)
        kernel = self.replace_body(old.temporary_variables)
        written = kernel.get_written_variables()
        used = {*written, *kernel.get_read_variables()}
        used = used.union(*(arg.supporting_names() for arg in kernel.args if arg.name in used))
        args = [a if isinstance(a, lp.ValueArg) else a.copy(is_output=a.name in written) for a in kernel.args]
        args = [arg for arg in args if arg.name in used]
        kernel = kernel.copy(name=name, args=args, state=lp.KernelState.INITIAL)
        table = self.callables.discard(old.name).set(kernel.name, lp.CallableKernel(kernel))
        return lp.TranslationUnit(table, old.target, frozenset([kernel.name]))
