"""The types and the basic functions, under the module name that Triton gives them."""

from typing import Any

from warploom.language import _control, _memory, _tiles, _types


def __getattr__(name: str) -> Any:
    for module in (_types, _tiles, _memory, _control):
        if not name.startswith("__") and hasattr(module, name):
            return getattr(module, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
