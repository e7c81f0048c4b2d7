"""Loops as people write them for Triton, with no role and no pipe. Both compilers are given this file."""

import warploom as wl
import warploom.language as tl


@wl.jit
def corner(M, N, BM: tl.constexpr, BN: tl.constexpr):
    rows, columns = tl.cdiv(M, BM), tl.cdiv(N, BN)
    i, j = tl.swizzle2d(tl.program_id(0) // columns, tl.program_id(0) % columns, rows, columns, 8)
    return i * BM, j * BN


@wl.jit
def pointer_gemm(a, b, c, M, N, K, a_pitch, b_pitch, c_pitch, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    top, left = corner(M, N, BM, BN)
    m, n, k = top + tl.arange(0, BM)[:, None], left + tl.arange(0, BN)[None, :], tl.arange(0, BK)
    x, y = a + m * a_pitch + k[None, :], b + n * b_pitch + k[:, None]
    acc = tl.zeros((BM, BN), tl.float32)
    for done in range(0, K, BK):
        u = tl.load(x, mask=(m < M) & (k[None, :] < K - done), other=0.0)
        v = tl.load(y, mask=(n < N) & (k[:, None] < K - done), other=0.0)
        acc = tl.dot(u, v, acc)
        x += BK
        y += BK
    tl.store(c + m * c_pitch + n, acc.to(tl.bfloat16), mask=(m < M) & (n < N))


@wl.jit
def descriptor_gemm(a, b, c, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    m, n = corner(M, N, BM, BN)
    acc = tl.zeros((BM, BN), tl.float32)
    for k in range(0, K, BK):
        acc = tl.dot(a.load([m, k]), b.load([n, k]).T, acc)
    c.store([m, n], acc.to(tl.bfloat16))


@wl.jit
def attention(Q, K, V, out, length, scale, BM: tl.constexpr, BN: tl.constexpr, D: tl.constexpr):
    head = tl.program_id(1) * length
    q = Q.load([head + tl.program_id(0) * BM, 0])
    top, total = tl.full((BM,), float("-inf"), tl.float32), tl.zeros((BM,), tl.float32)
    acc = tl.zeros((BM, D), tl.float32)
    for n in range(head, head + length, BN):
        s = tl.dot(q, K.load([n, 0]).T)
        higher = tl.maximum(top, tl.max(s, 1) * scale)
        p, shrink = tl.exp2(s * scale - higher[:, None]), tl.exp2(top - higher)
        top, total = higher, total * shrink + tl.sum(p, 1)
        acc = tl.dot(p.to(tl.bfloat16), V.load([n, 0]), acc * shrink[:, None])
    out.store([head + tl.program_id(0) * BM, 0], (acc / total[:, None]).to(tl.bfloat16))


@wl.jit
def pointer_attention(Q, K, V, out, length, scale, BM: tl.constexpr, BN: tl.constexpr, D: tl.constexpr):
    head = tl.program_id(1) * length * D
    own = head + (tl.program_id(0) * BM + tl.arange(0, BM)[:, None]) * D + tl.arange(0, D)[None, :]
    block = head + tl.arange(0, BN)[:, None] * D + tl.arange(0, D)[None, :]
    q = tl.load(Q + own)
    top, total = tl.full((BM,), float("-inf"), tl.float32), tl.zeros((BM,), tl.float32)
    acc = tl.zeros((BM, D), tl.float32)
    for n in range(0, length, BN):
        s = tl.dot(q, tl.load(K + block + n * D).T)
        higher = tl.maximum(top, tl.max(s, 1) * scale)
        p, shrink = tl.exp2(s * scale - higher[:, None]), tl.exp2(top - higher)
        top, total = higher, total * shrink + tl.sum(p, 1)
        acc = tl.dot(p.to(tl.bfloat16), tl.load(V + block + n * D), acc * shrink[:, None])
    tl.store(out + own, (acc / total[:, None]).to(tl.bfloat16))
