"""Primitives that search, sort and scatter. Positions are int32 and not negative."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from onnx2tf_converter._core.arithmetic import cast, equal, is_nan, maximum, minimum, where
from onnx2tf_converter._core.builder import carrier, emit, emit_many, fold, rank_limit, reserve
from onnx2tf_converter._core.dims import Dim, Expr, as_size, is_nonnegative, max_dim, product
from onnx2tf_converter._core.reductions import highest, lowest
from onnx2tf_converter._core.selection import gather, narrow
from onnx2tf_converter._core.shaping import arange, concat, full, reshape
from onnx2tf_converter._core.sizes import vector
from onnx2tf_converter._core.tensor import BOOL, I32, I64, Tensor, as_tensor, constant
from onnx2tf_converter._errors import InvalidModelError
from onnx2tf_converter._graph import Array
from onnx2tf_converter._limits import MAX_ELEMENTS

_Combine = Callable[[Tensor, Tensor], Tensor]

_SEGMENTS: dict[str, tuple[np.ufunc, _Combine]] = {
    "SegmentMax": (np.maximum, maximum),
    "SegmentMin": (np.minimum, minimum),
    "SegmentProd": (np.multiply, Tensor.__mul__),
    "SegmentSum": (np.add, Tensor.__add__),
}


def argwhere(mask: Tensor) -> Tensor:
    """The int64 coordinates of the true elements, one row for each."""
    if (known := mask.const) is not None:
        reserve([int(np.count_nonzero(known)), mask.rank])
        return constant(np.argwhere(known), I64)
    if 0 in mask.shape:
        return full([0, mask.rank], 0, I64)
    return emit("Argwhere", [mask], [None, mask.rank], I64)


def true_positions(mask: Tensor) -> Tensor:
    """Where a vector is true."""
    found = argwhere(mask)
    return cast(reshape(found, found.shape[:1]), I32)


def top_k(x: Tensor, k: Dim) -> tuple[Tensor, Tensor]:
    """The `k` largest entries of the last axis, largest first, and their positions. Equal ones keep their order."""
    *batch, size = x.shape
    if is_nonnegative(k - size - 1) or is_nonnegative(-k - 1):
        raise InvalidModelError(f"an axis of size {size} has no {k} largest elements")
    shape = (*batch, as_size(k))
    if 0 in shape:
        return full(shape, 0, x.dtype), full(shape, 0, I32)
    if x.const is not None and isinstance(k, int):
        reserve(x.const.shape)
        order = size - 1 - np.argsort(x.const[..., ::-1], kind="stable")[..., ::-1][..., :k]  # type: ignore[operator]
        return constant(np.take_along_axis(x.const, order, -1), x.dtype), constant(order, I32)
    if x.rank > rank_limit("TopK"):
        values, positions = top_k(reshape(x, [product(batch), size]), k)
        return reshape(values, shape), reshape(positions, shape)
    # Older kernels abort for k = 0. So take at least one entry, of an axis that has one.
    if isinstance(k, Expr) and isinstance(size, Expr):
        x = concat([x, full([*batch, 1], lowest(x.dtype), x.dtype)], -1)
    taken = (*batch, max_dim(k, 1))
    values, positions = emit_many("TopK", [x, as_tensor(taken[-1], I32)], [(taken, None), (taken, I32)])
    return narrow(values, -1, 0, shape[-1]), narrow(positions, -1, 0, shape[-1])


def mirrored(x: Tensor) -> Tensor:
    """Numbers in the opposite order to those of `x`. It is exact, and its own inverse."""
    return -x if x.is_float else (highest(x.dtype) if x.dtype.kind == "u" else -1) - x


def argsort(x: Tensor) -> Tensor:
    """The positions that sort the last axis, smallest first. Equal entries keep their order."""
    return top_k(mirrored(x), x.shape[-1])[1]


def scan(x: Tensor, axis: int, combine: _Combine, starts: Tensor | int = 0) -> Tensor:
    """The running totals along an axis, in as many steps as its size has bits.

    `starts` gives, for each entry, the position where its total begins.
    """
    size = x.shape[axis]
    positions = arange(size)
    reach = reshape(positions - starts, [size] + [1] * (x.rank - axis - 1))
    for bit in range(max(size - 1 if isinstance(size, int) else MAX_ELEMENTS, 0).bit_length()):
        x = where(reach >= 2**bit, combine(gather(x, maximum(positions - 2**bit, 0), axis), x), x)
    return x


def segment(op_type: str, rows: Tensor, groups: Tensor, count: Dim) -> Tensor:
    """SegmentSum, SegmentProd, SegmentMax or SegmentMin: row `g` combines the rows whose entry in `groups` is `g`.

    A sum of no rows is 0. For the others, each of the `count` groups must have a row.
    """
    shape = (count, *rows.shape[1:])
    known = groups.const
    if known is not None and known.size and isinstance(count, int) and not 0 <= known.min() <= known.max() < count:
        raise InvalidModelError(f"an index is out of range for an axis of size {count}")
    folded = fold(lambda a, b: _fold_segments(op_type, a, b, int(count)), [rows, groups], shape, rows.dtype)
    if folded is not None:
        return folded
    if 0 in rows.shape:
        return full(shape, 0, rows.dtype)
    if carrier(op_type, rows.dtype) is None:
        return _segment_by_sorting(op_type, rows, groups, count)
    result = emit(op_type, [rows, groups, vector(shape)], shape)
    if not rows.is_float or op_type not in ("SegmentMax", "SegmentMin"):
        return result
    # These kernels skip NaN, and start from the last finite number.
    start = lowest(rows.dtype) if op_type == "SegmentMax" else highest(rows.dtype)
    kinds = segment("SegmentMax", where(is_nan(rows), 2, cast(~equal(rows, start), I32)), groups, count)
    return where(equal(kinds, 2), np.nan, where(equal(kinds, 0), start, result))


def _fold_segments(op_type: str, rows: Array, groups: Array, count: int) -> Array:
    neutral = {"SegmentMax": lowest(rows.dtype), "SegmentMin": highest(rows.dtype), "SegmentProd": 1}
    result = np.full((count, *rows.shape[1:]), neutral.get(op_type, 0), rows.dtype)
    _SEGMENTS[op_type][0].at(result, groups, rows)
    return result


def _segment_by_sorting(op_type: str, rows: Tensor, groups: Tensor, count: Dim) -> Tensor:
    """For int64, which the kernels lack."""
    order = argsort(groups)
    groups, positions = gather(groups, order, 0), arange(groups.size)
    first, last = (segment(extreme, positions, groups, count) for extreme in ("SegmentMin", "SegmentMax"))
    return gather(scan(gather(rows, order, 0), 0, _SEGMENTS[op_type][1], gather(first, groups, 0)), last, 0)


def put(rows: Tensor, positions: Tensor, updates: Tensor, reduction: str = "none") -> Tensor:
    """`rows[positions] = updates`, or one of ONNX's reductions. Without one, the last update to a row wins.

    The old rows count as updates too. Nothing is added to them or multiplied by a mask, so Inf and NaN survive.
    """
    count = rows.shape[0]
    if updates.shape[0] == 0:
        return rows
    rows, groups = concat([rows, updates], 0), concat([arange(count), positions], 0)
    if reduction == "none":
        return gather(rows, segment("SegmentMax", arange(groups.size), groups, count), 0)
    if reduction == "mean" and rows.dtype != BOOL:
        sizes = segment("SegmentSum", full(groups.shape, 1, I32), groups, count)
        total = segment("SegmentSum", rows if rows.is_float else cast(rows, I64), groups, count)
        return cast(_floored_mean(total, reshape(sizes, [count] + [1] * (rows.rank - 1))), rows.dtype)
    op_types = {"add": "SegmentSum", "mul": "SegmentProd", "max": "SegmentMax", "min": "SegmentMin"}
    if reduction not in op_types:
        raise InvalidModelError(f"{reduction!r} is not a reduction for {rows.dtype}")
    return segment(op_types[reduction], rows, groups, count)


def _floored_mean(total: Tensor, sizes: Tensor) -> Tensor:
    sizes = cast(sizes, total.dtype)
    if total.is_float:
        # Without XNNPACK, a division turns Inf into the largest finite number.
        return where(abs(total) < np.inf, total / sizes, total)
    return (total - total % sizes) / sizes
