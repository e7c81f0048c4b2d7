"""Matrix products that are made of several of the hardware's."""


def _split_tf32(x):
    # The nearest value with ten bits of mantissa, and what is left.
    head = ((x.to(tl.uint32, bitcast=True) + 0x1000) & 0xFFFFE000).to(tl.float32, bitcast=True)
    head = tl.where(tl.abs(x) < 3.4e38, head, x)
    return head, x - head


def _split_bf16(x):
    head = x.to(tl.bfloat16)
    return head, x - head.to(tl.float32)


def _without_nan(corrections):
    # An infinite operand leaves a NaN remainder, which must not spoil an infinite product.
    return tl.where(corrections == corrections, corrections, 0.0)


def _dot_tf32x3(a, b, acc):
    (a0, a1), (b0, b1) = _split_tf32(a), _split_tf32(b)
    small = tl.dot(a0, b1, tl.dot(a1, b0, input_precision="tf32"), input_precision="tf32")
    return tl.dot(a0, b0, _without_nan(small), input_precision="tf32") + acc


def _dot_bf16x3(a, b, acc):
    (a0, a1), (b0, b1) = _split_bf16(a), _split_bf16(b)
    small = tl.dot(a0, b1.to(tl.bfloat16), tl.dot(a1.to(tl.bfloat16), b0))
    return tl.dot(a0, b0, _without_nan(small)) + acc


def _dot_bf16x6(a, b, acc):
    (a0, a_rest), (b0, b_rest) = _split_bf16(a), _split_bf16(b)
    (a1, a2), (b1, b2) = _split_bf16(a_rest), _split_bf16(b_rest)
    small = tl.dot(a1, b1)
    for left, right in ((a2, b0), (a0, b2), (a1, b0), (a0, b1)):
        small = tl.dot(left.to(tl.bfloat16), right.to(tl.bfloat16), small)
    return tl.dot(a0, b0, _without_nan(small)) + acc


def _dot_in_runs(a, b, acc, longest):
    # Tensor cores sum fp8 products with few bits. Each run of at most `longest` starts from zero and is added in fp32.
    k: tl.constexpr = a.shape[-1]
    if longest == 0:
        return tl.dot(a.to(tl.float16), b.to(tl.float16), acc)
    runs: tl.constexpr = min([n for n in range(1, k // 32 + 1) if k // 32 % n == 0 and k // n <= max(longest, 32)])
    for run in tl.static_range(runs):
        acc = hw.add(acc, tl.dot(wl.part(a, run, runs, -1), wl.part(b, run, runs, -2)))
    return acc


def dot_scaled(
    lhs,
    lhs_scale,
    lhs_format,
    rhs,
    rhs_scale,
    rhs_format,
    acc=None,
    fast_math=False,
    lhs_k_pack=True,
    rhs_k_pack=True,
    out_dtype=tl.float32,
):
    tl.static_assert(out_dtype == tl.float32, f"`dot_scaled` gives fp32, not {out_dtype}")
    dtype = tl.float16 if "fp16" in (lhs_format, rhs_format) else tl.bfloat16
    a = _unscale(lhs, lhs_scale, lhs_format, lhs_k_pack, dtype, fast_math)
    b = _unscale(rhs.T, rhs_scale, rhs_format, rhs_k_pack, dtype, fast_math).T
    if tl.target_info.cuda_capability_geq(10) and len(a.shape) == 2 and (lhs_scale is not None or rhs_scale is not None):
        # Blackwell's tensor cores scale two operands of fp8, or two of fp4. fp8 holds every fp4 value.
        if lhs_format in ("e2m1", "e4m3", "e5m2") and rhs_format in ("e2m1", "e4m3", "e5m2"):
            packed: tl.constexpr = lhs_format == "e2m1" and rhs_format == "e2m1" and lhs_k_pack and rhs_k_pack
            left, right = _scales(lhs_scale, rhs_scale, a.shape[0]), _scales(rhs_scale, lhs_scale, b.shape[1])
            if left.dtype in (tl.uint8, tl.float8e4nv) and len(left.shape) == 2 and len(right.shape) == 2:
                a = hw.decoded(a, _codes(lhs, lhs_format, lhs_k_pack, packed), left)
                b = hw.decoded(b, _codes(rhs.T, rhs_format, rhs_k_pack, packed).T, right)
    return tl.dot(a, b, acc)


def _codes(x, format, packed_along_k, stays_packed):
    if format != "e2m1":
        codes = x.to(tl.float8e4nv if format == "e4m3" else tl.float8e5, bitcast=True)
    elif stays_packed:
        codes = x.to(tl.uint8)
    else:
        codes = (_unpack_e2m1(x) if packed_along_k else _unpack_e2m1(x.T).T).to(tl.float8e4nv)
    return codes


def _scales(own, other, rows):
    # An operand without scales gets ones, in groups like the other's.
    if own is not None:
        scales = own if own.dtype.is_floating() else own.to(tl.uint8)
    elif other.dtype.is_floating():
        scales = tl.full((rows, other.shape[-1]), 1.0, other.dtype)
    else:
        scales = tl.full((rows, other.shape[-1]), 127, tl.uint8)
    return scales


def _unscale(x, scale, format, packed_along_k, dtype, fast_math):
    # Decodes a microscaled operand whose last axis is K.
    formats: tl.constexpr = ("e2m1", "e4m3", "e5m2", "bf16", "fp16")
    tl.static_assert(format in formats, f"expected one of the formats {formats}, found '{format}'")
    if format == "e2m1":
        x = _unpack_e2m1(x) if packed_along_k else _unpack_e2m1(x.T).T
    elif format in ("e4m3", "e5m2"):
        x = x.to(tl.float8e4nv if format == "e4m3" else tl.float8e5, bitcast=True)
    else:
        x = x.to(tl.bfloat16 if format == "bf16" else tl.float16, bitcast=True)
    if scale is None:
        return x.to(dtype)
    if scale.dtype.is_floating():
        factor = scale.to(tl.float32)
    else:
        # A bare exponent: 0 stands for a subnormal, and 255 for NaN.
        exponent = scale.to(tl.uint8).to(tl.int32)
        factor = tl.maximum(exponent << 23, 1 << 22).to(tl.float32, bitcast=True)
        if not fast_math:
            factor = tl.where(exponent == 255, float("nan"), factor)
    groups = x.to(tl.float32).reshape(scale.shape + (x.shape[-1] // scale.shape[-1],))
    return (groups * factor.expand_dims(-1)).reshape(x.shape).to(dtype)


def _unpack_e2m1(x):
    # Two values to a byte, the low half first. Placed in an fp16, they are 2**14 times too small.
    codes = tl.interleave(x.to(tl.uint16) & 15, (x.to(tl.uint16) >> 4) & 15)
    return (((codes & 7) << 9) | ((codes & 8) << 12)).to(tl.float16, bitcast=True) * 16384.0
