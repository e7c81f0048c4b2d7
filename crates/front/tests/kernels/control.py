"""Branches, loops, helpers and what is in scope after them."""

import warploom as wl
import warploom.language as tl
import numpy

WIDTH, MODE = tl.constexpr(2 + 2), "fast"


@wl.jit
def _sign(x):
    if x < 0:
        return -1
    if x == 0:
        return 0
    return 1


@wl.jit
def _first_positive(a, b):
    if a != b:
        if a > 0:
            return a, True
        b += 1
    return b, False


@wl.jit
def _without_an_else(x):
    if x > 0:
        return 1.0
    elif x <= 0:
        return 2.0


@wl.jit
def _sum_all(*items, start=0):
    if len(items) == 0:
        return start
    return items[0] + _sum_all(*items[1:], start=start)


@wl.jit
def _halve_or_not(x):
    if x > 0:
        return x / 2  #! this returns fp32
    return x


@wl.jit
def _outer(x):
    return _inner(x)


@wl.jit
def _inner(x):
    return x.shpae  #! no attribute `shpae`


@wl.jit
def _weighted(a, i, b, j):
    if a > b:
        return a, i
    return b, j


@wl.jit
def _peeks(a, b):
    return a + tl.program_id(0)  #! only compute on scalars


@wl.jit
def _divmod_pair(a0, a1, b0, b1):
    return a0 // b0, a1 // b1, a0 % b0, a1 % b1


@wl.constexpr_function
def _twice(n):
    doubled = 2 * n
    return doubled


@wl.jit
def returns_under_conditions(out="*i32", n="i32"):
    _sign(n)
    _without_an_else(n) + 0  #: fp32
    value, found = _first_positive(n, n * n)
    value + 0  #: int32
    if n > 4:
        if n > 8:
            return
        value = 2
    tl.store(out, value, mask=found)


@wl.jit
def dead_code_is_never_read(n="i32", FLAG: tl.constexpr = False, absent=None):
    if FLAG:
        tl.no_such_thing(lambda: undefined)
        raise ValueError()
    if absent is not None and absent.shape:
        break
    assert n > 0, "checked only when debugging"


@wl.jit
def asserts_when_debugging(n="i32"):
    assert n > 0, f"n is {n}"
    tl.device_assert(tl.arange(0, 4) < n, "in range", mask=n > 2)


@wl.jit
def both_branches_define_a_name(n="i32"):
    if n:
        x = 1.0
    elif n > 3:
        x = 2.0
    else:
        x = n * 0.5
    x + 1  #: fp32
    n if 0 < n < 9 else 0  #: int32


@wl.jit
def loops_carry_values(p="*fp32", n="i64", one=1):
    total, pair = tl.zeros((8,), tl.float32), (0, 1.0)
    for i in range(n, 0, -2):
        i + 0  #: int64
        total += tl.load(p + tl.arange(0, 8))
        pair = (pair[0] + 1, pair[1] * 2)
        p += 8
        one += 1
    one + 0  #: int32
    i + 0  #: int64
    for j in range(n.to(tl.uint32), 0, -1):
        j + 0  #: uint32
    while n > 0:
        n //= 2


@wl.jit
def static_loops_unroll():
    for i in tl.static_range(1, 4):
        last = tl.arange(0, _twice(i) * WIDTH)
    last + 0  #: int32[24]
    first, *rest = [tl.full((), k, tl.int8) for k in range(4) if k != 1]
    _sum_all(first, *rest) + 0  #: int32
    tl.static_assert(len(rest) == 2 and (1, 2, 3)[::-1] == (3, 2, 1) and 2 in (1, 2) and MODE == "fast")
    tl.static_assert(WIDTH.bit_length() == 3 and MODE.upper().startswith(("SLOW", "FA")) and not MODE.endswith("x"))


@wl.jit
def functions_combine_elements():
    x = tl.arange(0, 8)
    tl.reduce((x * 0.5, x), 0, _weighted)  #: int32
    tl.associative_scan((x * 0.5, x), 0, _weighted)  #: int32[8]
    tl.map_elementwise(_sign, x) + 0  #: int32[8]
    tl.map_elementwise(_first_positive, x, x * x)[1] | True  #: int1[8]
    tl.map_elementwise(_divmod_pair, x, x + 1, pack=2)  #: int32[8]


@wl.jit
def set_in_one_branch(n="i32"):
    if n > 0:
        x = 1
    n + x  #! `x` has no value


@wl.jit
def set_in_a_loop(n="i32"):
    for i in range(n):
        x = i
    n + x  #! `x` has no value


@wl.jit
def branches_disagree(n="i32"):
    x = 0
    if n > 0:  #! `x` is fp32 if this holds
        x = 0.5


@wl.jit
def loop_changes_a_type(n="i32"):
    total = 0
    for i in range(n):  #! becomes fp32[8]
        total += tl.zeros((8,), tl.float32)


@wl.jit
def returns_disagree(n="i32"):
    _halve_or_not(n)


@wl.jit
def return_in_a_loop(n="i32"):
    for i in range(n):
        if i > 3:
            return  #! cannot return from inside a loop


@wl.jit
def tile_as_condition():
    if tl.arange(0, 4) > 1:  #! must be a scalar
        pass


@wl.jit
def break_is_reached(n="i32"):
    for i in range(n):
        break  #! cannot contain `break`


@wl.jit
def mistake_in_a_helper(n="i32"):
    _outer(n)


@wl.jit
def combiner_does_more_than_compute():
    tl.reduce(tl.arange(0, 4), 0, _peeks)


@wl.jit
def misspelt_local(length="i32"):
    lenght + 1  #! not defined


@wl.jit
def misspelt_builtin(p="*fp32"):
    tl.laod(p)  #! no attribute `laod`


@wl.jit
def builtin_of_another_module():
    tl.tanh(1.0)  #! no attribute `tanh`


@wl.jit
def misspelt_keyword(p="*fp32"):
    tl.load(p, maks=True)  #! no parameter `maks`


@wl.jit
def missing_argument():
    tl.zeros((4,))  #! needs an argument for `dtype`


@wl.jit
def host_module():
    numpy.pi  #! needs Python


@wl.jit
def failed_assertion(N: tl.constexpr = 24):
    tl.static_assert(N % 16 == 0, f"N is {N}")  #! static assertion failed: N is 24
