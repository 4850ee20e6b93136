"""The CPU schedule for many short rows avoids what is slow with AVX-512."""

import re

import loopy as lp
import numpy as np
import pytest
from support import CPU, assert_same, run

import argred


@pytest.fixture(scope="module")
def t_unit():
    knl = argred.make_kernel("{[i,j]: 0<=i<n and 0<=j<m}", "ix[i] = argmin(j, a[i,j] - b[j], j)")
    return argred.parallelize(lp.add_dtypes(knl, {"a,b": np.float32}), CPU)


def test_lanes_of_different_rows_are_read_one_by_one(queue, t_unit):
    lanes = re.findall(r"a_tile\w*\[0\]\.s\w = (.*);", argred.generate_code(t_unit))
    assert len(lanes) == 16
    assert all("volatile" in load for load in lanes)
    a = np.random.default_rng(0).random((1001, 5), np.float32)
    assert_same(run(t_unit, queue, a=a, b=a[0])["ix"], (a - a[0]).argmin(1))


def test_loop_over_a_tiles_rows_has_no_conditional_store_of_partial_results(t_unit):
    """LLVM would make masked stores of them."""
    before = argred.generate_code(t_unit).partition("partial_value[slot] =")[0]
    assert before.rindex("for (") > before.rindex("if (")
