"""Fold zero padding into the convolution that follows.

Conv(Pad(x, zeros on spatial axes), pads)    ->    Conv(x, pads + padding)
"""

from __future__ import annotations

import onnx_ir as ir

from onnx2tf_converter import _graph
from onnx2tf_converter._graph import Dialect, attr, operand
from onnx2tf_converter._passes.matching import is_op, producer_of, scalar


def fold_padding(graph: ir.Graph, dialect: Dialect) -> None:
    for node in graph:
        pad = producer_of(node.inputs[0], "Pad") if is_op(node, "Conv") else None
        if pad is None or attr(node, "auto_pad", "NOTSET") != "NOTSET" or (extra := _spatial_zeros(pad)) is None:
            continue
        _graph.set_attr(node, "pads", [a + b for a, b in zip(attr(node, "pads") or [0] * len(extra), extra)])
        node.replace_input_with(0, pad.inputs[0])


def _spatial_zeros(pad: ir.Node) -> list[int] | None:
    pads = _graph.int_list(pad, "pads", 1)
    fill = attr(pad, "value", 0) if operand(pad, 2) is None else scalar(pad.inputs[2])
    if not pads or min(pads) < 0 or fill != 0 or attr(pad, "mode", "constant") != "constant" or operand(pad, 3):
        return None
    before, after = pads[: len(pads) // 2], pads[len(pads) // 2 :]
    return None if any(before[:2] + after[:2]) else before[2:] + after[2:]
