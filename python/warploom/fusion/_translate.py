"""Translates a graph of ATen operators for the planner. What has no lowering becomes a call of PyTorch's operator."""

from __future__ import annotations

import json
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from warploom import _native
from warploom.fusion import _structured  # noqa: F401 (It adds to the lowerings.)
from warploom.fusion._attention_operators import FILLS
from warploom.fusion._calls import Call, Slot
from warploom.fusion._graph import DTYPES, Graph, Unsupported, View
from warploom.fusion._pointwise import LOWERINGS
from warploom.fusion._sizes import Symbols, normal
from warploom.ops._matmul_config import card_of

# These only choose other strides over their first operand, and their example values say which.
VIEWS = {
    f"aten::{name}"
    for name in """
        view.default _unsafe_view _reshape_alias alias detach lift_fresh expand permute t transpose squeeze unsqueeze
        slice select split split_with_sizes unbind diagonal unfold
    """.split()
} | {"prims::broadcast_in_dim"}


class Opaque(NamedTuple):
    """A value that no kernel can use, and why."""

    node: int
    reason: str


class Translation:
    def __init__(self, module: GraphModule) -> None:
        self.nodes: list[Node] = list(module.graph.nodes)
        self.calls: list[Call] = []
        self.symbols = Symbols([node.meta.get("val") for node in self.nodes if node.op == "placeholder"])
        self.graph = Graph(self.symbols)
        self.values: dict[Node, Any] = {}
        self.uploaded: dict[Node, View] = {}
        # Beside a GPU's tensors, the host's are left to PyTorch and not to the simulator.
        examples = (node.meta.get("val") for node in self.nodes)
        self.device = next(
            (x.device for x in examples if isinstance(x, torch.Tensor) and x.is_cuda), torch.device("cpu")
        )
        for origin, node in enumerate(self.nodes[:-1]):
            self.graph.origin = origin
            if node.op == "placeholder":
                self.values[node] = self._given("Input", node.meta.get("val"))
            elif node.op == "get_attr":
                self.values[node] = self._call(node, _constant(operator.attrgetter(node.target)(module)), None)
            else:
                self.values[node] = self._operator(node)
        returned = self.nodes[-1].args[0]
        # What is returned but is no node, such as the `None` for an input that has no gradient, and its place.
        self.literals = [(at, x) for at, x in enumerate(returned) if not isinstance(x, Node)]
        outputs = [self._argument(self.values[x]) for x in returned if isinstance(x, Node)]
        card = card_of(self.device)
        graph = {"nodes": self.graph.nodes, "outputs": outputs, "specialized": self.symbols.specialized()}
        graph |= {"multiprocessors": card.multiprocessors, "overlap": card.hopper}
        self.plan: dict[str, Any] = json.loads(_native.plan_fusion(json.dumps(graph)))

    def _operator(self, node: Node) -> Any:
        example = node.meta.get("val")
        if node.target is operator.getitem and type(self.values[node.args[0]]) in (list, tuple):
            return self.values[node.args[0]][node.args[1]]
        if isinstance(example, torch.SymInt) and self.symbols.are_bound(size := self.symbols.of(example)):
            return size
        try:
            return self._lower(node, example)
        except Unsupported as reason:
            return self._call(node, node.target, node.meta.get("custom", {}).get("warploom", str(reason)))

    def _lower(self, node: Node, example: Any) -> Any:
        target, graph = node.target, self.graph
        if not isinstance(target, torch._ops.OpOverload) or target._schema.is_mutable:
            raise Unsupported("it has no lowering")
        names = [f"{target._schema.name}.{target._overloadname}", target._schema.name]
        lowering = LOWERINGS.get(names[0], LOWERINGS.get(names[1]))
        if lowering is None and VIEWS.isdisjoint(names):
            raise Unsupported("it has no lowering")
        given = node.args, node.kwargs
        used: list[Node] = []
        # A cache of keys starts as an empty tensor, which need not cost the concatenation its kernel.
        if target is torch.ops.aten.cat.default:
            given = ([x for x in node.args[0] if not _is_empty(x.meta["val"])], *node.args[1:]), node.kwargs
        map_arg(given, used.append)
        uploads = torch.Tag.pointwise in target.tags and isinstance(example, torch.Tensor) and example.is_cuda
        operands = {x: self._operand(x) if uploads else self.values[x] for x in used}
        if reason := next((x.reason for x in operands.values() if isinstance(x, Opaque)), None):
            raise Unsupported(reason)
        if lowering is None:
            base, start = self.values[node.args[0]], self.symbols.of(node.args[0].meta["val"].storage_offset())

            def view(x: torch.Tensor) -> View:
                offset = normal(base.offset + self.symbols.of(x.storage_offset()) - start)
                if not self.symbols.are_bound(offset):
                    raise Unsupported("its offset depends on data")
                return self._layout(x)._replace(node=base.node, offset=offset)

            return view(example) if isinstance(example, torch.Tensor) else [view(x) for x in example]
        graph.result = self._layout(example)
        if not graph.is_dense(graph.result):
            raise Unsupported("its result's strides leave gaps")
        if node.kwargs.get("pin_memory"):
            raise Unsupported("it pins memory")
        args, kwargs = map_arg(given, operands.__getitem__)
        return graph.finish(lowering(graph, *args, **kwargs))

    def _layout(self, x: Any) -> View:
        if not isinstance(x, torch.Tensor):
            raise Unsupported("it takes a value that is known only when it runs")
        if x.layout != torch.strided or x.is_nested or x.is_conj() or x.is_neg() or x._is_zerotensor():
            raise Unsupported("a tensor is not plain strided memory")
        if x.dtype not in DTYPES:
            raise Unsupported(f"a tensor is {x.dtype}")
        if x.device != self.device:
            raise Unsupported(f"a tensor is on {x.device}, and the kernels run on {self.device}")
        shape, strides = tuple(map(self.symbols.of, x.shape)), tuple(map(self.symbols.of, x.stride()))
        if not self.symbols.are_bound(*shape, *strides):
            raise Unsupported("a size depends on data")
        if 0 in map(self.symbols.hint, shape):
            raise Unsupported("a tensor is empty")
        return View(-1, x.dtype, shape, strides)

    def _given(self, op: Any, example: Any) -> Any:
        try:
            layout = self._layout(example)
        except Unsupported as reason:
            opaque = Opaque(self.graph.add(op, torch.bool).node, str(reason))
            known = isinstance(example, torch.SymInt) and self.symbols.are_bound(self.symbols.of(example))
            return self.symbols.of(example) if known else opaque
        return self.graph.add(op, layout.dtype, layout.shape, layout.strides)

    def _call(self, node: Node, function: Callable[..., Any], reason: str | None) -> Any:
        example, graph = node.meta.get("val"), self.graph
        if node.op == "get_attr" and example is None:
            example = function()
        several = isinstance(example, list | tuple) and all(user.target is operator.getitem for user in node.users)
        arguments = [self._argument(self.values[x]) for x in node.all_input_nodes]
        ordered = node.is_impure() or not isinstance(function, torch._ops.OpOverload)
        fills = function in FILLS and all(isinstance(self.values[x], View) for x in node.all_input_nodes)
        op = {"index": len(self.calls), "arguments": arguments, "ordered": ordered, "fills": fills}
        call = graph.add({"Call": op}, torch.bool)
        # A result that nothing takes may be anything, such as a workspace whose size is the library's own affair.
        taken = {user.args[1] for user in node.users if user.users} if several else set()
        examples = [x if at in taken or fills else None for at, x in enumerate(example)] if several else [example]
        results = [self._given({"Result": {"call": call.node}}, x) for x in examples]
        slots = {x: Slot(at) for at, x in enumerate(node.all_input_nodes)}
        template = map_arg((node.args, node.kwargs), slots.__getitem__)
        self.calls.append(Call(function, template, reason, several, [isinstance(x, View) for x in results], fills))
        return results if several else results[0]

    def _operand(self, node: Node) -> Any:
        """PyTorch lets a host tensor of no axes stand for a number, and traces a float that varies as one."""
        value, example, graph = self.values[node], node.meta.get("val"), self.graph
        on_host = isinstance(example, torch.Tensor) and example.is_cpu and example.ndim == 0 and example.dtype in DTYPES
        if not (isinstance(value, Opaque) and on_host and self.device.type == "cuda"):
            return value
        if node not in self.uploaded:
            op = {"index": len(self.calls), "arguments": [self._argument(value)], "ordered": False, "fills": False}
            call = graph.add({"Call": op}, torch.bool)
            self.uploaded[node] = graph.add({"Result": {"call": call.node}}, example.dtype)
            self.calls.append(Call(_upload, ((Slot(0), self.device), {}), None, False, [True], False))
        return self.uploaded[node]

    def _argument(self, value: Any) -> dict[str, Any]:
        if isinstance(value, View):
            return {"View": self.graph.written(value)}
        return {"Whole": value.node} if isinstance(value, Opaque) else {"Size": self.symbols.written(value)}


def _is_empty(x: torch.Tensor) -> bool:
    return any(isinstance(extent, int) and extent == 0 for extent in x.shape)


def _upload(number: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Unlike a copy, this does not wait for the GPU, and can be captured."""
    return torch.full((), number.item(), dtype=number.dtype, device=device)


def _constant(value: Any) -> Callable[[], Any]:
    return lambda: value
