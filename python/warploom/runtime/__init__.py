"""Kernels as the host sees them."""

from warploom.runtime.autotuner import Autotuner, Config, Heuristics, autotune, heuristics
from warploom.runtime.driver import driver
from warploom.runtime.errors import OutOfResources
from warploom.runtime.jit import JITFunction, KernelInterface, MockTensor, TensorWrapper, reinterpret

__all__ = [
    "Autotuner",
    "Config",
    "Heuristics",
    "JITFunction",
    "KernelInterface",
    "MockTensor",
    "OutOfResources",
    "TensorWrapper",
    "autotune",
    "driver",
    "heuristics",
    "reinterpret",
]
