"""One program for each tile of C = A @ B.T, with pointers and masks."""

import warploom as wl
import warploom.language as tl


@wl.jit
def matmul(a, b, c, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    m, n = tl.program_id(0) // tl.cdiv(N, BN) * BM, tl.program_id(0) % tl.cdiv(N, BN) * BN
    rows, columns = m + tl.arange(0, BM), n + tl.arange(0, BN)
    acc = tl.zeros((BM, BN), tl.float32)
    for k in range(0, K, BK):
        depth = k + tl.arange(0, BK)[None, :]
        x = tl.load(a + rows[:, None] * K + depth, mask=(rows[:, None] < M) & (depth < K))
        y = tl.load(b + columns[:, None] * K + depth, mask=(columns[:, None] < N) & (depth < K))
        acc = tl.dot(x, y.T, acc)
    tl.store(c + rows[:, None] * N + columns[None, :], acc, mask=(rows[:, None] < M) & (columns[None, :] < N))
