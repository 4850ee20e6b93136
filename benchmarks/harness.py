"""What the benchmarks share: the device, the peers, the read limit and the clock."""

import argparse
import csv
import importlib
import os
import statistics
import time
import warnings
from dataclasses import dataclass
from functools import cache, partial
from math import floor, log10
from pathlib import Path
from typing import Any

import loopy as lp
import numpy as np
import pyopencl as cl
import pyopencl.array
from pyopencl.tools import ImmediateAllocator, MemoryPool

import argred
from argred.backends.c.backend import CBackend
from argred.backends.opencl.devices import all_devices
from argred.runtime.devices import backend_for, default_queue, open_device

warnings.simplefilter("ignore", lp.diagnostic.ParameterFinderWarning)
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def median_seconds(call, budget=0.4):
    """The median of at least 3 warm calls, and of as many more as fit the budget."""
    start = time.perf_counter()
    call()
    while time.perf_counter() - start < budget / 8:
        call()
    times, start = [], time.perf_counter()
    while len(times) < 3 or (time.perf_counter() - start < budget and len(times) < 500):
        before = time.perf_counter()
        call()
        times.append(time.perf_counter() - before)
    return statistics.median(times)


def installed(name):
    try:
        return importlib.import_module(name)
    except ImportError:
        return None


@dataclass
class Library:
    """How to give a library its data, wait for it, and fetch its result."""

    name: str
    module: Any
    upload: Any
    wait: Any
    download: Any


def on_tensors(name, module, device="cuda"):
    """A library that takes PyTorch's tensors. It waits for its stream, as CuPy does, and OpenCL for its queue."""
    torch = importlib.import_module("torch")
    stream = torch.cuda.current_stream() if device == "cuda" else None
    wait = (lambda r: r) if stream is None else (lambda r: stream.synchronize())
    return Library(name, module, lambda a: torch.from_numpy(a).to(device), wait, lambda r: np.asarray(r.cpu()).copy())


def compiled(function):
    """*function* under ``torch.compile``, for one set of sizes. Whatever was compiled before is forgotten."""
    torch = importlib.import_module("torch")
    torch.compiler.reset()
    return torch.compile(lambda *arguments: function(*arguments), dynamic=False, fullgraph=True)


class Bench:
    """On a CPU the arrays are NumPy's. On a GPU they stay on the device, and results come from a pool.

    A CPU is measured on the back end that host data goes to, which ``ARGRED_BACKEND`` can change. A GPU is measured
    on OpenCL, or if *gpu* is ``"cuda"``, on PyTorch's tensors.
    """

    def __init__(self, gpu, with_peers=True):
        self.gpu, self.cuda = gpu, gpu == "cuda"
        self.kind = "cuda" if self.cuda else "gpu" if gpu else "cpu"
        gpus = [d for d in all_devices().values() if d.type & cl.device_type.GPU]
        self.queue = (open_device(gpus[0]) if gpus else "there is no GPU") if gpu else default_queue()
        self.native = not gpu and isinstance(backend_for(), CBackend)
        if not (self.native or isinstance(self.queue, cl.CommandQueue)):
            raise SystemExit(f"No device to measure: {self.queue or 'run argred devices'}")
        self.device = self.queue and self.queue.device
        self.name = backend_for().processor().name if self.native else self.device.name
        self.pool = self.queue and MemoryPool(ImmediateAllocator(self.queue))
        self.placement = {} if self.native else {"queue": self.queue}
        self.unit, self.scale = ("µs", 1e6) if gpu else ("ms", 1e3)
        self.ours = Library("argred", argred, lambda a: a, lambda r: r, np.asarray)
        if gpu:
            self.ours.upload = lambda a: cl.array.to_device(self.queue, a, allocator=self.pool)
            self.ours.wait, self.ours.download = lambda r: self.queue.finish(), lambda r: r.get()
        # A kernel's executor takes device arrays and does not wait, on a CPU too.
        self.kernels = Library("argred", lp, self._shared, lambda r: self.queue.finish(), lambda r: r.get())
        if self.native:
            self.kernels = Library("argred", lp, lambda a: a, lambda r: r, np.array)
        if self.cuda:
            self.ours = self.kernels = on_tensors("argred", argred)
        self.peers = list(self._gpu_peers() if gpu else self._cpu_peers()) if with_peers else []

    def _shared(self, a):
        return self.wrap(cl.array.to_device(self.queue, a, self.pool) if self.gpu else a, cl.mem_flags.READ_WRITE)

    def _cpu_peers(self):
        yield Library("NumPy", np, lambda a: a, lambda r: r, np.asarray)
        if torch := installed("torch"):
            yield Library("PyTorch", torch, torch.from_numpy, lambda r: r, lambda r: r.numpy())

    def _gpu_peers(self):
        if (torch := installed("torch")) and torch.cuda.is_available():
            yield on_tensors("PyTorch", torch)
        if cupy := installed("cupy"):
            yield Library("CuPy", cupy, cupy.asarray, lambda r: cupy.cuda.Stream.null.synchronize(), cupy.asnumpy)
        if (jax := installed("jax")) and jax.default_backend() == "gpu":
            jax.config.update("jax_enable_x64", True)
            yield Library("JAX", jax.numpy, jax.device_put, lambda r: r.block_until_ready(), np.asarray)

    def describe(self):
        versions = [
            f"{p.name} {importlib.import_module(p.module.__name__.split('.')[0]).__version__}" for p in self.peers
        ]
        if self.native:
            return f"{self.name}, {backend_for().processor().units} threads; {', '.join(versions)}"
        units, driver = self.device.max_compute_units, self.device.driver_version
        return f"{self.name}, {units} compute units, OpenCL driver {driver}; {', '.join(versions)}"

    def parallelized(self, t_unit, sizes):
        if self.native:
            return argred.parallelize(t_unit.copy(target=lp.ExecutableCTarget()), "cpu", sizes)
        if self.cuda:
            return argred.parallelize(t_unit.copy(target=lp.CudaTarget()), "cuda", sizes)
        return argred.parallelize(t_unit, self.device, sizes)

    def launcher(self, t_unit):
        """loopy's executor for a unit from :meth:`parallelized`. It takes the arguments by name."""
        if self.native or self.cuda:
            return t_unit.executor()
        return partial(t_unit.executor(self.queue.context), self.queue, allocator=self.pool)

    def wrap(self, a, access=cl.mem_flags.READ_ONLY):
        """A device array for loopy's executor. On a CPU it is the NumPy array's own memory."""
        if isinstance(a, cl.array.Array):
            return a
        buffer = cl.Buffer(self.queue.context, access | cl.mem_flags.USE_HOST_PTR, hostbuf=a)
        return cl.array.Array(self.queue, a.shape, a.dtype, data=buffer)

    def measure(self, library, call, budget=0.4, fetch=True):
        """The time of *call* from launch to finish, and its result on the host."""
        seconds = median_seconds(lambda: library.wait(call()), budget)
        return self.scale * seconds, library.download(call()) if fetch else None

    def compare(self, contenders, budget=0.2, fetch=True):
        """Times and results by name. The contenders take turns, so that a change of load hits all of them."""
        times, results = {name: [] for name, _, _ in contenders}, {}
        for turn in range(5):
            for name, library, call in contenders:
                if turn == 0 or times[name][0] < self.scale * (0.02 if self.gpu else 0.15):  # a slow one gets one turn
                    time, result = self.measure(library, call, budget, fetch and turn == 0)
                    results.setdefault(name, result)
                    times[name].append(time)
        return {name: statistics.median(values) for name, values in times.items()}, results

    def limit(self, inputs, n_results):
        """The time to sum the bytes of *inputs* and to fill an array of results: the best of several grids."""
        if self.queue is None:  # the kernel is written for OpenCL
            return None
        n_bytes, times = sum(a.nbytes for a in inputs), []
        data = self._words(n_bytes)
        for groups, items, streams in [(u, 256, 4) for u in (8, 32)] if self.gpu else [(4, 1, s) for s in (1, 2, 4)]:
            groups *= self.device.max_compute_units
            width = 4 if self.gpu else 16
            chunk = groups * items * streams * width * 4
            kernel = _read_kernel(self.queue.context, groups, items, streams, width, self.gpu)
            sums = cl.array.empty(self.queue, (groups, items, width), np.uint32)
            steps, fills = n_bytes // chunk, n_results // (groups * items)

            size = max(fills * groups * items, 1)
            out = cl.array.empty(self.queue, size, np.int64) if self.gpu else self._shared(np.empty(size, np.int64))
            arguments = {"a": data, "sums": sums, "out": out, "steps": steps, "fills": fills}

            def call(kernel=kernel, arguments=arguments):
                kernel(self.queue, **arguments)
                self.queue.finish()

            # The grid covers all but a remainder of the bytes.
            if steps:
                times.append(self.scale * median_seconds(call, 0.15) * n_bytes / (steps * chunk))
        return min(times, default=None)

    def _words(self, n_bytes):
        if getattr(self, "words", None) is None or self.words.nbytes != n_bytes:
            host = np.ones(n_bytes // 4 + 16, np.uint32)  # the kernel reads aligned vectors
            self.words = self._shared(host[-host.ctypes.data % 64 // 4 :][: n_bytes // 4])
        return self.words


@cache
def _read_kernel(context, groups, items, streams, width, gpu):
    place = "step, u, g, l" if gpu else "g, u, step, l"
    sizes = {"step": "steps", "u": streams, "g": groups, "l": items}
    shape = ", ".join(str(sizes[name]) for name in place.split(", "))
    fill = f"(f*{groups} + g)*{items} + l" if gpu else "g*fills + f"
    kernel = lp.make_kernel(
        [
            f"{{[g, l]: 0<=g<{groups} and 0<=l<{items}}}",
            f"{{[step, u, v]: 0<=step<steps and 0<=u<{streams} and 0<=v<{width}}}",
            f"{{[v0]: 0<=v0<{width}}}",
            f"{{[v1]: 0<=v1<{width}}}",
            "{[f]: 0<=f<fills}",
        ],
        f"""
        for g, l
            total[v0] = 0  {{id=clear}}
            total[v] = total[v] + a[{place}, v]  {{id=add, dep=clear}}
            sums[g, l, v1] = total[v1]  {{dep=add}}
            out[{fill}] = f
        end
        """,
        [
            lp.GlobalArg("a", np.uint32, shape=f"{shape}, {width}", dim_tags="c,c,c,c,vec"),
            lp.GlobalArg("sums", np.uint32, shape=(groups, items, width), dim_tags="c,c,vec"),
            lp.GlobalArg("out", np.int64, shape=None),
            lp.TemporaryVariable("total", np.uint32, (width,), lp.AddressSpace.PRIVATE, dim_tags="vec"),
            lp.ValueArg("steps,fills", np.int32),
        ],
        lang_version=(2018, 2),
        silenced_warnings="v1_scheduler_fallback;write_race(*)",
        options=lp.Options(skip_arg_checks=True, no_numpy=True, cl_exec_manage_array_events=False),
    )
    kernel = lp.tag_inames(kernel, {"g": "g.0", "l": "l.0", "u": "unr", "v": "vec", "v0": "vec", "v1": "vec"})
    return lp.prioritize_loops(kernel, "step,u").executor(context)


def random_array(shape, dtype, seed=0):
    rng = np.random.default_rng(seed)
    if np.dtype(dtype).kind in "iu":
        low = max(np.iinfo(dtype).min + 1, -100)  # a reduction could stop at the type's extreme
        return rng.integers(low, low + 200, shape, dtype)
    return rng.random(shape, np.float64 if dtype == np.float64 else np.float32).astype(dtype, copy=False)


def report(header, rows, path=None):
    """Print a table, and save it as CSV for the manual, which has no use for the targets."""

    def cell(x):
        if x is None or isinstance(x, str):
            return x or ""
        return f"{x:.{1 - floor(log10(x)) if 0 < x < 0.1 else 2 if x < 10 else int(x < 100)}f}"

    lines = [header, *([cell(x) for x in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for first, *rest in lines:
        print(first.ljust(widths[0]), *map(str.rjust, rest, widths[1:]), sep="  ")
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file, lineterminator="\n").writerows(
                [text for text, title in zip(line, header, strict=True) if title != "Target"] for line in lines
            )


def options_parser(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--gpu", action="store_true", help="measure the first GPU, not the default device")
    text = "the same through the CUDA back end, on PyTorch's tensors"
    parser.add_argument("--cuda", dest="gpu", action="store_const", const="cuda", help=text)
    parser.add_argument("--out", type=Path, help="a folder for the results")
    return parser
