"""A minimum cut for the energies that a layout move has. Each variable keeps its layout or switches."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence

_UNBOUNDED = 1 << 120


class Cut:
    def __init__(self, variables: int) -> None:
        self._variables = variables
        # Positive: capacity from the source, whose side switches. Negative: capacity to the sink.
        self._excess = [0] * variables
        self._edges: list[dict[int, int]] = [{} for _ in range(variables)]

    def pay_if_any_keeps(self, variables: Sequence[int], cost: int) -> None:
        if len(variables) == 1:
            self._excess[variables[0]] += cost
        elif variables:
            self._join(variables, cost, outward=_UNBOUNDED, inward=0)

    def pay_if_any_switches(self, variables: Sequence[int], cost: int) -> None:
        if len(variables) == 1:
            self._excess[variables[0]] -= cost
        elif variables:
            self._join(variables, -cost, outward=0, inward=_UNBOUNDED)

    def _join(self, variables: Sequence[int], excess: int, outward: int, inward: int) -> None:
        """One auxiliary vertex for the lot, so that a tensor with many readers pays once."""
        vertex = len(self._excess)
        self._excess.append(excess)
        self._edges.append(dict.fromkeys(variables, outward))
        for variable in variables:
            self._edges[variable][vertex] = inward

    def solve(self) -> list[int]:
        """The fewest variables whose switch gives the lowest cost: none, unless that is strictly cheaper.

        Paths are short in these graphs, so each vertex pushes its excess to the nearest deficit. A vertex that
        reaches none never will, and neither will those that it reaches: they are the source's side.
        """
        stranded: set[int] = set()
        for start in range(len(self._excess)):
            while self._excess[start] > 0 and start not in stranded:
                self._push(start, stranded)
        return sorted(vertex for vertex in stranded if vertex < self._variables)

    def _push(self, start: int, stranded: set[int]) -> None:
        excess, edges = self._excess, self._edges
        parents, queue = {start: start}, deque([start])
        while queue and excess[queue[0]] >= 0:
            vertex = queue.popleft()
            for neighbour, capacity in edges[vertex].items():
                if capacity and neighbour not in parents and neighbour not in stranded:
                    parents[neighbour] = vertex
                    queue.append(neighbour)
        if not queue:
            stranded.update(parents)
            return
        end = vertex = queue[0]
        path = []
        while vertex != start:
            path.append((parents[vertex], vertex))
            vertex = parents[vertex]
        flow = min(excess[start], -excess[end], *(edges[a][b] for a, b in path))
        excess[start] -= flow
        excess[end] += flow
        for a, b in path:
            edges[a][b] -= flow
            edges[b][a] += flow
