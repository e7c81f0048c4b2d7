"""The transport in which kernels write into other ranks' memory. A CUDA graph can capture it.

A call sends tokens, waits for everyone's, runs the local experts on them, answers, waits for everyone's answers, and
adds those up. One buffer is enough: a rank sends again only after all have answered, and so have read its tokens, and
it is answered again only after it has sent, and so has added up.

A call ends by asking the card whether it gave up waiting, so it never returns a result that lacks an answer. A graph
cannot ask, and traps instead. That is the last resort: where processes share a card, the driver can lose a fault.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from warploom._host import cdiv
from warploom.ops import _moe_launch as launch
from warploom.ops import _peer_kernels as kernels
from warploom.ops._lockstep import Lockstep, lost_contact
from warploom.ops._moe_checks import HALVES

LINE_BYTES = 128
# Every rank must launch as many, whatever its card.
MOST_BLOCKS = 1024


class Fields(NamedTuple):
    """Where each part of a rank's buffer begins. The first two are flags, and `arrived` has one for each dtype."""

    arrived: int
    answered: int
    expert: int
    weight: int
    x: int
    answers: int
    end: int


def fields_for(ranks: int, room: int, k: int, hidden: int) -> Fields:
    choices, rows = ranks * room * k * 4, ranks * room * hidden * 2
    sizes = (cdiv(size, LINE_BYTES) * LINE_BYTES for size in (8, 4, choices, choices, rows, rows))
    return Fields(*itertools.accumulate(sizes, initial=0))


class Peers:
    """One rank's end. `buffers` holds every rank's bytes, with flags of zero. A rank sends `room` tokens at most."""

    def __init__(self, buffers: Sequence[Tensor], rank: int, room: int, k: int, hidden: int) -> None:
        self.buffers, self.rank, self.room, self.k, self.hidden = tuple(buffers), rank, room, k, hidden
        self.fields = fields_for(len(buffers), room, k, hidden)
        self.block = launch.row_block(hidden, 1024)
        self.grid = min(cdiv(room, self.block[0]), cdiv(MOST_BLOCKS, len(buffers))), len(buffers)
        self.gave_up = buffers[rank].new_zeros(1, dtype=torch.int32)
        self._lockstep = Lockstep()

    def __call__(
        self,
        x: Tensor,
        w_in: Tensor,
        w_out: Tensor,
        weight: Tensor,
        expert: Tensor,
        scale_in: Tensor | None = None,
        scale_out: Tensor | None = None,
        *,
        timeout: float,
    ) -> Tensor:
        captured = is_captured(x)
        with self._lockstep.exchange():
            try:
                out = self._launch(x, (w_in, w_out), (scale_in, scale_out), weight, expert, timeout, captured)
            except BaseException:
                # The graphs that were captured before must stop too.
                if not captured:
                    self.gave_up.fill_(1)
                raise
            if not captured and self.gave_up.item():
                raise RuntimeError(lost_contact(self.rank, timeout))
        return out

    def _launch(
        self,
        x: Tensor,
        matrices: tuple[Tensor, Tensor],
        scales: tuple[Tensor | None, Tensor | None],
        weight: Tensor,
        expert: Tensor,
        timeout: float,
        captured: bool,
    ) -> Tensor:
        # Ranks whose tokens differ in dtype never meet, rather than misread each other.
        fields = self.fields._replace(arrived=self.fields.arrived + 4 * HALVES.index(x.dtype))
        links, sizes = (self.buffers, fields, self.gave_up), (self.hidden, self.k, *self.block)
        returned = x.new_empty((len(x), len(self.buffers)), dtype=torch.int32)
        kernels.send[self.grid](
            *links, x.contiguous(), weight.contiguous(), expert.contiguous(), returned,
            self.rank, len(x), self.room, len(matrices[0]), *sizes,
        )  # fmt: skip
        self._await(fields.arrived, timeout, captured)
        tokens, ids = self._own(fields.x, x.dtype, self.hidden), self._own(fields.expert, torch.int32, self.k)
        # The experts run even if the wait gave up. A late rank may then still write ids, which the sort reads twice.
        ids = ids if captured else ids.clone()
        y, place = launch.through_experts(tokens, *matrices, ids, *scales, max(expert.numel(), 1))
        shares = self._own(fields.weight, torch.float32, self.k)
        kernels.answer[self.grid](*links, y, shares, place, self.rank, self.room, len(y), *sizes)
        self._await(fields.answered, timeout, captured)
        return launch.combine(self._own(fields.answers, x.dtype, self.hidden), None, returned)

    def _own(self, field: int, dtype: torch.dtype, width: int) -> Tensor:
        rows = len(self.buffers) * self.room
        return self.buffers[self.rank][field : field + rows * width * dtype.itemsize].view(dtype).view(rows, width)

    def _await(self, field: int, timeout: float, captured: bool) -> None:
        flag, count = self.buffers[self.rank][field : field + 4].view(torch.int32), self.grid[0] * self.grid[1]
        kernels.await_peers[(1,)](flag, self.gave_up, count, int(timeout * 1e9), captured, num_warps=1)


def is_captured(x: Tensor) -> bool:
    if not x.is_cuda:
        return False
    with torch.cuda.device(x.device):
        return bool(torch.cuda.is_current_stream_capturing())
