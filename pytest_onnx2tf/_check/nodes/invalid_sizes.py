"""Sizes that ONNX Runtime takes, and at which a file is not judged: ONNX gives them no meaning, or they are a limit."""

from __future__ import annotations

import itertools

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


def _is_empty(product: NodeProto, before: Shape, after: Shape) -> bool:
    """XNNPACK fails on an empty matrix of several dynamic sizes."""
    return 0 in before or 0 in after


_RULES = {"PRelu": _is_widened, "MatMul": _is_empty, **dict.fromkeys(("AveragePool", "LpPool", "MaxPool"), _overhangs)}


def has_invalid_sizes(model: ModelSide, sample: Sample) -> bool:
    ends = [(node, node.input[0], node.output[0]) for node in model.graph.nodes if node.op_type in _RULES]
    wanted = {name for _, *names in ends for name in names} & model.flow.live
    shapes = {
        name: array.shape for name, array in itertools.chain(sample.items(), Values(model, sample).stream(wanted))
    }
    return any(_RULES[node.op_type](node, shapes[x], shapes[y]) for node, x, y in ends if x in shapes and y in shapes)
