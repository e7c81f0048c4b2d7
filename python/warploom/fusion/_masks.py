"""Finds out what an attention mask means, if it is made from sizes alone.

Models build a causal mask from `arange` in many ways, so it is computed and looked at, once for each set of sizes.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.fx import Node
from torch.fx.node import map_arg
from torch.utils._python_dispatch import TorchDispatchMode


class NotConstant(Exception):
    pass


class OnlyPure(TorchDispatchMode):  # type: ignore[misc]
    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op.namespace not in ("aten", "prim") or torch.Tag.nondeterministic_seeded in op.tags:
            raise NotConstant
        return op(*args, **kwargs or {})


class Mask:
    """`meaning` is "causal", "open" or `None`. `places` are the inputs of the graph that hold the symbolic sizes."""

    def __init__(self, node: Node, queries: Any, keys: Any) -> None:
        self.lengths = (queries, keys)
        inputs = [x.meta.get("example_value") for x in node.graph.nodes if x.op == "placeholder"]
        symbols = {at: x.node for at, x in enumerate(inputs) if isinstance(x, torch.SymInt) and x.node.has_hint()}
        self.places = {at: symbol._expr for at, symbol in symbols.items()}
        self.steps: list[tuple[Node, str, Any, Any, Any, int]] = []
        self.sizes: dict[Node, Any] = {}
        self.seen: dict[tuple[int, ...], set[str]] = {}
        self.extents = [_expression(length) for length in self.lengths]
        try:
            self._collect(node)
            meanings = self._meanings(tuple(symbol.hint for symbol in symbols.values()))
        except NotConstant:
            meanings = set()
        # For one query a causal mask hides nothing either, and there "open" is what stays true for other lengths.
        self.meaning = max(meanings, default=None)

    def holds(self, inputs: Sequence[Any]) -> bool:
        return self.meaning in self._meanings(tuple(inputs[at] for at in self.places))

    def _collect(self, mask: Node) -> None:
        needed, stack = {mask}, [mask]
        while stack:
            node = stack.pop()
            example = node.meta.get("example_value")
            if isinstance(example, torch.SymInt | torch.Size):
                self.sizes[node] = _expression(example)
            elif node.op not in ("call_function", "call_method"):
                raise NotConstant
            else:
                stack += set(node.all_input_nodes) - needed
                needed |= set(node.all_input_nodes)
        for node in filter(lambda node: node in needed and node not in self.sizes, mask.graph.nodes):
            example = node.meta.get("example_value")
            if isinstance(example, torch.Tensor) and (example.requires_grad or example.is_inference()):
                raise NotConstant
            writes = example._version if isinstance(example, torch.Tensor) else 0
            self.steps.append((node, node.op, node.target, node.args, node.kwargs, writes))

    def _meanings(self, sizes: tuple[int, ...]) -> set[str]:
        if sizes not in self.seen:
            # Looking at the mask waits for the GPU, which a capture forbids.
            if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
                return set()
            with unset_fake_temporarily(), torch.inference_mode(False):
                try:
                    self.seen[sizes] = self._look(dict(zip(self.places.values(), sizes)))
                # Whatever fails here is left for the model itself to report.
                except Exception:
                    self.seen[sizes] = set()
        return self.seen[sizes]

    def _look(self, symbols: dict[Any, int]) -> set[str]:
        def evaluate(size: Any) -> Any:
            if isinstance(size, tuple):
                return torch.Size(map(evaluate, size))
            return size if isinstance(size, int) else int(size.subs(symbols))

        values = {node: evaluate(size) for node, size in self.sizes.items()}
        with OnlyPure():
            for node, op, target, *arguments, _ in self.steps:
                args, kwargs = map_arg(arguments, values.__getitem__)
                function = getattr(type(args[0]), target) if op == "call_method" else target
                values[node] = function(*args, **kwargs)
        # The graph may also have written to these tensors through nodes that the mask does not name.
        if any(writes != getattr(values[node], "_version", 0) for node, *_, writes in self.steps):
            return set()
        mask, (queries, keys) = values[self.steps[-1][0]], evaluate(tuple(self.extents))
        shown = mask if mask.dtype == torch.bool else mask == 0
        if mask.dtype != torch.bool and not (shown | (mask <= min(torch.finfo(mask.dtype).min, -1e4))).all():
            return set()
        causal = torch.ones(queries, keys, dtype=torch.bool, device=mask.device).tril(keys - queries)
        found = {"open": shown.all(), "causal": queries <= keys and (shown == causal).all()}
        return {meaning for meaning, holds in found.items() if holds}


def _expression(size: Any) -> Any:
    if isinstance(size, torch.Size):
        return tuple(map(_expression, size))
    return size if isinstance(size, int) else size.node.expr
