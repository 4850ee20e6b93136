"""Extend a unit's target with what rewritten kernels need. The result equals the original."""

from __future__ import annotations

import ctypes
import hashlib
import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from math import inf
from pathlib import Path
from typing import Any

import loopy as lp
import numpy as np
from loopy.schedule.tools import get_kernel_arg_info, get_subkernel_arg_info
from loopy.symbolic import SubArrayRef
from loopy.target import DummyHostASTBuilder
from loopy.target.c.c_execution import CCompiler, CExecutor, _KernelInfo
from pytools import memoize_method

from argred.compat.c_expressions import held_as
from argred.compat.c_functions import MARK, DeviceCode, EveryStage, HeldTypes, blank_instance, mixed_in
from argred.compat.c_threads import EntryCode, StageCode
from argred.compat.cuda_code import CudaCode, CudaTypes, vector_dtype
from argred.compat.cuda_host import HostedKernel, PythonHostCode
from argred.compat.expressions import declared_dtype
from argred.errors import ArgredError, DtypeError, instruction_error

_IGNORE_NAN = ("-cl-fast-relaxed-math", "-cl-finite-math-only", "-ffast-math", "-ffinite-math-only", "-Ofast")
_FLUSH_SUBNORMALS = (
    "-cl-denorms-are-zero", "-cl-unsafe-math-optimizations", "-cl-fast-relaxed-math",
    "-funsafe-math-optimizations", "-ffast-math", "-Ofast", "-mdaz-ftz", "-ftz=true", "--ftz=true", "--use_fast_math",
)  # fmt: skip
_CL_FP_DENORM = 1


def with_extended_target(t_unit: lp.TranslationUnit, **settings: Any) -> lp.TranslationUnit:
    """*t_unit* with :class:`Extension` mixed into its target. *settings* are attributes of that class.

    A target that is extended already keeps the settings that are not given.
    """
    target = t_unit.target
    if not isinstance(target, lp.target.c.CFamilyTarget):
        raise ArgredError(f"{type(target).__name__} cannot call a kernel. Use an OpenCL, CUDA or C target.")
    kernels = [clbl.subkernel for clbl in t_unit.callables_table.values() if isinstance(clbl, lp.CallableKernel)]
    index_dtype = next((k for k in kernels if k.name in t_unit.entrypoints), kernels[0]).index_dtype
    target = blank_instance(Extension, _plain_class(target))
    vars(target).update(Extension.__getstate__(t_unit.target), index_dtype=index_dtype, **settings)
    return t_unit.copy(target=target)


def with_threads(t_unit: lp.TranslationUnit, register_bytes: int, **settings: Any) -> lp.TranslationUnit:
    """*t_unit*, whose target is one for C, with groups and with vectors for registers of this size."""
    if getattr(t_unit.target, "fortran_abi", False):
        raise ArgredError("a target with fortran_abi=True cannot have threads. Call the plain C function.")
    return with_extended_target(t_unit, register_bytes=register_bytes, **settings)


def settings_of(target: Any) -> tuple[Any, ...]:
    """What an extended target has beyond all that makes it equal to another."""
    names = ("index_dtype", "marks_instructions", "repair", "register_bytes", "writes_entry", "builder")
    return tuple(getattr(target, name) for name in names)


def is_extended(target: object) -> bool:
    """Is this the target of a unit that has been through :func:`with_extended_target`?"""
    return isinstance(target, Extension)


def has_host_code(target: Any) -> bool:
    """Can the host run the loops around this target's launches?"""
    if isinstance(target, lp.CudaTarget):
        return getattr(target, "builder", None) is not None
    return isinstance(target, lp.PyOpenCLTarget | lp.CTarget)


def _plain_class(target: object) -> type:
    return target.base if isinstance(target, Extension) else type(target)


def source_by_instruction(t_unit: lp.TranslationUnit) -> Iterator[tuple[str, tuple[str, str] | None]]:
    """The lines of the device source, each with the kernel and the id of the instruction that starts there."""
    place = None
    for line in lp.generate_code_v2(with_extended_target(t_unit, marks_instructions=True)).device_code().splitlines():
        if line.lstrip().startswith(MARK):
            _, kernel, insn_id = line.lstrip().split(" ", 2)
            place = kernel, insn_id
        else:
            yield line, place
            place = None


@cache
def source_fingerprint() -> str:
    """A hash of argred's source. In a cache's key, it keeps out what another version generated."""
    package = Path(__file__).parents[1]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(package.rglob("*.py")))).hexdigest()


def warn_of_build_options(name: str, target: Any, options: Any = None) -> None:
    """Warn if the kernel *name* is built with a compiler option that can change the result of a comparison."""
    words = options.split() if isinstance(options, str) else " ".join(options or ()).split()
    if isinstance(target, lp.PyOpenCLTarget):
        for variable in ("PYOPENCL_BUILD_OPTIONS", "POCL_EXTRA_BUILD_FLAGS"):
            words += os.environ.get(variable, "").split()
    for option in sorted(set(words).intersection([*_IGNORE_NAN, *_FLUSH_SUBNORMALS])):
        harms = ["drop the tests for NaN and infinity"] * (option in _IGNORE_NAN)
        harms += ["take subnormal numbers for zero"] * (option in _FLUSH_SUBNORMALS)
        warnings.warn(
            f"kernel '{name}' is built with {option}, which lets the compiler {', and '.join(harms)}. "
            "Its arg-reductions may then be wrong on such data.",
            lp.LoopyWarning,
            stacklevel=3,
        )


def warn_of_subnormals(device: Any, dtypes: Iterable[np.dtype | None]) -> None:
    """Warn if *device* takes subnormal float32 numbers for zero, and arrays of these *dtypes* may hold some."""
    if not device.single_fp_config & _CL_FP_DENORM and any(t is None or t.char in "fF" for t in dtypes):
        _warn_of_flushing(device.name)


@cache  # Python's own record of warnings is reset whenever a filter changes, as it does for each build
def _warn_of_flushing(device: str) -> None:
    warnings.warn(
        f"{device} takes subnormal float32 numbers (below 1.2e-38 in size) for zero. "
        "Arg-reductions may be wrong on such data.",
        RuntimeWarning,
        stacklevel=1,
    )


class Extension:
    """Mixed into the class of a target, which is the one thing that loopy consults after the user's transforms."""

    base: Any  # the target's own class
    marks_instructions = False  # with a comment in the source
    #: Gets each kernel in the last step of preprocessing. It is a function of a module, so that it pickles.
    repair: Callable[[lp.LoopKernel], lp.LoopKernel] | None = None
    #: The size of a vector register. With one, a C target has vectors, and groups for threads to share.
    register_bytes = 0
    writes_entry = True  # the function that runs all stages of such a kernel
    #: Makes a callable of such a kernel's source, its name, the compiler's options and the most groups in a stage.
    #: For CUDA it makes the executor of a :class:`HostedKernel`, and only with one does that target have host code.
    builder: Callable[..., Any] | None = None
    index_dtype: Any  # of the entrypoints: loopy wants the same in callees, and hands them only the target

    def __getstate__(self: Any) -> dict[str, Any]:
        cached = ("_hash_value", "_memoize", "_pytools")
        return {key: value for key, value in vars(self).items() if not key.startswith(cached)}

    def __eq__(self, other: object) -> bool:
        same_kind = _plain_class(other) is self.base
        return same_kind and all(getattr(self, name) == getattr(other, name) for name in self.base.comparison_fields)

    def __hash__(self) -> int:
        return hash(self.base)

    def update_persistent_hash(self, key_hash: Any, key_builder: Any) -> None:
        self.base.update_persistent_hash(self, key_hash, key_builder)
        key_builder.rec(key_hash, (source_fingerprint(), self.marks_instructions, self.repair))
        key_builder.rec(key_hash, (self.register_bytes, self.writes_entry, has_host_code(self)))

    def preprocess(self, kernel: lp.LoopKernel) -> Any:
        return self.base.preprocess(self, self.repair(kernel) if self.repair else kernel)

    def get_dtype_registry(self) -> Any:
        return (CudaTypes if isinstance(self, lp.CudaTarget) else HeldTypes)(self.base.get_dtype_registry(self))

    def get_device_ast_builder(self) -> Any:
        mixin = StageCode if self.register_bytes else CudaCode if isinstance(self, lp.CudaTarget) else DeviceCode
        return mixed_in(mixin, self.base.get_device_ast_builder(self).__class__)(self)

    def vector_dtype(self, base: Any, count: int) -> Any:
        if self.register_bytes:  # loopy asks for its size alone
            return lp.to_loopy_type(np.dtype([("lanes", base.numpy_dtype, count)]))
        own = vector_dtype(base.numpy_dtype, count) if isinstance(self, lp.CudaTarget) else None
        return own or self.base.vector_dtype(self, base, count)

    def split_kernel_at_global_barriers(self) -> bool:
        return bool(self.register_bytes or self.base.split_kernel_at_global_barriers(self))

    def get_host_ast_builder(self) -> Any:
        if self.register_bytes:
            return mixed_in(EntryCode, self.base.get_device_ast_builder(self).__class__)(self)
        if isinstance(self, lp.CudaTarget) and self.builder:
            return PythonHostCode(self)
        builder = self.base.get_host_ast_builder(self)
        return mixed_in(EveryStage, builder.__class__)(self) if isinstance(builder, DummyHostASTBuilder) else builder

    def pre_codegen_entrypoint_check(self, kernel: lp.LoopKernel, callables_table: Any) -> None:
        warn_of_build_options(kernel.name, self, kernel.options.build_options)
        for arg in kernel.args:
            if isinstance(arg, lp.ValueArg) and held_as(arg.dtype) != arg.dtype:
                stored, held = declared_dtype(arg), held_as(arg.dtype).numpy_dtype
                raise DtypeError(f"argument '{arg.name}': {stored} is for arrays. Pass this scalar as {held}.")
        _check_array_types(kernel, callables_table)
        self.base.pre_codegen_entrypoint_check(self, kernel, callables_table)

    def pre_codegen_callable_check(self, kernel: lp.LoopKernel, callables_table: Any) -> None:
        _check_array_types(kernel, callables_table)
        self.base.pre_codegen_callable_check(self, kernel, callables_table)

    def get_kernel_executor(self, t_unit: lp.TranslationUnit, *args: Any, entrypoint: str, **kwargs: Any) -> Any:
        warn_of_build_options(entrypoint, self, t_unit[entrypoint].options.build_options)
        if isinstance(self, lp.CudaTarget) and self.builder:
            return self.builder(HostedKernel(t_unit, entrypoint))
        if self.base is lp.CudaTarget:
            raise ArgredError("this unit for CUDA has no executor. Pass it through parallelize(t_unit, 'cuda') first.")
        for place in (*args, *kwargs.values()):  # loopy takes a context or a queue
            for device in [place.device] if hasattr(place, "device") else getattr(place, "devices", ()):
                if isinstance(device, str):  # of a NumPy array, which a direct call passes along
                    continue
                arrays = (arg for arg in t_unit[entrypoint].args if isinstance(arg, lp.ArrayArg) and arg.is_input)
                warn_of_subnormals(device, [arg.dtype.numpy_dtype if arg.dtype else None for arg in arrays])
        if isinstance(self, lp.ExecutableCTarget):
            return _CExecutor(t_unit, entrypoint=entrypoint, compiler=self.compiler)
        return self.base.get_kernel_executor(self, t_unit, *args, entrypoint=entrypoint, **kwargs)


def _check_array_types(kernel: lp.LoopKernel, callables_table: Any) -> None:
    """Refuse a call that passes an array of the wrong type. loopy would pass the pointer without a word."""
    for insn in kernel.instructions:
        if isinstance(insn, lp.CallInstruction):
            callee = callables_table[insn.expression.function.name]
            for position, ref in insn.arg_id_to_arg().items():
                if isinstance(ref, SubArrayRef) and position in callee.arg_id_to_dtype:
                    name = ref.subscript.aggregate.name
                    given, wanted = declared_dtype(kernel.get_var_descriptor(name)), callee.arg_id_to_dtype[position]
                    if given != wanted.numpy_dtype:
                        problem = f"'{name}' has type {given}, but {callee.name} takes {wanted.numpy_dtype}"
                        raise instruction_error(insn.id, problem, "Declare both with the same dtype")


class _CExecutor(CExecutor):
    """An executor for C that runs only the entrypoint. loopy's runs the callees too, and trips on empty arrays."""

    @memoize_method
    def translation_unit_info(self, arg_to_dtype: Any = None) -> Any:
        t_unit = self.get_typed_and_scheduled_translation_unit(arg_to_dtype)
        kernel, code = t_unit[self.entrypoint], lp.generate_code_v2(t_unit)
        # The function's signature may have another order than the one in which loopy passes the arguments.
        names = passed = get_kernel_arg_info(kernel).passed_names
        source, options = code.device_code(), kernel.options.build_options
        target: Any = t_unit.target
        if target.register_bytes:
            function = target.builder(
                source, kernel.name, _options_for(self.compiler, options), _most_groups(t_unit, kernel)
            )
        else:
            function = getattr(self.compiler.build(kernel.name, source, extra_build_options=options), kernel.name)
            function.restype, names = None, get_subkernel_arg_info(kernel, kernel.name).passed_names
        declared = list(map(kernel.get_var_descriptor, names))

        def call(*args: Any) -> None:
            values = dict(zip(passed, args, strict=True))
            function(*(_as_c_argument(arg, values[arg.name]) for arg in declared))

        return _KernelInfo(t_unit, [call], self.get_invoker(t_unit, self.entrypoint, code))  # type: ignore[list-item]


def _most_groups(t_unit: lp.TranslationUnit, kernel: lp.LoopKernel) -> float:
    """The groups of the widest stage."""
    ids = frozenset(insn.id for insn in kernel.instructions)
    groups, _ = kernel.get_grid_sizes_for_insn_ids_as_exprs(ids, t_unit.callables_table)
    return next((count if type(count) is int else inf for count in groups), 1)


def _options_for(compiler: Any, options: Any) -> list[str]:
    """A kernel's build options, and the macros, headers and libraries that the user has given loopy's *compiler*."""
    words, usual = options.split() if isinstance(options, str) else list(options or ()), _usual_toolchain()
    for name, flag in (("defines", "-D"), ("include_dirs", "-I"), ("library_dirs", "-L"), ("libraries", "-l")):
        words += [flag + word for word in getattr(compiler.toolchain, name) if word not in getattr(usual, name)]
    return words


@cache
def _usual_toolchain() -> Any:
    return CCompiler().toolchain


def _as_c_argument(arg: Any, value: Any) -> Any:
    """What ctypes takes for a scalar, an array, or the *None* that loopy passes for an empty array."""
    if isinstance(arg, lp.ValueArg):
        if declared_dtype(arg).kind == "c":
            raise DtypeError(f"argument '{arg.name}': C takes no complex scalar here. Pass an array of shape ().")
        return np.ctypeslib.as_ctypes_type(declared_dtype(arg))(value)
    return ctypes.c_void_p(None if value is None else value.ctypes.data)
