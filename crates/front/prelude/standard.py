"""The functions of `warploom.language` that rearrange, search and sort tiles."""


def softmax(x, dim=None, keep_dims=False, ieee_rounding=False):
    # The result has the shape of x whatever keep_dims says.
    axis: tl.constexpr = 0 if dim is None else dim
    e = tl.exp(x - tl.max(x, axis, keep_dims=True))
    return tl.fdiv(e, tl.sum(e, axis, keep_dims=True), ieee_rounding)


def swizzle2d(i, j, size_i, size_j, size_g):
    # Walks groups of size_g rows, each a column at a time.
    position = i * size_j + j
    per_group = size_g * size_j
    first = position // per_group * size_g
    height = tl.minimum(size_i - first, size_g)
    within = position % per_group
    return first + within % height, within // height


def clamp(x, min, max, propagate_nan=0):
    return tl.minimum(tl.maximum(x, min, propagate_nan), max, propagate_nan)


def argmax(input, axis=None, tie_break_left=True, keep_dims=False):
    return _extreme_with_index(input, axis, keep_dims, True)[1]


def argmin(input, axis=None, tie_break_left=True, keep_dims=False):
    return _extreme_with_index(input, axis, keep_dims, False)[1]


def _extreme_with_index(x, axis, keep_dims, greatest):
    if x.dtype == tl.bfloat16:
        x = x.to(tl.float32)
    index = tl.arange(0, x.numel).reshape(x.shape) if axis is None else _positions(x, axis)
    return tl.reduce((x, index), axis, _greater if greatest else _lesser, keep_dims)


def _greater(a, i, b, j):
    first = (a > b) | ((a == b) & (i < j))
    return tl.where(first, a, b), tl.where(first, i, j)


def _lesser(a, i, b, j):
    first = (a < b) | ((a == b) & (i < j))
    return tl.where(first, a, b), tl.where(first, i, j)


def _positions(x, axis):
    # Each element's position along the axis.
    rank: tl.constexpr = len(x.shape)
    tl.static_assert(-rank <= axis < rank, f"there is no axis {axis} in a tile of rank {rank}")
    shape: tl.constexpr = [x.shape[i] if i == axis % rank else 1 for i in range(rank)]
    return tl.arange(0, x.shape[axis]).reshape(shape).broadcast_to(x.shape)


def ravel(x, can_reorder=False):
    return x.reshape(x.numel)


def flip(x, dim=None):
    axis: tl.constexpr = -1 if dim is None else dim
    position = _positions(x, axis)
    return tl.gather(x, x.shape[axis] - 1 - position, axis)


def interleave(a, b):
    pairs = tl.join(a, b)
    if len(pairs.shape) == 1:
        return pairs
    return pairs.reshape(pairs.shape[:-2] + (2 * pairs.shape[-2],))


def _weave(lanes):
    # One element of each lane in turn. The number of lanes is a power of two.
    if len(lanes) == 1:
        return lanes[0]
    return tl.interleave(_weave(lanes[::2]), _weave(lanes[1::2]))


def cat(input, other, can_reorder=False, dim=0):
    rank: tl.constexpr = len(input.shape)
    tl.static_assert(input.shape == other.shape, f"`cat` needs tiles of one shape, not {input} and {other}")
    tl.static_assert(-rank <= dim < rank, f"there is no axis {dim} in a tile of rank {rank}")
    axis: tl.constexpr = dim % rank
    stacked = tl.join(input, other).permute(*range(axis), rank, *range(axis, rank))
    return stacked.reshape([2 * input.shape[i] if i == axis else input.shape[i] for i in range(rank)])


def histogram(input, num_bins, mask=None):
    tl.static_assert(len(input.shape) == 1 and input.dtype.is_int(), f"expected a row of integers, found {input}")
    values = input if input.dtype.primitive_bitwidth == 64 else input.to(tl.int32)
    if mask is not None:
        values = tl.where(mask, values, num_bins)
    bins = tl.arange(0, num_bins)
    if input.numel * num_bins <= 8192:
        return tl.sum(values[:, None] == bins[None, :], 0, dtype=tl.int32)
    # Comparing every value with every bin at once would not fit in registers.
    counts = tl.zeros_like(bins)
    for each in range(num_bins):
        counts = tl.where(bins == each, tl.sum(values == each, 0, dtype=tl.int32), counts)
    return counts


def sort(x, dim=None, descending=False):
    steps: tl.constexpr = tl._log2(x.shape[-1] if x.shape else 1)
    _require_sortable(x, dim)
    for run in tl.static_range(1, steps + 1):
        x = _merge_runs(x, 1 << run, descending)
    return x


def bitonic_merge(x, dim=None, descending=False):
    _require_sortable(x, dim)
    return _merge_runs(x, x.shape[-1], descending)


def topk(x, k, dim=None):
    _require_sortable(x, dim)
    n: tl.constexpr = x.shape[-1]
    tl.static_assert(0 < k <= n and k & (k - 1) == 0, f"k must be a power of two that is at most {n}, not {k}")
    for run in tl.static_range(1, tl._log2(k) + 1):
        x = _merge_runs(x, 1 << run, True)
    # Neighbouring runs are sorted in opposite directions, so their maxima are the greater half, in bitonic order.
    # Taking them widens narrow types, as it does in Triton.
    for _ in tl.static_range(tl._log2(n // k)):
        shape: tl.constexpr = x.shape[:-1] + (x.shape[-1] // 2,)
        x = tl.max(x.reshape(x.numel // (2 * k), 2, k), 1).reshape(shape)
        x = _merge_runs(x, k, True)
    return x


def _require_sortable(x, dim):
    tl.static_assert(x.shape and dim in (None, -1, len(x.shape) - 1), "only the last axis of a tile can be sorted")
    n: tl.constexpr = x.shape[-1]
    tl.static_assert(n & (n - 1) == 0, f"the axis to sort needs an extent that is a power of two, not {n}")


def _merge_runs(x, length, descending):
    # Sorts each bitonic run of this length along the last axis: the first as asked, the next the other way, and so on.
    position = _positions(x, -1)
    downward = ((position & length) == 0) == descending
    bits_type = tl.get_int_dtype(x.dtype.primitive_bitwidth, True)
    for step in tl.static_range(tl._log2(length) - 1, -1, -1):
        # The xor of a pair and one of its members is the other member.
        pairs = x.to(bits_type, bitcast=True).reshape(x.numel >> (step + 1), 2, 1 << step)
        partner = (pairs ^ tl.xor_sum(pairs, 1, True)).reshape(x.shape).to(x.dtype, bitcast=True)
        wants_greater = ((position & (1 << step)) == 0) == downward
        x = tl.where(tl.where(wants_greater, partner > x, partner < x), partner, x)
    return x
