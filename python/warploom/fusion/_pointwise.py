"""Element-wise operators, as the planner's functions. `LOWERINGS` is every operator that the backend computes."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar

import torch

from warploom.fusion._graph import Graph, Unsupported, View

# Takes the graph and the operator's arguments, where tensors are views and symbolic integers are sizes.
Lowering = Callable[..., View]
L = TypeVar("L", bound=Lowering)

LOWERINGS: dict[str, Lowering] = {}


def lowers(names: str) -> Callable[[L], L]:
    """A name is an overload's, or stands for all of an operator's. Its namespace is ATen's unless it says otherwise."""

    def register(lowering: L) -> L:
        LOWERINGS.update({name if "::" in name else f"aten::{name}": lowering for name in names.split()})
        return lowering

    return register


def apply(function: str, g: Graph, *operands: Any) -> View:
    if g.result.dtype == torch.bool:
        function = {"add": "or", "maximum": "or", "mul": "and", "minimum": "and"}.get(function, function)
        if function not in ("and", "or", "xor", "not"):
            raise Unsupported("its operands are bools")
    return g.map(function, *map(g.operand, operands))


def rounding(function: str, g: Graph, x: View) -> View:
    return g.map(function, x) if x.dtype.is_floating_point else x


def compare(function: str, g: Graph, *operands: Any) -> View:
    def stand_in(x: Any) -> Any:
        if isinstance(x, View):
            return torch.empty((1,) * len(x.shape), dtype=x.dtype, device="meta")
        return x if isinstance(x, int | float | complex) else 0

    dtype = torch.result_type(*map(stand_in, operands))
    common = torch.uint8 if dtype == torch.bool else dtype
    return g.map(function, *(g.cast(x, common) for x in operands), dtype=torch.bool)


def logical(function: str, g: Graph, *operands: View) -> View:
    return g.map(function, *(g.cast(x, torch.bool) for x in operands))


SAME_NAMES = """
    abs neg mul maximum minimum remainder fmod floor_divide atan2 sqrt rsqrt exp exp2 expm1 log log2 log10 log1p
    sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh erf erfc sigmoid silu
""".split()
for name in SAME_NAMES:
    lowers(name)(functools.partial(apply, name))
for name in ["and", "or", "xor", "not"]:
    lowers(f"bitwise_{name}")(functools.partial(apply, name))
    lowers(f"logical_{name}")(functools.partial(logical, name))
for name in ["eq", "ne", "lt", "le", "gt", "ge"]:
    lowers(name)(functools.partial(compare, name))
for name, function in [("floor", "floor"), ("ceil", "ceil"), ("trunc", "trunc"), ("round.default", "rint")]:
    lowers(name)(functools.partial(rounding, function))


def scaled(g: Graph, x: Any, factor: Any) -> Any:
    return x if isinstance(factor, int | float) and factor == 1 else apply("mul", g, x, factor)


@lowers("add")
def add(g: Graph, a: Any, b: Any, alpha: Any = 1) -> View:
    return apply("add", g, a, scaled(g, b, alpha))


@lowers("sub")
def sub(g: Graph, a: Any, b: Any, alpha: Any = 1) -> View:
    return apply("sub", g, a, scaled(g, b, alpha))


@lowers("rsub")
def rsub(g: Graph, a: Any, b: Any, alpha: Any = 1) -> View:
    return sub(g, b, a, alpha)


@lowers("div")
def div(g: Graph, a: Any, b: Any, rounding_mode: str | None = None) -> View:
    return apply(f"{rounding_mode}_divide" if rounding_mode else "div", g, a, b)


@lowers("reciprocal")
def reciprocal(g: Graph, x: View) -> View:
    return apply("div", g, 1, x)


@lowers("pow")
def power(g: Graph, x: Any, exponent: Any) -> View:
    floats = g.result.dtype.is_floating_point
    if isinstance(x, View) and isinstance(exponent, int | float):
        if exponent in (1, 2, 3, 4) and g.result.dtype != torch.bool:
            return functools.reduce(functools.partial(g.map, "mul"), [g.operand(x)] * int(exponent))
        if floats and exponent in (0.5, -0.5):
            return apply("sqrt" if exponent > 0 else "rsqrt", g, x)
        if floats and exponent in (-1, -2):
            return reciprocal(g, power(g, x, -exponent))
    if not floats:
        raise Unsupported("it is a general power of integers")
    return apply("pow", g, x, exponent)


@lowers("relu")
def relu(g: Graph, x: View) -> View:
    return apply("maximum", g, x, 0)


@lowers("gelu")
def gelu(g: Graph, x: View, approximate: str = "none") -> View:
    return apply("gelu" if approximate == "none" else "gelu_tanh", g, x)


@lowers("clamp clamp_min")
def clamp(g: Graph, x: View, min: Any = None, max: Any = None) -> View:
    x = x if min is None else apply("maximum", g, x, min)
    return x if max is None else apply("minimum", g, x, max)


@lowers("clamp_max")
def clamp_max(g: Graph, x: View, max: Any) -> View:
    return clamp(g, x, None, max)


@lowers("sign sgn")
def sign(g: Graph, x: View) -> View:
    return apply("sub", g, compare("gt", g, x, 0), compare("lt", g, x, 0))


@lowers("isnan")
def isnan(g: Graph, x: View) -> View:
    return compare("ne", g, x, x)


@lowers("isinf")
def isinf(g: Graph, x: View) -> View:
    wide = torch.float32 if not x.dtype.is_floating_point else x.dtype
    return compare("eq", g, g.map("abs", g.cast(x, wide), dtype=wide), math.inf)


@lowers("where.self")
def where(g: Graph, condition: View, a: Any, b: Any) -> View:
    return g.map("where", g.cast(condition, torch.bool), g.cast(a, g.result.dtype), g.cast(b, g.result.dtype))


@lowers("masked_fill")
def masked_fill(g: Graph, x: View, mask: View, value: Any) -> View:
    return where(g, mask, value, x)


@lowers("clone _to_copy lift_fresh_copy prims::convert_element_type")
def convert(g: Graph, x: View, *_: Any, **__: Any) -> View:
    """The result's own type and strides say all that the options do."""
    return x


@lowers("copy.default fill.Tensor")
def copy(g: Graph, _: View, source: View, non_blocking: bool = False) -> View:
    return source


@lowers("full full_like fill.Scalar")
def full(g: Graph, _: Any, value: Any, **__: Any) -> View:
    return g.cast(value, g.result.dtype)


lowers("new_full")(lambda g, _, shape, value, **__: full(g, shape, value))
lowers("scalar_tensor")(lambda g, value, **_: full(g, (), value))
lowers("zeros zeros_like new_zeros zero")(lambda g, *_, **__: full(g, (), 0))
lowers("ones ones_like new_ones")(lambda g, *_, **__: full(g, (), 1))


@lowers("arange")
def arange(g: Graph, *bounds: Any, **_: Any) -> View:
    start, step = bounds[0] if len(bounds) > 1 else 0, bounds[2] if len(bounds) > 2 else 1
    if g.result.dtype.is_floating_point:
        whole = not isinstance(start, float) and not isinstance(step, float)
        return count(g, start, step, torch.int64 if whole else torch.float64)
    if isinstance(start, float) or isinstance(step, float):
        raise Unsupported("it counts integers by fractions")
    return count(g, start, step, torch.int64)


@lowers("prims::iota")
def iota(g: Graph, _: Any, *, start: Any, step: Any, **__: Any) -> View:
    return count(g, start, step, torch.int64)


def count(g: Graph, start: Any, step: Any, dtype: torch.dtype) -> View:
    x = g.cast(g.like_result("Iota", torch.int64), dtype)
    x = x if step == 1 else g.map("mul", x, step, dtype=dtype)
    return x if start == 0 else g.map("add", x, start, dtype=dtype)
