"""Run a job's plan on device arrays, or on host arrays that a back end can take as they are."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from argred.backends.base import LINE_BYTES, Backend, Buffer
from argred.errors import ArgumentError
from argred.inputs.host import aligned_empty, memory_behind
from argred.runtime.plans import Job, Plan, check_fits, plan_for

_WORTH_SHARING = 1 << 22  # bytes


def run_on_device(backend: Any, job: Job, inputs: Sequence[Any], given: Sequence[Any] = ()) -> list[Any]:
    """Start *job* on a :class:`DeviceBackend`, with any host inputs uploaded. Its first results go to those *given*."""
    arrays = [*inputs, *given]
    for k, x in enumerate(inputs):
        if isinstance(x, np.ndarray):
            arrays[k] = backend.upload(np.array(x, x.dtype.newbyteorder("="), order="C", copy=None))
    geometries, buffers = backend.use(arrays)
    backend.last_inputs, backend.last_plan = inputs, plan_for(backend, job, len(inputs), geometries)
    return run_plan(backend, backend.last_plan, buffers, given)


def run_plan(backend: Any, plan: Plan, buffers: list[Buffer], given: Sequence[Any] = ()) -> list[Any]:
    """Allocate the results that are not *given*, and start *plan* on the *buffers* of the other arrays."""
    new, results = [], list(given)
    for n_bytes, geometry in plan.results:
        new.append(backend.allocate_result(n_bytes, geometry))
    try:
        plan.run(backend, buffers + new, may_wait=False)
    finally:
        backend.submit(new, given)
    for k, (_, geometry) in enumerate(plan.results):  # only now, because this takes as long as the launch
        results.append(backend.wrap(new[k], geometry))
    return results


def run_on_host(backend: Backend, job: Job, inputs: Sequence[np.ndarray], given: Sequence[Any] = ()) -> list[Any]:
    """Run *job* and return its results. They go to the dense arrays *given*, if there are any."""
    results = list(given) or [aligned_empty(*spec) for spec in job.results]
    if not all(x.flags.c_contiguous and x.flags.aligned and x.flags.writeable for x in results):
        raise ArgumentError("a kernel needs its results contiguous, aligned and writable.")
    arrays, n_inputs = [*inputs, *results], len(inputs)
    memory = list(map(memory_behind, arrays))

    def current_plan() -> Any:
        geometries = [(x.dtype, x.shape, x.strides, offset) for x, (_, offset) in zip(arrays, memory, strict=True)]
        return plan_for(backend, job, n_inputs, geometries)

    plan = current_plan()
    for k, (block, _) in enumerate(memory):
        if block.nbytes >= min(_WORTH_SHARING, backend.state.max_bytes):
            check_fits("one row", block.nbytes, backend.state.max_bytes)
            has_room = k < n_inputs and block.nbytes + LINE_BYTES <= backend.state.max_bytes
            if has_room and backend.wants_whole_lines and backend.state.shares_memory and k not in plan.without_offset:
                memory[k] = memory_behind(arrays[k], from_line_start=True)
                plan = current_plan()
    buffers = [backend.share(block, is_written=k >= n_inputs) for k, (block, _) in enumerate(memory)]
    try:
        plan.run(backend, buffers, may_wait=True)
        for result, buffer in zip(results, buffers[n_inputs:], strict=True):
            if result.size:
                backend.fetch(result, buffer)
    except BaseException:  # also Ctrl-C
        backend.abandon(buffers)
        raise
    return results
