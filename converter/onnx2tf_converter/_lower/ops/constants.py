"""Operators that make a tensor from nothing but attributes and sizes."""

from __future__ import annotations

import math

from onnx2tf_converter import _core as c
from onnx2tf_converter._core import Tensor
from onnx2tf_converter._errors import InvalidModelError
from onnx2tf_converter._lower.types import core_dtype


def Constant(
    *,
    value: Tensor | None = None,
    value_float: float | None = None,
    value_floats: list[float] | None = None,
    value_int: int | None = None,
    value_ints: list[int] | None = None,
) -> Tensor:
    forms = ((value, c.F32), (value_float, c.F32), (value_floats, c.F32), (value_int, c.I64), (value_ints, c.I64))
    given = [c.as_tensor(data, dtype) for data, dtype in forms if data is not None]  # type: ignore[arg-type]
    if len(given) != 1:
        raise InvalidModelError("it must have exactly one value attribute")
    return given[0]


def ConstantOfShape(shape: Tensor, *, value: Tensor | None = None) -> Tensor:
    return c.full(c.dims_of(shape), 0 if value is None else c.reshape(value, []))


def Shape(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return c.vector(x.shape[start:end], c.I64)


def Size(x: Tensor) -> Tensor:
    return c.reshape(c.vector([x.size], c.I64), [])


def Range(start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
    """`stash_type` is the precision for float16 ranges, which are computed in float32 in any case."""
    start, limit, delta = (c.reshape(bound, []) for bound in (start, limit, delta))
    if c.is_splat(delta, 0):
        raise InvalidModelError("its delta is 0")
    count: c.Dim
    if not start.is_float and delta.const is not None:
        count = c.range_size(c.dims_of(start)[0], c.dims_of(limit)[0], int(delta.const))
    elif start.const is not None and limit.const is not None and delta.const is not None:
        count = math.ceil((float(limit.const) - float(start.const)) / float(delta.const))
    elif start.is_float:
        (count,) = c.dims_of(_steps_within(limit - start, delta))
    else:
        (count,) = c.dims_of((limit - start + delta - c.sign(delta)) / delta)
    steps = c.arange(count, start.dtype)
    steps = steps if c.is_splat(delta, 1) else steps * delta
    return steps if c.is_splat(start, 0) else steps + start


def _steps_within(span: Tensor, delta: Tensor) -> Tensor:
    """ceil(span / delta), as the references get it in float64.

    In float32, a quotient just above a whole number rounds down to it. The remainder is exact, and shows that.
    """
    ratio, excess = span / delta, span % delta / delta
    whole = c.ceil(ratio)
    rounded_down = c.equal(ratio, whole) & (excess > 0) & (excess < 0.5)
    return c.cast(whole, c.I32) + c.cast(rounded_down, c.I32)


def _offsets(x: Tensor) -> Tensor:
    """Column minus row, over the last two axes."""
    return c.arange(x.shape[-1]) - c.arange(x.shape[-2])[:, None]


def EyeLike(x: Tensor, *, dtype: int | None = None, k: int = 0) -> Tensor:
    return c.cast(c.equal(_offsets(x), k), x.dtype if dtype is None else core_dtype(dtype))


def Trilu(x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Tensor:
    diagonal = 0 if k is None else c.cast(c.clip(c.reshape(k, []), -(2**31), 2**31 - 1), c.I32)
    return c.where(_offsets(x) >= diagonal if upper else _offsets(x) <= diagonal, x, 0)
