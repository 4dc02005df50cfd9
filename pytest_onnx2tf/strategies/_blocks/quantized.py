"""Regions of a quantized model, where each operator stands between DequantizeLinear and QuantizeLinear.

The scales that come in are powers of two, so sums and products of the values are exact. The scale that goes out is an
odd multiple of their smallest step, so that no result lies half-way between two integers.
"""

from __future__ import annotations

import math

from pytest_onnx2tf.strategies._blocks.entry import Block
from pytest_onnx2tf.strategies._blocks.writer import Miss, Writer
from pytest_onnx2tf.strategies._operators import convolution, movement, quantized, unary
from pytest_onnx2tf.strategies._sketch import Sketch
from pytest_onnx2tf.strategies._tensor import BYTE, LIMITS, DrawnTensor, around_zero, require

_STEP = 2.0**-6


def _rounded(g: Sketch, x: DrawnTensor, scale: float, zero_point: int, dtype: str) -> DrawnTensor:
    parameters = g.literal(scale, "float32"), g.literal(zero_point, dtype)
    stored = g.op("QuantizeLinear", x, *parameters, out=DrawnTensor(x.shape, dtype, LIMITS[dtype]))
    return quantized.dequantized(g, stored, *parameters, None)


def _entering(g: Sketch, shape: tuple[int, ...], dtype: str, scale: float = _STEP) -> DrawnTensor:
    zero_point = quantized.usual_zero_point(g, dtype)
    if g.chance(0.5):
        return _rounded(g, g.input(shape, "float32"), scale, zero_point, dtype)
    stored = g.input(shape, dtype, LIMITS[dtype])
    return quantized.dequantized(g, stored, g.literal(scale, "float32"), g.literal(zero_point, dtype), None)


def _leaving(g: Sketch, x: DrawnTensor, scale: float, dtype: str) -> DrawnTensor:
    """A converter may drop the activation only where the zero point makes the range do its work."""
    if g.chance(0.4):
        x = g.op("Relu", x, out=x.computed(x.shape, (0, x.magnitude)))
    elif g.chance(0.25):
        x = unary.clip_to(g, x, *g.choose((0.0, 6.0), (0.0, 1.0), (-1.0, 1.0)))
    zero_point = g.choose(int(LIMITS[dtype][0]), quantized.usual_zero_point(g, dtype))
    return _rounded(g, x, scale, zero_point, dtype)


def quantized_layer(b: Writer, x: DrawnTensor) -> DrawnTensor:
    g, dtype = b.g, b.g.one_of(BYTE)
    x, op_type = _entering(g, x.shape, dtype), "Conv" if x.rank > 2 and g.chance(0.8) else "MatMul"
    shape, result, depth, attributes = quantized.geometry(g, x, op_type == "Conv")
    require(depth <= 256)
    axis = g.maybe(0 if op_type == "Conv" else 1, since=13)
    if axis is not None and b.misses(Miss.AXIS):
        axis = 1 - axis
    stored = quantized.stored_weights(g, shape, "int8")
    scales, zero_points = quantized.parameters(g, shape, "int8", axis)
    operands = [x, quantized.dequantized(g, stored, scales, zero_points, axis)]
    if op_type == "Conv" and axis != 1 and g.chance(0.7):
        assert scales.value is not None
        # By convention, and not by the spec, a bias has the product of the two scales.
        bias_scales = g.literal(scales.value * _STEP * (4 if b.misses(Miss.CONSTANT) else 1), "float32")
        bias = g.constant(result[1:2], "int32", (-3000, 3000))
        out = DrawnTensor(bias.shape, "float32", around_zero(3000 * bias_scales.magnitude), spread=False)
        operands.append(g.op("DequantizeLinear", bias, bias_scales, out=out, axis=axis))
    out = x.computed(result, around_zero(depth * x.magnitude * operands[1].magnitude + 12))
    y = g.op(op_type, *operands, out=out, final=False, **attributes)
    return _leaving(g, y, _STEP * scales.bounds[0] * (2 * round(60 * math.sqrt(depth)) + 1), dtype)


def quantized_arithmetic(b: Writer, x: DrawnTensor) -> DrawnTensor:
    """Two operands with scales of their own."""
    g, dtype = b.g, b.g.one_of(BYTE)
    left, right = _entering(g, x.shape, dtype), _entering(g, x.shape, dtype, g.choose(_STEP, 2 * _STEP, 2 * _STEP))
    op_type = g.choose("Add", "Add", "Sub", "Mul", "Concat", "Concat")
    if op_type == "Concat":
        return _leaving(g, b.concat([left, right], g.axis(x)), _STEP * g.choose(1, 3), dtype)
    y = g.op(op_type, left, right, out=left.computed(x.shape, around_zero(32)))
    return _leaving(g, y, _STEP**2 * 129 if op_type == "Mul" else _STEP * 3, dtype)


def requantized(b: Writer, x: DrawnTensor) -> DrawnTensor:
    """Around an operator that only moves values, or around none, equal parameters cancel and others do not."""
    g, dtype = b.g, b.g.one_of(BYTE)
    scale = g.choose(_STEP, 4 * _STEP, 16 * _STEP)
    zero_point = quantized.usual_zero_point(g, dtype)
    y = _rounded(g, g.input(x.shape, "float32"), scale, zero_point, dtype)
    between = g.choose(None, None, None, "MaxPool", movement.transpose, movement.reshape, movement.pad, unary.clip)
    if between == "MaxPool":
        require(y.rank > 2)
        y = convolution.pool("MaxPool", g, y)
    elif callable(between):
        y = between(g, y)
    if b.misses(Miss.CONSTANT):
        scale *= 3
    if b.misses(Miss.CONSTANT):
        zero_point = g.choose(3, 120)
    if b.misses(Miss.OPERATOR):
        dtype, zero_point = ("uint8", 0) if dtype == "int8" else ("int8", 0)
    return _rounded(g, y, scale, zero_point, dtype)


def quantized_in_training(b: Writer, x: DrawnTensor) -> DrawnTensor:
    """Float weights that are rounded in the graph, or rounding written out as arithmetic."""
    g = b.g
    if g.chance(0.5):
        steps = b.div(b.fresh(*x.shape), _STEP * g.choose(4, 16))
        steps.spread = True
        limit = g.choose(3.0, 7.0, 127.0)
        return b.mul(b.clip(unary.step("Round", g, steps), -limit - 1, limit), 4 * _STEP)
    op_type = "Conv" if x.rank > 2 else "MatMul"
    shape, result, depth, attributes = quantized.geometry(g, x, op_type == "Conv")
    # Some lie outside the range, and saturate.
    weights = _rounded(g, g.constant(shape, "float32", (-2.5, 2.5)), _STEP, g.choose(0, 0, 7), "int8")
    out = x.computed(result, around_zero(depth * x.magnitude * weights.magnitude))
    return g.op(op_type, x, weights, out=out, final=False, **attributes)


def dynamically_quantized(b: Writer, x: DrawnTensor) -> DrawnTensor:
    """A product as ONNX Runtime's dynamic quantizer writes it."""
    g = b.g
    x = b.fresh(g.between(1, 3), g.side())
    quantized.dynamic_quantize(g, x)
    stored, scale, zero_point = g.nodes[-1].outputs
    weights = quantized.stored_weights(g, (x.shape[1], g.side()), "int8")
    out = DrawnTensor((x.shape[0], weights.shape[1]), "int32", around_zero(x.shape[1] * 255 * 70))
    sums = g.op("MatMulInteger", stored, weights, zero_point, g.literal(g.choose(0, 0, 7), "int8"), out=out)
    scales = b.mul(scale, g.constant(g.choose((), weights.shape[1:]), "float32", (0.005, 0.02)))
    return b.mul(unary.cast_to(g, sums, "float32"), scales)


BLOCKS = [
    Block(quantized_layer, (4, 4, 4, 3, 2), 2.8),
    Block(quantized_arithmetic, weight=2.2),
    Block(requantized, weight=2),
    Block(quantized_in_training, weight=1.2),
    Block(dynamically_quantized, (2,), 0.6),
]
