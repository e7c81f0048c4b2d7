"""Index arithmetic is exact in its declared width, and becomes vector accesses wherever that is provable."""

import re

import numpy as np
import pytest
import torch
from snippets import check, integers, row

import warploom as wl
import warploom.language as tl


@wl.jit
def divide(x, out, N: tl.constexpr, DIVISORS: tl.constexpr):
    i = tl.arange(0, N)
    v = tl.load(x + i)
    for n in tl.static_range(len(DIVISORS)):
        tl.store(out + 2 * n * N + i, v // DIVISORS[n])
        tl.store(out + (2 * n + 1) * N + i, v % DIVISORS[n])


@pytest.mark.parametrize("name", ["int8", "uint8", "int16", "int32", "uint32", "int64", "uint64"])
def test_division_by_constants(device, name):
    info = np.iinfo(name)
    divisors = (1, 2, 3, 7, 64, 100, info.max // 2, info.max // 2 + 1, info.max - 1, info.max)
    divisors += (-3, -8) if info.min else ()
    x = np.random.default_rng(0).integers(info.min, info.max, 512, dtype=name, endpoint=True)
    edges = [0, 1, 6, 7, 8, 63, 64, info.max, info.max - 1, info.max // 2, info.min, info.min + 1]
    x[: len(edges)] = edges
    out = torch.from_numpy(np.zeros((len(divisors), 2, 512), name)).to(device)
    divide[(1,)](torch.from_numpy(x).to(device), out, 512, divisors)
    for divisor, (quotients, remainders) in zip(divisors, out.cpu().numpy().tolist()):
        want = [abs(v) // abs(divisor) * (1 if (v < 0) == (divisor < 0) else -1) for v in x.tolist()]
        assert quotients == want
        assert remainders == [v - q * divisor for v, q in zip(x.tolist(), want)]


@pytest.mark.parametrize("start", [2**31 - 512, 2**31 - 7, -(2**31), -300])
def test_a_sum_wraps_before_it_widens(device, start):
    @wl.jit
    def widen(out, start):
        i = tl.arange(0, 1024)
        tl.store(out + i, (start + i).to(tl.int64))
        tl.store(out + 1024 + i, ((start + i).to(tl.uint32) >> 3).to(tl.int64) + ((start + i) >> 5 & 77))

    out = torch.zeros(2, 1024, dtype=torch.int64, device=device)
    widen[(1,)](out, start)
    wrapped = (start + torch.arange(1024)).int().long()
    assert torch.equal(out.cpu(), torch.stack([wrapped, (wrapped % 2**32 >> 3) + (wrapped >> 5 & 77)]))


@pytest.mark.parametrize("start", [-64, 0, 48, 2**31 - 512])
def test_a_remainder_is_read_by_vectors_unless_an_index_is_negative(device, start):
    @wl.jit
    def wrap_around(x, out, start, size):
        i = tl.arange(0, 1024)
        tl.store(out + i, tl.load(x + size + (start + i) % size))

    x, out = torch.arange(64.0, device=device), torch.zeros(1024, device=device)
    ptx = wrap_around[(1,)](x, out, start, 32).asm["ptx"]
    assert torch.equal(out.cpu(), 32.0 + (start + torch.arange(1024)).int().fmod(32))
    assert set(re.findall(r"ld\.global\.(\S+)", ptx)) == {"v4.b32", "b32"}


@pytest.mark.parametrize("start", [-96, 0, 16])
@pytest.mark.parametrize("stages", [1, 3])
def test_a_product_reads_columns_that_wrap_around(device, start, stages):
    @wl.jit
    def product(a, b, out, start, size, depth):
        i = tl.arange(0, 64)
        right, acc = b + i[:, None] * 2 * size + (size + (start + i) % size)[None, :], tl.zeros((64, 64), tl.float32)
        for k in range(0, depth, 64):
            acc = tl.dot(tl.load(a + i[:, None] * depth + k + i[None, :]), tl.load(right, k + i[:, None] < 300), acc)
            right += 128 * size
        tl.store(out + i[:, None] * 64 + i[None, :], acc)

    a, b = integers(-3, 4, 64, 320).half(), integers(-3, 4, 300, 96).half()
    out = torch.zeros(64, 64, device=device)
    ptx = product[(1,)](a.to(device), b.to(device), out, start, 48, 320, num_stages=stages).asm["ptx"]
    assert torch.equal(out.cpu(), a[:, :300].float() @ b[:, 48 + (start + torch.arange(64)).fmod(48)].float())
    assert ptx.count("cp.async.cg" if stages > 1 else "ld.global.v4") >= 8


@pytest.mark.parametrize(
    "bounds",
    [(2**31 - 50, 2**31 - 1, 16), (50 - 2**31, -(2**31), -16), (-(2**31), 5 - 2**31, 16), (-7, 2**31 - 1, 2**30 + 9)],
    ids=str,
)
def test_a_loop_ends_although_its_next_index_would_wrap(device, bounds):
    @wl.jit
    def count(out, start, end, step):
        trips = 0
        for i in range(start, end, step):
            tl.store(out + trips, i)
            trips += 1

    out, want = torch.zeros(8, dtype=torch.int32, device=device), list(range(*bounds))
    count[(1,)](out, *bounds)
    assert out.tolist() == want + [0] * (8 - len(want))


@pytest.mark.parametrize(("n", "comparisons"), [(48, 1), (45, 4)])
def test_a_mask_is_evaluated_once_for_each_run_of_equal_elements(device, n, comparisons):
    @wl.jit
    def clear_tail(x, n):
        i = tl.arange(0, 512)
        tl.store(x + i, tl.where(i < n, tl.load(x + i), 0.0))

    x = torch.ones(512, device=device)
    assert clear_tail[(1,)](x, n).asm["ptx"].count("setp.lt") == comparisons
    assert x.tolist() == [1] * n + [0] * (512 - n)


def test_a_bool_is_an_offset_of_zero_or_one(device):
    check(device, "tl.load(x_ptr + (x > 5))", row(4, 9, 4, 9), x=row(4, 9, 2, 7))


@wl.jit
def sum_rows(x, out, rows, columns, pitch, R: tl.constexpr, C: tl.constexpr):
    r, c = tl.arange(0, R)[:, None], tl.arange(0, C)[None, :]
    pointers, total = x + r * pitch + c, tl.zeros((R, C), tl.float16)
    for first in range(0, rows, R):
        total += tl.load(pointers, mask=(first + r < rows) & (c < columns))
        pointers += R * pitch
    tl.store(out + r * C + c, total)


@pytest.mark.parametrize(
    ("skip", "columns", "pitch", "load"),
    [(0, 64, 80, "v4.b32"), (0, 56, 72, "v4.b32"), (0, 61, 80, "b16"), (0, 64, 67, "b16"), (1, 64, 80, "b16")],
)
def test_loads_are_as_wide_as_alignment_and_masks_allow(device, skip, columns, pitch, load):
    x = torch.randint(0, 9, (70 * pitch + skip,), generator=torch.Generator().manual_seed(0)).half()
    out = torch.zeros(32, 64, dtype=torch.float16, device=device)
    ptx = sum_rows[(1,)](x.to(device)[skip:], out, 70, columns, pitch, 32, 64).asm["ptx"]
    want = torch.zeros(96, 64, dtype=torch.float16)
    want[:70, :columns] = x[skip:].view(70, pitch)[:, :columns]
    assert torch.equal(out.cpu(), want.view(3, 32, 64).sum(0))
    assert set(re.findall(r"ld\.global\.(\S+)", ptx)) == {load}
    assert "shared" not in ptx


@pytest.mark.parametrize(("shape", "warps"), [((128, 176), 8), ((192, 144), 12), ((6, 10), 1)], ids=str)
def test_odd_extents_transpose_reshape_and_reduce(device, shape, warps):
    @wl.jit
    def rearrange(x, flipped, folded, sums, R: tl.constexpr, C: tl.constexpr):
        r, c = tl.arange(0, R), tl.arange(0, C)
        v = tl.load(x + r[:, None] * C + c[None, :])
        tl.store(flipped + c[:, None] * R + r[None, :], v.T)
        tl.store(folded + c, tl.sum(v.reshape(C, R), 1))
        tl.store(sums + c, tl.sum(v, 0))

    R, C = shape
    x = torch.randint(-99, 99, shape, generator=torch.Generator().manual_seed(0), dtype=torch.int32)
    outs = [torch.zeros(size, dtype=torch.int32, device=device) for size in ((C, R), C, C)]
    rearrange[(1,)](x.to(device), *outs, R, C, num_warps=warps)
    for got, want in zip(outs, [x.T, x.view(C, R).sum(1), x.sum(0)]):
        assert torch.equal(got.cpu(), want.int())
