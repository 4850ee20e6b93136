"""The interface of a back end: describe a processor, build source, get memory, launch, and wrap a result."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self, TypeVar

import loopy as lp
import numpy as np

from argred.compat.launching import DeviceFunction
from argred.errors import DtypeError

T = TypeVar("T")

LINE_BYTES = 128  # host memory that starts at a multiple of this suits every driver and every vector load
MIXED_KINDS = "the device arrays of one call must be all CUDA's or all PyOpenCL's."

#: Memory that a kernel can address, in whatever form its back end has for that.
Buffer = Any
#: An array without its memory: the dtype, the shape, and in bytes the strides and the offset in its buffer.
Geometry = tuple[np.dtype, tuple[int, ...], tuple[int, ...], int]


class NoDoublesError(DtypeError):
    """A kernel computes with float64, and its processor cannot."""


@dataclass(frozen=True)
class Processor:
    """What a schedule needs to know of the hardware, and the loopy target that generates code for it."""

    kind: str  # "cpu" or "gpu"
    name: str
    units: int
    max_group_size: int
    local_bytes: int
    target: type[lp.TargetBase]
    native_lanes: int = field(default=16, kw_only=True)  # the floats in a CPU's vector register
    multiplies_pairs: bool = field(default=False, kw_only=True)  # can it multiply twice as many 16-bit integers?
    has_short_products: bool = field(default=False, kw_only=True)  # or at least as many, with a second instruction?
    max_cluster: int = field(default=1, kw_only=True)  # the most groups that can share their local memory


class Code(NamedTuple):
    """A kernel's generated source, its functions, and the types of their scalar and array arguments by name."""

    text: str
    functions: tuple[DeviceFunction, ...]
    scalars: Mapping[str, np.dtype]
    arrays: Mapping[str, np.dtype]


class Launch(NamedTuple):
    """One run of a built function, with everything but the buffers."""

    function: Any  # from :meth:`Backend.build`
    groups: int
    group_size: int
    arguments: list[int | None]  # None stands for an array
    buffers: list[tuple[int, int]]  # for each array that is touched, its place among the arguments and its buffer
    n_bytes: int  # that it may address in those


class Memo(dict[Hashable, Any]):
    """A cache that starts afresh when it is full."""

    def __init__(self, capacity: int) -> None:
        super().__init__()
        self.capacity = capacity

    def keep(self, key: Hashable, value: T) -> T:
        if len(self) >= self.capacity:
            self.clear()
        self[key] = value
        return value


class BackendState:
    """What lasts from one call to the next: the device, its limits, and the caches that the runtime fills."""

    def __init__(self, device: Any, builds: Memo, *, shares_memory: bool, max_bytes: float) -> None:
        self.device, self.builds, self.plans = device, builds, Memo(1024)
        self.shares_memory = shares_memory  # does the device read the host's memory in place?
        self.max_bytes = max_bytes  # of one buffer
        self.machine: Any = None  # the processor with its tuning table
        self.is_tested = False


class Backend(ABC):
    """Runs the kernels of one call on one processor, each after the one before it. It is cheap to make."""

    state: BackendState
    #: Might the driver copy host memory that does not start a line?
    wants_whole_lines = False

    @property
    def has_doubles(self) -> bool:
        return True

    @abstractmethod
    def processor(self) -> Processor:
        """Describe the hardware."""

    @abstractmethod
    def build(self, code: Code) -> list[Any]:
        """Compile the source, and return each of its functions. Raises :class:`NoDoublesError`."""

    def prepare(self, launch: Launch) -> Any:
        """What a plan keeps of a launch, and passes to :meth:`launch`."""
        return launch

    def deferred(self, count: int, prepared: Callable[[], list[Any]]) -> Any:
        """One launch that stands for those *prepared*, which it asks for once the buffer *count* holds an int32 but 0.

        *None* if the host would have to wait to see that.
        """
        return None

    @abstractmethod
    def scratch(self, sizes: Sequence[int]) -> list[Buffer]:
        """Buffers of so many bytes at least, for this call alone."""

    @abstractmethod
    def share(self, memory: np.ndarray, *, is_written: bool) -> Buffer:
        """A buffer with the contents of a contiguous host array."""

    @abstractmethod
    def launch(self, launches: Sequence[Any], buffers: Sequence[Buffer]) -> None:
        """Start the functions, one after the other. An array that one does not touch gets 256 bytes of zeros."""

    @abstractmethod
    def fetch(self, memory: np.ndarray, buffer: Buffer) -> None:
        """Wait until a shared array has what the launches wrote."""

    @abstractmethod
    def wait(self) -> None:
        """Wait for the launches so far."""

    @abstractmethod
    def sibling(self) -> Self:
        """A back end for the same device and arrays, with a state of its own. Neither waits for the other."""

    @contextmanager
    def apart(self) -> Iterator[Backend]:
        """A sibling for a small job on host data, which neither waits for the caller's work nor is captured with it."""
        yield self.sibling()

    def abandon(self, buffers: Sequence[Buffer]) -> None:
        """End a call on host data that has failed. Its *buffers* outlive its launches."""
        self.wait()


class DeviceBackend(Backend):
    """A back end with a kind of array of its own. A call on such arrays never makes the host wait."""

    last_plan: Any = None  # of this call
    last_inputs: Sequence[Any] = ()  # which that plan has read

    @abstractmethod
    def holds(self, array: Any) -> bool:
        """Is *array* one that a kernel can address here, in C order and from the start of its buffer?"""

    @abstractmethod
    def use(self, arrays: Sequence[Any]) -> tuple[list[Geometry], list[Buffer]]:
        """The geometry and the buffer of each array. Later launches wait until the arrays are ready."""

    @abstractmethod
    def allocate(self, n_bytes: int) -> Buffer:
        """A new buffer."""

    def allocate_result(self, n_bytes: int, geometry: Geometry) -> Buffer:
        """A buffer that :meth:`wrap` will get with this geometry."""
        return self.allocate(n_bytes)

    @abstractmethod
    def upload(self, array: np.ndarray) -> Any:
        """A copy of a contiguous host array on the device."""

    @abstractmethod
    def submit(self, buffers: Sequence[Buffer], written: Sequence[Any]) -> None:
        """End the call. All its memory stays until the launches are done, and the arrays *written* wait for them."""

    def abandon(self, buffers: Sequence[Buffer]) -> None:
        self.submit(buffers, ())  # a second Ctrl-C may cut the wait short
        self.wait()

    @abstractmethod
    def wrap(self, buffer: Buffer, geometry: Geometry) -> Any:
        """A result's buffer as an array, which is ready when the launches are done."""

    def lasting(self, result: Any) -> Any:
        """*result* for argred to keep and to use in any later call, or *None* if it is good for this one alone."""
        return result

    @abstractmethod
    def is_done(self) -> bool:
        """Are the launches done? This does not wait."""
