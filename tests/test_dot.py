"""Dots on every path: wgmma, tcgen05, mma.sync and multiply-adds, with operands from pointers and from descriptors."""

import pytest
import torch

import warploom as wl
import warploom.language as tl
from toolkit import TARGET
from warploom.tools.tensor_descriptor import TensorDescriptor

TYPES = [torch.float16, torch.bfloat16, torch.float32, torch.float8_e4m3fn, torch.float8_e5m2, torch.int8]
LARGE_PRODUCT = {"sm_90a": "wgmma.mma_async", "sm_100a": "tcgen05.mma"}.get(TARGET, "mma.sync")


def operands(device, dtype, shapes, transposed=(False, False)):
    """Small whole numbers, stored transposed where asked, and their exact product."""
    generator = torch.Generator().manual_seed(sum(map(sum, shapes)))
    a, b = (torch.randint(-3, 4, shape, generator=generator).double() for shape in shapes)
    stored = [(x.mT if flip else x).contiguous().to(dtype).to(device) for x, flip in zip((a, b), transposed)]
    result = torch.int32 if dtype == torch.int8 else torch.float64 if dtype == torch.float64 else torch.float32
    want = (a @ b).to(result)
    return *stored, torch.full_like(want, 99, device=device), want


@wl.jit
def grid(R: tl.constexpr, C: tl.constexpr, TRANSPOSED: tl.constexpr = False):
    r, c = tl.arange(0, R)[:, None], tl.arange(0, C)[None, :]
    return r + c * R if TRANSPOSED else r * C + c


@wl.jit
def by_pointers(a, b, c, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr, TA: tl.constexpr, TB: tl.constexpr,
                PRECISION: tl.constexpr = None):  # fmt: skip
    x, y = tl.load(a + grid(M, K, TA)), tl.load(b + grid(K, N, TB))
    tl.store(c + grid(M, N), tl.dot(x, y, input_precision=PRECISION))


@wl.jit
def by_descriptors(a, b, c, TA: tl.constexpr, TB: tl.constexpr):
    x, y = a.load([0, 0]), b.load([0, 0])
    c.store([0, 0], tl.dot(x.T if TA else x, y.T if TB else y))


@pytest.mark.parametrize("transposed", [(False, False), (False, True), (True, False), (True, True)], ids=str)
@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_every_type_in_every_orientation(device, dtype, transposed):
    for M, N, K, instruction in [(128, 64, 64, LARGE_PRODUCT), (32, 16, 32, "mma.sync")]:
        a, b, c, want = operands(device, dtype, [(M, K), (K, N)], transposed)
        assert instruction in by_pointers[(1,)](a, b, c, M, N, K, *transposed).asm["ptx"]
        assert torch.equal(c.cpu(), want)
        c.fill_(99)
        by_descriptors[(1,)](*(TensorDescriptor.from_tensor(x, list(x.shape)) for x in (a, b, c)), *transposed)
        assert torch.equal(c.cpu(), want)


@pytest.mark.parametrize("transposed", [(False, False), (True, True)], ids=str)
@pytest.mark.parametrize(
    "sizes", [(64, 8, 16), (64, 24, 32), (64, 512, 16), (192, 144, 48), (128, 176, 176), (256, 16, 256)], ids=str
)
def test_every_swizzle(device, sizes, transposed):
    M, N, K = sizes
    a, b, c, want = operands(device, torch.float16, [(M, K), (K, N)], transposed)
    descriptors = [TensorDescriptor.from_tensor(x, list(x.shape)) for x in (a, b, c)]
    by_descriptors[(1,)](*descriptors, *transposed, num_warps=12 if M == 192 else 8)
    assert torch.equal(c.cpu(), want)


@pytest.mark.parametrize("warps", [1, 2, 4, 16])
@pytest.mark.parametrize("sizes", [(1, 1, 16), (2, 64, 16), (24, 12, 32), (16, 40, 48), (64, 64, 32)], ids=str)
def test_small_and_odd_shapes(device, sizes, warps):
    M, N, K = sizes
    a, b, c, want = operands(device, torch.float16, [(M, K), (K, N)])
    by_pointers[(1,)](a, b, c, M, N, K, False, False, num_warps=warps)
    assert torch.equal(c.cpu(), want)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_ieee_keeps_every_bit(device, dtype):
    a, b, c, want = operands(device, dtype, [(32, 16), (16, 32)])
    by_pointers[(1,)](a * (1 + 2**-14), b, c, 32, 32, 16, False, False, "ieee")
    assert torch.equal(c.cpu(), want * (1 + 2**-14))


@pytest.mark.parametrize("warps", [1, 8])
def test_batches(device, warps):
    @wl.jit
    def batched(a, b, c):
        first = tl.arange(0, 4)[:, None, None]
        x, y = tl.load(a + first * 512 + grid(32, 16)[None]), tl.load(b + first * 256 + grid(16, 16)[None])
        tl.store(c + first * 512 + grid(32, 16)[None], tl.dot(x, y))

    a, b, c, want = operands(device, torch.bfloat16, [(4, 32, 16), (4, 16, 16)])
    batched[(1,)](a, b, c, num_warps=warps)
    assert torch.equal(c.cpu(), want)


@pytest.mark.parametrize("warps", [2, 4, 8])
def test_a_result_feeds_later_dots_in_every_position(device, warps):
    @wl.jit
    def chain(a, b, c, trips):
        x, y = tl.load(a + grid(64, 64)), tl.load(b + grid(64, 64))
        first = tl.dot(x, y)
        small = (first.to(tl.int32) % 3).to(tl.float16)
        acc, before = first, first
        for _ in range(trips):
            before = acc
            acc = tl.dot(small.T, small, tl.dot(small, y, acc))
        tl.store(c + grid(64, 64), acc + 2 * before + 4 * first)

    a, b, c, first = operands(device, torch.float16, [(64, 64), (64, 64)])
    chain[(1,)](a, b, c, 3, num_warps=warps)
    small = first.fmod(3)
    step = small @ b.cpu().float() + small.T @ small
    assert torch.equal(c.cpu(), 7 * first + 7 * step)
