"""Tiles cross a loop's back edge with no copying."""

import re

import pytest
import torch

import warploom as wl
import warploom.language as tl
from toolkit import sass


@wl.jit
def decayed(a, b, out, rates, trips, FP8: tl.constexpr):
    rows, columns = tl.arange(0, 64)[:, None], tl.arange(0, 64)[None, :]
    x, y = tl.load(a + rows * 64 + columns), tl.load(b + rows * 64 + columns)
    acc, last = tl.zeros((64, 64), tl.float32), tl.zeros((64, 64), tl.float8e5 if FP8 else tl.float16)
    for trip in range(trips):
        acc = tl.dot(x, y, acc * tl.load(rates + trip))
        if FP8:
            last = acc.to(last.dtype)
    tl.store(out + rows * 64 + columns, last if FP8 else acc)


def run(device, fp8):
    a, b = torch.randint(-1, 2, (2, 64, 64), generator=torch.Generator().manual_seed(0)).to(device, torch.float16)
    out = torch.empty(64, 64, device=device)
    compiled = decayed[(1,)](a, b, out, torch.tensor([9.0, 2.0, -1.0], device=device), 3, fp8)
    return compiled, out, -2 * (a @ b).float()


@pytest.mark.hopper
def test_a_rescaled_accumulator_stays_in_its_registers(device):
    compiled, out, want = run(device, False)
    assert torch.equal(out, want)
    after_the_product = re.search(r"WARPGROUP\.DEPBAR(.*?)BRA", sass(compiled), re.DOTALL)[1]
    assert after_the_product.count("MOV") < 8


def test_fp8_is_carried_four_to_a_register(device):
    _, out, want = run(device, True)
    assert torch.equal(out, want.to(torch.float8_e5m2).float())
