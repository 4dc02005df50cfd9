"""Operators whose parameters are most often constants, with those given at run time instead."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from pytest_onnx2tf.strategies._operators import indexing, movement, resampling
from pytest_onnx2tf.strategies._operators.entry import FEATURE_MAPS, Generate, OperatorGenerator, from_rank
from pytest_onnx2tf.strategies._sketch import Sketch
from pytest_onnx2tf.strategies._tensor import DrawnTensor, is_static, require


def fed(generate: Generate, positions: tuple[int, ...], g: Sketch, x: DrawnTensor) -> DrawnTensor:
    """Make inputs of some of the operands at `positions`. A converter no longer knows the sizes of the result."""
    require(is_static(*x.shape) and x.size)
    result, node = generate(g, x), g.nodes.pop()
    operands = list(node.inputs)
    literals = {at: y for at, y in enumerate(operands) if at in positions and y and y.value is not None and y.size}
    for at in g.some(literals):
        operands[at] = g.literal(literals[at].value, literals[at].dtype, run_time=1)
    g.nodes.append(replace(node, inputs=tuple(operands)))
    g.pool[:] = [y for y in g.pool if y not in node.outputs]
    return result


_DTYPES = ("float32", "int64")

OPERATORS = [
    OperatorGenerator("Slice", partial(fed, movement.slice_, (1, 2)), _DTYPES, from_rank(1), 0.7, names_axes=True),
    OperatorGenerator("Pad", partial(fed, movement.pad, (1, 2)), _DTYPES, from_rank(1), 0.5, names_axes=True),
    OperatorGenerator("Reshape", partial(fed, movement.reshape, (1,)), _DTYPES, from_rank(1), 0.3, names_axes=True),
    OperatorGenerator("Tile", partial(fed, movement.tile, (1,)), _DTYPES, from_rank(1), 0.15, names_axes=True),
    OperatorGenerator("Expand", partial(fed, movement.expand, (1,)), _DTYPES, from_rank(1), 0.15, names_axes=True),
    OperatorGenerator("TopK", partial(fed, indexing.top_k, (1,)), _DTYPES, from_rank(1), 0.2, names_axes=True),
    OperatorGenerator("Resize", partial(fed, resampling.resize, (2, 3)), ("float32",), FEATURE_MAPS, 0.6),
]
