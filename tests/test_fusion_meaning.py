"""Under the backend, programs keep PyTorch's meaning, and compile and allocate no more than they must."""

import threading
import weakref

import pytest
import torch
import torch.nn.functional as F
from fusion_checks import assert_same, compilations, compiled, widened, with_gradients

import warploom as wl
from warploom.fusion import _attention_operators, _products, _program


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_mutation_and_aliasing(device):
    def function(x, part, other):
        x.mul_(2)
        y = x.sin()
        y[0].add_(part)
        part.zero_()
        return y, y.T, other[1:], x.clone()

    def run(function):
        x, other = torch.arange(12.0, device=device).view(3, 4), torch.ones(3, device=device)
        results = function(x, x[2], other)
        results[1].add_(1), results[2].sub_(1), results[3].neg_()
        return x, other, results

    assert_same(run(compiled(function)), run(function))


def test_buffers_are_updated(device):
    x = torch.randn(4, 3, 5, device=device, requires_grad=True)
    ours, theirs = (torch.nn.BatchNorm1d(3, device=device) for _ in range(2))
    assert_same(
        (with_gradients(compiled(ours), x), ours.state_dict()), (with_gradients(theirs, x), theirs.state_dict())
    )


def test_strided_inputs(device):
    def function(x):
        return (x * 2).softmax(0), x + 1

    base, fused = torch.randn(200, device=device), compiled(function)
    layouts = [((6, 1), 0), ((6, 1), 3), ((1, 5), 0), ((20, 2), 1), ((0, 1), 0), ((1, 1), 7)]
    for x in (base.as_strided((5, 6), *layout) for layout in layouts):
        got, want = fused(x), function(x)
        assert_same(got, want)
        assert got[1].stride() == want[1].stride()


@pytest.mark.simulator
def test_a_host_tensor_at_an_odd_address():
    x = torch.frombuffer(bytearray(25), dtype=torch.float32, offset=1).view(2, 3).T.copy_(torch.randn(3, 2))
    assert_same(compiled(lambda x: x + 1)(x), x + 1)


def test_a_hook_may_give_a_saved_tensor_other_strides(device):
    x = torch.randn(5, 7, device=device).T.requires_grad_()
    with torch.autograd.graph.saved_tensors_hooks(torch.Tensor.contiguous, lambda x: x):
        assert_same(with_gradients(compiled(lambda x: x.sin()), x), with_gradients(torch.sin, x))


def test_random_operations_draw_what_eager_draws(device):
    def function(x):
        noise = torch.randn_like(x)
        return F.dropout(x + noise, 0.5) * torch.rand_like(x), noise * 2, torch.rand_like(x)

    def twice(function):
        torch.manual_seed(1)
        return [with_gradients(function, x) for _ in range(2)]

    x = torch.randn(8, 16, device=device, requires_grad=True)
    assert_same(twice(compiled(function)), twice(function))


def test_sizes_and_numbers_that_depend_on_data(device):
    def function(x, scale):
        picked = x[x > 0]
        return (picked * 2).sum() + x.cos() * scale, torch.fft.rfft(x).abs() + 1, x[:0] + 1

    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        fused = compiled(function, fullgraph=True, dynamic=True)
        for scale in (0.5, 3.0):
            x = torch.randn(20, device=device)
            assert_same(fused(x, scale), function(x, scale))


@pytest.mark.simulator
def test_an_index_out_of_range_is_an_error():
    fused, table = compiled(lambda table, at: F.embedding(at, table) * 2), torch.randn(5, 4)
    for wrong in (5, -1):
        with pytest.raises(IndexError):
            fused(table, torch.tensor([0, wrong]))
    assert_same(fused(table, torch.tensor([0, 4])), table[[0, 4]] * 2)


def test_a_new_batch_size_compiles_nothing(device):
    def function(x, weight, bias):
        return F.layer_norm(F.gelu(F.linear(x, weight, bias)), bias.shape, bias)

    def step(batch):
        args = [torch.randn(batch, 6, 32, device=device).bfloat16().requires_grad_(), *weights]
        torch._dynamo.maybe_mark_dynamic(args[0], 0)
        want = with_gradients(function, *args), with_gradients(function, *widened(args))
        assert_same(with_gradients(fused, *args), *want)

    weights = [torch.randn(shape, device=device).div(4).bfloat16().requires_grad_() for shape in [(64, 32), (64,)]]
    fused = compiled(function)
    step(5)
    with compilations() as kernels, torch.compiler.set_stance("fail_on_recompile"):
        for batch in (2, 16, 23):
            step(batch)
    assert not kernels


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_recorded_launches_follow_their_buffers(mode, device, monkeypatch):
    def function(x, y):
        heads = (x @ y.T + x[:, :1]).view(1, 48, 2, 24).transpose(1, 2)
        return F.scaled_dot_product_attention(heads, heads, heads, is_causal=True)

    def step(x_start, y_start):
        kept.append(torch.randn(8000, device=device).div(4).bfloat16())
        args = [kept[-1][start:][: 48 * 64].view(48, 64).detach().requires_grad_() for start in (x_start, y_start)]
        with mode():
            got, want = with_gradients(fused, *args), with_gradients(function, *args)
            assert_same(got, want, with_gradients(function, *widened(args)))

    fused, kept = compiled(function), []
    # Operands that overlap at two distances, that lie apart, and that must be copied to be aligned.
    for starts in [(0, 64), (0, 128), (0, 4000), (1, 4000), (1, 4000)]:
        step(*starts)
    monkeypatch.delattr(_products, "multiply")
    monkeypatch.delattr(_attention_operators, "forward_into")
    step(9, 4008)


def test_kernels_compile_on_other_threads_and_are_cached(device, monkeypatch, tmp_path):
    def function(x):
        # Only a kernel that takes a while to compile is kept, so both are long. PyTorch's `sort` lies between them.
        for _ in range(24):
            x = x.sin()
        x = x.sort().values
        for _ in range(24):
            x = x.cos()
        return x

    def note(kernel):
        threads.append(threading.current_thread())

    x, threads = torch.rand(16, 16, device=device), []
    monkeypatch.setenv("WARPLOOM_CACHE_DIR", str(tmp_path))
    wl._native.compile_hooks.append(note)
    try:
        for _ in range(2):
            assert_same(compiled(function)(x), function(x))
    finally:
        wl._native.compile_hooks.remove(note)
    assert len(threads) == 2 and threading.current_thread() not in threads
    stored = {path: path.stat().st_ino for path in tmp_path.rglob("*") if path.is_file()}
    _program.jit.cache_clear()
    assert_same(compiled(function)(x), function(x))
    assert len(stored) >= 2 and stored == {path: path.stat().st_ino for path in tmp_path.rglob("*") if path.is_file()}


def test_a_buffer_is_freed_at_its_last_use(device):
    made, alive = [], []

    @torch.library.custom_op("fusion_tests::watched", mutates_args=())
    def watched(x: torch.Tensor) -> torch.Tensor:
        alive.append(sum(reference() is not None for reference in made))
        result = x.clone()
        made.extend(weakref.ref(tensor.untyped_storage()) for tensor in (x, result))
        return result

    def chain(x):
        for _ in range(4):
            x = watched(x + 1)
        return x

    watched.register_fake(torch.empty_like)
    assert compiled(chain)(torch.zeros(4, device=device)).tolist() == [4] * 4
    assert alive == [0] * 4


@pytest.mark.gpu
def test_a_training_step_can_be_captured_in_a_cuda_graph():
    def function(x, weight):
        heads = F.gelu(x @ weight).unflatten(-1, (2, 32)).transpose(1, 2)
        return F.scaled_dot_product_attention(heads, heads, heads, is_causal=True).float().square().sum(-1)

    def step(function):
        inputs = [x.detach().requires_grad_() for x in args]
        result = function(*inputs)
        return result.detach(), torch.autograd.grad(result.sum(), inputs)

    args = [torch.randn(shape, device="cuda").div(4).bfloat16() for shape in [(2, 100, 64), (64, 64)]]
    fused, graph = compiled(function), torch.cuda.CUDAGraph()
    step(fused)
    with torch.cuda.graph(graph):
        got = step(fused)
    args[0].normal_(std=0.25)
    graph.replay()
    assert_same(got, step(fused), dtype=torch.bfloat16)


@pytest.mark.gpu
def test_positions_beyond_32_bits():
    x = torch.zeros(2**15 + 1, 2**16, dtype=torch.uint8, device="cuda")
    x[-1, -3:] = 7
    fused = compiled(lambda x: (x + 1).sum(1), dynamic=True)
    assert fused(x[:5, :9].contiguous()).tolist() == [9] * 5
    sums = fused(x)
    assert sums[-1] == 2**16 + 21 and (sums[:-1] == 2**16).all()


@pytest.mark.gpu
def test_a_host_number_does_not_split_a_kernel():
    def function(x, scale):
        return (x * scale).cos() + 1

    args = torch.randn(100, device="cuda"), torch.tensor(0.3, dtype=torch.float64)
    found = wl.fusion.explain(function, *args)
    assert len(found.groups) == 1 and not found.fallbacks
    assert_same(compiled(function)(*args), function(*args))
