"""Roles, pipes, clusters and flags: what Warploom adds to the tile language. All of it works only inside a kernel."""

from __future__ import annotations

from typing import Any

from warploom.language._builtin import Tile, builtin


@builtin
def role(name: str, warps: int, copies: int = 1) -> Any:
    """Gives the body of a `with` to `copies` groups of `warps` warps each. `as me` names the copy's index.

    Adjacent roles run at the same time. They read values defined before them; all else passes through pipes.
    """


@builtin
def pipe(stages: int, of: Any = None) -> Any:
    """A ring of `stages` slots that one role fills and others drain.

    `p.push(*values, to=None)` waits for a free slot; with `to`, only that copy of the popping role sees the item.
    `p.pop()` waits for the next item, and `for item in p` pops until the pushing role has ended. The type comes from
    the pushes, or from `of`: a dtype, a `tl.block_type`, or a tuple of them.
    """


@builtin
def programs() -> Any:
    """For a `for`: this block's program id on axis 0, then each that it takes over."""


@builtin
def turn() -> Any:
    """For a `with`: the copies of a role enter its body in rotation."""


@builtin
def part(x: Tile, i: int, n: int, axis: int = 0) -> Tile:
    """The `i`-th of `n` equal parts of a tile."""


@builtin
def multicast(tile: Tile) -> Tile:
    """Marks a descriptor's load, in a `push`, as the same in every block of the cluster: each fetches a share."""


@builtin
def all_gather(*values: Tile) -> Tile:
    """Each value from every block of the cluster, along a new first axis."""


@builtin
def signal(ptr: Tile, add: Tile = 1, mask: Tile = None, scope: str = "gpu") -> None:
    """Adds to 32-bit flags with release, once the role's earlier accesses to global memory have completed."""


@builtin
def wait(ptr: Tile, at_least: Tile, mask: Tile = None, scope: str = "gpu") -> None:
    """Blocks until each 32-bit flag has reached `at_least`, with acquire."""
