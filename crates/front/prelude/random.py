"""Random numbers from the counter-based generator Philox 4x, bit for bit as Triton gives them."""


def philox_impl(c0, c1, c2, c3, k0, k1, n_rounds=10):
    tl.static_assert(c0.dtype in (tl.uint32, tl.uint64), f"expected uint32 or uint64 counters, found {c0}")
    narrow: tl.constexpr = c0.dtype == tl.uint32
    factors: tl.constexpr = (0xD2511F53, 0xCD9E8D57) if narrow else (0xD2E7470EE14C6C93, 0xCA5A826395121157)
    bumps: tl.constexpr = (0x9E3779B9, 0xBB67AE85) if narrow else (0x9E3779B97F4A7C15, 0xBB67AE8584CAA73B)
    for _ in tl.static_range(n_rounds):
        high0, high2 = tl.umulhi(c0, factors[0]), tl.umulhi(c2, factors[1])
        c0, c1, c2, c3 = high2 ^ c1 ^ k0, c2 * factors[1], high0 ^ c3 ^ k1, c0 * factors[0]
        k0, k1 = k0 + bumps[0], k1 + bumps[1]
    return c0, c1, c2, c3


def philox(seed, c0, c1, c2, c3, n_rounds=10):
    width: tl.constexpr = c0.dtype.primitive_bitwidth
    tl.static_assert(seed.dtype.is_int(), f"a seed must be an integer, not {seed}")
    tl.static_assert(width in (32, 64), f"expected counters of 32 or 64 bits, found {c0}")
    word = tl.get_int_dtype(width, False)
    key = seed.to(tl.uint64)
    counters = [counter.to(word, bitcast=True) for counter in (c0, c1, c2, c3)]
    high = (key >> 32).to(word) if width == 32 else tl.zeros_like(key)
    return tl.philox_impl(*counters, key.to(word), high, n_rounds)


def randint4x(seed, offset, n_rounds=10):
    low = offset.to(tl.uint32)
    zero = tl.zeros_like(low)
    high = (offset >> 32).to(tl.uint32) if offset.dtype.primitive_bitwidth > 32 else zero
    return tl.philox(seed, low, high, zero, zero, n_rounds)


def randint(seed, offset, n_rounds=10):
    return tl.randint4x(seed, offset, n_rounds)[0]


def uint_to_uniform_float(x):
    width: tl.constexpr = x.dtype.primitive_bitwidth
    tl.static_assert(x.dtype.is_int() and width >= 32, f"expected integers of 32 or 64 bits, found {x}")
    signed = x.to(tl.get_int_dtype(width, True))
    # The scale is the largest that keeps the greatest integer below 1 once rounded.
    return tl.where(signed < 0, ~signed, signed) * (4.6566127342e-10 if width == 32 else 1.0842020432385337e-19)


def rand(seed, offset, n_rounds=10):
    return tl.uint_to_uniform_float(tl.randint(seed, offset, n_rounds))


def rand4x(seed, offsets, n_rounds=10):
    return [tl.uint_to_uniform_float(word) for word in tl.randint4x(seed, offsets, n_rounds)]


def pair_uniform_to_normal(u1, u2):
    # The Box-Muller transform.
    radius = tl.sqrt(-2.0 * tl.log(tl.maximum(u1, 1e-7)))
    angle = 6.283185307179586 * u2
    return radius * tl.cos(angle), radius * tl.sin(angle)


def randn(seed, offset, n_rounds=10):
    return tl.pair_uniform_to_normal(*tl.rand4x(seed, offset, n_rounds)[:2])[0]


def randn4x(seed, offset, n_rounds=10):
    uniform = tl.rand4x(seed, offset, n_rounds)
    return tl.pair_uniform_to_normal(*uniform[:2]) + tl.pair_uniform_to_normal(*uniform[2:])
