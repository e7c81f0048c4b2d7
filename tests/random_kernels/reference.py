"""As much of the language as the generator writes, in NumPy, so that a kernel's own source gives what it should do."""

import collections
import contextlib
import operator
from types import SimpleNamespace

import numpy as np

from .dtypes import BOOL, DTYPES, F32, F64, I8, I32, convert, from_torch, saturate, to_torch


class Tile:
    def __init__(self, values, dtype):
        self.values, self.dtype = convert(values, dtype), dtype

    def to(self, dtype, bitcast=False):
        if bitcast:
            return Tile(from_torch(to_torch(self.values, self.dtype).view(dtype.torch)), dtype)
        return Tile(saturate(self.values, dtype), dtype)

    def like(self, values):
        return Tile(values, self.dtype)

    def reshape(self, shape):
        return self.like(self.values.reshape(shape))

    def permute(self, order):
        return self.like(self.values.transpose(order))

    def broadcast_to(self, shape):
        return self.like(np.broadcast_to(self.values, shape))

    def __getitem__(self, axes):
        return self.like(self.values[axes])

    def __neg__(self):
        return 0 - self

    def __invert__(self):
        return self.like(~self.values)

    def __bool__(self):
        return bool(self.values)

    def __index__(self):
        return int(self.values)


def _alike(a, b):
    """A literal takes the tile's type. Of two integer types the wider wins, and then the unsigned one."""
    dtype = max((x.dtype for x in (a, b) if isinstance(x, Tile)), key=lambda dtype: (dtype.bits, not dtype.is_signed))
    return *(convert(_values(x), dtype) for x in (a, b)), dtype


def _values(x):
    return x.values if isinstance(x, Tile) else x


def _binary(function, result=None):
    def apply(a, b):
        a, b, dtype = _alike(a, b)
        if dtype == BOOL:
            return Tile(function(a.astype(np.int8), b.astype(np.int8)) & 1, BOOL)
        return Tile(function(a, b), result or dtype)

    return apply


def _install_operators():
    truncating = {"mod": np.fmod, "floordiv": lambda a, b: (a - np.fmod(a, b)) // b}
    for name in ("add", "sub", "mul", "and", "or", "xor", "lshift", "rshift", *truncating):
        apply = _binary(truncating.get(name) or getattr(operator, f"__{name}__"))
        setattr(Tile, f"__{name}__", apply)
        setattr(Tile, f"__r{name}__", lambda a, b, apply=apply: apply(b, a))
    for name in ("eq", "ne", "lt", "le", "gt", "ge"):
        setattr(Tile, f"__{name}__", _binary(getattr(operator, name), BOOL))


_install_operators()


class Memory:
    """A buffer that repeats a pattern, and is just as long as the kernel turns out to need."""

    def __init__(self, pattern, dtype):
        self.pattern, self.dtype, self.values, self.length = pattern, dtype, pattern.copy(), 1

    def reach(self, offsets):
        assert offsets.min(initial=0) >= 0 and offsets.max(initial=0) < 1 << 23, "the generator wrote a wild access"
        self.length = max(self.length, int(offsets.max(initial=0)) + 1)
        while len(self.values) < self.length:
            self.values = np.concatenate([self.values, np.resize(self.pattern, len(self.values))])

    def before(self):
        return np.resize(self.pattern, self.length)

    def after(self):
        return self.values[: self.length]


class Pointer:
    def __init__(self, memory, offsets=0):
        self.memory, self.offsets = memory, np.asarray(offsets, np.int64)

    def __add__(self, offsets):
        return Pointer(self.memory, self.offsets + np.asarray(_values(offsets)).astype(np.int64))

    def active(self, mask):
        """The mask in the pointers' shape, and the offsets that it keeps."""
        mask = np.broadcast_to(_values(mask), self.offsets.shape)
        self.memory.reach(self.offsets[mask])
        return mask, self.offsets[mask]

    def data(self, value):
        return np.broadcast_to(convert(_values(value), self.memory.dtype), self.offsets.shape)


def load(pointer, mask=True, other=0):
    (mask, offsets), values = pointer.active(mask), pointer.data(other).copy()
    values[mask] = pointer.memory.values[offsets]
    return Tile(values, pointer.memory.dtype)


def store(pointer, value, mask=True):
    mask, offsets = pointer.active(mask)
    assert np.diff(np.sort(offsets)).all(), "the generator wrote a store that races with itself"
    pointer.memory.values[offsets] = pointer.data(value)[mask]


def _atomic(function):
    def apply(pointer, value, mask=True, sem=None):
        old, (mask, offsets) = load(pointer, mask), pointer.active(mask)
        function.at(pointer.memory.values, offsets, pointer.data(value)[mask])
        return old

    return apply


def atomic_xchg(pointer, value, mask=True, sem=None):
    old = load(pointer, mask)
    store(pointer, value, mask)
    return old


def atomic_cas(pointer, expected, value, sem=None):
    old = load(pointer)
    store(pointer, value, old == expected)
    return old


class Descriptor:
    def __init__(self, base, shape, strides, block):
        self.base, self.axes = base, [tuple(map(int, axis)) for axis in zip(shape, strides, block)]
        (base + sum((extent - 1) * stride for extent, stride, _ in self.axes)).active(True)

    def _window(self, offsets):
        pointer, mask = self.base, True
        for at, offset, (extent, stride, _) in zip(np.indices([n for *_, n in self.axes]), offsets, self.axes):
            at = at + int(offset)
            pointer, mask = pointer + at * stride, mask & (at >= 0) & (at < extent)
        return pointer, mask

    def load(self, offsets):
        return load(*self._window(offsets))

    def store(self, offsets, value):
        pointer, mask = self._window(offsets)
        store(pointer, value, mask)


class Pipe(collections.deque):
    """It never fills, so roles can run one after the other."""

    def push(self, *fields):
        self.append(fields if len(fields) > 1 else fields[0])

    def pop(self):
        return self.popleft()


def where(condition, a, b):
    if isinstance(a, Pointer):
        return Pointer(a.memory, np.where(condition.values, a.offsets, b.offsets))
    a, b, dtype = _alike(a, b)
    return Tile(np.where(condition.values, a, b), dtype)


def dot(a, b, acc=None, input_precision=None, out_dtype=None):
    product = Tile(a.values.astype(np.float64) @ b.values.astype(np.float64), {I8: I32, F64: F64}.get(a.dtype, F32))
    return product if acc is None else acc + product


def associative_scan(tiles, axis, combine, reverse=False):
    order, distance = slice(None, None, -1 if reverse else 1), 1
    rows = [tile.like(np.moveaxis(tile.values, axis, 0)[order].copy()) for tile in tiles]
    while distance < len(rows[0].values):
        for row, new in zip(rows, combine(*(row[:-distance] for row in rows), *(row[distance:] for row in rows))):
            row.values[distance:] = new.values
        distance *= 2
    return [row.like(np.moveaxis(row.values[order], 0, axis)) for row in rows]


def cumsum(x, axis, reverse=False):
    turn = (lambda values: np.flip(values, axis)) if reverse else (lambda values: values)
    return x.like(turn(np.cumsum(turn(x.values), axis)))


def _reduction(function, dtype=None):
    return lambda x, axis, keep_dims=False: Tile(function(x.values, axis, keepdims=keep_dims), dtype or x.dtype)


def _range(*bounds, num_stages=None):
    return (Tile(index, I32) for index in range(*bounds))


_ATOMICS = {"add": np.add, "min": np.minimum, "max": np.maximum}
_BITWISE = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}

_LANGUAGE = {
    **{dtype.name: dtype for dtype in DTYPES},
    **{f.__name__: f for f in (load, store, atomic_xchg, atomic_cas, where, dot, associative_scan, cumsum)},
    **{f"atomic_{name}": _atomic(function) for name, function in (_ATOMICS | _BITWISE).items()},
    "make_tensor_descriptor": Descriptor,
    "range": _range,
    "arange": lambda start, end: Tile(np.arange(start, end), I32),
    "full": lambda shape, value, dtype: Tile(np.full(shape, _values(value)), dtype),
    "cast": lambda x, dtype: Tile(_values(x), dtype),
    "multiple_of": lambda x, amounts: x,
    "max_contiguous": lambda x, amounts: x,
    "abs": lambda x: x.like(np.abs(x.values)),
    "floor": lambda x: x.like(np.floor(x.values)),
    "sqrt_rn": lambda x: x.like(np.sqrt(x.values)),
    "minimum": _binary(np.fmin),
    "maximum": _binary(np.fmax),
    "join": lambda a, b: a.like(np.stack([a.values, b.values], -1)),
    "split": lambda x: (x[..., 0], x[..., 1]),
    "gather": lambda x, index, axis: x.like(np.take_along_axis(x.values, index.values, axis)),
    "sum": _reduction(np.sum),
    "min": _reduction(np.fmin.reduce),
    "max": _reduction(np.fmax.reduce),
    "xor_sum": _reduction(np.bitwise_xor.reduce),
    "argmin": _reduction(np.argmin, I32),
    "argmax": _reduction(np.argmax, I32),
}


def run(source, programs, arguments):
    """Runs the function `kernel` of the source for each program in turn, on memories and integers."""
    tl = SimpleNamespace(**_LANGUAGE)
    wl = SimpleNamespace(
        jit=lambda function: function,
        pipe=lambda stages: Pipe(),
        role=lambda name, warps: contextlib.nullcontext(),
        part=lambda x, index, count, axis: x.like(np.split(x.values, count, axis)[index]),
    )
    scope = {"tl": tl, "wl": wl, "range": _range}
    exec(source, scope)
    for program in range(programs):
        tl.program_id = lambda axis, program=program: Tile(program, I32)
        with np.errstate(all="ignore"):
            scope["kernel"](**{name: Pointer(x) if isinstance(x, Memory) else x for name, x in arguments.items()})
