"""PyTorch and CuPy on the stand-in, with the methods of ``RealGpu`` in ``gpus.py``.

Like the real ones, they have a current stream for each thread and device, and reuse memory in its order.
"""

import ctypes
import sys
import threading
import weakref
from contextlib import contextmanager
from functools import partial
from math import prod
from types import SimpleNamespace

import numpy as np
import torch

from cuda_stand_in.driver import LEGACY


class Current(threading.local):
    def __init__(self):
        self.streams, self.cupy_device = {}, 0


class StandInGpu:
    n_devices = 2

    def __init__(self, driver, monkeypatch):
        self.driver, self.current = driver, Current()
        gpu = self

        class Tensor(torch.Tensor):
            is_cuda, is_cpu = True, False

            def get_device(self):
                return driver.block_with(self.untyped_storage().data_ptr()).device

            def new_empty(self, size, dtype):
                return gpu._tensor(self.get_device(), size, dtype)

            def resolve_neg(self):
                return gpu.tensor(super().resolve_neg(), self.get_device())

        class Device(SimpleNamespace):
            def __enter__(self):
                self.before, gpu.current.cupy_device = gpu.current.cupy_device, self.id

            def __exit__(self, *error):
                gpu.current.cupy_device = self.before

        class ndarray:
            def __init__(self, shape, dtype, memptr, strides=None):
                self.view = np.ndarray(shape, dtype, memptr.memory, memptr.ptr - memptr.memory.ctypes.data, strides)
                self.shape, self.dtype, self.strides, self.data = shape, self.view.dtype, self.view.strides, memptr
                self.device = Device(id=driver.block_with(memptr.memory.ctypes.data).device)

            def _like(self, view):
                pointer = SimpleNamespace(memory=self.data.memory, ptr=view.ctypes.data)
                return ndarray(view.shape, view.dtype, pointer, view.strides)

            def __getitem__(self, index):
                return self._like(self.view[index])

            def reshape(self, *shape):
                return self._like(self.view.reshape(*shape))

            def transpose(self, *axes):
                return self._like(self.view.transpose(*axes))

        def empty(shape, dtype):
            memory = self._memory(self.current.cupy_device, prod(shape) * np.dtype(dtype).itemsize)
            return ndarray(shape, dtype, SimpleNamespace(memory=memory, ptr=memory.ctypes.data))

        self.Tensor, self.Device = Tensor, Device
        cuda = SimpleNamespace(get_current_stream=lambda device: SimpleNamespace(ptr=self._stream_of(device)))
        self.cupy = SimpleNamespace(ndarray=ndarray, empty=empty, cuda=cuda)
        monkeypatch.setitem(sys.modules, "cupy", self.cupy)
        monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", self._stream_of, raising=False)

    def _stream_of(self, device):
        return self.current.streams.get(device, 0)

    def _memory(self, device, n_bytes):
        address = self.driver.allocate(device, n_bytes)
        memory = (ctypes.c_uint8 * max(n_bytes, 16)).from_address(address)
        if self.driver.streams[device, self._stream_of(device) or LEGACY].graph is None:  # a graph keeps its memory
            free = partial(self.driver.free, address)
            weakref.finalize(memory, self.driver.enqueue, device, self._stream_of(device), free).atexit = False
        return np.frombuffer(memory, np.uint8)

    def _tensor(self, device, shape, dtype):
        n_bytes = prod(shape) * dtype.itemsize
        memory = torch.from_numpy(self._memory(device, n_bytes))
        return memory[:n_bytes].view(dtype).view(tuple(shape)).as_subclass(self.Tensor)

    def tensor(self, array, device=0):
        source = torch.as_tensor(array)
        return self._tensor(device, source.shape, source.dtype).copy_(source)

    def pinned(self, array):
        tensor = torch.tensor(array)
        self.driver.pinned.add(tensor.data_ptr())
        return tensor

    def cupy_array(self, array, device=0):
        with self.Device(id=device):
            result = self.cupy.empty(array.shape, array.dtype)
        result.view[...] = array
        return result

    def _host_view(self, x):
        return x.view if isinstance(x, self.cupy.ndarray) else x.as_subclass(torch.Tensor).detach()

    def _device_of(self, x):
        return x.device.id if isinstance(x, self.cupy.ndarray) else x.get_device()

    def host(self, x):
        """Waits for the current stream alone."""
        self.driver.finish(self._device_of(x), self._stream_of(self._device_of(x)))
        view = self._host_view(x)
        if isinstance(view, torch.Tensor):
            view = (view.float() if view.dtype is torch.bfloat16 else view).numpy()
        return view.copy()

    def write_late(self, x, array):
        """Fill *x* on the current stream, but not at once."""
        view, device = self._host_view(x), self._device_of(x)
        source = torch.tensor(array) if isinstance(view, torch.Tensor) else array.copy()
        self.driver.enqueue(device, self._stream_of(device), partial(view.__setitem__, ..., source))

    def new_stream(self, device=0):
        return device, self.driver.new_stream(device)

    @contextmanager
    def using(self, stream, library):
        """Both libraries share the current stream here."""
        before = self.current.streams
        self.current.streams = {**before, stream[0]: stream[1]}
        try:
            yield stream[1]
        finally:
            self.current.streams = before

    def captured(self, function):
        """The results of *function*, and a function that replays its work on the current stream."""
        self.driver.finish()
        with self.using(key := self.new_stream(), "torch"):
            graph = self.driver.streams[key].graph = []
            try:
                results = function()
            finally:
                self.driver.streams[key].graph = None
        return results, lambda: [self.driver.enqueue(0, self._stream_of(0), command) for command in graph]

    def interface_of(self, x):
        view = x.view
        layout = {"shape": view.shape, "strides": view.strides, "typestr": view.dtype.str}
        return {**layout, "data": (view.ctypes.data, False), "stream": self._stream_of(x.device.id) or 1, "version": 3}

    def dlpack_of(self, x, *, stream=None, **options):
        device = self._device_of(x)
        producer = self.driver.streams[device, self._stream_of(device) or LEGACY]
        if stream != -1 and producer is not self.driver.streams[device, stream or LEGACY]:
            self.driver.enqueue(device, stream, partial(producer.run_until, producer.n_given))
        return self._host_view(x).__dlpack__(**options)

    def from_dlpack(self, x):
        """A copy on the host, taken as another library would: through a capsule, on the current stream."""
        _, device = x.__dlpack_device__()
        capsule = x.__dlpack__(stream=self._stream_of(device) or LEGACY, max_version=(1, 0))
        self.driver.finish(device, self._stream_of(device))
        pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        managed = pointer_in(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor_versioned")
        place = (ctypes.c_int * 2).from_address(managed + 40)
        assert tuple(place) == (2, device)
        place[:] = 1, 0  # the same memory, as the CPU's
        tensor = torch.utils.dlpack.from_dlpack(capsule)
        return (tensor.float() if tensor.dtype is torch.bfloat16 else tensor).numpy().copy()

    def finish(self):
        self.driver.finish()
