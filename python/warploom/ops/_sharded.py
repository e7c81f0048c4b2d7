"""`ShardedExperts`: a mixture of experts whose experts are spread over the ranks of a process group."""

from __future__ import annotations

import datetime
import weakref
from collections.abc import Iterable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from warploom.ops import _moe_checks as check
from warploom.ops._library import reverse_mode_only
from warploom.ops._lockstep import Disagreement, Lockstep, lost_contact
from warploom.ops._moe import moe, needs_gradient
from warploom.ops._moe_parts import combine, dispatch
from warploom.ops._peers import Peers, fields_for

TRANSPORTS = ("all_to_all", "peers")
DAY = 86400
DTYPES = (*check.HALVES, check.FP8)
# A group's collectives pair up in their order, whichever module makes them.
LOCKSTEPS: weakref.WeakKeyDictionary[dist.ProcessGroup, Lockstep] = weakref.WeakKeyDictionary()


class ShardedExperts(torch.nn.Module):  # type: ignore[misc]
    """`moe` across a process group. Every rank makes one, and calls it as often as the others, with its own tokens.

    Args:
        w_in, w_out, scale_in, scale_out: this rank's experts, as for `moe`. Every rank has as many, and with n each,
            rank r has the ids from r * n on.
        group: by default all ranks.
        transport: "all_to_all" uses the group's collective. With "peers", kernels write into the other ranks'
            symmetric memory; calls that need a gradient still use the collective.
        max_tokens, k: for "peers", the most tokens that a rank passes in one call, and the experts of each.
        timeout: the seconds after which a rank that waits for another gets an error.
    """

    scale_in: Tensor | None
    scale_out: Tensor | None

    def __init__(
        self,
        w_in: Tensor,
        w_out: Tensor,
        group: dist.ProcessGroup | None = None,
        *,
        scale_in: Tensor | None = None,
        scale_out: Tensor | None = None,
        transport: str = "all_to_all",
        max_tokens: int | None = None,
        k: int | None = None,
        timeout: float = 600.0,
    ) -> None:
        super().__init__()
        check.experts(w_in, w_out, scale_in, scale_out)
        if transport not in TRANSPORTS:
            raise ValueError(f"`transport` is {transport!r}, and must be one of {', '.join(TRANSPORTS)}")
        if not isinstance(timeout, int | float):
            raise TypeError(f"`timeout` must be a number of seconds, not {type(timeout).__name__}")
        if not 0.001 <= timeout <= DAY:
            raise ValueError(f"`timeout` is {timeout}, and must be from 0.001 to {DAY} seconds")
        if not dist.is_initialized():
            raise RuntimeError("`ShardedExperts` needs `torch.distributed.init_process_group`, as under `torchrun`")
        self.group, self.timeout = group, timeout
        self.rank, self.ranks = dist.get_rank(group), dist.get_world_size(group)
        if self.rank < 0:
            raise ValueError("this process is not in `group`")
        check.count("the number of all ranks' experts", self.ranks * len(w_in), check.MAX_EXPERTS)
        self.w_in, self.w_out = (_parameter(w) for w in (w_in, w_out))
        self.register_buffer("scale_in", scale_in)
        self.register_buffer("scale_out", scale_out)
        self._peers: Peers | None = None
        if transport == "all_to_all":
            self._agree(0, 0)
        elif max_tokens is None or k is None:
            raise ValueError('the transport "peers" needs `max_tokens` and `k`, to size its buffers')
        else:
            self._peers = self._connect(max_tokens, k)

    @reverse_mode_only
    def forward(self, x: Tensor, weight: Tensor, expert: Tensor) -> Tensor:
        """As `moe`, with ids that count all ranks' experts. Ranks may have different numbers of tokens, or none."""
        # The sizes depend on the data and the flags on the order of launches, so there is nothing to trace.
        run = torch.compiler.disable(self._mix) if torch.compiler.is_compiling() else self._mix
        return run(x, weight, expert)

    def _mix(self, x: Tensor, weight: Tensor, expert: Tensor) -> Tensor:
        arguments = x, self.w_in, self.w_out, weight, expert, self.scale_in, self.scale_out
        check.layer(*arguments)
        if self._peers is None or needs_gradient(*arguments):
            with self._lockstep.exchange():
                answers, place = self._all_to_all(x, expert)
            # A checkpoint ends its second forward pass by raising here, when nothing is left to exchange.
            return combine(answers, weight, place)
        if len(x) > self._peers.room:
            raise ValueError(f"`x` has {len(x)} tokens, and `max_tokens` is {self._peers.room}")
        check.tensor("expert", expert, "tokens, k", check.INDICES, self._peers.buffers[self.rank], None, self._peers.k)
        return self._peers(*arguments, timeout=self.timeout)

    @property
    def _group(self) -> dist.ProcessGroup:
        return self.group or dist.group.WORLD

    @property
    def _lockstep(self) -> Lockstep:
        return LOCKSTEPS.setdefault(self._group, Lockstep())

    def _all_to_all(self, x: Tensor, expert: Tensor) -> tuple[Tensor, Tensor]:
        own = len(self.w_in)
        rows, ends, place, _ = dispatch(x, expert, self.ranks * own)
        asked, each = ends.diff(prepend=ends.new_zeros(1)).view(self.ranks, own), [1] * self.ranks
        # These decide what the exchanges carry, and which of them the backward pass repeats.
        terms = {"the dtype of `x`": DTYPES.index(x.dtype), "whether `x` needs a gradient": needs_gradient(x)}
        terms["whether the experts need a gradient"] = needs_gradient(x, self.w_in, self.w_out)
        told = torch.cat([asked, asked.new_tensor([*terms.values()]).expand(self.ranks, -1)], 1)
        heard = self._exchange(told, each, each)
        # The collective takes its sizes from the host, which has to wait for them.
        on_host, coming = torch.stack([told, heard]).cpu(), heard[:, :own]
        _require_equal(terms, on_host[1, :, own:])
        sent, received = on_host[:, :, :own].sum(2).tolist()
        rows = _Exchange.apply(rows[: sum(sent)], self, sent, received)
        ids = torch.arange(own, device=x.device).repeat(self.ranks)
        ids = ids.repeat_interleave(coming.flatten(), output_size=len(rows))[:, None]
        ones = x.new_ones(ids.shape)
        y = moe(rows, self.w_in, self.w_out, ones, ids, scale_in=self.scale_in, scale_out=self.scale_out)
        return _Exchange.apply(y, self, received, sent), place

    def _exchange(self, rows: Tensor, sent: list[int], received: list[int]) -> Tensor:
        out = rows.new_empty((sum(received), rows.shape[1]))
        # A process cannot exit while Gloo's collective runs, so that ends by itself just before the wait would.
        options = dist.distributed_c10d.AllToAllOptions()
        options.timeout = datetime.timedelta(seconds=self.timeout)
        try:
            work = self._group.alltoall_base(out, rows.contiguous(), received, sent, options)
            work.wait(options.timeout + datetime.timedelta(seconds=0.1))
        except RuntimeError as error:
            raise RuntimeError(f"{lost_contact(self.rank, self.timeout)} {error}") from error
        return out

    def _agree(self, max_tokens: int, k: int) -> None:
        """Ranks that differ in any of these would write past each other's buffers. It is also a barrier."""
        experts, hidden, inner = self.w_out.shape
        own = {"their number of experts": experts, "the hidden size": hidden, "the inner size": inner}
        own["the dtype of `w_in`"] = DTYPES.index(self.w_in.dtype)
        own["the dtype of `w_out`"] = DTYPES.index(self.w_out.dtype)
        own |= {"`transport`": int(k > 0), "`max_tokens`": max_tokens, "`k`": k}
        row, each = torch.tensor([*own.values()], device=self.w_in.device), [1] * self.ranks
        with self._lockstep.exchange():
            _require_equal(own, self._exchange(row.expand(self.ranks, -1), each, each))

    def _connect(self, max_tokens: int, k: int) -> Peers:
        import torch.distributed._symmetric_memory as symmetric_memory

        check.count("k", k, check.MAX_EXPERTS)
        check.count("max_tokens", max_tokens, check.MAX_ROWS // (self.ranks * k))
        device, hidden = self.w_in.device, self.w_in.shape[2]
        if device.type != "cuda":
            raise ValueError(f'the transport "peers" needs experts on a GPU, and `w_in` is on {device}')
        self._agree(max_tokens, k)
        size = fields_for(self.ranks, max_tokens, k, hidden).end
        self._memory = symmetric_memory.empty(size, dtype=torch.uint8, device=device).zero_()
        self._handle = symmetric_memory.rendezvous(self._memory, self._group)
        # No rank may signal before all have cleared their flags.
        self._agree(max_tokens, k)
        buffers = [self._handle.get_buffer(rank, (size,), torch.uint8) for rank in range(self.ranks)]
        return Peers(buffers, self.rank, max_tokens, k, hidden)


def _require_equal(names: Iterable[str], table: Tensor) -> None:
    """`table` has a row for each rank, and a column for each name."""
    for name, values in zip(names, table.T.tolist()):
        if len(set(values)) > 1:
            other = next(rank for rank, value in enumerate(values) if value != values[0])
            raise Disagreement(f"ranks 0 and {other} differ in {name}")


def _parameter(w: Tensor) -> torch.nn.Parameter:
    return w if isinstance(w, torch.nn.Parameter) else torch.nn.Parameter(w, requires_grad=w.dtype != check.FP8)


class _Exchange(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, rows: Tensor, module: ShardedExperts, sent: list[int], received: list[int]) -> Tensor:
        ctx.reverse = module, received, sent
        return module._exchange(rows, sent, received)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        with ctx.reverse[0]._lockstep.exchange():
            return _Exchange.apply(grad, *ctx.reverse), None, None, None
