"""Chooses attention's tiles, and launches its kernels on tensors that have been checked."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from warploom import _native
from warploom._host import cdiv, next_power_of_2
from warploom.ops import _attention_backward_kernels as backward_kernels
from warploom.ops import _attention_kernels as kernels
from warploom.ops._matmul_config import Card, card_of
from warploom.tools.tensor_descriptor import TensorDescriptor


class Problem(NamedTuple):
    batch: int
    heads: int
    k_heads: int
    q_length: int
    k_length: int
    dim: int
    causal: bool
    before: int | None
    after: int
    sequences: int | None
    fp8: bool
    fast_fp8: bool


class Plan(NamedTuple):
    """Rust chooses it, in `crates/warploom/src/ops/tiling/attention.rs`, where it is explained."""

    folded: bool
    rough: bool
    heads: int
    height: int
    rows: int
    copies: int
    plain_warps: int
    keys: int
    stages: int
    tiles: int
    paired: bool
    splits: int
    programs: int


class BackwardTiling(NamedTuple):
    queries: int
    keys: int
    warps: int
    stages: int


@functools.lru_cache(maxsize=1024)
def plan_forward(problem: Problem, card: Card) -> Plan:
    return Plan(**_native.plan_attention(problem, card))


def backward_tiling(card: Card, dim: int, crowded: bool) -> BackwardTiling:
    if not (card.hopper or card.blackwell):
        roomy = card.shared_bytes > 128 * 1024
        if dim == 64 and roomy:
            return BackwardTiling(32, 128, 8, 2)
        return BackwardTiling(16, 64 if dim < 256 else 32 if roomy else 16, 4, 2)
    # A window or packing needs the registers that a taller tile would take.
    return (
        BackwardTiling(32, 64, 8, 2)
        if dim == 256
        else BackwardTiling(128 if dim == 64 and not crowded else 64, 128, 8, 2)
    )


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
    packed, sequences = q_offsets is not None, None if q_offsets is None else len(q_offsets) - 1
    sizes, fp8 = (batch, heads, k_heads, q_length, k_length, dim), q.element_size() == 1
    plan = plan_forward(Problem(*sizes, causal, before, after, sequences, fp8, fast_fp8), card_of(q.device))
    folded, rough, heads, height, rows, copies, plain_warps, keys, stages, tiles, paired, splits, programs = plan
    q, group = q.reshape(batch, heads, height, dim) if folded else q, heads // k_heads
    # Decoding reads each value once, so there the kernel widens fp8 for itself.
    values = transposed(v, keys) if rough else describe(v if folded else v.to(out.dtype), keys)

    with writable(out, dense=packed or folded or splits > 1) as result:
        partial, partial_lse = result.view(q.shape), lse
        if splits > 1:
            partial = q.new_empty((splits * batch, heads, height, dim), dtype=torch.float32)
            partial_lse = partial.new_empty(partial.shape[:3])
        arguments = (
            *(describe(q, rows), describe(k, keys), values),
            *(partial if packed else describe(partial, rows), partial_lse, *packing(q_offsets, k_offsets)),
            *(batch, heads, group, height, q_length, k_length, dim, tiles, splits, before, after),
            *((scale or dim**-0.5) * math.log2(math.e), folded),
        )
        if plain_warps:
            kernels.plain_forward[(programs * splits,)](*arguments, num_warps=plain_warps, num_stages=stages)
        else:
            kernels.forward[(programs * splits,)](*arguments, int(paired), copies, stages, rough)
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
    card = card_of(q.device)
    queries, keys, warps, stages = backward_tiling(
        card, padded(dim), q_offsets is not None or reach(q, k, causal, window)[0] is not None
    )
    q_tiles, k_tiles = count_tiles(q_length, queries, q_offsets), count_tiles(k_length, keys, k_offsets)
    q_offsets, k_offsets, sequences = packing(q_offsets, k_offsets)
    slopes, scale, packed = describe(dout, queries), scale or dim**-0.5, q_offsets is not None

    def target(x: Tensor, rows: int) -> Tensor | TensorDescriptor:
        return x if packed else describe(x, rows)

    tiles = batch * heads * q_tiles
    summaries, sums = lse.new_empty((tiles * 2, queries)), lse.new_empty((tiles * queries * padded(dim) // 32, 32))
    taken = lse.new_empty((), dtype=torch.int32)
    # Enough heads for short jobs to fill in beside the long ones, and no more, since they share the L2 cache.
    rounds = max(round(batch * k_heads * k_tiles / (2 * card.multiprocessors)), 1)
    abreast = cdiv(batch * k_heads, rounds) if causal else 1
    programs = min(batch * k_heads * k_tiles, card.multiprocessors * (1 if warps == 8 else 4))
    backward_kernels.prepare_backward[(tiles,)](
        describe(out, queries), slopes, lse, summaries, sums, taken, q_offsets, sequences, heads, q_length, q_tiles
    )
    with writable(dq, packed) as dq, writable(dk, packed) as dk, writable(dv, packed) as dv:
        backward_kernels.backward[(programs,)](
            *(describe(q, queries), describe(k, keys), describe(v, keys), slopes),
            TensorDescriptor.from_tensor(summaries, [1, queries]),
            TensorDescriptor.from_tensor(sums, [queries * padded(dim) // 32, 32]),
            *(
                target(dk, keys),
                target(dv, keys),
                taken,
                q_offsets,
                k_offsets,
                sequences,
                batch,
                k_heads,
                heads // k_heads,
            ),
            *(q_length, k_length, dim, q_tiles, k_tiles, abreast, *reach(q, k, causal, window)),
            *(scale * math.log2(math.e), warps, stages),
        )
        backward_kernels.finish_backward[(tiles,)](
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
