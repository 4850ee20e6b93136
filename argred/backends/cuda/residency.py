"""Build a user's kernel so that its groups fill the GPU in whole rounds.

NVRTC does not know the grid. If it takes 40 registers, a multiprocessor holds 6 groups of 256, and a grid with 8 for
each ends in a round that is mostly idle. So the compiler is told how many groups have to fit at once. It then uses
fewer registers, or if there is room, more, which keeps more loads under way.
"""

from __future__ import annotations

from argred.backends.cuda.compiler import cubin_of
from argred.backends.cuda.driver import Gpu
from argred.backends.cuda.launches import CudaFunction
from argred.compat.cuda_host import HostedProgram

_MOST_ROUNDS = 2  # with more, an idle end costs little


def resident_counts(groups: int, items: int, units: int, unit_items: int) -> list[int]:
    """The numbers of groups in each unit that finish a grid in whole rounds, the fewest rounds first."""
    counts = (-(-groups // (units * rounds)) for rounds in range(1, _MOST_ROUNDS + 1))
    return [count for count in dict.fromkeys(counts) if 0 < count * items <= unit_items]


def functions_of(gpu: Gpu, program: HostedProgram) -> dict[str, CudaFunction]:
    """Each function gets the first count with which it needs no stack, since that would cost more than a round."""
    counts = {name: resident_counts(*grid, gpu.processor.units, gpu.unit_items) for name, grid in program.grids.items()}
    while True:
        resident = {name: left[0] for name, left in counts.items() if left}
        cubin = cubin_of(program.source_for(resident), gpu.architecture, program.options)
        handles = {name: gpu.function(cubin, name) for name in program.signatures}
        if not (spilling := [name for name in resident if gpu.stack_bytes(handles[name])]):
            return {name: CudaFunction(handles[name], types) for name, types in program.signatures.items()}
        for name in spilling:
            del counts[name][0]
