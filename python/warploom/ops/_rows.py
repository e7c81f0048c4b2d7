"""Softmax, the norms and `sum` as PyTorch operators: their checks, tilings and gradients."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import torch
from torch import Tensor

from warploom import _native
from warploom._host import cdiv, next_power_of_2
from warploom.ops import _norm_kernels as norm_kernels
from warploom.ops import _row_kernels as kernels
from warploom.ops._library import define, reverse_mode_only
from warploom.ops._matmul_config import Card, card_of

DTYPES = (torch.float16, torch.bfloat16, torch.float32)
# Columns are counted in 32 bits, with room for the last tile's overhang.
MAX_WIDTH = 2**30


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
    band: int


class Budget(NamedTuple):
    """Explained in `crates/warploom/src/ops/tiling/rows.rs`."""

    thread: int
    block: int
    largest_block: int
    cluster: int
    clustered_thread: int


def even_budget(thread: int, block: int, largest_block: int, cluster: int = 16) -> Budget:
    return Budget(thread, block, largest_block, cluster, thread)


@functools.cache
def forward_budget(element_bytes: int) -> Budget:
    return Budget(**_native.forward_row_budget(element_bytes))


@functools.lru_cache(maxsize=1024)
def choose_tiling(width: int, budget: Budget, card: Card) -> Tiling:
    return Tiling(**_native.choose_row_tiling(width, budget, card))


def tiling_for(x: Tensor, budget: Budget) -> Tiling:
    return choose_tiling(x.shape[-1], budget, card_of(x.device))


def backward_tiling(x: Tensor, centered: bool) -> tuple[Tiling, int]:
    """And a thread's registers, which also hold the gain, two sums for each column, and perhaps the next tile."""
    if x.element_size() == 4:
        return tiling_for(x, even_budget(16, 4096, 4096)), 255
    # Clusters of 16 leave more multiprocessors idle, so eight blocks that are nearly full are faster.
    tiling = tiling_for(x, even_budget(32, 4096, 8192, 8 if 8 * 6144 < x.shape[-1] <= 8 * 8192 else 16))
    if tiling.rows > 1:
        return tiling_for(x, even_budget(16, 4096, 8192)), 128 if card_of(x.device).hopper else 255
    if tiling.block > (3072 if tiling.clustered else 4096 if tiling.band == 1 or centered else 0):
        return tiling, 255
    # Two sums for each column and the next tile would spill from 128, and on Blackwell from 168 too.
    if tiling.clustered and centered:
        return (tiling_for(x, even_budget(24, 4096, 8192)), 168) if card_of(x.device).hopper else (tiling, 255)
    # Twice the warps with half the registers fill a multiprocessor more evenly.
    return tiling_for(x, even_budget(16, 4096, 8192)), 128


def count_tiles(x: Tensor, tiling: Tiling) -> int:
    height = x.numel() // x.shape[-1]
    return cdiv(height, tiling.rows)


def launch(
    kernel: Any, merge: Any, x: Tensor, tiling: Tiling, *arguments: Any, teams: int = 0, registers: int | None = None
) -> None:
    """Runs a row kernel over the shape of `x`. A team is the programs that share a row: by default one for each."""
    launcher = kernel[((teams or count_tiles(x, tiling)) * tiling.parts,)]
    if tiling.clustered or tiling.parts == 1:
        launcher(*arguments, **plan(x, tiling, registers))
    else:
        height = x.numel() // x.shape[-1]
        scratch = x.new_empty((height, tiling.parts, 2), dtype=torch.float32)
        rest = plan(x, tiling, registers) | {"scratch": scratch}
        launcher(*arguments, **rest | {"SHARING": "publish"})
        kernels.merge_parts[(height,)](
            scratch, x.shape[-1], tiling.parts, tiling.block, tiling.band, merge, num_warps=1
        )
        launcher(*arguments, **rest | {"SHARING": "collect"})


def plan(x: Tensor, tiling: Tiling, registers: int | None) -> dict[str, Any]:
    """The last arguments and the options of a launch that reads rows once."""
    rows, block, parts, warps, clustered, band = tiling
    sizes = {"height": x.numel() // x.shape[-1], "width": x.shape[-1]}
    sharing = "cluster" if clustered else "alone"
    constants = {"PARTS": parts, "ROWS": rows, "BLOCK": block, "BAND": band, "SHARING": sharing}
    options = {"num_warps": warps, "cluster": parts if clustered else 1, "maxnreg": registers}
    return {"scratch": None, **sizes, **constants, **options}


def as_rows(x: Tensor) -> tuple[Tensor, int]:
    """Contiguous rows and the gap between them. It copies only what one stride cannot describe."""
    rows = x.reshape(-1, x.shape[-1])
    rows = rows if rows.stride(1) == 1 else rows.contiguous()
    return rows, rows.stride(0) - rows.shape[1]


def across_band(gain: Tensor, bias: Tensor | None, band: int) -> list[Any]:
    """The vectors, contiguous, and repeated for each row of a band."""
    vectors = [None if vector is None else vector.contiguous() for vector in (gain, bias)]
    if band == 1:
        return vectors
    copies = [None if vector is None else vector.new_empty(band * len(gain)) for vector in vectors]
    norm_kernels.repeat_vectors[(cdiv(len(gain), 1024), band)](*vectors, *copies, len(gain), 1024)
    return copies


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
        tiling = tiling_for(x, forward_budget(x.element_size()))
        launch(kernels.softmax, kernels.merge_powers, x, tiling, *as_rows(x), y)
    return y


def softmax_backward(y: Tensor, dy: Tensor) -> Tensor:
    dx = y.new_empty(y.shape)
    if y.numel():
        tiling = tiling_for(y, even_budget(32, 8192, 16384))
        # Left to itself, ptxas spills there to make room for one more block.
        registers = 128 if card_of(y.device).blackwell else None
        arguments = *as_rows(y), *as_rows(dy), dx
        launch(kernels.softmax_backward, kernels.merge_sums, y, tiling, *arguments, registers=registers)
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
    widest = max(tensor.element_size() for tensor in (x, gain, x if bias is None else bias))
    tiling = tiling_for(x, forward_budget(widest))
    # Two for each element. Left to itself ptxas takes more, and a quarter fewer blocks then fit.
    registers = 32 * cdiv(tiling.block, 512 * tiling.warps) if widest == 2 and tiling.clustered else None
    arguments = *as_rows(x), *across_band(gain, bias, tiling.band), y, moments, eps, widest == 2 and bias is None
    merge = kernels.merge_sums if bias is None else norm_kernels.merge_moments
    launch(norm_kernels.norm, merge, x, tiling, *arguments, registers=registers)
    return y, moments


def norm_gradients(x: Tensor, gain: Tensor, moments: Tensor, dy: Tensor, centered: bool) -> tuple[Tensor, Tensor]:
    """Room for the gradient of `x`, and for those of the gain and of any bias, stacked."""
    return x.new_empty(x.shape), x.new_empty((2 if centered else 1, x.shape[-1]), dtype=torch.float32)


def norm_backward(x: Tensor, gain: Tensor, moments: Tensor, dy: Tensor, centered: bool) -> tuple[Tensor, Tensor]:
    dx, dvectors = norm_gradients(x, gain, moments, dy, centered)
    if not x.numel():
        return dx, dvectors.zero_()
    width, (tiling, registers) = x.shape[-1], backward_tiling(x, centered)
    inputs = *as_rows(x), *as_rows(dy), across_band(gain, None, tiling.band)[0], moments, dx
    # Hopper's prefetches cover a short trip. Elsewhere the next tile is worth its registers.
    ahead = registers > 128 or tiling.clustered or tiling.band > 1 or not card_of(x.device).hopper

    def outputs(sums: Tensor) -> tuple[Tensor, Tensor | None, bool]:
        return sums[0], sums[1] if centered else None, ahead

    # Only as many teams as run at once, since each leaves sums to be added.
    resident = card_of(x.device).multiprocessors * max(2048 // next_power_of_2(registers) // tiling.warps, 1)
    if tiling.clustered and x.is_cuda:
        rest = plan(x, tiling, registers)
        resident = norm_kernels.norm_backward.warmup(
            *inputs, *outputs(dvectors), grid=(tiling.parts,), **rest
        )._resident_blocks
    teams = min(max(resident // tiling.parts, 1), count_tiles(x, tiling))
    slots = teams + tiling.band - 1
    sums = (x.new_empty if tiling.band == 1 else x.new_zeros)((len(dvectors), slots, width), dtype=torch.float32)
    launch(
        norm_kernels.norm_backward,
        kernels.merge_sums,
        x,
        tiling,
        *inputs,
        *outputs(sums),
        teams=teams,
        registers=registers,
    )
    rows = 4 if slots <= 4 else 32 if slots <= 128 else 512
    block = 4096 // rows
    norm_kernels.sum_columns[(cdiv(width, block), len(dvectors))](sums, dvectors, slots, width, rows, block)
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
