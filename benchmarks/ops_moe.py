"""`wl.ops.moe` in bf16, against a sort and `torch._grouped_mm` under Inductor, and against the bandwidth of a copy."""

from __future__ import annotations

import functools

import torch
import torch.nn.functional as F
from torch import Tensor

import warploom as wl
from benchmarks.method import DEVICE, GPU, Cases, Operands, Result, Run, normal, race_operators

# Tokens, hidden, inner, experts and k.
Shape = tuple[int, int, int, int, int]
SHAPES: list[Shape] = [(4096, 2048, 768, 128, 8), (4096, 4096, 14336, 8, 2), (128, 2048, 768, 128, 8)]


def cases() -> Cases:
    return {
        f"ops.moe {', '.join(map(str, shape))}{', skewed' * skewed}": functools.partial(measure, shape, skewed)
        for shape in (SHAPES if GPU else [(16, 128, 128, 4, 2)])
        for skewed in (False, True)
    }


def sorted_and_grouped(x: Tensor, w_in: Tensor, w_out: Tensor, weight: Tensor, expert: Tensor) -> Tensor:
    ids, order = expert.flatten().sort()
    ends = torch.searchsorted(ids, torch.arange(len(w_in), device=x.device), right=True, out_int32=True)
    gate, up = torch._grouped_mm(x[order // expert.shape[1]], w_in.mT, ends).chunk(2, 1)
    y = torch._grouped_mm(F.silu(gate) * up, w_out.mT, ends)
    place = torch.empty_like(order).scatter(0, order, torch.arange(len(order), device=x.device))
    return (y[place.view_as(expert)] * weight[:, :, None]).sum(1).to(x.dtype)


def four_parts(x: Tensor, w_in: Tensor, w_out: Tensor, weight: Tensor, expert: Tensor) -> Tensor:
    rows, ends, place, _ = wl.ops.dispatch(x, expert, len(w_in))
    hidden = wl.ops.grouped_matmul(rows, w_in, ends, "swiglu")
    return wl.ops.combine(wl.ops.grouped_matmul(hidden, w_out, ends), weight, place)


def routing(shape: Shape, skewed: bool) -> tuple[Tensor, Tensor]:
    """Each token draws k experts: all alike, or if skewed the n-th most popular in proportion to 1 / n."""
    tokens, _, _, experts, k = shape
    popularity = (torch.randperm(experts, device=DEVICE) + 1.0) ** -float(skewed)
    return torch.randn(tokens, k, device=DEVICE).softmax(1), popularity.expand(tokens, -1).multinomial(k)


def operands(shape: Shape, skewed: bool) -> Operands:
    tokens, hidden, inner, experts, _ = shape
    w_in, w_out = (
        normal(experts, 2 * inner, hidden).mul_(hidden**-0.5),
        normal(experts, hidden, inner).mul_(inner**-0.5),
    )
    return [normal(tokens, hidden), w_in, w_out, *routing(shape, skewed)]


def in_fp8(w_in: Tensor, w_out: Tensor) -> Run:
    """The layer with these matrices rounded to fp8. Their elements are alike, so one factor suits every block."""
    narrow = [(w * 256).to(torch.float8_e4m3fn) for w in (w_in, w_out)]
    scale_in, scale_out = (torch.full_like(w[:, ::128, ::128], 1 / 256, dtype=torch.float32) for w in narrow)
    return lambda x, _, __, *routed: wl.ops.moe(x, *narrow, *routed, scale_in=scale_in, scale_out=scale_out)


@functools.cache
def peer() -> Run:
    return torch.compile(sorted_and_grouped, dynamic=False) if GPU else sorted_and_grouped


def measure(shape: Shape, skewed: bool) -> Result:
    tokens, hidden, inner, _, k = shape
    # The weights alone are several times the L2 cache.
    own = operands(shape, skewed)
    others: dict[str, Run] = {
        "overlapped": functools.partial(wl.ops.moe, overlap=True),
        "in sequence": functools.partial(wl.ops.moe, overlap=False),
        "four parts": four_parts,
        "fp8": in_fp8(*own[1:3]),
    }
    want = wl.ops.moe(*own)
    for name, run in others.items():
        # Each of fp8's four roundings moves an element by about 2**-5. The schedules give the same bits.
        error = ((run(*own) - want).norm() / want.norm()).item()
        if not error <= (2**-3 if name == "fp8" else 0):
            raise AssertionError(f"wrong result: {name} is off by {error:.3g} of its norm")
    sides = {"ours": wl.ops.moe, "theirs": peer(), **others, "copy": lambda x, w_in, w_out, *_: w_out.clone()}
    times = race_operators(sides, lambda: own, calls=2)
    rates = {name: 6 * tokens * k * hidden * inner / 1e12 / seconds for name, seconds in times.items()}
    weights_read = own[-1].unique().numel() * 3 * hidden * inner * 2
    share = weights_read / times["ours"] / (2 * own[2].nbytes / times["copy"])
    notes = ", ".join(f"{name} {rates[name]:.4g}" for name in others) + f"; weights at {share:.3f} of a copy"
    return Result("TFLOP/s", rates["ours"], "Inductor" if GPU else "PyTorch", rates["theirs"], notes)
