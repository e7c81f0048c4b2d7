import warploom as wl
import warploom.language as tl

real = wl.float64


@wl.jit(do_not_specialize=["n"])
def scale(x, out, n, factor=2.0, BLOCK: tl.constexpr = 64):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, factor * tl.load(x + i, mask=i < n), mask=i < n)


@wl.jit
def copy(source: "tensordesc<fp32[8,8]>", target: "tensordesc<fp32[8,8]>"):
    target.store([0, 0], source.load([0, 0]))


@wl.jit
def größe(type: "*i64", self: tl.int64, grid: tl.uint8, N: bool, n: tl.int16):
    tl.store(type, self + grid + N + n)


@wl.func
def product(a, b):
    return a * b


@wl.kernel
def outer(x: wl.array(dtype=real), table: wl.array2d(dtype=real), by: wl.vec2d):
    i, j = wl.tid()
    table[i, j] = product(x[i], x[j]) * by.x + by.y


@wl.kernel(debug=True)
def number(out: wl.array(dtype=int)):
    out[wl.blockIdx.x * wl.blockDim.x + wl.threadIdx.x] = wl.blockIdx.x
