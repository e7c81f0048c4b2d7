"""Each limit gives a quick error that names it."""

import warploom as wl
import warploom.language as tl


@wl.jit
def _forever(x):
    return _forever(x + 1)  #! the limit of 100


@wl.jit
def _deeper(x, depth):
    for _ in range(x):
        for _ in range(x):  #! the limit of 128
            _deeper(x, depth)


@wl.jit
def endless_recursion(n="i32"):
    _forever(n)


@wl.jit
def deep_loops(n="i32"):
    if n > 0:
        _deeper(n, 0)


@wl.jit
def huge_tile():
    tl.arange(0, 2048)[:, None] + tl.arange(0, 1024)  #! the limit of 1048576


@wl.jit
def huge_unrolling():
    for _ in tl.static_range(10**9):  #! the limit of 65536
        pass


@wl.jit
def huge_tuple():
    pair = ()
    for _ in tl.static_range(64):
        pair = (pair, pair)  #! the limit of 1024


@wl.jit
def huge_number():
    10**100  #! the limit of 127 bits


@wl.jit
def endless_work():
    for _ in tl.static_range(1000):
        len(range(60000))  #! the limit of 4194304 steps
