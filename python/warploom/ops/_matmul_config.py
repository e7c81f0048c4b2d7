"""The GEMM's configuration. Rust chooses it, in `crates/warploom/src/ops/tiling`, where these records are explained."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import NamedTuple

import torch

from warploom import _native


class Card(NamedTuple):
    hopper: bool
    multiprocessors: int
    shared_bytes: int
    blackwell: bool = False


class Problem(NamedTuple):
    batches: int
    m: int
    n: int
    k: int
    operand_bytes: int
    result_bytes: int
    a_transposed: bool
    b_transposed: bool
    two_accumulators: bool
    block_scales: bool
    heavy_finish: bool
    fetched_bytes: int = 0


class Config(NamedTuple):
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
    return Card(**_native.card(device.index if device.type == "cuda" else None))


@functools.lru_cache(maxsize=4096)
def choose(problem: Problem, card: Card) -> Config:
    return Config(**_native.choose_gemm(problem, card))


def candidates(problem: Problem, card: Card) -> Iterator[Config]:
    return (Config(**fields) for fields in _native.gemm_candidates(problem, card))


def microseconds(c: Config, p: Problem, card: Card) -> float:
    return _native.gemm_microseconds(c, p, card)
