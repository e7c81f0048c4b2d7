"""Conversions, bf16 arithmetic and atomics, whose instructions differ between targets and whose results do not."""

import re

import numpy as np
import pytest
import torch
from random_kernels.dtypes import BF16, F16, F32, F64, FP8, I32, I64, U32, U64, convert, from_torch, saturate, to_torch

import toolkit
import warploom as wl
import warploom.language as tl


@wl.jit
def copy(x, out, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(x + i, i < n), i < n)


def assert_same(got, want):
    """Equal in value and in the sign of zero."""
    np.testing.assert_array_equal(got, want)
    np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


def assert_converts(device, x, dtype, want):
    # One element for each thread converts alone, and more convert in pairs.
    for block in (128, 1024):
        out = torch.empty(len(x), dtype=dtype.torch, device=device)
        copy[(wl.cdiv(len(x), block),)](x.to(device), out, len(x), block)
        assert_same(from_torch(out.cpu()), want)


def every_value(dtype):
    return torch.arange(2**dtype.bits).to(torch.uint8 if dtype.bits == 8 else torch.int16).view(dtype.torch)


@pytest.mark.parametrize("source", FP8, ids=str)
@pytest.mark.parametrize("dtype", [F16, BF16, F32], ids=str)
def test_every_fp8_widens_exactly(device, source, dtype):
    assert_converts(device, every_value(source), dtype, from_torch(every_value(source)))


@pytest.mark.parametrize("source", [F32, F64], ids=str)
@pytest.mark.parametrize("dtype", [*FP8, BF16], ids=str)
def test_floats_beside_every_tie_round_once(device, source, dtype):
    exact = np.unique(from_torch(every_value(dtype)))
    exact = exact[np.isfinite(exact)]
    ties = np.concatenate([(exact[1:] + exact[:-1]) / 2, exact, [0.0, -0.0, np.nan, np.inf, -np.inf, 6e4, -1e30]])
    ties = ties.astype(f"float{source.bits}")
    x = np.concatenate([ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)])
    assert_converts(device, torch.from_numpy(x), dtype, convert(saturate(x.astype(np.float64), dtype), dtype))


@pytest.mark.parametrize("source", [I32, U32, I64, U64], ids=str)
def test_integers_beside_a_tie_round_once_to_bf16(device, source):
    ties = [(257 + 2 * odd) << shift for shift in range(source.bits - 9) for odd in (0, 1)]
    x = [sign * (tie + step) for tie in ties for step in (-1, 0, 1) for sign in (1, -1)[: 1 + source.is_signed]]
    x = np.array([*x, np.iinfo(source.held).min, np.iinfo(source.held).max], source.held)
    assert_converts(device, torch.from_numpy(x), BF16, convert(x, BF16))


@pytest.mark.parametrize("dtype", [F16, BF16, F32], ids=str)
def test_constants_convert_as_data_does(device, dtype):
    @wl.jit
    def store_constants(out, BITS: tl.constexpr):
        for i in tl.static_range(len(BITS)):
            tl.store(out + i, tl.cast(BITS[i], tl.int64).to(tl.float64, bitcast=True))

    ties = 1 + np.array([1, 3]) * 2.0 ** (-1 - dtype.mantissa)
    x = np.array(
        [*ties, *np.nextafter(ties, 2), *-np.nextafter(ties, 0), 2 - 2.0**-30, 65519, 65520, 6e-5, 1e-40, 4e38]
    )
    out = torch.empty(len(x), dtype=dtype.torch, device=device)
    store_constants[(1,)](out, tuple(x.view(np.int64).tolist()))
    assert_same(from_torch(out.cpu()), convert(x, dtype))


@pytest.mark.parametrize("block", [128, 1024])
def test_bf16_arithmetic_rounds_once_and_keeps_the_sign_of_zero(device, block):
    @wl.jit
    def arithmetic(x, y, out, BLOCK: tl.constexpr):
        i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        a, b = tl.load(x + i), tl.load(y + i)
        tl.store(out + i, a + b)
        tl.store(out + 4096 + i, a - b)
        tl.store(out + 8192 + i, a * b)

    some = [0.0, -0.0, np.inf, -np.inf, np.nan, 1e-39, -1e-39, 3e38, *np.random.default_rng(0).normal(size=56)]
    a, b = (axis.ravel() for axis in np.meshgrid(convert(some, BF16), convert(some, BF16)))
    out = torch.empty(3 * 4096, dtype=torch.bfloat16, device=device)
    arithmetic[(4096 // block,)](to_torch(a, BF16).to(device), to_torch(b, BF16).to(device), out, block)
    with np.errstate(all="ignore"):
        assert_same(from_torch(out.cpu()), convert(np.concatenate([a + b, a - b, a * b]), BF16))


@pytest.mark.parametrize("dtype", [F16, BF16, F32], ids=str)
@pytest.mark.parametrize("columns", [1, 16])
def test_colliding_float_atomics_lose_nothing(device, dtype, columns):
    @wl.jit
    def add_rows(x, total, C: tl.constexpr):
        r, c = tl.arange(0, 64)[:, None], tl.arange(0, C)[None, :]
        tl.atomic_add(total + r % 2 * C + c, tl.load(x + r * C + c), mask=r != 5, sem="relaxed")

    x = torch.randint(-2, 3, (64, columns), generator=torch.Generator().manual_seed(0)).to(dtype.torch)
    total = torch.zeros(2, columns, dtype=dtype.torch, device=device)
    ptx = add_rows[(3,)](x.to(device), total, columns).asm["ptx"]
    x[5] = 0
    assert torch.equal(total.cpu(), 3 * x.view(32, 2, columns).sum(0))
    if toolkit.TMA:
        assert bool(re.search(r"red\.\S+\.v4\.", ptx)) == (columns > 1)


@pytest.mark.parametrize("dtype", [torch.int16, torch.float16])
def test_a_16_bit_compare_and_swap_leaves_its_neighbour_alone(device, dtype):
    @wl.jit
    def swap(x, old):
        i = tl.arange(0, 4)
        tl.store(old + i, tl.atomic_cas(x + 2 * i, -2, -7))

    x, old = torch.tensor([-2, 1, 3, -2, -2, -2, -5, 0], dtype=dtype, device=device), torch.zeros(4, device=device)
    swap[(1,)](x, old)
    assert (x.tolist(), old.tolist()) == ([-7, 1, 3, -2, -7, -2, -5, 0], [-2, 3, -2, -5])
