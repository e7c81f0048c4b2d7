"""Products in tensor memory. `test_portable.py` runs these with WARPLOOM_TARGET=sm_100a."""

import re

import pytest
import torch
from test_dot import grid, operands

import toolkit
import warploom as wl
import warploom.language as tl
from warploom.ops import _matmul_blackwell
from warploom.tools.tensor_descriptor import TensorDescriptor

pytestmark = pytest.mark.skipif(not toolkit.BLACKWELL, reason="needs sm_100a")


def main_loop(compiled):
    """The PTX of the innermost loop that multiplies."""
    ptx = compiled.asm["ptx"]
    product = ptx.index("tcgen05.mma")
    starts = {match[1]: match.start() for match in re.finditer(r"^\s*(\S+):$", ptx[:product], re.MULTILINE)}
    back = next(match for match in re.finditer(r"bra(?:\.uni)? (\S+);", ptx[product:]) if match[1] in starts)
    return ptx[starts[back[1]] : product + back.end()]


def assert_issued_by_predicate(compiled):
    """Under the elected lane's predicate or a narrower one, on none of which anything branches."""
    ptx = compiled.asm["ptx"]
    (elected,) = re.findall(r"elect\.sync _\|(%p\d+)", ptx)
    narrowed = {elected}
    for result, *inputs in re.findall(r"and\.pred (%p\d+), (%p\d+), (%p\d+);", ptx):
        narrowed |= {result} if narrowed & set(inputs) else set()
    issuing = r"tcgen05\.(?:mma|cp|commit)|cp\.async\.bulk\.tensor|clusterlaunchcontrol\.try_cancel"
    guards = set(re.findall(rf"^\s*(?:@(\S+) )?(?:{issuing})", ptx, re.M))
    assert guards and guards <= narrowed
    assert not narrowed & set(re.findall(r"@!?(%p\d+) bra", ptx))


@wl.jit
def in_roles(a, b, c, N, K, depths, SLOTS: tl.constexpr):
    BM: tl.constexpr = c.block_shape[0]
    BN: tl.constexpr = 2 * c.block_shape[1]
    work, tiles, sums = wl.pipe(stages=3), wl.pipe(stages=3), wl.pipe(stages=SLOTS)
    with wl.role("schedule", warps=1):
        for pid in wl.programs():
            pair = pid // 2
            work.push((pair // (N // BN) * 2 + pid % 2) * BM, pair % (N // BN) * BN, pair, pid)
    with wl.role("load", warps=1):
        for m, n, pair, _ in work:
            for k in range(0, K * (pair % 3), 32):
                tiles.push(a.load([m, k % K]), wl.multicast(b.load([n, k % K])))
    with wl.role("mma", warps=1):
        for _, _, pair, pid in work:
            acc = tl.zeros((BM, BN), tl.float32)
            for _ in range(0, K * (pair % 3) if depths is None else tl.load(depths + pid), 32):
                x, y = tiles.pop()
                acc = tl.dot(x, y.T, acc)
            sums.push(acc)
    with wl.role("epilogue", warps=4):
        for m, n, _, _ in work:
            acc = sums.pop()
            for i in tl.static_range(2):
                c.store([m, n + i * BN // 2], wl.part(acc, i, 2, axis=1))


def run_in_roles(device, bm, bn, slots=2, cluster=1, from_memory=False):
    """Pairs of tiles sum over K no times, once or twice."""
    M, N, K = 4 * bm, 3 * bn, 64
    a, b, c, want = operands(device, torch.bfloat16, [(M, K), (K, N)], (False, True))
    descriptors = [TensorDescriptor.from_tensor(*pair) for pair in [(a, [bm, 32]), (b, [bn, 32]), (c, [bm, bn // 2])]]
    depths = (torch.arange(12, dtype=torch.int32) // 2 % 3 * K).to(device) if from_memory else None
    compiled = in_roles[(12,)](*descriptors, N, K, depths, slots, cluster=cluster)
    assert torch.equal(c.cpu(), want * (torch.arange(N) // bn))
    assert_issued_by_predicate(compiled)
    return compiled


@pytest.mark.parametrize("bm, bn, slots", [(128, 128, 2), (64, 48, 1), (256, 32, 3)])
def test_one_warp_builds_sums_in_their_slots(device, lean_kernels, bm, bn, slots):
    compiled = run_in_roles(device, bm, bn, slots)
    assert "tcgen05.st" not in compiled.asm["ptx"] and "mma.sync" not in compiled.asm["ptx"]
    # The only wait is for operands, and the commit frees their slot.
    assert main_loop(compiled).count("try_wait") == main_loop(compiled).count("tcgen05.commit") == 1


def test_two_blocks_that_share_a_right_operand_multiply_together(device):
    ptx = run_in_roles(device, 128, 64, cluster=2).asm["ptx"]
    assert "tcgen05.mma.cta_group::2" in ptx and "cta_group::1" not in ptx


def test_no_more_blocks_start_than_have_columns(device):
    compiled = run_in_roles(device, 64, 128)
    assert re.search(r"tcgen05\.alloc.*, 256;", compiled.asm["ptx"])
    assert 2 * compiled.metadata.shared < toolkit.SHARED_BYTES < 3 * (compiled.metadata.shared + 1024)


def test_blocks_that_may_part_ways_only_multicast(device):
    ptx = run_in_roles(device, 128, 64, cluster=2, from_memory=True).asm["ptx"]
    assert "cta_group::2" not in ptx and re.search(r"tcgen05\.commit\S*multicast", ptx)


def test_slots_that_fit_nowhere_are_an_error(device):
    with pytest.raises(wl.OutOfResources, match="tensor memory"):
        run_in_roles(device, 128, 256, slots=3)


@wl.jit
def plain(a, b, c, K, BM: tl.constexpr, BN: tl.constexpr):
    m = tl.program_id(0) * BM
    acc = tl.zeros((BM, BN), tl.float32)
    for k in range(0, K, 32):
        acc = tl.dot(a.load([m, k]), b.load([k, 0]), acc)
    c.store([m, 0], acc)


@pytest.mark.parametrize("depth", [0, 160])
@pytest.mark.parametrize("stages", [1, 3])
def test_a_plain_loop_keeps_its_sum_in_tensor_memory(device, stages, depth):
    a, b, c, want = operands(device, torch.float16, [(128 * 9, 160), (160, 64)])
    descriptors = [TensorDescriptor.from_tensor(*pair) for pair in [(a, [128, 32]), (b, [32, 64]), (c, [128, 64])]]
    compiled = plain[(9,)](*descriptors, depth, 128, 64, num_stages=stages)
    assert torch.equal(c.cpu(), want * bool(depth))
    assert not re.search(r"tcgen05\.(ld|st)", main_loop(compiled))
    # With stages, one warp loads and one multiplies, beside the four that finish.
    assert compiled.metadata.num_warps == (6 if stages > 1 else 4)
    assert_issued_by_predicate(compiled)


@pytest.mark.parametrize("rows, warps", [(64, 4), (128, 4), (128, 8), (192, 12)])
def test_sums_pass_through_branches_and_trade_places(device, rows, warps):
    @wl.jit
    def tangle(a, b, c, trips, M: tl.constexpr):
        x, y = tl.load(a + grid(M, 32)), tl.load(b + grid(32, 32))
        first, second, total = tl.dot(x, y), tl.zeros((M, 32), tl.float32), tl.zeros((M, 32), tl.float32)
        for i in range(trips):
            if i % 3 == 1:
                total += second
                second = tl.zeros((M, 32), tl.float32)
            elif i % 3 == 2:
                second = tl.dot((first % 2).to(tl.float16), y, second)
            first, second = tl.dot(x, y, second), first
        tl.store(c + grid(M, 32), first + 2 * second + 4 * total)

    a, b, c, product = operands(device, torch.float16, [(rows, 32), (32, 32)])
    first, second, total = product, 0 * product, 0 * product
    for i in range(7):
        if i % 3 == 1:
            total, second = total + second, 0 * second
        elif i % 3 == 2:
            second = first.fmod(2) @ b.cpu().float() + second
        first, second = product + second, first
    ptx = tangle[(1,)](a, b, c, 7, rows, num_warps=warps).asm["ptx"]
    assert torch.equal(c.cpu(), first + 2 * second + 4 * total)
    assert "mma.sync" not in ptx and re.search(r"tcgen05\.mma\S+ \[[^]]+\], \[", ptx), "an operand is in tensor memory"


def test_what_does_not_fit_goes_to_mma_sync(device):
    @wl.jit
    def wide(a, b, c, d):
        x = tl.load(a + grid(64, 16))
        large, small = tl.dot(x, tl.load(b + grid(16, 512))), tl.dot(x, tl.load(a + grid(16, 64, True)))
        tl.store(c + grid(64, 512), large)
        tl.store(d + grid(64, 64), small)

    a, b, c, want = operands(device, torch.float16, [(64, 16), (16, 512)])
    d = torch.empty(64, 64, device=device)
    ptx = wide[(1,)](a, b, c, d, num_warps=8).asm["ptx"]
    assert torch.equal(c.cpu(), want) and torch.equal(d, a.float() @ a.float().T)
    assert "mma.sync" in ptx and "tcgen05.mma" in ptx


E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
FP8 = {"e4m3": torch.float8_e4m3fn, "e5m2": torch.float8_e5m2}


def microscaled(rows, depth, format, group, scale_type):
    """The bytes of an operand along K, its scales, and its values."""
    codes = torch.randint(0, 16, (rows, depth))
    stored = codes[:, ::2] | codes[:, 1::2] << 4 if format == "e2m1" else E2M1[codes].to(FP8[format]).view(torch.uint8)
    exponents = torch.randint(-1, 2, (rows, depth // group))
    factors = 2.0**exponents * (1 if scale_type == torch.uint8 else 1.5)
    scales = (exponents + 127 if scale_type == torch.uint8 else factors).to(scale_type)
    return stored.to(torch.uint8), scales, E2M1[codes].double() * factors.repeat_interleave(group, 1)


@wl.jit
def scaled(a, b, a_scales, b_scales, c, steps, LEFT: tl.constexpr, RIGHT: tl.constexpr, COUNT: tl.constexpr):
    M: tl.constexpr = a.block_shape[0]
    N: tl.constexpr = b.block_shape[0]
    acc = tl.zeros((M, N), tl.float32)
    for step in range(steps):
        x, y = a.load([0, step * a.block_shape[1]]), b.load([0, step * b.block_shape[1]])
        groups = step * COUNT + tl.arange(0, COUNT)[None, :]
        left = tl.load(a_scales + tl.arange(0, M)[:, None] * (steps * COUNT) + groups)
        right = None if b_scales is None else tl.load(b_scales + tl.arange(0, N)[:, None] * (steps * COUNT) + groups)
        acc = tl.dot_scaled(x, left, LEFT, y.T, right, RIGHT, acc)
    tl.store(c + grid(M, N), acc)


@pytest.mark.parametrize(
    "left, right, sizes, group, scale_type, instruction",
    [
        ("e4m3", "e5m2", (128, 128, 128), 32, torch.uint8, "kind::mxf8f6f4"),
        ("e4m3", "e4m3", (256, 32, 64), 32, torch.uint8, "kind::mxf8f6f4"),
        ("e4m3", "e2m1", (128, 64, 128), 32, torch.uint8, "kind::mxf8f6f4"),
        ("e2m1", "e2m1", (128, 256, 256), 32, torch.uint8, "kind::mxf4.block_scale"),
        ("e2m1", "e2m1", (128, 128, 128), 16, torch.float8_e4m3fn, "kind::mxf4nvf4"),
        ("e2m1", "e2m1", (128, 16, 64), 16, torch.uint8, "kind::mxf4nvf4"),
        ("e4m3", "e4m3", (64, 64, 64), 32, torch.uint8, "kind::f16"),
    ],
    ids=str,
)
def test_block_scales(device, left, right, sizes, group, scale_type, instruction):
    torch.manual_seed(0)
    (M, N, K), steps = sizes, 4
    (a, a_scales, x), (b, b_scales, y) = (
        microscaled(*own, group, scale_type) for own in [(M, steps * K, left), (N, steps * K, right)]
    )
    a, b = (TensorDescriptor.from_tensor(t.to(device), [len(t), t.shape[1] // steps]) for t in (a, b))
    c = torch.empty(M, N, device=device)
    compiled = scaled[(1,)](a, b, a_scales.to(device), b_scales.to(device), c, steps, left, right, K // group)
    assert torch.equal(c.cpu().double(), x @ y.T)
    assert instruction in compiled.asm["ptx"] and ("tcgen05.cp" in compiled.asm["ptx"]) == ("mx" in instruction)
    assert_issued_by_predicate(compiled)


def test_an_operand_may_lack_scales(device):
    torch.manual_seed(0)
    (a, scales, x), b = microscaled(128, 128, "e4m3", 32, torch.uint8), E2M1[torch.randint(0, 16, (32, 128))]
    descriptors = [TensorDescriptor.from_tensor(t.to(device), list(t.shape)) for t in (a, b.to(FP8["e5m2"]))]
    c = torch.empty(128, 32, device=device)
    assert "kind::mxf8f6f4" in scaled[(1,)](*descriptors, scales.to(device), None, c, 1, "e4m3", "e5m2", 4).asm["ptx"]
    assert torch.equal(c.cpu().double(), x @ b.double().T)


def test_interleaved_scales_go_from_their_slot_to_tensor_memory(device):
    @wl.jit
    def interleaved(a, b, a_scales, b_scales, c, steps):
        tiles, sums = wl.pipe(stages=2), wl.pipe(stages=1)
        with wl.role("load", warps=1):
            for i in range(steps):
                tiles.push(
                    a.load([0, i * 128]), b.load([0, i * 128]), a_scales.load([i * 32, 0]), b_scales.load([i * 32, 0])
                )
        with wl.role("mma", warps=1):
            acc = tl.zeros((128, 128), tl.float32)
            for _ in range(steps):
                x, y, left, right = tiles.pop()
                left, right = (s.reshape(32, 4, 4).permute(1, 0, 2).reshape(128, 4) for s in (left, right))
                acc = tl.dot_scaled(x, left, "e4m3", y.T, right, "e4m3", acc)
            sums.push(acc)
        with wl.role("epilogue", warps=4):
            tl.store(c + grid(128, 128), sums.pop())

    torch.manual_seed(0)
    (a, a_scales, x), (b, b_scales, y) = (microscaled(128, 5 * 128, "e4m3", 32, torch.uint8) for _ in range(2))
    codes = [TensorDescriptor.from_tensor(t.to(device), [128, 128]) for t in (a, b)]
    scales = [s.reshape(4, 32, 5, 4).permute(2, 1, 0, 3).reshape(160, 16).to(device) for s in (a_scales, b_scales)]
    c = torch.empty(128, 128, device=device)
    loop = main_loop(interleaved[(1,)](*codes, *(TensorDescriptor.from_tensor(s, [32, 16]) for s in scales), c, 5))
    assert torch.equal(c.cpu().double(), x @ y.T)
    assert loop.count("tcgen05.cp") == 2 and loop.count("try_wait") == 1 and "st.shared" not in loop


@pytest.mark.parametrize(
    "m, dtype, options",
    [
        (300, torch.bfloat16, {"activation": "relu"}),
        (16, torch.float32, {}),
        (300, torch.float8_e4m3fn, {"scale_a": (300, 2), "scale_b": (2, 3)}),
    ],
    ids=str,
)
def test_matmul_with_its_widest_tiles(device, monkeypatch, lean_kernels, m, dtype, options):
    def as_if_large(problem, card, choose=_matmul_blackwell.choose):
        return choose(problem._replace(n=8192), card)

    monkeypatch.setattr(_matmul_blackwell, "choose", as_if_large)
    a, b, _, want = operands(device, dtype, [(m, 256), (256, 264)])
    scales = {name: torch.full(shape, 2.0, device=device) for name, shape in options.items() if "scale" in name}
    got = wl.ops.matmul(a, b, out_dtype=torch.float32, **options | scales)
    assert torch.equal(got.cpu(), want.relu() if "activation" in options else want * 2 ** len(scales))
    (gemm,) = (kernel for kernel in lean_kernels if kernel.name == "wl_gemm")
    assert ("tcgen05.mma.cta_group::2" in gemm.asm["ptx"]) == (m > 128)
    assert toolkit.sass(gemm).count("BSSY") <= 6
    assert_issued_by_predicate(gemm)
