"""From Dynamo's graph, through AOTAutograd, to programs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.fx import GraphModule

from warploom.fusion._attention import with_our_attention
from warploom.fusion._decompositions import decompositions
from warploom.fusion._program import Program

# Sees each graph of ATen operators, and whether it is for "inference", or a "forward" or "backward" pass.
Observer = Callable[[str, GraphModule], object]


def backend(module: GraphModule, example_inputs: Sequence[Any], **settings: Any) -> Callable[..., Any]:
    """What `torch.compile(model, backend="warploom")` calls."""
    if settings:
        raise ValueError(f"the warploom backend has no modes or options, and was given {settings}")
    return compile_graph(module, example_inputs)


def compile_graph(
    module: GraphModule, example_inputs: Sequence[Any], observe: Observer = lambda *_: None
) -> Callable[..., Any]:
    def inference(graph: GraphModule, _: object) -> Program:
        observe("inference", graph)
        return Program(graph)

    def partition(*args: Any, **kwargs: Any) -> tuple[GraphModule, GraphModule]:
        forward, backward = min_cut_rematerialization_partition(*args, **kwargs)
        observe("forward", forward)
        observe("backward", backward)
        return forward, backward

    through_autograd = aot_autograd(
        fw_compiler=lambda graph, _: Program(graph),
        inference_compiler=inference,
        partition_fn=partition,
        decompositions=decompositions(),
    )
    return with_our_attention(module, lambda: through_autograd(module, example_inputs))
