"""Softmax, the norms and `sum` as PyTorch operators: their checks, tilings and gradients."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import torch
from torch import Tensor

from warploom._host import cdiv, next_power_of_2
from warploom.ops import _row_kernels as kernels
from warploom.ops._library import define, reverse_mode_only
from warploom.ops._matmul_config import card_of

DTYPES = (torch.float16, torch.bfloat16, torch.float32)
# Columns are counted in 32 bits, with room for the last tile's overhang.
MAX_WIDTH = 2**30
MAX_CLUSTER = 8


@reverse_mode_only
def softmax(x: Tensor) -> Tensor:
    """Softmax over the last axis, computed in fp32."""
    return torch.ops.warploom.softmax(x)


@reverse_mode_only
def rms_norm(x: Tensor, gain: Tensor, eps: float = 1e-6) -> Tensor:
    """`x / sqrt(mean(x²) + eps) * gain` over the last axis, computed in fp32."""
    return torch.ops.warploom.norm(x, gain, None, eps)[0]


@reverse_mode_only
def layer_norm(x: Tensor, gain: Tensor, bias: Tensor, eps: float = 1e-5) -> Tensor:
    """`(x - mean(x)) / sqrt(var(x) + eps) * gain + bias` over the last axis, computed in fp32."""
    if bias is None:
        raise TypeError("layer_norm: `bias` must be a tensor, not None")
    return torch.ops.warploom.norm(x, gain, bias, eps)[0]


@reverse_mode_only
def sum(x: Tensor) -> Tensor:
    """The sum of all elements, added in fp32 and in a fixed order."""
    return torch.ops.warploom.sum(x)


class Tiling(NamedTuple):
    rows: int
    block: int
    parts: int
    warps: int
    clustered: bool


class Budget(NamedTuple):
    """In elements of a row: what a thread should hold, and what a block should and can. Then its most warps."""

    thread: int
    block: int
    largest_block: int
    warps: int


USUAL = Budget(32, 8192, 16384, 16)
# It also holds the gain and two sums for each column, and more than 8 warps would halve a thread's registers.
NORM_BACKWARD = Budget(16, 8192, 8192, 8)


@functools.lru_cache(maxsize=1024)
def choose_tiling(width: int, budget: Budget, has_clusters: bool) -> Tiling:
    if width <= 512:
        block = next_power_of_2(width)
        return Tiling(min(128 * budget.thread // 2 // block, 128), block, 1, 4, False)
    clustered = has_clusters and budget.block < width <= MAX_CLUSTER * budget.largest_block
    if clustered:
        parts = min(cdiv(width, budget.block), MAX_CLUSTER)
    else:
        parts = 1 if width <= budget.largest_block else cdiv(width, budget.block)
    share = cdiv(width, parts)
    warps = min(next_power_of_2(cdiv(share, 32 * budget.thread)), budget.warps)
    # Each thread holds whole vectors of eight. Their number need not be a power of two, so little is padding.
    sweep = warps * 32 * 8
    return Tiling(1, cdiv(share, sweep) * sweep, parts, warps, clustered)


def tiling_for(x: Tensor, budget: Budget) -> Tiling:
    card = card_of(x.device)
    return choose_tiling(x.shape[-1], budget, card.hopper or card.blackwell)


def launch(kernel: Any, merge: Any, x: Tensor, tiling: Tiling, *arguments: Any, teams: int | None = None) -> None:
    """Runs a row kernel over the shape of `x`. A team is the programs that share a row: by default one for each."""
    width = x.shape[-1]
    height = x.numel() // width
    rows, block, parts, warps, clustered = tiling
    grid = ((teams or cdiv(height, rows)) * parts,)
    options = {"num_warps": warps, "cluster": parts if clustered else 1}
    if teams and 2 * block > NORM_BACKWARD.block:
        # Such a block has a multiprocessor to itself, but ptxas would spill to make room for a second.
        options["maxnreg"] = 255

    def run(scratch: Tensor | None, sharing: str) -> None:
        kernel[grid](*arguments, scratch, height, width, parts, rows, block, sharing, **options)

    if clustered or parts == 1:
        run(None, "cluster" if clustered else "alone")
    else:
        scratch = x.new_empty((height, parts, 2), dtype=torch.float32)
        run(scratch, "publish")
        kernels.merge_parts[(height,)](scratch, width, parts, block, merge, num_warps=1)
        run(scratch, "collect")


def as_rows(x: Tensor) -> tuple[Tensor, int]:
    """Contiguous rows and the distance between them. It copies only what one stride cannot describe."""
    rows = x.reshape(-1, x.shape[-1])
    rows = rows if rows.stride(1) == 1 else rows.contiguous()
    return rows, rows.stride(0)


def check_dtype(operator: str, name: str, tensor: Tensor) -> None:
    if tensor.dtype not in DTYPES:
        raise TypeError(f"{operator}: `{name}` is {tensor.dtype}; it must be float16, bfloat16 or float32")


def check_rows(operator: str, x: Tensor, **vectors: Tensor | None) -> None:
    check_dtype(operator, "x", x)
    if x.dim() == 0:
        raise ValueError(f"{operator}: `x` needs at least one axis")
    if x.shape[-1] > MAX_WIDTH:
        raise ValueError(f"{operator}: the rows of `x` have {x.shape[-1]} elements; the limit is {MAX_WIDTH}")
    for name, vector in vectors.items():
        if vector is None:
            continue
        check_dtype(operator, name, vector)
        if vector.shape != x.shape[-1:]:
            raise ValueError(f"{operator}: `{name}` has shape {list(vector.shape)}; it must be [{x.shape[-1]}]")
        if vector.device != x.device:
            raise ValueError(f"{operator}: `{name}` is on {vector.device} and `x` is on {x.device}")


def softmax_output(x: Tensor) -> Tensor:
    check_rows("softmax", x)
    return x.new_empty(x.shape)


def softmax_forward(x: Tensor) -> Tensor:
    y = softmax_output(x)
    if x.numel():
        launch(kernels.softmax, kernels.merge_powers, x, tiling_for(x, USUAL), *as_rows(x), y)
    return y


def softmax_backward(y: Tensor, dy: Tensor) -> Tensor:
    dx = y.new_empty(y.shape)
    if y.numel():
        tiling = tiling_for(y, USUAL)
        launch(kernels.softmax_backward, kernels.merge_sums, y, tiling, *as_rows(y), *as_rows(dy), dx)
    return dx


define(
    "softmax",
    softmax_forward,
    softmax_output,
    backward=lambda ctx, dy: torch.ops.warploom.softmax_backward(*ctx.saved_tensors, dy),
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(output),
)
define("softmax_backward", softmax_backward, lambda y, dy: y.new_empty(y.shape))


def norm_outputs(x: Tensor, gain: Tensor, bias: Tensor | None, eps: float) -> tuple[Tensor, Tensor]:
    check_rows("rms_norm" if bias is None else "layer_norm", x, gain=gain, bias=bias)
    return x.new_empty(x.shape), x.new_empty((2, *x.shape[:-1]), dtype=torch.float32)


def norm_forward(x: Tensor, gain: Tensor, bias: Tensor | None, eps: float) -> tuple[Tensor, Tensor]:
    y, moments = norm_outputs(x, gain, bias, eps)
    if not x.numel():
        return y, moments.zero_()
    vectors = gain.contiguous(), None if bias is None else bias.contiguous()
    launch(kernels.norm, kernels.merge_moments, x, tiling_for(x, USUAL), *as_rows(x), *vectors, y, moments, eps)
    return y, moments


def norm_gradients(x: Tensor, gain: Tensor, moments: Tensor, dy: Tensor, centered: bool) -> tuple[Tensor, Tensor]:
    """Room for the gradient of `x`, and for those of the gain and of any bias, stacked."""
    return x.new_empty(x.shape), x.new_empty((2 if centered else 1, x.shape[-1]), dtype=torch.float32)


def norm_backward(x: Tensor, gain: Tensor, moments: Tensor, dy: Tensor, centered: bool) -> tuple[Tensor, Tensor]:
    dx, dvectors = norm_gradients(x, gain, moments, dy, centered)
    if not x.numel():
        return dx, dvectors.zero_()
    width, tiling = x.shape[-1], tiling_for(x, NORM_BACKWARD)
    # Only as many programs as run at once, since each team leaves sums to be added.
    resident = card_of(x.device).multiprocessors * min(NORM_BACKWARD.block // (tiling.rows * tiling.block), 8)
    teams = max(min(resident // tiling.parts, cdiv(x.numel() // width, tiling.rows)), 1)
    sums = x.new_empty((len(dvectors), teams, width), dtype=torch.float32)
    arguments = *as_rows(x), *as_rows(dy), gain.contiguous(), moments, dx, sums[0], sums[1] if centered else None
    launch(kernels.norm_backward, kernels.merge_sums, x, tiling, *arguments, teams=teams)
    rows, block = (128, 32) if teams > 32 else (4, 1024)
    for partial, total in zip(sums, dvectors):
        kernels.sum_columns[(cdiv(width, block),)](partial, total, teams, width, rows, block)
    return dx, dvectors


def save_norm(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    x, gain, bias, _ = inputs
    ctx.centered = bias is not None
    ctx.mark_non_differentiable(output[1])
    ctx.save_for_backward(x, gain, output[1])


def differentiate_norm(ctx: Any, dy: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    dx, dvectors = torch.ops.warploom.norm_backward(*ctx.saved_tensors, dy, ctx.centered)
    return dx, dvectors[0], dvectors[1] if ctx.centered else None, None


define("norm", norm_forward, norm_outputs, backward=differentiate_norm, setup_context=save_norm)
define("norm_backward", norm_backward, norm_gradients)


def sum_output(x: Tensor) -> Tensor:
    check_dtype("sum", "x", x)
    return x.new_empty(())


def sum_forward(x: Tensor) -> Tensor:
    total, block = sum_output(x), 16384
    if not x.numel():
        return total.zero_()
    # Any order of the axes gives the sum, and in the order of their strides a transposed tensor needs no copy.
    terms = x.permute(sorted(range(x.dim()), key=x.stride, reverse=True)).contiguous()
    while terms is not total:
        blocks = cdiv(terms.numel(), block)
        sums = total if blocks == 1 else x.new_empty(blocks, dtype=torch.float32)
        kernels.sum_blocks[(blocks,)](terms, sums, terms.numel(), block, num_warps=8)
        terms = sums
    return total


def save_shape(ctx: Any, inputs: tuple[Tensor], output: Tensor) -> None:
    ctx.shape = inputs[0].shape


define("sum", sum_forward, sum_output, backward=lambda ctx, dtotal: dtotal.expand(ctx.shape), setup_context=save_shape)
