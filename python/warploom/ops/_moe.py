"""`moe`, the whole layer, and the choice of its schedule."""

from __future__ import annotations

import torch
from torch import Tensor

from warploom.ops import _moe_checks as check
from warploom.ops import _moe_launch as launch
from warploom.ops._library import define, reverse_mode_only
from warploom.ops._matmul_config import card_of
from warploom.ops._moe_config import overlap_pays
from warploom.ops._moe_parts import combine, dispatch, grouped_matmul


@reverse_mode_only
def moe(
    x: Tensor,
    w_in: Tensor,
    w_out: Tensor,
    weight: Tensor,
    expert: Tensor,
    *,
    scale_in: Tensor | None = None,
    scale_out: Tensor | None = None,
    overlap: bool | None = None,
) -> Tensor:
    """For each token, the sum over its experts e of `weight * w_out[e] @ (silu(gate) * up)`.

    Args:
        x: [tokens, hidden], of bf16 or fp16.
        w_in: [experts, 2 x inner, hidden]. `w_in[e] @ x[token]` is `gate` and then `up`.
        w_out: [experts, hidden, inner].
        weight, expert: [tokens, k], as from `route`. An id outside 0 to `experts - 1` is skipped.
        scale_in, scale_out: for matrices of fp8, what each block of 128 x 128 is multiplied by, in fp32.
        overlap: True runs the layer as one kernel, and False as one for each part. The results are the same, and by
            default the shapes decide. With fp8, or when a gradient is needed, it always runs in parts.
    """
    check.layer(x, w_in, w_out, weight, expert, scale_in, scale_out)
    if overlap is not None and not isinstance(overlap, bool):
        raise TypeError(f"`overlap` must be True, False or None, not {type(overlap).__name__}")
    if needs_gradient(x, w_in, w_out, weight, scale_in, scale_out):
        rows, ends, place, _ = dispatch(x, expert, w_in.shape[0])
        hidden = grouped_matmul(rows, w_in, ends, "swiglu", scale_w=scale_in)
        return combine(grouped_matmul(hidden, w_out, ends, scale_w=scale_out), weight, place)
    return torch.ops.warploom.moe(x, w_in, w_out, weight, expert, scale_in, scale_out, overlap)


def needs_gradient(*inputs: Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(tensor is not None and tensor.requires_grad for tensor in inputs)


def _run(
    x: Tensor,
    w_in: Tensor,
    w_out: Tensor,
    weight: Tensor,
    expert: Tensor,
    scale_in: Tensor | None,
    scale_out: Tensor | None,
    overlap: bool | None,
) -> Tensor:
    if expert.numel() == 0 or w_in.numel() == 0:
        return x.new_zeros(x.shape)
    if overlap is None:
        overlap = overlap_pays(expert.numel(), len(w_out), w_out.shape[2], card_of(x.device))
    if overlap and scale_in is None and scale_out is None:
        return launch.overlapped(x, w_in, w_out, weight, expert)
    y, place = launch.through_experts(x, w_in, w_out, expert, scale_in, scale_out)
    return launch.combine(y, weight, place)


define("moe", _run, lambda x, *_: x.new_empty(x.shape))
