"""Sizes that ONNX Runtime takes, though ONNX gives them no meaning. A file may do anything at those."""

from __future__ import annotations

import numpy as np
from onnx import NodeProto

from pytest_onnx2tf._check.nodes.model_side import ModelSide
from pytest_onnx2tf._check.nodes.values import Values
from pytest_onnx2tf._record.record import Shape
from pytest_onnx2tf._source.graph import attribute
from pytest_onnx2tf._source.model import Sample


def _is_widened(prelu: NodeProto, before: Shape, after: Shape) -> bool:
    """By a slope that is larger than its input."""
    return before != after


def _overhangs(pool: NodeProto, before: Shape, after: Shape) -> bool:
    """Whether the window is larger than the padded input."""
    if attribute(pool, "auto_pad", b"").startswith(b"SAME"):
        return False
    kernel = np.array(attribute(pool, "kernel_shape"))
    window = (kernel - 1) * attribute(pool, "dilations", 1) + 1
    padding = np.reshape(attribute(pool, "pads") or [0] * 2 * len(kernel), (2, -1)).sum(0)
    return bool((window > padding + before[2:]).any())


_RULES = {"PRelu": _is_widened, **dict.fromkeys(("AveragePool", "LpPool", "MaxPool"), _overhangs)}


def has_invalid_sizes(model: ModelSide, sample: Sample) -> bool:
    nodes = [node for node in model.graph.nodes if node.op_type in _RULES and not node.domain]
    values = Values(model, sample).fetch(name for node in nodes for name in (node.input[0], node.output[0]))
    known = (node for node in nodes if node.input[0] in values)
    return any(_RULES[node.op_type](node, values[node.input[0]].shape, values[node.output[0]].shape) for node in known)
