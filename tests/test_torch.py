"""``argred.torch`` on tensors of the CPU. The oracles are NumPy and PyTorch's own functions."""

import numpy as np
import pytest
import torch
from support import assert_same, output_of, tricky
from torch.fx.experimental.proxy_tensor import make_fx

import argred
import argred.torch

pytestmark = pytest.mark.usefixtures("in_c")
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
X = torch.from_numpy(tricky(np.float32, (4, 5, 70), nans=0.1))
DISTINCT = torch.from_numpy(np.random.default_rng(0).permutation(4 * 70).reshape(4, 70).astype(np.float32))


def assert_equal(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True, check_stride=False)


@pytest.mark.parametrize("keepdim", [False, True])
@pytest.mark.parametrize("dim", [None, 0, -1])
def test_arg_functions_agree_with_pytorch(dim, keepdim):
    assert_equal(argred.torch.argmax(X, dim, keepdim), torch.argmax(X, dim, keepdim))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.int64], ids=str)
def test_argmin_of_other_types(dtype):
    x = X.nan_to_num(0, 9, -9).clamp(-9, 9).to(dtype)
    assert_equal(argred.torch.argmin(input=x, dim=2), torch.argmin(x, 2))


@pytest.mark.parametrize(("dtype", "largest"), [(torch.float32, True), *((dtype, False) for dtype in FLOATS)], ids=str)
def test_top_k_takes_nan_for_the_largest_and_equals_by_index(dtype, largest):
    x = X.to(dtype)
    x[0, 0, :4] = torch.tensor([np.nan, np.inf, torch.finfo(dtype).max, -np.inf], dtype=dtype)
    ordered = torch.sort(x, dim=-1, descending=largest, stable=True)
    for k in (9, 70):
        found = argred.torch.topk(x, k, largest=largest)
        assert type(found) is torch.return_types.topk
        assert_equal(found.values, torch.topk(x, k, largest=largest).values)
        assert_equal(found.indices, ordered.indices[..., :k])


@pytest.mark.parametrize(
    ("name", "x", "arguments"),
    [
        ("argmax", torch.tensor(2.0), ()),
        ("argmax", torch.tensor(2.0), (-1, True)),
        ("argmax", torch.ones(0, 3), (1,)),
        ("topk", torch.tensor(2.0), (1,)),
        ("topk", torch.ones(0, 3), (2,)),
        ("topk", DISTINCT, (0,)),
        ("topk", torch._neg_view(DISTINCT), (3,)),
    ],
)
def test_corner_case_agrees_with_pytorch(name, x, arguments):
    assert_equal(getattr(argred.torch, name)(x, *arguments), getattr(torch, name)(x, *arguments))


@pytest.mark.parametrize("device", ["cpu", "meta"])
@pytest.mark.parametrize(
    ("name", "shape", "arguments", "error", "words"),
    [
        ("argmax", (0, 3), (), IndexError, "no element"),
        ("argmin", (0, 3), (0,), IndexError, "no element"),
        ("argmax", (2, 3), (2,), IndexError, "from -2 to 1"),
        ("topk", (2, 3), (1, -3), IndexError, "from -2 to 1"),
        ("topk", (2, 3), (4,), RuntimeError, "out of range"),
        ("topk", (2, 3), (-1,), RuntimeError, "out of range"),
    ],
)
def test_mistake_raises_what_pytorch_does(device, name, shape, arguments, error, words):
    with pytest.raises(error):
        getattr(torch, name)(torch.ones(shape), *arguments)
    with pytest.raises(error, match=words):
        getattr(argred.torch, name)(torch.ones(shape, device=device), *arguments)


@pytest.mark.parametrize("function", [argred.torch.argmax, argred.argmax])
@pytest.mark.parametrize("dtype", [torch.float8_e5m2, torch.complex64], ids=str)
def test_dtype_without_an_order_is_named(function, dtype):
    with pytest.raises(TypeError, match=str(dtype).removeprefix("torch.")):
        function(torch.zeros(4, dtype=dtype))


def test_numpys_names_are_taken_as_pytorch_does():
    assert_equal(argred.torch.argmax(X, axis=0, keepdims=True), torch.argmax(X, axis=0, keepdims=True))
    assert_equal(argred.torch.argmin(DISTINCT, axis=1), torch.argmin(DISTINCT, axis=1))
    assert_equal(argred.torch.topk(DISTINCT[None], 1, axis=0), torch.topk(DISTINCT[None], 1, axis=0))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda m: m.argmax(X.numpy()), "must be a Tensor"),
        (lambda m: m.topk([1, 2], 1), "must be a Tensor"),
        (lambda m: m.argmax(X, 1, axis=0), "twice"),
        (lambda m: m.topk(X, 1, keepdims=True), "no argument 'keepdims'"),
        (lambda m: m.topk(X, 3, largest=None), "True or False"),
        (lambda m: m.topk(X, 3, out=torch.empty(2)), "two tensors"),
    ],
)
def test_argument_of_the_wrong_kind_is_named(call, words):
    with pytest.raises(TypeError):
        call(torch)
    with pytest.raises(TypeError, match=words):
        call(argred.torch)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_input_can_still_be_resized(dtype):
    x = X.to(dtype, copy=True)
    argred.torch.argmin(x, 2), argred.torch.topk(x, 9, largest=False)
    assert x.resize_(9999).shape == (9999,)


def test_out_is_resized_and_filled():
    out = torch.empty(0), torch.empty(0, dtype=torch.int64)
    found = argred.torch.topk(DISTINCT, 3, out=out)
    assert found.values is out[0]
    assert_equal(out, tuple(torch.topk(DISTINCT, 3)))
    with pytest.raises(RuntimeError, match=r"must be torch\.int64"):
        argred.torch.argmax(DISTINCT, 1, out=out[0])


@pytest.mark.parametrize("x", [DISTINCT, torch.tensor(3.0)], ids=["matrix", "scalar"])
def test_first_and_second_derivatives_are_pytorchs(x):
    def derivatives(topk):
        leaf = x.clone().requires_grad_()
        values, indices = topk(leaf, 3 if x.dim() else 1)
        assert not indices.requires_grad
        (first,) = torch.autograd.grad((values**3).sum(), leaf, create_graph=True)
        return first, *torch.autograd.grad(first.sum(), leaf)

    assert_equal(derivatives(argred.torch.topk), derivatives(torch.topk))


@pytest.mark.parametrize("transform", [torch.func.jacrev, torch.func.jacfwd])
def test_jacobian_under_torch_func(transform):
    found, expected = (transform(lambda x, m=m: m.topk(x, 3).values)(DISTINCT) for m in (argred.torch, torch))
    assert_equal(found, expected)


@pytest.mark.parametrize(
    "transform",
    [
        lambda f, x: torch.func.jvp(f, (x,), (-x,))[1],
        lambda f, x: torch.func.grad(lambda y: f(y).square().sum())(x),
    ],
    ids=["jvp", "grad"],
)
def test_derivative_under_torch_func_in_a_compiled_function(transform):
    def derivative(x, module):
        return transform(lambda y: module.topk(y, 3).values, x)

    compiled = torch.compile(derivative, fullgraph=True, backend="aot_eager")
    assert_equal(compiled(DISTINCT, argred.torch), derivative(DISTINCT, torch))


def test_functionalize():
    assert_equal(torch.func.functionalize(argred.torch.topk)(DISTINCT, 3), DISTINCT.topk(3))


def test_forward_mode():
    with torch.autograd.forward_ad.dual_level():
        values, _ = argred.torch.topk(torch.autograd.forward_ad.make_dual(DISTINCT, -DISTINCT), 3)
        assert_equal(torch.autograd.forward_ad.unpack_dual(values).tangent, -DISTINCT.topk(3).values)


@pytest.mark.parametrize(
    ("name", "arguments"), [("argmax", ()), ("argmin", (1, True)), ("topk", (3,)), ("topk", (3, 1, False))]
)
def test_operator_passes_opcheck(name, arguments):
    torch.library.opcheck(getattr(torch.ops.argred, name), (DISTINCT.clone().requires_grad_(), *arguments))


def test_compiled_function_is_one_graph_for_any_sizes():
    def step(logits, k, module):
        best = module.topk(logits * 2, k)
        return best.values.sum(), best.indices + module.argmax(logits, -1, keepdim=True)

    compiled = torch.compile(step, fullgraph=True, dynamic=True, backend="aot_eager")
    for rows, k in [(4, 3), (3, 5)]:
        x, y = (DISTINCT[:rows].clone().requires_grad_() for _ in range(2))
        found, expected = compiled(x, k, argred.torch), step(y, k, torch)
        assert_equal(found, expected)
        assert_equal(torch.autograd.grad(found[0], x), torch.autograd.grad(expected[0], y))


@pytest.mark.parametrize(
    "call", [lambda m, x: m.argmax(x), lambda m, x: m.argmax(x, -1, True), lambda m, x: m.topk(x, 3)]
)
def test_vmap(call):
    batch = DISTINCT.reshape(2, 2, 70)
    found, expected = (torch.vmap(lambda x, m=m: call(m, x), in_dims=1)(batch) for m in (argred.torch, torch))
    assert_equal(found, expected)


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace")
@pytest.mark.parametrize(
    "trace", [torch.jit.trace, lambda f, x: make_fx(f)(x), lambda f, x: make_fx(f, pre_dispatch=True)(x)]
)
def test_tracer_records_the_operator_and_not_its_result(trace):
    traced = trace(lambda x: (argred.torch.argmax(x, 1), argred.torch.topk(x, 3).indices), DISTINCT)
    assert_equal(traced(-DISTINCT), (DISTINCT.argmin(1), (-DISTINCT).topk(3).indices))


def test_array_functions_give_numpy_results_for_tensors():
    values, index = argred.argmin(X.bfloat16(), 2, return_value=True)
    assert values.dtype == np.float32
    assert_same(index, X.bfloat16().float().numpy().argmin(2))
    assert_same(values, np.take_along_axis(X.bfloat16().float().numpy(), index[..., None], 2)[..., 0])
    assert type(argred.argmax(DISTINCT.clone().requires_grad_())) is np.intp


def test_bfloat16_needs_no_ml_dtypes_and_torch_comes_on_demand():
    program = """
import sys, argred
assert "torch" not in sys.modules
sys.modules["ml_dtypes"] = None
topk, x = argred.torch.topk, sys.modules["torch"].tensor([1, 7.5, 3]).bfloat16()
print(topk(x, 2).values, repr(argred.argmax(x, return_value=True)[0]))
"""
    assert output_of("-c", program) == "tensor([7.5000, 3.0000], dtype=torch.bfloat16) np.float32(7.5)\n"
