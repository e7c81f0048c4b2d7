"""Attention as a PyTorch operator: its checks, tilings and gradients."""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from warploom._host import cdiv, next_power_of_2
from warploom.ops import _attention_kernels as kernels
from warploom.ops._library import define
from warploom.ops._matmul_config import card_of
from warploom.tools.tensor_descriptor import TensorDescriptor

DTYPES = (torch.float16, torch.bfloat16, torch.float8_e4m3fn)
MAX_DIM = 256
# The kernels add a few lengths together in 32 bits.
MAX_LENGTH = 2**28
MAX_SPLITS = 128
# The rows of one wgmma, which one copy of the forward kernel's math role takes.
ROWS = 64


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
) -> Tensor:
    """`softmax(q @ k.T * scale) @ v`, over tensors of `[batch, heads, length, dim]`.

    `k` and `v` may have fewer heads than `q`. The last query lines up with the last key. A `causal` query sees no key
    after its own, and with a `window` it sees only keys fewer than that many places from its own. One that sees nothing
    gives zeros. `scale` defaults to `dim ** -0.5`.

    With `q_offsets`, the length axis holds several sequences end to end: the offsets rise from 0 to the length.
    `k_offsets` does the same for `k` and `v`, and defaults to `q_offsets`.
    """
    if q_offsets is not None and k_offsets is None:
        if q.shape[2:3] != k.shape[2:3]:
            raise ValueError("attention: `k_offsets` is needed when `q` and `k` differ in length")
        k_offsets = q_offsets
    if scale is not None and scale <= 0:
        # The kernel finds each row's maximum before it scales.
        q, scale = ((-q.float()).to(q.dtype), -scale) if scale < 0 else ((q.float() * 0).to(q.dtype), 1.0)
    return torch.ops.warploom.attention(q, k, v, causal, scale, window, q_offsets, k_offsets)[0]


class ForwardTiling(NamedTuple):
    copies: int
    keys: int
    stages: int


class BackwardTiling(NamedTuple):
    queries: int
    keys: int
    warps: int
    stages: int


def forward_tiling(hopper: bool, dim: int, masked: bool, packed: bool, folded: bool) -> ForwardTiling:
    if not hopper:
        return ForwardTiling(1, 4096 // dim, 2)
    if folded:
        return ForwardTiling(1, 64 if dim == 256 else 128, 2)
    if dim == 64:
        return ForwardTiling(3, 128, 2)
    # Packed rows are stored through pointers, and pass through shared memory whole on their way.
    if dim == 128:
        return ForwardTiling(2, 128 if masked or packed else 176, 2)
    return ForwardTiling(2, 48 if packed else 64, 2)


def backward_tiling(hopper: bool, dim: int) -> BackwardTiling:
    if not hopper:
        return BackwardTiling(16, 4096 // dim, 4, 2)
    return BackwardTiling(32, 64, 8, 2) if dim == 256 else BackwardTiling(64, 128, 8, 2)


@functools.lru_cache(maxsize=1024)
def choose_splits(programs: int, blocks: int, multiprocessors: int) -> int:
    """Into how many shares to cut the keys so that the last wave ends soonest, counting time in blocks of keys."""

    def cost(splits: int) -> int:
        start_up, merging = 2, 4 if splits > 1 else 0
        return cdiv(programs * splits, multiprocessors) * (cdiv(blocks, splits) + start_up) + merging

    return min(range(1, max(min(blocks, MAX_SPLITS, 4 * multiprocessors // programs), 1) + 1), key=cost)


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


def describe(x: Tensor, rows: int) -> TensorDescriptor:
    """Blocks of one head, padded to a head size that the kernels are tiled for. Copies what TMA cannot read."""
    # An axis of one element may have any stride.
    strides = [stride if size > 1 else x.shape[3] for size, stride in zip(x.shape[:3], x.stride())]
    misaligned = x.data_ptr() % 16 or any(stride == 0 or stride * x.element_size() % 16 for stride in strides)
    if misaligned or x.stride(3) != 1:
        return describe(x.clone(memory_format=torch.contiguous_format), rows)
    return TensorDescriptor(x, x.shape, [*strides, 1], [1, 1, rows, padded(x.shape[3])])


def padded(dim: int) -> int:
    return max(next_power_of_2(dim), 64)


def packing(q_offsets: Tensor | None, k_offsets: Tensor | None) -> tuple[Tensor | None, Tensor | None, int]:
    if q_offsets is None or k_offsets is None:
        return None, None, 1
    return q_offsets.contiguous(), k_offsets.contiguous(), len(q_offsets) - 1


def count_tiles(length: int, rows: int, offsets: Tensor | None) -> int:
    return cdiv(length, rows) if offsets is None else length // rows + len(offsets) - 1


def reach(q: Tensor, k: Tensor, causal: bool, window: int | None) -> tuple[int | None, int]:
    """How many keys a query sees before its own, if that is limited, and after it."""
    longest = max(q.shape[2], k.shape[2])
    before = window - 1 if window is not None and window < longest else None
    return before, 0 if causal else longest if before is None else before


def forward_outputs(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    causal: bool,
    scale: float | None,
    window: int | None,
    q_offsets: Tensor | None,
    k_offsets: Tensor | None,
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
) -> tuple[Tensor, Tensor]:
    out, lse = forward_outputs(q, k, v, causal, scale, window, q_offsets, k_offsets)
    (batch, heads, q_length, dim), (_, k_heads, k_length, _) = q.shape, k.shape
    check_offsets("q_offsets", q_offsets, q_length)
    check_offsets("k_offsets", k_offsets, k_length)
    if not q.numel() or not k.numel():
        return out.zero_(), lse.fill_(-math.inf)
    # Tensor cores read fp8 only along the summed axis, which for `v` is not the contiguous one.
    v = v.to(out.dtype)
    before, after = reach(q, k, causal, window)
    packed, group, height, card = q_offsets is not None, heads // k_heads, q_length, card_of(q.device)
    # A few queries would leave most of a tile empty, so the heads that share keys share a tile and read them once.
    folded = not packed and q_length <= ROWS // 2
    if folded:
        heads, group, height = k_heads, 1, group * q_length
        q = q.reshape(batch, heads, height, dim)
    masked = causal or before is not None
    copies, keys, stages = forward_tiling(card.hopper, padded(dim), masked, packed, folded)
    tiles = count_tiles(height, copies * ROWS, q_offsets)
    paired = causal and before is None and not folded and batch * heads * tiles > card.multiprocessors
    programs = batch * heads * cdiv(tiles, 1 + paired)
    seen = k_length if before is None else min(k_length, before + after + copies * ROWS)
    splits = 1 if packed else choose_splits(programs, cdiv(seen, keys), card.multiprocessors)

    partial, partial_lse = out.view(q.shape), lse
    if splits > 1:
        partial = q.new_empty((splits * batch, heads, height, dim), dtype=torch.float32)
        partial_lse = partial.new_empty(partial.shape[:3])
    kernels.forward[(programs * splits,)](
        *(describe(q, ROWS), describe(k, keys), describe(v, keys)),
        *(partial if packed else describe(partial, ROWS), partial_lse, *packing(q_offsets, k_offsets)),
        *(batch, heads, group, height, q_length, k_length, dim, tiles, int(paired), splits, before, after),
        *((scale or dim**-0.5) * math.log2(math.e), copies, stages, folded),
    )
    if splits > 1:
        block = next_power_of_2(splits), padded(dim)
        kernels.merge_splits[(lse.numel(),)](partial, partial_lse, out, lse, splits, lse.numel(), dim, *block)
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
    if torch.are_deterministic_algorithms_enabled() and not torch.is_deterministic_algorithms_warn_only_enabled():
        raise RuntimeError("attention: the gradient of `q` is added up in no fixed order, so it is not deterministic")
    dq, dk, dv = backward_outputs(dout, q, k, v)
    if not q.numel() or not k.numel():
        return dq.zero_(), dk.zero_(), dv.zero_()
    (batch, heads, q_length, dim), (_, k_heads, k_length, _) = q.shape, k.shape
    queries, keys, warps, stages = backward_tiling(card_of(q.device).hopper, padded(dim))
    q_tiles, k_tiles = count_tiles(q_length, queries, q_offsets), count_tiles(k_length, keys, k_offsets)
    q_offsets, k_offsets, sequences = packing(q_offsets, k_offsets)
    slopes, scale = describe(dout, queries), scale or dim**-0.5

    summaries = lse.new_empty((batch * heads * q_tiles * 2, queries))
    kernels.prepare_backward[(batch * heads * q_tiles,)](
        describe(out, queries), slopes, lse, summaries, q_offsets, sequences, heads, q_length, q_tiles
    )
    sums = lse.new_zeros(q.shape)
    kernels.backward[(batch * k_heads * k_tiles,)](
        *(describe(q, queries), describe(k, keys), describe(v, keys), slopes),
        *(TensorDescriptor.from_tensor(summaries, [1, queries]), describe(sums, queries)),
        *((describe(dk, keys), describe(dv, keys)) if k_offsets is None else (dk, dv)),
        *(q_offsets, k_offsets, sequences, k_heads, heads // k_heads, q_length, k_length, dim, q_tiles, k_tiles),
        *(*reach(q, k, causal, window), scale * math.log2(math.e), warps, stages),
    )
    kernels.finish_backward[(cdiv(q.numel(), 2048),)](sums, dq, q.numel(), scale, 2048)
    return dq, dk, dv


def backward_outputs(dout: Tensor, q: Tensor, k: Tensor, v: Tensor, *_: Any) -> tuple[Tensor, Tensor, Tensor]:
    if q.element_size() == 1:
        raise NotImplementedError(f"attention: there is no backward pass for {q.dtype}")
    return q.new_empty(q.shape), k.new_empty(k.shape), v.new_empty(v.shape)


def save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.options = inputs[3:6]
    ctx.mark_non_differentiable(output[1])
    ctx.save_for_backward(*inputs[:3], *output, *inputs[6:])


def differentiate(ctx: Any, dout: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    return *torch.ops.warploom.attention_backward(dout, *ctx.saved_tensors, *ctx.options), *[None] * 5


define("attention", forward, forward_outputs, backward=differentiate, setup_context=save)
define("attention_backward", backward, backward_outputs)
