"""The calls behind tests/golden/arrays. As a script, it runs each, checks its result, and keeps what it built."""

import sys
from pathlib import Path

import numpy as np
import pyopencl as cl
from support import CPU, GPU, assert_same, posing_as, running_oracle, segment_oracle, sorted_oracle, tricky

import argred
from argred.schedules.table import Machine

A = tricky(np.float32, (3, 9001))
OFFSETS = np.r_[0, 0:4000:19, 9001]
POINTS, CENTERS = (np.random.default_rng(n).integers(0, 9, (n, 3)).astype(np.float32) for n in (150, 301))

#: Each gives the indices, and those that are right.
CALLS = {
    "topk": lambda queue: (argred.topk(A, 8, queue=queue)[1], sorted_oracle(A, "argmax")[:, :8]),
    "cummin": lambda queue: (argred.cummin(A, queue=queue)[1], running_oracle(A)),
    "segment_argmin": lambda queue: (argred.segment_argmin(A[0], OFFSETS, queue=queue), segment_oracle(A[0], OFFSETS)),
    "nearest": lambda queue: (
        argred.nearest(POINTS, CENTERS, queue=queue),
        ((POINTS[:, None] - CENTERS) ** 2).sum(-1).argmin(1),
    ),
}
DEVICES = {"cpu": CPU, "gpu": GPU}


def sources_built_by(call, device):
    """The programs that ran, in order, when *call* gave the right result under the schedule of *device*."""
    queue, build, sources = posing_as(Machine.of(device), argred.default_queue()), cl.Program, []
    cl.Program = lambda context, source: sources.append(source) or build(context, source)
    try:
        assert_same(*call(queue))
    finally:
        cl.Program = build
    return sources


if __name__ == "__main__":
    operation, kind, folder = sys.argv[1:]
    sources = sources_built_by(CALLS[operation], DEVICES[kind])
    text = "\n\n".join(f"// Program {k} of {len(sources)}\n\n{source}" for k, source in enumerate(sources, 1))
    Path(folder, f"{operation}.{kind}.cl").write_text(text + "\n")
