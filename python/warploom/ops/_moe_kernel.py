"""The whole layer in one launch, in which dispatch, the experts and combine overlap.

A block takes a ticket, and the ticket gives it its role: the first blocks dispatch, the next multiply, and the last
combine. A block waits only for work that a running block has already taken, so any number of resident blocks will do.

    x --dispatch--> packed --up jobs--> hidden --down jobs--> y --combine--> out
               packed_ok[tile]     hidden_ok[tile]      y_ok[expert]

Tiles and jobs are those of `_grouped_kernels`. In `packed` and `hidden` every tile has BT rows to itself, so no block
reads rows that another is still writing.
"""

import warploom as wl
import warploom.language as tl
from warploom.ops._grouped_kernels import PATCH_TILES, finish, matrix_rows, multiply
from warploom.ops._matmul_kernels import silu
from warploom.ops._routing_kernels import follow_previous_kernel
from warploom.tools.ragged_tma import store_ragged

# The next job is taken this many steps before the loads of one end: soon enough to hide that, and late enough to leave
# the last jobs to the blocks that are free first.
NOTICE_STEPS = 6


@wl.jit(do_not_specialize=["T", "E", "senders", "workers", "lag"])
def overlapped(
    x, stride, w_in, w_out, weight, expert, out, ends, source, place,
    packed, hidden, hidden_out, y, y_out, tickets, packed_ok, hidden_ok, y_ok, T, E, H, I, senders, workers, lag,
    K: tl.constexpr, BT: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, STAGES: tl.constexpr, WARPS: tl.constexpr,
    SWAP: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr,
):  # fmt: skip
    """`tickets` and the flags start at zero. An expert's down jobs come after the up jobs of `lag` more experts."""
    ups, downs = tl.cdiv(I, BN), tl.cdiv(H, 2 * BN)
    follow_previous_kernel()
    block = tl.atomic_add(tickets, 1, sem="relaxed")

    if block < senders:
        chunks, pieces = wl.pipe(stages=2), wl.pipe(stages=DEPTH)
        with wl.role("gather", warps=4):
            tile, before = block, 0
            for e in range(E):
                first, count = _rows_of(ends, e, E)
                while tile < before + tl.cdiv(count, BT):
                    chunks.push(tile)
                    rows = (tile - before) * BT + tl.arange(0, BT)[:, None]
                    starts = x + tl.load(source + first + rows, mask=rows < count).to(tl.int64) * stride
                    for k in range(0, H, BK):
                        columns = k + tl.arange(0, BK)[None, :]
                        pieces.push(tl.load(starts + columns, mask=(rows < count) & (columns < H)))
                    tile += senders
                before += tl.cdiv(count, BT)
        with wl.role("send", warps=1):
            for tile in chunks:
                for k in range(0, H, BK):
                    packed.store([tile * BT, k], pieces.pop())
                wl.signal(packed_ok + tile)

    elif block < senders + workers:
        work, notices = wl.pipe(stages=2), wl.pipe(stages=1)
        operands, results = wl.pipe(stages=STAGES), wl.pipe(stages=1)
        with wl.role("watch", warps=1):
            job, jobs_before, up_before, down_before = tl.atomic_add(tickets + 1, 1, sem="relaxed"), 0, 0, 0
            for turn in range(E + lag):
                _, up_count = _rows_of(ends, turn, E)
                first, count = _rows_of(ends, turn - lag, E)
                up_tiles, down_tiles = tl.cdiv(up_count, BT), tl.cdiv(count, BT)
                while job < jobs_before + up_tiles * ups + down_tiles * downs:
                    up = job < jobs_before + up_tiles * ups
                    own = job - jobs_before - (0 if up else up_tiles * ups)
                    tiles, across = up_tiles if up else down_tiles, ups if up else downs
                    i, j = tl.swizzle2d(own // across, own % across, tiles, across, PATCH_TILES)
                    tile = i + (up_before if up else down_before)
                    wl.wait((packed_ok if up else hidden_ok) + tile, 1 if up else ups)
                    work.push(up, turn if up else turn - lag, tile, j, first, count, i * BT)
                    notices.pop()
                    job = tl.atomic_add(tickets + 1, 1, sem="relaxed")
                jobs_before += up_tiles * ups + down_tiles * downs
                up_before += up_tiles
                down_before += down_tiles
        with wl.role("load", warps=1 if tl.target_info.cuda_capability_geq(9) else 4):
            for up, e, tile, j, _, _, _ in work:
                steps = tl.cdiv(H if up else I, BK)
                for step in range(steps):
                    if step == max(steps - NOTICE_STEPS, 0):
                        notices.push(step)
                    k = step * BK
                    if up:
                        operands.push(packed.load([tile * BT, k]), matrix_rows(w_in, e, j * BN, k, True, False))
                    else:
                        operands.push(hidden.load([tile * BT, k]), matrix_rows(w_out, e, j * 2 * BN, k, False, False))
        with wl.role("math", warps=WARPS):
            for up, _, _, _, _, _, _ in work:
                left, right = multiply(operands, H if up else I, BT, BN, BK, SWAP)
                if up:
                    results.push(finish(silu(left) * right, y_out.dtype, SWAP))
                else:
                    results.push(finish(left, y_out.dtype, SWAP))
                    results.push(finish(right, y_out.dtype, SWAP))
        with wl.role("store", warps=1):
            for up, e, tile, j, first, count, m in work:
                if up:
                    hidden_out.store([tile * BT, j * BN], results.pop())
                    wl.signal(hidden_ok + tile)
                else:
                    store_ragged(y_out, first, count, [m, j * 2 * BN], results.pop())
                    store_ragged(y_out, first, count, [m, j * 2 * BN + BN], results.pop())
                    wl.signal(y_ok + e)

    else:
        batches, terms = wl.pipe(stages=2), wl.pipe(stages=DEPTH)
        with wl.role("fetch", warps=4):
            for t in range((block - senders - workers) * ROWS, T, (tl.num_programs(0) - senders - workers) * ROWS):
                tokens, choices = t + tl.arange(0, ROWS)[:, None], tl.arange(0, K)[None, :]
                ids = tl.load(expert + tokens * K + choices, mask=tokens < T, other=-1)
                _, count = _rows_of(ends, ids, E)
                wl.wait(y_ok + ids, tl.cdiv(count, BT) * downs, mask=count > 0)
                batches.push(t)
                for n in range(0, H, COLUMNS):
                    columns = n + tl.arange(0, COLUMNS)[None, :]
                    for i in range(K):
                        rows = tl.load(place + tokens * K + i, mask=tokens < T, other=-1)
                        term = tl.load(y + rows.to(tl.int64) * H + columns, mask=(rows >= 0) & (columns < H))
                        terms.push(term, tl.load(weight + tokens * K + i, mask=rows >= 0))
        with wl.role("sum", warps=4):
            for t in batches:
                tokens = t + tl.arange(0, ROWS)[:, None]
                for n in range(0, H, COLUMNS):
                    columns, acc = n + tl.arange(0, COLUMNS)[None, :], tl.zeros((ROWS, COLUMNS), tl.float32)
                    for _ in range(K):
                        term, share = terms.pop()
                        acc += term.to(tl.float32) * share.to(tl.float32)
                    tl.store(out + tokens.to(tl.int64) * H + columns, acc, mask=(tokens < T) & (columns < H))


@wl.jit
def _rows_of(ends, e, E):
    """The first row of an expert and how many it has, which is none if it does not exist."""
    first = tl.load(ends + e - 1, mask=(e > 0) & (e < E))
    return first, tl.load(ends + e, mask=(e >= 0) & (e < E)) - first
