"""The types of small vectors and matrices. On the host a value only carries its numbers to a kernel."""

import math as _math
import typing as _typing

from warploom import language as _tl


class _Vector:
    _shape: _typing.ClassVar[tuple[int, ...]]
    _dtype: _typing.ClassVar[_typing.Any]

    def __init__(self, *values: _typing.Any) -> None:
        name, count, numbers = type(self).__name__, _math.prod(self._shape), _flatten(values)
        if len(numbers) not in (0, 1, count):
            raise ValueError(f"a {name} has {count} numbers, not {len(numbers)}")
        convert = float if self._dtype.is_floating() else int
        # The compiler reads this.
        self._described = name, tuple(map(convert, numbers if len(numbers) == count else (numbers or [0]) * count))

    def __iter__(self) -> _typing.Iterator[float]:
        return iter(self._described[1])

    def __repr__(self) -> str:
        return "{}{}".format(*self._described)


def _flatten(values: _typing.Any) -> list[_typing.Any]:
    if isinstance(values, str) or not hasattr(values, "__iter__"):
        return [values]
    return [number for value in values for number in _flatten(value)]


def _family(stem: str, shape: tuple[int, ...], suffixes: str) -> list[_typing.Any]:
    """The type with no suffix, which is of `float32`, then one for each suffix."""
    dtypes = {"": _tl.float32, "f": _tl.float32, "d": _tl.float64, "h": _tl.float16, "i": _tl.int32}
    fields = {"__module__": __name__, "_shape": shape}
    return [type(stem + suffix, (_Vector,), {**fields, "_dtype": dtypes[suffix]}) for suffix in ["", *suffixes]]


vec2, vec2f, vec2d, vec2h, vec2i = _family("vec2", (2,), "fdhi")
vec3, vec3f, vec3d, vec3h, vec3i = _family("vec3", (3,), "fdhi")
vec4, vec4f, vec4d, vec4h, vec4i = _family("vec4", (4,), "fdhi")
mat22, mat22f, mat22d, mat22h = _family("mat22", (2, 2), "fdh")
mat33, mat33f, mat33d, mat33h = _family("mat33", (3, 3), "fdh")
mat44, mat44f, mat44d, mat44h = _family("mat44", (4, 4), "fdh")
quat, quatf, quatd = _family("quat", (4,), "fd")
