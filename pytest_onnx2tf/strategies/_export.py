"""Turn some of a sketch's nodes into a model with inputs.

Any subset will do: what a left-out node would have computed becomes an input of the same shape and bounds. That is
how a failing graph shrinks to the nodes that matter while those keep their shapes and attributes.
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import onnx
from onnx import helper, numpy_helper

from onnx2tf_fixtures import Case
from pytest_onnx2tf._source.model import Sample
from pytest_onnx2tf.strategies._schema import CONTRIB_DOMAIN, CONTRIB_OPERATORS
from pytest_onnx2tf.strategies._sketch import Body, Node
from pytest_onnx2tf.strategies._space import Space
from pytest_onnx2tf.strategies._tensor import DrawnTensor, Symbolic

# Before version 4, every initializer must also be an input.
_OLDEST_IR_VERSION = 4
_UNUSED_ONE_IN = 4
_TYPED_ONE_IN, _LARGEST_TYPED = 8, 256


@functools.cache
def element_type(dtype: str) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def export(nodes: Sequence[Node], opset: int, left_out: Sequence[Node] = ()) -> Case:
    read, read_before = ({tensor for node in some for tensor in node.reads()} for some in (nodes, left_out))
    inputs, constants = _sources(nodes, left_out)
    # Some intermediates are outputs too. Ordering by seed keeps the outputs out of graph order and of name order.
    outputs = [tensor for node in nodes for tensor in _outputs(node, read, read_before)]
    outputs.sort(key=lambda tensor: tensor.seed)

    model = onnx.ModelProto(ir_version=_ir_version(opset), producer_name="pytest-onnx2tf")
    model.opset_import.add(domain="", version=opset)
    if _has_contrib(nodes):
        model.opset_import.add(domain=CONTRIB_DOMAIN, version=1)
    _write_graph(model.graph, "fuzzed", Body(inputs, list(nodes), outputs), _symbol_names(inputs))
    model.graph.initializer.extend(map(_stored, constants))
    return Case(model, {tensor.name: tensor.data() for tensor in inputs})


def _outputs(node: Node, read: Collection[DrawnTensor], read_before: Collection[DrawnTensor]) -> list[DrawnTensor]:
    """The results that the graph gives. Of several, a model may need only some, as only the indices of a TopK."""
    given = [tensor for tensor in node.outputs if tensor not in read or tensor.exposed]
    needed = [tensor for tensor in given if tensor.seed % _UNUSED_ONE_IN != 1 or tensor in read_before]
    return needed if needed or len(given) < len(node.outputs) else given[-1:]


def second_sample(nodes: Sequence[Node], space: Space) -> Sample | None:
    """Inputs in which the open sizes are larger, or None if none of them can be.

    A size stays as it is if another input's size is computed from it, since the two must then fit.
    """
    inputs, _ = _sources(nodes, ())
    symbols = {id(size): size for tensor in inputs for size in tensor.shape if isinstance(size, Symbolic)}
    users = Counter(root for size in symbols.values() for root in {id(root) for root in size.roots()})
    larger = {
        key: min(size + 1 + index % 3, space.longest_side)
        for index, (key, size) in enumerate(symbols.items())
        if size < space.longest_side and all(users[id(root)] == 1 and not root.pinned for root in size.roots())
    }
    grown = [replace(tensor, shape=tuple(larger.get(id(size), size) for size in tensor.shape)) for tensor in inputs]
    if not larger or any(tensor.size > space.most_elements for tensor in grown):
        return None
    return {tensor.name: tensor.data() for tensor in grown}


def _sources(nodes: Sequence[Node], left_out: Sequence[Node]) -> tuple[list[DrawnTensor], list[DrawnTensor]]:
    """The inputs and the constants of these nodes."""
    produced = {output for node in nodes for output in node.outputs}
    read = dict.fromkeys(tensor for node in nodes for tensor in node.reads() if tensor not in produced)
    # A shape that a left-out node computed must keep its value, which only a constant makes known to a converter.
    folded = {output for node in left_out for output in node.outputs if output.value is not None}
    constants = [tensor for tensor in read if tensor.constant or tensor in folded]
    return [tensor for tensor in read if tensor not in constants], constants


def _has_contrib(nodes: Sequence[Node]) -> bool:
    bodies = (value for node in nodes for value in node.attributes.values() if isinstance(value, Body))
    return any(node.op_type in CONTRIB_OPERATORS for node in nodes) or any(_has_contrib(body.nodes) for body in bodies)


def _stored(tensor: DrawnTensor) -> onnx.TensorProto:
    """As raw bytes, or now and then in the field for its type, where the narrow types are widened."""
    data = tensor.data()
    if tensor.seed % _TYPED_ONE_IN == 0 and data.size <= _LARGEST_TYPED:
        return helper.make_tensor(tensor.name, element_type(tensor.dtype), data.shape, data.ravel())
    return numpy_helper.from_array(data, tensor.name)


@functools.cache
def _ir_version(opset: int) -> int:
    needed = helper.find_min_ir_version_for([helper.make_opsetid("", opset)], ignore_unknown=True)
    return max(needed, _OLDEST_IR_VERSION)


def _symbol_names(inputs: Sequence[DrawnTensor]) -> dict[int, str]:
    symbols = dict.fromkeys(id(size) for tensor in inputs for size in tensor.shape if isinstance(size, Symbolic))
    return {symbol: f"n{index}" for index, symbol in enumerate(symbols)}


def _write_graph(graph: onnx.GraphProto, name: str, body: Body, symbols: dict[int, str]) -> None:
    graph.name = name
    for tensor in body.inputs:
        _declare(graph.input.add(), tensor, symbols)
    for tensor in body.outputs:
        _declare(graph.output.add(), tensor, symbols)
    for node in body.nodes:
        written = graph.node.add(
            name=node.name,
            op_type=node.op_type,
            input=["" if tensor is None else tensor.name for tensor in node.inputs],
            output=[tensor.name for tensor in node.outputs],
        )
        if node.op_type in CONTRIB_OPERATORS:
            written.domain = CONTRIB_DOMAIN
        for key, value in node.attributes.items():
            if isinstance(value, Body):
                attribute = written.attribute.add(name=key, type=onnx.AttributeProto.GRAPH)
                _write_graph(attribute.g, f"{node.name}_{key}", value, symbols)
            else:
                written.attribute.append(helper.make_attribute(key, value))


def _declare(info: onnx.ValueInfoProto, tensor: DrawnTensor, symbols: dict[int, str]) -> None:
    info.name = tensor.name
    declared = info.type.tensor_type
    declared.elem_type = element_type(tensor.dtype)
    declared.shape.SetInParent()
    for size in tensor.shape:
        dim = declared.shape.dim.add()
        if not isinstance(size, Symbolic):
            dim.dim_value = size
        elif id(size) in symbols:
            dim.dim_param = symbols[id(size)]
