"""Mathematical functions. Floats of fewer than 32 bits are computed in fp32, and rounded back."""

from __future__ import annotations

from warploom.language._builtin import Tile, builtin


@builtin
def abs(x: Tile) -> Tile:
    """The magnitude."""


@builtin
def ceil(x: Tile) -> Tile:
    """Rounds up."""


@builtin
def floor(x: Tile) -> Tile:
    """Rounds down."""


@builtin
def exp(x: Tile) -> Tile:
    """e to the power `x`. In fp32, the hardware's approximation."""


@builtin
def exp2(x: Tile) -> Tile:
    """2 to the power `x`. In fp32, the hardware's approximation."""


@builtin
def log(x: Tile) -> Tile:
    """The natural logarithm."""


@builtin
def log2(x: Tile) -> Tile:
    """The logarithm to base 2."""


@builtin
def sin(x: Tile) -> Tile:
    """The sine."""


@builtin
def cos(x: Tile) -> Tile:
    """The cosine."""


@builtin
def erf(x: Tile) -> Tile:
    """The error function."""


@builtin
def sqrt(x: Tile) -> Tile:
    """The square root. In fp32, the hardware's approximation."""


@builtin
def sqrt_rn(x: Tile) -> Tile:
    """The square root, correctly rounded."""


@builtin
def rsqrt(x: Tile) -> Tile:
    """`1 / sqrt(x)`. In fp32, the hardware's approximation."""


@builtin
def fdiv(x: Tile, y: Tile, ieee_rounding: bool = False) -> Tile:
    """`x / y`, of floats."""


@builtin
def div_rn(x: Tile, y: Tile) -> Tile:
    """`x / y`, correctly rounded."""


@builtin
def fma(x: Tile, y: Tile, z: Tile) -> Tile:
    """`x * y + z`, rounded once."""


@builtin
def umulhi(x: Tile, y: Tile) -> Tile:
    """The high half of the unsigned product of 32- or 64-bit integers."""
