"""Host code for a user's kernel in CUDA, for which loopy writes none.

It is Python, as for PyOpenCL. Its first argument is the *call*, with the methods ``dtype(name)``,
``empty(shape, dtype, strides)``, ``temporary(n_bytes)`` and ``start(function, groups, group_shape, arguments)``.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from math import prod
from numbers import Integral
from typing import Any, NamedTuple

import loopy as lp
import numpy as np
from loopy.kernel.array import get_strides
from loopy.schedule.tools import get_kernel_arg_info, get_subkernel_arg_info
from loopy.target.c.c_execution import CExecutionWrapperGenerator
from loopy.target.execution import ExecutorBase
from loopy.target.python import PythonASTBuilderBase
from pymbolic.mapper.stringifier import PREC_NONE
from pytools import memoize_method

from argred.compat.c_functions import grids_of
from argred.compat.expressions import declared_dtype
from argred.errors import ArgredError

_CALL = "_lpy_call"
_BOUNDS = re.compile(r"(__launch_bounds__\(\d+)(?:, \d+)?(?=\) (\w+)\()")  # before a function's name


class PythonHostCode(PythonASTBuilderBase):
    """Writes the function that allocates the temporaries, and runs the host's loops and the launches."""

    def _text(self, codegen_state: Any, expression: Any) -> str:
        return str(self.get_expression_to_code_mapper(codegen_state)(expression, PREC_NONE, type_context="i"))

    def get_function_definition(
        self, codegen_state: Any, codegen_result: Any, schedule_index: int, function_decl: Any, function_body: Any
    ) -> Any:
        arguments = [_CALL, *get_kernel_arg_info(codegen_state.kernel).passed_arg_names]
        return self.ast_module.Function(codegen_result.current_program(codegen_state).name, arguments, function_body)

    def get_temporary_decls(self, codegen_state: Any, schedule_index: int) -> Any:
        return [
            self.ast_module.Assign(name, f"{_CALL}.temporary({self._text(codegen_state, variable.nbytes)})")
            for name, variable in sorted(codegen_state.kernel.temporary_variables.items())
            if variable.address_space == lp.AddressSpace.GLOBAL
            and variable.initializer is None
            and not variable.base_storage
        ]

    def get_kernel_call(self, codegen_state: Any, subkernel_name: str, gsize: Any, lsize: Any) -> Any:
        groups, items = (self._text(codegen_state, (*sizes, 1, 1, 1)[:3]) for sizes in (gsize, lsize))
        names = ", ".join(get_subkernel_arg_info(codegen_state.kernel, subkernel_name).passed_names)
        return self.ast_module.Statement(f"{_CALL}.start({subkernel_name!r}, {groups}, {items}, [{names}])")


class _Invoker(CExecutionWrapperGenerator):
    """Writes the function that finds the sizes, checks the arrays, allocates the outputs and calls the host code."""

    def __init__(self) -> None:
        super().__init__()
        self.system_args = [_CALL]

    def python_dtype_str(self, gen: Any, numpy_dtype: Any) -> str:
        return f"{_CALL}.dtype({numpy_dtype.name!r})"

    def handle_alloc(self, gen: Any, arg: Any, strify: Any, skip_arg_checks: bool) -> None:
        dtype = self.python_dtype_str(gen, arg.dtype.numpy_dtype)
        gen(f"{arg.name} = {_CALL}.empty({strify(arg.shape)}, {dtype}, {strify(get_strides(arg))})")

    def generate_host_code(self, gen: Any, codegen_result: Any) -> None:
        gen.add_to_preamble(codegen_result.host_code())

    def generate_invocation(self, gen: Any, kernel: Any, kai: Any, host_program_name: str, args: Any) -> None:
        gen(f"{host_program_name}({', '.join([_CALL, *args])})")


class HostedProgram(NamedTuple):
    """A kernel for one set of types."""

    source: str
    options: tuple[str, ...]
    #: For each function, the type of each scalar argument, and *None* for each array.
    signatures: Mapping[str, tuple[np.dtype | None, ...]]
    integers: frozenset[str]  # the names of those arguments
    grids: Mapping[str, tuple[int, int]]  # the number and the size of a function's groups, if both are fixed
    invoke: Any  # takes the call, and the arguments by name

    def source_for(self, resident: Mapping[str, int]) -> str:
        """The source, in which functions declare how many of their groups must fit into a multiprocessor."""
        return _BOUNDS.sub(lambda m: f"{m[1]}, {resident[m[2]]}" if m[2] in resident else m[0], self.source)


class HostedKernel(ExecutorBase):
    """The part of an executor that needs no GPU."""

    def program_for(self, arguments: Mapping[str, Any]) -> HostedProgram:
        self.check_for_required_array_arguments(arguments)
        if unknown := arguments.keys() - self.separated_entry_knl.arg_dict.keys():
            raise TypeError(f"the kernel {self.entrypoint} has no argument '{min(unknown)}'.")
        program: HostedProgram = self._program(self.arg_to_dtype(arguments))
        return program

    def get_invoker_uncached(self, program: Any, entrypoint: str, *args: Any) -> Any:
        return _Invoker()(program, entrypoint, *args)

    @memoize_method
    def _program(self, arg_to_dtype: Any) -> HostedProgram:
        t_unit = self.get_typed_and_scheduled_translation_unit(arg_to_dtype)
        kernel: Any = t_unit[self.entrypoint]
        if not kernel.target.extern_c:
            raise ArgredError("an executor finds its functions by name. Use CudaTarget() without extern_c=False.")
        code, options = lp.generate_code_v2(t_unit), kernel.options.build_options or ()
        grids = list(grids_of(kernel, t_unit.callables_table))
        fixed = (grid for grid in grids if all(isinstance(size, Integral) for size in (*grid[1], *grid[2])))
        scalars = (arg for arg in kernel.args if isinstance(arg, lp.ValueArg))
        return HostedProgram(
            code.device_code(),
            tuple(options.split() if isinstance(options, str) else options),
            {name: _signature(kernel, name) for name, _, _ in grids},
            frozenset(arg.name for arg in scalars if declared_dtype(arg).kind in "iu"),
            {name: (int(prod(groups)), int(prod(items))) for name, groups, items in fixed},
            self.get_invoker(t_unit, self.entrypoint, code),
        )


def _signature(kernel: Any, stage: str) -> tuple[np.dtype | None, ...]:
    def scalar_type(name: str) -> np.dtype | None:
        if name in kernel.inames:
            return np.dtype(kernel.index_dtype.numpy_dtype)
        variable = kernel.get_var_descriptor(name)
        return declared_dtype(variable) if isinstance(variable, lp.ValueArg) else None

    return tuple(map(scalar_type, get_subkernel_arg_info(kernel, stage).passed_names))
