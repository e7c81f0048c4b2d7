"""The kernels of attention's backward pass. Their arguments mean what those of the forward kernel do."""

import warploom as wl
import warploom.language as tl
from warploom.ops._attention_kernels import extent, locate, store_rows


@wl.jit(do_not_specialize=["sequences", "heads", "q_length", "tiles"])
def prepare_backward(out, dO, lse, summaries, sums, taken, q_offsets, sequences, heads, q_length, tiles):
    """For each tile of queries, writes a row of `lse` and a row of `-sum(out * dO)`, and clears its `sums`.

    A query that is absent or sees nothing gets an infinite `lse`, which makes its probabilities zero with no mask.
    """
    BM: tl.constexpr = out.block_shape[2]
    D: tl.constexpr = out.block_shape[3]
    pid = tl.program_id(0)
    head, lane = pid // tiles, tl.arange(0, BM)
    sequence, m = locate(q_offsets, sequences, pid % tiles, BM)
    q_start, q_count = extent(q_offsets, sequence, q_length)
    corner = [head // heads, head % heads, q_start + m, 0]
    delta = tl.sum(out.load(corner).reshape(BM, D).to(tl.float32) * dO.load(corner).reshape(BM, D), 1)
    logs = tl.load(lse + head.to(tl.int64) * q_length + q_start + m + lane, m + lane < q_count, float("-inf"))
    own = summaries + pid.to(tl.int64) * 2 * BM + lane
    tl.store(own, tl.where(logs == float("-inf"), float("inf"), logs))
    tl.store(own + BM, tl.where(m + lane < q_count, -delta, 0.0))
    tl.store(sums + pid.to(tl.int64) * BM * D + tl.arange(0, BM * D), 0.0)
    tl.store(taken, 0, pid == 0)


@wl.jit(do_not_specialize=["sequences", "batch", "k_heads", "group", "q_length", "k_length", "q_tiles", "k_tiles",
                           "abreast", "after"])  # fmt: skip
def backward(Q, K, V, dO, summaries, dQ, dK, dV, taken, q_offsets, k_offsets, sequences, batch, k_heads, group,
             q_length, k_length, dim, q_tiles, k_tiles, abreast, before, after, scale, WARPS: tl.constexpr,
             STAGES: tl.constexpr):  # fmt: skip
    """A job is one tile of keys, and every query that sees it. It adds to `dQ`, in fp32 and without the scale.

    Jobs differ in length, so programs take them as they go, and count them in `taken`. They go through `abreast` heads
    at a time, from the first keys to the last, which under a causal mask leaves the shortest jobs for the end.

    Scores are transposed, keys by queries, so that they feed the products for `dK` and `dV` from registers.
    """
    BM: tl.constexpr = Q.block_shape[2]
    BN: tl.constexpr = K.block_shape[2]
    D: tl.constexpr = Q.block_shape[3]
    work, homes = wl.pipe(stages=2), wl.pipe(stages=2)
    resident, sums = wl.pipe(stages=2 if D == 64 else 1), wl.pipe(stages=2 if D == 128 else 1)
    queries, slopes = wl.pipe(stages=STAGES), wl.pipe(stages=STAGES)
    # A popped row is read into registers at once, so each has a pipe of its own and is popped where it is needed.
    logs, deltas = wl.pipe(stages=2), wl.pipe(stages=2)

    with wl.role("load", warps=1):
        job = tl.program_id(0)
        while job < batch * k_heads * k_tiles:
            head, tile = tl.swizzle2d(job // k_tiles, job % k_tiles, batch * k_heads, k_tiles, abreast)
            b, k_head = head // k_heads, head % k_heads
            sequence, n = locate(k_offsets, sequences, tile, BN)
            q_start, q_count = extent(q_offsets, sequence, q_length)
            k_start, k_count = extent(k_offsets, sequence, k_length)
            # The query that lines up with the tile's first key, and the tiles of queries that see any of its keys.
            own = n - (k_count - q_count)
            first = tl.maximum(own - after, 0) // BM
            high = q_count if before is None else tl.clamp(own + BN + before, 0, q_count)
            last = tl.cdiv(high, BM) if n < k_count else 0
            origin = head * group * q_tiles + q_start // BM + sequence
            work.push(origin, first, last, own, k_count - n)
            homes.push(b, k_head, k_start + n)
            corner = [b, k_head, k_start + n, 0]
            resident.push(K.load(corner).reshape(BN, D), V.load(corner).reshape(BN, D))
            for h in range(group):
                for i in range(first, last):
                    row, place = 2 * (origin + h * q_tiles + i), [b, k_head * group + h, q_start + i * BM, 0]
                    queries.push(Q.load(place).reshape(BM, D))
                    logs.push(summaries.load([row, 0]))
                    slopes.push(dO.load(place).reshape(BM, D))
                    deltas.push(summaries.load([row + 1, 0]))
            job = tl.num_programs(0) + tl.atomic_add(taken, 1, sem="relaxed")

    with wl.role("math", warps=WARPS):
        lane = tl.arange(0, BN)
        for _, first, last, own, k_count in work:
            k, v = resident.pop()
            dk, dv = tl.zeros((BN, D), tl.float32), tl.zeros((BN, D), tl.float32)
            for _ in range(group):
                for m in range(first * BM, last * BM, BM):
                    q = queries.pop()
                    s = tl.dot(k, q.T)
                    do = slopes.pop()
                    dp = tl.dot(v, do.T)
                    # Rounding could take the exponent of a very large score far above zero.
                    exponent = tl.minimum(s * scale - logs.pop(), 0.0)
                    ragged = BN > k_count or m < own + BN - 1 - after
                    if before is not None:
                        ragged = ragged or m + BM - 1 > own + before
                    if ragged:
                        columns = tl.arange(0, BM)[None, :]
                        visible = columns >= tl.where(lane < k_count, own + lane - after - m, BM)[:, None]
                        if before is not None:
                            visible &= columns <= (own + lane + before - m)[:, None]
                        exponent = tl.where(visible, exponent, float("-inf"))
                    p = tl.exp2(exponent)
                    ds = (p * (dp + deltas.pop())).to(q.dtype)
                    dv = tl.dot(p.to(q.dtype), do, dv)
                    # wgmma needs 64 rows, which a short tile of queries has only when transposed.
                    dq = tl.dot(ds.T, k) if BM % 64 == 0 else tl.dot(k.T, ds).T
                    dk = tl.dot(ds, q, dk)
                    sums.push(by_thread(dq))
            b, k_head, n = homes.pop()
            dk *= scale * 0.6931471805599453
            if k_offsets is None:
                dV.store([b, k_head, n, 0], dv.to(dV.dtype)[None, None])
                dK.store([b, k_head, n, 0], dk.to(dK.dtype)[None, None])
            else:
                places = (b * k_heads + k_head).to(tl.int64) * k_length + n + lane
                store_rows(dV, places, lane < k_count, dv, dim)
                store_rows(dK, places, lane < k_count, dk, dim)

    with wl.role("add", warps=1):
        for origin, first, last, _, _ in work:
            for h in range(group):
                for i in range(first, last):
                    dQ.atomic_add([(origin + h * q_tiles + i) * dQ.block_shape[0], 0], sums.pop())


@wl.jit
def by_thread(dq):
    """Reorders a product so that each thread's four neighboring registers are neighbors in memory."""
    BM: tl.constexpr = dq.shape[0]
    D: tl.constexpr = dq.shape[1]
    if BM % 64 == 0:
        dq = dq.reshape(BM // 16, 2, 8, D // 8, 4, 2).permute(0, 3, 2, 4, 1, 5)
    return dq.reshape(BM * D // 32, 32)


@wl.jit(do_not_specialize=["sequences", "heads", "q_length", "tiles"])
def finish_backward(sums, dQ, q_offsets, sequences, heads, q_length, dim, tiles, scale, BM: tl.constexpr,
                    D: tl.constexpr):  # fmt: skip
    """Undoes `by_thread`, scales and rounds."""
    pid = tl.program_id(0)
    head = pid // tiles
    sequence, m = locate(q_offsets, sequences, pid % tiles, BM)
    dq = tl.load(sums + pid.to(tl.int64) * BM * D + tl.arange(0, BM * D)) * scale
    if BM % 64 == 0:
        dq = dq.reshape(BM // 16, D // 8, 8, 4, 2, 2).permute(0, 4, 2, 1, 3, 5)
    if q_offsets is None:
        dQ.store([head // heads, head % heads, m, 0], dq.reshape(1, 1, BM, D).to(dQ.dtype))
    else:
        q_start, q_count = extent(q_offsets, sequence, q_length)
        rows = m + tl.arange(0, BM)
        store_rows(dQ, head.to(tl.int64) * q_length + q_start + rows, rows < q_count, dq.reshape(BM, D), dim)
