"""Primitives that combine the elements along axes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from onnx2tf_converter._core.arithmetic import cast, equal
from onnx2tf_converter._core.builder import carrier, emit, fold, rank_limit
from onnx2tf_converter._core.dims import max_dim, product
from onnx2tf_converter._core.shaping import along, full, reshape
from onnx2tf_converter._core.tensor import BOOL, I32, I64, DType, Tensor, constant, normal_axes
from onnx2tf_converter._errors import InvalidModelError

_NUMPY: dict[str, Callable[..., Any]] = {
    "ReduceMax": np.max,
    "ReduceMean": np.mean,
    "ReduceMin": np.min,
    "ReduceProd": np.prod,
    "ReduceSum": np.sum,
}


def lowest(dtype: DType) -> float:
    return False if dtype == BOOL else -np.inf if dtype.kind == "f" else np.iinfo(dtype).min


def highest(dtype: DType) -> float:
    return True if dtype == BOOL else np.inf if dtype.kind == "f" else np.iinfo(dtype).max


def reduce(op_type: str, x: Tensor, axes: Sequence[int], keepdims: bool = True) -> Tensor:
    """ReduceSum, ReduceMean, ReduceProd, ReduceMax or ReduceMin. No axes reduce nothing."""
    axes = sorted(normal_axes(axes, x.rank))
    shape = [1 if axis in axes else size for axis, size in enumerate(x.shape) if keepdims or axis not in axes]
    count = product(x.shape[axis] for axis in axes)
    if count == 1:
        return reshape(x, shape)
    if count == 0:
        empty = {"ReduceMax": lowest(x.dtype), "ReduceMin": highest(x.dtype), "ReduceProd": 1}
        return full(shape, empty.get(op_type, 0), x.dtype)
    if op_type == "ReduceMean" and not x.is_float:
        return cast(reduce("ReduceSum", cast(x, I64), axes, keepdims) / max_dim(count, 1), x.dtype)
    symbolic = op_type in ("ReduceProd", "ReduceSum")
    folded = fold(lambda a: _NUMPY[op_type](a, tuple(axes), keepdims=keepdims), [x], shape, x.dtype, symbolic=symbolic)
    if folded is not None:
        return folded
    if x.rank > rank_limit(op_type):
        for axis in axes:
            x = along(x, axis, lambda view: reduce(op_type, view, [1]))
        return reshape(x, shape)
    return emit(op_type, [x], shape, axes=axes, keepdims=int(keepdims))


def reduce_sum(x: Tensor, axes: Sequence[int], keepdims: bool = True) -> Tensor:
    return reduce("ReduceSum", x, axes, keepdims)


def reduce_mean(x: Tensor, axes: Sequence[int], keepdims: bool = True) -> Tensor:
    return reduce("ReduceMean", x, axes, keepdims)


def reduce_max(x: Tensor, axes: Sequence[int], keepdims: bool = True) -> Tensor:
    return reduce("ReduceMax", x, axes, keepdims)


def arg_extreme(op_type: str, x: Tensor, axis: int) -> Tensor:
    """ArgMax or ArgMin, as int32 and without the axis. The first of equal elements wins."""
    axis = x.axis(axis)
    shape = (*x.shape[:axis], *x.shape[axis + 1 :])
    if x.shape[axis] == 0:
        raise InvalidModelError("an empty axis has no largest or smallest element")
    find = np.argmax if op_type == "ArgMax" else np.argmin
    if (folded := fold(lambda a: find(a, axis), [x], shape, I32)) is not None:
        return folded
    if carrier(op_type, x.dtype) is None:
        extreme = reduce("ReduceMax" if op_type == "ArgMax" else "ReduceMin", x, [axis])
        return arg_extreme("ArgMax", cast(equal(x, extreme), I32), axis)
    if x.rank > rank_limit(op_type):
        return reshape(along(x, axis, lambda view: arg_extreme(op_type, view, 1)[:, None]), shape)
    return emit(op_type, [x], shape, I32, axis=axis, keepdims=0)


def cumsum(x: Tensor, axis: int, *, exclusive: bool = False, reverse: bool = False) -> Tensor:
    axis = x.axis(axis)
    if not exclusive and not reverse and (folded := fold(lambda a: a.cumsum(axis), [x], x.shape, x.dtype)) is not None:
        return folded
    if x.rank > rank_limit("CumSum"):
        return along(x, axis, lambda view: cumsum(view, 1, exclusive=exclusive, reverse=reverse))
    return emit("CumSum", [x, constant(axis, I32)], x.shape, exclusive=int(exclusive), reverse=int(reverse))


def softmax(x: Tensor, axis: int) -> Tensor:
    axis = x.axis(axis)
    if 0 in x.shape:
        return x
    if x.rank > rank_limit("Softmax"):
        return along(x, axis, lambda view: softmax(view, 1))
    return emit("Softmax", [x], x.shape, axis=axis)
