"""Whose fault it is when a lowering raises something other than a refusal.

Lowerings take their operands to be as the specification describes them, so an invalid node can make Python or NumPy
raise. So can a mistake in the converter, which must never pass for an invalid model. The type of the exception
cannot tell the two apart, so ONNX's own type and shape inference judges the node.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import onnx

from onnx2tf_converter import _core as c
from onnx2tf_converter import _graph
from onnx2tf_converter._lower.ops.containers import Absent, Listed, Stacked
from onnx2tf_converter._lower.types import INTERFACE_DTYPES

# Inference reads the data only of operands that hold sizes, axes and the like.
_MAX_PARAMETER_ENTRIES = 64


def type_proto(value: Any) -> onnx.TypeProto:
    """The ONNX type of a tensor, and an empty one for anything else."""
    if not isinstance(value, c.Tensor):
        return onnx.TypeProto()
    shape = [None if isinstance(dim, c.Expr) else dim for dim in value.shape]
    return onnx.helper.make_tensor_type_proto(_graph.ir_dtype(value.dtype), shape)


def standalone_node(node: onnx.NodeProto, attributes: Mapping[str, onnx.AttributeProto]) -> onnx.NodeProto:
    """A copy of `node` in which references to a function's attributes are replaced by their values."""
    copy = onnx.NodeProto(op_type=node.op_type, input=node.input, output=node.output)
    for name, attribute in attributes.items():
        copy.attribute.append(attribute)
        copy.attribute[-1].name = name
    return copy


def objection(schema: onnx.defs.OpSchema, opset: int, node: onnx.NodeProto, inputs: Sequence[Any]) -> str | None:
    """What ONNX finds wrong with a node on these operands. None where it finds nothing, or cannot judge."""
    operands = {name: value for name, value in zip(node.input, inputs) if value is not None}
    types = {name: _declared_type(value) for name, value in operands.items()}
    has_subgraph = any(attribute.type == onnx.AttributeProto.GRAPH for attribute in node.attribute)
    if has_subgraph or not all(type_.WhichOneof("value") for type_ in types.values()):
        return None
    if not any(node.output):
        return "it has no output"
    data = {name: onnx.numpy_helper.from_array(value.const) for name, value in operands.items() if _is_parameter(value)}
    imports = [onnx.helper.make_opsetid("", opset)]
    try:
        onnx.shape_inference.infer_node_outputs(schema, node, types, data, opset_imports=imports)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        return str(error).strip()
    return None


def _is_parameter(value: Any) -> bool:
    if not isinstance(value, c.Tensor) or value.const is None:
        return False
    return value.const.size <= _MAX_PARAMETER_ENTRIES and value.const.dtype == value.dtype


def _declared_type(value: Any) -> onnx.TypeProto:
    """The type as the model has it, where the core holds it in a wider one."""
    if isinstance(value, Absent):
        return onnx.helper.make_optional_type_proto(type_proto(c.constant(0.0)))
    if isinstance(value, Listed | Stacked):
        items = value.items if isinstance(value, Listed) else [value.rows]
        element = _graph.ir_dtype(items[0].dtype if items else c.F32)
        return onnx.helper.make_sequence_type_proto(onnx.helper.make_tensor_type_proto(element, None))
    proto = type_proto(value)
    if isinstance(value, c.Tensor) and value.declared is not None and value.declared not in INTERFACE_DTYPES:
        proto.tensor_type.elem_type = value.declared
    return proto
