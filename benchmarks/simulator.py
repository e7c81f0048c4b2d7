"""The simulator's speed, against Triton's interpreter and with the checker on. It needs no GPU.

python -m benchmarks.simulator [--scale N]
"""

from __future__ import annotations

import argparse
import os
import time
from collections.abc import Callable
from unittest import mock

import torch

import warploom
from benchmarks import sources
from benchmarks.method import check

REPEATS = 5
# Launches a kernel that writes its last tensor; those tensors; and what the last must then hold.
Case = tuple[Callable[..., object], list[torch.Tensor], torch.Tensor]


def axpy(compiler: str, scale: int) -> Case:
    kernel, (x, y, out) = sources.load(compiler).axpy, torch.randn(3, scale * 2**19)
    return (lambda *tensors: kernel[(len(x) // 1024,)](*tensors, 2.0, len(x), 1024)), [x, y, out], 2 * x + y


def softmax(compiler: str, scale: int) -> Case:
    kernel, (x, out) = sources.load(compiler).softmax, torch.randn(2, scale * 512, 1024)
    return (lambda *tensors: kernel[(len(x),)](*tensors, 1024, 1024)), [x, out], x.softmax(1)


def gemm(compiler: str, scale: int) -> Case:
    kernel, rows = sources.load(compiler, sources.EXAMPLE).matmul, scale * 512
    a, b, c = (torch.randn(size, 512).bfloat16() for size in (rows, 512, rows))

    def launch(*tensors: torch.Tensor) -> None:
        descriptors = map(sources.descriptor_class(compiler).from_tensor, tensors, [[128, 64], [256, 64], [128, 256]])
        kernel[(rows // 128 * 2,)](*descriptors, rows, 512, 512, 128, 256, 64)

    return launch, [a, b, c], a.float() @ b.float().T


def milliseconds(case: Case, repeats: int = REPEATS) -> tuple[float, float]:
    """The least time by the clock, and the least that all cores worked."""
    run, tensors, want = case
    check(run, tensors, want)
    samples = []
    for _ in range(repeats):
        start = time.perf_counter(), time.process_time()
        run(*tensors)
        samples.append((time.perf_counter() - start[0], time.process_time() - start[1]))
    wall, work = (1e3 * min(times) for times in zip(*samples))
    return wall, work


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--scale", type=int, default=1, help="multiplies the size of every case")
    scale = parser.parse_args().scale
    # PyTorch's idle threads spin, and would count as the simulator's work.
    torch.set_num_threads(1)
    cases = {f"a*x+y, {scale * 2**19:,}": axpy, f"Softmax, {scale * 512} x 1024": softmax}
    cases[f"Example GEMM, {scale * 512} x 512 x 512"] = gemm

    print("| Kernel | Time, ms | CPU time, ms | Checked, ms | Checked / CPU time | Triton's interpreter, ms |")
    print("|---|---|---|---|---|---|")
    for name, make in cases.items():
        wall, work = milliseconds(make("warploom", scale))
        with warploom.check():
            _, checked = milliseconds(make("warploom", scale))
        # Triton has no roles, which the GEMM is written with.
        with mock.patch.dict(os.environ, TRITON_INTERPRET="1"):
            peer = "" if make is gemm else f"{milliseconds(make('triton', scale), repeats=1)[0]:,.0f}"
        print(f"| {name} | {wall:.0f} | {work:.0f} | {checked:.0f} | {checked / work:.1f} | {peer} |", flush=True)


if __name__ == "__main__":
    main()
