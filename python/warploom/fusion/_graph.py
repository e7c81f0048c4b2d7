"""Builds the planner's graph, whose form is in `crates/fuse/src/graph.rs`."""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from warploom.fusion._sizes import Size, Symbols, normal

DTYPES = {
    torch.bool: "Bool",
    torch.uint8: "U8",
    torch.int8: "I8",
    torch.int16: "I16",
    torch.int32: "I32",
    torch.int64: "I64",
    torch.float16: "F16",
    torch.bfloat16: "BF16",
    torch.float32: "F32",
    torch.float64: "F64",
}
HALVES = (torch.float16, torch.bfloat16)


class Unsupported(Exception):
    """Why an operator runs in PyTorch."""


class View(NamedTuple):
    """A tensor: elements of one node's buffer."""

    node: int
    dtype: torch.dtype
    shape: tuple[Size, ...]
    strides: tuple[Size, ...]
    offset: Size = 0

    def permuted(self, axes: Sequence[int]) -> View:
        shape, strides = (tuple(sizes[axis] for axis in axes) for sizes in (self.shape, self.strides))
        return self._replace(shape=shape, strides=strides)

    def narrowed(self, axis: int, start: Size, end: Size) -> View:
        shape = replaced(self.shape, axis, normal(end - start))
        return self._replace(shape=shape, offset=normal(self.offset + start * self.strides[axis]))

    def unsqueezed(self, axis: int, count: int = 1) -> View:
        shape, strides = self.shape, self.strides
        return self._replace(
            shape=(*shape[:axis], *[1] * count, *shape[axis:]), strides=(*strides[:axis], *[0] * count, *strides[axis:])
        )

    def is_laid_out_as(self, other: View) -> bool:
        return all(extent == 1 or a == b for extent, a, b in zip(self.shape, self.strides, other.strides))


def replaced(sizes: Sequence[Size], axis: int, size: Size) -> tuple[Size, ...]:
    return (*sizes[:axis], size, *sizes[axis + 1 :])


def contiguous(shape: Sequence[Size]) -> tuple[Size, ...]:
    return tuple(normal(math.prod(shape[axis + 1 :])) for axis in range(len(shape)))


def widened(dtype: torch.dtype) -> torch.dtype:
    return torch.float32 if dtype in HALVES else dtype


class Graph:
    def __init__(self, symbols: Symbols) -> None:
        self.symbols = symbols
        self.nodes: list[dict[str, Any]] = []
        # The operator that is being translated, and the layout of its result.
        self.origin = 0
        self.result = View(-1, torch.bool, (), ())

    def add(
        self, op: Any, dtype: torch.dtype, shape: Sequence[Size] = (), strides: Sequence[Size] | None = None
    ) -> View:
        view = View(len(self.nodes), dtype, tuple(shape), contiguous(shape) if strides is None else tuple(strides))
        self.nodes.append({**self.written(view), "op": op, "dtype": DTYPES[dtype], "origin": self.origin})
        return view

    def like_result(self, op: Any, dtype: torch.dtype | None = None) -> View:
        return self.add(op, dtype or self.result.dtype, self.result.shape, self.result.strides)

    def written(self, view: View) -> dict[str, Any]:
        write = self.symbols.written
        shape, strides = [write(size) for size in view.shape], [write(stride) for stride in view.strides]
        return {"node": view.node, "shape": shape, "strides": strides, "offset": write(view.offset)}

    def map(self, function: str, *operands: Any, dtype: torch.dtype | None = None) -> View:
        """A function of operands that have its types already, in the result's shape. A number takes `dtype`."""
        dtype = dtype or self.result.dtype
        views = (x if isinstance(x, View) else self.number(x, widened(dtype)) for x in operands)
        written = [self.written(self.broadcast(view, self.result.shape)) for view in views]
        return self.like_result({"Map": {"function": function, "operands": written}}, dtype)

    def cast(self, x: Any, dtype: torch.dtype) -> View:
        if not isinstance(x, View):
            return self.cast(self.number(x, widened(dtype)), dtype)
        if x.dtype == dtype:
            return x
        # What is broadcast is converted before it is.
        small = x._replace(shape=tuple(1 if stride == 0 else extent for extent, stride in zip(x.shape, x.strides)))
        order = self.order(small)
        dense = contiguous([small.shape[axis] for axis in order])
        strides = [dense[order.index(axis)] for axis in range(len(order))]
        op = {"Map": {"function": "cast", "operands": [self.written(small)]}}
        return self.broadcast(self.add(op, dtype, small.shape, strides), x.shape)

    def operand(self, x: Any, dtype: torch.dtype | None = None) -> View:
        """As `cast`, but as in PyTorch's arithmetic a number is not rounded to 16 bits."""
        dtype = dtype or self.result.dtype
        return self.cast(x, dtype if isinstance(x, View) else widened(dtype))

    def number(self, value: Any, dtype: torch.dtype) -> View:
        if isinstance(value, complex):
            raise Unsupported("it takes a complex number")
        if not isinstance(value, int | float):
            return self.cast(self.add({"Size": self.symbols.written(value)}, torch.int64), dtype)
        if dtype.is_floating_point:
            return self.add({"Constant": struct.unpack("q", struct.pack("d", value))[0]}, dtype)
        if dtype != torch.bool and not torch.iinfo(dtype).min <= value <= torch.iinfo(dtype).max:
            raise Unsupported(f"{value} does not fit {dtype}")
        return self.add({"Constant": int(bool(value) if dtype == torch.bool else value)}, dtype)

    def broadcast(self, x: View, shape: Sequence[Size]) -> View:
        x, hint = x.unsqueezed(0, len(shape) - len(x.shape)), self.symbols.hint
        # PyTorch has guarded on which extents broadcast, so the values of this call decide for all.
        repeats = [own == 1 or (own != extent and hint(own) != hint(extent)) for own, extent in zip(x.shape, shape)]
        return x._replace(shape=tuple(shape), strides=tuple(0 if on else by for on, by in zip(repeats, x.strides)))

    def order(self, x: View) -> list[int]:
        """Its axes, from the slowest."""
        hint = self.symbols.hint
        return sorted(range(len(x.shape)), key=lambda axis: (-hint(x.strides[axis]), -hint(x.shape[axis])))

    def is_dense(self, x: View) -> bool:
        x = x.permuted(self.order(x))
        return x.is_laid_out_as(x._replace(strides=contiguous(x.shape)))

    def finish(self, x: View) -> View:
        """The operator's result: `x` in a buffer of its own, with the type and the strides that PyTorch gives it."""
        want, made = self.result, self.nodes[x.node]
        own = made["origin"] == self.origin and x.offset == 0 and x.shape == want.shape and x.is_laid_out_as(want)
        if not own or x.dtype != want.dtype:
            x = self.map("copy" if x.dtype == want.dtype else "cast", x)
        return want._replace(node=x.node)
