"""Compiles ten thousand kernels and launches a million times, and prints how memory grew: `python -m benchmarks.leaks`.

Each figure is taken after a tenth of the work and again at its end, so that caches and allocators have settled.
"""

from __future__ import annotations

import argparse
import ctypes
import gc
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import warploom as wl
import warploom.language as tl


def fill(x, VALUE: tl.constexpr):
    tl.store(x + tl.arange(0, 32), VALUE)


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def gpu_bytes() -> int:
    """What all processes use of the first card, or 0 with none."""
    if wl._native.default_device() is None:
        return 0
    driver, context, free, total = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_size_t(), ctypes.c_size_t()
    driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
    driver.cuCtxSetCurrent(context)
    driver.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total))
    return total.value - free.value


def growth(title: str, count: int, work: Callable[[range], object]) -> None:
    marks = []
    for part in (range(count // 10), range(count // 10, count + count // 10)):
        work(part)
        gc.collect()
        marks.append((resident_bytes(), gpu_bytes()))
    host, gpu = ((after - before) / 1e6 for before, after in zip(*marks))
    print(f"{count:,} {title}: the process grew by {host:.2f} MB, and the GPU's use by {gpu:.2f} MB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--compiles", type=int, default=10_000)
    parser.add_argument("--launches", type=int, default=1_000_000)
    parser.add_argument("--threads", type=int, default=4, help="that compile")
    options = parser.parse_args()
    x, launch = wl.zeros(32), wl.jit(fill)[(1,)]

    def launches(part: range) -> None:
        for _ in part:
            launch(x, 1, num_warps=1)

    def compiles(part: range) -> None:
        for value in part:
            wl.jit(fill)[(1,)](x, value, num_warps=1)

    def in_parallel(part: range) -> None:
        list(pool.map(compiles, [part[i :: options.threads] for i in range(options.threads)]))

    with ThreadPoolExecutor(options.threads) as pool:
        growth("launches", options.launches, launches)
        growth("compiles", options.compiles, in_parallel)


if __name__ == "__main__":
    main()
