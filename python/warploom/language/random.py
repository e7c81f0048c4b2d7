"""Random numbers from the counter-based generator Philox: the same seed and offset give the same number."""

from __future__ import annotations

from warploom.language._builtin import Tile, builtin


@builtin
def rand(seed: Tile, offset: Tile, n_rounds: int = 10) -> Tile:
    """A uniform fp32 in [0, 1) for each offset."""


@builtin
def randn(seed: Tile, offset: Tile, n_rounds: int = 10) -> Tile:
    """A standard normal fp32 for each offset."""


@builtin
def randint(seed: Tile, offset: Tile, n_rounds: int = 10) -> Tile:
    """32 random bits for each offset."""


@builtin
def rand4x(seed: Tile, offsets: Tile, n_rounds: int = 10) -> Tile:
    """Four results of `rand` for the price of one."""


@builtin
def randn4x(seed: Tile, offset: Tile, n_rounds: int = 10) -> Tile:
    """Four results of `randn` for the price of one."""


@builtin
def randint4x(seed: Tile, offset: Tile, n_rounds: int = 10) -> Tile:
    """Four results of `randint` for the price of one."""


@builtin
def philox(seed: Tile, c0: Tile, c1: Tile, c2: Tile, c3: Tile, n_rounds: int = 10) -> Tile:
    """The generator's four words, for a seed and four counters."""


@builtin
def philox_impl(c0: Tile, c1: Tile, c2: Tile, c3: Tile, k0: Tile, k1: Tile, n_rounds: int = 10) -> Tile:
    """The generator's four words, for four counters and the two words of a key."""


@builtin
def uint_to_uniform_float(x: Tile) -> Tile:
    """Turns random bits into a uniform fp32 in [0, 1)."""


@builtin
def pair_uniform_to_normal(u1: Tile, u2: Tile) -> Tile:
    """Turns two uniform numbers into two standard normal ones."""
