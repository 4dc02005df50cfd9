"""Sizes that ONNX Runtime takes, and at which a file is not judged: ONNX gives them no meaning, or they are a limit."""

from __future__ import annotations

import contextlib

import numpy as np
from onnx import NodeProto

from pytest_onnx2tf._check.nodes.model_side import ModelSide
from pytest_onnx2tf._check.nodes.subject import Subject
from pytest_onnx2tf._check.nodes.values import CannotRun, Values
from pytest_onnx2tf._record.record import Shape
from pytest_onnx2tf._source.graph import attribute
from pytest_onnx2tf._source.model import Sample


def _is_widened(prelu: NodeProto, before: Shape, after: Shape) -> bool:
    """By a slope that is larger than its input."""
    return before != after


def _overhangs(pool: NodeProto, before: Shape, after: Shape) -> bool:
    """Whether the window is larger than the padded input, by more than ceil_mode allows."""
    if attribute(pool, "auto_pad", b"").startswith(b"SAME"):
        return False
    kernel = np.array(attribute(pool, "kernel_shape"))
    window = (kernel - 1) * attribute(pool, "dilations", 1) + 1
    padding = np.reshape(attribute(pool, "pads") or [0] * 2 * len(kernel), (2, -1)).sum(0)
    allowed = np.subtract(attribute(pool, "strides", 1), 1) if attribute(pool, "ceil_mode", 0) else 0
    return bool((window > padding + before[2:] + allowed).any())


def _is_empty(product: NodeProto, before: Shape, after: Shape) -> bool:
    """XNNPACK fails on an empty matrix of several dynamic sizes."""
    return 0 in before or 0 in after


_RULES = {"PRelu": _is_widened, "MatMul": _is_empty, **dict.fromkeys(("AveragePool", "LpPool", "MaxPool"), _overhangs)}


def behind_invalid_sizes(subject: Subject, sample: Sample) -> set[str]:
    """The values that follow from a node with such sizes. What the first sample gives it counts as valid."""
    invalid = _invalid(subject.model, sample)
    invalid -= _invalid(subject.model, subject.sample) if invalid else set()
    return subject.model.graph.downstream(invalid, through_shapes=True)


def _invalid(model: ModelSide, sample: Sample) -> set[str]:
    ends = [(node, node.input[0], node.output[0]) for node in model.graph.nodes if node.op_type in _RULES]
    wanted = {name for _, *names in ends for name in names} & model.flow.live
    shapes = {name: array.shape for name, array in sample.items()}
    with contextlib.suppress(CannotRun):
        shapes.update((name, array.shape) for name, array in Values(model, sample).stream(wanted))
    # A first operand that is a constant has no part in any of this.
    return {y for node, x, y in ends if y in shapes and _RULES[node.op_type](node, shapes.get(x, shapes[y]), shapes[y])}
