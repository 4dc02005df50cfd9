"""Shapes computed at run time, as exporters write them for a model with symbolic sizes."""

from __future__ import annotations

import math

import numpy as np
from onnx import numpy_helper

from pytest_onnx2tf.strategies._export import element_type
from pytest_onnx2tf.strategies._operators.entry import OperatorGenerator, from_rank
from pytest_onnx2tf.strategies._sketch import Sketch
from pytest_onnx2tf.strategies._tensor import ANY, NUMBER, REAL, DrawnTensor, derived, product, require, span


def _shape_of(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    return g.op("Shape", x, out=DrawnTensor.of_sizes(x.shape), final=True)


def shape(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    start, end = g.maybe(1, -1, -2, since=15), g.maybe(-1, 2, 9, since=15)
    require(x.shape[start:end])
    return g.op("Shape", x, out=DrawnTensor.of_sizes(x.shape[start:end]), start=start, end=end)


def size(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    return g.op("Size", x, out=DrawnTensor.of_sizes(x.size))


def reshape_by_shape(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    """`x.reshape(x.shape[i], ..., -1)`."""
    require(x.size)
    axes = list(range(g.between(1, x.rank - 1))) if g.chance(0.7) else [g.axis(x)]
    leading = [x.shape[axis] for axis in axes]
    picked = g.op("Gather", _shape_of(g, x), g.literal(axes), out=DrawnTensor.of_sizes(leading), final=True)
    target = g.op("Concat", picked, g.literal([-1]), out=DrawnTensor.of_sizes([*leading, -1]), final=True, axis=0)
    rest = product([size for axis, size in enumerate(x.shape) if axis not in axes])
    return g.op("Reshape", x, target, out=x.moved([*leading, derived(rest, *x.shape)]))


def expand_as(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    row = g.operand(x.shape[-1:], x.dtype)
    return g.op("Expand", row, _shape_of(g, x), out=row.moved(x.shape))


def constant_of_shape(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    sizes = _shape_of(g, x) if g.allows("Shape") else g.literal(x.shape)
    fill = g.maybe(1, 3, -2.5 if x.dtype in REAL else -2)
    out = DrawnTensor(x.shape, "float32" if fill is None else x.dtype, (fill or 0, fill or 0), spread=False)
    value = None if fill is None else numpy_helper.from_array(np.array([fill], x.dtype))
    return g.op("ConstantOfShape", sizes, out=out, value=value)


def range_(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    axis, delta = g.axis(x), g.choose(1, 1, 2)
    length = x.shape[axis]
    if g.allows("Shape") and g.allows("Gather"):
        limit = g.op("Gather", _shape_of(g, x), g.literal(axis), out=DrawnTensor.of_sizes(length), final=True)
    else:
        limit = g.literal(length)
    out = DrawnTensor((derived(len(range(0, length, delta)), length),), "int64", (0, length))
    if g.chance(0.25):
        return g.op("Range", limit, g.literal(0), g.literal(-delta), out=out)
    return g.op("Range", g.literal(0), limit, g.literal(delta), out=out)


def stepped_range(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    """From any start in any steps, to a limit that need not be on one. Halves and quarters add up exactly."""
    unit = 0.25 if x.dtype in REAL else 1
    start, delta, count = unit * g.between(-6, 6), unit * g.choose(1, 2, 3, 5, -1, -3), g.side(1)
    limit = start + (count - 1) * delta + math.copysign(unit * g.between(1, round(abs(delta) / unit)), delta)
    operands = [g.literal(number, x.dtype, run_time=0.3) for number in (start, limit, delta)]
    return g.op("Range", *operands, out=DrawnTensor((count,), x.dtype, span([start, limit]), spread=False), final=True)


def constant(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    return as_constant_node(g, g.constant(x.shape, x.dtype))


def as_constant_node(g: Sketch, initializer: DrawnTensor) -> DrawnTensor:
    require(initializer.dtype in REAL or g.opset >= 9)
    value = initializer.data()
    out = DrawnTensor(value.shape, initializer.dtype, initializer.bounds, spread=initializer.spread, value=value)
    short = {"float32": "value_float", "int64": "value_int"}.get(initializer.dtype)
    if short and value.ndim < 2 and value.size and g.opset >= 12 and g.chance(0.5):
        return g.op("Constant", out=out, final=False, **{short + "s" * value.ndim: value.tolist()})
    return g.op("Constant", out=out, value=numpy_helper.from_array(value))


def eye_like(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    dtype = g.maybe("float32", "int64")
    out = DrawnTensor(x.shape, dtype or x.dtype, (0, 1), spread=False)
    return g.op("EyeLike", x, out=out, k=g.maybe(-1, 1, 2), dtype=dtype and element_type(dtype))


OPERATORS = [
    OperatorGenerator("Shape", shape, ANY, from_rank(1), 0.4, names_axes=True),
    OperatorGenerator("Size", size, NUMBER, weight=0.1),
    OperatorGenerator("Reshape", reshape_by_shape, ANY, from_rank(2), 1.2, names_axes=True),
    OperatorGenerator("Expand", expand_as, NUMBER, from_rank(1), 0.3),
    OperatorGenerator("ConstantOfShape", constant_of_shape, NUMBER, from_rank(1), 0.3),
    OperatorGenerator("Range", range_, NUMBER, from_rank(1), 0.3),
    OperatorGenerator("Range", stepped_range, ("float32", "int32", "int64"), weight=0.4),
    OperatorGenerator("Constant", constant, NUMBER, weight=0.1),
    OperatorGenerator("EyeLike", eye_like, ("float32", "int64"), (2,), 0.3),
]
