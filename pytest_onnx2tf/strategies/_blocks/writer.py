"""The vocabulary in which blocks are written, and the places where a block can be made a near miss.

A block is written once, as its exact formula. Each constant, axis, order of operands and operator in it passes through
a `Writer`, which changes at most one of them. So every block has all of its near misses, with no code of its own.
"""

from __future__ import annotations

import enum
import math
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from pytest_onnx2tf.strategies._operators import binary, linear, movement, shape_arithmetic, unary
from pytest_onnx2tf.strategies._sketch import Sketch
from pytest_onnx2tf.strategies._tensor import (
    Bounds,
    DrawnTensor,
    around_zero,
    derived,
    is_static,
    require,
    resized,
    same,
    same_shape,
    span,
)

Operand = DrawnTensor | float

DTYPE = "float32"
_FAR = 2**63 - 1
_FUNCTIONS: dict[str, Callable[[float, float], float]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": operator.truediv,
    "Max": max,
    "Min": min,
}
_LOOKALIKES = {
    "Add": ("Sub", "Mul"),
    "Sub": ("Add",),
    "Mul": ("Add", "Div"),
    "Div": ("Mul",),
    "Max": ("Min",),
    "Min": ("Max",),
    "Sigmoid": ("Tanh", "HardSigmoid"),
    "Tanh": ("Sigmoid", "Erf"),
    "Erf": ("Tanh",),
    "Softplus": ("Sigmoid", "Elu"),
    "ReduceMean": ("ReduceSum", "ReduceMax"),
    "ReduceSum": ("ReduceMean",),
    "ReduceMax": ("ReduceMin", "ReduceMean"),
    "Softmax": ("LogSoftmax",),
}


class Miss(enum.Enum):
    """What is different in a near miss."""

    CONSTANT = enum.auto()
    CONSTANT_SHAPE = enum.auto()
    """A number has become a vector, has gained axes, or arrives at run time."""
    ORDER = enum.auto()
    AXIS = enum.auto()
    OPERAND = enum.auto()
    """Where the formula reads a value for the second time, another tensor stands."""
    OPERATOR = enum.auto()


class Writer:
    def __init__(self, g: Sketch, miss: tuple[Miss, int] | None = None) -> None:
        """`miss` is a kind of change, and which of the places for it to change, counted from 0."""
        self.g, self._miss = g, miss
        self.places: Counter[Miss] = Counter()
        self.missed = False
        self.outputs: list[DrawnTensor] = []
        """Results besides the one that the block returns."""
        self.hidden: list[DrawnTensor] = []
        """Values that hold a mask's fill, far outside their bounds, and that nothing else may read."""
        self._first_node = len(g.nodes)
        self._writes_constant_nodes = g.chance(0.08) and g.allows("Constant")

    def misses(self, kind: Miss) -> bool:
        """Count a place where this kind of change could be made, and say whether to make it here."""
        here = (kind, self.places[kind]) == self._miss
        self.places[kind] += 1
        self.missed |= here
        return here

    def usually(self, value: float) -> float:
        """A constant of the formula."""
        if not self.misses(Miss.CONSTANT):
            return value
        return value * self.g.choose(0.5, 2, 1.25, 0.9, 1.02, -1) if value else self.g.choose(0.01, 0.5, -1.0)

    def axes(self, x: DrawnTensor, *usual: int) -> list[int]:
        axes = sorted(axis % x.rank for axis in usual)
        if self.misses(Miss.AXIS):
            others = [[axis] for axis in range(x.rank)] + [list(range(start, x.rank)) for start in range(x.rank - 1)]
            return self.g.one_of([other for other in others if other != axes])
        return axes

    def axis(self, x: DrawnTensor, usual: int) -> int:
        usual %= x.rank
        return self.g.one_of([n for n in range(x.rank) if n != usual]) if self.misses(Miss.AXIS) else usual

    def _operator(self, usual: str) -> str:
        return self.g.one_of(_LOOKALIKES[usual]) if usual in _LOOKALIKES and self.misses(Miss.OPERATOR) else usual

    def _read(self, x: DrawnTensor) -> DrawnTensor:
        seen = not x.constant and any(x in node.inputs for node in self.g.nodes[self._first_node :])
        return self.g.input(x.shape, x.dtype, x.bounds) if seen and self.misses(Miss.OPERAND) else x

    def _result(self, shape: Iterable[int], bounds: Bounds, known: Bounds | None) -> DrawnTensor:
        """`known` are tighter bounds that follow from the formula as a whole, and so not from a near miss."""
        return DrawnTensor(tuple(shape), DTYPE, known if known and not self.missed else bounds, False, False)

    # Operands.

    def fresh(self, *shape: int) -> DrawnTensor:
        """An input, for a block that needs sizes of its own."""
        require(self.g.space.max_side is None or max(shape) <= self.g.space.max_side)
        return self.g.input(shape, DTYPE)

    def number(self, value: float, beside: DrawnTensor) -> DrawnTensor:
        g, value = self.g, self.usually(value)
        if not self.misses(Miss.CONSTANT_SHAPE):
            return self._stored(g.literal(value if g.chance(0.85) or not beside.rank else [value], beside.dtype))
        kind = g.choose("vector", "vector", "more axes", "run time")
        if kind == "run time":
            return g.literal(value, beside.dtype, run_time=1)
        if kind == "more axes":
            return g.literal(np.full((g.choose(1, 2), *[1] * beside.rank), value), beside.dtype)
        axis = g.axis(beside)
        require(is_static(beside.shape[axis]) and 1 < beside.shape[axis] <= 64)
        # The first element is the expected one, for a converter that looks no further.
        values = [value, *((value or 1) * g.choose(0.5, 0.75, 1.5) for _ in range(beside.shape[axis] - 1))]
        return g.literal(np.reshape(values, (-1, *[1] * (beside.rank - 1 - axis))), beside.dtype)

    def _stored(self, constant: DrawnTensor) -> DrawnTensor:
        """As an initializer, or as a Constant node, which is how PyTorch writes numbers."""
        if self._writes_constant_nodes:
            constant = shape_arithmetic.as_constant_node(self.g, constant)
            self.g.pool.pop()
        return constant

    def along(self, x: DrawnTensor, axis: int, bounds: Bounds = (-1.5, 1.5)) -> DrawnTensor:
        """A learnt scale or bias, with a value for each index of an axis."""
        g, axis = self.g, self.axis(x, axis)
        shape = (*[1] * g.choose(0, 0, axis), x.shape[axis], *[1] * (x.rank - 1 - axis))
        if self.misses(Miss.CONSTANT_SHAPE):
            shape = g.choose(shape, x.shape, x.shape[1:], (), (1, *[1] * (x.rank - len(shape)), *shape))
            return g.operand(shape, x.dtype, bounds, run_time=0.3)
        return g.operand(shape, x.dtype, bounds, run_time=0)

    # Arithmetic.

    def binary(self, op_type: str, a: Operand, b: Operand, known: Bounds | None = None) -> DrawnTensor:
        beside = next(x for x in (a, b) if isinstance(x, DrawnTensor))
        operands = [self._read(x) if isinstance(x, DrawnTensor) else self.number(x, beside) for x in (a, b)]
        op_type = self._operator(op_type)
        if self.misses(Miss.ORDER) if op_type in ("Sub", "Div") else self.g.chance(0.3):
            operands.reverse()
        left, right = operands
        if op_type == "Div" and right.bounds[0] <= 0 <= right.bounds[1]:
            right = self.g.input(right.shape, right.dtype, (0.5, 2))
        require(op_type not in ("Max", "Min") or self.g.opset >= 8)
        bounds = binary.corners(_FUNCTIONS[op_type], left, right)
        if op_type == "Mul" and left is right:
            bounds = (0, bounds[1])
        return self.g.op(op_type, left, right, out=self._result(binary.joint_shape(left, right), bounds, known))

    def add(self, a: Operand, b: Operand) -> DrawnTensor:
        return self.binary("Add", a, b)

    def sub(self, a: Operand, b: Operand, known: Bounds | None = None) -> DrawnTensor:
        return self.binary("Sub", a, b, known)

    def mul(self, a: Operand, b: Operand, known: Bounds | None = None) -> DrawnTensor:
        return self.binary("Mul", a, b, known)

    def div(self, a: Operand, b: Operand, known: Bounds | None = None) -> DrawnTensor:
        return self.binary("Div", a, b, known)

    def power(self, x: DrawnTensor, degree: int) -> DrawnTensor:
        """By Pow, or by multiplying."""
        if self.misses(Miss.CONSTANT):
            degree = self.g.one_of([other for other in (1, 2, 3, 4) if other != degree])
        if degree in (2, 3) and self.g.chance(0.3):
            square = self.mul(x, x)
            return square if degree == 2 else self.mul(square, x)
        largest = x.magnitude**degree
        out = self._result(x.shape, around_zero(largest) if degree % 2 else (0, largest), None)
        return self.g.op("Pow", self._read(x), self.g.literal(degree, DTYPE), out=out)

    def curve(self, op_type: str, x: DrawnTensor, **attributes: float) -> DrawnTensor:
        chosen = self._operator(op_type)
        if chosen in ("Sqrt", "Log", "Reciprocal"):
            require(x.bounds[0] > 0)
        require(chosen != "Exp" or x.bounds[1] < 13)
        out = self._result(x.shape, unary.CURVES[chosen].image(*x.bounds), None)
        settings = {name: self.usually(value) for name, value in attributes.items()}
        return self.g.op(chosen, self._read(x), out=out, final=False, **settings)

    def relu(self, x: DrawnTensor) -> DrawnTensor:
        return self.g.op("Relu", self._read(x), out=self._result(x.shape, span(max(n, 0) for n in x.bounds), None))

    def neg(self, x: DrawnTensor) -> DrawnTensor:
        return self.g.op("Neg", self._read(x), out=self._result(x.shape, span(-n for n in x.bounds), None))

    def clip(self, x: DrawnTensor, low: float, high: float | None) -> DrawnTensor:
        return unary.clip_to(self.g, self._read(x), self.usually(low), None if high is None else self.usually(high))

    def reduce(self, op_type: str, x: DrawnTensor, axes: Sequence[int], *, keep: bool = True) -> DrawnTensor:
        g, op_type, axes = self.g, self._operator(op_type), self.axes(x, *axes)
        keep ^= self.misses(Miss.AXIS)
        shape = [1 if axis in axes else size for axis, size in enumerate(x.shape) if keep or axis not in axes]
        count = math.prod(x.shape[axis] for axis in axes) if op_type == "ReduceSum" else 1
        out = self._result(shape, (count * x.bounds[0], count * x.bounds[1]), None)
        keepdims = g.maybe(1) if keep else 0
        return g.op(op_type, self._read(x), out=out, axes=g.all_written(axes, x.rank), keepdims=keepdims)

    def softmax(self, x: DrawnTensor, axis: int) -> DrawnTensor:
        op_type = self._operator("Softmax")
        bounds = (0, 1) if op_type == "Softmax" else (-2 * x.magnitude - math.log(x.size), 0)
        written = self.g.written(self.axis(x, axis), x.rank)
        return self.g.op(op_type, x, out=self._result(x.shape, bounds, None), axis=written)

    def matmul(self, a: DrawnTensor, b: DrawnTensor, known: Bounds | None = None) -> DrawnTensor:
        if self.misses(Miss.ORDER):
            a, b = b, a
        return linear.multiplied(self.g, self._read(a), b, None if self.missed else known)

    # Movement.

    def reshape(self, x: DrawnTensor, *shape: int) -> DrawnTensor:
        sizes = list(shape)
        if len(sizes) > 1 and self.misses(Miss.AXIS):
            at = self.g.between(0, len(sizes) - 2)
            sizes[at : at + 2] = sizes[at + 1], sizes[at]
        require(math.prod(sizes) == x.size)
        # Open sizes pass through a constant target only if they stay where they are.
        kept = {id(size) for size in sizes if not is_static(size)}
        require(kept == {id(size) for size in x.shape if not is_static(size)})
        return movement.reshaped(self.g, x, tuple(sizes))

    def transpose(self, x: DrawnTensor, *perm: int) -> DrawnTensor:
        order = list(perm)
        require(len(order) == x.rank)
        if self.misses(Miss.AXIS):
            first, second = self.g.shuffled(range(1 if x.rank > 2 else 0, x.rank))[:2]
            order[first], order[second] = order[second], order[first]
        return movement.permuted(self.g, self._read(x), order)

    def unsqueeze(self, x: DrawnTensor, axis: int) -> DrawnTensor:
        out = x.moved((*x.shape[:axis], 1, *x.shape[axis:]))
        return self.g.op("Unsqueeze", x, out=out, axes=[self.g.written(axis, out.rank)])

    def concat(self, parts: Sequence[DrawnTensor], axis: int) -> DrawnTensor:
        first, axis = parts[0], self.axis(parts[0], axis)
        ordered = list(parts)
        if self.misses(Miss.ORDER):
            at = self.g.between(0, len(parts) - 2)
            ordered[at : at + 2] = ordered[at + 1], ordered[at]
        require(
            all(x.rank == first.rank and same_shape(resized(x.shape, axis), resized(first.shape, axis)) for x in parts)
        )
        sizes = [part.shape[axis] for part in parts]
        out = first.moved(resized(first.shape, axis, derived(sum(sizes), *sizes)), *parts[1:])
        return self.g.op("Concat", *ordered, out=out, axis=self.g.written(axis, first.rank))

    def slice(self, x: DrawnTensor, cuts: dict[int, slice]) -> DrawnTensor:
        """`cuts` are by axis."""
        shape = list(x.shape)
        for axis, cut in cuts.items():
            require(is_static(shape[axis]))
            shape[axis] = len(range(shape[axis])[cut])
        steps = [cut.step or 1 for cut in cuts.values()]
        return self.g.op(
            "Slice",
            self._read(x),
            out=x.moved(shape),
            starts=[cut.start or 0 for cut in cuts.values()],
            ends=[_FAR if cut.stop is None else cut.stop for cut in cuts.values()],
            axes=self.g.all_written(cuts, x.rank),
            steps=None if set(steps) == {1} and self.g.opset < 10 else steps,
        )

    def split(self, x: DrawnTensor, axis: int, *sizes: int) -> Sequence[DrawnTensor]:
        """By one Split, or by a Slice for each part."""
        require(same(x.shape[axis], sum(sizes)))
        if self.g.chance(0.4):
            ends = np.cumsum(sizes).tolist()
            return [self.slice(x, {axis: slice(end - size, end)}) for size, end in zip(sizes, ends)]
        outs = [x.moved(resized(x.shape, axis, size)) for size in sizes]
        return self.g.ops("Split", x, outs=outs, axis=self.g.written(axis, x.rank), split=list(sizes))
