"""`matmul` on `sm_100a`: the GEMM whose sums are in tensor memory, and its tiles.

No card has timed any of this, so the tiles come from counting waves rather than from a fitted estimate.
"""

from __future__ import annotations

from typing import NamedTuple

import warploom as wl
import warploom.language as tl
from warploom._host import cdiv
from warploom.ops._matmul_config import Card, Problem
from warploom.ops._matmul_kernels import SCALE_BLOCK, _address, _finish, _follow_previous_kernel, _place, _scales_at

# The columns that the epilogue finishes at a time, each thread those of one row.
PIECE = 32
# The shared memory that the pipe leaves to barriers and to staging a piece.
SPARE_BYTES = 2048 + 128 * PIECE * 4
# What a tile costs beside its columns, counted in columns.
START_UP = 32
PATCH_ROWS = 2048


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


def choose(p: Problem, card: Card) -> Tiles:
    bm, bk = 64 if p.m <= 64 else 128, SCALE_BLOCK if p.block_scales else 128 // p.operand_bytes
    pair = 2 if p.m > 128 else 1

    def count(bn: int) -> int:
        return p.batches * cdiv(p.m, pair * bm) * pair * cdiv(p.n, bn)

    widths = [SCALE_BLOCK] if p.block_scales else [256, 192, 128, 64]
    bn = min(widths, key=lambda bn: cdiv(count(bn), card.multiprocessors) * (bn + START_UP))
    stages = min(8, (card.shared_bytes - SPARE_BYTES) // ((bm + bn // pair) * bk * p.operand_bytes))
    splits = max(1, min(cdiv(p.k, bk) // 2, 32, card.multiprocessors // count(bn)))
    # With block scales the epilogue keeps the sums, which takes twice the threads.
    return Tiles(bm, bn, bk, stages, 8 if p.block_scales else 4, pair, PATCH_ROWS // (pair * bm), splits)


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
