"""Rearranging, reducing, scanning, sorting and multiplying tiles."""

import pytest
import torch
from snippets import check, evaluate, floats, integers, row

import warploom as wl
import warploom.language as tl

NAN = float("nan")


@pytest.mark.parametrize(
    "code, expected",
    [
        ("x.T", lambda x: x.transpose(1, 2)),
        ("tl.permute(x, (2, 0, 1))", lambda x: x.permute(2, 0, 1)),
        ("x.reshape(16, 32).T.reshape(2, 256)", lambda x: x.reshape(16, 32).T.reshape(2, 256)),
        ("x[:, None] + tl.arange(0, 2)[:, None, None]", lambda x: x[:, None] + torch.arange(2)[:, None, None].int()),
        ("tl.broadcast_to(x.sum(1, True), 4, 2, 16)", lambda x: x.sum(1, True).int().expand(4, 2, 16)),
        ("tl.join(x, -x)", lambda x: torch.stack([x, -x], -1)),
        ("tl.split(x.reshape(4, 64, 2))[1]", lambda x: x.reshape(4, 64, 2)[..., 1]),
        ("tl.interleave(x, -x)", lambda x: torch.stack([x, -x], -1).flatten(2)),
        ("tl.cat(x.ravel(), -x.ravel(), can_reorder=True)", lambda x: torch.cat([x.ravel(), -x.ravel()])),
        ("tl.cat(x, -x, dim=1)", lambda x: torch.cat([x, -x], 1)),
        ("tl.flip(x, 1)", lambda x: x.flip(1)),
        ("wl.part(x, 2, 4, axis=2)", lambda x: x[..., 8:12]),
        ("tl.gather(x, x & 7, 1)", lambda x: x.gather(1, (x & 7).long())),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_rearrangement(device, code, expected):
    x = integers(-999, 999, 4, 8, 16)
    check(device, code, expected(x), x=x)


def test_extents_need_not_be_powers_of_two(device):
    x = integers(-99, 99, 12, 48)
    check(device, "x.T + tl.arange(0, 12)", x.T + torch.arange(12).int(), x=x)
    check(device, "tl.sum(x, 1)", x.sum(1).int(), x=x)


@pytest.mark.parametrize("axis", [0, 1, -1, None])
@pytest.mark.parametrize("num_warps", [1, 4])
def test_reductions(device, axis, num_warps):
    x, dims = integers(-999, 999, 8, 4, 32), (0, 1, 2) if axis is None else axis
    code = f"tl.sum(x, {axis}, keep_dims=True) + x.max({axis}, keep_dims=True) * x.min({axis}, keep_dims=True)"
    want = x.sum(dims, True).int() + x.amax(dims, True) * x.amin(dims, True)
    check(device, code, want, x=x, options={"num_warps": num_warps})


def test_narrow_integers_are_summed_wide_and_narrow_floats_are_not(device):
    check(device, "tl.sum(x)", torch.tensor(127 * 64).int(), x=torch.full((64,), 127, dtype=torch.int8))
    check(device, "tl.sum(x > 0).to(tl.int32)", torch.tensor(64).int(), x=torch.ones(64))
    check(device, "tl.sum(x)", torch.tensor(float("inf")).half(), x=torch.full((64,), 2048.0).half())
    check(device, "tl.sum(x, dtype=tl.float32)", torch.tensor(131072.0), x=torch.full((64,), 2048.0).half())


def test_bitwise_reductions(device):
    x = row(1, 3, 8, 64)
    check(device, "tl.join(tl.xor_sum(x), tl.reduce_or(x, 0))", row(74, 75), x=x)


def test_max_widens_and_drops_nan(device):
    check(device, "tl.max(x)", torch.tensor(3.0), x=row(1, NAN, 3, 2, dtype=torch.float16))


def test_ties_go_to_the_lowest_index(device):
    x = integers(0, 4, 8, 64).float()
    check(device, "tl.argmax(x, 1)", x.argmax(1).int(), x=x)
    check(device, "tl.argmin(x, 0, keep_dims=True)", x.argmin(0, True).int(), x=x)
    check(device, "v, i = tl.max(x, 1, return_indices=True)\nv * 100 + i", x.amax(1) * 100 + x.argmax(1), x=x)


@wl.jit
def merge_moments(n, mean, m2, other_n, other_mean, other_m2):
    total, gap = n + other_n, other_mean - mean
    return total, mean + gap * other_n / total, m2 + other_m2 + gap * gap * n * other_n / total


def test_a_reduction_of_several_tiles(device):
    x = floats(4, 128)
    code = "tl.reduce((tl.full(x.shape, 1, tl.float32), x, tl.zeros_like(x)), 1, merge)[2] / 127"
    check(device, code, x.var(1), tolerance=1e-5, x=x, merge=merge_moments)


@pytest.mark.parametrize("axis", [0, 1])
def test_scans_are_inclusive(device, axis):
    x = integers(-9, 9, 16, 64)
    check(device, f"tl.cumsum(x, {axis})", x.cumsum(axis).int(), x=x)
    check(device, f"tl.cumsum(x, {axis}, reverse=True)", x.flip(axis).cumsum(axis).flip(axis).int(), x=x)
    check(device, f"tl.cumprod(x | 1, {axis})", (x | 1).cumprod(axis).int(), x=x)


@wl.jit
def compose(a, b, next_a, next_b):
    return a * next_a, b * next_a + next_b


def test_a_scan_keeps_the_order_of_its_operands(device):
    a, b = integers(-3, 3, 256) | 1, integers(-9, 9, 256, seed=1)
    want = b.clone()
    for i in range(1, 256):
        want[i] = want[i - 1] * a[i] + b[i]
    check(device, "tl.associative_scan((a, b), 0, compose)[1]", want, a=a, b=b, compose=compose)


def test_softmax_defaults_to_the_first_axis(device):
    x = floats(8, 32)
    check(device, "tl.softmax(x)", x.softmax(0), tolerance=1e-6, x=x)
    check(device, "tl.softmax(x, 1, keep_dims=True)", x.softmax(1), tolerance=1e-6, x=x)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64], ids=str)
def test_sorting(device, dtype):
    x = (floats(4, 64) * 20).to(dtype)
    check(device, "tl.sort(x)", x.sort().values, x=x)
    check(device, "tl.sort(x, descending=True)", x.sort(descending=True).values, x=x)
    check(device, "tl.topk(x, 8).to(x.dtype)", x.topk(8).values, x=x)


def test_a_bitonic_row_is_merged(device):
    check(device, "tl.bitonic_merge(x)", row(0, 1, 2, 3, 4, 6, 7, 9), x=row(1, 4, 6, 9, 7, 3, 2, 0))


@pytest.mark.parametrize("size, bins", [(128, 8), (1024, 16)])
def test_histogram_ignores_masked_and_outlying_values(device, size, bins):
    x = integers(-2, bins + 2, size)
    want = torch.bincount(x[(x >= 0) & (x < bins) & (x != 3)], minlength=bins).int()
    check(device, f"tl.histogram(x, {bins}, mask=x != 3)", want, x=x)


def test_swizzle2d_walks_groups_of_rows(device):
    code = "i, j = tl.swizzle2d(tl.arange(0, 8) // 2, tl.arange(0, 8) % 2, 4, 2, 3)\ni * 10 + j"
    check(device, code, row(0, 10, 20, 1, 11, 21, 30, 31))


@wl.jit
def staircase(x, y):
    if x < y:
        return x * 2
    elif x == y:
        return 0
    return y


@wl.jit
def swap(first, second):
    return second, first


def test_map_elementwise_branches_for_each_element(device):
    x, y = integers(0, 4, 128), integers(0, 4, 128, seed=1)
    want = torch.where(x < y, x * 2, torch.where(x == y, 0, y))
    check(device, "tl.map_elementwise(f, x, y)", want, x=x, y=y, f=staircase)
    check(device, "tl.map_elementwise(f, x, pack=2)", x.reshape(-1, 2).flip(1).ravel(), x=x, f=swap)


@pytest.mark.parametrize("shape", [(64, 64, 32), (16, 16, 16), (1, 32, 64)], ids=str)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32], ids=str)
def test_dot_of_small_integers_is_exact(device, shape, dtype):
    m, n, k = shape
    a, b, c = integers(-8, 8, m, k), integers(-8, 8, k, n, seed=1), integers(-99, 99, m, n)
    check(device, "tl.dot(a, b, c)", (a @ b + c).float(), a=a.to(dtype), b=b.to(dtype), c=c.float())


def test_dot_of_other_types(device):
    a, b = integers(-3, 4, 64, 64), integers(-3, 4, 64, 32, seed=1)
    fp8 = {"a": a.to(torch.float8_e4m3fn), "b": b.to(torch.float8_e5m2)}
    check(device, "tl.dot(a, b)", a @ b, a=a.to(torch.int8), b=b.to(torch.int8))
    check(device, "tl.dot(a, b)", (a @ b).float(), **fp8)
    check(device, "tl.dot(a, b, max_num_imprecise_acc=32)", (a @ b).float(), **fp8)
    check(device, "tl.dot(a, b, out_dtype=tl.float16)", (a @ b).half(), a=a.half(), b=b.half())
    check(device, "tl.dot(a, b)", (a @ b).double(), a=a.double(), b=b.double())


def test_leading_axes_of_a_dot_are_a_batch(device):
    a, b = integers(-8, 8, 2, 32, 16), integers(-8, 8, 2, 16, 16, seed=1)
    check(device, "tl.dot(a, b)", (a @ b).float(), a=a.half(), b=b.half())


@pytest.mark.parametrize(
    "option, least, most",
    [
        ("", 1e-3, 5e-2),
        ("allow_tf32=False", 0, 1e-5),
        ("input_precision='ieee'", 0, 1e-5),
        ("input_precision='tf32x3'", 0, 3e-5),
        ("input_precision='bf16x3'", 0, 5e-4),
        ("input_precision='bf16x6'", 0, 3e-5),
    ],
)
def test_the_precision_of_an_fp32_dot(device, option, least, most):
    a, b = floats(64, 32), floats(32, 16, seed=1)
    error = evaluate(device, f"tl.dot(a, b, {option})", a @ b, a=a, b=b) - a.double() @ b.double()
    assert least <= error.abs().max() <= most


def test_dot_scaled_decodes_and_scales_groups_of_32(device):
    packed, exponents = integers(0, 256, 64, 32, dtype=torch.uint8), integers(125, 130, 64, 2, dtype=torch.uint8)
    b = integers(-4, 4, 64, 16)
    magnitudes = row(0, 0.5, 1, 1.5, 2, 3, 4, 6)
    a = torch.cat([magnitudes, -magnitudes])[torch.stack([packed & 15, packed >> 4], -1).flatten(1).long()]
    want = (a * 2.0 ** (exponents.float() - 127).repeat_interleave(32, 1)) @ b.float()
    check(device, "tl.dot_scaled(a, s, 'e2m1', b, None, 'bf16')", want, a=packed, s=exponents, b=b.bfloat16())


@wl.jit
def grid_position(out):
    index = (tl.program_id(2) * tl.num_programs(1) + tl.program_id(1)) * tl.num_programs(0) + tl.program_id(0)
    tl.store(out + index, index * 10 + tl.num_programs(2))


def test_programs_know_their_place_in_the_grid(device):
    out = torch.zeros(24, dtype=torch.int32, device=device)
    grid_position[(2, 3, 4)](out)
    assert out.tolist() == [index * 10 + 4 for index in range(24)]
