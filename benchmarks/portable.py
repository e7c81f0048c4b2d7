"""The portable path, `mma.sync` and `cp.async`, against peers that are held to the same instructions.

    python -m benchmarks.portable

On Hopper it compiles for `sm_80`, and Triton is told not to use `wgmma`. PyTorch's FlashAttention-2 never does.
"""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

import warploom
from benchmarks.method import GPU, Operands, Run, normal, race, race_operators, with_gradients
from benchmarks.plain import kernels

SETTINGS = {"WARPLOOM_TARGET": "sm_80", "DISABLE_MMA_V3": "1"}
COMPILERS = {"Warploom": "warploom", "Triton": "triton" if GPU else "warploom"}
SIZE, HEADS, DIM = (4096, 32, 128) if GPU else (256, 1, 128)
# The tile's extents, the stages and the warps.
GEMM_CONFIGS = [(128, 256, 64, 3, 8), (128, 256, 32, 4, 8), (128, 128, 64, 3, 4), (128, 128, 32, 4, 4)]
ATTENTION_CONFIGS = [(128, 128, 2, 8), (128, 64, 3, 8), (128, 32, 3, 4), (64, 64, 2, 4)]


class Case(NamedTuple):
    sides: Mapping[str, Mapping[str, Run]]
    make: Callable[[], Operands]
    reference: Callable[..., torch.Tensor]
    flops: int


def gemm() -> Case:
    def launch(compiler: str, config: tuple[int, ...], a: torch.Tensor, b: torch.Tensor, c: torch.Tensor) -> None:
        bm, bn, bk, stages, warps = config
        run = kernels(compiler).pointer_gemm[(SIZE // bm * SIZE // bn,)]
        run(a, b, c, *[SIZE] * 6, bm, bn, bk, num_stages=stages, num_warps=warps)

    sides = both_compilers(launch, GEMM_CONFIGS)
    sides["`ops.matmul`"] = {"": into_last(lambda a, b: warploom.ops.matmul(a, b.T))}
    return Case(sides, lambda: [normal(SIZE, SIZE) for _ in range(3)], lambda a, b: a @ b.T, 2 * SIZE**3)


def attention() -> Case:
    def launch(compiler: str, config: tuple[int, ...], *tensors: torch.Tensor) -> None:
        bm, bn, stages, warps = config
        run = kernels(compiler).pointer_attention[(SIZE // bm, HEADS)]
        run(*tensors, SIZE, math.log2(math.e) / DIM**0.5, bm, bn, DIM, num_stages=stages, num_warps=warps)

    def make() -> Operands:
        return [normal(1, HEADS, SIZE, DIM) for _ in range(4)]

    sides = both_compilers(launch, ATTENTION_CONFIGS)
    sides["`ops.attention`"] = {"": into_last(warploom.ops.attention)}
    sides["FlashAttention-2"] = {"": into_last(flash)}
    return Case(sides, make, scaled_dot_product_attention, 4 * HEADS * SIZE**2 * DIM)


def against_flash(dim: int) -> dict[str, float]:
    """The speed of `ops.attention` over that of FlashAttention-2, with 32 heads on 8."""

    def operands(batch: int, q_length: int, k_length: int, gradient: bool = False) -> Operands:
        q, k = (batch, HEADS, q_length, dim), (batch, max(HEADS // 4, 1), k_length, dim)
        return [normal(*shape) for shape in [q, k, k, *[q] * gradient]]

    causal = [functools.partial(warploom.ops.attention, causal=True), functools.partial(flash, is_causal=True)]
    cases = {
        "causal": (causal, lambda: operands(2, SIZE, SIZE)),
        "causal, forward and backward": ([*map(with_gradients, causal)], lambda: operands(2, SIZE, SIZE, True)),
        "decoding": ([warploom.ops.attention, flash], lambda: operands(8, 1, 8 * SIZE)),
    }
    times = {name: race_operators(dict(zip("ab", sides)), make, calls=2) for name, (sides, make) in cases.items()}
    return {name: pair["b"] / pair["a"] for name, pair in times.items()}


def flash(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, is_causal: bool = False) -> torch.Tensor:
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        return scaled_dot_product_attention(q, k, v, is_causal=is_causal, enable_gqa=True)


def into_last(operator: Callable[..., torch.Tensor]) -> Run:
    """Copies the result to where it is checked, except in the runs that are timed."""

    def run(*operands: torch.Tensor) -> None:
        result = operator(*operands[:-1])
        if not (GPU and torch.cuda.is_current_stream_capturing()):
            operands[-1].copy_(result)

    return run


def both_compilers(launch: Run, configs: list[Any]) -> dict[str, Mapping[str, Run]]:
    return {
        title: {str(config): functools.partial(launch, compiler, config) for config in configs}
        for title, compiler in COMPILERS.items()
    }


def report(title: str, case: Case) -> None:
    times = race(list(case.sides.values()), case.make, case.reference, calls=2)
    for side, (config, seconds) in zip(case.sides, times):
        ratio = times[1][1] / seconds
        print(f"| {title} | {side} | {case.flops / 1e12 / seconds:.0f} | {ratio:.3f} | {config} |", flush=True)


def main() -> None:
    os.environ.update(SETTINGS)
    print(torch.cuda.get_device_name() if GPU else "No GPU: a rehearsal on the simulator", "\n")
    print("| Case | Contender | TFLOP/s | Over Triton | Configuration |\n|---|---|---|---|---|")
    report(f"GEMM {SIZE} x {SIZE} x {SIZE}", gemm())
    report(f"Attention, {HEADS} heads of {SIZE} x {DIM}", attention())
    print("\n`ops.attention` over FlashAttention-2")
    for dim in [64, 128, 256] if GPU else []:
        print(f"| Heads of {dim} |", *(f"{name} {ratio:.3f} |" for name, ratio in against_flash(dim).items()))


if __name__ == "__main__":
    main()
