"""`matmul` on `sm_100a`: the GEMM whose sums are in tensor memory, and its tiles."""

from __future__ import annotations

from typing import NamedTuple

import warploom as wl
import warploom.language as tl
from warploom import _native
from warploom.ops._matmul_config import Card, Config, Problem
from warploom.ops._matmul_kernels import _address, _finish, _follow_previous_kernel, _place, _scales_at

# The columns that the epilogue finishes at a time, each thread those of one row.
PIECE = 32


class Tiles(NamedTuple):
    """The `gemm` kernel's parameters of the same names."""

    bm: int
    bn: int
    bk: int
    stages: int
    warps: int
    pair: int
    group: int
    splits: int

    def like_hoppers(self) -> Config:
        """The nearest configuration whose time can be estimated. There too, one tile ends while the next begins."""
        return Config(self.bm, self.bn, self.bk, self.stages, 8, 2, self.pair, 1, self.group, self.splits)


def choose(p: Problem, card: Card) -> Tiles:
    return Tiles(**_native.choose_blackwell_gemm(p, card))


@wl.jit(do_not_specialize=["M", "K"], do_not_specialize_on_alignment=["splits"])
def gemm(
    a, b, outputs, M, N, K, splits, block_scales, finish,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, STAGES: tl.constexpr, WARPS: tl.constexpr,
    PAIR: tl.constexpr, GROUP: tl.constexpr, A_TRANSPOSED: tl.constexpr, B_TRANSPOSED: tl.constexpr,
):  # fmt: skip
    """As the other `gemm`, except that each of the `outputs` is one descriptor or view, stored in pieces.

    Both slots of `sums` are tensor memory, so one warp multiplies a tile while WARPS others finish the one before. A
    PAIR of 2 blocks share B, which makes the compiler give each of them half of it, and multiply for both at once.
    """
    work, operands, sums = wl.pipe(stages=2), wl.pipe(stages=STAGES), wl.pipe(stages=2)
    steps = tl.cdiv(K, BK)

    with wl.role("schedule", warps=1):
        _follow_previous_kernel()
        for pid in wl.programs():
            layer, m, n = _place(pid, M, N, BM, BN, PAIR, 1, GROUP)
            part = layer % splits
            work.push(layer, m, n, part * steps // splits, (part + 1) * steps // splits)

    with wl.role("load", warps=1):
        for layer, m, n, first, last in work:
            za, zb = min(layer // splits, a.shape[0] - 1), min(layer // splits, b.shape[0] - 1)
            for k in range(first * BK, last * BK, BK):
                x = a.load([za, k, m] if A_TRANSPOSED else [za, m, k])
                y = b.load([zb, n, k] if B_TRANSPOSED else [zb, k, n])
                operands.push(x, wl.multicast(y))

    with wl.role("mma", warps=1):
        for _, _, _, first, last in work:
            acc = tl.zeros((BM, BN), tl.float32)
            for _ in range(first, last):
                x, y = operands.pop()
                x = x.reshape(BK, BM).T if A_TRANSPOSED else x.reshape(BM, BK)
                y = y.reshape(BN, BK).T if B_TRANSPOSED else y.reshape(BK, BN)
                if block_scales is None:
                    acc = tl.dot(x, y, acc, "tf32")
                else:
                    sums.push(tl.dot(x, y))
            if block_scales is None:
                sums.push(acc)

    with wl.role("epilogue", warps=WARPS):
        for layer, m, n, first, last in work:
            rows = m + tl.arange(0, BM)[:, None]
            if block_scales is None:
                acc = sums.pop()
                for i in tl.static_range(BN // PIECE):
                    _store(outputs, wl.part(acc, i, BN // PIECE, axis=1), finish, layer, m, n + i * PIECE, M, N)
            else:
                pieces = (tl.zeros((BM, PIECE), tl.float32),) * (BN // PIECE)
                for step in range(first, last):
                    a_scale, b_scale = _scales_at(block_scales, layer // splits, rows, n, step, M, N, steps)
                    terms, scale, before = sums.pop(), a_scale * b_scale, pieces
                    pieces = ()
                    for i in tl.static_range(BN // PIECE):
                        pieces += (before[i] + wl.part(terms, i, BN // PIECE, axis=1) * scale,)
                for i in tl.static_range(BN // PIECE):
                    _store(outputs, pieces[i], finish, layer, m, n + i * PIECE, M, N)


@wl.jit
def _store(outputs, x, finish, layer, m, n, M, N):
    rows, columns = m + tl.arange(0, x.shape[0])[:, None], n + tl.arange(0, x.shape[1])[None, :]
    results = (x,) if finish is None else _finish(x, finish, (), layer, rows, columns, M, N)
    for i in tl.static_range(len(outputs)):
        if isinstance(outputs[i], tl.tuple):
            tl.store(_address(outputs[i], layer, rows, columns), results[i], mask=(rows < M) & (columns < N))
        else:
            outputs[i].store([layer, m, n], results[i].to(outputs[i].dtype)[None])
