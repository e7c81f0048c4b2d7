"""The language's number types in NumPy. Floats of every width are held as float64, and rounded after each operation."""

from typing import NamedTuple

import numpy as np
import torch


class DType(NamedTuple):
    name: str
    bits: int
    held: type
    torch: torch.dtype
    mantissa: int = 0

    def __str__(self):
        return f"tl.{self.name}"

    @property
    def is_float(self):
        return self.mantissa > 0

    @property
    def is_signed(self):
        return self.bits > 1 and self.name.startswith("int")

    @property
    def is_fp8(self):
        return self.is_float and self.bits == 8


BOOL = DType("int1", 1, np.bool_, torch.bool)
INTEGERS = [
    DType(name, bits, getattr(np, name), getattr(torch, name))
    for bits in (8, 16, 32, 64)
    for name in (f"int{bits}", f"uint{bits}")
]
I8, U8, I16, U16, I32, U32, I64, U64 = INTEGERS
F16, BF16, F32, F64 = FLOATS = [
    DType("float16", 16, np.float64, torch.float16, 10),
    DType("bfloat16", 16, np.float64, torch.bfloat16, 7),
    DType("float32", 32, np.float64, torch.float32, 23),
    DType("float64", 64, np.float64, torch.float64, 52),
]
FP8 = [
    DType("float8e4nv", 8, np.float64, torch.float8_e4m3fn, 3),
    DType("float8e5", 8, np.float64, torch.float8_e5m2, 2),
]
DTYPES = [BOOL, *INTEGERS, *FLOATS, *FP8]


def convert(values, dtype):
    """Integers wrap, floats truncate to integers and round once, to nearest even."""
    values = np.asarray(values)
    if dtype == BOOL:
        return values != 0
    if not dtype.is_float:
        return (values.astype(np.int64) if values.dtype.kind == "f" else values).astype(dtype.held)
    if dtype == F64:
        return values.astype(np.float64)
    return _rounded(values, dtype)


@np.errstate(all="ignore")
def _rounded(values, dtype):
    info = torch.finfo(dtype.torch)
    values = _rounded_to_odd(values) if values.dtype in (np.int64, np.uint64) else values.astype(np.float64)
    last_place = np.frexp(np.maximum(np.abs(values), info.tiny))[1] - 1 - dtype.mantissa
    rounded = np.ldexp(np.rint(np.ldexp(values, -last_place)), last_place)
    return np.where(np.abs(rounded) > info.max, np.copysign(np.inf, rounded), rounded)


def saturate(values, dtype):
    """What a cast to fp8 does first."""
    return np.clip(values, torch.finfo(dtype.torch).min, torch.finfo(dtype.torch).max) if dtype.is_fp8 else values


def _rounded_to_odd(integers):
    """As float64, in a way that changes no later rounding to a narrower type."""
    sticky = (integers >> 12 << 12) | (((integers & 4095) != 0).astype(integers.dtype) << 11)
    return np.where(np.abs(integers.astype(np.float64)) < 2**53, integers, sticky).astype(np.float64)


def to_torch(values, dtype):
    return torch.from_numpy(np.array(values)).to(dtype.torch)


def from_torch(tensor):
    return (tensor.double() if tensor.dtype.is_floating_point else tensor).numpy()


def noise(rng, dtype, count):
    """Values from all over the type's range, with many small ones and some from its edges."""
    if dtype == BOOL:
        return rng.random(count) < 0.5
    if dtype.is_float:
        info = torch.finfo(dtype.torch)
        scales = 2.0 ** (rng.integers(-30, 30, count) * (rng.random(count) < 0.2))
        values = rng.normal(size=count) * 8 * scales
        edges = np.array([0.0, -0.0, np.inf, -np.inf, np.nan, info.max, info.tiny / 2, 1.0])
    else:
        info = np.iinfo(dtype.held)
        values = rng.integers(info.min, info.max, count, dtype.held, endpoint=True)
        values >>= rng.integers(0, dtype.bits, count, dtype.held)
        edges = np.array([0, 1, info.min, info.max], dtype.held)
    return convert(saturate(np.where(rng.random(count) < 0.03, rng.choice(edges, count), values), dtype), dtype)
