"""`moe`, as one kernel and in parts, against a plain PyTorch loop and a Hugging Face block."""

import pytest
import torch
from moe_reference import assert_rows_close, layer, loop_over_experts, quantized

import warploom as wl
from warploom.ops import _moe_launch
from warploom.ops._moe_config import Crew

pytestmark = pytest.mark.usefixtures("lean_kernels")


def check_both_schedules(*arguments):
    overlapped, in_parts = (wl.ops.moe(*arguments, overlap=overlap) for overlap in (True, False))
    assert_rows_close(in_parts, loop_over_experts(*arguments))
    assert torch.equal(overlapped, in_parts)


@pytest.mark.parametrize(
    "sizes",
    [{}, {"tokens": 200, "hidden": 328, "inner": 136, "experts": 2}, {"k": 11, "experts": 9, "dtype": torch.half}],
)
def test_matches_a_loop_over_experts(device, sizes):
    check_both_schedules(*layer(device, **sizes))


@pytest.mark.parametrize("ids", [[1], [0, 2], [-1, 3, 2**32, 1], [3]], ids=["one", "idle", "bad", "all bad"])
def test_no_token_is_dropped_and_bad_ids_are_skipped(device, ids):
    *arguments, weight, expert = layer(device)
    expert = torch.tensor(ids, device=device)[torch.randint_like(expert, len(ids))]
    check_both_schedules(*arguments, weight.where((expert >= 0) & (expert < 3), torch.nan), expert)


def test_one_bad_token_spoils_no_other(device):
    x, *others = layer(device)
    want = loop_over_experts(x, *others)
    x[7] = torch.nan
    for overlap in (True, False):
        got = wl.ops.moe(x, *others, overlap=overlap)
        assert got[7].isnan().all()
        assert_rows_close(got[torch.arange(40) != 7], want[torch.arange(40) != 7])


@pytest.mark.parametrize("sizes", [{"tokens": 0}, {"k": 0}, {"inner": 0}])
def test_nothing_to_do(device, sizes):
    check_both_schedules(*layer(device, **sizes))


def test_any_strides_and_ids_of_32_bits(device):
    x, w_in, w_out, weight, expert = layer(device)
    strided = [tensor.mT.contiguous().mT for tensor in (x, w_in, w_out, weight, expert.int())]
    check_both_schedules(*strided)
    check_both_schedules(torch.cat([x, x], 1)[:, 136:], w_in, w_out, weight, expert)


@pytest.mark.parametrize("crew", [Crew(1, 1, 1, 0, 0), Crew(6, 300, 9, 299, 2)])
def test_any_number_of_blocks_may_be_resident(device, crew):
    """A checked launch holds four blocks at a time and starts them out of order, and a GPU holds fewer than 300."""
    arguments = layer(device)
    assert torch.equal(_moe_launch.overlapped(*arguments, crew=crew), wl.ops.moe(*arguments, overlap=False))


@pytest.mark.parametrize("mean", [84, 132])
def test_groups_that_end_at_and_just_past_a_piece_or_a_tile(device, mean):
    """On Hopper these means choose tiles of 96 and 144 rows, whose pieces are a third of that."""
    tile = 96 if mean < 96 else 144
    counts = [tile // 3, tile // 3 + 1, tile, tile + 1]
    counts.append(5 * mean - sum(counts))
    *arguments, _ = layer(device, tokens=5 * mean, hidden=72, experts=5, k=1)
    expert = torch.arange(5).repeat_interleave(torch.tensor(counts))[torch.randperm(5 * mean), None]
    check_both_schedules(*arguments, expert.to(device))


def test_gradients(device):
    *inputs, expert = layer(device)
    expert[expert == 1], expert[0, 0] = 2, -1
    inputs = [tensor.requires_grad_() for tensor in inputs]
    got, want = wl.ops.moe(*inputs, expert), loop_over_experts(*inputs, expert)
    assert_rows_close(got, want)
    grad = torch.randn_like(got)
    for ours, theirs in zip(torch.autograd.grad(got, inputs, grad), torch.autograd.grad(want, inputs, grad.float())):
        rows = 1 if ours.dtype == torch.float32 else len(ours)
        assert_rows_close(ours.reshape(rows, -1), theirs.reshape(rows, -1))


@pytest.mark.parametrize("tokens", [10, 100])
def test_fp8(device, tokens):
    x, w_in, w_out, weight, expert = layer(device, tokens=tokens, hidden=272, inner=128, experts=2)
    (w_in, scale_in, exact_in), (w_out, scale_out, exact_out) = quantized(w_in), quantized(w_out)
    arguments, scales = (x, w_in, w_out, weight, expert), {"scale_in": scale_in, "scale_out": scale_out}
    got = wl.ops.moe(*arguments, **scales)
    # Rounding to fp8 moves an element by 2**-4 at most. The reference leaves that out for the hidden rows alone.
    assert_rows_close(got, loop_over_experts(quantized(x, rows=1)[2], exact_in, exact_out, weight, expert), 2**-4)
    x.requires_grad_()
    assert torch.equal(wl.ops.moe(*arguments, **scales), got)


def test_matches_a_hugging_face_block(device, needs):
    qwen = needs("transformers.models.qwen3_moe.modeling_qwen3_moe")
    sizes = {"hidden_size": 136, "moe_intermediate_size": 72, "num_experts": 6, "num_experts_per_tok": 2}
    block = qwen.Qwen3MoeSparseMoeBlock(qwen.Qwen3MoeConfig(**sizes, norm_topk_prob=True)).to(device)
    x, w_in, w_out, *_ = layer(device, experts=6)
    gate = torch.randn(6, 136, device=device) / 8
    block.load_state_dict({"gate.weight": gate, "experts.gate_up_proj": w_in, "experts.down_proj": w_out})
    want = block(x.float()[None])[0]
    for overlap in (True, False):
        assert_rows_close(wl.ops.moe(x, w_in, w_out, *wl.ops.route(x.float() @ gate.T, 2), overlap=overlap), want)


def test_traces_as_one_graph(device):
    x, w_in, w_out, *_ = layer(device)

    def block(x):
        return wl.ops.moe(x, w_in, w_out, *wl.ops.route(x[:, :3], 2))

    compiled = torch.compile(block, fullgraph=True, backend="aot_eager")
    assert torch.equal(compiled(x), block(x))
    x.requires_grad_()
    assert torch.equal(*(torch.autograd.grad(run(x).sum(), x)[0] for run in (compiled, block)))


def test_bad_arguments_are_named(device):
    x, w_in, w_out, weight, expert = layer(device)
    for error, message, arguments in [
        (TypeError, "`x` is torch.float32", (x.float(), w_in, w_out, weight, expert)),
        (ValueError, r"must be \[tokens, hidden\]", (x[None], w_in, w_out, weight, expert)),
        (TypeError, "`w_in` is torch.float16", (x, w_in.half(), w_out, weight, expert)),
        (ValueError, "with inner = 72", (x, w_in, w_out.mT, weight, expert)),
        (ValueError, "multiples of 16 and 8", (x, w_in[:, :8], w_out[:, :, :4], weight, expert)),
        (ValueError, r"`len\(w_in\)` is 0", (x, w_in[:0], w_out[:0], weight, expert)),
        (TypeError, "`expert` is torch.float32", (x, w_in, w_out, expert, weight)),
        (ValueError, "`weight` is on meta", (x, w_in, w_out, weight.to("meta"), expert)),
    ]:
        with pytest.raises(error, match=message):
            wl.ops.moe(*arguments)


@pytest.mark.gpu
@pytest.mark.parametrize("overlap", [True, False])
def test_a_cuda_graph_follows_new_routing(device, overlap):
    arguments = layer(device, tokens=1500, hidden=1024, inner=384, experts=24, k=4)
    wl.ops.moe(*arguments, overlap=overlap)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = wl.ops.moe(*arguments, overlap=overlap)
    for highest in (24, 1, 30, 3):
        arguments[0].normal_()
        arguments[-1].random_(highest)
        graph.replay()
        assert_rows_close(out, loop_over_experts(*arguments))
