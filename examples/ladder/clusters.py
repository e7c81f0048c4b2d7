"""Two blocks, one above the other, each fetch half of their common tile of B. Launch with `cluster=2`."""

import warploom as wl
import warploom.language as tl


@wl.jit
def matmul(a, b, c, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    corners, operands = wl.pipe(stages=2), wl.pipe(stages=6)

    with wl.role("load", warps=1):
        across = tl.cdiv(N, BN)
        team = 0
        for pid in wl.programs():
            # A tile that lies below C still runs, since its partner needs its half of each load.
            pair, j = tl.swizzle2d(pid // 2 // across, pid // 2 % across, tl.cdiv(M, 2 * BM), across, 8)
            i = 2 * pair + pid % 2
            corners.push(i * BM, j * BN, to=team)
            for k in range(0, K, BK):
                operands.push(a.load([i * BM, k]), wl.multicast(b.load([j * BN, k])), to=team)
            team = 1 - team

    with wl.role("math", warps=4, copies=2):
        for m, n in corners:
            acc = tl.zeros((BM, BN), tl.float32)
            with wl.turn():
                for _ in range(0, K, BK):
                    x, y = operands.pop()
                    acc = tl.dot(x, y.T, acc)
            c.store([m, n], acc.to(c.dtype))
