"""Try one parameter at a time, and keep what is both right and faster."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from argred.backends import DriverError
from argred.backends.base import Backend, DeviceBackend
from argred.backends.cuda.driver import CudaError
from argred.errors import ArgredError
from argred.inputs.description import on_host
from argred.operations.base import Operation
from argred.runtime.programs import machine_of
from argred.schedules.table import KEYS, TUNED, Machine, Row, read_table
from argred.tuning.store import store_row
from argred.tuning.workloads import Workload, waste

#: The values to try, by the kind of processor, the operation and the shape class.
CANDIDATES: dict[tuple[str, str, str], dict[str, Sequence[int]]] = {
    ("cpu", "argmin", "contiguous"): {"lanes": (8, 16), "unroll": (1, 2, 4), "groups_per_unit": (2, 16)},
    ("cpu", "argmin", "strided"): {"unroll": (2, 4, 8), "tile_rows": (256, 1024, 4096), "groups_per_unit": (2, 16)},
    ("cpu", "nearest", "any"): {"tile_rows": (2, 4, 6, 8), "unroll": (1, 2), "lanes": (8, 16)},
    ("cpu", "topk", "any"): {"lanes": (8, 16), "unroll": (2, 4), "groups_per_unit": (4, 16)},
    ("cpu", "cummin", "contiguous"): {"wave_per_unit": (4, 16, 64)},
    ("cpu", "cummin", "strided"): {"tile_rows": (64, 256, 1024), "wave_per_unit": (4, 16)},
    ("cpu", "segment_argmin", "any"): {"lanes": (8, 16), "unroll": (1, 2), "groups_per_unit": (4, 16)},
    ("cpu", "group_argmin", "any"): {"wave_per_unit": (1, 4, 16)},
    ("cpu", "rolling_argmin", "contiguous"): {"worker_bytes": (16384, 32768, 262144), "lanes": (8, 16)},
    ("cpu", "rolling_argmin", "strided"): {"tile_rows": (16, 64, 256), "worker_bytes": (65536, 131072, 262144)},
    ("gpu", "argmin", "contiguous"): {
        "group_size": (128, 256, 512), "unroll": (2, 4), "wave_per_unit": (2, 4, 8), "min_team": (2, 4),
        "short_row": (0, 128, 512), "terms": (2, 4, 8), "tile_rows": (64, 128, 256),
        "split_bytes": (131072, 524288),
    },
    ("gpu", "argmin", "strided"): {
        "unroll": (4, 8, 16), "wave_per_unit": (4, 8), "tile_rows": (8, 16, 32, 128),
        "short_row": (0, 256, 1 << 30), "terms": (2, 4, 8), "lanes": (4, 8, 16),
    },
    ("gpu", "nearest", "any"): {
        "tile_rows": (2, 4, 8), "unroll": (1, 2, 4), "max_team": (1, 4, 16), "terms": (1, 4, 8),
    },
    ("gpu", "topk", "any"): {
        "group_size": (128, 256, 512), "unroll": (4, 8, 16), "short_row": (0, 256, 1024, 2048),
        "max_team": (32, 64, 128), "split_bytes": (16384, 65536, 262144), "group_bytes": (1, 131072, 524288),
        "worker_bytes": (32, 2**30),
    },
    ("gpu", "cummin", "any"): {"group_size": (128, 256, 512), "unroll": (7, 11, 15), "wave_per_unit": (4, 8, 16)},
    ("gpu", "segment_argmin", "any"): {"group_size": (64, 128, 256), "unroll": (7, 15), "groups_per_unit": (16, 64)},
    ("gpu", "group_argmin", "any"): {"group_size": (128, 256, 512), "wave_per_unit": (8, 24, 64)},
    ("gpu", "rolling_argmin", "any"): {"group_size": (64, 128, 256), "unroll": (7, 11, 15), "tile_rows": (16, 32)},
}  # fmt: skip
_HOPELESS = 1.9
_WORTH = 0.97  # a smaller gain is taken for noise


def tune(backend: Backend, workloads: Sequence[Workload], path: Path) -> None:
    """Tune for *workloads*, and save each gain at once. Those of one class share a row, and are tuned together."""
    machine, classes = machine_of(backend), dict[tuple[str, str, str], list[Workload]]()
    for workload in workloads:
        if workload.largest_bytes(machine) > backend.state.max_bytes:
            raise ArgredError(f"{workload} does not fit into a buffer of {machine.name}.")
        classes.setdefault(workload.operation().tuning_key, []).append(workload)
    store_row(path, None)
    if path.exists() and path.stat().st_size:
        rows, problems = read_table(path)
        machine = replace(machine, rows=(*machine.rows, *(r for r in rows if r.is_for(machine.kind, machine.name))))
        for problem in problems:
            tqdm.write(f"{problem} It stays in the file, unused.")
    kind = machine.kind
    spaces = [
        CANDIDATES.get((kind, name, shape), CANDIDATES.get((kind, name, "any"), {})) for name, _, shape in classes
    ]
    with tqdm(total=sum(len(values) for space in spaces for values in space.values()), unit="candidate") as progress:
        for (key, members), space in zip(classes.items(), spaces, strict=True):
            progress.set_description(" ".join(key))
            _RowTuner(backend, machine, key, members).improve(space, path, progress.update)


def _placed(backend: Backend, array: np.ndarray) -> Any:
    return backend.upload(array) if isinstance(backend, DeviceBackend) else array


class PlantedCall:
    """An operation with inputs in the back end's memory, whose right indices are known because they are planted."""

    def __init__(self, backend: Backend, operation: Operation) -> None:
        arrays, expected = operation.planted(np.random.default_rng(0))
        self.operation, self.expected = operation, expected.reshape(operation.result_shape)
        self.arrays = [_placed(backend, x) for x in arrays]
        self.results = [_placed(backend, np.zeros(*spec)) for spec in operation.results]

    def is_right(self, backend: Backend) -> bool:
        # An earlier candidate's result must not pass for this one's.
        index = _placed(backend, np.full(self.expected.shape, -2, np.intp))
        found = self.operation.run(backend, self.arrays, [index, *self.results[1:]])[0]
        return np.array_equal(on_host(found), self.expected)

    def seconds(self, backend: Backend) -> float:
        start = time.perf_counter()
        self.operation.run(backend, self.arrays, self.results)
        backend.wait()
        return time.perf_counter() - start


class _RowTuner:
    """Tunes the row of the table with this *key*."""

    def __init__(
        self, backend: Backend, machine: Machine, key: tuple[str, str, str], workloads: Sequence[Workload]
    ) -> None:
        self.backend, self.machine, self.key, self.workloads = backend.sibling(), machine, key, workloads
        self.timed = [PlantedCall(self.backend, workload.operation()) for workload in workloads]
        self.checked = [*self.timed, PlantedCall(self.backend, workloads[0].operation().ragged())]

    def improve(self, space: dict[str, Sequence[int]], path: Path, advance: Callable[[], Any]) -> None:
        (operation, dtype, shape), label = self.key, " ".join(self.key)
        keys = dict(zip(KEYS, (self.machine.kind, self.machine.name, *self.key), strict=True))
        tuning = self.machine.tuning(operation, np.dtype(dtype), shape)
        best, gain = {name: getattr(tuning, name) for name in TUNED}, 1.0
        if not self._is_right(self._backend_with(best)):
            raise ArgredError(f"{label} is wrong on {self.machine.name} before any tuning.")
        store_row(path, {**keys, **best})
        for name, values in space.items():
            for value in values:
                if value != best[name] and (ratio := self._compare({**best, name: value}, best)) < _WORTH:
                    best, gain = {**best, name: value}, gain * ratio
                    store_row(path, {**keys, **best})
                advance()
        tqdm.write(f"{label}: {', '.join(f'{name}={best[name]}' for name in space)} ({gain:.2f} of the time)")

    def _machine_with(self, values: dict[str, int]) -> Machine:
        return replace(self.machine, rows=(*self.machine.rows, Row("any", "any", *self.key, tuple(values.items()))))

    def _backend_with(self, values: dict[str, int]) -> Backend:
        backend = self.backend.sibling()
        backend.state.machine = self._machine_with(values)
        return backend

    def _is_right(self, backend: Backend) -> bool:
        return all(sample.is_right(backend) for sample in self.checked)

    def _is_hopeless(self, candidate: dict[str, int], best: dict[str, int]) -> bool:
        """Does it need far more transactions for the same bytes? Then it is neither built nor timed."""
        if self.machine.kind != "gpu" or self.key[0] != "argmin":  # only those are bound by memory alone
            return False
        old, new = (
            statistics.geometric_mean(waste(w.reports(self._machine_with(values))) for w in self.workloads)
            for values in (best, candidate)
        )
        if is_hopeless := new >= _HOPELESS * old:
            tqdm.write(f"skipped for {new / old:.1f} times the transactions: {candidate}")
        return is_hopeless

    def _compare(self, candidate: dict[str, int], best: dict[str, int]) -> float:
        """The candidate's time over the best's. They take turns, so that a change of load hits both."""
        if self._is_hopeless(candidate, best):
            return np.inf
        new, old = self._backend_with(candidate), self._backend_with(best)
        try:
            if not self._is_right(new):
                tqdm.write(f"rejected for a wrong result: {candidate}")
                return np.inf
        except (DriverError, CudaError):  # too much for this device
            return np.inf
        return statistics.geometric_mean(
            statistics.median(sample.seconds(new) / sample.seconds(old) for _ in range(7)) for sample in self.timed
        )
