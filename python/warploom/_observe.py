"""Scopes in which launches are looked at more closely."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

from warploom import _native


@contextmanager
def check(timeout: float | None = None) -> Iterator[None]:
    """Checks each kernel that this thread runs on the simulator, within the `with` block.

    A race then raises `KernelFault` with the kind "race", and a read of shared memory that nothing wrote with
    "uninitialized", whether or not it changed a result.

    Launches on a GPU are affected only by a `timeout`: a wait that lasts for so many seconds ends its kernel. The end
    of the block waits for the GPU, and raises a "deadlock" with the role, the pipe and the line.
    """
    with ExitStack() as scopes:
        if timeout is not None:
            _native.begin_bounds(timeout)
            scopes.callback(_native.end_bounds)
        _native.begin_check()
        scopes.callback(_native.end_check)
        yield


@contextmanager
def profile(probes: bool = True) -> Iterator[_native.Profile]:
    """Records what each kernel costs that this thread launches, within the `with` block.

    `with wl.profile() as p:` gives `p.kernels`, one for each launch. `print(p)` shows them, and `p.save(name)` writes
    a page (".html"), data (".json") or a trace for Perfetto (".trace"). The simulator counts the costs of each line.
    A GPU gives the time and, by probes in a copy of the kernel, the roofline and a timeline of each role.
    """
    recording = _native.Profile()
    recording._begin(probes, list(map(str, sys.path)))
    try:
        yield recording
    finally:
        recording._end()


def open_profile(path: str | os.PathLike[str]) -> _native.Profile:
    """Reads a profile that was saved as JSON, to look at it or to save it in another form."""
    return _native.Profile._open(path)


def _from_json(text: str) -> object:
    import json  # Importing it with the package would slow every start.

    return json.loads(text, object_hook=lambda fields: SimpleNamespace(**fields))
