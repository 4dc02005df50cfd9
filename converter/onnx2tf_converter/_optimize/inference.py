"""Shapes and constants for any ONNX graph, node by node, so that what is folded sharpens the shapes after it."""

from __future__ import annotations

import itertools
from collections import ChainMap
from collections.abc import Iterator

import onnx
import onnx_ir as ir

from onnx2tf_converter import _core as c
from onnx2tf_converter import _graph
from onnx2tf_converter._errors import ConversionError, InvalidModelError
from onnx2tf_converter._graph import const_of
from onnx2tf_converter._layout.classes import BROADCASTING, UNARY
from onnx2tf_converter._lower.driver import ModelContext, Scope
from onnx2tf_converter._tflite.kernels import KERNELS

# Lowerings compute floats in float32, so only these fold to what a runtime would give.
_FOLDED_DTYPES = {
    ir.DataType[name] for name in ["BOOL", "FLOAT", "INT8", "INT16", "INT32", "INT64", "UINT8", "UINT16", "UINT32"]
}
# Their pattern is how a runtime recognises a quantized operator.
_NEVER_FOLDED = ("DequantizeLinear", "QuantizeLinear")
# ONNX's inference and runtimes round their sizes differently: 10 * 0.7, or a last window that starts in the padding.
_DISPUTED = ("AveragePool", "ConvTranspose", "LpPool", "MaxPool", "Resize", "Upsample")
_MAX_SHAPE_ENTRIES = 64


def infer(graph: ir.Graph, opset: int, *, fold: bool) -> None:
    with c.Builder(c.Target(KERNELS)).active():
        _infer_graph(graph, opset, fold, (f"unknown_{number}" for number in itertools.count()))


def _infer_graph(graph: ir.Graph, opset: int, fold: bool, names: Iterator[str]) -> None:
    for node in graph:
        if fold and _inline_taken_branch(graph, node):
            continue
        for inner in _graph.subgraphs(node):
            _infer_graph(inner, opset, fold, names)
        if node.op_type == "If" and not node.domain:
            _join_branches(node)
        if node.domain or _graph.subgraphs(node):
            continue
        proto = ir.serde.serialize_node(node)
        _infer_node(node, proto, opset)
        if node.op_type in _DISPUTED:
            _confirm_sizes(node, proto, opset)
        for value in node.outputs:
            if (shape := _graph.sizes(value)) is not None and None in shape:
                value.shape = ir.Shape([next(names) if size is None else size for size in shape])
        if fold:
            _fold(node, proto, opset)


def _inline_taken_branch(graph: ir.Graph, node: ir.Node) -> bool:
    """Replace an If on a constant by the branch that it takes, whose nodes then come next in `graph`.

    The other branch may be invalid for the sizes at hand. Once those are folded, no runtime would load it.
    """
    known = const_of(_graph.operand(node, 0)) if node.op_type == "If" and not node.domain else None
    if known is None or known.size != 1:
        return False
    branch = _graph.attr(node, "then_branch" if known.item() else "else_branch")
    if not isinstance(branch, ir.Graph) or len(branch.outputs) != len(node.outputs):
        return False
    nodes, results = list(branch), list(branch.outputs)
    branch.outputs.clear()
    branch.initializers.clear()
    branch.remove(nodes)
    # Each result gets a node of its own, as it may be a constant or be given twice.
    copies = [ir.Node("", "Identity", [result], name=node.name) for result in results]
    graph.insert_after(node, [*nodes, *copies])
    for value, copy in zip(node.outputs, copies):
        copy.outputs[0].name, copy.outputs[0].type = value.name, value.type
        _graph.replace(value, copy.outputs[0])
    _graph.remove(node)
    return True


def _join_branches(node: ir.Node) -> None:
    for value, *results in zip(node.outputs, *(branch.outputs for branch in _graph.subgraphs(node))):
        value.type = results[0].type or value.type
        shapes = [_graph.sizes(result) for result in results]
        if None not in shapes and len({len(shape or ()) for shape in shapes}) == 1:
            value.shape = ir.Shape([sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*shapes)])


def _infer_node(node: ir.Node, proto: onnx.NodeProto, opset: int) -> None:
    operands = {name: value for name, value in zip(proto.input, node.inputs) if value is not None}
    if node.op_type == "Transpose" and "perm" in node.attributes and _graph.required(node).shape is None:
        _graph.required(node).shape = ir.Shape([None] * len(_graph.attr(node, "perm")))
    try:
        schema = onnx.defs.get_schema(str(node.op_type), opset)
    except onnx.defs.SchemaError:
        return
    # After an unknown operator the element type may be unknown too. No rank depends on it.
    typed = all(value.type is not None for value in operands.values())
    stand_in = next((value.type for value in operands.values() if value.type), ir.TensorType(ir.DataType.FLOAT))
    types = {name: _type_proto(value, stand_in) for name, value in operands.items()}
    arrays = {name: array for name, value in operands.items() if (array := const_of(value)) is not None}
    data = {name: onnx.numpy_helper.from_array(a) for name, a in arrays.items() if a.size <= _MAX_SHAPE_ENTRIES}
    imports = [onnx.helper.make_opsetid("", opset)]
    try:
        inferred = onnx.shape_inference.infer_node_outputs(schema, proto, types, data, opset_imports=imports)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError) as error:
        # Runtimes take more than inference does, such as a branch that does not fit the sizes and is never taken.
        if not typed or (node.op_type != "Transpose" and "[ShapeInferenceError]" in str(error)):
            return
        raise InvalidModelError(str(error), node=node.name, op_type=node.op_type, opset=opset) from None
    for value in node.outputs:
        if (found := inferred.get(value.name or "")) is not None and found.WhichOneof("value"):
            value.shape = ir.serde.deserialize_type_proto_for_shape(found)
            value.type = ir.serde.deserialize_type_proto_for_type(found) if typed else value.type
    _complete_rank(node)


def _confirm_sizes(node: ir.Node, proto: onnx.NodeProto, opset: int) -> None:
    """Forget the fixed sizes of a result that the converter's lowering does not arrive at too."""
    if (inferred := _graph.sizes(node.outputs[0])) is None:
        return
    try:
        operands = {name: _stand_in(value) for name, value in zip(proto.input, node.inputs) if value is not None}
        lowered = Scope(ModelContext(None, {}), opset, ChainMap(operands)).run([proto], proto.output[:1])[0].shape
    except ConversionError:
        lowered = ()
    confirmed = [not isinstance(size, int) or lowered[at : at + 1] == (size,) for at, size in enumerate(inferred)]
    for value in node.outputs:
        value.shape = ir.Shape([size if kept else None for size, kept in zip(inferred, confirmed)])


def _stand_in(value: ir.Value) -> c.Tensor:
    """A tensor with the sizes of `value`, and its data only where that may be sizes or scales."""
    shape, array = _graph.sizes(value), const_of(value)
    if array is not None and array.ndim == 1 and array.dtype.kind in "if":
        return c.constant(array, c.I64 if array.dtype.kind == "i" else c.F32)
    dtype = c.I64 if value.dtype == ir.DataType.INT64 else c.F32
    return c.current().runtime_tensor([size if isinstance(size, int) else None for size in shape or ()], dtype)


def _complete_rank(node: ir.Node) -> None:
    """Some operators leave their inference to a function body, which is not run for a single node."""
    shapes = [_graph.sizes(value) for value in node.inputs if value is not None]
    if node.outputs[0].shape is None and node.op_type in UNARY and shapes[0] is not None:
        node.outputs[0].shape = ir.Shape(shapes[0])
    elif node.outputs[0].shape is None and node.op_type in BROADCASTING and None not in shapes:
        node.outputs[0].shape = ir.Shape([None] * max(len(shape or ()) for shape in shapes))


def _type_proto(value: ir.Value, stand_in: ir.TypeProtocol) -> onnx.TypeProto:
    proto = ir.serde.serialize_type(value.type or stand_in)
    if value.shape is not None:
        ir.serde.serialize_shape_into(proto, value.shape)
    return proto


def _fold(node: ir.Node, proto: onnx.NodeProto, opset: int) -> None:
    """By the converter's own lowering of the node, which also declines to fold a constant that would grow."""
    # A constant that is an output needs the Identity that it has.
    if node.op_type == "Identity" and node.outputs[0].is_graph_output():
        return
    if node.op_type in _NEVER_FOLDED or any(value.dtype not in _FOLDED_DTYPES for value in node.outputs):
        return
    values = {name: _known(value, node) for name, value in zip(proto.input, node.inputs) if value is not None}
    if not values or any(tensor is None for tensor in values.values()):
        return
    try:
        results = Scope(ModelContext(None, {}), opset, ChainMap(values)).run([proto], list(proto.output))
    except ConversionError:
        # The node has no lowering, or none for these operands. It stays, and is as right as it was.
        return
    arrays = [getattr(result, "const", None) for result in results]
    if all(array is not None for array in arrays):
        for value, array in zip(node.outputs, arrays):
            assert value.dtype is not None
            folded = _graph.constant(array.astype(value.dtype.numpy(), copy=False))  # type: ignore[union-attr]
            folded.name = f"{value.name}_constant" if value.is_graph_output() else value.name
            _graph.replace(value, folded)
        _graph.remove(node)


def _known(value: ir.Value, reader: ir.Node) -> c.Tensor | None:
    """As much of an operand as its reader needs, if that is known."""
    if reader.op_type in ("Shape", "Size") and value.shape is not None:
        return _stand_in(value)
    array = const_of(value)
    return c.constant(array) if array is not None and value.dtype in _FOLDED_DTYPES else None
