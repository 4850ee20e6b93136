"""NVIDIA's driver: its errors, its devices, and the order between two streams."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from math import inf
from typing import Any

import loopy as lp

from argred.backends.base import BackendState, Memo, Processor
from argred.errors import ArgredError

LEGACY_STREAM = 1  # the default stream, under the number that does not depend on how a library was built
_LOCAL_BYTES = 48 << 10  # the most that a kernel can declare, on every GPU
_CLUSTER, _WHOLE_GPU = 8, 64  # groups, which fit every GPU but a small one or a slice, with fewer compute units
_UNTOUCHED_BYTES = 256
_API_VERSION = 12000


class CudaError(ArgredError, RuntimeError):
    """The driver or NVRTC is missing, or has refused something."""


@cache
def nvidia(module: str) -> Any:
    """A module of NVIDIA's package ``cuda``."""
    try:
        return import_module(f"cuda.{module}")
    except ImportError as error:
        raise CudaError(f"CUDA needs an extra that is missing ({error}). Run: pip install 'argred[cuda]'") from error


def checked(answer: tuple[Any, ...]) -> Any:
    """The value that a function of the driver has returned behind its status."""
    if answer[0]:
        _, text = nvidia("bindings.driver").cuGetErrorString(answer[0])
        raise CudaError(f"the CUDA driver reports {answer[0].name}: {(text or b'no more').decode()}.")
    return answer[-1]


@cache
def started_driver() -> Any:
    """The module with the driver's functions."""
    cu = nvidia("bindings.driver")
    try:
        checked(cu.cuInit(0))
    except RuntimeError as error:  # also what the bindings raise if there is no library
        raise CudaError(f"CUDA needs an NVIDIA GPU and its driver: {str(error).rstrip('.')}.") from error
    return cu


def _bare_function(name: str) -> Any:
    """A function of the driver, for pointers from :mod:`ctypes`. The bindings' conversions would double a launch."""
    status, address, _ = started_driver().cuGetProcAddress(name.encode(), _API_VERSION, 0)
    function = ctypes.CFUNCTYPE(ctypes.c_int)(checked((status, address)))
    function.argtypes = None  # type: ignore[assignment]
    return function


def device_count() -> int:
    return int(checked(started_driver().cuDeviceGetCount()))


def current_ordinal() -> int:
    """The device that this thread uses, as PyTorch and CuPy set it, or else the first."""
    status, device = started_driver().cuCtxGetDevice()
    return 0 if status else int(device)


def _attribute(device: Any, name: str) -> int:
    cu = started_driver()
    return int(checked(cu.cuDeviceGetAttribute(getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}"), device)))


@cache
def describe_gpu(ordinal: int) -> tuple[Processor, str]:
    """A device's limits, and the name of its architecture. Unlike opening it, this takes none of its memory."""
    cu = started_driver()
    if not 0 <= ordinal < (count := device_count()):
        raise CudaError(f"there is no CUDA device {ordinal}. The driver sees {count}.")
    device = checked(cu.cuDeviceGet(ordinal))
    units, threads, major, minor, has_clusters = (
        _attribute(device, name)
        for name in ("MULTIPROCESSOR_COUNT", "MAX_THREADS_PER_BLOCK", "COMPUTE_CAPABILITY_MAJOR",
                     "COMPUTE_CAPABILITY_MINOR", "CLUSTER_LAUNCH")
    )  # fmt: skip
    name = checked(cu.cuDeviceGetName(256, device)).partition(b"\0")[0].decode().strip()
    cluster = _CLUSTER if has_clusters and units >= _WHOLE_GPU else 1
    processor = Processor("gpu", f"CUDA {name}", units, threads, _LOCAL_BYTES, lp.CudaTarget, max_cluster=cluster)
    return processor, f"sm_{major}{minor}"


class Gpu:
    """A device in its primary context, which is the one that PyTorch and CuPy use.

    Inside ``with gpu`` that context is current. Afterwards the thread has the one that it had before.
    """

    def __init__(self, ordinal: int) -> None:
        self.cu, self.ordinal = started_driver(), ordinal
        self.processor, self.architecture = describe_gpu(ordinal)
        device = checked(self.cu.cuDeviceGet(ordinal))
        self.unit_items = _attribute(device, "MAX_THREADS_PER_MULTIPROCESSOR")
        self.context = checked(self.cu.cuDevicePrimaryCtxRetain(device))
        self._context_address, self.get_context = int(self.context), _bare_function("cuCtxGetCurrent")
        self.launch = _bare_function("cuLaunchKernelEx")
        self.state = BackendState(self, Memo(512), shares_memory=False, max_bytes=inf)
        self._modules: dict[bytes, Any] = {}  # never unloaded, since a captured graph may launch their functions
        self.untouched = self._zeros()

    def __enter__(self) -> Any:
        checked(self.cu.cuCtxPushCurrent(self.context))
        return self.cu

    def __exit__(self, *error: object) -> None:
        self.cu.cuCtxPopCurrent()

    def is_current(self) -> bool:
        self.get_context(ctypes.byref(current := ctypes.c_void_p()))
        return current.value == self._context_address

    @contextmanager
    def beside_capture(self) -> Iterator[Any]:
        """Like ``with gpu``, for calls that the capture of a graph would otherwise forbid in every thread."""
        with self as cu:
            mode = checked(cu.cuThreadExchangeStreamCaptureMode(cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED))
            try:
                yield cu
            finally:
                cu.cuThreadExchangeStreamCaptureMode(mode)

    def _zeros(self) -> int:
        """Memory for the arrays that a launch does not touch. A stream of its own fills it, behind no other work."""
        with self.beside_capture() as cu:
            address = int(checked(cu.cuMemAlloc(_UNTOUCHED_BYTES)))
            stream = checked(cu.cuStreamCreate(int(cu.CUstream_flags.CU_STREAM_NON_BLOCKING)))
            checked(cu.cuMemsetD32Async(address, 0, _UNTOUCHED_BYTES // 4, stream))
            checked(cu.cuStreamSynchronize(stream))
            checked(cu.cuStreamDestroy(stream))
        return address

    def function(self, cubin: bytes, name: str) -> Any:
        with self.beside_capture() as cu:
            if cubin not in self._modules:
                self._modules[cubin] = checked(cu.cuModuleLoadData(cubin))
            return checked(cu.cuModuleGetFunction(self._modules[cubin], name.encode()))

    def stack_bytes(self, function: Any) -> int:
        """The memory that each thread of a function needs for what its registers do not hold."""
        with self.beside_capture() as cu:
            size = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES
            return int(checked(cu.cuFuncGetAttribute(size, function)))

    def is_capturing(self, stream: int) -> bool:
        with self as cu:
            return bool(checked(cu.cuStreamIsCapturing(stream)))

    def event_after(self, stream: int) -> Any:
        """An event that follows all that is in *stream* now. The caller destroys it."""
        with self as cu:
            flags = int(cu.CUevent_flags.CU_EVENT_DISABLE_TIMING) | int(cu.CUevent_flags.CU_EVENT_BLOCKING_SYNC)
            event = checked(cu.cuEventCreate(flags))
            checked(cu.cuEventRecord(event, stream))
            return event

    def order(self, earlier: int, later: int) -> None:
        """Make the stream *later* wait for all that is in *earlier* now. The host does not wait."""
        if earlier != later:
            event = self.event_after(earlier)
            with self as cu:
                answer = cu.cuStreamWaitEvent(later, event, 0)
                cu.cuEventDestroy(event)
            checked(answer)


open_gpu = cache(Gpu)
