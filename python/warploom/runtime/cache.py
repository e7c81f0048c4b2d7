"""Small results on disk, in `WARPLOOM_CACHE_DIR`, which any number of processes may share.

An entry appears whole or not at all. One that is damaged, or that another build of Warploom wrote, is a miss, and a
folder that cannot be written costs only the time to compute things again.
"""

from __future__ import annotations

import contextlib
import os
from types import CodeType, FunctionType, ModuleType
from typing import Any

from warploom import _native

# Raise it when an entry's meaning changes.
FORMAT = 1


def folder() -> str:
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return os.environ.get("WARPLOOM_CACHE_DIR") or os.path.join(caches, "warploom")


class Entry:
    """A value that JSON can hold, under a key of any length."""

    def __init__(self, kind: str, key: str) -> None:
        # Builds from source share a version number, so the library's own file tells them apart.
        library = os.stat(_native.__file__)
        self.name = digest(repr((FORMAT, _native.__version__, library.st_size, library.st_mtime_ns, key)))
        self.path = os.path.join(folder(), kind, f"{self.name}.json")

    def load(self) -> Any:
        """The value, or `None`."""
        import json

        with contextlib.suppress(OSError, ValueError), open(self.path, encoding="utf-8") as file:
            checksum, _, text = file.read().partition("\n")
            if checksum == digest(self.name + text):
                return json.loads(text)
        return None

    def save(self, value: Any) -> None:
        import json

        text = json.dumps(value)
        staged = f"{self.path}.{os.urandom(8).hex()}"
        try:
            os.makedirs(os.path.dirname(self.path), exist_ok=True)
            with open(staged, "x", encoding="utf-8") as file:
                file.write(f"{digest(self.name + text)}\n{text}")
            os.replace(staged, self.path)
        except OSError:
            with contextlib.suppress(OSError):
                os.remove(staged)


def digest(text: str) -> str:
    import hashlib

    return hashlib.sha256(text.encode(errors="replace")).hexdigest()


def fingerprint(kernel: Any) -> str:
    """A digest of a kernel's source, and of the functions and constants outside it that it may refer to."""
    parts: list[str] = []
    _describe(kernel, (), parts, set())
    return digest("\n".join(parts))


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
