"""Whole kernels: blocks of random statements, with loops, branches, products, descriptors and roles."""

import contextlib
import math

from . import indices, values
from .draft import Draft
from .dtypes import BF16, BOOL, F16, F32, F64, FP8, I8, I32


def generate(seed):
    k = Draft(seed)
    if k.chance(0.12):
        statements(k, k.randint(0, 1))
        roles(k)
    else:
        statements(k, k.randint(1, 6))
    finish(k)
    return k


def statements(k, count):
    simple = {values.elementwise: 6, values.compare: 1, values.bitcast: 1, values.rearrange: 4, values.reduce: 4}
    simple |= {
        values.scan: 1.5,
        values.gather: 1,
        values.atomic: 1.5,
        read: 3,
        probe: 3,
        dot: 1,
        through_descriptors: 1,
    }
    nested = {loop: 3, branch: 1.5, dot_loop: 3, rewriting_loop: 1} if len(k.scopes) < 3 else {}
    weights = simple | {kind: weight / len(k.scopes) for kind, weight in nested.items()}
    for kind in k.choices(list(weights), list(weights.values()), k=count):
        kind(k)


def finish(k):
    """Makes the block's results visible."""
    for variable in list(k.scopes[-1]):
        if not variable.used or k.chance(0.15):
            values.store(k, variable)


def read(k):
    dtype, shape = values.any_dtype(k), k.shape() if k.chance(0.9) else ()
    k.define(values.load(k, dtype, shape), dtype, shape)


def probe(k):
    """Loads with enough elements for each thread that they become vectors, if their indices seem to allow it."""
    size = min(8192, 32 * (k.options["num_warps"] & -k.options["num_warps"]) * k.pick(4, 8, 16))
    columns = min(size, k.pick(4, 16, 64, 128))
    shape = k.pick((size,), (size // columns, columns), (columns, size // columns))
    for dtype in k.choices([I8, F16, F32, F64], k=2):
        k.define(values.load(k, dtype, shape), dtype, shape)


@contextlib.contextmanager
def trips(k, plain=False):
    """The body of a loop of up to 7 trips. A `plain` one counts from zero by ones."""
    index, count = k.name("i"), k.randint(0, 7)
    start, step = (0, 1) if plain else (k.pick(0, 0, 1, 16, -16), k.pick(1, 1, 2, 16, -1, -4))
    end = k.integer(start + count * step - k.pick(0, step // 2))
    end += k.pick("", "", " - pid") if step > 0 else ""
    bounds = f"{k.integer(start)}, {end}, {k.integer(step) if step > 0 else step}"
    counts = step > 0 and k.chance(0.1)
    if counts:
        k.write(f"{index} = {k.integer(start)}")
    counted = k.pick(f"range({bounds})", f"range({bounds})", f"tl.range({bounds}, num_stages={k.randint(1, 4)})")
    with k.block(f"while {index} < {end}:" if counts else f"for {index} in {counted}:"):
        k.counters.append((index, abs(start) + 8 * abs(step)))
        yield index
        finish(k)
        k.counters.pop()
        if counts:
            k.write(f"{index} += {step}")


def changing(k):
    """New variables, for a block to assign to."""
    kinds = [(k.pick(I32, values.any_dtype(k)), values.some_shape(k, scalars=True))] * k.randint(1, 2)
    kinds += [(values.any_dtype(k), k.pick((), k.shape()))] * k.randint(0, 1)
    return [k.define(values.operand(k, dtype, shape), dtype, shape) for dtype, shape in kinds]


def assign(k, variables):
    def next_value(variable):
        if variable.dtype == I32 and k.chance(0.5):
            return f"{variable} {k.pick('+', '-')} {indices.scalar(k).text}"
        if k.chance(0.3):
            return values.operand(k, variable.dtype, variable.shape)
        return values.combination(k, variable, variable.dtype, variable.shape)

    k.write(f"{', '.join(map(str, variables))} = {', '.join([next_value(variable) for variable in variables])}")


def expose(variables):
    for variable in variables:
        variable.used = False


def loop(k):
    carried, dtype, shape = changing(k), values.any_dtype(k), values.some_shape(k)
    pointers = k.let(f"{indices.anywhere(k, k.buffer(dtype), shape)} + 1024", "p") if k.chance(0.6) else None
    with trips(k):
        if pointers:
            k.define(f"tl.load({pointers}{k.pick('', ', ' + indices.mask(k, shape))})", dtype, shape)
            step = k.pick(k.integer(k.pick(16, 64, -16, 1, 6)), 32, f"{indices.positions(shape, 0)} % 2")
            k.write(f"{pointers} += {step}")
        statements(k, k.randint(0, 2))
        assign(k, carried)
    expose(carried)
    if pointers and k.chance(0.5):
        k.define(f"tl.load({pointers})", dtype, shape)


def branch(k):
    assigned = changing(k)
    for head in [f"if {values.operand(k, BOOL, ())}:", "else:"][: k.randint(1, 2)]:
        with k.block(head):
            statements(k, k.randint(0, 2))
            assign(k, k.sample(assigned, k.randint(1, len(assigned))))
            finish(k)
    expose(assigned)


def rewriting_loop(k):
    """Each trip reads what the one before stored, with other threads."""
    dtype, shape = values.any_dtype(k), values.some_shape(k)
    (reads, one), (writes, other) = indices.distinct(k, shape), indices.distinct(k, shape)
    base = k.let(f"{k.buffer(dtype)} + pid * {max(one, other)}", "p")
    with trips(k):
        old = k.define(f"tl.load({base} + {reads})", dtype, shape)
        k.write(f"tl.store({base} + {writes}, {values.combination(k, old, dtype, shape)})")
    k.define(f"tl.load({base} + {reads})", dtype, shape)


def descriptor(k, dtype, block, reach, small=False):
    """A descriptor of a matrix of about `reach`, which the launch can encode unless it depends on the program."""
    unit = 128 // dtype.bits
    rows, columns = (k.pick(extent, extent, k.randint(1, extent)) for extent in reach)
    pitch = -(-columns // unit) * unit + k.pick(0, 0, unit, 16)
    base = k.buffer(dtype, small, aligned=True) + k.pick("", "", "", " + pid * 16")
    shape = f"[{k.integer(rows)}, {k.integer(columns)}]"
    return k.let(f"tl.make_tensor_descriptor({base}, {shape}, [{k.integer(pitch)}, 1], {list(block)})", "d")


def through_descriptors(k):
    dtype = k.pick(F16, BF16, F32, I32, I8, F64)
    unit = 128 // dtype.bits
    block = (k.pick(1, 2, 8, 16, 24, 64), unit * k.pick(1, 2, 3, 4, 8, 16))
    if not k.fits(block):
        block = (8, unit)
    if k.chance(0.6):
        source = descriptor(k, dtype, block, (2 * block[0], 2 * block[1]))
        offsets = f"[{indices.scalar(k).text} % 8, {k.integer(unit * k.randint(-1, 3))}]"
        k.define(f"{source}.load({offsets})", dtype, block)
    else:
        rows, columns = k.programs * block[0] - k.randrange(block[0]), block[1] + k.pick(0, 0, -unit // 2, unit)
        layout = f"[{k.integer(rows)}, {k.integer(columns)}], [{k.integer(block[1] + unit)}, 1], {list(block)}"
        target = k.let(f"tl.make_tensor_descriptor({k.buffer(dtype, aligned=True)}, {layout})", "d")
        k.write(f"{target}.store([pid * {block[0]}, 0], {values.operand(k, dtype, block)})")


class Product:
    """The types and extents of a dot."""

    def __init__(self, k):
        self.dtype = k.pick(F16, F16, F16, BF16, BF16, F32, F32, I8, *FP8, F64)
        self.result = {I8: I32, F64: F64}.get(self.dtype, F32)
        precision = k.pick("tf32", "tf32", "ieee") if self.dtype == F32 else None
        self.keywords = f", input_precision='{precision}'" if precision else f", out_dtype={self.result}"
        by_threads = precision == "ieee" or self.dtype == F64
        while True:
            self.m, self.n = k.pick(1, 8, 16, 32, 48, 64, 64, 64, 128, 192), k.pick(1, 8, 16, 24, 32, 64, 64, 128)
            self.k = 16 if by_threads else k.pick(16, 16, 32, 48, 64) * (2 if self.dtype.bits == 8 else 1)
            parts = [(self.m, self.n), (self.m, self.k // 2), (self.k // 2, self.n)]
            if all(map(k.fits, parts)) and not (by_threads and self.m * self.n > 1024):
                break

    def __call__(self, a, b, acc="None"):
        return f"tl.dot({a}, {b}, {acc}{self.keywords})"


def dot(k):
    product = Product(k)
    m, n, depth = product.m, product.n, product.k
    batch = (k.pick(2, 3),) if k.chance(0.15) and k.fits((4, max(m, depth), max(n, depth))) else ()
    a, b = (values.few(k, product.dtype, batch + shape) for shape in ((m, depth), (depth, n)))
    acc = values.few(k, product.result, (*batch, m, n)) if k.chance(0.3) else "None"
    k.define(product(a, b, acc), product.result, (*batch, m, n))


def stream(k, dtype, shape, axis):
    """Prepares an operand that moves along `axis`, and returns what writes its load, given the trip's number."""
    if k.chance(0.3):
        flipped = stream(k, dtype, shape[::-1], 1 - axis)
        return lambda trip: f"{flipped(trip)}.permute((1, 0))"
    reach = tuple(extent * (7 if i == axis else 1) for i, extent in enumerate(shape))
    kind = k.pick("descriptor", "descriptor", "pointers", "pointers", "offsets", "invariant", "anything")
    if kind == "descriptor" and shape[1] * dtype.bits % 128 == 0:
        source = descriptor(k, dtype, shape, reach, small=True)
        offsets = ", ".join(f"{{0}} * {shape[i]}" if i == axis else "0" for i in range(2))
        return lambda trip: f"{source}.load([{offsets.format(trip)}])"
    if kind == "invariant":
        tile = k.let(values.few(k, dtype, shape))
        return lambda trip: tile
    if kind == "anything":
        return lambda trip: values.few(k, dtype, shape)
    strides = [k.integer(indices.pitch(k, reach[1])), "1"]
    position = [indices.positions(shape, i) for i in range(2)]
    if k.chance(0.3):
        extent = k.integer(k.pick(shape[1 - axis], 16, 48, 37))
        start = k.pick(f"pid * {shape[1 - axis]}", "(pid - 1) * 48")
        position[1 - axis] = f"(({start} + {position[1 - axis]}) % {extent} + 64)"
    pointers = k.let(f"{k.buffer(dtype, small=True)} + {position[0]} * {strides[0]} + {position[1]}", "p")
    step, limit = f"{shape[axis]} * {strides[axis]}", k.integer(k.pick(reach[axis], 48, 80, k.randint(0, reach[axis])))
    other = k.pick("", "", ", 0", ", 1") + (".0" if dtype.is_float else "")
    mask = k.pick("", f", {position[axis]} < {limit} - {{0}} * {shape[axis]}{other.removeprefix('.0')}")

    def load(trip):
        if kind == "offsets":
            return f"tl.load({pointers} + {trip} * {step}{mask.format(trip)})"
        tile = k.let(f"tl.load({pointers}{mask.format(trip)})")
        k.write(f"{pointers} += {step}")
        return tile

    return load


def dot_loop(k):
    product = Product(k)
    dtype, shape = product.dtype, (product.m, product.n)
    left, right = stream(k, dtype, (product.m, product.k), 1), stream(k, dtype, (product.k, product.n), 0)
    start = values.few(k, product.result, shape) if k.chance(0.2) else f"tl.full({shape}, 0, {product.result})"
    acc = k.define(start, product.result, shape)
    with trips(k, plain=True) as trip:
        a = k.define(left(trip), dtype, (product.m, product.k))
        b = k.define(right(trip), dtype, (product.k, product.n))
        statements(k, k.pick(0, 0, 0, 1))
        forms = [product(a, b, acc)] * 3 + [f"{acc} + {product(a, b)}", product(a, b, f"-{acc}")]
        with k.block(f"if {trip} % 3 != 1:") if k.chance(0.1) else contextlib.nullcontext():
            k.write(f"{acc} = {k.choice(forms)}")
        statements(k, k.pick(0, 0, 0, 1))
    expose([acc])


def roles(k):
    """A chain of roles, each of which hands one item for each trip to the next."""
    count, launched, last = k.integer(k.randint(0, 7)), k.options["num_warps"], k.randint(1, 2)
    pipes, fields = [k.let(f"wl.pipe(stages={k.randint(1, 4)})", "q") for _ in range(last)], []
    for role in range(last + 1):
        k.options["num_warps"] = warps = k.pick(1, 2, 4, 4, 4)
        index, names = k.name("i"), [k.name("v") for _ in fields]
        with k.block(f"with wl.role('role{role}', warps={warps}):"):
            carried, drains = changing(k), fields and k.chance(0.4)
            if drains:
                k.write(f"{index} = tl.cast(0, tl.int32)")
            head = f"{', '.join(names)} in {pipes[role - 1]}" if drains else f"{index} in range({count})"
            with k.block(f"for {head}:"):
                k.counters.append((index, 8))
                if fields and not drains:
                    k.write(f"{', '.join(names)} = {pipes[role - 1]}.pop()")
                for name, field in zip(names, fields):
                    k.declare(name, *field)
                statements(k, k.randint(0, 2))
                if role < last:
                    fields = [pipe_field(k) for _ in range(k.randint(1, 2))]
                    k.write(f"{pipes[role]}.push({', '.join([values.operand(k, *field) for field in fields])})")
                assign(k, carried)
                finish(k)
                k.counters.pop()
                if drains:
                    k.write(f"{index} += 1")
            expose(carried)
            finish(k)
    k.options["num_warps"] = launched


def pipe_field(k):
    """A type and a shape small enough that every target has room for all the stages."""
    dtype, shape = values.any_dtype(k), values.some_shape(k, scalars=True)
    return dtype, shape if math.prod(shape) * max(dtype.bits, 8) <= 8 * 4096 else (16, 32)
