"""The kernels of `matmul`. `gemm` is the product; `examples/ladder` builds up to it one idea at a time.

A *view* is a tensor that broadcasts to [batches, rows, columns]: a pointer and three strides, each `None` along an axis
that is broadcast. A *finish* is what happens to the sums before they are stored: see `_finish`.
"""

import warploom as wl
import warploom.language as tl
from warploom.language.extra import cuda, libdevice

# The side of a block of scales, and how many fp8 products the tensor cores sum before fp32 takes over.
SCALE_BLOCK = 128
LOG2_E = 1.4426950408889634


@wl.jit(do_not_specialize=["M", "K"], do_not_specialize_on_alignment=["splits"])
def gemm(
    a, b, outputs, M, N, K, splits, block_scales, finish, fetched,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, STAGES: tl.constexpr, WARPS: tl.constexpr,
    TEAMS: tl.constexpr, CM: tl.constexpr, CN: tl.constexpr, GROUP: tl.constexpr,
    A_TRANSPOSED: tl.constexpr, B_TRANSPOSED: tl.constexpr, PROMOTE: tl.constexpr,
    STRIPS: tl.constexpr, LATE: tl.constexpr, SWAP: tl.constexpr,
):  # fmt: skip
    """c[z] = finish(a[z] @ b[z]), with one program for each BM x BN tile, batch and part of K.

    `a` and `b` are descriptors of three axes, of one batch or of all. `outputs` has a `c` for each result of the
    epilogue: a descriptor, or a view if its rows are not aligned, with `splits` matrices for each batch. `fetched` are
    descriptors of the epilogue's arguments that are as large as `c`, which load ahead of it.

    A cluster covers CM x CN tiles. TEAMS groups of WARPS warps take tiles in turn, so that one multiplies while another
    finishes. A tile is finished in STRIPS of columns. The last LATE of them wait in registers, and are stored during
    the next tile's first 2 * LATE steps, since all blocks storing at once would leave the tensor cores idle. SWAP
    computes a tile's transpose, so that BM can be any multiple of 8.
    """
    work, operands = wl.pipe(stages=2), wl.pipe(stages=STAGES)
    if len(fetched) > 0:
        extras = wl.pipe(stages=1)
    steps = tl.cdiv(K, BK)
    WIDTH: tl.constexpr = BN // STRIPS
    # Where each product is added to the sums afterwards, it needs registers of its own; so it covers only a block.
    BLOCKS: tl.constexpr = max(BN // SCALE_BLOCK, 1) if PROMOTE or block_scales is not None else 1

    with wl.role("load", warps=1 if tl.target_info.cuda_capability_geq(9) else 4):
        team = 0
        for pid in wl.programs():
            layer, m, n = _place(pid, M, N, BM, BN, CM, CN, GROUP)
            # TMA fills a missing row far more slowly than it loads one, so the last tile overlaps its neighbour.
            m = m if A_TRANSPOSED else min(m, max(M - BM, 0))
            n = min(n, max(N - BN, 0)) if B_TRANSPOSED and block_scales is None and N % 16 == 0 else n
            z, part = layer // splits, layer % splits
            first, last = part * steps // splits, (part + 1) * steps // splits
            _follow_previous_kernel()
            work.push(layer, m, n, last - first, to=team if TEAMS > 1 else None)
            for step in range(first, last):
                x, y = _load(a, z, m, step * BK, A_TRANSPOSED), _load(b, z, n, step * BK, not B_TRANSPOSED)
                # Tiles side by side need the same rows of A, and tiles above each other the same columns of B.
                item = wl.multicast(x) if CN > 1 else x, wl.multicast(y) if CM > 1 else y
                if block_scales is not None:
                    rows, columns = m + tl.arange(0, BM)[:, None], n + tl.arange(0, BLOCKS)[None, :] * SCALE_BLOCK
                    row_scales, column_scales = _scales_at(block_scales, z, rows, columns, step, M, N, steps)
                    item += row_scales, tl.broadcast_to(column_scales, columns.shape)
                operands.push(*item, to=team if TEAMS > 1 else None)
            if len(fetched) > 0:
                extras.push(*[x.load([layer, m, n]) for x in fetched], to=team if TEAMS > 1 else None)
            team = (team + 1) % TEAMS

    with wl.role("math", warps=WARPS, copies=TEAMS):
        held, corner = [tl.zeros((1, BM, WIDTH), outputs[0].dtype) for _ in range(LATE)], (-1, 0, 0)
        for layer, m, n, count in work:
            sums = (tl.zeros((BN, BM) if SWAP else (BM, BN // BLOCKS), tl.float32),) * BLOCKS
            with wl.turn():
                for step in range(count):
                    sums = _multiply(operands.pop(), sums, A_TRANSPOSED, B_TRANSPOSED, PROMOTE, SWAP)
                    if LATE > 0 and step < 2 * LATE and corner[0] >= 0:
                        for i in tl.static_range(LATE):
                            if step == 2 * i:
                                outputs[0].store([corner[0], corner[1], corner[2] + step // 2 * WIDTH], held[i])
            tiles = _several(extras.pop()) if len(fetched) > 0 else ()
            held, corner = (), (layer, m, n + BN - LATE * WIDTH)
            for i in tl.static_range(STRIPS):
                x = sums[i * BLOCKS // STRIPS]
                x = wl.part(x.T if SWAP else x, i % (STRIPS // BLOCKS), STRIPS // BLOCKS, 1)
                rows, columns = m + tl.arange(0, BM)[:, None], n + i * WIDTH + tl.arange(0, WIDTH)[None, :]
                parts = [wl.part(tile, i, STRIPS, 2) for tile in tiles]
                results = (x,) if finish is None else _finish(x, finish, parts, layer, rows, columns, M, N)
                if i < STRIPS - LATE:
                    _store(outputs, results, (layer, m, n + i * WIDTH), rows, columns, M, N)
                else:
                    held += (results[0].to(outputs[0].dtype)[None],)
        if corner[0] >= 0:
            for i in tl.static_range(LATE):
                outputs[0].store([corner[0], corner[1], corner[2] + i * WIDTH], held[i])


@wl.jit(do_not_specialize=["M", "K"])
def skinny(
    a, b, outputs, M, N, K, finish,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, STAGES: tl.constexpr, SPLITS: tl.constexpr,
    B_TRANSPOSED: tl.constexpr, PROMOTE: tl.constexpr,
):  # fmt: skip
    """As `gemm`, for so few rows that reading B is all the work. A cluster of SPLITS blocks shares each tile's K.

    It computes the transpose, since `wgmma` wants 64 rows but takes as few as 8 columns.
    """
    z, m, n = _place(tl.program_id(0) // SPLITS, M, N, BM, BN, 1, 1, 8)
    part, steps = tl.program_id(0) % SPLITS, tl.cdiv(K, BK)
    sums = (tl.zeros((BN, BM), tl.float32),)
    _follow_previous_kernel()
    for step in tl.range(part * steps // SPLITS, (part + 1) * steps // SPLITS, num_stages=STAGES):
        y, x = _load(b, z, n, step * BK, not B_TRANSPOSED), _load(a, z, m, step * BK, False)
        sums = _multiply((x, y), sums, False, B_TRANSPOSED, PROMOTE, True)
    total = tl.sum(wl.all_gather(sums[0]), 0) if SPLITS > 1 else sums[0]
    if part == 0:
        rows, columns = m + tl.arange(0, BM)[None, :], n + tl.arange(0, BN)[:, None]
        _store(outputs, _finish(total, finish, (), z, rows, columns, M, N), (z, m, n), rows, columns, M, N)


@wl.jit
def _load(operand, z, line, k, K_FIRST: tl.constexpr):
    z = min(z, operand.shape[0] - 1)
    return operand.load([z, k, line] if K_FIRST else [z, line, k])


@wl.jit
def _multiply(
    item, sums, A_TRANSPOSED: tl.constexpr, B_TRANSPOSED: tl.constexpr, PROMOTE: tl.constexpr, SWAP: tl.constexpr
):
    """One step along K. The item is a tile of each operand, and perhaps their scales."""
    x, y = [tile.reshape(tile.shape[1:]) for tile in item[:2]]
    x, y = x.T if A_TRANSPOSED else x, y.T if B_TRANSPOSED else y
    x, y = (y.T, x.T) if SWAP else (x, y)
    new = ()
    for i in tl.static_range(len(sums)):
        block = wl.part(y, i, len(sums), 1)
        if len(item) > 2:
            new += (sums[i] + tl.dot(x, block) * (item[2] * wl.part(item[3], i, len(sums), 1)),)
        else:
            new += (tl.dot(x, block, sums[i], "tf32", max_num_imprecise_acc=SCALE_BLOCK if PROMOTE else None),)
    return new


@wl.jit
def _store(outputs, results, corner, rows, columns, M, N):
    for i in tl.static_range(len(outputs)):
        if isinstance(outputs[i], tl.tuple):
            tl.store(_address(outputs[i], corner[0], rows, columns), results[i], mask=(rows < M) & (columns < N))
        else:
            outputs[i].store(corner, results[i].to(outputs[i].dtype)[None])


@wl.jit
def _place(pid, M, N, BM: tl.constexpr, BN: tl.constexpr, CM: tl.constexpr, CN: tl.constexpr, GROUP: tl.constexpr):
    # A tile that lies outside C still runs, since the rest of its cluster needs its share of the loads.
    cluster, rank = pid // (CM * CN), pid % (CM * CN)
    down, across = tl.cdiv(M, CM * BM), tl.cdiv(N, CN * BN)
    layer, index = cluster // (down * across), cluster % (down * across)
    # Tiles that run at the same time form a square patch, so they find each other's operands in L2.
    # The patches are of one height, near GROUP, since a thin last one would read all of B for little work.
    height = tl.cdiv(down, max((down + GROUP // 2) // GROUP, 1))
    i, j = tl.swizzle2d(index // across, index % across, down, across, height)
    return layer, (i * CM + rank % CM) * BM, (j * CN + rank // CM) * BN


@wl.jit
def _scales_at(scales, z, rows, n, step, M, N, steps):
    block = n // SCALE_BLOCK
    return _fetch(scales[0], z, rows, step, M, steps), _fetch(scales[1], z, step, block, steps, tl.cdiv(N, SCALE_BLOCK))


@wl.jit(do_not_specialize=["M", "splits"])
def combine(partials, outputs, M, N, splits, finish, BN: tl.constexpr, UNROLL: tl.constexpr):
    """outputs[z] = finish(the sum of the batch's `splits` partial products), in a fixed order that is repeatable."""
    across = tl.cdiv(N, BN)
    line, n = tl.program_id(0) // across, tl.program_id(0) % across * BN
    z, row, columns = line // M, line % M, n + tl.arange(0, BN)
    _follow_previous_kernel()
    acc = tl.zeros((BN,), tl.float32)
    for first in range(0, splits, UNROLL):
        for i in tl.static_range(UNROLL):
            pointers = _address(partials, z * splits + first + i, row, columns)
            acc += tl.load(pointers, mask=(columns < N) & (first + i < splits))
    _store(outputs, _finish(acc, finish, (), z, row, columns, M, N), (z, row, n), row, columns, M, N)


@wl.jit
def pack(source, target, height, width, SIDE: tl.constexpr):
    """Copies one view to another, for an operand whose alignment or order the tensor cores cannot take."""
    down, across = tl.cdiv(height, SIDE), tl.cdiv(width, SIDE)
    z, index = tl.program_id(0) // (down * across), tl.program_id(0) % (down * across)
    rows = index // across * SIDE + tl.arange(0, SIDE)[:, None]
    columns = index % across * SIDE + tl.arange(0, SIDE)[None, :]
    inside = (rows < height) & (columns < width)
    tile = tl.load(tl.broadcast_to(_address(source, z, rows, columns), (SIDE, SIDE)), mask=inside)
    tl.store(tl.broadcast_to(_address(target, z, rows, columns), (SIDE, SIDE)), tile, mask=inside)


@wl.jit
def _follow_previous_kernel():
    # A launch overlaps the end of the kernel before it, and touches no memory until that one has finished.
    if tl.target_info.cuda_capability_geq(9):
        cuda.gdc_wait()
        cuda.gdc_launch_dependents()


@wl.jit
def _finish(x, finish, tiles, z, rows, columns, M, N):
    """The results, as a tuple. An argument that is `None` stands for the next of the `tiles`."""
    scales, bias, activation, epilogue, arguments = finish
    for scale in scales:
        x *= _fetch(scale, z, rows, columns, M, N)
    if bias is not None:
        x += _fetch(bias, z, rows, columns, M, N)
    if activation is not None:
        x = activation(x)
    if epilogue is not None:
        values = ()
        for argument in arguments:
            if argument is None:
                values, tiles = values + (tiles[0].reshape(x.shape).to(tl.float32),), tiles[1:]
            else:
                values += (_fetch(argument, z, rows, columns, M, N) if isinstance(argument, tl.tuple) else argument,)
        return _several(epilogue(x, *values))
    else:
        return (x,)


@wl.jit
def _several(x):
    return x if isinstance(x, tl.tuple) else (x,)


@wl.jit
def _fetch(view, z, rows, columns, height, width):
    """Keeps an extent of 1 along each broadcast axis, so a bias costs one row of loads."""
    inside = z >= 0
    if view[2] is not None:
        inside = inside & (rows < height)
    if view[3] is not None:
        inside = inside & (columns < width)
    x = tl.load(_address(view, z, rows, columns), mask=inside)
    return x.to(tl.float32) if x.dtype.is_floating() else x


@wl.jit
def _address(view, z, rows, columns):
    pointer = view[0]
    for index, stride in ((z, view[1]), (rows, view[2]), (columns, view[3])):
        if stride is not None:
            pointer = pointer + index.to(tl.int64) * stride
    return pointer


@wl.jit
def relu(x):
    return tl.maximum(x, 0.0, propagate_nan=tl.PropagateNan.ALL)


@wl.jit
def gelu(x):
    # x Phi(x) = relu(x) - |x| Phi(-|x|). The polynomial is a minimax fit of log2 Phi(-t), weighted so that the result
    # is off by at most 2e-6; it takes half the instructions of `erf`.
    t = tl.minimum(tl.abs(x), 10.0)
    log_tail = -0.00045341318
    for coefficient in (0.0069968284, -0.051742095, -0.45993181, -1.1508896, -1.000012):
        log_tail = log_tail * t + coefficient
    return relu(x) - t * tl.exp2(log_tail)


@wl.jit
def gelu_tanh(x):
    # (1 + tanh(u)) / 2 is the sigmoid of 2 u, which stays accurate where the hardware's tanh would cancel.
    SLOPE: tl.constexpr = -2 * 0.7978845608028654 * LOG2_E
    return libdevice.fast_dividef(x, 1 + tl.exp2(x * (x * x * (0.044715 * SLOPE) + SLOPE)))


@wl.jit
def silu(x):
    return libdevice.fast_dividef(x, 1 + tl.exp2(x * -LOG2_E))
