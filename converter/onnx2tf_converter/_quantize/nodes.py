"""What the steps of quantization ask of a core node."""

from __future__ import annotations

import math
from typing import TypeAlias

import onnx_ir as ir

from onnx2tf_converter import _graph
from onnx2tf_converter._graph import Array, attr, const_of
from onnx2tf_converter._tflite.integer_rules import IntegerRule, Scaling
from onnx2tf_converter._tflite.kernels import KERNELS

Range: TypeAlias = tuple[float, float]

UNBOUNDED: Range = (-math.inf, math.inf)
LAYERS = ("Conv", "ConvTranspose", "Dense")
"""The operators with weights."""
PRODUCTS = (*LAYERS, "BatchMatMul")

_ACTIVATION_BOUNDS = {"RELU": (0.0, math.inf), "RELU6": (0.0, 6.0), "RELU_N1_TO_1": (-1.0, 1.0)}
# A smaller table is more likely a parameter than a weight, and saves nothing.
_MIN_TABLE_ELEMENTS = 1024


def rule_of(node: ir.Node) -> IntegerRule | None:
    return KERNELS[node.op_type].integer


def scaling_of(node: ir.Node) -> Scaling | None:
    rule = rule_of(node)
    return None if rule is None else rule.scaling


def is_real(value: ir.Value | None) -> bool:
    return value is not None and value.dtype == ir.DataType.FLOAT


def handles_reals(node: ir.Node) -> bool:
    return node.op_type != "Dim" and any(map(is_real, (*node.inputs, *node.outputs)))


def real_positions(node: ir.Node) -> list[int]:
    """Of the operands that an integer kernel takes quantized, weights and biases aside."""
    rule = rule_of(node)
    positions = range(len(node.inputs)) if rule is None or rule.operands is None else rule.operands
    return [position for position in positions if is_real(node.inputs[position])]


def real_operands(node: ir.Node) -> list[ir.Value]:
    return [_graph.required(node, position) for position in real_positions(node)]


def real_results(node: ir.Node) -> list[ir.Value]:
    return [value for value in node.outputs if is_real(value)]


def readers(value: ir.Value) -> list[ir.Node]:
    """The nodes that read the elements of a value, and not just its sizes."""
    return [node for node in value.consumers() if node.op_type != "Dim"]


def weights_of(node: ir.Node) -> Array | None:
    """The stored weights of a layer."""
    return const_of(node.inputs[1]) if node.op_type in LAYERS else None


def table_of(node: ir.Node) -> Array | None:
    """The stored table of an embedding."""
    table = const_of(node.inputs[0]) if node.op_type == "Gather" and is_real(node.inputs[0]) else None
    return table if table is not None and table.ndim > 1 and table.size >= _MIN_TABLE_ELEMENTS else None


def filter_axis(node: ir.Node) -> int:
    """The axis of a layer's weights that has its output channels."""
    rule = rule_of(node)
    assert rule is not None
    assert rule.filter_axis is not None
    return rule.filter_axis(node)


def bounds_of(node: ir.Node) -> Range:
    """What a node clamps its result to, as a clamp or by a fused activation."""
    if node.op_type == "Clip":
        low, high = map(const_of, node.inputs[1:])
        return UNBOUNDED if low is None or high is None else (low.item(), high.item())
    return _ACTIVATION_BOUNDS.get("RELU" if node.op_type == "Relu" else attr(node, "activation"), UNBOUNDED)


def label(node: ir.Node) -> str:
    return f"{node.doc_string} {node.name!r}"
