"""Turns the parts of a mixture of experts, with arguments that have been checked, into launches of their kernels."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from warploom._host import cdiv, next_power_of_2
from warploom.ops import _grouped_kernels, _moe_kernel, _routing_kernels
from warploom.ops._matmul_config import card_of
from warploom.ops._matmul_kernels import SCALE_BLOCK
from warploom.ops._moe_checks import FP8
from warploom.ops._moe_config import Crew, Tiles, choose_crew, choose_tiles
from warploom.tools.ragged_tma import create_ragged_descriptor
from warploom.tools.tensor_descriptor import TensorDescriptor

# What a descriptor asks of its address and strides.
ALIGNMENT = 16
# Up to so many assignments, comparing all pairs takes less time than a second launch.
FEW = 2048


def route(logits: Tensor, k: int, normalize: bool) -> tuple[Tensor, Tensor]:
    tokens, experts = logits.shape
    weight, expert = (logits.new_empty((tokens, k), dtype=dtype) for dtype in (torch.float32, torch.int64))
    width = next_power_of_2(experts)
    rows = max(1, 1024 // width)
    if tokens:
        _routing_kernels.top_k[(cdiv(tokens, rows),)](
            logits.contiguous(), weight, expert, tokens, experts, k, normalize, rows, width, **_follows(logits)
        )
    return weight, expert


def sort(expert: Tensor, experts: int) -> tuple[Tensor, Tensor, Tensor]:
    """`ends`, `source` and `place`."""
    count = expert.numel()
    ends, source, place = (expert.new_empty(shape, dtype=torch.int32) for shape in (experts, count, expert.shape))
    if count == 0:
        return ends.zero_(), source, place
    expert = expert.contiguous()
    if count <= FEW:
        _routing_kernels.sort_few[(cdiv(max(count, experts), 8),)](
            expert, ends, source, place, count, experts, expert.shape[1], 8, 1024, num_warps=8, **_follows(expert)
        )
        return ends, source, place
    # There are at most as many programs as one tile of tallies has rows.
    block = 128
    span = cdiv(count, block * block) * block
    programs = cdiv(count, span)
    tallies, firsts = (ends.new_empty((programs, experts)) for _ in range(2))
    _routing_kernels.tally[(programs,)](
        expert, tallies, place, count, experts, span, block, num_warps=8, **_follows(expert)
    )
    _routing_kernels.arrange[(programs,)](
        expert, tallies, firsts, ends, source, place, count, experts, span, expert.shape[1], block,
        num_warps=16, **_follows(expert),
    )  # fmt: skip
    return ends, source, place


def pack(x: Tensor, source: Tensor | None, fp8: bool) -> tuple[Tensor, Tensor]:
    """The rows and their scales, which have no columns unless `fp8`."""
    count, width = len(x if source is None else source), x.shape[1]
    out, scale = packed_like(x, count, fp8)
    rows, columns = (32, SCALE_BLOCK) if fp8 else row_block(width, 4096)
    if out.numel():
        x = x if x.stride(1) == 1 else x.contiguous()
        _routing_kernels.pack[(cdiv(count, rows), cdiv(width, columns))](
            x, x.stride(0), source, out, scale if fp8 else None, count, width, rows, columns, **_follows(x)
        )
    return out, scale


def packed_like(x: Tensor, count: int, fp8: bool) -> tuple[Tensor, Tensor]:
    scale = x.new_empty((count, cdiv(x.shape[1], SCALE_BLOCK) if fp8 else 0), dtype=torch.float32)
    return x.new_empty((count, x.shape[1]), dtype=FP8 if fp8 else x.dtype), scale


def combine(y: Tensor, weight: Tensor | None, place: Tensor) -> Tensor:
    (tokens, k), (count, width) = place.shape, y.shape
    if tokens * k * count * width == 0:
        return y.new_zeros((tokens, width))
    out, (rows, columns) = y.new_empty((tokens, width)), row_block(width, 1024)
    weight = None if weight is None else weight.contiguous()
    _routing_kernels.combine[(cdiv(tokens, rows), cdiv(width, columns))](
        y.contiguous(), weight, place.contiguous(), out, tokens, count, width, k, rows, columns, **_follows(y)
    )
    return out


def combine_gradient(grad: Tensor, y: Tensor, weight: Tensor, place: Tensor) -> tuple[Tensor, Tensor]:
    dy, dweight = y.new_zeros(y.shape), weight.new_zeros(weight.shape)
    rows, columns = row_block(y.shape[1], 2048)
    if place.numel() and y.numel():
        tensors = (tensor.contiguous() for tensor in (grad, y, weight, place))
        _routing_kernels.combine_gradient[(cdiv(place.numel(), rows),)](
            *tensors, dy, dweight, place.numel(), *y.shape, place.shape[1], rows, columns
        )
    return dy, dweight


def grouped(
    x: Tensor,
    w: Tensor,
    ends: Tensor,
    gated: bool,
    scales: tuple[Tensor, Tensor] | None = None,
    dtype: torch.dtype | None = None,
    source: Tensor | None = None,
    fill: bool = True,
    tiles: Tiles | None = None,
) -> Tensor:
    """The rows are x[source], or x. Those after the last group give zeros if `fill`, and are else left unwritten."""
    count, (groups, height, depth) = len(x if source is None else source), w.shape
    width, card = height // 2 if gated else height, card_of(x.device)
    out = x.new_empty((count, width), dtype=dtype or x.dtype)
    if out.numel() == 0 or w.numel() == 0:
        return out.zero_()
    tiles = tiles or choose_tiles(count, groups, scales is not None, card)
    bt, bn, bk = tiles[:3]
    # The tensor cores transpose only elements of 16 bits.
    x, by_k = _readable(x), not gated and w.itemsize == 2 and _is_aligned(w.mT)
    jobs = (count // bt + min(groups + fill, count)) * cdiv(width, bn if gated else 2 * bn)
    _grouped_kernels.grouped[(min(jobs, card.multiprocessors),)](
        _describe(x, bt, bk) if source is None else (x, x.stride(0)), source,
        _describe(w.mT, 1, bk, 2 * bn) if by_k else _describe_matrices(w, gated, tiles),
        create_ragged_descriptor(out, [tiles.piece, bn]), ends.contiguous(),
        scales and tuple(scale.contiguous() for scale in scales),
        count, groups, width, depth, *tiles, gated, by_k, fill, **_follows(x),
    )  # fmt: skip
    return out


def grouped_gradient(dy: Tensor, x: Tensor, ends: Tensor) -> Tensor:
    dw, card = x.new_empty((len(ends), dy.shape[1], x.shape[1])), card_of(x.device)
    if len(x) == 0 or dw.numel() == 0:
        return dw.zero_()
    bm, bn, bt, stages, warps = (128, 256, 64, 4, 8) if card.hopper or card.blackwell else (128, 64, 32, 4, 4)
    jobs = len(dw) * cdiv(dw.shape[1], bm) * cdiv(dw.shape[2], bn)
    _grouped_kernels.grouped_gradient[(min(jobs, card.multiprocessors),)](
        create_ragged_descriptor(_readable(dy), [bt, bm]), create_ragged_descriptor(_readable(x), [bt, bn]),
        _describe(dw, 1, bm, bn), ends.contiguous(), len(x), *dw.shape, bm, bn, bt, stages, warps, **_follows(x),
    )  # fmt: skip
    return dw


def swiglu_gradient(dy: Tensor, x: Tensor, w: Tensor, ends: Tensor) -> Tensor:
    """The gradient of the product before its SwiGLU. That was never stored, so it is computed again."""
    both, (rows, columns) = grouped(x, w, ends, False), row_block(dy.shape[1], 2048)
    if both.numel():
        grid = (cdiv(len(dy), rows), cdiv(dy.shape[1], columns))
        _grouped_kernels.swiglu_gradient[grid](both, dy.contiguous(), *dy.shape, rows, columns)
    return both


def through_experts(
    x: Tensor,
    w_in: Tensor,
    w_out: Tensor,
    expert: Tensor,
    scale_in: Tensor | None = None,
    scale_out: Tensor | None = None,
    expected: int | None = None,
) -> tuple[Tensor, Tensor]:
    """The rows and places to combine, with a launch for each part. `expected` is how many ids may be in range."""
    ends, source, place = sort(expert, len(w_in))

    def product(rows: Tensor, w: Tensor, scale: Tensor | None, source: Tensor | None, gated: bool) -> Tensor:
        tiles = choose_tiles(expected or expert.numel(), len(w), scale is not None, card_of(x.device))
        if scale is None:
            return grouped(rows, w, ends, gated, None, x.dtype, source, False, tiles)
        rows, by_row = pack(rows, source, True)
        return grouped(rows, w, ends, gated, (by_row, scale), x.dtype, None, False, tiles)

    return product(product(x, w_in, scale_in, source, True), w_out, scale_out, None, False), place


def overlapped(
    x: Tensor,
    w_in: Tensor,
    w_out: Tensor,
    weight: Tensor,
    expert: Tensor,
    tiles: Tiles | None = None,
    crew: Crew | None = None,
) -> Tensor:
    """The layer as a sort and one launch. No tensor is empty."""
    (tokens, k), (experts, width, inner), card = expert.shape, w_out.shape, card_of(x.device)
    tiles = tiles or choose_tiles(tokens * k, experts, False, card, overlapped=True)
    crew = crew or choose_crew(tokens * k, experts, inner, tiles, card)
    bt, bn, bk = tiles[:3]
    most = tokens * k // bt + min(experts, tokens * k)
    strips, rows, piece = cdiv(width, 2 * bn), 2048 // bn, tiles.piece
    flags = x.new_zeros((4, cdiv(max(most, strips), 32) * 32), dtype=torch.int32)
    packed, hidden, y = x.new_empty((most * bt, width)), x.new_empty((most * bt, inner)), x.new_empty(tokens * k, width)
    x, out = _readable(x), x.new_empty((tokens, width))
    senders, combiners = min(crew.senders, tokens * k), min(crew.combiners, cdiv(tokens, rows) * strips)
    _moe_kernel.overlapped[(senders + crew.workers + combiners,)](
        x, x.stride(0), _describe_matrices(w_in, True, tiles), _describe_matrices(w_out, False, tiles),
        weight.contiguous(), *sort(expert, experts), out,
        _describe(packed, bt, bk), _describe(hidden, bt, bk), _describe(hidden, piece, bn),
        y, create_ragged_descriptor(y, [piece, bn]), *flags, tokens, experts, width, inner,
        senders, crew.workers, crew.leavers, crew.lag, k, *tiles, rows, 10 if card.shared_bytes > 200_000 else 4,
        **_follows(x),
    )  # fmt: skip
    return out


def _follows(x: Tensor) -> dict[str, Any]:
    return {"launch_pdl": card_of(x.device).hopper}


def row_block(width: int, elements: int) -> tuple[int, int]:
    columns = min(max(next_power_of_2(width), 16), 1024 if width % 1024 == 0 else 256)
    return elements // columns, columns


def _is_aligned(x: Tensor) -> bool:
    *outer, inner = x.stride()
    whole = all(stride > 0 and stride * x.itemsize % ALIGNMENT == 0 for stride in outer)
    return whole and inner == 1 and x.data_ptr() % ALIGNMENT == 0


def _readable(x: Tensor) -> Tensor:
    return x if _is_aligned(x) else x.clone(memory_format=torch.contiguous_format)


def _describe(x: Tensor, *block: int) -> TensorDescriptor:
    return TensorDescriptor.from_tensor(x, block)


def _describe_matrices(w: Tensor, gated: bool, tiles: Tiles) -> TensorDescriptor:
    if gated:
        return _describe(_readable(w).unflatten(1, (2, -1)), 1, 2, tiles.bn, tiles.bk)
    return _describe(_readable(w), 1, 2 * tiles.bn, tiles.bk)
