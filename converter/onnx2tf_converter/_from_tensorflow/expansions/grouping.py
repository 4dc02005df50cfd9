"""Operators that search, count, group or reorder elements."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from onnx2tf_converter._from_tensorflow.expansions.common import Tensor, along, size, sizes, zero_unless
from onnx2tf_converter._tf import tf


def ReverseSequence(x: Tensor, lengths: Tensor, *, seq_dim: int, batch_dim: int) -> Tensor:
    # Not ONNX's ReverseSequence, which takes only the first two axes.
    axes = [batch_dim % x.shape.rank, seq_dim % x.shape.rank]
    steps, ends = tf.range(size(x, seq_dim)), tf.cast(lengths, tf.int32)[:, None]
    moved = tf.experimental.numpy.moveaxis(x, axes, [0, 1])
    reordered = tf.gather(moved, tf.where(steps < ends, ends - 1 - steps, steps), batch_dims=1)
    return tf.experimental.numpy.moveaxis(reordered, [0, 1], axes)


def _count(mask: Tensor) -> Tensor:
    return tf.reduce_sum(tf.cast(mask, tf.int32), -1)


def Bucketize(x: Tensor, *, boundaries: Sequence[float]) -> Tensor:
    wide = x if x.dtype == tf.float64 else tf.cast(x, tf.float32)
    return _count(~(wide[..., None] < tf.constant(boundaries, wide.dtype)))


def InTopKV2(predictions: Tensor, targets: Tensor, k: Tensor) -> Tensor:
    valid = (targets >= 0) & (targets < tf.cast(size(predictions, 1), targets.dtype))
    own = tf.gather(predictions, zero_unless(valid, targets), batch_dims=1)
    is_finite = tf.reduce_all(tf.math.is_finite(predictions), -1)
    return valid & is_finite & (_count(predictions > own[:, None]) < tf.cast(k, tf.int32))


def TopK(x: Tensor, *, k: int, sorted: bool) -> list[Tensor]:
    return list(tf.math.top_k(x, k))


def NthElement(x: Tensor, n: Tensor, *, reverse: bool) -> Tensor:
    rank = n if reverse else size(x, -1) - 1 - n
    return tf.math.top_k(x, rank + 1).values[..., -1]


def InvertPermutation(x: Tensor) -> Tensor:
    return tf.tensor_scatter_nd_update(x, x[:, None], tf.range(tf.size(x, x.dtype)))


def UniqueWithCounts(x: Tensor) -> list[Tensor]:
    """In order of first appearance. The sort is stable, so each run of equal values opens with the first of them."""
    length = size(x, 0)
    values, order = tf.math.top_k(x, length)
    opens_run = (values != tf.roll(values, 1, 0)) | (tf.range(length) == 0)
    runs = tf.cumsum(tf.cast(opens_run, tf.int32)) - 1
    first = tf.gather(tf.gather(tf.boolean_mask(order, opens_run), runs), InvertPermutation(order))
    is_first = first == tf.range(length)
    groups = tf.gather(tf.cumsum(tf.cast(is_first, tf.int32)) - 1, first)
    counts = tf.math.unsorted_segment_sum(tf.ones_like(groups), groups, _count(is_first))
    return [tf.boolean_mask(x, is_first), groups, counts]


def ListDiff(x: Tensor, unwanted: Tensor) -> list[Tensor]:
    positions = tf.where(~tf.reduce_any(x[:, None] == unwanted, 1))[:, 0]
    return [tf.gather(x, positions), positions]


def HistogramFixedWidth(x: Tensor, bounds: Tensor, count: Tensor) -> Tensor:
    values, low, high = (
        tf.cast(y, tf.float64 if x.dtype == tf.float64 else tf.float32) for y in (x, bounds[0], bounds[1])
    )
    last = tf.cast(count - 1, values.dtype)
    bins = tf.clip_by_value(tf.floor((values - low) / ((high - low) / (last + 1))), 0, last)
    return tf.math.unsorted_segment_sum(tf.ones_like(x, tf.int32), tf.cast(bins, tf.int32), count)


def TensorStridedSliceUpdate(
    x: Tensor,
    begin: Tensor,
    end: Tensor,
    strides: Tensor,
    update: Tensor,
    *,
    begin_mask: int,
    end_mask: int,
    ellipsis_mask: int,
    new_axis_mask: int,
    shrink_axis_mask: int,
) -> Tensor:
    masks = begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask
    positions = tf.strided_slice(tf.reshape(tf.range(tf.size(x)), sizes(x)), begin, end, strides, *masks)
    values = tf.reshape(tf.broadcast_to(update, tf.shape(positions)), [-1])
    return tf.reshape(
        tf.tensor_scatter_nd_update(tf.reshape(x, [-1]), tf.reshape(positions, [-1, 1]), values), sizes(x)
    )


def DenseBincount(x: Tensor, count: Tensor, weights: Tensor, *, binary_output: bool = False) -> Tensor:
    bins, count = tf.cast(x, tf.int32), tf.cast(count, tf.int32)
    # Each row of a matrix has bins of its own.
    rows = size(x, 0) if x.shape.rank == 2 else 1
    own = bins + tf.range(rows)[:, None] * count if x.shape.rank == 2 else bins
    is_unweighted = binary_output or weights.shape.num_elements() == 0
    amounts = tf.ones_like(x, weights.dtype) if is_unweighted else weights
    totals = tf.math.unsorted_segment_sum(amounts, tf.where(bins < count, own, -1), rows * count)
    totals = tf.minimum(totals, 1) if binary_output else totals
    return tf.reshape(totals, [rows, count]) if x.shape.rank == 2 else totals


def Bincount(x: Tensor, count: Tensor, weights: Tensor) -> Tensor:
    return DenseBincount(tf.reshape(x, [-1]), count, tf.reshape(weights, [-1]))


def _segment_count(segments: Tensor) -> Tensor:
    return tf.reduce_max(tf.concat([tf.cast(segments, tf.int32), [-1]], 0)) + 1


def _sorted_segments(reduce: Callable[..., Tensor], empty: int = 0) -> Callable[..., Tensor]:
    def expand(rows: Tensor, segments: Tensor) -> Tensor:
        count = _segment_count(segments)
        members = tf.math.unsorted_segment_sum(tf.ones_like(segments), segments, count)
        return tf.where(
            along(members > 0, 0, rows.shape.rank), reduce(rows, segments, count), tf.cast(empty, rows.dtype)
        )

    return expand


def _segment_mean(rows: Tensor, segments: Tensor, count: Tensor) -> Tensor:
    members = tf.math.unsorted_segment_sum(tf.ones_like(segments, rows.dtype), segments, count)
    divide = tf.truncatediv if rows.dtype.is_integer else tf.divide
    return divide(
        tf.math.unsorted_segment_sum(rows, segments, count), along(tf.maximum(members, 1), 0, rows.shape.rank)
    )


def _sparse_segments(reduce: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def expand(table: Tensor, indices: Tensor, segments: Tensor, count: Tensor = None) -> Tensor:
        return reduce(tf.gather(table, indices), segments, _segment_count(segments) if count is None else count)

    return expand


def DynamicPartition(x: Tensor, partitions: Tensor, *, num_partitions: int) -> list[Tensor]:
    rows = tf.reshape(x, [-1, *sizes(x)[partitions.shape.rank :]])
    return [tf.boolean_mask(rows, tf.reshape(partitions, [-1]) == index) for index in range(num_partitions)]


def DynamicStitch(indices: Sequence[Tensor], parts: Sequence[Tensor]) -> Tensor:
    row_shape = sizes(parts[0])[indices[0].shape.rank :]
    places = tf.concat([tf.reshape(x, [-1]) for x in indices], 0)
    rows = tf.concat([tf.reshape(part, [tf.size(x), *row_shape]) for x, part in zip(indices, parts)], 0)
    # Of several rows for one place, the last wins.
    latest = tf.math.unsorted_segment_max(tf.range(tf.size(places)), places, _segment_count(places))
    return zero_unless(along(latest >= 0, 0, rows.shape.rank), tf.gather(rows, tf.maximum(latest, 0)))


def SparseToDense(indices: Tensor, shape: Tensor, values: Tensor, default: Tensor) -> Tensor:
    points = indices if indices.shape.rank == 2 else tf.reshape(indices, [-1, 1])
    return tf.tensor_scatter_nd_update(tf.fill(shape, default), points, tf.broadcast_to(values, [size(points, 0)]))


def UnravelIndex(indices: Tensor, shape: Tensor) -> Tensor:
    strides = tf.math.cumprod(shape, exclusive=True, reverse=True)
    rank = indices.shape.rank + 1
    return indices // along(strides, 0, rank) % along(shape, 0, rank)


_SPARSE = {
    "SparseSegmentMean": _sparse_segments(_segment_mean),
    "SparseSegmentSqrtN": _sparse_segments(tf.math.unsorted_segment_sqrt_n),
    "SparseSegmentSum": _sparse_segments(tf.math.unsorted_segment_sum),
}

OTHERS: dict[str, Callable[..., Any]] = {
    **_SPARSE,
    **{f"{name}WithNumSegments": expand for name, expand in _SPARSE.items()},
    "Concat": lambda axis, parts: tf.concat(parts, axis),
    "Gather": lambda x, indices: tf.gather(x, indices),
    "LowerBound": lambda ordered, values: _count(ordered[:, None, :] < values[:, :, None]),
    "ParallelDynamicStitch": DynamicStitch,
    "SegmentMax": _sorted_segments(tf.math.unsorted_segment_max),
    "SegmentMean": _sorted_segments(_segment_mean),
    "SegmentMin": _sorted_segments(tf.math.unsorted_segment_min),
    "SegmentProd": _sorted_segments(tf.math.unsorted_segment_prod, empty=1),
    "SegmentSum": _sorted_segments(tf.math.unsorted_segment_sum),
    "TensorScatterSub": lambda x, indices, updates: tf.tensor_scatter_nd_add(x, indices, -updates),
    "Unique": lambda x: UniqueWithCounts(x)[:2],
    "UpperBound": lambda ordered, values: _count(~(values[:, :, None] < ordered[:, None, :])),
}
