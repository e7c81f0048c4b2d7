"""`@wl.kernel` and `@wl.func`, and their launches."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

from warploom import _native
from warploom._arrays import ArrayType, Item
from warploom._vectors import _Vector
from warploom.runtime.jit import JITFunction

T = TypeVar("T")


class ThreadFunction(JITFunction[T]):
    """A function that each thread runs for itself."""

    _thread_level = True

    def __init__(self, fn: T, debug: bool | None = None) -> None:
        super().__init__(fn, debug=debug)
        # One thread reads one item at a time, so it would gain nothing from a variant for each class of integer.
        self.do_not_specialize = list(self.arg_names)

    def _expected(self) -> list[tuple[bool, str | None, int | None]]:
        """For each parameter: whether it is an array, the type of its items or of its vector, and its rank."""
        expected: list[tuple[bool, str | None, int | None]] = []
        for name in self.arg_names:
            annotation = self._annotations.get(name)
            if isinstance(annotation, str) and "constexpr" not in annotation:
                annotation = eval(annotation, self.fn.__globals__)
            if isinstance(annotation, ArrayType):
                expected.append((True, annotation.item.name if annotation.item else None, annotation.ndim))
            elif isinstance(annotation, type) and issubclass(annotation, _Vector):
                expected.append((False, Item.of(annotation).name, None))
            else:
                expected.append((False, None, None))
        return expected

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        name = self.__name__
        raise RuntimeError(f"only a kernel can call `{name}`; launch it as {name}[grid, block](...) or with wl.launch")


def kernel(fn: Any = None, *, debug: bool | None = None) -> Any:
    """Makes a function a kernel that every thread runs, launched as `kernel[grid, block](...)` or by `wl.launch`.

    With `debug`, its assertions and the indices of its arrays are checked.
    """
    return functools.partial(ThreadFunction, debug=debug) if fn is None else ThreadFunction(fn, debug)


def func(fn: T) -> ThreadFunction[T]:
    """Makes a function thread-level code that kernels call. In tile code, its result has an element for each thread."""
    return ThreadFunction(fn)


def launch(
    kernel: Any,
    dim: int | Sequence[int],
    inputs: Sequence[Any] = (),
    outputs: Sequence[Any] = (),
    *,
    device: str | None = None,
    block_dim: int = 256,
    **options: Any,
) -> _native.CompiledKernel:
    """Runs a thread for each index of `dim`, which `wl.tid()` gives. The arguments are `inputs`, then `outputs`.

    The arrays decide where it runs, and `device` must agree with them. `options` are those of any launch.
    """
    if not isinstance(kernel, ThreadFunction):
        raise TypeError(f"wl.launch needs a @wl.kernel, not {kernel!r}")
    return kernel.run(*inputs, *outputs, grid=_native.Domain(dim, block_dim, device), warmup=False, **options)


@contextlib.contextmanager
def on_stream(handle: int) -> Iterator[None]:
    """Queues this thread's launches in the CUDA stream with that handle, in which their tensors must be ready."""
    outer = _native.choose_stream(handle)
    try:
        yield
    finally:
        _native.choose_stream(outer)


def constant(value: T) -> T:
    """The value itself: a kernel can read any global. This is for code that was written for NVIDIA Warp."""
    return value
