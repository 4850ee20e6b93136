"""The GPU of the CUDA tests: a real one where PyTorch sees it, and else the stand-in."""

import importlib
import tempfile
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import pytest
import torch
from cuda_stand_in.driver import Driver
from cuda_stand_in.libraries import StandInGpu

from argred.backends.cuda import backend, compiler, driver, residency

HAS_GPU = torch.cuda.is_available()
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")
needs_stand_in = pytest.mark.skipif(HAS_GPU, reason="looks into the stand-in for the driver")


class RealGpu:
    """What the tests need of PyTorch and CuPy."""

    Tensor = torch.Tensor

    def __init__(self):
        self.cupy, self.n_devices = importlib.import_module("cupy"), torch.cuda.device_count()

    def tensor(self, array, device=0):
        return torch.as_tensor(array).to(f"cuda:{device}")

    def pinned(self, array):
        return torch.tensor(array).pin_memory()

    def cupy_array(self, array, device=0):
        with self.cupy.cuda.Device(device):
            return self.cupy.array(array, order="C", blocking=True)

    def host(self, x):
        if isinstance(x, self.cupy.ndarray):
            return x.get()
        return (x.float() if x.dtype is torch.bfloat16 else x).numpy(force=True)

    def write_late(self, x, array):
        """Fill *x* on its library's current stream, some 0.1 s from now."""
        is_cupy = isinstance(x, self.cupy.ndarray)
        source = self.cupy_array(array) if is_cupy else self.tensor(array)
        handle = self.cupy.cuda.get_current_stream().ptr if is_cupy else torch.cuda.current_stream().cuda_stream
        with torch.cuda.stream(torch.cuda.ExternalStream(handle) if handle else torch.cuda.default_stream()):
            torch.cuda._sleep(200_000_000)
        x[...] = source

    def new_stream(self, device=0):
        return torch.cuda.Stream(device)

    @contextmanager
    def using(self, stream, library):
        with torch.cuda.stream(stream) if library == "torch" else self.cupy.cuda.ExternalStream(stream.cuda_stream):
            yield stream.cuda_stream

    def captured(self, function):
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            results = function()
        return results, graph.replay

    def interface_of(self, x):
        return x.__cuda_array_interface__

    def dlpack_of(self, x, **options):
        return x.__dlpack__(**options)

    def from_dlpack(self, x):
        return self.host(torch.from_dlpack(x))

    def finish(self):
        for device in range(self.n_devices):
            torch.cuda.synchronize(device)


@cache
def _stand_in():
    """It is made once, because the bindings never let go of a library."""
    folder = tempfile.TemporaryDirectory()
    return Driver(Path(folder.name)), folder


@contextmanager
def some_gpu():
    if HAS_GPU:
        yield RealGpu()
        return
    fake, _ = _stand_in()

    def cubin_of(source, *arguments):
        return fake.note_source(compiler.cubin_of(source, *arguments), source)

    with pytest.MonkeyPatch.context() as patch:
        for module in (backend, residency):
            patch.setattr(module, "cubin_of", cubin_of)
        fake.is_plugged_in = True
        try:
            yield StandInGpu(fake, patch)
        finally:
            fake.is_plugged_in = False  # other tests of this process see no GPU
            driver.started_driver.cache_clear()
            fake.finish()


class Dlpack:
    """An array of an unknown library, which has only DLPack."""

    def __init__(self, gpu, array):
        self.gpu, self.array = gpu, array

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, **options):
        return self.gpu.dlpack_of(self.array, **options)


class Interface:
    """One that has only ``__cuda_array_interface__``: that of a CuPy array, with some *changes*."""

    def __init__(self, gpu, array, **changes):
        self.array, self.__cuda_array_interface__ = array, gpu.interface_of(array) | changes
