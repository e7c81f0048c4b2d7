"""Small launches for the simulator and a GPU alike. They need no PyTorch, which is slow under a profiler."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

import warploom as wl
import warploom.language as tl
from benchmarks import kernels
from benchmarks.hardware import banks
from examples.matmul import matmul
from examples.threads import grid_stride_sum, tiled_matmul, transpose
from warploom.tools.tensor_descriptor import TensorDescriptor


def normal(device: str, *shape: int, dtype: str = "float32") -> Any:
    return wl.array(np.random.default_rng(0).standard_normal(shape).astype(dtype), device=device)


def integers(device: str, limit: int, count: int) -> Any:
    return wl.array(np.random.default_rng(0).integers(limit, size=count, dtype="int32"), device=device)


def gemm_arguments(device: str, M: int, N: int, K: int) -> tuple[Any, ...]:
    """For `examples/matmul.py`."""
    blocks = [((M, K), [128, 64]), ((N, K), [256, 64]), ((M, N), [128, 256])]
    tensors = [
        TensorDescriptor(normal(device, *size, dtype="float16"), size, [size[1], 1], box) for size, box in blocks
    ]
    return *tensors, M, N, K, 128, 256, 64


@wl.jit
def column_sums(x, out, N: tl.constexpr):
    tl.store(out + tl.program_id(0), tl.sum(tl.load(x + tl.arange(0, N) * N + tl.program_id(0))))


@wl.jit
def lookup(x, index, out):
    i = tl.program_id(0) * 512 + tl.arange(0, 512)
    tl.store(out + i, tl.load(x + tl.load(index + i)))


@wl.jit
def permute(x, index, out):
    i = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(out + i, tl.gather(tl.load(x + i), tl.load(index + i), 0))


@wl.jit
def turn_tiles(x, out):
    i = tl.program_id(0) * 4096 + tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
    tl.store(out + i, tl.load(x + i).T)


@wl.jit
def running_sums(x, out):
    i = tl.program_id(0) * 2048 + tl.arange(0, 2048)
    tl.store(out + i, tl.cumsum(tl.load(x + i), 0))


@wl.kernel
def histogram(values: wl.array(dtype=int), counts: wl.array(dtype=int)):
    bins, t = wl.shared(256, int), wl.threadIdx.x
    bins[t] = 0
    wl.syncthreads()
    wl.atomic_add(bins, values[wl.blockIdx.x * 256 + t], 1)
    wl.syncthreads()
    wl.atomic_add(counts, t, bins[t])


@wl.kernel
def tree_sum(x: wl.array(dtype=wl.float64), out: wl.array(dtype=wl.float64)):
    partial, t = wl.shared(256, wl.float64), wl.threadIdx.x
    partial[t] = x[wl.blockIdx.x * 256 + t]
    for step in (1, 2, 4, 8, 16, 32, 64, 128):
        wl.syncthreads()
        if 2 * step * t < 256:
            partial[2 * step * t] += partial[2 * step * t + step]
    if t == 0:
        out[wl.blockIdx.x] = partial[0]


def launches(device: str) -> dict[str, Callable[[], object]]:
    """Each makes exactly one launch."""
    x, whole = functools.partial(normal, device), functools.partial(integers, device)
    half, double = functools.partial(x, dtype="float16"), functools.partial(x, dtype="float64")

    def pointer_gemm(size: int, **options: int) -> object:
        tensors = half(size, size), half(size, size), x(size, size)
        return kernels.pointer_matmul[(4, 4)](*tensors, size, size, size, 64, 64, 32, **options)

    cases = {
        "a*x+y": lambda: kernels.axpy[(64,)](x(65536), x(65536), x(65536), 2.0, 65536, 1024),
        "Softmax, rows of 1,001": lambda: kernels.softmax[(64,)](x(64, 1001), x(64, 1001), 1001, 1024),
        "RMS norm, fp16": lambda: kernels.rms_norm[(64,)](half(64, 4096), half(4096), half(64, 4096), 4096, 0.1, 4096),
        "Sums of columns": lambda: column_sums[(256,)](x(256, 256), x(256), 256),
        "Gather from global memory": lambda: lookup[(32,)](x(4096), whole(4096, 16384), x(16384)),
        "Gather within a tile": lambda: permute[(32,)](x(32768), whole(1024, 32768), x(32768)),
        "Transposed tiles, fp16": lambda: turn_tiles[(32,)](half(32, 4096), half(32, 4096)),
        "Running sums": lambda: running_sums[(32,)](x(32, 2048), x(32, 2048)),
        "Pointer GEMM, odd size": lambda: pointer_gemm(251),
        "Pointer GEMM, `mma.sync`": lambda: pointer_gemm(256, num_warps=2),
        "Example GEMM": lambda: matmul[(4,)](*gemm_arguments(device, 256, 512, 256)),
        "Transpose, unpadded": lambda: transpose.launch(x(200, 300), x(300, 200), 0),
        "Transpose, padded": lambda: transpose.launch(x(200, 300), x(300, 200), 1),
        "Grid-stride sum": lambda: grid_stride_sum.total[8, 128](x(50000), x(1)),
        "Thread-level GEMM": lambda: tiled_matmul.launch(x(96, 96), x(96, 96), x(96, 96)),
        "Histogram": lambda: histogram[64, 256](whole(256, 16384), whole(1, 256)),
        "Tree sum, fp64": lambda: tree_sum[64, 256](double(16384), double(64)),
    }
    accesses = [(operation, size) for operation in ("ld", "st") for size in (2, 4, 8, 16)]
    for operation, size in [*accesses, ("atom", 4), ("ldmatrix", 16), ("stmatrix", 16)]:
        cases[f"Random `{operation}`, {size} bytes"] = functools.partial(banks.launch, operation, size, device)
    return cases
