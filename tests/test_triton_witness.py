"""The simulator against an outside witness: PTX that Triton generates here must give right answers on it.

Triton's kernels are known to work on real GPUs, so these tests pin down descriptors, swizzles and fragment layouts
without one. Each test also checks that the PTX holds the instructions it is meant to exercise.
"""

import re
from pathlib import Path

import pytest
from triton_witness import TYPE_NAMES, Descriptor, Witness, randn, small_integers, triton_cache  # noqa: F401

import toolkit

torch = pytest.importorskip("torch")
triton = pytest.importorskip("triton")
tl = pytest.importorskip("triton.language")
libdevice = pytest.importorskip("triton.language.extra.libdevice")

pytestmark = pytest.mark.simulator


@triton.jit
def softmax(x, out, columns, BLOCK: tl.constexpr):
    index = tl.arange(0, BLOCK)
    offsets = tl.program_id(0) * columns + index
    row = tl.load(x + offsets, index < columns, other=-float("inf")).to(tl.float32)
    weights = tl.exp(row - tl.max(row))
    tl.store(out + offsets, weights / tl.sum(weights), index < columns)


@pytest.mark.parametrize(("dtype", "columns"), [(torch.float32, 781), (torch.float16, 1008), (torch.bfloat16, 1024)])
def test_softmax(dtype, columns):
    x = randn(37, columns, dtype=dtype)
    out = torch.zeros_like(x)
    Witness(softmax, x, out, columns, BLOCK=1024).run(37)
    torch.testing.assert_close(out, x.double().softmax(1).to(dtype))


@triton.jit
def tma_matmul(a, b, c, K, A_MN: tl.constexpr, B_MN: tl.constexpr, ACC: tl.constexpr):
    BM: tl.constexpr = c.block_shape[0]
    BN: tl.constexpr = c.block_shape[1]
    BK: tl.constexpr = a.block_shape[0] if A_MN else a.block_shape[1]
    m, n = tl.program_id(0) * BM, tl.program_id(1) * BN
    acc = tl.zeros((BM, BN), ACC)
    for k in range(0, K, BK):
        x = a.load([k, m]).T if A_MN else a.load([m, k])
        y = b.load([k, n]) if B_MN else b.load([n, k]).T
        acc = tl.dot(x, y, acc, out_dtype=ACC)
    c.store([m, n], acc.to(c.dtype))


def matmul_witness(dtype, tile, a_mn=False, b_mn=False, acc=tl.float32, out=torch.float32, **options):
    """A product whose sizes are no multiples of the tile, so that TMA fills and clips. Returns a check of it too."""
    (m, n, k), (bm, bn, bk) = (144, 208, 336), tile
    a, b = small_integers(m, k, dtype=dtype, seed=1), small_integers(n, k, dtype=dtype, seed=2)
    c = torch.zeros(m, n, dtype=out)
    witness = Witness(
        tma_matmul,
        Descriptor(a.T.contiguous(), [bk, bm]) if a_mn else Descriptor(a, [bm, bk]),
        Descriptor(b.T.contiguous(), [bk, bn]) if b_mn else Descriptor(b, [bn, bk]),
        Descriptor(c, [bm, bn]),
        k,
        A_MN=a_mn,
        B_MN=b_mn,
        ACC=acc,
        **options,
    )

    def is_right(ptx=None):
        c.zero_()
        witness.run(triton.cdiv(m, bm), triton.cdiv(n, bn), ptx=ptx)
        return torch.equal(c, (a.double() @ b.double().T).to(out))

    return witness, is_right


@pytest.mark.parametrize(
    ("tile", "a_mn", "b_mn", "swizzles"),
    [
        ((128, 128, 64), False, False, (128, 128)),
        ((64, 128, 128), False, False, (128, 128)),
        ((64, 64, 32), False, False, (64, 64)),
        ((64, 64, 16), False, False, (32, 32)),
        ((128, 256, 64), True, True, (128, 128)),
        ((64, 32, 64), True, False, (128, 128)),
        ((64, 32, 32), False, True, (64, 64)),
        ((64, 16, 32), False, True, (64, 32)),
    ],
)
def test_wgmma_layouts(tile, a_mn, b_mn, swizzles):
    witness, is_right = matmul_witness(torch.float16, tile, a_mn, b_mn, out=torch.float16)
    assert tuple(16 << meta["swizzle"] for meta in witness.metadata.tensordesc_meta[:2]) == swizzles
    assert re.search(rf"wgmma\.mma_async.*, 1, 1, {int(a_mn)}, {int(b_mn)};", witness.ptx)
    assert "stmatrix" in witness.ptx
    assert is_right()


@pytest.mark.parametrize(
    ("dtype", "acc", "out", "suffix"),
    [
        (torch.bfloat16, tl.float32, torch.bfloat16, "k16.f32.bf16.bf16"),
        (torch.float32, tl.float32, torch.float32, "k8.f32.tf32.tf32"),
        (torch.float8_e4m3fn, tl.float32, torch.float32, "k32.f32.e4m3.e4m3"),
        (torch.float8_e5m2, tl.float32, torch.float32, "k32.f32.e5m2.e5m2"),
        (torch.int8, tl.int32, torch.int32, "k32.s32.s8.s8"),
    ],
)
def test_wgmma_types(dtype, acc, out, suffix):
    witness, is_right = matmul_witness(dtype, (128, 64, 64), acc=acc, out=out, warps=8)
    assert re.search(rf"wgmma\.mma_async\S*{suffix}", witness.ptx)
    assert is_right()


def test_wgmma_with_half_accumulators():
    witness, is_right = matmul_witness(torch.float16, (128, 64, 64), acc=tl.float16, out=torch.float16)
    assert "k16.f16.f16.f16" in witness.ptx
    # Triton unpacks these accumulators before it waits for them. ptxas repairs that with a wait of its own (C7517).
    commit = "wgmma.commit_group.sync.aligned;"
    assert is_right(witness.ptx.replace(commit, commit + "wgmma.wait_group.sync.aligned 0;"))


@triton.jit
def specialized_matmul(a, b, c, N, K):
    m, n = tl.program_id(0) * 64, tl.program_id(1) * 128
    acc = tl.zeros((64, 128), tl.float32)
    for k in tl.range(0, K, 64, warp_specialize=True):
        acc = tl.dot(a.load([m, k]), b.load([n, k]).T, acc)
    tl.store(c + (m + tl.arange(0, 64))[:, None] * N + n + tl.arange(0, 128)[None, :], acc)


def test_warp_specialized_matmul():
    a, b = small_integers(2, 256, 512, dtype=torch.float16, seed=1)
    c = torch.zeros(256, 256)
    witness = Witness(specialized_matmul, Descriptor(a, [64, 64]), Descriptor(b, [128, 64]), c, 256, 512)
    assert "setmaxnreg" in witness.ptx
    witness.run(4, 2)
    assert torch.equal(c, a.float() @ b.float().T)


def test_a_missing_wait_is_noticed():
    witness, is_right = matmul_witness(torch.float16, (128, 128, 64), out=torch.float16)

    def without(pattern):
        ptx, count = re.subn(pattern, "", witness.ptx)
        assert count > 0
        return ptx

    assert not is_right(without(r"wgmma\.wait_group\.sync\.aligned 0;"))
    assert not is_right(without(r"wgmma\.wait_group\.sync\.aligned 1;"))
    with pytest.raises(RuntimeError, match="this store may still read its shared memory"):
        is_right(without(r"cp\.async\.bulk\.wait_group\.read\s+0;"))
    with pytest.raises(RuntimeError, match=r"(?s)deadlock.*warp 3 waits for parity 0.*test_triton_witness\.py:\d+"):
        is_right(without(r"@%p\d+ cp\.async\.bulk\.tensor\.2d\.shared.*;"))


@triton.jit
def pointer_matmul(a, b, c, M, N, K, B_MN: tl.constexpr, ACC: tl.constexpr):
    m = tl.program_id(0) * 64 + tl.arange(0, 64)[:, None]
    n = tl.program_id(1) * 64 + tl.arange(0, 64)[None, :]
    acc = tl.zeros((64, 64), ACC)
    for start in range(0, K, 64):
        k = start + tl.arange(0, 64)
        x = tl.load(a + m * K + k[None, :], (m < M) & (k[None, :] < K), other=0.0)
        offsets = k[:, None] * N + n if B_MN else n * K + k[:, None]
        acc = tl.dot(x, tl.load(b + offsets, (n < N) & (k[:, None] < K), other=0.0), acc, out_dtype=ACC)
    tl.store(c + m * N + n, acc, (m < M) & (n < N))


@pytest.mark.parametrize(
    ("arch", "dtype", "b_mn", "acc", "instruction"),
    [
        (80, torch.float16, True, tl.float32, "ldmatrix.sync.aligned.m8n8.x4.trans"),
        (80, torch.float16, False, tl.float16, "m16n8k16.row.col.f16.f16.f16.f16"),
        (80, torch.bfloat16, False, tl.float32, "m16n8k16.row.col.f32.bf16"),
        (80, torch.float32, True, tl.float32, "m16n8k8.row.col.f32.tf32"),
        (80, torch.int8, False, tl.int32, "m16n8k32.row.col.satfinite.s32.s8"),
        (89, torch.float8_e4m3fn, False, tl.float32, "m16n8k32.row.col.f32.e4m3"),
        (90, torch.float16, True, tl.float32, "wgmma.mma_async"),
    ],
)
def test_pointer_matmul(arch, dtype, b_mn, acc, instruction):
    m, n, k = 100, 80, 272
    a, b = small_integers(m, k, dtype=dtype, seed=1), small_integers(n, k, dtype=dtype, seed=2)
    c = torch.zeros(m, n, dtype=torch.float32)
    witness = Witness(pointer_matmul, a, b.T.contiguous() if b_mn else b, c, m, n, k, B_MN=b_mn, ACC=acc, arch=arch)
    assert instruction in witness.ptx and "cp.async.cg" in witness.ptx
    witness.run(2, 2)
    assert torch.equal(c, a.float() @ b.float().T)


@triton.jit
def attention(q, k, v, out, length):
    head, start = tl.program_id(1), tl.program_id(0) * 128
    queries = q.load([head, start, 0]).reshape(128, 64)
    peak, total = tl.full((128,), -float("inf"), tl.float32), tl.zeros((128,), tl.float32)
    acc = tl.zeros((128, 64), tl.float32)
    for key in range(0, length, 64):
        scores = tl.dot(queries, k.load([head, key, 0]).reshape(64, 64).T) * 0.125
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights, decay = tl.exp(scores - new_peak[:, None]), tl.exp(peak - new_peak)
        peak, total = new_peak, total * decay + tl.sum(weights, 1)
        acc = tl.dot(weights.to(tl.float16), v.load([head, key, 0]).reshape(64, 64), acc * decay[:, None])
    out.store([head, start, 0], (acc / total[:, None]).to(tl.float16).reshape(1, 128, 64))


def test_attention_takes_a_from_registers():
    q, k, v = randn(3, 2, 256, 64, dtype=torch.float16)
    out = torch.zeros_like(q)
    boxes = [Descriptor(tensor, [1, rows, 64]) for tensor, rows in [(q, 128), (k, 64), (v, 64), (out, 128)]]
    witness = Witness(attention, *boxes, 256)
    assert re.search(r"wgmma\.mma_async\S* \{[^}]*\}, \{", witness.ptx) and "tensor.3d" in witness.ptx
    witness.run(2, 2)
    expected = (q.double() @ k.double().mT / 8).softmax(-1) @ v.double()
    torch.testing.assert_close(out.double(), expected, atol=1e-3, rtol=1e-3)


@triton.jit
def sum_tiles(x, total, locked_total, lock, largest):
    tile = x.load([tl.program_id(0) * 16, 0])
    total.atomic_add([0, 0], tile)
    tl.atomic_max(largest + tl.arange(0, 32), tl.max(tile, 0))
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass
    sums = locked_total + tl.arange(0, 32)
    tl.store(sums, tl.load(sums) + tl.sum(tile, 0))
    tl.debug_barrier()
    tl.atomic_xchg(lock, 0)


def test_atomics_and_locks():
    x = small_integers(20 * 16, 32, dtype=torch.float32, seed=3)
    total, locked_total, largest = torch.zeros(16, 32), torch.zeros(32), torch.full((32,), -9.0)
    lock = torch.zeros(1, dtype=torch.int32)
    witness = Witness(sum_tiles, Descriptor(x, [16, 32]), Descriptor(total, [16, 32]), locked_total, lock, largest)
    assert "cp.reduce.async.bulk.tensor" in witness.ptx
    witness.run(20)
    assert torch.equal(total, x.view(20, 16, 32).sum(0))
    assert torch.equal(locked_total, x.sum(0)) and torch.equal(largest, x.amax(0))

    lock.fill_(1)
    with pytest.raises(RuntimeError, match="deadlock"):
        witness.run(2)


@triton.jit
def functions(x, out):
    index = tl.arange(0, 256)
    x = tl.load(x + index)
    results = (
        libdevice.exp(x),
        libdevice.log(tl.abs(x)),
        libdevice.erf(x),
        libdevice.tanh(x),
        libdevice.atan(x),
        libdevice.log1p(tl.abs(x)),
        tl.sqrt(tl.abs(x)),
        tl.floor(x),
        tl.cumsum(tl.abs(x)),
        tl.sort(x),
    )
    for row in tl.static_range(len(results)):
        tl.store(out + row * 256 + index, results[row])


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-6), (torch.float64, 1e-14)])
def test_library_functions(dtype, tolerance):
    """NVIDIA's library leans on directed rounding, saturation and bit fields, so it exercises the rarer arithmetic."""
    x, out = 3 * randn(256, dtype=dtype), torch.zeros(10, 256, dtype=dtype)
    Witness(functions, x, out).run(1)
    x, size = x.double(), x.double().abs()
    expected = [x.exp(), size.log(), x.erf(), x.tanh(), x.atan(), size.log1p(), size.sqrt(), x.floor()]
    expected += [size.cumsum(0), x.sort().values]
    torch.testing.assert_close(out.double(), torch.stack(expected), atol=0, rtol=tolerance)


@triton.jit
def convert(x, out):
    index = tl.arange(0, 1024)
    tl.store(out + index, tl.load(x + index).to(out.dtype.element_ty))


@pytest.mark.parametrize("dtype", [dtype for dtype in TYPE_NAMES if dtype not in (torch.float32, torch.uint8)], ids=str)
def test_conversions(dtype):
    x = (randn(1024) * torch.logspace(-4, 2, 1024)).clamp(-127, 127)
    converted, back = torch.zeros(1024, dtype=dtype), torch.zeros(1024)
    Witness(convert, x, converted).run(1)
    Witness(convert, converted, back).run(1)
    assert torch.equal(back, x.to(dtype).float())


@pytest.mark.parametrize("name", ["every_instruction", "blackwell"])
def test_ptxas_accepts_every_spelling_of_the_printer(name):
    sample = Path(__file__).parents[1] / f"crates/ptx/tests/{name}.ptx"
    assert name in toolkit.assemble(sample.read_text()).log
