"""Hold a file to the ranges that a quantized model sets itself.

Elsewhere a range is the quantizer's choice, and no trial looks beyond it. But a file that has the model's step and
another zero point has not calibrated again: it has moved the range.
"""

from __future__ import annotations

import math
from collections.abc import Iterable

from onnx import TensorProto

from pytest_onnx2tf._check.nodes.cuts import Cut
from pytest_onnx2tf._check.nodes.grids import Grid
from pytest_onnx2tf._check.nodes.pieces import Piece
from pytest_onnx2tf._check.nodes.ranges import ANY
from pytest_onnx2tf._check.nodes.subject import Subject
from pytest_onnx2tf._source.graph import RESHAPING, SELECTING, SHAPE_READERS, Graph

_SAME_STEP = 1e-5
_SLACK_STEPS = 2
_KEEPING_A_GRID = SELECTING | {"Relu", "Clip", "MaxPool"}


def moved_range(subject: Subject, piece: Piece) -> str:
    """How the file cuts off values of the piece's result that the model keeps, if it does."""
    model = subject.model
    node = model.graph.node_behind(piece.output.value, RESHAPING | {"DequantizeLinear"})
    if node is None or node.op_type != "QuantizeLinear" or len(node.input) < 3:
        return ""
    theirs, step, zero = subject.file.last_grid(piece.file), *map(model.constant, node.input[1:3])
    if theirs is None or step is None or zero is None or step.size != 1 or zero.dtype.kind not in "iu":
        return ""
    ours, reach = Grid(zero.dtype, float(step.item()), int(zero.item())), subject.ranges.get(node.input[0], ANY)
    if ours.dtype.itemsize != theirs.dtype.itemsize or not math.isclose(ours.step, theirs.step, rel_tol=_SAME_STEP):
        return ""
    lost = max(theirs.low - max(ours.low, reach.low), min(ours.high, reach.high) - theirs.high)
    if lost <= _SLACK_STEPS * ours.step:
        return ""
    return (
        f"a wrong zero point: the model's range is {ours.low:.4g} to {ours.high:.4g}, "
        f"and the file's is {theirs.low:.4g} to {theirs.high:.4g}"
    )


def adds_rounding(subject: Subject, cuts: Iterable[Cut]) -> bool:
    """Whether the file has integers for a value that the model, being only partly quantized, leaves in float."""
    graph = subject.model.graph
    if "QuantizeLinear" not in graph.op_types:
        return False
    rounded = (cut.value for cut in (*subject.interface.inputs, *cuts) if subject.file.grid(cut.tensor))
    reals = (value for value in rounded if subject.model.types.get(value) == TensorProto.FLOAT)
    return not all(_was_dequantized(graph, value) or _is_quantized_next(graph, value) for value in reals)


def _was_dequantized(graph: Graph, value: str) -> bool:
    node = graph.node_behind(value, _KEEPING_A_GRID)
    return node is not None and node.op_type == "DequantizeLinear"


def _is_quantized_next(graph: Graph, value: str) -> bool:
    readers = (node for node, _ in graph.consumers.get(value, ()) if node.op_type not in SHAPE_READERS)
    return all(
        node.op_type == "QuantizeLinear"
        or (node.op_type in _KEEPING_A_GRID and _is_quantized_next(graph, node.output[0]))
        for node in readers
    )
