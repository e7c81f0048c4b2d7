"""Attention as a PyTorch operator: its checks and gradients."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from warploom.ops._attention_launch import backward_into, forward_into
from warploom.ops._library import define, reverse_mode_only

DTYPES = (torch.float16, torch.bfloat16, torch.float8_e4m3fn)
MAX_DIM = 256
# The kernels add a few lengths together in 32 bits.
MAX_LENGTH = 2**28


@reverse_mode_only
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    causal: bool = False,
    scale: float | None = None,
    *,
    window: int | None = None,
    q_offsets: Tensor | None = None,
    k_offsets: Tensor | None = None,
    fast_fp8: bool = False,
) -> Tensor:
    """`softmax(q @ k.T * scale) @ v`, over tensors of `[batch, heads, length, dim]`.

    `k` and `v` may have fewer heads than `q`. The last query lines up with the last key. A `causal` query sees no key
    after its own, and with a `window` it sees only keys fewer than that many places from its own. One that sees nothing
    gives zeros. `scale` defaults to `dim ** -0.5`.

    With `q_offsets`, the length axis holds several sequences end to end: the offsets rise from 0 to the length.
    `k_offsets` does the same for `k` and `v`, and defaults to `q_offsets`.

    `fast_fp8` lets fp8 inputs have their probabilities rounded to fp8 too, for an error of about 2.5%.
    """
    if q.device.type in ("cpu", "cuda") and torch.is_autocast_enabled(q.device.type):
        dtype = torch.get_autocast_dtype(q.device.type)
        q, k, v = (x.to(dtype) if x.dtype in (torch.float32, torch.float16, torch.bfloat16) else x for x in (q, k, v))
    if q_offsets is not None and k_offsets is None:
        if q.shape[2:3] != k.shape[2:3]:
            raise ValueError("attention: `k_offsets` is needed when `q` and `k` differ in length")
        k_offsets = q_offsets
    if scale is not None and scale <= 0:
        # The kernel finds each row's maximum before it scales.
        q, scale = ((-q.float()).to(q.dtype), -scale) if scale < 0 else ((q.float() * 0).to(q.dtype), 1.0)
    return torch.ops.warploom.attention(q, k, v, causal, scale, window, q_offsets, k_offsets, fast_fp8)[0]


def check(q: Tensor, k: Tensor, v: Tensor, scale: float | None, window: int | None, *offsets: Tensor | None) -> None:
    def require(condition: bool, complaint: str) -> None:
        if not condition:
            shapes = f"q is {list(q.shape)}, k is {list(k.shape)} and v is {list(v.shape)}"
            raise ValueError(f"attention: {complaint} ({shapes})")

    if q.dtype not in DTYPES:
        raise TypeError(f"attention: `q` is {q.dtype}; it must be float16, bfloat16 or float8_e4m3fn")
    if not q.dtype == k.dtype == v.dtype:
        raise TypeError(f"attention: `q`, `k` and `v` must have one dtype, not {q.dtype}, {k.dtype} and {v.dtype}")
    require(q.dim() == k.dim() == v.dim() == 4, "`q`, `k` and `v` must be [batch, heads, length, dim]")
    require(q.device == k.device == v.device, "`q`, `k` and `v` must be on one device")
    require(k.shape == v.shape, "`k` and `v` must have one shape")
    require(q.shape[0] == k.shape[0] and q.shape[3] == k.shape[3], "`q` and `k` must agree in batch and head size")
    grouped = q.shape[1] % k.shape[1] == 0 if k.shape[1] else q.shape[1] == 0
    require(grouped, "the heads of `q` must be a multiple of those of `k`")
    step = 16 // q.element_size()
    fits = q.shape[3] % step == 0 and 0 < q.shape[3] <= MAX_DIM
    require(fits, f"the head size must be a multiple of {step}, from {step} to {MAX_DIM}")
    require(q.shape[2] <= MAX_LENGTH and k.shape[2] <= MAX_LENGTH, f"a length must be at most {MAX_LENGTH}")
    require(scale is None or 1e-30 < scale < 1e30, "`scale` must be 0, or between 1e-30 and 1e30 in magnitude")
    require(window is None or window >= 1, "`window` must be at least 1")
    q_offsets, k_offsets = offsets
    require((q_offsets is None) == (k_offsets is None), "`k_offsets` needs `q_offsets`")
    if q_offsets is not None and k_offsets is not None:
        for name, table in [("q_offsets", q_offsets), ("k_offsets", k_offsets)]:
            if table.dtype not in (torch.int32, torch.int64):
                raise TypeError(f"attention: `{name}` is {table.dtype}; it must be int32 or int64")
            require(table.dim() == 1 and table.shape[0] >= 1, f"`{name}` must be a vector that is not empty")
            require(table.device == q.device, f"`{name}` must be on the device of `q`")
        require(q_offsets.shape == k_offsets.shape, "`q_offsets` and `k_offsets` must have one length")


def check_offsets(name: str, offsets: Tensor | None, length: int) -> None:
    """Only on the host: reading a GPU's offsets would wait for it."""
    if offsets is not None and offsets.is_cpu and (offsets[0] != 0 or offsets[-1] != length or any(offsets.diff() < 0)):
        raise ValueError(f"attention: `{name}` must rise from 0 to the length, {length}")


def forward_outputs(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    causal: bool,
    scale: float | None,
    window: int | None,
    q_offsets: Tensor | None,
    k_offsets: Tensor | None,
    fast_fp8: bool = False,
) -> tuple[Tensor, Tensor]:
    check(q, k, v, scale, window, q_offsets, k_offsets)
    dtype = torch.bfloat16 if q.element_size() == 1 else q.dtype
    return q.new_empty(q.shape, dtype=dtype), q.new_empty(q.shape[:3], dtype=torch.float32)


def forward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    causal: bool,
    scale: float | None,
    window: int | None,
    q_offsets: Tensor | None,
    k_offsets: Tensor | None,
    fast_fp8: bool = False,
) -> tuple[Tensor, Tensor]:
    out, lse = forward_outputs(q, k, v, causal, scale, window, q_offsets, k_offsets)
    check_offsets("q_offsets", q_offsets, q.shape[2])
    check_offsets("k_offsets", k_offsets, k.shape[2])
    forward_into(out, lse, q, k, v, causal, scale, window, q_offsets, k_offsets, fast_fp8)
    return out, lse


def backward(
    dout: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    lse: Tensor,
    q_offsets: Tensor | None,
    k_offsets: Tensor | None,
    causal: bool,
    scale: float | None,
    window: int | None,
) -> tuple[Tensor, Tensor, Tensor]:
    gradients = backward_outputs(dout, q, k, v)
    backward_into(*gradients, dout, q, k, v, out, lse, q_offsets, k_offsets, causal, scale, window)
    return gradients


def backward_outputs(dout: Tensor, q: Tensor, k: Tensor, v: Tensor, *_: Any) -> tuple[Tensor, Tensor, Tensor]:
    if q.element_size() == 1:
        raise NotImplementedError(f"attention: there is no backward pass for {q.dtype}")
    return q.new_empty(q.shape), k.new_empty(k.shape), v.new_empty(v.shape)


def save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.options = inputs[3:6]
    ctx.mark_non_differentiable(output[1])
    ctx.save_for_backward(*inputs[:3], *output, *inputs[6:8])


def differentiate(ctx: Any, dout: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    return *torch.ops.warploom.attention_backward(dout, *ctx.saved_tensors, *ctx.options), *[None] * 6


define("attention", forward, forward_outputs, backward=differentiate, setup_context=save)
define("attention_backward", backward, backward_outputs)
