"""Quantized operators. Rounding is a step, so the scales are chosen to keep every value clear of a tie."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

from pytest_onnx2tf.strategies._operators.convolution import grouping, window
from pytest_onnx2tf.strategies._operators.entry import OperatorGenerator, from_rank
from pytest_onnx2tf.strategies._sketch import Sketch
from pytest_onnx2tf.strategies._tensor import (
    BYTE,
    LIMITS,
    DrawnShape,
    DrawnTensor,
    around_zero,
    is_static,
    require,
    resized,
)
from pytest_onnx2tf.strategies._values import Fill

# Dividing and multiplying by these is exact.
_SCALES = (2.0**-4, 2.0**-5, 2.0**-6)
# Without VNNI, ONNX Runtime's 8-bit products saturate on larger weights.
_WEIGHTS = {"int8": (-63, 63), "uint8": (0, 127)}


def usual_zero_point(g: Sketch, dtype: str) -> int:
    return g.choose(0, 128, 100, 7) if dtype == "uint8" else g.choose(0, 0, -20, 7)


def parameters(g: Sketch, shape: DrawnShape, dtype: str, axis: int | None) -> tuple[DrawnTensor, DrawnTensor]:
    """A scale and a zero point: for the whole tensor, or for each index of `axis`."""
    if axis is None:
        return g.literal(g.one_of(_SCALES), "float32"), g.literal(usual_zero_point(g, dtype), dtype)
    count, symmetric = shape[axis], dtype == "int8" and g.chance(0.7)
    require(is_static(count))
    zero_points = [0 if symmetric else usual_zero_point(g, dtype) for _ in range(count)]
    return g.literal([g.one_of(_SCALES) for _ in range(count)], "float32"), g.literal(zero_points, dtype)


def _per_axis(g: Sketch, x: DrawnTensor) -> int | None:
    return g.axis(x) if g.opset >= 13 and x.rank and g.chance(0.3) else None


def dequantized(
    g: Sketch, q: DrawnTensor, scale: DrawnTensor, zero_point: DrawnTensor, axis: int | None
) -> DrawnTensor:
    low, high = q.bounds[0] - zero_point.bounds[1], q.bounds[1] - zero_point.bounds[0]
    out = DrawnTensor(q.shape, "float32", around_zero(max(-low, high) * scale.magnitude), spread=False)
    return g.op("DequantizeLinear", q, scale, zero_point, out=out, axis=axis)


def quantize(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    # With hundreds of steps in the range, a computed value would too often be within rounding of one.
    x = x if x.exact and (x.spread or g.hard) else g.input(x.shape, x.dtype)
    dtype, axis = g.one_of(BYTE), _per_axis(g, x)
    scale, zero_point = parameters(g, x.shape, dtype, axis)
    if x.fill is Fill.GRID and axis is None:
        # These scales put values half-way between two steps.
        scale = g.literal(g.choose(0.5, 1.0), "float32")
    out = DrawnTensor(x.shape, dtype, LIMITS[dtype])
    if dtype == "uint8" and axis is None and g.chance(0.15):
        return g.op("QuantizeLinear", x, scale, out=out)
    q = g.op("QuantizeLinear", x, scale, zero_point, out=out, axis=axis and g.written(axis, x.rank))
    return dequantized(g, q, scale, zero_point, axis) if g.chance(0.7) and g.allows("DequantizeLinear") else q


def dequantize(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    axis = _per_axis(g, x)
    scale, zero_point = parameters(g, x.shape, x.dtype, axis)
    if g.chance(0.15):
        out = DrawnTensor(x.shape, "float32", around_zero(x.magnitude * scale.magnitude), spread=False)
        return g.op("DequantizeLinear", x, scale, out=out, axis=axis)
    return dequantized(g, x, scale, zero_point, axis)


def dequantize_blocks(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    """A scale for each block along an axis, of which the last may be short."""
    axis, block = g.axis(x), g.choose(2, 3, 4)
    require(g.opset >= 21 and is_static(*x.shape) and x.shape[axis] > block)
    shape = resized(x.shape, axis, math.ceil(x.shape[axis] / block))
    stored = g.operand(x.shape, g.one_of(BYTE), (0, 100), run_time=0.5)
    scales, zero_points = g.constant(shape, "float32", (0.01, 0.05)), g.constant(shape, stored.dtype, (0, 60))
    out = DrawnTensor(x.shape, "float32", around_zero(5), exact=False, spread=False)
    return g.op("DequantizeLinear", stored, scales, g.maybe(zero_points), out=out, axis=axis, block_size=block)


def stored_weights(g: Sketch, shape: DrawnShape, dtype: str) -> DrawnTensor:
    return g.constant(shape, dtype, _WEIGHTS[dtype])


def geometry(g: Sketch, x: DrawnTensor, is_conv: bool) -> tuple[DrawnShape, DrawnShape, int, dict[str, Any]]:
    """The shapes of the weights and of the result, the products in each sum, and the attributes."""
    if not is_conv:
        columns = g.side(1)
        return (x.shape[-1], columns), (*x.shape[:-1], columns), x.shape[-1], {}
    batch, channels, *sides = x.shape
    (groups, filters), frame = grouping(g, channels), window(g, sides)
    weights = (groups * filters, channels // groups, *frame.kernel)
    result = (batch, groups * filters, *frame.output(sides))
    return weights, result, math.prod(weights[1:]), frame.attributes(group=groups)


def on_dequantized_weights(op_type: str, g: Sketch, x: DrawnTensor) -> DrawnTensor:
    """A float operator whose weights are stored in 8 bits, as in a QDQ model."""
    shape, result, depth, attributes = geometry(g, x, op_type == "Conv")
    axis = g.maybe(0 if op_type == "Conv" else 1, since=13)
    stored = stored_weights(g, shape, g.choose("int8", "int8", "uint8"))
    weights = dequantized(g, stored, *parameters(g, shape, stored.dtype, axis), axis)
    out = x.computed(result, around_zero(depth * x.magnitude * weights.magnitude))
    return g.op(op_type, x, weights, out=out, **attributes)


def _as_bytes(g: Sketch, x: DrawnTensor, dtype: str) -> DrawnTensor:
    return x if x.dtype == dtype and g.nodes else g.input(x.shape, dtype, LIMITS[dtype])


def integer_product(op_type: str, g: Sketch, x: DrawnTensor) -> DrawnTensor:
    x = _as_bytes(g, x, "uint8")
    shape, result, depth, attributes = geometry(g, x, op_type == "ConvInteger")
    weights = stored_weights(g, shape, "uint8" if op_type == "ConvInteger" else g.one_of(BYTE))
    zero_points = [g.literal(usual_zero_point(g, tensor.dtype), tensor.dtype) for tensor in (x, weights)]
    out = DrawnTensor(result, "int32", around_zero(depth * 255 * 128))
    return g.op(op_type, x, weights, *zero_points[: g.between(0, 2)], out=out, **attributes)


def requantized_product(op_type: str, g: Sketch, x: DrawnTensor) -> DrawnTensor:
    x = _as_bytes(g, x, x.dtype if x.dtype in BYTE else g.one_of(BYTE))
    shape, result, depth, attributes = geometry(g, x, op_type == "QLinearConv")
    weights = stored_weights(g, shape, g.choose("int8", x.dtype))
    scale, zero_point = parameters(g, (), x.dtype, None)
    weight_scale, weight_zero_point = parameters(g, (), weights.dtype, None)
    # An integer sum over an odd divisor is never half-way between two integers.
    divisor = 2 * round(24 * math.sqrt(depth)) + 1
    out_scale = g.literal(scale.magnitude * weight_scale.magnitude * divisor, "float32")
    bias = g.constant(result[1:2], "int32", (-999, 999)) if op_type == "QLinearConv" and g.chance(0.6) else None
    operands = [x, scale, zero_point, weights, weight_scale, weight_zero_point, out_scale]
    operands.append(g.literal(usual_zero_point(g, x.dtype), x.dtype))
    return g.op(op_type, *operands, bias, out=DrawnTensor(result, x.dtype, LIMITS[x.dtype]), **attributes)


def dynamic_quantize(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    # Its scale comes from the data, so each element has a small chance of a tie.
    require(x.exact and x.spread and 1 < x.size <= 32)
    scale = DrawnTensor((), "float32", (0, x.magnitude), exact=False, spread=False)
    outs = [DrawnTensor(x.shape, "uint8", (0, 255)), scale, DrawnTensor((), "uint8", (0, 255))]
    return g.ops("DynamicQuantizeLinear", x, outs=outs)[0]


_SOURCES = ("float32", *BYTE)

OPERATORS = [
    OperatorGenerator("QuantizeLinear", quantize, ("float32",)),
    OperatorGenerator("DequantizeLinear", dequantize, BYTE, weight=15),
    OperatorGenerator("DequantizeLinear", dequantize_blocks, _SOURCES, (2, 3, 4), 0.8),
    OperatorGenerator("Conv", partial(on_dequantized_weights, "Conv"), ("float32",), (3, 4), 0.7),
    OperatorGenerator("MatMul", partial(on_dequantized_weights, "MatMul"), ("float32",), from_rank(2), 0.5),
    OperatorGenerator("MatMulInteger", partial(integer_product, "MatMulInteger"), _SOURCES, (2, 3, 4), 0.4),
    OperatorGenerator("ConvInteger", partial(integer_product, "ConvInteger"), _SOURCES, (3, 4), 0.3),
    OperatorGenerator("QLinearMatMul", partial(requantized_product, "QLinearMatMul"), _SOURCES, (2, 3, 4), 0.4),
    OperatorGenerator("QLinearConv", partial(requantized_product, "QLinearConv"), _SOURCES, (3, 4), 0.6),
    OperatorGenerator("DynamicQuantizeLinear", dynamic_quantize, ("float32",), from_rank(1), 0.5),
]
