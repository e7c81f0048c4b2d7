"""`ShardedExperts` in four processes on this machine, and its peer transport with four ranks on the simulator."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from moe_reference import assert_rows_close, layer, loop_over_experts

import warploom as wl
from warploom.ops import _peers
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
CASES += ["ranks that differ", "a rank that stalls", "a rank that dies"]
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
    with pytest.raises(RuntimeError, match="rank 0 could not exchange"):
        early(*layer("cpu", seed=1), timeout=600)
    assert all(map(torch.equal, before, early.buffers))


@pytest.mark.simulator
def test_a_missing_peer_traps_where_the_host_cannot_ask(monkeypatch):
    monkeypatch.setattr(_peers, "is_captured", lambda x: True)
    with pytest.raises(wl.KernelFault, match="a rank did not answer within the timeout"):
        connect(4, room=40)[0](*layer("cpu"), timeout=0.01)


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
