"""Weights of up to four bits, which the file stores two to a byte."""

from __future__ import annotations

from onnx2tf_converter._core.arithmetic import cast, is_splat
from onnx2tf_converter._core.builder import current, emit
from onnx2tf_converter._core.tensor import F32, I8, U8, Tensor, constant
from onnx2tf_converter._graph import Array


def stored_levels(levels: Array, bits: int) -> Tensor:
    """Signed int8 numbers that need only `bits` bits, as floats. The runtime widens them, so the file stays small."""
    if current().target.requantizes or not levels.size:
        current().fold_budget += 2 * levels.size * F32.itemsize
        return constant(levels, F32)
    operands = [constant(levels), constant(1.0), constant(0, I8)]
    return emit("DequantizeLinear", operands, levels.shape, F32, data=(), axis=0, bits=4 if bits <= 4 else 8)


def dequantize_packed(x: Tensor, scale: Tensor, zero_point: Tensor) -> Tensor:
    """`(x - zero_point) * scale`, for stored weights of a type of up to four bits."""
    middle = 8 if x.dtype == U8 else 0
    levels = _less_middle(x, middle)
    return (levels if is_splat(zero_point, middle) else levels - _less_middle(zero_point, middle)) * scale


def _less_middle(x: Tensor, middle: int) -> Tensor:
    if x.const is None or x.rank == 0:
        return cast(x, F32) - middle
    return stored_levels(x.const.astype(I8) - middle, 4)
