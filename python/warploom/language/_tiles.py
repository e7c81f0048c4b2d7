"""Making tiles, and rearranging and combining their elements."""

from __future__ import annotations

from typing import Any

from warploom.language._builtin import Tile, builtin


@builtin
def program_id(axis: int) -> Tile:
    """This program's position along an axis of the grid."""


@builtin
def num_programs(axis: int) -> Tile:
    """The extent of an axis of the grid."""


@builtin
def arange(start: int, end: int) -> Tile:
    """The int32 values from `start` up to, but not including, `end`. Both are constants."""


@builtin
def full(shape: Any, value: Tile, dtype: Any) -> Tile:
    """A tile whose every element is `value`."""


@builtin
def tuple(args: Any) -> Tile:
    """A tuple of the items."""


@builtin
def slice(start: Any, stop: Any, step: Any) -> Tile:
    """What `start:stop:step` is in a subscript."""


@builtin
def constexpr_type(value: Any) -> Tile:
    """The `.type` of a constant, and the class of such types for `isinstance`."""


@builtin
def to_tensor(x: Tile) -> Tile:
    """A number as a run-time scalar."""


@builtin
def cast(input: Tile, dtype: Any, fp_downcast_rounding: str | None = None, bitcast: bool = False) -> Tile:
    """`input.to(dtype)`. Floats narrow by "rtne" or "rtz"; a bitcast keeps the bits."""


@builtin
def broadcast(input: Tile, other: Tile) -> Tile:
    """Both tiles, stretched to their common shape."""


@builtin
def broadcast_to(input: Tile, *shape: Any) -> Tile:
    """Stretches axes of extent 1, and adds leading ones."""


@builtin
def expand_dims(input: Tile, axis: int) -> Tile:
    """Inserts an axis of extent 1, or several."""


@builtin
def reshape(input: Tile, *shape: Any, can_reorder: bool = False) -> Tile:
    """The same elements, in row-major order, with another shape."""


@builtin
def view(input: Tile, *shape: Any) -> Tile:
    """As `reshape`."""


@builtin
def permute(input: Tile, *dims: Any) -> Tile:
    """Reorders the axes."""


@builtin
def trans(input: Tile, *dims: Any) -> Tile:
    """As `permute`; by default, swaps the last two axes."""


@builtin
def join(a: Tile, b: Tile) -> Tile:
    """Stacks two tiles along a new last axis."""


@builtin
def split(a: Tile) -> Tile:
    """The two halves of a last axis of extent 2."""


@builtin
def cat(input: Tile, other: Tile, can_reorder: bool = False, dim: int = 0) -> Tile:
    """Two tiles of one shape, one after the other."""


@builtin
def gather(src: Tile, index: Tile, axis: int) -> Tile:
    """The elements of `src` at the positions `index` along an axis, as in `torch.gather`."""


@builtin
def where(condition: Tile, x: Tile, y: Tile) -> Tile:
    """`x` where the condition holds, and `y` elsewhere. Both are always computed."""


@builtin
def add(x: Tile, y: Tile, sanitize_overflow: bool = True) -> Tile:
    """`x + y`."""


@builtin
def sub(x: Tile, y: Tile, sanitize_overflow: bool = True) -> Tile:
    """`x - y`."""


@builtin
def mul(x: Tile, y: Tile, sanitize_overflow: bool = True) -> Tile:
    """`x * y`."""


@builtin
def minimum(x: Tile, y: Tile, propagate_nan: int = 0) -> Tile:
    """The lesser of each pair. A NaN loses, unless `propagate_nan` is `PropagateNan.ALL`."""


@builtin
def maximum(x: Tile, y: Tile, propagate_nan: int = 0) -> Tile:
    """The greater of each pair. A NaN loses, unless `propagate_nan` is `PropagateNan.ALL`."""


@builtin
def clamp(x: Tile, min: Tile, max: Tile, propagate_nan: int = 0) -> Tile:
    """`minimum(maximum(x, min), max)`."""


@builtin
def dot(
    input: Tile,
    other: Tile,
    acc: Tile = None,
    input_precision: str | None = None,
    allow_tf32: bool | None = None,
    max_num_imprecise_acc: int | None = None,
    out_dtype: Any = None,
) -> Tile:
    """`acc + input @ other`. fp32 operands are multiplied as tf32 unless `input_precision` says otherwise."""


@builtin
def dot_scaled(
    lhs: Tile,
    lhs_scale: Tile,
    lhs_format: str,
    rhs: Tile,
    rhs_scale: Tile,
    rhs_format: str,
    acc: Tile = None,
    fast_math: bool = False,
    lhs_k_pack: bool = True,
    rhs_k_pack: bool = True,
    out_dtype: Any = None,
) -> Tile:
    """A product of microscaled operands, in the formats "e2m1", "e4m3", "e5m2", "bf16" and "fp16"."""


@builtin
def reduce(input: Tile, axis: int, combine_fn: Any, keep_dims: bool = False) -> Tile:
    """Folds an axis of a tile, or of a tuple of tiles, with an associative and commutative @jit function."""


@builtin
def associative_scan(input: Tile, axis: int, combine_fn: Any, reverse: bool = False) -> Tile:
    """The running results of an associative @jit function along an axis."""


@builtin
def histogram(input: Tile, num_bins: int, mask: Tile = None) -> Tile:
    """How often each of 0 to `num_bins - 1` occurs in a row of integers."""


@builtin
def map_elementwise(scalar_fn: Any, *args: Tile, pack: int = 1) -> Tile:
    """Applies a @jit function of scalars, which may branch, to each element."""


@builtin
def inline_asm_elementwise(asm: str, constraints: str, args: Tile, dtype: Any, is_pure: bool, pack: int) -> Tile:
    """Runs PTX on `pack` elements of each argument at a time. `$0` is the first constraint's register."""
