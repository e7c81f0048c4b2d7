"""Neighbouring loads start together, whatever arithmetic is written between them."""

import re

import torch
from snippets import floats

import toolkit
import warploom as wl
import warploom.language as tl


@wl.jit
def chain(x, y, N: tl.constexpr, ROWS: tl.constexpr):
    i = tl.arange(0, N)
    total = tl.zeros((N,), tl.float32)
    for row in tl.static_range(ROWS):
        total += tl.exp(tl.load(x + row * N + i))
    tl.store(y + i, total)


def run_chain(device, rows, n, warps):
    x, y = floats(rows, n).to(device), torch.empty(n, device=device)
    kernel = chain[(1,)](x, y, n, rows, num_warps=warps)
    torch.testing.assert_close(y, x.exp().sum(0))
    return kernel


def test_every_load_starts_before_the_arithmetic_of_the_first(device):
    order = re.findall(r"LDG|MUFU", toolkit.sass(run_chain(device, 3, 2048, 4)))
    assert order[:13] == ["LDG"] * 12 + ["MUFU"]


def test_a_batch_takes_only_the_registers_that_the_thread_has(device):
    assert not toolkit.assemble(run_chain(device, 12, 8192, 32)).spilled_bytes


def test_a_load_stays_behind_a_store_and_behind_the_load_of_its_indices(device):
    @wl.jit
    def kernel(x, order, y):
        i = tl.arange(0, 1024)
        first = tl.load(x + i)
        tl.store(x + i, first + 1)
        second = tl.load(x + i)
        tl.store(y + i, first * second + tl.load(y + 1024 + tl.load(order + i)))

    x, order, y = floats(1024).to(device), torch.arange(1024, device=device).flip(0), floats(2048, seed=1).to(device)
    want = x * (x + 1) + y[1024:][order]
    kernel[(1,)](x, order, y)
    torch.testing.assert_close(y[:1024], want)
