"""The key under which a kernel's tuning results are kept."""

from __future__ import annotations

import contextlib
from types import CodeType, FunctionType, ModuleType
from typing import Any


def fingerprint(kernel: Any) -> str:
    """A digest of a kernel's source, and of the functions and constants outside it that it may refer to."""
    import hashlib

    parts: list[str] = []
    _describe(kernel, (), parts, set())
    return hashlib.sha256("\n".join(parts).encode(errors="replace")).hexdigest()


def _describe(value: Any, names: tuple[str, ...], parts: list[str], seen: set[tuple[int, tuple[str, ...]]]) -> None:
    """`names` are those that the referring function mentions, any of which may be an attribute of a module."""
    is_module = isinstance(value, ModuleType)
    function = value if isinstance(value, FunctionType) else getattr(value, "fn", None) if not is_module else None
    if not is_module and not isinstance(function, FunctionType):
        if _is_constant(value):
            parts.append(repr(value))
        return
    visit = (id(value), names if is_module else ())
    package = (value.__name__ if is_module else function.__module__ or "").partition(".")[0]
    if visit in seen or package in ("warploom", "triton", "torch"):
        return
    seen.add(visit)
    if isinstance(function, FunctionType):
        parts.append(getattr(value, "src", None) or _bytecode(function.__code__))
        names = function.__code__.co_names
        referents = [function.__globals__[name] for name in names if name in function.__globals__]
        referents += function.__defaults__ or ()
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):
                referents.append(cell.cell_contents)
    else:
        referents = [vars(value)[name] for name in names if name in vars(value)]
    for referent in referents:
        _describe(referent, names, parts, seen)


def _is_constant(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_constant, value))
    return value is None or isinstance(value, int | float | str) or type(value).__name__ in ("constexpr", "dtype")


def _bytecode(code: CodeType) -> str:
    return repr((code.co_code, [value for value in code.co_consts if _is_constant(value)]))
