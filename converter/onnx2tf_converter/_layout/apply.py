"""Rebuild a graph for a choice of orders. Any choice is right: where two ends differ, the exact conversion goes in."""

from __future__ import annotations

import onnx_ir as ir

from onnx2tf_converter import _graph
from onnx2tf_converter._graph import Dialect, Origin, Perm, inverse, permuted
from onnx2tf_converter._layout.blame import Blame
from onnx2tf_converter._layout.law import perm_of
from onnx2tf_converter._layout.problem import Problem
from onnx2tf_converter._layout.search import search

# The key under which a remaining Transpose names the two things that force it.
FORCED_BY = "forced_by"


def place_transposes(graph: ir.Graph, dialect: Dialect) -> None:
    """Replace the transposes of `graph`, not of its subgraphs, by the fewest that the search finds."""
    if any(node.op_type == "Transpose" for node in graph):
        problem = Problem(graph, dialect)
        search(problem)
        apply(problem, dialect)


def apply(problem: Problem, dialect: Dialect) -> None:
    graph = problem.graph
    for view, (root, layout) in problem.views.items():
        if _graph.origin(root) is None and (named := _graph.origin(view)) is not None:
            _graph.set_origin(root, Origin(named.name, permuted(named.perm, inverse(layout))))
    copies = _Copies(problem, dialect)
    nodes = list(graph)
    # Conversions for the outputs need a node to go in front of.
    end = ir.Node("", "Identity", [], num_outputs=0, graph=graph)
    for node in nodes:
        if node.outputs[0] not in problem.views:
            _apply_to_node(node, problem, copies)
    for index, value in enumerate(graph.outputs):
        producer = value.producer()
        end.name, end.doc_string = (producer.name, producer.doc_string) if producer else (None, None)
        if (copy := copies.get(end, value, None)) is not value:
            graph.outputs[index] = _graph.local(graph, copy)
    graph.remove(end)
    for node in reversed(nodes):
        if node.outputs[0] in problem.views:
            _graph.remove(node)


def _apply_to_node(node: ir.Node, problem: Problem, copies: _Copies) -> None:
    unit = problem.units.get(node)
    moved = unit if unit is not None and unit.order != tuple(range(unit.law.size)) else None
    perms = [None if labels is None else perm_of(labels, moved.order) for labels in moved.law.inputs] if moved else []
    for index, value in enumerate(node.inputs):
        if value is not None:
            copy = copies.get(node, value, perms[index] if index < len(perms) else None)
            if copy is not value:
                node.replace_input_with(index, copy)
    for inner in _graph.nested_nodes(node):
        for index, value in enumerate(inner.inputs):
            if value is not None and value.graph is problem.graph:
                inner.replace_input_with(index, copies.get(node, value, None))
    if moved is not None:
        for value, labels in zip(node.outputs, moved.law.outputs):
            if labels is not None:
                copies.produce(value, perm_of(labels, moved.order))
        if moved.law.rewrite is not None:
            moved.law.rewrite(moved.order)


class _Copies:
    """The values that hold each tensor, by layout. The first is the one that its producer gives."""

    def __init__(self, problem: Problem, dialect: Dialect) -> None:
        self._problem, self._dialect = problem, dialect
        self._blame = Blame()
        self._held: dict[ir.Value, dict[Perm, ir.Value]] = {}

    def produce(self, value: ir.Value, layout: Perm) -> None:
        self._held[value] = {layout: value}
        value.shape = ir.Shape(permuted(_graph.shape_of(value), layout))
        _inherit_origin(value, value, layout)

    def get(self, reader: ir.Node, value: ir.Value, perm: Perm | None) -> ir.Value:
        """What `value` was, transposed by `perm`."""
        if perm is None and value not in self._held and value not in self._problem.views:
            return value
        root, view = self._problem.source(value)
        layout = view if perm is None else permuted(view, perm)
        held = self._held.setdefault(root, {tuple(range(len(layout))): root})
        if layout not in held:
            held[layout] = self._convert(reader, root, layout)
            if value is not root and held[layout] is not root:
                _stand_in_for(held[layout], value, perm or tuple(range(len(layout))))
        return held[layout]

    def _convert(self, reader: ir.Node, root: ir.Value, layout: Perm) -> ir.Value:
        held = self._held[root]
        have = next(iter(held))
        net = self._problem.nets.get(root)
        if net is None or _graph.const_of(root) is not None:
            return _graph.insert_transpose(reader, root, permuted(inverse(have), layout))
        alike = [other for other in held if net.essence(other) == net.essence(layout)]
        # A Reshape's shape is an input only from opset 5.
        if alike and self._dialect.opset >= 5:
            have = alike[0]
            copy = _graph.insert_unit_axes(reader, held[have], permuted(net.shape, layout), self._dialect)
        else:
            copy = _graph.insert_transpose(reader, root, permuted(inverse(have), layout))
            transpose = copy.producer()
            assert transpose is not None
            transpose.meta[FORCED_BY] = (self._blame.of(net, have), self._blame.of(net, layout))
        if copy is not held[have]:
            _inherit_origin(copy, held[have], permuted(inverse(have), layout))
        return copy


def _stand_in_for(copy: ir.Value, view: ir.Value, perm: Perm) -> None:
    """A transpose that does the work of one of the model's own goes by that one's names."""
    ours, theirs = copy.producer(), view.producer()
    if ours is not None and theirs is not None and FORCED_BY in ours.meta and theirs.doc_string == "Transpose":
        ours.name, ours.doc_string = theirs.name, theirs.doc_string
        _inherit_origin(copy, view, perm)


def _inherit_origin(value: ir.Value, source: ir.Value, perm: Perm) -> None:
    if (named := _graph.origin(source)) is not None:
        _graph.set_origin(value, Origin(named.name, permuted(named.perm, perm)))
