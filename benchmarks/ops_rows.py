"""`wl.ops.softmax`, the norms and `sum` in bf16, against Inductor and against the bandwidth of a copy."""

from __future__ import annotations

import functools

import torch
import torch.nn.functional as F

import warploom as wl
from benchmarks.method import GPU, Cases, Operands, Result, Run, normal, race_operators, with_gradients

ELEMENTS = 2**27 if GPU else 2048
WIDTHS = [1024, 4096, 12288, 32768, 50257, 65536, 131072] if GPU else [1024]
BACKWARD_WIDTHS = [1024, 4096, 32768, 131072] if GPU else [1024]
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


@functools.cache
def sides(name: str, backward: bool) -> dict[str, Run]:
    ours, theirs, _ = OPERATORS[name]
    if GPU:
        # Each shape gets a compilation of its own, however many came before.
        torch._dynamo.config.recompile_limit = max(torch._dynamo.config.recompile_limit, 64)
        theirs = torch.compile(theirs, dynamic=False, fullgraph=True)
    if backward:
        ours, theirs = with_gradients(ours), with_gradients(theirs)
    return {"ours": ours, "theirs": theirs, "copy": lambda x, *_: x.neg()}


def operands(name: str, width: int, backward: bool) -> Operands:
    rows = (ELEMENTS // width, width)
    return [normal(*shape) for shape in [rows, *[(width,)] * OPERATORS[name][2], *[rows] * backward]]


def measure(name: str, width: int, backward: bool) -> Result:
    times = race_operators(sides(name, backward), functools.partial(operands, name, width, backward), calls=4)
    gigabytes, passes = ELEMENTS // width * width * 2 / 1e9, 5 if backward else 1 if name == "sum" else 2
    ours, theirs = (passes * gigabytes / times[side] for side in ["ours", "theirs"])
    notes = f"{ours / (2 * gigabytes / times['copy']):.3f} of a copy"
    return Result("GB/s", ours, "Inductor" if GPU else "PyTorch", theirs, notes)
