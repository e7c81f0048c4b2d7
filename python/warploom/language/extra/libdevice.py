"""The functions of CUDA's maths library, by their names there. They are written in the language, and link nothing."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from warploom.language._builtin import outside_kernel

__all__ = """
    abs acos acosh add_rd add_rn add_ru add_rz asin asinh atan atan2 atanh brev byte_perm cbrt ceil clz copysign cos
    cosh cospi cyl_bessel_i0 cyl_bessel_i1 div_rd div_rn div_ru div_rz double_as_longlong erf erfc erfcinv erfcx
    erfinv exp exp10 exp2 expm1 fast_cosf fast_dividef fast_exp10f fast_expf fast_log10f fast_log2f fast_logf
    fast_powf fast_sinf fast_tanf fast_tanhf fdim ffs finitef float2int_rd float2int_rn float2int_ru float2int_rz
    float_as_int float_as_uint floor fma fma_rd fma_rn fma_ru fma_rz fmod hypot ilogb int_as_float isfinited isinf
    isnan j0 j1 ldexp lgamma llrint llround log log10 log1p log2 logb longlong_as_double mul_rd mul_rn mul_ru mul_rz
    mulhi nearbyint nextafter normcdf normcdfinv popc pow rcbrt rcp_rd rcp_rn rcp_ru rcp_rz rint round rsqrt
    rsqrt_rn saturatef scalbn signbit sin sinh sinpi sqrt sqrt_rd sqrt_rn sqrt_ru sqrt_rz sub_rd sub_rn sub_ru
    sub_rz tan tanh tgamma trunc uint_as_float y0 y1
""".split()


def __getattr__(name: str) -> Callable[..., Any]:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return outside_kernel(__name__, name)


def __dir__() -> list[str]:
    return __all__
