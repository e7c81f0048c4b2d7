"""The kernels that write tokens straight into other ranks' buffers, and raise their flags.

Every rank has one buffer of bytes, laid out alike. A *field* of it is an offset, and holds `room` tokens for each rank
that may write there. Program (b, p) serves peer p, and always signals it, so a flag is complete at a known count.
Once `gave_up` is set, the rank is out of step with the others, and writes nothing more to them.
"""

import warploom as wl
import warploom.language as tl
from warploom.language.extra import cuda
from warploom.ops._routing_kernels import weighted_sum


@wl.jit(do_not_specialize=["rank", "T", "room", "E"])
def send(
    buffers, fields, gave_up, x, weight, expert, place, rank, T, room, E, H,
    K: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    """Sends a token once to each peer that owns any of its experts, of which each owns E, with that peer's own ids.

    place[token, peer] becomes the row of this rank's buffer that the peer's answer will be in, or -1.
    """
    if tl.load(gave_up):
        return
    peer = tl.program_id(1)
    flag, ids_there = _field(buffers, peer, fields.arrived, tl.int32), _field(buffers, peer, fields.expert, tl.int32)
    weight_there = _field(buffers, peer, fields.weight, tl.float32)
    x_there = _field(buffers, peer, fields.x, x.dtype.element_ty)
    for t in range(tl.program_id(0) * ROWS, room, tl.num_programs(0) * ROWS):
        tokens = t + tl.arange(0, ROWS)[:, None]
        at, rows = tokens * K + tl.arange(0, K)[None, :], rank * room + tokens
        ids = tl.load(expert + at, mask=tokens < T, other=-1)
        ids = tl.where((ids >= peer * E) & (ids < peer * E + E), ids - peer * E, -1).to(tl.int32)
        tl.store(ids_there + rank * room * K + at, ids, mask=tokens < room)
        tl.store(weight_there + rank * room * K + at, tl.load(weight + at, mask=ids >= 0), mask=tokens < room)
        wanted = tl.max(ids, 1, keep_dims=True) >= 0
        tl.store(place + tokens * len(buffers) + peer, tl.where(wanted, peer * room + tokens, -1), mask=tokens < T)
        for n in range(0, H, COLUMNS):
            columns = n + tl.arange(0, COLUMNS)[None, :]
            tile = tl.load(x + tokens.to(tl.int64) * H + columns, mask=wanted & (columns < H))
            tl.store(x_there + rows.to(tl.int64) * H + columns, tile, mask=wanted & (columns < H))
    wl.signal(flag, scope="sys")


@wl.jit(do_not_specialize=["rank", "room", "R"])
def answer(
    buffers, fields, gave_up, y, weight, place, rank, room, R, H,
    K: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    """Combines this rank's experts' rows for each token that a peer sent, into that peer's buffer."""
    if tl.load(gave_up):
        return
    peer = tl.program_id(1)
    out = _field(buffers, peer, fields.answers, y.dtype.element_ty)
    for t in range(tl.program_id(0) * ROWS, room, tl.num_programs(0) * ROWS):
        own = t + tl.arange(0, ROWS)[:, None]
        tokens, end = peer * room + own, peer * room + room
        rows = tl.load(place + tokens * K + tl.arange(0, K)[None, :], mask=tokens < end, other=-1)
        wanted = tl.max(rows, 1, keep_dims=True) >= 0
        for n in range(0, H, COLUMNS):
            columns = n + tl.arange(0, COLUMNS)[None, :]
            sums = weighted_sum(y, weight, place, tokens, columns, end, R, H, K)
            tl.store(out + (rank * room + own).to(tl.int64) * H + columns, sums, mask=wanted & (columns < H))
    wl.signal(_field(buffers, peer, fields.answered, tl.int32), scope="sys")


@wl.jit(do_not_specialize=["count", "patience"], debug=True)
def await_peers(flag, gave_up, count, patience: tl.int64, TRAP: tl.constexpr):
    """Waits for `count` signals and takes them off the flag, or gives up after `patience` nanoseconds.

    It is a launch of one warp, so a rank that waits leaves the rest of the card to whatever it waits for.
    """
    start, in_step, seen = cuda.globaltimer(), tl.load(gave_up) == 0, tl.load(flag, volatile=True)
    while in_step and seen < count and cuda.globaltimer() - start < patience:
        seen = tl.load(flag, volatile=True)
    if in_step and seen >= count:
        wl.wait(flag, count, scope="sys")
        wl.signal(flag, -count, scope="sys")
    else:
        tl.device_assert(not TRAP, "a rank did not answer within the timeout of its ShardedExperts")
        tl.store(gave_up, 1)


@wl.jit
def _field(buffers, peer, offset, dtype: tl.constexpr):
    buffer = buffers[0]
    for i in tl.static_range(1, len(buffers)):
        buffer = tl.where(peer == i, buffers[i], buffer)
    return (buffer + offset).to(tl.pointer_type(dtype))
