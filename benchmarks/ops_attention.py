"""`wl.ops.attention` in bf16 and fp8, against cuDNN."""

from __future__ import annotations

import contextlib
import functools

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

import warploom as wl
from benchmarks.method import GPU, Cases, Operands, Result, normal, race_operators, with_gradients

# Batch, heads, the keys' heads, length and dim.
Shape = tuple[int, int, int, int, int]
LONG, LONGER = (4, 16, 16, 4096, 128), (1, 16, 16, 16384, 128)
# Those of GPT-2, and of TinyLlama.
MODELS = [(8, 12, 12, 1024, 64), (8, 32, 4, 1024, 64)]
# A shape; causal; with the backward pass.
SHAPES: list[tuple[Shape, bool, bool]] = [
    *((shape, causal, False) for shape in (LONG, LONGER) for causal in (False, True)),
    ((4, 32, 32, 4096, 64), False, False),
    ((4, 8, 8, 4096, 256), False, False),
    *((shape, True, False) for shape in MODELS),
    *((LONG, causal, True) for causal in (False, True)),
    ((4, 32, 32, 4096, 64), False, True),
    *((shape, True, True) for shape in MODELS),
]
TINY = (1, 1, 1, 64, 64)
# Batch, heads, the keys' heads, keys.
DECODING = [(1, 32, 8, 32768), (8, 32, 8, 32768)] if GPU else [(1, 2, 1, 128)]


def cases() -> Cases:
    found: Cases = {}
    for shape, causal, backward in SHAPES if GPU else [(TINY, True, True)]:
        title = f"{title_of(shape)}{', causal' * causal}{', forward and backward' * backward}"
        found[title] = functools.partial(measure, shape, causal, backward)
    for fast in [False, True] if GPU else [True]:
        shape = LONGER if GPU else TINY
        found[f"{title_of(shape)}, {'fast_fp8' if fast else 'fp8'}"] = functools.partial(measure_fp8, shape, fast)
    for sizes in DECODING:
        title = "ops.attention decoding, batch {}, {} heads on {}, {} keys".format(*sizes)
        found[title] = functools.partial(measure_decoding, *sizes)
    return found


def title_of(shape: Shape) -> str:
    batch, heads, k_heads, length, dim = shape
    return f"ops.attention {batch} x {heads}{f' on {k_heads}' * (heads != k_heads)} x {length} x {dim}"


def cudnn(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool = False) -> torch.Tensor:
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION) if GPU else contextlib.nullcontext():
        grouped = q.shape[1] != k.shape[1]
        return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=grouped)


def measure(shape: Shape, causal: bool, backward: bool) -> Result:
    sides = {
        "ours": functools.partial(wl.ops.attention, causal=causal),
        "theirs": functools.partial(cudnn, causal=causal),
    }
    runs = {name: with_gradients(run) if backward else run for name, run in sides.items()}
    batch, heads, k_heads, length, dim = shape
    # The backward pass counts as five products, against the forward's two.
    flops = 4 * batch * heads * length**2 * dim * (0.5 if causal else 1) * (3.5 if backward else 1)
    counts = [heads, k_heads, k_heads, heads][: 3 + backward]
    times = race_operators(runs, lambda: [normal(batch, n, length, dim) for n in counts], calls=int(2e12 / flops) + 1)
    return Result("TFLOP/s", flops / 1e12 / times["ours"], "cuDNN", flops / 1e12 / times["theirs"])


def measure_fp8(shape: Shape, fast: bool) -> Result:
    """PyTorch has no attention in fp8, so cuDNN gets the same numbers in bf16."""
    batch, heads, _, length, dim = shape

    def make() -> Operands:
        narrow = [normal(batch, heads, length, dim).to(torch.float8_e4m3fn) for _ in range(3)]
        return narrow + [x.to(torch.bfloat16) for x in narrow]

    sides = {"ours": lambda *x: wl.ops.attention(*x[:3], fast_fp8=fast), "theirs": lambda *x: cudnn(*x[3:])}
    # With `fast_fp8` the probabilities keep 4 bits.
    times = race_operators(sides, make, calls=1, tolerance=2**-4 if fast else 1e-2)
    teraflops = 4 * batch * heads * length**2 * dim / 1e12
    return Result("TFLOP/s", teraflops / times["ours"], "cuDNN in bf16", teraflops / times["theirs"])


def measure_decoding(batch: int, heads: int, k_heads: int, keys: int) -> Result:
    def make() -> Operands:
        return [normal(batch, heads, 1, 128), *(normal(batch, k_heads, keys, 128) for _ in range(2))]

    # A copy of the keys moves as many bytes as reading the keys and the values does.
    times = race_operators(
        {"ours": wl.ops.attention, "theirs": cudnn, "copy": lambda q, k, v: k.clone()}, make, calls=8
    )
    gigabytes = 2 * batch * k_heads * keys * 128 * 2 / 1e9
    notes = f"{times['copy'] / times['ours']:.2f} of a copy"
    return Result("GB/s", gigabytes / times["ours"], "cuDNN", gigabytes / times["theirs"], notes)
