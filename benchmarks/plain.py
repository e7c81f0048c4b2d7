"""Plain loops of loads and dots in bf16, against Triton on the same source. Each side gets its best configuration."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from benchmarks import sources
from benchmarks.method import GPU, Cases, Operands, Result, normal, race
from warploom import cdiv

KERNELS = Path(__file__).with_name("plain_kernels.py")
# Two tile extents, the stages and the warps.
Config = tuple[int, int, int, int]
GEMM_CONFIGS: list[Config] = [(128, 256, 3, 8), (128, 256, 4, 8), (128, 128, 3, 4), (128, 128, 4, 8)]
ATTENTION_CONFIGS: list[Config] = [(128, 128, 2, 8), (128, 128, 3, 8), (128, 64, 3, 8), (64, 64, 3, 4)]
GEMM_SHAPES = [(4096, 4096, 4096), (3000, 5000, 4104)] if GPU else [(136, 264, 72)]
HEADS, LENGTH, DIM = (64, 4096, 128) if GPU else (1, 128, 128)


def cases() -> Cases:
    gemms = {
        f"{title} {m} x {n} x {k}": functools.partial(gemm, launch, m, n, k)
        for title, launch in [("Pointer GEMM", pointer_gemm), ("Descriptor GEMM", descriptor_gemm)]
        for m, n, k in GEMM_SHAPES
    }
    return gemms | {f"Attention, {HEADS} heads of {LENGTH} x {DIM}": attention}


def pointer_gemm(compiler: str, config: Config, a: torch.Tensor, b: torch.Tensor, c: torch.Tensor) -> None:
    (bm, bn, stages, warps), (m, n), k = config, c.shape, a.shape[1]
    launch = kernels(compiler).pointer_gemm[(cdiv(m, bm) * cdiv(n, bn),)]
    launch(a, b, c, m, n, k, k, k, n, bm, bn, 64, num_stages=stages, num_warps=warps)


def descriptor_gemm(compiler: str, config: Config, a: torch.Tensor, b: torch.Tensor, c: torch.Tensor) -> None:
    (bm, bn, stages, warps), (m, n), k = config, c.shape, a.shape[1]
    descriptors = map(sources.descriptor_class(compiler).from_tensor, (a, b, c), ([bm, 64], [bn, 64], [bm, bn]))
    launch = kernels(compiler).descriptor_gemm[(cdiv(m, bm) * cdiv(n, bn),)]
    launch(*descriptors, m, n, k, bm, bn, 64, num_stages=stages, num_warps=warps)


def gemm(launch: Callable[..., None], m: int, n: int, k: int) -> Result:
    def make() -> Operands:
        return [normal(m, k), normal(n, k), normal(m, n)]

    return compare(launch, GEMM_CONFIGS, make, lambda a, b: a @ b.T, 2 * m * n * k)


def attention() -> Result:
    def launch(compiler: str, config: Config, *tensors: torch.Tensor) -> None:
        bm, bn, stages, warps = config
        describe = sources.descriptor_class(compiler).from_tensor
        descriptors = [describe(x.view(-1, DIM), [rows, DIM]) for x, rows in zip(tensors, (bm, bn, bn, bm))]
        run = kernels(compiler).attention[(LENGTH // bm, HEADS)]
        run(*descriptors, LENGTH, math.log2(math.e) / DIM**0.5, bm, bn, DIM, num_stages=stages, num_warps=warps)

    def make() -> Operands:
        return [normal(1, HEADS, LENGTH, DIM) for _ in range(4)]

    reference = torch.nn.functional.scaled_dot_product_attention
    return compare(launch, ATTENTION_CONFIGS, make, reference, 4 * HEADS * LENGTH**2 * DIM)


def compare(
    launch: Callable[..., None],
    configs: list[Config],
    make: Callable[[], Operands],
    reference: Callable[..., torch.Tensor],
    flops: int,
) -> Result:
    peer = "triton" if GPU else "warploom"
    sides = [
        {"{} x {}, {} stages, {} warps".format(*config): functools.partial(launch, side, config) for config in configs}
        for side in ["warploom", peer]
    ]
    (ours, our_time), (theirs, their_time) = race(sides, make, reference, calls=int(2e12 / flops) + 1)
    notes = ours if ours == theirs else f"{ours} against {theirs}"
    return Result("TFLOP/s", flops / 1e12 / our_time, peer.capitalize(), flops / 1e12 / their_time, notes)


@functools.cache
def kernels(compiler: str) -> Any:
    return sources.load(compiler, KERNELS)
