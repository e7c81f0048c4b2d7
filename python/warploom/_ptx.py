"""Runs PTX that another compiler made."""

from __future__ import annotations

import math
from collections.abc import Mapping
from os import PathLike
from typing import Any

from warploom import _native, _threads
from warploom._arrays import array


def run_ptx(
    ptx: str | PathLike[str], launch: str | PathLike[str] | Mapping[str, Any], device: str = "cpu"
) -> dict[str, array]:
    """Runs a kernel of the file `ptx` on the simulator, or on the GPU that `device` names, and returns its buffers.

    `launch` is a launch description, or the JSON file that holds one. `wl.check()` and `wl.profile()` cover the run.
    """
    # Importing these with the package would slow every start.
    import json
    from pathlib import Path

    if isinstance(launch, Mapping):
        description, folder = json.dumps(dict(launch)), Path()
    else:
        description, folder = Path(launch).read_text(encoding="utf-8"), Path(launch).parent
    arrays = {}
    for name, contents in _native.run_ptx(Path(ptx).read_text(encoding="utf-8"), description, folder, device):
        buffer = json.loads(description)["buffers"][name]
        shape = buffer["shape"] if 1 <= len(buffer["shape"]) <= 4 else [math.prod(buffer["shape"])]
        arrays[name] = _native.Array.__new__(array, buffer["dtype"], tuple(shape), contents, "cpu")
        arrays[name].shape, arrays[name].dtype = tuple(shape), getattr(_threads, buffer["dtype"])
    return arrays
