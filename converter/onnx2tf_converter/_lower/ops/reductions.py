"""Reductions, arg-extremes and cumulative sums."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from onnx2tf_converter import _core as c
from onnx2tf_converter._core import Tensor

_Reducer = Callable[[Tensor, Sequence[int], bool], Tensor]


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


ReduceMax, ReduceMean, ReduceMin, ReduceProd, ReduceSum = (
    _reduction(functools.partial(c.reduce, f"Reduce{name}")) for name in ("Max", "Mean", "Min", "Prod", "Sum")
)
ReduceL1 = _reduction(lambda x, axes, keepdims: c.reduce_sum(abs(x), axes, keepdims))
ReduceL2 = _reduction(_in_float(lambda x, axes, keepdims: c.sqrt(c.reduce_sum(x * x, axes, keepdims))))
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
