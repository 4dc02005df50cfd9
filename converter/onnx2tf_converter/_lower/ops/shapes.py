"""Operators that reshape, reorder, join or repeat."""

from __future__ import annotations

from collections.abc import Sequence

from onnx2tf_converter import _core as c
from onnx2tf_converter._core import Tensor
from onnx2tf_converter._errors import ConversionError, InvalidModelError


def Identity(x: Tensor) -> Tensor:
    return x


def Dropout(
    x: Tensor,
    ratio: Tensor | float | None = None,
    training_mode: Tensor | None = None,
    *,
    seed: int = 0,
    is_test: int = 1,
    outputs: Sequence[bool],
    opset: int,
) -> list[Tensor]:
    trains = training_mode is not None and not c.is_splat(training_mode, False)
    if trains and not (isinstance(ratio, Tensor) and c.is_splat(ratio, 0)):
        raise ConversionError("it may run in training mode, which is random", hint="Export the model in eval mode.")
    return [x, c.full(x.shape, 1, c.BOOL if opset >= 10 else x.dtype)] if any(outputs[1:]) else [x]


def Reshape(x: Tensor, shape: Tensor | Sequence[int], *, allowzero: int = 0) -> Tensor:
    dims = c.dims_of(shape)
    if not allowzero:
        if 0 in dims[x.rank :]:
            raise InvalidModelError(f"the shape {dims} copies an axis that the input lacks")
        dims = [x.shape[axis] if dim == 0 else dim for axis, dim in enumerate(dims)]
    open_axes = [axis for axis, dim in enumerate(dims) if isinstance(dim, c.Expr) and not dim.nonnegative]
    if not open_axes:
        return c.reshape(x, dims)
    # These sizes come from data, so each may turn out to be 0 or -1. The kernel resolves a -1.
    entries = [c.vector([dim]) for dim in dims]
    for axis in open_axes:
        if not allowzero and axis < x.rank:
            entries[axis] = c.where(c.equal(entries[axis], 0), x.shape[axis], entries[axis])
    result = [None if axis in open_axes or dim == -1 else dim for axis, dim in enumerate(dims)]
    return c.emit("Reshape", [x, c.concat(entries, 0)], result)


def Flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    axis = x.rank if axis == x.rank else x.axis(axis)
    return c.reshape(x, [c.product(x.shape[:axis]), c.product(x.shape[axis:])])


def Squeeze(x: Tensor, axes: Tensor | Sequence[int] | None = None) -> Tensor:
    # An empty list means the same as none, to ONNX Runtime.
    if axes is not None and (given := c.ints_of(axes, "axes")):
        return c.squeeze(x, sorted({x.axis(axis) for axis in given}))
    if not c.is_static(x.shape):
        raise ConversionError(
            "without axes, the rank of its result depends on run-time sizes",
            hint="Name the axes in the model (x.squeeze(dim)), or fix the sizes with input_shapes (--shape).",
        )
    return c.reshape(x, [dim for dim in x.shape if dim != 1])


def Unsqueeze(x: Tensor, axes: Tensor | Sequence[int]) -> Tensor:
    return c.unsqueeze(x, c.ints_of(axes, "axes"))


def Transpose(x: Tensor, *, perm: Sequence[int] | None = None) -> Tensor:
    return c.transpose(x, range(x.rank)[::-1] if perm is None else perm)


def Concat(*parts: Tensor, axis: int = 1) -> Tensor:
    return c.concat(parts, axis)


def Split(
    x: Tensor,
    split: Tensor | Sequence[int] | None = None,
    *,
    axis: int = 0,
    num_outputs: int | None = None,
    outputs: Sequence[bool],
) -> list[Tensor]:
    size, count = x.shape[x.axis(axis)], len(outputs)
    if isinstance(split, Tensor) and split.is_float:
        # Opset 1 gives the sizes in the type of `x`.
        split = c.cast(split, c.I32)
    if split is not None and (sizes := c.dims_of(split)):
        pass
    elif num_outputs is None:
        sizes = [size // count] * count
    else:
        chunk = c.ceil_div(size, count)
        sizes = [c.max_dim(c.min_dim(chunk, size - index * chunk), 0) for index in range(count)]
    if len(sizes) != count or num_outputs not in (None, count):
        raise InvalidModelError(f"it has {count} outputs for {num_outputs or len(sizes)} parts")
    return c.split(x, sizes, axis)


def Expand(x: Tensor, shape: Tensor) -> Tensor:
    return c.expand(x, c.dims_of(shape))


def Tile(x: Tensor, repeats: Tensor, axis: Tensor | None = None) -> Tensor:
    if axis is not None:
        # Opset 1 repeats along one axis, and gives both numbers in the type of `x`.
        along, count = x.axis(c.int_of(c.cast(axis, c.I32), "axis")), c.dim_of(c.cast(repeats, c.I32), "tiles")
        return c.tile(x, [count if at == along else 1 for at in range(x.rank)])
    return c.tile(x, c.dims_of(repeats))
