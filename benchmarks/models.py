"""Whole Hugging Face models under `torch.compile`, against eager PyTorch and Inductor.

Each has four layers and random bf16 weights, and takes 8 sequences of 1,024 tokens. The forward pass returns logits; a
training step is the loss and its gradients, without dropout or an optimizer.
"""

from __future__ import annotations

import contextlib
import functools
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch

from benchmarks.method import DEVICE, GPU, HEAT_ROUNDS, Cases, Result, capture, host_seconds, take_turns

BATCH, LENGTH, LAYERS = (8, 1024, 4) if GPU else (2, 8, 1)
# Hidden size, heads, heads of keys, inner size and vocabulary. The wide Llama has TinyLlama's.
SIZES = {
    "GPT-2": (768, 12, 12, 3072, 50257),
    "Llama": (768, 12, 4, 2048, 32000),
    "wide Llama": (2048, 32, 4, 5632, 32000),
}
TINY = (32, 2, 1, 64, 50)
PEER = "Inductor" if GPU else "eager"


def cases() -> Cases:
    return {
        f"{name}, {'training step' if training else 'forward'}": functools.partial(measure, name, training)
        for name in (SIZES if GPU else ["GPT-2"])
        for training in ((False, True) if GPU else (False,))
    }


def measure(name: str, training: bool) -> Result:
    return compare(prepare(name, training))


@dataclass
class Side:
    run: Callable[[], list[torch.Tensor]]
    # The first call, and the part of it that the backend takes for itself, after Dynamo and AOTAutograd.
    first_seconds: float = 0.0
    own_seconds: float = 0.0


def prepare(name: str, training: bool) -> dict[str, Side]:
    """Compiles the model for each backend, with empty caches."""
    # Past its limit of recompilations Dynamo would run both sides in eager mode.
    torch.compiler.reset()
    model = build(name).train(training)
    tokens = torch.randint(model.config.vocab_size, (BATCH, LENGTH), device=DEVICE)
    weights = list(model.parameters())

    def step(model: Any) -> list[torch.Tensor]:
        with torch.set_grad_enabled(training):
            result = model(tokens, labels=tokens if training else None, use_cache=False)
            if not training:
                return [result.logits]
            loss = result.loss
            del result
            return [loss.detach(), *torch.autograd.grad(loss, weights)]

    sides = {"eager": Side(functools.partial(step, model))}
    for backend in ["Warploom", "Inductor"] if GPU else ["Warploom"]:
        warm_up(backend)
        with empty_caches(), clocked(backend) as (function, spent):
            side = sides[backend] = Side(functools.partial(step, torch.compile(model, backend=function, dynamic=False)))
            side.first_seconds = host_seconds(side.run)
            side.own_seconds = sum(spent)
        if not spent:
            raise AssertionError(f"{backend} compiled nothing")
    return sides


def compare(sides: dict[str, Side]) -> Result:
    for got, want in zip(sides["Warploom"].run(), sides["eager"].run()):
        error = (torch.dist(got, want) / want.norm()).item()
        if not error < 3e-2:
            raise AssertionError(f"wrong result: off by {error:.3g} of its norm")
    del got, want
    peaks = {name: peak_bytes(side.run) for name, side in sides.items()}
    plain = take_turns(
        {name: functools.partial(without_a_graph, side.run) for name, side in sides.items()}, HEAT_ROUNDS
    )
    times = take_turns({name: capture(side.run, [()]) for name, side in sides.items()})
    ours, theirs = sides["Warploom"], sides[PEER]
    notes = [
        f"{times['eager'] / times['Warploom']:.2f} of eager",
        f"without CUDA graphs {plain[PEER] / plain['Warploom']:.2f} of the peer",
        f"and {plain['eager'] / plain['Warploom']:.2f} of eager",
        f"peak {peaks['Warploom'] / 1e6:.0f} against {peaks[PEER] / 1e6:.0f} MB",
        f"the backend compiles in {ours.own_seconds:.2f} against {theirs.own_seconds:.2f} s",
        f"first call {ours.first_seconds:.1f} against {theirs.first_seconds:.1f} s",
    ]
    return Result("steps/s", 1 / times["Warploom"], PEER, 1 / times[PEER], "; ".join(notes))


def build(name: str) -> Any:
    import transformers

    hidden, heads, key_heads, inner, vocabulary = SIZES[name] if GPU else TINY
    common = {
        "hidden_size": hidden,
        "num_attention_heads": heads,
        "num_hidden_layers": LAYERS,
        "vocab_size": vocabulary,
    }
    if name == "GPT-2":
        config = transformers.GPT2Config(n_inner=inner, resid_pdrop=0.0, embd_pdrop=0.0, attn_pdrop=0.0, **common)
    else:
        config = transformers.LlamaConfig(intermediate_size=inner, num_key_value_heads=key_heads, **common)
    with torch.device(DEVICE):
        return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)


@functools.cache
def warm_up(backend: str) -> None:
    """So that no clock covers an import, or the start of Inductor's workers."""
    x = torch.ones(8, 8, device=DEVICE, requires_grad=GPU)
    with clocked(backend) as (function, _):
        torch.compile(lambda x: (x @ x).cos().sum(0).sin(), backend=function)(x)


@contextlib.contextmanager
def clocked(backend: str) -> Iterator[tuple[Any, list[float]]]:
    """The backend, and the seconds that it spends from ATen's graphs to kernels that are ready to launch."""
    spent: list[float] = []

    def timed(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def run(*args: Any, **kwargs: Any) -> Any:
            start = time.perf_counter()
            result = function(*args, **kwargs)
            spent.append(time.perf_counter() - start)
            return result

        return run

    with contextlib.ExitStack() as stack:

        def watch(owner: Any, name: str) -> None:
            stack.enter_context(mock.patch.object(owner, name, timed(getattr(owner, name))))

        if backend == "Warploom":
            from warploom.fusion import _attention, _program

            watch(_attention, "rewrite_all")
            watch(_program.Program, "__init__")
            watch(_program.Program, "_compile")
            yield "warploom", spent
        else:
            from torch._inductor import compile_fx

            watch(compile_fx, "_recursive_joint_graph_passes")
            yield functools.partial(compile_fx.compile_fx, inner_compile=timed(compile_fx.compile_fx_inner)), spent


@contextlib.contextmanager
def empty_caches() -> Iterator[None]:
    """The driver reads `CUDA_CACHE_PATH` only when it starts, so that is for the command to set."""
    from torch._inductor.utils import fresh_cache

    from warploom.fusion import _program

    _program.jit.cache_clear()
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, WARPLOOM_CACHE_DIR=folder):
        with fresh_cache(delete=False):
            yield


def peak_bytes(run: Callable[[], object]) -> int:
    """Beyond the weights."""
    if not GPU:
        return 0
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    run()
    return torch.cuda.max_memory_allocated() - before


def without_a_graph(run: Callable[[], object]) -> float:
    def several() -> None:
        for _ in range(calls):
            run()
        wait()

    calls, wait = (5, torch.cuda.synchronize) if GPU else (1, lambda: None)
    wait()
    return host_seconds(several) / calls
