"""`wl.array`, which is both an annotation and, for people with no framework, memory."""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

from warploom import _threads
from warploom._native import Array
from warploom._vectors import _flatten, _Vector

# The code of each type in `struct`. Python has none for bfloat16, which passes through NumPy with `ml_dtypes`.
_CODES = dict(zip("bool int8 int16 int32 int64 uint8 uint16 uint32 uint64".split(), "?bhiqBHIQ"))
_CODES |= {"float16": "e", "float32": "f", "float64": "d", "bfloat16": ""}


class Item(NamedTuple):
    """What an array holds: its name, that of its numbers, and how they are arranged."""

    name: str
    number: str
    shape: tuple[int, ...]

    @staticmethod
    def of(dtype: Any) -> Item:
        if isinstance(dtype, type) and issubclass(dtype, _Vector):
            return Item(dtype.__name__, Item.of(dtype._dtype).number, dtype._shape)
        name = {float: "float32", int: "int32", bool: "bool"}.get(dtype) if isinstance(dtype, type) else None
        name = name or next((name for name in _CODES if getattr(_threads, name) == dtype), None)
        if name is None:
            raise TypeError(f"an array holds a type such as float, wl.int64 or wl.vec3, not {dtype!r}")
        return Item(name, name, ())


class ArrayType(NamedTuple):
    """The annotation of a parameter. Without an item, any will do."""

    item: Item | None
    ndim: int


def _annotation(dtype: Any, ndim: int) -> ArrayType:
    if ndim not in (1, 2, 3, 4):
        raise ValueError(f"an array has 1 to 4 axes, not {ndim}")
    return ArrayType(None if dtype is None or dtype is Any else Item.of(dtype), ndim)


class array(Array):
    """With `data` or `shape`, an array on `device`: "cpu", "cuda" or "cuda:1", by default a GPU if there is one.

    `data` is copied, from nested sequences or from anything that NumPy can read. With neither, as in
    `x: wl.array(dtype=float, ndim=2)`, this is the annotation of a kernel's parameter.
    """

    shape: tuple[int, ...]
    dtype: Any

    def __new__(
        cls,
        data: Any = None,
        dtype: Any = None,
        shape: int | Sequence[int] | None = None,
        device: str | None = None,
        ndim: int = 1,
    ) -> Any:
        if data is None and shape is None:
            return _annotation(dtype, ndim)
        dtype = _dtype_of(data) if dtype is None else dtype
        item = Item.of(dtype)
        contents, found = (None, ()) if data is None else _pack(data, item)
        if shape is None:
            shape, inner = found[: len(found) - len(item.shape)], found[len(found) - len(item.shape) :]
            if inner != item.shape:
                raise ValueError(f"the shape of an array of {item.name} ends in {item.shape}, and this one is {found}")
        shape = tuple(shape) if isinstance(shape, Sequence) else (shape,)
        if not all(0 <= extent < 2**31 for extent in shape):
            raise ValueError(f"an axis has from 0 to 2^31 - 1 items, and the shape is {shape}")
        self = super().__new__(cls, item.name, shape, contents, device)
        self.shape, self.dtype = shape, dtype
        return self

    def __class_getitem__(cls, dtype: Any) -> ArrayType:
        return _annotation(dtype, 1)

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"array(shape={self.shape}, dtype={Item.of(self.dtype).name}, device={self.device!r})"

    def numpy(self) -> Any:
        """A copy, once the device has finished. The axes of a vector or a matrix come last."""
        import numpy

        item = Item.of(self.dtype)
        return numpy.frombuffer(self._bytes(), item.number).reshape(self.shape + item.shape).copy()

    def tolist(self) -> list[Any]:
        """As `numpy`, in nested lists."""
        item = Item.of(self.dtype)
        if not _CODES[item.number]:
            return list(self.numpy().tolist())
        shape = self.shape + item.shape
        values = list(struct.unpack(f"{math.prod(shape)}{_CODES[item.number]}", self._bytes()))
        for axis in reversed(range(1, len(shape))):
            values = [values[i * shape[axis] : (i + 1) * shape[axis]] for i in range(math.prod(shape[:axis]))]
        return values


def _dtype_of(data: Any) -> Any:
    if hasattr(data, "dtype"):
        name = str(data.dtype).rpartition(".")[2]
        return getattr(_threads, name) if name in _CODES else name
    numbers = _flatten(data)
    return int if numbers and all(isinstance(number, int) for number in numbers) else float


def _pack(data: Any, item: Item) -> tuple[bytes, tuple[int, ...]]:
    """The bytes of the numbers, and their shape."""
    if hasattr(data, "__array__") or not _CODES[item.number]:
        import numpy

        converted = numpy.asarray(data).astype(item.number, copy=False)
        return converted.tobytes(), converted.shape
    shape, rows = [], [data]
    while rows and all(isinstance(row, list | tuple | range) for row in rows):
        if len({len(row) for row in rows}) > 1:
            raise ValueError("the rows of an array must have one length")
        shape.append(len(rows[0]))
        rows = [value for row in rows for value in row]
    numbers = _flatten(rows)
    try:
        packed = struct.pack(f"{len(numbers)}{_CODES[item.number]}", *numbers)
    except struct.error as error:
        raise ValueError(f"the data is not all {item.number}: {error}") from None
    return packed, (*shape, *(item.shape if not rows or len(numbers) > len(rows) else ()))


class _Ranked:
    """An annotation such as `wl.array2d(dtype=float)`, or `wl.array2d[float]`."""

    def __init__(self, ndim: int) -> None:
        self.ndim = ndim

    def __call__(self, dtype: Any = None) -> ArrayType:
        return _annotation(dtype, self.ndim)

    __getitem__ = __call__


array2d, array3d, array4d = _Ranked(2), _Ranked(3), _Ranked(4)


def zeros(shape: int | Sequence[int], dtype: Any = float, device: str | None = None) -> array:
    """An array of zeros."""
    return cast(array, array(dtype=dtype, shape=shape, device=device))


def empty(shape: int | Sequence[int], dtype: Any = float, device: str | None = None) -> array:
    """An array for a kernel to fill. What it holds at first is not defined."""
    return zeros(shape, dtype, device)
