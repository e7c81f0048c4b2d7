"""Compiles ten thousand kernels and launches a million times, and prints how memory grew: `python -m benchmarks.leaks`.

Each figure is taken after a tenth of the work and again at its end, so that caches and allocators have settled.
"""

from __future__ import annotations

import argparse
import gc
import os
import subprocess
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
    """What this process uses of the GPUs, to the nearest MiB, or 0 with none."""
    if wl.zeros(1).device == "cpu":
        return 0
    query = ["nvidia-smi", "--query-compute-apps=pid,used_memory", "--format=csv,noheader,nounits"]
    rows = [line.split(",") for line in subprocess.check_output(query, text=True).splitlines()]
    if not (own := [int(used) << 20 for pid, used in rows if int(pid) == os.getpid()]):
        raise SystemExit("nvidia-smi does not list this process, as in some containers")
    return sum(own)


def growth(title: str, count: int, work: Callable[[range], object]) -> None:
    marks = []
    for part in (range(count // 10), range(count // 10, count + count // 10)):
        work(part)
        gc.collect()
        # Reading an array waits for its device, which then unloads the code that is no longer used.
        wl.zeros(1).tolist()
        marks.append((resident_bytes(), gpu_bytes()))
    host, gpu = ((after - before) / 1e6 for before, after in zip(*marks))
    sizes = f"the process grew by {host:.2f} MB, and its {marks[0][1] / 1e6:.0f} MB on the GPU by {gpu:.2f}"
    print(f"{count:,} {title}: {sizes}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--compiles", type=int, default=10_000)
    parser.add_argument("--launches", type=int, default=1_000_000)
    parser.add_argument("--threads", type=int, default=4, help="that compile")
    parser.add_argument("--distinct", type=int, default=2**31, help="kernels; the driver's cache serves the repeats")
    options = parser.parse_args()
    x, launch = wl.zeros(32), wl.jit(fill)[(1,)]

    def launches(part: range) -> None:
        for _ in part:
            launch(x, 1, num_warps=1)

    def compiles(part: range) -> None:
        for value in part:
            wl.jit(fill)[(1,)](x, value % options.distinct, num_warps=1)

    def in_parallel(part: range) -> None:
        list(pool.map(compiles, [part[i :: options.threads] for i in range(options.threads)]))

    with ThreadPoolExecutor(options.threads) as pool:
        if options.launches:
            growth("launches", options.launches, launches)
        if options.compiles:
            growth("compiles", options.compiles, in_parallel)


if __name__ == "__main__":
    main()
