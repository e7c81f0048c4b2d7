"""Attention as an `attn_implementation` of Hugging Face's `transformers`."""

from __future__ import annotations

from dataclasses import dataclass
from types import FunctionType
from typing import Any

import torch
from torch import Tensor

from warploom.ops._attention import attention

# What models pass to change the scores, and the kernel would leave out.
UNSUPPORTED = ("softcap", "position_bias", "s_aux", "head_mask", "cu_seq_lens_q")


def register_with_transformers() -> None:
    """Lets a model be loaded with `attn_implementation="warploom"`."""
    from transformers import AttentionInterface, AttentionMaskInterface

    AttentionInterface.register("warploom", attend)
    AttentionMaskInterface.register("warploom", padding_mask)


@dataclass
class Windowed:
    """The mask of a layer whose window hides some keys. Models hand it on unread."""

    real: Tensor | None
    window: int


def padding_mask(
    *,
    q_length: int,
    kv_length: int,
    q_offset: int = 0,
    kv_offset: int = 0,
    mask_function: Any,
    attention_mask: Tensor | None,
    local_size: int | None = None,
    **_: Any,
) -> Tensor | Windowed | None:
    """Which keys are real, as [batch, keys], or None if all are."""
    from transformers import masking_utils as masks

    known: list[tuple[Any, bool, int | None]] = [
        (masks.causal_mask_function, True, None),
        (masks.bidirectional_mask_function, False, None),
    ]
    if local_size is not None:
        known.append((masks.sliding_window_causal_mask_function(local_size), True, local_size))
        known.append((masks.sliding_window_bidirectional_mask_function(local_size), False, local_size + 1))
    found = [(causal, window) for function, causal, window in known if alike(function, mask_function)]
    if not found:
        raise NotImplementedError(
            "Warploom's attention supports causal, sliding-window and padding masks, and this model has another"
        )
    causal, window = found[0]
    if (causal or window) and q_offset + q_length != kv_offset + kv_length:
        raise NotImplementedError("Warploom's attention does not support a static cache")
    real = None if attention_mask is None else attention_mask[:, kv_offset:].bool()
    real = None if real is None or real.all() else real
    if window is None or window >= kv_length:
        return real
    # Packing would close the gap, and bring keys into the window.
    if real is not None and (real[:, 0].int() + (real[:, 1:] & ~real[:, :-1]).sum(1)).max() > 1:
        raise NotImplementedError("Warploom's attention does not support a sliding window with padding between tokens")
    return Windowed(real, window)


def alike(a: Any, b: Any) -> bool:
    """Whether two mask functions were put together from the same parts."""
    if isinstance(a, FunctionType) and isinstance(b, FunctionType):
        parts = [tuple(cell.cell_contents for cell in function.__closure__ or ()) for function in (a, b)]
        return a.__code__ is b.__code__ and alike(*parts)
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and all(map(alike, a, b))
    return type(a) is type(b) and a == b


def attend(
    module: Any,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    attention_mask: Tensor | Windowed | None,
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
    window = None
    if isinstance(attention_mask, Windowed):
        window, attention_mask = attention_mask.window, attention_mask.real
    elif (options.get("sliding_window") or k.shape[2]) < k.shape[2]:
        raise NotImplementedError("Warploom's attention does not support a `sliding_window` that the mask lacks")
    if attention_mask is None:
        return attention(q, k, v, causal, scaling, window=window).transpose(1, 2).contiguous(), None
    if attention_mask.shape != (k.shape[0], k.shape[2]):
        raise NotImplementedError("Warploom's attention supports an `attention_mask` only of [batch, keys]")

    def pack(x: Tensor, real: Tensor) -> Tensor:
        return x.transpose(1, 2)[real].transpose(0, 1)[None]

    def offsets(real: Tensor) -> Tensor:
        return torch.nn.functional.pad(real.sum(1).cumsum(0), (1, 0))

    keys = attention_mask
    queries = keys[:, -q.shape[2] :] if causal or window else keys.new_ones((q.shape[0], q.shape[2]))
    packed = pack(q, queries), pack(k, keys), pack(v, keys)
    rows = attention(*packed, causal, scaling, window=window, q_offsets=offsets(queries), k_offsets=offsets(keys))
    out = rows.new_zeros((*queries.shape, q.shape[1], q.shape[3]))
    out[queries] = rows[0].transpose(0, 1)
    return out, None
