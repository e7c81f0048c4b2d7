"""Liger-Kernel's operators, forward and backward, with the same source under both compilers.

Each operator runs once under each, and the results are compared. The launches that it made are then replayed and timed
alone, without the PyTorch work around them. Every case has more than 200 MB of tensors, so nothing needs rotating.
The group is empty unless `liger_kernel` is installed.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import importlib.util
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any
from unittest import mock

import torch

import warploom
from benchmarks.method import DEVICE, GPU, Cases, Result, capture, normal, take_turns

PEER = "triton" if GPU else "warploom"
# Those of an 8B Llama. Losses get fewer tokens, since each token has a whole vocabulary.
TOKENS, HIDDEN, INNER, VOCABULARY, HEADS, LOSS_TOKENS = (
    (16384, 4096, 14336, 128256, 32, 1024) if GPU else (8, 256, 384, 1000, 4, 4)
)
HEAD = 128
CALLS = 4 if GPU else 1

Launches = list[Callable[[], object]]


def rows(width: int = HIDDEN) -> torch.Tensor:
    return normal(TOKENS, width).requires_grad_()


def weights(width: int = HIDDEN) -> torch.Tensor:
    return normal(width).requires_grad_()


def logits() -> torch.Tensor:
    return normal(LOSS_TOKENS, VOCABULARY)


def labels() -> torch.Tensor:
    return torch.randint(VOCABULARY, (LOSS_TOKENS,), device=DEVICE)


def rotary(*sections: int) -> list[torch.Tensor]:
    """Queries, keys, cosines and sines."""
    q, k = (normal(1, TOKENS, heads, HEAD).transpose(1, 2).requires_grad_() for heads in [HEADS, HEADS // 4])
    angles = normal(*sections, 1, TOKENS, HEAD)
    return [q, k, angles.cos(), angles.sin()]


def images() -> list[Any]:
    """In fp32: gradients are summed by atomics, and in bf16 their order alone changes the result by 4%."""
    channels = 2 * HEADS
    tensors = [normal(max(TOKENS // HEADS, 2), channels, HIDDEN // 2), normal(channels), normal(channels)]
    return [*(tensor.float().requires_grad_() for tensor in tensors), channels, HEADS, 1e-6]


# The arguments of each `liger_<name>` in `liger_kernel.transformers.functional`.
OPERATORS: dict[str, Callable[[], list[Any]]] = {
    "rms_norm": lambda: [rows(), weights(), 1e-6],
    "fused_add_rms_norm": lambda: [rows(), rows(), weights(), 1e-6],
    "layer_norm": lambda: [rows(), weights(), weights(), 1e-6],
    "group_norm": images,
    "poly_norm": lambda: [rows(), weights(3), normal(1)[0].requires_grad_()],
    "dyt": lambda: [rows(), weights(1), weights(), weights()],
    "swiglu": lambda: [rows(INNER), rows(INNER)],
    "geglu": lambda: [rows(INNER), rows(INNER)],
    "relu_squared": lambda: [rows(INNER)],
    "rope": rotary,
    "qwen2vl_mrope": lambda: [*rotary(3), [16, 24, 24]],
    "softmax": lambda: [rows()],
    "sparsemax": lambda: [rows()],
    "cross_entropy": lambda: [logits().requires_grad_(), labels()],
    "kl_div": lambda: [logits().log_softmax(-1).requires_grad_(), logits().softmax(-1)],
    # Narrow rows: with a whole vocabulary its four warps spill 36 KB a thread, under either compiler.
    "jsd": lambda: [normal(TOKENS, HIDDEN).log_softmax(-1).requires_grad_(), normal(TOKENS, HIDDEN).log_softmax(-1)],
    "tvd": lambda: [logits().softmax(-1).requires_grad_(), logits().softmax(-1)],
}
# Their forward kernel computes the gradient too, and backward only scales it in PyTorch.
ONE_KERNEL = {"jsd", "tvd"}


def cases() -> Cases:
    if importlib.util.find_spec("liger_kernel") is None:
        return {}
    return {
        f"Liger {name}, {direction}": functools.partial(measure, name, direction)
        for name in OPERATORS
        for direction in (["forward"] if name in ONE_KERNEL else ["forward", "backward"])
        # DyT's backward refuses host tensors.
        if GPU or name != "dyt"
    }


def measure(name: str, direction: str) -> Result:
    (ours, got), (theirs, want) = (run(compiler, name) for compiler in ["warploom", PEER])
    for index, (a, b) in enumerate(zip(got, want, strict=True)):
        error = ((a.float() - b.float()).norm() / b.float().norm()).item()
        if not error < 1e-2:
            raise AssertionError(f"result {index} is off by {error:.3g} of its norm")
    timers = {
        side: capture(lambda *launches: [launch() for launch in launches], [made[direction]] * CALLS)
        for side, made in enumerate([ours, theirs])
    }
    our_time, their_time = take_turns(timers).values()
    notes = f"{our_time * 1e6:.0f} us against {their_time * 1e6:.0f}"
    return Result("calls/s", 1 / our_time, PEER.capitalize(), 1 / their_time, notes)


def run(compiler: str, name: str) -> tuple[dict[str, Launches], list[torch.Tensor]]:
    """The launches of each direction, and the outputs and gradients."""
    operator = getattr(libraries()[compiler], f"liger_{name}")
    # The first pass tunes, which launches more than the second does.
    for _ in range(2):
        torch.manual_seed(0)
        arguments = OPERATORS[name]()
        with recording(compiler) as forward:
            outputs = operator(*arguments)
        outputs = [output for output in (outputs if isinstance(outputs, tuple) else [outputs]) if output is not None]
        results = [output.detach().clone() for output in outputs]
        inputs = [argument for argument in arguments if getattr(argument, "requires_grad", False)]
        with recording(compiler) as backward:
            gradients = torch.autograd.grad(outputs, inputs, [torch.randn_like(output) for output in outputs])
    return {"forward": forward, "backward": backward}, results + [gradient.clone() for gradient in gradients]


@contextlib.contextmanager
def recording(compiler: str) -> Iterator[Launches]:
    kernel_class = importlib.import_module(compiler).JITFunction
    launch, launches = kernel_class.run, []

    def record(*args: Any, **kwargs: Any) -> Any:
        launches.append(functools.partial(launch, *args, **kwargs))
        return launch(*args, **kwargs)

    with mock.patch.object(kernel_class, "run", record):
        yield launches


@functools.cache
def libraries() -> dict[str, ModuleType]:
    """One copy of the package for each compiler."""
    with_triton = importlib.import_module("liger_kernel.transformers.functional")
    for module in [module for module in sys.modules if module.partition(".")[0] == "liger_kernel"]:
        del sys.modules[module]
    warploom.replace_triton("liger_kernel")
    return {"triton": with_triton, "warploom": importlib.import_module("liger_kernel.transformers.functional")}
