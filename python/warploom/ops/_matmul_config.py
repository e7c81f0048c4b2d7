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


@functools.cache
def card_of(device: torch.device) -> Card:
    facts = _native.device_facts(device.index if device.type == "cuda" else None)
    sizes = facts["multiprocessor_count"], facts["max_shared_mem"]
    return Card(facts["capability"] == 90, *sizes, facts["target"] == "sm_100a")


@functools.lru_cache(maxsize=4096)
def choose(problem: Problem, card: Card) -> Config:
    return min(candidates(problem, card), key=lambda config: microseconds(config, problem, card))


# Rows, columns, the warps of a team, and teams. Widths that are not powers of two can fill the last wave of tiles.
SKINNY = [(16, 64, 4, 1), (16, 128, 4, 1), (32, 64, 4, 1), (32, 128, 4, 1)]
PORTABLE = [*SKINNY, (64, 64, 4, 1), (64, 128, 4, 1), (128, 64, 4, 1), (128, 128, 4, 1)]
HOPPER = [
    *SKINNY,
    *((64, columns, 4, 1) for columns in (32, 64, 96, 128, 192, 256)),
    *((128, columns, 8, 1) for columns in (64, 96, 112, 128, 144, 160, 176, 192, 208, 224, 240, 256)),
    *((192, columns, 12, 1) for columns in (128, 192)),
    *((256, columns, 8, 1) for columns in (128, 160)),
    (128, 128, 4, 2),
]
# Shared memory that the pipe leaves to barriers, and to each team for staging its result.
CONTROL_BYTES, STAGING_BYTES = 2048, 16384
# The height of the patch of C that is computed at one time.
PATCH_ROWS = 2048


def candidates(p: Problem, card: Card) -> Iterator[Config]:
    for bm, bn, warps, teams in HOPPER if card.hopper else PORTABLE:
        registers = bm * bn // (32 * warps) * (2 if p.two_accumulators else 1)
        if registers > (192 if warps * teams <= 8 else 128) or (bm < 64 and p.m > 32):
            continue
        # A tile has one scale of B, and a contiguous axis is loaded in whole lines.
        if (p.block_scales and SCALE_BLOCK % bn) or (bn % 64 and not p.b_transposed):
            continue
        if p.two_accumulators and bn > 128 and bn % 64:
            continue
        # Without `wgmma` a step's operands pass through registers too, so it must be short or the tile small.
        if not card.hopper and p.operand_bytes == 1 and bm * bn > 64 * 64:
            continue
        step_bytes = 256 if bm < 64 else 128 if card.hopper else 64
        bk = SCALE_BLOCK if p.block_scales else step_bytes // p.operand_bytes
        room = card.shared_bytes - CONTROL_BYTES - teams * STAGING_BYTES - bm * bn * p.fetched_bytes
        stages = min(8, room // ((bm + bn) * bk * p.operand_bytes))
        down, across = cdiv(p.m, bm), cdiv(p.n, bn)
        tiles, most = p.batches * down * across, min(cdiv(p.k, bk) // 2, 32)
        # Measured, clusters gained nothing for fp8, nor for teams that have much to finish.
        clustered = card.hopper and bm >= 64 and p.operand_bytes > 1 and not (teams > 1 and p.heavy_finish)
        for cm, cn in [(1, 1), (2, 1), (1, 2)] if clustered else [(1, 1)]:
            # Other widths are multicast in so many pieces that the loader spills.
            if stages < 2 or cm > down or cn > across or (cm > 1 and bn % 64):
                continue
            for splits in sorted({1, *(max(1, min(most, waves * card.multiprocessors // tiles)) for waves in (1, 2))}):
                # With a short pipe, several blocks of a skinny product share a multiprocessor.
                depth = min(stages, 3) if bm == 16 and splits > 1 else stages
                yield Config(bm, bn, bk, depth, warps, teams, cm, cn, PATCH_ROWS // (cm * bm), splits)


def microseconds(c: Config, p: Problem, card: Card) -> float:
    """The constants are fitted to timings of bf16 products on an H200. Only the order of the estimates matters."""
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
    store = c.bm * c.bn * result_bytes / 2.58e4 * (1 if c.bn % 64 else 1)
    finish = store * (waves if c.teams == 1 else 1 + 0.215 * (waves - 1))
    if p.heavy_finish and c.splits == 1:
        finish += c.bm * c.bn / 2e4 * (waves if c.teams == 1 else 1)

    combine = (0.984 if shares else 1.13) + c.splits * p.batches * p.m * p.n * 4 / 2.75e6 if c.splits > 1 else 0
    return loops + finish + combine + (1.16 if c.cm * c.cn > 1 else 0)


def _slowest(*times: float) -> float:
    """A soft maximum, since work that runs side by side never overlaps perfectly."""
    return math.sqrt(math.hypot(*(time * time for time in times)))
