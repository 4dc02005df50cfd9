"""Sizes that the model computes from its tensors' shapes, as a traced export writes them."""

from __future__ import annotations

from pytest_onnx2tf.strategies._blocks.entry import Block
from pytest_onnx2tf.strategies._blocks.writer import Writer
from pytest_onnx2tf.strategies._operators import unary
from pytest_onnx2tf.strategies._sketch import Sketch
from pytest_onnx2tf.strategies._tensor import (
    DrawnTensor,
    Symbolic,
    derived,
    is_static,
    product,
    require,
    resized,
    scaled,
)


def _computed(
    g: Sketch, op_type: str, *operands: DrawnTensor, value: int | list[int], axis: int | None = None
) -> DrawnTensor:
    return g.op(op_type, *operands, out=DrawnTensor.of_sizes(value), final=True, axis=axis)


def _sizes(g: Sketch, x: DrawnTensor, *axes: int) -> DrawnTensor:
    whole = _computed(g, "Shape", x, value=list(x.shape))
    return _computed(g, "Gather", whole, g.literal(g.all_written(axes, x.rank)), value=[x.shape[n] for n in axes])


def chunk(b: Writer, x: DrawnTensor) -> DrawnTensor:
    """The first half of an axis, rounded up."""
    g, axis = b.g, b.g.axis(x)
    size = x.shape[axis]
    require(g.opset >= 11)
    more = _computed(g, "Add", _sizes(g, x, axis), g.literal([1]), value=[size + 1])
    half = _computed(g, "Div", more, g.literal([2]), value=[(size + 1) // 2])
    out = x.moved(resized(x.shape, axis, derived((size + 1) // 2, size)))
    return g.op("Slice", x, g.literal([0]), half, g.literal([axis]), out=out)


def view(b: Writer, x: DrawnTensor) -> DrawnTensor:
    """`x.view(n, c, h * w)`."""
    g, (batch, channels, height, width) = b.g, x.shape
    area = _computed(g, "Mul", _sizes(g, x, 2), _sizes(g, x, 3), value=[height * width])
    target = _computed(g, "Concat", _sizes(g, x, 0, 1), area, value=[batch, channels, height * width], axis=0)
    return g.op("Reshape", x, target, out=x.moved([batch, channels, product([height, width])]))


def view_by_scalars(b: Writer, x: DrawnTensor) -> DrawnTensor:
    """`x.view(n, c, -1)` with the sizes picked one by one, and perhaps in another order."""
    g, axes = b.g, b.g.choose([0], [0, 1], [1, 0], [0, x.rank - 1])
    whole, leading = _computed(g, "Shape", x, value=list(x.shape)), [x.shape[axis] for axis in axes]
    sizes = []
    for axis in axes:
        size = _computed(g, "Gather", whole, g.literal(g.written(axis, x.rank)), value=x.shape[axis], axis=0)
        sizes.append(g.op("Unsqueeze", size, out=DrawnTensor.of_sizes([x.shape[axis]]), final=True, axes=[0]))
    target = _computed(g, "Concat", *sizes, g.literal([-1]), value=[*leading, -1], axis=0)
    rest = product([size for axis, size in enumerate(x.shape) if axis not in axes])
    return g.op("Reshape", x, target, out=x.moved([*leading, derived(rest, *x.shape)]))


def interpolate(b: Writer, x: DrawnTensor) -> DrawnTensor:
    """To the size of another tensor."""
    g = b.g
    require(g.opset >= 13 and max(x.shape[2:]) <= 16)
    other = g.input(scaled(x.shape, [1, 1, 2, 2]), x.dtype)
    target = _computed(g, "Concat", _sizes(g, x, 0, 1), _sizes(g, other, 2, 3), value=list(other.shape), axis=0)
    out = x.computed(other.shape, x.bounds)
    return b.add(g.op("Resize", x, None, None, target, out=out, mode=g.choose("nearest", "linear")), other)


def scale_by_size(b: Writer, x: DrawnTensor) -> DrawnTensor:
    """`x / sqrt(x.size(-1))`."""
    size = unary.cast_to(b.g, _sizes(b.g, x, b.g.axis(x)), x.dtype)
    return b.div(x, b.curve("Sqrt", size))


def from_the_end(b: Writer, x: DrawnTensor) -> DrawnTensor:
    """`x[:, -1]`, `x[:, -1:]` or `x[:, n - 1]`, on an axis that is left open if the graph may have one."""
    g, axis = b.g, b.g.choose(1, 1, x.rank - 1, 0)
    require(g.opset >= 11)
    if g.symbolic and is_static(x.shape[axis]):
        x = g.input(resized(x.shape, axis, Symbolic(x.shape[axis])), x.dtype)
    spelling = g.choose("index", "index", "slice", "size")
    if spelling == "index":
        return g.op("Gather", x, g.literal(-1), out=x.moved(resized(x.shape, axis)), axis=g.written(axis, x.rank))
    out = x.moved(resized(x.shape, axis, 1))
    if spelling == "slice":
        return g.op("Slice", x, g.literal([-1]), g.literal([2**63 - 1]), g.literal([axis]), out=out)
    last = _computed(g, "Sub", _sizes(g, x, axis), g.literal([1]), value=[x.shape[axis] - 1])
    return g.op("Gather", x, last, out=out, axis=axis)


BLOCKS = [
    Block(from_the_end, (3, 3, 4, 2), 2.5),
    Block(chunk, weight=0.6),
    Block(view, (4,), 0.3),
    Block(view_by_scalars, (4, 4, 3), 0.6),
    Block(interpolate, (4,), 0.4),
    Block(scale_by_size, weight=0.4),
]
