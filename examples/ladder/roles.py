"""One warp loads, up to four steps ahead of the warps that multiply."""

import warploom as wl
import warploom.language as tl


@wl.jit
def matmul(a, b, c, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    m, n = tl.program_id(0) // tl.cdiv(N, BN) * BM, tl.program_id(0) % tl.cdiv(N, BN) * BN
    operands = wl.pipe(stages=4)

    with wl.role("load", warps=1):
        for k in range(0, K, BK):
            operands.push(a.load([m, k]), b.load([n, k]))

    with wl.role("math", warps=8):
        acc = tl.zeros((BM, BN), tl.float32)
        for _ in range(0, K, BK):
            x, y = operands.pop()
            acc = tl.dot(x, y.T, acc)
        c.store([m, n], acc.to(c.dtype))
