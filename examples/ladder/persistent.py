"""A block takes many tiles, and loads for the next while it stores the last."""

import warploom as wl
import warploom.language as tl


@wl.jit
def matmul(a, b, c, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    corners, operands = wl.pipe(stages=2), wl.pipe(stages=4)

    with wl.role("load", warps=1):
        across = tl.cdiv(N, BN)
        for pid in wl.programs():
            i, j = pid // across, pid % across
            corners.push(i * BM, j * BN)
            for k in range(0, K, BK):
                operands.push(a.load([i * BM, k]), b.load([j * BN, k]))

    with wl.role("math", warps=8):
        for m, n in corners:
            acc = tl.zeros((BM, BN), tl.float32)
            for _ in range(0, K, BK):
                x, y = operands.pop()
                acc = tl.dot(x, y.T, acc)
            c.store([m, n], acc.to(c.dtype))
