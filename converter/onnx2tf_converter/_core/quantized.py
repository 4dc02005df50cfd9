"""Quantized integers as floats, without widening stored weights in the file."""

from __future__ import annotations

import numpy as np

from onnx2tf_converter import _graph
from onnx2tf_converter._core.arithmetic import cast, is_splat
from onnx2tf_converter._core.builder import current, emit, reserve
from onnx2tf_converter._core.own_scales import fake_quantize, own_scale, reals_of
from onnx2tf_converter._core.shaping import reshape
from onnx2tf_converter._core.tensor import F32, I8, U8, DType, Tensor, constant
from onnx2tf_converter._graph import Array


def cast_exact(x: Tensor, dtype: DType) -> Tensor:
    """Cast floats that are whole and within `dtype`. A cast back to float then costs nothing."""
    result = cast(x, dtype)
    if result.value is not None:
        current().computed["cast", result.value, x.dtype] = x
    return result


def _signed(array: Array) -> Array:
    """XNNPACK unpacks only int8 weights ahead of time. Shifting the zero point too keeps the meaning."""
    if array.dtype == I8:
        return array
    reserve(array.shape, 1)
    return (array ^ 0x80).view(I8)


def dequantize(x: Tensor, scale: Tensor, zero_point: Tensor) -> Tensor:
    """`(x - zero_point) * scale` in float32. The two parameters broadcast to `x`."""
    builder = current()
    if x.const is not None and x.rank:
        builder.model_quantizes.add("weights")
    if x.const is not None and scale.const is not None and zero_point.const is not None and builder.target.requantizes:
        # Quantization finds these integers again, whatever has been folded into them by then.
        return constant((x.const.astype(F32) - zero_point.const.astype(F32)) * scale.const)
    if x.const is not None and x.rank and x.const.size and x.dtype in (I8, U8):
        # Much of the time the zero points are all alike, and then need no axis.
        if zero_point.const is not None and is_splat(zero_point, zero_point.const.flat[0]):
            zero_point = constant(zero_point.const.flat[0])
        if (stored := _dequantize_stored(x, scale, zero_point)) is not None:
            return stored
        levels = _dequantize_stored(x, constant(1.0), constant(0, x.dtype))
        assert levels is not None
    elif x.const is not None and x.rank and x.const.size and x.dtype.itemsize == 2:
        levels = emit("Cast", [x], x.shape, F32, data=(), to=_graph.ir_dtype(F32))
    else:
        levels = cast(x, F32)
    centred = levels if is_splat(zero_point, 0) else levels - cast(zero_point, F32)
    return centred if is_splat(scale, 1) else centred * scale


def dequantize_activation(x: Tensor, scale: Tensor, zero_point: Tensor) -> Tensor:
    """`dequantize`, which also tells the integer kernels of the scale."""
    own = own_scale(scale, zero_point, x.dtype) if x.const is None else None
    if own is None:
        return dequantize(x, scale, zero_point)
    reals = reals_of(x, own)
    return fake_quantize(dequantize(x, scale, zero_point) if reals is None else reals, own)


def _dequantize_stored(x: Tensor, scale: Tensor, zero_point: Tensor) -> Tensor | None:
    """The core's DequantizeLinear, if the parameters are constant and vary along one axis at most."""
    if x.const is None or scale.const is None or zero_point.const is None or not (scale.const > 0).all():
        return None
    scales, zeros = np.broadcast_arrays(scale.const, _signed(zero_point.const))
    axes = [x.rank - scales.ndim + axis for axis, size in enumerate(scales.shape) if size > 1]
    if len(axes) > 1:
        return None
    parameters = [reshape(constant(array), [array.size] * len(axes)) for array in (scales, zeros)]
    operands = [constant(_signed(x.const)), *parameters]
    return emit("DequantizeLinear", operands, x.shape, F32, data=(), axis=axes[0] if axes else 0)
