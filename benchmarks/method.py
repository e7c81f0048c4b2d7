"""How everything is timed.

A card throttles on power, so two kernels that tie can differ by 7% if one always runs first. Contenders therefore take
turns in shuffled order, and only ratios within one run mean anything.
"""

from __future__ import annotations

import random
import statistics
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import torch

GPU = torch.cuda.is_available()
DEVICE = "cuda" if GPU else "cpu"
ROUNDS = 21 if GPU else 1
HEAT_ROUNDS = 7 if GPU else 1
# Several times the L2 cache, so that no call finds its inputs there.
ROTATED_BYTES = 200e6 if GPU else 1

Key = TypeVar("Key")
# One call's tensors. The last is its output.
Operands = Sequence[torch.Tensor]
Run = Callable[..., object]
# Runs something, and returns the seconds that it took.
Timer = Callable[[], float]


@dataclass
class Result:
    unit: str
    ours: float
    peer: str
    theirs: float
    notes: str = ""


Cases = dict[str, Callable[[], Result]]


def normal(*shape: int) -> torch.Tensor:
    return torch.randn(shape, dtype=torch.bfloat16, device=DEVICE)


def take_turns(timers: Mapping[Key, Timer], rounds: int = ROUNDS) -> dict[Key, float]:
    """The median of each timer."""
    times: dict[Key, list[float]] = {key: [] for key in timers}
    for _ in range(rounds):
        for key in random.sample(list(timers), len(timers)):
            times[key].append(timers[key]())
    return {key: statistics.median(samples) for key, samples in times.items()}


def race(
    sides: Sequence[Mapping[str, Run]], make: Callable[[], Operands], reference: Callable[..., torch.Tensor], calls: int
) -> list[tuple[str, float]]:
    """For each side, the name of its best configuration and that one's seconds per call.

    Every configuration is checked, then captured in a graph of at least `calls` calls over rotating operands. One heat
    chooses each side's best, and those are timed afresh.
    """
    sets = [make()]
    while len(sets) * sum(tensor.nbytes for tensor in sets[0]) < ROTATED_BYTES:
        sets.append(make())
    want = reference(*(tensor.float() for tensor in sets[0][:-1]))
    schedule = sets * -(-calls // len(sets)) if GPU else sets
    timers = {}
    for side, configurations in enumerate(sides):
        for name, run in configurations.items():
            try:
                check(run, sets[0], want)
            except Exception as error:
                # Both compilers have an exception of this name, for a configuration that does not fit the card.
                if type(error).__name__ != "OutOfResources" or len(configurations) == 1:
                    raise
                print(f"  {name} does not fit", file=sys.stderr)
            else:
                timers[side, name] = capture(run, schedule)
    heat = take_turns(timers, HEAT_ROUNDS)
    print("  heat, us:", {f"{side}: {name}": round(t * 1e6, 1) for (side, name), t in heat.items()}, file=sys.stderr)
    best = [min((key for key in heat if key[0] == side), key=heat.__getitem__) for side in range(len(sides))]
    final = take_turns({key: timers[key] for key in best})
    return [(key[1], final[key]) for key in best]


def race_operators(
    sides: Mapping[str, Run], make: Callable[[], Operands], calls: int, tolerance: float = 1e-2
) -> dict[str, float]:
    """Seconds per call of functions that return their results. The first side is checked against the second."""
    sets = [make()]
    while len(sets) * sum(tensor.nbytes for tensor in sets[0]) < ROTATED_BYTES:
        sets.append(make())
    ours, theirs, *_ = [run(*sets[0]) for run in sides.values()]
    for got, want in zip(*((x,) if isinstance(x, torch.Tensor) else x for x in (ours, theirs))):
        error = ((got.float() - want.float()).norm() / want.float().norm()).item()
        if not error < tolerance:
            raise AssertionError(f"wrong result: off by {error:.3g} of its norm")
    schedule = sets * -(-calls // len(sets)) if GPU else sets
    return take_turns({name: capture(run, schedule) for name, run in sides.items()})


def with_gradients(run: Run) -> Run:
    """Forward and backward. The last operand is the gradient of the output."""

    def both(*operands: torch.Tensor) -> object:
        inputs = [tensor.detach().requires_grad_() for tensor in operands[:-1]]
        return torch.autograd.grad(run(*inputs), inputs, operands[-1])

    return both


def check(run: Run, operands: Operands, want: torch.Tensor) -> None:
    operands[-1].fill_(torch.nan)
    run(*operands)
    # Row by row, so that one wrong row among thousands shows.
    errors = (operands[-1].float() - want).norm(dim=-1) / want.norm(dim=-1)
    worst = errors.max().item()
    if not worst < 1e-2:
        raise AssertionError(f"wrong result: a row is off by {worst:.3g} of its norm")


def capture(run: Run, schedule: Sequence[Operands]) -> Timer:
    def run_all() -> None:
        for operands in schedule:
            run(*operands)

    if not GPU:
        return lambda: host_seconds(run_all) / len(schedule)

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        run_all()
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)

    def replay() -> float:
        # The untimed replay brings the card to this kernel's power, and hides the launch of the timed one.
        graph.replay()
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) / 1e3 / len(schedule)

    return replay


def host_seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start
