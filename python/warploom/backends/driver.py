"""Answers what libraries ask Triton's driver: about PyTorch's current GPU if it has one, else about the simulator."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from warploom import _native, testing
from warploom.backends.compiler import GPUTarget


class Utils:
    def get_device_properties(self, device: Any = None) -> dict[str, Any]:
        """`multiprocessor_count`, `max_shared_mem` and the like, for an ordinal or a `torch.device`."""
        ordinal = device if isinstance(device, int) else getattr(device, "index", None)
        current = _current_gpu()
        return _native.device_facts(ordinal if current is not None and isinstance(ordinal, int) else current)


class Driver:
    utils = Utils()

    @staticmethod
    def is_active() -> bool:
        return True

    def get_current_device(self) -> int:
        return _current_gpu() or 0

    def get_current_stream(self, device: int | None = None) -> int:
        return 0 if _current_gpu() is None else int(self.get_device_interface().current_stream(device).cuda_stream)

    def get_current_target(self) -> GPUTarget:
        gpu = _current_gpu()
        return GPUTarget("cpu" if gpu is None else "cuda", _native.device_facts(gpu)["capability"], 32)

    def get_device_capability(self, device: int | None = None) -> tuple[int, int]:
        return divmod(int(self.utils.get_device_properties(device)["capability"]), 10)

    def get_active_torch_device(self) -> Any:
        import torch

        gpu = _current_gpu()
        return torch.device("cpu") if gpu is None else torch.device("cuda", gpu)

    def get_device_interface(self) -> Any:
        import torch

        return torch.cpu if _current_gpu() is None else torch.cuda

    def get_benchmarker(self) -> Callable[..., Any]:
        return testing.do_bench


def _current_gpu() -> int | None:
    """A library may ask before it has imported PyTorch, and the answer must not change when it does."""
    try:
        import torch  # noqa: F401
    except ImportError:
        return None
    return _native.default_device()
