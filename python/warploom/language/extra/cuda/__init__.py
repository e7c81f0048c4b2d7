"""What only NVIDIA's GPUs have."""

from __future__ import annotations

from warploom.language._builtin import Tile, builtin
from warploom.language.extra.cuda import libdevice as libdevice


@builtin
def gdc_wait() -> None:
    """Waits for the kernels that this launch depends on."""


@builtin
def gdc_launch_dependents() -> None:
    """Lets the kernels that depend on this one start."""


@builtin
def globaltimer() -> Tile:
    """The GPU's clock, in nanoseconds."""


@builtin
def smid() -> Tile:
    """The number of the multiprocessor that runs this program."""


@builtin
def num_warps() -> Tile:
    """The launch's `num_warps`, as a constant."""


@builtin
def num_threads() -> Tile:
    """32 times the launch's `num_warps`, as a constant."""
