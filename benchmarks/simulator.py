"""The simulator's speed, against Triton's interpreter and with the checker on. It needs no GPU.

python -m benchmarks.simulator
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import torch

import warploom
from benchmarks import sources
from benchmarks.method import check

REPEATS = 5
SCALES = 1, 10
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


class Cost(NamedTuple):
    """The least milliseconds by the clock and the least that all cores worked; the MiB that a launch adds at most."""

    wall: float
    work: float
    memory: float


def resident(field: str) -> float:
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def measure(make: Callable[[str, int], Case], compiler: str, scale: int, checked: bool, repeats: int) -> Cost:
    run, tensors, want = make(compiler, scale)
    check(run, tensors, want)
    # Hands back what the allocator has kept, and starts the record of the peak afresh.
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    samples, before = [], resident("VmRSS")
    for _ in range(repeats):
        start = time.perf_counter(), time.process_time()
        with warploom.check() if checked else contextlib.nullcontext():
            run(*tensors)
        samples.append((time.perf_counter() - start[0], time.process_time() - start[1], resident("VmHWM")))
    wall, work, peak = map(min, zip(*samples))
    return Cost(1e3 * wall, 1e3 * work, peak - before)


def row(name: str, make: Callable[[str, int], Case], scale: int) -> str:
    plain, checked = (measure(make, "warploom", scale, checked, REPEATS) for checked in (False, True))
    # Triton has no roles, which the GEMM is written with.
    with mock.patch.dict(os.environ, TRITON_INTERPRET="1"):
        peer = "" if make is gemm or scale > 1 else f"{measure(make, 'triton', scale, False, 1).wall:,.0f}"
    cells = [f"{plain.wall:.1f}", f"{plain.work / plain.wall:.1f}", f"{plain.memory:.0f}", peer]
    cells += [f"{checked.wall / plain.wall:.1f}", f"{checked.work / plain.work:.1f}", f"{checked.memory:.0f}"]
    return f"| {name} | {' | '.join(cells)} |"


def main() -> None:
    # PyTorch's idle threads spin, and would count as the simulator's work.
    torch.set_num_threads(1)
    print(f"{len(os.sched_getaffinity(0))} cores\n")
    print("| Kernel | Time, ms | Cores used | MiB | Triton's interpreter, ms ", end="")
    print("| Checked: time | CPU time | MiB |\n" + "|---" * 8 + "|")
    names = {
        axpy: lambda scale: f"a*x+y, {scale * 2**19:,}",
        softmax: lambda scale: f"Softmax, {scale * 512} x 1024",
        gemm: lambda scale: f"Example GEMM, {scale * 512} x 512 x 512",
    }
    for make, name in names.items():
        for scale in SCALES:
            print(row(name(scale), make, scale), flush=True)


if __name__ == "__main__":
    main()
