"""Random operands for each PTX type, crowded where arithmetic goes wrong: at ties, limits and cancellations."""

from __future__ import annotations

import functools
import itertools
import re

import numpy as np

CASES = 8192
# The bits of the exponent and of the mantissa.
FORMATS = {"f16": (5, 10), "bf16": (8, 7), "f32": (8, 23), "f64": (11, 52), "f16x2": (5, 10), "bf16x2": (8, 7)}
TYPES = [f"{sign}{bits}" for sign in "usb" for bits in (8, 16, 32, 64)] + list(FORMATS)
TYPES += "pred e4m3x2 e5m2x2 shift32 field32 divisor16 divisor32 divisor64".split()
U = np.uint64


def bits_of(kind: str) -> int:
    special = {"pred": 1, "f16x2": 32, "bf16x2": 32, "e4m3x2": 16, "e5m2x2": 16}
    return special.get(kind) or int(re.search(r"\d+", kind)[0])


class Draws:
    """Only a bit generator's raw stream is the same in every release of NumPy."""

    def __init__(self, seed: int) -> None:
        self.stream = np.random.PCG64(seed)

    def bits(self, count: int) -> np.ndarray:
        return self.stream.random_raw((4, CASES)) >> U(64 - count)

    def between(self, low: int, high: int) -> np.ndarray:
        return (self.bits(32) % U(high - low + 1)).astype(np.int64) + low

    def one_of(self, *choices: np.ndarray) -> np.ndarray:
        """The operands of a case mostly come from the same choice."""
        own = self.between(0, len(choices) - 1)
        return np.choose(np.where(self.bits(2) == 0, own, own[0]), choices)

    def with_few_bits(self, count: int) -> np.ndarray:
        """Bits that end in a run of zeros or of ones, which makes ties."""
        run = (U(1) << self.between(0, count - 1).astype(U)) - U(1)
        return self.one_of(self.bits(count), self.bits(count) & ~run, self.bits(count) & ~run, self.bits(count) | run)


@functools.cache
def operands(kind: str) -> np.ndarray:
    """The bits of four operands for each case."""
    draws, width = Draws(TYPES.index(kind)), bits_of(kind)
    if kind in FORMATS:
        low = floats(draws, *FORMATS[kind])
        return low | np.roll(floats(draws, *FORMATS[kind]), 1000, 1) << U(16) if kind.endswith("x2") else low
    if kind in ("shift32", "field32"):
        # The ISA defines a field only for positions and lengths below 256.
        small = draws.between(0, 70).astype(U)
        return draws.one_of(small, small, small, draws.bits(32 if kind == "shift32" else 8))
    if kind in ("pred", "e4m3x2", "e5m2x2"):
        return draws.bits(width)
    top, short = 1 << (width - 1), draws.with_few_bits(width) >> draws.between(0, width - 1).astype(U)
    values = draws.one_of(draws.with_few_bits(width), short, -short) & U(2 * top - 1)
    values = with_corners(values, [0, 1, 2, top - 1, top, top + 1, 2 * top - 2, 2 * top - 1])
    # The ISA leaves a division by zero open.
    return np.where(values == 0, U(3), values) if kind.startswith("divisor") else values


def floats(draws: Draws, exponent: int, mantissa: int) -> np.ndarray:
    bias, sign = (1 << (exponent - 1)) - 1, 1 << (exponent + mantissa)
    # Around 1, over the integers, and at both ends of this format and of the narrower ones.
    ranges = [(-3, 3), (-3, 3), (0, 66), (-bias, 3 - bias), (bias - 2, bias + 1), (-27, 17), (-152, -123), (126, 129)]
    exponents = draws.one_of(*(draws.between(*span) for span in [*ranges, (-bias, bias)])).clip(-bias, bias + 1)
    values = draws.bits(1) * U(sign) | (exponents + bias).astype(U) << U(mantissa) | draws.with_few_bits(mantissa)
    # Some second operands nearly cancel the first.
    values[1] = np.where(draws.bits(3)[0] == 0, values[0] ^ U(sign) ^ draws.bits(2)[0], values[1])
    one, infinity = bias << mantissa, sign - (1 << mantissa)
    corners = [0, 1, 1 << mantissa, one - 1, one, infinity - 1, infinity]
    return with_corners(values, [*corners, *(corner | sign for corner in corners[::2]), infinity + 1, 2 * sign - 2])


def with_corners(values: np.ndarray, corners: list[int]) -> np.ndarray:
    """The first cases become every triple of the corners."""
    triples = np.array(list(itertools.product(corners, repeat=3)), U).T
    values[:3, : triples.shape[1]] = triples
    return values


def decode(kind: str, bits: np.ndarray) -> np.ndarray:
    """The floats, as doubles. Both halves of a pair come out, along a new first axis."""
    if kind.endswith("x2"):
        return np.stack([decode(kind[:-2], bits), decode(kind[:-2], bits >> U(16))])
    if kind == "bf16":
        return decode("f32", bits << U(16))
    size = bits_of(kind) // 8
    with np.errstate(invalid="ignore"):
        return bits.astype(f"u{size}").view(f"f{size}").astype(np.float64)
