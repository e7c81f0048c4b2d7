"""Accurate elementary functions of fp32 and fp64 tiles, without branches or tables.

Each reduces its argument to a short interval and evaluates a polynomial there. The coefficients, highest first,
interpolate the function named beside them at the interval's Chebyshev nodes.
"""


def _bits(x):
    return x.to(tl.int32 if x.dtype == tl.float32 else tl.int64, bitcast=True)


def _copy_sign(magnitude, sign):
    bit: tl.constexpr = -1 << (magnitude.dtype.primitive_bitwidth - 1)
    return ((_bits(magnitude) & ~bit) | (_bits(sign) & bit)).to(magnitude.dtype, bitcast=True)


def _power_of_two(n, dtype):
    # For integers n that give a normal number.
    field = (n + dtype.exponent_bias).to(tl.int32 if dtype == tl.float32 else tl.int64)
    return (field << dtype.fp_mantissa_width).to(dtype, bitcast=True)


def _scale(x, n):
    # Two factors reach the subnormals and overflow, and only the second rounds.
    half = n >> 1
    return x * _power_of_two(half, x.dtype) * _power_of_two(n - half, x.dtype)


def _limit(x, low, high):
    # Keeps a NaN.
    return tl.where(x < low, low, tl.where(x > high, high, x))


def _remove_ln2(x):
    # n and r, with x = n ln 2 + r and |r| <= ln 2 / 2.
    single: tl.constexpr = (0.6931471824645996, -1.9046543e-09)
    ln2: tl.constexpr = single if x.dtype == tl.float32 else (0.6931471805599453, 2.3190468138462996e-17)
    n = hw.rint(x * 1.4426950408889634)
    return n.to(tl.int32), hw.fma(n, -ln2[1], hw.fma(n, -ln2[0], x))


def _expm1_reduced(r):
    # (expm1(r) - r) / r**2
    if r.dtype == tl.float32:
        p = hw.horner(r, 0.000198911803, 0.00139338209, 0.00833331048, 0.041666463, 0.166666672, 0.5)
    else:
        p = hw.horner(
            r, 2.091483135138041e-09, 2.5105419192016337e-08, 2.7557273295539724e-07, 2.75572549134867e-06,
            2.4801587325822283e-05, 0.00019841269875205077, 0.001388888888888367, 0.008333333333326025,
            0.04166666666666667, 0.1666666666666667, 0.5,
        )
    return hw.fma(r * r, p, r)


def _exp(x, quick=False):
    # In fp32, `quick` trades a unit of error for the hardware's exponential.
    single: tl.constexpr = x.dtype == tl.float32
    n, r = _remove_ln2(_limit(x, -105.0, 89.0) if single else _limit(x, -746.0, 710.0))
    return _scale(hw.exp2_flush(r * 1.4426950408889634) if quick and single else 1 + _expm1_reduced(r), n)


def _exp2(x):
    # Of fp64.
    x = _limit(x, -1076.0, 1025.0)
    n = hw.rint(x)
    return _scale(1 + _expm1_reduced((x - n) * 0.6931471805599453), n.to(tl.int32))


def _expm1(x):
    n, r = _remove_ln2(_limit(x, -40.0, 89.0 if x.dtype == tl.float32 else 710.0))
    p = _expm1_reduced(r)
    # Working with half of 2**n avoids an overflow just below the largest result.
    half = _power_of_two(n - 1, x.dtype)
    return tl.where(x == 0, x, tl.where(n == 0, p, 2 * hw.fma(half, p, half - 0.5)))


def _split_exponent(x):
    # e and f, with x = 2**e (1 + f) and 1 + f between the square roots of 1/2 and 2. x is positive and finite.
    width: tl.constexpr = x.dtype.fp_mantissa_width
    subnormal = x < 2.0 ** (1 - x.dtype.exponent_bias)
    bits = _bits(tl.where(subnormal, x * 2.0**width, x))
    field = (bits - (0x3F3504F3 if x.dtype == tl.float32 else 0x3FE6A09E667F3BCD)) & (-1 << width)
    # Integer instructions issue at half the rate of a multiply-add, so the exponent is shifted as a float.
    e = hw.fma(field.to(x.dtype), 2.0**-width, tl.where(subnormal, tl.full((), -width, x.dtype), 0))
    return e, (bits - field).to(x.dtype, bitcast=True) - 1


def _atanh_tail(z):
    # (2 atanh(s) - 2 s) / s, where z = s**2. Of fp64.
    return z * hw.horner(
        z, 0.13089629160674623, 0.13268485680654427, 0.1538625044794019, 0.18181795442371984, 0.2222222239356661,
        0.2857142857079543, 0.4000000000000089, 0.6666666666666666,
    )


def _log1p_reduced(f):
    if f.dtype == tl.float32:
        # (log1p(f) - f) / f**2
        return hw.fma(f * f, hw.horner(
            f, -0.0790274367, 0.126223192, -0.129981831, 0.142144963, -0.166412815, 0.200010449, -0.25000307,
            0.333333313, -0.5), f,
        )
    # log1p(f) = 2 atanh(s), and 2 s = f - s f.
    s = f / (2 + f)
    return hw.fma(s, _atanh_tail(s * s) - f, f)


def _or_log_limit(x, logarithm):
    # Read as unsigned, the bits of negative numbers and of NaN are above those of infinity.
    unsigned: tl.constexpr = tl.uint32 if x.dtype == tl.float32 else tl.uint64
    ordinary = x.to(unsigned, bitcast=True) < tl.full((), float("inf"), x.dtype).to(unsigned, bitcast=True)
    return tl.where(x == 0, -float("inf"), tl.where(ordinary, logarithm, hw.fma(x, float("inf"), float("inf"))))


def _log(x):
    e, f = _split_exponent(x)
    return _or_log_limit(x, hw.fma(e, 0.6931471805599453, _log1p_reduced(f)))


def _log_base_2(x):
    e, f = _split_exponent(x)
    return _or_log_limit(x, hw.fma(_log1p_reduced(f), 1.4426950408889634, e))


def _log1p(x):
    # The second term restores what rounding 1 + x lost.
    u = hw.add(x, 1)
    restored = _log(u) + tl.where((u > 0) & (u < 1e30), (x - (u - 1)) / u, 0)
    return tl.where(u == 1, x, restored)


def _power(a, y):
    # a**y for a >= 0, in fp64. The logarithm is kept in two parts, since y magnifies its error.
    ln2: tl.constexpr = (0.6931471805599453, 2.3190468138462996e-17)
    e, f = _split_exponent(a)
    d = hw.add(f, 2)
    s = f / d
    s_low = hw.fma(-s, f - (d - 2), hw.fma(-s, d, f)) / d
    whole = hw.mul(e, ln2[0])
    head = hw.add(whole, 2 * s)
    rest = (2 * s - (head - whole)) + hw.fma(e, ln2[1], hw.fma(e, ln2[0], -whole))
    rest += hw.fma(s, _atanh_tail(s * s), 2 * s_low * (1 + s * s))
    high = hw.add(head, rest)
    low = rest - (high - head)
    product = hw.mul(y, _or_log_limit(a, high))
    result = _exp(product)
    corrected = hw.fma(result, hw.fma(y, low, hw.fma(y, high, -product)), result)
    return tl.where((result > 0) & (result < float("inf")), corrected, result)


def _remove_quarter_turns(x):
    # q and r, with x = q pi/2 + r and |r| <= pi/4. Only the low two bits of q are right.
    if x.dtype == tl.float64:
        right_angle: tl.constexpr = (1.5707963267948966, 6.123233995736766e-17, -1.4973849048591698e-33)
        q = hw.rint(tl.where(tl.abs(x) < 2.0**45, x, float("nan")) * 0.6366197723675814)
        for part in right_angle:
            x = hw.fma(q, -part, x)
        return q.to(tl.int64).to(tl.int32), x
    # Large floats are multiples of large powers of two, so the leading bits of 1/(2 pi) only add whole turns to their
    # product with it. Each range of x has those bits left out, which keeps enough of the others in two fp64s.
    wide = x.to(tl.float64)
    high, low = [tl.full(x.shape, part, tl.float64) for part in (0.15915494309189535, -9.839338337591243e-18)]
    for start, parts in (
        (2.0**52, (8.32702869033044e-10, -3.2457026124465296e-26)),
        (2.0**81, (5.69002518269599e-19, 4.17071691715206e-35)),
        (2.0**110, (6.317065088957875e-27, -3.297606234835828e-43)),
    ):
        high, low = tl.where(tl.abs(x) >= start, parts[0], high), tl.where(tl.abs(x) >= start, parts[1], low)
    quarters = 4 * hw.fma(wide, low, hw.fma(wide, high, -hw.rint(wide * high)))
    q = hw.rint(quarters)
    return q.to(tl.int32), ((quarters - q) * 1.5707963267948966).to(tl.float32)


def _sin_cos_reduced(r):
    # (sin(r) / r - 1) / z and (cos(r) - 1) / z
    z = r * r
    if r.dtype == tl.float32:
        s = hw.horner(z, 2.72487023e-06, -0.000198400769, 0.00833333191, -0.166666672)
        c = hw.horner(z, 2.44624443e-05, -0.00138875784, 0.0416666493, -0.5)
    else:
        s = hw.horner(
            z, -7.586455940017973e-13, 1.605852751943773e-10, -2.5052106206531682e-08, 2.755731921926441e-06,
            -0.00019841269841264968, 0.008333333333333331, -0.16666666666666666,
        )
        c = hw.horner(
            z, -1.1367589022546392e-11, 2.087587977508042e-09, -2.755731552232423e-07, 2.4801587293566486e-05,
            -0.0013888888888880613, 0.04166666666666664, -0.5,
        )
    return hw.fma(r * z, s, r), hw.fma(z, c, 1)


def _sine_in_quadrant(q, r):
    s, c = _sin_cos_reduced(r)
    value = tl.where((q & 1) == 0, s, c)
    return tl.where((q & 2) == 0, value, -value)


def _sine(x, quarter_turns):
    q, r = _remove_quarter_turns(x)
    value = _sine_in_quadrant(q + quarter_turns, r)
    return value if quarter_turns else tl.where(x == 0, x, value)


def _sine_pi(x, quarter_turns):
    halves = 2 * (x - 2 * hw.rint(0.5 * x))
    q = hw.rint(halves)
    return _sine_in_quadrant(q.to(tl.int32) + quarter_turns, (halves - q) * 1.5707963267948966)


def _angle(y, x):
    # The angle of (x, y), both at least zero.
    steep = y > x
    t = hw.div(tl.where(steep, x, y), tl.where(steep, y, x))
    t = tl.where(x == y, tl.where(x == 0, 0.0, 1.0), t)
    # (atan(t) / t - 1) / z
    z = t * t
    if t.dtype == tl.float32:
        p = hw.horner(
            z, -0.00238699722, 0.0135077713, -0.0358715393, 0.0625016913, -0.0865688026, 0.110337645, -0.142785683,
            0.199997395, -0.333333313,
        )
    else:
        p = hw.horner(
            z, -1.1832505417555692e-05, 0.0001368724853148122, -0.0007518472526973822, 0.002622977891906089,
            -0.006575683344151699, 0.012756172907694298, -0.020238706986393514, 0.027567942297344678,
            -0.033750132001619734, 0.03872640214042632, -0.04308119655330471, 0.04752086773576656,
            -0.05261265735709454, 0.05882074956371294, -0.06666636435777692, 0.07692305354678655,
            -0.09090908969557403, 0.11111111107234799, -0.14285714285648404, 0.19999999999999554, -0.3333333333333333,
        )
    angle = hw.fma(t * z, p, t)
    return tl.where(steep, 1.5707963267948966 - angle, angle)


def _tanh(x):
    a = tl.abs(x)
    if x.dtype == tl.float64:
        e = _expm1(2 * _limit(a, 0.0, 20.0))
        return _copy_sign(e / (e + 2), x)
    # (tanh(x) / x - 1) / z
    z = x * x
    near = hw.fma(a * z, hw.horner(z, -0.00626911968, 0.0211109594, -0.0538739488, 0.133329153, -0.333333313), a)
    far = hw.fma(hw.rcp_approx(hw.exp2_flush(a * 2.8853900817779268) + 1), -2, 1)
    # Neither is negative, so the sign takes one instruction instead of two.
    return (_bits(tl.where(a < 0.6, near, far)) | (_bits(x) & (-1 << 31))).to(tl.float32, bitcast=True)


def _erfcx_positive(a):
    # (1 + 2 a) exp(a**2) erfc(a) - 1, of t, which maps all a >= 0 into [-1, 1].
    t = tl.where(a < 1e30, hw.div(a - 4, a + 4), 1)
    if a.dtype == tl.float32:
        p = hw.horner(
            t, -0.000246280397, -0.000365908316, 0.00507629057, -0.0166173466, 0.0371464975, -0.0661178604,
            0.0937375277, -0.101088256, 0.0680966601, 0.0153838433, -0.139621109, 0.232995063,
        )
    else:
        p = hw.horner(
            t, -2.764120233734578e-10, 9.297625263709659e-10, 3.2323973445082033e-09, -1.2338731403798444e-08,
            -2.0725802488181963e-08, 1.0631817593818149e-07, 7.771943241086912e-08, -8.210647933297337e-07,
            2.9173425573089733e-07, 5.70657829924074e-06, -1.1221135665965907e-05, -2.4397731143023292e-05,
            0.00015062142608651945, -0.0001992571524726518, -0.0007577732435942576, 0.005031970069102256,
            -0.01619773406293477, 0.037167515526338006, -0.06633036581186058, 0.09373283499911264,
            -0.10103906603631811, 0.06809705425466839, 0.015379652102619974, -0.13962111684056228, 0.2329951186255525,
        )
    return hw.div(hw.fma(p, 0.5, 0.5), a + 0.5)


def _gaussian(a, factor):
    # exp(-factor a**2), for a factor that is a power of two, with the rounding of the square made good.
    a = _limit(a, 0.0, 64.0)
    square = hw.mul(a, a)
    e = _exp(-factor * square)
    return hw.fma(e, -factor * hw.fma(a, a, -square), e)


def _erf(x):
    # erf(x) / x - 1, of x**2
    a = tl.abs(x)
    if x.dtype == tl.float32:
        near = hw.horner(
            x * x, 7.87587487e-05, -0.00080168643, 0.00518908724, -0.0268542115, 0.112835944, -0.37612626,
            0.128379166,
        )
        # log2(erfc(a)), of a - 1
        tail = hw.exp2_flush(hw.horner(
            tl.minimum(a, 4.0) - 1, -1.91479703e-05, 0.000323207671, -0.00261048297, 0.0140410839, -0.0595996566,
            -1.21648645, -3.8072052, -2.66841722,
        ))
    else:
        near = hw.horner(
            x * x, 5.957176147748911e-11, -1.1372848856791674e-09, 1.4659775274047436e-08, -1.6350312701054695e-07,
            1.6461000484121368e-06, -1.4925595266831182e-05, 0.0001205533111164271, -0.000854832698083379,
            0.0052239776248180145, -0.026866170645076792, 0.11283791670954879, -0.3761263890318375,
            0.1283791670955126,
        )
        tail = _gaussian(a, 1) * _erfcx_positive(a)
    return _copy_sign(tl.where(a >= 1, 1 - tail, hw.fma(a, near, a)), x)


def _from_e4b15(code):
    # With fp16's bias and one bit of exponent fewer, it is a piece of an fp16.
    code = code.to(tl.uint16)
    return ((code & 0x80) << 8 | (code & 0x7F) << 7).to(tl.float16, bitcast=True)


def _to_e4b15(x):
    # As in Triton, ties round away from zero, and all that is beyond 1.75 becomes that, NaN too.
    half = x.to(tl.float16, "rtz") if x.dtype == tl.float32 else x.to(tl.float16)
    bits = half.to(tl.uint16, bitcast=True).to(tl.int32)
    return ((bits >> 8 & 0x80) | (tl.minimum(bits & 0x7FFF, 0x3F00) + 0x40) >> 7).to(tl.uint8)


def _remainder(x, y, rounds=2):
    # What is left after a rounded quotient is exact, and each round gains another significand's worth of quotient.
    if x.dtype.primitive_bitwidth < 32:
        return _remainder(x.to(tl.float32), y.to(tl.float32)).to(x.dtype)
    left, step = tl.abs(x), tl.abs(y)
    for _ in tl.static_range(rounds):
        left = hw.fma(-hw.trunc(hw.div(left, step)), step, left)
    left = tl.where(left < 0, left + step, left)
    return tl.where(tl.abs(x) < step, x, _copy_sign(left, x))
