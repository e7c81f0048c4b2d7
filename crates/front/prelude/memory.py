"""Accesses that become ordinary loads, stores and atomics through tiles of pointers."""


def _block_access(block, checked):
    # The pointers of a block pointer, and the mask for the checked axes.
    rank: tl.constexpr = len(block.block_shape)
    pointers = block.base
    mask = None
    for axis in tl.static_range(rank):
        shape: tl.constexpr = [block.block_shape[i] if i == axis else 1 for i in range(rank)]
        index = (block.offsets[axis].to(tl.int64) + tl.arange(0, shape[axis])).reshape(shape)
        pointers += index * block.strides[axis]
        if axis in checked:
            inside = (index >= 0) & (index < block.shape[axis])
            mask = inside if mask is None else mask & inside
    return pointers, mask


def _row_access(desc, rows, column):
    block: tl.constexpr = desc.block_shape
    tl.static_assert(len(block) == 2 and block[0] == 1, f"the descriptor's block must be one row, not {block}")
    tl.static_assert(len(rows.shape) == 1 and rows.dtype.is_int(), f"expected a row of integers, found {rows}")
    i, j = rows[:, None], (column + tl.arange(0, block[1]))[None, :]
    inside = (i >= 0) & (i < desc.shape[0]) & (j >= 0) & (j < desc.shape[1])
    return desc.base + i * desc.strides[0] + j, inside


def _gather_rows(desc, rows, column, pad_with_nan):
    pointers, inside = _row_access(desc, rows, column)
    return tl.load(pointers, inside, float("nan") if pad_with_nan else None)


def _scatter_rows(desc, value, rows, column):
    pointers, inside = _row_access(desc, rows, column)
    tl.store(pointers, value, inside)


def _atomic_float_extreme(pointers, value, mask, sem, scope, greatest):
    # Floats with a clear sign bit order as signed integers do. Those with it set order the other way as unsigned ones.
    signed = tl.get_int_dtype(value.dtype.primitive_bitwidth, True)
    unsigned = tl.get_int_dtype(value.dtype.primitive_bitwidth, False)
    bits = value.to(signed, bitcast=True)
    forward, backward = (tl.atomic_max, tl.atomic_min) if greatest else (tl.atomic_min, tl.atomic_max)
    old = forward(pointers.to(tl.pointer_type(signed)), bits, mask & (bits >= 0), sem, scope)
    other = backward(pointers.to(tl.pointer_type(unsigned)), bits, mask & (bits < 0), sem, scope)
    return tl.where(bits >= 0, old, other.to(signed)).to(value.dtype, bitcast=True)
