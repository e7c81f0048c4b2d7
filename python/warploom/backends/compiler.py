"""What a kernel is compiled for."""

from typing import NamedTuple


class GPUTarget(NamedTuple):
    # "cuda" on a GPU and "cpu" on the simulator: libraries take it for the name of PyTorch's device.
    backend: str
    # The compute capability, such as 90.
    arch: int
    warp_size: int
