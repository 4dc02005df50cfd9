"""Operators that few models have, and that converters therefore test least."""

from __future__ import annotations

import math

import numpy as np

from pytest_onnx2tf.strategies._operators.convolution import window
from pytest_onnx2tf.strategies._operators.entry import OperatorGenerator, from_rank
from pytest_onnx2tf.strategies._sketch import Sketch
from pytest_onnx2tf.strategies._tensor import DrawnTensor, Symbolic, around_zero, is_static, require, resized


def center_crop_pad(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    require(is_static(*x.shape))
    sizes = {axis: g.side(1) for axis in g.some(range(x.rank))}
    out = x.moved([sizes.get(axis, size) for axis, size in enumerate(x.shape)], DrawnTensor((), x.dtype, (0, 0)))
    return g.op("CenterCropPad", x, g.literal(list(sizes.values())), out=out, axes=g.all_written(sizes, x.rank))


def max_unpool(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    """Each element goes to a place in its own window."""
    require(is_static(*x.shape) and x.size <= 200)
    (batch, channels, height, width), side = x.shape, g.choose(2, 2, 3)
    places = [
        [(row * side + g.between(0, side - 1)) * width * side + n * side + g.between(0, side - 1) for n in range(width)]
        for row in range(batch * channels * height)
    ]
    indices = g.literal(np.reshape(places, x.shape), run_time=0.7)
    out = x.moved((batch, channels, height * side, width * side), DrawnTensor((), x.dtype, (0, 0)))
    return g.op("MaxUnpool", x, indices, out=out, kernel_shape=[side] * 2, strides=[side] * 2)


def col_to_im(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    image, channels = [g.side(), g.side()], g.between(1, min(2, g.max_side))
    frame = window(g, image)
    require(frame.auto_pad is None and frame.begins == frame.ends)
    taps = math.prod(frame.kernel)
    shape = (x.shape[0], channels * taps, math.prod(frame.output(image)))
    require(g.space.max_side is None or max(shape) <= g.space.max_side)
    columns, attributes = g.input(shape, x.dtype), frame.attributes(kernel_shape=None)
    out = columns.computed((x.shape[0], channels, *image), around_zero(taps * columns.magnitude))
    return g.op("Col2Im", columns, g.literal(image), g.literal(frame.kernel), out=out, **attributes)


def determinant(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    # A determinant near 0 is all rounding, unless there are larger ones beside it.
    size = min(g.between(2, 4), g.max_side)
    x = g.input((*x.shape[:-2], min(4, g.max_side), size, size), x.dtype)
    return g.op("Det", x, out=x.computed(x.shape[:-2], around_zero(math.factorial(size) * x.magnitude**size)))


def unique(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    require(is_static(*x.shape) and x.size <= 64)
    x, count = g.input(x.shape, x.dtype, (-3, 3)), Symbolic(1)
    first, inverse, counts = (DrawnTensor((size,), "int64", (0, x.size)) for size in (count, x.size, count))
    outs = [x.moved((count,)), first, inverse, counts][: g.between(1, 4)]
    return g.ops("Unique", x, outs=outs, final=True, sorted=g.maybe(0, 1))[0]


def affine_grid(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    batch, _, *sides = x.shape
    # ONNX Runtime and the spec differ on an axis of size 1.
    require(is_static(*x.shape) and min(sides) > 1)
    theta = g.operand((batch, len(sides), len(sides) + 1), x.dtype, run_time=1)
    out = x.computed((batch, *sides, len(sides)), around_zero(4 * theta.magnitude))
    return g.op("AffineGrid", theta, g.literal(x.shape), out=out, align_corners=g.maybe(0, 1))


def cross_entropy(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    classes, reduction = x.shape[1], g.maybe("none", "none", "sum", "mean")
    require(is_static(classes) and classes > 1 and x.spread and x.magnitude <= 4)
    labels = g.operand(resized(x.shape, 1), "int64", (0, classes - 1), run_time=0.7)
    weights = g.constant((classes,), x.dtype, (0.5, 2)) if g.chance(0.5) else None
    largest = 2 * (2 * x.magnitude + math.log(classes)) * (labels.size if reduction == "sum" else 1)
    out = x.computed(labels.shape if reduction == "none" else (), (0, largest))
    # A mean over labels that are all ignored is not defined.
    ignored = g.maybe(0, classes - 1) if reduction in ("none", "sum") else None
    return g.op("SoftmaxCrossEntropyLoss", x, labels, weights, out=out, reduction=reduction, ignore_index=ignored)


_FLOAT32 = ("float32",)

OPERATORS = [
    OperatorGenerator("CenterCropPad", center_crop_pad, _FLOAT32, from_rank(1), 0.3, names_axes=True),
    OperatorGenerator("MaxUnpool", max_unpool, _FLOAT32, (4,), 0.4, last_opset=21),
    OperatorGenerator("Col2Im", col_to_im, _FLOAT32, (3,), 1),
    OperatorGenerator("Det", determinant, _FLOAT32, (2, 3), 0.3),
    OperatorGenerator("Unique", unique, ("int64",), (1, 2), 2),
    OperatorGenerator("AffineGrid", affine_grid, _FLOAT32, (4, 5), 0.4),
    OperatorGenerator("SoftmaxCrossEntropyLoss", cross_entropy, _FLOAT32, (2, 3, 4), 0.3, names_axes=True),
]
