"""`route`, `dispatch`, `grouped_matmul` and `combine`, each against plain PyTorch."""

import itertools

import pytest
import torch
import torch.nn.functional as F
from moe_reference import assert_rows_close, layer, quantized

import warploom as wl

pytestmark = pytest.mark.usefixtures("lean_kernels")


@pytest.mark.parametrize(("experts", "k", "normalize"), [(60, 4, True), (128, 3, False), (1, 1, True)])
def test_route_and_its_gradient(device, experts, k, normalize):
    torch.manual_seed(0)
    logits = torch.randn(19, experts, device=device, requires_grad=True)
    weight, expert = wl.ops.route(logits, k, normalize)
    want, ids = logits.softmax(1).topk(k)
    want = want / want.sum(1, keepdim=True) if normalize else want
    assert torch.equal(expert, ids)
    torch.testing.assert_close(weight, want)
    grad = torch.randn_like(want)
    torch.testing.assert_close(*(torch.autograd.grad(out, logits, grad) for out in (weight, want)))


def test_route_gives_distinct_ids_in_range_whatever_the_logits(device):
    logits = torch.zeros(4, 60, device=device)
    logits[1], logits[2, :59], logits[3, 7] = -torch.inf, -torch.inf, torch.nan
    weight, expert = wl.ops.route(logits, 4)
    assert expert.tolist() == [[0, 1, 2, 3], [0, 1, 2, 3], [59, 0, 1, 2], [7, 0, 1, 2]]
    assert weight[[0, 2]].tolist() == [[0.25] * 4, [1, 0, 0, 0]] and weight[[1, 3]].isnan().all()


@pytest.mark.parametrize(("tokens", "experts"), [(3, 20), (530, 150), (1030, 150), (8300, 3)])
def test_dispatch_is_a_stable_sort_that_skips_bad_ids(device, tokens, experts):
    torch.manual_seed(0)
    x, expert = torch.randn(tokens, 5, device=device), torch.randint(-1, experts + 1, (tokens, 2), device=device)
    expert[1, 0], expert[2, 1] = 2**32, -(2**32)  # Zero, if cut to 32 bits.
    rows, ends, place, scale = wl.ops.dispatch(x, expert, experts)
    valid = (expert >= 0) & (expert < experts)
    order = expert.where(valid, experts).flatten().argsort(stable=True)
    assert torch.equal(rows, x[order // 2] * valid.flatten()[order, None]) and scale is None
    assert torch.equal(ends, expert[valid].bincount(minlength=experts).cumsum(0))
    assert torch.equal(place, order.argsort().view_as(expert).where(valid, -1))


def test_dispatch_quantizes_each_block_of_a_row(device):
    x, *_, expert = layer(device)
    x[3], x[:, 128:] = 0, x[:, 128:] * 50
    rows, _, place, scale = wl.ops.dispatch(x, expert, 3, fp8=True)
    narrow, want, _ = quantized(x, rows=1)
    assert torch.equal(scale[place[:, 1]], want) and torch.equal(rows.float()[place[:, 1]], narrow.float())


@pytest.mark.parametrize("k", [2, 9])
def test_dispatch_and_combine_have_gradients(device, k):
    x, *_, weight, expert = layer(device, tokens=13, k=k, dtype=torch.float32)
    expert[0], expert[1, 0], weight[0] = -1, 3, torch.nan
    inputs, factors = (x.requires_grad_(), weight.requires_grad_()), torch.randn(13 * k, 136, device=device)
    rows, _, place, _ = wl.ops.dispatch(x, expert, 3)
    got = wl.ops.combine(rows * factors, weight, place)
    want = (x[:, None] * factors[place] * weight.where(place >= 0, 0)[:, :, None]).sum(1)
    torch.testing.assert_close(got, want)
    grad = torch.randn_like(want)
    torch.testing.assert_close(*(torch.autograd.grad(out, inputs, grad) for out in (got, want)), rtol=1e-4, atol=1e-4)


def test_combine_skips_places_outside_the_rows(device):
    rows, place = torch.ones(3, 16, device=device), torch.tensor([[0, 3], [-2, 2**32]], device=device)
    assert wl.ops.combine(rows, torch.ones(2, 2, device=device), place).sum(1).tolist() == [16, 0]


def product(rows, w, ends, activation=None):
    parts = [rows[start:end].float() @ w[e].float().T for e, (start, end) in enumerate(itertools.pairwise([0, *ends]))]
    out = F.pad(torch.cat(parts), (0, 0, 0, len(rows) - ends[-1]))
    return out if activation is None else F.silu(out.chunk(2, 1)[0]) * out.chunk(2, 1)[1]


@pytest.mark.parametrize("activation", [None, "swiglu"])
@pytest.mark.parametrize(("count", "ends"), [(30, [3, 3, 24, 25]), (300, [141, 290])])
def test_grouped_matmul_and_its_gradients(device, count, ends, activation):
    rows, w, *_ = layer(device, tokens=count, inner=136, experts=len(ends))
    rows[ends[-1] :] = torch.nan
    inputs = rows.requires_grad_(), w.requires_grad_()
    got = wl.ops.grouped_matmul(rows, w, torch.tensor(ends, device=device), activation)
    want = product(rows, w, ends, activation)
    assert_rows_close(got, want)
    grad = torch.randn_like(got)
    for ours, theirs in zip(torch.autograd.grad(got, inputs, grad), torch.autograd.grad(want, inputs, grad.float())):
        assert_rows_close(ours.flatten(1), theirs.flatten(1))


def test_ends_are_clamped(device):
    rows, w, *_ = layer(device, tokens=30, inner=136, experts=4)
    ends = torch.tensor([-5, 20, 7, 2**31 - 1], dtype=torch.int32, device=device)
    assert_rows_close(wl.ops.grouped_matmul(rows, w, ends), product(rows, w, [0, 20, 20, 30]))


@pytest.mark.parametrize(("count", "inner", "activation"), [(20, 128, "swiglu"), (200, 128, "swiglu"), (200, 84, None)])
def test_block_scales(device, count, inner, activation):
    rows, w, *_ = layer(device, tokens=count, hidden=272, inner=inner, experts=2)
    # Neighbouring blocks get scales that are far apart.
    rows[1::2] *= 3
    rows[:, :128] *= 0.3
    w[:, 128:] *= 4
    w[1, :, 128:256] *= 0.2
    (narrow_rows, scale_rows, exact_rows), (w, scale_w, exact_w) = quantized(rows, rows=1), quantized(w)
    ends = [count // 4, count - 2]
    arguments = w, torch.tensor(ends, device=device), activation
    got = wl.ops.grouped_matmul(narrow_rows, *arguments, scale_rows=scale_rows, scale_w=scale_w)
    assert_rows_close(got, product(exact_rows, exact_w, ends, activation))

    # Wider rows are quantized in the same way, and their gradient passes straight through that.
    again = wl.ops.grouped_matmul(rows.requires_grad_(), *arguments, scale_w=scale_w)
    assert torch.equal(again, got)
    if count == 20:
        outputs, grad = (again.float(), product(rows, exact_w, ends, activation)), torch.randn_like(got).float()
        assert_rows_close(*(torch.autograd.grad(out, rows, grad)[0] for out in outputs))


def test_parts_of_nothing(device):
    x, w, _, weight, expert = layer(device, tokens=0)
    assert [tuple(x.shape) for x in wl.ops.route(torch.zeros(0, 5, device=device), 2)] == [(0, 2), (0, 2)]
    rows, ends, place, _ = wl.ops.dispatch(x.requires_grad_(), expert, 3)
    out = wl.ops.combine(wl.ops.grouped_matmul(rows, w.requires_grad_(), ends, "swiglu"), weight, place)
    assert ends.tolist() == [0, 0, 0] and out.shape == (0, 72)
    of_x, of_w = torch.autograd.grad(out.sum(), (x, w))
    assert of_x.shape == x.shape and torch.equal(of_w, torch.zeros_like(w))


def test_bad_arguments_are_named(device):
    x, w, _, weight, expert = layer(device, hidden=128, inner=128)
    ends, (narrow, scale, _) = torch.tensor([1, 2, 3], device=device), quantized(w)
    for error, message, call in [
        (ValueError, "`k` is 3, and must be from 1 to 2", lambda: wl.ops.route(weight, 3)),
        (TypeError, "`logits` must be a tensor", lambda: wl.ops.route([1.0], 1)),
        (TypeError, "`expert` is torch.float32", lambda: wl.ops.dispatch(x, weight, 3)),
        (ValueError, "with tokens = 40", lambda: wl.ops.dispatch(x, expert[1:], 3)),
        (ValueError, "`experts` is 0", lambda: wl.ops.dispatch(x, expert, 0)),
        (ValueError, "with experts = 3", lambda: wl.ops.grouped_matmul(x, w, ends[1:])),
        (ValueError, "with K = 128", lambda: wl.ops.grouped_matmul(x[:, :64], w, ends)),
        (ValueError, "multiples of 8 and 8", lambda: wl.ops.grouped_matmul(x, w[:, :12], ends)),
        (ValueError, "`activation` is 'relu'", lambda: wl.ops.grouped_matmul(x, w, ends, "relu")),
        (ValueError, "needs `scale_w`", lambda: wl.ops.grouped_matmul(x, narrow, ends)),
        (TypeError, "`scale_w` is for fp8", lambda: wl.ops.grouped_matmul(x, w, ends, scale_w=scale)),
        (ValueError, "blocks down = 2", lambda: wl.ops.grouped_matmul(x, narrow, ends, scale_w=scale[:, :1])),
        (ValueError, "`weight` has shape", lambda: wl.ops.combine(x, weight[:, :1], expert)),
        (NotImplementedError, "cannot carry", lambda: wl.ops.dispatch(x.requires_grad_(), expert, 3, fp8=True)),
    ]:
        with pytest.raises(error, match=message):
            call()
