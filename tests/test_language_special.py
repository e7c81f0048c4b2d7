"""The gamma and Bessel functions, and the rarer ones of libdevice."""

import mpmath
import pytest
import torch
from snippets import check, evaluate, integers, row
from test_language_math import DTYPES, INF, NAN, SPECIAL, sample, worst_error

# The exact function, its interval, and the bounds of docs/language.md in units in the last place: fp32, then fp64.
RELATIVE = {
    "tgamma": (mpmath.gamma, 33, 1, 200),
    "cyl_bessel_i0": (lambda x: mpmath.besseli(0, x), 88, 1, 8),
    "cyl_bessel_i1": (lambda x: mpmath.besseli(1, x), 88, 1, 8),
    "erfcinv": (lambda x: mpmath.erfinv(1 - x), (0, 2), 6, 6),
    "normcdfinv": (lambda x: mpmath.sqrt(2) * mpmath.erfinv(2 * x - 1), (0, 1), 1, 6),
}
# These have zeros, so the bound is a share of the result or of 1, whichever is larger. It is for fp64.
ABSOLUTE = {
    "lgamma": (lambda x: mpmath.loggamma(x).real, 1e3, 1e-14),
    "j0": (mpmath.j0, 40, 2e-12),
    "j1": (mpmath.j1, 40, 2e-12),
    "y0": (lambda x: mpmath.bessely(0, x), (0, 40), 2e-12),
    "y1": (lambda x: mpmath.bessely(1, x), (0, 40), 2e-12),
}


@DTYPES
@pytest.mark.parametrize("name", RELATIVE)
def test_relative_error(device, name, dtype):
    exact, limits, *bounds = RELATIVE[name]
    x = sample(limits, dtype)[:256]
    assert worst_error(evaluate(device, f"libdevice.{name}(x)", x, x=x), exact, x) <= bounds[dtype == torch.float64]


@DTYPES
@pytest.mark.parametrize("name", ABSOLUTE)
def test_absolute_error(device, name, dtype):
    exact, limits, bound = ABSOLUTE[name]
    # The Bessel functions are worst where they change from one series to the other.
    x = torch.cat([sample(limits, dtype)[:96], torch.linspace(11, 14, 32, dtype=dtype)])
    want = row(*(float(exact(point)) for point in x.tolist()), dtype=torch.float64)
    got = evaluate(device, f"libdevice.{name}(x)", x, x=x)
    assert ((got - want).abs() / want.abs().clamp(min=1)).max() <= max(bound, torch.finfo(dtype).eps)


@pytest.mark.parametrize(
    "name, want",
    [
        ("lgamma", [INF, INF, INF, INF, NAN, 0, INF, 0]),
        ("tgamma", [INF, -INF, INF, NAN, NAN, 1, NAN, 1]),
        ("j0", [1, 1, 0, 0, NAN, 0.7651977, 0.7651977, 0.2238908]),
        ("y1", [-INF, -INF, 0, NAN, NAN, -0.7812128, NAN, -0.1070324]),
        ("cyl_bessel_i1", [0, 0, INF, -INF, NAN, 0.5651591, -0.5651591, 1.5906369]),
        ("erfcinv", [INF, INF, NAN, NAN, NAN, 0, NAN, -INF]),
        ("logb", [-INF, -INF, INF, INF, NAN, 0, 0, 1]),
    ],
)
def test_poles_and_infinities(device, name, want):
    x = row(0.0, -0.0, INF, -INF, NAN, 1.0, -1.0, 2.0)
    check(device, f"libdevice.{name}(x)", row(*want, dtype=torch.float32), tolerance=1e-6, x=x)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64], ids=str)
def test_nextafter(device, dtype):
    x = row(*SPECIAL, dtype=dtype)
    check(device, "libdevice.nextafter(x[:, None], x[None, :])", x[:, None].nextafter(x[None, :]), x=x)


def test_ilogb(device):
    x = row(0.0, NAN, INF, 1e-40, -0.99, 1.0, 1.99, 3e38)
    check(device, "libdevice.ilogb(x)", row(-(2**31), -(2**31), 2**31 - 1, -133, -1, 0, 0, 127), x=x)


def test_byte_perm(device):
    x, y = (integers(-(2**31), 2**31, 8, seed=seed) for seed in range(2))
    both = torch.stack([x, y], 1).view(torch.uint8)
    check(device, "libdevice.byte_perm(x, y, 0x1F43)", both[:, [3, 4, 7, 1]].flatten().view(torch.int32), x=x, y=y)
