"""Launches a program's products on the library's GEMM."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from warploom.ops import _matmul_blackwell as blackwell
from warploom.ops._matmul_config import Card, Config, Problem, choose, microseconds
from warploom.ops._matmul_launch import multiply

# A new size keeps a GEMM that is compiled already, unless another is expected to be faster by both of these.
WORTH_A_FACTOR, WORTH_MICROSECONDS = 1.5, 20
# The bytes that TMA aligns rows to, and the least rows and columns for which `staggered` repays its launches.
ALIGNMENT, STAGGERED_SIDE = 16, 2048


class Product:
    """One GEMM of a program, which remembers the configurations that it has used."""

    def __init__(self) -> None:
        self.chosen: dict[Problem, Any] = {}
        self.staggers: bool | None = None

    def __call__(self, a: Tensor, b: Tensor, outputs: Sequence[Tensor], epilogue: Any, extras: Sequence[Any]) -> None:
        def launch(a: Tensor, b: Tensor, outputs: Sequence[Tensor], extras: Sequence[Any]) -> None:
            bias, extras = (extras[0], ()) if epilogue is None and extras else (None, extras)
            options = (bias, None, None, None, outputs[0].dtype, False, epilogue, extras)
            multiply(a, b, *options, chooser=self._choose, outputs=outputs, blackwell_chooser=self._choose)

        c = outputs[0]
        # The first size decides, so that no later one needs other kernels.
        if self.staggers is None:
            self.staggers = c.ndim == 2 and len(outputs) == 1 and b.stride(0) == 1 and min(c.shape) >= STAGGERED_SIDE
        if self.staggers and c.stride(0) * c.itemsize % ALIGNMENT:
            staggered(launch, a, b, c, extras)
        else:
            launch(a, b, outputs, extras)

    def _choose(self, problem: Problem, card: Card) -> Any:
        def time(choice: Config | blackwell.Tiles) -> float:
            return microseconds(choice if isinstance(choice, Config) else choice.like_hoppers(), problem, card)

        if problem not in self.chosen:
            best: Any = (blackwell.choose if card.blackwell else choose)(problem, card)
            sizeless: dict[str, Any] = {"batches": 0, "m": 0, "n": 0, "k": 0}
            alike = {c for p, c in self.chosen.items() if p._replace(**sizeless) == problem._replace(**sizeless)}
            known = min(alike, key=time, default=best)
            worth = time(known) > max(time(best) * WORTH_A_FACTOR, time(best) + WORTH_MICROSECONDS)
            self.chosen[problem] = best if worth else known
        return self.chosen[problem]


def staggered(launch: Callable[..., None], a: Tensor, b: Tensor, c: Tensor, extras: Sequence[Any]) -> None:
    """Fills a result whose rows are not aligned, such as logits over 50,257 words, nearly all by aligned stores.

    If row 1 is aligned from its column `shift`, row j is from `j * shift`, and so is every `period`-th row after it.
    Those rows make one of a batch of products. Thin products fill the two edges, and the rows that are left over.
    """
    (m, n), k, unit = c.shape, a.shape[1], ALIGNMENT // c.itemsize
    shift, period = -c.stride(0) % unit, unit // math.gcd(c.stride(0), unit)
    edge, height = shift * (period - 1), m // period
    width = (n - edge) // unit * unit

    def batched(x: Tensor, rows: int, columns: int, down: int, across: int, step: int) -> Tensor:
        row, column = x.stride()
        return x.as_strided((period, rows, columns), (down * row + across * column, step * row, column))

    def plain(rows: slice, columns: slice) -> None:
        parts = [x[rows, columns] if isinstance(x, Tensor) else x for x in (c, *extras)]
        launch(a[rows], b[:, columns], parts[:1], parts[1:])

    if height == 0 or width <= 0:
        return plain(slice(m), slice(n))
    parts = [batched(x, height, width, 1, shift, period) if isinstance(x, Tensor) else x for x in (c, *extras)]
    launch(batched(a, height, k, 1, 0, period), batched(b, k, width, 0, shift, 1), parts[:1], parts[1:])
    plain(slice(m), slice(edge))
    plain(slice(m), slice(width, n))
    if m % period:
        plain(slice(height * period, m), slice(n))
