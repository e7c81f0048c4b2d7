"""What one warm launch costs the host, `kernel[grid]` included, against Triton."""

from __future__ import annotations

import functools

import torch

from benchmarks import sources
from benchmarks.method import GPU, Cases, Result, Timer, check, host_seconds, normal, take_turns

# Too few to fill the driver's queue, so the host never waits for the card.
LAUNCHES = 200 if GPU else 2


def cases() -> Cases:
    return {
        "Warm launch: three tensors": functools.partial(measure, descriptors=False),
        "Warm launch: three descriptors": functools.partial(measure, descriptors=True),
    }


def measure(descriptors: bool) -> Result:
    peer = "triton" if GPU else "warploom"
    times = take_turns({"ours": timer("warploom", descriptors), "theirs": timer(peer, descriptors)})
    return Result("us", times["ours"] * 1e6, peer.capitalize(), times["theirs"] * 1e6)


def timer(compiler: str, descriptors: bool) -> Timer:
    kernels = sources.load(compiler)
    axpy, add_tiles = kernels.axpy, kernels.add_tiles
    tensors = x, y, out = [normal(16, 64) for _ in range(3)]
    x_tiles, y_tiles, out_tiles = (sources.descriptor_class(compiler).from_tensor(t, [16, 64]) for t in tensors)

    def launch_with_tensors() -> None:
        for _ in range(LAUNCHES):
            axpy[(1,)](x, y, out, 1.0, 1024, BLOCK=1024)

    def launch_with_descriptors() -> None:
        for _ in range(LAUNCHES):
            add_tiles[(1,)](x_tiles, y_tiles, out_tiles)

    launch = launch_with_descriptors if descriptors else launch_with_tensors
    check(lambda *_: launch(), tensors, x.float() + y.float())

    def seconds_per_launch() -> float:
        launch()
        if GPU:
            torch.cuda.synchronize()
        return host_seconds(launch) / LAUNCHES

    return seconds_per_launch
