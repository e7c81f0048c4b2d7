"""The example GEMM, C = A @ B.T in bf16, against cuBLAS."""

from __future__ import annotations

import functools
from typing import Any

import torch

from benchmarks import sources
from benchmarks.method import GPU, Cases, Result, normal, race
from warploom import cdiv

Config = dict[str, int]

EXAMPLE: Config = {"BM": 128, "BN": 256, "BK": 64}
SWEEP: list[Config] = [
    {"BM": 256, "BN": 128, "BK": 64},
    {"BM": 128, "BN": 128, "BK": 64},
    {"BM": 128, "BN": 256, "BK": 32},
]


def parse_config(text: str) -> Config:
    return EXAMPLE | {name: int(value) for name, value in (item.split("=") for item in text.split(","))}


def cases(configs: list[Config]) -> Cases:
    sizes = [4096, 8192] if GPU else [256]
    return {f"GEMM {size} x {size} x {size}": functools.partial(measure, size, configs) for size in sizes}


def arguments(compiler: str, config: Config, a: torch.Tensor, b: torch.Tensor, c: torch.Tensor) -> list[Any]:
    describe = sources.descriptor_class(compiler).from_tensor
    bm, bn, bk = config["BM"], config["BN"], config["BK"]
    return [describe(a, [bm, bk]), describe(b, [bn, bk]), describe(c, [bm, bn]), *c.shape, a.shape[1]]


def measure(size: int, configs: list[Config]) -> Result:
    matmul = sources.load("warploom", sources.EXAMPLE).matmul

    def run(config: Config, *operands: torch.Tensor) -> None:
        grid = (cdiv(size, config["BM"]) * cdiv(size, config["BN"]),)
        matmul[grid](*arguments("warploom", config, *operands), **config)

    ours = {" ".join(f"{k}={v}" for k, v in config.items()): functools.partial(run, config) for config in configs}
    cublas = {"cuBLAS": lambda a, b, c: torch.mm(a, b.T, out=c)}
    (config, our_time), (_, their_time) = race(
        [ours, cublas],
        lambda: [normal(size, size) for _ in range(3)],
        lambda a, b: a @ b.T,
        calls=20 if size <= 4096 else 4,
    )
    teraflops = 2 * size**3 / 1e12
    return Result("TFLOP/s", teraflops / our_time, "cuBLAS", teraflops / their_time, config)
