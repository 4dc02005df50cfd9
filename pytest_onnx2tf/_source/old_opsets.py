"""Bring a model from before opset 7, for which ONNX Runtime lacks most kernels, to opset 7.

``onnx.version_converter`` cannot: it needs every size, and it lines up a broadcast operand on the wrong axis.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper, numpy_helper

from pytest_onnx2tf._source.graph import attribute

OLDEST_OPSET = 7
_DROPPED_ATTRIBUTES = ("consumed_inputs", "is_test", "broadcast", "output_sequence")
_BROADCASTING_OPS = ("Add", "Sub", "Mul", "Div", "Pow", "And", "Or", "Xor", "Equal", "Less", "Greater")


def upgraded(model: onnx.ModelProto) -> onnx.ModelProto:
    """Change the model in place, and return it. Its values keep their names."""
    for entry in model.opset_import:
        if entry.domain in ("", "ai.onnx"):
            entry.version = OLDEST_OPSET
    _upgrade_graph(model.graph)
    return model


def _upgrade_graph(graph: onnx.GraphProto) -> None:
    nodes: list[NodeProto] = []
    for node in graph.node:
        for entry in node.attribute:
            if entry.type == onnx.AttributeProto.GRAPH:
                _upgrade_graph(entry.g)
        nodes += _upgraded_node(node) if node.domain in ("", "ai.onnx") else [node]
    graph.ClearField("node")
    graph.node.extend(nodes)


def _upgraded_node(node: NodeProto) -> Iterator[NodeProto]:
    op, inputs = node.op_type, list(node.input)
    attributes = {a.name: helper.get_attribute_value(a) for a in node.attribute if a.name not in _DROPPED_ATTRIBUTES}
    operand = f"{node.output[0]}/operand"
    if op in _BROADCASTING_OPS:
        axis = attributes.pop("axis", None)
        if attribute(node, "broadcast") and axis is not None:
            yield from _aligned(inputs[1], inputs[0], axis, operand)
            inputs[1] = operand
    elif op == "PRelu":  # One slope for each channel.
        yield from _aligned(inputs[1], inputs[0], 1, operand)
        inputs[1] = operand
    elif op == "Reshape" and "shape" in attributes:
        yield _constant(operand, attributes.pop("shape"))
        inputs.append(operand)
    else:
        _respell(op, attributes)
    yield helper.make_node(op, inputs, node.output, node.name, **attributes)


def _respell(op: str, attributes: dict[str, Any]) -> None:
    """Attributes of opset 1 that later got another name, type or default."""
    if op == "Cast" and isinstance(attributes["to"], bytes):
        attributes["to"] = TensorProto.DataType.Value(attributes["to"].decode().upper())
    elif op == "Concat":
        attributes.setdefault("axis", 1)
    elif op == "Pad" and "paddings" in attributes:
        attributes["pads"] = attributes.pop("paddings")
    elif op in ("LpPool", "GlobalLpPool") and attributes.get("p", 0.5) % 1 == 0:
        attributes["p"] = int(attributes["p"])
    elif op == "Upsample" and "height_scale" in attributes:
        attributes["scales"] = [1.0, 1.0, attributes.pop("height_scale"), attributes.pop("width_scale")]
        attributes["mode"] = attributes.get("mode", b"nearest").removeprefix(b"bi")


def _constant(name: str, values: list[int]) -> NodeProto:
    return helper.make_node("Constant", [], [name], value=numpy_helper.from_array(np.array(values, np.int64)))


def _aligned(value: str, other: str, axis: int, result: str) -> Iterator[NodeProto]:
    """Nodes that give ``value`` trailing axes of size 1, so that its first lines up with ``axis`` of ``other``."""

    def step(op: str, inputs: list[str], output: str, **attributes: Any) -> NodeProto:
        return helper.make_node(op, [f"{result}/{name}" for name in inputs], [f"{result}/{output}"], **attributes)

    yield helper.make_node("Shape", [value], [f"{result}/shape"])
    yield helper.make_node("Shape", [other], [f"{result}/other shape"])
    yield _constant(f"{result}/one", [1])
    yield step("Shape", ["shape"], "rank")
    yield step("Shape", ["other shape"], "other rank")
    if axis < 0:
        yield _constant(f"{result}/covered", [-axis])
    else:
        yield _constant(f"{result}/axis", [axis])
        yield step("Sub", ["other rank", "axis"], "covered")
    yield step("Sub", ["covered", "rank"], "missing")
    # Opset 7 has no maximum of integers.
    yield step("Cast", ["missing"], "real", to=TensorProto.FLOAT)
    yield step("Relu", ["real"], "at least 0")
    yield step("Cast", ["at least 0"], "count", to=TensorProto.INT64)
    yield step("Tile", ["one", "count"], "ones")
    yield step("Concat", ["shape", "ones"], "target", axis=0)
    yield helper.make_node("Reshape", [value, f"{result}/target"], [result])
