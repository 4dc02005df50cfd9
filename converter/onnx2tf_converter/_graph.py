"""Reading and editing onnx-ir graphs: what the builder, the passes and the emitters share.

A constant is a value with `const_value` and no producer; it needs no place in a graph. In a core graph a node's
`name` and `doc_string` are the name and the operator of the ONNX node that it came from.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Perm: TypeAlias = tuple[int, ...]
# A number, the name of a symbolic size (equal names are equal sizes), or None where nothing is known.
Size: TypeAlias = int | str | None


@dataclass(frozen=True)
class Dialect:
    """What a pass may put in a graph: the operators of an ONNX opset, or those of the core."""

    opset: int
    core: bool = False
    keep_weights: bool = False
    """Whether weights must keep their values, because they are stored in fewer bits than a product would need."""

    def has(self, since_opset: int) -> bool:
        """Whether a core operator that ONNX gained in `since_opset` is available."""
        return self.core or self.opset >= since_opset


# The core spells axes and split sizes as attributes, like opset 12.
CORE = Dialect(12, core=True)


class Origin(NamedTuple):
    """The ONNX value that a tensor holds: the tensor is `onnx_value.transpose(perm)`."""

    name: str
    perm: Perm


def origin(value: ir.Value) -> Origin | None:
    return value.meta.get("origin")


def set_origin(value: ir.Value, source: Origin | None) -> None:
    value.meta["origin"] = source


def inverse(perm: Sequence[int]) -> Perm:
    return tuple(sorted(range(len(perm)), key=perm.__getitem__))


def permuted(items: Sequence[Any], perm: Iterable[int]) -> tuple[Any, ...]:
    return tuple([items[axis] for axis in perm])


@functools.cache
def ir_dtype(dtype: np.dtype[Any]) -> ir.DataType:
    return ir.DataType.from_numpy(dtype)


def new_value(shape: Iterable[Size] | None, dtype: ir.DataType | None, name: str | None = None) -> ir.Value:
    return ir.Value(
        name=name,
        shape=None if shape is None else ir.Shape(shape),
        type=None if dtype is None else ir.TensorType(dtype),
    )


def constant(array: Array) -> ir.Value:
    tensor = ir.Tensor(array, ir_dtype(array.dtype))
    return ir.Value(shape=tensor.shape, type=ir.TensorType(tensor.dtype), const_value=tensor)


def const_of(value: ir.Value | None) -> Array | None:
    """The array behind a constant. An initializer that is also an input can be overridden, so it is none."""
    if value is None or value.const_value is None or value.is_graph_input():
        return None
    return None if value.const_value.dtype == ir.DataType.STRING else value.const_value.numpy()


def sizes(value: ir.Value) -> tuple[Size, ...] | None:
    """None where even the rank is unknown, which never happens in a core graph."""
    if value.shape is None:
        return None
    return tuple([dim if isinstance(dim, int) else dim.value for dim in value.shape.dims])


def shape_of(value: ir.Value | None) -> tuple[Size, ...]:
    """The sizes of a value whose rank is known."""
    shape = None if value is None else sizes(value)
    assert shape is not None
    return shape


def operand(node: ir.Node, index: int) -> ir.Value | None:
    return node.inputs[index] if index < len(node.inputs) else None


def required(node: ir.Node, index: int = 0) -> ir.Value:
    value = node.inputs[index]
    assert value is not None
    return value


def attribute_values(node: ir.Node) -> dict[str, Any]:
    return {name: found.value for name, found in node.attributes.items()}


def attr(node: ir.Node, name: str, default: Any = None) -> Any:
    found = node.attributes.get(name)
    return default if found is None else found.value


def make_attr(name: str, value: Any) -> ir.Attr:
    if isinstance(value, int | np.integer):
        return ir.Attr(name, ir.AttributeType.INT, int(value))
    if isinstance(value, float | np.floating):
        return ir.Attr(name, ir.AttributeType.FLOAT, float(value))
    if isinstance(value, str):
        return ir.Attr(name, ir.AttributeType.STRING, value)
    if isinstance(value, ir.Graph):
        return ir.Attr(name, ir.AttributeType.GRAPH, value)
    return ir.Attr(name, ir.AttributeType.INTS, tuple(map(int, value)))


def set_attr(node: ir.Node, name: str, value: Any) -> None:
    node.attributes[name] = make_attr(name, value)


def set_operand(node: ir.Node, index: int, value: ir.Value | None) -> None:
    if index >= len(node.inputs):
        node.resize_inputs(index + 1)
    node.replace_input_with(index, value)


def int_list(node: ir.Node, name: str, index: int) -> list[int] | None:
    """A parameter that is an attribute in some opsets and an input in others: [] if absent, None if not constant."""
    if name in node.attributes:
        return list(attr(node, name))
    value = operand(node, index)
    if value is None:
        return []
    array = const_of(value)
    return None if array is None else array.reshape(-1).tolist()


def set_int_list(node: ir.Node, name: str, index: int, values: Sequence[int]) -> None:
    """Replace such a parameter, in the form that it has. Other readers of the old constant keep it."""
    if name in node.attributes:
        set_attr(node, name, values)
    else:
        old = const_of(operand(node, index))
        assert old is not None
        node.replace_input_with(index, constant(np.array(values, old.dtype).reshape(-1 if old.ndim else ())))


def insert(
    before: ir.Node,
    op_type: str,
    inputs: Sequence[ir.Value | None],
    shape: Iterable[Size] | None,
    dtype: ir.DataType | None = None,
    /,
    **attributes: Any,
) -> ir.Value:
    """Add a node on behalf of `before`, and return its output. The dtype defaults to the first input's."""
    assert before.graph is not None
    assert inputs[0] is not None
    output = new_value(shape, inputs[0].dtype if dtype is None else dtype)
    attrs = [make_attr(name, value) for name, value in attributes.items()]
    node = ir.Node("", op_type, inputs, attrs, outputs=[output], name=before.name, doc_string=before.doc_string)
    before.graph.insert_before(before, node)
    return output


def insert_transpose(before: ir.Node, value: ir.Value, perm: Perm) -> ir.Value:
    if perm == tuple(range(len(perm))):
        return value
    if (array := const_of(value)) is not None:
        return constant(array.transpose(perm))
    shape = sizes(value)
    return insert(before, "Transpose", [value], shape and permuted(shape, perm), perm=perm)


def insert_take(before: ir.Node, vector: ir.Value, indices: Sequence[int]) -> ir.Value:
    """`vector[indices]`, for a parameter that has an entry for each axis."""
    if (array := const_of(vector)) is not None:
        return constant(array[list(indices)])
    return insert(before, "Gather", [vector, constant(np.array(indices, np.int32))], [len(indices)], axis=0)


def reshape_target(shape: Sequence[Size]) -> ir.Value | None:
    """The constant that makes a Reshape give `shape`, if there is one."""
    target = [size if isinstance(size, int) else -1 for size in shape]
    return None if target.count(-1) > 1 or 0 in target else constant(np.array(target, np.int64))


def insert_unit_axes(before: ir.Node, value: ir.Value, shape: Sequence[Size], dialect: Dialect) -> ir.Value:
    """Give `value` a shape that differs from its own only in where it has axes of size 1."""
    old = shape_of(value)
    if old == tuple(shape):
        return value
    if (array := const_of(value)) is not None:
        return constant(array.reshape([size for size in shape if isinstance(size, int)]))
    if (target := reshape_target(shape)) is not None:
        return insert(before, "Reshape", [value, target], shape)
    for op_type, ones, result in (("Squeeze", old, [size for size in old if size != 1]), ("Unsqueeze", shape, shape)):
        axes = [axis for axis, size in enumerate(ones) if size == 1]
        if axes and dialect.opset >= 13:
            value = insert(before, op_type, [value, constant(np.array(axes, np.int64))], result)
        elif axes:
            value = insert(before, op_type, [value], result, axes=axes)
    return value


def replace(old: ir.Value, new: ir.Value) -> None:
    """Make every reader of `old` read `new`, which holds the same values."""
    if origin(new) is None:
        set_origin(new, origin(old))
    for reader, index in old.uses():
        reader.replace_input_with(index, new)
    if old.is_graph_output():
        assert isinstance(old.graph, ir.Graph)
        graph = old.graph
        for index in [index for index, output in enumerate(graph.outputs) if output is old]:
            graph.outputs[index] = local(graph, new)


def local(graph: ir.Graph, value: ir.Value) -> ir.Value:
    """`value`, or a copy if no node of `graph` produces it: only such a value can be the graph's output."""
    producer = value.producer()
    if producer is not None and producer.graph is graph:
        return value
    copy = new_value(sizes(value), value.dtype)
    graph.append(ir.Node("", "Identity", [value], outputs=[copy]))
    return copy


def remove(node: ir.Node) -> None:
    """Take out a node whose outputs nobody reads."""
    assert node.graph is not None
    for inner in (node, *nested_nodes(node)):
        for index in range(len(inner.inputs)):
            inner.replace_input_with(index, None)
    node.graph.remove(node)


def only_reader(value: ir.Value) -> ir.Node | None:
    """The one node that reads `value`, if it is in the producer's graph and the value is not an output."""
    uses = tuple(value.uses())
    if len(uses) != 1 or value.is_graph_output():
        return None
    producer = value.producer()
    return uses[0].node if producer is None or producer.graph is uses[0].node.graph else None


def subgraphs(node: ir.Node) -> list[ir.Graph]:
    attributes = node.attributes
    return [found.value for found in attributes.values() if found.type == ir.AttributeType.GRAPH] if attributes else []


def nested_nodes(node: ir.Node) -> Iterator[ir.Node]:
    for graph in subgraphs(node):
        for inner in graph:
            yield inner
            yield from nested_nodes(inner)


def all_graphs(graph: ir.Graph) -> Iterator[ir.Graph]:
    """`graph`, then the graphs nested in it."""
    yield graph
    for node in graph:
        for inner in subgraphs(node):
            yield from all_graphs(inner)


def captured(node: ir.Node) -> list[ir.Value]:
    """The run-time values of enclosing graphs that a node's subgraphs read."""
    graphs = {inner for graph in subgraphs(node) for inner in all_graphs(graph)}
    read = [value for inner in nested_nodes(node) for value in inner.inputs if value is not None]
    return [value for value in dict.fromkeys(read) if value.const_value is None and value.graph not in graphs]
