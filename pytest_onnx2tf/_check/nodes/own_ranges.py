"""Hold a file to the ranges that a quantized model sets itself.

Elsewhere a range is the quantizer's choice, and no trial looks beyond it. But a file that has the model's step and
another zero point has not calibrated again: it has moved the range.
"""

from __future__ import annotations

import math

from pytest_onnx2tf._check.nodes.grids import Grid
from pytest_onnx2tf._check.nodes.pieces import Piece
from pytest_onnx2tf._check.nodes.ranges import ANY
from pytest_onnx2tf._check.nodes.subject import Subject
from pytest_onnx2tf._source.graph import RESHAPING

_SAME_STEP = 1e-5
_SLACK_STEPS = 2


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
