"""`explain`: what the backend makes of a model."""

from __future__ import annotations

import collections
import dataclasses
import functools
import textwrap
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import GraphModule

from warploom.fusion._backend import compile_graph
from warploom.fusion._translate import Translation


@dataclasses.dataclass(frozen=True)
class Group:
    """One launch. Its `kind` is "pointwise", "reduction", "matmul" or "library", for an operator of `warploom.ops`."""

    graph: str
    kind: str
    operators: list[str]
    bytes_moved: int
    bytes_saved: int
    # The kernel, or the epilogue of the GEMM. A GEMM that adds at most a bias has none.
    source: str | None


@dataclasses.dataclass(frozen=True)
class Fallback:
    graph: str
    operator: str
    reason: str


@dataclasses.dataclass(frozen=True, repr=False)
class Explanation:
    graphs: list[str]
    groups: list[Group]
    fallbacks: list[Fallback]

    @property
    def bytes_saved(self) -> int:
        return sum(group.bytes_saved for group in self.groups)

    def __repr__(self) -> str:
        lines, sources = [], list(dict.fromkeys(group.source for group in self.groups if group.source))
        for graph in self.graphs:
            groups = [group for group in self.groups if group.graph == graph]
            fallbacks = collections.Counter((f.operator, f.reason) for f in self.fallbacks if f.graph == graph)
            saved = _amount(sum(group.bytes_saved for group in groups))
            lines.append(f"{graph}: groups {len(groups)}, fallbacks {fallbacks.total()}, saved {saved}")
            for group in groups:
                traffic = f", moves {_amount(group.bytes_moved)}, saves {_amount(group.bytes_saved)}"
                source = f", source {sources.index(group.source) + 1}" if group.source else ""
                lines.append(f"  {group.kind}{traffic * (group.kind != 'library')}{source}")
                lines += textwrap.wrap(" ".join(group.operators), 120, initial_indent="    ", subsequent_indent="    ")
            lines += [f"  in PyTorch, {count} x {name}: {reason}" for (name, reason), count in fallbacks.items()]
        lines += [f"\n# source {number}\n{source.rstrip()}" for number, source in enumerate(sources, 1)]
        return "\n".join(lines) or "PyTorch captured no graph"


def explain(model: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Explanation:
    """Compiles `model` and calls it once with these arguments. Print the result, or read its fields.

    If gradients are enabled it covers the backward pass too, without running that. Like `torch._dynamo.explain`, it
    makes `torch.compile` forget what it has compiled.
    """
    found = Explanation([], [], [])

    def observe(purpose: str, module: GraphModule) -> None:
        graph, translation = f"graph {len(found.graphs) + 1}, {purpose}", Translation(module)
        found.graphs.append(graph)
        for launch in translation.plan["launches"]:
            nodes = [translation.nodes[origin] for origin in launch["origins"]]
            operators = [str(node.target).removeprefix("aten.").split(".")[0] for node in nodes]
            source = None if launch["function"] is None else translation.plan["functions"][launch["function"]]["text"]
            saved = launch["bytes_unfused"] - launch["bytes"]
            found.groups.append(Group(graph, launch["kind"], operators, launch["bytes"], saved, source))
        for call in translation.calls:
            if call.is_ours:
                found.groups.append(Group(graph, "library", [str(call.function).rsplit(".", 1)[0]], 0, 0, None))
            elif call.reason is not None:
                found.fallbacks.append(Fallback(graph, _name(call.function), call.reason))

    torch.compiler.reset()
    try:
        torch.compile(model, backend=functools.partial(compile_graph, observe=observe))(*args, **kwargs)
    finally:
        torch.compiler.reset()
    return found


def _name(function: Any) -> str:
    return str(function) if isinstance(function, torch._ops.OpOverload) else getattr(function, "__name__", "a call")


def _amount(count: int) -> str:
    scale, unit = next((pair for pair in [(1e9, "GB"), (1e6, "MB"), (1e3, "kB")] if abs(count) >= pair[0]), (1, "B"))
    return f"{count / scale:.4g} {unit}"
