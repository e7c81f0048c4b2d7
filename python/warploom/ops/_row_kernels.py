"""Kernels that summarize each row in two numbers, and then rewrite the row with their help.

A program holds a tile of ROWS x BLOCK, and a row has `parts` such tiles. SHARING says how they agree on a summary:

- "alone": there is one part.
- "cluster": the parts are the blocks of a cluster, so the row is still read once.
- "publish", then "collect": one launch leaves each part's summary in `scratch`, `merge_parts` merges them into the
  first part's place, and a second launch reads the row again.

Rows of the inputs are `stride` apart. Outputs are contiguous.
"""

import warploom as wl
import warploom.language as tl

LOG2_E = 1.4426950408889634
# Stands for the maximum of nothing, since -inf minus itself is NaN.
LOWEST = -3.4028234663852886e38


@wl.jit
def softmax(x, stride, y, scratch, height, width, parts, ROWS: tl.constexpr, BLOCK: tl.constexpr,
            SHARING: tl.constexpr):  # fmt: skip
    rows, columns, inside = place(tl.program_id(0) // parts, height, width, parts, ROWS, BLOCK)
    values = tl.load(x + rows[:, None] * stride + columns, inside, float("-inf"))
    peak = tl.maximum(tl.max(values, 1), LOWEST)
    powers = tl.exp2((values - peak[:, None]) * LOG2_E)
    top, total = agree(peak, tl.sum(powers, 1), merge_powers, scratch, rows, width, parts, BLOCK, SHARING)
    if SHARING != "publish":
        tl.store(y + rows[:, None] * width + columns, powers * (tl.exp(peak - top) / total)[:, None], inside)


@wl.jit
def softmax_backward(y, y_stride, dy, dy_stride, dx, scratch, height, width, parts, ROWS: tl.constexpr,
                     BLOCK: tl.constexpr, SHARING: tl.constexpr):  # fmt: skip
    rows, columns, inside = place(tl.program_id(0) // parts, height, width, parts, ROWS, BLOCK)
    p = tl.load(y + rows[:, None] * y_stride + columns, inside).to(tl.float32)
    dp = tl.load(dy + rows[:, None] * dy_stride + columns, inside).to(tl.float32)
    own = tl.sum(p * dp, 1)
    expected, _ = agree(own, tl.zeros_like(own), merge_sums, scratch, rows, width, parts, BLOCK, SHARING)
    if SHARING != "publish":
        tl.store(dx + rows[:, None] * width + columns, p * (dp - expected[:, None]), inside)


@wl.jit
def norm(x, stride, gain, bias, y, moments, eps, scratch, height, width, parts, ROWS: tl.constexpr,
         BLOCK: tl.constexpr, SHARING: tl.constexpr):  # fmt: skip
    """Layer norm, or with no `bias` RMS norm. `moments` gets each row's mean and inverse deviation."""
    rows, columns, inside = place(tl.program_id(0) // parts, height, width, parts, ROWS, BLOCK)
    part = tl.program_id(0) % parts
    values = tl.load(x + rows[:, None] * stride + columns, inside).to(tl.float32)
    if bias is None:
        mean, centered = tl.zeros((ROWS,), tl.float32), values
    else:
        mean = tl.sum(values, 1) / tl.maximum(part_width(part, width, BLOCK), 1.0)
        centered = tl.where(columns < width, values - mean[:, None], 0.0)
    squares = tl.sum(centered * centered, 1)
    mean, squares = agree(mean, squares, merge_moments, scratch, rows, width, parts, BLOCK, SHARING)
    if SHARING != "publish":
        inverse = tl.rsqrt(squares / width + eps)
        if bias is not None:
            values -= mean[:, None]
        values = values * inverse[:, None] * tl.load(gain + columns, columns < width)
        if bias is not None:
            values += tl.load(bias + columns, columns < width)
        tl.store(y + rows[:, None] * width + columns, values, inside)
        tl.store(moments + rows, mean, (rows < height) & (part == 0))
        tl.store(moments + height + rows, inverse, (rows < height) & (part == 0))


@wl.jit
def norm_backward(x, x_stride, dy, dy_stride, gain, moments, dx, dgain, dbias, scratch, height, width, parts,
                  ROWS: tl.constexpr, BLOCK: tl.constexpr, SHARING: tl.constexpr):  # fmt: skip
    """Each team of `parts` programs strides over the rows, and leaves its sums in one row of `dgain` and `dbias`."""
    team, teams = tl.program_id(0) // parts, tl.num_programs(0) // parts
    columns = place(team, height, width, parts, ROWS, BLOCK)[1]
    gains = tl.load(gain + columns, columns < width)
    gain_sums, bias_sums = tl.zeros((ROWS, BLOCK), tl.float32), tl.zeros((ROWS, BLOCK), tl.float32)
    for index in range(team, tl.cdiv(height, ROWS), teams):
        rows, _, inside = place(index, height, width, parts, ROWS, BLOCK)
        values = tl.load(x + rows[:, None] * x_stride + columns, inside).to(tl.float32)
        slopes = tl.load(dy + rows[:, None] * dy_stride + columns, inside).to(tl.float32)
        inverse = tl.load(moments + height + rows, rows < height)[:, None]
        if dbias is not None:
            values -= tl.load(moments + rows, rows < height)[:, None]
        values *= inverse
        gain_sums += slopes * values
        bias_sums += slopes
        slopes *= gains
        along = tl.sum(slopes * values, 1)
        level = tl.zeros_like(along) if dbias is None else tl.sum(slopes, 1)
        along, level = agree(along, level, merge_sums, scratch, rows, width, parts, BLOCK, SHARING)
        if SHARING != "publish":
            slopes -= values * (along / width)[:, None] + (level / width)[:, None]
            tl.store(dx + rows[:, None] * width + columns, slopes * inverse, inside)
    if SHARING != "publish":
        own = team.to(tl.int64) * width + columns
        tl.store(dgain + own, tl.sum(gain_sums, 0)[None, :], columns < width)
        if dbias is not None:
            tl.store(dbias + own, tl.sum(bias_sums, 0)[None, :], columns < width)


@wl.jit
def merge_parts(scratch, width, parts, BLOCK: tl.constexpr, MERGE: tl.constexpr):
    """One program for each row."""
    STEP: tl.constexpr = 128
    row = scratch + tl.program_id(0).to(tl.int64) * parts * 2
    a, b, seen = 0.0, 0.0, 0.0
    for first in range(0, parts, STEP):
        part = first + tl.arange(0, STEP)
        counts = part_width(part, width, BLOCK)
        c, d = MERGE(tl.load(row + 2 * part, part < parts), tl.load(row + 2 * part + 1, part < parts), counts)
        a, b = MERGE(tl.join(a, c), tl.join(b, d), tl.join(seen, tl.sum(counts)))
        seen += tl.sum(counts)
    tl.debug_barrier()
    tl.store(row, a)
    tl.store(row + 1, b)


@wl.jit
def sum_columns(x, out, height, width, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    columns = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    sums = tl.zeros((ROWS, BLOCK), tl.float32)
    for first in range(0, height, ROWS):
        rows = first + tl.arange(0, ROWS)[:, None]
        sums += tl.load(x + rows.to(tl.int64) * width + columns, (rows < height) & (columns < width))
    tl.store(out + columns, tl.sum(sums, 0), columns < width)


@wl.jit
def sum_blocks(x, out, count, BLOCK: tl.constexpr):
    index = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + tl.program_id(0), tl.sum(tl.load(x + index, index < count), dtype=tl.float32))


@wl.jit
def place(index, height, width, parts, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    rows = index.to(tl.int64) * ROWS + tl.arange(0, ROWS)
    columns = tl.program_id(0) % parts * BLOCK + tl.arange(0, BLOCK)[None, :]
    # The grid holds no spare rows unless a tile has several.
    inside = columns < width if ROWS == 1 else (rows[:, None] < height) & (columns < width)
    return rows, columns, inside


@wl.jit
def part_width(part, width, BLOCK: tl.constexpr):
    return tl.clamp(width - part * BLOCK, 0, BLOCK).to(tl.float32)


@wl.jit
def agree(a, b, merge, scratch, rows, width, parts, BLOCK: tl.constexpr, SHARING: tl.constexpr):
    """The summary of whole rows, given that of this program's part."""
    if SHARING == "cluster":
        # Each gathered value costs two cluster barriers, so the two travel as one.
        all_a, all_b = tl.split(wl.all_gather(tl.join(a, b)))
        a, b = merge(all_a, all_b, part_width(tl.arange(0, all_a.shape[0]), width, BLOCK)[:, None])
    elif SHARING == "publish":
        own = scratch + (rows * parts + tl.program_id(0) % parts) * 2
        tl.store(own, a)
        tl.store(own + 1, b)
    elif SHARING == "collect":
        a, b = tl.load(scratch + rows * parts * 2), tl.load(scratch + rows * parts * 2 + 1)
    return a, b


@wl.jit
def merge_sums(a, b, counts):
    return tl.sum(a, 0), tl.sum(b, 0)


@wl.jit
def merge_powers(peaks, totals, counts):
    peaks = tl.where(counts > 0, peaks, LOWEST)
    top = tl.max(peaks, 0)
    return top, tl.sum(totals * tl.exp(peaks - top), 0)


@wl.jit
def merge_moments(means, squares, counts):
    """Squares are summed about each part's own mean, so that a large mean cancels nothing."""
    mean = tl.sum(means * counts, 0) / tl.sum(counts, 0)
    return mean, tl.sum(squares + counts * (means - mean) * (means - mean), 0)
