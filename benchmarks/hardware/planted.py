"""Kernels with one fault each: an author's, or one line of the compiler's PTX taken away."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable

import warploom as wl
import warploom.language as tl
from benchmarks.hardware.workloads import gemm_arguments, integers, normal
from examples.matmul import matmul

Floats, Ints = wl.array(dtype=float), wl.array(dtype=int)


@wl.kernel
def read_too_soon(x: Floats):
    tile, t = wl.shared(128, float), wl.threadIdx.x
    tile[t] = x[t]
    x[t] = tile[127 - t]


@wl.kernel
def written_too_soon(x: Floats, steps: int):
    tile, t, total = wl.shared(128, float), wl.threadIdx.x, 0.0
    for step in range(steps):
        tile[t] = x[step * 128 + t]
        wl.syncthreads()
        total += tile[127 - t]
    x[t] = total


@wl.kernel
def lanes_in_lockstep(x: Floats):
    tile, t = wl.shared(32, float), wl.threadIdx.x
    tile[t] = x[t]
    x[t] = tile[t ^ 1]


@wl.kernel
def plain_histogram(values: Ints):
    bins, t = wl.shared(128, int), wl.threadIdx.x
    bins[t] = 0
    wl.syncthreads()
    bins[values[t]] += t
    wl.syncthreads()
    values[t] = bins[t]


@wl.kernel
def unwritten(x: Floats):
    tile, t = wl.shared(128, float), wl.threadIdx.x
    if t < 100:
        tile[t] = x[t]
    wl.syncthreads()
    x[t] = tile[127 - t]


@wl.kernel
def remote_too_soon(x: Floats):
    tile, t = wl.shared(128, float), wl.threadIdx.x
    wl.cluster_sync()
    tile[t] = x[wl.blockIdx.x * 128 + t]
    x[wl.blockIdx.x * 128 + t] = wl.cluster_map(tile, 1 - wl.cluster_rank())[t]
    wl.cluster_sync()


@wl.kernel
def reversed_in_place(x: Floats):
    x[wl.threadIdx.x] = x[127 - wl.threadIdx.x]


@wl.kernel
def split_barrier(x: Floats):
    if x[wl.threadIdx.x] > 0.0:
        wl.syncthreads()
    x[wl.threadIdx.x] = 1.0


@wl.kernel
def past_shared(x: Floats, offset: int):
    tile, t = wl.shared(128, float), wl.threadIdx.x
    tile[t + offset] = x[t]
    wl.syncthreads()
    x[t] = tile[127 - t + offset]


@wl.jit
def shift(x, distance):
    i = tl.program_id(0) * 128 + tl.arange(0, 128)
    tl.store(x + i, tl.load(x + i + distance))


@wl.jit
def unmasked(x):
    tl.store(x + tl.arange(0, 128), 1.0)


@wl.jit
def wrong_hint(x, out, offset):
    i = tl.arange(0, 512)
    tl.store(out + i, tl.load(x + tl.multiple_of(offset + i, 16)))


@wl.jit
def relaxed_lock(total, lock):
    i = tl.arange(0, 128)
    while tl.atomic_cas(lock, 0, 1, sem="relaxed") == 1:
        pass
    tl.store(total + i, tl.load(total + i) + 1)
    tl.atomic_xchg(lock, 0, sem="relaxed")


@wl.jit
def chain(done):
    wl.wait(done, tl.program_id(0))
    wl.signal(done)


@wl.jit
def starved(out, pops):
    items = wl.pipe(stages=2)
    with wl.role("producer", warps=1):
        items.push(1)
    with wl.role("consumer", warps=1):
        for i in range(pops):
            tl.store(out + i, items.pop())


def gemm_without(device: str, pattern: str | None, which: int = 0) -> None:
    """Runs the example GEMM without one of the lines that match. A wait on an mbarrier passes at once instead."""
    arguments = gemm_arguments(device, 128, 256, 64 * 6)
    kernel = matmul.warmup(*arguments, grid=(1,))
    lines = kernel.asm["ptx"].splitlines()
    if pattern:
        index = [index for index, line in enumerate(lines) if re.search(pattern, line)][which]
        wait = re.search(r"try_wait\S* (%p\d+)", lines[index])
        lines[index] = f"setp.eq.u32 {wait[1]}, 0, 0;" if wait else ""
    kernel._simulating("\n".join(lines))[(1,)](*arguments)


def launches(device: str) -> dict[str, Callable[[], object]]:
    """A sound kernel and then the faults. Those that may end or hang the process come last."""
    x, whole = functools.partial(normal, device), functools.partial(integers, device)
    gemm = functools.partial(gemm_without, device)
    return {
        "None: the example GEMM": lambda: gemm(None),
        "Shared memory read with no barrier after its write": lambda: read_too_soon[1, 128](x(128)),
        "Shared memory rewritten with no barrier after its read": lambda: written_too_soon[1, 128](x(512), 4),
        "Lanes exchange through shared memory with no `syncwarp`": lambda: lanes_in_lockstep[1, 32](x(32)),
        "A shared histogram without atomics": lambda: plain_histogram[1, 128](whole(128, 128)),
        "A read of shared memory that nothing wrote": lambda: unwritten[1, 128](x(128)),
        "Another block's shared memory read too soon": lambda: remote_too_soon[2, 128](x(256), cluster=2),
        "Warps race in global memory": lambda: reversed_in_place[1, 128](x(128)),
        "Blocks race in global memory": lambda: shift[(4,)](x(640), 128),
        "A lock that neither acquires nor releases": lambda: relaxed_lock[(4,)](x(128), whole(1, 1)),
        "A block waits for one that may not be resident": lambda: chain[(12,)](whole(1, 1)),
        "GEMM: an accumulator read before its wait": lambda: gemm(r"wgmma\.wait_group\S* 0", -1),
        "GEMM: a slot released while `wgmma` reads it": lambda: gemm(r"wgmma\.wait_group\S* 1"),
        "GEMM: no proxy fence before a TMA store": lambda: gemm(r"fence\.proxy", -1),
        "GEMM: no barrier before a TMA store": lambda: gemm(r"bar(rier)?\.sync", -1),
        "A barrier that only some threads reach": lambda: split_barrier[1, 128](x(128)),
        "GEMM: a slot read before TMA has filled it": lambda: gemm(r"try_wait", -1),
        "A store past the end of a tensor": lambda: unmasked[(1,)](x(100)),
        "A store past the end of shared memory": lambda: past_shared[1, 128](x(128), 4096),
        "A misaligned vector load": lambda: wrong_hint[(1,)](x(1024), x(512), 3),
        "A role pops more than was pushed": lambda: starved[(1,)](whole(1, 2), 2),
    }
