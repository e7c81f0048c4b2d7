"""Types and compile-time values, as host code sees them."""

from __future__ import annotations

import enum
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

_INTEGERS = ("int1", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")

# The width, the stored bits of the significand, and the exponent's bias.
_FLOATS = {
    "fp8e4b15": (8, 3, 15),
    "fp8e4nv": (8, 3, 7),
    "fp8e4b8": (8, 3, 8),
    "fp8e5": (8, 2, 15),
    "fp8e5b16": (8, 2, 16),
    "fp16": (16, 10, 15),
    "bf16": (16, 7, 127),
    "fp32": (32, 23, 127),
    "fp64": (64, 52, 1023),
}


class dtype:
    """A type of number. Besides the methods below there is one for each name: `is_fp16()`, `is_uint8()`, ..."""

    SINT_TYPES = list(_INTEGERS[1:5])
    UINT_TYPES = [_INTEGERS[0], *_INTEGERS[5:]]
    FP_TYPES = list(_FLOATS)
    STANDARD_FP_TYPES = FP_TYPES[5:]

    def __init__(self, name: str) -> None:
        self.name: str = _unwrap_if_constexpr(name)
        if self.name in _INTEGERS:
            self.primitive_bitwidth = self.int_bitwidth = int(self.name.lstrip("uint"))
        elif self.name in _FLOATS:
            self.primitive_bitwidth, self.fp_mantissa_width, self.exponent_bias = _FLOATS[self.name]
        elif self.name == "void":
            self.primitive_bitwidth = 0
        else:
            raise ValueError(f"there is no dtype {name!r}")
        self.itemsize = self.primitive_bitwidth // 8

    @property
    def scalar(self) -> dtype:
        return self

    def is_bool(self) -> bool:
        return self.name == "int1"

    def is_int(self) -> bool:
        return self.name in _INTEGERS

    def is_int_signed(self) -> bool:
        return self.name in self.SINT_TYPES

    def is_int_unsigned(self) -> bool:
        return self.name in self.UINT_TYPES

    def is_floating(self) -> bool:
        return self.name in _FLOATS

    def is_standard_floating(self) -> bool:
        return self.name in self.STANDARD_FP_TYPES

    def is_fp8(self) -> bool:
        return self.name.startswith("fp8")

    def is_ptr(self) -> bool:
        return isinstance(self, pointer_type)

    def is_block(self) -> bool:
        return isinstance(self, block_type)

    def get_int_max_value(self) -> int:
        return (1 << (self.int_bitwidth - self.is_int_signed())) - 1

    def get_int_min_value(self) -> int:
        return -1 - self.get_int_max_value() if self.is_int_signed() else 0

    def __getattr__(self, attribute: str) -> Callable[[], bool]:
        name = attribute.removeprefix("is_")
        if name == attribute or name not in (*_INTEGERS, *_FLOATS, "void"):
            raise AttributeError(f"a dtype has no attribute {attribute!r}")
        return lambda: self.name == name

    def __eq__(self, other: object) -> bool:
        other = _unwrap_if_constexpr(other)
        return isinstance(other, dtype) and self.name == other.name

    def __hash__(self) -> int:
        return hash(self.name)

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        if self.is_ptr() or self.is_block():
            return self.name
        return "warploom.language." + self.name.replace("fp", "float").replace("bf16", "bfloat16")


class pointer_type(dtype):
    """The type of an address in global memory."""

    def __init__(self, element_ty: dtype, address_space: int = 1, const: bool = False) -> None:
        self.element_ty: dtype = _unwrap_if_constexpr(element_ty)
        self.address_space = address_space
        self.const = const
        self.name = f"pointer<{self.element_ty}>"
        self.primitive_bitwidth = 64


class block_type(dtype):
    """The type of a tile."""

    def __init__(self, element_ty: dtype, shape: Sequence[int]) -> None:
        self.element_ty: dtype = _unwrap_if_constexpr(element_ty)
        self.shape = tuple(map(int, shape))
        self.name = f"{self.element_ty}{list(self.shape)}"

    @property
    def scalar(self) -> dtype:
        return self.element_ty


class constexpr:
    """As an annotation, a value that is known at compile time. As a call, a global that kernels may read."""

    def __init__(self, value: Any) -> None:
        self.value: Any = _unwrap_if_constexpr(value)

    def __repr__(self) -> str:
        return f"constexpr[{self.value}]"

    def __hash__(self) -> int:
        return hash(self.value)

    def __bool__(self) -> bool:
        return bool(self.value)

    def __index__(self) -> int:
        return operator.index(self.value)

    def __int__(self) -> int:
        return int(self.value)

    def __float__(self) -> float:
        return float(self.value)

    def __iter__(self) -> Iterator[Any]:
        yield from self.value

    def __getitem__(self, index: Any) -> Any:
        return self.value[_unwrap_if_constexpr(index)]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.value(*args, **kwargs)

    def __class_getitem__(cls, _: Any) -> type[constexpr]:
        return cls

    if TYPE_CHECKING:

        def __getattr__(self, operator: str) -> Any: ...


def _unwrap_if_constexpr(value: Any) -> Any:
    return value.value if isinstance(value, constexpr) else value


def _lift(apply: Callable[..., Any], order: int = 1) -> Callable[..., constexpr]:
    return lambda *operands: constexpr(apply(*map(_unwrap_if_constexpr, operands[::order])))


for _name in "add sub mul truediv floordiv mod pow lshift rshift and or xor".split():
    setattr(constexpr, f"__{_name}__", _lift(getattr(operator, f"__{_name}__")))
    setattr(constexpr, f"__r{_name}__", _lift(getattr(operator, f"__{_name}__"), order=-1))
for _name in "eq ne lt le gt ge neg pos invert".split():
    setattr(constexpr, f"__{_name}__", _lift(getattr(operator, f"__{_name}__")))


class tensor:
    """A run-time value in a kernel: a scalar or a tile. Only for annotations and `isinstance`."""


class tensor_descriptor:
    """A tensor that a kernel loads and stores a block at a time. Only for annotations and `isinstance`."""


class const:
    """Annotates a pointer that the kernel only reads through."""


class PropagateNan(enum.IntEnum):
    """Whether `minimum`, `maximum` and `clamp` give NaN when an operand is one."""

    NONE = 0
    ALL = 0xFFFF


def get_int_dtype(bitwidth: int, signed: bool) -> dtype:
    """The integer type of this width and signedness."""
    return dtype(f"int{int(bitwidth)}" if signed or bitwidth == 1 else f"uint{int(bitwidth)}")


def str_to_ty(name: str, _value: object = None) -> dtype:
    """The type that a signature spells this way: `fp16`, `i32`, `u8`, or a pointer such as `*bf16`."""
    if name.startswith("*"):
        return pointer_type(str_to_ty(name[1:].removeprefix("k")), const=name.startswith("*k"))
    integers = {"B": "int1", "u1": "int1"} | {full[0] + full.lstrip("uint"): full for full in _INTEGERS}
    return dtype(integers.get(name, name))


void = dtype("void")
int1 = dtype("int1")
int8 = dtype("int8")
int16 = dtype("int16")
int32 = dtype("int32")
int64 = dtype("int64")
uint8 = dtype("uint8")
uint16 = dtype("uint16")
uint32 = dtype("uint32")
uint64 = dtype("uint64")
float8e4nv = dtype("fp8e4nv")
float8e5 = dtype("fp8e5")
float16 = dtype("fp16")
bfloat16 = dtype("bf16")
float32 = dtype("fp32")
float64 = dtype("fp64")
pi32_t = pointer_type(int32)

# Values of this one can only be converted.
float8e4b15 = dtype("fp8e4b15")

# Kernels may name and compare AMD's types, but no value has them.
float8e4b8 = dtype("fp8e4b8")
float8e5b16 = dtype("fp8e5b16")

CONSTEXPR_0 = constexpr(0)
TRITON_MAX_TENSOR_NUMEL = 1 << 20
