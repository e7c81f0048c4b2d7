"""Reductions, scans, sorting and other functions of whole tiles."""

from __future__ import annotations

from typing import Any

from warploom.language._builtin import Tile, builtin


@builtin
def zeros(shape: Any, dtype: Any) -> Tile:
    """A tile of zeros."""


@builtin
def zeros_like(input: Tile) -> Tile:
    """Zeros of the same shape and type."""


@builtin
def cdiv(x: Tile, div: Tile) -> Tile:
    """`(x + div - 1) // div`."""


@builtin
def sum(input: Tile, axis: int | None = None, keep_dims: bool = False, dtype: Any = None) -> Tile:
    """The sum along an axis, or of everything. Narrow integers are summed in 32 bits, floats in their own type."""


@builtin
def max(
    input: Tile,
    axis: int | None = None,
    return_indices: bool = False,
    return_indices_tie_break_left: bool = True,
    keep_dims: bool = False,
) -> Tile:
    """The greatest element along an axis, or of all. Types of fewer than 32 bits are widened."""


@builtin
def min(
    input: Tile,
    axis: int | None = None,
    return_indices: bool = False,
    return_indices_tie_break_left: bool = True,
    keep_dims: bool = False,
) -> Tile:
    """The least element along an axis, or of all. Types of fewer than 32 bits are widened."""


@builtin
def argmax(input: Tile, axis: int, tie_break_left: bool = True, keep_dims: bool = False) -> Tile:
    """The first position of the greatest element."""


@builtin
def argmin(input: Tile, axis: int, tie_break_left: bool = True, keep_dims: bool = False) -> Tile:
    """The first position of the least element."""


@builtin
def xor_sum(input: Tile, axis: int | None = None, keep_dims: bool = False) -> Tile:
    """The exclusive or along an axis."""


@builtin
def reduce_or(input: Tile, axis: int, keep_dims: bool = False) -> Tile:
    """The bitwise or along an axis."""


@builtin
def cumsum(input: Tile, axis: int = 0, reverse: bool = False, dtype: Any = None) -> Tile:
    """The running sums along an axis, each including its own element."""


@builtin
def cumprod(input: Tile, axis: int = 0, reverse: bool = False) -> Tile:
    """The running products along an axis, each including its own element."""


@builtin
def sigmoid(x: Tile) -> Tile:
    """`1 / (1 + exp(-x))`."""


@builtin
def softmax(x: Tile, dim: int | None = None, keep_dims: bool = False, ieee_rounding: bool = False) -> Tile:
    """The softmax along an axis, by default the first."""


@builtin
def sort(x: Tile, dim: int | None = None, descending: bool = False) -> Tile:
    """Sorts along the last axis, whose extent is a power of two."""


@builtin
def topk(x: Tile, k: int, dim: int | None = None) -> Tile:
    """The `k` greatest values along the last axis, in descending order."""


@builtin
def bitonic_merge(x: Tile, dim: int | None = None, descending: bool = False) -> Tile:
    """Sorts a last axis that rises and then falls, or the reverse."""


@builtin
def flip(x: Tile, dim: int | None = None) -> Tile:
    """Reverses an axis, by default the last."""


@builtin
def ravel(x: Tile, can_reorder: bool = False) -> Tile:
    """All the elements, as one row."""


@builtin
def interleave(a: Tile, b: Tile) -> Tile:
    """Alternates the elements of two tiles along the last axis."""


@builtin
def swizzle2d(i: Tile, j: Tile, size_i: Tile, size_j: Tile, size_g: Tile) -> Tile:
    """Reorders a grid's positions so that they walk groups of `size_g` rows a column at a time."""


def _log2(i: Any) -> int:
    return int(i).bit_length() - 1 if i > 0 else 0
