"""`wl.ops.matmul` against PyTorch in fp64. Operands are small whole numbers where they can be, so results are exact."""

import re

import pytest
import torch
import torch.nn.functional as F

import toolkit
import warploom as wl
import warploom.language as tl
from warploom.ops import _matmul_config as configs
from warploom.ops._matmul_kernels import gemm, skinny
from warploom.ops._matmul_launch import multiply

E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2
ACTIVATIONS = {"relu": F.relu, "gelu": F.gelu, "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"), "silu": F.silu}


@pytest.fixture
def whole(device):
    generator = torch.Generator().manual_seed(0)
    return lambda *shape, dtype=torch.float16: torch.randint(-3, 4, shape, generator=generator).to(device, dtype)


def assert_equal(got, want):
    torch.testing.assert_close(got.double(), want.float().to(got.dtype).double(), rtol=0, atol=0)


def check_product(a, b, **options):
    got = wl.ops.matmul(a, b, **options)
    assert got.is_contiguous()
    assert_equal(got, a.double() @ b.double())
    return got


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, E4M3], ids=str)
@pytest.mark.parametrize("order", ["nn", "nt", "tn", "tt"])
def test_every_type_in_every_order(whole, dtype, order):
    a = whole(144, 80, dtype=dtype).T if order[0] == "t" else whole(80, 144, dtype=dtype)
    b = whole(96, 144, dtype=dtype).T if order[1] == "t" else whole(144, 96, dtype=dtype)
    assert check_product(a, b).dtype == (torch.bfloat16 if dtype == E4M3 else dtype)


@pytest.mark.parametrize(
    "sizes", [(1, 1, 1), (1, 70, 33), (67, 1, 9), (5, 8, 1), (131, 77, 101), (3, 40, 2100)], ids=str
)
def test_any_size(whole, sizes):
    m, n, k = sizes
    check_product(whole(m, k), whole(k, n))


def test_any_address_and_strides(whole):
    a, b = whole(49, 129), whole(64, 48)
    check_product(whole(40 * 64 + 1)[1:].view(40, 64), b)
    check_product(a[1:41, 1::2], b)
    check_product(a[:1, :64].expand(40, 64), b[:, :1].expand(64, 48))
    check_product(whole(400).as_strided((40, 64), (8, 1)), b)


@pytest.mark.parametrize(
    "shapes",
    [
        ((3, 40, 32), (3, 32, 24)),
        ((2, 3, 8, 32), (32, 24)),
        ((40, 32), (3, 32, 24)),
        ((2, 1, 40, 32), (3, 32, 24)),
        ((2, 5, 1024), (2, 1024, 24)),
        ((32,), (3, 32, 24)),
        ((3, 40, 32), (32,)),
        ((32,), (32,)),
        ((0, 32), (32, 24)),
        ((40, 32), (32, 0)),
        ((0, 40, 32), (1, 32, 24)),
        ((2, 40, 0), (2, 0, 24)),
    ],
    ids=str,
)
def test_batches_vectors_and_empty_tensors_follow_pytorch(whole, shapes):
    a, b = whole(*shapes[0]), whole(*shapes[1])
    want = a.double() @ b.double()
    bias = whole(*want.shape[-1:])
    assert_equal(wl.ops.matmul(a, b, bias), want + bias)


@pytest.mark.parametrize("shape", [(40, 1), (3, 1, 24), (3, 40, 24)], ids=str)
def test_a_bias_broadcasts(whole, shape):
    a, b, bias = whole(3, 40, 32), whole(32, 24), whole(*shape, dtype=torch.float32)
    assert_equal(wl.ops.matmul(a, b, bias), a.double() @ b.double() + bias)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activations_are_accurate_and_keep_nan(device, activation):
    x = torch.cat([torch.linspace(-12, 12, 1020), torch.tensor([-1e4, 1e4, 1e30, torch.nan])]).to(device)
    zeros = torch.zeros(1024, 16, dtype=torch.float16, device=device)
    got = wl.ops.matmul(zeros[:2], zeros.T, x, activation, out_dtype=torch.float32)
    want = ACTIVATIONS[activation](x.double()).expand(2, -1)
    torch.testing.assert_close(got.double(), want, rtol=1e-6, atol=2e-6, equal_nan=True)


@pytest.mark.parametrize(
    "shapes", [((), ()), ((70, 1), (1, 272)), ((70,), (1,)), ((70, 3), (3, 3)), ((2, 70, 3), (2, 3, 3))], ids=str
)
def test_fp8_scales(whole, shapes):
    a, b, bias = whole(2, 70, 272, dtype=E4M3), whole(272, 272, dtype=E5M2).T, whole(272)
    scale_a, scale_b = (2 ** whole(*shape, dtype=torch.float32).clamp(-2, 2) for shape in shapes)
    if shapes[0][-1:] == (3,):
        wide_a = scale_a.repeat_interleave(128, -1)[..., :272]
        wide_b = scale_b.repeat_interleave(128, -1).repeat_interleave(128, -2)[..., :272, :272]
    else:
        wide_a, wide_b = scale_a.reshape(-1, 1), scale_b
    got = wl.ops.matmul(a, b, bias, scale_a=scale_a, scale_b=scale_b, out_dtype=torch.float32)
    assert_equal(got, (a.double() * wide_a) @ (b.double() * wide_b) + bias)


def test_block_scales_may_repeat_along_columns(whole):
    a, b, scale = whole(70, 256, dtype=E4M3), whole(256, 256, dtype=E4M3).T, 2 ** whole(70, 2, dtype=torch.float32)
    got = wl.ops.matmul(a, b, scale_a=scale, scale_b=scale[0, :, None].expand(2, 2), out_dtype=torch.float32)
    assert_equal(got, (a.double() * (scale * scale[0]).repeat_interleave(128, 1)) @ b.double())


def test_fp8_results_and_fast_accumulation(whole):
    check_product(whole(70, 32, dtype=E4M3), whole(48, 32, dtype=E4M3).T, out_dtype=E4M3, fast_accum=True)


@wl.jit
def gate_and_add(x, gate, residual, factor):
    return tl.where(gate > 0, x * factor, 0.0) + residual


@pytest.mark.parametrize(("m", "k"), [(70, 64), (3, 2048)])
def test_an_epilogue_gets_tiles_and_numbers(whole, m, k):
    a, b, bias, gate, residual = whole(m, k), whole(k, 40), whole(40), whole(m, 1, dtype=torch.int32), whole(40, m).T
    got = wl.ops.matmul(a, b, bias, "relu", epilogue=gate_and_add, epilogue_args=(gate, residual, 0.5))
    assert_equal(got, (a.double() @ b.double() + bias).relu() * 0.5 * (gate > 0) + residual)


@wl.jit
def before_and_after(x, gate, residual):
    return x, x * gate + residual


@pytest.mark.tma
@pytest.mark.parametrize("tile", [(128, 128, 4, 2, 1), (128, 192, 8, 1, 1), (64, 64, 4, 1, 2)], ids=str)
def test_an_epilogue_with_two_results_and_two_whole_tiles(whole, tile, lean_kernels):
    a, b, gate, residual = whole(700, 136), whole(264, 136).T, whole(700, 264), whole(700, 264, dtype=torch.bfloat16)
    outputs = torch.empty_like(gate), whole(700, 320, dtype=torch.bfloat16)[:, :264]

    def chooser(problem, card):
        return next(
            c for c in configs.candidates(problem, card) if (c.bm, c.bn, c.warps, c.teams) == tile[:4]
        )._replace(splits=tile[4])

    multiply(a, b, None, None, None, None, None, False, before_and_after, (gate, residual), chooser, outputs)
    assert_equal(outputs[0], a.double() @ b.double())
    assert_equal(outputs[1], a.double() @ b.double() * gate + residual)


def families(device, problem):
    """One candidate for each way of arranging warps, clusters and parts of K: the one with the largest tile."""
    found = sorted(configs.candidates(problem, configs.card_of(torch.device(device))), key=lambda c: c.bm * c.bn)
    return list({(c.warps, c.teams, c.cm, c.cn, c.swap): c for c in found if not c.skinny}.values())


def test_every_arrangement_gives_the_same_product(device, whole):
    a, b, bias = whole(300, 136), whole(264, 136).T, whole(300, 1)
    problem = configs.Problem(1, 300, 264, 136, 2, 2, False, True, False, False, False)
    for i, config in enumerate(families(device, problem)):
        config = config._replace(splits=1 + i % 2)
        got = multiply(a, b, bias, None, None, None, a.dtype, False, chooser=lambda *_, config=config: config)
        assert_equal(got, a.double() @ b.double() + bias)


@pytest.mark.hopper
def test_two_teams_find_room_to_store_unaligned_rows(whole):
    a, b, config = whole(130, 64), whole(131, 64).T, configs.Config(128, 128, 64, 6, 4, 2, 1, 1, 8, 1, 2)
    got = multiply(a, b, None, None, None, None, torch.float32, False, chooser=lambda *_: config)
    assert_equal(got, a.double() @ b.double())


@pytest.mark.parametrize("n", [41, 80, 88])
def test_the_last_tiles_overlap_those_before(whole, n):
    a, b = whole(2, 150, 32), whole(2, n, 32).mT
    config = configs.Config(64, 64, 64, 2, 4, 1, 1, 1, 8, 1)
    got = multiply(a, b, None, None, None, None, a.dtype, False, chooser=lambda *_: config)
    assert_equal(got, a.double() @ b.double())


@pytest.mark.hopper
@pytest.mark.parametrize(("bn", "strips", "late", "k"), [(256, 4, 4, 520), (192, 3, 2, 256), (256, 4, 4, 448)])
def test_strips_wait_for_the_next_tile_if_it_has_the_steps(whole, bn, strips, late, k, lean_kernels):
    a, b, bias = whole(3, 400, k), whole(520, k).T, whole(520)
    config = configs.Config(128, bn, 64, 3, 8, 1, 2, 1, 8, 1, strips, late)
    got = multiply(a, b, bias, None, None, None, a.dtype, False, chooser=lambda *_: config)
    assert_equal(got, a.double() @ b.double() + bias)


@pytest.mark.hopper
@pytest.mark.parametrize(("m", "splits", "order"), [(1, 1, "nt"), (13, 4, "nn"), (50, 2, "nt")])
def test_the_skinny_kernel_sums_its_parts_across_a_cluster(whole, m, splits, order, lean_kernels):
    a, b, bias = whole(2, m, 520), whole(136, 520).T if order == "nt" else whole(520, 136), whole(m, 136)

    def chooser(problem, card):
        return next(c for c in configs.candidates(problem, card) if c.skinny and c.splits == splits)

    got = multiply(a, b, bias, "relu", None, None, a.dtype, False, chooser=chooser)
    assert_equal(got, (a.double() @ b.double() + bias).relu())


H100 = configs.Card(True, 132, 227 * 1024)


def test_a_skinny_product_is_split_along_k():
    problem = configs.Problem(1, 8, 512, 16384, 2, 2, False, True, False, False, False)
    assert configs.choose(problem, H100).splits > 1
    assert configs.choose(problem._replace(m=8192, n=8192), H100).splits == 1


@pytest.mark.skipif(toolkit.BLACKWELL, reason="sm_100a has a kernel of its own")
@pytest.mark.parametrize(
    ("m", "dtype", "activation", "scales"),
    [
        (8192, torch.bfloat16, None, None),
        (8192, torch.bfloat16, "gelu", None),
        (16, torch.bfloat16, None, None),
        (8192, torch.float32, None, None),
        (8192, E4M3, None, "rows"),
        (8192, E4M3, None, "blocks"),
    ],
    ids=str,
)
def test_the_kernels_of_large_products_neither_spill_nor_serialize(
    device, whole, monkeypatch, m, dtype, activation, scales
):
    def as_if_large(problem, card):
        return configs.choose(problem._replace(m=m, n=4096, k=4096), card._replace(multiprocessors=132))

    compiled = []

    for kernel in gemm, skinny:

        def compile_only(*args, grid, warmup, run=kernel.run, **options):
            compiled.append(run(*args, grid=grid, warmup=True, **options))

        monkeypatch.setitem(vars(kernel), "run", compile_only)
    a, bias = whole(256, 2048, dtype=dtype), whole(256) if activation else None
    shapes = {None: (), "rows": ((256, 1), (1, 256)), "blocks": ((256, 16), (16, 2))}[scales]
    scale_a, scale_b = [whole(*shape, dtype=torch.float32) for shape in shapes] or (None, None)
    multiply(a, a.T, bias, activation, scale_a, scale_b, torch.bfloat16, False, chooser=as_if_large)
    (assembly,) = map(toolkit.assemble, compiled)
    assert assembly.spilled_bytes == 0 and not re.search(r"C75\d\d", assembly.log), assembly.log


@pytest.mark.parametrize("activation", [None, *ACTIVATIONS])
def test_gradients(whole, activation):
    def gradients(product, dtype):
        x, weight, bias = (leaf.to(dtype).requires_grad_() for leaf in leaves)
        return torch.autograd.grad(product(x, weight.T, bias), (x, weight, bias), grad.to(dtype))

    leaves, grad = [whole(2, 8, 32) / 4, whole(24, 32) / 4, whole(24)], whole(2, 8, 24)
    got = gradients(lambda *args: wl.ops.matmul(*args, activation), torch.float32)
    want = gradients(lambda a, b, bias: ACTIVATIONS.get(activation, torch.clone)(a @ b + bias), torch.float64)
    # tf32 keeps ten bits of the activation's gradient.
    for ours, theirs in zip(got, want):
        torch.testing.assert_close(ours.double(), theirs, rtol=0, atol=2**-9 * theirs.abs().max().item())


def test_gradients_of_broadcast_batches(whole):
    a, b, grad = whole(40, 32).requires_grad_(), whole(3, 32, 24).requires_grad_(), whole(3, 40, 24)
    wl.ops.matmul(a, b).backward(grad)
    assert_equal(a.grad, (grad.double() @ b.double().mT).sum(0))
    assert_equal(b.grad, a.double().T @ grad.double())


def test_the_operator_compiles_into_one_graph(whole):
    x, weight, bias = whole(2, 8, 32).requires_grad_(), whole(24, 32), whole(24)
    layer = torch.compile(lambda x: wl.ops.matmul(x, weight.T, bias, "relu"), fullgraph=True, backend="aot_eager")
    want = F.linear(x.double(), weight.double(), bias.double()).relu()
    got = layer(x)
    assert_equal(got, want)
    assert_equal(*(torch.autograd.grad(y.sum(), x)[0] for y in (got, want)))


@pytest.mark.gpu
def test_a_graph_replays_a_split_product_bit_for_bit(device):
    a, b = (torch.randn(rows, 16384, dtype=torch.bfloat16, device=device) for rows in (8, 512))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        got = wl.ops.matmul(wl.ops.matmul(a, b.T), b)
    for _ in range(3):
        a.normal_()
        graph.replay()
        middle = wl.ops.matmul(a, b.T)
        torch.cuda.synchronize()
        assert torch.equal(got, wl.ops.matmul(middle, b))


def test_what_is_not_supported_is_refused_by_name(whole):
    a, f8, one = whole(16, 16), whole(16, 16, dtype=E4M3), whole(1, dtype=torch.float32)
    for error, words, args, options in [
        (TypeError, "`b` must be a tensor", (a, 2.0), {}),
        (TypeError, "`a` is torch.float64", (a.double(), a.double()), {}),
        (TypeError, "`b` is torch.bfloat16", (a, a.bfloat16()), {}),
        (TypeError, "`b` is torch.sparse_coo", (a, a.to_sparse()), {}),
        (ValueError, "`b` is on meta", (a, a.to("meta")), {}),
        (ValueError, "`a` needs at least one axis", (a[0, 0], a), {}),
        (ValueError, "cannot multiply", (a, a[:8]), {}),
        (ValueError, "cannot multiply", (a.view(2, 8, 16), a.view(4, 16, 4)), {}),
        (ValueError, "no axis may be longer", (a[:1].expand(2**31, 16), a), {}),
        (ValueError, "`bias` has shape", (a, a, a[0, :8]), {}),
        (TypeError, "`bias` is torch.int32", (a, a, a.int()), {}),
        (ValueError, "`activation` is 'tanh'", (a, a, None, "tanh"), {}),
        (TypeError, "`out_dtype`", (a, a), {"out_dtype": torch.int8}),
        (TypeError, "for fp8 operands", (a, a), {"scale_a": one, "scale_b": one}),
        (ValueError, "give both", (f8, f8), {"scale_a": one}),
        (TypeError, "`scale_b` is torch.float16", (f8, f8), {"scale_a": one, "scale_b": one.half()}),
        (ValueError, "must broadcast", (f8, f8), {"scale_a": a.float(), "scale_b": one}),
        (TypeError, "`epilogue` must be a @jit", (a, a), {"epilogue": abs}),
        (ValueError, "needs an `epilogue`", (a, a), {"epilogue_args": [1]}),
        (TypeError, "`epilogue_args[0]`", (a, a), {"epilogue": gate_and_add, "epilogue_args": ["x"]}),
        (NotImplementedError, "no gradient", (a.clone().requires_grad_(), a), {"epilogue": gate_and_add}),
    ]:
        with pytest.raises(error, match=re.escape(words)):
            wl.ops.matmul(*args, **options)
    with pytest.raises(NotImplementedError, match="no gradient for fp8"):
        wl.ops.matmul(f8.requires_grad_(), f8.T).sum().backward()


@pytest.mark.simulator
def test_importing_warploom_leaves_pytorch_alone(run_python):
    run_python("import sys, warploom; assert 'torch' not in sys.modules and 'warploom.ops' not in sys.modules")
