"""Reductions and scans divide their work well between registers, lanes and warps."""

import pytest
import torch
from snippets import integers

import warploom as wl
import warploom.language as tl


@wl.jit
def sum_of_squares(x, out, R: tl.constexpr, C: tl.constexpr):
    r = tl.arange(0, R)
    v = tl.load(x + r[:, None] * C + tl.arange(0, C)[None, :])
    tl.store(out + r, tl.sum(v * v, 1))


def ptx_of_sum(device, x, **options):
    out = torch.zeros(len(x), dtype=x.dtype, device=device)
    ptx = sum_of_squares[(1,)](x.to(device), out, *x.shape, **options).asm["ptx"]
    assert torch.equal(out.cpu(), (x * x).sum(1, dtype=x.dtype))
    return ptx


def test_a_warp_sums_integers_in_one_instruction(device):
    ptx = ptx_of_sum(device, integers(-9999, 9999, 1, 512), num_warps=1)
    assert ptx.count("redux.sync") == 1 and "bfly" not in ptx


@pytest.mark.parametrize("fuse", [True, False])
def test_a_sum_absorbs_its_products_if_it_may(device, fuse):
    ptx = ptx_of_sum(device, integers(-9, 9, 1, 1024).float(), enable_fp_fusion=fuse)
    assert ptx.count("fma.") == 7 * fuse


@wl.jit
def add_pairs(a, b, c, d):
    return a + c, b + d


def test_a_pair_of_sums_absorbs_the_products_of_either(device):
    @wl.jit
    def moments(x, out):
        v = tl.load(x + tl.arange(0, 2048))
        total, squares = tl.reduce((v, v * v), 0, add_pairs)
        tl.store(out + tl.arange(0, 2), tl.join(total, squares))

    x, out = integers(-9, 9, 2048).float(), torch.zeros(2, device=device)
    assert moments[(1,)](x.to(device), out).asm["ptx"].count("fma.") == 2 * 7
    assert out.tolist() == [x.sum(), (x * x).sum()]


@pytest.mark.parametrize(("rows", "columns", "within_warps"), [(4, 512, True), (2, 512, False), (4, 4096, False)])
def test_short_rows_stay_in_one_warp_if_each_warp_gets_one(device, rows, columns, within_warps):
    assert ("shared" not in ptx_of_sum(device, integers(-9, 9, rows, columns).float())) == within_warps


@wl.jit
def compose(a, b, c, d):
    return a * c, b * c + d


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(("length", "warps"), [(1024, 4), (3072, 12), (16384, 16)])
def test_all_warps_share_a_long_scan_and_keep_its_order(device, reverse, length, warps):
    @wl.jit
    def recurrence(factors, terms, out, N: tl.constexpr, REVERSE: tl.constexpr):
        i = tl.arange(0, N)
        maps = tl.load(factors + i), tl.load(terms + i)
        tl.store(out + i, tl.associative_scan(maps, 0, compose, reverse=REVERSE)[1])

    factors, terms, want, state = integers(0, 99, length) | 1, integers(0, 99, length, seed=1), [0] * length, 0
    for i in range(length)[:: -1 if reverse else 1]:
        want[i] = state = (state * int(factors[i]) + int(terms[i])) % 2**32
    out = torch.zeros(length, dtype=torch.int32, device=device)
    kernel = recurrence[(1,)](factors.to(device), terms.to(device), out, length, reverse, num_warps=warps)
    assert (out.cpu().long() % 2**32).tolist() == want
    assert kernel.asm["ptx"].count("\n") < 100 * length // (32 * warps) + 500


@wl.jit
def sum_and_peak(a, b, c, d):
    return a + c, tl.maximum(d, b)


@wl.jit
def two_at_once(x, out):
    values = tl.load(x + tl.arange(0, 1024))
    total, peak = tl.reduce((values, -values), 0, sum_and_peak)
    tl.store(out, total + 2**16 * peak)


def test_two_reductions_at_once_share_their_barrier(device):
    x, out = torch.arange(-500.0, 524.0, device=device), torch.empty(1, device=device)
    ptx = two_at_once[(1,)](x, out).asm["ptx"]
    assert out.item() == 11776 + 2**16 * 500
    assert ptx.count("bar.sync") == 1 and "selp" not in ptx
