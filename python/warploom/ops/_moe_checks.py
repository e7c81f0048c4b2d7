"""What a mixture of experts and its parts ask of their arguments. None of it reads a tensor's values."""

from __future__ import annotations

import torch
from torch import Tensor

from warploom._host import cdiv
from warploom.ops._matmul_kernels import SCALE_BLOCK

FP8 = torch.float8_e4m3fn
HALVES = (torch.bfloat16, torch.float16)
FLOATS = (*HALVES, torch.float32)
INDICES = (torch.int32, torch.int64)
# A ragged descriptor has this many rows, and a grid this many blocks of columns.
MAX_ROWS, MAX_WIDTH = 2**30, 65535 * SCALE_BLOCK
MAX_EXPERTS = 2**14


def tensor(name: str, x: Tensor, axes: str, dtypes: tuple[torch.dtype, ...], like: Tensor, *shape: int | None) -> None:
    """`axes` names the axes, and `shape` gives those of their extents that are known."""
    if not isinstance(x, Tensor):
        raise TypeError(f"`{name}` must be a tensor, not {type(x).__name__}")
    if x.layout != torch.strided:
        raise TypeError(f"`{name}` is {x.layout}, and must be dense")
    if x.dtype not in dtypes:
        raise TypeError(f"`{name}` is {x.dtype}, and must be {' or '.join(str(dtype) for dtype in dtypes)}")
    if x.device != like.device:
        raise ValueError(f"`{name}` is on {x.device}, and must be on {like.device}")
    names = axes.split(", ")
    if x.ndim != len(names) or any(want is not None and got != want for got, want in zip(x.shape, shape)):
        known = "".join(f", with {axis} = {want}" for axis, want in zip(names, shape) if want is not None)
        raise ValueError(f"`{name}` has shape {list(x.shape)}, and must be [{axes}]{known}")
    if any(extent > MAX_ROWS for extent in x.shape) or (x.ndim > 1 and x.shape[-1] > MAX_WIDTH):
        raise ValueError(f"`{name}` has shape {list(x.shape)}, and may have {MAX_ROWS} rows of {MAX_WIDTH} at most")


def count(name: str, value: int, most: int) -> None:
    if not isinstance(value, int | torch.SymInt) or isinstance(value, bool):
        raise TypeError(f"`{name}` must be an integer, not {type(value).__name__}")
    if not 1 <= value <= most:
        raise ValueError(f"`{name}` is {value}, and must be from 1 to {most}")


def assignments(expert: Tensor, x: Tensor) -> None:
    tensor("expert", expert, "tokens, k", INDICES, x, x.shape[0])
    if expert.numel() > MAX_ROWS:
        raise ValueError(f"`expert` has {expert.numel()} elements, and may have {MAX_ROWS} at most")


def matrices(name: str, w: Tensor, scale_name: str, scale: Tensor | None, gated: bool) -> None:
    """For `w` of three axes."""
    (groups, height, depth), fp8 = w.shape, w.dtype == FP8
    # Rows of the matrices and of the result are whole vectors of 16 bytes, and no block of scales spans gate and up.
    down, across = (2 * SCALE_BLOCK if fp8 else 16) if gated else 8, 16 // w.itemsize
    if height % down or depth % across:
        raise ValueError(
            f"`{name}` has shape {list(w.shape)}, and its last two axes must be multiples of {down} and {across}"
        )
    if scale is None and fp8:
        raise ValueError(f"`{name}` is fp8, and needs `{scale_name}`")
    if scale is not None and not fp8:
        raise TypeError(f"`{scale_name}` is for fp8, and `{name}` is {w.dtype}")
    if scale is not None:
        blocks = groups, cdiv(height, SCALE_BLOCK), cdiv(depth, SCALE_BLOCK)
        tensor(scale_name, scale, "experts, blocks down, blocks across", (torch.float32,), w, *blocks)


def experts(w_in: Tensor, w_out: Tensor, scale_in: Tensor | None, scale_out: Tensor | None) -> None:
    tensor("w_in", w_in, "experts, 2 x inner, hidden", (*HALVES, FP8), w_in)
    groups, height, hidden = w_in.shape
    count("len(w_in)", groups, MAX_EXPERTS)
    matrices("w_in", w_in, "scale_in", scale_in, True)
    tensor("w_out", w_out, "experts, hidden, inner", (*HALVES, FP8), w_in, groups, hidden, height // 2)
    matrices("w_out", w_out, "scale_out", scale_out, False)


def layer(
    x: Tensor,
    w_in: Tensor,
    w_out: Tensor,
    weight: Tensor,
    expert: Tensor,
    scale_in: Tensor | None,
    scale_out: Tensor | None,
) -> None:
    tensor("x", x, "tokens, hidden", HALVES, x)
    tensor("w_in", w_in, "experts, 2 x inner, hidden", (x.dtype, FP8), x, None, None, x.shape[1])
    tensor("w_out", w_out, "experts, hidden, inner", (x.dtype, FP8), x)
    experts(w_in, w_out, scale_in, scale_out)
    assignments(expert, x)
    tensor("weight", weight, "tokens, k", FLOATS, x, *expert.shape)
