"""A plain loop that loads ahead computes what it would have without."""

import pytest
import torch

import warploom as wl
import warploom.language as tl
from toolkit import BLACKWELL, TMA, assemble, sass
from warploom.tools.tensor_descriptor import TensorDescriptor


def whole_numbers(*shape, seed=0):
    return torch.randint(-2, 3, shape, generator=torch.Generator().manual_seed(seed)).half()


def loads_ahead(compiled):
    return "mbarrier.arrive.shared" in compiled.asm["ptx"]


@wl.jit
def by_pointers(a, b, c, M, N, K, a_pitch, b_k, b_n, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    m, n = tl.program_id(0) * BM + tl.arange(0, BM)[:, None], tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    k = tl.arange(0, BK)
    left, right = a + m * a_pitch + k[None, :], b + k[:, None] * b_k + n * b_n
    acc = tl.zeros((BM, BN), tl.float32)
    for done in range(0, K, BK):
        x = tl.load(left, mask=(m < M) & (k[None, :] < K - done), other=0.0)
        acc += tl.dot(x, tl.load(right, mask=(k[:, None] < K - done) & (n < N)))
        left += BK
        right += BK * b_k
    tl.store(c + m * N + n, acc, mask=(m < M) & (n < N))


@pytest.mark.parametrize("warps", [2, 4, 8])
@pytest.mark.parametrize("stages", [1, 2, 4])
@pytest.mark.parametrize("transposed", [False, True])
def test_pointer_loads_of_any_number_of_trips(device, transposed, stages, warps):
    for K in [0, 32, 88, 128, 168]:
        a, b = whole_numbers(100, 176), whole_numbers(72, 176, seed=1).T
        b = b if transposed else b.contiguous()
        c = torch.full((100, 72), float("nan"), device=device)
        arguments = (a.to(device), b.to(device), c, 100, 72, K, 176, *b.stride(), 64, 64, 32)
        compiled = by_pointers[(2, 2)](*arguments, num_stages=stages, num_warps=warps)
        assert torch.equal(c.cpu(), a[:, :K].float() @ b[:K].float())
        assert ("cp.async.cg" in compiled.asm["ptx"]) == (stages > 1)
        assert ("cp.async.bulk.tensor" in compiled.asm["ptx"]) == (stages > 1 and TMA)
        assert (compiled.metadata.num_warps > warps) == (stages > 1 and warps >= (4 if BLACKWELL else 8) and TMA)


@pytest.mark.skipif(TMA, reason="needs a portable target")
def test_a_large_tile_of_mma_sync_is_neither_spilled_nor_copied(device):
    a, b, c = whole_numbers(128, 320), whole_numbers(256, 320, seed=1).T, torch.zeros(128, 256, device=device)
    arguments = (a.to(device), b.to(device), c, 128, 256, 320, 320, 1, 320, 128, 256, 64)
    compiled = by_pointers[(1, 1)](*arguments, num_warps=8)
    assert torch.equal(c.cpu(), a.float() @ b.float())
    assert assemble(compiled).spilled_bytes == 0
    products = sass(compiled).split("HMMA", 1)[1].rsplit("HMMA", 1)[0]
    assert products.count("MOV") < products.count("HMMA") / 4


@pytest.mark.parametrize("transposed", [False, True])
def test_a_pushed_load_is_built_in_its_slot_whatever_its_shape(device, transposed):
    @wl.jit
    def relay(x, out, rows, TRANSPOSED: tl.constexpr):
        tiles = wl.pipe(stages=2)
        with wl.role("load", warps=1):
            row, column = tl.arange(0, 16)[None, :, None], tl.arange(0, 32)[None, None, :]
            for i in range(5):
                tile = tl.load(x + (i * 16 + row) * 32 + column, i * 16 + row < rows, 0.0).reshape(16, 32)
                tiles.push(tile.T if TRANSPOSED else tile)
        with wl.role("store", warps=2):
            for i in range(5):
                tl.store(out + i * 512 + tl.arange(0, 512), tiles.pop().reshape(512))

    x, out = whole_numbers(80, 32), torch.empty(5, 512, dtype=torch.half, device=device)
    ptx = relay[(1,)](x.to(device), out, 70, transposed).asm["ptx"]
    want = (x * (torch.arange(80) < 70)[:, None]).view(5, 16, 32)
    assert torch.equal(out.cpu(), (want.mT if transposed else want).flatten(1))
    assert "cp.async.cg" in ptx and "ld.global" not in ptx


def test_an_unaligned_operand_is_loaded_element_by_element(device):
    a, b, c = whole_numbers(64, 99), whole_numbers(96, 64, seed=1), torch.zeros(64, 64, device=device)
    ptx = by_pointers[(1, 1)](a.to(device), b.to(device), c, 64, 64, 96, 99, 64, 1, 64, 64, 32).asm["ptx"]
    assert torch.equal(c.cpu(), a[:, :96].float() @ b.float())
    assert "cp.async.cg" in ptx and "ld.global.b16" in ptx


def test_stages_that_do_not_fit_are_given_up(device):
    a, b, c = whole_numbers(128, 320), whole_numbers(320, 128, seed=1), torch.zeros(128, 128, device=device)
    compiled = by_pointers[(1, 1)](
        a.to(device), b.to(device), c, 128, 128, 320, 320, 128, 1, 128, 128, 64, num_stages=9
    )
    assert torch.equal(c.cpu(), a.float() @ b.float())
    assert loads_ahead(compiled) and compiled.metadata.shared < 9 * 32768


@wl.jit
def two_loops_per_tile(a, b, c, tiles, K, step):
    for tile in range(tiles):
        acc = tl.zeros((64, 64), tl.float32)
        for k in range(K - 32, -1, step):
            acc = tl.dot(a.load([tile * 64, k]), b.load([0, k]).T, acc)
        for k in range(0, K, 32):
            x = a.load([tile * 64, k])
            if k % 64 == 0:
                acc = tl.dot(x, x.T, acc)
            acc += tl.sum(x.to(tl.float32), 1)[:, None]
        c.store([tile * 64, 0], acc)


@pytest.mark.parametrize("stages", [2, 3])
def test_nested_loops_share_memory_with_their_epilogue(device, stages):
    a, b, c = whole_numbers(192, 160), whole_numbers(64, 160, seed=1), torch.zeros(192, 64, device=device)
    blocks = [(a.to(device), [64, 32]), (b.to(device), [64, 32]), (c, [64, 64])]
    descriptors = [TensorDescriptor.from_tensor(*block) for block in blocks]
    compiled = two_loops_per_tile[(1,)](*descriptors, 3, 160, -32, num_stages=stages)
    tiles = a.float().view(3, 64, 160)
    even = tiles.view(3, 64, 5, 32)[:, :, ::2].flatten(2)
    assert torch.equal(c.cpu().view(3, 64, 64), tiles @ b.float().T + even @ even.mT + tiles.sum(2, keepdim=True))
    # On Blackwell the loads have a role of their own, which keeps its slots.
    assert loads_ahead(compiled) and (BLACKWELL or compiled.metadata.shared < stages * 8192 + 16384)


@wl.jit
def square(pointer, index):
    return pointer + index * 4096 + tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]


def test_addresses_may_come_from_a_table(device):
    @wl.jit
    def paged(pages, table, out, count):
        q, acc = tl.load(square(pages, 0)), tl.zeros((64, 64), tl.float32)
        for i in range(count):
            page = tl.load(square(pages, tl.load(table + i)))
            acc = tl.dot((tl.dot(q, page.T) % 2).to(tl.float16), page, acc * 2)
        tl.store(square(out, 0), acc)

    pages, table, out = whole_numbers(6, 64, 64), [4, 1, 5, 2], torch.zeros(64, 64, device=device)
    assert loads_ahead(paged[(1,)](pages.to(device), torch.tensor(table, device=device), out, 4))
    want = torch.zeros(64, 64)
    for page in pages[table].float():
        want = 2 * want + (pages[0].float() @ page.T).fmod(2) @ page
    assert torch.equal(out.cpu(), want)


@wl.jit
def powers(source, target, trips, SAME: tl.constexpr):
    for i in range(trips):
        x = tl.load(square(source, i))
        tl.store(square(source if SAME else target, i + 1), tl.dot(x, x) % 3)


@pytest.mark.parametrize("warps", [4, 8])
@pytest.mark.parametrize("case", ["apart", "overlapping", "same"])
def test_a_loop_reads_what_it_stored(device, case, warps):
    x = whole_numbers(5, 64, 64)
    source = x.to(device, copy=True)
    target = source.clone() if case == "apart" else source
    compiled = powers[(1,)](source, target, 4, case == "same", num_warps=warps)
    want = x.clone() if case == "apart" else x
    for i in range(4):
        want[i + 1] = (x[i].float() @ x[i].float()).fmod(3)
    assert torch.equal(target.cpu(), want)
    ((_, remark),) = compiled.metadata.loops
    assert ("a store may change what a load reads" if case == "same" else "loads ahead through 3 stages") in remark


@wl.jit
def wrapping(a, b, c, first, rows, columns, K, pitch, SPECIALIZE: tl.constexpr):
    m, n = (first + tl.program_id(0) * 64 + tl.arange(0, 64)) % rows, (first + tl.arange(0, 64)) % columns
    k, acc = tl.arange(0, 32), tl.zeros((64, 64), tl.float32)
    for done in tl.range(0, K, 32, num_stages=3, warp_specialize=SPECIALIZE):
        x = tl.load(a + m[:, None] * pitch + (done + k)[None, :])
        acc = tl.dot(x, tl.load(b + (done + k)[:, None] * pitch + n[None, :]), acc)
    tl.store(square(c, tl.program_id(0)), acc)


@pytest.mark.parametrize("specialize", [False, True])
@pytest.mark.parametrize(
    ("first", "columns", "pitch"), [(0, 96, 96), (16, 48, 96), (-32, 96, 96), (0, 96, -96), (0, 96, 0)]
)
def test_tiles_that_wrap_around_or_run_backwards_are_not_boxes(device, first, columns, pitch, specialize):
    memory, c = whole_numbers(2, 1200 * 96), torch.zeros(9 * 64, 64, device=device)
    a, b = memory.to(device)

    @wl.jit
    def from_the_middle(a, b, c, first, rows, columns, K, pitch, SPECIALIZE: tl.constexpr):
        wrapping(a + 600 * 96, b + 600 * 96, c, first, rows, columns, K, pitch, SPECIALIZE)

    compiled = from_the_middle[(9,)](a, b, c, first, 500, columns, 96, pitch, specialize, num_stages=1)
    m, n, k = (first + torch.arange(9 * 64)).fmod(500), (first + torch.arange(64)).fmod(columns), torch.arange(96)
    x, y = memory[0, 600 * 96 + m[:, None] * pitch + k], memory[1, 600 * 96 + k[:, None] * pitch + n]
    assert torch.equal(c.cpu(), x.float() @ y.float())
    assert (compiled.metadata.num_warps > 4) == specialize


@pytest.mark.parametrize("overlapping", [False, True])
def test_a_load_role_never_passes_a_barrier(device, overlapping):
    @wl.jit
    def chained(source, target, trips):
        for tile in range(3):
            acc = tl.zeros((64, 64), tl.float32)
            for i in tl.range(trips, warp_specialize=True):
                acc = tl.dot(tl.load(square(source, tile + i)), tl.load(square(source, 0)), acc)
            tl.store(square(target, tile + 2), acc % 3)
            tl.debug_barrier()

    x = whole_numbers(5, 64, 64)
    source = x.to(device, copy=True)
    target = source if overlapping else source.clone()
    ((_, remark),) = chained[(1,)](source, target, 2).metadata.loops
    assert remark.endswith("without a role for its loads: an atomic or a barrier may come before a load")
    want = x if overlapping else x.clone()
    for tile in range(3):
        want[tile + 2] = ((x[tile] + x[tile + 1]).float() @ x[0].float()).fmod(3)
    assert torch.equal(target.cpu(), want)
