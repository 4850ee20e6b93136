"""Run a user's kernel on CUDA arrays, after ``parallelize(t_unit, "cuda")``."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from numbers import Integral, Real
from typing import Any

import loopy as lp
import numpy as np

from argred.backends.cuda.arrays import CudaArray, c_strides
from argred.backends.cuda.backend import CudaBackend
from argred.backends.cuda.compiler import cubin_of
from argred.backends.cuda.driver import Gpu, checked, current_ordinal
from argred.backends.cuda.launches import CudaFunction, packed
from argred.backends.cuda.libraries import cuda_array
from argred.backends.locks import building
from argred.compat.cuda_host import HostedKernel, HostedProgram
from argred.dtypes import dtype_named
from argred.errors import ArgumentError


class CudaExecutor:
    """Takes the kernel's arguments by name, and returns ``(None, outputs)`` as loopy's executor for C does.

    The first array among the kernel's arguments decides on the device, the stream and the kind of the new outputs.
    """

    def __init__(self, kernel: HostedKernel) -> None:
        self._kernel, self._functions = kernel, dict[tuple[Gpu, str], dict[str, CudaFunction]]()
        self._declared = kernel.separated_entry_knl.args

    def __call__(self, **given: Any) -> tuple[None, Any]:
        if self._kernel.packing_controller is not None:
            given = self._kernel.packing_controller(given)
        given = {name: value for name, value in given.items() if value is not None}
        arrays = self._arrays_among(given)
        backend = CudaBackend(next(iter(arrays.values()))) if arrays else CudaBackend.on(current_ordinal())
        owners = {backend.admit(array): given[name] for name, array in arrays.items()}
        with building:
            program = self._kernel.program_for(given | arrays)
            call = _Call(backend, self._built(backend.gpu, program), owners)
        for name in program.integers.intersection(given):
            if not isinstance(given[name], Integral | np.bool_):
                raise TypeError(f"argument '{name}' must be an integer, not {given[name]!r}.")
        try:
            _, outputs = program.invoke(call, **(given | arrays))
        finally:
            backend.submit((), [given[name] for name in self._kernel.output_names.intersection(arrays)])
        if isinstance(outputs, dict):
            return None, {name: owners[array] for name, array in outputs.items()}
        return None, tuple([owners[array] for array in outputs])

    def _arrays_among(self, given: dict[str, Any]) -> dict[str, CudaArray]:
        arrays = {}
        for arg in self._declared:
            if (value := given.get(arg.name)) is None:
                continue
            if isinstance(arg, lp.ValueArg):
                if not isinstance(value, Real | np.bool_):
                    raise TypeError(f"argument '{arg.name}' must be a number, not a {type(value).__name__}.")
                continue
            if (array := cuda_array(value)) is None:
                raise TypeError(f"argument '{arg.name}' must be a CUDA array, and this {type(value).__name__} is none.")
            if array.address % array.dtype.itemsize:
                raise ArgumentError(f"argument '{arg.name}' is not aligned for {array.dtype.name}.")
            if arg.is_output and not array.is_writable:
                raise ArgumentError(f"argument '{arg.name}' is read-only, and the kernel writes it.")
            arrays[arg.name] = array
        return arrays

    def _built(self, gpu: Gpu, program: HostedProgram) -> dict[str, CudaFunction]:
        if (key := (gpu, program.source)) not in self._functions:
            cubin, signatures = cubin_of(program.source, gpu.architecture, program.options), program.signatures.items()
            self._functions[key] = {name: CudaFunction(gpu.function(cubin, name), types) for name, types in signatures}
        return self._functions[key]


class _Call:
    """What the host code of ``compat/cuda_host.py`` asks for."""

    dtype = staticmethod(cache(dtype_named))

    def __init__(self, backend: CudaBackend, functions: dict[str, CudaFunction], owners: dict[CudaArray, Any]) -> None:
        self._backend, self._functions = backend, functions
        self._owners = owners  # each array as the user knows it

    def empty(self, shape: tuple[int, ...], dtype: np.dtype, steps: tuple[int, ...]) -> CudaArray:
        like, shape = self._backend.like, tuple([int(length) for length in shape])
        strides = tuple([dtype.itemsize * int(step) for step in steps])
        if min((*shape, *strides), default=0) < 0:
            raise ArgumentError(f"an output would have the shape {shape} and the strides {strides}. Check the sizes.")
        array = CudaArray(None, like.ordinal, 0, dtype, shape, strides)
        if strides == c_strides(shape, dtype.itemsize):
            owner, array.address = like.new(shape, dtype)
        else:
            flat, array.address = like.new((array.bounds()[1] // dtype.itemsize,), dtype)
            owner = like.strided(flat, shape, strides)
        self._owners[array] = owner
        return array

    def temporary(self, n_bytes: int) -> Any:
        return self._backend.allocate(max(int(n_bytes), 1))

    def start(self, name: str, groups: Sequence[int], group_shape: Sequence[int], arguments: Sequence[Any]) -> None:
        if min(*groups, *group_shape) <= 0:
            return
        (handle, types), gpu = self._functions[name], self._backend.gpu
        values = [x if t is not None else x.address or gpu.untouched for t, x in zip(types, arguments, strict=True)]
        _words, table = packed(types, values)
        with gpu as cu:
            checked(
                cu.cuLaunchKernel(handle, *groups, *group_shape, 0, self._backend.stream, table.buffer_info()[0], 0)
            )
