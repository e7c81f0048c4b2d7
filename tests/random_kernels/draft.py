"""A kernel while it is being written: its lines, its arguments and the variables in scope."""

import contextlib
import itertools
import math
import random
from dataclasses import dataclass

import numpy as np

from .dtypes import DType, convert, noise
from .reference import Memory

# A prime, so that no stride meets the same data again soon.
PATTERN = 1021

PREAMBLE = """\
@wl.jit
def compose(a, b, c, d):
    return a * c, b * c + d


"""


@dataclass
class Variable:
    name: str
    dtype: DType
    shape: tuple[int, ...]
    used: bool = False

    def __str__(self):
        self.used = True
        return self.name


class Draft(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.data = np.random.default_rng(seed)
        self.programs = self.pick(1, 1, 2, 3)
        self.options = {
            "num_warps": self.pick(1, 2, 4, 4, 4, 8, 8, 16, self.randint(1, 16)),
            "num_stages": self.randint(1, 4),
            "enable_fp_fusion": self.chance(0.5),
        }
        extents = [1, 2, 4, 8, 16, 16, 32, 32, 64, 64, 128, 256, 1024, 2048] + [3, 5, 6, 12, 24, 48, 96] * self.chance(
            0.4
        )
        # Few extents, so that tiles often fit together.
        self.extents = self.choices(extents, k=3)
        self.arguments, self.misalignments = {}, {}
        self.header, self.lines = ["pid = tl.program_id(0)"], []
        self.scopes = [[]]
        self.counters = []  # The indices of the open loops, with a bound on the magnitude of each.
        self.serial = itertools.count()

    def source(self):
        body = "".join(f"    {line}\n" for line in self.header + self.lines)
        return f"{PREAMBLE}@wl.jit\ndef kernel({', '.join(self.arguments)}):\n{body}"

    def pick(self, *choices):
        return self.choice(choices)

    def chance(self, probability):
        return self.random() < probability

    def name(self, prefix):
        return f"{prefix}{next(self.serial)}"

    def write(self, line):
        self.lines.append("    " * (len(self.scopes) - 1) + line)

    def let(self, expression, prefix="t"):
        """Names something that later statements do not draw on."""
        name = self.name(prefix)
        self.write(f"{name} = {expression}")
        return name

    def define(self, expression, dtype, shape):
        return self.declare(self.let(expression, "v"), dtype, shape)

    def declare(self, name, dtype, shape):
        self.scopes[-1].append(Variable(name, dtype, tuple(shape)))
        return self.scopes[-1][-1]

    def variables(self):
        return [variable for scope in self.scopes for variable in scope]

    def recent(self, variables):
        """Mostly one of the last few, which makes chains."""
        return self.choice(variables[-3:] if self.chance(0.7) else variables)

    @contextlib.contextmanager
    def block(self, head):
        self.write(head)
        self.scopes.append([])
        yield
        self.scopes.pop()

    def fits(self, shape):
        """Whether no thread gets so many elements that the assembler takes long."""
        size = math.prod(shape)
        binary = size & -size
        threads = 32 * (self.options["num_warps"] & -self.options["num_warps"])
        return size <= 8192 and size // min(binary, threads) <= 32

    def shape(self):
        while True:
            shape = tuple(self.choices(self.extents + [1, 2], [5, 5, 5, 1, 1], k=self.pick(1, 1, 2, 2, 2, 2, 3)))
            if self.fits(shape):
                return shape

    def integer(self, value):
        """An int32 with this value, which the compiler may know, may know to be a multiple of 16, or may not know."""
        if self.chance(0.3):
            return f"tl.cast({value}, tl.int32)"
        name = self.name("n")
        self.arguments[name] = value
        self.header.append(f"{name} = tl.cast({name}, tl.int32)")
        return name

    def buffer(self, dtype, small=False, aligned=False):
        """A new pointer argument. Sums and products of `small` contents are exact in any order."""
        name = self.name("x")
        few = self.data.integers(-3 * (dtype.is_signed or dtype.is_float), 4, PATTERN)
        self.arguments[name] = Memory(convert(few, dtype) if small else noise(self.data, dtype, PATTERN), dtype)
        self.misalignments[name] = 0 if aligned or self.chance(0.85) else self.pick(1, 2, 3, 4)
        return name
