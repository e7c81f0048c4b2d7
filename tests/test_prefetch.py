"""The compiler asks L2 for each line that a later program or trip will load, once, and for no other."""

import re

import numpy as np
import pytest

import warploom as wl
import warploom.language as tl

pytestmark = [pytest.mark.simulator, pytest.mark.hopper, pytest.mark.unchecked]
# The elements of a line, and how many programs of 8,192 make the lead of 4.5 MB.
LINE, LEAD = 32, 137


@pytest.fixture
def prefetches(tmp_path):
    """Runs a kernel whose every prefetch counts itself in the element that it names. A stray one is a fault."""

    def run(kernel, grid, shapes, *scalars, **constants):
        compiled = kernel.warmup(*(np.zeros(1, np.int32) for _ in shapes), *scalars, grid=grid, **constants)
        counting = re.sub(r"prefetch\.global\.L2\s+(\[.*?\])", r"red.global.add.u32 \1, 1", compiled.asm["ptx"])
        (tmp_path / "kernel.ptx").write_text(counting)
        buffers = {name: {"dtype": "int32", "shape": shape} for name, shape in shapes.items()}
        launch = {"version": 1, "grid": grid, "shared": compiled.metadata.shared, "buffers": buffers}
        found = wl.run_ptx(tmp_path / "kernel.ptx", launch | {"args": [*shapes, *scalars]})
        return {name: counts.numpy() for name, counts in found.items()}

    return run


def lines(shape, wanted):
    """One at the start of each line of the rows that are `wanted`."""
    counts = np.zeros(shape, np.int32)
    counts[wanted, ::LINE] = 1
    return counts


@wl.jit
def rows(x, out, width, BLOCK: tl.constexpr):
    row, columns = tl.program_id(0), tl.arange(0, BLOCK)
    if row % 3 == 1:
        return
    tl.store(out + row, tl.sum(tl.load(x + row * width + columns, columns < width)))


def test_a_program_fetches_for_a_later_one(prefetches):
    height, width = 800, 7001
    counts = prefetches(rows, [height], {"x": [height, width], "out": [height]}, width, BLOCK=8192)["x"]
    # A program that returns early neither fetches nor is fetched for.
    row = np.arange(height)
    assert np.array_equal(counts, lines(counts.shape, (row >= LEAD) & (row % 3 != 1) & ((row - LEAD) % 3 != 1)))


def test_a_small_grid_fetches_nothing(prefetches):
    assert not prefetches(rows, [400], {"x": [400, 100], "out": [400]}, 100, BLOCK=8192)["x"].any()


def test_programs_follow_each_other_through_three_axes_and_share_their_gains(prefetches):
    @wl.jit
    def kernel(x, gain, out, BLOCK: tl.constexpr):
        part, columns = tl.program_id(0), tl.arange(0, BLOCK)
        own = part + tl.num_programs(0) * (tl.program_id(1) + tl.num_programs(1) * tl.program_id(2))
        gains = tl.load(gain + part * BLOCK + columns) + tl.load(gain + own % 7 * BLOCK + columns)
        tl.store(out + own, tl.sum(tl.load(x + own * BLOCK + columns) * gains))

    counts = prefetches(kernel, [7, 5, 23], {"x": [805, 8192], "gain": [7, 8192], "out": [805]}, BLOCK=8192)
    assert np.array_equal(counts["x"], lines((805, 8192), slice(LEAD, None)))
    assert not counts["gain"].any()


@wl.jit
def sweep(x, scales, table, out, count, BLOCK: tl.constexpr):
    first, columns = tl.program_id(0) * count, tl.arange(0, BLOCK)
    own, found, total = x + first * BLOCK + columns, 0, tl.zeros((BLOCK,), tl.int32)
    for row in range(first, first + count):
        total += tl.load(own) * tl.load(scales + row) + tl.load(table + found * BLOCK + columns)
        own, found = own + BLOCK, tl.load(table + found) & 1
    tl.store(out + tl.program_id(0), tl.sum(total))


@pytest.mark.parametrize(("programs", "ahead"), [(3, True), (1000, False)])
def test_a_trip_fetches_for_the_next_unless_the_grid_keeps_memory_busy(prefetches, programs, ahead):
    count, height = 3, 3 * programs
    shapes = {"x": [height, 2048], "scales": [height], "table": [2, 2048], "out": [programs]}
    counts, wanted = prefetches(sweep, [programs], shapes, count, BLOCK=2048), (np.arange(height) % count > 0) & ahead
    assert np.array_equal(counts["x"], lines((height, 2048), wanted))
    assert np.array_equal(counts["scales"], wanted)
    assert not counts["table"].any()


def test_nothing_is_fetched_through_or_under_what_is_loaded():
    @wl.jit
    def kernel(x, y, z, order, out, BLOCK: tl.constexpr):
        row, columns = tl.program_id(0), tl.arange(0, BLOCK)
        chosen, own = tl.load(order + row), row * BLOCK + columns
        total = tl.load(x + chosen * BLOCK + columns) + tl.load(y + own, columns < chosen)
        total += tl.load(z + own, volatile=True)
        if chosen > 0:
            total += tl.load(z + own)
        tl.store(out + row, tl.sum(total))

    assert "prefetch.global" not in kernel.warmup(*np.zeros((5, 4), np.int32), 4096, grid=(1,)).asm["ptx"]


def test_element_wise_work_fetches_nothing():
    @wl.jit
    def kernel(x, BLOCK: tl.constexpr):
        own = x + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(own, tl.load(own) + 1)

    assert "prefetch.global" not in kernel.warmup(np.zeros(4, np.int32), 4096, grid=(1,)).asm["ptx"]
