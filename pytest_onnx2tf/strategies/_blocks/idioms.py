"""What exporters make of one line of a model's code, and converters may take for one operator."""

from __future__ import annotations

import math

import numpy as np
from onnx import numpy_helper

from pytest_onnx2tf.strategies._blocks.entry import Block
from pytest_onnx2tf.strategies._blocks.layers import conv
from pytest_onnx2tf.strategies._blocks.writer import Miss, Writer
from pytest_onnx2tf.strategies._operators import binary, convolution, indexing, recurrent, unary
from pytest_onnx2tf.strategies._tensor import DrawnTensor, around_zero, is_one, is_static, require, resized


def _squeezed(b: Writer, x: DrawnTensor, axis: int) -> DrawnTensor:
    require(is_one(x.shape[axis]))
    return b.g.op("Squeeze", x, out=x.moved(resized(x.shape, axis)), axes=[b.g.written(axis, x.rank)])


def stack(b: Writer, x: DrawnTensor) -> DrawnTensor:
    axis = b.g.between(0, x.rank)
    parts = [x, *(b.g.operand(x.shape, x.dtype, run_time=0.7) for _ in range(b.g.choose(1, 1, 2)))]
    return b.concat([b.unsqueeze(part, axis) for part in parts], axis)


def unbind(b: Writer, x: DrawnTensor) -> DrawnTensor:
    g, axis = b.g, b.g.axis(x)
    count = g.between(2, 3)
    if not is_static(x.shape[axis]) or x.shape[axis] != count:
        x = conv(b, x, count) if axis == 1 and x.rank > 2 else b.fresh(*resized(x.shape, axis, count))
    if g.chance(0.6):
        parts = [_squeezed(b, part, axis) for part in b.split(x, axis, *[1] * count)]
    else:
        indices = [g.literal(index - count if g.chance(0.3) and g.opset >= 11 else index) for index in range(count)]
        parts = [g.op("Gather", x, index, out=x.moved(resized(x.shape, axis)), axis=axis) for index in indices]
    b.outputs += parts[:-1]
    return parts[-1]


def window_on_an_added_axis(b: Writer, x: DrawnTensor) -> DrawnTensor:
    """A window over one axis, as one over two. Old exporters and TensorFlow write it so."""
    axis = b.g.choose(2, 3)
    image = b.unsqueeze(x, axis)
    result = convolution.conv(b.g, image) if b.g.chance(0.7) else convolution.pool("MaxPool", b.g, image)
    return _squeezed(b, result, axis)


def spatial_attention(b: Writer, x: DrawnTensor) -> DrawnTensor:
    summary = b.concat([b.reduce("ReduceMean", x, [1]), b.reduce("ReduceMax", x, [1])], 1)
    return b.mul(x, b.curve("Sigmoid", conv(b, summary, 1, b.g.choose(3, 7))))


def image_preprocessing(b: Writer, x: DrawnTensor) -> DrawnTensor:
    """Bytes with the channels last, at times in BGR order, are normalized for the first layer."""
    g = b.g
    require(g.max_side >= 3)
    image = unary.cast_to(g, g.input((x.shape[0], *x.shape[2:], 3), "uint8", (0, 255)), x.dtype)
    image = b.transpose(b.div(image, 255.0), 0, 3, 1, 2)
    if g.chance(0.4):
        require(is_static(image.shape[1]))
        image = g.op("Gather", image, g.literal(range(image.shape[1])[::-1]), out=image.moved(image.shape), axis=1)
    image = b.div(b.sub(image, b.along(image, 1, (0.4, 0.5))), b.along(image, 1, (0.2, 0.3)))
    return conv(b, image, g.side(), 3, g.choose(1, 2))


def batch_first_recurrence(b: Writer, x: DrawnTensor) -> DrawnTensor:
    """PyTorch's layer: time comes first inside it, and the directions end up side by side."""
    states = recurrent.recurrent(b.g.choose("LSTM", "LSTM", "GRU", "RNN"), b.g, b.transpose(x, 1, 0, 2))
    steps, directions, batch, hidden = states.shape
    if directions == 1:
        return b.transpose(_squeezed(b, states, 1), 1, 0, 2)
    return b.transpose(b.reshape(b.transpose(states, 0, 2, 1, 3), steps, batch, 2 * hidden), 1, 0, 2)


def choice_by_comparison(b: Writer, x: DrawnTensor) -> DrawnTensor:
    """A maximum, a minimum or a magnitude, by Where."""
    g = b.g
    x = x if x.exact else b.fresh(*x.shape)
    is_magnitude = g.chance(0.3)
    other = b.neg(x) if is_magnitude else binary.fresh_partner(g, x)
    limit = b.number(0.0, x) if is_magnitude else other
    if b.misses(Miss.OPERAND):
        limit = g.operand(limit.shape, x.dtype)
    condition = DrawnTensor(binary.joint_shape(x, limit), "bool", (0, 1))
    g.op(g.choose("Greater", "Less", "GreaterOrEqual", "LessOrEqual"), x, limit, out=condition)
    return g.op("Where", condition, *g.shuffled([x, other]), out=x.moved(binary.joint_shape(condition, other), other))


def rounded_quotient(b: Writer, x: DrawnTensor) -> DrawnTensor:
    """`x // c`, `x % c`, a truncated quotient, and rounding by adding a half."""
    g, x = b.g, b.fresh(*x.shape)
    divisor, which = g.choose(0.25, 0.5, -0.5), g.choose("floor", "remainder", "truncate", "half up")
    inner = b.add(x, 0.5) if which == "half up" else b.div(x, divisor)
    inner.spread = True
    if which == "truncate":
        return unary.cast_to(g, unary.cast_to(g, inner, "int64"), x.dtype)
    whole = unary.step("Ceil" if b.misses(Miss.OPERATOR) else "Floor", g, inner)
    return b.sub(x, b.mul(whole, divisor)) if which == "remainder" else whole


def algebra(b: Writer, x: DrawnTensor) -> DrawnTensor:
    """Sums and products that a converter may gather, factor or cancel."""
    g = b.g
    y, z = (g.operand(binary.broadcasting_shape(g, x.shape, may_grow=False), x.dtype, run_time=0.6) for _ in "yz")
    which = g.choose("sum", "common factor", "blend", "negated", "distance", "magnitude", "root of a square")
    if which == "sum":
        return b.add(b.add(x, y), z)
    if which == "common factor":
        return b.add(b.mul(x, z), b.mul(y, z))
    if which == "blend":
        gate = b.curve("Sigmoid", z)
        return b.add(b.mul(gate, x), b.mul(b.sub(1.0, gate), y))
    if which == "negated":
        return b.neg(b.sub(x, y)) if g.chance(0.5) else b.binary(g.choose("Add", "Sub", "Max"), b.neg(x), y)
    if which == "distance":
        difference = b.sub(x, y)
        return b.mul(difference, difference)
    if which == "magnitude":
        return b.binary("Max", x, b.neg(x))
    square = b.power(b.fresh(*x.shape), 2)
    require(square.bounds[0] >= 0)
    return g.op("Sqrt", square, out=square.computed(square.shape, (0, math.sqrt(square.magnitude))))


def gram_matrix(b: Writer, x: DrawnTensor) -> DrawnTensor:
    """Both factors are one tensor."""
    flipped = b.transpose(x, *range(x.rank - 2), x.rank - 1, x.rank - 2)
    left, right = b.g.shuffled([x, flipped])
    return b.matmul(left, right)


def take_the_best(b: Writer, x: DrawnTensor) -> DrawnTensor:
    """The indices of one tensor's largest values pick from another."""
    g = b.g
    require(is_static(*x.shape))
    best = indexing.top_k(g, x if x.exact and x.spread else b.fresh(*x.shape))
    ranking = g.nodes[-1]
    axis = ranking.attributes.get("axis", -1)
    other = g.operand(x.shape, x.dtype, run_time=0.7)
    return g.op("GatherElements", other, ranking.outputs[1], out=other.moved(best.shape), axis=axis)


def expand_by_rule(b: Writer, x: DrawnTensor) -> DrawnTensor:
    """`x.expand(-1, n, -1)`: the model itself turns each -1 into 1."""
    g, axis, count = b.g, b.g.between(0, x.rank), b.g.side()
    x = b.unsqueeze(x, axis)
    wanted, target = (list(resized((fill,) * x.rank, axis, count)) for fill in (-1, 1))
    one = numpy_helper.from_array(np.ones(1, np.int64))
    ones = g.op("ConstantOfShape", g.literal([x.rank]), out=DrawnTensor.of_sizes([1] * x.rank), final=True, value=one)
    marks = g.op("Mul", ones, g.literal(-1), out=DrawnTensor.of_sizes([-1] * x.rank), final=True)
    is_kept = DrawnTensor((x.rank,), "bool", (0, 1), value=np.equal(wanted, -1))
    g.op("Equal", g.literal(wanted), marks, out=is_kept, final=True)
    sizes = g.op("Where", is_kept, ones, g.literal(wanted), out=DrawnTensor.of_sizes(target), final=True)
    return g.op("Expand", x, sizes, out=x.moved(resized(x.shape, axis, count)))


def tied_weights(b: Writer, x: DrawnTensor) -> DrawnTensor:
    """One constant with two readers that want it in different orders."""
    g, channels = b.g, x.shape[1]
    require(is_static(channels))
    if x.rank == 2:
        weights = g.weights([channels, channels], x.dtype, channels, run_time=0)
        hidden = b.matmul(x, weights)
        # Before opset 11, a Gemm needs a bias.
        if g.chance(0.5) or g.opset < 11:
            return b.matmul(hidden, b.transpose(weights, 1, 0))
        out = x.computed(x.shape, around_zero(channels * weights.magnitude * hidden.magnitude))
        return g.op("Gemm", hidden, weights, out=out, transB=1)
    y = conv(b, x, channels, 3)
    if g.chance(0.5):
        scale = b.along(x, g.choose(1, 1, -1))
        b.outputs.append(b.add(b.fresh(*x.shape), scale))
        return b.mul(y, scale)
    layer = g.nodes[-1]
    kernel = layer.inputs[1]
    assert kernel is not None
    out = x.computed(x.shape, around_zero(kernel.size // channels * kernel.magnitude * y.magnitude))
    return g.op("ConvTranspose", y, kernel, out=out, final=False, **layer.attributes)


BLOCKS = [
    Block(stack, weight=1.2),
    Block(unbind, weight=1.2),
    Block(window_on_an_added_axis, (3,)),
    Block(spatial_attention, (4, 4, 3), 0.6),
    Block(image_preprocessing, (4,), 0.8),
    Block(batch_first_recurrence, (3,)),
    Block(choice_by_comparison, weight=1.5),
    Block(rounded_quotient, weight=1.5),
    Block(algebra, weight=3.5),
    Block(gram_matrix),
    Block(take_the_best, weight=0.6),
    Block(expand_by_rule, weight=0.4),
    Block(tied_weights, (4, 4, 3, 2, 2), 3),
]
