"""Choose an order for every node, by cost over the whole graph.

A move starts at a tensor that is wanted in several layouts, and spreads one of them as far as the laws carry it. A
minimum cut then decides, for all the nodes that it reached at once, which of them switch. Each move lowers the cost,
so the graph never ends up with more transposes than it had. Correctness does not depend on any of this.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterable
from typing import TypeAlias

from onnx2tf_converter._graph import Perm, inverse
from onnx2tf_converter._layout.law import RESHAPE, Order
from onnx2tf_converter._layout.mincut import Cut
from onnx2tf_converter._layout.problem import Net, NodeEnd, Problem, Unit

# Real graphs settle in two or three.
_MAX_ROUNDS = 12

_Move: TypeAlias = dict[Unit, Order]


def search(problem: Problem) -> None:
    nets: Iterable[Net] = problem.nets.values()
    for _ in range(_MAX_ROUNDS):
        tried: set[tuple[Unit, Order]] = set()
        improved = False
        for net in nets:
            for layout in net.layouts():
                if len(wanted := net.layouts()) > 1 and layout in wanted:
                    improved |= _switch_where_cheaper(*_spread(net, layout, tried))
        if not improved:
            return


def _spread(start: Net, layout: Perm, tried: set[tuple[Unit, Order]]) -> tuple[_Move, dict[NodeEnd, Perm]]:
    """The order that each node would need for `layout` to pass through it, and the layouts that would follow."""
    move: _Move = {}
    layouts: dict[NodeEnd, Perm] = {}
    seen, queue = {start}, deque([(start, layout)])
    while queue:
        net, layout = queue.popleft()
        for port in net.ports:
            unit = port.unit
            if unit in move or port.layout == layout:
                continue
            order = _order_for(port, layout)
            if order is None or (unit, order) in tried:
                continue
            tried.add((unit, order))
            move[unit] = order
            for other in unit.ports:
                layouts[other] = other.layout_in(order)
                if other.net not in seen and layouts[other] != other.layout:
                    seen.add(other.net)
                    queue.append((other.net, layouts[other]))
    return move, layouts


def _order_for(port: NodeEnd, layout: Perm) -> Order | None:
    """The order nearest to the unit's own that puts this tensor in `layout`, give or take axes of size 1."""
    unit, net = port.unit, port.net
    own_axis = inverse(port.view)
    labels = [port.labels[own_axis[axis]] for axis in layout]
    if len(set(labels)) < len(labels):
        # An axis of size 1 has no say in where its group goes.
        led = {label for label, axis in zip(labels, layout) if net.shape[axis] != 1}
        labels = list(dict.fromkeys(x for x, axis in zip(labels, layout) if net.shape[axis] != 1 or x not in led))
    wanted = iter(labels)
    order = tuple([next(wanted) if label in labels else label for label in unit.order])
    if unit.law.repair is not None:
        order = unit.law.repair(order)
    return order if order != unit.order and net.essence(port.layout_in(order)) == net.essence(layout) else None


def _switch_where_cheaper(move: _Move, layouts: dict[NodeEnd, Perm]) -> bool:
    if not move:
        return False
    units = list(move)
    index = {unit: position for position, unit in enumerate(units)}
    cut = Cut(len(units))
    for unit, order in move.items():
        if unit.law.penalty is not None:
            cut.pay_if_any_keeps([index[unit]], unit.law.penalty(unit.order))
            cut.pay_if_any_switches([index[unit]], unit.law.penalty(order))
    for net in dict.fromkeys(port.net for port, layout in layouts.items() if layout != port.layout):
        ends = [(index.get(port.unit), port.layout, layouts.get(port, port.layout), port) for port in net.ports]
        essences = [(at, net.essence(old), net.essence(new)) for at, old, new, _ in ends]
        _pay_for_each_layout(cut, essences, map(net.essence, net.fixed), net.weight)
        if 1 in net.shape:
            exact = [(at, old, new) for at, old, new, port in ends if not port.unit.law.reshapes]
            _pay_for_each_layout(cut, exact, net.fixed, RESHAPE)
    switching = cut.solve()
    for unit in map(units.__getitem__, switching):
        unit.order = move[unit]
        for port in unit.ports:
            port.layout = layouts[port]
    return bool(switching)


def _pay_for_each_layout(cut: Cut, ends: list[tuple[int | None, Perm, Perm]], fixed: Iterable[Perm], cost: int) -> None:
    """A layout that some ends leave and others take is counted twice. That errs toward keeping, which is safe."""
    needed = {*fixed, *(old for _, old, new in ends if old == new)}
    leaving, taking = defaultdict(list), defaultdict(list)
    for variable, old, new in ends:
        if variable is not None and old != new:
            leaving[old].append(variable)
            taking[new].append(variable)
    for pay, users in ((cut.pay_if_any_keeps, leaving), (cut.pay_if_any_switches, taking)):
        for layout, variables in users.items():
            if layout not in needed:
                pay(variables, cost)
