"""Chooses tiles and a schedule from the shapes alone, since the host never learns how the tokens were routed."""

from __future__ import annotations

import math
from typing import NamedTuple

from warploom._host import cdiv
from warploom.ops._matmul_config import Card
from warploom.ops._matmul_kernels import SCALE_BLOCK


class Tiles(NamedTuple):
    """The `grouped` kernel's parameters of the same names."""

    bt: int
    bn: int
    bk: int
    stages: int
    warps: int
    swap: bool


class Crew(NamedTuple):
    """How many blocks of the overlapped kernel take each role, and its `lag`."""

    senders: int
    workers: int
    combiners: int
    lag: int


def choose_tiles(rows: int, groups: int, scaled: bool, card: Card) -> Tiles:
    mean = rows / max(groups, 1)
    bt = next((bt for bt in (16, 32, 64) if mean + 2 * math.sqrt(mean) <= bt), 128)
    if not card.hopper:
        bt, bn, warps = min(bt, 64), 64, 4
    elif scaled:
        bn, warps = 64, 8 if bt == 128 else 4
    else:
        bn, warps = 128, 8
    bk = SCALE_BLOCK if scaled else 64
    stages = min(8, (card.shared_bytes - 2048 - 2 * bt * bn) // ((bt + 2 * bn) * 128))
    return Tiles(bt, bn, bk, stages, warps, bt < 128)


def choose_crew(rows: int, experts: int, inner: int, tiles: Tiles, card: Card) -> Crew:
    jobs = max(1, cdiv(rows, experts * tiles.bt)) * cdiv(inner, tiles.bn)
    blocks = card.multiprocessors
    return Crew(max(1, blocks // 2), blocks, blocks, min(experts, cdiv(2 * blocks, jobs)))


def overlap_pays(rows: int, experts: int, hidden: int, inner: int, card: Card) -> bool:
    return False
