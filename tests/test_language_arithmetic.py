"""Operators, casts and element-wise functions give the values that Triton defines, rounding included."""

import operator

import pytest
import torch
from snippets import check, evaluate, floats, integers, row

NAN, INF = float("nan"), float("inf")
F8 = torch.float8_e4m3fn


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("symbol, apply", [("+", operator.add), ("-", operator.sub), ("*", operator.mul)])
def test_float_arithmetic_rounds_once_in_its_own_type(device, dtype, symbol, apply):
    x, y = floats(256, dtype=dtype), floats(256, dtype=dtype, seed=1)
    check(device, f"x {symbol} y", apply(x, y), x=x, y=y)


@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64], ids=str)
def test_integers_wrap_in_their_own_width(device, dtype):
    x, y = integers(-(2**62), 2**62, 128, dtype=dtype), integers(-(2**62), 2**62, 128, dtype=dtype, seed=1)
    check(device, "((x * y + x - 3) ^ ~y) | (x & 5) << 3", ((x * y + x - 3) ^ ~y) | (x & 5) << 3, x=x, y=y)
    check(device, "tl.maximum(x >> 2, tl.abs(y))", torch.maximum(x >> 2, y.abs()), x=x, y=y)


def test_bools_add_in_one_bit(device):
    x, y = row(False, False, True, True), row(False, True, False, True)
    check(device, "x + y", x ^ y, x=x, y=y)
    check(device, "(x and not y) or (y and not x)", x ^ y, x=x, y=y)


def test_a_literal_takes_the_tiles_type_but_a_local_does_not(device):
    x = floats(64, dtype=torch.float16)
    check(device, "x * 0.1", x * torch.tensor(0.1).half(), x=x)
    check(device, "tenth = 0.1\nx * tenth", x.float() * torch.tensor(0.1), x=x)


def test_a_comparison_gives_its_literal_a_type_first(device):
    check(device, "x == 0.1", row(False, False), x=row(0.1, 1.0, dtype=torch.float16))
    check(device, "x < 300", row(True, True), x=row(-128, 127, dtype=torch.int8))


def test_only_not_equal_holds_for_nan(device):
    code = "(x == y) * 1 + (x != y) * 2 + (x < y) * 4 + (x <= y) * 8 + (x > y) * 16 + (x >= y) * 32"
    check(device, code, row(2, 2, 41, 14), x=row(NAN, 1, 1, 0), y=row(NAN, NAN, 1, 1))


def test_run_time_division_truncates_and_compile_time_division_floors(device):
    x, y = row(-7, 7, -7, 7), row(2, -2, -2, 2)
    check(device, "x // y", row(-3, -3, 3, 3), x=x, y=y)
    check(device, "x % y", row(-1, 1, -1, 1), x=x, y=y)
    check(device, "tl.cdiv(x, 4)", row(-1, 2, -1, 2), x=x)
    check(device, "tl.join(-7 // 2, -7 % 2)", row(-4, 1))


def test_true_division_of_integers_and_halves_is_fp32(device):
    x, y = integers(-999, 999, 64, dtype=torch.int64), integers(1, 99, 64, dtype=torch.int64)
    check(device, "x / y", x / y, tolerance=3e-7, x=x, y=y)
    check(device, "x / y", x / y, tolerance=3e-7, x=x.half(), y=y.half())
    check(device, "tl.div_rn(x, y)", x / y, x=x.float(), y=y.float())


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_a_float_remainder_is_exact_and_has_the_dividends_sign(device, dtype):
    x = torch.cat([floats(120) * 1e4, row(-7.5, 7.5, 3e12, 1, INF, 1, NAN, 0.3)]).to(dtype)
    y = torch.cat([floats(120, seed=1), row(2, -2, 0.7, INF, 1, 0, 1, 0.1)]).to(dtype)
    check(device, "x % y", torch.fmod(x, y), x=x, y=y)


def test_a_right_shift_follows_the_left_operands_signedness(device):
    x = row(-8, 8)
    check(device, "x >> 1", row(-4, 4), x=x)
    check(device, "(x.to(tl.uint32) >> 1).to(tl.int32)", row(2**31 - 4, 4), x=x)
    check(device, "(x >> tl.full((), 1, tl.uint32)).to(tl.int32)", row(-4, 4), x=x)


def test_negating_zero_leaves_it_positive(device):
    assert evaluate(device, "-x", row(0.0, 0.0), x=row(0.0, 1.0)).signbit().tolist() == [False, True]


def test_extremes_drop_nan_unless_asked(device):
    x, y = row(NAN, 1, 2, NAN), row(5, NAN, 3, NAN)
    check(device, "tl.maximum(x, y)", row(5, 1, 3, NAN), x=x, y=y)
    check(device, "min(x, y, 4)", row(4.0, 1, 2, 4), x=x, y=y)
    check(device, "tl.minimum(x, y, tl.PropagateNan.ALL)", row(NAN, NAN, 2, NAN), x=x, y=y)
    check(device, "tl.clamp(y, 0, 4, propagate_nan=tl.PropagateNan.ALL)", row(4, NAN, 3, NAN), y=y)


@pytest.mark.parametrize("name", ["float16", "bfloat16", "float64", "int8", "int32", "int64"])
def test_casts_from_fp32_round_to_even_or_truncate(device, name):
    x = torch.cat([floats(120) * 30, row(1 + 2**-11, 1 + 3 * 2**-11, 1 + 2**-8, 1 + 3 * 2**-8, -0.99, 2.5, 0, 1e-7)])
    want = x.to(getattr(torch, name))
    check(device, f"x.to(tl.{name})", want, x=x)
    check(device, "x.to(tl.float32)", want.float(), x=want)


def test_casts_with_rules_of_their_own(device):
    check(device, "x.to(tl.int1)", row(False, True, True, False), x=row(0.0, 0.25, NAN, -0.0))
    check(device, "x.to(tl.int1)", row(True, False), x=row(256, 0))
    check(device, "x.to(tl.float8e4nv)", row(448, -448, 0.3, 17.0).to(F8), x=row(1e6, -500, 0.3, 17))
    check(device, "x.to(tl.float16, 'rtz')", row(1.0, -1.0).half(), x=row(1.0009, -1.0009))
    check(device, "x.to(tl.int32, bitcast=True)", row(0x3F800000, -(2**31)), x=row(1.0, -0.0))
    check(device, "x.to(tl.uint32).to(tl.int64)", row(2**32 - 1, 1, dtype=torch.int64), x=row(-1, 1))


def test_a_constant_converts_as_a_loaded_value_does(device):
    code = "tl.join(tl.cast(0.1, tl.bfloat16), x.to(tl.bfloat16))"
    check(device, code, row(0.1, 0.1, dtype=torch.bfloat16), x=torch.tensor(0.1))


def test_fp8_arithmetic_rounds_back_to_fp8(device):
    x, y = floats(64, dtype=F8), floats(64, dtype=F8, seed=1)
    check(device, "x * y", (x.float() * y.float()).to(F8), x=x, y=y)
    check(device, "x < y", x.float() < y.float(), x=x, y=y)


def test_products_fuse_into_sums_unless_that_is_turned_off(device):
    x = row(1 + 2.0**-12, 1.0)
    fused, separate = row(2.0**-11 + 2.0**-24, 0), row(2.0**-11, 0)
    check(device, "tl.fma(x, x, -1.0)", fused, x=x)
    check(device, "x * x - 1", separate, x=x, options={"enable_fp_fusion": False})
    check(device, "libdevice.mul_rn(x, x) - 1", separate, x=x)


def test_high_products_and_bit_counts(device):
    x = row(-1, 1 << 20, 6, 0)
    check(device, "tl.umulhi(x, x)", row(-2, 256, 0, 0), x=x)
    check(device, "libdevice.mulhi(x, x)", row(0, 256, 0, 0), x=x)
    check(device, "libdevice.popc(x)", row(32, 1, 2, 0), x=x)
    check(device, "libdevice.clz(x.to(tl.int64))", row(0, 43, 61, 64), x=x)
    check(device, "libdevice.ffs(x)", row(1, 21, 2, 0), x=x)


def test_inline_ptx_takes_packed_elements_and_gives_several_results(device):
    x = integers(0, 256, 512, dtype=torch.uint8)
    check(device, 'tl.inline_asm_elementwise("not.b32 $0, $1;", "=r,r", [x], tl.uint8, True, 4)', ~x, x=x)
    code = """
        text = "{ .reg .s32 t; add.s32 t, $2, $3; sub.s32 $1, $2, $3; mov.s32 $0, t; }"
        a, b = tl.inline_asm_elementwise(text, "=r,=r,r,r", [x, 7], (tl.int32, tl.int32), True, 1)
        a * b
    """
    check(device, code, x.int() ** 2 - 49, x=x.int())


def test_random_numbers_are_philox(device):
    def words(*values):
        return row(*values, dtype=torch.int64)

    code = "tl.randint({}, tl.arange(0, 4)).to(tl.int64)"
    check(device, code.format(0), words(0x6627E8D5, 0xF8E4CCA4, 0x04FAA329, 0xC990EF29))
    check(device, code.format(42), words(0x9CEAF053, 0xFCDB2127, 0xD36C0225, 0xBAC70475))
    check(device, "tl.rand(0, tl.arange(0, 4))", row(0.7980929, 0.05551759, 0.03889884, 0.4252644), tolerance=1e-7)
    check(device, "tl.randn(42, tl.arange(0, 4))", row(0.660613, -1.542714, -0.590464, -0.601625), tolerance=2e-6)


def test_the_high_halves_of_seeds_and_offsets_count(device):
    code = "tl.randint(seed, offset).to(tl.int64)"
    seed, offset = (
        row(5, 5, 5 + 2**32, 5 + 2**32, dtype=torch.int64),
        row(9, 9 + 2**32, 9, 9 + 2**32, dtype=torch.int64),
    )
    assert len(set(evaluate(device, code, seed, seed=seed, offset=offset).tolist())) == 4
