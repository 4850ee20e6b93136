"""Any byte but 0 is true, and all true values are equal. A 1-bit image from Pillow has 255."""

import numpy as np
import pytest
from support import assert_same, oracle, running_oracle, segment_oracle, sorted_oracle

import argred

BYTES = np.random.default_rng(0).choice(np.uint8([0, 0, 1, 2, 128, 255]), (40, 700))
RAW, CLEAN = BYTES.view(bool), BYTES != 0


@pytest.mark.either_schedule
def test_arg_functions(place):
    assert argred.argmax(np.uint8([0, 0, 255, 0]).view(bool), queue=place) == 2
    for raw, clean in [(RAW, CLEAN), (RAW[:, :5], CLEAN[:, :5]), (RAW.T, CLEAN.T)]:
        values, indices = argred.argmax(raw, 1, return_value=True, queue=place)
        assert_same((values.view(np.uint8) != 0, indices), oracle(clean, "argmax"))
    assert_same(
        argred.argmin(RAW, 1, ties="last", where=RAW[::-1], queue=place),
        oracle(CLEAN, "argmin", "last", CLEAN[::-1])[1],
    )


@pytest.mark.either_schedule
def test_topk_scan_and_segments(place):
    offsets = np.arange(0, RAW.size, 23)
    assert_same(argred.topk(RAW, 9, queue=place)[1], sorted_oracle(CLEAN, "argmax")[:, :9])
    assert_same(argred.cummax(RAW, queue=place)[1], running_oracle(CLEAN, "argmax"))
    assert_same(
        argred.segment_argmax(RAW.ravel(), offsets, queue=place), segment_oracle(CLEAN.ravel(), offsets, "argmax")
    )


@pytest.mark.either_schedule
def test_nearest_and_an_order(place):
    points, centers = RAW[:, :20], RAW[:, 20:40]
    differences = (CLEAN[:, None, :20] != CLEAN[:, 20:40]).sum(-1)
    for given in (centers, argred.preshuffle(centers, queue=place)):
        assert_same(argred.nearest(points, given, return_value=True, queue=place), oracle(differences))
    found = argred.argmax((RAW, RAW[0]), 1, order=argred.Order("x + 2*y", operands="x, y"), queue=place)
    assert_same(found, (CLEAN + 2 * CLEAN[0]).argmax(1))
