"""Tensor descriptors mean the same whether the launch encodes them for TMA or the kernel falls back to pointers."""

import pytest
import torch

import warploom as wl
import warploom.language as tl
from toolkit import TMA
from warploom.tools.tensor_descriptor import TensorDescriptor


@wl.jit
def shifted_copy(source, target, rows, columns, pitch, PER_PROGRAM: tl.constexpr, PADDING: tl.constexpr):
    # A base that depends on the program is one that no launch can compute.
    start = tl.program_id(1) * pitch if PER_PROGRAM else 0
    x = tl.make_tensor_descriptor(source + start, [rows, columns - 3], [pitch, 1], [8, 32], padding_option=PADDING)
    y = tl.make_tensor_descriptor(target + start, [rows + 1, columns], [pitch, 1], [8, 32])
    y.store([tl.program_id(0) * 8, 0], x.load([tl.program_id(0) * 8 - 2, 0]) + 1)


@pytest.mark.parametrize("padding", ["zero", "nan"])
@pytest.mark.parametrize("per_program", [False, True])
@pytest.mark.parametrize("rows", [0, 18])
def test_edges_are_padded_on_loads_and_clipped_on_stores(device, per_program, padding, rows):
    source, target = torch.arange(24.0 * 32).view(24, 32), torch.full((24, 32), -1.0, device=device)
    compiled = shifted_copy[(3,)](source.to(device), target, rows, 24, 32, per_program, padding)
    assert ("cp.async.bulk.tensor" in compiled.asm["ptx"]) == (TMA and not per_program)
    padded = torch.full((24, 32), 0.0 if padding == "zero" else float("nan"))
    padded[2 : rows + 2, :21] = source[:rows, :21]
    want = torch.full((24, 32), -1.0)
    want[: rows + 1, :24] = padded[: rows + 1, :24] + 1
    torch.testing.assert_close(target.cpu(), want, rtol=0, atol=0, equal_nan=True)


@wl.jit
def double(x, y, RANK: tl.constexpr):
    corner = (0,) * RANK
    tile = x.load(corner)
    y.store(corner, tile + tile)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float16, torch.int32, torch.float64], ids=str)
@pytest.mark.parametrize(
    "block", [(16,), (1024,), (1, 16), (4, 512), (512, 16), (24, 48), (2, 8, 64), (2, 3, 2, 2, 16)], ids=str
)
def test_blocks_of_every_rank_and_width(device, block, dtype):
    x = torch.randint(0, 100, block, generator=torch.Generator().manual_seed(1)).to(dtype)
    y = torch.zeros_like(x, device=device)
    double[(1,)](*(TensorDescriptor.from_tensor(t, list(block)) for t in (x.to(device), y)), len(block))
    assert torch.equal(y.cpu(), x + x)


def test_a_program_reads_back_its_own_stores(device):
    @wl.jit
    def transpose_again_and_again(desc, ptr, times):
        where = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
        other = tl.make_tensor_descriptor(ptr, [32, 32], [32, 1], [32, 32])
        for _ in range(times):
            desc.store([0, 0], desc.load([0, 0]).T + 1)
            other.store([0, 0], tl.load(ptr + where.T) + 1)
            tl.store(ptr + where.T, other.load([0, 0]) * 2)

    x = torch.arange(1024.0).view(32, 32)
    first, second = x.to(device, copy=True), x.to(device, copy=True)
    transpose_again_and_again[(1,)](TensorDescriptor.from_tensor(first, [32, 32]), second, 3)
    assert torch.equal(first.cpu(), x.T + 3)
    assert torch.equal(second.cpu(), 8 * x + 14)


@pytest.mark.parametrize("unrolled", [False, True])
def test_the_last_store_to_a_place_wins(device, unrolled):
    @wl.jit
    def overwrite(desc, UNROLLED: tl.constexpr):
        for i in tl.static_range(3) if UNROLLED else range(3):
            desc.store([tl.program_id(0) * 8, 0], tl.full((8, 32), i, tl.int32))

    x = torch.full((16, 32), -1, dtype=torch.int32, device=device)
    overwrite[(2,)](TensorDescriptor.from_tensor(x, [8, 32]), unrolled)
    assert torch.equal(x.cpu(), torch.full((16, 32), 2, dtype=torch.int32))


@pytest.mark.parametrize("on_host", [False, True])
@pytest.mark.parametrize("columns", [6, 8, 29])
def test_a_store_ends_where_its_rows_do(device, columns, on_host):
    @wl.jit
    def fill(target, columns, ON_HOST: tl.constexpr):
        desc = target if ON_HOST else tl.make_tensor_descriptor(target, [8, columns], [32, 1], [8, 32])
        desc.store([0, 0], desc.load([0, 0]) + 1)

    x = torch.full((8, 32), 5.0, device=device)
    fill[(1,)](TensorDescriptor.from_tensor(x[:, :columns], [8, 32]) if on_host else x, columns, on_host)
    assert torch.equal(x.cpu(), (5.0 + (torch.arange(32) < columns)).expand(8, 32))
