"""Runs a few lines of the tile language on tensors, so that a test of the language needs no kernel of its own."""

import itertools
import linecache
import math
import textwrap

import torch

import warploom as wl
import warploom.language as tl
from warploom.language.extra import libdevice

_serial = itertools.count()

_RENAMED = {torch.bool: "int1", torch.float8_e4m3fn: "float8e4nv", torch.float8_e5m2: "float8e5"}


def define(source, **names):
    """The function `kernel` that `source` defines, undecorated, with its text where a compiler can find it."""
    path = f"<snippet {next(_serial)}>"
    linecache.cache[path] = (len(source), None, source.splitlines(keepends=True), path)
    scope = {"__name__": "snippet", "wl": wl, "tl": tl, "libdevice": libdevice} | names
    exec(compile(source, path, "exec"), scope)
    return scope["kernel"]


def body(code):
    return textwrap.indent(textwrap.dedent(code).strip(), "    ") + "\n"


def evaluate(device, code, like, *, options=None, **names):
    """The value of the last line of `code`, which must have the dtype and the shape of `like`.

    In `code`, a tensor's name is a tile of its contents, and the name with `_ptr` is a pointer to them. Other names are
    globals. The tensors themselves are not changed.
    """
    tensors = {name: value for name, value in names.items() if isinstance(value, torch.Tensor)}
    *statements, result = textwrap.dedent(code).strip().split("\n")
    dtype = _RENAMED.get(like.dtype, str(like.dtype).removeprefix("torch."))
    lines = [
        *(f"{name} = tl.load({name}_ptr{_offsets(tensor.shape)})" for name, tensor in tensors.items()),
        *statements,
        f"result = {result}",
        f"tl.static_assert(result.dtype == tl.{dtype} and result.shape == {tuple(like.shape)}, f'it is {{result}}')",
        f"tl.store(out{_offsets(like.shape)}, result)",
    ]
    header = f"def kernel(out, {', '.join(f'{name}_ptr' for name in tensors)}):\n"
    kernel = wl.jit(define(header + body("\n".join(lines)), **names))
    out = torch.full(like.shape, 77).to(like.dtype).to(device)
    kernel[(1,)](out, *(tensor.contiguous().to(device, copy=True) for tensor in tensors.values()), **(options or {}))
    return out.cpu()


def _offsets(shape):
    return f" + tl.arange(0, {math.prod(shape)}).reshape{tuple(shape)}" if shape else ""


def check(device, code, want, *, tolerance=0.0, **names):
    """Asserts that `evaluate` gives `want`."""
    got = evaluate(device, code, want, **names)
    if want.dtype.is_floating_point:
        torch.testing.assert_close(got.double(), want.double(), rtol=tolerance, atol=tolerance, equal_nan=True)
    else:
        assert got.tolist() == want.tolist()


def floats(*shape, dtype=torch.float32, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(dtype)


def integers(low, high, *shape, dtype=torch.int32, seed=0):
    return torch.randint(low, high, shape, generator=torch.Generator().manual_seed(seed)).to(dtype)


def row(*values, dtype=None):
    """A tensor of the values: of int32 or fp32 by default."""
    tensor = torch.tensor(values, dtype=dtype)
    return tensor.int() if dtype is None and tensor.dtype == torch.int64 else tensor
