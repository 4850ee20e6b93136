"""The compiler learns how many groups of a user's kernel have to fit into a multiprocessor."""

import re

import loopy as lp
import numpy as np
import pytest
from support import assert_same, tricky

import argred
from argred.backends.cuda import residency
from argred.backends.cuda.compiler import compiled
from argred.backends.cuda.driver import Gpu, open_gpu


@pytest.mark.parametrize(
    ("groups", "items", "counts"),
    [(1, 512, [1]), (256, 512, [2, 1]), (1056, 256, [8, 4]), (1057, 256, [5]), (2048, 512, []), (0, 32, [])],
)
def test_counts_finish_the_grid_in_one_round_or_two(groups, items, counts):
    assert residency.resident_counts(groups, items, 132, 2048) == counts


@pytest.fixture
def sources(gpu, monkeypatch):
    """All that an executor compiles."""
    seen, cubin_of = [], residency.cubin_of
    monkeypatch.setattr(residency, "cubin_of", lambda source, *rest: seen.append(source) or cubin_of(source, *rest))
    return seen


def counts_in(source):
    """For each function, the count that reaches the assembler."""
    assembly = compiled(source, "sm_90", form="PTX").decode()
    return [[*map(int, re.findall(r"\.minnctapersm (\d+)", text))] for text in assembly.split(".entry ")[1:]]


def two_stages(first, second):
    """Groups of 32. The first stage doubles an array, and the second finds the least of its first rows."""
    t_unit = argred.make_kernel(
        [f"{{[g, l]: 0 <= g < {first} and 0 <= l < 32}}",
         f"{{[h, k, j]: 0 <= h < {second} and 0 <= k < 32 and 0 <= j < 3}}"],
        """
        b[g, l, 0] = 2*a[g, l, 0] {id=one}
        b[g, l, 1] = 2*a[g, l, 1] {id=two}
        b[g, l, 2] = 2*a[g, l, 2] {id=three}
        ... gbarrier {id=meet, dep=one:two:three}
        ix[h, k] = argmin(j, b[h, k, j], j) {dep=meet}
        """,
        [lp.GlobalArg("b", np.float32, (first, 32, 3), is_input=False), ...],
        target=lp.CudaTarget(),
    )  # fmt: skip
    return lp.tag_inames(t_unit, {"g": "g.0", "l": "l.0", "h": "g.0", "k": "l.0"})


@pytest.mark.parametrize(
    ("stacks", "expected"),
    [
        ([0, 0], [[[4], [2]]]),
        ([8, 0, 0, 0], [[[4], [2]], [[2], [2]]]),
        ([8, 8, 8, 0, 0], [[[4], [2]], [[2], [1]], [[], [1]]]),
    ],
    ids=["all fit", "one takes two rounds", "one is left to the compiler"],
)
def test_function_that_needs_a_stack_gets_more_rounds(gpu, sources, monkeypatch, stacks, expected):
    units, stack_bytes, answers = open_gpu(0).processor.units, Gpu.stack_bytes, iter(stacks)
    monkeypatch.setattr(Gpu, "stack_bytes", lambda *arguments: stack_bytes(*arguments) + next(answers))
    a = tricky(np.float32, (4 * units, 32, 3)) / 4
    t_unit = lp.set_options(argred.parallelize(two_stages(4 * units, 2 * units), "cuda"), return_dict=True)
    assert_same(gpu.host(t_unit(a=gpu.tensor(a))[1]["ix"]), a[: 2 * units].argmin(2))
    names = re.findall(r"\.entry (\w+)", compiled(sources[0], "sm_90", form="PTX").decode())
    assert names == sorted(names)
    assert [counts_in(source) for source in sources] == expected


def test_count_replaces_that_of_a_schedule(gpu, sources, monkeypatch):
    a = np.random.default_rng(0).integers(0, 9, (5000, 3), np.uint8)
    args = [lp.GlobalArg("a", a.dtype, "n, 3"), ...]
    domain, text = "{[i, j]: 0 <= i < n and 0 <= j < 3}", "ix[i] = argmin(j, a[i, j], j)"
    t_unit = argred.parallelize(argred.make_kernel(domain, text, args, target=lp.CudaTarget()), "cuda", {"n": 1 << 22})
    for counts in ([], [2]):
        monkeypatch.setattr(residency, "resident_counts", lambda *grid, counts=counts: [*counts])
        assert_same(gpu.host(t_unit.executor()(a=gpu.tensor(a))[1][0]), a.argmin(1))
    assert [counts_in(source) for source in sources] == [[[1]], [[2]]]


def test_grid_that_follows_the_sizes_is_left_alone(gpu, sources):
    t_unit = lp.make_kernel("{[i]: 0 <= i < n}", "b[i] = 2*a[i]", target=lp.CudaTarget(), lang_version=(2018, 2))
    run = argred.parallelize(lp.split_iname(t_unit, "i", 32, outer_tag="g.0", inner_tag="l.0"), "cuda").executor()
    for n in (5, 500):
        a = np.arange(n, dtype=np.float32)
        assert_same(gpu.host(run(a=gpu.tensor(a))[1][0]), 2 * a)
    assert [counts_in(source) for source in sources] == [[[]]]
