"""What thread-level code can name. The functions work only inside a kernel, where the compiler knows them by name."""

import math as _math
import typing as _typing

from warploom import language as _tl
from warploom.language._builtin import builtin as _builtin
from warploom.language._builtin import outside_kernel as _outside_kernel

_Any = _typing.Any


def _declare(names: str) -> list[_Any]:
    """Names that docs/threads.md describes as a family."""
    return [_outside_kernel(__name__, name) for name in names.split()]


bool = _tl.int1
int8, int16, int32, int64 = _tl.int8, _tl.int16, _tl.int32, _tl.int64
uint8, uint16, uint32, uint64 = _tl.uint8, _tl.uint16, _tl.uint32, _tl.uint64
float16, bfloat16, float32, float64 = _tl.float16, _tl.bfloat16, _tl.float32, _tl.float64
pi, tau, e, inf, nan = _math.pi, _math.tau, _math.e, _math.inf, _math.nan

threadIdx, blockIdx, blockDim, gridDim = _declare("threadIdx blockIdx blockDim gridDim")


@_builtin
def tid() -> _Any:
    """The thread's index in the `dim` of a `wl.launch`: an integer, or a tuple if that has several axes."""


@_builtin
def lane_id() -> _Any:
    """The thread's position in its warp, from 0 to 31."""


@_builtin
def shared(shape: _Any, dtype: _Any) -> _Any:
    """A new array that the threads of the block share, or those of one copy of a role. It starts undefined."""


@_builtin
def local(shape: _Any, dtype: _Any) -> _Any:
    """A new array for this thread alone. It starts undefined."""


@_builtin
def syncthreads() -> None:
    """Waits for every thread of the block, or of the copy of a role, and makes their writes visible."""


@_builtin
def syncwarp(mask: _Any = None) -> None:
    """Waits for the lanes of the warp that `mask` has a bit for, by default all, and makes their writes visible."""


@_builtin
def cluster_map(array: _Any, rank: _Any) -> _Any:
    """A shared array as the block of that rank in the cluster has it."""


@_builtin
def printf(format: str, *values: _Any) -> None:
    """C's `printf`, with `%d`, `%i`, `%u`, `%x`, `%e`, `%f`, `%g` and, for a constant string, `%s`."""


cluster_rank, cluster_size, cluster_sync = _declare("cluster_rank cluster_size cluster_sync")
threadfence, threadfence_block, threadfence_system = _declare("threadfence threadfence_block threadfence_system")
shfl, shfl_up, shfl_down, shfl_xor = _declare("shfl shfl_up shfl_down shfl_xor")
ballot, vote_any, vote_all, activemask = _declare("ballot vote_any vote_all activemask")
warp_sum, warp_min, warp_max = _declare("warp_sum warp_min warp_max")
atomic_add, atomic_sub, atomic_min, atomic_max = _declare("atomic_add atomic_sub atomic_min atomic_max")
atomic_and, atomic_or, atomic_xor = _declare("atomic_and atomic_or atomic_xor")
atomic_exch, atomic_cas, atomic_load, atomic_store = _declare("atomic_exch atomic_cas atomic_load atomic_store")

sin, cos, tan, asin, acos, atan, atan2 = _declare("sin cos tan asin acos atan atan2")
sinh, cosh, tanh, asinh, acosh, atanh = _declare("sinh cosh tanh asinh acosh atanh")
exp, exp2, expm1, log, log2, log10, log1p, pow = _declare("exp exp2 expm1 log log2 log10 log1p pow")
sqrt, rsqrt, cbrt, hypot, fma, erf, erfc, erfinv = _declare("sqrt rsqrt cbrt hypot fma erf erfc erfinv")
floor, ceil, trunc, rint, round, frac, copysign = _declare("floor ceil trunc rint round frac copysign")
abs, min, max, clamp, sign, step, nonzero, where = _declare("abs min max clamp sign step nonzero where")
lerp, smoothstep, degrees, radians = _declare("lerp smoothstep degrees radians")
isnan, isinf, isfinite, popc, clz, ffs = _declare("isnan isinf isfinite popc clz ffs")

dot, cross, length, length_sq, normalize = _declare("dot cross length length_sq normalize")
cw_mul, cw_div, outer, skew, ddot = _declare("cw_mul cw_div outer skew ddot")
transpose, determinant, inverse, trace = _declare("transpose determinant inverse trace")
identity, diag, get_diag = _declare("identity diag get_diag")
matrix_from_rows, matrix_from_cols = _declare("matrix_from_rows matrix_from_cols")
transform_point, transform_vector = _declare("transform_point transform_vector")
quat_identity, quat_from_axis_angle, quat_inverse = _declare("quat_identity quat_from_axis_angle quat_inverse")
quat_rotate, quat_rotate_inv, quat_to_matrix = _declare("quat_rotate quat_rotate_inv quat_to_matrix")
