"""Loads, stores and atomics, through pointers, block pointers and descriptors."""

import pytest
import torch
from snippets import check, floats, integers, row

import warploom as wl
import warploom.language as tl

NAN = float("nan")


def test_masked_elements_are_zero_or_other_and_touch_no_memory(device):
    x = row(1.5, 2.5)
    load = "i = tl.arange(0, 4)\ntl.load(x_ptr + i * i * i * i * i, mask=i < 2{})"
    check(device, load.format(""), row(1.5, 2.5, 0, 0), x=x)
    check(device, load.format(", other=-i"), row(1.5, 2.5, -2, -3), x=x)
    check(device, load.format(", other=7.9"), row(1, 2, 7, 7), x=x.int())


def test_a_load_broadcasts_its_pointers_against_its_mask(device):
    code = "tl.load(x_ptr + tl.arange(0, 2), mask=tl.arange(0, 2)[:, None] == 0, other=9)"
    check(device, code, torch.tensor([[4, 5], [9, 9]]).int(), x=row(4, 5))


def test_a_store_converts_to_the_pointers_type(device):
    code = "p = y_ptr + tl.arange(0, 4)\ntl.store(p, x)\ntl.debug_barrier()\ntl.load({})"
    check(device, code.format("p"), row(1, -1, 0, 2), x=row(1.9, -1.9, 0.5, 2), y=row(0, 0, 0, 0))
    as_bytes = code.format("p.to(tl.pointer_type(tl.int8))")
    check(device, as_bytes, row(0, 2, 1, 0, dtype=torch.int8), x=row(256, 2, 1, 0), y=torch.ones(4, dtype=torch.bool))


def test_offsets_wrap_in_their_own_type_and_unsigned_ones_stay_positive(device):
    x = torch.arange(256).int()
    check(device, "tl.load(x_ptr + (i * 65536 * 65536 + 3))", row(3, 3), x=x, i=row(1, 2))
    check(device, "tl.load(x_ptr + i)", row(200, 255), x=x, i=row(200, 255, dtype=torch.uint8))
    check(device, "tl.load(x_ptr + 255 - i)", row(55, 0), x=x, i=row(200, 255, dtype=torch.uint8))


def test_pointers_pass_through_integers_and_selections(device):
    x, y = row(1, 2), row(3, 4)
    check(device, "tl.load((x_ptr.to(tl.int64) + 4).to(x_ptr.dtype))", torch.tensor(2).int(), x=x)
    check(device, "i = tl.arange(0, 2)\ntl.load(tl.where(i == 0, x_ptr, y_ptr) + i)", row(1, 4), x=x, y=y)


def test_hints_change_no_value(device):
    x = floats(256)
    code = """
        i = tl.max_contiguous(tl.multiple_of(tl.arange(0, 256), 16), 16)
        tl.assume(tl.num_programs(0) > 0)
        tl.load(x_ptr + i, cache_modifier=".cg") + tl.load(x_ptr + i, eviction_policy="evict_last", volatile=False)
    """
    check(device, code, 2 * x, x=x)


@wl.jit
def update(ATOMIC: tl.constexpr, target, values, old):
    i = tl.arange(0, 64)
    tl.store(old + i, ATOMIC(target + i, tl.load(values + i), mask=i < 60), mask=i < 60)


@pytest.mark.parametrize(
    "atomic, combine, dtypes",
    [
        (tl.atomic_add, torch.add, "int32 int64 float16 bfloat16 float32 float64"),
        (tl.atomic_max, torch.maximum, "int32 int64 float32 float64"),
        (tl.atomic_min, torch.minimum, "int32 float32"),
        (tl.atomic_and, torch.bitwise_and, "int32"),
        (tl.atomic_or, torch.bitwise_or, "int64"),
        (tl.atomic_xor, torch.bitwise_xor, "int32"),
        (tl.atomic_xchg, lambda old, new: new, "int64 float32"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_atomics_return_the_old_value(device, atomic, combine, dtypes):
    for dtype in (getattr(torch, name) for name in dtypes.split()):
        start, values = integers(-50, 50, 64, dtype=dtype), integers(-50, 50, 64, dtype=dtype, seed=1)
        target, old = start.to(device, copy=True), torch.zeros(64, dtype=dtype, device=device)
        update[(1,)](atomic, target, values.to(device), old)
        assert target.tolist() == combine(start, values)[:60].tolist() + start[60:].tolist()
        assert old[:60].tolist() == start[:60].tolist()


def test_a_scalar_atomic_happens_once_and_every_thread_sees_it(device):
    code = "old = tl.atomic_add(x_ptr, 5.9)\ntl.zeros((256,), tl.int32) + old * 100 + tl.atomic_add(x_ptr, 0)"
    check(device, code, torch.full((256,), 712).int(), x=torch.tensor(7).int())


def test_compare_and_swap(device):
    code = "p = x_ptr + tl.arange(0, 2)\nold = tl.atomic_cas(p, 1.0, 9.0)\nold * 100 + tl.atomic_add(p, 0)"
    check(device, code, row(109.0, 202.0), x=row(1.0, 2.0))


@wl.jit
def copy_by_block_pointer(source, target, rows, columns, PADDING: tl.constexpr):
    reader = tl.make_block_ptr(source, (rows, columns), (columns, 1), (-2, 0), (8, 16), (1, 0))
    writer = tl.make_block_ptr(target, (16, 15), (1, 16), (0, 0), (8, 16), (0, 1))
    for _ in range(2):
        tl.store(writer, tl.load(reader, boundary_check=(0, 1), padding_option=PADDING), boundary_check=(1,))
        reader, writer = tl.advance(reader, (8, 0)), writer.advance((8, 0))


@pytest.mark.parametrize("padding, fill", [("", 0.0), ("zero", 0.0), ("nan", NAN)])
def test_block_pointers_pad_and_clip_at_the_boundary(device, padding, fill):
    source, target = floats(11, 13), torch.full((16, 16), 7.0, device=device)
    copy_by_block_pointer[(1,)](source.to(device), target, 11, 13, padding)
    want = torch.full((16, 16), fill)
    want[2:13, :13], want[:, 15] = source, 7.0
    torch.testing.assert_close(target.cpu().T, want, rtol=0, atol=0, equal_nan=True)


@wl.jit
def accumulate_by_descriptor(source, target, rows):
    reader = tl.make_tensor_descriptor(source, [rows, 24], [24, 1], [8, 32])
    writer = tl.make_tensor_descriptor(target, [rows, 32], [32, 1], reader.block_shape)
    block = reader.load([8, 0])
    writer.store([0, 0], block.to(tl.int32))
    writer.atomic_add([8, 0], block + 1)


def test_descriptors_made_in_a_kernel_pad_clip_and_convert(device):
    source, target = integers(-9, 9, 12, 24).float(), torch.full((16, 32), 100.0, device=device)
    accumulate_by_descriptor[(1,)](source.to(device), target, 12)
    block = torch.nn.functional.pad(source[8:], (0, 8, 0, 4))
    assert torch.equal(target.cpu(), torch.cat([block, block[:4] + 101, torch.full((4, 32), 100.0)]))


def test_descriptors_gather_and_scatter_rows(device):
    x, rows = floats(8, 16), row(5, 0, 9, 2, -1, 7, 3, 1)
    head = "d = tl.make_tensor_descriptor(x_ptr, [8, 16], [16, 1], [1, 16])\n"
    inside = (rows >= 0) & (rows < 8)
    check(device, head + "d.gather(rows, 0)", torch.where(inside[:, None], x[rows.long() % 8], 0), x=x, rows=rows)
    want = x.index_put([rows[inside].long()], x[inside] + 1)
    code = "tl.debug_barrier()\nd.scatter(x + 1, rows, 0)\ntl.debug_barrier()\nd.gather(tl.arange(0, 8), 0)"
    check(device, head + code, want, x=x, rows=rows)
