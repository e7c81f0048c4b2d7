"""Stands in for Gluon, Triton's language with explicit layouts, which Warploom does not compile.

Libraries import it beside their plain kernels, so every module and name below this one can be imported, and every
function decorated. Launching or calling anything is an error.
"""

from __future__ import annotations

import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from warploom._unsupported import Unsupported

_ADVICE = "Gluon kernels need the real Triton: keep their module out of `replace_triton`"

__path__: list[str] = []


def jit(fn: Any = None, **options: Any) -> Any:
    return jit if fn is None else Unsupported(f"the Gluon function `{fn.__name__}`", _ADVICE)


constexpr_function = aggregate = jit


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    return Unsupported(f"Gluon's `{name}`", _ADVICE)


class _Submodules:
    """The finder and the loader of every module below this one."""

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        loader: Any = self
        return ModuleSpec(name, loader, is_package=True) if name.startswith(f"{__name__}.") else None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = __getattr__


sys.meta_path.append(_Submodules())
