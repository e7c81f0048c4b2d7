"""Teaches `torch.library`'s two Triton functions to accept Warploom's kernels, for code that `replace_triton` covers.

PyTorch looks inside a `triton_op` to hand its kernels to Triton. One whose kernels are ours becomes an ordinary custom
operator instead: the compiler sees one opaque call, and learns the shapes of its results by running it with the
launches left out.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any

from warploom.runtime.jit import KernelInterface

_only_shapes = ContextVar("only_shapes", default=False)


class _Skipped(KernelInterface[Any]):
    def run(self, *args: Any, **kwargs: Any) -> None:
        return None


def adapt(library: Any, is_replaced: Callable[[Mapping[str, Any]], bool]) -> None:
    """Patches the module `torch.library`, once. Triton's own kernels and operators are treated as before."""
    if not hasattr(library, "wrap_triton") or hasattr(library.wrap_triton, "accepts_warploom"):
        return
    their_wrap, their_op = library.wrap_triton, library.triton_op

    @functools.wraps(their_wrap)
    def wrap_triton(kernel: Any, /) -> Any:
        if not isinstance(kernel, KernelInterface):
            return their_wrap(kernel)
        return _Skipped() if _only_shapes.get() else kernel

    @functools.wraps(their_op)
    def triton_op(name: str, fn: Any = None, /, **options: Any) -> Any:
        if fn is None:
            return functools.partial(triton_op, name, **options)
        if not is_replaced(getattr(fn, "__globals__", {})):
            return their_op(name, fn, **options)
        operator = library.custom_op(name, fn, **options)
        operator.register_fake(functools.partial(_without_launches, fn))
        return operator

    vars(wrap_triton)["accepts_warploom"] = True
    library.wrap_triton, library.triton_op = wrap_triton, triton_op


def _without_launches(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    token = _only_shapes.set(True)
    try:
        return fn(*args, **kwargs)
    finally:
        _only_shapes.reset(token)
