"""The kernels of attention. Descriptors are over [batch, heads, length, dim], and read zeros past any end.

The last query lines up with the last key, and each query sees the keys from `before` places behind its own to `after`
places ahead; `before` is None where there is no such limit. With `offsets`, the length axis holds `sequences`
sequences end to end. `scale` includes log2(e), and `lse` is each row's log of the softmax's denominator, in base 2.
"""

import warploom as wl
import warploom.language as tl

# Stands for the maximum of nothing, since -inf minus itself is NaN.
LOWEST = -3.4028234663852886e38


@wl.jit(do_not_specialize=["sequences", "batch", "heads", "group", "height", "q_length", "k_length", "tiles", "splits",
                           "after", "paired"])  # fmt: skip
def forward(Q, K, V, out, lse, q_offsets, k_offsets, sequences, batch, heads, group, height, q_length, k_length, dim,
            tiles, splits, before, after, scale, FOLDED: tl.constexpr, paired, COPIES: tl.constexpr,
            STAGES: tl.constexpr, ROUGH: tl.constexpr):  # fmt: skip
    """A program takes one of the `tiles` tiles of a head's `height` rows, and one of `splits` shares of its keys.

    If `paired`, it takes a tile from each end, which under a causal mask gives all programs the same work. If FOLDED,
    the rows are the queries of several heads that share their keys. Split `i` writes batch `i * batch + b` of `out`.
    If ROUGH, `V` is what `transpose_values` wrote, and the probabilities are rounded to fp8.
    """
    BM: tl.constexpr = Q.block_shape[2]
    BN: tl.constexpr = K.block_shape[2]
    D: tl.constexpr = Q.block_shape[3]
    P: tl.constexpr = tl.float16 if V.dtype.is_fp8() and not ROUGH else V.dtype
    # The largest power is two to this, so that fp8 keeps the small ones.
    LIFT: tl.constexpr = 7 if ROUGH else 0
    work, queries = wl.pipe(stages=2), wl.pipe(stages=COPIES)
    keys, values = wl.pipe(stages=STAGES), wl.pipe(stages=STAGES)

    with wl.role("load", warps=1):
        per_head = tl.cdiv(tiles, 1 + paired)
        for pid in wl.programs():
            index, h, slab = pid % per_head, pid // per_head % heads, pid // per_head // heads
            b, split = slab % batch, slab // batch
            for second in range(1 + paired * (2 * index + 1 < tiles)):
                sequence, m = locate(q_offsets, sequences, index if second else tiles - 1 - index, COPIES * BM)
                q_start, q_count = extent(q_offsets, sequence, height)
                k_start, k_count = extent(k_offsets, sequence, k_length)
                shift = k_count - (q_length if FOLDED else q_count)
                near = shift if FOLDED else shift + m
                far = k_count - 1 if FOLDED else shift + tl.minimum(m + COPIES * BM, q_count) - 1
                low, high, blocks, edge, clear = span(near, far, k_count, split, splits, before, after, BN, ROUGH)
                if m < q_count:
                    work.push(slab, h, m, q_start, q_count, shift - low, high - low, blocks, edge, clear)
                    for copy in tl.static_range(COPIES):
                        queries.push(Q.load([b, h, q_start + m + copy * BM, 0]).reshape(BM, D), to=copy)
                    for j in range(blocks - 1, -1, -1):
                        keys.push(K.load([b, h // group, k_start + low + j * BN, 0]).reshape(BN, D))
                        if ROUGH:
                            values.push(V.load([b, h // group, 0, low + j * BN]).reshape(D, BN).T)
                        else:
                            values.push(V.load([b, h // group, k_start + low + j * BN, 0]).reshape(BN, D))

    with wl.role("math", warps=4, copies=COPIES) as me:
        for slab, h, m, q_start, q_count, shift, k_count, blocks, edge, clear in work:
            rows = m + me * BM + tl.arange(0, BM)
            own = (rows % q_length if FOLDED else rows) + shift
            view = own, before, after, k_count
            q = queries.pop()
            top, total = tl.full((BM,), LOWEST, tl.float32), tl.zeros((BM,), tl.float32)
            s = hide(scores(q, keys.pop()), (blocks - 1) * BN, *view)
            powers, _, top, total = softmax_step(s, top, total, scale, LIFT)
            p, acc = rounded(powers, P), tl.zeros((BM, D), tl.float32)
            bounds = blocks - 1, edge, clear, 0
            for phase in tl.static_range(2 if before is None else 3):
                for j in range(bounds[phase] - 1, bounds[phase + 1] - 1, -1):
                    k = keys.pop()
                    # One copy's products run during the other's softmax, and its second into its own.
                    with wl.turn():
                        s = scores(q, k)
                        acc = tl.dot(p, values.pop().to(P), acc)
                    if phase != 1:
                        s = hide(s, j * BN, *view)
                    powers, shrink, top, total = softmax_step(s, top, total, scale, LIFT)
                    acc *= shrink[:, None]
                    p = rounded(powers, P)
            acc = tl.dot(p, values.pop().to(P), acc) * tl.where(total == 0, 0.0, 1 / total)[:, None]
            places = (slab * heads + h).to(tl.int64) * height + q_start + rows
            tl.store(lse + places, top + tl.log2(total), rows < q_count)
            if q_offsets is None:
                out.store([slab, h, m + me * BM, 0], acc.to(out.dtype)[None, None])
            else:
                store_rows(out, places, rows < q_count, acc, dim)


@wl.jit(do_not_specialize=["sequences", "batch", "heads", "group", "height", "q_length", "k_length", "tiles", "splits",
                           "after"])  # fmt: skip
def plain_forward(Q, K, V, out, lse, q_offsets, k_offsets, sequences, batch, heads, group, height, q_length, k_length,
                  dim, tiles, splits, before, after, scale, FOLDED: tl.constexpr):  # fmt: skip
    """As `forward`, for cards on which a role for the loads would hold as many registers as one that multiplies."""
    BM: tl.constexpr = Q.block_shape[2]
    BN: tl.constexpr = K.block_shape[2]
    D: tl.constexpr = Q.block_shape[3]
    P: tl.constexpr = tl.float16 if V.dtype.is_fp8() else V.dtype
    pid = tl.program_id(0)
    h, slab = pid // tiles % heads, pid // tiles // heads
    b, (sequence, m) = slab % batch, locate(q_offsets, sequences, tiles - 1 - pid % tiles, BM)
    q_start, q_count = extent(q_offsets, sequence, height)
    k_start, k_count = extent(k_offsets, sequence, k_length)
    if m >= q_count:
        return
    shift = k_count - (q_length if FOLDED else q_count)
    near = shift if FOLDED else shift + m
    far = k_count - 1 if FOLDED else shift + tl.minimum(m + BM, q_count) - 1
    low, high, blocks, edge, clear = span(near, far, k_count, slab // batch, splits, before, after, BN, False)
    rows = m + tl.arange(0, BM)
    q, own = Q.load([b, h, q_start + m, 0]).reshape(BM, D), (rows % q_length if FOLDED else rows) + shift - low
    top, total = tl.full((BM,), LOWEST, tl.float32), tl.zeros((BM,), tl.float32)
    acc = tl.zeros((BM, D), tl.float32)
    for masked in tl.static_range(2):
        for i in range(blocks - (edge - clear) if masked else edge - clear):
            j = (i if i < clear else i - clear + edge) if masked else clear + i
            corner = [b, h // group, k_start + low + j * BN, 0]
            s = tl.dot(q, K.load(corner).reshape(BN, D).T)
            if masked:
                s = hide(s, j * BN, own, before, after, high - low)
            powers, shrink, top, total = softmax_step(s, top, total, scale, 0)
            acc = tl.dot(powers.to(P), V.load(corner).reshape(BN, D).to(P), acc * shrink[:, None])
    acc *= tl.where(total == 0, 0.0, 1 / total)[:, None]
    places = (slab * heads + h).to(tl.int64) * height + q_start + rows
    tl.store(lse + places, top + tl.log2(total), rows < q_count)
    if q_offsets is None:
        out.store([slab, h, m, 0], acc.to(out.dtype)[None, None])
    else:
        store_rows(out, places, rows < q_count, acc, dim)


@wl.jit
def span(near, far, k_count, split, splits, before, after, BN: tl.constexpr, ROUGH: tl.constexpr):
    """A split's share of the keys that a tile sees, whose first and last queries line up with `near` and `far`.

    Those are the keys from `low` up to `high`, in so many `blocks`, of which those from `clear` up to `edge` need no
    mask. A tile that sees nothing still takes one block, wholly masked.
    """
    low = 0 if before is None else tl.maximum(near - before, 0) & (-16 if ROUGH else -1)
    high = tl.minimum(far + after + 1, k_count)
    share = tl.cdiv(tl.cdiv(tl.maximum(high - low, 0), BN), splits) * BN
    low += split * share
    high = tl.minimum(high, low + share)
    blocks = tl.maximum(tl.cdiv(high - low, BN), 1)
    edge = tl.clamp((tl.minimum(near + after + 1, high) - low) // BN, 0, blocks - 1)
    clear = 0 if before is None else tl.clamp(tl.cdiv(far - before - low, BN), 0, edge)
    return low, high, blocks, edge, clear


@wl.jit
def scores(q, k):
    if q.shape[1] <= 128:
        s = tl.dot(q, k.T)
    else:
        # In one product, the descriptors of all 16 steps would not fit the uniform registers.
        s = tl.dot(wl.part(q, 0, 2, axis=1), wl.part(k, 0, 2, axis=1).T)
        s = tl.dot(wl.part(q, 1, 2, axis=1), wl.part(k, 1, 2, axis=1).T, s)
    return s


@wl.jit
def softmax_step(s, top, total, scale, LIFT: tl.constexpr):
    """The powers of a block of scores, the factor by which earlier ones shrink, and the new offset and sum."""
    peak = tl.max(s, 1)
    # The exponent is one fused operation, so at the peak it is the rounding error of `peak * rate`, which can overflow.
    # Scores that large are too coarse to tell the scale from the next power of two, whose products are exact.
    exact = ((scale.to(tl.int32, bitcast=True) + 0x7FFFFF) & 0x7F800000).to(tl.float32, bitcast=True)
    rate = tl.where(tl.abs(peak) < 2.0**24 / scale, scale, exact)
    higher = tl.maximum(top, peak * rate - LIFT if LIFT else peak * rate)
    powers, shrink = tl.exp2(s * rate[:, None] - higher[:, None]), tl.exp2(top - higher)
    return powers, shrink, higher, total * shrink + tl.sum(powers, 1)


@wl.jit
def rounded(powers, dtype: tl.constexpr):
    return (interleave(powers) if dtype.is_fp8() else powers).to(dtype)


@wl.jit
def interleave(x):
    """Reorders each 16 columns, so that the four which a thread holds of one product are its share of the next."""
    return x.reshape(x.shape[0], x.shape[1] // 16, 2, 4, 2).permute(0, 1, 3, 2, 4).reshape(x.shape)


@wl.jit(do_not_specialize=["heads", "tiles"])
def transpose_values(V, out, heads, tiles):
    """Tensor cores read fp8 only along the summed axis, which for values is that of the keys."""
    BN: tl.constexpr = V.block_shape[2]
    head, n = tl.program_id(0) // tiles, tl.program_id(0) % tiles * BN
    v = V.load([head // heads, head % heads, n, 0]).reshape(BN, V.block_shape[3])
    out.store([head // heads, head % heads, 0, n], interleave(v.T)[None, None])


@wl.jit
def hide(s, first, own, before, after, k_count):
    """Masks the scores of the keys from `first` on, for queries that line up with the keys `own`."""
    columns = first + tl.arange(0, s.shape[1])[None, :]
    visible = columns < tl.minimum(own + after + 1, k_count)[:, None]
    if before is not None:
        visible &= columns >= (own - before)[:, None]
    return tl.where(visible, s, float("-inf"))


@wl.jit(do_not_specialize=["splits", "height"])
def merge_splits(partial, partial_lse, out, lse, splits, height, dim, SPLITS: tl.constexpr, D: tl.constexpr):
    """One program for each of the `height` rows of all heads."""
    row, split, columns = tl.program_id(0).to(tl.int64), tl.arange(0, SPLITS), tl.arange(0, D)
    places = split.to(tl.int64) * height + row
    logs = tl.load(partial_lse + places, split < splits, float("-inf"))
    parts = tl.load(partial + places[:, None] * dim + columns, (split[:, None] < splits) & (columns < dim))
    top = tl.maximum(tl.max(logs), LOWEST)
    weights = tl.exp2(logs - top)
    total = tl.sum(weights)
    merged = tl.sum(parts * weights[:, None], 0) * tl.where(total == 0, 0.0, 1 / total)
    tl.store(out + row * dim + columns, merged, columns < dim)
    tl.store(lse + row, top + tl.log2(total))


@wl.jit
def locate(offsets, sequences, tile, BLOCK: tl.constexpr):
    """A tile's sequence, and its first row there, which may be past the end.

    Sequence `i` has the tiles from `offsets[i] // BLOCK + i` on. That leaves each enough, so the grid can be sized with
    no look at the lengths.
    """
    sequence = 0
    if offsets is not None:
        beyond = sequences
        while beyond - sequence > 1:
            middle = (sequence + beyond) // 2
            if tl.load(offsets + middle).to(tl.int32) // BLOCK + middle <= tile:
                sequence = middle
            else:
                beyond = middle
        tile = tl.maximum(tile - tl.load(offsets + sequence).to(tl.int32) // BLOCK - sequence, 0)
    return sequence, tile * BLOCK


@wl.jit
def extent(offsets, sequence, length):
    """A sequence's first row and its number of rows, kept inside the tensor whatever the offsets hold."""
    start, end = 0, length
    if offsets is not None:
        start = tl.clamp(tl.load(offsets + sequence).to(tl.int32), 0, length)
        end = tl.clamp(tl.load(offsets + sequence + 1).to(tl.int32), start, length)
    return start, end - start


@wl.jit
def store_rows(out, places, inside, tile, dim):
    """A descriptor would clip at the tensor's end, and overwrite the next sequence."""
    columns = tl.arange(0, tile.shape[1])[None, :]
    tl.store(out + places[:, None] * dim + columns, tile, inside[:, None] & (columns < dim))
