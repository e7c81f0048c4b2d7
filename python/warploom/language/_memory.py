"""Loads, stores and atomics."""

from __future__ import annotations

from typing import Any

from warploom.language._builtin import Tile, builtin


@builtin
def load(
    pointer: Tile,
    mask: Tile = None,
    other: Tile = None,
    boundary_check: Any = (),
    padding_option: str = "",
    cache_modifier: str = "",
    eviction_policy: str = "",
    volatile: bool = False,
) -> Tile:
    """Reads through pointers or a block pointer. Masked elements touch no memory, and are `other` or zero."""


@builtin
def store(
    pointer: Tile,
    value: Tile,
    mask: Tile = None,
    boundary_check: Any = (),
    cache_modifier: str = "",
    eviction_policy: str = "",
) -> None:
    """Writes through pointers or a block pointer, converting the value to their element type."""


@builtin
def atomic_add(pointer: Tile, val: Tile, mask: Tile = None, sem: str | None = None, scope: str | None = None) -> Tile:
    """Adds to memory, and returns what was there. By default `sem` is "acq_rel" and `scope` is "gpu"."""


@builtin
def atomic_max(pointer: Tile, val: Tile, mask: Tile = None, sem: str | None = None, scope: str | None = None) -> Tile:
    """As `atomic_add`, keeping the greater value."""


@builtin
def atomic_min(pointer: Tile, val: Tile, mask: Tile = None, sem: str | None = None, scope: str | None = None) -> Tile:
    """As `atomic_add`, keeping the lesser value."""


@builtin
def atomic_and(pointer: Tile, val: Tile, mask: Tile = None, sem: str | None = None, scope: str | None = None) -> Tile:
    """As `atomic_add`, with a bitwise and."""


@builtin
def atomic_or(pointer: Tile, val: Tile, mask: Tile = None, sem: str | None = None, scope: str | None = None) -> Tile:
    """As `atomic_add`, with a bitwise or."""


@builtin
def atomic_xor(pointer: Tile, val: Tile, mask: Tile = None, sem: str | None = None, scope: str | None = None) -> Tile:
    """As `atomic_add`, with an exclusive or."""


@builtin
def atomic_xchg(pointer: Tile, val: Tile, mask: Tile = None, sem: str | None = None, scope: str | None = None) -> Tile:
    """As `atomic_add`, replacing the value."""


@builtin
def atomic_cas(pointer: Tile, cmp: Tile, val: Tile, sem: str | None = None, scope: str | None = None) -> Tile:
    """Writes `val` where memory holds the bits of `cmp`, and returns what was there."""


@builtin
def debug_barrier() -> None:
    """Waits for all the threads of the program, or of the role, and orders their accesses to memory."""


@builtin
def make_block_ptr(base: Tile, shape: Any, strides: Any, offsets: Tile, block_shape: Any, order: Any) -> Tile:
    """Points to the block at `offsets` in a strided tensor, for `load`, `store` and `advance`."""


@builtin
def advance(base: Tile, offsets: Tile) -> Tile:
    """A block pointer that has moved by `offsets`."""


@builtin
def make_tensor_descriptor(
    base: Tile, shape: Any, strides: Any, block_shape: Any, padding_option: str = "zero"
) -> Tile:
    """Describes a tensor whose last stride is 1. It has `load`, `store`, `gather`, `scatter` and atomics."""


@builtin
def load_tensor_descriptor(desc: Any, offsets: Tile) -> Tile:
    """`desc.load(offsets)`: the block at `offsets`, padded outside the tensor."""


@builtin
def store_tensor_descriptor(desc: Any, offsets: Tile, value: Tile) -> None:
    """`desc.store(offsets, value)`: writes the part of the block that is inside the tensor."""
