"""Two teams of warps take tiles in turn, so one multiplies while the other stores."""

import warploom as wl
import warploom.language as tl


@wl.jit
def matmul(a, b, c, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    corners, operands = wl.pipe(stages=2), wl.pipe(stages=6)

    with wl.role("load", warps=1):
        across = tl.cdiv(N, BN)
        team = 0
        for pid in wl.programs():
            i, j = tl.swizzle2d(pid // across, pid % across, tl.cdiv(M, BM), across, 16)
            corners.push(i * BM, j * BN, to=team)
            for k in range(0, K, BK):
                operands.push(a.load([i * BM, k]), b.load([j * BN, k]), to=team)
            team = 1 - team

    with wl.role("math", warps=4, copies=2):
        for m, n in corners:
            acc = tl.zeros((BM, BN), tl.float32)
            with wl.turn():
                for _ in range(0, K, BK):
                    x, y = operands.pop()
                    acc = tl.dot(x, y.T, acc)
            c.store([m, n], acc.to(c.dtype))
