"""Assembles the library's kernels at the sizes that they are used at, and lists those that spill. It needs no GPU.

    WARPLOOM_TARGET=sm_100a python -m benchmarks.spills [OPERATOR ...]

The tests assemble every kernel that they run, but on the simulator they can afford only small problems, which get small
tiles. Here nothing runs, so the problems can be large.
"""

from __future__ import annotations

import argparse
import contextlib
import functools
import itertools
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from unittest import mock

import torch
from torch import bfloat16, float8_e4m3fn, float16, float32

import warploom as wl
from tests import toolkit
from warploom import _native

# Those of a B200. The choosers fit their tiles to this number.
MULTIPROCESSORS = 148

Calls = Iterator[Callable[[], object]]


@contextlib.contextmanager
def compiling_only() -> Iterator[list[Any]]:
    """Inside, a launch compiles its kernel afresh for a large card, adds it to the list, and does not run it."""
    kernels: list[Any] = []

    def compile_(kernel: wl.JITFunction[Any], grid: Any, *args: Any, **kwargs: Any) -> None:
        kernel._forget()
        kernels.append(kernel.warmup(*args, grid=grid, **kwargs))

    card = _native.card(None) | {"multiprocessors": MULTIPROCESSORS}
    with (
        mock.patch.object(wl.JITFunction, "__getitem__", lambda *launch: functools.partial(compile_, *launch)),
        mock.patch.object(_native, "card", lambda _: card),
    ):
        yield kernels


def empty(*shape: int, dtype: torch.dtype = bfloat16) -> torch.Tensor:
    return torch.empty(shape, dtype=dtype)


def both_ways(operator: Callable[..., torch.Tensor], *tensors: torch.Tensor, **options: Any) -> Callable[[], object]:
    def call() -> object:
        inputs = [x.detach().requires_grad_(x.is_floating_point()) for x in tensors]
        result = operator(*inputs, **options)
        return torch.autograd.grad(result, [x for x in inputs if x.requires_grad], torch.empty_like(result))

    return call


@wl.jit
def gate_and_add(x, gate, residual):  # type: ignore[no-untyped-def]
    return x * gate + residual


def matmul() -> Calls:
    shapes = [(4096, 4096, 4096), (3000, 5000, 4104), (1024, 1024, 1024), (128, 8192, 8192), (8, 8192, 8192)]
    for m, n, k in shapes:
        product = functools.partial(functools.partial, wl.ops.matmul)
        a, b = empty(m, k), empty(n, k).T
        yield both_ways(wl.ops.matmul, a, b, empty(n), activation="gelu")
        yield product(a, empty(k, n + 1)[:, 1:], empty(m, n), "silu", out_dtype=float32)
        yield product(a, b, epilogue=gate_and_add, epilogue_args=(empty(m, n), empty(m, n)))
        yield product(empty(m, k, dtype=float32), empty(n, k, dtype=float32).T)
        a, b = empty(m, k, dtype=float8_e4m3fn), empty(n, k, dtype=float8_e4m3fn).T
        for scales in [[(m, 1), (1, n)], [(m, wl.cdiv(k, 128)), (wl.cdiv(k, 128), wl.cdiv(n, 128))]]:
            scale_a, scale_b = (empty(*shape, dtype=float32) for shape in scales)
            yield product(a, b, empty(n), "gelu_tanh", scale_a=scale_a, scale_b=scale_b)


def attention() -> Calls:
    offsets = torch.tensor([0, 1000, 2048], dtype=torch.int32)
    masks: list[dict[str, Any]] = [{}, {"causal": True}, {"window": 256}, {"causal": True, "q_offsets": offsets}]
    for dim, options in itertools.product([64, 96, 128, 256], masks):
        yield both_ways(wl.ops.attention, empty(1, 16, 2048, dim), *empty(2, 1, 4, 2048, dim), **options)
    for dim, dtype, length in itertools.product([64, 128, 256], [float16, float8_e4m3fn], [1, 2048]):
        q, (k, v) = empty(1, 16, length, dim, dtype=dtype), empty(2, 1, 4, 8192, dim, dtype=dtype)
        yield functools.partial(wl.ops.attention, q, k, v, fast_fp8=True)


def rows() -> Calls:
    for width, dtype in itertools.product([100, 1024, 5000, 32768, 131072], [bfloat16, float32]):
        x, gain = empty(256, width, dtype=dtype), empty(width, dtype=dtype)
        yield from [both_ways(wl.ops.softmax, x), both_ways(wl.ops.rms_norm, x, gain)]
        yield from [both_ways(wl.ops.layer_norm, x, gain, gain), functools.partial(wl.ops.sum, x)]


def moe() -> Calls:
    hidden, inner, k = 2048, 768, 4
    for tokens, experts in [(4096, 8), (1024, 32), (384, 32), (192, 32), (16, 32)]:
        yield functools.partial(wl.ops.route, empty(tokens, experts), k)
        x, routing = empty(tokens, hidden), (empty(tokens, k, dtype=float32), empty(tokens, k, dtype=torch.int64))
        shapes = [(experts, 2 * inner, hidden), (experts, hidden, inner)]
        matrices = [empty(*shape) for shape in shapes]
        yield both_ways(wl.ops.moe, x, *matrices, *routing)
        for overlap in [False, True]:
            yield functools.partial(wl.ops.moe, x, *matrices, *routing, overlap=overlap)
        matrices = [empty(*shape, dtype=float8_e4m3fn) for shape in shapes]
        scale_in, scale_out = (empty(experts, n // 128, depth // 128, dtype=float32) for _, n, depth in shapes)
        yield functools.partial(wl.ops.moe, x, *matrices, *routing, scale_in=scale_in, scale_out=scale_out)


OPERATORS = {calls.__name__: calls for calls in (matmul, attention, rows, moe)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("operators", nargs="*", metavar="operator", help=f"any of {', '.join(OPERATORS)}")
    chosen = parser.parse_args().operators or list(OPERATORS)
    if unknown := set(chosen) - set(OPERATORS):
        parser.error(f"no such operator: {', '.join(sorted(unknown))}")
    spilling = 0
    for name in chosen:
        origins = {}
        for index, call in enumerate(OPERATORS[name]()):
            with compiling_only() as kernels:
                call()
            origins |= {kernel.asm["ptx"]: f"{kernel.name}, in call {index}" for kernel in kernels}
        with ThreadPoolExecutor(4) as pool:
            spilled = [assembly.spilled_bytes for assembly in pool.map(toolkit.assemble, origins)]
        spills = [f"\n  {origin}: {size} bytes" for origin, size in zip(origins.values(), spilled) if size]
        print(f"{name} on {toolkit.TARGET}: {len(spills)} of {len(origins)} kernels spill", *spills, flush=True)
        spilling += len(spills)
    return 1 if spilling else 0


if __name__ == "__main__":
    sys.exit(main())
