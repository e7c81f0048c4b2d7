"""Kernels written for NVIDIA Warp. The tests run this file with that import, and again with Warploom's in its place."""

import numpy as np
import warp as wp

GRAVITY = wp.constant(wp.vec3(0.0, -9.8, 0.0))
N = 300


@wp.kernel
def saxpy(a: float, x: wp.array(dtype=float), y: wp.array(dtype=float)):
    i = wp.tid()
    y[i] = a * x[i] + y[i]


@wp.kernel
def particles(x: wp.array(dtype=wp.vec3), v: wp.array(dtype=wp.vec3), wind: wp.vec3, dt: float):
    i = wp.tid()
    velocity = v[i] + (GRAVITY + (wind - v[i]) * 0.1) * dt
    position = x[i] + velocity * dt
    if position[1] < 0.0:
        position[1] = -position[1]
        velocity.y *= -0.5
    x[i] = position
    v[i] = velocity


@wp.func
def reflect(ray: wp.vec3, normal: wp.vec3):
    return ray - 2.0 * wp.dot(ray, normal) * normal


@wp.kernel
def geometry(a: wp.array(dtype=wp.vec3), b: wp.array(dtype=wp.vec3), out: wp.array2d(dtype=wp.vec3)):
    i = wp.tid()
    p, q = a[i], b[i]
    out[i, 0] = reflect(p, wp.normalize(wp.cross(p, q) + q))
    out[i, 1] = wp.vec3(wp.length(p), wp.length_sq(q), wp.max(p) - wp.min(q))
    out[i, 2] = wp.cw_mul(wp.min(p, q), wp.abs(q)) + wp.cw_div(p, wp.abs(q) + wp.vec3(1.0))
    out[i, 3] = wp.lerp(p, -q, 0.25) / 2.0 + wp.normalize(wp.vec3()) + wp.sign(p)


@wp.kernel
def matrices(m: wp.array(dtype=wp.mat33), v: wp.array(dtype=wp.vec3), out: wp.array2d(dtype=wp.mat33)):
    i = wp.tid()
    a = m[i] * wp.transpose(m[i]) + wp.identity(n=3, dtype=float)
    out[i, 0] = wp.inverse(a) * wp.determinant(a)
    out[i, 1] = wp.outer(m[i] * v[i], v[i] * m[i]) + wp.skew(v[i]) @ wp.diag(wp.get_diag(a))
    b = wp.matrix_from_cols(v[i], m[i][1], wp.vec3(wp.trace(a), wp.ddot(a, m[i]), m[i][2, 0]))
    b[i % 3, 1] = 7.0
    out[i, 2] = b


@wp.kernel
def rotations(axes: wp.array(dtype=wp.vec3), angles: wp.array(dtype=float), out: wp.array2d(dtype=wp.vec3)):
    i = wp.tid()
    turn = wp.quat_from_axis_angle(wp.normalize(axes[i]), angles[i])
    q = turn * wp.quat_inverse(wp.normalize(wp.quat(1.0, 2.0, 3.0, 4.0))) * wp.quat_identity()
    p = wp.vec3(1.0, -2.0, 0.5)
    out[i, 0] = wp.quat_rotate(q, p)
    out[i, 1] = wp.quat_to_matrix(q) * p + wp.quat_rotate_inv(turn, p)
    move = wp.mat44(0.0, 1.0, 0.0, 5.0, -1.0, 0.0, 0.0, 6.0, 0.0, 0.0, 2.0, angles[i], 0.0, 0.0, 0.0, 1.0)
    out[i, 2] = wp.transform_point(wp.inverse(move), axes[i]) + wp.transform_vector(move, p)


@wp.kernel
def mathematics(xs: wp.array(dtype=float), out: wp.array2d(dtype=float)):
    i = wp.tid()
    x = xs[i]
    out[i, 0] = wp.sin(x) + wp.cos(2.0 * x) * wp.tanh(x) + wp.atan2(x, 0.5) + wp.asin(wp.clamp(x, -0.9, 0.9))
    out[i, 1] = wp.exp(x) + wp.log(wp.abs(x) + 1.0) + wp.sqrt(x * x) + wp.pow(2.0, x) + x**2.0 + wp.cbrt(x)
    out[i, 2] = wp.floor(x) + wp.ceil(x) * 10.0 + wp.round(x) * 100.0 + wp.trunc(x) * 1000.0 + float(int(x * 3.0))
    out[i, 3] = wp.frac(x) + wp.step(x) + wp.sign(x) + wp.smoothstep(-1.0, 1.0, x) + wp.radians(x) * wp.pi + x % 0.75
    out[i, 4] = wp.where(x > 0.0 and wp.isfinite(x), wp.erf(x), wp.degrees(x))


@wp.func
def collatz(start: int):
    n, steps = int(start), int(0)  # noqa: UP018
    while n != 1:
        if steps == 40:
            return -1
        steps += 1
        if n % 2 == 0:
            n = n / 2
            continue
        n = 3 * n + 1
    return steps


@wp.kernel
def integers(out: wp.array2d(dtype=int)):
    i = wp.tid()
    if i % 7 == 3:
        return
    out[i, 0] = collatz(i + 1)
    out[i, 1] = (i - 150) / 7 + ((i - 150) % 7) * 100 + ((i << 3) ^ (i >> 1) | 5) * 1000
    factor = int(0)  # noqa: UP018
    for k in range(2, i):
        if i % k == 0:
            factor = k
            break
    out[i, 2] = factor


@wp.kernel
def sparse_product(
    starts: wp.array(dtype=int),
    columns: wp.array(dtype=int),
    values: wp.array(dtype=wp.float64),
    x: wp.array(dtype=wp.float64),
    y: wp.array(dtype=wp.float64),
):
    row = wp.tid()
    total = wp.float64(0.0)
    for k in range(starts[row], starts[row + 1]):
        total += values[k] * x[columns[k]]
    y[row] = total


@wp.kernel
def scatter(x: wp.array(dtype=wp.vec2), counts: wp.array(dtype=int), sums: wp.array[wp.vec2], ends: wp.array[float]):
    p = x[wp.tid()]
    cell = wp.clamp(int(wp.floor(p[0])) + 4, 0, 7)
    counts[cell] += 2
    wp.atomic_sub(counts, cell, 1)
    wp.atomic_add(sums, cell, wp.vec2(wp.rint(p[0]), wp.rint(p[1])))
    wp.atomic_min(ends, 0, p[1])
    wp.atomic_max(ends, 1, p[1])


@wp.kernel
def stencil(u: wp.array3d(dtype=float), out: wp.array4d(dtype=float)):
    i, j, k = wp.tid()
    if i == 0 or i == u.shape[0] - 1 or u[i - 1, j, k] > 1.0:
        out[0, i, j, k] = -1.0
    else:
        out[1, i, j, k] = u[i - 1, j, k] + u[i + 1, j, wp.max(k - 1, 0)] - 2.0 * u[i][j][k] + float(len(u))


def run(name, device):
    """Launches one kernel, and returns all its arrays."""
    rng = np.random.default_rng(0)

    def normal(shape, dtype=float, inner=(), numbers=np.float32):
        return wp.array(rng.normal(size=(*shape, *inner)).astype(numbers), dtype=dtype, device=device)

    def zeros(shape, dtype=float):
        return wp.zeros(shape, dtype=dtype, device=device)

    def whole(values):
        return wp.array(values.astype(np.int32), dtype=int, device=device)

    vectors = [normal([N], wp.vec3, [3]) for _ in range(2)]
    starts = np.cumsum([0, *rng.integers(0, 9, N)])
    rows = [whole(starts), whole(rng.integers(0, N, starts[-1]))]
    doubles = [normal([size], wp.float64, numbers=np.float64) for size in (starts[-1], N, N)]
    arguments = {
        "saxpy": [1.5, normal([N]), normal([N])],
        "particles": [*vectors, wp.vec3(1.0, 0.0, 2.0), 0.1],
        "geometry": [*vectors, zeros((N, 4), wp.vec3)],
        "matrices": [normal([N], wp.mat33, [3, 3]), vectors[0], zeros((N, 3), wp.mat33)],
        "rotations": [vectors[0], normal([N]), zeros((N, 3), wp.vec3)],
        "mathematics": [normal([N]), zeros((N, 5))],
        "integers": [zeros((N, 3), int)],
        "sparse_product": [*rows, *doubles],
        "scatter": [normal([N], wp.vec2, [2]), zeros(8, int), zeros(8, wp.vec2), zeros(2)],
        "stencil": [normal([7, 5, 9]), zeros((2, 7, 5, 9))],
    }[name]
    wp.launch(globals()[name], dim=(7, 5, 9) if name == "stencil" else N, inputs=arguments, device=device)
    return [argument.numpy() for argument in arguments if hasattr(argument, "numpy")]
