"""The mathematical functions of `warploom.language`.

A `@floating` function is given fp32 or fp64 tiles of one shape; narrower floats are widened, and the result rounded
back. In fp32, the exponentials and the roots are the hardware's approximations, as they are in Triton.
"""


@floating
def exp(x):
    return hw.exp2(x * 1.4426950408889634) if x.dtype == tl.float32 else _exp(x)


@floating
def exp2(x):
    return hw.exp2_flush(x) if x.dtype == tl.float32 else _exp2(x)


@floating
def sqrt(x):
    return hw.sqrt_approx(x) if x.dtype == tl.float32 else hw.sqrt(x)


@floating
def rsqrt(x):
    return hw.rsqrt_approx(x) if x.dtype == tl.float32 else 1 / hw.sqrt(x)


@floating
def sqrt_rn(x):
    return hw.sqrt(x)


@floating
def sigmoid(x):
    return 1 / (1 + tl.exp(-x))


@floating
def floor(x):
    return hw.floor(x)


@floating
def ceil(x):
    return hw.ceil(x)


@floating
def log(x):
    return _log(x)


@floating
def log2(x):
    return _log_base_2(x)


@floating
def sin(x):
    return _sine(x, 0)


@floating
def cos(x):
    return _sine(x, 1)


@floating
def erf(x):
    return _erf(x)
