"""Tensor descriptors that the host makes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any


class TensorDescriptor:
    """A tensor of one to five axes, which a kernel loads and stores a block at a time.

    `base` is aligned to 16 bytes. `strides` count elements: the last is 1, and the others are multiples of 16 bytes.
    A load outside `shape` finds `padding`, "zero" or "nan", and a store there does nothing. The fields may be
    assigned; each launch checks them, and names the argument that breaks a rule.
    """

    def __init__(
        self, base: Any, shape: Sequence[int], strides: Sequence[int], block_shape: Sequence[int], padding: str = "zero"
    ) -> None:
        self.base = base
        self.shape = shape
        self.strides = strides
        self.block_shape = block_shape
        self.padding = padding

    @staticmethod
    def from_tensor(tensor: Any, block_shape: Sequence[int], padding: str = "zero") -> TensorDescriptor:
        """Describes the whole of a PyTorch tensor or a NumPy array."""
        if hasattr(tensor, "stride"):
            return TensorDescriptor(tensor, tensor.shape, tensor.stride(), block_shape, padding)
        if any(stride % tensor.itemsize for stride in tensor.strides):
            raise ValueError(f"the strides {tensor.strides} are not whole elements of {tensor.itemsize} bytes")
        strides = [stride // tensor.itemsize for stride in tensor.strides]
        return TensorDescriptor(tensor, tensor.shape, strides, block_shape, padding)

    def __repr__(self) -> str:
        layout = f"shape={list(self.shape)}, strides={list(self.strides)}, block_shape={list(self.block_shape)}"
        return f"TensorDescriptor({self.base.dtype}, {layout}, padding={self.padding!r})"
