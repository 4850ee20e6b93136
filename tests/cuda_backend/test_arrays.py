"""The array functions on CUDA arrays. Without a GPU they run on the stand-in, which checks every access."""

from types import SimpleNamespace

import numpy as np
import pyopencl.array as cl_array
import pytest
import torch
from gpus import Dlpack, Interface, needs_gpu, needs_stand_in
from support import assert_same, oracle, output_of, running_oracle, segment_oracle, sorted_oracle, tricky

import argred
import argred.torch
from argred.cli import main
from argred.operations import TopK
from argred.schedules.table import Machine, Row
from argred.tuning.search import PlantedCall
from argred.tuning.workloads import Workload

A = tricky(np.float32, (6, 1003))
each_library = pytest.mark.parametrize("library", ["tensor", "cupy_array"])


def assert_best(gpu, found, a, function="argmax"):
    for actual, expected in zip(found, oracle(a, function), strict=True):
        assert_same(gpu.host(actual), expected)


@pytest.mark.parametrize("dtype", ["?", "u1", "i2", "f2", "f4", "f8"])
def test_vectors_are_read_from_every_offset(gpu, dtype):
    a = tricky(dtype, (3, 1003))
    x = gpu.tensor(a)
    for first in (0, 1, 2, 3, 7, 15):
        assert_best(gpu, argred.argmax(x[:, first:], 1, return_value=True), a[:, first:])


@needs_gpu  # the stand-in takes long for arrays that are worth these paths
@pytest.mark.parametrize("dtype", ["u1", "f2", "f4"])
@pytest.mark.parametrize(
    "shape", [(400_001, 3), (70_001, 16), (50_001, 21), (9001, 128), (3, 21, 20_000), (3, 21, 20_001), (1, 70_001, 17)]
)
def test_short_rows_and_columns(gpu, dtype, shape):
    a = np.random.default_rng(0).integers(0, 200, shape).astype(dtype)
    values, indices = argred.argmax(gpu.tensor(a), 1, return_value=True)
    assert_same(gpu.host(indices), a.argmax(1))
    assert_same(gpu.host(values), a.max(1))


def test_bfloat16_tensor_gives_bfloat16(gpu):
    source = torch.from_numpy(A).bfloat16()
    found = argred.argmax(gpu.tensor(source), 1, return_value=True)
    assert found[0].dtype is torch.bfloat16
    assert_best(gpu, found, source.float().numpy())


@each_library
def test_result_is_of_the_inputs_kind(gpu, library):
    x = getattr(gpu, library)(A)
    for _ in range(3):  # the later calls are replayed
        found = argred.argmax(x, 1, return_value=True)
        assert type(found[0]) is type(found[1]) is type(x)
        assert_best(gpu, found, A)
    assert gpu.host(argred.argmax(x, 1, keepdims=True, return_value=True)[1]).shape == (6, 1)


@each_library
def test_replay_follows_the_address_and_its_alignment(gpu, library):
    x = getattr(gpu, library)(A)
    for first in (0, 4, 1, 5, 8):
        assert_best(gpu, argred.argmax(x[:, first : first + 990], 1, return_value=True), A[:, first : first + 990])


@pytest.mark.parametrize("index", [np.s_[::-1], np.s_[::-2, 5:-3], np.s_[:, ::-3], np.s_[:, 1::2]], ids=str)
def test_strides_of_any_sign(gpu, index):
    assert_best(gpu, argred.argmax(gpu.cupy_array(A)[index], 1, return_value=True), A[index])


def test_transposed_and_broadcast_tensors(gpu):
    x = gpu.tensor(A)
    assert_best(gpu, argred.argmax(x.T, 0, return_value=True), A)
    assert_best(gpu, argred.argmax(x[2].expand(4, -1), 1, return_value=True), A[[2] * 4])


def test_long_row_takes_two_stages_and_scratch(gpu):
    a = np.random.default_rng(0).random((1, 200_003), np.float32)
    assert_best(gpu, argred.argmax(gpu.tensor(a), 1, return_value=True), a)


def test_empty_arrays(gpu):
    assert gpu.host(argred.argmax(gpu.tensor(A)[:0], 1)).shape == (0,)
    assert_best(gpu, argred.argmax(gpu.tensor(A)[:, :0], 1, return_value=True), A[:, :0])


def test_tensor_that_is_negated_lazily(gpu):
    assert_same(gpu.host(argred.argmax(torch._neg_view(gpu.tensor(A)), 1, return_value=True)[1]), A.argmin(1))


def test_masks_from_the_host_and_from_the_other_library(gpu):
    mask, x = np.random.default_rng(1).random(A.shape) < 0.1, gpu.tensor(A)
    mask[2] = False
    for where in (mask, gpu.tensor(mask), gpu.cupy_array(mask)):
        assert_same(gpu.host(argred.nanargmin(x, 1, where=where)), oracle(A, "nanargmin", mask=mask)[1])


def test_order_with_a_scalar(gpu):
    a = np.random.default_rng(2).random((3, 99), np.float32)
    found = argred.argmin((gpu.tensor(a), 0.25), 1, order=argred.Order("abs(x - t)", operands="x, t"))
    assert_same(gpu.host(found), abs(a - np.float32(0.25)).argmin(1))


@each_library
def test_out_is_filled_and_returned(gpu, library):
    x, whole = getattr(gpu, library)(A), getattr(gpu, library)(np.full(13, -7))
    out = whole[1::2]
    assert argred.argmax(x, 1, out, return_value=True)[1] is out
    assert_same(gpu.host(whole)[1::2], A.argmax(1))
    assert (gpu.host(whole)[::2] == -7).all()


def test_autograd_sees_that_out_has_changed(gpu):
    out = gpu.tensor(np.zeros(6, np.int64))
    before = out._version
    argred.argmax(gpu.tensor(A), 1, out, return_value=True)
    assert out._version > before


def test_top_k(gpu):
    values, index = argred.topk(gpu.tensor(A), 9)
    assert_same(gpu.host(index), sorted_oracle(A, "argmax")[:, :9])
    assert_same(gpu.host(values), np.take_along_axis(A, gpu.host(index), 1))


@pytest.mark.parametrize(("length", "n_launches"), [(256, 1), (20_000, 2)])
def test_repeated_top_k_only_allocates_and_launches(gpu, monkeypatch, length, n_launches):
    a = np.random.default_rng(0).random((2, 6, length), np.float32)
    argred.topk(gpu.tensor(a[0]), 8)
    monkeypatch.setattr(TopK, "checked", pytest.fail)
    driver = getattr(gpu, "driver", None)  # only the stand-in counts
    before = driver and driver.n_launches
    for topk in (argred.topk, argred.torch.topk):
        assert_same(gpu.host(topk(gpu.tensor(a[1]), 8)[1]), sorted_oracle(a[1], "argmax")[:, :8])
    assert not driver or driver.n_launches == before + 2 * n_launches


def test_scan(gpu):
    assert_same(gpu.host(argred.cummin(gpu.cupy_array(A))[1]), running_oracle(A))


def test_segments_with_offsets_from_anywhere(gpu):
    offsets = np.r_[0, 0:900:19, 1003]
    for given in (offsets.tolist(), gpu.tensor(offsets)):
        assert_same(gpu.host(argred.segment_argmin(gpu.tensor(A)[1], given)), segment_oracle(A[1], offsets))


def test_groups_windows_and_both_extremes(gpu):
    a, ids = np.random.default_rng(3).random(301, np.float32), np.arange(301) % 7
    x = gpu.tensor(a)
    assert_same(gpu.host(argred.group_argmin(x, gpu.tensor(ids), 7)), a.reshape(-1, 7).argmin(0) * 7 + np.arange(7))
    windows = np.lib.stride_tricks.sliding_window_view(a, 20)
    for _ in range(2):
        assert_same(gpu.host(argred.rolling_argmax(x, 20)), windows.argmax(1) + np.arange(282))
        assert_same(list(map(gpu.host, argred.argminmax(x))), [a.argmin(), a.argmax()])


def test_nearest_with_centres_in_every_form(gpu):
    points, centers = (np.random.default_rng(n).integers(0, 9, (n, 20)).astype(np.float32) for n in (130, 45))
    blocks = argred.preshuffle(gpu.tensor(centers))
    for given in (centers, gpu.tensor(centers), blocks, argred.preshuffle(centers)):
        found = argred.nearest(gpu.tensor(points), given)
        assert_same(gpu.host(found), ((points[:, None] - centers) ** 2).sum(-1).argmin(1))
    assert (blocks.shape, blocks.dtype) == (centers.shape, centers.dtype)
    assert_same(gpu.host(blocks.unshuffle()), centers)


def test_nearest_by_the_filter(gpu):
    x = np.random.default_rng(0).integers(0, 3, (330, 40)).astype(np.float32)
    x[5:200:9] = x[0]  # more than a filter keeps, so these are done again
    squares = ((x[:, None] - x) ** 2).sum(-1) + np.diag([1e9] * len(x))
    found = argred.nearest(gpu.tensor(x), gpu.tensor(x), 3, exclude_self=True)
    assert_same(gpu.host(found), np.argsort(squares, stable=True)[:, :3])


def test_nearest_beyond_the_range_of_float64(gpu):
    x, c = np.array([[1e200, 1e200]]), np.array([[1e200, 0], [-1e200, 3e200], [3e200, -4e200]])
    assert_same(gpu.host(argred.nearest(gpu.tensor(x), gpu.tensor(c), metric="dot")), [1])


def test_slice_of_an_mpi_rank(gpu):
    alone = SimpleNamespace(Is_inter=bool, allgather=lambda report: [report])
    source = torch.arange(200.0).bfloat16().roll(7)
    value, index = argred.mpi.argmax(alone, gpu.tensor(source), return_value=True)
    assert (type(value), value, index) == (np.float32, 199, 6)


@pytest.mark.parametrize("protocol", [Dlpack, Interface])
def test_other_library_gets_a_result_that_exports_dlpack(gpu, protocol):
    values, index = argred.argmax(protocol(gpu, gpu.cupy_array(A)[1::2, 3:]), 1, return_value=True)
    assert index.__dlpack_device__() == (2, 0)
    assert_same(gpu.from_dlpack(index), A[1::2, 3:].argmax(1))
    assert_same(gpu.from_dlpack(values), A[1::2, 3:].max(1))
    assert_same(argred.argmax(values.reshape(1, 3), 1, return_value=True)[1].get(), [A[1::2, 3:].max(1).argmax()])
    with pytest.raises(TypeError, match="get copies it"):
        np.asarray(index)


def test_result_is_exported_to_its_own_device_alone(gpu):
    _, index = argred.argmax(Interface(gpu, gpu.cupy_array(A)), 1, return_value=True)
    assert "dltensor_versioned" in repr(index.__dlpack__(max_version=(1, 0), dl_device=(2, 0), copy=False))
    with pytest.raises(BufferError, match="on cuda:0"):
        index.__dlpack__(max_version=(1, 0), dl_device=(1, 0))


def test_bfloat16_through_dlpack(gpu):
    pytest.importorskip("cuda.core", minversion="1.3")
    source = torch.from_numpy(A).bfloat16()
    values, _ = argred.argmax(Dlpack(gpu, gpu.tensor(source)), 1, return_value=True)
    assert_same(gpu.from_dlpack(values), source.float().numpy().max(1))


def test_interface_of_version_2(gpu):
    x = Interface(gpu, gpu.cupy_array(A), version=2, stream=None, strides=None)
    assert_same(argred.argmax(x, 1, return_value=True)[1].get(), A.argmax(1))


def test_array_that_numpy_can_copy_still_gives_a_numpy_result(gpu):
    class LikeJax(Dlpack):
        def __array__(self, dtype=None, copy=None):
            return gpu.host(self.array)

    class LikeCudf(Interface):
        def __array__(self, dtype=None, copy=None):
            raise TypeError("no implicit copies")

    assert type(argred.argmax(LikeJax(gpu, gpu.cupy_array(A)), 1)) is np.ndarray
    assert_same(argred.argmax(LikeCudf(gpu, gpu.cupy_array(A)), 1, return_value=True)[1].get(), A.argmax(1))


@pytest.mark.parametrize("refusal", [BufferError, KeyError, NotImplementedError, TypeError])
def test_host_array_that_declines_the_protocols_is_host_data(in_c, refusal):
    def decline(*arguments):
        raise refusal

    members = {"__dlpack__": decline, "__dlpack_device__": decline, "__cuda_array_interface__": property(decline)}
    x = type("Sharded", (), {**members, "__array__": lambda *_, **__: A})()
    assert_same(argred.argmax(x, 1), A.argmax(1))


def test_memory_that_host_and_gpu_share_is_host_data(in_c):
    x = SimpleNamespace(__array_interface__=A.__array_interface__, __cuda_array_interface__=A.__array_interface__)
    assert_same(argred.argmax(x, 1), A.argmax(1))


def test_mistakes_are_named(gpu, queue):
    x, mask, on_opencl = gpu.tensor(A), np.ones(A.shape, bool), cl_array.to_device(queue, A)
    y, numbers = gpu.cupy_array(A), gpu.tensor(np.zeros((6, 6), np.int64))
    read_only = Interface(gpu, out := gpu.cupy_array(np.zeros(6, np.int64)), data=(out.data.ptr, True))
    for call, error, words in [
        (lambda: argred.argmax(gpu.tensor(torch.zeros(4, dtype=torch.float8_e4m3fn))), TypeError, "float8_e4m3fn"),
        (lambda: argred.argmax(gpu.tensor(A.astype(np.complex64))), TypeError, "complex64"),
        (lambda: argred.argmax(gpu.tensor(np.ones(4, "F")), order=argred.Order("abs(x)")), TypeError, "real and imag"),
        (lambda: argred.argmax(Interface(gpu, y, typestr="|S4")), TypeError, "bytes32"),
        (lambda: argred.argmax(x, queue=queue), ValueError, "are for OpenCL"),
        (lambda: argred.argmax(x, where=cl_array.to_device(queue, mask)), ValueError, "all CUDA's or all PyOpenCL's"),
        (lambda: argred.argmax(on_opencl, where=gpu.tensor(mask)), ValueError, "all CUDA's or all PyOpenCL's"),
        (lambda: argred.argmax(x, 1, np.zeros(6, np.int64)), TypeError, "out must be a CUDA array"),
        (lambda: argred.argmax(numbers, 1, numbers[0]), ValueError, "shares memory"),
        (lambda: argred.argmax(x, 1, read_only), ValueError, "read-only"),
        (lambda: argred.argmax(x, 1, torch._neg_view(numbers[0])), ValueError, "read-only"),
        (lambda: argred.argmax(Interface(gpu, y, mask=y)), ValueError, "has a mask"),
        (lambda: argred.argmax(Interface(gpu, y, data=(0, False))), ValueError, "no memory"),
        (lambda: argred.argmax(Interface(gpu, y, data=(A.ctypes.data, False))), ValueError, "driver knows"),
        (lambda: argred.argmax(Interface(gpu, y[1:], data=(y.data.ptr + 2, False))), ValueError, "not aligned"),
    ]:
        with pytest.raises(error, match=words):
            call()


@each_library
def test_second_device_and_two_at_once(gpu, library):
    if gpu.n_devices < 2:
        pytest.skip("needs two GPUs")
    x = getattr(gpu, library)(A, device=1)
    assert_best(gpu, argred.argmax(x, 1, return_value=True), A)
    with pytest.raises(ValueError, match="two devices, cuda:1 and cuda:0"):
        argred.argmax(x, 1, where=gpu.tensor(np.ones(1003, bool)))


@needs_stand_in
def test_memory_of_another_context_is_refused(gpu):
    x = Interface(gpu, gpu.cupy_array(A), data=(gpu.driver.allocate(0, A.nbytes, context=7), False))
    with pytest.raises(ValueError, match="context of its own"):
        argred.argmax(x)


@needs_stand_in
@pytest.mark.parametrize(("shift", "status"), [(A.nbytes // 2, 700), (0, None)])
def test_stand_in_notices_a_read_past_the_end(gpu, shift, status):
    y = gpu.cupy_array(A)
    result = argred.argmax(Interface(gpu, y, data=(y.data.ptr + shift, False)), 1, return_value=True)[1]
    if status is None:
        result.get()
    else:
        with pytest.raises(argred.ArgredError, match="CUDA_ERROR_ILLEGAL_ADDRESS"):
            result.get()


def test_devices_lists_and_tests_the_gpus(gpu, capsys):
    main(["devices"])
    lines = [line for line in capsys.readouterr().out.splitlines() if line.startswith("cuda:")]
    assert len(lines) == gpu.n_devices
    assert all("  CUDA " in line and line.endswith("works") for line in lines)


def test_tuner_checks_and_times_a_call(gpu):
    backend = argred.runtime.devices.backend_named("cuda").sibling()
    call = PlantedCall(backend, Workload("argmax", "float32", (6, 1003), 1).operation())
    assert call.is_right(backend)
    assert call.seconds(backend) > 0


def test_tuning_rows_go_by_the_back_ends_name(gpu):
    machine = Machine.of(argred.runtime.devices.backend_named("cuda").processor())
    name = machine.name.removeprefix("CUDA ")
    for device, applies in [(f"CUDA {name}", True), (name, True), (f"NVIDIA CUDA {name}", False)]:
        assert Row("gpu", device.lower(), "any", "any", "any", ()).is_for(machine.kind, machine.name) == applies


def test_missing_extra_and_missing_driver_are_named():
    program = """
import sys, types, argred
assert not {"torch", "cupy", "cuda.bindings.driver"} & sys.modules.keys()
x = types.SimpleNamespace(__cuda_array_interface__={"shape": (4,), "typestr": "<f4", "data": (4096, False)})
for hidden in ({"cuda.bindings.driver": None}, {}):
    sys.modules.pop("cuda.bindings.driver", None)
    sys.modules.update(hidden)
    try:
        argred.argmin(x)
    except argred.ArgredError as error:
        print(error)
"""
    without_extra, without_gpu = output_of("-c", program, CUDA_VISIBLE_DEVICES="").splitlines()
    assert "pip install 'argred[cuda]'" in without_extra
    assert without_gpu.startswith("CUDA needs an NVIDIA GPU and its driver")
