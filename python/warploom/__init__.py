"""Warploom compiles GPU kernels written in Python syntax. CUDA tensors run them on the GPU, host ones on a simulator.

The host API is Triton's, and so is the language in `warploom.language`. Roles and pipes, which are here, let the warps
of a block take different jobs, and `@kernel` makes code for one thread, as in CUDA.
"""

from typing import TYPE_CHECKING

from warploom import backends, compiler, language, runtime, testing, tools
from warploom._arrays import array, array2d, array3d, array4d, empty, zeros
from warploom._host import cdiv, constexpr_function, must_use_result, next_power_of_2, set_allocator
from warploom._native import __version__ as __version__
from warploom._native import synchronize
from warploom._observe import check, open_profile, profile
from warploom._ptx import run_ptx
from warploom._replace import replace_triton
from warploom._roles import all_gather, multicast, part, pipe, programs, role, signal, turn, wait
from warploom._thread_kernels import constant, func, kernel, launch, on_stream
from warploom._threads import *  # noqa: F403
from warploom._vectors import *  # noqa: F403
from warploom.errors import (
    CompilationError,
    DeviceError,
    InternalError,
    KernelFault,
    OutOfResources,
    TritonError,
    WarploomError,
)
from warploom.runtime.autotuner import Config, autotune, heuristics
from warploom.runtime.jit import JITFunction, KernelInterface, MockTensor, TensorWrapper, jit, reinterpret

__all__ = [
    "CompilationError",
    "Config",
    "DeviceError",
    "InternalError",
    "JITFunction",
    "KernelFault",
    "KernelInterface",
    "MockTensor",
    "OutOfResources",
    "TensorWrapper",
    "TritonError",
    "WarploomError",
    "all_gather",
    "array",
    "array2d",
    "array3d",
    "array4d",
    "autotune",
    "backends",
    "cdiv",
    "check",
    "compiler",
    "constant",
    "constexpr_function",
    "empty",
    "func",
    "heuristics",
    "jit",
    "kernel",
    "language",
    "launch",
    "multicast",
    "must_use_result",
    "next_power_of_2",
    "on_stream",
    "open_profile",
    "part",
    "pipe",
    "profile",
    "programs",
    "reinterpret",
    "replace_triton",
    "role",
    "run_ptx",
    "runtime",
    "set_allocator",
    "signal",
    "synchronize",
    "testing",
    "tools",
    "turn",
    "wait",
    "zeros",
]

if TYPE_CHECKING:
    from warploom import fusion as fusion
    from warploom import ops as ops
else:

    def __getattr__(name: str) -> object:
        # These need PyTorch, which is optional and takes seconds to import.
        if name in ("fusion", "ops"):
            import importlib

            return importlib.import_module(f"warploom.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
