"""Between floats and quantized integers."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from onnx import TensorProto

from onnx2tf_converter import _core as c
from onnx2tf_converter._core import Tensor
from onnx2tf_converter._core.own_scales import fake_quantize, own_scale, remember_reals
from onnx2tf_converter._core.packed import dequantize_packed
from onnx2tf_converter._core.quantized import cast_exact, dequantize_activation
from onnx2tf_converter._errors import ConversionError, InvalidModelError
from onnx2tf_converter._lower.types import type_name

# The dtype that holds each quantized type in the core, and its number of bits.
_LEVELS: dict[str, tuple[c.DType, int]] = {
    f"{sign}int{bits}": (np.dtype(f"{sign}int{max(bits, 8)}"), bits) for sign in ("", "u") for bits in (2, 4, 8, 16)
}
_PACKED = ("int2", "uint2", "int4", "uint4")
_WHOLE_BYTES = ("int8", "uint8", "int16", "uint16")


def saturate_to(x: Tensor, zero_point: Tensor, name: str) -> Tensor:
    """Round, shift and clip to the integer type of that name."""
    if name not in _LEVELS:
        raise ConversionError(f"TFLite has no kernels for the element type {name}", hint="Quantize to int8 or uint8.")
    dtype, bits = _LEVELS[name]
    low = 0 if dtype.kind == "u" else -(2 ** (bits - 1))
    rounded = c.round_even(x)
    shifted = rounded if c.is_splat(zero_point, 0) else rounded + c.cast(zero_point, c.F32)
    return cast_exact(c.clip(shifted, low, low + 2**bits - 1), dtype)


def on_axis(parameter: Tensor, x: Tensor, axis: int) -> Tensor:
    """One value, or one for each entry of an axis, in the shape that broadcasts to `x`."""
    if parameter.size == 1:
        return c.reshape(parameter, [])
    if parameter.rank != 1:
        raise InvalidModelError(f"a scale or zero point of shape {list(parameter.shape)} does not fit one axis")
    axis = x.axis(axis)
    if c.is_static(parameter.shape):
        c.same_size(parameter.shape[0], x.shape[axis])
    return c.reshape(parameter, parameter.shape + (1,) * (x.rank - axis - 1))


def _apply(
    operation: Callable[[Tensor, Tensor, Tensor], Tensor],
    x: Tensor,
    parameters: tuple[Tensor, Tensor],
    axis: int,
    block_size: int,
) -> Tensor:
    """`operation(x, scale, zero_point)`, with the parameters laid out by tensor, by axis or by block."""
    if block_size < 0:
        raise InvalidModelError(f"its block_size is {block_size}")
    if not block_size or all(parameter.size == 1 for parameter in parameters):
        return operation(x, *(on_axis(parameter, x, axis) for parameter in parameters))
    axis = x.axis(axis)
    size = x.shape[axis]
    blocks = c.ceil_div(size, block_size)
    for parameter in parameters:
        if parameter.size != 1:
            c.with_shape(parameter, [*x.shape[:axis], blocks, *x.shape[axis + 1 :]], "scale or zero point")
    padded = c.pad(x, [(0, (blocks * block_size - size) * (at == axis)) for at in range(x.rank)])
    grouped = c.reshape(padded, [*x.shape[:axis], blocks, block_size, *x.shape[axis + 1 :]])
    result = operation(grouped, *(c.reshape(p, []) if p.size == 1 else c.unsqueeze(p, [axis + 1]) for p in parameters))
    return c.narrow(c.reshape(result, padded.shape), axis, 0, size)


def QuantizeLinear(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    """`saturate` applies only to float8 types, which are refused."""
    declared = output_dtype or (TensorProto.UINT8 if zero_point is None else zero_point.declared)
    name = type_name(declared) if declared or zero_point is None else str(zero_point.dtype)  # type: ignore[arg-type]
    if precision not in (0, TensorProto.FLOAT, TensorProto.FLOAT16):
        raise ConversionError(f"it divides in {type_name(precision)}", hint="Use float32 as its precision.")
    if scale.const is not None and not np.isfinite(scale.const).all():
        raise ConversionError(
            "its scale is not finite, so ONNX does not define the result",
            hint="Leave tensors that hold Inf, such as attention masks, out of the quantization.",
        )

    def rounded(value: Tensor) -> Tensor:
        value = c.cast(value, c.F32)
        return c.elementwise("RoundToHalf", value) if precision == TensorProto.FLOAT16 else value

    def quantize(x: Tensor, scale: Tensor, zero_point: Tensor) -> Tensor:
        own = None
        if x.const is None:
            c.current().model_quantizes.add("static")
            own = own_scale(scale, zero_point, np.dtype(name)) if name in _WHOLE_BYTES else None
        if own is None:
            return saturate_to(rounded(rounded(x) / rounded(scale)), zero_point, name)
        reals = fake_quantize(c.cast(x, c.F32), own)
        levels = saturate_to(reals / scale, zero_point, name)
        remember_reals(levels, reals, own)
        return levels

    result = _apply(quantize, x, (scale, c.constant(0.0) if zero_point is None else zero_point), axis, block_size)
    result.declared = declared
    return result


def DequantizeLinear(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    """`output_dtype` is a float type, and the core computes them all in float32."""
    if zero_point is not None and zero_point.dtype != x.dtype:
        raise InvalidModelError(f"its input is {x.dtype} and its zero point {zero_point.dtype}")
    parameters = scale, c.constant(0, x.dtype) if zero_point is None else zero_point
    packed = x.const is not None and x.rank > 0 and type_name(x.declared or 0) in _PACKED
    operation = dequantize_packed if packed and not c.current().target.requantizes else dequantize_activation
    return _apply(operation, x, parameters, axis, block_size)


def DynamicQuantizeLinear(x: Tensor) -> list[Tensor]:
    axes = range(x.rank)
    low = c.minimum(c.reduce("ReduceMin", x, axes, keepdims=False), 0)
    high = c.maximum(c.reduce_max(x, axes, keepdims=False), 0)
    scale = (high - low) / 255
    # For an input of zeros ONNX Runtime takes a scale of 1. A select here would split XNNPACK's part of the graph.
    scale += c.relu(1 - c.ceil(scale))
    zero_point = saturate_to(-low / scale, c.constant(0.0), "uint8")
    levels = saturate_to(x / scale, zero_point, "uint8")
    if x.const is None:
        c.current().model_quantizes.add("dynamic")
        c.current().computed["dynamic", levels.value, zero_point.value] = x
        c.current().computed["dynamic scale", levels.value] = scale
    return [levels, scale, zero_point]


def dynamic_source(levels: Tensor, zero_point: Tensor | None) -> tuple[Tensor, Tensor] | None:
    """The floats and the scale behind the results of a DynamicQuantizeLinear, if a hybrid kernel is to replace it."""
    builder = c.current()
    if zero_point is None or not builder.target.requantizes:
        return None
    x = builder.computed.get(("dynamic", levels.value, zero_point.value))
    return None if x is None else (x, builder.computed["dynamic scale", levels.value])
