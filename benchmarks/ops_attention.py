"""`wl.ops.attention` in bf16, against cuDNN."""

from __future__ import annotations

import contextlib
import functools

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

import warploom as wl
from benchmarks.method import GPU, Cases, Operands, Result, normal, race_operators, with_gradients

# Batch, heads, length, dim; causal; with the backward pass.
SHAPES = [
    ((4, 16, 4096, 128), False, False),
    ((4, 16, 4096, 128), True, False),
    ((1, 16, 16384, 128), False, False),
    ((1, 16, 16384, 128), True, False),
    ((4, 32, 4096, 64), False, False),
    ((4, 8, 4096, 256), False, False),
    ((4, 16, 4096, 128), False, True),
    ((4, 16, 4096, 128), True, True),
]
# Batch, heads, the keys' heads, keys.
DECODING = [(1, 32, 8, 32768), (8, 32, 8, 32768)] if GPU else [(1, 2, 1, 128)]


def cases() -> Cases:
    found: Cases = {}
    for shape, causal, backward in SHAPES if GPU else [((1, 1, 64, 64), True, True)]:
        title = f"ops.attention {' x '.join(map(str, shape))}{', causal' * causal}{', forward and backward' * backward}"
        found[title] = functools.partial(measure, shape, causal, backward)
    for sizes in DECODING:
        title = "ops.attention decoding, batch {}, {} heads on {}, {} keys".format(*sizes)
        found[title] = functools.partial(measure_decoding, *sizes)
    return found


def cudnn(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool = False) -> torch.Tensor:
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION) if GPU else contextlib.nullcontext():
        grouped = q.shape[1] != k.shape[1]
        return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=grouped)


def measure(shape: tuple[int, int, int, int], causal: bool, backward: bool) -> Result:
    sides = {
        "ours": functools.partial(wl.ops.attention, causal=causal),
        "theirs": functools.partial(cudnn, causal=causal),
    }
    runs = {name: with_gradients(run) if backward else run for name, run in sides.items()}
    batch, heads, length, dim = shape
    # The backward pass counts as five products, against the forward's two.
    flops = 4 * batch * heads * length**2 * dim * (0.5 if causal else 1) * (3.5 if backward else 1)
    times = race_operators(runs, lambda: [normal(*shape) for _ in range(3 + backward)], calls=int(2e12 / flops) + 1)
    return Result("TFLOP/s", flops / 1e12 / times["ours"], "cuDNN", flops / 1e12 / times["theirs"])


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
