"""A graph as the search sees it: no Transpose nodes, only tensors that their ends want in different layouts.

A layout is a permutation of the axes of a tensor as its producer first gave it. A tensor costs one transpose for each
layout that its producer and its readers need, beyond the first.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import onnx_ir as ir

from onnx2tf_converter import _graph
from onnx2tf_converter._graph import Dialect, Perm, Size, permuted
from onnx2tf_converter._layout.classes import law_of
from onnx2tf_converter._layout.law import RESHAPE, TRANSPOSE, Labels, Law, Order, perm_of

# A constant is permuted for free, unless that could store a large one twice.
_MAX_COPIED_ELEMENTS = 4096
# Stands in for a dynamic size where costs are compared.
_TYPICAL_SIZE = 16


@dataclass(eq=False, slots=True)
class Net:
    """A tensor, and everything that produces or reads it."""

    value: ir.Value
    shape: tuple[Size, ...]
    ports: list[NodeEnd] = field(default_factory=list)
    fixed: dict[Perm, ir.Node | str] = field(default_factory=dict)
    """The layouts that barriers need, each with one of them."""

    def essence(self, layout: Perm) -> Perm:
        """What is left of a layout without the axes of size 1. Moving only those is a reshape."""
        return tuple([axis for axis in layout if self.shape[axis] != 1])

    @property
    def weight(self) -> int:
        elements = math.prod([size if isinstance(size, int) else _TYPICAL_SIZE for size in self.shape])
        return TRANSPOSE + RESHAPE * min(elements, 1 << 32)

    def layouts(self) -> list[Perm]:
        return list(dict.fromkeys([*self.fixed, *(port.layout for port in self.ports)]))


@dataclass(eq=False, slots=True)
class Unit:
    """A node that can run in several orders."""

    node: ir.Node
    law: Law
    order: Order
    ports: list[NodeEnd] = field(default_factory=list)


@dataclass(eq=False, slots=True)
class NodeEnd:
    """Where a unit meets a net."""

    unit: Unit
    net: Net
    labels: Labels
    view: Perm
    """The layout that the node had it in, through the transposes between them."""
    layout: Perm

    def layout_in(self, order: Order) -> Perm:
        return permuted(self.view, perm_of(self.labels, order))


class Problem:
    def __init__(self, graph: ir.Graph, dialect: Dialect) -> None:
        self.graph = graph
        self.views: dict[ir.Value, tuple[ir.Value, Perm]] = {}
        """For the result of each Transpose, the tensor that it is a view of."""
        self.nets: dict[ir.Value, Net] = {}
        self.units: dict[ir.Node, Unit] = {}
        for node in graph:
            self._absorb_transpose(node)
        if not self.views:
            return
        for node in graph:
            if node.outputs[0] not in self.views:
                self._add(node, law_of(node, dialect))
        for value in graph.outputs:
            self._fix(value, "output")
        for net in self.nets.values():
            producer = net.value.producer()
            if _graph.const_of(net.value) is None and (producer is None or producer.graph is not graph):
                net.fixed[tuple(range(len(net.shape)))] = producer or "input"

    def source(self, value: ir.Value) -> tuple[ir.Value, Perm]:
        """The tensor behind `value`, and the layout that `value` is of it."""
        return self.views.get(value) or (value, tuple(range(0 if value.shape is None else len(value.shape))))

    def _absorb_transpose(self, node: ir.Node) -> None:
        if node.op_type != "Transpose" or node.domain:
            return
        value = _graph.required(node)
        perm = _graph.attr(node, "perm")
        if value.shape is None and perm is None:
            return
        if value.shape is None:
            value.shape = ir.Shape([None] * len(perm))
        root, view = self.source(value)
        self.views[node.outputs[0]] = root, view[::-1] if perm is None else permuted(view, perm)

    def _add(self, node: ir.Node, law: Law | None) -> None:
        labelled: dict[int, Labels | None] = {}
        if law is not None:
            self.units[node] = Unit(node, law, tuple(range(law.size)))
            labelled = dict(enumerate(law.inputs)) | {~index: labels for index, labels in enumerate(law.outputs)}
        for slot, value in _slots(node):
            if (labels := labelled.get(slot)) is None:
                self._fix(value, node)
            elif (found := self._net(value)) is not None:
                port = NodeEnd(self.units[node], found[0], labels, found[1], found[1])
                port.unit.ports.append(port)
                port.net.ports.append(port)
        for inner in _graph.nested_nodes(node):
            for read in inner.inputs:
                if read is not None and read.graph is self.graph:
                    self._fix(read, node)

    def _fix(self, value: ir.Value, barrier: ir.Node | str) -> None:
        if (found := self._net(value)) is not None:
            found[0].fixed.setdefault(found[1], barrier)

    def _net(self, value: ir.Value) -> tuple[Net, Perm] | None:
        root, view = self.source(value)
        if len(view) < 2:
            return None
        if root not in self.nets:
            array = _graph.const_of(root)
            if array is not None and (array.size <= _MAX_COPIED_ELEMENTS or len(root.uses()) == 1):
                return None
            self.nets[root] = Net(root, _graph.shape_of(root))
        return self.nets[root], view


def _slots(node: ir.Node) -> Iterator[tuple[int, ir.Value]]:
    """Inputs by index, and outputs by the complement of theirs."""
    yield from ((index, value) for index, value in enumerate(node.inputs) if value is not None)
    yield from ((~index, value) for index, value in enumerate(node.outputs))
