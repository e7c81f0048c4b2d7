"""Runs an operator in PyTorch, between the kernels of a program."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx.node import map_aggregate

from warploom.fusion._attention_operators import FILLS

# The shape, the strides and the type that the program takes a result to have.
Layout = tuple[Sequence[int], Sequence[int], torch.dtype]


class Slot(int):
    """Stands for one of the values that a call is given."""


class Call:
    def __init__(
        self,
        function: Callable[..., Any],
        arguments: Any,
        reason: str | None,
        several: bool,
        read: list[bool],
        fills: bool,
    ) -> None:
        """`read` says which results kernels may use. If there are not `several`, the function returns just one."""
        self.function, self.reason, self.several, self.read = function, reason, several, read
        (self.args, self.kwargs), self.fills = arguments, fills
        self.is_ours = isinstance(function, torch._ops.OpOverload) and function.namespace == "warploom"

    def __call__(self, values: Sequence[Any], layouts: Sequence[Layout]) -> list[Any]:
        args, kwargs = self._arguments(values)
        found = self.function(*args, **kwargs)
        results = zip(found if self.several else [found], self.read, layouts)
        return [laid_out(x, *layout) if read and x is not None else x for x, read, layout in results]

    def fill(self, values: Sequence[Any], results: Sequence[torch.Tensor]) -> None:
        FILLS[self.function](*results, *self._arguments(values)[0])

    def _arguments(self, values: Sequence[Any]) -> Any:
        return map_aggregate((self.args, self.kwargs), lambda x: values[x] if type(x) is Slot else x)

    def rehearse(self, device: torch.device, values: Sequence[Any], layouts: Sequence[Layout]) -> list[Any]:
        """Has no effect, and gives results that hold nothing."""
        return [
            torch.empty_strided(shape, strides, dtype=dtype, device=device) if read else None
            for read, (shape, strides, dtype) in zip(self.read, layouts)
        ]


def laid_out(x: torch.Tensor, shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype) -> Any:
    """Kernels are compiled for the traced strides. An operator, or a hook that saves tensors, may pick others."""
    if x.shape == shape and x.dtype == dtype and x.stride() == strides and not x.is_neg():
        return x
    if x.shape != shape:
        raise RuntimeError(f"a tensor has the shape {list(x.shape)}, and was traced with {list(shape)}")
    if x.dtype == dtype and not x.is_neg() and all(n == 1 or a == b for n, a, b in zip(shape, x.stride(), strides)):
        return x.as_strided(shape, strides)
    copy = x.new_empty_strided(shape, strides, dtype=dtype)
    once = tuple(slice(None) if stride else slice(1) for stride in strides)
    copy[once].copy_(x[once])
    return copy
