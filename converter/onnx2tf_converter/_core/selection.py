"""Primitives that pick elements or surround them: slices, gathers and padding."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from onnx2tf_converter._core import arithmetic
from onnx2tf_converter._core.builder import emit, fold, rank_limit
from onnx2tf_converter._core.dims import Dim, Expr, as_size, is_nonnegative, is_static, magnitude, max_dim, min_dim
from onnx2tf_converter._core.shaping import along, arange, around, flatten, full, range_size, reshape, squeeze
from onnx2tf_converter._core.sizes import vector
from onnx2tf_converter._core.tensor import I32, I64, Operand, Tensor, as_tensor
from onnx2tf_converter._errors import InvalidModelError
from onnx2tf_converter._limits import MAX_SYMBOLIC_SIZE

# The bound, of either sign, that means "to the end" in a core Slice.
END = 2**31 - 1


def slice_axes(x: Tensor, spans: Mapping[int, slice]) -> Tensor:
    """Python's slices, by axis. The bounds may be symbolic, and the steps may not."""
    bounds: list[tuple[Dim, Dim, int]] = [(0, END, 1)] * x.rank
    shape: list[Dim | None] = list(x.shape)
    for axis, span in spans.items():
        bounds[axis], shape[axis] = _bounds(span, x.shape[axis])
    return _slice(x, bounds, shape)


def narrow(x: Tensor, axis: int, start: Dim, size: Dim) -> Tensor:
    """`size` entries of an axis from `start`. The caller knows that they exist, which keeps the size simple."""
    axis = x.axis(axis)
    if start == 0 and size == x.shape[axis]:
        return x
    bounds: list[tuple[Dim, Dim, int]] = [(0, END, 1)] * x.rank
    bounds[axis] = (start, END if start + size == x.shape[axis] else start + size, 1)
    return _slice(x, bounds, [*x.shape[:axis], size, *x.shape[axis + 1 :]])


def flip(x: Tensor, axis: int) -> Tensor:
    return slice_axes(x, {x.axis(axis): slice(None, None, -1)})


def _bounds(span: slice, size: Dim) -> tuple[tuple[Dim, Dim, int], Dim | None]:
    """A slice as the kernel takes it, and its length where that can be told."""
    step = 1 if span.step is None else max(-END, min(int(span.step), END))
    if step == 0:
        raise InvalidModelError("a slice has a step of 0")
    first, last = (0, END) if step > 0 else (-1, -END)
    start, stop = (_saturated(bound, default) for bound, default in ((span.start, first), (span.stop, last)))
    if (start, stop) == (first, last) and abs(step) == 1:
        return (start, stop, step), size
    if is_static([start, stop, size]):
        picked = range(size)[slice(start, stop, step)]
        if len(picked) == size and (step == 1 or size == 1):
            return (0, END, 1), size
        if len(picked) == 1:
            return (picked[0], picked[0] + 1, 1), 1
        return (picked.start, picked.stop if picked.stop >= 0 else -END, step), len(picked)
    low, high = (0, size) if step > 0 else (-1, size - 1)
    ends = []
    for bound in (start, stop):
        if bound in (END, -END):
            ends.append(high if bound == END else low)
        elif is_nonnegative(bound):
            ends.append(min_dim(bound, high))
        elif is_nonnegative(-bound - 1):
            ends.append(max_dim(bound + size, low))
    return (start, stop, step), range_size(ends[0], ends[1], step) if len(ends) == 2 else None


def _saturated(bound: Dim | None, default: int) -> Dim:
    if bound is None or isinstance(bound, Expr):
        return default if bound is None else bound
    return int(bound) if abs(bound) < MAX_SYMBOLIC_SIZE else END if bound > 0 else -END


def _slice(x: Tensor, bounds: Sequence[tuple[Dim, Dim, int]], shape: Sequence[Dim | None]) -> Tensor:
    cut = [axis for axis, bound in enumerate(bounds) if bound != (0, END, 1)]
    if not cut:
        return x
    starts, stops, steps = zip(*bounds)
    if is_static([*starts, *stops]):
        key = tuple(slice(*bound) for bound in bounds)
        if x.data is not None:
            return _view(x, key)
        if (empty := fold(np.asarray, [x], [dim for dim in shape if dim is not None], x.dtype)) is not None:
            return empty
    if 0 in shape and None not in shape:
        # XNNPACK reads a stop of 0 as the end of the axis.
        return full([dim for dim in shape if dim is not None], 0, x.dtype)
    if x.rank > rank_limit("Slice"):
        for axis in cut:
            view = around(x, axis)
            part = _slice(view, [(0, END, 1), bounds[axis], (0, END, 1)], [view.shape[0], shape[axis], view.shape[2]])
            x = reshape(part, [*x.shape[:axis], part.shape[1], *x.shape[axis + 1 :]])
        return x
    return emit("Slice", [x, _int32_bounds(starts), _int32_bounds(stops), None, vector(steps)], shape)


def _view(x: Tensor, key: tuple[slice, ...]) -> Tensor:
    assert x.data is not None
    part = x.data[key]
    if part.dtype == object and is_static(part.flat):
        part = part.astype(x.dtype)
    return Tensor(part.shape, x.dtype, part)


def _int32_bounds(bounds: Sequence[Dim]) -> Tensor:
    """A bound that is read from an int64 tensor may be INT64_MAX, which must not wrap."""
    return vector([bound if magnitude(bound) <= END else max_dim(min_dim(bound, END), -END) for bound in bounds])


def wrap_negative(indices: Tensor, size: Operand) -> Tensor:
    """Indices counted from the front: the kernels take no negative ones."""
    if indices.dtype not in (I32, I64):
        raise InvalidModelError(f"its indices are {indices.dtype}, not int32 or int64")
    if indices.const is not None and indices.const.min(initial=0) >= 0:
        return indices
    if indices.dtype == I32 and indices.data is None:
        # TFLite Micro's SELECT_V2 takes no int32.
        return indices + arithmetic.cast(indices < 0, I32) * size
    return arithmetic.where(indices < 0, indices + size, indices)


def gather(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """`np.take`, for indices that are not negative."""
    axis = x.axis(axis)
    size = x.shape[axis]
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    if (known := indices.const) is not None and known.size:
        if known.min() < 0 or (isinstance(size, int) and known.max() >= size):
            raise InvalidModelError(f"an index is out of range for an axis of size {size}")
        folded = fold(lambda a, i: np.take(a, i, axis), [x, indices], shape, x.dtype, symbolic=True)
        if folded is not None:
            return folded
        first = int(known.flat[0])
        if np.array_equal(known.reshape(-1), np.arange(first, first + known.size)):
            # Accelerators take slices, and mostly not gathers.
            return reshape(narrow(x, axis, first, known.size), shape)
        indices = arithmetic.cast(indices, I32)
    if 0 in shape:
        return full(shape, 0, x.dtype)
    if indices.rank == 0:
        return squeeze(gather(x, flatten(indices), axis), [axis])
    if max(len(shape), x.rank) > rank_limit("Gather"):
        return reshape(gather(around(x, axis), flatten(indices), 1), shape)
    return emit("Gather", [x, indices], shape, axis=axis)


def pad(x: Tensor, pads: Sequence[tuple[Dim, Dim]], fill: Operand = 0, mode: str = "constant") -> Tensor:
    """Pad each axis by (before, after), neither negative. Modes: constant, reflect, edge and wrap."""
    padded = [axis for axis, pair in enumerate(pads) if tuple(pair) != (0, 0)]
    if not padded:
        return x
    shape = [as_size(size + before + after) for size, (before, after) in zip(x.shape, pads)]
    value = reshape(as_tensor(fill, x.dtype), [])
    if 0 in x.shape:
        return full(shape, value, x.dtype)
    if mode != "constant" and not (mode == "reflect" and _mirrors_once(x, pads)):
        for axis in padded:
            x = gather(x, _source_positions(x.shape[axis], pads[axis][0], shape[axis], mode), axis)
        return x
    if mode == "constant" and is_static(size for pair in pads for size in pair):
        folded = fold(lambda a, v: np.pad(a, pads, constant_values=v), [x, value], shape, x.dtype)  # type: ignore[arg-type]
        if folded is not None:
            return folded
    if x.rank > rank_limit("Pad"):
        for axis in padded:
            x = along(x, axis, lambda view, pair=pads[axis]: pad(view, [(0, 0), pair, (0, 0)], value, mode))  # type: ignore[misc]
        return x
    amounts = vector([pair[side] for side in (0, 1) for pair in pads])
    return emit("Pad", [x, amounts, value], shape, data=(0, 2), mode=mode)


def _mirrors_once(x: Tensor, pads: Sequence[tuple[Dim, Dim]]) -> bool:
    """Whether the padding is certain to be shorter than the axis: past that, old kernels read garbage."""
    return x.data is None and all(
        amount == 0 or is_nonnegative(size - 1 - amount) for size, pair in zip(x.shape, pads) for amount in pair
    )


def _source_positions(size: Dim, before: Dim, total: Dim, mode: str) -> Tensor:
    positions = arange(total) - before
    if mode == "edge":
        return arithmetic.clip(positions, 0, size - 1)
    if mode == "wrap":
        return positions % size
    if mode != "reflect":
        raise InvalidModelError(f"{mode!r} is not a padding mode")
    period = max_dim(2 * size - 2, 1)
    phase = positions % period
    return arithmetic.minimum(phase, as_tensor(period, I32) - phase)
