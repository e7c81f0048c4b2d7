"""Questions about the target, which a kernel may ask at compile time."""

from __future__ import annotations

from warploom.language._builtin import Tile, builtin


@builtin
def cuda_capability_geq(major: int, minor: int = 0) -> Tile:
    """Whether the target's compute capability is at least this."""


def is_cuda() -> bool:
    return True


def is_hip() -> bool:
    return False


def is_hip_cdna3() -> bool:
    return False


def is_hip_cdna4() -> bool:
    return False
