"""Users' own kernels under ``parallelize(t_unit, "cuda")``."""

import gc
import pickle
import weakref

import loopy as lp
import numpy as np
import pytest
import torch
from gpus import Interface
from schedules.users_kernels import FLOYD_WARSHALL, MEASURED
from support import GPU, assert_same, oracle, tricky

import argred
from argred.backends.cuda import executor
from argred.backends.cuda.libraries import layout_check

pytestmark = pytest.mark.filterwarnings("error::argred.SerialScheduleWarning")
A = tricky(np.float32, (5, 1003))


def for_cuda(domains, text, *args, sizes=None, **options):
    return argred.parallelize(
        argred.make_kernel(domains, text, *args, target=lp.CudaTarget(), **options), "cuda", sizes
    )


@pytest.fixture(scope="module")
def rows(_module_gpu):
    t_unit = for_cuda("{[i, j]: 0 <= i < n and 0 <= j < m}", "v[i], ix[i] = argmax(j, a[i, j], j)")
    return pickle.loads(pickle.dumps(lp.set_options(t_unit, return_dict=True))).executor()


def assert_rows(gpu, out, a):
    assert_same([gpu.host(out["v"]), gpu.host(out["ix"])], np.float64(oracle(a, "argmax")))


@pytest.mark.parametrize("library", ["tensor", "cupy_array"])
def test_types_and_sizes_come_from_the_arrays(gpu, rows, library):
    x = getattr(gpu, library)(A)
    event, out = rows(a=x)
    assert event is None
    assert type(out["v"]) is type(out["ix"]) is type(x)
    assert_rows(gpu, out, A)
    assert_rows(gpu, rows(a=x[1:4])[1], A[1:4])
    assert_rows(gpu, rows(a=x[:0])[1], A[:0])


@pytest.mark.parametrize("library", ["tensor", "cupy_array"])
def test_repeated_call_takes_new_arrays_without_the_checks(gpu, rows, library, monkeypatch):
    up = getattr(gpu, library)

    def calls(a):
        assert_rows(gpu, rows(a=up(a))[1], a)
        index = up(np.zeros(5, np.int32))
        version = getattr(index, "_version", None)
        _, out = rows(ix=index, a=up(a))
        assert out["ix"] is index
        assert_rows(gpu, out, a)
        assert version is None or index._version > version

    calls(A)
    monkeypatch.setattr(rows, "_arrays_among", None)
    calls(A[::-1].copy())


def test_executor_keeps_no_tensor_alive(gpu, rows):
    x = gpu.tensor(A[:3])
    rows(a=x)
    alive = weakref.ref(x)
    del x
    gc.collect()
    assert alive() is None


def test_last_call_is_recognised_without_its_key(gpu, rows, monkeypatch):
    rows(a=gpu.tensor(A), n=5, m=1003)
    monkeypatch.setattr(executor, "key_of", None)
    assert_rows(gpu, rows(a=gpu.tensor(-A), n=5, m=len(A.T))[1], -A)


def test_call_that_is_almost_the_last_one_is_not_taken_for_it(gpu, rows):
    x, square = gpu.tensor(A), gpu.tensor(A[:, :5].copy())
    for like, other, a in [
        (x, x[:4], A[:4]),
        (x, gpu.tensor(np.float64(A)), A),
        (x, x._neg_view(), -A),
        (x, gpu.cupy_array(A), A),
    ]:
        rows(a=like)
        assert_rows(gpu, rows(a=other)[1], a)
    for like, other, error, words in [
        ({"a": square}, {"a": square.T}, ValueError, "strides mismatch"),
        ({"a": x}, {"b": x}, lp.LoopyError, "missing required"),
        ({"a": x}, {"a": torch.from_numpy(A)}, TypeError, "must be a CUDA array"),
        ({"a": x, "n": 5}, {"a": x, "n": 6}, ValueError, "shape mismatch"),
        ({"a": x, "n": 5}, {"a": x, "n": 5.0}, TypeError, "must be an integer"),
    ]:
        rows(**like)
        with pytest.raises(error, match=words):
            rows(**other)


def test_quick_check_refuses_a_tensor_that_no_kernel_can_address():
    has_layouts, freed = layout_check([torch.zeros(3)]), torch.zeros(3)
    assert has_layouts(freed)
    freed.untyped_storage().resize_(0)
    assert not has_layouts(freed)
    assert not has_layouts(torch.frombuffer(bytearray(16), dtype=torch.float32, offset=1, count=3))


def test_each_scalar_has_its_own_replay(gpu):
    args = [lp.ValueArg("p", np.float32), ...]
    run = for_cuda("{[i]: 0 <= i < n}", "b[i] = a[i] / p", args, sizes={"n": 3}).executor()
    x = gpu.tensor(np.ones(3, np.float32))
    for p, expected in 2 * [(2, 0.5), (4.0, 0.25), (0.0, np.inf), (-0.0, -np.inf), (np.float32(-0.0), -np.inf)]:
        assert_same(gpu.host(run(a=x, p=p)[1][0]), np.float32([expected] * 3))
    run(a=x, p=2, n=3)
    with pytest.raises(TypeError, match="'n' must be an integer"):
        run(a=x, p=2, n=3.0)


def test_bfloat16_tensor(gpu, rows):
    source = torch.from_numpy(A).bfloat16()
    assert_rows(gpu, rows(a=gpu.tensor(source))[1], source.float().numpy())


def test_unknown_library_and_a_given_output(gpu, rows):
    index = gpu.tensor(np.zeros(5, np.int32))
    _, out = rows(a=Interface(gpu, gpu.cupy_array(A)), ix=index)
    assert out["ix"] is index
    assert_same(gpu.from_dlpack(out["v"]), A.max(1))
    assert_same(gpu.host(index), A.argmax(1))


def test_graph_captures_the_call(gpu, rows):
    x = gpu.tensor(np.zeros_like(A))
    out, replay = gpu.captured(lambda: rows(a=x)[1])
    gpu.write_late(x, A)
    replay()
    assert_rows(gpu, out, A)


def test_wrong_arguments_are_named(gpu, rows):
    x = gpu.tensor(A)
    for arguments, error, words in [
        ({}, lp.LoopyError, "missing required array input arguments: a"),
        ({"a": A}, TypeError, "'a' must be a CUDA array"),
        ({"a": x, "b": x}, TypeError, "no argument 'b'"),
        ({"a": x[:, ::2]}, ValueError, "strides mismatch"),
        ({"a": x, "n": 6}, ValueError, "shape mismatch"),
        ({"a": x, "n": 5.0}, TypeError, "'n' must be an integer"),
        ({"a": x, "ix": gpu.tensor(np.zeros(4, np.int32))}, ValueError, "shape mismatch"),
    ]:
        with pytest.raises(error, match=words):
            rows(**arguments)


def test_own_grid_with_scalars_of_each_size_and_an_output_in_fortran_order(gpu):
    args = [
        lp.GlobalArg("b", np.float64, "n, m", order="F"), lp.GlobalArg("a", np.float32, "n, m"),
        lp.ValueArg("p", np.int8), lp.ValueArg("q", np.float64), lp.ValueArg("r", np.float32), ...,
    ]  # fmt: skip
    domain, text = "{[i, j]: 0 <= i < n and 0 <= j < m}", "b[i, j] = p*a[i, j] + q + r"
    t_unit = lp.make_kernel(domain, text, args, target=lp.CudaTarget(), lang_version=(2018, 2))
    t_unit = lp.split_iname(t_unit, "i", 2, outer_tag="g.1", inner_tag="l.1")
    t_unit = lp.split_iname(t_unit, "j", 4, outer_tag="g.0", inner_tag="l.0")
    a = np.arange(35, dtype=np.float32).reshape(5, 7)
    for upload in (gpu.tensor, gpu.cupy_array):
        _, (b,) = argred.parallelize(t_unit, "cuda")(a=upload(a), p=-3, q=2**40, r=0.5)
        assert_same(gpu.host(b), -3 * np.float64(a) + 2**40 + 0.5)


@pytest.mark.filterwarnings("ignore:Unable to generate code to automatically find")  # the sizes are passed
@pytest.mark.parametrize("case", [MEASURED["softmax"], MEASURED["farthest_point"], FLOYD_WARSHALL])
def test_whole_kernels_with_temporaries_and_loops_on_the_host(gpu, case):
    t_unit = argred.parallelize(case.unit(target=lp.CudaTarget()), "cuda", case.hints)
    run = lp.set_options(t_unit, return_dict=True).executor()

    def launch(**arguments):
        _, out = run(**{name: gpu.tensor(x) if np.ndim(x) else x for name, x in arguments.items()})
        return {name: gpu.host(x) for name, x in out.items()}

    case.compare(launch, 2 * list(case.sizes[:4]))  # the second round is replayed


def test_functions_and_constants_that_loopy_lacks_for_cuda(gpu):
    text = """
    low, at = argmin(j, atan2(a[j], 2.0f) + rsqrt(a[j] + 1), j)
    most = max(k, b[k] + abs(b[k]))
    least = min(l, c[l])
    """
    a, b, c = np.arange(40, dtype=np.float32)[::-1] + 1, np.arange(-20, 20, dtype=np.int32), -(2 ** np.arange(40))
    t_unit = lp.set_options(for_cuda("{[j, k, l]: 0 <= j, k, l < n}", text, sizes={"n": 40}), return_dict=True)
    _, out = t_unit(a=gpu.tensor(a), b=gpu.tensor(b), c=gpu.tensor(c))
    expected = (np.arctan2(a, 2) + 1 / np.sqrt(a + 1)).argmin(), 38, -(2**39)
    assert tuple(gpu.host(out[name]) for name in ("at", "most", "least")) == expected


def test_target_and_device_have_to_agree(gpu):
    text = "{[j]: 0 <= j < m}", "ix = argmax(j, a[j], j)"
    with pytest.raises(argred.ArgredError, match="'cuda' is for CudaTarget"):
        argred.parallelize(argred.make_kernel(*text), "cuda")
    with pytest.raises(argred.ArgredError, match=r"parallelize\(t_unit, 'cuda'\) first"):
        argred.parallelize(argred.make_kernel(*text, target=lp.CudaTarget()), GPU).executor()
