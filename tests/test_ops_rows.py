"""The row operators are as accurate as PyTorch's, at every way of sharing a row."""

import pytest
import torch
import torch.nn.functional as F

import warploom as wl
from warploom.ops import _rows

pytestmark = pytest.mark.usefixtures("lean_kernels")

# Each operator, PyTorch's own, and how many vectors it takes.
OPERATORS = {
    "softmax": (wl.ops.softmax, lambda x: x.softmax(-1), 0),
    "rms_norm": (wl.ops.rms_norm, lambda x, gain: F.rms_norm(x, x.shape[-1:], gain, 1e-6), 1),
    "layer_norm": (wl.ops.layer_norm, lambda x, gain, bias: F.layer_norm(x, x.shape[-1:], gain, bias), 2),
}


def normal(*shape, dtype=torch.float32, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(dtype)


def with_gradients(function, inputs, dy):
    inputs = [x.detach().requires_grad_() for x in inputs]
    y = function(*inputs)
    return [y.detach(), *torch.autograd.grad(y, inputs, dy.to(y))]


def assert_accurate(name, x):
    """Within twice PyTorch's error, or in fp32 the error of the hardware's exponential and inverse root."""
    ours, theirs, vectors = OPERATORS[name]
    inputs = [x, *(normal(x.shape[-1], dtype=x.dtype, seed=1 + i).to(x.device) for i in range(vectors))]
    dy = normal(*x.shape, dtype=x.dtype, seed=3)
    exact = with_gradients(theirs, [tensor.double() for tensor in inputs], dy)
    for got, peer, want in zip(with_gradients(ours, inputs, dy), with_gradients(theirs, inputs, dy), exact):
        assert got.dtype == peer.dtype and got.shape == peer.shape
        assert (got - want).norm() <= 2 * (peer - want).norm() + 2**-21 * want.norm()


@pytest.mark.parametrize("name", OPERATORS)
@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((150, 3), torch.float32),
        ((2, 19, 200), torch.float16),
        ((37, 768), torch.bfloat16),
        ((3, 5001), torch.float32),
        ((43, 1027), torch.bfloat16),
        ((2, 20000), torch.bfloat16),
        ((2, 131072 + 27), torch.float16),
    ],
    ids=str,
)
def test_values_and_gradients(device, name, shape, dtype):
    assert_accurate(name, normal(*shape, dtype=dtype).to(device))


@pytest.mark.gpu
@pytest.mark.parametrize("name", OPERATORS)
@pytest.mark.parametrize("shape", [(3000, 4096), (1000, 5001), (300, 50257), (100, 131072), (3, 3_000_000)], ids=str)
def test_large_tensors(device, name, shape):
    assert_accurate(name, normal(*shape, dtype=torch.bfloat16).to(device))


@pytest.mark.parametrize("name", OPERATORS)
def test_strided_rows(device, name):
    x = normal(6, 5, 400, dtype=torch.float16).to(device)
    for view in [x[..., 200:], x[..., ::2], x[:, 1:3, :200], x[0, 0, :200].expand(4, 200)]:
        assert_accurate(name, view)


@pytest.mark.parametrize("name", OPERATORS)
@pytest.mark.parametrize("shape", [(0, 8), (3, 0)], ids=str)
def test_empty_tensors(device, name, shape):
    operator, _, vectors = OPERATORS[name]
    inputs = [torch.ones(size, device=device) for size in [shape, *[shape[1:]] * vectors]]
    y, *gradients = with_gradients(operator, inputs, inputs[0])
    assert y.shape == shape
    assert all(torch.equal(gradient, torch.zeros_like(x)) for gradient, x in zip(gradients, inputs))


@pytest.mark.parametrize("width", [200, 20000])
def test_softmax_of_masked_and_huge_logits(device, width):
    x = normal(2, width, dtype=torch.bfloat16).to(device)
    x[0, : width - 5] = -torch.inf
    x[1] *= 1e37
    torch.testing.assert_close(wl.ops.softmax(x), x.double().softmax(-1).to(x.dtype))


def test_layer_norm_of_rows_far_from_zero(device):
    x, ones = normal(2, 20000).to(device) + 1000, torch.ones(20000, device=device)
    want = F.layer_norm(x.double(), [20000]).float()
    # fp32 holds the mean to 2^-14.
    torch.testing.assert_close(wl.ops.layer_norm(x, ones, 0 * ones), want, rtol=0, atol=2**-12)


def test_layer_norm_of_constant_rows_is_the_bias(device):
    x, bias = torch.full((3, 1024), 1000.0, device=device), normal(1024).to(device)
    assert torch.equal(wl.ops.layer_norm(x, bias, bias), bias.expand_as(x))


@pytest.mark.tma
def test_a_large_card_shares_a_row_among_sixteen_blocks(device, monkeypatch, lean_kernels):
    card = _rows.card_of(torch.device(device))._replace(multiprocessors=132)
    monkeypatch.setattr(_rows, "card_of", lambda _: card)
    assert_accurate("layer_norm", normal(2, 70001, dtype=torch.bfloat16).to(device))
    assert [kernel.metadata.cluster for kernel in lean_kernels if "norm" in kernel.name] == [16, 16]


def test_vectors_may_be_wider_than_the_rows_dtype(device):
    x, gain = normal(5, 200, dtype=torch.float16).to(device), normal(200, seed=1).to(device)
    got = with_gradients(wl.ops.rms_norm, [x, gain], x)
    want = with_gradients(OPERATORS["rms_norm"][1], [x.double(), gain.double()], x)
    for tensor, exact, dtype in zip(got, want, [x.dtype, x.dtype, gain.dtype]):
        torch.testing.assert_close(tensor, exact.to(dtype))


@pytest.mark.parametrize("shape", [(), (0, 3), (7, 11), (3, 20001)], ids=str)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
def test_sum_is_exact_on_whole_numbers(device, shape, dtype):
    x = (normal(*shape) * 4).round().to(device, dtype)
    for view in [x, x.T, x[:, ::2]] if shape else [x]:
        total, gradient = with_gradients(wl.ops.sum, [view], torch.tensor(3.0))
        assert torch.equal(total, view.double().sum().to(dtype))
        assert torch.equal(gradient, torch.full_like(view, 3))


def test_the_operators_trace(device):
    def model(x, gain):
        return wl.ops.sum(wl.ops.softmax(wl.ops.layer_norm(wl.ops.rms_norm(x, gain), gain, gain)) * x)

    inputs, one = [normal(*shape, dtype=torch.float16).to(device) for shape in [(4, 200), (200,)]], torch.tensor(1.0)
    compiled = torch.compile(model, backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(with_gradients(compiled, inputs, one), with_gradients(model, inputs, one))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: wl.ops.softmax(x.double()), TypeError, "softmax: `x` is torch.float64"),
        (lambda x: wl.ops.softmax(x[0, 0]), ValueError, "`x` needs at least one axis"),
        (lambda x: wl.ops.softmax(x[0, 0].expand(2**31)), ValueError, "the limit is"),
        (lambda x: wl.ops.sum(x.int()), TypeError, "sum: `x` is torch.int32"),
        (lambda x: wl.ops.rms_norm(x, x), ValueError, r"rms_norm: `gain` has shape \[2, 8\]"),
        (lambda x: wl.ops.layer_norm(x, x[0], x[0, :4]), ValueError, r"layer_norm: `bias` has shape \[4\]"),
        (lambda x: wl.ops.layer_norm(x, x[0], None), TypeError, "`bias` must be a tensor"),
    ],
)
def test_refusals_name_the_argument(device, call, error, message):
    with pytest.raises(error, match=message):
        call(torch.ones(2, 8, device=device))


@pytest.mark.unchecked
@pytest.mark.parametrize("name", OPERATORS)
@pytest.mark.parametrize("width", [16384, 131072])
def test_the_fullest_tiles(device, name, width):
    assert_accurate(name, normal(1, width, dtype=torch.bfloat16).to(device))


@pytest.mark.parametrize("name", ["rms_norm", "layer_norm"])
@pytest.mark.parametrize("width", [4096, 5001, 6144])
def test_the_gradients_that_are_shortest_of_registers(device, name, width):
    assert_accurate(name, normal(16, width, dtype=torch.bfloat16).to(device))


def test_forward_mode_is_refused_and_not_answered_with_zeros(device):
    x = torch.ones(16, 16, dtype=torch.float16, device=device)
    for operator in (wl.ops.softmax, lambda x: wl.ops.matmul(x, b=x), lambda x: wl.ops.attention(*[x[None, None]] * 3)):
        with pytest.raises(NotImplementedError, match="no forward-mode derivative"):
            torch.func.jvp(operator, (x,), (x,))
    assert torch.func.jvp(lambda y: y * wl.ops.sum(x), (x,), (x,))[1].unique().tolist() == [256]
