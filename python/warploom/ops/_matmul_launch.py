"""Turns a product whose arguments have been checked into launches of its kernels."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from warploom._host import cdiv
from warploom.ops import _matmul_blackwell as blackwell
from warploom.ops import _matmul_kernels as kernels
from warploom.ops._matmul_config import Card, Config, Problem, card_of, choose
from warploom.tools.tensor_descriptor import TensorDescriptor

ACTIVATIONS = {"relu": kernels.relu, "gelu": kernels.gelu, "gelu_tanh": kernels.gelu_tanh, "silu": kernels.silu}
# What a descriptor asks of its address and strides, and what a cache line holds.
ALIGNMENT, LINE_BYTES = 16, 128
# The types of the epilogue's arguments that may load ahead through shared memory, and how many do.
HALVES, MAX_FETCHED = (torch.float16, torch.bfloat16), 2

View = tuple[torch.Tensor, int | None, int | None, int | None]


def multiply(
    a: torch.Tensor,
    b: torch.Tensor,
    bias: torch.Tensor | None,
    activation: str | None,
    scale_a: torch.Tensor | None,
    scale_b: torch.Tensor | None,
    out_dtype: torch.dtype,
    fast_accum: bool,
    epilogue: Any = None,
    arguments: Sequence[Any] = (),
    chooser: Callable[[Problem, Card], Config] = choose,
    outputs: Sequence[torch.Tensor] = (),
    blackwell_chooser: Callable[[Problem, Card], blackwell.Tiles] | None = None,
) -> torch.Tensor:
    """`a` and `b` have two axes or more, and so do their scales.

    `outputs` receive the results of the epilogue, which may return a tuple. They have at most three axes, and
    overlap no input, since some rows are computed twice.
    """
    outputs = outputs or [a.new_empty(result_shape(a, b), dtype=out_dtype)]
    result = outputs[0]
    if result.numel() == 0:
        return result
    (*leading, m, n), k = result.shape, a.shape[-1]
    batches = math.prod(leading)

    def stacked(x: torch.Tensor) -> torch.Tensor:
        """Three axes, of which the first holds every batch or just one."""
        if x.ndim < 3:
            return x[(None,) * (3 - x.ndim)]
        return (x if math.prod(x.shape[:-2]) == 1 else x.expand(*leading, -1, -1)).flatten(0, -3)

    # A scale that changes along K applies inside the loop, as does one for blocks of columns.
    by_blocks = (scale_a is not None and scale_a.shape[-1] > 1) or (
        scale_b is not None and tuple(scale_b.shape[-2:]) not in ((1, 1), (1, n))
    )
    scales = tuple(view(stacked(scale)) for scale in (scale_a, scale_b) if scale is not None)
    arguments = [stacked(x) if isinstance(x, torch.Tensor) else x for x in arguments]
    finish = (
        () if by_blocks else scales,
        None if bias is None else view(stacked(bias)),
        ACTIVATIONS[activation] if activation else None,
        epilogue,
        tuple(view(x) if isinstance(x, torch.Tensor) else x for x in arguments),
    )
    a, b, outputs = stacked(a), stacked(b), [stacked(x) for x in outputs]
    c, card = outputs[0], card_of(a.device)
    if k == 0:
        _combine(c.new_empty((1, 1, n), dtype=torch.float32), outputs, 0, ((), *finish[1:]), card)
        return result

    (a, a_transposed), (b, b_by_k) = _readable(a), _readable(b.mT)
    promote = a.itemsize == 1 and card.hopper and not fast_accum
    heavy_finish = activation not in (None, "relu") or epilogue is not None
    ahead = [i for i, x in enumerate(arguments) if card.hopper and _loads_ahead(x, c)][:MAX_FETCHED]
    shape = (batches, m, n, k, a.itemsize, sum(x.itemsize for x in outputs), a_transposed, not b_by_k)
    problem = Problem(*shape, promote or by_blocks, by_blocks, heavy_finish, 2 * len(ahead))
    if card.blackwell:
        tiles = (blackwell_chooser or blackwell.choose)(problem, card)
        _multiply_on_blackwell(a, b, outputs, scales if by_blocks else None, finish, problem, tiles)
        return result
    config = chooser(problem, card)
    bm, bn, bk, cm, cn, splits = config.bm, config.bn, config.bk, config.cm, config.cn, config.splits
    grid = (splits * batches * cdiv(m, cm * bm) * cdiv(n, cn * bn) * cm * cn,)
    x = _describe(a, bk, bm) if a_transposed else _describe(a, bm, bk)
    y = _describe(b, bk, bn) if b_by_k else _describe(b, bn, bk)
    if config.skinny:
        kernels.skinny[grid](
            x, y, tuple((x, *x.stride()) for x in outputs), m, n, k, finish, bm, bn, bk, config.stages, splits,
            not b_by_k, promote, num_warps=config.warps, cluster=splits, launch_pdl=True,
        )  # fmt: skip
        return result

    targets = [_padded(c, splits * batches, m, n, torch.float32)] if splits > 1 else outputs
    stores = tuple(_describe(x, bm, bn // config.strips) if _aligned(x) else (x, *x.stride()) for x in targets)
    holds = len(targets) == 1 and _aligned(targets[0]) and cdiv(k, bk) // splits >= 2 * config.late
    fetched = () if splits > 1 else tuple(_describe(arguments[i], bm, bn) for i in ahead)
    if fetched:
        finish = (*finish[:4], tuple(None if i in ahead else x for i, x in enumerate(finish[4])))
    kernels.gemm[grid](
        x, y, stores, m, n, k, splits, scales if by_blocks else None, None if splits > 1 else finish, fetched,
        bm, bn, bk, config.stages, config.warps, config.teams, cm, cn, config.group,
        a_transposed, not b_by_k, promote, config.strips, config.late if holds else 0, config.swap,
        cluster=cm * cn, launch_pdl=card.hopper,
    )  # fmt: skip
    if splits > 1:
        _combine(targets[0], outputs, splits, finish, card)
    return result


def _multiply_on_blackwell(
    a: torch.Tensor,
    b: torch.Tensor,
    outputs: Sequence[torch.Tensor],
    scales: Any,
    finish: Any,
    p: Problem,
    tiles: blackwell.Tiles,
) -> None:
    bm, bn, bk, _, _, pair, _, splits = tiles
    targets = [_padded(outputs[0], splits * p.batches, p.m, p.n, torch.float32)] if splits > 1 else outputs
    blackwell.gemm[(splits * p.batches * cdiv(p.m, pair * bm) * pair * cdiv(p.n, bn),)](
        _describe(a, bk, bm) if p.a_transposed else _describe(a, bm, bk),
        _describe(b, bn, bk) if p.b_transposed else _describe(b, bk, bn),
        tuple(_describe(x, bm, blackwell.PIECE) if _aligned(x) else (x, *x.stride()) for x in targets),
        p.m, p.n, p.k, splits, scales, None if splits > 1 else finish, *tiles[:-1], p.a_transposed, p.b_transposed,
        cluster=pair, launch_pdl=True,
    )  # fmt: skip
    if splits > 1:
        _combine(targets[0], outputs, splits, finish, card_of(a.device))


def result_shape(a: torch.Tensor, b: torch.Tensor) -> tuple[int, ...]:
    leading = a.shape[:-2] if b.ndim == 2 else torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return (*leading, a.shape[-2], b.shape[-1])


def view(x: torch.Tensor) -> View:
    batch, row, column = (stride if extent > 1 and stride else None for extent, stride in zip(x.shape, x.stride()))
    return x, batch, row, column


def _loads_ahead(x: Any, c: torch.Tensor) -> bool:
    """Whether an argument of the epilogue is worth a slot of shared memory, and can be copied into one."""
    return isinstance(x, torch.Tensor) and x.shape == c.shape and x.dtype in HALVES and x.stride(0) > 0 and _aligned(x)


def _combine(partials: torch.Tensor, outputs: Sequence[torch.Tensor], splits: int, finish: Any, card: Card) -> None:
    (batches, m, n), width, views = outputs[0].shape, 512, tuple((x, *x.stride()) for x in outputs)
    launch = kernels.combine[(batches * m * cdiv(n, width),)]
    launch((partials, *partials.stride()), views, m, n, splits, finish, width, 4, launch_pdl=card.hopper)


def _readable(x: torch.Tensor) -> tuple[torch.Tensor, bool]:
    """An operand of [batches, rows, K] in a form that a descriptor can describe, and whether that is its transpose."""
    if x.stride(0) == 0:
        x = x[:1]
    if _aligned(x):
        return x, False
    # The tensor cores transpose only elements of 16 bits.
    transposed = x.itemsize == 2 and x.stride(1) == 1 and x.shape[1] > 1
    x = x.mT if transposed else x
    if _aligned(x):
        return x, transposed
    (batches, height, width), side = x.shape, 64
    packed = _padded(x, batches, height, width, x.dtype)
    kernels.pack[(batches * cdiv(height, side) * cdiv(width, side),)](view(x), view(packed), height, width, side)
    return packed, transposed


def _aligned(x: torch.Tensor) -> bool:
    (batches, height, width), (batch, row, column), unit = x.shape, x.stride(), ALIGNMENT // x.itemsize
    return bool(
        x.data_ptr() % ALIGNMENT == 0
        and (width == 1 or column == 1)
        and (height == 1 or (row % unit == 0 and row > 0))
        and (batches == 1 or batch % unit == 0)
    )


def _padded(like: torch.Tensor, batches: int, height: int, width: int, dtype: torch.dtype) -> torch.Tensor:
    line = LINE_BYTES // dtype.itemsize
    return like.new_empty((batches, height, cdiv(width, line) * line), dtype=dtype)[:, :, :width]


def _describe(x: torch.Tensor, rows: int, columns: int) -> TensorDescriptor:
    # PyTorch leaves any number as the stride of an axis of one element.
    batch, row = (stride if extent > 1 else ALIGNMENT for extent, stride in zip(x.shape[:2], x.stride()))
    return TensorDescriptor(x, x.shape, (batch, row, 1), (1, rows, columns))
