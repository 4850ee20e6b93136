"""The arrays of PyTorch, of CuPy and of other libraries for CUDA, on the GPU or on the host."""

from __future__ import annotations

import contextlib
import sys
from typing import Any

import numpy as np

from argred.backends.cuda.libraries import cuda_array, dtype_of_torch, is_foreign, is_tensor
from argred.dtypes import BFLOAT16

_OF_TENSOR = np.dtype((BFLOAT16.type, [("upper_half", np.uint16)]))  # a bfloat16 that the results tell from any other


def adopted(x: Any) -> Any:
    """*x* as a ``CudaArray`` or as a NumPy array, if it is of one of these libraries. Else *x* itself."""
    if is_tensor(x):
        return cuda_array(x) or (as_numpy(x) if x.is_cpu else x)
    if is_foreign(x) and (hasattr(type(x), "__array__") or hasattr(x, "__array_interface__")):
        with contextlib.suppress(TypeError):  # one that agrees to be copied, as JAX's does, counts as host data
            return np.asanyarray(x)
    return cuda_array(x) or x


def as_numpy(tensor: Any, *, is_brief: bool = False) -> np.ndarray:
    """The memory of a tensor on the CPU, or a copy of that of any other.

    PyTorch then refuses to resize the tensor ever again. That is spared if the view *is_brief*, and ends with the call.
    """
    torch = sys.modules["torch"]
    if dtype_of_torch(tensor.dtype) is BFLOAT16:
        return as_numpy(tensor.detach().resolve_neg().view(torch.int16), is_brief=is_brief).view(_OF_TENSOR)
    if is_brief and tensor.is_cpu and tensor.layout is torch.strided and not tensor.is_neg() and tensor.data_ptr():
        return np.from_dlpack(_Capsule(torch.to_dlpack(tensor)))
    return np.asarray(tensor.numpy(force=True))


class _Capsule:
    """Hands NumPy a tensor's memory. The tensor's own ``__dlpack__`` takes as long as a small call."""

    def __init__(self, capsule: Any) -> None:
        self.capsule = capsule

    def __dlpack__(self, **options: Any) -> Any:
        return self.capsule


def widened(values: Any) -> Any:
    """A result as the user gets it. NumPy has no bfloat16 of its own, so such a tensor's values come as float32."""
    return as_float32(values) if getattr(getattr(values, "dtype", None), "names", None) == _OF_TENSOR.names else values


def as_float32(values: Any) -> Any:
    """The same numbers as these of a bfloat16, which is the upper half of a float32."""
    return np.asarray(np.asarray(values).view(np.uint16).astype(np.uint32) << 16).view(np.float32)[()]
