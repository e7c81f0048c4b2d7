"""The simulator's `tcgen05` against an outside witness: PTX that Triton generates for sm_100.

Triton's kernels are known to work on that hardware, so these tests pin down descriptors and the layouts of tensor
memory. A layout that the simulator had wrong in both a store and a load would cancel out, so data always enters or
leaves through another instruction. Each test also checks that the PTX holds the instructions it is meant to exercise.
"""

import re

import pytest
from test_triton_witness import attention, matmul_witness, pointer_matmul
from triton_witness import Descriptor, Witness, randn, small_integers, triton_cache  # noqa: F401

torch = pytest.importorskip("torch")
triton = pytest.importorskip("triton")
tl = pytest.importorskip("triton.language")
gluon = pytest.importorskip("triton.experimental.gluon")
gl = pytest.importorskip("triton.experimental.gluon.language")
blackwell = pytest.importorskip("triton.experimental.gluon.language.nvidia.blackwell")

pytestmark = pytest.mark.simulator


@pytest.mark.parametrize(
    ("dtype", "tile", "a_mn", "b_mn", "acc", "instruction"),
    [
        (torch.float16, (128, 256, 64), False, False, tl.float32, "kind::f16"),
        (torch.bfloat16, (128, 32, 32), True, True, tl.float32, "kind::f16"),
        (torch.float16, (64, 64, 16), False, False, tl.float16, "pack::16b"),
        (torch.float16, (64, 512, 16), False, False, tl.float32, f"+ {16 << 16} ]"),
        (torch.float32, (128, 64, 32), False, False, tl.float32, "kind::tf32"),
        (torch.float8_e4m3fn, (128, 64, 64), True, True, tl.float32, "kind::f8f6f4"),
    ],
)
def test_descriptor_matmul(dtype, tile, a_mn, b_mn, acc, instruction):
    out = torch.float16 if acc == tl.float16 else torch.float32
    witness, is_right = matmul_witness(dtype, tile, a_mn, b_mn, acc, out, arch=100)
    assert instruction in witness.ptx
    assert is_right()


def test_a_missing_wait_is_noticed():
    witness, is_right = matmul_witness(torch.float16, (128, 256, 64), arch=100)

    def without(pattern):
        ptx, count = re.subn(pattern, "", witness.ptx)
        assert count > 0
        return ptx

    with pytest.raises(RuntimeError, match="deadlock"):
        is_right(without(r"@%p\d+ tcgen05\.commit.*;"))
    with pytest.raises(RuntimeError, match="without freeing this tensor memory"):
        is_right(without(r"@%p\d+ tcgen05\.dealloc.*;"))


def test_pointer_matmul():
    m, n, k = 100, 80, 272
    a, b = small_integers(m, k, dtype=torch.float8_e5m2, seed=1), small_integers(n, k, dtype=torch.float8_e5m2, seed=2)
    c = torch.zeros(m, n)
    witness = Witness(pointer_matmul, a, b, c, m, n, k, B_MN=False, ACC=tl.float32, arch=100)
    assert "kind::f8f6f4" in witness.ptx and "16x32bx2" in witness.ptx
    witness.run(2, 2)
    assert torch.equal(c, a.float() @ b.float().T)


@triton.jit
def persistent_matmul(a, b, c, K):
    for tile in tl.range(tl.program_id(0), 6, tl.num_programs(0), flatten=True, warp_specialize=True):
        m, n = tile // 2 * 128, tile % 2 * 128
        acc = tl.zeros((128, 128), tl.float32)
        for k in range(0, K, 64):
            acc = tl.dot(a.load([m, k]), b.load([n, k]).T, acc)
        c.store([m, n], acc)


def test_warp_specialized_matmul():
    a, b = small_integers(384, 320, dtype=torch.float16, seed=1), small_integers(256, 320, dtype=torch.float16, seed=2)
    c = torch.zeros(384, 256)
    boxes = Descriptor(a, [128, 64]), Descriptor(b, [128, 64]), Descriptor(c, [128, 128])
    witness = Witness(persistent_matmul, *boxes, 320, arch=100)
    assert "setmaxnreg" in witness.ptx and "tcgen05.mma" in witness.ptx
    witness.run(2)
    assert torch.equal(c, a.float() @ b.float().T)


def test_attention_takes_a_from_tensor_memory():
    q, k, v = randn(3, 2, 256, 64, dtype=torch.float16)
    out = torch.zeros_like(q)
    boxes = [Descriptor(tensor, [1, rows, 64]) for tensor, rows in [(q, 128), (k, 64), (v, 64), (out, 128)]]
    witness = Witness(attention, *boxes, 256, arch=100)
    assert re.search(r"tcgen05\.mma\S* \[[^]]*\], \[", witness.ptx)
    witness.run(2, 2)
    expected = (q.double() @ k.double().mT / 8).softmax(-1) @ v.double()
    torch.testing.assert_close(out.double(), expected, atol=1e-3, rtol=1e-3)
    assert "tcgen05.wait::st" in witness.ptx
    witness.run(2, 2, ptx=witness.ptx.replace("tcgen05.wait::st.sync.aligned;", ""))
    assert out.isnan().all()


@triton.jit
def chained(a, b, c, out, M: tl.constexpr):
    rows, square = tl.arange(0, M)[:, None] * 64 + tl.arange(0, 64), tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)
    x, y, z = tl.load(a + rows), tl.load(b + square), tl.load(c + square)
    tl.store(out + rows, tl.dot(tl.where(tl.dot(x, y.T) > 0, 1.0, -2.0).to(x.dtype), z.T))


@pytest.mark.parametrize(("dtype", "m"), [(torch.float16, 64), (torch.float32, 128)])
def test_other_forms_of_a_in_tensor_memory(dtype, m):
    a, b, c = (small_integers(rows, 64, dtype=dtype, seed=seed) for seed, rows in enumerate([m, 64, 64]))
    out = torch.zeros(m, 64)
    witness = Witness(chained, a, b, c, out, M=m, arch=100)
    assert re.search(r"tcgen05\.mma\S* \[[^]]*\], \[", witness.ptx)
    witness.run(1)
    assert torch.equal(out, torch.where(a.float() @ b.float().T > 0, 1.0, -2.0) @ c.float().T)


@triton.jit
def scales_of(scales, step, ROWS: tl.constexpr, COUNT: tl.constexpr, TILED: tl.constexpr):
    """`TILED` factors lie in the order that `tcgen05.cp` wants, in blocks of 128 rows by 4."""
    if TILED:
        blocks = scales.load([step, 0, 0, 0, 0]).reshape(ROWS // 128, COUNT // 4, 32, 4, 4)
        return blocks.trans(0, 3, 2, 1, 4).reshape(ROWS, COUNT)
    else:
        return tl.load(scales + (step * ROWS + tl.arange(0, ROWS)[:, None]) * COUNT + tl.arange(0, COUNT))


@triton.jit
def scaled_matmul(
    a, b, a_scales, b_scales, c, steps,
    A: tl.constexpr, B: tl.constexpr, N: tl.constexpr, VECTOR: tl.constexpr, TILED: tl.constexpr,
):  # fmt: skip
    KA: tl.constexpr = 64 if A == "e2m1" else 128
    KB: tl.constexpr = 64 if B == "e2m1" else 128
    m, n = tl.arange(0, 128)[:, None], tl.arange(0, N)[None, :]
    acc = tl.zeros((128, N), tl.float32)
    for step in range(steps):
        x = tl.load(a + (step * 128 + m) * KA + tl.arange(0, KA)[None, :])
        y = tl.load(b + (step * N + n) * KB + tl.arange(0, KB)[:, None])
        x_scales = scales_of(a_scales, step, 128, 128 // VECTOR, TILED)
        acc = tl.dot_scaled(x, x_scales, A, y, scales_of(b_scales, step, N, 128 // VECTOR, TILED), B, acc)
    tl.store(c + m * N + n, acc)


def scaled_operand(form, rows, vector, tiled, seed):
    """Three steps of 128 along K: the elements, their scale factors and the values that they stand for."""
    generator = torch.Generator().manual_seed(seed)
    if form == "e2m1":
        codes = torch.randint(16, (3, rows, 128), generator=generator)
        values = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])[codes % 8] * (1 - codes // 8 * 2)
        elements = (codes[..., ::2] + 16 * codes[..., 1::2]).to(torch.uint8)
    else:
        dtype = torch.float8_e4m3fn if form == "e4m3" else torch.float8_e5m2
        elements = small_integers(3, rows, 128, dtype=dtype, seed=seed)
        values = elements.float()
    exponents = torch.randint(-1, 3, (3, rows, 128 // vector), generator=generator)
    factors = 2.0**exponents * (1.5 if vector == 16 else 1)
    scales = factors.to(torch.float8_e4m3fn) if vector == 16 else (exponents + 127).to(torch.uint8)
    if tiled:
        scales = scales.view(3, rows // 128, 4, 32, -1, 4).permute(0, 1, 4, 3, 2, 5).reshape(3, rows // 128, -1, 2, 256)
        scales = Descriptor(scales, [1, *scales.shape[1:]])
    return elements, scales, (values * factors.repeat_interleave(vector, -1)).double()


@pytest.mark.parametrize(
    ("a_form", "b_form", "n", "vector", "tiled", "instruction"),
    [
        ("e4m3", "e5m2", 32, 32, False, "mxf8f6f4.block_scale.scale_vec::1X"),
        ("e4m3", "e2m1", 256, 32, True, "mxf8f6f4.block_scale.scale_vec::1X"),
        ("e2m1", "e2m1", 128, 32, True, "mxf4.block_scale.scale_vec::2X"),
        ("e2m1", "e2m1", 256, 16, True, "mxf4nvf4.block_scale.scale_vec::4X"),
    ],
)
def test_scaled_dot(a_form, b_form, n, vector, tiled, instruction):
    a, a_scales, a_values = scaled_operand(a_form, 128, vector, tiled, seed=1)
    b, b_scales, b_values = scaled_operand(b_form, n, vector, tiled, seed=2)
    c, constants = torch.zeros(128, n), {"A": a_form, "B": b_form, "N": n, "VECTOR": vector, "TILED": tiled}
    witness = Witness(scaled_matmul, a, b, a_scales, b_scales, c, 3, arch=100, **constants)
    assert instruction in witness.ptx and ("32x128b" in witness.ptx) == tiled
    witness.run(1)
    assert torch.equal(c.double(), (a_values @ b_values.mT).sum(0))


@gluon.jit
def tile(pointer, rows: gl.constexpr, columns: gl.constexpr, layout: gl.constexpr):
    row, column = gl.arange(0, rows, gl.SliceLayout(1, layout)), gl.arange(0, columns, gl.SliceLayout(0, layout))
    return pointer + row[:, None] * columns + column[None, :]


@gluon.jit
def unload(tensor, out, layout: gl.constexpr):
    gl.store(tile(out, tensor.shape[0], tensor.shape[1], layout), tensor.load(layout))


@gluon.jit
def new_barrier():
    barrier = gl.allocate_shared_memory(gl.int64, [1], blackwell.mbarrier.MBarrierLayout())
    blackwell.mbarrier.init(barrier, count=1)
    return barrier


@gluon.jit
def copy_and_load(x, out, SHAPES: gl.constexpr):
    layout: gl.constexpr = blackwell.TensorMemoryLayout((128, 32), col_stride=1)
    values = gl.load(tile(x, 128, 32, gl.BlockedLayout([1, 4], [4, 8], [4, 1], [1, 0])))
    shared = gl.allocate_shared_memory(gl.float32, [128, 32], gl.NVMMASharedLayout(128, 32), values)
    tensor, barrier = blackwell.allocate_tensor_memory(gl.float32, [128, 32], layout), new_barrier()
    blackwell.fence_async_shared()
    blackwell.tcgen05_copy(shared, tensor)
    blackwell.tcgen05_commit(barrier)
    blackwell.mbarrier.wait(barrier, 0)
    for index in gl.static_range(len(SHAPES)):
        unload(
            tensor,
            out + index * 128 * 32,
            blackwell.get_tmem_reg_layout(gl.float32, (128, 32), layout, 4, SHAPES[index]),
        )


def test_each_shape_of_load_reads_what_was_copied():
    shapes = ("32x32b", "16x64b", "16x128b", "16x256b")
    x, out = randn(128, 32), torch.zeros(4, 128, 32)
    witness = Witness(copy_and_load, x, out, SHAPES=shapes, arch=100)
    assert all(f"ld.sync.aligned.{shape}" in witness.ptx for shape in shapes) and "128x256b" in witness.ptx
    witness.run(1)
    assert torch.equal(out, x.expand(4, -1, -1))


@gluon.jit
def pair_matmul(a, b, c, M: gl.constexpr):
    by_rows: gl.constexpr = gl.BlockedLayout([1, 8], [4, 8], [4, 1], [1, 0], cga_layout=[[1, 0]])
    by_columns: gl.constexpr = gl.BlockedLayout([1, 8], [4, 8], [4, 1], [1, 0], cga_layout=[[0, 1]])
    x, y = gl.load(tile(a, M, 64, by_rows)), gl.load(tile(b, 64, 128, by_columns))
    x = gl.allocate_shared_memory(gl.float16, [M, 64], gl.NVMMASharedLayout(128, 16, cga_layout=[[1, 0]]), x)
    y = gl.allocate_shared_memory(gl.float16, [64, 128], gl.NVMMASharedLayout(128, 16, cga_layout=[[0, 1]]), y)
    layout: gl.constexpr = blackwell.TensorMemoryLayout((M // 2, 128), 1, cta_split_num=(2, 1), two_ctas=True)
    acc, barrier = blackwell.allocate_tensor_memory(gl.float32, [M, 128], layout), new_barrier()
    blackwell.fence_async_shared(cluster=True)
    blackwell.tcgen05_mma(x, y, acc, use_acc=False, mbarriers=[barrier])
    blackwell.mbarrier.wait(barrier, 0)
    unload(acc, c, blackwell.get_tmem_reg_layout(gl.float32, (M, 128), layout, 4, cga_layout=[[1, 0]]))


@pytest.mark.parametrize("m", [256, 128])
def test_two_blocks_share_a_product(m):
    a, b = small_integers(m, 64, dtype=torch.float16, seed=1), small_integers(64, 128, dtype=torch.float16, seed=2)
    c = torch.zeros(m, 128)
    witness = Witness(pair_matmul, a, b, c, M=m, arch=100, ctas=2)
    assert "mma.cta_group::2" in witness.ptx and "multicast::cluster" in witness.ptx
    witness.run(1)
    assert torch.equal(c, a.float() @ b.float())
