"""The optimizer: named passes that serve core graphs and any ONNX graph alike."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from types import MappingProxyType

import onnx_ir as ir

from onnx2tf_converter import _graph
from onnx2tf_converter._errors import OptionError, choices
from onnx2tf_converter._layout import place_transposes
from onnx2tf_converter._passes import cleanup


@dataclass(frozen=True)
class Pass:
    name: str
    description: str
    run: Callable[[ir.Graph, _graph.Dialect], None]
    """Edits one graph, and not its subgraphs."""


_RESHAPES = Pass("merge_reshapes", "Turn a chain of reshapes into one, or none.", cleanup.merge_reshapes)
_LAYOUT = Pass("layout", "Move and cancel transposes, by cost over the whole graph.", place_transposes)

# Spatial operators are still channels-first for these.
BEFORE_LAYOUT: Sequence[Pass] = (_RESHAPES,)
FROM_LAYOUT: Sequence[Pass] = (_LAYOUT, _RESHAPES)

PASSES = MappingProxyType({step.name: step.description for step in (*BEFORE_LAYOUT, *FROM_LAYOUT)})


def checked_names(disable: str | Iterable[str]) -> frozenset[str]:
    names = frozenset([disable] if isinstance(disable, str) else disable)
    for name in sorted(names.difference(PASSES), key=str):
        raise OptionError(f"there is no pass named {name!r}", hint=choices(name, PASSES))
    return names


def run(passes: Iterable[Pass], graph: ir.Graph, dialect: _graph.Dialect, disabled: Collection[str]) -> None:
    """Each pass sees a graph without dead nodes, so that it can trust the number of a value's readers."""
    graphs = list(_graph.all_graphs(graph))[::-1]
    for step in (None, *passes):
        if step is not None and step.name in disabled:
            continue
        for inner in graphs:
            if step is not None:
                step.run(inner, dialect)
            cleanup.remove_unused(inner, dialect)
