"""Random index arithmetic, masks and addresses: what decides how wide an access may be."""

import math
from typing import NamedTuple


class Index(NamedTuple):
    text: str
    bound: int  # On its magnitude.


def scalar(k):
    value = k.pick(0, 1, 16, 16, 32, 48, 64, -16, -64, k.randint(-40, 100))
    choices = [Index("pid", 3), *(Index(*counter) for counter in k.counters * 2)]
    if k.chance(0.6):
        return Index(k.integer(value), abs(value))
    (text, bound), factor = k.choice(choices), k.pick(1, 2, 4, 16, 64, -16)
    return Index(f"({text} * {factor})", bound * abs(factor))


def along(shape, axis, text):
    """Turns a row into an axis of a tile of this rank."""
    return text if len(shape) == 1 else f"{text}[{', '.join(':' if i == axis else 'None' for i in range(len(shape)))}]"


def positions(shape, axis):
    return along(shape, axis, f"tl.arange(0, {shape[axis]})")


def row(k, extent):
    start = k.pick(0, 0, 0, 0, 0, 1, 4, 16)
    index = Index(f"tl.arange({start}, {start + extent})", start + extent)
    if k.chance(0.5):
        other = scalar(k)
        index = Index(f"({other.text} + {index.text})", index.bound + other.bound)
    elif start == 0 and extent & (extent - 1) == 0 and k.chance(0.1):
        # True promises, about a run that the compiler cannot see through.
        first = f"{k.integer(k.randint(0, 3))} * {extent}"
        index = Index(f"tl.max_contiguous(tl.multiple_of({index.text} | {first}, {extent}), {extent})", 4 * extent)
    if k.chance(0.12):
        size = k.integer(k.pick(16, 32, 48))
        form = k.pick("({i} % {n})", "({i} // {n} * 64 + {i} % {n})")
        index = Index(form.format(i=index.text, n=size), 4 * index.bound + 48)
    for _ in range(k.pick(0, 0, 0, 1, 1, 2, 3)):
        index = disturbed(k, index)
    return index


def disturbed(k, index):
    """One more operation, which may or may not keep runs of consecutive or of equal values. The type stays int32."""
    (i, bound), c, shift = index, k.pick(2, 3, 4, 8, 12, 16, 32, 64), k.randint(1, 5)

    def with_scalar(form):
        other = scalar(k)
        return form.format(i=i, s=other.text), 2 * (bound + other.bound)

    def wrapping():
        near_edge = k.integer(k.pick(2**31 - 16, 2**31 - 2, 2**31 - 32, 2**31 - 5, -(2**31) + 16))
        wide = f"({i} + {near_edge})"
        return k.pick((f"({wide} % {3 * c})", 3 * c), (f"({wide}.to(tl.int64) >> 26).to(tl.int32)", 32))

    text, bound = k.pick(
        lambda: with_scalar(k.pick("({i} + {s})", "({i} - {s})", "({s} - {i})", "({i} ^ {s})", "({i} | {s})")),
        lambda: with_scalar(k.pick("tl.minimum({i}, {s})", "tl.maximum({i}, {s})", "({i} & {s})")),
        lambda: with_scalar(f"tl.where({{i}} {comparison(k)} {{s}}, {{i}}, {k.pick('0', '{s}', '{i} + {s}')})"),
        lambda: (f"({i} {k.pick('%', '%', '//')} {k.integer(k.pick(c, c, 16 * c, -c, -16))})", bound),
        lambda: (f"({i} {k.pick('%', '//')} {c})", bound),
        lambda: (f"({i} // {c} * {2 * c} + {i} % {c})", 2 * bound + c),
        lambda: (f"({i} & {k.pick(c - 1, -c, c)})", 2 * (bound + c)),
        lambda: (f"({i} >> {shift})", bound),
        lambda: (k.pick(f"({i} << 1)", f"({i} * 2)", f"({i} + {i})", f"({i} * -1)", f"(~{i})"), 2 * bound + 1),
        lambda: (f"({i} + {k.pick(0, 100, 112, 120)}).to(tl.{k.pick('int8', 'uint8')}).to(tl.int32)", 256),
        lambda: (f"({i}.to(tl.uint32) {k.pick('%', '&')} {c}).to(tl.int32)", c),
        lambda: (f"({i}.to(tl.int64) {k.pick('%', '//', '+')} {c}).to(tl.int32)", bound + c),
        wrapping,
    )()
    return Index(text, bound)


def comparison(k):
    return k.pick("<", "<", "<", "<=", ">", ">=", "==", "!=")


def tile(k, shape):
    """An int32 or int64 tile of the whole shape, strided along its axes in any order."""
    if not shape:
        return scalar(k)
    if k.chance(0.15):
        text, bound = row(k, math.prod(shape))
        return Index(f"{text}.reshape({shape})", bound)
    terms, total, stride = [], 0, k.pick(1, 1, 1, 1, 1, 1, 0, 2)
    wide = ".to(tl.int64)" * k.chance(0.15)
    for axis in axis_order(k, shape):
        text, bound = row(k, shape[axis])
        if bound * stride > 1 << 18:
            stride = 16
        terms.append(f"{along(shape, axis, text)}{wide} * {k.integer(stride)}")
        total += bound * stride
        stride = pitch(k, stride * shape[axis])
    k.shuffle(terms)
    whole = Index(f"({' + '.join(terms)})", total)
    return disturbed(k, whole) if not wide and k.chance(0.1) else whole


def axis_order(k, shape):
    """From the fastest."""
    axes = list(reversed(range(len(shape))))
    return axes if k.chance(0.6) else k.sample(axes, len(axes))


def pitch(k, least):
    return k.pick(least, least, least + 1, least + 4, -(-least // 16) * 16, -(-least // 16) * 16 + 16)


def mask(k, shape):
    if not shape:
        return f"({scalar(k).text} {comparison(k)} {scalar(k).text})"
    terms = []
    for axis in k.sample(range(len(shape)), k.randint(1, len(shape))):
        index = along(shape, axis, row(k, shape[axis]).text) if k.chance(0.4) else positions(shape, axis)
        limit = k.integer(k.pick(shape[axis], shape[axis] // 32 * 16, k.randint(0, shape[axis])))
        terms.append(f"({index} {comparison(k)} {limit})" if k.chance(0.8) else f"({limit} {comparison(k)} {index})")
    return f"({k.pick(' & ', ' & ', ' | ').join(terms)})"


def anywhere(k, buffer, shape):
    """Pointers into the buffer, of which some may be equal."""
    text, bound = tile(k, shape)
    bias = -(-bound // 16) * 16
    return k.pick(f"({buffer} + {bias} + {text})", f"({buffer} + ({text} + {bias}))", f"({buffer} + {text} + {bias})")


def distinct(k, shape):
    """Offsets that all differ, and a multiple of 16 that is above them."""
    terms, stride = [], k.pick(1, 1, 1, 1, 1, 1, 1, 2)
    for axis in axis_order(k, shape):
        index, extent = positions(shape, axis), shape[axis]
        if k.chance(0.1):
            index = k.pick(f"({extent - 1} - {index})", f"(({index} + {k.integer(k.pick(3, 16))}) % {extent})")
        terms.append(f"{index} * {k.integer(stride)}")
        stride = pitch(k, stride * extent)
    return f"({' + '.join(terms) or 0})", -(-stride // 16) * 16


def owned(k, buffer, shape):
    """Distinct pointers that no other program has, nor, mostly, another trip of the innermost loop."""
    offsets, span = distinct(k, shape)
    trip = f" + {k.counters[-1][0]} % 7 * {k.programs} + 18" if k.counters and k.chance(0.7) else ""
    return f"({buffer} + (pid{trip}) * {span} + {offsets})"
