"""The functions of CUDA's maths library, by their names there. `@floating` is explained in math.py."""


@floating
def exp(x):
    return _exp(x, quick=True)


@floating
def exp2(x):
    return tl.exp2(x)


@floating
def exp10(x):
    if x.dtype == tl.float32:
        return _exp2(x.to(tl.float64) * 3.321928094887362).to(tl.float32)
    return _power(tl.full(x.shape, 10, x.dtype), x)


@floating
def expm1(x):
    return _expm1(x)


@floating
def log(x):
    return _log(x)


@floating
def log2(x):
    return _log_base_2(x)


@floating
def log10(x):
    e, f = _split_exponent(x)
    return _or_log_limit(x, hw.fma(e, 0.3010299956639812, _log1p_reduced(f) * 0.4342944819032518))


@floating
def log1p(x):
    return _log1p(x)


@floating
def pow(x, y):
    a = tl.abs(x)
    if x.dtype == tl.float32:
        magnitude = _exp2(y.to(tl.float64) * _log_base_2(a.to(tl.float64))).to(tl.float32)
    else:
        magnitude = _power(a, y)
    magnitude = tl.where((y == 0) | (x == 1) | ((a == 1) & (y == y)), 1, magnitude)
    whole = hw.trunc(y) == y
    signed = tl.where(whole & (hw.trunc(0.5 * y) != 0.5 * y), _copy_sign(magnitude, x), magnitude)
    return tl.where((x < 0) & (a < float("inf")) & ~whole, float("nan"), signed)


@floating
def sqrt(x):
    return hw.sqrt(x)


@floating
def rsqrt(x):
    return tl.rsqrt(x)


@floating
def rsqrt_rn(x):
    return (1 / hw.sqrt(x.to(tl.float64))).to(x.dtype)


@floating
def cbrt(x):
    a = tl.abs(x)
    guess = _exp(_log(a) * (1 / 3))
    root = hw.fma(hw.div(a, guess * guess) - guess, 1 / 3, guess)
    return tl.where((a > 0) & (a < float("inf")), _copy_sign(root, x), x)


@floating
def rcbrt(x):
    return hw.div(1, libdevice.cbrt(x))


@floating
def hypot(x, y):
    a, b = tl.abs(x), tl.abs(y)
    large, small = tl.where(a > b, a, b), tl.where(a > b, b, a)
    ratio = tl.where(small == 0, 0, hw.div(small, large))
    return tl.where((a == float("inf")) | (b == float("inf")), float("inf"), large * hw.sqrt(hw.fma(ratio, ratio, 1)))


@floating
def sin(x):
    return _sine(x, 0)


@floating
def cos(x):
    return _sine(x, 1)


@floating
def tan(x):
    q, r = _remove_quarter_turns(x)
    s, c = _sin_cos_reduced(r)
    even = (q & 1) == 0
    return tl.where(x == 0, x, hw.div(tl.where(even, s, -c), tl.where(even, c, s)))


@floating
def sinpi(x):
    return _sine_pi(x, 0)


@floating
def cospi(x):
    return _sine_pi(x, 1)


@floating
def asin(x):
    return _copy_sign(_angle(tl.abs(x), hw.sqrt((1 - x) * (1 + x))), x)


@floating
def acos(x):
    return libdevice.atan2(hw.sqrt((1 - x) * (1 + x)), x)


@floating
def atan(x):
    return _copy_sign(_angle(tl.abs(x), 1), x)


@floating
def atan2(y, x):
    angle = _angle(tl.abs(y), tl.abs(x))
    return _copy_sign(tl.where(_bits(x) < 0, 3.141592653589793 - angle, angle), y)


@floating
def sinh(x):
    a = tl.abs(x)
    e, root = _expm1(a), _exp(0.5 * a)
    return _copy_sign(tl.where(a < 64, 0.5 * (e + hw.div(e, e + 1)), 0.5 * root * root), x)


@floating
def cosh(x):
    a = tl.abs(x)
    e, root = _exp(a), _exp(0.5 * a)
    return tl.where(a < 64, 0.5 * (e + hw.div(1, e)), 0.5 * root * root)


@floating
def tanh(x):
    return _tanh(x)


@floating
def asinh(x):
    a = tl.abs(x)
    huge = a > 1e17
    excess = tl.where(huge, a, a + hw.div(a * a, 1 + hw.sqrt(hw.fma(a, a, 1))))
    return _copy_sign(_log1p(excess) + tl.where(huge, tl.full((), 0.6931471805599453, x.dtype), 0), x)


@floating
def acosh(x):
    t = tl.where(x < 1, float("nan"), x - 1)
    huge = t > 1e17
    excess = tl.where(huge, t, t + hw.sqrt(t * (t + 2)))
    return _log1p(excess) + tl.where(huge, tl.full((), 0.6931471805599453, x.dtype), 0)


@floating
def atanh(x):
    a = tl.abs(x)
    return _copy_sign(0.5 * _log1p(hw.div(2 * a, 1 - a)), x)


@floating
def erf(x):
    return _erf(x)


@floating
def erfc(x):
    tail = _gaussian(tl.abs(x), 1) * _erfcx_positive(tl.abs(x))
    return tl.where(x < 0, 2 - tail, tail)


@floating
def erfcx(x):
    scaled = _erfcx_positive(tl.abs(x))
    return tl.where(x < 0, hw.div(2, _gaussian(-x, 1)) - scaled, scaled)


@floating
def normcdf(x):
    tail = 0.5 * _gaussian(tl.abs(x), 0.5) * _erfcx_positive(tl.abs(x) * 0.7071067811865476)
    return tl.where(x < 0, tail, 1 - tail)


@floating
def erfinv(x):
    # A closed form that is good to three digits, then Halley's method. Near 1 the residual needs erfc.
    a = tl.abs(x)
    w = -_log1p(-a) - _log1p(a)
    w = tl.where(a < 0.5, -_log1p(-a * a), w)
    u = 4.3307 - 0.5 * w
    root = hw.sqrt(hw.div(6.8027 * w, hw.sqrt(hw.fma(u, u, 6.8027 * w)) + u))
    y = tl.where(a < 1e-3, a * 0.886226925452758, root)
    for _ in tl.static_range(2 if x.dtype == tl.float32 else 3):
        residual = tl.where(a < 0.5, _erf(y) - a, (1 - a) - libdevice.erfc(y))
        step = hw.div(residual * 0.886226925452758, _gaussian(y, 1))
        y -= hw.div(step, hw.fma(y, step, 1))
    return _copy_sign(tl.where(a == 1, float("inf"), y), x)


@floating
def floor(x):
    return hw.floor(x)


@floating
def ceil(x):
    return hw.ceil(x)


@floating
def trunc(x):
    return hw.trunc(x)


@floating
def rint(x):
    return hw.rint(x)


@floating
def nearbyint(x):
    return hw.rint(x)


@floating
def round(x):
    # Halves go away from zero.
    whole = hw.trunc(x)
    return tl.where(tl.abs(x - whole) >= 0.5, whole + tl.where(x < 0, -1.0, 1.0), whole)


@floating
def llrint(x):
    return hw.rint(x).to(tl.int64)


@floating
def llround(x):
    return libdevice.round(x).to(tl.int64)


@floating
def fmod(x, y):
    return _remainder(x.to(tl.float64), y.to(tl.float64), 6).to(x.dtype)


@floating
def fdim(x, y):
    return tl.where(x <= y, 0, x - y)


@floating
def copysign(x, y):
    return _copy_sign(x, y)


@floating
def saturatef(x):
    return tl.minimum(tl.maximum(x, 0), 1)


def ldexp(x, n):
    tl.static_assert(x.dtype.is_floating() and n.dtype.is_int(), f"expected floats and integers, found {x} and {n}")
    n = tl.minimum(tl.maximum(n, -2200), 2200).to(tl.int32)
    # The small step comes first, so that only the last one can leave the normal range.
    last = tl.minimum(tl.maximum(n, -1022), 1023)
    return (_scale(x.to(tl.float64), n - last) * _power_of_two(last, tl.float64)).to(x.dtype)


def scalbn(x, n):
    return libdevice.ldexp(x, n)


@floating
def isnan(x):
    return x != x


@floating
def isinf(x):
    return tl.abs(x) == float("inf")


@floating
def finitef(x):
    return tl.abs(x) < float("inf")


@floating
def isfinited(x):
    return tl.abs(x) < float("inf")


@floating
def signbit(x):
    return (_bits(x) < 0).to(tl.int32)


def abs(x):
    return tl.abs(x)


@floating
def fma(x, y, z):
    return hw.fma(x, y, z)


@floating
def fast_expf(x):
    return tl.exp(x)


@floating
def fast_exp10f(x):
    return tl.exp2(x * 3.321928094887362)


@floating
def fast_log2f(x):
    return hw.log2_approx(x.to(tl.float32))


@floating
def fast_logf(x):
    return libdevice.fast_log2f(x) * 0.6931471805599453


@floating
def fast_log10f(x):
    return libdevice.fast_log2f(x) * 0.3010299956639812


@floating
def fast_powf(x, y):
    return tl.exp2(y * libdevice.fast_log2f(x))


@floating
def fast_sinf(x):
    return hw.sin_approx(x.to(tl.float32))


@floating
def fast_cosf(x):
    return hw.cos_approx(x.to(tl.float32))


@floating
def fast_tanf(x):
    return libdevice.fast_sinf(x) / libdevice.fast_cosf(x)


@floating
def fast_tanhf(x):
    return hw.tanh_approx(x.to(tl.float32))


@floating
def fast_dividef(x, y):
    return x * hw.rcp_approx(y.to(tl.float32))


@floating
def add_rn(x, y):
    return hw.add(x, y)


@floating
def sub_rn(x, y):
    return hw.add(x, hw.neg(y))


@floating
def mul_rn(x, y):
    return hw.mul(x, y)


@floating
def div_rn(x, y):
    return hw.div(x, y)


@floating
def fma_rn(x, y, z):
    return hw.fma(x, y, z)


@floating
def rcp_rn(x):
    return hw.div(1, x)


@floating
def sqrt_rn(x):
    return hw.sqrt(x)


def _directed(instruction, *operands):
    dtype = operands[0].dtype
    suffix, register = ("f32", "f") if dtype == tl.float32 else ("f64", "d")
    text, constraints = f"{instruction}.{suffix} $0", f"={register}"
    for index in tl.static_range(len(operands)):
        text, constraints = f"{text}, ${index + 1}", f"{constraints},{register}"
    return tl.inline_asm_elementwise(text + ";", constraints, operands, dtype, True, 1)


@floating
def add_rz(x, y):
    return _directed("add.rz", x, y)


@floating
def add_rd(x, y):
    return _directed("add.rm", x, y)


@floating
def add_ru(x, y):
    return _directed("add.rp", x, y)


@floating
def sub_rz(x, y):
    return _directed("sub.rz", x, y)


@floating
def sub_rd(x, y):
    return _directed("sub.rm", x, y)


@floating
def sub_ru(x, y):
    return _directed("sub.rp", x, y)


@floating
def mul_rz(x, y):
    return _directed("mul.rz", x, y)


@floating
def mul_rd(x, y):
    return _directed("mul.rm", x, y)


@floating
def mul_ru(x, y):
    return _directed("mul.rp", x, y)


@floating
def div_rz(x, y):
    return _directed("div.rz", x, y)


@floating
def div_rd(x, y):
    return _directed("div.rm", x, y)


@floating
def div_ru(x, y):
    return _directed("div.rp", x, y)


@floating
def fma_rz(x, y, z):
    return _directed("fma.rz", x, y, z)


@floating
def fma_rd(x, y, z):
    return _directed("fma.rm", x, y, z)


@floating
def fma_ru(x, y, z):
    return _directed("fma.rp", x, y, z)


@floating
def rcp_rz(x):
    return _directed("rcp.rz", x)


@floating
def rcp_rd(x):
    return _directed("rcp.rm", x)


@floating
def rcp_ru(x):
    return _directed("rcp.rp", x)


@floating
def sqrt_rz(x):
    return _directed("sqrt.rz", x)


@floating
def sqrt_rd(x):
    return _directed("sqrt.rm", x)


@floating
def sqrt_ru(x):
    return _directed("sqrt.rp", x)


@floating
def float2int_rn(x):
    return hw.rint(x).to(tl.int32)


@floating
def float2int_rz(x):
    return hw.trunc(x).to(tl.int32)


@floating
def float2int_rd(x):
    return hw.floor(x).to(tl.int32)


@floating
def float2int_ru(x):
    return hw.ceil(x).to(tl.int32)


def float_as_int(x):
    return x.to(tl.int32, bitcast=True)


def float_as_uint(x):
    return x.to(tl.uint32, bitcast=True)


def int_as_float(x):
    return x.to(tl.float32, bitcast=True)


def uint_as_float(x):
    return x.to(tl.float32, bitcast=True)


def double_as_longlong(x):
    return x.to(tl.int64, bitcast=True)


def longlong_as_double(x):
    return x.to(tl.float64, bitcast=True)


def _word(x):
    tl.static_assert(
        x.dtype.is_int() and x.dtype.primitive_bitwidth >= 32, f"expected integers of 32 or 64 bits, found {x}"
    )
    return x


def popc(x):
    return hw.popcount(_word(x)).to(tl.int32)


def clz(x):
    return hw.leading_zeros(_word(x)).to(tl.int32)


def brev(x):
    return hw.reverse_bits(_word(x))


def ffs(x):
    return tl.where(x == 0, 0, libdevice.clz(libdevice.brev(x)) + 1)


def mulhi(x, y):
    return hw.mul_high(x, y)
