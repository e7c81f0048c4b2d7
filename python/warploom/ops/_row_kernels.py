"""Kernels that summarize each row in two numbers, and then rewrite the row with their help.

A program holds a tile of ROWS x BLOCK, and a team of PARTS programs holds whole rows. SHARING says how they agree on
a summary:

- "alone": there is one part.
- "cluster": the parts are the blocks of a cluster, so the row is still read once.
- "publish", then "collect": one launch leaves each part's summary in `scratch`, `merge_parts` merges them into the
  first part's place, and a second launch reads the row again.

Outputs are contiguous, and inputs have `gap` elements between their rows. If BAND is 8, rows start anywhere within a
vector of 8 elements, but each band of 8 rows starts on one. A tile then takes rows that have one place in their bands,
and has two pieces: whole vectors, and the few elements at the row's two ends. If BAND is 1, it has one piece.
"""

import warploom as wl
import warploom.language as tl

LOG2_E = 1.4426950408889634
# Stands for the maximum of nothing, since -inf minus itself is NaN.
LOWEST = -3.4028234663852886e38
# A `plan` is the last arguments of a kernel. These are their positions in it.
SCRATCH, HEIGHT, WIDTH, PARTS, ROWS, BLOCK, BAND, SHARING = 0, 1, 2, 3, 4, 5, 6, 7


@wl.jit
def softmax(x, gap, y, scratch, height, width, PARTS: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr,
            BAND: tl.constexpr, SHARING: tl.constexpr):  # fmt: skip
    plan: tl.constexpr = scratch, height, width, PARTS, ROWS, BLOCK, BAND, SHARING
    tile = tl.program_id(0) // PARTS
    values, peak = widen(read(x, gap, tile, plan, float("-inf"))), LOWEST
    for v in values:
        peak = tl.maximum(peak, tl.max(v, 1))
    powers = [tl.exp2((v - peak[:, None]) * LOG2_E) for v in values]
    top, total = agree(peak, row_sums(powers), merge_powers, tile, plan)
    if BAND > 1:
        # Several threads read each end, and `y` may be `x`.
        tl.debug_barrier()
    write(y, [p * (tl.exp(peak - top) / total)[:, None] for p in powers], tile, plan)


@wl.jit
def softmax_backward(y, y_gap, dy, dy_gap, dx, scratch, height, width, PARTS: tl.constexpr, ROWS: tl.constexpr,
                     BLOCK: tl.constexpr, BAND: tl.constexpr, SHARING: tl.constexpr):  # fmt: skip
    plan: tl.constexpr = scratch, height, width, PARTS, ROWS, BLOCK, BAND, SHARING
    tile = tl.program_id(0) // PARTS
    pairs = zip(widen(read(y, y_gap, tile, plan)), widen(read(dy, dy_gap, tile, plan)))
    own = row_sums([p * dp for p, dp in pairs])
    expected, _ = agree(own, tl.zeros_like(own), merge_sums, tile, plan)
    write(dx, [p * (dp - expected[:, None]) for p, dp in pairs], tile, plan)


@wl.jit
def merge_parts(scratch, width, parts, BLOCK: tl.constexpr, BAND: tl.constexpr, MERGE: tl.constexpr):
    """One program for each row."""
    STEP: tl.constexpr = 128
    row = scratch + tl.program_id(0).to(tl.int64) * parts * 2
    a, b, seen = 0.0, 0.0, 0.0
    for first in range(0, parts, STEP):
        part = first + tl.arange(0, STEP)
        counts = part_width(part, tl.program_id(0), width, BLOCK, BAND)
        c, d = MERGE(tl.load(row + 2 * part, part < parts), tl.load(row + 2 * part + 1, part < parts), counts)
        a, b = MERGE(tl.join(a, c), tl.join(b, d), tl.join(seen, tl.sum(counts)))
        seen += tl.sum(counts)
    tl.debug_barrier()
    tl.store(row, a)
    tl.store(row + 1, b)


@wl.jit
def sum_blocks(x, out, count, BLOCK: tl.constexpr):
    index = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + tl.program_id(0), tl.sum(tl.load(x + index, index < count), dtype=tl.float32))


@wl.jit
def read(x, gap, tile, plan, other=0.0, exists=True):
    return [tl.load(pointers, inside & exists, other) for pointers, inside in locate(x, gap, tile, plan)]


@wl.jit
def write(out, pieces, tile, plan):
    if plan[SHARING] != "publish":
        for values, (pointers, inside) in zip(pieces, locate(out, 0, tile, plan)):
            tl.store(pointers, values, inside)


@wl.jit
def locate(x, gap, tile, plan):
    """The pointers and the mask of each piece."""
    rows = rows_of(tile, plan)[:, None]
    starts = x + ((rows & -plan[BAND]) * plan[WIDTH] + rows * gap)
    # The grid holds no spare rows unless a tile has several.
    exists = True if plan[ROWS] == 1 else rows < plan[HEIGHT]
    return [(starts + origin + columns, inside & exists) for origin, columns, inside in cut(tile, plan)]


@wl.jit
def rows_of(tile, plan):
    first = (tile & -plan[BAND]).to(tl.int64) * plan[ROWS] + (tile & (plan[BAND] - 1))
    return first + tl.arange(0, plan[ROWS]) * plan[BAND]


@wl.jit
def cut(tile, plan):
    """The program's pieces of a tile: for each, its origin in the band, its columns from there, and which exist."""
    part, (start, first, last) = tl.program_id(0) % plan[PARTS], bounds(tile, plan[WIDTH], plan[BAND])
    origin, columns = first + part * plan[BLOCK], tl.arange(0, plan[BLOCK])[None, :]
    pieces = ((origin, columns, columns < last - origin),)
    if plan[BAND] > 1:
        lane = tl.arange(0, 2 * plan[BAND])[None, :]
        ends = lane - plan[BAND] + tl.where(lane < plan[BAND], first, last) - start
        pieces = ((start, ends, (ends >= 0) & (ends < plan[WIDTH]) & (part == 0)),) + pieces
    return pieces


@wl.jit
def bounds(row, width, BAND: tl.constexpr):
    """Where a row starts in its band, and where its whole vectors start and end."""
    start = 0 if BAND == 1 else (row & (BAND - 1)).to(tl.int32) * width
    return start, (start + BAND - 1) & -BAND, (start + width) & -BAND


@wl.jit
def part_width(part, row, width, BLOCK: tl.constexpr, BAND: tl.constexpr):
    _, first, last = bounds(row, width, BAND)
    ends = tl.where(part == 0, width - (last - first), 0)
    return (tl.clamp(last - first - part * BLOCK, 0, BLOCK) + ends).to(tl.float32)


@wl.jit
def widen(pieces):
    return [piece.to(tl.float32) for piece in pieces]


@wl.jit
def row_sums(pieces):
    sums = tl.sum(pieces[0], 1)
    return sums if len(pieces) == 1 else sums + tl.sum(pieces[1], 1)


@wl.jit
def agree(a, b, merge, tile, plan):
    """The summary of whole rows, given that of this program's part."""
    rows, parts = rows_of(tile, plan), plan[PARTS]
    if plan[SHARING] == "cluster":
        all_a, all_b = tl.split(wl.all_gather(tl.join(a, b)))
        counts = part_width(tl.arange(0, all_a.shape[0])[:, None], tile, plan[WIDTH], plan[BLOCK], plan[BAND])
        a, b = merge(all_a, all_b, counts)
    elif plan[SHARING] == "publish":
        own = plan[SCRATCH] + (rows * parts + tl.program_id(0) % parts) * 2
        tl.store(own, a)
        tl.store(own + 1, b)
    elif plan[SHARING] == "collect":
        a, b = tl.load(plan[SCRATCH] + rows * parts * 2), tl.load(plan[SCRATCH] + rows * parts * 2 + 1)
    return a, b


@wl.jit
def merge_sums(a, b, counts):
    return tl.sum(a, 0), tl.sum(b, 0)


@wl.jit
def merge_powers(peaks, totals, counts):
    peaks = tl.where(counts > 0, peaks, LOWEST)
    top = tl.max(peaks, 0)
    return top, tl.sum(totals * tl.exp(peaks - top), 0)
