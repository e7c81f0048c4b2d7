"""Random operands, and the statements that compute without control flow.

Results are compared exactly, so nothing here depends on what the language leaves open: the order of a float sum, fusion
that changes a rounding, a conversion out of range, the bits of a NaN or the sign of a zero.
"""

import math

from . import indices
from .dtypes import BF16, BOOL, DTYPES, F16, F32, F64, FLOATS, I16, I32, I64, INTEGERS, U16, U32, U64


def any_dtype(k):
    return k.choice(DTYPES + [I32, F32, F32, F16, BF16])


def cast(text, source, dtype):
    if source.is_float and not dtype.is_float and dtype != BOOL:
        text = f"{text}.to(tl.float16)" if source.is_fp8 else text
        limit = 128.0 if dtype.bits == 8 else 16384.0
        text = f"tl.where(tl.abs({text}) < {limit}, {text if dtype.is_signed else f'tl.abs({text})'}, 0)"
    if source.is_fp8 and dtype == BOOL or dtype.is_fp8 and not source.is_float:
        text = f"{text}.to(tl.float32)"
    return text if source == dtype else f"{text}.to({dtype})"


def load(k, dtype, shape, small=False):
    buffer = k.buffer(dtype, small)
    if k.chance(0.1):
        index = k.let(operand(k, k.pick(I32, I64, I16, U32), shape))
        return f"tl.load({buffer} + {index}, ({index} >= 0) & ({index} < {k.pick(64, 1000)}))"
    arguments = [indices.anywhere(k, buffer, shape)]
    if k.chance(0.06):
        condition = k.pick(indices.mask(k, shape), indices.mask(k, ()))
        arguments = [f"tl.where({condition}, {arguments[0]}, {indices.anywhere(k, buffer, shape)})"]
    if k.chance(0.5):
        arguments.append(indices.mask(k, shape) if k.chance(0.8) else operand(k, BOOL, shape))
        if k.chance(0.5):
            arguments.append(
                k.pick("1.0" if dtype.is_float else "1", None) or (few if small else operand)(k, dtype, shape)
            )
    return f"tl.load({', '.join(arguments)})"


def operand(k, dtype, shape):
    """An expression of this type and shape: an earlier variable if one can be made to fit, or something new."""
    fitting = [
        (variable, suffix) for variable in k.variables() if (suffix := _fitted(variable.shape, shape)) is not None
    ]
    if fitting and k.chance(0.75):
        exact = [pair for pair in fitting if math.prod(pair[0].shape) == math.prod(shape)]
        variable, suffix = k.recent(exact if exact and k.chance(0.7) else fitting)
        return cast(f"{variable}{suffix}", variable.dtype, dtype)
    if k.chance(0.1):
        return cast(f"tl.full({shape}, {k.pick(0, 1, 2, 7, -1, k.randint(-70000, 70000))}, tl.int32)", I32, dtype)
    if k.chance(0.3):
        if dtype == BOOL:
            return indices.mask(k, shape) + (f".broadcast_to({shape})" if shape else "")
        return cast(f"{indices.tile(k, shape).text}.to(tl.int32)", I32, dtype)
    return str(k.define(load(k, dtype, shape), dtype, shape))


def _fitted(source, shape):
    """The methods that give a tile the shape, if any do."""
    if source == shape:
        return ""
    if source == shape[::-1]:
        return f".permute({tuple(reversed(range(len(shape))))})"
    if shape and source and math.prod(source) == math.prod(shape):
        return f".reshape({shape})"
    if shape and len(source) in (0, len(shape)) and all(a in (1, b) for a, b in zip(source, shape)):
        return f".broadcast_to({shape})"
    for axis in range(len(shape)):
        if source and source == shape[:axis] + shape[axis + 1 :]:
            return f".reshape({shape[:axis] + (1,) + shape[axis + 1 :]}).broadcast_to({shape})"
    return None


def few(k, dtype, shape):
    """An expression whose elements are whole numbers from -3 to 3."""
    if k.chance(0.5):
        return load(k, dtype, shape, small=True)
    return cast(f"({operand(k, I32, shape)} % 4)", I32, dtype)


def some_shape(k, scalars=False):
    shapes = [variable.shape for variable in k.variables() if (variable.shape or scalars) and k.fits(variable.shape)]
    return k.recent(shapes) if shapes and k.chance(0.85) else k.shape()


def combination(k, a, dtype, shape):
    """An operation on `a` and something else, of the same type."""
    b = operand(k, dtype, shape)
    if dtype.is_fp8 or k.chance(0.15):
        return f"tl.where({operand(k, BOOL, shape)}, {a}, {b})"
    if dtype == BOOL:
        return f"({k.pick('', '~')}{a} {k.pick('&', '|', '^', '+')} {b})"
    forms = [f"({a} + {b})", f"({a} - {b})", f"({b} - {a})", f"tl.{k.pick('minimum', 'maximum')}({a}, {b}).to({dtype})"]
    forms += [f"(tl.abs({a}) + -{b})" if dtype.is_float or dtype.is_signed else f"({a} + {b})"]
    if not dtype.is_float:
        constant = k.pick(1, 2, 3, 7, 8, 64, 100)
        divisor = k.pick(constant, f"(({b} & 63) + 1)", f"(-2 - ({b} & 63))" if dtype.is_signed else 5)
        amount = k.pick(k.randrange(dtype.bits), f"({b} & {dtype.bits - 1})")
        forms += [f"({a} {k.pick('&', '|', '^', '*')} {k.pick(b, b, constant)})"] * 3 + [f"(~{a} + {constant})"]
        forms += [f"({a} {k.pick('//', '%')} {divisor})", f"({a} {k.pick('<<', '>>')} {amount})"] * 2
    elif not k.options["enable_fp_fusion"]:
        forms += [f"({a} * {b})", f"({a} * {b} + {a})"]
    elif k.chance(0.4):
        product = f"{few(k, dtype, shape)} * {few(k, dtype, shape)}"
        forms = [f"({a} + {product})", f"({a} - {product})", f"({product} - {a})"]
    if dtype == F32:
        forms += [f"(tl.floor({a}) + tl.sqrt_rn(tl.abs({b})))"]
    return k.choice(forms)


def elementwise(k):
    dtype, shape = any_dtype(k), some_shape(k, scalars=True)
    k.define(combination(k, operand(k, dtype, shape), dtype, shape), dtype, shape)


def compare(k):
    dtype, shape = k.choice([BOOL, *INTEGERS, *FLOATS]), some_shape(k, scalars=True)
    k.define(f"{operand(k, dtype, shape)} {indices.comparison(k)} {operand(k, dtype, shape)}", BOOL, shape)


def bitcast(k):
    source, shape = k.choice(INTEGERS), some_shape(k, scalars=True)
    dtype = k.choice([dtype for dtype in DTYPES if dtype.bits == source.bits])
    k.define(f"{operand(k, source, shape)}.to({dtype}, bitcast=True)", dtype, shape)


def rearrange(k):
    dtype, shape = any_dtype(k), some_shape(k)
    x, size, axis = operand(k, dtype, shape), math.prod(shape), k.randrange(len(shape))
    match k.pick("permute", "reshape", "join", "split", "part"):
        case "join" if len(shape) < 4 and k.fits((*shape, 2)):
            k.define(f"tl.join({x}, {operand(k, dtype, shape)})", dtype, (*shape, 2))
        case "split" if shape[-1] % 2 == 0:
            half, names = (*shape[:-1], shape[-1] // 2), [k.name("v"), k.name("v")]
            k.write(f"{', '.join(names)} = tl.split({x}.reshape({(*half, 2)}))")
            for name in names:
                k.declare(name, dtype, half)
        case "part":
            count = k.choice([n for n in range(1, 5) if shape[axis] % n == 0])
            part = (*shape[:axis], shape[axis] // count, *shape[axis + 1 :])
            k.define(f"wl.part({x}, {k.randrange(count)}, {count}, {axis})", dtype, part)
        case "reshape":
            first = k.choice([n for n in range(1, size + 1) if size % n == 0])
            k.define(f"{x}.reshape({(first, size // first)})", dtype, (first, size // first))
        case _:
            order = tuple(k.sample(range(len(shape)), len(shape)))
            k.define(f"{x}.permute({order})", dtype, [shape[axis] for axis in order])


def _summable(k, shape, count):
    """An operand of which any `count` elements have an exact sum, and its type."""
    dtype = k.choice(INTEGERS + [F32, F32, F32, F64] + [F16, BF16] * (count <= 64))
    if dtype == F32 and k.chance(0.3):
        return f"({few(k, dtype, shape)} * {few(k, dtype, shape)})", dtype
    return (few if dtype.is_float else operand)(k, dtype, shape), dtype


def reduce(k):
    shape = some_shape(k)
    axis, keep = k.pick(*range(len(shape)), *range(len(shape)), None), k.chance(0.3)
    folded = [1 if axis in (i, None) else n for i, n in enumerate(shape) if keep or axis not in (i, None)]
    name = k.pick("sum", "sum", "sum", "max", "min", "xor_sum", "argmax", "argmin")
    if name == "sum":
        x, dtype = _summable(k, shape, math.prod(shape) // math.prod(folded))
    else:
        dtype = k.choice(INTEGERS + FLOATS * 2 * (name != "xor_sum"))
        x = (few if name.startswith("arg") and dtype.is_float else operand)(k, dtype, shape)
    dtype = I32 if name.startswith("arg") else dtype
    k.define(f"tl.{name}({x}, {axis}, keep_dims={keep}).to({dtype})", dtype, folded)


def scan(k):
    shape = some_shape(k)
    axis, reverse = k.randrange(len(shape)), k.chance(0.3)
    if k.chance(0.6):
        x, dtype = _summable(k, shape, shape[axis])
        k.define(f"tl.cumsum({x}, {axis}, reverse={reverse}).to({dtype})", dtype, shape)
    else:
        # Composing maps x -> a * x + b does not commute, and an odd `a` forgets nothing.
        dtype = k.pick(I32, U16, U64)
        maps = f"({operand(k, dtype, shape)} | 1, {operand(k, dtype, shape)})"
        k.define(f"tl.associative_scan({maps}, {axis}, compose, reverse={reverse})[1]", dtype, shape)


def gather(k):
    dtype, shape = any_dtype(k), some_shape(k)
    axis = k.randrange(len(shape))
    other = (*shape[:axis], k.choice(k.extents), *shape[axis + 1 :])
    picked = other if k.fits(other) else shape
    index = f"({operand(k, U32, picked)} % {shape[axis]}).to({k.pick(I32, I32, I64, I16)})"
    k.define(f"tl.gather({operand(k, dtype, shape)}, {index}, {axis})", dtype, picked)


def store(k, variable):
    dtype = variable.dtype if k.chance(0.85) else any_dtype(k)
    value, shape = cast(str(variable), variable.dtype, dtype), variable.shape
    mask = f", {indices.mask(k, shape)}" if k.chance(0.25) else ""
    k.write(f"tl.store({indices.owned(k, k.buffer(dtype), shape)}, {value}{mask})")


def atomic(k):
    shape, name = (
        some_shape(k, scalars=True),
        k.pick("add", "add", "add", "min", "max", "and", "or", "xor", "xchg", "cas"),
    )
    more = {"add": FLOATS * 2, "cas": [I16, U16], "xchg": [F32, F64]}.get(name, [])
    dtype = k.choice([I32, U32, I64, U64, *more])
    small = name == "cas" or name == "add" and dtype.is_float
    buffer, value = k.buffer(dtype, small), (few if small and dtype.is_float else operand)(k, dtype, shape)
    sem = f"sem='{k.pick('relaxed', 'acq_rel', 'release')}'"
    if name == "cas":
        expected = f"({operand(k, dtype, shape)} & 3)"
        k.define(f"tl.atomic_cas({indices.owned(k, buffer, shape)}, {expected}, {value}, {sem})", dtype, shape)
        return
    mask = k.let(indices.mask(k, shape)) if k.chance(0.4) else None
    arguments = ", ".join(filter(None, [value, mask, sem]))
    if name != "xchg" and dtype.bits > 16 and k.chance(0.5):
        k.write(f"tl.atomic_{name}({indices.anywhere(k, buffer, shape)}, {arguments})")
    else:
        old = f"tl.atomic_{name}({indices.owned(k, buffer, shape)}, {arguments})"
        k.define(f"tl.where({mask}, {old}, 0)" if mask else old, dtype, shape)
