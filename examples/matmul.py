"""A persistent, warp-specialized GEMM: C = A @ B.T.

`a`, `b` and `c` are tensor descriptors with blocks of BM x BK, BN x BK and BM x BN. Launch one program for each
tile of C: `matmul[(cdiv(M, BM) * cdiv(N, BN),)](a, b, c, M, N, K, 128, 256, 64)`.
"""

import warploom as wl
import warploom.language as tl


@wl.jit
def matmul(
    a, b, c, M, N, K,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, STAGES: tl.constexpr = 4, GROUP: tl.constexpr = 16,
):  # fmt: skip
    corners, operands = wl.pipe(stages=2), wl.pipe(stages=STAGES)

    with wl.role("load", warps=1):
        rows, columns = tl.cdiv(M, BM), tl.cdiv(N, BN)
        for pid in wl.programs():
            # Tiles that run at the same time form a square patch, so they find each other's operands in L2.
            i, j = tl.swizzle2d(pid // columns, pid % columns, rows, columns, GROUP)
            corners.push(i * BM, j * BN)
            for k in range(0, K, BK):
                operands.push(a.load([i * BM, k]), b.load([j * BN, k]))

    with wl.role("math", warps=BM // 16):
        for m, n in corners:
            acc = tl.zeros((BM, BN), tl.float32)
            for _ in range(0, K, BK):
                x, y = operands.pop()
                acc = tl.dot(x, y.T, acc)
            c.store([m, n], acc.to(c.dtype))
