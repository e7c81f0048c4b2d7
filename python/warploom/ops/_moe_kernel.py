"""The whole layer in one launch, in which dispatch, the experts and combine overlap.

A block takes a ticket, and the ticket gives it its role: the first blocks dispatch, the next multiply, and the last
combine. A block waits only for work that a running block has already taken, so any number of resident blocks will do.

    x --dispatch--> packed --up jobs--> hidden --down jobs--> y --combine--> out
               packed_ok[tile]     hidden_ok[tile]      y_ok[strip]

Tiles and jobs are those of `_grouped_kernels`. In `packed` and `hidden` every tile has BT rows to itself, so no block
reads rows that another is still writing. A *strip* is the 2 BN columns of a down job.

Jobs go expert by expert, and an expert's down jobs come after the up jobs of `lag` more. That leaves a *tail*: the down
jobs of the last `lag` experts. Almost any few tokens need one of those, so the tail goes strip by strip, and the first
strips are combined while the last are multiplied. The first `leavers` workers end early, to make room for that.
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
MOST_LAG = 64
NO_JOB = 2**31 - 1


@wl.jit(do_not_specialize=["T", "E", "senders", "workers", "leavers", "lag"])
def overlapped(
    x, stride, w_in, w_out, weight, ends, source, place, out, packed, hidden, hidden_out, y, y_out,
    tickets, packed_ok, hidden_ok, y_ok, T, E, H, I, senders, workers, leavers, lag,
    K: tl.constexpr, BT: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, STAGES: tl.constexpr, WARPS: tl.constexpr,
    SWAP: tl.constexpr, PIECE: tl.constexpr, ROWS: tl.constexpr, DEPTH: tl.constexpr,
):  # fmt: skip
    """`tickets` and the flags start at zero."""
    ups, downs = tl.cdiv(I, BN), tl.cdiv(H, 2 * BN)
    # Several senders share a high tile, so that the first is ready soon. A combiner looks up several choices at once.
    CHUNKS: tl.constexpr = 4 if BT > 32 else 1
    BATCH: tl.constexpr = min(K, 8)
    follow_previous_kernel()
    block = _take(tickets)

    if block < senders:
        chunks, pieces = wl.pipe(stages=2), wl.pipe(stages=DEPTH)
        span = tl.cdiv(H, CHUNKS * BK) * BK
        with wl.role("gather", warps=4):
            chunk, before = block, 0
            for e in range(E):
                first, count = _rows_of(ends, e, E)
                while chunk // CHUNKS < before + tl.cdiv(count, BT):
                    tile, left = chunk // CHUNKS, chunk % CHUNKS * span
                    chunks.push(tile, left)
                    rows = (tile - before) * BT + tl.arange(0, BT)[:, None]
                    starts = x + tl.load(source + first + rows, mask=rows < count).to(tl.int64) * stride
                    for k in range(left, min(left + span, H), BK):
                        columns = k + tl.arange(0, BK)[None, :]
                        pieces.push(tl.load(starts + columns, mask=(rows < count) & (columns < H)))
                    chunk += senders
                before += tl.cdiv(count, BT)
        with wl.role("send", warps=1):
            for tile, left in chunks:
                for k in range(left, min(left + span, H), BK):
                    packed.store([tile * BT, k], pieces.pop())
                wl.signal(packed_ok + tile)

    elif block < senders + workers:
        work, notices = wl.pipe(stages=2), wl.pipe(stages=1)
        operands, results = wl.pipe(stages=STAGES), wl.pipe(stages=min(BT // PIECE, 2))
        with wl.role("watch", warps=1):
            leaves = block < senders + leavers
            _hand_out(work, notices, tickets + 1, packed_ok, hidden_ok, ends, E, ups, downs, lag, leaves, BT, CHUNKS)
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
            for up, _, _, _, _, count, m in work:
                if PIECE < BT and count - m <= PIECE:
                    _push(results, up, multiply(operands, H if up else I, PIECE, BN, BK, SWAP), hidden_out, SWAP)
                else:
                    _push(results, up, multiply(operands, H if up else I, BT, BN, BK, SWAP), hidden_out, SWAP)
        with wl.role("store", warps=1):
            for up, _, tile, j, first, count, m in work:
                height = PIECE if count - m <= PIECE else BT
                if up:
                    for row in range(0, height, PIECE):
                        hidden_out.store([tile * BT + row, j * BN], results.pop())
                    wl.signal(hidden_ok + tile)
                else:
                    for n in range(0, 2 * BN, BN):
                        for row in range(0, height, PIECE):
                            store_ragged(y_out, first, count, [m + row, j * 2 * BN + n], results.pop())
                    wl.signal(y_ok + j)

    else:
        batches, terms = wl.pipe(stages=1), wl.pipe(stages=DEPTH)
        with wl.role("await", warps=1):
            total, down = 0, tl.cdiv(T, ROWS)
            for e in range(0, E, 128):
                total += tl.sum(tl.cdiv(_rows_of(ends, e + tl.arange(0, 128), E)[1], BT))
            batch = _take(tickets + 2)
            while batch < down * downs:
                wl.wait(y_ok + batch // down, total)
                batches.push(batch % down * ROWS, batch // down * 2 * BN)
                batch = _take(tickets + 2)
        with wl.role("fetch", warps=4):
            for t, n in batches:
                tokens, columns = t + tl.arange(0, ROWS)[:, None], n + tl.arange(0, 2 * BN)[None, :]
                for i in range(0, K, BATCH):
                    for rows in [_choice(place, tokens, i + own, T, K, -1) for own in range(BATCH)]:
                        terms.push(tl.load(y + rows.to(tl.int64) * H + columns, mask=(rows >= 0) & (columns < H)))
        with wl.role("sum", warps=4):
            for t, n in batches:
                tokens, columns = t + tl.arange(0, ROWS)[:, None], n + tl.arange(0, 2 * BN)[None, :]
                acc = tl.zeros((ROWS, 2 * BN), tl.float32)
                for i in range(0, K, BATCH):
                    for share in [_share(weight, place, tokens, i + own, T, K) for own in range(BATCH)]:
                        acc += terms.pop().to(tl.float32) * share
                tl.store(out + tokens.to(tl.int64) * H + columns, acc, mask=(tokens < T) & (columns < H))


@wl.jit
def _hand_out(work, notices, ticket, packed_ok, hidden_ok, ends, E, ups, downs, lag, leaves, BT, CHUNKS):
    """Takes jobs, and pushes each once its tile is ready."""
    job, before, up_before, down_before = _take(ticket), 0, 0, 0
    for turn in range(E):
        _, up_count = _rows_of(ends, turn, E)
        first, count = _rows_of(ends, turn - lag, E)
        up_tiles, down_tiles = tl.cdiv(up_count, BT), tl.cdiv(count, BT)
        while job < before + up_tiles * ups + down_tiles * downs:
            up = job < before + up_tiles * ups
            own = job - before - (0 if up else up_tiles * ups)
            tiles, across = up_tiles if up else down_tiles, ups if up else downs
            i, j = tl.swizzle2d(own // across, own % across, tiles, across, PATCH_TILES)
            tile = i + (up_before if up else down_before)
            wl.wait((packed_ok if up else hidden_ok) + tile, CHUNKS if up else ups)
            work.push(up, turn if up else turn - lag, tile, j, first, up_count if up else count, i * BT)
            notices.pop()
            job = _take(ticket)
        before += up_tiles * ups + down_tiles * downs
        up_before += up_tiles
        down_before += down_tiles

    each = tl.cdiv(_rows_of(ends, E - lag + tl.arange(0, MOST_LAG), E)[1], BT)
    upto, tiles = tl.cumsum(each), up_before - down_before
    while job < before + tiles * downs:
        j, own = (job - before) // tiles, (job - before) % tiles
        e, i = E - lag + tl.sum(upto <= own, dtype=tl.int32), own - tl.max(tl.where(upto <= own, upto, 0))
        first, count = _rows_of(ends, e, E)
        wl.wait(hidden_ok + down_before + own, ups)
        work.push(False, e, down_before + own, j, first, count, i * BT)
        notices.pop()
        if leaves:
            job = NO_JOB
        else:
            job = _take(ticket)


@wl.jit
def _take(ticket):
    return tl.atomic_add(ticket, 1, sem="relaxed")


@wl.jit
def _push(results, up, halves, out, SWAP: tl.constexpr):
    if up:
        _push_pieces(results, finish(silu(halves[0]) * halves[1], out.dtype, SWAP), out.block_shape[0])
    else:
        for half in halves:
            _push_pieces(results, finish(half, out.dtype, SWAP), out.block_shape[0])


@wl.jit
def _push_pieces(results, tile, PIECE: tl.constexpr):
    for i in tl.static_range(tile.shape[0] // PIECE):
        results.push(wl.part(tile, i, tile.shape[0] // PIECE))


@wl.jit
def _choice(table, tokens, i, T, K: tl.constexpr, other):
    return tl.load(table + tokens * K + i, mask=(tokens < T) & (i < K), other=other)


@wl.jit
def _share(weight, place, tokens, i, T, K: tl.constexpr):
    used = _choice(place, tokens, i, T, K, -1) >= 0
    return tl.where(used, _choice(weight, tokens, i, T, K, 0).to(tl.float32), 0.0)


@wl.jit
def _rows_of(ends, e, E):
    """The first row of an expert and how many it has, which is none if it does not exist."""
    first = tl.load(ends + e - 1, mask=(e > 0) & (e < E))
    return first, tl.load(ends + e, mask=(e >= 0) & (e < E)) - first
