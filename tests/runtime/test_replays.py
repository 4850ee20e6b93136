"""A repeated call on host data skips its checks and its planning. It must do all that the first one does."""

import numpy as np
import pytest
from support import assert_same, nan, oracle, running_oracle, segment_oracle, sorted_oracle

import argred
from argred import api
from argred.backends.c.launches import address_of
from argred.inputs import budget
from argred.runtime import chunking

pytestmark = pytest.mark.usefixtures("in_c")


def data(seed, shape=(6, 6)):
    return np.random.default_rng(seed).integers(0, 4, shape).astype(np.float32)


def test_address_is_numpys():
    a = data(0)
    for view in (a, a[::-1, 2:], np.broadcast_to(a, (2, 6, 6)), np.ma.array(a)[1], np.empty(()), np.empty(0)):
        assert address_of(view) == view.ctypes.data


def test_repeated_calls_neither_check_nor_cut_again(monkeypatch):
    def calls(a):
        assert_same(argred.argmin(a, 1, return_value=True), oracle(a))
        assert_same(argred.topk(a, 2)[1], sorted_oracle(a, "argmax")[:, :2])
        assert_same(argred.cummin(a)[1], running_oracle(a))

    def others(a):
        assert_same(argred.segment_argmin(a[0], np.array([0, 2, 6])), segment_oracle(a[0], [0, 2, 6]))
        assert_same(argred.nearest(a, a[:3]), ((a[:, None] - a[:3]) ** 2).sum(-1).argmin(1))

    calls(data(0))
    others(data(0))
    monkeypatch.setattr(chunking.Host, "__init__", None)
    others(data(1))
    for module in (api.arg, api.family):
        monkeypatch.setattr(module, "describe", None)
    calls(data(1))


def test_each_argument_and_each_layout_has_its_own_replay():
    for seed in range(3):
        a = data(seed)
        for view in (a, a.T, a[::-1], a[:3], a.astype(">f4")):
            for ties in ("first", "last"):
                assert_same(argred.argmin(view, 1, ties=ties), oracle(view, ties=ties)[1])
            assert_same(argred.argmin(view, 0), view.argmin(0))
            assert_same(argred.argmax(view, 1), view.argmax(1))
            assert_same(argred.argmin(view, 1, keepdims=True), view.argmin(1, keepdims=True))
            assert_same(argred.argmin(view, (1,), return_value=True), oracle(view))
        assert_same(argred.argmin(a, 1, order=argred.Order("-x")), a.argmax(1))
        assert_same(argred.argmin((-a).view(np.int32), 1), (-a).view(np.int32).argmin(1))
        assert_same(argred.argmin(np.ma.masked_equal(a, 0), 1), oracle(a, mask=a != 0)[1])
        for k, function in [(1, "argmax"), (2, "argmax"), (2, "argmin")]:
            assert_same(argred.topk(a, k, largest=function == "argmax")[1], sorted_oracle(a, function)[:, :k])


def test_results_are_new_each_time():
    first, second = (argred.argmin(a, 1) for a in (data(0), data(1)))
    assert_same([first, second], [data(0).argmin(1), data(1).argmin(1)])
    assert [type(argred.argmin(data(0))) for _ in range(2)] == [np.intp] * 2


@pytest.mark.parametrize(
    "call",
    [
        lambda a, one: argred.argmin(a, one),
        lambda a, one: argred.argmin(a, (one,)),
        lambda a, one: argred.topk(a, one),
        lambda a, one: argred.cummin(a, one),
    ],
)
@pytest.mark.parametrize("wrong", [True, 1.0])
def test_wrong_argument_that_equals_a_known_one_is_refused(call, wrong):
    call(data(0), 1)
    with pytest.raises(TypeError, match="integer"):
        call(data(0), wrong)


def test_data_is_still_checked():
    a = data(0)
    for axis in (None, 1):
        argred.nanargmin(a, axis)
        with pytest.raises(ValueError, match="All-NaN"):
            argred.nanargmin(a * np.float32(nan), axis)
    argred.segment_argmin(a[0], np.array([0, 2, 6]))
    with pytest.raises(ValueError, match="offsets decrease"):
        argred.segment_argmin(a[0], np.array([0, 6, 2]))


def test_known_layout_may_still_need_the_long_way(tmp_path, monkeypatch, shared):
    a, counts = data(0, 1 << 19), []
    a[-1] = -1
    argred.argmin(a)
    assert not shared.read

    unaligned = np.zeros(a.nbytes + 1, np.uint8)[1:].view(a.dtype)
    unaligned[:] = a
    assert argred.argmin(unaligned) == a.size - 1
    assert shared.read

    with argred.streaming(1 << 20, progress=counts.append):
        assert argred.argmin(a) == a.size - 1
    assert counts == [a.size // 2] * 2

    shared.read.clear()
    monkeypatch.setattr(budget, "FILE_BUDGET", 1 << 20)
    np.save(tmp_path / "a.npy", a)
    assert argred.argmin(np.asarray(np.load(tmp_path / "a.npy", mmap_mode="r"))) == a.size - 1
    assert max(shared.read) == 1 << 20
