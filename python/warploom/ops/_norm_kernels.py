"""The kernels of RMS norm and layer norm. `_row_kernels` says how they cut and share rows."""

import warploom as wl
import warploom.language as tl
from warploom.ops._row_kernels import (
    BAND,
    HEIGHT,
    ROWS,
    SHARING,
    WIDTH,
    agree,
    bounds,
    cut,
    merge_sums,
    part_width,
    read,
    row_sums,
    rows_of,
    widen,
    write,
)


@wl.jit
def norm(x, gap, gain, bias, y, moments, eps, EARLY: tl.constexpr, scratch, height, width, PARTS: tl.constexpr,
         ROWS: tl.constexpr, BLOCK: tl.constexpr, BAND: tl.constexpr, SHARING: tl.constexpr):  # fmt: skip
    """Layer norm, or with no `bias` RMS norm. `moments` gets each row's inverse deviation and its mean.

    If EARLY, there are registers to load the gain along with the row.
    """
    plan: tl.constexpr = scratch, height, width, PARTS, ROWS, BLOCK, BAND, SHARING
    tile, part = tl.program_id(0) // PARTS, tl.program_id(0) % PARTS
    values = read(x, gap, tile, plan)
    if EARLY:
        gains = read_vector(gain, tile, plan)
    values, rows = widen(values), rows_of(tile, plan)
    if bias is None:
        mean, squares = tl.zeros((ROWS,), tl.float32), row_sums([v * v for v in values])
    else:
        total, squares = two_row_sums(values, [v * v for v in values])
        mean = total / tl.maximum(part_width(part, tile, width, BLOCK, BAND), 1.0)
        squares -= mean * total
        # That difference loses more than a bit only if the mean exceeds the deviation.
        if tl.max(tl.where(mean * total <= squares, 0, 1)) > 0:
            centered = [tl.where(piece[2], v - mean[:, None], 0.0) for v, piece in zip(values, cut(tile, plan))]
            squares = row_sums([v * v for v in centered])
    mean, squares = agree(mean, squares, merge_sums if bias is None else merge_moments, tile, plan)
    inverse = tl.rsqrt(squares / width + eps)
    if not EARLY:
        gains = read_vector(gain, tile, plan)
    if bias is None:
        write(y, [v * inverse[:, None] * g for v, g in zip(values, gains)], tile, plan)
    else:
        terms = zip(values, gains, read_vector(bias, tile, plan))
        write(y, [(v - mean[:, None]) * inverse[:, None] * g + b for v, g, b in terms], tile, plan)
    if SHARING != "publish":
        tl.store(moments + rows, inverse, (rows < height) & (part == 0))
        tl.store(moments + height + rows, 0.0 if bias is None else mean, (rows < height) & (part == 0))


@wl.jit
def norm_backward(x, x_gap, dy, dy_gap, gain, moments, dx, dgain, dbias, AHEAD: tl.constexpr, scratch, height,
                  width, PARTS: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr, BAND: tl.constexpr,
                  SHARING: tl.constexpr):  # fmt: skip
    """The teams divide the tiles among them, and leave sums in `teams + BAND - 1` rows of `dgain` and any `dbias`.

    If BAND is 8, those must start as zeros. If AHEAD, there are registers to load the next tile during this one.
    """
    plan: tl.constexpr = scratch, height, width, PARTS, ROWS, BLOCK, BAND, SHARING
    team, teams, tiles = tl.program_id(0) // PARTS, tl.num_programs(0) // PARTS, count_tiles(plan)
    inputs, totals = (x, x_gap, dy, dy_gap, moments), (dgain,) if dbias is None else (dgain, dbias)
    if BAND == 1:
        sweep(inputs, gain, dx, totals, team, team, tiles, teams, AHEAD, plan)
    else:
        # The tiles that have one place in their bands go together, since their pieces have the same columns.
        bands = tl.cdiv(tiles, BAND)
        low, high = [bands * BAND // teams * t + tl.minimum(t, bands * BAND % teams) for t in (team, team + 1)]
        for place in range(low // bands, tl.cdiv(high, bands)):
            first, last = [tl.clamp(end - place * bands, 0, bands) * BAND + place for end in (low, high)]
            sweep(inputs, gain, dx, totals, team + place, first, tl.minimum(last, tiles), BAND, AHEAD, plan)


@wl.jit
def sweep(inputs, gain, dx, totals, slot, first, last, step, AHEAD: tl.constexpr, plan):
    if AHEAD:
        coming = fetch(*inputs, len(totals), first, first < last, plan)
    gains = read_vector(gain, first, plan)
    sums = [[tl.zeros((plan[ROWS], piece.shape[1]), tl.float32) for piece in gains] for _ in totals]
    share = -1.0 / plan[WIDTH]
    for tile in range(first, last, step):
        if AHEAD:
            values, slopes, moments = coming
            coming = fetch(*inputs, len(totals), tile + step, tile + step < last, plan)
        else:
            values, slopes, moments = fetch(*inputs, len(totals), tile, True, plan)
        inverse, mean = [tl.sum(tl.where(tl.arange(0, 2) == i, moments, 0.0), 1)[:, None] for i in (0, 1)]
        values, slopes = [(v if len(totals) == 1 else v - mean) * inverse for v in widen(values)], widen(slopes)
        addends = [s * v for s, v in zip(slopes, values)], slopes
        sums = [[a + b for a, b in zip(old, new)] for old, new in zip(sums, addends)]
        slopes = [s * g for s, g in zip(slopes, gains)]
        products = [s * v for s, v in zip(slopes, values)]
        own = (
            (row_sums(products), tl.zeros((plan[ROWS],), tl.float32))
            if len(totals) == 1
            else two_row_sums(products, slopes)
        )
        along, level = [(whole * share)[:, None] * inverse for whole in agree(*own, merge_sums, tile, plan)]
        write(dx, [s * inverse + (v * along + level) for s, v in zip(slopes, values)], tile, plan)
    start = slot.to(tl.int64) * plan[WIDTH] - bounds(first, plan[WIDTH], plan[BAND])[0]
    for total, pieces in zip(totals if plan[SHARING] != "publish" else (), sums):
        for (origin, columns, inside), piece in zip(cut(first, plan), pieces):
            tl.store(total + start + origin + columns, tl.sum(piece, 0)[None, :], inside)


@wl.jit
def fetch(x, x_gap, dy, dy_gap, moments, count, tile, exists, plan):
    # Loaded as scalars, the moments would go to uniform registers, for which ptxas waits at once.
    rows, which = rows_of(tile, plan)[:, None], tl.arange(0, 2)[None, :]
    own = tl.load(moments + rows + which * plan[HEIGHT], (rows < plan[HEIGHT]) & (which < count) & exists)
    return read(x, x_gap, tile, plan, 0.0, exists), read(dy, dy_gap, tile, plan, 0.0, exists), own


@wl.jit
def sum_columns(x, out, height, width, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    """The grid's second axis counts matrices."""
    columns, matrix = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK), tl.program_id(1).to(tl.int64)
    sums = tl.zeros((ROWS, BLOCK), tl.float32)
    for first in range(0, height, ROWS):
        rows = first + tl.arange(0, ROWS)[:, None]
        sums += tl.load(x + (matrix * height + rows) * width + columns, (rows < height) & (columns < width))
    tl.store(out + matrix * width + columns, tl.sum(sums, 0), columns < width)


@wl.jit
def repeat_vectors(gain, bias, gains, biases, width, BLOCK: tl.constexpr):
    """The grid's second axis counts copies."""
    columns = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    for vector, copies in ((gain, gains),) if bias is None else ((gain, gains), (bias, biases)):
        tl.store(
            copies + tl.program_id(1) * width + columns, tl.load(vector + columns, columns < width), columns < width
        )


@wl.jit
def count_tiles(plan):
    if plan[ROWS] == 1:
        tiles = plan[HEIGHT]
    else:
        tiles = tl.cdiv(plan[HEIGHT], plan[ROWS] * plan[BAND]) * plan[BAND]
    return tl.cast(tiles, tl.int32)


@wl.jit
def two_row_sums(a, b):
    sums = [tl.reduce(pair, 1, add_pairs) for pair in zip(a, b)]
    return sums[0] if len(sums) == 1 else add_pairs(*sums[0], *sums[1])


@wl.jit
def add_pairs(a, b, c, d):
    return a + c, b + d


@wl.jit
def read_vector(vector, tile, plan):
    """If BAND is 8, the vector is repeated for each row of a band."""
    return [tl.load(vector + origin + columns, inside) for origin, columns, inside in cut(tile, plan)]


@wl.jit
def merge_moments(means, squares, counts):
    """Squares are summed about each part's own mean, so that a large mean cancels nothing."""
    mean = tl.sum(means * counts, 0) / tl.sum(counts, 0)
    return mean, tl.sum(squares + counts * (means - mean) * (means - mean), 0)
