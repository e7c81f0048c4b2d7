"""Kernels that memory bounds, in bf16, against Triton on the same source. Each side gets its best `num_warps`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

from benchmarks import sources
from benchmarks.method import GPU, Cases, Operands, Result, normal, race

# Rows, width, and the warps worth trying for a block of that width.
SHAPES = [(65536, 1024, [1, 2, 4, 8]), (16384, 4096, [2, 4, 8, 16]), (4096, 32768, [8, 16, 32])]
AXPY_SHAPE = (32768, 2048, [2, 4, 8])
REHEARSAL_SHAPE = (4, 1024, [2, 4])
SCALE, EPS = 1.5, 1e-6

REFERENCES: dict[str, Callable[..., torch.Tensor]] = {
    "axpy": lambda x, y: SCALE * x + y,
    "softmax": lambda x: x.softmax(-1),
    "rms_norm": lambda x, gain: x * (x.square().mean(-1, keepdim=True) + EPS).rsqrt() * gain,
}
TITLES = {"axpy": "a*x+y", "softmax": "Softmax", "rms_norm": "RMS norm"}


def cases() -> Cases:
    return {
        f"{TITLES[name]} {rows} x {width}": functools.partial(measure, name, rows, width, warps)
        for name in TITLES
        for rows, width, warps in ([REHEARSAL_SHAPE] if not GPU else [AXPY_SHAPE] if name == "axpy" else SHAPES)
    }


def operands(name: str, rows: int, width: int) -> Operands:
    second = {"axpy": [(rows, width)], "softmax": [], "rms_norm": [(width,)]}[name]
    return [normal(*shape) for shape in [(rows, width), *second, (rows, width)]]


def scalars(name: str, rows: int, width: int) -> list[Any]:
    """The arguments after the tensors. One program takes one row."""
    return [*{"axpy": [SCALE, rows * width], "softmax": [width], "rms_norm": [width, EPS]}[name], width]


def measure(name: str, rows: int, width: int, warps: list[int]) -> Result:
    def run(kernel: Any, num_warps: int, *tensors: torch.Tensor) -> None:
        kernel[(rows,)](*tensors, *scalars(name, rows, width), num_warps=num_warps)

    peer = "triton" if GPU else "warploom"
    kernels = [getattr(sources.load(compiler), name) for compiler in ["warploom", peer]]
    sides = [{str(count): functools.partial(run, kernel, count) for count in warps} for kernel in kernels]
    make = functools.partial(operands, name, rows, width)
    (our_warps, our_time), (their_warps, their_time) = race(sides, make, REFERENCES[name], calls=16)
    gigabytes = sum(tensor.nbytes for tensor in make()) / 1e9
    notes = f"{our_warps} warps against {their_warps}"
    return Result("GB/s", gigabytes / our_time, peer.capitalize(), gigabytes / their_time, notes)
