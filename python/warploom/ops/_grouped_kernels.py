"""The kernels of `grouped_matmul`.

Rows are sorted by group, and `ends` says where each group ends. A *tile* is BT rows of one group, and a *job* is the
product of a tile with 2 BN rows of that group's matrix: BN gate rows and their up rows, or 2 BN plain ones.

The tensor cores take rows of their left operand 64 at a time, and columns of the right one 8 at a time. With SWAP the
matrix is the left operand, so that a tile can have 16 rows, or 144, and little of it is padding. Results then
leave in pieces of PIECE rows, and a group's last tile is multiplied as one piece if it has no more rows than that.
"""

import warploom as wl
import warploom.language as tl
from warploom.ops._matmul_kernels import SCALE_BLOCK, silu
from warploom.ops._routing_kernels import follow_previous_kernel
from warploom.tools.ragged_tma import load_ragged, store_ragged

# How many tiles of a large group run at one time, so that they and their matrix stay in L2.
PATCH_TILES = 16


@wl.jit(do_not_specialize=["R", "G"])
def grouped(
    x, source, w, out, ends, scales, R, G, N, K,
    BT: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, STAGES: tl.constexpr, WARPS: tl.constexpr,
    SWAP: tl.constexpr, PIECE: tl.constexpr, GATED: tl.constexpr, BY_K: tl.constexpr, FILL: tl.constexpr,
):  # fmt: skip
    """out[row] = x[row] @ w[the row's group].T, through SwiGLU if GATED. Each block takes every n-th job.

    With `source`, `x` is a pointer and a stride, and x[source[row]] is gathered into the slot. Else it is a descriptor,
    and a tile runs on into the next group's rows, which the ragged store through `out` drops. With FILL the rows after
    the last group are one more, whose sums have no terms. `scales` are those of the rows of `out` and of `w`, for fp8.
    """
    work, operands = wl.pipe(stages=2), wl.pipe(stages=STAGES)
    WIDTH: tl.constexpr = BN if GATED else 2 * BN
    follow_previous_kernel()

    with wl.role("load", warps=1 if source is None and tl.target_info.cuda_capability_geq(9) else 4):
        job, first, across = tl.program_id(0), 0, tl.cdiv(N, WIDTH)
        for group in range(G + FILL):
            count = group_end(ends, group, G, first, R) - first
            tiles = tl.cdiv(count, BT)
            while job < tiles * across:
                i, j = tl.swizzle2d(job // across, job % across, tiles, across, PATCH_TILES)
                m, n, depth = i * BT, j * WIDTH, K if group < G else 0
                work.push(group, first, count, m, n, depth)
                rows = m + tl.arange(0, BT)[:, None]
                if source is not None:
                    starts = x[0] + tl.load(source + first + rows, mask=rows < count).to(tl.int64) * x[1]
                if scales is not None:
                    of_rows = scales[0] + (first + rows).to(tl.int64) * tl.cdiv(K, SCALE_BLOCK)
                    of_halves = _scales_of_halves(scales[1], group, n, N, K, BN, GATED)
                for k in range(0, depth, BK):
                    if source is None:
                        tile = x.load([first + m, k])
                    else:
                        columns = k + tl.arange(0, BK)[None, :]
                        tile = tl.load(starts + columns, mask=(rows < count) & (columns < K))
                    item = tile, matrix_rows(w, group, n, k, GATED, BY_K)
                    if scales is not None:
                        item += tl.load(of_rows + k // BK, mask=rows < count), tl.load(of_halves + k // BK)
                    operands.push(*item)
                job += tl.num_programs(0)
            job -= tiles * across
            first += count

    with wl.role("math", warps=WARPS):
        for group, first, count, m, n, depth in work:
            corner = first, count, m, n
            if scales is not None:
                _store(out, corner, _multiply_scaled(operands, depth, BT, BN, SWAP), GATED, SWAP)
            elif PIECE < BT and count - m <= PIECE:
                _store(out, corner, multiply(operands, depth, PIECE, BN, BK, SWAP), GATED, SWAP)
            else:
                _store(out, corner, multiply(operands, depth, BT, BN, BK, SWAP), GATED, SWAP)


@wl.jit
def _store(out, corner, halves, GATED: tl.constexpr, SWAP: tl.constexpr):
    first, count, m, n = corner
    PIECE: tl.constexpr = out.block_shape[2]
    BN: tl.constexpr = out.block_shape[3]
    for j in tl.static_range(1 if GATED else 2):
        tile = finish(silu(halves[0]) * halves[1] if GATED else halves[j], out.dtype, SWAP)
        for i in tl.static_range(tile.shape[0] // PIECE):
            store_ragged(out, first, count, [m + i * PIECE, n + j * BN], wl.part(tile, i, tile.shape[0] // PIECE))


@wl.jit
def group_end(ends, group, G, first, R):
    """Clamped, so that no value in `ends` leads outside the rows."""
    return min(max(tl.load(ends + group, mask=group < G, other=R), first), R)


@wl.jit
def matrix_rows(w, group, n, k, GATED: tl.constexpr, BY_K: tl.constexpr):
    """[2 BN, BK] of a descriptor of [G, 2, N, K] if GATED, [G, K, N] if BY_K, and else [G, N, K]."""
    if BY_K:
        block = w.load([group, k, n])
        return block.reshape(block.shape[1:]).T
    else:
        block = w.load([group, 0, n, k] if GATED else [group, n, k])
        return block.reshape(block.numel // block.shape[-1], block.shape[-1])


@wl.jit
def multiply(operands, depth, ROWS: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, SWAP: tl.constexpr):
    """The two halves of one job's sums, for the first ROWS of its tile."""
    acc = tl.zeros((2 * BN, ROWS) if SWAP else (ROWS, 2 * BN), tl.float32)
    for _ in range(0, depth, BK):
        tile, matrix = operands.pop()
        tile = wl.part(tile, 0, tile.shape[0] // ROWS)
        acc = tl.dot(matrix, tile.T, acc) if SWAP else tl.dot(tile, matrix.T, acc)
    AXIS: tl.constexpr = 0 if SWAP else 1
    return wl.part(acc, 0, 2, axis=AXIS), wl.part(acc, 1, 2, axis=AXIS)


@wl.jit
def finish(sums, dtype: tl.constexpr, SWAP: tl.constexpr):
    return sums.to(dtype).T if SWAP else sums.to(dtype)


@wl.jit
def _scales_of_halves(scale, group, n, N, K, BN: tl.constexpr, GATED: tl.constexpr):
    """Where the scales of a job's two halves of the matrix begin."""
    down = tl.cdiv(2 * N if GATED else N, SCALE_BLOCK)
    blocks = (n + tl.arange(0, 2)[None, :] * (N if GATED else BN)) // SCALE_BLOCK
    return scale + (group.to(tl.int64) * down + tl.minimum(blocks, down - 1)) * tl.cdiv(K, SCALE_BLOCK)


@wl.jit
def _multiply_scaled(operands, depth, BT: tl.constexpr, BN: tl.constexpr, SWAP: tl.constexpr):
    left = tl.zeros((BN, BT) if SWAP else (BT, BN), tl.float32)
    right = left
    for _ in range(0, depth, SCALE_BLOCK):
        item = operands.pop()
        # Half at a time, since the registers cannot hold all sums twice.
        left += _scaled_half(item, 0, SWAP)
        right += _scaled_half(item, 1, SWAP)
    return left, right


@wl.jit
def _scaled_half(item, HALF: tl.constexpr, SWAP: tl.constexpr):
    tile, matrix, of_rows, of_halves = item
    matrix, factors = wl.part(matrix, HALF, 2), of_rows * wl.part(of_halves, HALF, 2, axis=1)
    return tl.dot(matrix, tile.T) * factors.T if SWAP else tl.dot(tile, matrix.T) * factors


@wl.jit(do_not_specialize=["R", "G"])
def grouped_gradient(
    dy, x, dw, ends, R, G, N, K,
    BM: tl.constexpr, BN: tl.constexpr, BT: tl.constexpr, STAGES: tl.constexpr, WARPS: tl.constexpr,
):  # fmt: skip
    """dw[group] = dy[its rows].T @ x[its rows]. The descriptors are ragged, so other groups' rows read as zeros."""
    work, operands = wl.pipe(stages=2), wl.pipe(stages=STAGES)
    follow_previous_kernel()

    with wl.role("load", warps=1 if tl.target_info.cuda_capability_geq(9) else 4):
        job, first, down, across = tl.program_id(0), 0, tl.cdiv(N, BM), tl.cdiv(K, BN)
        for group in range(G):
            count = group_end(ends, group, G, first, R) - first
            while job < down * across:
                i, j = tl.swizzle2d(job // across, job % across, down, across, PATCH_TILES)
                work.push(group, count, i * BM, j * BN)
                for m in range(0, count, BT):
                    left = load_ragged(dy, first, count, [m, i * BM])
                    operands.push(left, load_ragged(x, first, count, [m, j * BN]))
                job += tl.num_programs(0)
            job -= down * across
            first += count

    with wl.role("math", warps=WARPS):
        for group, count, n, k in work:
            acc = tl.zeros((BM, BN), tl.float32)
            for _ in range(0, count, BT):
                left, right = operands.pop()
                acc = tl.dot(left.T, right, acc)
            dw.store([group, n, k], acc.to(dw.dtype)[None])


@wl.jit(do_not_specialize=["R"])
def swiglu_gradient(both, dy, R, N, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    """Replaces the gate and up halves of each row of `both` by their gradients."""
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    inside, gates = (rows < R) & (columns < N), both + rows * 2 * N + columns
    gate, up = tl.load(gates, mask=inside).to(tl.float32), tl.load(gates + N, mask=inside).to(tl.float32)
    grad, sigmoid = tl.load(dy + rows * N + columns, mask=inside).to(tl.float32), tl.sigmoid(gate)
    tl.store(gates, grad * up * sigmoid * (1 + gate * (1 - sigmoid)), mask=inside)
    tl.store(gates + N, grad * gate * sigmoid, mask=inside)
