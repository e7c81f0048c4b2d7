"""Roles and pipes give the values of the plain program, for every way that items and slots can meet."""

import pytest
import torch

import warploom as wl
import warploom.language as tl
from toolkit import HOPPER, SHARED_BYTES, TMA
from warploom.tools.tensor_descriptor import TensorDescriptor


def whole_numbers(*shape, dtype=torch.float16, seed=0):
    """Small enough that every product and sum in these tests is exact."""
    return torch.randint(-3, 4, shape, generator=torch.Generator().manual_seed(seed + sum(shape))).to(dtype)


def assert_equal(got, want):
    torch.testing.assert_close(got.cpu(), want.to(got.dtype), rtol=0, atol=0)


def run_gemm(kernel, device, sizes, tile, *args, grid=None, store=None, stages=2, dtype=torch.float16, **options):
    """Checks C = A @ B.T from a kernel that takes (a, b, c, M, N, K, BM, BN, BK, ...)."""
    (M, N, K), (BM, BN, BK) = sizes, tile
    if stages * (BM + BN) * BK * 2 + 24 * 1024 > SHARED_BYTES:
        pytest.skip("the target has too little shared memory")
    a, b = whole_numbers(M, K, dtype=dtype), whole_numbers(N, K, dtype=dtype, seed=1)
    c = torch.full((M, N), float("nan"), dtype=dtype, device=device)
    blocks = [(a.to(device), [BM, BK]), (b.to(device), [BN, BK]), (c, store or [BM, BN])]
    descriptors = [TensorDescriptor.from_tensor(tensor, block) for tensor, block in blocks]
    grid = grid or (wl.cdiv(M, BM) * wl.cdiv(N, BN),)
    compiled = kernel[grid](*descriptors, M, N, K, BM, BN, BK, *args, **options)
    assert_equal(c, a.double() @ b.double().T)
    return compiled


@wl.jit
def tile_per_block(a, b, c, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, STAGES: tl.constexpr,
                   WARPS: tl.constexpr):  # fmt: skip
    m, n = tl.program_id(0) * BM, tl.program_id(1) * BN
    tiles = wl.pipe(stages=STAGES)
    with wl.role("load", warps=1):
        for k in range(0, K, BK):
            tiles.push(a.load([m, k]), b.load([n, k]))
    with wl.role("math", warps=WARPS):
        acc = tl.zeros((BM, BN), tl.float32)
        for k in range(0, K, BK):
            x, y = tiles.pop()
            acc = tl.dot(x, y.T, acc)
        c.store([m, n], acc.to(c.dtype))


@pytest.mark.parametrize("stages", [1, 2, 4])
@pytest.mark.parametrize("trips", [1, 3, 5])
def test_a_product_of_any_number_of_trips_and_stages(device, stages, trips):
    run_gemm(tile_per_block, device, (200, 136, 64 * trips - 8), (128, 128, 64), stages, 8, grid=(2, 2), stages=stages)


@pytest.mark.parametrize(
    ("tile", "warps"),
    [
        ((128, 256, 64), 8),
        ((128, 176, 64), 8),
        ((192, 144, 32), 12),
        ((192, 208, 32), 12),
        ((256, 256, 32), 16),
        ((256, 128, 64), 8),
        ((64, 256, 64), 8),
        ((64, 8, 16), 4),
        ((32, 32, 32), 2),
        ((48, 24, 48), 3),
    ],
    ids=str,
)
def test_tiles_of_any_shape(device, tile, warps):
    M, N, K = tile[0] + 8, tile[1] + 8, 2 * tile[2] + 8
    run_gemm(tile_per_block, device, (M, N, K), tile, 2, warps, grid=(2, 2), dtype=torch.bfloat16)


def test_a_loop_of_no_trips_stores_zeros(device):
    a, c = whole_numbers(64, 64).to(device), torch.ones(64, 64, dtype=torch.float16, device=device)
    descriptors = [TensorDescriptor.from_tensor(tensor, [64, 64]) for tensor in (a, a, c)]
    tile_per_block[(1, 1)](*descriptors, 64, 64, 0, 64, 64, 64, 2, 4)
    assert_equal(c, torch.zeros(64, 64))


@wl.jit
def three_stages(x, y, out, rows, BM: tl.constexpr, BN: tl.constexpr, STAGES: tl.constexpr):
    inputs, results = wl.pipe(stages=STAGES), wl.pipe(stages=STAGES)
    with wl.role("load", warps=1):
        for pid in wl.programs():
            inputs.push(pid * BM, x.load([pid * BM, 0]), y.load([pid * BM, 0]))
    with wl.role("compute", warps=4):
        for row, u, v in inputs:
            results.push(row, (u.to(tl.float32) * v - tl.max(u, 1)[:, None]).to(out.dtype))
    with wl.role("store", warps=1):
        for row, tile in results:
            out.store([row, 0], tile)


@pytest.mark.parametrize(("rows", "stages"), [(5, 2), (64 * 19 + 3, 1), (64 * 700, 3)])
def test_load_compute_store(device, rows, stages):
    x, y = whole_numbers(rows, 64), whole_numbers(rows, 64, seed=1)
    out = torch.full_like(x, float("nan"), device=device)
    descriptors = [TensorDescriptor.from_tensor(tensor.to(device), [64, 64]) for tensor in (x, y, out)]
    ptx = three_stages[(wl.cdiv(rows, 64),)](*descriptors, rows, 64, 64, stages).asm["ptx"]
    assert_equal(out, x * y - x.amax(1, keepdim=True))
    assert ptx.count("cp.async.bulk.tensor") == 3 if TMA else "cp.async.cg" in ptx


@wl.jit
def paired_blocks(a, b, c, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, PAIR: tl.constexpr):
    corners, tiles = wl.pipe(stages=2), wl.pipe(stages=3)
    with wl.role("load", warps=1):
        for pid in wl.programs():
            columns = tl.cdiv(N, BN)
            m, n = (pid // PAIR // columns * PAIR + pid % PAIR) * BM, pid // PAIR % columns * BN
            corners.push(m, n)
            for k in range(0, K, BK):
                tiles.push(a.load([m, k]), wl.multicast(b.load([n, k])))
    with wl.role("math", warps=4):
        for m, n in corners:
            acc = tl.zeros((BM, BN), tl.float32)
            for k in range(0, K, BK):
                x, y = tiles.pop()
                acc += tl.dot(x, y.T)
            c.store([m, n], acc.to(c.dtype))


@pytest.mark.tma
@pytest.mark.parametrize("cluster", [1, 2, 4])
@pytest.mark.parametrize("columns", [64, 88])
def test_a_cluster_shares_one_operand(device, cluster, columns):
    grid, tile = (cluster * wl.cdiv(700, 64 * cluster) * wl.cdiv(232, columns),), (64, columns, 64)
    compiled = run_gemm(paired_blocks, device, (700, 232, 296), tile, cluster, grid=grid, cluster=cluster)
    assert ("multicast::cluster" in compiled.asm["ptx"]) == (cluster > 1)


@wl.jit
def alternating(a, b, c, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, COPIES: tl.constexpr):
    corners, tiles = wl.pipe(stages=2), wl.pipe(stages=3)
    with wl.role("load", warps=1):
        turn = 0
        for pid in wl.programs():
            m, n = pid // tl.cdiv(N, BN) * BM, pid % tl.cdiv(N, BN) * BN
            corners.push(m, n, to=turn)
            for k in range(0, K, BK):
                tiles.push(a.load([m, k]), b.load([n, k]), to=turn)
            turn = (turn + 1) % COPIES
    with wl.role("math", warps=4, copies=COPIES):
        for m, n in corners:
            acc = tl.zeros((BM, BN), tl.float32)
            with wl.turn():
                for k in range(0, K, BK):
                    x, y = tiles.pop()
                    acc = tl.dot(x, y.T, acc)
            c.store([m, n], acc.to(c.dtype))


@pytest.mark.parametrize("copies", [1, 2, 3])
@pytest.mark.parametrize("rows", [64, 64 * 37])
def test_copies_take_turns_on_their_own_items(device, copies, rows):
    run_gemm(alternating, device, (rows, 64, 256), (64, 64, 64), copies)


@pytest.mark.tma
def test_staging_leaves_room_for_other_buffers(device):
    @wl.jit
    def with_column_sums(a, b, c, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, bias):
        tiles = wl.pipe(stages=6)
        with wl.role("load", warps=1):
            tiles.push(a.load([0, 0]), b.load([0, 0]))
        with wl.role("math", warps=8):
            x, y = tiles.pop()
            acc = tl.dot(x, y.T)
            for _ in range(2):
                zeros = tl.sum(acc * tl.load(bias + tl.arange(0, BN))[None, :], 0)
                c.store([0, 0], (acc + zeros[None, :]).to(c.dtype))

    run_gemm(with_column_sums, device, (128, 128, 64), (128, 128, 64), torch.zeros(128, device=device))


@wl.jit
def split_rows(a, b, c, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    tiles = wl.pipe(stages=2)
    with wl.role("math", warps=4):  # Written before the role that pushes.
        top, bottom = tl.zeros((BM // 2, BN), tl.float32), tl.zeros((BM // 2, BN), tl.float32)
        for x, y in tiles:
            top = tl.dot(wl.part(x, 0, 2), y.T, top)
            bottom = tl.dot(wl.part(x, 1, 2), y.T, bottom)
        for i in tl.static_range(2):
            c.store([0, i * BN // 2], wl.part(top, i, 2, axis=1).to(c.dtype))
            c.store([BM // 2, i * BN // 2], wl.part(bottom, i, 2, axis=1).to(c.dtype))
    with wl.role("load", warps=4):
        for k in range(0, K, BK):
            tiles.push(a.load([0, k]), b.load([0, k]))


@pytest.mark.parametrize("columns", [64, 176])
def test_parts_of_popped_tiles_and_of_accumulators(device, columns):
    run_gemm(split_rows, device, (128, columns, 320), (128, columns, 64), store=[64, columns // 2])


@wl.jit
def attend(Q, K, V, out, length, scale, BM: tl.constexpr, BN: tl.constexpr, D: tl.constexpr):
    queries, keys, values = wl.pipe(stages=2), wl.pipe(stages=2), wl.pipe(stages=2)
    first = tl.program_id(0) * 2 * BM
    with wl.role("load", warps=1):
        for half in tl.static_range(2):
            queries.push(Q.load([0, first + half * BM, 0]).reshape(BM, D), to=half)
        for n in range(0, length, BN):
            keys.push(K.load([0, n, 0]).reshape(BN, D))
            values.push(V.load([0, n, 0]).reshape(BN, D))
    with wl.role("math", warps=4, copies=2) as me:
        q = queries.pop()
        inside = tl.arange(0, BN)[None, :]
        s = tl.where(inside < length, tl.dot(q, keys.pop().T) * scale, float("-inf"))
        top = tl.max(s, 1)
        e = tl.exp2(s - top[:, None])
        p, total, acc = e.to(q.dtype), tl.sum(e, 1), tl.zeros((BM, D), tl.float32)
        for n in range(BN, length, BN):
            k = keys.pop()
            with wl.turn():
                s = tl.dot(q, k.T)
                acc = tl.dot(p, values.pop(), acc)
            s = tl.where(n + inside < length, s * scale, float("-inf"))
            higher = tl.maximum(top, tl.max(s, 1))
            e, shrink = tl.exp2(s - higher[:, None]), tl.exp2(top - higher)
            top, total = higher, total * shrink + tl.sum(e, 1)
            acc *= shrink[:, None]
            p = e.to(q.dtype)
        acc = tl.dot(p, values.pop(), acc) / total[:, None]
        out.store([0, first + me * BM, 0], acc.to(out.dtype)[None])


@pytest.mark.parametrize(("block", "dim"), [(64, 64), pytest.param(176, 128, marks=pytest.mark.tma)])
def test_attention_overlaps_softmax_with_the_next_product(device, block, dim):
    q, k, v = torch.randn(3, 1, 400, dim, generator=torch.Generator().manual_seed(2)).half()
    out = torch.full_like(q, float("nan"), device=device)
    blocks = [(q, 64), (k, block), (v, block), (out, 64)]
    descriptors = [TensorDescriptor.from_tensor(tensor.to(device), [1, rows, dim]) for tensor, rows in blocks]
    compiled = attend[(4,)](*descriptors, 400, dim**-0.5 * 1.4426950408889634, 64, block, dim)
    want = torch.nn.functional.scaled_dot_product_attention(q.double(), k.double(), v.double())
    torch.testing.assert_close(out.cpu().double(), want, rtol=0, atol=2**-10)
    assert ("wgmma.wait_group.sync.aligned 1" in compiled.asm["ptx"]) == HOPPER


@wl.jit
def fan_out(x, bias, sums, peaks, total, rows, W: tl.constexpr):
    lane = tl.arange(0, W)
    shift = tl.load(bias + lane)  # Data from before the roles.
    items = wl.pipe(stages=3)
    with wl.role("gather", warps=2):
        for row in range(rows):
            items.push(row, tl.load(x + row * W + lane), row % 2 == 0)
    with wl.role("sum", warps=1, copies=2) as me:
        for row, v, even in items:
            if even == (me == 0):
                tl.store(sums + row, tl.sum(v + shift))
    with wl.role("peak", warps=3):
        best = shift
        for _ in range(rows):
            _, v, _ = items.pop()
            best = tl.maximum(best, v)
        tl.store(peaks + lane, best)
    tl.store(total, tl.sum(tl.load(peaks + lane)) + tl.sum(shift))  # After all of them.


def test_every_role_and_copy_sees_every_item(device):
    x, bias = whole_numbers(11, 256, dtype=torch.int32) * 5, whole_numbers(256, dtype=torch.int32)
    sums, peaks, total = (torch.zeros(size, dtype=torch.int32, device=device) for size in (11, 256, 1))
    fan_out[(1,)](x.to(device), bias.to(device), sums, peaks, total, 11, 256)
    best = torch.maximum(x.amax(0), bias)
    assert_equal(sums, (x + bias).sum(1))
    assert_equal(peaks, best)
    assert_equal(total, (best.sum() + bias.sum())[None])


@wl.jit
def relay(x, middle, out, tickets, ready, CHUNKS: tl.constexpr):
    if tl.atomic_add(tickets, 1) == 0:
        first = wl.pipe(stages=2)
        with wl.role("read", warps=1):
            for chunk in range(CHUNKS):
                first.push(x.load([chunk * 16, 0]).T)
        with wl.role("send", warps=2):
            for chunk in range(CHUNKS):
                middle.store([chunk * 16, 0], first.pop())
                wl.signal(ready)
    else:
        second = wl.pipe(stages=2)
        with wl.role("watch", warps=1):
            for chunk in range(CHUNKS):
                wl.wait(ready, chunk + 1)
                second.push(middle.load([chunk * 16, 0]))
        with wl.role("add", warps=4):
            for tile in second:
                out.atomic_add([0, 0], tile)


def test_blocks_take_roles_and_signal_each_other(device):
    x = whole_numbers(80, 16, dtype=torch.float32)
    middle, out = torch.zeros(80, 16, device=device), torch.zeros(16, 16, device=device)
    tickets, ready = torch.zeros(2, 1, dtype=torch.int32, device=device)
    descriptors = [TensorDescriptor.from_tensor(tensor.to(device), [16, 16]) for tensor in (x, middle, out)]
    relay[(3,)](*descriptors, tickets, ready, 5)
    assert_equal(out, 2 * x.view(5, 16, 16).sum(0).T)


@wl.jit
def across_blocks(x, out, C: tl.constexpr, W: tl.constexpr):
    block, lane = tl.program_id(0), tl.arange(0, W)
    own = tl.load(x + block * W + lane)
    for _ in range(2):
        rows, peaks = wl.all_gather(own, tl.max(own))
        own += tl.sum(rows * (tl.arange(0, C)[:, None] + 1), 0) - tl.min(peaks)
    tl.store(out + block * W + lane, own)


@pytest.mark.tma
@pytest.mark.parametrize(("cluster", "width"), [(1, 8), (2, 1024), (3, 2), (8, 64), (16, 1)])
def test_all_gather_orders_values_by_rank(device, cluster, width):
    x = whole_numbers(2, cluster, width, dtype=torch.int32)
    out = torch.zeros_like(x, device=device)
    across_blocks[(2 * cluster,)](x.to(device), out, cluster, width, cluster=cluster)
    for _ in range(2):
        x = x + (x * torch.arange(1, cluster + 1)[:, None]).sum(1, True) - x.amax(2, True).amin(1, True)
    assert_equal(out, x)


@wl.jit
def passed_around(x, out, trips, W: tl.constexpr):
    with wl.role("gather", warps=2, copies=2) as me:
        places = (tl.program_id(0) * 2 + me) * W + tl.arange(0, W)
        own = tl.load(x + places)
        for _ in range(trips):
            before = tl.arange(0, 4)[:, None] == (tl.program_id(0) + 3) % 4
            own = tl.max(tl.where(before, wl.all_gather(own).to(tl.float64), 0.0), 0).to(own.dtype)
        tl.store(out + places, own)


@pytest.mark.tma
@pytest.mark.parametrize(
    ("dtype", "width"), [(torch.bool, 4), (torch.uint8, 1), (torch.bfloat16, 256), (torch.int64, 2)], ids=str
)
def test_all_gather_in_a_role_pairs_its_copies(device, dtype, width):
    x = whole_numbers(4, 2, width, dtype=torch.int32).abs().to(dtype)
    out = torch.zeros_like(x, device=device)
    # More than twice around the longest ring of buffers.
    passed_around[(4,)](x.to(device), out, 67, width, cluster=4)
    assert torch.equal(out.cpu(), x.roll(67, 0))


@wl.jit
def keeps_the_first(x, out, STAGES: tl.constexpr, FORM: tl.constexpr):
    tiles = wl.pipe(stages=STAGES)
    with wl.role("load", warps=1):
        for i in range(7):
            tiles.push(x.load([i * 64, 0]))
    with wl.role("math", warps=4):
        first, acc = tiles.pop().T, tl.zeros((64, 64), tl.float32)
        if FORM == "skipping":
            for _ in range(2):
                tile = tiles.pop()
                acc = tl.dot(tile, tile.T, acc)
                tiles.pop()
                tiles.pop()
        else:
            for _ in tl.static_range(6) if FORM == "unrolled" else range(6):
                acc = tl.dot(tiles.pop(), first, acc)
        out.store([0, 0], acc)


@pytest.mark.parametrize("stages", [1, 2, 3])
@pytest.mark.parametrize("form", ["loop", "unrolled", "skipping"])
def test_a_slot_is_free_before_the_ring_comes_round(device, form, stages):
    x, out = whole_numbers(7, 64, 64), torch.zeros(64, 64, device=device)
    descriptors = [TensorDescriptor.from_tensor(t, [64, 64]) for t in (x.view(-1, 64).to(device), out)]
    keeps_the_first[(1,)](*descriptors, stages, form)
    x = x.float()
    assert_equal(out, (x[1::3] @ x[1::3].mT if form == "skipping" else x[1:] @ x[0].T).sum(0))


@wl.jit
def two_full_pipes(out):
    a, b = wl.pipe(stages=2), wl.pipe(stages=2)
    with wl.role("fill", warps=1):
        for i in range(2):
            a.push(i + 1)
            b.push(i + 3)
    with wl.role("drain", warps=1):
        digits = 0
        for i in b:
            digits = digits * 10 + i
        for i in a:
            digits = digits * 10 + i
        for i in a:
            digits = -1
        tl.store(out, digits)


def test_ending_a_full_pipe_does_not_block(device):
    out = torch.zeros(1, dtype=torch.int32, device=device)
    two_full_pipes[(1,)](out)
    assert out.item() == 3412


@wl.jit
def misuse(x, MISTAKE: tl.constexpr):
    tiles = wl.pipe(stages=64 if MISTAKE == "memory" else 1)
    with wl.role("load", warps=40 if MISTAKE == "warps" else 1, copies=2 if MISTAKE == "copies" else 1):
        for i in range(2):
            tiles.push(x.load([0, 0]))
        if MISTAKE == "loop":
            tiles.pop()
    with wl.role("math", warps=4):
        if MISTAKE == "pushers":
            tiles.push(x.load([0, 0]))
        elif MISTAKE != "unread":
            a = tiles.pop()
            b = tiles.pop()
            x.store([0, 0], tl.dot(a, b))


@pytest.mark.parametrize(
    ("mistake", "message", "line"),
    [
        ("pushers", "two roles push to pipe `tiles`", "tiles.push("),
        ("copies", 'the 2 copies of role "load" all push', "tiles.push("),
        ("loop", 'role "load" both pushes to and pops from', "tiles.pop()"),
        ("unread", "no role pops it", "wl.pipe("),
        ("warps", "out of warps", 'wl.role("load"'),
        ("memory", "out of shared memory", "wl.pipe("),
    ],
)
def test_a_mistake_shows_its_line_and_advice(device, mistake, message, line):
    x = TensorDescriptor.from_tensor(torch.zeros(64, 64, dtype=torch.float16, device=device), [64, 64])
    with pytest.raises(wl.OutOfResources if "out of" in message else wl.CompilationError) as caught:
        misuse[(1,)](x, mistake)
    text = str(caught.value)
    assert message in text and line in text and "^" in text and "help:" in text
