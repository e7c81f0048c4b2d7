"""What generated kernels call as `fn`: PyTorch's meaning of a function, where the language's differs."""

import warploom as wl
import warploom.language as tl
from warploom.language.extra import cuda, libdevice

OUT_OF_RANGE = "index out of range"


@wl.jit
def follow_previous_kernel():
    """The launch overlaps the end of the kernel before it, and touches no memory until that one has finished."""
    cuda.gdc_wait()
    cuda.gdc_launch_dependents()


@wl.jit
def checked(index, extent, WRAPS: tl.constexpr, exists=None):
    """Where the index does not exist it may be anything, and the result is still safe to load at."""
    index = index.to(tl.int64)
    if WRAPS:
        index = tl.where(index < 0, index + extent, index)
    inside = (index >= 0) & (index < extent)
    tl.device_assert(inside if exists is None else inside | ~exists, OUT_OF_RANGE)
    return tl.where(inside, index, 0)


@wl.jit
def add(a, b):
    return a + b


@wl.jit
def multiply(a, b):
    return a * b


@wl.jit
def maximum(a, b):
    return tl.maximum(a, b, propagate_nan=tl.PropagateNan.ALL)


@wl.jit
def minimum(a, b):
    return tl.minimum(a, b, propagate_nan=tl.PropagateNan.ALL)


@wl.jit
def negate(x):
    # `0 - x` would leave the sign of a zero as it is.
    return x * -1.0 if x.dtype.is_floating() else 0 - x


@wl.jit
def fmod(a, b):
    return libdevice.fmod(a, b) if a.dtype.is_floating() else a % b


@wl.jit
def remainder(a, b):
    left = fmod(a, b)
    return tl.where((left != 0) & ((left < 0) != (b < 0)), left + b, left)


@wl.jit
def trunc_divide(a, b):
    return libdevice.trunc(tl.div_rn(a, b)) if a.dtype.is_floating() else a // b


@wl.jit
def floor_divide(a, b):
    left = fmod(a, b)
    over = ((left != 0) & ((left < 0) != (b < 0))).to(a.dtype)
    if a.dtype.is_floating():
        # Without its remainder the dividend is a multiple of `b`, so the quotient is within rounding of a whole number.
        return tl.where(b == 0, tl.div_rn(a, b), libdevice.rint(tl.div_rn(a - left, b) - over))
    else:
        return a // b - over


@wl.jit
def gelu(x):
    return 0.5 * x * (1 + libdevice.erf(x * 0.7071067811865476))


@wl.jit
def gelu_tanh(x):
    return 0.5 * x * (1 + libdevice.tanh(0.7978845608028654 * (x + 0.044715 * x * x * x)))


@wl.jit
def no_powers(ROWS: tl.constexpr, DTYPE: tl.constexpr):
    """Each row's maximum so far, and its sum of `exp(x - maximum)`."""
    return tl.full((ROWS, 1), float("-inf"), DTYPE), tl.zeros((ROWS, 1), DTYPE)


@wl.jit
def add_powers(peak, total, x):
    top = maximum(peak, tl.reduce(x, 1, maximum, keep_dims=True))
    base = tl.where(top == float("-inf"), 0.0, top)
    return top, total * tl.exp(peak - base) + tl.sum(tl.exp(x - base), 1, keep_dims=True)


@wl.jit
def end_powers(peak, total):
    # A row that holds nothing but -inf subtracts it from itself.
    return tl.where(peak == float("-inf"), float("nan"), total)
