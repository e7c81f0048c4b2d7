"""`wl.ops.matmul` against cuBLAS and cuBLASLt, as a linear layer calls it: x @ weight.T. Nothing is tuned."""

from __future__ import annotations

import functools
import random
import statistics
from collections.abc import Callable, Sequence

import torch

import warploom as wl
from benchmarks.method import DEVICE, GPU, Cases, Operands, Result, normal, race

Shape = tuple[int, int, int]
Product = Callable[..., torch.Tensor]

STANDARD: list[Shape] = [
    (2048, 2048, 2048),
    (4096, 4096, 4096),
    (8192, 8192, 8192),
    (4096, 14336, 4096),
    (4096, 4096, 14336),
    (128, 8192, 8192),
    (3000, 5000, 4104),
]
# The hidden size, the feed-forward size and the width of Q, K and V together, in models from 0.1 to 70 billion weights.
MODELS = [
    (768, 3072, 2304),
    (2048, 8192, 3072),
    (3584, 18944, 4608),
    (4096, 11008, 12288),
    (4096, 14336, 6144),
    (5120, 13824, 15360),
    (8192, 28672, 10240),
]


def model_shapes(count: int, seed: int) -> list[Shape]:
    """Layers of those models at random, with from 1 to 16384 tokens, uniform in the logarithm."""
    generator = random.Random(seed)

    def draw() -> Shape:
        hidden, inner, qkv = generator.choice(MODELS)
        n, k = generator.choice([(qkv, hidden), (hidden, hidden), (inner, hidden), (hidden, inner)])
        return round(2 ** generator.uniform(0, 14)), n, k

    return sorted(draw() for _ in range(count))


def cases() -> Cases:
    small = [(24, 128, 256)]
    groups: list[tuple[str, Callable[..., Result], list[Shape]]] = [
        ("bf16", plain, STANDARD),
        ("model layer", plain, model_shapes(30, seed=0)),
        ("fp8", functools.partial(fp8, rows=False, fast=False), [(4096,) * 3, (8192,) * 3]),
        ("fp8, row scales", functools.partial(fp8, rows=True, fast=False), [(8192,) * 3]),
        ("fp8, fast_accum", functools.partial(fp8, rows=False, fast=True), [(4096,) * 3, (8192,) * 3]),
        ("fp8, block scales", fp8_blocks, [(8192,) * 3]),
        ("bias and gelu_tanh", functools.partial(fused, "gelu_tanh"), [(8192, 4096, 1024)]),
        ("bias and gelu", functools.partial(fused, "gelu"), [(8192, 4096, 1024)]),
    ]
    return {
        f"matmul, {title}: {m} x {n} x {k}": functools.partial(measure, m, n, k)
        for title, measure, shapes in groups
        for m, n, k in (shapes if GPU else small)
    }


def summary(results: Sequence[tuple[str, Result]]) -> str:
    lines = []
    for title in ["matmul, bf16", "matmul, model layer"]:
        if ratios := [result.ours / result.theirs for name, result in results if name.startswith(f"{title}:")]:
            lines.append(
                f"\n{title}: geometric mean {statistics.geometric_mean(ratios):.3f}, lowest {min(ratios):.3f}."
            )
    return "\n".join(lines)


def product(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return a @ b.T


def plain(m: int, n: int, k: int) -> Result:
    def make() -> Operands:
        return [normal(m, k), normal(n, k)]

    return compare(lambda a, b: wl.ops.matmul(a, b.T), "cuBLAS", product, product, make, (m, n, k))


def fused(activation: str, m: int, n: int, k: int) -> Result:
    """cuBLASLt has only the tanh form of GELU, so that is the peer of both."""
    return compare(
        lambda a, b, bias: wl.ops.matmul(a, b.T, bias, activation),
        "cuBLASLt",
        lambda a, b, bias: torch._addmm_activation(bias, a, b.T, use_gelu=True),
        lambda a, b, bias: torch.nn.functional.gelu(a @ b.T + bias),
        lambda: [normal(m, k), normal(n, k) / k**0.5, normal(n)],
        (m, n, k),
    )


def fp8(m: int, n: int, k: int, rows: bool, fast: bool) -> Result:
    def reference(a: torch.Tensor, b: torch.Tensor, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return a.float() @ b.float().T * x * y

    def peer(a: torch.Tensor, b: torch.Tensor, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return torch._scaled_mm(a, b.T, x, y, out_dtype=torch.bfloat16, use_fast_accum=fast)

    return compare(
        lambda a, b, x, y: wl.ops.matmul(a, b.T, scale_a=x, scale_b=y, fast_accum=fast),
        "torch._scaled_mm",
        peer if GPU else reference,
        reference,
        lambda: [*fp8_operands(m, n, k), *map(scales, [(m, 1), (1, n)] if rows else [(), ()])],
        (m, n, k),
    )


def fp8_blocks(m: int, n: int, k: int) -> Result:
    def reference(a: torch.Tensor, b: torch.Tensor, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        y = y.repeat_interleave(128, 0).repeat_interleave(128, 1)
        return (a.float() * x.repeat_interleave(128, 1)) @ (b.float().T * y)

    return compare(
        lambda a, b, x, y: wl.ops.matmul(a, b.T, scale_a=x, scale_b=y),
        "torch._scaled_mm",
        (lambda a, b, x, y: torch._scaled_mm(a, b.T, x, y, out_dtype=torch.bfloat16)) if GPU else reference,
        reference,
        # cuBLAS takes these scales only by columns.
        lambda: [*fp8_operands(m, n, k), scales((k // 128, m)).T, scales((n // 128, k // 128)).T],
        (m, n, k),
    )


def fp8_operands(m: int, n: int, k: int) -> Operands:
    return [normal(rows, k).to(torch.float8_e4m3fn) for rows in (m, n)]


def scales(shape: tuple[int, ...]) -> torch.Tensor:
    return torch.rand(shape, device=DEVICE) + 0.5


def compare(
    ours: Product, peer: str, theirs: Product, reference: Product, make: Callable[[], Operands], shape: Shape
) -> Result:
    def into_last(function: Product, *operands: torch.Tensor) -> None:
        # Both sides allocate their result. The last operand takes it over, with no copy.
        operands[-1].data = function(*operands[:-1])

    m, n, k = shape
    sides = [{name: functools.partial(into_last, side)} for name, side in [("Warploom", ours), (peer, theirs)]]
    flops = 2 * m * n * k
    calls = min(int(1.5e12 / flops) + 1, 40)
    (_, our_time), (_, their_time) = race(sides, lambda: [*make(), normal(m, n)], reference, calls)
    return Result("TFLOP/s", flops / 1e12 / our_time, peer, flops / 1e12 / their_time)
