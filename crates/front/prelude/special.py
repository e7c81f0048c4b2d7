"""The gamma and Bessel functions of CUDA's maths library, and its rarer ones. `@floating` is explained in math.py.

The gamma and Bessel functions are short series summed in fp64, whatever the argument's type. Near a zero their error is
small only in absolute terms.
"""


def _log_gamma_positive(a):
    # Stirling's series, after ten steps of the recurrence if the argument is too small for it.
    product = a
    for step in tl.static_range(1, 10):
        product *= a + step
    z = tl.where(a < 10, a + 10, a)
    series = hw.horner(1 / (z * z), 1 / 156, -691 / 360360, 1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12) / z
    return (z - 0.5) * (_log(z) - 1) + 0.4189385332046727 + series - _log(tl.where(a < 10, product, 1))


def _log_gamma(x):
    # Of fp64. Negative arguments are reflected: gamma(x) gamma(-x) = -pi / (x sin(pi x)).
    a = tl.abs(x)
    positive = tl.where((a == 1) | (a == 2), 0, _log_gamma_positive(a))
    negative = 1.1447298858494002 - _log(a) - _log(tl.abs(_sine_pi(a, 0))) - positive
    return tl.where(a == float("inf"), a, tl.where(x < 0, negative, positive))


@floating
def lgamma(x):
    return _log_gamma(x.to(tl.float64)).to(x.dtype)


@floating
def tgamma(x):
    magnitude = _exp(_log_gamma(x.to(tl.float64))).to(x.dtype)
    signed = _copy_sign(magnitude, tl.where(x < 0, _sine_pi(x, 0), x))
    return tl.where((x < 0) & (hw.floor(x) == x), float("nan"), signed)


def _bessel_series(a, order, sign, terms):
    # The power series of J, or with a positive `sign` of I, and the one with harmonic numbers that Y needs besides.
    term = 0.5 * a if order == 1 else tl.full(a.shape, 1, a.dtype)
    harmonic = tl.full((), order, a.dtype)
    step, plain, weighted = sign * 0.25 * a * a, term, term * harmonic
    for k in tl.static_range(1, terms):
        term *= step * (1 / (k * (k + order)))
        harmonic += 1 / k + 1 / (k + order)
        plain, weighted = plain + term, hw.fma(term, harmonic, weighted)
    return plain, weighted


def _hankel_terms(a, order):
    # The terms of the expansions for large arguments, without their signs.
    inverse, terms = 1 / a, (tl.full(a.shape, 1, a.dtype),)
    for k in tl.static_range(1, 26):
        terms += (terms[-1] * inverse * ((4 * order - (2 * k - 1) ** 2) / (8 * k)),)
    return terms


def _bessel(x, order):
    # J and Y of |x|. At 12.5 the power series has lost to cancellation what the expansion lacks.
    a = tl.abs(x).to(tl.float64)
    j, weighted = _bessel_series(a, order, -1, 32)
    y = 2 * (_log(a) - 0.11593151565841245) * j - weighted - (2 / a if order == 1 else 0)
    terms, p, q = _hankel_terms(a, order), tl.zeros_like(a), tl.zeros_like(a)
    for k in tl.static_range(len(terms) - 2, -1, -2):
        p, q = terms[k] - p, terms[k + 1] - q
    s, c = _sine(a, -order), _sine(a, 1 - order)
    scale = 1 / hw.sqrt(3.141592653589793 * a)
    far_j, far_y = (p * (c + s) - q * (s - c)) * scale, (p * (s - c) + q * (c + s)) * scale
    near, infinite = a < 12.5, a == float("inf")
    j, y = tl.where(near, j, far_j), tl.where(near, y * 0.3183098861837907, far_y)
    y = tl.where(x < 0, float("nan"), tl.where(x == 0, -float("inf"), tl.where(infinite, 0, y)))
    return tl.where(infinite, 0, j).to(x.dtype), y.to(x.dtype)


def _modified_bessel(x, order):
    # I of |x|. The exponential is applied in halves, since it overflows before the result does.
    a = tl.abs(x).to(tl.float64)
    terms, far, root = _hankel_terms(a, order), tl.zeros_like(a), _exp(0.5 * a)
    for term in terms[::-1]:
        far = term - far
    far = tl.where(a == float("inf"), a, far * root / hw.sqrt(6.283185307179586 * a) * root)
    return tl.where(a < 20, _bessel_series(a, order, 1, 40)[0], far).to(x.dtype)


@floating
def j0(x):
    return _bessel(x, 0)[0]


@floating
def j1(x):
    return _bessel(x, 1)[0] * tl.where(x < 0, -1.0, 1.0)


@floating
def y0(x):
    return _bessel(x, 0)[1]


@floating
def y1(x):
    return _bessel(x, 1)[1]


@floating
def cyl_bessel_i0(x):
    return _modified_bessel(x, 0)


@floating
def cyl_bessel_i1(x):
    return _copy_sign(_modified_bessel(x, 1), x)


@floating
def erfcinv(x):
    # In the tails, Newton's method on the logarithm of erfc, which is concave, from a start that is too large.
    tail = tl.minimum(x, 2 - x)
    target = _log(tail)
    y = hw.sqrt(-target)
    for _ in tl.static_range(5):
        scaled = _erfcx_positive(y)
        y += (_log(scaled) - hw.fma(y, y, target)) * scaled * 0.886226925452758
    y = tl.where(tail == 0, float("inf"), y)
    return tl.where(tail < 0.5, tl.where(x > 1, -y, y), libdevice.erfinv(1 - x))


@floating
def normcdfinv(x):
    return (-1.4142135623730951 * libdevice.erfcinv(2 * x.to(tl.float64))).to(x.dtype)


def nextafter(x, y):
    tl.static_assert(x.dtype == y.dtype and x.dtype.is_standard_floating(), f"expected like floats, found {x} and {y}")
    integer: tl.constexpr = tl.get_int_dtype(x.dtype.primitive_bitwidth, True)
    step = tl.where((y > x) == (x > 0), 1, -1).to(integer)
    least = (y.to(integer, bitcast=True) & (-1 << (integer.primitive_bitwidth - 1))) | 1
    moved = tl.where(x == 0, least, x.to(integer, bitcast=True) + step).to(x.dtype, bitcast=True)
    return tl.where(x == y, y, tl.where((x != x) | (y != y), x + y, moved))


@floating
def logb(x):
    e, f = _split_exponent(tl.abs(x))
    return _or_log_limit(tl.abs(x), tl.where(f < 0, e - 1, e))


@floating
def ilogb(x):
    return tl.where(x != x, -float("inf"), libdevice.logb(x)).to(tl.int32)


def byte_perm(x, y, s):
    # Each of the low four digits of `s` picks one of the eight bytes. The instruction gives their top bits a meaning.
    words = [_word(tl.to_tensor(word)).to(tl.int32) for word in (x, y, s & 0x7777)]
    return tl.inline_asm_elementwise("prmt.b32 $0, $1, $2, $3;", "=r,r,r,r", words, tl.int32, True, 1)
