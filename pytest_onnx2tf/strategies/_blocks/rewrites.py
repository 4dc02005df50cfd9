"""What an optimizer simplifies: nodes that do nothing, repeat one another, cancel, or read only constants."""

from __future__ import annotations

import functools

import numpy as np

from pytest_onnx2tf.strategies._blocks.entry import Block
from pytest_onnx2tf.strategies._blocks.writer import Miss, Writer
from pytest_onnx2tf.strategies._operators import binary, convolution, movement, shape_arithmetic, table, unary
from pytest_onnx2tf.strategies._tensor import DrawnTensor, is_static, require, resized, same_shape

_ANY_RANK = (4, 4, 4, 3, 3, 2, 5)
_MERGEABLE = (
    *("Transpose", "Transpose", "Reshape", "Slice", "Slice", "Slice", "Pad", "Pad", "Concat", "Concat", "Gather"),
    *("Clip", "Clip", "LeakyRelu", "Neg", "Tile", "Expand", "Unsqueeze", "Squeeze", "Split", "Pow", "MatMul"),
    *("ReduceMean", "ReduceSum", "ReduceMax", "MaxPool", "AveragePool", "Resize", "Softmax", "BatchNormalization"),
)
_NEIGHBOURS = (
    *(("Unsqueeze", "Squeeze"), ("Squeeze", "Unsqueeze"), ("Concat", "Slice"), ("Concat", "Split")),
    *(("Concat", "Gather"), ("Pad", "Slice"), ("Slice", "Pad"), ("Transpose", "MatMul"), ("Transpose", "Gemm")),
    *(("MatMul", "Transpose"), ("Transpose", "Reshape"), ("Reshape", "Transpose"), ("Expand", "Add")),
    *(("Tile", "Mul"), ("Relu", "Clip"), ("Clip", "Relu"), ("MaxPool", "Relu"), ("AveragePool", "Relu")),
    *(("Mul", "MaxPool"), ("Add", "Relu"), ("Sub", "Clip"), ("Mul", "Clip"), ("Div", "Relu"), ("Mul", "Softmax")),
    *(("Add", "Softmax"), ("Neg", "ReduceMax"), ("Abs", "ReduceSum"), ("Pow", "Sqrt"), ("Exp", "Log")),
    *(("Sqrt", "Reciprocal"), ("ReduceMean", "Unsqueeze"), ("Shape", "Gather"), ("Pad", "ReduceMean")),
)
_NAMING_AXES = (
    *("Split", "Split", "Gather", "Gather", "Slice", "Concat", "Pad", "Tile", "Softmax", "ArgMax", "TopK", "CumSum"),
    *("ReduceMean", "ReduceMax", "Flatten", "Squeeze", "Unsqueeze", "Expand", "PRelu", "Add", "LayerNormalization"),
)
_FOLDED = (
    *("Div", "Div", "Div", "Mod", "Mod", "Cast", "Cast", "Round", "Floor", "Pow", "Sub", "Mul", "Where", "Slice"),
    *("Slice", "Gather", "Transpose", "Reshape", "Unsqueeze", "Concat", "Expand", "Tile", "ReduceSum", "Clip"),
)


def nothing_arithmetic(b: Writer, x: DrawnTensor) -> DrawnTensor:
    op_type, neutral = b.g.choose(("Add", 0.0), ("Sub", 0.0), ("Mul", 1.0), ("Mul", 1.0), ("Div", 1.0), ("Mul", 0.0))
    if b.g.chance(0.6):
        return b.binary(op_type, x, neutral)
    # Neutral values still change the shape, if they broadcast.
    shape = binary.broadcasting_shape(b.g, x.shape)
    require(is_static(*shape))
    return b.binary(op_type, x, b.g.literal(np.full(shape, neutral), x.dtype))


def same_shape_movement(b: Writer, x: DrawnTensor) -> DrawnTensor:
    """It keeps the shape, and so looks as if it did nothing."""
    g, axis = b.g, b.g.axis(x)
    size, kind = x.shape[axis], g.choose("reverse", "reverse", "shift", "gather", "transpose", "pool")
    require(is_static(size))
    if kind == "reverse":
        return b.slice(x, {axis: slice(-1, -(2**63) + 1, -1) if g.chance(0.8) else slice(0, None)})
    if kind == "shift":
        pads = [0] * 2 * x.rank
        pads[axis], pads[axis + x.rank] = g.shuffled([1, -1])
        require(size > 1)
        return g.op("Pad", x, out=x.moved(x.shape, DrawnTensor((), x.dtype, (0, 0))), pads=pads)
    if kind == "gather":
        return g.op("Gather", x, g.literal(g.shuffled(range(size))), out=x.moved(x.shape), axis=axis)
    if kind == "transpose":
        perm = g.shuffled(range(x.rank))
        require(same_shape(x.shape, tuple(x.shape[n] for n in perm)))
        return movement.permuted(g, x, perm)
    # A window of one element does nothing either, unless it strides.
    require(x.rank > 2 and is_static(*x.shape[2:]))
    stride, ones = g.choose(1, 2), [1] * (x.rank - 2)
    out = x.computed([*x.shape[:2], *(len(range(0, side, stride)) for side in x.shape[2:])], x.bounds)
    return g.op(g.choose("MaxPool", "AveragePool"), x, out=out, kernel_shape=ones, strides=[stride] * len(ones))


def constant_chain(b: Writer, x: DrawnTensor) -> DrawnTensor:
    """Arithmetic with constants, which a converter may gather into one step. Integer division does not allow it."""
    g = b.g
    if g.chance(0.25):
        x = g.input(x.shape, g.choose("int64", "int32"), (-40, 40))
        for op_type in g.choose(("Div", "Mul"), ("Mul", "Div"), ("Div", "Div"), ("Add", "Div")):
            factor = g.literal(g.choose(2, 3, 4, -2, 8), x.dtype)
            x = g.op(op_type, x, factor, out=x.computed(x.shape, (-8 * x.magnitude, 8 * x.magnitude)))
        return x
    for _ in range(g.choose(2, 2, 3)):
        op_type = g.choose("Add", "Sub", "Sub", "Mul", "Mul", "Div")
        constant = g.choose(2.0, 0.5, -1.0, 3.0) if g.chance(0.6) else b.along(x, g.axis(x), (0.5, 2))
        x = b.sub(constant, x) if op_type == "Sub" and g.chance(0.5) else b.binary(op_type, x, constant)
    return x


def repeated_operator(b: Writer, x: DrawnTensor) -> DrawnTensor:
    op_type = b.g.one_of(_MERGEABLE)
    return table.apply(op_type, b.g, table.apply(op_type, b.g, x))


def neighbours(b: Writer, x: DrawnTensor) -> DrawnTensor:
    """Two operators that cancel, merge or commute at some of their attributes."""
    first, second = b.g.one_of(_NEIGHBOURS)
    return table.apply(second, b.g, table.apply(first, b.g, x))


def in_another_layout(b: Writer, x: DrawnTensor) -> DrawnTensor:
    """An operator that names an axis, where a converter holds the axes in another order or wants to."""
    g = b.g
    generate = functools.partial(table.apply, g.one_of(_NAMING_AXES))
    if g.chance(0.3):
        return movement.between_transposes(g, x, generate)
    return generate(g, convolution.conv(g, x))


def cast_and_back(b: Writer, x: DrawnTensor) -> DrawnTensor:
    """It does nothing only if the type in the middle holds every value."""
    g = b.g
    if not x.clear_of_steps or g.chance(0.3):
        x = g.input(x.shape, g.choose("float32", "float32", "int32", "int64"))
    middle = g.choose("int32", "int32", "int64", "bool", "bool", "float16", "float64", "int8")
    there = unary.cast_to(g, x, middle)
    # Rounding an exact value to float16 is exact too.
    there.exact |= x.exact
    return unary.cast_to(g, there, g.choose(x.dtype, x.dtype, "float32"))


def split_and_join(b: Writer, x: DrawnTensor) -> DrawnTensor:
    axis = b.g.axis(x)
    size = x.shape[axis]
    count = b.g.one_of([count for count in (2, 3, 4) if size % count == 0])
    parts = list(b.split(x, axis, *[size // count] * count))
    if b.misses(Miss.OPERAND):
        parts[-1] = parts[0]
    return b.concat(parts, axis)


def reshape_and_back(b: Writer, x: DrawnTensor) -> DrawnTensor:
    """An operator between a reshape and its inverse may be moved out only if it treats all elements alike."""
    g = b.g
    inner = movement.reshape(g, x)
    inner = table.apply(g.choose("Relu", "Add", "Mul", "Softmax", "Transpose", "Transpose", "CumSum"), g, inner)
    return b.reshape(inner, *x.shape)


def negated_choice(b: Writer, x: DrawnTensor) -> DrawnTensor:
    """Not, between a comparison and a Where. Quantities that are equal tell < from the negation of >."""
    g = b.g
    left, right = (g.input(x.shape, "int32", (-2, 2)) for _ in range(2))
    op_type = g.choose("Less", "Greater", "Equal", "LessOrEqual", "GreaterOrEqual")
    condition = unary.predicate("Not", g, g.op(op_type, left, right, out=DrawnTensor(x.shape, "bool", (0, 1))))
    other = binary.fresh_partner(g, x, may_grow=False)
    return g.op("Where", condition, *g.shuffled([x, other]), out=x.moved(x.shape, other))


def twins(b: Writer, x: DrawnTensor) -> DrawnTensor:
    """Two nodes of one operator on one tensor, which differ at most in their attributes or constants."""
    g = b.g
    if g.chance(0.25):
        y, op_type = g.input(x.shape, x.dtype, (0.5, 2)), g.choose("Sub", "Div", "Concat")
        x = g.within(x, 0.5, 2) if op_type == "Div" else x
        pairs = [(x, y), (y, x)]
        results = [b.concat(pair, 1) if op_type == "Concat" else b.binary(op_type, *pair) for pair in pairs]
    else:
        first = table.draw(g, x.rank, x.dtype, table.Moment.AFTER_LAYOUT_CHANGE)
        require(first.op_type not in ("If", "Loop", "Scan"))
        results = [first.generate(g, x) for _ in range(2)]
    b.outputs.append(results[0])
    return results[1]


def lookalike_constants(b: Writer, x: DrawnTensor) -> DrawnTensor:
    """Two constants with the same bytes in other shapes, or that differ in their last element only."""
    g, size = b.g, b.g.side()
    x, values = b.fresh(size, size), np.array([g.rng.uniform(-2, 2) for _ in range(size)])
    other = values[:, None] if g.chance(0.5) else np.append(values[:-1], values[-1] + g.choose(1.0, 0.01))
    b.outputs.append(b.mul(x, g.literal(values, x.dtype)))
    return b.mul(x, g.literal(other, x.dtype))


def folded_constant(b: Writer, x: DrawnTensor) -> DrawnTensor:
    """Operators on constants, which the converter then computes by code of its own."""
    g = b.g
    dtype = g.choose("float32", "float32", "int64", "int64", "int32")
    constant = g.constant(g.static_shape(g.choose(1, 2, 2, 3, 4)), dtype)
    with g.only_constants():
        y = shape_arithmetic.as_constant_node(g, constant) if g.allows("Constant") and g.chance(0.4) else constant
        for _ in range(g.choose(1, 1, 2)):
            if g.chance(0.6):
                y = table.apply(g.one_of(_FOLDED), g, y)
            else:
                y = table.draw(g, y.rank, y.dtype, table.Moment.ANY).generate(g, y)
    require(y in g.pool and y.dtype != "bool")
    shape = resized(y.shape, 0, 1) if y.rank and g.chance(0.3) else y.shape
    other = g.input(shape, y.dtype)
    return g.op("Add", other, y, out=y.computed(y.shape, binary.corners(lambda m, n: m + n, other, y)))


BLOCKS = [
    Block(nothing_arithmetic, weight=5),
    Block(same_shape_movement, _ANY_RANK, 3),
    Block(constant_chain, weight=3),
    Block(repeated_operator, _ANY_RANK, 11),
    Block(neighbours, _ANY_RANK, 9),
    Block(in_another_layout, (4, 4, 4, 3, 5), 14),
    Block(cast_and_back, weight=2),
    Block(split_and_join, weight=2),
    Block(reshape_and_back, _ANY_RANK, 1.5),
    Block(negated_choice, weight=0.8),
    Block(twins, _ANY_RANK, 5),
    Block(lookalike_constants, (2,), 0.8),
    Block(folded_constant, (2,), 5),
]
