"""Chooses the GEMM's configuration from an estimate of each candidate's time, so that no launch is spent on tuning."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch

from warploom import _native
from warploom._host import cdiv
from warploom.ops._matmul_kernels import SCALE_BLOCK


class Card(NamedTuple):
    hopper: bool
    multiprocessors: int
    shared_bytes: int
    blackwell: bool = False  # Whether the target is sm_100a, which a card does not get by default.


class Problem(NamedTuple):
    batches: int
    m: int
    n: int
    k: int
    operand_bytes: int
    result_bytes: int
    a_transposed: bool  # Its contiguous axis is M.
    b_transposed: bool  # Its contiguous axis is K.
    two_accumulators: bool
    block_scales: bool
    heavy_finish: bool
    fetched_bytes: int = 0  # For each element of the result, of the epilogue's arguments that load ahead.


class Config(NamedTuple):
    """The `gemm` kernel's parameters of the same names."""

    bm: int
    bn: int
    bk: int
    stages: int
    warps: int
    teams: int
    cm: int
    cn: int
    group: int
    splits: int
    strips: int = 1
    late: int = 0
    skinny: bool = False
    swap: bool = False


@functools.cache
def card_of(device: torch.device) -> Card:
    facts = _native.device_facts(device.index if device.type == "cuda" else None)
    sizes = facts["multiprocessor_count"], facts["max_shared_mem"]
    return Card(facts["target"] == "sm_90a", *sizes, facts["target"] == "sm_100a")


@functools.lru_cache(maxsize=4096)
def choose(problem: Problem, card: Card) -> Config:
    return min(candidates(problem, card), key=lambda config: microseconds(config, problem, card))


# Rows, columns, the warps of a team, teams, and the strips in which a tile is finished. Widths that are not powers of
# two can fill the last wave of tiles.
PORTABLE = [
    *((rows, columns, 4, 1, 1) for rows in (16, 32, 64) for columns in (64, 128)),
    *((128, 64, 4, 1, 1), (128, 128, 4, 1, 2)),
]
HOPPER = [
    *((64, columns, 4, 1, 1) for columns in (32, 64, 96, 128)),
    *((64, 192, 4, 1, 3), (64, 256, 4, 1, 2)),
    *((128, 64, 8, 1, 1), (128, 80, 8, 1, 1), (128, 96, 8, 1, 3), (128, 112, 8, 1, 1), (128, 128, 8, 1, 2)),
    *((128, 144, 8, 1, 3), (128, 160, 8, 1, 5), (128, 192, 8, 1, 3), (128, 200, 8, 1, 5), (128, 224, 8, 1, 7)),
    *((128, 240, 8, 1, 5), (128, 256, 8, 1, 4), (256, 160, 8, 1, 5)),
    *((128, 128, 4, 2, 2), (128, 160, 4, 2, 5), (128, 192, 4, 2, 3)),
]
# The same, for tiles that are computed as their transposes.
SWAPPED = [
    *((rows, 64, 4, 1, 1) for rows in range(80, 209, 16)),
    *((rows, 128, 8, 1, 1) for rows in range(80, 241, 16) if rows != 128),
    *((rows, 256, 8, 1, 1) for rows in range(80, 177, 16) if rows != 128),
]
# Shared memory that the pipe leaves to barriers, and the most stages that it has.
CONTROL_BYTES, DEEPEST = 2560, 8
# What it leaves for staging a transposed tile in pieces, if the whole would cost too many stages.
PIECE_BYTES = 16384
# The registers that a thread has for tiles, and the most strips that wait in them.
TILE_REGISTERS, MOST_LATE = 208, 5
# The height of the patch of C that is computed at one time.
PATCH_ROWS = 2048
# The heights of the `skinny` kernel's tiles.
SKINNY_ROWS = 8, 16, 32, 64, 96, 128


def candidates(p: Problem, card: Card) -> Iterator[Config]:
    if card.hopper and p.m <= SKINNY_ROWS[-1] and not p.a_transposed and not p.block_scales:
        yield from _skinny(p, card)
    swapped = SWAPPED if card.hopper and not p.two_accumulators else []
    for tile in [*(HOPPER if card.hopper else PORTABLE), *swapped]:
        (bm, bn, warps, teams, strips), swap = tile, tile in swapped
        sums = bm * bn // (32 * warps)
        products = sums // max(bn // SCALE_BLOCK, 1) if p.two_accumulators else 0
        if sums + products > TILE_REGISTERS or (bm < 64 and p.m > 32):
            continue
        # A block of columns has one scale, and a contiguous axis is loaded in half lines at least.
        if p.block_scales and bn % SCALE_BLOCK and SCALE_BLOCK % bn:
            continue
        if (bm % 32 and bm > 64 and p.a_transposed) or (bn % 32 and not p.b_transposed):
            continue
        # Without `wgmma` a step's operands pass through registers too, so it must be short or the tile small.
        if not card.hopper and p.operand_bytes == 1 and bm * bn > 64 * 64:
            continue
        step_bytes = 256 if bm < 64 else 128 if card.hopper else 64
        bk = SCALE_BLOCK if p.block_scales else step_bytes // p.operand_bytes
        down, across = cdiv(p.m, bm), cdiv(p.n, bn)
        tiles, most = p.batches * down * across, min(cdiv(p.k, bk) // 2, 32)
        for splits in sorted({1, *(max(1, min(most, waves * card.multiprocessors // tiles)) for waves in (1, 2))}):
            result_bytes = 4 if splits > 1 else p.result_bytes
            # The compiler stages a strip of wider elements in pieces.
            room, staged = card.shared_bytes - CONTROL_BYTES - bm * bn * p.fetched_bytes, teams * bm * bn // strips * 2
            step = (bm + bn) * bk * p.operand_bytes + (4 * bm + 16 if p.block_scales else 0)
            room -= staged if not swap or room - staged >= 5 * step else PIECE_BYTES
            # With a short pipe, several blocks with few rows share a multiprocessor.
            stages = min(room // step, 3 if bm == 16 and splits > 1 else DEEPEST)
            holds = card.hopper and teams == 1 and tiles * splits > card.multiprocessors
            holds = holds and not (p.two_accumulators or p.fetched_bytes or swap)
            late = min(strips, MOST_LATE, (TILE_REGISTERS - sums) * strips * 4 // (sums * result_bytes)) if holds else 0
            c = Config(bm, bn, bk, stages, warps, teams, 1, 1, PATCH_ROWS // bm, splits, strips, late, swap=swap)
            if stages >= 2:
                yield c
            if stages >= 2 and card.hopper:
                yield from [c._replace(cm=2, group=c.group // 2)] * (down > 1) + [c._replace(cn=2)] * (across > 1)


def _skinny(p: Problem, card: Card) -> Iterator[Config]:
    bm, bn, bk = next(rows for rows in SKINNY_ROWS if rows >= p.m), 64, 256 // p.operand_bytes
    for splits in 1, 2, 4:
        gathered = bm * bn * (4 * splits if splits > 1 else p.result_bytes)
        stages = min(DEEPEST, (card.shared_bytes - CONTROL_BYTES - gathered) // ((bm + bn) * 256))
        if stages >= 3 and splits <= cdiv(p.k, bk):
            yield Config(bm, bn, bk, stages, 4, 1, 1, 1, 8, splits, skinny=True)


def microseconds(c: Config, p: Problem, card: Card) -> float:
    """The constants are fitted to timings on an H100. Only the order of the estimates matters."""
    down, across = cdiv(p.m, c.cm * c.bm) * c.cm, cdiv(p.n, c.cn * c.bn) * c.cn
    tiles = p.batches * down * across * c.splits
    waves, steps, depth = cdiv(tiles, card.multiprocessors), cdiv(cdiv(p.k, c.bk), c.splits), c.bk * p.operand_bytes
    # Reading the operands from memory once, for a whole wave's share of the tiles.
    memory = p.batches * (p.m + p.n) * p.k * p.operand_bytes * card.multiprocessors / tiles / 2.9e6

    def loops(step: Callable[[float], float]) -> float:
        """`step` gets the share of the card that is busy."""
        whole, last = (_slowest(steps * step(x), memory * x) for x in (1, tiles / card.multiprocessors - waves + 1))
        return (waves - 1) * whole + last

    if c.skinny:
        gather = 0.454 + c.splits * c.bm * c.bn / 4050 if c.splits > 1 else 0
        step = _slowest((c.bm + c.bn) * depth / 1.02e5, 1.23 / (c.stages - 1))
        return 1.6 + loops(lambda _: step) + waves * (c.bm * c.bn / 1.07e4 + gather)

    # The tensor cores read the whole right operand from shared memory for every 64 rows of the left one.
    rows, columns = (c.bn, c.bm) if c.swap else (c.bm, c.bn)
    products = _slowest(c.bm * c.bn / 6.58e6, (rows / 64 * (64 + columns) + c.bm + c.bn) / 2.88e5) * depth
    products *= (2 if c.warps == 4 else 1.28) if p.two_accumulators else 1
    products *= 7 if c.bm < 64 else 1

    # Rows that start within a sector, or are half a line long, take more requests, and missing ones more time.
    requests = 5.23 if (p.m if p.a_transposed else p.k) * p.operand_bytes % 32 else 1
    requests *= 1.2 if (c.bm % 64 and p.a_transposed) or (c.bn % 64 and not p.b_transposed) else 1
    fetched = (c.bm / c.cn + c.bn / c.cm) * depth * requests
    missing_rows = min(down * c.bm - p.m, c.bm) if p.a_transposed or p.m < c.bm else 0
    missing_columns = 0 if p.b_transposed and p.n % 16 == 0 and p.n >= c.bn else min(across * c.bn - p.n, c.bn)
    filled = 1.47 * missing_rows / min(waves, down) + 0.61 * missing_columns / min(waves, across)
    copies = (c.bm + c.bn + filled) * depth / 1.18e5

    def step_when(busy: float) -> float:
        # A busier card runs at a lower clock.
        slowed = products * (1 + 0.129 * busy) + 4.69e-8 * fetched * busy
        return _slowest(slowed, copies, busy * fetched / 2.18e5, 0.35 / (c.stages - 1))

    # Finishing a tile, which a second team or the next tile's steps partly hide.
    store = c.bm * c.bn * (4 if c.splits > 1 else p.result_bytes) / 7.22e4 * (1.5 if c.swap else 1)
    heavy = c.bm * c.bn / 8560 if p.heavy_finish and c.splits == 1 else 0
    exposed = 0.187 * (store + heavy) if c.teams > 1 else store * (1 - 0.257 * c.late / c.strips) + heavy
    combine = 0.902 + c.splits * p.batches * p.m * p.n / 3.35e5 if c.splits > 1 else 0
    start = 2.45 + (0.796 if c.cm * c.cn > 1 else 0)
    return start + loops(step_when) + store + heavy + (waves - 1) * exposed + combine


def _slowest(*times: float) -> float:
    """A soft maximum, since work that runs side by side never overlaps perfectly."""
    return math.pow(sum(time**6 for time in times), 1 / 6)
