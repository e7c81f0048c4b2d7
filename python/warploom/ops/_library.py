"""Registers functions as PyTorch operators."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import torch
from torch.autograd import forward_ad

Function = Callable[..., Any]
P = ParamSpec("P")
T = TypeVar("T")


def reverse_mode_only(operator: Callable[P, T]) -> Callable[P, T]:
    """PyTorch drops the tangents that reach a registered operator, so `jvp` would give zeros."""

    @functools.wraps(operator)
    def checked(*args: P.args, **kwargs: P.kwargs) -> T:
        if forward_ad._current_level >= 0:
            tensors = [value for value in (*args, *kwargs.values()) if isinstance(value, torch.Tensor)]
            if any(forward_ad.unpack_dual(tensor).tangent is not None for tensor in tensors):
                raise NotImplementedError(f"{operator.__qualname__} has no forward-mode derivative")
        return operator(*args, **kwargs)

    return checked


def define(
    name: str, run: Function, outputs: Function, backward: Function | None = None, setup_context: Function | None = None
) -> None:
    """Makes `torch.ops.warploom.<name>` from the annotations of `run`. `outputs` allocates its results, for tracing.

    `torch.library.custom_op` would do the same, but its first call imports all of PyTorch's compiler.
    """

    def refuse(*_: Any) -> None:
        raise NotImplementedError(f"warploom::{name} has no gradient: second derivatives are not supported")

    qualified = f"warploom::{name}"
    schema = torch.library.infer_schema(run, mutates_args=())
    torch.library.define(qualified, schema, tags=[torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides])
    torch.library.impl(qualified, "default", run)
    torch.library.register_fake(qualified, outputs)
    torch.library.register_autograd(qualified, backward or refuse, setup_context=setup_context)
