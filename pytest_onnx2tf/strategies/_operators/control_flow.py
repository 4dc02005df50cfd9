"""If, Loop and Scan. Their bodies are drawn from the same table, and capture tensors of the outer graph."""

from __future__ import annotations

import operator

from pytest_onnx2tf.strategies._operators import binary, unary
from pytest_onnx2tf.strategies._operators.entry import OperatorGenerator, from_rank
from pytest_onnx2tf.strategies._sketch import Body, Sketch
from pytest_onnx2tf.strategies._tensor import (
    DrawnTensor,
    Symbolic,
    Unfit,
    is_static,
    require,
    resized,
    same_shape,
    span,
)

_MAX_DEPTH = 2
_ATTEMPTS = 12


def _same_kind(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    """A few nodes on `x` whose result has its shape and dtype."""
    from pytest_onnx2tf.strategies._operators import table  # The table lists this module.

    def build() -> DrawnTensor:
        result = table.draw(g, x.rank, x.dtype, table.Moment.ANY).generate(g, x)
        require(result.dtype == x.dtype and same_shape(result.shape, x.shape) and result in g.pool)
        return result

    for _ in range(_ATTEMPTS):
        if result := g.attempt(build):
            return result
    raise Unfit


def _varying(x: DrawnTensor, shape: tuple[int, ...] | None = None) -> DrawnTensor:
    """A body's input. It holds `x` at first, and then what the Tanh at the end of the body gives."""
    return x.computed(x.shape if shape is None else shape, span([-1, 1, *x.bounds]))


def _squashed(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    return unary.curve("Tanh", g, x)


def _sum(g: Sketch, a: DrawnTensor, b: DrawnTensor) -> DrawnTensor:
    return g.op("Add", a, b, out=a.computed(a.shape, binary.corners(operator.add, a, b)))


def _scalar(dtype: str, high: int) -> DrawnTensor:
    return DrawnTensor((), dtype, (0, high))


def if_(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    require(g.depth < _MAX_DEPTH)
    branches: list[Body] = []
    count = g.choose(1, 1, 2, 3)
    for _ in range(2):
        with g.body() as body:
            for _ in range(count):
                body.outputs.append(_same_kind(g, g.choose(x, *body.outputs)))
        require(len(set(body.outputs)) == count)
        branches.append(body)
    outs = [first.moved(x.shape, second) for first, second in zip(*(body.outputs for body in branches))]
    return g.ops("If", _condition(g, x), outs=outs, then_branch=branches[0], else_branch=branches[1])[0]


def _condition(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    """Given, or decided by the data."""
    if g.chance(0.25) and x.exact and x.rank and x.dtype == "float32" and g.allows("ReduceMax") and g.allows("Greater"):
        largest = g.op("ReduceMax", x, out=x.moved(()), final=True, keepdims=0)
        return g.op("Greater", largest, g.literal(g.choose(0.0, 2.5), x.dtype), out=_scalar("bool", 1), final=True)
    return g.operand(g.choose((), (), (1,)), "bool", run_time=0.85)


def loop(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    require(g.depth < _MAX_DEPTH and g.opset >= 11)
    collects = g.chance(0.5)
    trips = g.count(g.between(1 if collects else 0, 3), 3, rarely=(5, 9, 17, 40))
    iteration, going, state = _scalar("int64", trips), _scalar("bool", 1), _varying(x)
    stops_early = trips > 1 and g.chance(0.5) and g.allows("Less")
    may_add = g.allows("Add") and g.allows("Cast")
    # A second value that is carried along, and takes the first one's place at every step.
    starts = [x, g.operand(x.shape, x.dtype, (-1, 1), run_time=0.5)] if may_add and g.chance(0.3) else [x]
    others = [_varying(x) for _ in starts[1:]]
    with g.body(iteration, going, state, *others) as body:
        result = _same_kind(g, state)
        for other in others:
            result = _sum(g, result, other)
        if may_add and g.chance(0.4):
            result = _sum(g, result, unary.cast_to(g, iteration, x.dtype))
        if stops_early:
            again = g.op("Less", iteration, g.literal(trips - 2), out=_scalar("bool", 1), final=True)
        else:
            again = g.op("Identity", going, out=_scalar("bool", 1), final=True)
        body.outputs += [again, _squashed(g, result), *(_squashed(g, state) for _ in others), *[result] * collects]
    # How often the body runs is the loop's own business, so the length of what it collects is symbolic.
    count = Symbolic(trips - stops_early)
    outs = [*(_varying(x) for _ in starts), *([result.computed((count, *x.shape), result.bounds)] if collects else [])]
    # A loop that stops by itself needs no limit.
    limit = None if stops_early and g.chance(0.25) else g.literal(trips, run_time=0.4)
    # A loop may not even begin. What it would have collected then has no defined shape.
    begins = g.literal(collects or g.chance(0.8), "bool", run_time=0.3)
    return g.ops("Loop", limit, begins, *starts, outs=outs, body=body)[0]


def scan(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    require(g.depth < _MAX_DEPTH and g.opset >= 9)
    axis = g.axis(x)
    shape, position = resized(x.shape, axis), g.between(0, x.rank - 1)
    require(is_static(*shape) and x.shape[axis] <= 8)
    initial = g.operand(shape, x.dtype, (-1, 1), run_time=0.5)
    state, element = _varying(initial), x.moved(shape)
    with g.body(state, element) as body:
        total = g.op("Add", state, element, out=x.computed(shape, (x.bounds[0] - 1, x.bounds[1] + 1)))
        result = _same_kind(g, total) if g.chance(0.6) else total
        body.outputs += [_squashed(g, result), result]
    collected = x.computed((*shape[:position], x.shape[axis], *shape[position:]), result.bounds)
    return g.ops(
        "Scan",
        initial,
        x,
        outs=[_varying(initial), collected],
        body=body,
        num_scan_inputs=1,
        scan_input_axes=[g.written(axis, x.rank)] if axis else None,
        scan_output_axes=[g.written(position, x.rank)] if position else None,
        scan_input_directions=g.maybe([0], [1]),
        scan_output_directions=g.maybe([0], [1]),
    )[1]


OPERATORS = [
    OperatorGenerator("If", if_, ("float32", "int64")),
    OperatorGenerator("Loop", loop, ("float32",), range(6), 0.8),
    OperatorGenerator("Scan", scan, ("float32",), from_rank(1), 0.6),
]
