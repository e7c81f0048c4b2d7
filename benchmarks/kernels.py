"""The kernels that both compilers are given. `sources.load` runs this file once for each."""

import warploom as wl
import warploom.language as tl


@wl.jit
def axpy(x, y, out, a, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = i < n
    tl.store(out + i, a * tl.load(x + i, mask=inside) + tl.load(y + i, mask=inside), mask=inside)


@wl.jit
def softmax(x, out, width, BLOCK: tl.constexpr):
    start = tl.program_id(0) * width
    i = tl.arange(0, BLOCK)
    row = tl.load(x + start + i, mask=i < width, other=float("-inf")).to(tl.float32)
    weights = tl.exp(row - tl.max(row, 0))
    tl.store(out + start + i, weights / tl.sum(weights, 0), mask=i < width)


@wl.jit
def rms_norm(x, gain, out, width, eps, BLOCK: tl.constexpr):
    start = tl.program_id(0) * width
    i = tl.arange(0, BLOCK)
    row = tl.load(x + start + i, mask=i < width, other=0.0).to(tl.float32)
    scale = tl.rsqrt(tl.sum(row * row, 0) / width + eps)
    tl.store(out + start + i, row * scale * tl.load(gain + i, mask=i < width).to(tl.float32), mask=i < width)


@wl.jit
def matmul(a, b, c, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    columns = tl.cdiv(N, BN)
    m, n = tl.program_id(0) // columns * BM, tl.program_id(0) % columns * BN
    acc = tl.zeros((BM, BN), tl.float32)
    for k in range(0, K, BK):
        acc = tl.dot(a.load([m, k]), b.load([n, k]).T, acc)
    c.store([m, n], acc.to(tl.bfloat16))


@wl.jit
def pointer_matmul(a, b, c, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    m = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    n = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    acc = tl.zeros((BM, BN), tl.float32)
    for start in range(0, K, BK):
        k = start + tl.arange(0, BK)
        x = tl.load(a + m * K + k[None, :], mask=(m < M) & (k[None, :] < K), other=0.0)
        y = tl.load(b + k[:, None] * N + n, mask=(k[:, None] < K) & (n < N), other=0.0)
        acc = tl.dot(x, y, acc)
    tl.store(c + m * N + n, acc, mask=(m < M) & (n < N))


@wl.jit
def add_tiles(x, y, out):
    out.store([0, 0], x.load([0, 0]) + y.load([0, 0]))
