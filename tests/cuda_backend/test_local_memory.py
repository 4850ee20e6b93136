"""The kernels of top-k, windows, groups, scans and segments fit into a GPU's local memory, whatever their keys are.

Only a GPU's own compiler would complain. So this adds up the arrays that each kernel declares.
"""

from dataclasses import replace

import loopy as lp
import numpy as np
import pytest

from argred import Order
from argred.backends.base import Processor
from argred.inputs.description import HOST, Inputs, Mask
from argred.inputs.views import View
from argred.operations import OPERATIONS
from argred.runtime.plans import take_down
from argred.schedules.family.base import SPARE_BYTES, RowKernel, RowWriter
from argred.schedules.table import Machine

H200 = Machine.of(Processor("gpu", "CUDA NVIDIA H200", 132, 1024, 48 << 10, lp.CudaTarget))
SMALL = Machine.of(Processor("gpu", "small", 32, 256, 32 << 10, lp.CudaTarget))
KEYS = [["?"], ["f4"], ["M8[s]"], ["i1", "f8"], ["f8"] * 3, ["i1"] * 16]
#: Shapes and k. Those over 2**31 have positions of 64 bits.
CASES = {
    "rolling_argmax": [((4, 700), 40), ((1, 2**32), 100_000)],
    "topk": [((64, 1000), 8), ((64, 2**17), 2048), ((1, 2**32), 5000)],
    "group_argmax": [((2**26,), 5000), ((2**32,), 5000)],
    "cummax": [((64, 100_000), 1), ((1, 2**32), 1)],
    "segment_argmax": [((2**26,), 5000), ((2**32,), 5000)],
}


def kernels_for(machine, name, keys, shape, k):
    """Those of the family, for a call with a mask and with skipna, which take the most room."""
    dtypes, names = tuple(map(np.dtype, keys)), [f"x{number}" for number in range(len(keys))]
    order = Order(names, operands=", ".join(names)) if len(keys) > 1 else None
    plain = OPERATIONS[name].example(name, Inputs(HOST, [], shape, dtypes[:1]), -1, k)
    spec = plain.spec._replace(function="nanargmax", dtypes=dtypes, order=order, masks=(Mask(np.dtype("i1"), True),))
    arrays = [(shape, dtype) for dtype in spec.input_dtypes] + plain.example_inputs(machine, dtypes[0])[1:]
    views = [View.dense(number, dtype, sizes) for number, (sizes, dtype) in enumerate(arrays)]
    calls = take_down(replace(plain, spec=spec), machine, views, []).calls
    return {call.recipe for call in calls if isinstance(call.recipe, RowKernel)}


def local_bytes(kernel):
    w = RowWriter(kernel.source, kernel.config, lp.CudaTarget())
    kernel.write(w)
    return sum(array.nbytes for array in w.temporaries.values() if array.address_space == lp.AddressSpace.LOCAL)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("machine", [H200, SMALL], ids=["48 KiB", "32 KiB"])
def test_kernels_fit(machine, name):
    for keys in KEYS:
        sizes = [local_bytes(kernel) for case in CASES[name] for kernel in kernels_for(machine, name, keys, *case)]
        assert 0 < max(sizes) <= machine.local_bytes - SPARE_BYTES, keys
