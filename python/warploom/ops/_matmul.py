"""`matmul` as PyTorch sees it: its arguments, its operator and its gradients."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from warploom._host import cdiv
from warploom.ops._library import reverse_mode_only
from warploom.ops._matmul_kernels import SCALE_BLOCK
from warploom.ops._matmul_launch import ACTIVATIONS, multiply, result_shape
from warploom.runtime.jit import JITFunction

WIDE = (torch.float16, torch.bfloat16, torch.float32)
FP8 = (torch.float8_e4m3fn, torch.float8_e5m2)
# Positions are 32-bit, and the last cluster of tiles reaches past the end.
MAX_EXTENT = 2**31 - 2**12


@reverse_mode_only
def matmul(
    a: torch.Tensor,
    b: torch.Tensor,
    bias: torch.Tensor | None = None,
    activation: str | None = None,
    *,
    scale_a: torch.Tensor | None = None,
    scale_b: torch.Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    fast_accum: bool = False,
    epilogue: JITFunction[Any] | None = None,
    epilogue_args: Sequence[Any] = (),
) -> torch.Tensor:
    """`epilogue(activation(a @ b + bias), *epilogue_args)`, summed in fp32 and rounded once.

    Args:
        a, b: shaped as for `torch.matmul`, with any strides. Both are fp16, bf16, fp32 (multiplied as tf32) or fp8.
        bias: broadcasts to the result.
        activation: "relu", "gelu", "gelu_tanh" or "silu".
        scale_a, scale_b: what fp8 operands are multiplied by, in fp32. Each is one number, or they are [M, 1] and
            [1, N], or for blocks [M, K / 128] and [K / 128, N / 128], rounded up.
        out_dtype: by default that of the operands, or bf16 for fp8.
        fast_accum: leaves the whole sum of fp8 products to Hopper's tensor cores, which keep fewer bits than fp32.
        epilogue: an element-wise `@jit` function of an fp32 tile. It has no gradient.
        epilogue_args: its further arguments. A tensor broadcasts to the result and arrives as the matching tile.
    """
    _check_operands(a, b)
    if activation is not None and activation not in ACTIVATIONS:
        raise ValueError(f"`activation` is {activation!r}, and must be None or one of {', '.join(ACTIVATIONS)}")
    if out_dtype is None:
        out_dtype = torch.bfloat16 if a.dtype in FP8 else a.dtype
    elif out_dtype not in WIDE + FP8:
        raise TypeError(f"`out_dtype` is {out_dtype}, and must be fp16, bf16, fp32 or fp8")

    # A vector is a matrix of one row or column, which the result then lacks.
    lost = [axis for axis, x in ((-1, b), (-2, a)) if x.ndim == 1]
    a, b = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
    full = result_shape(a, b)
    shape = tuple(extent for axis, extent in enumerate(full, -len(full)) if axis not in lost)

    def like_result(name: str, x: torch.Tensor) -> torch.Tensor:
        _check_tensor(name, x, a)
        if not _broadcasts(x.shape, shape):
            raise ValueError(f"`{name}` has shape {list(x.shape)}, which does not broadcast to {list(shape)}")
        for axis in lost:
            x = x.unsqueeze(axis) if x.ndim >= -axis - 1 else x
        return x

    if bias is not None:
        bias = like_result("bias", bias)
        if bias.dtype not in WIDE:
            raise TypeError(f"`bias` is {bias.dtype}, and must be fp16, bf16 or fp32")
    scale_a, scale_b = _checked_scales(scale_a, scale_b, a, full)
    if epilogue is None and epilogue_args:
        raise ValueError("`epilogue_args` needs an `epilogue`")
    if epilogue is not None and not isinstance(epilogue, JITFunction):
        raise TypeError(f"`epilogue` must be a @jit function, not {type(epilogue).__name__}")
    extras = []
    for i, x in enumerate(epilogue_args):
        if not isinstance(x, torch.Tensor | int | float):
            raise TypeError(f"`epilogue_args[{i}]` must be a tensor or a number, not {type(x).__name__}")
        extras.append(like_result(f"epilogue_args[{i}]", x) if isinstance(x, torch.Tensor) else x)

    # Batches that share `b` are one tall matrix, which fills the tiles better and sums b's gradient in one product.
    others = [x for x in (bias, scale_a, scale_b, *extras) if isinstance(x, torch.Tensor)]
    by_column = all(extent == 1 for x in others for extent in x.shape[:-1])
    if a.ndim > 2 and b.ndim == 2 and by_column and all(x.ndim <= 2 for x in others):
        a = a.flatten(0, -2)

    if epilogue is None:
        result = torch.ops.warploom.matmul.default(a, b, bias, activation, scale_a, scale_b, out_dtype, fast_accum)
    elif torch.is_grad_enabled() and any(x.requires_grad for x in (a, b, *others)):
        raise NotImplementedError("`epilogue` has no gradient: use torch.no_grad(), or your own autograd.Function")
    else:
        run = torch.compiler.disable(multiply) if torch.compiler.is_compiling() else multiply
        result = run(a, b, bias, activation, scale_a, scale_b, out_dtype, fast_accum, epilogue, extras)
    return result if result.shape == shape else result.view(shape)


def _check_tensor(name: str, x: object, a: torch.Tensor) -> None:
    if not isinstance(x, torch.Tensor):
        raise TypeError(f"`{name}` must be a tensor, not {type(x).__name__}")
    if x.layout != torch.strided:
        raise TypeError(f"`{name}` is {x.layout}, and must be dense")
    if x.device != a.device:
        raise ValueError(f"`{name}` is on {x.device}, and `a` on {a.device}")


def _check_operands(a: torch.Tensor, b: torch.Tensor) -> None:
    for name, x in (("a", a), ("b", b)):
        _check_tensor(name, x, a)
        if x.dtype not in WIDE + FP8:
            raise TypeError(f"`{name}` is {x.dtype}, and must be fp16, bf16, fp32 or fp8")
        if x.ndim == 0:
            raise ValueError(f"`{name}` needs at least one axis")
        if any(extent > MAX_EXTENT for extent in x.shape):
            raise ValueError(f"`{name}` has shape {list(x.shape)}, and no axis may be longer than {MAX_EXTENT}")
    if a.dtype != b.dtype and not (a.dtype in FP8 and b.dtype in FP8):
        raise TypeError(f"`a` is {a.dtype} and `b` is {b.dtype}; only the two fp8 types mix")
    batches = zip(a.shape[:-2][::-1], b.shape[:-2][::-1])
    if a.shape[-1] != b.shape[-min(b.ndim, 2)] or any(x != y and x != 1 and y != 1 for x, y in batches):
        raise ValueError(f"cannot multiply `a` of shape {list(a.shape)} by `b` of shape {list(b.shape)}")


def _checked_scales(
    scale_a: torch.Tensor | None, scale_b: torch.Tensor | None, a: torch.Tensor, result: Sequence[int]
) -> tuple[torch.Tensor | None, torch.Tensor | None]:
    """Both scales with two axes or more, or neither."""
    if scale_a is None and scale_b is None:
        return None, None
    if a.dtype not in FP8:
        raise TypeError(f"`scale_a` and `scale_b` are for fp8 operands, and `a` is {a.dtype}")
    if scale_a is None or scale_b is None:
        raise ValueError("give both `scale_a` and `scale_b`, or neither")
    for name, scale in (("scale_a", scale_a), ("scale_b", scale_b)):
        _check_tensor(name, scale, a)
        if scale.dtype != torch.float32:
            raise TypeError(f"`{name}` is {scale.dtype}, and must be fp32")
    x = scale_a.reshape(-1, 1) if scale_a.ndim < 2 else scale_a
    y = scale_b.reshape(1, -1) if scale_b.ndim < 2 else scale_b
    (*leading, m, n), steps = result, cdiv(a.shape[-1], SCALE_BLOCK)
    by_rows = _broadcasts(x.shape, (*leading, m, 1)) and _broadcasts(y.shape, (*leading, 1, n))
    blocks = (steps, cdiv(n, SCALE_BLOCK))
    by_blocks = _broadcasts(x.shape, (*leading, m, steps)) and _broadcasts(y.shape, (*leading, *blocks))
    if not (by_rows or by_blocks):
        raise ValueError(
            f"`scale_a` and `scale_b` have shapes {list(scale_a.shape)} and {list(scale_b.shape)}, and must broadcast "
            f"to {[m, 1]} and {[1, n]}, or for blocks to {[m, steps]} and {list(blocks)}"
        )
    return x, y


def _broadcasts(shape: Sequence[int], to: Sequence[int]) -> bool:
    return len(shape) <= len(to) and all(x == y or x == 1 for x, y in zip(shape[::-1], to[::-1]))


def _shape_only(a: torch.Tensor, b: torch.Tensor, *options: Any) -> torch.Tensor:
    *_, out_dtype, _ = options
    return a.new_empty(result_shape(a, b), dtype=out_dtype)


def _save(ctx: Any, inputs: Sequence[Any], output: torch.Tensor) -> None:
    a, b, bias, ctx.activation, *_ = inputs
    ctx.save_for_backward(a, b, bias, output if ctx.activation == "relu" else None)


def _backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
    a, b, bias, output = ctx.saved_tensors
    if a.dtype in FP8 or grad.dtype in FP8:
        raise NotImplementedError("`matmul` has no gradient for fp8, whose scaling is the caller's to choose")
    if ctx.activation == "relu":
        grad = torch.ops.aten.threshold_backward(grad, output, 0)
    elif ctx.activation is not None:
        # The forward pass never stored the activation's input, so it is computed again.
        x = matmul(a, b, bias, out_dtype=grad.dtype)
        if ctx.activation != "silu":
            grad = torch.ops.aten.gelu_backward(grad, x, approximate="none" if ctx.activation == "gelu" else "tanh")
        elif torch.is_grad_enabled():
            # `silu_backward` has no derivative of its own.
            grad = grad * x.sigmoid() * (1 + x * (-x).sigmoid())
        else:
            grad = torch.ops.aten.silu_backward(grad, x)
    needs_a, needs_b, needs_bias, *others = ctx.needs_input_grad
    narrow = grad.to(a.dtype)
    return (
        matmul(narrow, b.mT).sum_to_size(a.shape) if needs_a else None,
        _gradient_of_b(a, b, narrow) if needs_b else None,
        grad.to(torch.promote_types(grad.dtype, bias.dtype)).sum_to_size(bias.shape) if needs_bias else None,
        *(None for _ in others),
    )


def _gradient_of_b(a: torch.Tensor, b: torch.Tensor, grad: torch.Tensor) -> torch.Tensor:
    if b.ndim == 2:
        a, grad = a.flatten(0, -2), grad.flatten(0, -2)
    # For `weight.T` it is made in the weight's own order, which saves autograd a transposing copy.
    return (matmul(grad.mT, a).mT if b.stride(-2) == 1 else matmul(a.mT, grad)).sum_to_size(b.shape)


# `custom_op` would do the same, but its first call imports all of PyTorch's compiler, which takes seconds.
torch.library.define(
    "warploom::matmul",
    "(Tensor a, Tensor b, Tensor? bias, str? activation, Tensor? scale_a, Tensor? scale_b, ScalarType out_dtype, "
    "bool fast_accum) -> Tensor",
    tags=[torch.Tag.pt2_compliant_tag],
)
torch.library.impl("warploom::matmul", "default", multiply)
torch.library.register_fake("warploom::matmul", _shape_only)
torch.library.register_autograd("warploom::matmul", _backward, setup_context=_save)
