"""What each of the four processes of `test_ops_sharded.py` runs. It writes how each case went to a file of its own."""

import contextlib
import faulthandler
import json
import os
import re
import sys
import time
import traceback
from functools import partial
from pathlib import Path
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from moe_reference import assert_rows_close, layer, loop_over_experts, quantized
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint

import warploom as wl
from warploom.ops import _sharded

DEVICE, FOLDER, RANK = sys.argv[1], Path(sys.argv[2]), int(os.environ["RANK"])
TOKENS = [24, 0, 7, 17]
outcomes = {}


@contextlib.contextmanager
def case(name):
    # A rank that hangs says where.
    faulthandler.dump_traceback_later(120)
    try:
        with wl.check():
            yield
        outcomes[name] = "passed"
    except BaseException:
        outcomes[name] = traceback.format_exc()
    (FOLDER / f"{RANK}.json").write_text(json.dumps(outcomes))


def whole_layer(group, **sizes):
    """The same on every rank: the arguments of `moe` for all tokens and experts, and which of those are this rank's."""
    rank, ranks = dist.get_rank(group), dist.get_world_size(group)
    arguments = layer(DEVICE, tokens=sum(TOKENS[:ranks]), experts=2 * ranks, **sizes)
    arguments[-1][0, 0], arguments[-1][1, 1] = -1, 2 * ranks
    return arguments, slice(sum(TOKENS[:rank]), sum(TOKENS[: rank + 1])), slice(2 * rank, 2 * rank + 2)


def forward(group, **options):
    (x, w_in, w_out, weight, expert), tokens, own = whole_layer(group)
    module = wl.ops.ShardedExperts(w_in[own], w_out[own], group, **options)
    # Then one expert takes every token, and then none takes any.
    for ids in (expert, torch.full_like(expert, len(w_in) - 1), torch.full_like(expert, -1), expert.flip(0)):
        with torch.no_grad():
            got = module(x[tokens], weight[tokens], ids[tokens])
        assert_rows_close(got, loop_over_experts(x, w_in, w_out, weight, ids)[tokens])
    return module


def gradients(group, wrap=lambda module: module, **options):
    (*inputs, expert), tokens, own = whole_layer(group)
    x, w_in, w_out, weight = (tensor.requires_grad_() for tensor in inputs)
    grad = torch.randn(x.shape).to(x)
    # Sums, since a gradient that is passed to autograd makes every process import SymPy.
    want = torch.autograd.grad((loop_over_experts(*inputs, expert) * grad).sum(), inputs)
    module = wl.ops.ShardedExperts(w_in[own], w_out[own], group, **options)
    (wrap(module)(x[tokens], weight[tokens], expert[tokens]) * grad[tokens]).sum().backward()
    assert_rows_close(x.grad[tokens], want[0][tokens])
    assert_rows_close(module.w_in.grad.flatten(1), want[1][own].flatten(1))
    assert_rows_close(module.w_out.grad.flatten(1), want[2][own].flatten(1))
    assert_rows_close(weight.grad[tokens].flatten(), want[3][tokens].flatten())


def fp8(group, **options):
    (x, w_in, w_out, weight, expert), tokens, own = whole_layer(group, hidden=128, inner=128)
    (w_in, scale_in, _), (w_out, scale_out, _) = quantized(w_in), quantized(w_out)
    want = wl.ops.moe(x[tokens], w_in, w_out, weight[tokens], expert[tokens], scale_in=scale_in, scale_out=scale_out)
    scales = {"scale_in": scale_in[own], "scale_out": scale_out[own]}
    module = wl.ops.ShardedExperts(w_in[own], w_out[own], group, **scales, **options)
    assert_rows_close(module(x[tokens], weight[tokens], expert[tokens]), want)


def captured(module, *arguments):
    graph = torch.cuda.CUDAGraph()
    with torch.no_grad(), torch.cuda.graph(graph):
        return graph, module(*arguments)


def replayed(module):
    (x, w_in, w_out, weight, expert), tokens, _ = whole_layer(None)
    graph, out = captured(module, x[tokens], weight[tokens], expert[tokens])
    for _ in range(5):
        expert.add_(3).remainder_(len(w_in))
        x.copy_(x.roll(1, 0))
        graph.replay()
        assert_rows_close(out, loop_over_experts(x, w_in, w_out, weight, expert)[tokens])


def fails_in_time(module, message):
    x, *_, weight, expert = layer(DEVICE)
    start = time.monotonic()
    with pytest.raises(RuntimeError, match=message), torch.no_grad():
        module(x, weight, expert).cpu()
    assert time.monotonic() - start < module.timeout + 15


def has_ended(rank):
    return '"a peer that dies"' in (FOLDER / f"{rank}.json").read_text()


torch.set_num_threads(1)
if DEVICE == "cpu":
    with case("the manual's example"):
        page = (Path(__file__).parents[1] / "docs/ops-sharded.md").read_text(encoding="utf-8")
        exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], {})
if not dist.is_initialized():
    dist.init_process_group("gloo")
pair, _ = dist.new_subgroups(2)
PEERS = {"transport": "peers", "max_tokens": 40, "k": 2, "timeout": 20}
for name, group in (("two", pair), ("four", None)):
    with case(f"{name} ranks"):
        survivor = forward(group, timeout=60)
    with case(f"gradients on {name} ranks"):
        gradients(group)
with case("fp8"):
    fp8(pair)
with case("ranks that differ"), pytest.raises(ValueError, match="ranks 0 and 2 differ in their number of experts"):
    wl.ops.ShardedExperts(*layer(DEVICE, experts=3 if RANK == 2 else 2)[1:3])

with case("calls that differ"):
    x, w_in, w_out, weight, expert = layer(DEVICE)
    module = wl.ops.ShardedExperts(w_in, w_out)
    with pytest.raises(ValueError, match="ranks 0 and 1 differ in whether `x` needs a gradient"):
        module(x[:0] if RANK == 1 else x.requires_grad_(), *(t[: 0 if RANK == 1 else None] for t in (weight, expert)))
    with pytest.raises(ValueError, match="ranks 0 and 3 differ in whether the experts need a gradient"):
        module.requires_grad_(RANK != 3)(x.detach(), weight, expert)
    x, w_in, w_out, weight, expert = layer(DEVICE, hidden=128, inner=128, dtype=[torch.bfloat16, torch.half][RANK % 2])
    (w_in, scale_in, _), (narrow, scale_out, _) = quantized(w_in), quantized(w_out)
    with pytest.raises(ValueError, match="differ in the dtype of `w_out`"):
        wl.ops.ShardedExperts(w_in, w_out, scale_in=scale_in)
    with pytest.raises(ValueError, match="differ in the dtype of `x`"):
        wl.ops.ShardedExperts(w_in, narrow, scale_in=scale_in, scale_out=scale_out)(x, weight, expert)
with case("tangents"), forward_ad.dual_level(), pytest.raises(NotImplementedError, match="no forward-mode"):
    x, *_, weight, expert = layer(DEVICE)
    survivor(forward_ad.make_dual(x, x), weight, expert)
with case("under torch.compile"):
    (x, w_in, w_out, weight, expert), tokens, own = whole_layer(pair)
    module = wl.ops.ShardedExperts(w_in[own], w_out[own], pair, **PEERS if DEVICE == "cuda" else {})
    # Importing the compiler is slow, so one rank will do.
    run = module if RANK else torch.compile(module, backend="aot_eager")
    with torch.no_grad():
        for _ in range(2):
            got = run(x[tokens], weight[tokens], expert[tokens])
            assert_rows_close(got, loop_over_experts(x, w_in, w_out, weight, expert)[tokens])
with case("under a checkpoint"):
    gradients(pair, lambda module: module if RANK > 1 else partial(checkpoint, module, use_reentrant=False))

if DEVICE == "cuda":
    with case("peers"):
        gradients(pair, **PEERS)
        fp8(pair, **PEERS)
        partner = forward(pair, **PEERS)
        peer = forward(None, **PEERS)
        replayed(peer)
        with torch.no_grad():
            x, *_, weight, expert = layer(DEVICE, tokens=40 if RANK == 0 else 1)
            peer(x, weight, expert)
    with case("NCCL"):
        alone, _ = dist.new_subgroups(1, backend="nccl")
        for options in ({}, PEERS):
            forward(alone, **options)
        gradients(alone)
else:
    with case("peers"), pytest.raises(ValueError, match="needs experts on a GPU"):
        forward(None, **PEERS)

if DEVICE == "cuda":
    with case("a peer that is late"):
        impatient = wl.ops.ShardedExperts(*layer(DEVICE)[1:3], pair, **PEERS)
        impatient.timeout = 0.3
        for turn in (0, 1):
            if RANK % 2 == turn:
                fails_in_time(impatient, "timeout of 0.3 s")
            dist.barrier()
with case("a rank that fails midway"):
    spare, _ = dist.new_subgroups(2)
    failing, following = (wl.ops.ShardedExperts(*layer(DEVICE)[1:3], spare) for _ in range(2))
    if RANK % 2 == 0:
        with mock.patch.object(_sharded, "moe", side_effect=torch.OutOfMemoryError("no room")):
            fails_in_time(failing, "no room")
        # The other rank waits for answers, and would take any message for those.
        fails_in_time(following, "out of step")
    else:
        failing.timeout = 1
        fails_in_time(failing, "timeout of 1 s")
with case("a rank that stalls"):
    impatient = wl.ops.ShardedExperts(*layer(DEVICE)[1:3], pair)
    impatient.timeout = 0.3
    if RANK % 2 == 0:
        fails_in_time(impatient, "timeout of 0.3 s")
dist.barrier()
with case("a rank that dies"):
    if RANK != 3:
        survivor.timeout = 3
        fails_in_time(survivor, "one may have died")
if DEVICE == "cuda" and RANK != 3:
    with case("a peer that dies"):
        peer.timeout = 1
        fails_in_time(peer, "one may have died")
        assert torch.ones(3, device=DEVICE).sum() == 3
if DEVICE == "cuda" and RANK == 2:
    # Only one rank traps, and late enough to have the card to itself: the driver can lose a fault on a busy one.
    with case("a peer that dies under a graph"):
        while not all(has_ended(rank) for rank in (0, 1)):
            time.sleep(0.1)
        partner.timeout = 1
        x, *_, weight, expert = layer(DEVICE)
        graph, out = captured(partner, x, weight, expert)
        with pytest.raises(RuntimeError, match="CUDA"):
            graph.replay()
            out.cpu()
# With no farewell, as a crash would. The status is zero, or torchrun would end the others before they notice.
os._exit(0)
