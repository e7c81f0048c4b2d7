"""Chooses the GEMM's configuration from an estimate of each candidate's time, so that no launch is spent on tuning."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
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


@functools.cache
def card_of(device: torch.device) -> Card:
    facts = _native.device_facts(device.index if device.type == "cuda" else None)
    sizes = facts["multiprocessor_count"], facts["max_shared_mem"]
    return Card(facts["target"] == "sm_90a", *sizes, facts["target"] == "sm_100a")


@functools.lru_cache(maxsize=4096)
def choose(problem: Problem, card: Card) -> Config:
    return min(candidates(problem, card), key=lambda config: microseconds(config, problem, card))


# Rows, columns, the warps of a team, and teams. Widths that are not powers of two can fill the last wave of tiles.
FEW_ROWS = [(rows, columns, 4, 1) for rows in (16, 32) for columns in (64, 128)]
PORTABLE = [*FEW_ROWS, (64, 64, 4, 1), (64, 128, 4, 1), (128, 64, 4, 1), (128, 128, 4, 1)]
HOPPER = [
    *FEW_ROWS,
    *((64, columns, 4, 1) for columns in (32, 64, 96, 112, 128, 160, 192, 224, 256)),
    *((128, columns, 8, 1) for columns in (64, 80, *range(96, 257, 8))),
    *((192, columns, 12, 1) for columns in range(96, 193, 16)),
    *((256, columns, 8, 1) for columns in range(96, 193, 16)),
    *(
        (rows, columns, 4, 2)
        for rows, columns in ((64, 128), (64, 256), (128, 128), (128, 160), (128, 192), (192, 128))
    ),
]
# Shared memory that the pipe leaves to barriers, and at least to each team for staging its result.
CONTROL_BYTES, STAGING_BYTES = 2560, 16384
# The height of the patch of C that is computed at one time.
PATCH_ROWS = 2048
# The most rows that the `skinny` kernel takes.
SKINNY_ROWS = 192


def candidates(p: Problem, card: Card) -> Iterator[Config]:
    if card.hopper and p.m <= SKINNY_ROWS and not p.a_transposed and not p.block_scales:
        yield from _skinny(p, card)
    for bm, bn, warps, teams in HOPPER if card.hopper else PORTABLE:
        sums = bm * bn // (32 * warps)
        products = bm * min(bn, SCALE_BLOCK) // (32 * warps) if p.two_accumulators else 0
        spare = (208 if warps * teams <= 8 else 136) - sums - products
        if spare < 0 or (bm < 64 and p.m > 32):
            continue
        # A block of columns has one scale, and a contiguous axis is loaded in whole lines.
        if (p.two_accumulators and bn % SCALE_BLOCK and SCALE_BLOCK % bn) or (bn % 64 and not p.b_transposed):
            continue
        # Without `wgmma` a step's operands pass through registers too, so it must be short or the tile small.
        if not card.hopper and p.operand_bytes == 1 and bm * bn > 64 * 64:
            continue
        step_bytes = 256 if bm < 64 else 128 if card.hopper else 64
        bk = SCALE_BLOCK if p.block_scales else step_bytes // p.operand_bytes
        down, across = cdiv(p.m, bm), cdiv(p.n, bn)
        tiles, most = p.batches * down * across, min(cdiv(p.k, bk) // 2, 32)
        for splits in sorted({1, *(max(1, min(most, waves * card.multiprocessors // tiles)) for waves in (1, 2))}):
            tile = Config(bm, bn, bk, 0, warps, teams, 1, 1, PATCH_ROWS // bm, splits)
            for c in _ways_to_store(
                tile, spare if tiles * splits > card.multiprocessors and spare > 16 else 0, p, card
            ):
                yield c
                if card.hopper and bm >= 64:
                    yield from [c._replace(cm=2, group=c.group // 2)] * (down > 1) + [c._replace(cn=2)] * (across > 1)


def _ways_to_store(c: Config, spare_registers: int, p: Problem, card: Card) -> Iterator[Config]:
    """A tile is staged whole, at the cost of stages, or in strips, which spare registers can hold for later."""
    result_bytes = 4 if c.splits > 1 else p.result_bytes
    room = card.shared_bytes - CONTROL_BYTES - c.bm * c.bn * p.fetched_bytes
    step = (c.bm + c.bn) * c.bk * p.operand_bytes + (4 * c.bm + 16 if p.block_scales else 0)
    # With a short pipe, several blocks with few rows share a multiprocessor.
    deepest = 3 if c.bm == 16 and c.splits > 1 else 8
    whole, tight = ((room - c.teams * staged) // step for staged in (c.bm * c.bn * result_bytes, STAGING_BYTES))
    whole, tight = min(whole, deepest), min(tight, deepest)
    # Strips are cut along the largest prime factors of the width.
    strips, blocks = 1, cdiv(c.bn, SCALE_BLOCK) if p.two_accumulators else 1
    for prime in (7, 5, 5, 3, 3, 3, 2, 2, 2):
        if c.bn // strips % prime == 0 and c.bm * c.bn // strips * min(result_bytes, 2) > STAGING_BYTES:
            strips *= prime
    smooth = all(c.bn % prime for prime in (11, 13, 17, 19, 23, 29, 31))
    in_strips = smooth and c.bn // strips % 8 == 0 and c.bn // strips >= 24
    if whole >= 3 or (whole >= 2 and not in_strips):
        yield c._replace(stages=whole, strips=strips if in_strips and p.heavy_finish else blocks)
    if in_strips and tight >= 2 and (tight > whole or whole < 3):
        each = c.bm * c.bn // strips * result_bytes // (128 * c.warps)
        late = min(strips, 5, spare_registers // each) if c.teams == 1 and card.hopper and not p.fetched_bytes else 0
        yield c._replace(stages=tight, strips=max(strips, blocks), late=late)


def _skinny(p: Problem, card: Card) -> Iterator[Config]:
    bm = cdiv(p.m, 8) * 8 if p.m > 64 else max(8, 1 << (p.m - 1).bit_length())
    for bn, step_bytes in (64, 256), (64, 512), (128, 128), (128, 256):
        bk = step_bytes // p.operand_bytes
        for splits in 1, 2, 3, 4:
            gathered = splits * bm * bn * 4 if splits > 1 else bm * bn * p.result_bytes
            for share in 1, 2, 3:
                stages = min(8, (card.shared_bytes // share - CONTROL_BYTES - gathered) // ((bm + bn) * step_bytes))
                if stages >= 3 and splits <= cdiv(p.k, bk):
                    yield Config(bm, bn, bk, stages, bn // 16, 1, 1, 1, 8, splits, skinny=True)


def microseconds(c: Config, p: Problem, card: Card) -> float:
    """The constants are fitted to timings of bf16 products on an H200. Only the order of the estimates matters."""
    if c.skinny:
        return _skinny_microseconds(c, p, card)
    down, across = cdiv(p.m, c.cm * c.bm) * c.cm, cdiv(p.n, c.cn * c.bn) * c.cn
    tiles = p.batches * down * across * c.splits
    waves, steps, depth = cdiv(tiles, card.multiprocessors), cdiv(cdiv(p.k, c.bk), c.splits), c.bk * p.operand_bytes
    busy = tiles / waves / card.multiprocessors
    shares = c.stages * (c.bm + c.bn) * depth < 100_000
    together = min(2, waves) if shares else 1

    # One step along K. A busier card runs at a lower clock, and skinny tiles use the older tensor core instructions.
    products = c.bm * c.bn * depth / 7.8e6 * (1 + 0.0878 * busy) * (7.17 if c.bm < 64 else 1) / together
    missing_rows = min(down * c.bm - p.m, c.bm) if p.a_transposed or p.m < c.bm else 0
    missing_columns = min(across * c.bn - p.n, c.bn)
    filled = 1.7 * missing_rows / min(waves, down) + 0.224 * missing_columns / min(waves, across)
    copies = (c.bm + c.bn + filled) * depth / 1.27e5
    cache = busy * (c.bm / c.cn + c.bn / c.cm) * depth / 1.06e5
    step = _slowest(products, copies, cache, 0.686 / c.stages / together)
    loops = _slowest(waves * steps * step, p.batches * (p.m + p.n) * p.k * p.operand_bytes / 5.37e6)

    # Finishing a tile, which a second team partly hides.
    result_bytes = 4 if c.splits > 1 else p.result_bytes
    store = c.bm * c.bn * result_bytes / 2.58e4
    finish = store * (1 + (waves - 1) * (0.215 if c.teams > 1 else 1 - 0.5 * c.late / c.strips))
    if p.heavy_finish and c.splits == 1:
        finish += c.bm * c.bn / 2e4 * (waves if c.teams == 1 else 1)

    combine = (0.984 if shares else 1.13) + c.splits * p.batches * p.m * p.n * 4 / 2.75e6 if c.splits > 1 else 0
    return loops + finish + combine + (1.16 if c.cm * c.cn > 1 else 0)


def _skinny_microseconds(c: Config, p: Problem, card: Card) -> float:
    blocks = p.batches * cdiv(p.n, c.bn) * c.splits
    rounds, steps = cdiv(blocks, card.multiprocessors), cdiv(cdiv(p.k, c.bk), c.splits)
    copies = rounds * steps * (c.bm + c.bn) * c.bk * p.operand_bytes / 1e5
    return _slowest(copies, p.batches * p.n * p.k * p.operand_bytes / 5.37e6) + 0.3 * c.splits + 0.1 * rounds


def _slowest(*times: float) -> float:
    """A soft maximum, since work that runs side by side never overlaps perfectly."""
    return math.sqrt(math.hypot(*(time * time for time in times)))
