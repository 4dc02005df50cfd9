"""Why a transpose remains: on each side, the nearest thing that insists on its layout."""

from __future__ import annotations

from collections import deque

import onnx_ir as ir

from onnx2tf_converter import _graph
from onnx2tf_converter._graph import Perm
from onnx2tf_converter._layout.problem import Net, Unit


class Blame:
    def __init__(self) -> None:
        # What one walk finds holds for all that it passed, so no part of the graph is walked twice.
        self._found: dict[tuple[Net, Perm], str] = {}

    def of(self, net: Net, layout: Perm) -> str:
        passed = {(net, net.essence(layout)): None}
        culprit = self._walk(passed)
        self._found.update(dict.fromkeys(passed, culprit))
        return culprit

    def _walk(self, passed: dict[tuple[Net, Perm], None]) -> str:
        """Outward through the nodes that only go along with a layout."""
        queue = deque(passed)
        nearest: ir.Node | str = "input"
        while queue:
            place = net, essence = queue.popleft()
            if place in self._found:
                return self._found[place]
            for layout, barrier in net.fixed.items():
                if net.essence(layout) == essence:
                    return _describe(barrier, net)
            for unit in [port.unit for port in net.ports if net.essence(port.layout) == essence]:
                if _is_choosy(unit):
                    return _describe(unit.node, net)
                nearest = unit.node if nearest == "input" else nearest
                onward = dict.fromkeys((port.net, port.net.essence(port.layout)) for port in unit.ports)
                queue.extend(place for place in onward if place not in passed)
                passed.update(onward)
        return _describe(nearest, net)


def _is_choosy(unit: Unit) -> bool:
    """Whether it pins some axes, or keeps some together."""
    return unit.law.repair is not None or any(len(set(port.labels)) < len(port.labels) for port in unit.ports)


def _describe(barrier: ir.Node | str, net: Net) -> str:
    if isinstance(barrier, ir.Node):
        return f"{barrier.doc_string or barrier.op_type} {barrier.name!r}"
    named = _graph.origin(net.value)
    return f"the {barrier}" if named is None else f"the {barrier} {named.name!r}"
