"""`warploom::attention` and its gradient, but with their results laid out as PyTorch's would be."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from warploom.ops import _attention as ops
from warploom.ops._attention_launch import backward_into, forward_into
from warploom.ops._library import define


def attend(
    q: Tensor, k: Tensor, v: Tensor, causal: bool, scale: float | None, by_token: bool, dtype: torch.dtype
) -> Tensor:
    """Autocast would have converted the operands."""
    return torch.ops.warploom.laid_out_attention(q.to(dtype), k.to(dtype), v.to(dtype), causal, scale, by_token)[0]


def like(x: Tensor, by_token: bool) -> Tensor:
    """A model that keeps the heads of a token together needs no copy to merge them."""
    batch, heads, length, dim = x.shape
    return x.new_empty((batch, length, heads, dim)).transpose(1, 2) if by_token else x.new_empty(x.shape)


def forward_outputs(q: Tensor, k: Tensor, v: Tensor, causal: bool, scale: float | None, by_token: bool) -> Any:
    return like(q, by_token), q.new_empty(q.shape[:3], dtype=torch.float32)


def forward(
    q: Tensor, k: Tensor, v: Tensor, causal: bool, scale: float | None, by_token: bool
) -> tuple[Tensor, Tensor]:
    out, lse = forward_outputs(q, k, v, causal, scale, by_token)
    fill_forward(out, lse, q, k, v, causal, scale, by_token)
    return out, lse


def fill_forward(
    out: Tensor, lse: Tensor, q: Tensor, k: Tensor, v: Tensor, causal: bool, scale: float | None, _: bool
) -> None:
    ops.check(q, k, v, scale, None, None, None)
    forward_into(out, lse, q, k, v, causal, scale, None, None, None)


def backward_outputs(dout: Tensor, q: Tensor, k: Tensor, v: Tensor, *others: Any) -> tuple[Tensor, Tensor, Tensor]:
    return like(q, others[-1]), like(k, others[-1]), like(v, others[-1])


def backward(
    dout: Tensor, q: Tensor, k: Tensor, v: Tensor, out: Tensor, lse: Tensor, causal: bool, scale: float | None,
    by_token: bool,
) -> tuple[Tensor, Tensor, Tensor]:  # fmt: skip
    gradients = backward_outputs(dout, q, k, v, by_token)
    fill_backward(*gradients, dout, q, k, v, out, lse, causal, scale, by_token)
    return gradients


def fill_backward(*arguments: Any) -> None:
    *tensors, causal, scale, _ = arguments
    dq, dk, dv, dout, q, k, v, out, lse = tensors
    backward_into(dq, dk, dv, dout, q, k, v, out, lse, None, None, causal, scale, None)


def save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.options = inputs[3:]
    ctx.mark_non_differentiable(output[1])
    ctx.save_for_backward(*inputs[:3], *output)


def differentiate(ctx: Any, dout: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    return *torch.ops.warploom.laid_out_attention_backward(dout, *ctx.saved_tensors, *ctx.options), None, None, None


define("laid_out_attention", forward, forward_outputs, backward=differentiate, setup_context=save)
define("laid_out_attention_backward", backward, backward_outputs)
# The same, for results that the caller has allocated.
FILLS: dict[Any, Callable[..., None]] = {
    torch.ops.warploom.laid_out_attention.default: fill_forward,
    torch.ops.warploom.laid_out_attention_backward.default: fill_backward,
}
