"""The parts of one tuning run: compiling its candidates, guarding its tensors, and remembering its result."""

from __future__ import annotations

import contextlib
import copy
import importlib
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from warploom import _native
from warploom.errors import CompileTimeAssertionFailure, OutOfResources
from warploom.runtime.config import Config
from warploom.runtime.jit import JITFunction, TensorWrapper

if TYPE_CHECKING:
    from warploom.runtime.autotuner import Autotuner

T = TypeVar("T")

DOES_NOT_FIT = (OutOfResources, CompileTimeAssertionFailure)


class Candidates:
    """The configurations for one launch's arguments."""

    def __init__(self, tuner: Autotuner, configs: list[Config], args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        self.tuner, self.configs, self.args, self.kwargs = tuner, configs, args, kwargs
        self.name = tuner.base_fn.__name__
        if twice := {name for config in configs for name in config.all_kwargs()} & kwargs.keys():
            raise ValueError(f"the tuner of `{self.name}` sets {', '.join(sorted(twice))}, so a launch cannot")

    def first_that_fits(self) -> tuple[Config, Any]:
        for config in self.configs[:-1]:
            with contextlib.suppress(*DOES_NOT_FIT):
                return config, self._compile(*self._arguments(config))
        return self.configs[-1], self._compile(*self._arguments(self.configs[-1]))

    def fits(self, config: Config) -> bool:
        with contextlib.suppress(*DOES_NOT_FIT):
            return self._compile(*self._arguments(config)) is not None
        return False

    def compile_all(self) -> dict[Config, Any]:
        """The kernels that fit, each loaded on its device. Compiling and loading both release the interpreter."""
        from concurrent.futures import ThreadPoolExecutor

        def load(args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
            kernel = self._compile(args, kwargs)
            kernel._init_handles()
            return kernel

        kernels = {}
        pool = ThreadPoolExecutor(os.cpu_count())
        try:
            jobs = [(config, pool.submit(load, *self._arguments(config))) for config in self.configs]
            for config, job in progress(f"compiling {self.name}", jobs, len(jobs)):
                with contextlib.suppress(*DOES_NOT_FIT):
                    kernels[config] = job.result()
        finally:
            pool.shutdown(cancel_futures=True)
        if not kernels:
            jobs[-1][1].result()
        return kernels

    def _arguments(self, config: Config) -> tuple[Sequence[Any], dict[str, Any]]:
        args, kwargs = self.args, self.kwargs | config.all_kwargs()
        # A hook may set the blocks of descriptors, so each configuration gets descriptors of its own.
        if config.pre_hook is not None and any(map(_is_descriptor, [*args, *kwargs.values()])):
            args = [copy.copy(arg) if _is_descriptor(arg) else arg for arg in args]
            kwargs = {name: copy.copy(arg) if _is_descriptor(arg) else arg for name, arg in kwargs.items()}
            config.pre_hook(dict(zip(self.tuner.arg_names, args), **kwargs))
        return args, kwargs

    def _compile(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        return self.tuner.fn.run(*args, **kwargs | {"warmup": True})


class Snapshot:
    """The contents of the tensors within some arguments."""

    def __init__(self, arguments: Iterable[Any]) -> None:
        self.saved = [_save(tensor) for tensor in _tensors(arguments)]

    def restore(self) -> None:
        for memory, contents in self.saved:
            memory[...] = contents


def _tensors(arguments: Iterable[Any]) -> Iterator[Any]:
    for argument in arguments:
        if isinstance(argument, tuple):
            yield from _tensors(argument)
        elif _is_descriptor(argument) or isinstance(argument, TensorWrapper):
            yield from _tensors([argument.base])
        elif hasattr(argument, "untyped_storage") or _is_numpy(argument):
            yield argument
        elif hasattr(argument, "__dlpack__") or hasattr(argument, "__cuda_array_interface__"):
            yield writable(argument)


def writable(tensor: Any) -> Any:
    """The tensor if it is PyTorch's or NumPy's, and else PyTorch's view of its memory."""
    if hasattr(tensor, "zero_") or _is_numpy(tensor):
        return tensor
    import torch

    return torch.from_dlpack(tensor) if hasattr(tensor, "__dlpack__") else torch.as_tensor(tensor)


def _is_numpy(argument: Any) -> bool:
    return "numpy" in sys.modules and isinstance(argument, sys.modules["numpy"].ndarray)


def _save(tensor: Any) -> tuple[Any, Any]:
    if not hasattr(tensor, "untyped_storage"):
        return tensor, tensor.copy()
    import torch

    # A new view of the bytes works for any dtype and any strides, and autograd does not see it change.
    elements = tensor.numel() and 1 + sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride()))
    start, length = (count * tensor.element_size() for count in (tensor.storage_offset(), elements))
    memory = torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage(), start, (length,))
    try:
        return memory, memory.clone()
    except torch.cuda.OutOfMemoryError:
        return memory, memory.cpu()


def _is_descriptor(argument: Any) -> bool:
    return hasattr(argument, "block_shape") and hasattr(argument, "base")


class Record:
    """The timings on disk for one kernel, key, list of configurations and card."""

    def __init__(self, tuner: Autotuner, key: tuple[Any, ...], configs: list[Config], gpu: int | None) -> None:
        self.configs = configs
        self.key = None
        if gpu is not None or tuner.cache_results:
            card = _native.device_facts(gpu)["name"]
            self.key = ascii((innermost(tuner).cache_key, key, configs, card, os.environ.get("WARPLOOM_TARGET")))

    def load(self) -> dict[Config, list[float]] | None:
        timings = None if self.key is None else _native.load_timings(self.key)
        return None if timings is None else dict(zip(self.configs, timings))

    def save(self, timings: dict[Config, list[float]]) -> None:
        if self.key is not None:
            _native.save_timings(self.key, [timings[config] for config in self.configs])


def innermost(tuner: Autotuner) -> JITFunction[Any]:
    kernel = tuner.fn
    while not isinstance(kernel, JITFunction):
        kernel = kernel.fn
    return kernel


def can_time(gpu: int | None) -> bool:
    """PyTorch times a GPU's trials, and puts back what they write, whoever owns the tensors."""
    try:
        return gpu is None or bool(importlib.import_module("torch").cuda.is_available())
    except ImportError:
        return False


def is_capturing(gpu: int | None) -> bool:
    """Whether a graph is being captured, which rules out waiting for the card."""
    with on_device(gpu):
        return gpu is not None and bool(sys.modules["torch"].cuda.is_current_stream_capturing())


def on_device(gpu: int | None) -> contextlib.AbstractContextManager[Any]:
    if gpu is None:
        return contextlib.nullcontext()
    import torch

    context: contextlib.AbstractContextManager[Any] = torch.cuda.device(gpu)
    return context


def progress(title: str, items: Iterable[T], count: int) -> Iterator[T]:
    """Counts the items on one line of a terminal, which it clears at the end. Logs get nothing."""
    if sys.stderr is None or not sys.stderr.isatty():
        yield from items
        return
    try:
        for done, item in enumerate(items):
            print(f"\r\x1b[Kwarploom: {title}: {done}/{count}", end="", file=sys.stderr, flush=True)
            yield item
    finally:
        print("\r\x1b[K", end="", file=sys.stderr, flush=True)
