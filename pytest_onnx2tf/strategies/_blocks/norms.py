"""Norms and softmax, written out."""

from __future__ import annotations

import math
from collections.abc import Sequence

from pytest_onnx2tf.strategies._blocks.entry import Block
from pytest_onnx2tf.strategies._blocks.writer import Miss, Writer
from pytest_onnx2tf.strategies._operators.normalization import deviates
from pytest_onnx2tf.strategies._tensor import Bounds, DrawnTensor, around_zero, is_static, require


def _count(x: DrawnTensor, axes: Sequence[int]) -> int:
    return math.prod(x.shape[axis] for axis in axes)


def _epsilon(b: Writer, x: DrawnTensor, count: int) -> float:
    """Only a large one shows in the result. A small one magnifies rounding, unless the values deviate."""
    return b.g.choose(1e-5, 1e-6, 1e-3, 0.1, 0.5) if deviates(b.g, x, count) else b.g.choose(0.1, 0.5)


def _over_root(b: Writer, x: DrawnTensor, squares: DrawnTensor, epsilon: float, known: Bounds) -> DrawnTensor:
    """x / sqrt(squares + epsilon)."""
    g = b.g
    if b.misses(Miss.ORDER):
        require(squares.bounds[0] >= 0)
        root = g.op("Sqrt", squares, out=squares.computed(squares.shape, (0, math.sqrt(squares.bounds[1]))))
        return b.div(x, b.add(root, max(epsilon, 0.1)))
    total = b.add(squares, epsilon)
    spelling = g.choose("div", "div", "div", "reciprocal", "one over", "power")
    if spelling == "power":
        require(total.bounds[0] > 0)
        out = total.computed(total.shape, (total.bounds[1] ** -0.5, total.bounds[0] ** -0.5))
        return b.mul(x, g.op("Pow", total, g.literal(-0.5, x.dtype), out=out), known)
    root = b.curve("Sqrt", total)
    if spelling == "div":
        return b.div(x, root, known)
    return b.mul(x, b.curve("Reciprocal", root) if spelling == "reciprocal" else b.div(1.0, root), known)


def _standardized(b: Writer, x: DrawnTensor, axes: Sequence[int]) -> DrawnTensor:
    count = _count(x, axes)
    epsilon, mean = _epsilon(b, x, count), b.reduce("ReduceMean", x, axes)
    centred = b.sub(x, mean)
    # Some exporters subtract the mean once for each of its two uses.
    variance = b.reduce("ReduceMean", b.power(b.sub(x, mean) if b.g.chance(0.15) else centred, 2), axes)
    return _over_root(b, centred, variance, epsilon, around_zero(math.sqrt(count)))


def _scale_and_shift(b: Writer, x: DrawnTensor, axis: int) -> DrawnTensor:
    kind = b.g.choose("both", "both", "both", "scale", "neither")
    if kind == "neither":
        return x
    scaled = b.mul(x, b.along(x, axis))
    return b.add(scaled, b.along(scaled, axis)) if kind == "both" else scaled


def layer_norm(b: Writer, x: DrawnTensor) -> DrawnTensor:
    """Over the last axis or two, over the channels as in ConvNeXt, or over the image as an instance norm."""
    last = x.rank - 1
    axes = b.g.choose(*[[last]] * 4, [1], [last - 1, last], list(range(min(2, last), x.rank)), [b.g.axis(x)])
    return _scale_and_shift(b, _standardized(b, x, axes), axes[-1] if len(axes) == 1 else b.g.choose(1, last))


def rms_norm(b: Writer, x: DrawnTensor) -> DrawnTensor:
    axis = b.g.choose(x.rank - 1, x.rank - 1, b.g.axis(x))
    epsilon, squares = _epsilon(b, x, x.shape[axis]), b.reduce("ReduceMean", b.power(x, 2), [axis])
    unit = _over_root(b, x, squares, epsilon, around_zero(math.sqrt(x.shape[axis])))
    scale = b.along(unit, axis)
    return b.mul(unit, b.add(scale, 1.0) if b.g.chance(0.2) else scale)


def group_norm(b: Writer, x: DrawnTensor) -> DrawnTensor:
    """PyTorch's: an instance norm over each group."""
    g, (batch, channels, *sides) = b.g, x.shape
    require(is_static(channels, *sides))
    groups = g.one_of([count for count in range(1, channels + 1) if channels % count == 0])
    count = channels // groups * math.prod(sides)
    epsilon, grouped = _epsilon(b, x, count), b.reshape(x, batch, groups, count)
    require(is_static(grouped.shape[1]))
    scale, bias = (g.literal([b.usually(value)] * grouped.shape[1], x.dtype) for value in (1.0, 0.0))
    if b.misses(Miss.CONSTANT_SHAPE):
        scale, bias = (g.constant(grouped.shape[1:2], x.dtype) for _ in range(2))
    out = x.computed(grouped.shape, around_zero(2 * math.sqrt(grouped.shape[2]) + 2))
    unit = g.op("InstanceNormalization", grouped, scale, bias, out=out, epsilon=epsilon)
    if g.chance(0.4):
        sizes = g.op("Shape", x, out=DrawnTensor.of_sizes(x.shape), final=True)
        return _scale_and_shift(b, g.op("Reshape", unit, sizes, out=unit.moved(x.shape)), 1)
    return _scale_and_shift(b, b.reshape(unit, *x.shape), 1)


def l2_normalize(b: Writer, x: DrawnTensor) -> DrawnTensor:
    g, axis = b.g, b.axis(x, b.g.choose(1, -1))
    floor = g.choose(1e-12, 1e-4, 1.0, 2.0) if x.spread and x.magnitude <= 2 else g.choose(1.0, 2.0)
    if g.chance(0.4):
        squares = b.reduce("ReduceSum", b.power(x, 2), [axis])
        floored = b.binary(g.choose("Max", "Add"), squares, floor)
        return b.div(x, b.curve("Sqrt", floored), (-1, 1))
    shape = [1 if n == axis else size for n, size in enumerate(x.shape)]
    out = x.computed(shape, (0, math.sqrt(x.shape[axis]) * x.magnitude))
    length = b.clip(g.op("ReduceL2", x, out=out, axes=[g.written(axis, x.rank)]), floor, None)
    if g.chance(0.5):
        sizes = g.op("Shape", x, out=DrawnTensor.of_sizes(x.shape), final=True)
        length = g.op("Expand", length, sizes, out=length.moved(x.shape))
    return b.div(x, length, (-1, 1))


def softmax(b: Writer, x: DrawnTensor) -> DrawnTensor:
    """Softmax and its logarithm."""
    g, axes = b.g, [b.g.axis(x)]
    spelling = g.choose("shifted", "shifted", "plain", "log of softmax", "log")
    require(x.magnitude <= 4)
    if spelling == "log of softmax":
        shares = b.softmax(x, axes[0])
        require(shares.bounds[0] >= 0)
        return g.op("Log", shares, out=x.computed(x.shape, (-2 * x.magnitude - math.log(x.size), 0)))
    shifted = x if spelling == "plain" else b.sub(x, b.reduce("ReduceMax", x, axes), (-2 * x.magnitude, 0))
    powers = b.curve("Exp", shifted)
    total = b.reduce("ReduceSum", powers, axes)
    return b.sub(shifted, b.curve("Log", total)) if spelling == "log" else b.div(powers, total, (0, 1))


def moments(b: Writer, x: DrawnTensor) -> DrawnTensor:
    """A mean from a sum, a variance, and a squared distance."""
    axes = b.g.choose([b.g.axis(x)], list(range(min(2, x.rank - 1), x.rank)))
    which = b.g.choose("mean", "variance", "distance")
    if which == "mean":
        return b.div(b.reduce("ReduceSum", x, axes, keep=b.g.chance(0.5)), float(_count(x, axes)))
    if which == "variance":
        require(deviates(b.g, x, _count(x, axes)))
        return b.sub(b.reduce("ReduceMean", b.power(x, 2), axes), b.power(b.reduce("ReduceMean", x, axes), 2))
    squares = b.power(b.sub(x, b.g.operand(x.shape, x.dtype, run_time=0.7)), 2)
    return b.reduce("ReduceSum", squares, axes, keep=b.g.chance(0.5))


def frozen_batch_norm(b: Writer, x: DrawnTensor) -> DrawnTensor:
    """The statistics are constants, and the root is left for the converter to take."""
    variance = b.along(x, 1, (0.01, 0.5))
    centred = b.sub(x, b.along(x, 1))
    unit = _over_root(b, centred, variance, b.g.choose(1e-3, 0.1), around_zero(10 * centred.magnitude))
    return _scale_and_shift(b, unit, 1)


def log_sum_exp(b: Writer, x: DrawnTensor) -> DrawnTensor:
    require(x.magnitude <= 4)
    axes = [b.g.axis(x)]
    if b.g.chance(0.5):
        return b.curve("Log", b.reduce("ReduceSum", b.curve("Exp", x), axes, keep=b.g.chance(0.5)))
    largest = b.reduce("ReduceMax", x, axes)
    total = b.reduce("ReduceSum", b.curve("Exp", b.sub(x, largest, (-2 * x.magnitude, 0))), axes)
    return b.add(b.curve("Log", total), largest)


def cosine_similarity(b: Writer, x: DrawnTensor) -> DrawnTensor:
    axes, other = [b.g.choose(1, x.rank - 1)], b.g.operand(x.shape, x.dtype, run_time=0.7)
    terms = b.mul(x, other), b.power(x, 2), b.power(other, 2)
    products, squares, other_squares = (b.reduce("ReduceSum", term, axes) for term in terms)
    return b.div(products, b.curve("Sqrt", b.clip(b.mul(squares, other_squares), 0.25, None)), (-1, 1))


BLOCKS = [
    Block(layer_norm, weight=6),
    Block(rms_norm, weight=2.5),
    Block(group_norm, (4, 4, 3, 5), 1.5),
    Block(l2_normalize, weight=2),
    Block(softmax, weight=2),
    Block(moments, weight=1.2),
    Block(frozen_batch_norm, weight=1),
    Block(log_sum_exp, weight=1),
    Block(cosine_similarity, weight=0.5),
]
