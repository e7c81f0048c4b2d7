"""Compares a function under the backend with the same function in eager PyTorch."""

import contextlib

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

import warploom as wl
import warploom.fusion

# Of an element, and of the typical element of its tensor: a sum that cancels keeps the errors of its terms.
TOLERANCES = {torch.float64: 1e-10, torch.float32: 3e-5, torch.float16: 3e-3, torch.bfloat16: 2e-2}


def compiled(function, **options):
    torch.compiler.reset()
    return torch.compile(function, backend="warploom", **options)


def assert_same(got, want, precise=None, dtype=None, terms=0):
    """Fused code rounds at other places, so it may stray from a `precise` result twice as far as eager code does.

    A tensor with fewer elements than `terms` may be a sum of that many, and is taken to be as large as such sums are.
    """
    got, want = tree_leaves(got), tree_leaves(want)
    assert len(got) == len(want)
    for x, y, z in zip(got, want, want if precise is None else tree_leaves(precise)):
        if isinstance(y, torch.Tensor) and y.is_floating_point() and y.numel():
            assert (x.shape, x.dtype, x.device) == (y.shape, y.dtype, y.device)
            tolerance = max(TOLERANCES[y.dtype], TOLERANCES.get(dtype, 0))
            x, y, z = (t.detach().double() for t in (x, y, z.to(y.dtype)))
            typical = y.nan_to_num(0, 0, 0).abs().median().clamp(min=0.1 * max(terms / y.numel(), 1) ** 0.5).item()
            bounds = {"rtol": tolerance, "atol": tolerance * typical}
            as_good = x.isclose(z, equal_nan=True, **bounds) | (
                (x - z).abs() <= 2 * (y - z).abs().nan_to_num(0, 0).max()
            )
            torch.testing.assert_close(x, torch.where(as_good, x, y), equal_nan=True, **bounds)
        else:
            torch.testing.assert_close(x, y, rtol=0, atol=0, equal_nan=True)


def with_gradients(function, *args, **kwargs):
    """The results, and the gradients of a seeded weighted sum of them."""
    results = function(*args, **kwargs)
    inputs, outputs = (
        [x for x in tree_leaves(tree) if isinstance(x, torch.Tensor) and x.requires_grad]
        for tree in [(args, kwargs), results]
    )
    if not inputs or not outputs:
        return results, []
    generator = torch.Generator().manual_seed(0)
    slopes = [torch.randint(-8, 9, y.shape, generator=generator).div(8).to(y) for y in outputs]
    return results, torch.autograd.grad(outputs, inputs, slopes, allow_unused=True, materialize_grads=True)


def widened(tree):
    def widen(x):
        if isinstance(x, torch.dtype):
            return torch.float64 if x.is_floating_point else x
        return x.detach().double().requires_grad_(x.requires_grad) if x.is_floating_point() else x

    return tree_map_only((torch.Tensor, torch.dtype), widen, tree)


@contextlib.contextmanager
def compilations():
    """Lists the kernels that are compiled, or read from the disk cache."""
    kernels = []
    wl._native.compile_hooks.append(kernels.append)
    try:
        yield kernels
    finally:
        wl._native.compile_hooks.remove(kernels.append)
