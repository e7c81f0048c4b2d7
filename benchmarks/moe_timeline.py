"""Draws the manual's picture of the overlapped mixture of experts. It needs a GPU.

python -m benchmarks.moe_timeline docs/moe-timeline.svg
"""

from __future__ import annotations

import itertools
import sys
from collections.abc import Iterator
from html import escape
from pathlib import Path
from types import SimpleNamespace

import warploom as wl
from benchmarks.ops_moe import SHAPES, operands

# A kind of block, its colour and its roles.
KINDS = [
    ("Dispatch", "#b8610a", ["gather", "send"]),
    ("Experts", "#1f5fbf", ["watch", "load", "math", "store"]),
    ("Combine", "#1a7f4b", ["await", "fetch", "sum"]),
]
LEFT, WIDTH, ROW, CELL, SHADES = 140, 740, 20, 2, 5


def main() -> None:
    arguments = operands(SHAPES[0], skewed=False)
    # Only a few blocks are traced, and which kind each becomes is a matter of chance.
    for _ in range(20):
        with wl.profile() as profile:
            wl.ops.moe(*arguments, overlap=True)
        timeline = profile.kernels[-1].timeline
        if timeline is None:
            sys.exit("a timeline needs a GPU")
        if all(first_block(timeline.tracks, roles) for *_, roles in KINDS):
            Path(sys.argv[1]).write_text("\n".join(picture(timeline.tracks)) + "\n")
            return
    sys.exit("no launch had a traced block of each kind")


def first_block(tracks: list[SimpleNamespace], roles: list[str]) -> dict[str, SimpleNamespace]:
    """The tracks of the first block to start that has all these roles, if any has."""
    for block in (track.block for track in sorted(tracks, key=lambda track: track.start)):
        own = {track.role: track for track in tracks if track.block == block}
        if own.keys() >= set(roles):
            return own
    return {}


def picture(tracks: list[SimpleNamespace]) -> Iterator[str]:
    span, y = max(track.end for track in tracks), 10
    bottom = y + sum(len(roles) * ROW + 10 for *_, roles in KINDS)
    size = f'width="{LEFT + WIDTH + 30}" height="{bottom + 24}"'
    yield f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    yield f'<rect {size} fill="white"/>'
    for time in range(0, span, 100_000):
        x = LEFT + WIDTH * time // span
        yield f'<path d="M{x} 6V{bottom}" stroke="#ddd"/>'
        yield f'<text x="{x}" y="{bottom + 15}" text-anchor="middle">{time // 1000} &#181;s</text>'
    for kind, colour, roles in KINDS:
        own = first_block(tracks, roles)
        yield f'<text x="8" y="{y + 13}" font-weight="bold" fill="{colour}">{escape(kind)}</text>'
        for role in roles:
            yield f'<text x="{LEFT - 8}" y="{y + 13}" text-anchor="end">{escape(role)}</text>'
            yield from bar(own[role], span, y, colour)
            y += ROW
        y += 10
    yield "</svg>"


def bar(track: SimpleNamespace, span: int, y: int, colour: str) -> Iterator[str]:
    """The more of a cell's time the role works, the darker the cell."""
    step, shades = span * CELL / WIDTH, []
    first = round(track.start / step)
    for cell in range(first, max(round((track.full_at or track.end) / step), first + 1)):
        low, high = max(cell * step, track.start), min((cell + 1) * step, track.end)
        waited = sum(max(0, min(end, high) - max(start, low)) for start, end, _ in track.waits)
        shades.append(round(SHADES * (1 - waited / max(high - low, 1))))
    x = LEFT + first * CELL
    for shade, run in itertools.groupby(shades):
        width, opacity = CELL * len(list(run)), 0.1 + 0.9 * shade / SHADES
        yield f'<rect x="{x}" y="{y}" width="{width}" height="{ROW - 3}" fill="{colour}" opacity="{opacity:.2f}"/>'
        x += width


if __name__ == "__main__":
    main()
