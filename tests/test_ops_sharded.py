"""`ShardedExperts` in four processes on this machine, and its peer transport with four ranks on the simulator."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import pytest
import torch
from moe_reference import assert_rows_close, layer, loop_over_experts

import warploom as wl
from warploom.ops import _peer_kernels
from warploom.ops._peers import Peers, fields_for


@pytest.fixture(scope="module")
def outcomes(device, tmp_path_factory):
    """Starts the processes once, for all cases. With `--device cuda` they share one GPU."""
    folder, script = tmp_path_factory.mktemp("ranks"), Path(__file__).with_name("sharded_ranks.py")
    path = os.pathsep.join([str(Path(wl.__file__).parents[1]), os.environ.get("PYTHONPATH", "")])
    environment = {"PYTHONPATH": path.rstrip(os.pathsep), "TORCH_SYMM_MEM_ALLOW_OVERLAPPING_DEVICES": "1"}
    environment |= {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    environment |= {"CUDA_VISIBLE_DEVICES": ""} if device == "cpu" else {}
    loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=4", *loopback, script, device, folder]
    result = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(4)]


CASES = ["two ranks", "four ranks", "gradients on two ranks", "gradients on four ranks", "fp8", "peers"]
CASES += ["ranks that differ", "calls that differ", "under torch.compile", "under a checkpoint", "tangents"]
CASES += ["a rank that fails midway", "a rank that stalls", "a rank that dies"]
CASES += [
    pytest.param("the manual's example", marks=pytest.mark.simulator),
    pytest.param("NCCL", marks=pytest.mark.gpu),
    pytest.param("a peer that is late", marks=pytest.mark.gpu),
]


@pytest.mark.parametrize("name", CASES)
def test_processes(outcomes, name):
    for rank, own in enumerate(outcomes):
        assert own[name] == "passed", f"rank {rank}: {own[name]}"


@pytest.mark.gpu
def test_a_peer_that_dies_gives_the_others_an_error(outcomes):
    assert [own["a peer that dies"] for own in outcomes[:3]] == ["passed"] * 3
    assert outcomes[2]["a peer that dies under a graph"] == "passed"


def connect(ranks, room):
    fields = fields_for(ranks, room, 2, 136)
    # All but the flags start as NaN, and as ids far out of range.
    buffers = [torch.full((fields.end,), 0xFF, dtype=torch.uint8) for _ in range(ranks)]
    for buffer in buffers:
        buffer[: fields.expert] = 0
    return [Peers(buffers, rank, room, 2, 136) for rank in range(ranks)]


def replay(peers, x, w_in, w_out, weight, expert):
    """Runs the launches that a graph would hold."""
    return peers._launch(x, (w_in, w_out), (None, None), weight, expert, timeout=0.01, captured=True)


@pytest.mark.simulator
def test_four_peers_on_the_simulator():
    x, w_in, w_out, weight, expert = layer("cpu", experts=8)
    expert[0], expert[1, 0] = 8, -(2**32)
    calls = [(expert, [0, 18, 18, 23, 40]), (torch.full_like(expert, 5), [0, 2, 20, 38, 40])]

    def rank(peers):
        own = slice(2 * peers.rank, 2 * peers.rank + 2)
        for ids, starts in calls:
            tokens = slice(*starts[peers.rank : peers.rank + 2])
            with wl.check():
                yield peers(x[tokens], w_in[own], w_out[own], weight[tokens], ids[tokens], timeout=600)

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(list, map(rank, connect(4, room=18))))
    for (ids, _), parts in zip(calls, zip(*results)):
        assert_rows_close(torch.cat(parts), loop_over_experts(x, w_in, w_out, weight, ids))


@pytest.mark.simulator
def test_one_peer_gives_what_moe_gives():
    arguments = layer("cpu")
    assert torch.equal(connect(1, room=40)[0](*arguments, timeout=600), wl.ops.moe(*arguments))


@pytest.mark.simulator
def test_a_missing_peer_is_an_error():
    with pytest.raises(RuntimeError, match="rank 0 could not exchange .* timeout of 0.01 s"):
        connect(4, room=40)[0](*layer("cpu"), timeout=0.01)


@pytest.mark.simulator
def test_a_rank_that_gave_up_gives_a_late_one_no_answer():
    (early, late), arguments = connect(2, room=40), layer("cpu")
    with pytest.raises(RuntimeError, match="rank 0 could not exchange"):
        early(*arguments, timeout=0.01)
    assert (late.buffers[1][late.fields.answers :] == 0xFF).all()
    # It finds everyone's tokens, and so gets as far as waiting for the answers.
    with pytest.raises(RuntimeError, match="rank 1 could not exchange"):
        late(*arguments, timeout=0.01)
    # Both flags of rank 0 have been raised by now, but for a call that is over.
    before = [buffer.clone() for buffer in early.buffers]
    with pytest.raises(RuntimeError, match="out of step"):
        early(*layer("cpu", seed=1), timeout=600)
    with pytest.raises(wl.KernelFault, match="a rank did not answer"):
        replay(early, *layer("cpu", seed=1))
    assert all(map(torch.equal, before, early.buffers))


@pytest.mark.simulator
def test_a_missing_peer_traps_in_a_graph():
    with pytest.raises(wl.KernelFault, match="a rank did not answer within the timeout"):
        replay(connect(4, room=40)[0], *layer("cpu"))


@pytest.mark.simulator
def test_a_peer_that_was_interrupted_sends_nothing_more():
    """Its second signal would complete a count that should have waited for the other rank."""
    peers = connect(2, room=40)[0]
    with mock.patch.object(peers, "_await", side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
        peers(*layer("cpu"), timeout=600)
    before = [buffer.clone() for buffer in peers.buffers]
    with pytest.raises(RuntimeError, match="out of step"):
        peers(*layer("cpu"), timeout=600)
    with pytest.raises(wl.KernelFault, match="a rank did not answer"):
        replay(peers, *layer("cpu"))
    assert all(map(torch.equal, before, peers.buffers))


@pytest.mark.simulator
def test_peers_whose_tokens_differ_in_dtype_never_meet():
    for peers, dtype in zip(connect(2, room=40), (torch.bfloat16, torch.float16)):
        with pytest.raises(RuntimeError, match="not have made the same call"):
            peers(*layer("cpu", dtype=dtype), timeout=0.01)
        assert (peers.buffers[0][peers.fields.answers :] == 0xFF).all()


@pytest.mark.simulator
def test_flags_order_memory_across_gpus(lean_kernels):
    """The checker looks at one launch at a time, so it cannot see this."""
    for kernel in (_peer_kernels.send, _peer_kernels.answer, _peer_kernels.await_peers):
        kernel._forget()
    connect(1, room=40)[0](*layer("cpu"), timeout=600)
    ptx = {kernel.name.removeprefix("wl_"): kernel.asm["ptx"] for kernel in lean_kernels}
    assert all("red.release.sys" in ptx[name] for name in ("send", "answer"))
    assert "ld.acquire.sys" in ptx["await_peers"]


def test_bad_arguments_are_named(device):
    _, w_in, w_out, *_ = layer(device)
    for error, message, options in [
        (ValueError, "`transport` is 'rdma'", {"transport": "rdma"}),
        (ValueError, "`timeout` is 0", {"timeout": 0}),
        (TypeError, "`timeout` must be a number", {"timeout": None}),
        (RuntimeError, "needs `torch.distributed.init_process_group`", {}),
    ]:
        with pytest.raises(error, match=message):
            wl.ops.ShardedExperts(w_in, w_out, **options)
