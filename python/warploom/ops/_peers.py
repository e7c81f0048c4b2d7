"""The transport in which kernels write into other ranks' memory. A CUDA graph can capture it.

A call sends tokens, waits for everyone's, runs the local experts on them, answers, waits for everyone's answers, and
adds those up. One buffer is enough: a rank sends again only after all have answered, and so have read its tokens, and
it is answered again only after it has sent, and so has added up.

Loading a kernel waits for those that run, and the driver never returns from that if one of them traps, as `await_peers`
does at its timeout. So a call that may load kernels waits for the stream before it does. No other call waits.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from warploom._host import cdiv
from warploom.ops import _moe_launch as launch
from warploom.ops import _peer_kernels as kernels
from warploom.ops._matmul_config import card_of
from warploom.ops._moe_config import choose_tiles

LINE_BYTES = 128
# Every rank must launch as many, whatever its card.
MOST_BLOCKS = 1024


class Fields(NamedTuple):
    """Where each part of a rank's buffer begins. The first two are flags."""

    arrived: int
    answered: int
    expert: int
    weight: int
    x: int
    answers: int
    end: int


def fields_for(ranks: int, room: int, k: int, hidden: int) -> Fields:
    choices, rows = ranks * room * k * 4, ranks * room * hidden * 2
    sizes = (cdiv(size, LINE_BYTES) * LINE_BYTES for size in (4, 4, choices, choices, rows, rows))
    return Fields(*itertools.accumulate(sizes, initial=0))


class Peers:
    """One rank's end. `buffers` holds every rank's bytes, with flags of zero. A rank sends `room` tokens at most."""

    def __init__(self, buffers: Sequence[Tensor], rank: int, room: int, k: int, hidden: int, timeout: float) -> None:
        self.buffers, self.rank, self.room, self.k, self.hidden = tuple(buffers), rank, room, k, hidden
        self.fields, self.patience = fields_for(len(buffers), room, k, hidden), int(timeout * 1e9)
        self.block = launch.row_block(hidden, 1024)
        self.grid = min(cdiv(room, self.block[0]), cdiv(MOST_BLOCKS, len(buffers))), len(buffers)
        self._loaded: set[Hashable] = set()

    def __call__(
        self,
        x: Tensor,
        w_in: Tensor,
        w_out: Tensor,
        weight: Tensor,
        expert: Tensor,
        scale_in: Tensor | None = None,
        scale_out: Tensor | None = None,
    ) -> Tensor:
        fields, ranks, sizes = self.fields, len(self.buffers), (self.hidden, self.k, *self.block)
        expected = max(expert.numel(), 1)
        tiles = (choose_tiles(expected, len(w_in), scaled, card_of(x.device)) for scaled in (False, True))
        variant = x.dtype, weight.dtype, expert.dtype, len(x) > 0, *tiles
        loads = x.is_cuda and variant not in self._loaded and not torch.cuda.is_current_stream_capturing()
        self._loaded.add(variant)
        settle = torch.cuda.current_stream(x.device).synchronize if loads else lambda: None
        settle()
        returned = x.new_empty((len(x), ranks), dtype=torch.int32)
        kernels.send[self.grid](
            self.buffers, fields, x.contiguous(), weight.contiguous(), expert.contiguous(), returned,
            self.rank, len(x), self.room, len(w_in), *sizes,
        )  # fmt: skip
        self._await(fields.arrived)
        settle()
        tokens, ids = self._own(fields.x, x.dtype, self.hidden), self._own(fields.expert, torch.int32, self.k)
        y, place = launch.through_experts(tokens, w_in, w_out, ids, scale_in, scale_out, expected)
        shares = self._own(fields.weight, torch.float32, self.k)
        kernels.answer[self.grid](self.buffers, fields, y, shares, place, self.rank, self.room, len(y), *sizes)
        self._await(fields.answered)
        settle()
        return launch.combine(self._own(fields.answers, x.dtype, self.hidden), None, returned)

    def _own(self, field: int, dtype: torch.dtype, width: int) -> Tensor:
        rows = len(self.buffers) * self.room
        return self.buffers[self.rank][field : field + rows * width * dtype.itemsize].view(dtype).view(rows, width)

    def _await(self, field: int) -> None:
        flag = self.buffers[self.rank][field : field + 4].view(torch.int32)
        kernels.await_peers[(1,)](flag, self.grid[0] * self.grid[1], self.patience, num_warps=1)
