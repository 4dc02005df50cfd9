"""Gathers and scatters. Each turns its coordinates into positions in a flattened view of the data."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

from onnx2tf_converter import _core as c
from onnx2tf_converter._core import Tensor
from onnx2tf_converter._errors import InvalidModelError


def _coordinate(indices: Tensor, size: c.Dim) -> Tensor:
    """A model's indices into one axis, counted from the front."""
    if indices.dtype not in (c.I32, c.I64):
        raise InvalidModelError(f"its indices are {indices.dtype}, not int32 or int64")
    known = indices.const
    if known is not None and known.size and isinstance(size, int) and not -size <= known.min() <= known.max() < size:
        raise InvalidModelError(f"an index is out of range for an axis of size {size}")
    return c.wrap_negative(c.cast(indices, c.I32), size)


def _counting(shape: Sequence[c.Dim], axis: int) -> Tensor:
    """Each element's own coordinate on one axis, ready to broadcast against `shape`."""
    return c.reshape(c.arange(shape[axis]), [shape[axis]] + [1] * (len(shape) - axis - 1))


def _positions(coordinates: Sequence[Tensor], sizes: Sequence[c.Dim], shape: Sequence[c.Dim]) -> Tensor:
    """`np.ravel_multi_index`, with a result of the given shape."""
    strides = [c.product(sizes[axis + 1 :]) for axis in range(len(sizes))]
    terms = [part if stride == 1 else part * stride for part, stride in zip(coordinates, strides)]
    # Constants go first, to fold.
    terms = sorted((term for term in terms if not c.is_splat(term, 0)), key=lambda term: term.const is None)
    return c.expand(functools.reduce(operator.add, terms) if terms else c.constant(0, c.I32), shape)


def _rows(x: Tensor, leading: int) -> Tensor:
    return c.reshape(x, [c.product(x.shape[:leading]), *x.shape[leading:]])


def _scatter(x: Tensor, leading: int, positions: Tensor, updates: Tensor, reduction: str = "none") -> Tensor:
    """Update the slices of `x` that lie behind its `leading` axes."""
    shape = (*positions.shape, *x.shape[leading:])
    if updates.rank != len(shape):
        raise InvalidModelError(f"its updates have the shape {list(updates.shape)}, and need {list(shape)}")
    for pair in zip(updates.shape, shape):
        c.same_size(*pair)
    width = c.product(x.shape[leading:])
    row = [] if width == 1 else [width]
    rows, updates = c.reshape(x, [c.product(x.shape[:leading]), *row]), c.reshape(updates, [positions.size, *row])
    return c.reshape(c.put(rows, c.flatten(positions), updates, reduction), x.shape)


def _element_positions(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    axis = x.axis(axis)
    others = [(size, count) for at, (size, count) in enumerate(zip(x.shape, indices.shape)) if at != axis]
    if indices.rank != x.rank or any(c.is_nonnegative(count - size - 1) for size, count in others):
        raise InvalidModelError(f"indices of shape {list(indices.shape)} do not fit data of shape {list(x.shape)}")
    coordinates = [
        _coordinate(indices, size) if at == axis else _counting(indices.shape, at) for at, size in enumerate(x.shape)
    ]
    return _positions(coordinates, x.shape, indices.shape)


def _tuple_positions(x: Tensor, indices: Tensor, batch_dims: int = 0) -> tuple[int, Tensor]:
    """How many axes of `x` the index tuples address, and the positions among those."""
    if not 0 <= batch_dims < indices.rank or (leading := batch_dims + int(indices.shape[-1])) > x.rank:
        raise InvalidModelError(f"indices of shape {list(indices.shape)} do not fit data of shape {list(x.shape)}")
    shape = indices.shape[:-1]
    for pair in zip(x.shape[:batch_dims], shape):
        c.same_size(*pair)
    coordinates = [_counting(shape, axis) for axis in range(batch_dims)]
    coordinates += [_coordinate(indices[..., at], size) for at, size in enumerate(x.shape[batch_dims:leading])]
    return leading, _positions(coordinates, x.shape[:leading], shape)


def GatherElements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return c.gather(c.flatten(x), _element_positions(x, indices, axis), 0)


def GatherND(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    leading, positions = _tuple_positions(x, indices, batch_dims)
    return c.gather(_rows(x, leading), positions, 0)


def ScatterElements(x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none") -> Tensor:
    return _scatter(x, x.rank, _element_positions(x, indices, axis), updates, reduction)


Scatter = ScatterElements


def ScatterND(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    return _scatter(x, *_tuple_positions(x, indices), updates, reduction)


def TensorScatter(
    cache: Tensor, update: Tensor, write_indices: Tensor | None = None, *, axis: int = -2, mode: str = "linear"
) -> Tensor:
    axis = cache.axis(axis)
    if axis == 0 or mode not in ("linear", "circular"):
        raise InvalidModelError(f"it cannot write in mode {mode!r} along axis {axis}")
    shape = update.shape[: axis + 1]
    *coordinates, steps = (_counting(shape, at) for at in range(axis + 1))
    if write_indices is not None:
        starts = write_indices % cache.shape[axis] if mode == "circular" else write_indices
        steps = steps + c.reshape(c.cast(starts, c.I32), [shape[0]] + [1] * axis)
    coordinates.append(steps % cache.shape[axis] if mode == "circular" else _coordinate(steps, cache.shape[axis]))
    return _scatter(cache, axis + 1, _positions(coordinates, cache.shape[: axis + 1], shape), update)


def ReverseSequence(x: Tensor, sequence_lens: Tensor, *, batch_axis: int = 1, time_axis: int = 0) -> Tensor:
    if {batch_axis, time_axis} != {0, 1} or x.rank < 2:
        raise InvalidModelError("its batch and time axes must be the first two")
    shape = x.shape[:2]
    coordinates = [_counting(shape, axis) for axis in (0, 1)]
    lengths = c.reshape(c.cast(sequence_lens, c.I32), coordinates[batch_axis].shape)
    time = coordinates[time_axis]
    coordinates[time_axis] = c.where(time < lengths, lengths - 1 - time, time)
    return c.gather(_rows(x, 2), _positions(coordinates, shape, shape), 0)


def OneHot(indices: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1) -> Tensor:
    size = c.dim_of(c.cast(depth, c.I32) if depth.is_float else depth, "depth")
    if values.shape != (2,) or c.is_nonnegative(-size):
        raise InvalidModelError("it needs a positive depth, and one off and one on value")
    axis = c.normal_axis(axis, indices.rank + 1)
    classes = c.wrap_negative(c.cast(indices, c.I64 if indices.dtype in (c.I64, c.U32) else c.I32), size)
    every = c.reshape(c.arange(c.as_size(size), classes.dtype), [size] + [1] * (indices.rank - axis))
    return c.where(c.equal(c.unsqueeze(classes, [axis]), every), values[1], values[0])
