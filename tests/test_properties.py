"""Drawn kernels under drawn schedules, against a plain loop."""

import loopy as lp
import numpy as np
import pytest
from hypothesis import Phase, given, seed, settings
from hypothesis import strategies as st
from support import CPU, DTYPES, FUNCTIONS, GPU, UNTUNED, Form, assert_same, nothing, ranked, run, tricky

import argred

# Each has loopy's spelling and Python's. The operands are exact, so every schedule must give the same bits.
DOMAINS = {
    "0<=j<m": lambda i, m: range(m),
    "3<=j<m": lambda i, m: range(3, m),
    "0<=j<m and j<i": lambda i, m: range(min(i, m)),
    "i<=j<m": lambda i, m: range(i, m),
    "0<=j<m and j mod 3 = 2": lambda i, m: range(2, m, 3),
}
OPERANDS = {
    "a[i,j]": lambda a, i, j: a[i, j],
    "a[i,m-1-j]": lambda a, i, j: a[i, -1 - j],
    "(a[i,j] if a[i,j] > a[0,j] else a[0,j])": lambda a, i, j: a[i, j] if a[i, j] > a[0, j] else a[0, j],
}
INDICES = {"j": lambda j: j, "2*j - 5": lambda j: 2 * j - 5, "-j": lambda j: -j, "(7*j) % 1009": lambda j: 7 * j % 1009}
MASKS = {None: lambda keep, i, j: True, "keep[i,j]": lambda keep, i, j: keep[i, j], "j > i": lambda keep, i, j: j > i}
HINTS = [None, {"n": 1, "m": 2**22}, {"n": 2**20, "m": 4}, {"n": 64, "m": 2**14}]
TUNED = [Form(f"{d.type} {h}", lambda k, d=d, h=h: argred.parallelize(k, d, h)) for d in (CPU, GPU) for h in HINTS]

choices = [DOMAINS, OPERANDS, INDICES, MASKS, DTYPES, FUNCTIONS, ["first", "last"], ["C", "F"]]
kernels = st.tuples(*(st.sampled_from(list(options)) for options in choices))


def check(queue, schedule, kernel, rng):
    domain, operand, index, mask, dtype, function, ties, order = kernel
    text = f"v[i], ix[i] = {function}(j, {f'where({mask}, {operand})' if mask else operand}, {index})"
    arrays = "a,keep" if mask and "keep" in mask else "a"
    args = [lp.GlobalArg(arrays, shape="n,m", order=order), lp.GlobalArg("v,ix", shape="n"), ...]
    knl = lp.set_options(schedule(f"{{[i,j]: 0<=i<n and {domain}}}", text, args, ties=ties), return_dict=True)
    for shape in [
        (1, 1),
        (rng.randint(2, 40), rng.randint(2, 20)),
        (rng.randint(16, 20), rng.randint(60, 300)),
        (2, 1000),
    ]:
        a, keep = (np.asarray(tricky(t, shape, rng.getrandbits(32)), order=order) for t in (dtype, bool))
        out = run(knl, queue, a=a, **({"keep": keep} if "keep" in arrays else {}))
        for i in range(shape[0]):
            points = [j for j in DOMAINS[domain](i, shape[1]) if MASKS[mask](keep, i, j)]
            best = ranked(((OPERANDS[operand](a, i, j), INDICES[index](j)) for j in points), function, ties)
            value, at = best[0] if best else (nothing(dtype, function), -1)
            assert_same(out["v"][i], value)
            assert out["ix"][i] == at


@pytest.mark.parametrize(
    ("schedules", "examples"), [(UNTUNED, 20), (TUNED[:4], 4), (TUNED[4:], 4)], ids=["untuned", "cpu", "gpu"]
)
def test_any_kernel_under_any_schedule(queue, request, schedules, examples):
    @seed(request.config.getoption("--draw"))
    @settings(max_examples=examples * request.config.getoption("--effort"), phases=[Phase.generate])
    @given(st.sampled_from(schedules), kernels, st.randoms(use_true_random=True))
    def holds(schedule, kernel, rng):
        check(queue, schedule, kernel, rng)

    holds()
