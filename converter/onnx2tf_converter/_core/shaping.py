"""Primitives that rearrange, repeat or create elements."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from onnx2tf_converter import _core, _graph
from onnx2tf_converter._core.builder import emit, fold, rank_limit
from onnx2tf_converter._core.dims import Dim, Expr, as_size, broadcast, ceil_div, is_static, max_dim, product, same_size
from onnx2tf_converter._core.sizes import vector
from onnx2tf_converter._core.tensor import F32, I32, DType, Operand, Tensor, as_tensor, constant, normal_axes
from onnx2tf_converter._errors import InvalidModelError


def reshape(x: Tensor, shape: Sequence[Dim]) -> Tensor:
    """One size may be -1. A size of 0 is an empty axis."""
    dims = _resolve(x, list(shape))
    if dims == x.shape:
        return x
    if x.data is not None and is_static(dims):
        return Tensor(dims, x.dtype, x.data.reshape(dims))
    if (empty := fold(np.reshape, [x], dims, x.dtype)) is not None:
        return empty
    dynamic = sum(isinstance(dim, Expr) for dim in dims)
    inferable = dynamic == 1 and 0 not in dims
    result = emit("Reshape", [x, vector([-1 if inferable and isinstance(dim, Expr) else dim for dim in dims])], dims)
    result.reshaped_from = x
    return result


def _resolve(x: Tensor, dims: list[Dim]) -> tuple[Dim, ...]:
    asked = list(dims)
    if dims.count(-1) == 1:
        left, others = list(x.shape), []
        # Cancelling equal sizes first keeps the quotient as simple as the sizes are.
        for dim in dims:
            if dim in left and dim != 0:
                left.remove(dim)
            elif dim != -1:
                others.append(dim)
        if 0 not in others:
            dims[dims.index(-1)] = product(left) // product(others)
    fixed = [dim for dim in dims if not isinstance(dim, Expr)]
    if min(fixed, default=0) < 0 or (is_static([*dims, *x.shape]) and product(dims) != x.size):
        raise InvalidModelError(f"a tensor of shape {list(x.shape)} cannot be reshaped to {asked}")
    return tuple(map(as_size, dims))


def with_shape(x: Tensor, shape: Sequence[Dim | None], name: str) -> Tensor:
    """An operand with the sizes that its specification gives it, so that equal ones are known to be equal.

    None stands for any size.
    """
    pairs = [(own, own if size is None else size) for own, size in zip(x.shape, shape)]
    if x.rank != len(shape) or any(is_static(pair) and pair[0] != pair[1] for pair in pairs):
        wanted = ", ".join("any" if size is None else str(size) for size in shape)
        raise InvalidModelError(f"its input {name} has the shape {list(x.shape)}, not [{wanted}]")
    return reshape(x, [same_size(size, own) for own, size in pairs])


def flatten(x: Tensor) -> Tensor:
    return reshape(x, [x.size])


def squeeze(x: Tensor, axes: Sequence[int]) -> Tensor:
    axes = normal_axes(axes, x.rank)
    if any(not isinstance(x.shape[axis], Expr) and x.shape[axis] != 1 for axis in axes):
        raise InvalidModelError(f"the axes {axes} of the shape {list(x.shape)} are not of size 1")
    return reshape(x, [dim for axis, dim in enumerate(x.shape) if axis not in axes])


def unsqueeze(x: Tensor, axes: Sequence[int]) -> Tensor:
    shape = list(x.shape)
    for axis in sorted(normal_axes(axes, x.rank + len(axes))):
        shape.insert(axis, 1)
    return reshape(x, shape)


def around(x: Tensor, axis: int) -> Tensor:
    """`x` at rank 3, with `axis` in the middle."""
    return reshape(x, [product(x.shape[:axis]), x.shape[axis], product(x.shape[axis + 1 :])])


def along(x: Tensor, axis: int, operation: Callable[[Tensor], Tensor]) -> Tensor:
    """Apply an operation on one axis at rank 3, where it is axis 1. This brings any rank within a kernel's."""
    result = operation(around(x, axis))
    return reshape(result, [*x.shape[:axis], result.shape[1], *x.shape[axis + 1 :]])


def transpose(x: Tensor, perm: Sequence[int]) -> Tensor:
    perm = tuple(perm)
    if sorted(perm) != list(range(x.rank)):
        raise InvalidModelError(f"{list(perm)} is not a permutation of {x.rank} axes")
    shape = _graph.permuted(x.shape, perm)
    if perm == tuple(range(x.rank)):
        return x
    if x.data is not None:
        return Tensor(shape, x.dtype, x.data.transpose(perm))
    if x.rank > rank_limit("Transpose"):
        return reshape(_transpose_merged(x, perm), shape)
    return emit("Transpose", [x], shape, perm=perm)


def _transpose_merged(x: Tensor, perm: tuple[int, ...]) -> Tensor:
    """The transposed elements, in any shape, by transposes within the rank limit."""
    order = [axis for axis in range(x.rank) if x.shape[axis] != 1]
    wanted = [axis for axis in perm if axis in order]
    sizes = x.shape
    while order != wanted:
        # Place as long a prefix of the wanted order as one transpose can. Placing one more axis needs rank 4.
        for count in range(len(wanted), 0, -1):
            step = wanted[:count] + [axis for axis in order if axis not in wanted[:count]]
            runs: list[list[int]] = []
            for axis in step:
                if not runs or order.index(axis) != order.index(runs[-1][-1]) + 1:
                    runs.append([])
                runs[-1].append(axis)
            if len(runs) <= rank_limit("Transpose"):
                break
        stored = sorted(runs, key=lambda run: order.index(run[0]))
        x = reshape(x, [product(sizes[axis] for axis in run) for run in stored])
        x, order = transpose(x, [stored.index(run) for run in runs]), step
    return x


def move_axis(x: Tensor, source: int, destination: int) -> Tensor:
    perm = [axis for axis in range(x.rank) if axis != x.axis(source)]
    perm.insert(x.axis(destination), x.axis(source))
    return transpose(x, perm)


def concat(parts: Sequence[Tensor], axis: int) -> Tensor:
    if len({(part.rank, part.dtype) for part in parts}) != 1:
        raise InvalidModelError(f"{', '.join(map(str, parts[:8]))} differ in rank or dtype, so they cannot be joined")
    axis = parts[0].axis(axis)
    parts = [part for part in parts if part.shape[axis] != 0] or parts[:1]
    if len(parts) == 1:
        return parts[0]
    columns = enumerate(zip(*(part.shape for part in parts)))
    shape = [sum(dims) if at == axis else same_size(*dims) for at, dims in columns]
    folded = fold(lambda *arrays: np.concatenate(arrays, axis), parts, shape, parts[0].dtype, symbolic=True)
    if folded is not None:
        return folded
    if len(shape) > rank_limit("Concat"):
        return reshape(concat([around(part, axis) for part in parts], 1), shape)
    return emit("Concat", parts, shape, data=range(len(parts)), axis=axis)


def stack(parts: Sequence[Tensor], axis: int) -> Tensor:
    return concat([unsqueeze(part, [axis]) for part in parts], axis)


def split(x: Tensor, sizes: Sequence[Dim], axis: int) -> list[Tensor]:
    axis = x.axis(axis)
    same_size(sum(sizes), x.shape[axis])
    sizes = [as_size(size) for size in sizes]
    if is_static(sizes) and min(map(int, sizes)) < 0:
        raise InvalidModelError(f"{sizes} are not sizes")
    shapes = [(*x.shape[:axis], size, *x.shape[axis + 1 :]) for size in sizes]
    if x.rank > rank_limit("Split"):
        return [reshape(part, shape) for part, shape in zip(split(around(x, axis), sizes, 1), shapes)]
    if x.data is None and len(sizes) > 1 and is_static(sizes) and 0 not in (*sizes, *x.shape):
        return _core.emit_many("Split", [x], [(shape, None) for shape in shapes], axis=axis, split=sizes)
    starts = itertools.accumulate(sizes, initial=0)
    return [_core.narrow(x, axis, start, size) for start, size in zip(starts, sizes)]


def tile(x: Tensor, repeats: Sequence[Dim]) -> Tensor:
    if len(repeats) != x.rank:
        raise InvalidModelError(f"{len(repeats)} repeats do not fit rank {x.rank}")
    shape = [as_size(dim * count) for dim, count in zip(x.shape, repeats)]
    if all(count == 1 for count in repeats):
        return x
    if (folded := fold(lambda a: np.tile(a, list(map(int, repeats))), [x], shape, x.dtype, symbolic=True)) is not None:
        return folded
    if _core.avoids("TILE"):
        for axis in [axis for axis, count in enumerate(repeats) if count != 1]:
            x = _core.gather(x, arange(shape[axis]) % max_dim(x.shape[axis], 1), axis)
        return x
    if x.rank > rank_limit("Tile"):
        for axis, count in enumerate(repeats):
            x = along(x, axis, lambda view, count=count: tile(view, [1, count, 1]))  # type: ignore[misc]
        return x
    return emit("Tile", [x, vector(repeats)], shape)


def expand(x: Tensor, shape: Sequence[Dim]) -> Tensor:
    """Broadcast `x` against `shape`."""
    dims = broadcast(x.shape, [as_size(dim) for dim in shape])
    x = reshape(x, (1,) * (len(dims) - x.rank) + x.shape)
    if x.shape == dims:
        return x
    folded = fold(lambda a: np.broadcast_to(a, tuple(map(int, dims))), [x], dims, x.dtype, symbolic=True)
    if folded is not None:
        return folded
    if x.rank > rank_limit("Expand"):
        for axis, dim in enumerate(dims):
            x = along(x, axis, lambda view, dim=dim: expand(view, [1, dim, 1]))  # type: ignore[misc]
        return x
    # Older BROADCAST_TO kernels crash on an empty result, and a symbolic size may turn out to be 0.
    if _core.avoids("BROADCAST_TO") or not (is_static(dims) or _core.avoids("TILE")):
        return reshape(tile(x, [1 if own == dim else dim // max_dim(own, 1) for dim, own in zip(dims, x.shape)]), dims)
    return emit("Expand", [x, vector(dims)], dims)


def full(shape: Sequence[Dim], fill: Operand, dtype: DType = F32) -> Tensor:
    return expand(as_tensor(fill, dtype), shape)


def arange(count: Dim, dtype: DType = I32) -> Tensor:
    """0, 1, ..., count - 1; empty where `count` is not positive."""
    count = max_dim(count, 0)
    if (folded := fold(lambda: np.arange(int(count)), [], [count], dtype)) is not None:
        return folded
    bounds = [constant(0, I32), as_tensor(count, I32), constant(1, I32)]
    return _core.cast(emit("Range", bounds, [count]), dtype)


def range_size(start: Dim, stop: Dim, step: int) -> Dim:
    return max_dim(ceil_div(stop - start, step) if step > 0 else ceil_div(start - stop, -step), 0)
