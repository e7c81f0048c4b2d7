"""The small functions that launch code is written with. Kernels can call the arithmetic ones on constants."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])


def cdiv(x: int, y: int) -> int:
    """How many blocks of `y` cover `x`."""
    return (x + y - 1) // y


def next_power_of_2(n: int) -> int:
    """The least power of two that is at least `n`, or 0 for 0."""
    return 1 << (int(n) - 1).bit_length() if n > 0 else 0


def constexpr_function(fn: F) -> F:
    """Marks a Python function that kernels call at compile time, on constants."""
    return fn


def must_use_result(fn: Any, s: Any = True) -> Any:
    """Accepted, bare or with a message, and not enforced: a kernel may drop any result."""
    return must_use_result if isinstance(fn, str) else fn


def set_allocator(allocator: Callable[[int, int, int | None], Any]) -> None:
    """Does nothing: Triton needs scratch memory for descriptors made in a kernel, and Warploom needs none."""
