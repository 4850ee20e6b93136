"""Describe the host's CPU, and count the threads that this process may keep busy on it."""

from __future__ import annotations

import ctypes
import os
import platform
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from itertools import takewhile
from math import ceil
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import loopy as lp

from argred.backends.base import Processor

PLATFORM = "native C"

_CPU_INFO, _OWN_CGROUPS, _CGROUPS = Path("/proc/cpuinfo"), Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_MODEL_FIELDS = ("vendor_id", "cpu family", "model", "CPU implementer", "CPU part", "cpu", "uarch")
_FEATURE_FIELDS = ("flags", "Features", "features", "isa")
#: In which the launchers of MPICH, Open MPI and MVAPICH say how many ranks share this machine.
_RANK_COUNTS = ("MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE", "MV2_COMM_WORLD_LOCAL_SIZE")


class Chip(NamedTuple):
    """A model of CPU, as far as the system tells. Code that was built for one runs on every equal one."""

    name: str
    model: tuple[str, ...]
    features: tuple[str, ...]  # none, if they are unknown

    @property
    def lanes(self) -> int:
        return 16 if "avx512f" in self.features else 8 if "avx2" in self.features else 4


@cache
def host_chip() -> Chip:
    with suppress(OSError, subprocess.SubprocessError):
        return _chip_on_macos() if platform.system() == "Darwin" else _chip_on_linux()
    return Chip(platform.machine(), (platform.machine(),), ())


def _fields(lines: list[str]) -> dict[str, str]:
    return {name.strip(): value.strip() for name, _, value in (line.partition(":") for line in lines)}


def _chip_on_linux() -> Chip:
    with _CPU_INFO.open(errors="replace") as file:
        fields = _fields(list(takewhile(str.strip, file)))  # of the first core
    model = (platform.machine(), *(fields[name] for name in _MODEL_FIELDS if name in fields))
    features = " ".join(fields.get(name, "") for name in _FEATURE_FIELDS).split()
    return Chip(fields.get("model name") or " ".join(model), model, tuple(sorted(features)))


def _chip_on_macos() -> Chip:
    command = ["/usr/sbin/sysctl", "machdep.cpu.brand_string", "hw.optional"]
    fields = _fields(subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines())
    features = (name.rpartition(".")[2].removesuffix("_0") for name, value in fields.items() if value == "1")
    return Chip(fields.get(command[1]) or platform.machine(), (platform.machine(),), tuple(sorted(features)))


def host_processor() -> Processor:
    """The CPU that this process runs on, with a unit for each thread that it may use now."""
    chip = host_chip()
    name = " ".join([PLATFORM, *chip.name.split()])
    return Processor(
        "cpu", name, thread_count(allowed_cores()), 1, 0, lp.CTarget, native_lanes=chip.lanes,
        multiplies_pairs="avx512_vnni" in chip.features,
        has_short_products=("avx512bw" if chip.lanes == 16 else "avx2") in chip.features,
    )  # fmt: skip


def allowed_cores() -> set[int]:
    """The cores that the calling thread may run on."""
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


#: The number of the core that the calling thread is on, or -1.
current_core: Callable[[], int] = ctypes.PyDLL(None).sched_getcpu if sys.platform == "linux" else lambda: -1


def thread_count(cores: set[int]) -> int:
    """The threads that may work at once on these cores, with the callers among them."""
    return min(len(cores), _count_in("OMP_NUM_THREADS") or _fair_share())


def _count_in(variable: str) -> int:
    """The first number of a list such as ``4,2``, or 0. OpenMP too ignores a value that makes no sense."""
    with suppress(ValueError):
        return max(int(os.environ.get(variable, "0").partition(",")[0]), 0)
    return 0


@cache
def _fair_share() -> int:
    """The cores' worth of time that the container has, divided among the MPI ranks on this machine."""
    cores = min([os.cpu_count() or 1, *_quotas()])
    return max(cores // max(*map(_count_in, _RANK_COUNTS), 1), 1)


def _quotas() -> list[int]:
    """The limits on CPU time, in cores, of this process's control groups and of those around them."""
    groups, quotas = {PurePosixPath("/")}, []
    with suppress(OSError, ValueError):
        groups |= {PurePosixPath(line.split(":", 2)[-1]) for line in _OWN_CGROUPS.read_text().splitlines()}
    for group in {str(outer).lstrip("/") for own in groups for outer in (own, *own.parents)}:
        old = [_CGROUPS / "cpu" / group / f"cpu.cfs_{name}_us" for name in ("quota", "period")]
        for files in ([_CGROUPS / group / "cpu.max"], old):
            with suppress(OSError, ValueError):  # no limit is "max", or -1 in the old files
                quota, period = map(int, " ".join(file.read_text() for file in files).split())
                quotas += [ceil(quota / period)] if min(quota, period) > 0 else []
    return quotas
