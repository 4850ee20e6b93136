"""``argmin``, ``argmax`` and ``topk`` with PyTorch's signatures and answers, as its custom operators."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from argred import api
from argred.inputs.tensors import as_numpy
from argred.orders import Order

__all__ = ["argmax", "argmin", "topk"]

# PyTorch's topk takes NaN for the largest number, where argred ranks it first in either direction. One key is quicker
# than two, and it is enough where a wider type has two numbers to spare, for infinity and for NaN.
_ABOVE_HALVES = Order("fmin(x, 3.4e38f) if x == x else 3.402e38f")
_NAN_LAST = {
    torch.float16: _ABOVE_HALVES,
    torch.bfloat16: _ABOVE_HALVES,
    torch.float32: Order("fmin(x * 1e-10, 1e30) if x == x else 1e31"),  # in float64
    torch.float64: Order(["x != x", "x"]),
}


def argmin(
    input: Tensor, dim: int | None = None, keepdim: bool = False, *, out: Tensor | None = None, **aliases: Any
) -> Tensor:
    """Like :func:`torch.argmin`. The first of equal elements wins, and NaN beats every number."""
    if aliases:
        dim, keepdim = _by_numpys_names(aliases, axis=(dim, None), keepdims=(keepdim, False))
    indices = _arg(api.argmin, input, dim, keepdim) if _is_unwatched(input) else _ARGMIN(input, dim, keepdim)
    return indices if out is None else _copied(indices, out)


def argmax(
    input: Tensor, dim: int | None = None, keepdim: bool = False, *, out: Tensor | None = None, **aliases: Any
) -> Tensor:
    """Like :func:`torch.argmax`. The first of equal elements wins, and NaN beats every number."""
    if aliases:
        dim, keepdim = _by_numpys_names(aliases, axis=(dim, None), keepdims=(keepdim, False))
    indices = _arg(api.argmax, input, dim, keepdim) if _is_unwatched(input) else _ARGMAX(input, dim, keepdim)
    return indices if out is None else _copied(indices, out)


def topk(
    input: Tensor, k: int, dim: int | None = -1, largest: bool = True, sorted: bool = True,
    *, out: tuple[Tensor, Tensor] | None = None, **aliases: Any,
) -> torch.return_types.topk:  # fmt: skip
    """Like :func:`torch.topk`, for which NaN is the largest. The results are always sorted, and equals by index."""
    if aliases:
        (dim,) = _by_numpys_names(aliases, axis=(dim, -1))
    if largest is None:
        raise TypeError("topk: largest must be True or False, not None.")
    values, indices = _way_to_topk(input)(input, k, -1 if dim is None else dim, largest)
    if out is not None:
        if not isinstance(out, (tuple, list)) or len(out) != 2:
            raise TypeError("topk: out must be two tensors, for the values and for the indices.")
        values, indices = _copied(values, out[0]), _copied(indices, out[1])
    return torch.return_types.topk((values, indices))


def _by_numpys_names(aliases: dict[str, Any], **arguments: tuple[Any, Any]) -> list[Any]:
    """PyTorch also takes ``axis`` and ``keepdims``. *arguments* has the value and the default that each replaces."""
    for name in aliases:
        if name not in arguments:
            raise TypeError(f"there is no argument '{name}'.")
        if arguments[name][0] != arguments[name][1]:
            raise TypeError(f"'{name}' is given twice, also under PyTorch's name for it.")
    return [aliases.get(name, value) for name, (value, _) in arguments.items()]


def _is_unwatched(input: Tensor) -> bool:
    """Does nothing trace or transform this call? It can then skip the dispatcher, which takes longer than a launch."""
    if torch.compiler.is_compiling():
        return False
    if type(input) is not Tensor:
        if not torch.overrides.is_tensor_like(input):
            raise TypeError(f"input must be a Tensor, not a {type(input).__name__}.")
        return False
    has_mode = torch._C._len_torch_dispatch_stack() or torch.overrides.has_torch_function_unary(input)
    return not (input.is_meta or has_mode or torch._C._are_functorch_transforms_active() or torch._C._is_tracing())


def _way_to_topk(input: Tensor) -> Any:
    if torch._C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0:
        return _gathered_topk
    return _topk if _is_unwatched(input) and not (input.requires_grad and torch.is_grad_enabled()) else _TOPK


def _gathered_topk(input: Tensor, k: int, dim: int, largest: bool) -> tuple[Tensor, Tensor]:
    """A custom operator's own rule fails under ``torch.func``, and in forward mode would give a derivative of 0."""
    _, indices = _TOPK(input.detach(), k, dim, largest)
    return input.gather(dim, indices), indices


def _copied(result: Tensor, out: Tensor) -> Tensor:
    if (out.dtype, out.device) != (result.dtype, result.device):
        raise RuntimeError(f"out is {out.dtype} on {out.device}, and must be {result.dtype} on {result.device}.")
    if result.requires_grad:
        raise RuntimeError("a call with out= has no gradient, and the input requires one.")
    return (out if out.shape == result.shape else out.resize_(result.shape)).copy_(result)


def _axis(name: str, input: Tensor, dim: int) -> int:
    """*dim* as a number from 0. A tensor without axes counts as one with a single element."""
    count = max(input.dim(), 1)
    if not -count <= dim < count:
        raise IndexError(f"{name}: dim is {dim}, and must be from {-count} to {count - 1}.")
    return dim % count


def _arg_shape(name: str, input: Tensor, dim: int | None, keepdim: bool) -> list[int]:
    axes = range(input.dim()) if dim is None else [_axis(name, input, dim)]
    if any(length == 0 for axis, length in enumerate(input.shape) if axis in axes):
        raise IndexError(f"{name}: there is no element to pick, with dim={dim} and the shape {tuple(input.shape)}.")
    return [1 if axis in axes else length for axis, length in enumerate(input.shape) if keepdim or axis not in axes]


def _topk_shape(input: Tensor, k: int, dim: int) -> list[int]:
    axis = _axis("topk", input, dim)
    length = input.shape[axis] if input.dim() else 1
    torch._check((k >= 0) & (k <= length), lambda: f"topk: k is {k}, which is out of range for {length} elements.")
    return [k if other == axis else size for other, size in enumerate(input.shape)]


def _arg(function: Callable[..., Any], input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    if not input.numel() or not (dim is None or -input.dim() <= dim < input.dim()):
        return input.new_zeros(_arg_shape(function.__name__, input, dim, keepdim), dtype=torch.int64)
    if input.is_cuda:
        return function(input, dim, keepdims=keepdim)
    return _beside(input, function(as_numpy(input, is_brief=True), dim, keepdims=keepdim))


def _topk(input: Tensor, k: int, dim: int = -1, largest: bool = True) -> tuple[Tensor, Tensor]:
    if not (-input.dim() <= dim < input.dim() and 0 <= k <= input.shape[dim]):
        _topk_shape(input, k, dim)  # raises, unless the tensor has no axes
        values, indices = _topk(input.reshape(1), 1, 0, largest)
        return values.squeeze_(), indices.squeeze_()
    order = None if largest else _NAN_LAST.get(input.dtype)
    if input.is_cuda:
        return api.topk(input, k, dim, largest=largest, order=order)
    array = as_numpy(input, is_brief=True)
    values, indices = (_beside(input, x) for x in api.topk(array, k, dim, largest=largest))
    if order and k and values.select(dim, 0).isnan().any():  # on the host, only data with NaN pays for the order
        values, indices = (_beside(input, x) for x in api.topk(array, k, dim, largest=False, order=order))
    return values, indices


def _beside(input: Tensor, result: Any) -> Tensor:
    """A result from the host as a tensor on the device of *input*."""
    tensor = torch.from_numpy(np.asarray(result))
    if tensor.is_floating_point() and input.dtype is torch.bfloat16:
        tensor = tensor.bfloat16()  # they come as float32
    return tensor if input.is_cpu else tensor.to(input.device)


def _fake_arg(name: str, input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    return input.new_empty(_arg_shape(name, input, dim, keepdim), dtype=torch.int64)


def _fake_topk(input: Tensor, k: int, dim: int = -1, largest: bool = True) -> tuple[Tensor, Tensor]:
    shape = _topk_shape(input, k, dim)
    return input.new_empty(shape), input.new_empty(shape, dtype=torch.int64)


def _batched_arg(
    operator: Any, info: Any, in_dims: Any, input: Tensor, dim: int | None = None, keepdim: bool = False
) -> tuple[Tensor, int]:
    batch = input.movedim(in_dims[0], 0)
    example = batch.new_empty(batch.shape[1:], device="meta")
    shape = _arg_shape(operator.__name__, example, dim, keepdim)
    if dim is None or not example.dim():
        batch, dim = batch.reshape(info.batch_size, example.numel()), 0
    return operator(batch, dim + (dim >= 0)).reshape(info.batch_size, *shape), 0


def _batched_topk(info: Any, in_dims: Any, input: Tensor, k: int, dim: int = -1, largest: bool = True) -> Any:
    batch = input.movedim(in_dims[0], 0)
    shape = _topk_shape(batch.new_empty(batch.shape[1:], device="meta"), k, dim)
    results = _TOPK(batch, k, dim + (dim >= 0), largest) if shape else _TOPK(batch[:, None], 1)
    return tuple(x.reshape(info.batch_size, *shape) for x in results), (0, 0)


def _keep_indices(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.shape, ctx.dim = inputs[0].shape, inputs[2]
    ctx.mark_non_differentiable(output[1])
    ctx.save_for_backward(output[1])


def _topk_gradient(ctx: Any, of_values: Tensor, of_indices: None) -> tuple[Tensor | None, ...]:
    return of_values.new_zeros(ctx.shape).scatter(ctx.dim, ctx.saved_tensors[0], of_values), None, None, None


def _define(schema: str, run: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    """Register an operator for all devices. ``torch.library.custom_op`` would add more time than a small call takes."""
    name = _LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    _LIBRARY.impl(name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"argred::{name}", fake, lib=_LIBRARY)
    return getattr(torch.ops.argred, name).default


def _define_arg(name: str) -> Any:
    schema = f"{name}(Tensor input, int? dim=None, bool keepdim=False) -> Tensor"
    operator = _define(schema, partial(_arg, getattr(api, name)), partial(_fake_arg, name))
    _LIBRARY.impl(name, torch.library.fallthrough_kernel, "Autograd")  # indices have no gradient
    torch.library.register_vmap(operator, partial(_batched_arg, operator), lib=_LIBRARY)
    return operator


_LIBRARY = torch.library.Library("argred", "DEF")
_ARGMIN, _ARGMAX = _define_arg("argmin"), _define_arg("argmax")
_TOPK = _define("topk(Tensor input, SymInt k, int dim=-1, bool largest=True) -> (Tensor, Tensor)", _topk, _fake_topk)
torch.library.register_autograd(_TOPK, _topk_gradient, setup_context=_keep_indices, lib=_LIBRARY)
torch.library.register_vmap(_TOPK, _batched_topk, lib=_LIBRARY)
