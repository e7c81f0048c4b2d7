"""`@jit`, and the classes that libraries written for Triton expect around it."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterable
from types import FunctionType
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar, overload

from warploom._native import CompiledKernel, Dispatcher
from warploom._source import annotations_of, source_of
from warploom.runtime.cache import fingerprint

if TYPE_CHECKING:
    import inspect

T = TypeVar("T")


class KernelInterface(Generic[T]):
    """Something launched as `kernel[grid](...)`. A subclass defines `run`."""

    def run(self, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define `run`")

    def warmup(self, *args: Any, grid: Any = None, **kwargs: Any) -> Any:
        """Compiles without launching. A PyTorch dtype may stand for a tensor."""
        return self.run(*map(MockTensor.wrap_dtype, args), grid=grid, warmup=True, **kwargs)

    def __getitem__(self, grid: Any) -> Callable[..., Any]:
        launch = functools.partial(self.run, grid=grid, warmup=False)
        # In a compiled function, PyTorch would trace the tuner itself, with its timing and its restoring.
        return functools.partial(_untraced(), launch) if _in_compiled_function() else launch


def _in_compiled_function() -> bool:
    if "torch._dynamo" not in sys.modules:
        return False
    torch = sys.modules["torch"]
    if torch.compiler.is_dynamo_compiling():
        torch._dynamo.graph_break()
    watcher = getattr(torch._C._dynamo.eval_frame, "get_eval_frame_callback", None)
    return watcher is not None and bool(watcher())


@functools.cache
def _untraced() -> Any:
    return sys.modules["torch"].compiler.disable(lambda function, /, *args, **kwargs: function(*args, **kwargs))


class KernelParam(NamedTuple):
    """One parameter of a kernel."""

    num: int
    name: str
    is_constexpr: bool
    do_not_specialize: bool
    do_not_specialize_on_alignment: bool
    has_default: bool
    default: Any


class JITFunction(Dispatcher, KernelInterface[T]):
    """A kernel, or a helper that kernels call. Making one reads its source, and neither parses nor compiles it.

    `version`, `noinline`, `repr` and `launch_metadata` are kept for the code that reads them, and change nothing.
    """

    def __init__(
        self,
        fn: T,
        version: Any = None,
        do_not_specialize: Iterable[int | str] | None = None,
        do_not_specialize_on_alignment: Iterable[int | str] | None = None,
        debug: bool | None = None,
        noinline: bool | None = None,
        repr: Callable[..., str] | None = None,
        launch_metadata: Callable[..., Any] | None = None,
    ) -> None:
        if not isinstance(fn, FunctionType):
            raise TypeError(f"@jit needs a function, not {fn!r}")
        code = fn.__code__
        self.fn: FunctionType = fn
        self._text, self.src_line = source_of(fn)
        self._annotations = annotations_of(fn)
        self.src_path = code.co_filename
        self.arg_names = list(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])
        positional = reversed(self.arg_names[: code.co_argcount])
        self.defaults = dict(zip(positional, reversed(fn.__defaults__ or ())), **(fn.__kwdefaults__ or {}))
        self.do_not_specialize = list(do_not_specialize or ())
        self.do_not_specialize_on_alignment = list(do_not_specialize_on_alignment or ())
        self.debug = debug
        self.version = version
        self.noinline = noinline
        self.launch_metadata = launch_metadata
        self._repr = repr
        self.__name__ = fn.__name__
        self.__qualname__ = fn.__qualname__
        self.__module__ = self.module = fn.__module__
        self.__doc__ = fn.__doc__
        self.__globals__ = fn.__globals__

    _through_run = KernelInterface.__getitem__

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        import inspect

        return inspect.signature(self.fn)

    @functools.cached_property
    def params(self) -> list[KernelParam]:
        return [
            KernelParam(
                num,
                name,
                "constexpr" in str(self.fn.__annotations__.get(name)),
                not {num, name}.isdisjoint(self.do_not_specialize),
                not {num, name}.isdisjoint(self.do_not_specialize_on_alignment),
                name in self.defaults,
                self.signature.parameters[name].default,
            )
            for num, name in enumerate(self.arg_names)
        ]

    @property
    def src(self) -> str:
        """The source from `def` on, without the indentation that the file gives it. Code generators edit it."""
        import textwrap

        return textwrap.dedent(self._text)

    @src.setter
    def src(self, text: str) -> None:
        self._text = text
        self._forget()

    @property
    def cache_key(self) -> str:
        """A digest of the source, and of the helpers and constants that it refers to."""
        return fingerprint(self)

    @property
    def constexprs(self) -> list[int]:
        return [param.num for param in self.params if param.is_constexpr]

    def _unsafe_update_src(self, new_src: str) -> None:
        """Replaces the source, as code generators do. Kernels that have already compiled it in keep the old one."""
        self.src = new_src

    def add_pre_run_hook(self, hook: Callable[..., object]) -> None:
        """Has `hook` called with the arguments of every launch, before it."""
        run = self.run

        def hooked(*args: Any, grid: Any, warmup: bool, **kwargs: Any) -> CompiledKernel:
            hook(*args, **kwargs)
            return run(*args, grid=grid, warmup=warmup, **kwargs)

        vars(self)["run"] = hooked

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        name = self.__name__
        raise RuntimeError(f"only a kernel can call `{name}`; to launch it, give it a grid: {name}[(1,)](...)")

    def __repr__(self) -> str:
        return f"JITFunction({self.module}:{self.__qualname__})"

    def __reduce__(self) -> str:
        # As for a function: a pickle holds the name, and a copy is the object itself.
        return self.__qualname__


@overload
def jit(fn: T, **options: Any) -> JITFunction[T]: ...


@overload
def jit(**options: Any) -> Callable[[T], JITFunction[T]]: ...


def jit(fn: Any = None, **options: Any) -> Any:
    """Makes a function a kernel, launched as `kernel[grid](...)`, or a helper that kernels call.

    Options:
        do_not_specialize: parameters, by name or position, whose values never select a variant of their own.
        do_not_specialize_on_alignment: parameters that are not assumed to be divisible or aligned.
        debug: whether `assert` and `device_assert` are checked, unless a launch says otherwise.
    """
    return functools.partial(JITFunction, **options) if fn is None else JITFunction(fn, **options)


class MockTensor:
    """Stands for an aligned tensor in a call to `warmup`."""

    def __init__(self, dtype: Any, shape: Iterable[int] | None = None) -> None:
        self.dtype = dtype
        self.shape = [1] if shape is None else list(shape)

    @staticmethod
    def wrap_dtype(arg: Any) -> Any:
        return MockTensor(arg) if (type(arg).__module__, type(arg).__name__) == ("torch", "dtype") else arg

    @staticmethod
    def data_ptr() -> int:
        return 0

    def stride(self) -> tuple[int, ...]:
        import math

        return tuple(math.prod(self.shape[axis + 1 :]) for axis in range(len(self.shape)))


class TensorWrapper:
    """A tensor whose bytes a kernel sees as another dtype. All else is the tensor's own."""

    def __init__(self, base: Any, dtype: Any) -> None:
        self.base = base
        self.dtype = dtype

    def __getattr__(self, name: str) -> Any:
        if name == "base":
            raise AttributeError(name)
        return getattr(self.base, name)

    def clone(self) -> TensorWrapper:
        return TensorWrapper(self.base.clone(), self.dtype)

    def copy_(self, other: TensorWrapper) -> None:
        self.base.copy_(other.base)

    def cpu(self) -> TensorWrapper:
        return self.to("cpu")

    def to(self, device: Any) -> TensorWrapper:
        return TensorWrapper(self.base.to(device), self.dtype)


def reinterpret(tensor: Any, dtype: Any) -> Any:
    """The same memory, which a kernel sees as `dtype`."""
    if not hasattr(tensor, "data_ptr"):
        raise TypeError(f"only a tensor can be reinterpreted, not {type(tensor).__name__}")
    base = tensor.base if isinstance(tensor, TensorWrapper) else tensor
    return base if dtype == base.dtype else TensorWrapper(base, dtype)
