"""`wl.ops.softmax`, the norms and `sum` in bf16, against Inductor and against the bandwidth of a copy."""

from __future__ import annotations

import functools

import torch
import torch.nn.functional as F

import warploom as wl
from benchmarks.method import GPU, Cases, Operands, Result, Run, normal, race_operators, with_gradients

ELEMENTS = 2**27 if GPU else 2048
WIDTHS = [1024, 4096, 16384, 32768, 65536, 131072] if GPU else [1024]
BACKWARD_WIDTHS = [4096, 32768] if GPU else [1024]
# Ours, PyTorch's, and how many vectors they take.
OPERATORS: dict[str, tuple[Run, Run, int]] = {
    "softmax": (wl.ops.softmax, lambda x: x.softmax(-1), 0),
    "rms_norm": (wl.ops.rms_norm, lambda x, gain: F.rms_norm(x, x.shape[-1:], gain, 1e-6), 1),
    "layer_norm": (wl.ops.layer_norm, lambda x, gain, bias: F.layer_norm(x, x.shape[-1:], gain, bias), 2),
    "sum": (wl.ops.sum, lambda x: x.sum(), 0),
}


def cases() -> Cases:
    found = [("sum", WIDTHS[0], False)]
    for widths, backward in [(WIDTHS, False), (BACKWARD_WIDTHS, True)]:
        found += [(name, width, backward) for name in OPERATORS if name != "sum" for width in widths]
    return {
        f"ops.{name} {ELEMENTS // width} x {width}{', forward and backward' * backward}": functools.partial(
            measure, name, width, backward
        )
        for name, width, backward in found
    }


def measure(name: str, width: int, backward: bool, inductor: bool = GPU) -> Result:
    ours, theirs, vectors = OPERATORS[name]
    if inductor:
        # Each shape gets a compilation of its own, however many came before.
        torch.compiler.reset()
        theirs = torch.compile(theirs, dynamic=False)
    if backward:
        ours, theirs = with_gradients(ours), with_gradients(theirs)

    def make() -> Operands:
        rows = (ELEMENTS // width, width)
        return [normal(*shape) for shape in [rows, *[(width,)] * vectors, *[rows] * backward]]

    times = race_operators({"ours": ours, "theirs": theirs, "copy": lambda x, *_: x.clone()}, make, calls=4)
    passes = 5 if backward else 1 if name == "sum" else 2
    ours_rate, their_rate = (passes * ELEMENTS * 2 / 1e9 / times[side] for side in ["ours", "theirs"])
    notes = f"{ours_rate / (2 * ELEMENTS * 2 / 1e9 / times['copy']):.2f} of a copy"
    return Result("GB/s", ours_rate, "Inductor" if inductor else "PyTorch", their_rate, notes)
