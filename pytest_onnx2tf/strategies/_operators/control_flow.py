"""If, Loop and Scan. Their bodies are drawn from the same table, and capture tensors of the outer graph."""

from __future__ import annotations

from pytest_onnx2tf.strategies._operators import unary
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


def _scalar(dtype: str, high: int) -> DrawnTensor:
    return DrawnTensor((), dtype, (0, high))


def if_(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    require(g.depth < _MAX_DEPTH)
    branches: list[Body] = []
    for _ in range(2):
        with g.body() as body:
            body.outputs.append(_same_kind(g, x))
        branches.append(body)
    condition = g.operand(g.choose((), (), (1,)), "bool", run_time=0.85)
    out = branches[0].outputs[0].moved(x.shape, branches[1].outputs[0])
    return g.op("If", condition, out=out, then_branch=branches[0], else_branch=branches[1])


def loop(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    require(g.depth < _MAX_DEPTH and g.opset >= 11)
    collects = g.chance(0.5)
    trips = g.count(g.between(1 if collects else 0, 3), 3, rarely=(5, 9, 17, 40))
    iteration, going, state = _scalar("int64", trips), _scalar("bool", 1), _varying(x)
    stops_early = trips > 1 and g.chance(0.5) and g.allows("Less")
    with g.body(iteration, going, state) as body:
        result = _same_kind(g, state)
        if stops_early:
            again = g.op("Less", iteration, g.literal(trips - 2), out=_scalar("bool", 1), final=True)
        else:
            again = g.op("Identity", going, out=_scalar("bool", 1), final=True)
        body.outputs += [again, _squashed(g, result), *[result] * collects]
    # How often the body runs is the loop's own business, so the length of what it collects is symbolic.
    count = Symbolic(trips - stops_early)
    outs = [_varying(x), *([result.computed((count, *x.shape), result.bounds)] if collects else [])]
    # A loop that stops by itself needs no limit.
    limit = None if stops_early and g.chance(0.25) else g.literal(trips, run_time=0.4)
    return g.ops("Loop", limit, g.literal(True, "bool"), x, outs=outs, body=body)[0]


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
