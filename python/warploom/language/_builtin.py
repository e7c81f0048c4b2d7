"""The language's functions exist in Python only to be imported and read about: the compiler knows them by name."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])

Tile = Any
"""A tile, a scalar or a number."""


def outside_kernel(module: str, name: str) -> Callable[..., Any]:
    """A function with this name that refuses to be called."""

    def refuse(*args: Any, **kwargs: Any) -> Any:
        raise RuntimeError(f"`{name}` works only inside a @jit function")

    refuse.__module__ = module
    refuse.__name__ = refuse.__qualname__ = name
    return refuse


def builtin(declaration: F) -> F:
    """Keeps a function's signature and documentation, and makes calling it from Python an error."""
    function = outside_kernel(declaration.__module__, declaration.__name__)
    function.__doc__ = declaration.__doc__
    vars(function)["__wrapped__"] = declaration
    return cast(F, function)
