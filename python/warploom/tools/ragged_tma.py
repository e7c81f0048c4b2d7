"""Descriptors for a tensor that holds batches of unequal length, one after another along an axis.

A copy is clipped only at the end of the described tensor. So the ragged axis is described as having `END` rows, and a
batch of `size` rows is addressed as its last `size`. Two extra leading axes move the address back to where the batch
really is: one adds `offset + size` rows, and the other takes `END` rows away, by wrapping around 2**64.
"""

# Kernel bodies have no annotations.
# mypy: allow-untyped-defs, allow-incomplete-defs, allow-untyped-calls, disable-error-code="assignment,operator"

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import warploom.language as tl
from warploom.runtime.jit import jit
from warploom.tools.tensor_descriptor import TensorDescriptor

END = 1 << 30


def create_ragged_descriptor(T: Any, block_shape: Sequence[int], ragged_dim: int = 0) -> TensorDescriptor:
    """For a tensor of two or three axes, of which any but the last is the ragged one."""
    plain = TensorDescriptor.from_tensor(T, block_shape)
    shape, rank = list(plain.shape), len(plain.shape)
    axis = ragged_dim + rank if ragged_dim < 0 else ragged_dim
    if rank > 3 or not 0 <= axis < rank - 1 or shape[axis] > END:
        raise ValueError(f"a tensor of shape {shape} cannot be ragged along axis {ragged_dim}")
    shape[axis], row = END, plain.strides[axis]
    strides = [(1 << 64) // END - row, row, *plain.strides]
    return TensorDescriptor(T, [END + 1, END + 1, *shape], strides, [1, 1, *block_shape])


@jit
def _offsets(offset, size, coords, axis: tl.constexpr):
    return (END, offset + size, *coords[:axis], END - size + coords[axis], *coords[axis + 1 :])


@jit
def load_ragged(TMA, batch_offset, batch_size, coords, ragged_dim: tl.constexpr = 0):
    """A block of the batch, with zeros past its end."""
    block = TMA.load(_offsets(batch_offset, batch_size, coords, ragged_dim))
    return block.reshape(block.shape[2:])


@jit
def store_ragged(TMA, batch_offset, batch_size, coords, data, ragged_dim: tl.constexpr = 0):
    """Stores the part of a block that is within the batch."""
    TMA.store(_offsets(batch_offset, batch_size, coords, ragged_dim), data[None, None])


@jit
def atomic_add_ragged(TMA, batch_offset, batch_size, coords, data, ragged_dim: tl.constexpr = 0):
    """Adds the part of a block that is within the batch."""
    TMA.atomic_add(_offsets(batch_offset, batch_size, coords, ragged_dim), data[None, None])
