"""Formulas over sizes give the same on the host as they do when they are folded."""

import itertools
import pickle

import numpy as np
import pymbolic.primitives as p

from argred.schedules.arithmetic import Formulas, ceil_div, clamp, log2_ceil, product, quotient, shift_left, shift_right


def sizes(a, b):
    return (
        ceil_div(a, product(b, 4)),
        product(3, quotient(a, b), b),
        a - quotient(product(a, a), quotient(a + b, b)),
        clamp(a - b, 2, b + 1),
        shift_left(a + 1, log2_ceil(b, 64)) + shift_right(a, b),
    )


def test_formulas_agree_with_folding_after_pickling():
    formulas = pickle.loads(pickle.dumps(Formulas(*sizes(p.Variable("a"), p.Variable("math")))))
    for a, b in itertools.product([0, 1, 7, 2**40], [1, 3, 33]):
        assert formulas({"a": a, "math": b, "unused": 0}) == sizes(a, b)


def test_formulas_give_a_tuple_of_any_length():
    assert Formulas()({}) == ()
    assert Formulas(np.int32(5))({}) == (5,)


def test_a_division_by_zero_that_the_kernel_guards_does_not_raise():
    assert Formulas(quotient(7, p.Variable("n")))({"n": 0}) == (7,)
