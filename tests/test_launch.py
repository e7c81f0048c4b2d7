"""What `kernel[grid](...)` accepts, what it compiles a new variant for, and what it refuses."""

import copy
import gc
import importlib.util
import itertools
import types
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import warploom as wl
import warploom.language as tl
from warploom.tools.tensor_descriptor import TensorDescriptor

OFFSET = tl.constexpr(0)


@wl.jit
def axpy(x, y, out, n, a=2.0, BLOCK: tl.constexpr = 128):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, a * tl.load(x + i, mask=i < n) + tl.load(y + i, mask=i < n), mask=i < n)


@wl.jit
def put(out, value):
    tl.store(out, value)


@wl.jit
def copy_block(source, target):
    row = tl.program_id(0) * source.block_shape[0]
    target.store([row, 0], source.load([row, 0]))


def vectors(device, n=300):
    x, y = torch.randn(2, n, generator=torch.Generator().manual_seed(n))
    return x.to(device, copy=True), y.to(device, copy=True), torch.full((n,), torch.nan, device=device)


@pytest.mark.parametrize(
    "grid", [(3,), [3], (3, 1, 1), lambda args: (wl.cdiv(args["n"], args["BLOCK"]),)], ids=["1d", "list", "3d", "call"]
)
def test_grids(device, grid):
    x, y, out = vectors(device)
    axpy[grid](x, y, out, 300)
    torch.testing.assert_close(out, 2 * x + y)


def test_every_program_of_a_3d_grid_runs(device):
    @wl.jit
    def number(out):
        i = (tl.program_id(2) * tl.num_programs(1) + tl.program_id(1)) * tl.num_programs(0) + tl.program_id(0)
        tl.store(out + i, i)

    out = torch.zeros(24, dtype=torch.int32, device=device)
    number[(2, 3, 4)](out)
    assert out.tolist() == list(range(24))


def test_keywords_and_options(device):
    x, y, out = vectors(device)
    built_at_run_time = "".join(["BL", "OCK"])
    kernel = axpy[(2,)](x, out=out, n=300, y=y, a=-1.5, num_warps=2, maxnreg=None, **{built_at_run_time: 256})
    torch.testing.assert_close(out, -1.5 * x + y)
    assert kernel.metadata.num_warps == 2
    assert f".entry {kernel.name}" in kernel.asm["ptx"]
    assert (kernel.n_regs > 0) == (device == "cuda")
    assert kernel.n_spills == 0


def test_an_empty_grid_runs_nothing(device):
    x, y, out = vectors(device)
    axpy[(3, 0)](x, y, out, 300)
    assert out.isnan().all()


def test_warmup_compiles_the_variant_that_a_launch_uses(device):
    x, y, out = vectors(device)
    warmed = axpy.warmup(torch.float32, y, out, 300, BLOCK=512, grid=(1,))
    assert out.isnan().all()
    assert axpy[(1,)](x, y, out, 300, BLOCK=512) is warmed


def test_a_compiled_kernel_launches_again_with_what_it_was_compiled_for(device):
    x, y, out = vectors(device)
    kernel = axpy.warmup(x, y, out, 299, grid=(3,))
    kernel[(3,)](x, y, out, 1, 3.0, 128)
    assert out[0].item() == pytest.approx((3 * x[0] + y[0]).item()) and out[1:].isnan().all()
    with pytest.raises(ValueError, match="argument `x`.*compiled for"):
        kernel[(3,)](x[1:], y, out, 299, 3.0, 128)


def test_which_arguments_select_a_variant(device):
    x, y, out = vectors(device)

    def variant(n, x=x, **options):
        return axpy.warmup(x, y, out, n, grid=(1,), **options)

    assert variant(16) is variant(0) is variant(4096, a=7.0)
    assert variant(8) is variant(4104)
    assert variant(3) is variant(4) is variant(-1)
    distinct = [variant(n) for n in [16, 8, 3, 1, 2**31]]
    distinct += [variant(3, x[1:]), variant(3, x.half()), variant(3, num_warps=8), variant(3, BLOCK=64)]
    assert len(set(distinct)) == len(distinct)


def test_do_not_specialize(device):
    x, y, out = vectors(device)
    kernel = wl.jit(axpy.fn, do_not_specialize=["n"], do_not_specialize_on_alignment=[0])
    assert len({kernel[(1,)](view, y, out, n) for n in [1, 3, 16] for view in [x, x[1:]]}) == 1
    torch.testing.assert_close(out[:16], 2 * x[1:17] + y[:16])


@pytest.mark.parametrize(
    ("value", "dtype"),
    [(v, torch.int64) for v in [0, 1, -7, 2**31 - 1, 2**31, -(2**63)]]
    + [(2**64 - 1, torch.uint64), (True, torch.bool), (False, torch.int32), (0.1, torch.float32)],
)
def test_scalars_arrive_unchanged(device, value, dtype):
    out = torch.tensor([5], dtype=dtype, device=device)
    put[(1,)](out, value)
    assert out.tolist() == torch.tensor([value], dtype=dtype).tolist()


def test_an_annotation_fixes_a_scalars_type(device):
    @wl.jit
    def typed(out, wide: tl.float64, narrow: tl.bfloat16, count: tl.int64, small: tl.int8):
        tl.store(out, wide)
        tl.store(out + 1, narrow)
        tl.store(out + 2, count << 40)
        tl.store(out + 3, small)

    out = torch.zeros(4, dtype=torch.float64, device=device)
    typed[(1,)](out, 0.1, 0.1, 1, -3)
    assert out.tolist() == [0.1, torch.tensor(0.1).bfloat16().item(), 2**40, -3]


def test_none_tuples_dtypes_strings_and_functions(device):
    @wl.jit
    def twice(x):
        return 2 * x

    @wl.jit
    def mixed(pair, bias, function, DTYPE: tl.constexpr, MODE: tl.constexpr):
        out, (value, scale) = pair
        if bias is None and MODE == "scaled":
            tl.store(out, function(value).to(DTYPE) * scale)

    out = torch.zeros(1, device=device)
    mixed[(1,)]((out, (1.75, 5)), None, twice, tl.int32, "scaled")
    assert out.item() == 15


def test_parameters_subclasses_and_reinterpreted_tensors(device):
    class Tagged(torch.Tensor):
        pass

    x, y, out = vectors(device)
    axpy[(3,)](torch.nn.Parameter(x), wl.reinterpret(y.view(torch.int32), tl.float32), out.as_subclass(Tagged), 300)
    torch.testing.assert_close(out, 2 * x + y)


@pytest.mark.parametrize(
    ("args", "options", "error", "message"),
    [
        ((), {}, TypeError, "missing its argument `value`"),
        ((1, 2), {}, TypeError, "takes 2 arguments, and got 3"),
        ((1,), {"value": 2}, TypeError, "got `value` twice"),
        ((1,), {"num_wraps": 2}, TypeError, "no parameter `num_wraps`.*num_warps"),
        ((1,), {"num_warps": "4"}, TypeError, "cannot use num_warps='4'"),
        ((1,), {"num_warps": 33}, ValueError, "from 1 to 32"),
        ((1,), {"cluster": 17}, ValueError, "from 1 to 16"),
        (([1],), {}, TypeError, "argument `value`: a list"),
        ((2**64,), {}, ValueError, "argument `value`.*64 bits"),
        ((torch.zeros(1, dtype=torch.complex64),), {}, TypeError, "argument `value`.*complex64"),
        ((torch.zeros(1, device="meta"),), {}, ValueError, "argument `value`.*meta"),
    ],
)
def test_bad_arguments_are_named(device, args, options, error, message):
    with pytest.raises(error, match=message):
        put[(1,)](torch.zeros(1, device=device), *args, **options)


@pytest.mark.parametrize(
    ("grid", "error", "message"),
    [
        (4, TypeError, "one to three sizes"),
        ((1, 1, 1, 1), TypeError, "one to three sizes"),
        ((-1,), ValueError, "size -1"),
        ((1.0,), ValueError, "size 1.0"),
        ((2**31,), ValueError, "axis 0, and the limit is 2147483647"),
        ((1, 1, 65536), ValueError, "axis 2, and the limit is 65535"),
    ],
)
def test_bad_grids(device, grid, error, message):
    with pytest.raises(error, match=message):
        put[grid](torch.zeros(1, device=device), 2.0)


def test_a_grid_fills_its_clusters(device):
    x, y, out = vectors(device)
    with pytest.raises(ValueError, match="3 programs.*clusters of 2"):
        axpy[(3,)](x, y, out, 300, cluster=2)
    axpy[(4,)](x, y, out, 300, cluster=2)
    torch.testing.assert_close(out, 2 * x + y)


def test_a_descriptor_pads_and_clips(device):
    x, out = torch.randn(20, 24, device=device), torch.ones(32, 32, device=device)
    source = TensorDescriptor.from_tensor(x, [16, 32], padding="nan")
    copy_block[(2,)](source, TensorDescriptor.from_tensor(out[:30], [16, 32]))
    want = torch.ones_like(out)
    want[:30] = torch.nan
    want[:20, :24] = x
    torch.testing.assert_close(out, want, equal_nan=True)


def test_a_descriptor_of_an_empty_tensor_loads_padding_and_stores_nothing(device):
    out = torch.ones(16, 32, device=device)
    empty = TensorDescriptor.from_tensor(torch.empty(0, 32, device=device), [16, 32])
    full = TensorDescriptor.from_tensor(out, [16, 32])
    copy_block[(1,)](full, empty)
    assert (out == 1).all()
    copy_block[(1,)](empty, full)
    assert (out == 0).all()


@pytest.mark.parametrize(
    ("view", "block", "message"),
    [
        (lambda x: x[:, 1:], [16, 32], "aligned to 16 bytes"),
        (lambda x: x.T, [16, 32], "last axis must be contiguous"),
        (lambda x: x.flatten()[:66].view(2, 33), [16, 32], "132 bytes, and must be a multiple of 16"),
        (lambda x: x, [16], "differ in rank"),
    ],
)
def test_bad_descriptors_are_named(device, view, block, message):
    x = torch.zeros(32, 32, device=device)
    with pytest.raises(ValueError, match=f"argument `target`.*{message}"):
        copy_block[(1,)](TensorDescriptor.from_tensor(x, [16, 32]), TensorDescriptor.from_tensor(view(x), block))


def test_too_much_shared_memory(device):
    @wl.jit
    def hoard(source, target):
        tiles = wl.pipe(stages=8)
        with wl.role("load", warps=1):
            tiles.push(source.load([0, 0]))
        with wl.role("store", warps=4):
            target.store([0, 0], tiles.pop())

    descriptor = TensorDescriptor.from_tensor(torch.zeros(128, 128, device=device), [128, 128])
    with pytest.raises(wl.OutOfResources, match="shared memory") as caught:
        hoard[(1,)](descriptor, descriptor)
    assert caught.value.required > caught.value.limit == 227 * 1024


def test_a_mistake_shows_its_line(device):
    @wl.jit
    def misspelt(out):
        tl.store(out, tl.program_idd(0))

    with pytest.raises(wl.CompilationError, match=r"tl\.program_idd\(0\)\)\n.*\^") as caught:
        misspelt[(1,)](torch.zeros(1, device=device))
    assert (caught.value.path, caught.value.line) == (__file__, misspelt.src_line + 1)


def test_a_changed_global_or_closure_is_compiled_in(device, monkeypatch):
    @wl.jit
    def helper():
        return OFFSET + extra

    @wl.jit
    def kernel(out):
        tl.store(out, helper())

    out = torch.zeros(1, device=device)
    for offset, number in [(10, 1), (20, 1), (20, 2)]:
        extra = tl.constexpr(number)
        monkeypatch.setitem(globals(), "OFFSET", tl.constexpr(offset))
        assert kernel[(1,)](out) is kernel[(1,)](out)
        assert out.item() == offset + number


def test_what_a_kernel_reaches_indirectly_is_watched_too(device, monkeypatch):
    @wl.jit
    def helper():
        return OFFSET

    @wl.jit
    def given(out, HELPER: tl.constexpr):
        tl.store(out, HELPER())

    @wl.jit
    def listed(out, _):
        (value,) = [OFFSET for _ in range(1)]
        tl.store(out, value)

    for offset, kernel in itertools.product([10, 20], [given, listed]):
        monkeypatch.setitem(globals(), "OFFSET", offset)
        kernel[(1,)](out := torch.zeros(1, device=device), helper)
        assert out.item() == offset


def test_a_constant_that_is_changed_in_place_selects_another_variant(device):
    @wl.jit
    def kernel(out, SETTINGS: tl.constexpr):
        tl.store(out, SETTINGS.value)

    out, settings = torch.zeros(1, device=device), types.SimpleNamespace()
    for settings.value in (1, 2, 1):
        assert kernel[(1,)](out, settings) is kernel[(1,)](out, settings)
        assert out.item() == settings.value


def test_a_kernel_that_is_out_of_reach_is_freed(device):
    def launch_once():
        @wl.jit
        def kernel(out, AGAIN: tl.constexpr):
            tl.store(out, 1)
            if AGAIN:
                kernel(out, False)

        return weakref.ref(kernel[(1,)](torch.zeros(1, device=device), True))

    compiled = launch_once()
    gc.collect()
    assert compiled() is None


def test_threads_share_a_kernel(device):
    kernel = wl.jit(axpy.fn)

    def work(n):
        x, y, out = vectors(device, n)
        for block in [128, 256, 128]:
            kernel[(wl.cdiv(n, block),)](x, y, out, n, BLOCK=block)
        return torch.allclose(out, 2 * x + y, atol=1e-6)

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(200, 232)))


def test_a_launch_passes_through_an_overridden_run_and_through_hooks(device):
    class Doubling(wl.JITFunction):
        def run(self, out, value, **kwargs):
            return super().run(out, 2 * value, **kwargs)

    out, seen = torch.zeros(1, device=device), []
    kernel = Doubling(put.fn)
    kernel.add_pre_run_hook(lambda out, value: seen.append(value))
    kernel[(1,)](out, 4.0)
    assert (out.item(), seen) == (8, [4])


def test_a_kernel_behaves_as_a_function_does():
    assert copy.deepcopy(axpy) is axpy
    assert (axpy.__name__, axpy.constexprs, axpy.params[4].default) == ("axpy", [5], 2.0)
    with pytest.raises(RuntimeError, match="give it a grid"):
        axpy(1)


@pytest.mark.parametrize(
    "function",
    [
        "def f(\n    x,\n):\n    x += 1\n# a comment\n\n    return x\n",
        'def f(x):\n    g("""\nnot indented\n""")\n',
        "def f(x):\n    return (x +\n1)  # :)\n",
        "def f(x):\n\treturn x + \\\n1\n",
        "def f(x): return x\n",
    ],
)
def test_the_source_is_the_whole_function_and_no_more(tmp_path, function):
    path = tmp_path / "kernels.py"
    path.write_text(f"import warploom\n@warploom.jit(\n    debug=True,\n)\n{function}\n# after\nx = 1\n")
    spec = importlib.util.spec_from_file_location("kernels", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    assert (module.f.src, module.f.src_line) == (function, 5)


def test_host_arithmetic():
    assert [wl.next_power_of_2(n) for n in [0, 1, 2, 3, 1024, 1025]] == [0, 1, 2, 4, 1024, 2048]
    assert [wl.cdiv(n, 4) for n in [0, 1, 4, 5]] == [0, 1, 1, 2]
