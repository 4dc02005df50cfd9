"""Into the form that passes expect, and back to valid ONNX with the interface that the model had."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator

import onnx_ir as ir

from onnx2tf_converter import _graph
from onnx2tf_converter._errors import InvalidModelError

# From this version of the format, initializers need not be inputs.
_FREE_INITIALIZERS = 4


@contextlib.contextmanager
def editable(model: ir.Model) -> Iterator[None]:
    """Inside, Constant nodes are constants, and no shape annotation is left but the inputs'."""
    graph = model.graph
    try:
        graph.sort()
    except ValueError:
        raise InvalidModelError("the graph has a cycle") from None
    if model.ir_version < _FREE_INITIALIZERS:
        model.ir_version = _FREE_INITIALIZERS
        graph.inputs[:] = [value for value in graph.inputs if not value.is_initializer()]
    graphs = list(_graph.all_graphs(graph))
    inputs = [(value, value.shape) for inner in graphs for value in inner.inputs]
    outputs = {inner: [(value.name, value.shape, value.type) for value in inner.outputs] for inner in graphs}
    for inner in graphs:
        _open(inner, nested=inner is not graph)
    yield
    for value, shape in inputs:
        value.shape = shape
    kept = {value.name for value, _ in inputs}
    for inner in _graph.all_graphs(graph):
        for value in (value for node in inner for value in node.outputs if value.shape is not None):
            # The names of sizes were made up, and ONNX cannot state a shape without a type.
            fixed = [size if isinstance(size, int) else None for size in _graph.shape_of(value)]
            value.shape = None if value.type is None else ir.Shape(fixed)
        _restore_outputs(inner, outputs[inner], named=inner is graph)
    _forget_captured_shapes(graph)
    _store_constants(graph)
    _make_names_unique(graph, kept | {value.name for value in graph.outputs})


def _open(graph: ir.Graph, nested: bool) -> None:
    for value in graph.inputs:
        if (shape := _graph.sizes(value)) is not None:
            # Exporters give one name to sizes that differ, and a loop's state may change shape.
            fixed = [not nested and isinstance(size, int) and size >= 0 for size in shape]
            value.shape = ir.Shape([size if fixed[at] else f"{value.name}[{at}]" for at, size in enumerate(shape)])
    for value in graph.initializers.values():
        if value.const_value is not None and not value.is_graph_input():
            value.shape, value.dtype = ir.Shape(value.const_value.shape.numpy()), value.const_value.dtype
            _cache_array(value)
    for node in graph:
        for value in filter(None, node.inputs):
            if value.graph is None and value.const_value is None:
                raise InvalidModelError(f"nothing produces {value.name!r}", node=node.name, op_type=node.op_type)
        for value in node.outputs:
            value.shape = None
        is_constant = node.op_type == "Constant" and not node.domain and "sparse_value" not in node.attributes
        if is_constant and not node.outputs[0].is_graph_output():
            tensor = ir.convenience.get_const_tensor(node.outputs[0])
            assert tensor is not None
            value = _graph.new_value(tensor.shape.numpy(), tensor.dtype, node.outputs[0].name)
            value.const_value = tensor
            _cache_array(value)
            _graph.replace(node.outputs[0], value)
            _graph.remove(node)


def _cache_array(value: ir.Value) -> None:
    """A stored tensor is decoded anew each time that it is read."""
    try:
        array = _graph.const_of(value)
    except (ValueError, TypeError, AssertionError) as error:  # onnx-ir asserts that data is in its type's field.
        raise InvalidModelError(f"the data of tensor {value.name!r} fits neither its shape nor its type") from error
    if array is not None:
        value.const_value = ir.Tensor(array, value.dtype, name=value.name)


def _restore_outputs(
    graph: ir.Graph, declared: list[tuple[str | None, ir.Shape | None, ir.TypeProtocol | None]], named: bool
) -> None:
    first: dict[ir.Value, str | None] = {}
    by_name: dict[str | None, ir.Value] = {}
    for index, (name, shape, type_) in enumerate(declared):
        value = by_name.get(name) or graph.outputs[index]
        if first.setdefault(value, name) != name:
            # Two outputs turned out equal, and one value cannot have two names.
            copy = _graph.new_value(None, value.dtype)
            graph.append(ir.Node("", "Identity", [value], outputs=[copy]))
            value = copy
        graph.outputs[index] = by_name[name] = value
        if value.producer() is not None:
            value.name = name if named else value.name
            value.shape, value.type = shape, type_


def _forget_captured_shapes(graph: ir.Graph) -> None:
    """A branch that is never taken may not fit them, and ONNX Runtime refuses a model that states them."""
    branching = (node for inner in _graph.all_graphs(graph) for node in inner if node.op_type == "If")
    for value in (value for node in branching for value in _graph.captured(node)):
        if value.producer() is not None and not value.is_graph_output():
            value.shape = value.type = None


def _store_constants(graph: ir.Graph) -> None:
    """Every constant that is still read becomes an initializer of the main graph, which subgraphs can see."""
    graphs = list(_graph.all_graphs(graph))
    for inner in graphs:
        for name, value in list(inner.initializers.items()):
            if not (value.uses() or value.is_graph_input() or value.is_graph_output()):
                del inner.initializers[name]
    read = dict.fromkeys(value for inner in graphs for node in inner for value in node.inputs)
    names = (f"constant_{number}" for number in itertools.count())
    for value in filter(None, read):
        if value.const_value is not None and not value.is_initializer():
            while not value.name or value.name in graph.initializers:
                value.name = next(names)
            graph.register_initializer(value)


def _make_names_unique(graph: ir.Graph, interface: set[str | None]) -> None:
    """Across all subgraphs too, as a value may now be read further in than before."""
    graphs = list(_graph.all_graphs(graph))
    values = [value for inner in graphs for node in inner for value in node.outputs if value.name]
    values += [value for inner in graphs for value in inner.initializers.values() if not value.is_graph_input()]
    pinned = set(graph.outputs)
    nodes = [node for inner in graphs for node in inner]
    for things, taken in (([value for value in values if value not in pinned], set(interface)), (nodes, set())):
        reserved = {thing.name for thing in things} | taken
        numbers = itertools.count(1)
        for thing in things:
            if thing.name in taken:
                thing.name = next(name for n in numbers if (name := f"{thing.name}_{n}") not in reserved)
            taken.add(thing.name)
