"""A guard against a fault of LiteRT's memory planner, by which an in-place kernel overwrites live data.

A reshape shares its input's memory, and an arithmetic kernel reuses that of an input with no other reader. The planner
counts the readers of that input and of the first tensor in the chain of sharers, but not of those between:

    a = MUL(x, y)     shares x        a is read again later
    b = RESHAPE(a)    shares x        b has one reader
    c = ADD(b, z)     overwrites b, and so a
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

_RESHAPES = ("EXPAND_DIMS", "RESHAPE", "SQUEEZE")
_IN_PLACE = ("ADD", "DIV", "DYNAMIC_UPDATE_SLICE", "MUL", "SOFTMAX", "SUB")


def unsafe_operands(subgraph: Any, names: Sequence[str]) -> Iterator[tuple[int, int]]:
    """The operands to copy first, as positions of an operator and of its input. `names` are the operators'."""
    readers = Counter([*subgraph.outputs, *(tensor for operator in subgraph.operators for tensor in operator.inputs)])
    computed: set[int] = set()
    sharing: set[int] = set()
    exposed: set[int] = set()
    for position, (name, operator) in enumerate(zip(names, subgraph.operators)):
        if name in _RESHAPES and (source := operator.inputs[0]) in computed:
            sharing.add(operator.outputs[0])
            if source in exposed or (source in sharing and readers[source] > 1):
                exposed.add(operator.outputs[0])
        elif name in _IN_PLACE:
            reusable = [(at, x) for at, x in enumerate(operator.inputs[:2]) if x in computed and readers[x] == 1]
            yield from ((position, at) for at, tensor in reusable if tensor in exposed)
            if reusable:
                sharing.add(operator.outputs[0])
        computed.update(operator.outputs)
