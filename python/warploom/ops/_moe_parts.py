"""The parts of a mixture of experts as PyTorch operators, with their gradients."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from warploom._host import cdiv
from warploom.ops import _moe_checks as check
from warploom.ops import _moe_launch as launch
from warploom.ops._library import define, reverse_mode_only
from warploom.ops._matmul_kernels import SCALE_BLOCK
from warploom.ops._moe_checks import FLOATS, FP8, HALVES, INDICES

operators = torch.ops.warploom


class Dispatched(NamedTuple):
    """What `dispatch` returns."""

    rows: Tensor
    ends: Tensor
    place: Tensor
    scale: Tensor | None


@reverse_mode_only
def route(logits: Tensor, k: int, normalize: bool = True) -> tuple[Tensor, Tensor]:
    """`weight` and `expert`, each [tokens, k]: the k largest of the softmax of `logits` [tokens, experts], and where.

    The weights are fp32, and sum to 1 if `normalize`. The largest comes first, and of equals the lowest id.
    """
    check.tensor("logits", logits, "tokens, experts", FLOATS, logits)
    check.count("logits.shape[1]", logits.shape[1], check.MAX_EXPERTS)
    check.count("k", k, logits.shape[1])
    weight, expert = operators.route(logits, k, normalize)
    return weight, expert


@reverse_mode_only
def dispatch(x: Tensor, expert: Tensor, experts: int, *, fp8: bool = False) -> Dispatched:
    """Copies each token of `x` [tokens, hidden] to a row for each of its experts, `expert` [tokens, k].

    An id outside 0 to `experts - 1` is skipped.

    Returns:
        rows: [tokens * k, hidden], by expert and then by token. Those after the last expert's are zero.
        ends: [experts], the row at which each expert's end.
        place: [tokens, k], the row of each choice, or -1 if it was skipped.
        scale: with `fp8`, what each 128 columns of a row of fp8 are to be multiplied by. Else None.
    """
    check.tensor("x", x, "tokens, hidden", FLOATS, x)
    check.assignments(expert, x)
    check.count("experts", experts, check.MAX_EXPERTS)
    if fp8 and x.requires_grad and torch.is_grad_enabled():
        raise NotImplementedError(
            "rows of fp8 cannot carry a gradient: dispatch without `fp8`, and `grouped_matmul` will quantize them"
        )
    rows, ends, place, scale = operators.dispatch(x, expert, experts, fp8)
    return Dispatched(rows, ends, place, scale if fp8 else None)


@reverse_mode_only
def grouped_matmul(
    rows: Tensor,
    w: Tensor,
    ends: Tensor,
    activation: str | None = None,
    *,
    scale_rows: Tensor | None = None,
    scale_w: Tensor | None = None,
) -> Tensor:
    """`rows[ends[e - 1] : ends[e]] @ w[e].T` for every e. Rows after the last end give zeros.

    Args:
        rows: [count, K], of bf16, fp16 or fp8. Others are quantized here if `w` is fp8.
        w: [experts, N, K].
        ends: [experts]. Each counts as at least the one before, and at most `count`.
        activation: with "swiglu" the result is `silu(gate) * up`, of its two halves.
        scale_rows, scale_w: for fp8, [count, K / 128] and [experts, N / 128, K / 128] in fp32, rounded up.
    """
    check.tensor("rows", rows, "count, K", (*HALVES, FP8), rows)
    check.tensor("w", w, "experts, N, K", (FP8,) if rows.dtype == FP8 else (rows.dtype, FP8), rows)
    check.tensor("rows", rows, "count, K", (rows.dtype,), rows, None, w.shape[2])
    check.tensor("ends", ends, "experts", INDICES, rows, w.shape[0])
    if activation not in (None, "swiglu"):
        raise ValueError(f'`activation` is {activation!r}, and must be None or "swiglu"')
    check.matrices("w", w, "scale_w", scale_w, activation is not None)
    if (scale_rows is not None) != (rows.dtype == FP8):
        raise ValueError(f"`rows` is {rows.dtype}, and `scale_rows` goes with fp8 and nothing else")
    if scale_rows is not None:
        blocks = cdiv(rows.shape[1], SCALE_BLOCK)
        check.tensor("scale_rows", scale_rows, "count, blocks", (torch.float32,), rows, rows.shape[0], blocks)
    if ends.dtype != torch.int32:
        ends = ends.clamp(0, rows.shape[0]).int()
    return operators.grouped_matmul(rows, w, ends, activation is not None, scale_rows, scale_w)


@reverse_mode_only
def combine(rows: Tensor, weight: Tensor, place: Tensor) -> Tensor:
    """For each token, the sum of `weight[token, i] * rows[place[token, i]]`, in fp32 and in the order of i.

    A place outside `rows` is skipped. For the gradient, no two places may be the same row.
    """
    check.tensor("rows", rows, "count, hidden", FLOATS, rows)
    check.tensor("place", place, "tokens, k", INDICES, rows)
    check.tensor("weight", weight, "tokens, k", FLOATS, rows, *place.shape)
    return operators.combine(rows, weight, place)


def _route_results(logits: Tensor, k: int, normalize: bool) -> tuple[Tensor, Tensor]:
    shape = (logits.shape[0], k)
    return logits.new_empty(shape, dtype=torch.float32), logits.new_empty(shape, dtype=torch.int64)


def _route_save(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
    logits, _, ctx.normalize = inputs
    ctx.save_for_backward(logits, *output)


def _route_backward(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    logits, weight, expert = ctx.saved_tensors
    own = grad * weight
    total = own.sum(1, keepdim=True)
    if ctx.normalize:
        result = torch.zeros_like(logits, dtype=own.dtype).scatter(1, expert, own - weight * total)
    else:
        result = (logits.softmax(1, dtype=own.dtype) * -total).scatter_add(1, expert, own)
    return result.to(logits.dtype), None, None


def _dispatch(x: Tensor, expert: Tensor, experts: int, fp8: bool) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    ends, source, place = launch.sort(expert, experts)
    rows, scale = launch.pack(x, source, fp8)
    return rows, ends, place, scale


def _dispatch_results(x: Tensor, expert: Tensor, experts: int, fp8: bool) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    rows, scale = launch.packed_like(x, expert.numel(), fp8)
    return rows, x.new_empty(experts, dtype=torch.int32), x.new_empty(expert.shape, dtype=torch.int32), scale


def _dispatch_save(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
    ctx.save_for_backward(output[2])


def _dispatch_backward(ctx: Any, grad: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
    return operators.combine(grad, None, *ctx.saved_tensors), None, None, None


def _grouped(
    rows: Tensor, w: Tensor, ends: Tensor, gated: bool, scale_rows: Tensor | None, scale_w: Tensor | None
) -> Tensor:
    if scale_w is None:
        return launch.grouped(rows, w, ends, gated)
    narrow, scale_rows = launch.pack(rows, None, True) if scale_rows is None else (rows, scale_rows)
    return launch.grouped(narrow, w, ends, gated, (scale_rows, scale_w), _result_dtype(rows))


def _result_dtype(rows: Tensor) -> torch.dtype:
    return torch.bfloat16 if rows.dtype == FP8 else rows.dtype


def _grouped_result(rows: Tensor, w: Tensor, ends: Tensor, gated: bool, *_: Tensor | None) -> Tensor:
    return rows.new_empty((rows.shape[0], w.shape[1] // 2 if gated else w.shape[1]), dtype=_result_dtype(rows))


def _grouped_save(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
    rows, w, ends, ctx.gated, _, scale_w = inputs
    ctx.save_for_backward(rows, w, ends, scale_w)


def _grouped_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    rows, w, ends, scale_w = ctx.saved_tensors
    needs_rows, needs_w, *others = ctx.needs_input_grad
    if any(others) or (needs_rows and rows.dtype == FP8) or (needs_w and w.dtype == FP8):
        raise NotImplementedError("`grouped_matmul` has no gradient for an operand of fp8 or its scales")
    if scale_w is not None:
        scale = scale_w.repeat_interleave(SCALE_BLOCK, 1)[:, : w.shape[1]].repeat_interleave(SCALE_BLOCK, 2)
        w = (w.float() * scale[:, :, : w.shape[2]]).to(rows.dtype)
    if ctx.gated:
        grad = operators.swiglu_gradient(grad, rows, w, ends)
    return (
        operators.grouped_matmul(grad, w.mT, ends, False, None, None) if needs_rows else None,
        operators.grouped_gradient(grad, rows, ends) if needs_w else None,
        *(None for _ in others),
    )


def _combine_result(rows: Tensor, weight: Tensor | None, place: Tensor) -> Tensor:
    return rows.new_empty((place.shape[0], rows.shape[1]))


def _combine_save(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
    ctx.save_for_backward(*inputs)


def _combine_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    rows, weight, place = ctx.saved_tensors
    shares = rows.new_ones(place.shape) if weight is None else weight
    of_rows, of_weight = operators.combine_gradient(grad, rows, shares, place)
    return of_rows, None if weight is None else of_weight, None


define("route", launch.route, _route_results, _route_backward, _route_save)
define("dispatch", _dispatch, _dispatch_results, _dispatch_backward, _dispatch_save)
define("grouped_matmul", _grouped, _grouped_result, _grouped_backward, _grouped_save)
define("combine", launch.combine, _combine_result, _combine_backward, _combine_save)
define("swiglu_gradient", launch.swiglu_gradient, lambda dy, x, w, ends: dy.new_empty((dy.shape[0], w.shape[1])))
define("grouped_gradient", launch.grouped_gradient, lambda dy, x, e: x.new_empty((*e.shape, dy.shape[1], x.shape[1])))
define("combine_gradient", launch.combine_gradient, lambda _, y, w, p: (y.new_empty(y.shape), w.new_empty(w.shape)))
