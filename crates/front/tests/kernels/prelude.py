"""The prelude builds valid IR for every type that it takes. The tests in Python check its values."""

import warploom as wl
import warploom.language as tl
from triton.language.extra import libdevice


@wl.jit
def functions_of_floats():
    for dtype in (tl.float16, tl.float32, tl.float64):
        x = tl.zeros((4,), dtype)
        for function in (tl.exp, tl.exp2, tl.log, tl.log2, tl.sin, tl.cos, tl.erf, tl.rsqrt, tl.sigmoid, tl.floor):
            tl.static_assert(function(x).dtype == dtype)
        for name in ("exp10", "expm1", "log1p", "cbrt", "tan", "acos", "sinh", "acosh", "tanh", "erfinv", "rcp_rz"):
            tl.static_assert(getattr(libdevice, name)(x).dtype == dtype)
        for function in (libdevice.pow, libdevice.atan2, libdevice.fmod, libdevice.hypot):
            tl.static_assert(function(x, 2).dtype == dtype and function(0.5, x[:, None]).shape == (4, 1))
        libdevice.isnan(x)  #: int1[4]
        libdevice.ldexp(x, tl.arange(0, 4))
        tl.sort(x, descending=True)
        tl.softmax(x)


@wl.jit
def random_numbers(seed="i64"):
    i = tl.arange(0, 4)
    tl.randint(seed, i) + 0  #: uint32[4]
    tl.rand(7, i.to(tl.int64))  #: fp32[4]
    tl.randn4x(seed, 0)  #: fp32


@wl.jit
def refusals_point_at_the_call():
    tl.sort(tl.arange(0, 24))  #! a power of two, not 24
