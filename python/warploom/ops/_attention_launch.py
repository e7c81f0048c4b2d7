"""Chooses attention's tiles, and launches its kernels on tensors that have been checked."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from warploom._host import cdiv, next_power_of_2
from warploom.ops import _attention_kernels as kernels
from warploom.ops._matmul_config import card_of
from warploom.tools.tensor_descriptor import TensorDescriptor

MAX_SPLITS = 128
# The rows of one wgmma, which one copy of the forward kernel's math role takes.
ROWS = 64


class ForwardTiling(NamedTuple):
    copies: int
    keys: int
    stages: int


class BackwardTiling(NamedTuple):
    queries: int
    keys: int
    warps: int
    stages: int


def forward_tiling(hopper: bool, dim: int, masked: bool, packed: bool, folded: bool, rough: bool) -> ForwardTiling:
    if not hopper:
        return ForwardTiling(1, 4096 // dim, 2)
    if folded:
        return ForwardTiling(1, 64 if dim == 256 else 128, 2)
    if rough:
        return ForwardTiling(3, 128, 3) if dim == 64 else ForwardTiling(2, 192 if dim == 128 and not masked else 128, 2)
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


def forward_into(
    out: Tensor,
    lse: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    causal: bool,
    scale: float | None,
    window: int | None,
    q_offsets: Tensor | None,
    k_offsets: Tensor | None,
    fast_fp8: bool = False,
) -> None:
    """Fills `out`, which may be strided, and `lse`, which is contiguous."""
    (batch, heads, q_length, dim), (_, k_heads, k_length, _) = q.shape, k.shape
    if not q.numel() or not k.numel():
        out.zero_()
        lse.fill_(-math.inf)
        return
    before, after = reach(q, k, causal, window)
    packed, group, height, card = q_offsets is not None, heads // k_heads, q_length, card_of(q.device)
    # A few queries would leave most of a tile empty, so the heads that share keys share a tile and read them once.
    folded = not packed and q_length <= ROWS // 2
    if folded:
        heads, group, height = k_heads, 1, group * q_length
        q = q.reshape(batch, heads, height, dim)
    masked = causal or before is not None
    fp8 = q.element_size() == 1
    rough = fp8 and fast_fp8 and card.hopper and not packed and not folded
    copies, keys, stages = forward_tiling(card.hopper, padded(dim), masked, packed, folded, rough)
    # Decoding reads each value once, so there the kernel widens fp8 for itself.
    values = transposed(v, keys) if rough else describe(v if folded else v.to(out.dtype), keys)
    tiles = count_tiles(height, copies * ROWS, q_offsets)
    paired = causal and before is None and not folded and batch * heads * tiles > card.multiprocessors
    programs = batch * heads * cdiv(tiles, 1 + paired)
    seen = k_length if before is None else min(k_length, before + after + copies * ROWS)
    splits = 1 if packed else choose_splits(programs, cdiv(seen, keys), card.multiprocessors)

    with writable(out, dense=packed or folded or splits > 1) as result:
        partial, partial_lse = result.view(q.shape), lse
        if splits > 1:
            partial = q.new_empty((splits * batch, heads, height, dim), dtype=torch.float32)
            partial_lse = partial.new_empty(partial.shape[:3])
        kernels.forward[(programs * splits,)](
            *(describe(q, ROWS), describe(k, keys), values),
            *(partial if packed else describe(partial, ROWS), partial_lse, *packing(q_offsets, k_offsets)),
            *(batch, heads, group, height, q_length, k_length, dim, tiles, int(paired), splits, before, after),
            *((scale or dim**-0.5) * math.log2(math.e), copies, stages, folded, rough),
        )
        if splits > 1:
            block = next_power_of_2(splits), padded(dim)
            kernels.merge_splits[(lse.numel(),)](partial, partial_lse, result, lse, splits, lse.numel(), dim, *block)


def backward_into(
    dq: Tensor,
    dk: Tensor,
    dv: Tensor,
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
) -> None:
    """Fills the three gradients, which may be strided."""
    if torch.are_deterministic_algorithms_enabled() and not torch.is_deterministic_algorithms_warn_only_enabled():
        raise RuntimeError("attention: the gradient of `q` is added up in no fixed order, so it is not deterministic")
    if not q.numel() or not k.numel():
        for gradient in (dq, dk, dv):
            gradient.zero_()
        return
    (batch, heads, q_length, dim), (_, k_heads, k_length, _) = q.shape, k.shape
    queries, keys, warps, stages = backward_tiling(card_of(q.device).hopper, padded(dim))
    q_tiles, k_tiles = count_tiles(q_length, queries, q_offsets), count_tiles(k_length, keys, k_offsets)
    q_offsets, k_offsets, sequences = packing(q_offsets, k_offsets)
    slopes, scale, packed = describe(dout, queries), scale or dim**-0.5, q_offsets is not None

    def target(x: Tensor, rows: int) -> Tensor | TensorDescriptor:
        return x if packed else describe(x, rows)

    tiles = batch * heads * q_tiles
    summaries, sums = lse.new_empty((tiles * 2, queries)), lse.new_empty((tiles * queries * padded(dim) // 32, 32))
    kernels.prepare_backward[(tiles,)](
        describe(out, queries), slopes, lse, summaries, sums, q_offsets, sequences, heads, q_length, q_tiles
    )
    with writable(dq, packed) as dq, writable(dk, packed) as dk, writable(dv, packed) as dv:
        kernels.backward[(batch * k_heads * k_tiles,)](
            *(describe(q, queries), describe(k, keys), describe(v, keys), slopes),
            TensorDescriptor.from_tensor(summaries, [1, queries]),
            TensorDescriptor.from_tensor(sums, [queries * padded(dim) // 32, 32]),
            *(target(dk, keys), target(dv, keys), q_offsets, k_offsets, sequences, k_heads, heads // k_heads),
            *(q_length, k_length, dim, q_tiles, k_tiles, *reach(q, k, causal, window)),
            *(scale * math.log2(math.e), warps, stages),
        )
        kernels.finish_backward[(tiles,)](
            sums, target(dq, queries), q_offsets, sequences, heads, q_length, dim, q_tiles, scale, queries, padded(dim)
        )


@contextlib.contextmanager
def writable(x: Tensor, dense: bool) -> Iterator[Tensor]:
    """`x` if a kernel can write it, through pointers if `dense` and else by TMA; or a tensor that is copied to it."""
    if (x.is_contiguous() or not dense) and strides_for_tma(x):
        yield x
    else:
        temporary = x.new_empty(x.shape)
        yield temporary
        x.copy_(temporary)


def strides_for_tma(x: Tensor) -> list[int] | None:
    # An axis of one element may have any stride.
    strides = [stride if size > 1 else x.shape[3] for size, stride in zip(x.shape[:3], x.stride())]
    misaligned = x.data_ptr() % 16 or any(stride == 0 or stride * x.element_size() % 16 for stride in strides)
    return None if misaligned or x.stride(3) != 1 else [*strides, 1]


def describe(x: Tensor, rows: int) -> TensorDescriptor:
    """Blocks of one head, padded to a head size that the kernels are tiled for. Copies what TMA cannot read."""
    strides = strides_for_tma(x)
    if strides is None:
        return describe(x.clone(memory_format=torch.contiguous_format), rows)
    return TensorDescriptor(x, x.shape, strides, [1, 1, rows, padded(x.shape[3])])


def transposed(v: Tensor, keys: int) -> TensorDescriptor:
    (batch, heads, length, dim), block = v.shape, 128
    out, tiles = v.new_empty((batch, heads, dim, cdiv(length, 16) * 16)), cdiv(length, block)
    target = TensorDescriptor.from_tensor(out, [1, 1, padded(dim), block])
    kernels.transpose_values[(batch * heads * tiles,)](describe(v, block), target, heads, tiles)
    return TensorDescriptor.from_tensor(out, [1, 1, padded(dim), keys])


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
