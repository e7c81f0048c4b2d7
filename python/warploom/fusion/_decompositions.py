"""What AOTAutograd takes apart: only operators whose parts fuse, since a whole operator is a better fallback."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._decomp import get_decompositions

aten = torch.ops.aten

BY_PYTORCH = """
    native_layer_norm native_layer_norm_backward native_group_norm native_group_norm_backward _fused_rms_norm
    _fused_rms_norm_backward native_batch_norm native_batch_norm_backward _native_batch_norm_legit
    _native_batch_norm_legit_no_training _native_batch_norm_legit_functional
    _softmax _safe_softmax _log_softmax _softmax_backward_data _log_softmax_backward_data
    nll_loss_forward mse_loss mse_loss_backward smooth_l1_loss huber_loss binary_cross_entropy_with_logits
    gelu_backward silu_backward sigmoid_backward tanh_backward threshold threshold_backward native_dropout_backward
    elu elu_backward leaky_relu leaky_relu_backward hardtanh hardtanh_backward hardsigmoid hardsigmoid_backward
    hardswish hardswish_backward softplus softplus_backward mish mish_backward glu
    addcmul addcdiv lerp nan_to_num tril triu stack slice_backward select_backward detach
""".split()


@functools.cache
def decompositions() -> dict[Any, Any]:
    table = get_decompositions([getattr(aten, name) for name in BY_PYTORCH if hasattr(aten, name)])
    return {
        **table,
        aten.var_mean.correction: var_mean,
        aten.var.correction: var,
        aten.nll_loss_backward.default: nll_loss_backward,
    }


def var_mean(
    x: Tensor, dim: Sequence[int] | None = None, *, correction: float | None = None, keepdim: bool = False
) -> Any:
    """Squares are summed about the mean, so that a large one cancels nothing."""
    if not x.is_floating_point() or x.ndim == 0:
        return NotImplemented
    axes, wide = list(dim or range(x.ndim)), x.to(torch.promote_types(x.dtype, torch.float32))
    mean = wide.mean(axes, keepdim=True)
    centered = wide - mean
    correction = 1 if correction is None else int(correction) if correction == int(correction) else correction
    count = torch.sym_max(math.prod(x.shape[axis] for axis in axes) - correction, 0)
    variance = (centered * centered).sum(axes, keepdim=keepdim) / count
    return variance.to(x.dtype), (mean if keepdim else mean.squeeze(axes)).to(x.dtype)


def var(*args: Any, **kwargs: Any) -> Any:
    both = var_mean(*args, **kwargs)
    return both if both is NotImplemented else both[0]


def nll_loss_backward(
    slope: Tensor, x: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignored: int, total: Tensor
) -> Any:
    """PyTorch's own scatters into zeros. A comparison fuses with the gradient of the softmax."""
    if x.ndim != 2:
        return NotImplemented
    counts = target != ignored
    slope = -(slope / total if reduction == 1 else slope)
    if weight is not None:
        slope = slope * weight[torch.where(counts, target, 0).long()]
    chosen = torch.arange(x.shape[1], device=x.device) == target[:, None]
    return torch.where(chosen, torch.where(counts, slope, 0)[:, None], 0)
