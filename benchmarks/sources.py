"""Loads one file of kernels under either compiler."""

from __future__ import annotations

import builtins
import importlib
from pathlib import Path
from types import ModuleType
from typing import Any

KERNELS = Path(__file__).with_name("kernels.py")
EXAMPLE = Path(__file__).parents[1] / "examples" / "matmul.py"


def load(compiler: str, path: Path = KERNELS) -> ModuleType:
    """Runs the file afresh, with `import warploom` meaning `compiler`."""

    def redirected_import(name: str, *args: Any, **kwargs: Any) -> ModuleType:
        package, dot, rest = name.partition(".")
        return __import__(compiler + dot + rest if package == "warploom" else name, *args, **kwargs)

    module = ModuleType(f"{path.stem}_under_{compiler}")
    vars(module).update(__file__=str(path), __builtins__=vars(builtins) | {"__import__": redirected_import})
    exec(compile(path.read_text(), path, "exec", dont_inherit=True), vars(module))
    return module


def descriptor_class(compiler: str) -> Any:
    return importlib.import_module(f"{compiler}.tools.tensor_descriptor").TensorDescriptor
