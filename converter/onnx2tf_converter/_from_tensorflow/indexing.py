"""Operators that pick or place elements."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from onnx2tf_converter._errors import ConversionError
from onnx2tf_converter._from_tensorflow.builder import BOOL, I64, OnnxBuilder, PartialSize, Value
from onnx2tf_converter._from_tensorflow.elementwise import SelectV2 as _select

END = 2**63 - 1


def take_spans(g: OnnxBuilder, x: Value, spans: Mapping[int, tuple[PartialSize, PartialSize, int]]) -> Value:
    """ONNX's Slice, from a start, a stop and a step for each axis."""
    cut = {axis: span for axis, span in spans.items() if span != (0, END, 1)}
    if not cut:
        return x
    starts, stops, steps = zip(*cut.values())
    return g.Slice(x, starts, stops, list(cut), steps)


def Slice(g: OnnxBuilder, x: Value, begin: Value, size: Value) -> Value:
    def stop(start: PartialSize, length: PartialSize) -> PartialSize:
        if isinstance(length, int):
            return END if length == -1 else start + length
        return g.Where(g.Less(length, 0), END, length + start)

    pairs = zip(g.entries(begin), g.entries(size))
    return take_spans(g, x, {axis: (start, stop(start, length), 1) for axis, (start, length) in enumerate(pairs)})


def StridedSlice(
    g: OnnxBuilder,
    x: Value,
    begin: Value,
    end: Value,
    strides: Value,
    *,
    begin_mask: int,
    end_mask: int,
    ellipsis_mask: int,
    new_axis_mask: int,
    shrink_axis_mask: int,
) -> Value:
    steps = strides.known("strides")
    indexed = sum(not (ellipsis_mask | new_axis_mask) >> index & 1 for index in range(len(steps)))
    spans: dict[int, tuple[PartialSize, PartialSize, int]] = {}
    dropped: list[int] = []
    added: list[int] = []
    axis = 0
    for index, (start, stop, step) in enumerate(zip(g.entries(begin), g.entries(end), steps)):
        if ellipsis_mask >> index & 1:
            axis += x.rank - indexed
        elif new_axis_mask >> index & 1:
            added.append(axis - len(dropped) + len(added))
        elif shrink_axis_mask >> index & 1:
            if not isinstance(start, int):
                start = start % g.size(x, axis)
            spans[axis] = (start, END if start == -1 else start + 1, 1)
            dropped.append(axis)
            axis += 1
        else:
            first, last = (0, END) if step > 0 else (-1, -END)
            start, stop = first if begin_mask >> index & 1 else start, last if end_mask >> index & 1 else stop
            spans[axis] = (start, stop if step > 0 else _backward_stop(g, start, stop, g.size(x, axis)), step)
            axis += 1
    x = take_spans(g, x, spans)
    x = g.Squeeze(x, dropped) if dropped else x
    return g.Unsqueeze(x, added) if added else x


def _backward_stop(g: OnnxBuilder, start: PartialSize, stop: PartialSize, size: PartialSize) -> PartialSize:
    """From before the first element TensorFlow takes nothing, where ONNX would start at the first."""
    if isinstance(start, int) and start >= -1:
        return stop
    position = start + size
    if isinstance(position, int):
        return stop if position >= 0 else 0
    return g.Where(g.Less(position, 0), [0], g.vector([stop]))


def ReverseV2(g: OnnxBuilder, x: Value, axes: Value) -> Value:
    return take_spans(g, x, dict.fromkeys(axes.known("axes"), (-1, -END, -1)))


def Roll(g: OnnxBuilder, x: Value, shifts: Value, axes: Value) -> Value:
    shape = x.shape
    for shift, axis in zip(g.entries(shifts), np.ravel(axes.known("axes")).tolist()):
        size = g.at_least(g.size(x.with_shape(shape), axis), 1)
        cut = size - (shift % size if isinstance(size, int) else g.Mod([shift], size))
        x = g.Concat(g.Slice(x, [cut], [END], [axis]), g.Slice(x, [0], [cut], [axis]), axis=axis)
    return x


def GatherV2(g: OnnxBuilder, x: Value, indices: Value, axis: Value, *, batch_dims: int) -> Value:
    along = int(np.ravel(axis.known("axis"))[0]) % x.rank
    batch = batch_dims + indices.rank if batch_dims < 0 else batch_dims
    positions = indices if indices.dtype in (np.int32, I64) else g.cast(indices, I64)
    if not batch:
        return g.Gather(x, positions, axis=along)
    # GatherND indexes the axis that follows the batch, so the axes between the two go behind and come back.
    between, picked = range(batch, along), indices.rank - batch
    x = g.transpose(x, [*range(batch), along, *between, *range(along + 1, x.rank)])
    result = g.GatherND(x, g.Unsqueeze(g.cast(positions, I64), [-1]), batch_dims=batch)
    moved = [axis + picked for axis in between]
    return g.transpose(
        result, [*range(batch), *moved, *range(batch, batch + picked), *range(along + picked, x.rank - 1 + picked)]
    )


def ResourceGather(g: OnnxBuilder, x: Value, indices: Value, *, batch_dims: int) -> Value:
    return GatherV2(g, x, indices, g.constant(np.array(batch_dims)), batch_dims=batch_dims)


def GatherNd(g: OnnxBuilder, x: Value, indices: Value) -> Value:
    return g.GatherND(x, g.cast(indices, I64))


def _scatter(reduction: str) -> Callable[..., Value]:
    def translate(g: OnnxBuilder, x: Value, indices: Value, updates: Value) -> Value:
        if indices.rank < 2:
            raise ConversionError("its indices must have rank 2 or more", hint="Give them a last axis of size 1.")
        return g.ScatterND(x, g.cast(indices, I64), updates, reduction=reduction)

    return translate


def ScatterNd(g: OnnxBuilder, indices: Value, updates: Value, shape: Value) -> Value:
    return _scatter("add")(g, g.full(g.entries(shape), 0, updates.dtype), indices, updates)


def _segments(reduction: str, neutral: Callable[[Any], float]) -> Callable[..., Value]:
    """`neutral` gives the value of an empty segment from the limits of the dtype."""

    def translate(g: OnnxBuilder, rows: Value, segments: Value, count: Value) -> Value:
        (size,) = g.entries(count)
        limits = np.finfo(rows.dtype) if rows.dtype.kind == "f" else np.iinfo(rows.dtype)
        # A negative segment drops its row, here into a spare one at the end.
        table = g.full([size + 1, *g.sizes(rows)[segments.rank :]], neutral(limits), rows.dtype)
        positions = g.Unsqueeze(g.Max(g.cast(segments, I64), -1), [-1])
        return g.Slice(g.ScatterND(table, positions, rows, reduction=reduction), [0], [-1], [0])

    return translate


def OneHot(g: OnnxBuilder, indices: Value, depth: Value, on: Value, off: Value, *, axis: int) -> Value:
    # Not ONNX's OneHot, which counts negative indices from the end.
    axis %= indices.rank + 1
    (count,) = g.entries(depth)
    classes = g.reshape(g.arange(count), [count, *[1] * (indices.rank - axis)])
    return _select(g, g.Equal(g.Unsqueeze(g.cast(indices, I64), [axis]), classes), on, off)


def MatrixBandPart(g: OnnxBuilder, x: Value, lower: Value, upper: Value) -> Value:
    above = g.arange(g.size(x, -1)) - g.Unsqueeze(g.arange(g.size(x, -2)), [1])
    lower, upper = g.cast(lower, I64), g.cast(upper, I64)
    keeps = (g.Or(g.Less(n, 0), g.LessOrEqual(distance, n)) for n, distance in ((lower, g.Neg(above)), (upper, above)))
    return _select(g, g.And(*keeps), x, g.constant(np.zeros((), x.dtype)))


def Where(g: OnnxBuilder, x: Value) -> Value:
    if not x.rank:
        raise ConversionError("its operand is a scalar", hint="Give it an axis.")
    return g.Transpose(g.NonZero(g.cast(x, BOOL)), perm=[1, 0])


OTHERS: dict[str, Callable[..., Any]] = {
    "ResourceGatherNd": GatherNd,
    "TensorScatterAdd": _scatter("add"),
    "TensorScatterMax": _scatter("max"),
    "TensorScatterMin": _scatter("min"),
    "TensorScatterUpdate": _scatter("none"),
    "UnsortedSegmentMax": _segments("max", lambda limits: limits.min),
    "UnsortedSegmentMin": _segments("min", lambda limits: limits.max),
    "UnsortedSegmentProd": _segments("mul", lambda _: 1),
    "UnsortedSegmentSum": _segments("add", lambda _: 0),
}
