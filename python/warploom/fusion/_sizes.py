"""PyTorch's symbolic integers as the planner's polynomials. Nothing here adds a guard."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import sympy
import torch
from torch.utils._sympy.functions import Max
from torch.utils._sympy.printers import PythonPrinter

# An `int`, or an expanded SymPy expression: two that are equal as polynomials compare equal.
Size = Any


def normal(size: Size) -> Size:
    if isinstance(size, int):
        return size
    return int(size) if (size := sympy.expand(size)).is_Integer else size


def product(sizes: Sequence[Size]) -> Size:
    return normal(math.prod(sizes))


class Symbols:
    """The symbols that a graph's inputs give values to, and those that the planner is told of."""

    def __init__(self, inputs: Sequence[Any]) -> None:
        self.sources: dict[Any, str] = {}
        self.batches: set[Any] = set()
        self.numbers: dict[Any, int] = {}
        self.environment: Any = None
        self.known: dict[Any, Size] = {}
        self.polynomials: dict[Size, Any] = {}
        for at, x in enumerate(inputs):
            places = {"": x}
            if isinstance(x, torch.Tensor) and x.layout == torch.strided and not x.is_nested:
                places = {f".size({axis})": size for axis, size in enumerate(x.shape)}
                places |= {f".stride({axis})": stride for axis, stride in enumerate(x.stride())}
                places[".storage_offset()"] = x.storage_offset()
            for place, value in places.items():
                if isinstance(value, torch.SymInt):
                    self.environment, expression = value.node.shape_env, value.node.expr
                    if expression.is_Symbol and value.node.has_hint():
                        self.sources.setdefault(expression, f"inputs[{at}]{place}")
                    if place == ".size(0)":
                        self.batches |= expression.free_symbols

    def of(self, value: int | torch.SymInt) -> Size:
        if isinstance(value, int):
            return value
        self.environment, expression = value.node.shape_env, value.node.expr
        if expression not in self.known:
            self.known[expression] = normal(expression.replace(Max, self._greatest))
        return self.known[expression]

    def are_bound(self, *sizes: Size) -> bool:
        return all(isinstance(size, int) or size.free_symbols <= self.sources.keys() for size in sizes)

    def hint(self, size: Size) -> int:
        return size if isinstance(size, int) else int(self.environment.size_hint(size))

    def written(self, size: Size) -> Any:
        """As the planner reads it. A part that is no polynomial, such as `s0 // 2`, is a symbol of its own."""
        if isinstance(size, int):
            return size
        if size not in self.polynomials:
            terms = []
            for term in sympy.Add.make_args(normal(sympy.sympify(size))):
                factor, rest = sympy.sympify(term).as_coeff_Mul()
                powers = {} if rest == 1 else rest.as_powers_dict()
                if not factor.is_Integer or not all(sympy.S(n).is_Integer and n > 0 for n in powers.values()):
                    terms = [[[self._symbol(size)], 1]]
                    break
                terms.append([[self._symbol(base) for base, n in powers.items() for _ in range(n)], int(factor)])
            self.polynomials[size] = terms
        return self.polynomials[size]

    def specialized(self) -> list[bool]:
        return [self.batches.isdisjoint(expression.free_symbols) for expression in self.numbers]

    def evaluator(self) -> Callable[[Sequence[Any]], tuple[int, ...]]:
        """From the inputs of a call to the values of the planner's symbols."""
        used = {symbol for expression in self.numbers for symbol in expression.free_symbols}
        names = {symbol: sympy.Symbol(f"s{at}", integer=True) for at, symbol in enumerate(used)}
        values = "".join(f"{PythonPrinter().doprint(expression.xreplace(names))}, " for expression in self.numbers)
        lines = [f"{name} = {self.sources[symbol]}" for symbol, name in names.items()]
        scope: dict[str, Any] = {"math": math, "torch": torch}
        exec("\n    ".join(["def sizes(inputs):", *lines, f"return ({values})"]), scope)
        return scope["sizes"]  # type: ignore[no-any-return]

    def _symbol(self, expression: Any) -> dict[str, int | None]:
        least = self.environment.bound_sympy(expression).lower
        number = self.numbers.setdefault(expression, len(self.numbers))
        return {"id": number, "least": min(int(least), 2) if least >= 0 else None, "hint": self.hint(expression)}

    def _greatest(self, *operands: Any) -> Any:
        """Strides are full of `Max(1, size)`, which is nearly always the size."""
        if len(operands) == 2 and operands[0].is_Integer:
            if self.environment.bound_sympy(operands[1]).lower >= operands[0]:
                return operands[1]
        return Max(*operands)
