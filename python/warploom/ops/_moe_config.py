"""Chooses tiles and a schedule from the shapes alone, since the host never learns how the tokens were routed."""

from __future__ import annotations

import functools
import math
from statistics import NormalDist
from typing import NamedTuple

from warploom._host import cdiv
from warploom.ops._matmul_config import Card
from warploom.ops._matmul_kernels import SCALE_BLOCK
from warploom.ops._moe_kernel import MOST_LAG


class Tiles(NamedTuple):
    """The `grouped` kernel's parameters of the same names."""

    bt: int
    bn: int
    bk: int
    stages: int
    warps: int
    swap: bool
    piece: int


class Crew(NamedTuple):
    """How many blocks of the overlapped kernel take each role, and its parameters of the other two names."""

    senders: int
    workers: int
    combiners: int
    leavers: int
    lag: int


# Beside its rows, a job costs as much as this many more, for its matrix and its store. Fitted on an H200.
FIXED_ROWS = 40
# Shared memory that the pipe leaves to barriers.
CONTROL_BYTES = 2048


@functools.lru_cache(maxsize=4096)
def choose_tiles(rows: int, groups: int, scaled: bool, card: Card, overlapped: bool = False) -> Tiles:
    """The tiles that are fastest if every row draws its group at random."""
    heights = [16, 32, 64, 96, 128, 144]
    if not (card.hopper or card.blackwell):
        heights = [16, 32, 64]
    elif scaled and card.blackwell:
        # A thread reads whole rows of tensor memory, and with SWAP holds the scales of all their columns.
        heights = [16, 32, 128]
    elif scaled or (overlapped and card.blackwell):
        heights = [16, 32, 64, 128]
    mean = max(rows, 1) / max(groups, 1)
    bt = min(heights, key=lambda bt: _expected_tiles(mean, bt) * (bt + FIXED_ROWS))
    # Few rows are bound by reading the matrices, which smaller jobs spread over more multiprocessors.
    bn, warps = (128, 8) if card.blackwell or (card.hopper and bt > 32) else (64, 4)
    bk, piece = SCALE_BLOCK if scaled or (card.hopper and bt <= 32) else 64, bt // 3 if bt % 3 == 0 else bt
    # The overlapped kernel's results pass through a pipe, and the others' are staged in whatever is left.
    results = 2 * min(bt, 2 * piece) * bn if overlapped else min(2 * bt * bn, 16384)
    step = (bt + 2 * bn) * bk + 4 * (bt + 32) if scaled else (bt + 2 * bn) * bk * 2
    return Tiles(bt, bn, bk, min(12, (card.shared_bytes - CONTROL_BYTES - results) // step), warps, bt != 128, piece)


def _expected_tiles(mean: float, height: int) -> float:
    """A group's count of rows is near to normal, and its variance is its mean."""
    counts = NormalDist(mean, math.sqrt(mean))
    certain = max(1, int(mean - 4 * counts.stdev) // height)
    limits = range(certain * height, int(mean + 4 * counts.stdev) + 1, height)
    return certain + sum(1 - counts.cdf(limit + 0.5) for limit in limits)


def choose_crew(rows: int, experts: int, inner: int, tiles: Tiles, card: Card) -> Crew:
    jobs = max(1, cdiv(rows, experts * tiles.bt)) * cdiv(inner, tiles.bn)
    blocks = card.multiprocessors
    return Crew(max(1, blocks // 3), blocks, blocks, blocks // 6, min(experts, MOST_LAG, cdiv(2 * blocks, jobs)))


def overlap_pays(rows: int, experts: int, inner: int, card: Card) -> bool:
    """Packing costs a trip through memory, which only many long jobs repay. Measured on an H100."""
    return card.hopper and inner >= 4096 and rows >= 512 * experts
