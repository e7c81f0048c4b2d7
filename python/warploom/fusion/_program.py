"""Makes a plan runnable: its kernels, its products, and the host function that launches them."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import linecache
import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch._C._dynamo import guards
from torch.fx import GraphModule

import warploom.language as tl
from warploom import _native
from warploom.errors import KernelFault
from warploom.fusion import _functions
from warploom.fusion._calls import laid_out
from warploom.fusion._graph import DTYPES
from warploom.fusion._products import Product
from warploom.fusion._replay import Step, span
from warploom.fusion._translate import Translation
from warploom.language.extra import libdevice
from warploom.ops import _matmul_kernels
from warploom.runtime.jit import JITFunction

DTYPE_NAMES = {"int1" if dtype == torch.bool else str(dtype).removeprefix("torch."): dtype for dtype in DTYPES}


class Program:
    """A compiled graph. AOTAutograd hands it a list of inputs, which it empties so that each can be freed early."""

    def __init__(self, module: GraphModule) -> None:
        translation = Translation(module)
        plan, self.calls, self.device = translation.plan, translation.calls, translation.device
        self.literals, self.compiled = translation.literals, False
        # On the instance, from where PyTorch's wrappers copy it.
        self._boxed_call = True
        scope: dict[str, Any] = {"tl": tl, "view": guards._reinterpret_tensor, "laid_out": laid_out, **DTYPE_NAMES}
        scope["empty"] = guards._empty_strided_cuda if self.device.type == "cuda" else guards._empty_strided_cpu
        scope["sizes"] = translation.symbols.evaluator()
        for at, source in enumerate(plan["functions"]):
            scope[f"k{at}"] = jit(source["name"], source["text"], tuple(source["general"]))
        scope |= {f"m{at}": Product() for at, launch in enumerate(plan["launches"]) if launch["kind"] == "matmul"}
        scope |= {f"r{at}": Step(scope["empty"]) for at in range(plan["replayed"])}
        self.run = define("run", plan["program"], scope)

    def __call__(self, inputs: list[Any]) -> list[Any]:
        if self.device.type == "cpu":
            inputs[:] = map(_aligned, inputs)
        with torch.cuda.device(self.device) if self.device.type == "cuda" else contextlib.nullcontext():
            if not self.compiled:
                self._compile(list(inputs))
            try:
                outputs: list[Any] = self.run(inputs, self.calls)
            except KernelFault as fault:
                if fault.kind == "assertion" and _functions.OUT_OF_RANGE in str(fault):
                    raise IndexError(_functions.OUT_OF_RANGE) from fault
                raise
        for at, literal in self.literals:
            outputs.insert(at, literal)
        return outputs

    def _compile(self, inputs: list[Any]) -> None:
        """Runs the host function with nothing launched, to learn every variant that it needs, and compiles them all."""
        calls = [call if call.fills else functools.partial(call.rehearse, self.device) for call in self.calls]
        missing = _native.rehearse(lambda: self.run(inputs, calls))
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(_native.Pending.compile, missing))
        self.compiled = True


def _aligned(x: Any) -> Any:
    """Weights that are mapped from a file may lie at any address, where no kernel can read them."""
    plain = type(x) in (torch.Tensor, torch.nn.Parameter) and x.layout == torch.strided and x.is_cpu
    if not plain or x.data_ptr() % x.itemsize == 0:
        return x
    return x.as_strided((span(x),), (1,)).clone().as_strided(x.shape, x.stride()) if x.numel() else x


@functools.lru_cache(maxsize=4096)
def jit(name: str, text: str, general: tuple[str, ...]) -> JITFunction[Any]:
    """Equal text is one kernel, in whichever layer or graph it turns up."""
    scope = {"__name__": __name__, "tl": tl, "libdevice": libdevice, "fn": _functions, "gemm": _matmul_kernels}
    return JITFunction(define(name, text, scope), do_not_specialize=general)


def define(name: str, text: str, scope: dict[str, Any]) -> Any:
    """Defines a function whose lines `@jit`, tracebacks and profiles can find."""
    path = f"<warploom {name} {hashlib.sha256(text.encode()).hexdigest()[:8]}>"
    linecache.cache[path] = (len(text), None, text.splitlines(keepends=True), path)
    exec(compile(text, path, "exec"), scope)
    return scope[name]
