"""Recognise the CUDA arrays of PyTorch, of CuPy and of any other library. None of those is imported here."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import starmap
from operator import attrgetter, methodcaller, mod
from typing import Any

import numpy as np

from argred.backends.cuda.arrays import DLPACK_CUDA, VECTOR_BYTES, CudaArray, c_strides
from argred.backends.cuda.driver import LEGACY_STREAM, current_ordinal, nvidia, open_gpu, started_driver
from argred.dtypes import NAMES, dtype_named
from argred.errors import ArgumentError, DtypeError

_DLPACK_MANAGED = 13
#: How libraries say that a protocol cannot describe an array, such as Arrow's with nulls or JAX's on several devices.
_DECLINED = (AttributeError, BufferError, LookupError, RuntimeError, TypeError, ValueError)


def cuda_array(x: Any) -> CudaArray | None:
    """The description of *x*, if that lies in the memory of a GPU. Nothing is copied."""
    if is_tensor(x):
        return _Tensor(x) if x.is_cuda else None
    if isinstance(x, CudaArray):
        return x
    if _is_cupys(x):
        return _CupyArray(x, x.device.id, x.data.ptr, _known(x.dtype.name), x.shape, x.strides)
    if _exports_dlpack(x):
        return _from_dlpack(x)
    return None if (interface := _interface_of(x)) is None else _from_interface(x, interface)


def layout_of(x: Any) -> tuple[Any, ...] | None:
    """All of a plain CUDA tensor or a CuPy array that a plan depends on. This is much quicker than describing it."""
    if is_tensor(x):
        try:
            if not x.is_cuda or x.is_neg() or not (address := x.data_ptr()):
                return None
            return type(x), address % VECTOR_BYTES, x.get_device(), x.dtype, x.shape, x.stride()
        except RuntimeError:  # it is sparse or nested, which its description will say
            return None
    return (type(x), x.data.ptr % VECTOR_BYTES, x.device.id, x.dtype, x.shape, x.strides) if _is_cupys(x) else None


def layout_check(arrays: Sequence[Any]) -> Callable[..., bool] | None:
    """For tensors, a quick test of whether others have their layouts and can be addressed. It keeps none alive.

    Compiled PyTorch checks its inputs with these guards. They may refuse what would do, such as one tensor given twice.
    """
    if not arrays or not all(map(is_tensor, arrays)):
        return None
    torch, itemsizes = sys.modules["torch"], [x.element_size() for x in arrays]
    if (guards := getattr(torch._C._dynamo.guards, "TensorGuards", None)) is None:
        return None
    check, address_of = guards(*arrays, dynamic_dims_sizes=None, dynamic_dims_strides=None).check, torch.Tensor.data_ptr

    def has_layouts(*tensors: Any) -> bool:
        return check(*tensors) and all(starts := [*map(address_of, tensors)]) and not any(map(mod, starts, itemsizes))

    return has_layouts


def is_foreign(x: Any) -> bool:
    """Is this a CUDA array that gives a :class:`CudaResult`, and is none itself?"""
    is_known = is_tensor(x) or _is_cupys(x) or isinstance(x, CudaArray)
    return not is_known and (_exports_dlpack(x) or _interface_of(x) is not None)


def is_tensor(x: Any) -> bool:
    return isinstance(x, getattr(sys.modules.get("torch"), "Tensor", ()))


def _is_cupys(x: Any) -> bool:
    return isinstance(x, getattr(sys.modules.get("cupy"), "ndarray", ()))


def _exports_dlpack(x: Any) -> bool:
    try:
        return hasattr(type(x), "__dlpack__") and x.__dlpack_device__()[0] in (DLPACK_CUDA, _DLPACK_MANAGED)
    except _DECLINED:
        return False


def _interface_of(x: Any) -> Any:
    try:
        return x.__cuda_array_interface__
    except _DECLINED:
        return None


@cache
def _known(name: str) -> np.dtype:
    if name not in (*NAMES, "complex64", "complex128") and not name.startswith(("datetime64", "timedelta64")):
        raise DtypeError(f"values of dtype {name} have no order here. Use one of {', '.join(NAMES)}.")
    return dtype_named(name)


@cache
def dtype_of_torch(dtype: Any) -> np.dtype:
    return _known(str(dtype).removeprefix("torch."))


@cache
def torch_dtype(dtype: np.dtype) -> Any:
    return getattr(sys.modules["torch"], dtype.name)


class _Tensor(CudaArray):
    __slots__ = ("is_writable",)

    def __init__(self, tensor: Any) -> None:
        if tensor.layout is not sys.modules["torch"].strided or tensor.is_nested:
            raise DtypeError("a sparse or nested tensor has no strides. Convert it to a dense one.")
        dtype = dtype_of_torch(tensor.dtype)
        self.is_writable = not (tensor.is_neg() or tensor.is_conj())
        if not self.is_writable:  # its memory holds other numbers than it does, so this describes a copy
            tensor = tensor.resolve_conj().resolve_neg()
        strides = tuple([dtype.itemsize * step for step in tensor.stride()])
        super().__init__(tensor, tensor.get_device(), tensor.data_ptr(), dtype, tuple(tensor.shape), strides)
        if not self.address and self.size:
            raise ArgumentError(f"this {type(tensor).__name__} has no memory of its own. Pass a plain tensor.")

    address_of = methodcaller("data_ptr")

    @staticmethod
    def stream_on(ordinal: int) -> int:
        # Compiled PyTorch asks in this way too. The public function takes longer than a launch.
        return sys.modules["torch"]._C._cuda_getCurrentRawStream(ordinal) or LEGACY_STREAM

    def new(self, shape: tuple[int, ...], dtype: np.dtype) -> tuple[Any, int]:
        tensor = self.owner.new_empty(size=shape, dtype=torch_dtype(dtype))  # by name, it is parsed sooner
        return tensor, tensor.data_ptr()

    def maker(self, arrays: Sequence[tuple[tuple[int, ...], np.dtype]]) -> Callable[[Any], list[Any]]:
        """Compiled PyTorch allocates past the dispatcher, in half the time, but only on the current device."""
        torch, slowly, ordinal = sys.modules["torch"], super().maker(arrays), self.ordinal
        empty = getattr(torch._C._dynamo.guards, "_empty_strided_cuda", None)
        if empty is None or type(self.owner) is not torch.Tensor:
            return slowly
        arrays = [(tuple(map(int, shape)), dtype) for shape, dtype in arrays]  # it takes no integer of NumPy's
        layouts = [(shape, c_strides(shape, 1), torch_dtype(dtype)) for shape, dtype in arrays]
        current_device = torch._C._cuda_getDevice
        if not layouts:
            return lambda owner: []
        if len(layouts) == 1:
            make = partial(empty, *layouts[0])
            return lambda owner: [make()] if current_device() == ordinal else slowly(owner)
        return lambda owner: [*starmap(empty, layouts)] if current_device() == ordinal else slowly(owner)

    def strided(self, flat: Any, shape: tuple[int, ...], strides: tuple[int, ...]) -> Any:
        return flat.as_strided(shape, [stride // flat.itemsize for stride in strides])

    @staticmethod
    def note_written(owner: Any) -> None:
        sys.modules["torch"].autograd.graph.increment_version(owner)


class _CupyArray(CudaArray):
    __slots__ = ()

    address_of = attrgetter("data.ptr")

    @staticmethod
    def stream_on(ordinal: int) -> int:
        return sys.modules["cupy"].cuda.get_current_stream(ordinal).ptr or LEGACY_STREAM

    def new(self, shape: tuple[int, ...], dtype: np.dtype) -> tuple[Any, int]:
        with self.owner.device:
            array = sys.modules["cupy"].empty(shape, dtype.name if dtype.kind == "V" else dtype)
        return array, array.data.ptr

    def strided(self, flat: Any, shape: tuple[int, ...], strides: tuple[int, ...]) -> Any:
        return sys.modules["cupy"].ndarray(shape, flat.dtype, flat.data, strides)


class _Foreign(CudaArray):
    """An array of a library of which argred knows only what the two protocols tell."""

    stream = results_stream = LEGACY_STREAM
    frees_in_order = False


def _from_dlpack(x: Any) -> CudaArray:
    gpu = open_gpu(int(x.__dlpack_device__()[1]))
    with gpu:  # some libraries export only from the current device
        view = nvidia("core.utils").StridedMemoryView.from_dlpack(x, stream_ptr=LEGACY_STREAM)
    try:
        dtype = _known(view.dtype.name)
    except (TypeError, NotImplementedError) as error:
        raise DtypeError(f"the dtype of this {type(x).__name__} is not supported: {error}") from error
    strides = view.strides and tuple([dtype.itemsize * step for step in view.strides])
    array = _Foreign(view, gpu.ordinal, view.ptr, dtype, view.shape, strides)
    array.is_writable = not view.readonly
    return array


def _from_interface(x: Any, interface: Any) -> CudaArray:
    """cuda-core could read this too, but only from version 3 on, and PyTorch writes version 2."""
    (address, is_read_only), dtype = interface["data"], np.dtype(interface["typestr"])
    if interface.get("mask") is not None:
        raise ArgumentError(f"this {type(x).__name__} has a mask. Pass its data, and the mask as where=.")
    _known(dtype.name)
    shape, strides = tuple(map(int, interface["shape"])), interface.get("strides")
    if not address and 0 not in shape:
        raise ArgumentError(f"this {type(x).__name__} has elements, and no memory.")
    ordinal = _device_with(address, type(x).__name__) if address else current_ordinal()
    array = _Foreign(x, ordinal, int(address or 0), dtype, shape, strides and tuple(map(int, strides)))
    array.stream, array.is_writable = int(interface.get("stream") or LEGACY_STREAM), not is_read_only
    return array


def _device_with(address: int, kind: str) -> int:
    cu = started_driver()
    status, ordinal = cu.cuPointerGetAttribute(cu.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address)
    if status:
        raise ArgumentError(f"this {kind} is not in memory that the CUDA driver knows ({status.name}).")
    gpu = open_gpu(int(ordinal))
    with gpu:
        status, context = cu.cuPointerGetAttribute(cu.CUpointer_attribute.CU_POINTER_ATTRIBUTE_CONTEXT, address)
    if not status and int(context) not in (0, int(gpu.context)):  # memory from a pool has none
        raise ArgumentError(f"this {kind} belongs to a CUDA context of its own. argred uses the device's primary one.")
    return gpu.ordinal
