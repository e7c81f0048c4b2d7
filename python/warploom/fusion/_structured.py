"""The operators that move or combine elements: reductions, concatenations, lookups and products."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch

from warploom.fusion._graph import HALVES, Graph, Unsupported, View, replaced, widened
from warploom.fusion._pointwise import apply, lowers, scaled
from warploom.fusion._sizes import Size, normal, product

# Every element of a concatenation evaluates all of its pieces.
MAX_PIECES = 8
Axes = int | Sequence[int] | None


def axes_of(x: View, dim: Axes) -> list[int]:
    given = [dim] if isinstance(dim, int) else dim or range(len(x.shape))
    return sorted(axis % len(x.shape) for axis in given) if x.shape else []


def reduce(g: Graph, fold: str, x: View, dim: Axes, dtype: torch.dtype) -> View:
    """The operand is converted to `dtype`, and 16-bit floats are then folded in fp32."""
    axes, shape = axes_of(x, dim), g.result.shape
    x = x.permuted([axis for axis in range(len(x.shape)) if axis not in axes] + axes)
    kept = len(x.shape) - len(axes)
    if product(x.shape[kept:]) == 1:
        steps = iter(stride for extent, stride in zip(x.shape, x.strides) if extent != 1)
        return g.cast(x._replace(shape=shape, strides=tuple(0 if n == 1 else next(steps) for n in shape)), dtype)
    return g.add({"Reduce": {"fold": fold, "source": g.written(x), "kept": kept}}, dtype, shape)


def numeric(fold: str, g: Graph, x: View, dim: Axes = None, keepdim: bool = False, **_: Any) -> View:
    if g.result.dtype == torch.bool:
        return truth("Max" if fold in ("Sum", "Max") else "Min", g, x, dim or None)
    narrows = torch.promote_types(x.dtype, g.result.dtype) != g.result.dtype or not x.dtype.is_floating_point
    return reduce(g, fold, g.cast(x, g.result.dtype) if narrows else x, dim, g.result.dtype)


def truth(fold: str, g: Graph, x: View, dim: Axes = None, keepdim: bool = False) -> View:
    x = g.cast(x, torch.bool)
    # To these two, unlike the others, no axes does not mean all of them.
    return x if dim is not None and not isinstance(dim, int) and not dim else reduce(g, fold, x, dim, torch.int32)


lowers("sum.default sum.dim_IntList prims::sum")(functools.partial(numeric, "Sum"))
lowers("prod")(functools.partial(numeric, "Product"))
lowers("amax max.default")(functools.partial(numeric, "Max"))
lowers("amin min.default")(functools.partial(numeric, "Min"))
lowers("any")(functools.partial(truth, "Max"))
lowers("all")(functools.partial(truth, "Min"))


@lowers("mean")
def mean(g: Graph, x: View, dim: Axes = None, keepdim: bool = False, **_: Any) -> View:
    total = reduce(g, "Sum", x, dim, widened(g.result.dtype))
    return g.map("div", total, product([x.shape[axis] for axis in axes_of(x, dim)]))


def concat(g: Graph, pieces: Sequence[View], axis: int, shape: Sequence[Size] | None = None) -> View:
    pieces = [g.cast(piece, g.result.dtype) for piece in pieces if piece.shape[axis] != 0]
    op = {"Concat": {"axis": axis, "pieces": [g.written(piece) for piece in pieces]}}
    return g.like_result(op) if shape is None else g.add(op, g.result.dtype, shape)


@lowers("cat")
def cat(g: Graph, tensors: Sequence[View], dim: int = 0) -> View:
    if len(tensors) > MAX_PIECES:
        raise Unsupported(f"it joins more than {MAX_PIECES} tensors")
    return concat(g, tensors, dim % len(g.result.shape))


@lowers("constant_pad_nd")
def pad(g: Graph, x: View, amounts: Sequence[Size], value: Any = 0) -> View:
    if not all(isinstance(amount, int) for amount in amounts):
        raise Unsupported("its padding is symbolic")
    filler = g.cast(value, x.dtype)
    for axis, before, after in zip(reversed(range(len(x.shape))), amounts[::2], amounts[1::2]):
        x = x.narrowed(axis, max(-before, 0), x.shape[axis] + min(after, 0))
        if g.symbols.hint(x.shape[axis]) <= 0:
            raise Unsupported("it crops everything")
        if before > 0 or after > 0:
            left, right = (g.broadcast(filler, replaced(x.shape, axis, max(n, 0))) for n in (before, after))
            x = concat(g, [left, x, right], axis, replaced(x.shape, axis, g.result.shape[axis]))
    return x


@lowers("slice_scatter")
def slice_scatter(
    g: Graph, x: View, source: View, dim: int = 0, start: Size = None, end: Size = None, step: Size = 1
) -> View:
    axis, start = dim % len(x.shape), start or 0
    extent, length = x.shape[axis], source.shape[axis]
    if step != 1:
        raise Unsupported("its step is not 1")
    # PyTorch guarded on the sign of the start, and on whether it is clipped, when it sized the slice.
    if g.symbols.hint(start) < 0:
        start = start + extent if g.symbols.hint(normal(start + extent)) >= 0 else 0
    return concat(g, [x.narrowed(axis, 0, start), source, x.narrowed(axis, start + length, extent)], axis)


@lowers("select_scatter")
def select_scatter(g: Graph, x: View, source: View, dim: int, index: Size) -> View:
    return slice_scatter(g, x, source.unsqueezed(dim % len(x.shape)), dim, index)


@lowers("flip")
def flip(g: Graph, x: View, dims: Sequence[int]) -> View:
    for axis in axes_of(x, dims) if dims else []:
        offset = normal(x.offset + (x.shape[axis] - 1) * x.strides[axis])
        x = x._replace(strides=replaced(x.strides, axis, normal(-x.strides[axis])), offset=offset)
    return g.map("copy", x)


def look_up(g: Graph, x: View, strides: Sequence[Size], indices: dict[int, View], wraps: bool) -> View:
    """`strides` are those of `x` along the result's axes, and `indices` stand in for some of its own."""
    write, lookups = g.symbols.written, []
    for axis, index in indices.items():
        if index.dtype not in (torch.int32, torch.int64):
            raise Unsupported("it indexes by a mask")
        view = g.written(g.broadcast(index, g.result.shape))
        lookups.append(
            {"indices": view, "extent": write(x.shape[axis]), "stride": write(x.strides[axis]), "wraps": wraps}
        )
    source = g.written(x._replace(shape=g.result.shape, strides=tuple(strides)))
    return g.like_result({"Gather": {"source": source, "lookups": lookups}})


@lowers("embedding")
def embedding(g: Graph, weight: View, indices: View, *_: Any, **__: Any) -> View:
    rank = len(indices.shape)
    return look_up(g, weight, [*[0] * rank, weight.strides[1]], {0: indices.unsqueezed(rank)}, wraps=False)


@lowers("gather.default")
def gather(g: Graph, x: View, dim: int, indices: View, sparse_grad: bool = False) -> View:
    if not x.shape or not indices.shape:
        raise Unsupported("an operand has no axes")
    axis = dim % len(x.shape)
    return look_up(g, x, replaced(x.strides, axis, 0), {axis: indices}, wraps=False)


@lowers("index_select.default")
def index_select(g: Graph, x: View, dim: int, indices: View) -> View:
    if not x.shape:
        raise Unsupported("its operand has no axes")
    axis = dim % len(x.shape)
    indices = indices.unsqueezed(len(indices.shape), len(x.shape) - axis - 1)
    return look_up(g, x, replaced(x.strides, axis, 0), {axis: indices}, wraps=False)


@lowers("index.Tensor")
def index(g: Graph, x: View, indices: Sequence[View | None]) -> View:
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    others = [stride for axis, stride in enumerate(x.strides) if axis not in given]
    # The axes of the indices take the place of those that they index, if those are neighbours, and else go first.
    first = min(given) if max(given) - min(given) < len(given) else 0
    strides = [*others[:first], *[0] * (len(g.result.shape) - len(others)), *others[first:]]
    aligned = {axis: index.unsqueezed(len(index.shape), len(others) - first) for axis, index in given.items()}
    return look_up(g, x, strides, aligned, wraps=True)


@lowers("mm.default bmm.default")
def multiply(g: Graph, a: View, b: View) -> View:
    if a.dtype == torch.float32 and torch.backends.cuda.matmul.fp32_precision != "tf32":
        raise Unsupported('our GEMM multiplies fp32 as tf32, which needs torch.set_float32_matmul_precision("high")')
    if a.dtype not in (*HALVES, torch.float32):
        raise Unsupported(f"our GEMM does not multiply {a.dtype}")
    return g.add({"Matmul": {"a": g.written(a), "b": g.written(b)}}, a.dtype, g.result.shape)


@lowers("addmm.default baddbmm.default")
def multiply_and_add(g: Graph, bias: View, a: View, b: View, *, beta: Any = 1, alpha: Any = 1) -> View:
    x: View = scaled(g, multiply(g, a, b), alpha)
    x = x if beta == 0 else apply("add", g, x, scaled(g, bias, beta))
    # The bias is added before the sums are rounded, so it must not be left to those who use them.
    g.nodes[x.node]["keep"] = True
    return x
