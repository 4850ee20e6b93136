"""Batches through device stages and host stages."""

import signal
import threading
from itertools import count

import loopy as lp
import numpy as np
import pytest
from support import assert_same

import argred
from argred.backends.opencl import staging

WHOLE = argred.make_kernel(
    ["{[i]: 0<=i<n}", "{[c,j]: 0<=c,j<5}"],
    """
    scores[i, c] = gain * x[i, c]  {id=score}
    label[i] = argmax(j, scores[i, j], j)  {id=pick}
    """,
    [lp.ValueArg("gain", np.float32), lp.GlobalArg("scores", shape=lp.auto, is_input=False), ...],
)
SCORE, PICK = argred.extract(WHOLE, end="score"), argred.extract(WHOLE, "pick")
AGAIN = lp.make_kernel("{[i]: 0<=i<n}", "label[i] = label[i] + bonus[i]", lang_version=(2018, 2))


def rows(number, size=6):
    return np.random.default_rng(number).random((size, 5), np.float32)


def batches(sizes):
    """It fills one array anew for each batch."""
    memory = np.empty((99, 5), np.float32)
    for number, size in enumerate(sizes):
        memory[:size] = rows(number, size)
        yield {"x": memory[:size], "gain": 2.0}


@pytest.fixture(autouse=True, params=["direct", "pinned"])
def leaves_nothing_behind(request, monkeypatch):
    sets, original = [], staging._BufferSet.__init__

    def recording(self, queue):
        original(self, queue)
        self.is_pinned = request.param == "pinned"
        sets.append((self.pool, self.pinned))

    monkeypatch.setattr(staging._BufferSet, "__init__", recording)
    yield sets
    assert not [thread for thread in threading.enumerate() if "pipeline" in thread.name]
    assert not [pool for pool, pinned in sets if pool.active_blocks or pool.held_blocks or pinned]


@pytest.mark.parametrize("depth", [1, 3])
def test_results_come_in_order_and_may_be_kept(queue, depth, tmp_path, leaves_nothing_behind):
    def host(values):
        assert_same(values["scores"], 2 * values["x"])
        return {"bonus": np.full(len(values["label"]), 10, np.int32), "a/b": 1}

    sizes = [6, 6, 40, 6, 6, 0, 6, 2]
    results = list(argred.pipeline([SCORE, PICK, host, AGAIN], batches(sizes), depth=depth, queue=queue, dump=tmp_path))
    for number, (size, result) in enumerate(zip(sizes, results, strict=True)):
        assert list(result) == ["label"]
        assert_same(result["label"], rows(number, size).argmax(1) + 10)
        assert_same(np.load(tmp_path / f"{number:06}-0-scores.npy"), 2 * rows(number, size))
        assert_same(np.load(tmp_path / f"{number:06}-1-label.npy"), result["label"] - 10)
    assert len(list(tmp_path.iterdir())) == 5 * len(sizes)
    assert len(leaves_nothing_behind) == 2 * depth


def test_output_of_one_kernel_is_a_scalar_of_the_next():
    flip = lp.make_kernel("{:}", "gain = -sign", [lp.GlobalArg("gain", np.float32, ()), ...], lang_version=(2018, 2))
    (result,) = argred.pipeline([flip, WHOLE], [{"x": rows(0), "sign": 1.0, "gain": 1.0}])
    assert_same(result["label"], rows(0).argmin(1))


def test_stages_of_successive_batches_overlap():
    """The last stage of batch 0 ends only once batch 1 has passed the device."""
    passed, numbers = threading.Event(), count()

    def after_device(values):
        if next(numbers):
            passed.set()
        return {}

    results = argred.pipeline([WHOLE, after_device, lambda _: {"ok": passed.wait(60)}], batches([6, 6]))
    assert [result["ok"] for result in results] == [True, True]


def test_endless_source_is_read_only_a_little_ahead(leaves_nothing_behind):
    numbers = count()
    results = argred.pipeline([WHOLE], ({"x": rows(n), "gain": 1.0} for n in numbers))
    for _ in range(50):
        next(results)
    assert sum(pool.active_blocks + pool.held_blocks for pool, *_ in leaves_nothing_behind) <= 6
    results.close()
    assert next(numbers) <= 53


def test_leaving_the_loop_ends_the_pipeline():
    for result in argred.pipeline([WHOLE, dict], batches([6] * 99)):
        assert_same(result["label"], rows(0).argmax(1))
        break


@pytest.mark.parametrize("fault", ["source", "host", "device", "result"])
def test_exception_comes_after_the_results_before_it(fault):
    def source():
        for number in count():
            if number == 3 and fault == "source":
                raise KeyError("broken")
            yield {"gain": 1.0, "number": number, **({} if number == 3 and fault == "device" else {"x": rows(number)})}

    def host(values):
        if values["number"] == 3 and fault == "host":
            raise KeyError("broken")
        return None if values["number"] == 3 else values

    seen, message = [], {"device": "stage 0 needs 'x'", "result": "stage 1 is a NoneType"}.get(fault, "broken")
    with pytest.raises((KeyError, argred.ArgredError), match=message):
        seen.extend(int(result["number"]) for result in argred.pipeline([WHOLE, host], source()))
    assert seen == [0, 1, 2]


def test_stage_gets_no_batch_after_one_has_failed():
    seen, all_read = [], threading.Event()

    def source():
        yield from ({"number": number} for number in range(3))
        all_read.set()

    def host(values):
        seen.append(int(values["number"]))
        all_read.wait(60)
        raise KeyError("broken")

    with pytest.raises(KeyError, match="broken"):
        list(argred.pipeline([host], source(), depth=4))
    assert seen == [0]


def test_ctrl_c_ends_the_pipeline():
    def host(values):
        if len(values["x"]) == 7:
            signal.raise_signal(signal.SIGINT)
        return {}

    if threading.current_thread() is not threading.main_thread():
        pytest.skip("only the main thread gets signals")
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        list(argred.pipeline([WHOLE, host], batches([6, 6, 7, *[6] * 99])))
    signal.signal(signal.SIGINT, previous)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"stages": []}, "not empty"),
        ({"stages": [WHOLE, "post"]}, "stage 1 is a str"),
        ({"depth": 0}, "depth is 0"),
        ({"batches": {"x": 1}}, "one dict"),
        ({"batches": [[1]]}, "batch 0 is a list"),
        ({"dump": __file__}, "cannot make the folder"),
    ],
)
def test_bad_argument_is_named(arguments, message):
    with pytest.raises(argred.ArgredError, match=message):
        list(argred.pipeline(**{"stages": [WHOLE], "batches": [], **arguments}))


def test_masked_elements_reach_no_kernel_and_no_file(queue, tmp_path):
    masked = np.ma.masked_greater(rows(0), 0.5)
    for batch in ({"x": masked, "gain": 2.0}, {"x": rows(0), "gain": np.ma.array(2.0, mask=True)}):
        with pytest.raises(ValueError, match=r"stage 0: '(x|gain)' has masked elements"):
            list(argred.pipeline([SCORE], [batch], queue=queue))
    with pytest.raises(ValueError, match="holds no mask"):
        list(argred.pipeline([dict], [{"x": masked}], dump=tmp_path))
    assert [r["x"].count() for r in argred.pipeline([dict], [{"x": masked}])] == [masked.count()]
