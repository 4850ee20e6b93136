"""Overlap the stages of successive batches.

Each step has a thread of its own, which takes the batches in order. The batch source runs in the caller's thread,
so that no thread is ever stuck in it.
"""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from itertools import count, groupby
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import loopy as lp
import numpy as np

from argred.backends import DeviceArray, Queue, download
from argred.backends.opencl.backend import OpenCLBackend
from argred.backends.opencl.staging import DeviceStages, Values
from argred.errors import ArgredError, ArgumentError
from argred.files.access import replacing
from argred.passes.creation import rewrite
from argred.runtime.devices import check_queue, default_queue, tested


class _Batch(NamedTuple):
    """A batch on its way from one step to the next."""

    number: int
    values: Values  # the batch's own, and all outputs so far
    latest: Any  # what the last step gave


class _Step(NamedTuple):
    """The work of one thread: a host stage, or the start or the end of consecutive device stages."""

    work: Callable[[_Batch], _Batch]
    takes_buffers: bool = False  # does it take a set of buffers, which the next step frees?


def pipeline(
    stages: Sequence[lp.TranslationUnit | Callable[[Values], Mapping[str, Any]]],
    batches: Iterable[Mapping[str, Any]], *, depth: int = 2,
    queue: Queue | None = None, dump: str | os.PathLike[str] | None = None,
) -> Generator[Values]:  # fmt: skip
    """Run each batch through the stages, and yield the last stage's outputs as NumPy arrays, in order.

    :arg stages: each is a translation unit, which runs on the device, or a function from a dict of NumPy arrays to
        a dict, which runs on the host. A stage sees the batch and all earlier outputs, by name.
    :arg batches: dicts of arrays and scalars.
    :arg depth: how many batches may be on the device at once, each in its own set of buffers.
    :arg queue: for the kernels. By default, :func:`default_queue`.
    :arg dump: a folder in which every stage's outputs are saved, as ``BATCH-STAGE-NAME.npy``.
    """
    if not isinstance(stages, list | tuple) or not stages:
        raise ArgumentError("stages must be a list of translation units and functions, and not empty.")
    if isinstance(depth, bool) or not isinstance(depth, int | np.integer) or depth < 1:
        raise ArgumentError(f"depth is {depth!r}. Give a whole number from 1 up.")
    check_queue(queue)
    if isinstance(batches, Mapping):
        raise ArgumentError("batches is one dict. Pass a list of dicts, or a generator of them.")
    stages = [_checked_stage(number, stage) for number, stage in enumerate(stages)]
    if any(map(_is_kernel, stages)):
        if (queue := queue or default_queue()) is None:
            raise ArgredError("a stage needs a device, and no OpenCL device works. Run 'argred devices'.")
        tested(OpenCLBackend(queue))
    folder = None if dump is None else Path(dump)
    if folder is not None:
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ArgredError(f"cannot make the folder {folder}: {error.strerror}.") from error
    return _run(stages, iter(batches), int(depth), queue, folder)


def _is_kernel(stage: Any) -> bool:
    return isinstance(stage, lp.TranslationUnit)


def _checked_stage(number: int, stage: Any) -> Any:
    if not _is_kernel(stage):
        if not callable(stage):
            raise ArgumentError(f"stage {number} is a {type(stage).__name__}. Give a translation unit or a function.")
        return stage
    if len(stage.entrypoints) != 1 or not isinstance(stage.target, lp.PyOpenCLTarget):
        raise ArgumentError(f"stage {number} must have one main kernel, and the target PyOpenCLTarget.")
    return rewrite(stage)


def _snapshot(values: Any, what: str) -> Values:
    """A copy of a dict of arrays, since whoever made them may fill them anew for the next batch."""
    if not isinstance(values, Mapping) or not all(isinstance(name, str) for name in values):
        raise ArgumentError(f"{what} is a {type(values).__name__}, and must be a dict of arrays by name.")
    return {name: download(x) if isinstance(x, DeviceArray) else np.array(x, subok=True) for name, x in values.items()}


def _dump(folder: Path, prefix: str, arrays: Values) -> None:
    for name, array in arrays.items():
        if np.ma.is_masked(array):
            raise ArgumentError(f"'{name}' has masked elements, and a .npy file holds no mask. Fill it, or omit dump.")
        with replacing(folder / f"{prefix}-{quote(name, safe='')}.npy") as file:
            np.save(file, np.asarray(array), allow_pickle=False)


def _steps(stages: Sequence[Any], depth: int, queue: Any, folder: Path | None, cleanup: ExitStack) -> Iterator[_Step]:
    def with_outputs(batch: _Batch, outputs: Mapping[int, Values]) -> _Batch:
        values = dict(batch.values)
        for number, arrays in outputs.items():
            values |= arrays
            if folder is not None:
                _dump(folder, f"{batch.number:06}-{number}", arrays)
        return _Batch(batch.number, values, arrays)

    def on_host(number: int, batch: _Batch) -> _Batch:
        outputs = _snapshot(stages[number](dict(batch.values)), f"the result of stage {number}")
        return with_outputs(batch, {number: outputs})

    def on_device(numbers: list[int]) -> Iterator[_Step]:
        fetched = numbers if folder or numbers[-1] + 1 < len(stages) else numbers[-1:]
        device = DeviceStages({number: stages[number] for number in numbers}, fetched, queue, depth)
        cleanup.callback(device.close)
        yield _Step(lambda b: b._replace(latest=device.start(b.number, b.values)), takes_buffers=True)
        yield _Step(lambda b: with_outputs(b, device.collect(b.number, b.latest)))

    for is_kernel, group in groupby(range(len(stages)), lambda number: _is_kernel(stages[number])):
        numbers = list(group)
        yield from on_device(numbers) if is_kernel else (_Step(partial(on_host, number)) for number in numbers)


def _work_after(step: _Step, others: list[Future[_Batch]], batch: Future[_Batch]) -> _Batch:
    """Work on *batch* once the *others* are done. If one of them has failed, so does this, without any work."""
    for future in others:
        future.result()
    return step.work(batch.result())


def _run(
    stages: Sequence[Any], batches: Iterator[Any], depth: int, queue: Any, folder: Path | None
) -> Generator[Values]:
    flying: deque[list[Future[_Batch]]] = deque()  # for each batch, its future at each step

    def cancel() -> None:
        while flying:
            for future in flying.pop():
                future.cancel()

    def oldest() -> Values:
        outputs: Values = flying[0][-1].result().latest
        flying.popleft()
        return outputs

    with ExitStack() as cleanup:
        steps, failure = list(_steps(stages, depth, queue, folder, cleanup)), None
        threads = [cleanup.enter_context(ThreadPoolExecutor(1, "argred-pipeline")) for _ in steps]
        cleanup.callback(cancel)
        for number in count():
            while flying and (len(flying) >= depth + len(steps) - 1 or flying[0][-1].done()):
                yield oldest()
            try:
                future: Future[_Batch] = Future()
                future.set_result(_Batch(number, _snapshot(next(batches), f"batch {number}"), None))
            except StopIteration:
                break
            except Exception as error:
                failure = error
                break
            flying.append([])
            for k, step in enumerate(steps):
                # A batch that is no longer in flight has passed all steps.
                others = [flying[-2][k]] if len(flying) > 1 else []
                if step.takes_buffers and len(flying) > depth:
                    others.append(flying[-1 - depth][k + 1])
                future = threads[k].submit(_work_after, step, others, future)
                flying[-1].append(future)
        while flying:
            yield oldest()
        if failure is not None:
            raise failure
