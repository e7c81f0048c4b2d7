"""Measures what the probes of `wl.profile()` cost on a GPU, as a ratio of times by CUDA events.

python -m benchmarks.hardware.probes
"""

from __future__ import annotations

import random
import statistics
from collections.abc import Callable

import torch

import warploom as wl
from benchmarks import kernels
from examples.matmul import matmul
from examples.threads import transpose
from warploom.tools.tensor_descriptor import TensorDescriptor

ROUNDS = 21
KEPT: list[object] = []


def launches() -> dict[str, Callable[[], object]]:
    def normal(*shape: int, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
        return torch.randn(shape, device="cuda", dtype=dtype)

    (a, b, c), (q, k, v), (x, y) = normal(3, 4096, 4096), normal(3, 4, 16, 4096, 128), normal(2, 16384, 4096)
    wide, turned = normal(2, 8192, 8192, dtype=torch.float32)
    tiles = list(map(TensorDescriptor.from_tensor, (a, b, c), [[128, 64], [256, 64], [128, 256]]))
    sizes = (4096, 4096, 4096, 128, 256, 64)
    w_in, w_out, gates = normal(32, 1536, 2048) / 45, normal(32, 2048, 768) / 28, normal(4096, 32).softmax(1).topk(4)
    tokens = normal(4096, 2048)
    return {
        "Example GEMM, 4096 cubed": lambda: matmul[(512,)](*tiles, *sizes),
        "`ops.matmul`, 4096 cubed": lambda: wl.ops.matmul(a, b),
        "Plain pointer GEMM, 4096 cubed": lambda: kernels.pointer_matmul[(32, 16)](a, b, c, *sizes, num_warps=8),
        "`ops.attention`, 4 x 16 x 4096 x 128": lambda: wl.ops.attention(q, k, v),
        "The same, causal": lambda: wl.ops.attention(q, k, v, causal=True),
        "`ops.moe`, 4096 tokens": lambda: wl.ops.moe(tokens, w_in, w_out, *gates),
        "Softmax, 16384 x 4096": lambda: kernels.softmax[(16384,)](x, y, 4096, 4096),
        "a*x+y, 64 Mi": lambda: kernels.axpy[(65536,)](x, y, y, 0.5, x.numel(), 1024),
        "Thread-level transpose, 8192 x 8192": lambda: transpose.launch(wide, turned),
    }


def seconds(launch: Callable[[], object], probes: bool) -> float:
    """The kernels' time in a call that follows an untimed one."""
    with wl.profile(probes=probes):
        launch()
        with wl.profile(probes=probes) as p:
            launch()
    # While a profile lasts, later ones share what ptxas has said of its kernels.
    KEPT.append(p)
    return sum(kernel.time for kernel in p.kernels)


def row(name: str, launch: Callable[[], object]) -> str:
    turns = [probes for _ in range(ROUNDS) for probes in random.sample([False, True], 2)]
    times = [(probes, seconds(launch, probes)) for probes in turns]
    off, on = (statistics.median(time for probes, time in times if probes == wanted) for wanted in (False, True))
    return f"| {name} | {1e6 * off:,.0f} | {1e6 * on:,.0f} | {on / off:.3f} |"


def main() -> None:
    print(f"{torch.cuda.get_device_name()}\n\n| Launch | Plain, µs | With probes, µs | Ratio |\n|---|---|---|---|")
    for name, launch in launches().items():
        print(row(name, launch), flush=True)


if __name__ == "__main__":
    main()
