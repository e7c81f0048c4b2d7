"""The kernels that choose experts, and that move rows to them and back.

An *assignment* is one of a token's k choices. Sorted by expert, the assignments are *rows*: `place[token, i]` is the
row of an assignment and `source[row]` the token of a row. Either is -1 for an assignment that is skipped.
"""

import warploom as wl
import warploom.language as tl
from warploom.language.extra import cuda
from warploom.ops._matmul_kernels import SCALE_BLOCK

FP8_LARGEST = 448.0


@wl.jit
def follow_previous_kernel():
    # A launch overlaps the end of the kernel before it, and touches no memory until that one has finished.
    if tl.target_info.cuda_capability_geq(9):
        cuda.gdc_wait()
        cuda.gdc_launch_dependents()


@wl.jit(do_not_specialize=["T"])
def top_k(
    logits, weight, expert, T, E, K: tl.constexpr, NORMALIZE: tl.constexpr, ROWS: tl.constexpr, WIDTH: tl.constexpr
):
    """The K largest of each row's softmax, in falling order. Of equals the first wins, and NaN counts as largest."""
    tokens, ids = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None], tl.arange(0, WIDTH)[None, :]
    follow_previous_kernel()
    x = tl.load(logits + tokens * E + ids, mask=(tokens < T) & (ids < E), other=-float("inf")).to(tl.float32)
    key = tl.where(x == x, x, float("inf"))
    ranks = tl.full((ROWS, WIDTH), K, tl.int32)
    for i in range(K):
        free = (ranks == K) & (ids < E)
        best = tl.max(tl.where(free, key, -float("inf")), 1, keep_dims=True)
        ranks = tl.where(ids == tl.min(tl.where(free & (key == best), ids, WIDTH), 1, keep_dims=True), i, ranks)
    share = tl.exp(x - tl.max(x, 1, keep_dims=True))
    share /= tl.sum(tl.where(ranks < K, share, 0.0) if NORMALIZE else share, 1, keep_dims=True)
    chosen = (tokens < T) & (ranks < K)
    tl.store(weight + tokens * K + ranks, share, mask=chosen)
    tl.store(expert + tokens * K + ranks, tl.broadcast_to(ids, (ROWS, WIDTH)), mask=chosen)


@wl.jit(do_not_specialize=["count", "E", "K"])
def sort_few(expert, ends, source, place, count, E, K, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    """A whole sort in one launch, by comparing all pairs. Each program takes ROWS assignments and ROWS experts."""
    own = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    follow_previous_kernel()
    keys = _keys(expert, own, count, E)
    before, upto = tl.zeros((ROWS, BLOCK), tl.int32), tl.zeros((ROWS, BLOCK), tl.int32)
    for base in range(0, count, BLOCK):
        others = _keys(expert, base + tl.arange(0, BLOCK), count, E)[None, :]
        before += others < keys[:, None]
        upto += others < (own[:, None] + 1) * count
    rows, used = tl.sum(before, 1), keys < E * count
    tl.store(ends + own, tl.sum(upto, 1), mask=own < E)
    tl.store(place + own, tl.where(used, rows, -1), mask=own < count)
    tl.store(source + rows, tl.where(used, own // K, -1), mask=own < count)


@wl.jit
def _keys(expert, at, count, E):
    """They rise with the expert and then with the position, and skipped assignments come last."""
    ids = _ids(expert, at, count, E)
    return tl.where(ids >= 0, ids, E) * count + at


@wl.jit(do_not_specialize=["count", "E", "span"])
def tally(expert, tallies, place, count, E, span, BLOCK: tl.constexpr):
    """The first half of a stable sort by counting. Each program takes `span` assignments.

    It counts those to each expert in its row of `tallies`, and leaves in `place` how many of them came before each.
    """
    own, start, lane = tallies + tl.program_id(0) * E, tl.program_id(0) * span, tl.arange(0, BLOCK)
    follow_previous_kernel()
    for e in range(0, E, BLOCK):
        tl.store(own + e + lane, 0, mask=e + lane < E)
    for base in range(start, min(start + span, count), BLOCK):
        ids = _ids(expert, base + lane, count, E)
        alike = (ids[:, None] == ids[None, :]) & (lane[:, None] < lane[None, :])
        earlier = tl.load(own + ids, mask=ids >= 0) + tl.sum(alike, 0, dtype=tl.int32)
        tl.store(place + base + lane, earlier, mask=ids >= 0)
        tl.debug_barrier()
        tl.atomic_add(own + ids, 1, mask=ids >= 0, sem="relaxed")


@wl.jit(do_not_specialize=["count", "span"])
def arrange(expert, tallies, firsts, ends, source, place, count, E, span, K, BLOCK: tl.constexpr):
    """The second half. Each program sums all tallies for itself, to find its first row of each expert."""
    own, start, lane = firsts + tl.program_id(0) * E, tl.program_id(0) * span, tl.arange(0, BLOCK)
    follow_previous_kernel()
    used = 0
    for e in range(0, E, BLOCK):
        programs, experts = lane[:, None], e + lane[None, :]
        counts = tl.load(tallies + programs * E + experts, mask=(programs < tl.num_programs(0)) & (experts < E))
        totals, later = tl.sum(counts, 0), tl.sum(tl.where(programs >= tl.program_id(0), counts, 0), 0)
        last = used + tl.cumsum(totals)
        tl.store(own + e + lane, last - later, mask=e + lane < E)
        tl.store(ends + e + lane, last, mask=(e + lane < E) & (tl.program_id(0) == 0))
        used += tl.sum(totals)
    end = min(start + span, count)
    for base in range(start, end, 4 * BLOCK):
        at = base + tl.arange(0, 4 * BLOCK)
        ids = _ids(expert, at, end, E)
        rows = tl.load(place + at, mask=ids >= 0) + tl.load(own + ids, mask=ids >= 0, other=-1)
        tl.store(place + at, rows, mask=at < end)
        tl.store(source + rows, at // K, mask=ids >= 0)
        tl.store(source + at, -1, mask=(at >= used) & (at < end))


@wl.jit
def _ids(expert, at, end, E):
    ids = tl.load(expert + at, mask=at < end, other=-1)
    return tl.where((ids >= 0) & (ids < E), ids, -1).to(tl.int32)


@wl.jit(do_not_specialize=["R"])
def pack(x, stride, source, out, scale, R, H, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    """out[row] = x[source[row]], or x[row] with no `source`. With `scale`, as fp8 with a scale for each block."""
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    follow_previous_kernel()
    tokens = tl.where(rows < R, rows, -1) if source is None else tl.load(source + rows, mask=rows < R, other=-1)
    tile = tl.load(x + tokens.to(tl.int64) * stride + columns, mask=(tokens >= 0) & (columns < H))
    if scale is not None:
        tl.static_assert(COLUMNS == SCALE_BLOCK)
        factor = tl.maximum(tl.max(tl.abs(tile.to(tl.float32)), 1, keep_dims=True), 1e-30) * (1 / FP8_LARGEST)
        tl.store(scale + rows * tl.num_programs(1) + tl.program_id(1), factor, mask=rows < R)
        tile = tile.to(tl.float32) * tl.div_rn(1.0, factor)
    tl.store(out + rows * H + columns, tile, mask=(rows < R) & (columns < H))


@wl.jit(do_not_specialize=["T", "R"])
def combine(y, weight, place, out, T, R, H, K: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    """out[token] = the sum of weight[token, i] * y[place[token, i]], in the order of i. No `weight` means ones."""
    tokens = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    follow_previous_kernel()
    sums = weighted_sum(y, weight, place, tokens, columns, T, R, H, K)
    tl.store(out + tokens * H + columns, sums, mask=(tokens < T) & (columns < H))


@wl.jit
def weighted_sum(y, weight, place, tokens, columns, T, R, H, K: tl.constexpr):
    acc = tl.zeros((tokens.shape[0], columns.shape[1]), tl.float32)
    for first in range(0, K, 4):
        for i in tl.static_range(min(K, 4)):
            at = tokens * K + first + i
            rows = tl.load(place + at, mask=(tokens < T) & (first + i < K), other=-1)
            used = (rows >= 0) & (rows < R)
            term = tl.load(y + rows.to(tl.int64) * H + columns, mask=used & (columns < H)).to(tl.float32)
            acc += term if weight is None else term * tl.load(weight + at, mask=used).to(tl.float32)
    return acc


@wl.jit(do_not_specialize=["count", "R", "K"])
def combine_gradient(grad, y, weight, place, dy, dweight, count, R, H, K, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    """For each assignment, its row of `dy` and its element of `dweight`."""
    at = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    rows = tl.load(place + at, mask=at < count, other=-1).to(tl.int64)
    used = (rows >= 0) & (rows < R)
    share, acc = tl.load(weight + at, mask=used).to(tl.float32), tl.zeros((ROWS, COLUMNS), tl.float32)
    for n in range(0, H, COLUMNS):
        columns = n + tl.arange(0, COLUMNS)[None, :]
        inside = used & (columns < H)
        own = tl.load(grad + at // K * H + columns, mask=inside).to(tl.float32)
        acc += own * tl.load(y + rows * H + columns, mask=inside).to(tl.float32)
        tl.store(dy + rows * H + columns, own * share, mask=inside)
    tl.store(dweight + at, tl.sum(acc, 1, keep_dims=True), mask=at < count)
