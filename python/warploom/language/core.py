"""The types and the basic functions, under the module name that Triton gives them."""

from typing import Any

from warploom._unsupported import Unsupported
from warploom.language import _control, _memory, _tiles, _types


def _aggregate(cls: type) -> Any:
    """Libraries define such classes as they are imported, so only using one is an error."""
    return Unsupported(f"aggregates, such as `{cls.__name__}`", "Pass a tuple instead")


def __getattr__(name: str) -> Any:
    for module in (_types, _tiles, _memory, _control):
        if not name.startswith("__") and hasattr(module, name):
            return getattr(module, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
