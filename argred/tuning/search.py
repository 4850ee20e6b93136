"""Try one parameter at a time, and keep what is both right and faster."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, astuple, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyopencl as cl
from pyopencl.tools import ImmediateAllocator, MemoryPool
from tqdm import tqdm

from argred.errors import ArgredError
from argred.runtime import programs
from argred.schedules.table import Machine, Row, read_table
from argred.tuning.dry_run import explain, waste
from argred.tuning.store import store_row
from argred.tuning.workloads import Run, Workload

#: The values to try, by kind of device and by shape class or operation.
CANDIDATES: dict[tuple[str, str], dict[str, Sequence[int]]] = {
    ("cpu", "contiguous"): {"lanes": (8, 16), "unroll": (1, 2, 4), "groups_per_unit": (2, 16)},
    ("cpu", "strided"): {"unroll": (2, 4, 8), "tile_rows": (256, 1024, 4096), "groups_per_unit": (2, 16)},
    ("cpu", "nearest"): {"tile_rows": (2, 4, 6, 8), "unroll": (1, 2), "lanes": (8, 16)},
    ("gpu", "contiguous"): {
        "group_size": (128, 256, 512),
        "unroll": (2, 4),
        "wave_per_unit": (2, 4, 8),
        "min_team": (2, 4),
    },
    ("gpu", "strided"): {"unroll": (4, 8, 16), "wave_per_unit": (4, 8), "tile_rows": (8, 16, 32, 128)},
    ("gpu", "nearest"): {"tile_rows": (2, 4, 8), "unroll": (1, 2, 4), "max_team": (1, 4, 16), "terms": (1, 4, 8)},
}
_HOPELESS = 1.9
_WORTH = 0.97  # a smaller gain is taken for noise


def tune(queue: cl.CommandQueue, workloads: Sequence[Workload], path: Path) -> None:
    """Shapes of one class share a row, so they are tuned together. Each gain is saved at once."""
    for workload in workloads:
        if workload.n_bytes > queue.device.max_mem_alloc_size:
            raise ArgredError(f"{workload} does not fit into a buffer of {queue.device.name}.")
    store_row(path, None)
    machine = programs.machine_of(queue)
    if path.exists() and path.stat().st_size:
        rows, problems = read_table(path)
        machine = replace(machine, rows=(*machine.rows, *(r for r in rows if r.is_for(machine.kind, machine.name))))
        for problem in problems:
            tqdm.write(f"{problem} It stays in the file, unused.")
    keys = list(dict.fromkeys(workload.key for workload in workloads))
    spaces = [CANDIDATES[machine.kind, shape if operation == "argmin" else operation] for operation, _, shape in keys]
    with tqdm(total=sum(len(values) for space in spaces for values in space.values()), unit="candidate") as progress:
        for key, space in zip(keys, spaces, strict=True):
            progress.set_description(" ".join(key))
            trial = _Trial(queue, machine, key, [workload for workload in workloads if workload.key == key])
            trial.improve(space, path, progress.update)


class _Trial:
    def __init__(
        self, queue: cl.CommandQueue, machine: Machine, key: tuple[str, str, str], workloads: Sequence[Workload]
    ) -> None:
        self.queue, self.machine, self.key, self.workloads = queue, machine, key, workloads
        pool = MemoryPool(ImmediateAllocator(queue))
        self.timed = [workload.prepare(queue, pool) for workload in workloads]
        self.checked = [*self.timed, workloads[0].ragged().prepare(queue, pool)]

    def improve(self, space: dict[str, Sequence[int]], path: Path, advance: Callable[[], Any]) -> None:
        operation, dtype, shape = self.key
        keys = {
            "kind": self.machine.kind,
            "device": self.machine.name,
            "operation": operation,
            "dtype": dtype,
            "shape": shape,
        }
        best, gain = asdict(self.machine.tuning(operation, np.dtype(dtype), shape)), 1.0
        with self._queue_with(best) as queue:
            if not self._is_right(queue):
                raise ArgredError(f"{' '.join(self.key)} is wrong on {self.machine.name} before any tuning.")
        store_row(path, {**keys, **best})
        for name, values in space.items():
            for value in values:
                if value != best[name] and (ratio := self._compare({**best, name: value}, best)) < _WORTH:
                    best, gain = {**best, name: value}, gain * ratio
                    store_row(path, {**keys, **best})
                advance()
        tqdm.write(
            f"{' '.join(self.key)}: {', '.join(f'{name}={best[name]}' for name in space)} ({gain:.2f} of the time)"
        )

    def _machine_with(self, values: dict[str, int]) -> Machine:
        return replace(self.machine, rows=(*self.machine.rows, Row("any", "any", *self.key, tuple(values.items()))))

    def _is_hopeless(self, candidate: dict[str, int], best: dict[str, int]) -> bool:
        """Does it need far more transactions for the same bytes? Then it is neither built nor timed."""
        if self.machine.kind != "gpu" or self.key[0] != "argmin":  # distances are bound by arithmetic
            return False
        old, new = (
            statistics.geometric_mean(waste(explain(self._machine_with(values), *astuple(w))) for w in self.workloads)
            for values in (best, candidate)
        )
        if is_hopeless := new >= _HOPELESS * old:
            tqdm.write(f"skipped for {new / old:.1f} times the transactions: {candidate}")
        return is_hopeless

    @contextmanager
    def _queue_with(self, values: dict[str, int]) -> Iterator[cl.CommandQueue]:
        queue = cl.CommandQueue(self.queue.context, self.queue.device)
        programs.overrides[queue] = self._machine_with(values)
        try:
            yield queue
        finally:
            queue.finish()
            del programs.overrides[queue]

    def _is_right(self, queue: cl.CommandQueue) -> bool:
        for run, expected in self.checked:
            result = run(queue)
            is_right = np.array_equal(result.get(), expected)
            # Its memory goes back to the pool, where it must not pass for the next candidate's result.
            cl.enqueue_copy(queue, result.base_data, np.full(result.shape, -2, np.intp))
            if not is_right:
                return False
        return True

    def _compare(self, candidate: dict[str, int], best: dict[str, int]) -> float:
        """The candidate's time over the best's. They take turns, so that a change of load hits both."""
        if self._is_hopeless(candidate, best):
            return np.inf
        with self._queue_with(candidate) as new, self._queue_with(best) as old:
            try:
                if not self._is_right(new):
                    tqdm.write(f"rejected for a wrong result: {candidate}")
                    return np.inf
            except cl.Error:  # too much for this device
                return np.inf
            ratios = (
                statistics.median(_seconds(run, new) / _seconds(run, old) for _ in range(7)) for run, _ in self.timed
            )
            return statistics.geometric_mean(ratios)


def _seconds(run: Run, queue: cl.CommandQueue) -> float:
    start = time.perf_counter()
    run(queue)
    queue.finish()
    return time.perf_counter() - start
