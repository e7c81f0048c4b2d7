"""Attention is as accurate as PyTorch's own kernel, for every mask, tiling and way of packing."""

import itertools

import pytest
import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode

import warploom as wl
from warploom.ops import _attention
from warploom.ops._attention_launch import backward_into, forward_into

pytestmark = pytest.mark.usefixtures("lean_kernels")

HALF, BRAIN, FP8 = torch.float16, torch.bfloat16, torch.float8_e4m3fn


def operands(device, heads, k_heads, q_length, k_length, dim, dtype=HALF, batch=1):
    generator = torch.Generator().manual_seed(q_length + k_length)
    shapes = [(batch, heads, q_length, dim), *[(batch, k_heads, k_length, dim)] * 2]
    return [torch.randn(shape, generator=generator).to(device, dtype) for shape in shapes]


def visibility(q_length, k_length, causal=False, window=None, q_offsets=None, k_offsets=None):
    if q_offsets is not None:
        lengths = zip(q_offsets.diff().tolist(), (q_offsets if k_offsets is None else k_offsets).diff().tolist())
        return torch.block_diag(*(visibility(*pair, causal, window) for pair in lengths))
    ahead = torch.arange(k_length) - torch.arange(k_length - q_length, k_length)[:, None]
    return ((ahead <= 0) | (not causal)) & (ahead.abs() < (window or 2**30))


def pytorch(q, k, v, scale=None, **mask):
    visible = visibility(q.shape[2], k.shape[2], **mask).to(q.device)
    k, v = (x.repeat_interleave(q.shape[1] // k.shape[1], 1) for x in (k, v))
    blind = ~visible.any(1, keepdim=True)
    if scale is not None and scale < 0:  # PyTorch's GPU kernel gives NaN for a negative scale.
        q, scale = -q, -scale
    return F.scaled_dot_product_attention(q, k, v, visible | blind, scale=scale) * ~blind


def with_gradients(function, inputs, **options):
    inputs = [x.detach().requires_grad_() for x in inputs]
    out = function(*inputs, **options)
    # Exact in every dtype, so that the reference differentiates the same thing.
    dout = torch.randn(out.shape, generator=torch.Generator().manual_seed(1)).to(BRAIN).to(HALF)
    return [out.detach(), *torch.autograd.grad(out, inputs, dout.to(out))]


def assert_accurate(inputs, backward=True, **options):
    def results(function, tensors):
        return with_gradients(function, tensors, **options) if backward else [function(*tensors, **options)]

    exact = results(pytorch, [x.double() for x in inputs])
    for got, peer, want in zip(results(wl.ops.attention, inputs), results(pytorch, inputs), exact):
        assert got.dtype == peer.dtype and got.shape == peer.shape
        assert (got - want).norm() <= 2 * (peer - want).norm()


@pytest.mark.parametrize(
    ("sizes", "dtype", "options"),
    [
        ((1, 1, 130, 370, 128), BRAIN, {}),
        ((2, 1, 300, 300, 128), BRAIN, {"causal": True}),
        ((1, 1, 200, 70, 128), BRAIN, {"causal": True, "scale": 0.2}),
        ((2, 2, 70, 270, 64), HALF, {"causal": True}),
        ((1, 1, 50, 33, 40), HALF, {"scale": -0.1}),
        ((1, 1, 100, 170, 256), HALF, {"causal": True}),
        ((1, 1, 200, 700, 64), HALF, {"causal": True, "window": 500}),
        ((1, 1, 260, 260, 64), HALF, {"window": 20}),
    ],
    ids=str,
)
def test_values_and_gradients(device, sizes, dtype, options):
    assert_accurate(operands(device, *sizes, dtype), **options)


@pytest.mark.gpu
@pytest.mark.parametrize("dim", [64, 128, 256])
@pytest.mark.parametrize("options", [{}, {"causal": True}, {"causal": True, "window": 700}], ids=str)
def test_large_tensors(device, dim, options):
    assert_accurate(operands(device, 12, 4, 1500, 1700, dim, BRAIN, batch=2), **options)


@pytest.mark.parametrize(
    ("sizes", "batch", "options"),
    [
        ((4, 1, 1, 1400, 64), 1, {}),
        ((4, 2, 3, 1300, 64), 1, {"causal": True}),
        ((24, 1, 3, 300, 128), 2, {"causal": True, "window": 100}),
    ],
    ids=str,
)
def test_decoding(device, sizes, batch, options):
    assert_accurate(operands(device, *sizes, batch=batch), backward=False, **options)


@pytest.mark.parametrize(
    ("q_lengths", "k_lengths", "dim", "options"),
    [
        ([0, 135, 0, 3, 64, 0], None, 64, {"causal": True}),
        ([5, 0, 70, 9], [140, 20, 30, 0], 128, {}),
        ([60, 7], None, 256, {"window": 9}),
    ],
    ids=str,
)
def test_packed_sequences(device, q_lengths, k_lengths, dim, options):
    def offsets(lengths):
        return lengths and torch.tensor([0, *itertools.accumulate(lengths)], dtype=torch.int32, device=device)

    inputs = operands(device, 2, 1, sum(q_lengths), sum(k_lengths or q_lengths), dim)
    assert_accurate(inputs, q_offsets=offsets(q_lengths), k_offsets=offsets(k_lengths), **options)


@pytest.mark.parametrize("dim", [64, 128, 256])
def test_fp8(device, dim):
    inputs = operands(device, 1, 1, 70, 200, dim, FP8)
    got, want = wl.ops.attention(*inputs, causal=True), pytorch(*(x.double() for x in inputs), causal=True)
    peer = pytorch(*(x.to(BRAIN) for x in inputs), causal=True)
    assert got.dtype == BRAIN and (got - want).norm() <= 2 * (peer - want).norm()
    with pytest.raises(NotImplementedError, match="no backward pass for torch.float8_e4m3fn"):
        with_gradients(wl.ops.attention, inputs)


@pytest.mark.hopper
@pytest.mark.parametrize(
    ("dim", "options"), [(64, {"causal": True, "window": 150}), (128, {}), (240, {"causal": True})], ids=str
)
def test_fast_fp8_errs_only_by_rounding_the_probabilities(device, dim, options):
    q, k, v = inputs = operands(device, 2, 1, 70, 300, dim, FP8)
    got, want = wl.ops.attention(*inputs, fast_fp8=True, **options), pytorch(*(x.double() for x in inputs), **options)
    scores = (q.double() @ k.double().mT * dim**-0.5).masked_fill(
        ~visibility(70, 300, **options).to(device), -torch.inf
    )
    powers = (scores - scores.amax(-1, True)).exp() * 256
    peer = powers.to(FP8).double() @ v.double() / powers.sum(-1, True)
    assert 0.5 < (got - want).norm() / (peer - want).norm() < 2


def test_fp8_decoding(device):
    inputs = operands(device, 4, 1, 1, 700, 128, FP8)
    got, want = wl.ops.attention(*inputs), pytorch(*(x.double() for x in inputs))
    assert (got - want).norm() <= 2 * (pytorch(*(x.to(BRAIN) for x in inputs)) - want).norm()


@pytest.mark.parametrize("q_length", [3, 40])
def test_results_may_be_laid_out_by_token(device, q_length):
    q, k, v = inputs = operands(device, 2, 2, q_length, 40, 64)
    out, *gradients = got = [torch.empty_like(x.transpose(1, 2).contiguous()).transpose(1, 2) for x in [q, *inputs]]
    lse = torch.empty(q.shape[:3], device=device)
    forward_into(out, lse, q, k, v, True, None, None, None, None)
    backward_into(*gradients, q, q, k, v, out, lse, None, None, True, None, None)
    leaves = [x.detach().requires_grad_() for x in inputs]
    want = wl.ops.attention(*leaves, causal=True)
    torch.testing.assert_close(got, [want, *torch.autograd.grad(want, leaves, q)], rtol=0, atol=0)


def test_memory_is_linear_in_the_length(device, monkeypatch):
    class Meter(TorchDispatchMode):
        allocated = 0

        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            result = operator(*args, **kwargs or {})
            self.allocated += 0 if operator.is_view else result.nbytes
            return result

    # Only PyTorch allocates, so no kernel need run.
    monkeypatch.setattr(wl.JITFunction, "__getitem__", lambda kernel, grid: lambda *args, **options: None)

    def allocated(length):
        x = torch.empty(1, 8, length, 128, dtype=BRAIN, device=device)
        with Meter() as meter:
            out, lse = _attention.forward(x, x, x, True, None, None, None, None)
            _attention.backward(out, x, x, x, out, lse, None, None, True, None, None)
        return (meter.allocated - 4) / x.nbytes

    # The output and three gradients, fp32 sums for one of them, three numbers for each query, and one counter.
    assert allocated(2**14) == allocated(2**16) == 6 + 3 * 4 / 256


def test_strided_tensors(device):
    q, k, v = operands(device, 2, 2, 40, 40, 64, batch=2)
    by_token, odd = q.transpose(1, 2).contiguous().transpose(1, 2), F.pad(k, (1, 0))[..., 1:]
    assert_accurate([by_token, odd, v[:1].expand_as(v)])


@pytest.mark.parametrize(("batch", "q_length", "k_length"), [(0, 4, 4), (1, 0, 4), (1, 4, 0)])
def test_empty_tensors(device, batch, q_length, k_length):
    inputs = operands(device, 2, 1, q_length, k_length, 64, batch=batch)
    for got, x in zip(with_gradients(wl.ops.attention, inputs), [inputs[0], *inputs]):
        assert torch.equal(got, torch.zeros_like(x))


@pytest.mark.parametrize("size", [1e2, 1e4, 1e12])
def test_very_large_logits_pick_one_key(device, size):
    q, k, v = operands(device, 1, 1, 40, 200, 128, BRAIN)
    out, *gradients = with_gradients(wl.ops.attention, [q * size, k * size, v])
    torch.testing.assert_close(out, pytorch((q * size).double(), (k * size).double(), v.double()).to(BRAIN))
    assert all(gradient.isfinite().all() for gradient in gradients)


def test_autocast_rounds_the_inputs(device):
    q, k, v = inputs = operands(device, 1, 1, 40, 40, 64)
    with torch.autocast(device, HALF):
        got = wl.ops.attention(q.float(), k.float(), v)
    assert torch.equal(got, wl.ops.attention(*inputs))


def test_the_operator_traces(device):
    inputs = operands(device, 1, 1, 40, 40, 64)
    compiled = torch.compile(wl.ops.attention, backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(with_gradients(compiled, inputs), with_gradients(wl.ops.attention, inputs))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: wl.ops.attention(*[x.float()] * 3), TypeError, "`q` is torch.float32"),
        (lambda x: wl.ops.attention(x, x.to(BRAIN), x), TypeError, "must have one dtype"),
        (lambda x: wl.ops.attention(x[0], x, x), ValueError, r"must be \[batch, heads, length, dim\]"),
        (lambda x: wl.ops.attention(x, x, x[..., :8]), ValueError, "`k` and `v` must have one shape"),
        (lambda x: wl.ops.attention(x, x[:, :2], x[:, :2]), ValueError, "heads of `q` must be a multiple"),
        (lambda x: wl.ops.attention(*[x[..., :12]] * 3), ValueError, "head size must be a multiple of 8"),
        (lambda x: wl.ops.attention(x, x, x, window=0), ValueError, "`window` must be at least 1"),
        (lambda x: wl.ops.attention(x, x, x, scale=torch.nan), ValueError, "`scale` must be"),
        (lambda x: wl.ops.attention(x, x, x, q_offsets=x[0, 0, 0]), TypeError, "`q_offsets` is torch.float16"),
        (lambda x: wl.ops.attention(x, x, x, q_offsets=torch.tensor([0, 3, 2, 4])), ValueError, "must rise from 0"),
        (lambda x: wl.ops.attention(x, x, x, k_offsets=torch.tensor([0, 4])), ValueError, "needs `q_offsets`"),
    ],
)
def test_refusals_name_the_argument(call, error, message):
    with pytest.raises(error, match=message):
        call(torch.ones(1, 3, 4, 16, dtype=HALF))
