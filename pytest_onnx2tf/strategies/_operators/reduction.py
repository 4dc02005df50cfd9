"""Operators that combine the elements along axes."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from pytest_onnx2tf.strategies._operators.entry import OperatorGenerator, from_rank
from pytest_onnx2tf.strategies._sketch import Sketch
from pytest_onnx2tf.strategies._tensor import (
    BYTE,
    FLOAT,
    NUMBER,
    REAL,
    WIDE,
    Bounds,
    DrawnTensor,
    require,
    resized,
    span,
)


@dataclass(frozen=True)
class Reduction:
    image: Callable[[DrawnTensor, int], Bounds]
    """Bounds on the result, given the input and how many of its elements go into each."""
    domain: Bounds | None = None
    dtypes: tuple[str, ...] = FLOAT
    weight: float = 0.3


def _sum(x: DrawnTensor, count: int) -> Bounds:
    return count * x.bounds[0], count * x.bounds[1]


REDUCTIONS = {
    "ReduceMean": Reduction(lambda x, _: x.bounds, dtypes=REAL, weight=2.5),
    "ReduceSum": Reduction(_sum, dtypes=NUMBER, weight=2),
    "ReduceMax": Reduction(lambda x, _: x.bounds, dtypes=(*NUMBER, *BYTE), weight=1.5),
    "ReduceMin": Reduction(lambda x, _: x.bounds, dtypes=(*NUMBER, *BYTE), weight=0.7),
    "ReduceProd": Reduction(
        lambda x, n: span([sign * x.magnitude ** min(n, 64) for sign in (-1, 1)]), (-2, 2), (*FLOAT, "int64")
    ),
    "ReduceL1": Reduction(lambda x, n: (0, n * x.magnitude), dtypes=(*FLOAT, "int32")),
    "ReduceL2": Reduction(lambda x, n: (0, math.sqrt(n) * x.magnitude), weight=0.6),
    "ReduceSumSquare": Reduction(lambda x, n: (0, n * x.magnitude**2)),
    "ReduceLogSum": Reduction(lambda x, n: span(map(math.log, _sum(x, n))), (0.125, 64)),
    "ReduceLogSumExp": Reduction(lambda x, n: (x.bounds[0], x.bounds[1] + math.log(n)), (-30, 30)),
}
_DEFINED_ON_NOTHING = ("ReduceSum", "ReduceProd", "ReduceL1", "ReduceL2", "ReduceSumSquare")
# Versions of ONNX Runtime differ on whether the others still square, say, where they reduce no axis.
_PLAIN = ("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd")


def reduce(op_type: str, g: Sketch, x: DrawnTensor) -> DrawnTensor:
    row = REDUCTIONS[op_type]
    # Only rounding in its input limits ReduceLogSumExp, and hard values come as they are.
    if row.domain and not (op_type == "ReduceLogSumExp" and g.hard):
        x = g.within(x, *row.domain)
    named = g.choose([g.axis(x)], [g.axis(x)], g.some(range(x.rank)), list(range(min(2, x.rank - 1), x.rank)))
    axes, keepdims = None if g.chance(0.1) else named, g.maybe(0, 0, 1)
    takes_axes_as_input = g.opset >= (13 if op_type == "ReduceSum" else 18)
    if op_type in _PLAIN and takes_axes_as_input and g.chance(0.1):
        return g.op(op_type, x, g.maybe(g.literal([])), out=x.moved(x.shape), noop_with_empty_axes=1, keepdims=keepdims)
    reduced = range(x.rank) if axes is None else axes
    shape = [1 if axis in reduced else n for axis, n in enumerate(x.shape) if keepdims != 0 or axis not in reduced]
    count = math.prod(x.shape[axis] for axis in reduced)
    require(op_type != "ReduceProd" or count <= 12)
    # ONNX Runtime adds integers as doubles.
    require(op_type != "ReduceSum" or x.dtype in REAL or count * x.magnitude < 2**53)
    require(count or op_type in _DEFINED_ON_NOTHING)
    out = x.moved(shape) if op_type in ("ReduceMax", "ReduceMin") else x.computed(shape, row.image(x, count))
    if axes is None and takes_axes_as_input and g.chance(0.5):
        return g.op(op_type, x, g.literal([]), out=out, keepdims=keepdims)  # An empty list means all of them too.
    return g.op(op_type, x, out=out, axes=axes and g.all_written(axes, x.rank), keepdims=keepdims)


def arg_extreme(op_type: str, g: Sketch, x: DrawnTensor) -> DrawnTensor:
    require(x.clear_of_steps)
    axis, keepdims = g.axis(x), g.maybe(0, 1)
    return g.op(
        op_type,
        x,
        out=DrawnTensor(resized(x.shape, axis, *([] if keepdims == 0 else [1])), "int64", (0, x.shape[axis] - 1)),
        axis=None if axis == 0 and g.chance(0.5) else g.written(axis, x.rank),
        keepdims=keepdims,
        select_last_index=g.maybe(0, 1, since=12),
    )


def softmax(op_type: str, g: Sketch, x: DrawnTensor) -> DrawnTensor:
    axis = g.axis(x)
    if op_type == "Hardmax":
        require(x.clear_of_steps)
        out = DrawnTensor(x.shape, x.dtype, (0, 1), spread=False)
    else:
        out = x.computed(x.shape, (0, 1) if op_type == "Softmax" else (-2 * x.magnitude - math.log(x.size or 1), 0))
    default = x.rank - 1 if g.opset >= 13 else 1
    return g.op(op_type, x, out=out, axis=None if axis == default and g.chance(0.5) else g.written(axis, x.rank))


def cumulative_sum(g: Sketch, x: DrawnTensor) -> DrawnTensor:
    axis = g.axis(x)
    out = x.computed(x.shape, span([0, *_sum(x, x.shape[axis])]))
    written = g.literal(g.written(axis, x.rank), g.one_of(WIDE))
    return g.op("CumSum", x, written, out=out, exclusive=g.maybe(0, 1, 1), reverse=g.maybe(0, 1, 1))


_RANKS = from_rank(1)

OPERATORS = [
    *(
        OperatorGenerator(name, partial(reduce, name), row.dtypes, _RANKS, row.weight, True)
        for name, row in REDUCTIONS.items()
    ),
    OperatorGenerator("ArgMax", partial(arg_extreme, "ArgMax"), (*FLOAT, "int32"), _RANKS, 1.5, names_axes=True),
    OperatorGenerator("ArgMin", partial(arg_extreme, "ArgMin"), (*FLOAT, "int32"), _RANKS, 0.7, names_axes=True),
    OperatorGenerator("Softmax", partial(softmax, "Softmax"), REAL, _RANKS, 4, names_axes=True),
    OperatorGenerator("LogSoftmax", partial(softmax, "LogSoftmax"), REAL, _RANKS, names_axes=True),
    OperatorGenerator("Hardmax", partial(softmax, "Hardmax"), FLOAT, _RANKS, 0.3, names_axes=True),
    OperatorGenerator("CumSum", cumulative_sum, ("float32", "float64", *WIDE), _RANKS, names_axes=True),
]
