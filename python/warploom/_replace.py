"""Makes `import triton` mean Warploom for some modules, while the real Triton, if any, serves the rest.

`sys.modules` is one table for the whole process, so it cannot do that. The `import` statement, though, passes the
globals of its module to `builtins.__import__`, which can.
"""

from __future__ import annotations

import builtins
import importlib
import os
import sys
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any

from warploom import _torch_library

# The release whose language and host API we follow. Libraries choose their code paths by it.
TRITON_VERSION = "3.6.0"

_packages: set[str] = set()
_folders: set[str] = set()
_outer_import: Any = None
_outer_import_module: Any = None


class _Alias(ModuleType):
    """What such a module gets for `triton`: Warploom, under Triton's version number."""

    __version__ = TRITON_VERSION

    def __getattr__(self, name: str) -> Any:
        return getattr(sys.modules["warploom"], name)

    def __dir__(self) -> list[str]:
        return dir(sys.modules["warploom"])


_ALIAS = _Alias("warploom")


def replace_triton(*packages: str) -> None:
    """From now on, `import triton` means Warploom inside these packages or modules. Call it before importing them."""
    if not packages or not all(isinstance(package, str) and package for package in packages):
        raise TypeError('name the packages that should use Warploom, as in replace_triton("liger_kernel")')
    for name, module in list(sys.modules.items()):
        if _within(name, packages) and _holds_triton(module):
            raise RuntimeError(f"`{name}` has already imported Triton: call replace_triton before importing it")
    _packages.update(packages)
    _install()


def replace_triton_under(folder: str) -> None:
    """As `replace_triton`, for a project's own files. Packages installed below the folder are not its own."""
    _folders.add(os.path.join(os.path.abspath(folder), ""))
    _install()


def _install() -> None:
    global _outer_import, _outer_import_module
    if _outer_import is None:
        _outer_import = builtins.__import__
        builtins.__import__ = _import
        _outer_import_module = importlib.import_module
        importlib.import_module = _import_module


def _import(
    name: str,
    globals: Mapping[str, Any] | None = None,
    locals: Mapping[str, Any] | None = None,
    fromlist: Sequence[str] | None = (),
    level: int = 0,
) -> Any:
    root = name.partition(".")[0]
    if level or root not in ("triton", "torch") or not _is_replaced(globals or sys._getframe(1).f_globals):
        return _outer_import(name, globals, locals, fromlist, level)
    module = _outer_import(
        name if root == "torch" else "warploom" + name[len(root) :], globals, locals, fromlist, level
    )
    _torch_library.adapt(sys.modules.get("torch.library"), _is_replaced)
    return _ALIAS if module is sys.modules["warploom"] else module


def _import_module(name: str, package: str | None = None) -> Any:
    """Libraries ask for Triton's version this way, and choose their imports by the answer."""
    if not _within(name, ["triton"]) or not _is_replaced(sys._getframe(1).f_globals):
        return _outer_import_module(name, package)
    return _ALIAS if name == "triton" else _outer_import_module("warploom" + name.removeprefix("triton"))


def _is_replaced(importer: Mapping[str, Any]) -> bool:
    name, path = importer.get("__name__") or "", importer.get("__file__")
    if _within(name, tuple(_packages)):
        return True
    # PyTorch needs the real one, both itself and in the kernels that it generates, wherever those are kept.
    if not isinstance(path, str) or _within(name, ("torch", "triton")):
        return False
    below = (path.removeprefix(folder) for folder in _folders if path.startswith(folder))
    return any({"site-packages", "dist-packages"}.isdisjoint(rest.split(os.sep)) for rest in below)


def _within(module: str, packages: Sequence[str]) -> bool:
    return any(f"{module}.".startswith(f"{package}.") for package in packages)


def _holds_triton(module: ModuleType | None) -> bool:
    values = list(getattr(module, "__dict__", {}).values())
    return any(type(value) is ModuleType and _within(value.__name__, ["triton"]) for value in values)
