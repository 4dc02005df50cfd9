"""Reductions, arg-extremes and cumulative sums."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from onnx2tf_converter import _core as c
from onnx2tf_converter._core import Tensor, integers

_Reducer = Callable[[Tensor, Sequence[int], bool], Tensor]
# Past this, a sum of squares overflows.
_LARGEST_INT64_ROOT = 3.03e9


def _reduction(reducer: _Reducer) -> Callable[..., Tensor]:
    def lower(
        x: Tensor, axes: Tensor | Sequence[int] | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Tensor:
        given = [] if axes is None else sorted({x.axis(axis) for axis in c.ints_of(axes, "axes")})
        return reducer(x, given if given or noop_with_empty_axes else range(x.rank), bool(keepdims))

    return lower


def _in_float(reducer: _Reducer) -> _Reducer:
    """ONNX lets these take integers, and truncates the result."""
    return lambda x, axes, keepdims: c.cast(reducer(c.cast(x, c.F32), axes, keepdims), x.dtype)


def _log_sum_exp(x: Tensor, axes: Sequence[int], keepdims: bool) -> Tensor:
    # Shifting by the largest value keeps exp in range. An infinite shift would turn the result into NaN.
    shift = c.clip(c.reduce_max(x, axes), np.finfo(c.F32).min, np.finfo(c.F32).max)
    result = c.log(c.reduce_sum(c.exp(x - shift), axes)) + shift
    return result if keepdims else c.squeeze(result, axes)


def _sum(x: Tensor, axes: Sequence[int], keepdims: bool) -> Tensor:
    """Older XNNPACK leaves the sum of an empty axis unwritten, so a list that may be empty gains a zero.

    Several dynamic axes are an image's, where the copy would cost too much.
    """
    dynamic = [axis for axis in axes if isinstance(x.shape[axis], c.Expr)]
    if x.is_float and len(dynamic) == 1 and c.may_be_empty(x.shape[dynamic[0]]) and c.guards_empty_sizes():
        x = c.pad(x, [(0, 1) if axis in dynamic else (0, 0) for axis in range(x.rank)])
    return c.reduce_sum(x, axes, keepdims)


def _mean(x: Tensor, axes: Sequence[int], keepdims: bool) -> Tensor:
    """The mean of nothing is 0, as in ONNX Runtime. The kernel gives NaN."""
    count = c.product(x.shape[axis] for axis in axes)
    if x.is_float and c.may_be_empty(count) and c.guards_empty_sizes():
        return _sum(x, axes, keepdims) / c.max_dim(count, 1)
    return c.reduce_mean(x, axes, keepdims)


def _euclidean_norm(x: Tensor, axes: Sequence[int], keepdims: bool) -> Tensor:
    real = c.cast(x, c.F32)
    norm = c.sqrt(c.reduce_sum(real * real, axes, keepdims))
    if x.is_float:
        return norm
    wide = c.cast(x, c.I64)
    exact = integers.square_root(c.reduce_sum(wide * wide, axes, keepdims))
    return c.cast(c.where(norm < _LARGEST_INT64_ROOT, exact, c.cast(norm, c.I64)), x.dtype)


ReduceMax, ReduceMin, ReduceProd = (
    _reduction(functools.partial(c.reduce, f"Reduce{name}")) for name in ("Max", "Min", "Prod")
)
ReduceMean, ReduceSum = _reduction(_mean), _reduction(_sum)
ReduceL1 = _reduction(lambda x, axes, keepdims: c.reduce_sum(abs(x), axes, keepdims))
ReduceL2 = _reduction(_euclidean_norm)
ReduceLogSum = _reduction(_in_float(lambda x, axes, keepdims: c.log(c.reduce_sum(x, axes, keepdims))))
ReduceLogSumExp = _reduction(_in_float(_log_sum_exp))
ReduceSumSquare = _reduction(lambda x, axes, keepdims: c.reduce_sum(x * x, axes, keepdims))


def _arg_extreme(op_type: str) -> Callable[..., Tensor]:
    def lower(x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
        axis = x.axis(axis)
        if select_last_index:
            index = c.as_tensor(x.shape[axis] - 1, c.I32) - c.arg_extreme(op_type, c.flip(x, axis), axis)
        else:
            index = c.arg_extreme(op_type, x, axis)
        return c.cast(c.unsqueeze(index, [axis] if keepdims else []), c.I64)

    return lower


ArgMax, ArgMin = map(_arg_extreme, ("ArgMax", "ArgMin"))


def CumSum(x: Tensor, axis: Tensor, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    return c.cumsum(x, c.int_of(axis, "axis"), exclusive=bool(exclusive), reverse=bool(reverse))


def GlobalAveragePool(x: Tensor) -> Tensor:
    return c.reduce_mean(x, range(2, x.rank))


def GlobalMaxPool(x: Tensor) -> Tensor:
    return c.reduce_max(x, range(2, x.rank))
