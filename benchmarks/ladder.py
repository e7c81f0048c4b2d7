"""The rungs of the GEMM tutorial and cuBLAS, all taking turns in one race."""

from __future__ import annotations

import functools

import torch

from benchmarks.method import GPU, Cases, Result, normal, race
from examples.ladder import RUNGS

M, N, K = (4096, 8192, 4096) if GPU else (128, 128, 64)


def cases() -> Cases:
    return {f"Ladder, {name}: {M} x {N} x {K}": functools.partial(measure, name) for name in RUNGS}


def measure(name: str) -> Result:
    speeds = teraflops()
    return Result("TFLOP/s", speeds[name], "cuBLAS", speeds["cuBLAS"])


@functools.cache
def teraflops() -> dict[str, float]:
    sides = [{name: rung.launch} for name, rung in RUNGS.items()]
    sides.append({"cuBLAS": lambda a, b, c: torch.mm(a, b.T, out=c)})
    times = race(sides, lambda: [normal(M, K), normal(N, K), normal(M, N)], lambda a, b: a @ b.T, calls=8)
    return {name: 2 * M * N * K / 1e12 / seconds for name, seconds in times}
