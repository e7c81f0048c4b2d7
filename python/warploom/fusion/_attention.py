"""Sends `scaled_dot_product_attention` to our kernels, in Dynamo's graph, so that autograd sees our operator."""

from __future__ import annotations

import copy
import types
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from warploom.fusion._attention_operators import attend
from warploom.fusion._graph import HALVES, Unsupported
from warploom.fusion._masks import Mask
from warploom.ops import _attention as ops

PARAMETERS = ["query", "key", "value", "attn_mask", "dropout_p", "is_causal", "scale", "enable_gqa"]


def with_our_attention(module: GraphModule, compile: Callable[[], Callable[..., Any]]) -> Callable[..., Any]:
    """Rewrites the module and compiles it. Should other sizes make a mask mean something else, it runs as it was."""
    # A checkpointed function is a module of its own. Its sizes are not known here, when it is called.
    for inner in module.modules():
        if inner is not module and isinstance(inner, GraphModule):
            rewrite_all(inner, sizes_may_vary=False)
    original = (
        copy.deepcopy(module.graph)
        if any(x.target is F.scaled_dot_product_attention for x in module.graph.nodes)
        else None
    )
    varying = [mask for mask in rewrite_all(module, sizes_may_vary=True) if mask.places and mask.meaning is not None]
    if not varying:
        return compile()
    unchanged, compiled = GraphModule(module, original), compile()
    return lambda *inputs: (compiled if all(mask.holds(inputs) for mask in varying) else unchanged)(*inputs)


def rewrite_all(module: GraphModule, sizes_may_vary: bool) -> list[Mask]:
    masks: dict[Node, Mask] = {}
    targets = (F.scaled_dot_product_attention, F.multi_head_attention_forward)
    calls = [node for node in module.graph.nodes if node.target in targets]
    for node in calls:
        try:
            if node.target is F.multi_head_attention_forward:
                node.target = multi_head_attention
            else:
                rewrite(node, masks, sizes_may_vary)
        except Unsupported as reason:
            node.meta["custom"] = {**node.meta.get("custom", {}), "warploom": str(reason)}
    if calls:
        module.recompile()
    return list(masks.values())


def require(condition: Any, what: str) -> None:
    if not statically_known_true(condition):
        raise Unsupported(f"our attention needs {what}")


def check(q: Tensor, k: Tensor, v: Tensor, dtype: torch.dtype, dropout: Any, causal: Any, scale: Any) -> None:
    require(dtype in HALVES, "fp16 or bf16")
    plain = all(type(x).__name__ in ("FakeTensor", "FunctionalTensor") and not x.is_nested for x in (q, k, v))
    require(plain and q.device.type in ("cpu", "cuda") and q.ndim == k.ndim == v.ndim == 4, "dense tensors of 4 axes")
    require(not any(torch._C._functorch.is_functorch_wrapped_tensor(x) for x in (q, k, v)), "to run outside torch.func")
    require(dropout == 0, "no dropout")
    require(isinstance(causal, bool) and not isinstance(scale, Node), "constant options")
    require(scale is None or 1e-30 < scale < 1e30, "a positive scale")
    require(sym_eq((*k.shape, k.shape[0]), (*v.shape, q.shape[0])), "one batch, and values shaped like keys")
    # These two are fixed by the model, so a guard on them costs nothing.
    require(bool(q.shape[3] % 8 == 0) and bool(q.shape[3] <= ops.MAX_DIM), "a head size of 8, 16, ... or 256")
    require(bool(q.shape[1] % k.shape[1] == 0) if q.numel() and k.numel() else False, "keys that heads share evenly")
    trains = any(x.requires_grad for x in (q, k, v))
    require(not (trains and torch.are_deterministic_algorithms_enabled()), "leave to sum in any order")
    require(not causal or q.shape[2] == k.shape[2], "as many queries as keys, to be causal as PyTorch is")


def rewrite(node: Node, masks: dict[Node, Mask], sizes_may_vary: bool) -> None:
    given = dict(zip(PARAMETERS, node.args), **node.kwargs)
    operands = [given[name] for name in PARAMETERS[:3]]
    require(all("example_value" in x.meta for x in (*operands, node)), "operands that were traced")
    q, k, v, result = (x.meta["example_value"] for x in (*operands, node))
    mask, causal, scale = given.get("attn_mask"), given.get("is_causal", False), given.get("scale")
    check(q, k, v, result.dtype, given.get("dropout_p", 0), causal, scale)
    by_token = not result.is_contiguous()
    require(not by_token or result.transpose(1, 2).is_contiguous(), "its result laid out by head or by token")
    if mask is not None:
        require(not causal, "a mask or `is_causal`, and not both")
        if mask not in masks:
            masks[mask] = Mask(mask, q.shape[2], k.shape[2])
        known = masks[mask].meaning is not None and (sizes_may_vary or not masks[mask].places)
        require(known, "a mask that depends on no tensor, and is causal or hides nothing")
        require(sym_eq(masks[mask].lengths, (q.shape[2], k.shape[2])), "one size for each mask")
        causal = masks[mask].meaning == "causal"
    shared = [unrepeated(x) for x in operands[1:]]
    if all(shared) and statically_known_true(sym_eq(*(tuple(x.meta["example_value"].shape) for x in shared if x))):
        with node.graph.inserting_before(node):
            operands[1:] = [node.graph.call_method("squeeze", (x, 2)) for x in shared]
    node.target, node.args, node.kwargs = attend, (*operands, causal, scale, by_token, result.dtype), {}


def multi_head_attention(*args: Any, **kwargs: Any) -> Any:
    """PyTorch's function, which Dynamo does not look into, with our attention in the place of the one that it calls."""

    def attention(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, dropout: float, causal: bool) -> Tensor:
        try:
            require(mask is None, "no mask")
            check(q, k, v, q.dtype, dropout, causal, None)
        except Unsupported as reason:
            with torch.fx.traceback.annotate({"warploom": str(reason)}):
                return F.scaled_dot_product_attention(q, k, v, mask, dropout, causal)
        return attend(q, k, v, causal, None, True, q.dtype)

    theirs = F.multi_head_attention_forward
    # Tracing overrides every function, and would send the call back to the original.
    plain = all(type(x).__name__ == "FunctionalTensor" for x in args if isinstance(x, Tensor))
    scope = {**theirs.__globals__, "scaled_dot_product_attention": attention, "has_torch_function": lambda _: not plain}
    return types.FunctionType(theirs.__code__, scope, argdefs=theirs.__defaults__)(*args, **kwargs)


def unrepeated(x: Node) -> Node | None:
    """If `x` is `y.expand(b, h, n, l, d).reshape(b, h * n, l, d)`, that `y`: our kernels share its heads themselves."""
    if x.op != "call_method" or x.target != "reshape" or x.args[0].op != "call_method" or x.args[0].target != "expand":
        return None
    y: Node = x.args[0].args[0]
    whole, expanded, source = (node.meta["example_value"] for node in (x, x.args[0], y))
    if source.ndim != 5 or expanded.ndim != 5 or whole._version or source._version:
        return None
    b, h, n, length, dim = expanded.shape
    same = sym_eq((*source.shape, *whole.shape), (b, h, 1, length, dim, b, h * n, length, dim))
    return y if statically_known_true(same) else None
