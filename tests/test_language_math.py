"""The error bounds of the mathematical functions, in units in the last place, and their special values."""

import math

import mpmath
import pytest
import torch
from snippets import check, evaluate, floats, row

NAN, INF = float("nan"), float("inf")
SPECIAL = [0.0, -0.0, INF, -INF, NAN, 1.0, -1.0, 0.5, -2.0, 1e-30, -1e-30, 3e38, -3e38, 200.0, -200.0, 1e-40]
DTYPES = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["fp32", "fp64"])
SAMPLES = 512

# The exact function, the largest magnitude to try (or the interval), and the bound that docs/language.md states.
BOUNDS = {
    "exp": (mpmath.exp, 87, 3),
    "exp2": (lambda x: 2**x, 120, 3),
    "exp10": (lambda x: 10**x, 37, 3),
    "expm1": (mpmath.expm1, 88, 2),
    "log": (mpmath.log, (0, 1e38), 2),
    "log2": (lambda x: mpmath.log(x, 2), (0, 1e38), 3),
    "log10": (mpmath.log10, (0, 1e38), 3),
    "log1p": (mpmath.log1p, (-1, 1e30), 2),
    "sqrt": (mpmath.sqrt, (0, 1e38), 0.5),
    "rsqrt": (lambda x: 1 / mpmath.sqrt(x), (0, 1e38), 2),
    "cbrt": (lambda x: mpmath.sign(x) * mpmath.cbrt(abs(x)), 1e38, 2),
    "sin": (mpmath.sin, 1e13, 2),
    "cos": (mpmath.cos, 1e13, 2),
    "tan": (mpmath.tan, 1e13, 4),
    "sinpi": (mpmath.sinpi, 1e4, 2),
    "cospi": (mpmath.cospi, 1e4, 2),
    "asin": (mpmath.asin, 1, 3),
    "acos": (mpmath.acos, 1, 3),
    "atan": (mpmath.atan, 1e20, 2),
    "sinh": (mpmath.sinh, 89, 3),
    "cosh": (mpmath.cosh, 89, 3),
    "tanh": (mpmath.tanh, 30, 3),
    "asinh": (mpmath.asinh, 1e38, 3),
    "acosh": (mpmath.acosh, (1, 1e38), 3),
    "atanh": (mpmath.atanh, 1, 3),
    "erf": (mpmath.erf, 7, 3),
    "erfc": (mpmath.erfc, 9, 6),
    "erfcx": (lambda x: mpmath.exp(x * x) * mpmath.erfc(x), (-9, 1e9), 6),
    "erfinv": (mpmath.erfinv, 1, 4),
    "normcdf": (mpmath.ncdf, 12, 6),
}


def sample(limits, dtype, seed=0):
    """Points inside the interval: some spread over its magnitudes, some evenly over all of it, some near the origin."""
    low, high = limits if isinstance(limits, tuple) else (-limits, limits)
    u = torch.rand(8, SAMPLES, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)
    spread = torch.exp(math.log(1e-8) + u[:3] * math.log(high / 1e-8))
    points = torch.cat([spread[:2], -spread[2:], low + u[3:4] * (high - low), 8 * u[4:6] - 4, 2 * u[6:] - 1]).T.to(
        dtype
    )
    return points[(points > low) & (points < high)][:SAMPLES]


def worst_error(got, exact, *inputs):
    info = torch.finfo(got.dtype)
    with mpmath.workdps(40):
        wanted = [exact(*map(mpmath.mpf, point)) for point in zip(*(tensor.tolist() for tensor in inputs))]
        units = [info.eps * 2.0 ** (math.frexp(max(abs(float(want)), info.tiny))[1] - 1) for want in wanted]
        assert got.isfinite().all()
        return max(float(abs(value - want) / unit) for value, want, unit in zip(got.tolist(), wanted, units))


@DTYPES
@pytest.mark.parametrize("name", BOUNDS)
def test_error_bound(device, name, dtype):
    exact, limits, bound = BOUNDS[name]
    x = sample(limits, dtype)
    assert worst_error(evaluate(device, f"libdevice.{name}(x)", x, x=x), exact, x) <= bound


@DTYPES
@pytest.mark.parametrize(
    "name, exact, first, second, bound",
    [
        ("pow", mpmath.power, (0, 1e3), 4, 2),
        ("atan2", mpmath.atan2, 1e6, 1e6, 3),
        ("hypot", mpmath.hypot, 1e37, 1e37, 2),
        ("fmod", math.fmod, 1e30, 1e3, 0),
    ],
)
def test_error_bound_of_two_arguments(device, name, exact, first, second, bound, dtype):
    x, y = sample(first, dtype), sample(second, dtype, seed=1)
    assert worst_error(evaluate(device, f"libdevice.{name}(x, y)", x, x=x, y=y), exact, x, y) <= bound


@pytest.mark.parametrize("name", ["sin", "cos"])
def test_fp32_sines_are_accurate_for_the_largest_arguments(device, name):
    x = sample(3e38, torch.float32)
    assert worst_error(evaluate(device, f"tl.{name}(x)", x, x=x), getattr(mpmath, name), x) <= 2


@DTYPES
@pytest.mark.parametrize(
    "name",
    "exp expm1 log log2 log10 log1p asin acos atan sinh cosh tanh asinh acosh atanh erf erfc erfinv "
    "floor ceil trunc isnan isinf".split(),
)
def test_special_values(device, name, dtype):
    x = row(*SPECIAL, dtype=dtype)
    want = getattr(torch, name)(x.double())
    want = want.to(dtype) if want.is_floating_point() else want
    got = evaluate(device, f"libdevice.{name}(x)", want, x=x)
    torch.testing.assert_close(got, want, rtol=1e-6, atol=0, equal_nan=True)
    assert torch.equal(got[want == 0].double().signbit(), want[want == 0].double().signbit())


@DTYPES
@pytest.mark.parametrize("name", ["pow", "atan2", "hypot", "copysign"])
def test_special_pairs(device, name, dtype):
    x = row(0.0, -0.0, INF, -INF, NAN, 1.0, -1.0, 0.5, -0.5, 2.0, -2.0, 3.0, -3.0, 1e30, -1e30, 0.25, dtype=dtype)
    want = getattr(torch, name)(x.double()[:, None], x.double()[None, :]).to(dtype)
    got = evaluate(device, f"libdevice.{name}(x[:, None], x[None, :])", want, x=x)
    torch.testing.assert_close(got, want, rtol=1e-6, atol=0, equal_nan=True)


@DTYPES
@pytest.mark.parametrize("name", ["exp", "exp2", "log", "log2", "sin", "cos", "erf", "sqrt", "rsqrt", "sigmoid"])
def test_the_languages_own_functions(device, name, dtype):
    x = sample((0, 10), dtype)
    check(device, f"tl.{name}(x)", getattr(torch, name)(x), tolerance=16 * torch.finfo(dtype).eps, x=x)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_narrow_floats_are_computed_in_fp32(device, dtype):
    x = sample(4, dtype)
    check(device, "tl.sigmoid(x)", x.float().sigmoid().to(dtype), tolerance=torch.finfo(dtype).eps, x=x)


def test_rounding_to_integers(device):
    x = row(0.5, 1.5, 2.5, -0.5, -2.5, 0.49999997, 8388609.0, -1.7)
    check(device, "libdevice.rint(x)", row(0.0, 2, 2, 0, -2, 0, 8388609, -2), x=x)
    check(device, "libdevice.round(x)", row(1.0, 2, 3, -1, -3, 0, 8388609, -2), x=x)
    check(device, "libdevice.float2int_rd(x)", x.floor().int(), x=x)


@pytest.mark.parametrize(
    "call, exact",
    [
        ("add_{}(x, y)", lambda x, y: x + y),
        ("sub_{}(x, y)", lambda x, y: x - y),
        ("mul_{}(x, y)", lambda x, y: x * y),
        ("div_{}(x, y)", lambda x, y: x / y),
        ("fma_{}(x, y, y)", lambda x, y: x * y + y),
        ("rcp_{}(x)", lambda x, y: 1 / x),
        ("sqrt_{}(tl.abs(x))", lambda x, y: x.abs().sqrt()),
    ],
    ids=lambda value: value[:3] if isinstance(value, str) else "",
)
def test_named_roundings(device, call, exact):
    x, y = floats(64), floats(64, seed=1) / 9
    wide = exact(x.double(), y.double())
    nearest = wide.float()
    down = torch.where(nearest > wide, nearest.nextafter(row(-INF)), nearest)
    up = torch.where(nearest < wide, nearest.nextafter(row(INF)), nearest)
    for mode, want in {"rn": nearest, "rd": down, "ru": up, "rz": torch.where(wide > 0, down, up)}.items():
        check(device, "libdevice." + call.format(mode), want, x=x, y=y)


@pytest.mark.parametrize(
    "call, expected, tolerance",
    [
        ("fast_expf(x)", torch.exp, 1e-6),
        ("fast_exp10f(x)", lambda x: 10**x, 2e-6),
        ("fast_logf(x * x)", lambda x: (x * x).log(), 1e-6),
        ("fast_log10f(x * x)", lambda x: (x * x).log10(), 1e-6),
        ("fast_powf(x * x, 1.5)", lambda x: x.abs() ** 3, 2e-6),
        ("fast_tanf(x / 4)", lambda x: (x / 4).tan(), 1e-5),
        ("fast_tanhf(x)", torch.tanh, 1e-3),
        ("fast_dividef(3, x)", lambda x: 3 / x, 1e-6),
        ("rcbrt(x * x * x)", torch.reciprocal, 1e-6),
        ("rsqrt_rn(x * x)", lambda x: (x * x).double().rsqrt().float(), 0),
        ("fdim(x, 0.5)", lambda x: (x - 0.5).relu(), 0),
        ("saturatef(x)", lambda x: x.clamp(0, 1), 0),
        ("signbit(x)", lambda x: x.signbit().int(), 0),
        ("finitef(x * 3e38)", lambda x: (x * 3e38).isfinite(), 0),
        ("llrint(x * 1e12)", lambda x: (x * 1e12).long(), 0),
        ("float_as_int(x)", lambda x: x.view(torch.int32), 0),
    ],
    ids=lambda value: value.partition("(")[0] if isinstance(value, str) else "",
)
def test_the_other_functions(device, call, expected, tolerance):
    x = floats(64)
    check(device, f"libdevice.{call}", expected(x), tolerance=tolerance, x=x)


@DTYPES
def test_ldexp_reaches_subnormals_and_overflows(device, dtype):
    x, n = (
        row(1.5, 1.5, 3.0, 1e-40, 1e30, -1.0, 0.0, 1.0, dtype=dtype),
        row(3, -149, -1074, 200, -9999, 9999, 9999, 127),
    )
    with mpmath.workdps(40):
        want = row(*(float(mpmath.ldexp(a, b)) for a, b in zip(x.tolist(), n.tolist())), dtype=dtype)
    check(device, "libdevice.ldexp(x, n)", want, x=x, n=n)
