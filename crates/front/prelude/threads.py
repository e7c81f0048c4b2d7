"""The thread level's functions of numbers, which also apply to each number of a vector, and its reductions."""


@floating
def sqrt(x):
    return hw.sqrt(x)


@func
def abs(x):
    return abs(x)


@func
def min(a, b=None):
    return _fold(tl.minimum, wl._parts(a)) if b is None else min(a, b)


@func
def max(a, b=None):
    return _fold(tl.maximum, wl._parts(a)) if b is None else max(a, b)


@func
def clamp(x, low, high):
    return min(max(x, low), high)


@func
def sign(x):
    return wl._each(_sign, x)


@func
def _sign(x):
    return tl.where(x < 0, -1, 1).to(x.dtype)


@func
def step(x):
    return (x < 0).to(x.dtype)


@func
def nonzero(x):
    return (x != 0).to(x.dtype)


@func
def frac(x):
    return x - wl.trunc(x)


@func
def degrees(x):
    return x * (180.0 / wl.pi)


@func
def radians(x):
    return x * (wl.pi / 180.0)


@func
def lerp(a, b, t):
    return a * (1 - t) + b * t


@func
def smoothstep(low, high, x):
    t = wl.clamp((x - low) / (high - low), 0.0, 1.0)
    return t * t * (3 - 2 * t)


@func
def isnan(x):
    return _fold(_either, wl._parts(wl._each(libdevice.isnan, x)))


@func
def isinf(x):
    return _fold(_either, wl._parts(wl._each(libdevice.isinf, x)))


@func
def isfinite(x):
    return not (wl.isnan(x) or wl.isinf(x))


@func
def where(condition, a, b):
    return wl._each(tl.where, bool(condition), a, b)


@func
def _either(a, b):
    return bool(a) or bool(b)


@func
def _plus(a, b):
    return a + b


@func
def _fold(combine, values):
    result = values[0]
    for value in values[1:]:
        result = combine(result, value)
    return result


@func
def warp_sum(x):
    return _across_warp(_plus, x)


@func
def warp_min(x):
    return _across_warp(wl.min, x)


@func
def warp_max(x):
    return _across_warp(wl.max, x)


@func
def _across_warp(combine, x):
    # The last warp of a block or of a launch may lack its upper lanes, which a butterfly would read.
    above = wl.ballot(True) >> wl.lane_id()
    for distance in (16, 8, 4, 2, 1):
        x = wl.where((above >> distance) & 1, combine(x, wl.shfl_down(x, distance)), x)
    return wl.shfl(x, 0)


@func
def _float_extreme(place, value, greatest):
    # Floats with a clear sign bit order as signed integers do. Those with it set order the other way as unsigned ones.
    signed = tl.get_int_dtype(value.dtype.primitive_bitwidth, True)
    unsigned = tl.get_int_dtype(value.dtype.primitive_bitwidth, False)
    bits = value.to(signed, bitcast=True)
    forward, backward = (wl.atomic_max, wl.atomic_min) if greatest else (wl.atomic_min, wl.atomic_max)
    if bits >= 0:
        old = forward(wl._view(place, signed), bits)
    else:
        old = backward(wl._view(place, unsigned), bits).to(signed)
    return old.to(value.dtype, bitcast=True)
