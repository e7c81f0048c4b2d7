"""Attention as an `attn_implementation` of Hugging Face's `transformers`."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from warploom.ops._attention import attention

# What models pass to change the scores, and the kernel would leave out.
UNSUPPORTED = ("softcap", "position_bias", "s_aux", "head_mask", "sliding_window", "cu_seq_lens_q")


def register_with_transformers() -> None:
    """Lets a model be loaded with `attn_implementation="warploom"`."""
    from transformers import AttentionInterface, AttentionMaskInterface

    AttentionInterface.register("warploom", attend)
    AttentionMaskInterface.register("warploom", padding_mask)


def padding_mask(
    *, q_length: int, kv_length: int, q_offset: int = 0, mask_function: Any, attention_mask: Tensor | None, **_: Any
) -> Tensor | None:
    """Which keys are real, as [batch, keys], or None if all are."""
    from transformers import masking_utils

    if mask_function is masking_utils.causal_mask_function:
        if q_offset + q_length != kv_length:
            raise NotImplementedError("Warploom's attention does not support a static cache")
    elif mask_function is not masking_utils.bidirectional_mask_function:
        raise NotImplementedError("Warploom's attention supports causal and padding masks, and this model has another")
    return None if attention_mask is None or attention_mask.all() else attention_mask.bool()


def attend(
    module: Any,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    attention_mask: Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    """The output as [batch, length, heads, dim], and no weights."""
    refused = [name for name in UNSUPPORTED if options.get(name) is not None] + ["dropout"] * (dropout > 0)
    if refused:
        raise NotImplementedError(f"Warploom's attention does not support `{refused[0]}`")
    causal = getattr(module, "is_causal", True) if is_causal is None else is_causal
    if attention_mask is None:
        return attention(q, k, v, causal, scaling).transpose(1, 2).contiguous(), None
    if attention_mask.shape != (k.shape[0], k.shape[2]):
        raise NotImplementedError("Warploom's attention supports an `attention_mask` only of [batch, keys]")

    def pack(x: Tensor, real: Tensor) -> Tensor:
        return x.transpose(1, 2)[real].transpose(0, 1)[None]

    def offsets(real: Tensor) -> Tensor:
        return torch.nn.functional.pad(real.sum(1).cumsum(0), (1, 0))

    keys = attention_mask
    queries = keys[:, -q.shape[2] :] if causal else keys.new_ones((q.shape[0], q.shape[2]))
    packed = pack(q, queries), pack(k, keys), pack(v, keys)
    rows = attention(*packed, causal, scaling, q_offsets=offsets(queries), k_offsets=offsets(keys))
    out = rows.new_zeros((*queries.shape, q.shape[1], q.shape[3]))
    out[queries] = rows[0].transpose(0, 1)
    return out, None
