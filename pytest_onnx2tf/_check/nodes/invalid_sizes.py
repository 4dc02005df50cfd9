"""Sizes that ONNX Runtime takes, and at which a file is not judged: ONNX gives them no meaning, or they are a limit."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping

import numpy as np
from onnx import NodeProto

from pytest_onnx2tf._check.nodes.model_side import ModelSide
from pytest_onnx2tf._check.nodes.subject import Subject
from pytest_onnx2tf._check.nodes.values import CannotRun, Values
from pytest_onnx2tf._record.record import Shape
from pytest_onnx2tf._source.graph import attribute
from pytest_onnx2tf._source.model import Sample

_Shapes = Mapping[str, Shape]
"""Those of the live values."""


def _is_widened(prelu: NodeProto, shapes: _Shapes) -> bool:
    """By a slope that is larger than its input."""
    return prelu.input[0] in shapes and shapes[prelu.input[0]] != shapes[prelu.output[0]]


def _overhangs(pool: NodeProto, shapes: _Shapes) -> bool:
    """Whether the window is larger than the padded input, by more than ceil_mode allows."""
    if attribute(pool, "auto_pad", b"").startswith(b"SAME"):
        return False
    kernel = np.array(attribute(pool, "kernel_shape"))
    window = (kernel - 1) * attribute(pool, "dilations", 1) + 1
    padding = np.reshape(attribute(pool, "pads") or [0] * 2 * len(kernel), (2, -1)).sum(0)
    allowed = np.subtract(attribute(pool, "strides", 1), 1) if attribute(pool, "ceil_mode", 0) else 0
    return bool((window > padding + shapes[pool.input[0]][2:] + allowed).any())


def _is_empty(product: NodeProto, shapes: _Shapes) -> bool:
    """XNNPACK fails on an empty matrix of several dynamic sizes."""
    return any(0 in shapes.get(name, ()) for name in product.input)


def _repeats_its_skip(norm: NodeProto, shapes: _Shapes) -> bool:
    """A batch that is neither the input's nor 1."""
    skip = shapes.get(norm.input[1], ())
    return len(skip) == 3 and skip[0] not in (1, shapes[norm.output[0]][0])


def _joins_a_misfit(concat: NodeProto, shapes: _Shapes) -> bool:
    """ONNX Runtime passes over an empty operand, whatever its other sizes are."""
    given = (shapes[name] for name in concat.input if name in shapes)
    return len({tuple(np.delete(shape, attribute(concat, "axis", 1))) for shape in given if len(shape) > 1}) > 1


_RULES: Mapping[str, Callable[[NodeProto, _Shapes], bool]] = {
    "PRelu": _is_widened,
    "MatMul": _is_empty,
    "Concat": _joins_a_misfit,
    **dict.fromkeys(("AveragePool", "LpPool", "MaxPool"), _overhangs),
    **dict.fromkeys(("SkipLayerNormalization", "SkipSimplifiedLayerNormalization"), _repeats_its_skip),
}


def behind_invalid_sizes(subject: Subject, sample: Sample) -> set[str]:
    """The values that follow from a node with such sizes. What the first sample gives it counts as valid."""
    invalid = _invalid(subject.model, sample)
    invalid -= _invalid(subject.model, subject.sample) if invalid else set()
    return subject.model.graph.downstream(invalid, through_shapes=True)


def _invalid(model: ModelSide, sample: Sample) -> set[str]:
    nodes = [node for node in model.graph.nodes if node.op_type in _RULES]
    wanted = {name for node in nodes for name in (*node.input, node.output[0])} & model.flow.live
    shapes = {name: array.shape for name, array in sample.items()}
    with contextlib.suppress(CannotRun):
        shapes.update((name, array.shape) for name, array in Values(model, sample).stream(wanted))
    found = (node for node in nodes if node.output[0] in shapes and _RULES[node.op_type](node, shapes))
    return {name for node in found for name in node.output if name}
