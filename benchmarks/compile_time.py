"""From a Python function to its PTX, against Triton. Neither side runs ptxas, and neither finds anything in a cache.

The clock covers `jit` and `warmup`. Each compiler has compiled once before, so it covers no imports.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import triton
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.compiler import CUDABackend

from benchmarks import gemm, rows, sources
from benchmarks.method import GPU, Cases, Result, host_seconds, normal, take_turns

ROUNDS = 9 if GPU else 3


class ReachedPtx(Exception):
    pass


def cases() -> Cases:
    return {
        **{f"To PTX: {title}": functools.partial(measure, name) for name, title in rows.TITLES.items()},
        "To PTX: GEMM": functools.partial(measure, "matmul"),
        "To PTX: GEMM with roles": functools.partial(measure, "matmul", sources.EXAMPLE),
    }


def measure(name: str, our_file: Path = sources.KERNELS) -> Result:
    timers = {
        "warploom": functools.partial(compile_once, "warploom", our_file, name),
        "triton": functools.partial(compile_once, "triton", sources.KERNELS, name),
    }
    with triton_without_ptxas():
        take_turns(timers, 1)
        times = take_turns(timers, ROUNDS)
    notes = "" if our_file == sources.KERNELS else "Triton compiles the plain GEMM"
    return Result("ms", times["warploom"] * 1e3, "Triton", times["triton"] * 1e3, notes)


def compile_once(compiler: str, path: Path, name: str) -> float:
    jit = importlib.import_module(compiler).jit
    function = getattr(sources.load(compiler, path), name).fn
    options: dict[str, Any] = {"num_warps": 8}
    if name == "matmul":
        arguments = gemm.arguments(compiler, gemm.EXAMPLE, *(normal(256, 256) for _ in range(3)))
        options |= gemm.EXAMPLE
    else:
        arguments = [*rows.operands(name, 16, 4096), *rows.scalars(name, 16, 4096)]

    def compile_it() -> None:
        with contextlib.suppress(ReachedPtx):
            jit(function).warmup(*arguments, grid=(1,), **options).asm["ptx"]

    with tempfile.TemporaryDirectory() as cache:
        with mock.patch.dict(os.environ, TRITON_CACHE_DIR=cache, WARPLOOM_CACHE_DIR=cache):
            return host_seconds(compile_it)


@contextlib.contextmanager
def triton_without_ptxas() -> Iterator[None]:
    """Stops Triton at its PTX, spares it writing the stages before that to disk, and tells it of a Hopper card."""
    hopper = SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", 90, 32),
    )
    with (
        mock.patch.object(CUDABackend, "make_cubin", side_effect=ReachedPtx),
        mock.patch.dict(os.environ, TRITON_STORE_BINARY_ONLY="1"),
        mock.patch.object(triton.runtime.driver, "_active", hopper),
    ):
        yield
