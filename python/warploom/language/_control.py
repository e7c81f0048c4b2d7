"""Loops, assertions, and promises to the compiler."""

from __future__ import annotations

from typing import Any

from warploom.language._builtin import Tile, builtin


@builtin
def range(
    arg1: Tile,
    arg2: Tile = None,
    step: Tile = None,
    num_stages: int | None = None,
    loop_unroll_factor: int | None = None,
    disallow_acc_multi_buffer: bool = False,
    flatten: bool = False,
    warp_specialize: bool | None = None,
    disable_licm: bool = False,
) -> Tile:
    """A run-time loop, like Python's `range`.

    `num_stages` replaces the launch's for this loop. `warp_specialize` gives the loop's loads warps of their own
    wherever that is sound, or forbids it; left out, the compiler decides. The other arguments are ignored.
    """


@builtin
def static_range(arg1: Tile, arg2: Tile = None, step: Tile = None) -> Tile:
    """A loop that is unrolled, and whose index is a constant."""


@builtin
def condition(arg1: Tile, disable_licm: bool = False) -> Tile:
    """The condition itself, for a `while`."""


@builtin
def static_assert(cond: Tile, msg: str = "") -> None:
    """Refuses to compile unless a constant condition holds."""


@builtin
def device_print(prefix: str, *args: Any, hex: bool = False) -> None:
    """Prints a line for each element of each argument when the kernel runs, with its program and its position."""


@builtin
def static_print(*values: Any, sep: str = " ", end: str = "\n", file: Any = None, flush: bool = False) -> None:
    """Prints constants, and the types of other values, while the kernel is compiled."""


@builtin
def device_assert(cond: Tile, msg: str = "", mask: Tile = None) -> None:
    """With `debug=True`, stops the kernel unless every element holds."""


@builtin
def assume(cond: Tile) -> None:
    """Promises that a condition holds."""


@builtin
def multiple_of(input: Tile, values: Any) -> Tile:
    """Promises that each run of consecutive values starts at a multiple of this, along each axis."""


@builtin
def max_contiguous(input: Tile, values: Any) -> Tile:
    """Promises that values are consecutive in runs of this length, along each axis."""


@builtin
def max_constancy(input: Tile, values: Any) -> Tile:
    """Promises that values are equal in runs of this length, along each axis."""
