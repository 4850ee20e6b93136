"""The oracle, which is a plain loop, and ways to run a kernel under every schedule."""

import os
import shutil
import subprocess
import sys
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import loopy as lp
import numpy as np
import pyopencl as cl
import pytest

import argred
from argred.backends.base import Processor
from argred.backends.opencl.queues import state_of
from argred.compat.domains import namedisl
from argred.schedules.table import Machine

ROOT = Path(__file__).parent.parent
ON_LOOPY_MAIN = namedisl is not None  # which has the version number of the last release
DTYPES = [np.dtype(t) for t in "? i1 u1 i2 u2 i4 u4 i8 u8 f2 f4 f8".split()]  # noqa: SIM905
FUNCTIONS = ["argmin", "argmax", "nanargmin", "nanargmax"]
nan, inf = np.nan, np.inf
#: Where ``CI`` is set, a missing compiler is a failure.
every_compiler = pytest.mark.parametrize(
    "compiler",
    [
        pytest.param(name, marks=pytest.mark.skipif(not (shutil.which(name) or os.environ.get("CI")), reason="missing"))
        for name in ("gcc", "clang")
    ],
)


def posing_as(machine, queue):
    """A new queue on the same device, for which the array functions pick the schedules of *machine*."""
    other = cl.CommandQueue(queue.context)
    state_of(other).machine = machine
    return other


def ranked(candidates, function="argmin", ties="first"):
    """(value, index) pairs from the best to the worst."""
    sign = -1 if function.endswith("max") else 1
    pairs = [(v, i) for v, i in candidates if v == v or not function.startswith("nan")]
    pairs.sort(key=lambda pair: pair[1], reverse=ties == "last")
    return sorted(pairs, key=lambda pair: (0, 0) if pair[0] != pair[0] else (1, sign * pair[0].item()))


def nothing(dtype, function):
    dtype = np.dtype(dtype)
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    else:
        low, high = (False, True) if dtype.kind == "b" else (-inf, inf)
    return dtype.type(low if function.endswith("max") else high)


def oracle(a, function="argmin", ties="first", mask=True):
    """Values and indices along the last axis of *a*."""
    a, mask = np.asarray(a), np.broadcast_to(mask, np.shape(a))
    values, indices = np.full(a.shape[:-1], nothing(a.dtype, function)), np.full(a.shape[:-1], -1)
    for row in np.ndindex(a.shape[:-1]):
        order = ranked(((v, j) for j, (v, m) in enumerate(zip(a[row], mask[row], strict=True)) if m), function, ties)
        if order:
            values[row], indices[row] = order[0]
    return values, indices


def sorted_oracle(a, function="argmin", ties="first"):
    """The indices along the last axis, from the best to the worst, by a stable sort."""
    rank = np.unique(a, return_inverse=True)[1].reshape(np.shape(a))
    rank = np.where(a != a, -rank.size - 1, -rank if function.endswith("max") else rank)
    if ties == "first":
        return np.argsort(rank, kind="stable")
    return a.shape[-1] - 1 - np.argsort(rank[..., ::-1], kind="stable")


def running_oracle(a, function="argmin", ties="first"):
    """The index of the best so far along the last axis."""
    order = sorted_oracle(a, function, ties)
    return np.take_along_axis(order, np.minimum.accumulate(np.argsort(order), -1), -1)


def segment_oracle(a, offsets, function="argmin", ties="first"):
    places = np.argsort(sorted_oracle(a, function, ties))
    return np.array([low + places[low:high].argmin() if low < high else -1 for low, high in pairwise(offsets)])


def tricky(dtype, shape, seed=0, nans=0.02):
    """Data rich in ties, extremes, signed zeros and NaN."""
    dtype, rng = np.dtype(dtype), np.random.default_rng(seed)
    if dtype.kind == "f":
        info = np.finfo(dtype)
        pool = [0.0, -0.0, 1, -1, 2, inf, -inf, info.max, info.min, info.smallest_subnormal, -info.smallest_subnormal]
    elif dtype.kind == "b":
        pool = [False, True]
    else:
        info = np.iinfo(dtype)
        pool = [0, 1, 2, info.max, info.max - 1, info.min, info.min + 1]
    pool = np.array(pool, dtype)
    a = np.empty(shape, dtype)
    for row in np.ndindex(a.shape[:-1]):  # each row draws from a few values, some of them rarely
        few = rng.choice(pool, rng.integers(1, 5))
        weights = rng.random(len(few)) ** 6 + 1e-9
        a[row] = rng.choice(few, a.shape[-1], p=weights / weights.sum())
        if dtype.kind == "f" and rng.random() < 0.3:
            a[row][rng.random(a.shape[-1]) < rng.choice([nans, 0.5, 1])] = nan
    return a


def assert_same(actual, expected):
    """Equal bit for bit, but for the payload of a NaN."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape
    np.testing.assert_array_equal(actual, expected)
    if actual.dtype.kind == "f":
        numbers = actual == actual
        np.testing.assert_array_equal(np.signbit(actual[numbers]), np.signbit(expected[numbers]))


_last = SimpleNamespace(t_unit=None, key=None, executor=None)  # a new executor would hash and build the unit again


def run(t_unit, queue, entrypoint=None, **args):
    """Run a unit on host arrays, and return its outputs by name."""
    context = () if isinstance(t_unit.target, lp.ExecutableCTarget) else (queue.context,)
    if _last.t_unit is not t_unit or _last.key != (context, entrypoint):
        executor = lp.set_options(t_unit, return_dict=True).executor(*context, entrypoint=entrypoint)
        vars(_last).update(t_unit=t_unit, key=(context, entrypoint), executor=executor)
    return (_last.executor(queue, out_host=True, **args) if context else _last.executor(**args))[1]


def python(*arguments, prefix=(), cwd=ROOT, **environment):
    """Run Python in a new process."""
    path = os.pathsep.join(map(str, [ROOT, ROOT / "tests", *filter(None, [os.environ.get("PYTHONPATH")])]))
    environment = {**os.environ, "PYTHONPATH": path, **environment}
    command = [*prefix, sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=environment, cwd=cwd, capture_output=True, text=True, timeout=600)


def assert_golden(path, golden):
    """The golden files hold the source that loopy's release writes. Its main branch orders terms in another way."""
    assert ON_LOOPY_MAIN or path.read_text() == golden.read_text(), f"{golden.name} differs: try --update-golden"


def output_of(*arguments, **options):
    process = python(*arguments, **options)
    assert process.returncode == 0, process.stderr
    return process.stdout


def in_work_group(t_unit, iname="j", size=4):
    t_unit = lp.split_iname(t_unit, iname, size, inner_tag="l.0")
    return argred.split_reduction_outward(t_unit, f"{iname}_inner")


def stand_in(kind, group_size, lanes=16):
    """Describes a device to ``parallelize``, so that any real one can run either schedule."""
    return SimpleNamespace(
        type=kind, name="stand-in", platform=SimpleNamespace(name="tests"), max_compute_units=2,
        max_work_group_size=group_size, max_work_item_sizes=[group_size], local_mem_size=32768,
        native_vector_width_float=lanes,
    )  # fmt: skip


CPU, GPU = stand_in(cl.device_type.CPU, 1), stand_in(cl.device_type.GPU, 32)
NARROW_CPU = stand_in(cl.device_type.CPU, 1, lanes=8)


def native(lanes):
    """Describes a CPU for the C targets, whose registers hold so many floats. Any real one can run its code."""
    return Machine.of(Processor("cpu", "native C stand-in", 2, 1, 0, lp.ExecutableCTarget, native_lanes=lanes))


def target_for(device):
    return C_TARGET if getattr(device, "target", None) is lp.ExecutableCTarget else lp.PyOpenCLTarget()


class Form:
    """One way to compile a kernel: ``form(domain, instructions, ...)`` is like ``make_kernel``."""

    def __init__(self, name, transform=lambda t_unit: t_unit, **options):
        self.name, self.transform, self.options = name, transform, options

    def __repr__(self):
        return self.name

    def __call__(self, *args, **kwargs):
        return self.transform(argred.make_kernel(*args, **self.options, **kwargs))

    def rewrite(self, t_unit, **kwargs):
        options = dict(self.options)
        t_unit = t_unit.copy(target=options.pop("target")) if "target" in options else t_unit
        return self.transform(argred.rewrite(t_unit, **options, **kwargs))


C_TARGET = lp.ExecutableCTarget()  # making one runs gcc
#: These take any kernel. A tuned one takes seconds to compile.
PLAIN = [Form("outlined"), Form("step", outline=False)]
TUNED = [
    Form("cpu", lambda k: argred.parallelize(k, CPU)),
    Form("gpu", lambda k: argred.parallelize(k, GPU)),
    Form("native", lambda k: argred.parallelize(k, "cpu"), target=C_TARGET),
]
FORMS = [*PLAIN, *TUNED]
#: These take a kernel with one reduction, over j.
UNTUNED = [
    *PLAIN,
    Form("c", target=lp.ExecutableCTarget()),
    Form("unrolled", lambda k: lp.split_iname(k, "j", 3, inner_tag="unr"), outline=False),
    Form("work_group", in_work_group, outline=False),
]
SCHEDULES = [*UNTUNED, *TUNED]
