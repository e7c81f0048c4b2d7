"""Functions of small vectors, matrices and quaternions, under NVIDIA Warp's names."""


@func
def _times(a, b):
    return a * b


@func
def _over(a, b):
    return a / b


@func
def cw_mul(a, b):
    return wl._each(_times, a, b)


@func
def cw_div(a, b):
    return wl._each(_over, a, b)


@func
def dot(a, b):
    wl._expect(a, "vec or quat")
    wl._expect(b, wl._form(a))
    return _fold(_plus, wl._parts(wl.cw_mul(a, b)))


@func
def ddot(a, b):
    wl._expect(a, "mat")
    wl._expect(b, wl._form(a))
    return _fold(_plus, wl._parts(wl.cw_mul(a, b)))


@func
def length_sq(v):
    return wl.dot(v, v)


@func
def length(v):
    return wl.sqrt(wl.dot(v, v))


@func
def normalize(v):
    size = wl.length(v)
    if wl._form(v) == "quat":
        return wl.where(size > 0, v / size, wl.quat_identity(v.dtype))
    return wl.where(size > 0, v / size, 0)


@func
def cross(a, b):
    wl._expect(a, "vec3")
    wl._expect(b, "vec3")
    return wl._make("vec3", a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x)


@func
def outer(a, b):
    wl._expect(a, "vec")
    wl._expect(b, wl._form(a))
    return _from_rows([x * b for x in a])


@func
def skew(v):
    wl._expect(v, "vec3")
    zero = v.dtype(0)
    return wl._make("mat33", zero, -v.z, v.y, v.z, zero, -v.x, -v.y, v.x, zero)


@func
def _from_numbers(numbers):
    return wl._make(f"vec{len(numbers)}", *numbers)


@func
def _from_rows(rows):
    return wl._make(f"mat{len(rows)}{len(rows)}", *rows)


@func
def matrix_from_rows(*rows):
    return _from_rows(rows)


@func
def matrix_from_cols(*columns):
    return wl.transpose(_from_rows(columns))


@func
def identity(n, dtype):
    return wl.diag(_from_numbers([wl._item(dtype)(1) for _ in range(n)]))


@func
def diag(v):
    wl._expect(v, "vec")
    return _from_rows([[v[i] if i == j else v.dtype(0) for j in range(len(v))] for i in range(len(v))])


@func
def get_diag(m):
    wl._expect(m, "mat")
    return _from_numbers([m[i, i] for i in range(len(m))])


@func
def trace(m):
    return _fold(_plus, wl._parts(wl.get_diag(m)))


@func
def transpose(m):
    wl._expect(m, "mat")
    return _from_rows([[row[j] for row in m] for j in range(len(m))])


@func
def _cofactor(m, i, j):
    others = [[m[r, c] for c in range(len(m)) if c != j] for r in range(len(m)) if r != i]
    minor = others[0][0] if len(m) == 2 else wl.determinant(_from_rows(others))
    return minor if (i + j) % 2 == 0 else -minor


@func
def determinant(m):
    wl._expect(m, "mat")
    return _fold(_plus, [m[0, j] * _cofactor(m, 0, j) for j in range(len(m))])


@func
def inverse(m):
    size = wl.determinant(m)
    adjugate = _from_rows([[_cofactor(m, j, i) for j in range(len(m))] for i in range(len(m))])
    return wl.where(size != 0, adjugate * (1 / size), 0)


@func
def _matrix_by_vector(m, v):
    return _from_numbers([wl.dot(row, v) for row in m])


@func
def _vector_by_matrix(v, m):
    return _fold(_plus, [x * row for x, row in zip(v, m)])


@func
def _matrix_by_matrix(a, b):
    return _from_rows([row * b for row in a])


@func
def transform_point(m, point):
    return _transformed(m, point, 1)


@func
def transform_vector(m, v):
    return _transformed(m, v, 0)


@func
def _transformed(m, v, w):
    wl._expect(m, "mat44")
    wl._expect(v, "vec3")
    return _xyz(m * wl._make("vec4", v, v.dtype(w)))


@func
def _xyz(v):
    return wl._make("vec3", v.x, v.y, v.z)


@func
def quat_identity(dtype=float):
    return wl._make("quat", [wl._item(dtype)(number) for number in (0, 0, 0, 1)])


@func
def quat_from_axis_angle(axis, angle):
    wl._expect(axis, "vec3")
    half = axis.dtype(angle) * 0.5
    return wl._make("quat", axis * wl.sin(half), wl.cos(half))


@func
def quat_inverse(q):
    wl._expect(q, "quat")
    return wl._make("quat", -_xyz(q), q.w)


@func
def quat_rotate(q, v):
    wl._expect(q, "quat")
    twice = 2 * wl.cross(_xyz(q), v)
    return v + q.w * twice + wl.cross(_xyz(q), twice)


@func
def quat_rotate_inv(q, v):
    return wl.quat_rotate(wl.quat_inverse(q), v)


@func
def quat_to_matrix(q):
    return wl.matrix_from_cols(*[wl.quat_rotate(q, axis) for axis in wl.identity(3, q.dtype)])


@func
def _quaternion_product(a, b):
    u, v = _xyz(a), _xyz(b)
    return wl._make("quat", a.w * v + b.w * u + wl.cross(u, v), a.w * b.w - wl.dot(u, v))
