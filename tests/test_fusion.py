"""What the `torch.compile` backend fuses, and what it leaves to PyTorch."""

import importlib.metadata
import re
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from fusion_checks import assert_same, compiled, widened, with_gradients
from torch.utils.checkpoint import checkpoint

import warploom as wl
from warploom.fusion import _products

HALF = torch.bfloat16


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def launches(function, *args):
    """Checks the result, and counts the kernels that made it. None of its operators may run in PyTorch."""
    programs = []

    def backend(module, inputs):
        return wl.fusion._backend.compile_graph(module, inputs, lambda _, graph: programs.append(graph))

    torch.compiler.reset()
    with torch.no_grad():
        assert_same(torch.compile(function, backend=backend)(*args), function(*args), function(*widened(args)))
    (translation,) = map(wl.fusion._translate.Translation, programs)
    assert not translation.calls
    return [launch["kind"] for launch in translation.plan["launches"]]


def by_hand(x):
    powers = (x - x.amax(-1, keepdim=True)).exp()
    return powers / powers.sum(-1, keepdim=True)


def test_the_entry_point_names_the_backend():
    project = (Path(__file__).parents[1] / "pyproject.toml").read_text()
    value = re.search(r'\[project.entry-points.torch_dynamo_backends]\nwarploom = "(.*)"', project)[1]
    assert importlib.metadata.EntryPoint("warploom", value, "").load() is torch._dynamo.lookup_backend("warploom")


def test_a_mode_is_refused():
    with pytest.raises(torch._dynamo.exc.BackendCompilerFailed, match="no modes or options"):
        compiled(torch.nn.ReLU(), mode="max-autotune")(torch.ones(2))


@pytest.mark.simulator
def test_a_linear_layer_with_gelu_is_one_kernel_and_so_is_a_softmax_by_hand():
    layer = torch.nn.Sequential(torch.nn.Linear(64, 96), torch.nn.GELU()).to(HALF)
    for function, x in [(layer, torch.randn(3, 20, 64).to(HALF)), (by_hand, torch.randn(3, 20, 64))]:
        with torch.no_grad(), wl.profile() as profile:
            assert_same(compiled(function)(x), function(x))
        assert len(profile.kernels) == 1


@pytest.mark.parametrize("width", [33, 9000])
def test_reductions_take_in_what_comes_before_and_after(width, device):
    def block(x, y, gain):
        total = x + y
        return total, by_hand(F.layer_norm(total, [width], gain) * 2).to(x.dtype)

    x, y, gain = torch.randn(3, width, device=device), *torch.randn(2, width, device=device)
    assert launches(block, x, y, gain) == ["reduction"]


def test_a_chain_with_broadcasts_views_and_casts_is_one_kernel(device):
    def chain(x, y, counts):
        return (x.T[1:, ::2].half().float() * y[:, None] + counts).sigmoid().reshape(2, 2, 3).flip(0).transpose(0, 2)

    args = torch.randn(6, 5), torch.randn(4), torch.arange(3)
    assert launches(chain, *(x.to(device) for x in args)) == ["pointwise"]


def test_an_empty_piece_does_not_split_a_concatenation(device):
    args = torch.empty(0, device=device), torch.randn(2, 3, 4, device=device).half()
    assert launches(lambda cache, x: torch.cat([cache, x * 2, x], -2) + 1, *args) == ["pointwise"]


def test_gating_and_a_residual_join_the_products(device):
    def feed_forward(x, gate, up, down, bias):
        return x + F.linear(F.silu(F.linear(x, gate)) * F.linear(x, up), down, bias)

    shapes = [(2, 40, 64), (128, 64), (128, 64), (64, 128), (64,)]
    args = [torch.randn(shape, device=device).div(4).to(HALF) for shape in shapes]
    assert launches(feed_forward, *args) == ["matmul"] * 3


@pytest.mark.parametrize(("rows", "columns"), [(35, 131), (32, 100)])
def test_a_result_whose_rows_are_not_aligned(rows, columns, device, monkeypatch):
    monkeypatch.setattr(_products, "STAGGERED_SIDE", 16)
    shapes = [(rows, 32), (columns, 32), (columns,), (rows, columns)]
    args = [torch.randn(shape, device=device).to(HALF) for shape in shapes]
    assert launches(lambda x, weight, bias, other: F.linear(x, weight, bias).relu() + other, *args) == ["matmul"]


def test_fp32_is_multiplied_by_our_gemm_only_if_tf32_is_allowed(device):
    x = torch.randint(-4, 5, (32, 32), device=device).float()
    (fallback,) = wl.fusion.explain(lambda x: x @ x, x).fallbacks
    assert "set_float32_matmul_precision" in fallback.reason
    torch.set_float32_matmul_precision("high")
    try:
        assert launches(lambda x: (x @ x).relu(), x) == ["matmul"]
    finally:
        torch.set_float32_matmul_precision("highest")


def causal_by_mask(q, k, v):
    places = torch.arange(q.shape[2], device=q.device)
    return F.scaled_dot_product_attention(q, k, v, places[:, None] >= places)


def in_a_checkpoint(q, k, v):
    return checkpoint(lambda *x: F.scaled_dot_product_attention(*x, is_causal=True), q, k, v, use_reentrant=False)


def in_a_window(q, k, v):
    places = torch.arange(q.shape[2], device=q.device)
    return F.scaled_dot_product_attention(q, k, v, (places[:, None] - places).abs() < 20)


def as_a_module(q, k, v):
    weights, x = k.reshape(-1, 16) / 4, q[0]
    options = (None, None, None, False, 0.0, weights[:16], None)
    return F.multi_head_attention_forward(x, x, x, 16, 2, weights[:48], *options, need_weights=False)[0] * v[0]


@pytest.mark.parametrize("function", [causal_by_mask, in_a_checkpoint, as_a_module, in_a_window])
def test_attention_is_ours_where_ours_supports_the_call(function, device):
    args = [torch.randn(1, 2, 24, 16, device=device).to(HALF).requires_grad_() for _ in range(3)]
    seen = []

    def backend(module, inputs):
        return wl.fusion._backend.compile_graph(module, inputs, lambda _, graph: seen.append(str(graph.graph)))

    torch.compiler.reset()
    got = with_gradients(torch.compile(function, backend=backend), *args)
    assert_same(got, with_gradients(function, *args), with_gradients(function, *widened(args)))
    assert ["warploom.laid_out_attention" in graph for graph in seen] == [function is not in_a_window] * 2


def test_a_mask_that_changes_its_meaning_with_the_length_is_still_obeyed(device):
    fused = compiled(in_a_window, dynamic=True)
    for length in (12, 40):
        args = torch.randn(3, 2, 2, length, 16, device=device).to(HALF).unbind()
        assert_same(fused(*args), in_a_window(*args))


def test_explain_shows_groups_savings_fallbacks_and_sources(device):
    def function(x, mask):
        y = (x * 2).exp().cumsum(-1)
        return F.scaled_dot_product_attention(y, y, y, mask)

    x, mask = torch.rand(1, 1, 8, 16, device=device).to(HALF), torch.ones(8, 8, dtype=torch.bool, device=device)
    found = wl.fusion.explain(function, x, mask)
    first = found.groups[0]
    assert (first.kind, first.operators) == ("pointwise", ["mul", "exp"])
    assert (first.bytes_moved, first.bytes_saved) == (2 * x.nbytes, 2 * x.nbytes)
    reasons = {fallback.operator: fallback.reason for fallback in found.fallbacks}
    assert reasons["aten.cumsum.default"] == "it has no lowering"
    assert any("our attention needs a mask that depends on no tensor" in reason for reason in reasons.values())
    assert "tl.exp(" in first.source and first.source in str(found) + "\n" and "aten.cumsum" in str(found)
    training = wl.fusion.explain(torch.nn.Tanh(), x.requires_grad_())
    assert [graph.split()[-1] for graph in training.graphs] == ["forward", "backward"]
