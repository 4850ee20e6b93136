"""Run a user's kernel on CUDA arrays, after ``parallelize(t_unit, "cuda")``."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import cache
from numbers import Integral, Real
from typing import Any

import loopy as lp
import numpy as np

from argred.backends.base import Geometry, Memo
from argred.backends.cuda.arrays import CudaArray, c_strides
from argred.backends.cuda.backend import CudaBackend, Memory
from argred.backends.cuda.driver import Gpu, current_ordinal
from argred.backends.cuda.launches import CudaFunction, CudaLaunch, run_all
from argred.backends.cuda.libraries import cuda_array
from argred.backends.cuda.repeats import Arguments, Repeat, key_of, never, recogniser
from argred.backends.cuda.replays import replay_of
from argred.backends.cuda.residency import functions_of
from argred.backends.locks import building
from argred.compat.cuda_host import HostedKernel, HostedProgram
from argred.dtypes import dtype_named
from argred.errors import ArgumentError

_REPLAYS, _LONGEST_REPLAY = 32, 1 << 14  # for each executor, and in launches


class CudaExecutor:
    """Takes the kernel's arguments by name, and returns ``(None, outputs)`` as loopy's executor for C does.

    The first array among the kernel's arguments decides on the device, the stream and the kind of the new outputs.
    """

    def __init__(self, kernel: HostedKernel) -> None:
        self._kernel, self._functions = kernel, dict[tuple[Gpu, str], dict[str, CudaFunction]]()
        self._repeats = Memo(_REPLAYS)  # each with its recogniser
        self._last: tuple[Callable[[Arguments], bool], Any] = never, None
        self._declared = kernel.separated_entry_knl.args

    def __call__(self, **given: Any) -> tuple[None, Any]:
        if self._kernel.packing_controller is not None:
            given = self._kernel.packing_controller(given)
        is_like_last, repeat = self._last
        if is_like_last(given):
            return None, repeat.run(given)
        if (known := self._repeats.get(key := key_of(given))) is not None:
            self._last = known
            return None, known[1].run(given)
        return self._first_call(given, key)

    def _first_call(self, whole: Arguments, key: Hashable) -> tuple[None, Any]:
        given = {name: value for name, value in whole.items() if value is not None}
        arrays = self._arrays_among(given)
        backend = CudaBackend(next(iter(arrays.values()))) if arrays else CudaBackend.on(current_ordinal())
        owners = {backend.admit(array): given[name] for name, array in arrays.items()}
        with building:
            program = self._kernel.program_for(given | arrays)
            call = _Call(backend, self._built(backend.gpu, program), owners)
        for name in program.integers.intersection(given):
            if not isinstance(given[name], Integral | np.bool_):
                raise TypeError(f"argument '{name}' must be an integer, not {given[name]!r}.")
        written = tuple(self._kernel.output_names.intersection(arrays))
        try:
            _, outputs = program.invoke(call, **(given | arrays))
        finally:
            backend.submit((), [given[name] for name in written])
        if key is not None and (repeat := call.as_repeat(arrays, written, outputs)):
            self._last = self._repeats.keep(key, (recogniser(whole), repeat))
        if isinstance(outputs, dict):
            return None, {name: owners[array] for name, array in outputs.items()}
        return None, tuple([owners[array] for array in outputs])

    def _arrays_among(self, given: Arguments) -> dict[str, CudaArray]:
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
            self._functions[key] = functions_of(gpu, program)
        return self._functions[key]


class _Call:
    """What the host code of ``compat/cuda_host.py`` asks for."""

    dtype = staticmethod(cache(dtype_named))

    def __init__(self, backend: CudaBackend, functions: dict[str, CudaFunction], owners: dict[CudaArray, Any]) -> None:
        self._backend, self._functions = backend, functions
        self._owners = owners  # each array as the user knows it
        self._temporaries: list[Memory] = []
        self._launches: list[CudaLaunch] = []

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
        self._temporaries.append(self._backend.allocate(max(int(n_bytes), 1)))
        return self._temporaries[-1]

    def start(self, name: str, groups: Sequence[int], group_shape: Sequence[int], arguments: Sequence[Any]) -> None:
        if min(*groups, *group_shape) <= 0:
            return
        function, gpu = self._functions[name], self._backend.gpu
        buffers: list[Any] = [*self._owners, *self._temporaries]
        numbers = {id(buffer): number for number, buffer in enumerate(buffers)}
        places = [(k, numbers[id(x)]) for k, x in enumerate(arguments) if function.types[k] is None and x.address]
        scalars = [None if dtype is None else x for dtype, x in zip(function.types, arguments, strict=True)]
        launch = CudaLaunch(gpu, function, (*groups, *group_shape), scalars, places)
        run_all(gpu, [launch], [buffer.address for buffer in buffers], self._backend.stream)
        if len(self._launches) <= _LONGEST_REPLAY:
            self._launches.append(launch)

    def as_repeat(self, given: dict[str, CudaArray], written: tuple[str, ...], outputs: Any) -> Repeat | None:
        """What has been done, if the arrays were of one library and the new ones are in C order."""
        like, arrays = self._backend.like, list(self._owners)
        new: list[Geometry] = [(x.dtype, x.shape, x.strides, 0) for x in arrays[len(given) :]]
        is_plain = all(strides == c_strides(shape, dtype.itemsize) for dtype, shape, strides, _ in new)
        if not is_plain or {type(x) for x in given.values()} != {type(like)} or len(self._launches) > _LONGEST_REPLAY:
            return None
        replay = replay_of(self._backend, [0] * len(given), new, [x.size for x in self._temporaries], self._launches)
        names = tuple(outputs) if isinstance(outputs, dict) else None
        numbers = tuple(map(arrays.index, outputs if names is None else outputs.values()))
        return Repeat(replay, tuple(given), written, like.note_written, numbers, names)
