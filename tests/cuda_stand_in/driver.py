"""A CUDA driver with two devices, which is stricter than the real one.

A stream does nothing until the host waits for it, and then only what it must. So work that nothing orders runs in the
wrong order. A kernel may touch only live memory of its own device, and only at aligned addresses.
"""

import ctypes
import itertools
import mmap
import re
import struct
import subprocess
import threading
import traceback
from collections import deque
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace

HERE = Path(__file__).parent
LEGACY, RELAXED, N_DEVICES = 1, 2, 2
INVALID_VALUE, NO_DEVICE, INVALID_CONTEXT, INVALID_HANDLE, NOT_READY, IN_CAPTURE, UNKNOWN = (
    1,
    100,
    201,
    400,
    600,
    900,
    999,
)
ARENA_BYTES = 1 << 32
#: Threads in a block, multiprocessors, threads in one of those, the architecture, and clusters.
ATTRIBUTES = {1: 1024, 16: 2, 39: 2048, 75: 9, 76: 0, 120: 1}
KERNEL = re.compile(r"__global__ void (?:__cluster_dims__\(\d\) )?(?:__launch_bounds__\((\d+)(?:, \d+)?\) )?(\w+)\(")
ASSEMBLY = re.compile(r'asm(?: volatile)?\("(.*)" : (.*)\)$', re.MULTILINE)
#: The functions that stand for assembly, by a pattern of its text. Each takes the operands in that text's order.
EMULATED = {
    r"mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 .*": "multiply<1>",
    r"mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 .*": "multiply<2>",
    r"cvt.rn.f16x2.f32 %., %., %.;": "narrow",
    r"{ .reg .b16 l, h; mov.b32 {l, h}, %.; cvt.f32.f16 %., l; cvt.f32.f16 %., h; }": "widen",
}
CHECKED = [
    "-fsanitize=alignment,bounds,kernel-address", "--param=asan-instrumentation-with-call-threshold=0",
    "--param=asan-stack=0", "--param=asan-globals=0",
]  # fmt: skip
INT, WORD = POINTER(c_int), POINTER(c_uint64)
SIGNATURES = {}


class Refusal(Exception):
    """Its argument is the driver's status."""


def require(condition, status=INVALID_VALUE):
    if not condition:
        raise Refusal(status)


def exported(*types):
    def note(method):
        SIGNATURES[method.__name__] = types
        return method

    return note


def emulated(instruction):
    """A call in the place of the assembly for tensor cores, with the operands where its text has them."""
    operands = re.findall(r'"[+=]?[fr]"\((\w+)\)', instruction[2])
    for pattern, name in EMULATED.items():
        if re.fullmatch(pattern, instruction[1]):
            return f"{name}({', '.join(operands[int(k)] for k in re.findall(r'%(.)', instruction[1]))})"
    return instruction[0]


class Thread(threading.local):
    def __init__(self):
        self.contexts, self.capture_mode = [], 0


class Stream:
    def __init__(self, device):
        self.device, self.commands, self.graph = device, deque(), None
        self.n_given = self.n_done = 0

    def add(self, command):
        (self.commands if self.graph is None else self.graph).append(command)
        self.n_given += self.graph is None

    def run_until(self, count):
        while self.n_done < count:
            try:
                self.commands.popleft()()
            finally:
                self.n_done += 1


class Driver:
    """The functions of ``libcuda``, and what the tests ask of it. A context is 100 more than its device's number."""

    def __init__(self, folder):
        self.folder, self.path, self.is_plugged_in = folder, folder / "libcuda.so.1", True
        self.changed, self.thread, self.handles = threading.Condition(), Thread(), itertools.count(1000)
        self.streams = {(device, LEGACY): Stream(device) for device in range(N_DEVICES)}
        self.events, self.modules, self.functions, self.sources, self.blocks = {}, {}, {}, {}, {}
        self.pinned = set()  # addresses on the host
        self.n_waits = self.n_launches = self.n_pool_blocks = 0
        self.memory, self.owners = (mmap.mmap(-1, ARENA_BYTES, mmap.MAP_PRIVATE | 0x4000) for _ in range(2))
        self.top = self.arena = ctypes.addressof(ctypes.c_char.from_buffer(self.memory))
        self._build("-O1", "-Wl,-soname,libcuda.so.1", "-o", self.path, HERE / "libcuda.cpp")
        self.library = ctypes.CDLL(str(self.path))
        self._lookup = ctypes.CFUNCTYPE(c_void_p, c_char_p)(self._address_of)
        for name, value in [
            ("function_named", ctypes.cast(self._lookup, c_void_p).value),
            ("arena", self.arena),
            ("arena_bytes", ARENA_BYTES),
            ("owners", ctypes.addressof(ctypes.c_char.from_buffer(self.owners))),
        ]:
            c_void_p.in_dll(self.library, name).value = value
        self._callbacks = {
            name: ctypes.CFUNCTYPE(c_int, *types)(partial(self._call, name)) for name, types in SIGNATURES.items()
        }

    def _build(self, *arguments, source=None):
        command = ["g++", "-shared", "-fPIC", "-w", *map(str, arguments)]
        process = subprocess.run(command, input=source, text=True, capture_output=True)
        assert not process.returncode, process.stderr

    def _address_of(self, name):
        return ctypes.cast(self._callbacks.get(name.decode()), c_void_p).value

    def _call(self, name, *arguments):
        with self.changed:
            try:
                getattr(self, name)(*arguments)
            except Refusal as refusal:
                return refusal.args[0]
            except BaseException:
                traceback.print_exc()
                return UNKNOWN
            finally:
                self.changed.notify_all()
        return 0

    # For the tests

    def allocate(self, device, n_bytes, context=None):
        """New memory, which holds no zeros. Addresses are never used again."""
        with self.changed:
            address, self.top = self.top + 256, self.top + 512 + n_bytes + -n_bytes % 256
            self.blocks[address] = SimpleNamespace(device=device, size=n_bytes, context=context or 100 + device)
            ctypes.memset(address, 0xA5, n_bytes)
            self._mark(address, n_bytes, device + 1)
        return address

    def free(self, address):
        self._mark(address, self.blocks.pop(address).size, 0)

    def _mark(self, address, n_bytes, owner):
        self.owners[address - self.arena : address - self.arena + n_bytes] = bytes([owner]) * n_bytes

    def block_with(self, address):
        found = (block for start, block in list(self.blocks.items()) if 0 <= address - start <= block.size)
        return next(found, None)

    def new_stream(self, device):
        self.streams[device, handle := next(self.handles)] = Stream(device)
        return handle

    def enqueue(self, device, stream, command):
        with self.changed:
            self.streams[device, stream or LEGACY].add(command)

    def finish(self, device=None, stream=None):
        """Run one stream, or all."""
        with self.changed:
            for each in list(self.streams.values()) if device is None else [self.streams[device, stream or LEGACY]]:
                each.run_until(each.n_given)
            self.changed.notify_all()

    def note_source(self, cubin, source):
        self.sources[ctypes.cast(cubin, c_void_p).value] = source, cubin
        return cubin

    # What the functions share

    @property
    def device(self):
        require(self.thread.contexts, INVALID_CONTEXT)
        return self.thread.contexts[-1] - 100

    def _stream(self, handle):
        require((self.device, handle) in self.streams, INVALID_HANDLE)
        return self.streams[self.device, handle]

    def _outside_capture(self):
        is_capturing = any(stream.graph is not None for stream in self.streams.values())
        require(self.thread.capture_mode == RELAXED or not is_capturing, IN_CAPTURE)

    def _check_range(self, device, address, n_bytes):
        require(set(self.owners[address - self.arena : address - self.arena + n_bytes]) <= {device + 1})

    # Devices and contexts

    @exported(c_uint)
    def cuInit(self, flags):
        require(self.is_plugged_in, NO_DEVICE)

    @exported(INT)
    def cuDriverGetVersion(self, out):
        out[0] = 13000

    @exported(c_int, POINTER(c_char_p))
    def cuGetErrorString(self, status, out):
        out[0] = b"refused by the stand-in"

    @exported(INT)
    def cuDeviceGetCount(self, out):
        out[0] = N_DEVICES

    @exported(INT, c_int)
    def cuDeviceGet(self, out, ordinal):
        out[0] = ordinal

    @exported(INT, c_int, c_int)
    def cuDeviceGetAttribute(self, out, attribute, device):
        out[0] = ATTRIBUTES[attribute]

    @exported(c_void_p, c_int, c_int)
    def cuDeviceGetName(self, out, length, device):
        ctypes.memmove(out, b"Stand-in\0left over", 18)

    @exported(WORD, c_int)
    def cuDevicePrimaryCtxRetain(self, out, device):
        out[0] = 100 + device

    @exported(c_uint64)
    def cuCtxPushCurrent(self, context):
        self.thread.contexts.append(context)

    @exported(WORD)
    def cuCtxPopCurrent(self, out):
        out[0] = self.thread.contexts.pop()

    @exported(WORD)
    def cuCtxGetCurrent(self, out):
        out[0] = [0, *self.thread.contexts][-1]

    @exported(INT)
    def cuCtxGetDevice(self, out):
        out[0] = self.device

    # Memory

    @exported(WORD, c_size_t)
    def cuMemAlloc(self, out, n_bytes):
        self._outside_capture()
        out[0] = self.allocate(self.device, n_bytes)

    @exported(WORD, c_size_t, c_uint64)
    def cuMemAllocAsync(self, out, n_bytes, stream):
        out[0] = self.allocate(self._stream(stream).device, n_bytes)
        self.n_pool_blocks += 1

    @exported(c_uint64, c_uint64)
    def cuMemFreeAsync(self, address, stream):
        self._stream(stream).add(partial(self.free, address))
        self.n_pool_blocks -= 1

    @exported(c_void_p, c_int, c_uint64)
    def cuPointerGetAttribute(self, out, attribute, address):
        """The context, the kind of memory, whether it is managed, or the device."""
        require(block := self.block_with(address))
        kind, value = {
            1: (c_uint64, block.context), 2: (c_int, 2), 8: (c_int, 0), 9: (c_int, block.device),
        }[attribute]  # fmt: skip
        kind.from_address(out).value = value

    @exported(c_uint, INT, POINTER(c_void_p), c_uint64)
    def cuPointerGetAttributes(self, count, attributes, outs, address):
        for k in range(count):
            self.cuPointerGetAttribute(outs[k], attributes[k], address)

    def _write(self, address, data, handle):
        def write():
            self._check_range(stream.device, address, len(data))
            ctypes.memmove(address, data, len(data))

        (stream := self._stream(handle)).add(write)

    @exported(c_uint64, c_uint, c_size_t, c_uint64)
    def cuMemsetD32Async(self, address, word, count, stream):
        require(not address % 4)
        self._write(address, bytes(c_uint(word)) * count, stream)

    @exported(c_uint64, c_void_p, c_size_t, c_uint64)
    def cuMemcpyHtoDAsync(self, address, source, n_bytes, stream):
        require(self._stream(stream).graph is None, IN_CAPTURE)  # the real graph would read that address in each replay
        data = (ctypes.c_char * n_bytes).from_address(source)
        self._write(address, data if source in self.pinned else bytes(data), stream)

    @exported(c_void_p, c_uint64, c_size_t, c_uint64)
    def cuMemcpyDtoHAsync(self, target, address, n_bytes, stream):
        self._check_range(self.device, address, n_bytes)
        self._stream(stream).add(partial(ctypes.memmove, target, address, n_bytes))

    # Streams and events

    @exported(WORD, c_uint)
    def cuStreamCreate(self, out, flags):
        out[0] = self.new_stream(self.device)

    @exported(c_uint64)
    def cuStreamDestroy(self, stream):
        require(not self.streams.pop((self.device, stream)).commands)

    @exported(c_uint64)
    def cuStreamSynchronize(self, stream):
        self._outside_capture()
        self.n_waits += 1
        self.finish(self._stream(stream).device, stream)

    @exported(c_uint64)
    def cuStreamQuery(self, stream):
        is_busy = bool(self._stream(stream).commands)
        self.finish(self.device, stream)
        require(not is_busy, NOT_READY)

    @exported(c_uint64, INT)
    def cuStreamIsCapturing(self, stream, out):
        out[0] = self._stream(stream).graph is not None

    @exported(INT)
    def cuThreadExchangeStreamCaptureMode(self, mode):
        mode[0], self.thread.capture_mode = self.thread.capture_mode, mode[0]

    @exported(WORD, c_uint)
    def cuEventCreate(self, out, flags):
        out[0] = next(self.handles)

    @exported(c_uint64, c_uint64)
    def cuEventRecord(self, event, stream):
        self.events[event] = self._stream(stream), self._stream(stream).n_given

    @exported(c_uint64, c_uint64, c_uint)
    def cuStreamWaitEvent(self, stream, event, flags):
        earlier, count = self.events[event]
        require(earlier.graph is None and self._stream(stream).graph is None, IN_CAPTURE)
        self._stream(stream).add(partial(earlier.run_until, count))

    @exported(c_uint64)
    def cuEventSynchronize(self, event):
        require(threading.current_thread() is not threading.main_thread())
        self._outside_capture()
        stream, count = self.events[event]
        self.changed.wait_for(lambda: stream.n_done >= count, 60)

    @exported(c_uint64)
    def cuEventDestroy(self, event):
        del self.events[event]

    # Kernels

    @exported(WORD, c_void_p)
    def cuModuleLoadData(self, out, image):
        self._outside_capture()
        self.modules[handle := next(self.handles)] = self.device, self.sources[image][0]
        out[0] = handle

    @cache  # noqa: B019
    def _library_of(self, source):
        path, text = self.folder / f"{next(self.handles)}.so", ASSEMBLY.sub(emulated, source)
        text += "".join(f"\nEXPORT({name})" for _, name in KERNEL.findall(source))
        self._build(*CHECKED, "-I", HERE, "-include", "kernel.h", "-c", "-o", f"{path}.o", "-xc++", "-", source=text)
        self._build("-nodefaultlibs", "-o", path, f"{path}.o", self.path, "-lm", "-lgcc")
        return ctypes.CDLL(str(path))

    @exported(WORD, c_uint64, c_char_p)
    def cuModuleGetFunction(self, out, module, name):
        (device, source), name = self.modules[module], name.decode()
        most_threads = {other: int(bound or 1024) for bound, other in KERNEL.findall(source)}[name]
        library = self._library_of(source)
        self.functions[handle := next(self.handles)] = SimpleNamespace(
            device=device, most_threads=most_threads, run=library[f"run_{name}"], count=library[f"count_{name}"]()
        )
        out[0] = handle

    @exported(INT, c_int, c_uint64)
    def cuFuncGetAttribute(self, out, attribute, handle):
        """The size of the stack."""
        self._outside_capture()
        require(attribute == 3 and self.functions[handle].device == self.device)
        out[0] = 0

    @exported(c_uint64, *[c_uint] * 7, c_uint64, POINTER(c_void_p), c_void_p)
    def cuLaunchKernel(self, handle, *others):
        (*sizes, _, stream, table, extra), function = others, self.functions[handle]
        require(function.device == self.device, INVALID_HANDLE)
        require(all(sizes) and sizes[0] < 2**31 and max(sizes[1:3]) < 2**16 and not extra)
        require(sizes[3] * sizes[4] * sizes[5] <= function.most_threads)
        words = [c_uint64(c_uint64.from_address(table[k]).value) for k in range(function.count)]

        def run():
            copy = (c_void_p * len(words))(*map(ctypes.addressof, words))
            fault = self.library.run_grid(function.run, copy, (c_uint * 6)(*sizes), function.device)
            require(not fault, fault)

        self._stream(stream).add(run)
        self.n_launches += 1

    @exported(c_void_p, c_uint64, POINTER(c_void_p), c_void_p)
    def cuLaunchKernelEx(self, config, handle, table, extra):
        *sizes, stream, attributes, n_attributes = struct.unpack("7I2PI", ctypes.string_at(config, 52))
        require(not attributes and not n_attributes)
        self.cuLaunchKernel(handle, *sizes, stream, table, extra)
