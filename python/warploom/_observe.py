"""Scopes in which the simulator looks more closely at the launches that it runs."""

from collections.abc import Iterator
from contextlib import contextmanager

from warploom import _native


@contextmanager
def check() -> Iterator[None]:
    """Checks each kernel that this thread runs on the simulator, within the `with` block.

    A race then raises `KernelFault` with the kind "race", and a read of shared memory that nothing wrote with
    "uninitialized", whether or not it changed a result. Launches on a GPU are not affected.
    """
    _native.begin_check()
    try:
        yield
    finally:
        _native.end_check()


@contextmanager
def profile() -> Iterator[_native.Profile]:
    """Counts what each kernel costs that this thread runs on the simulator, within the `with` block.

    `with wl.profile() as p:` gives `p.kernels`, one for each launch, whose `lines` have the same counters. `print(p)`
    shows them as tables, and `p.save("name.json")` writes them out. Launches on a GPU are not recorded.
    """
    recording = _native.Profile()
    recording._begin()
    try:
        yield recording
    finally:
        recording._end()
