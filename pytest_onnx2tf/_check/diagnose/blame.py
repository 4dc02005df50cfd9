"""From the first wrong value to the node that is to blame, though a converter may have fused several."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass

from onnx import NodeProto

from pytest_onnx2tf._check.diagnose.causes import likely_cause
from pytest_onnx2tf._check.diagnose.fused import CLAMPS, WEIGHTED, Span, findings
from pytest_onnx2tf._check.diagnose.pairing import FileTensors, Pair
from pytest_onnx2tf._record.record import Diagnosis
from pytest_onnx2tf._source.graph import RESHAPING, Graph, name_of
from pytest_onnx2tf._source.model import Array, Sample
from pytest_onnx2tf._source.references import Reference, ReferenceFailed

_HOSTS = WEIGHTED | {"MaxPool", "AveragePool"}
_GUESTS = RESHAPING | CLAMPS | {"Add", "Sub", "Mul", "Div", "BatchNormalization", "Pad"}
"""What converters fold into a neighbouring operator."""
_MOST_EXAMINED = 16


@dataclass(frozen=True)
class Suspect:
    """A value that the file gets wrong from inputs that are ``known``."""

    pair: Pair
    expected: Array
    actual: Array
    known: Sample


def diagnose(
    graph: Graph, reference: Reference, suspect: Suspect, insides: FileTensors, *, recorded: bool
) -> Diagnosis:
    """Name the node. For a foreign file give only the span, unless that is plainly one operator."""
    value = suspect.pair.value
    nodes = [graph.nodes[index] for index in graph.upstream([value], suspect.known, live_only=True)]
    values: Sample = {}
    node, evidence = None, ""
    with contextlib.suppress(ReferenceFailed):
        if len(nodes) <= _MOST_EXAMINED:
            values = _values_within(graph, reference, suspect.known, nodes)
            span = Span(graph, nodes, values, value, suspect.actual)
            node, evidence = next(findings(span, reference, insides), (None, ""))
    if not recorded and not _is_fused(graph, nodes):
        node, evidence = None, ""
    elif node is None:
        node = _host(nodes, suspect)
    operands = [values.get(name) for name in nodes[-1].input]
    return Diagnosis(
        node=None if node is None else name_of(node),
        op_type="" if node is None else node.op_type,
        method="mapping" if recorded else "matching",
        span=tuple(map(name_of, nodes)),
        value=value,
        expected_shape=suspect.expected.shape,
        actual_shape=suspect.actual.shape,
        cause=evidence or likely_cause(suspect.expected, suspect.actual, nodes[-1].op_type, operands),
    )


def _values_within(graph: Graph, reference: Reference, known: Sample, nodes: Sequence[NodeProto]) -> Sample:
    wanted = sorted({name for node in nodes for name in (*node.input, *node.output) if name} - known.keys())
    return known | reference.evaluate(graph.cut(known, wanted), known)


def _is_fused(graph: Graph, nodes: Sequence[NodeProto]) -> bool:
    """One node, or one host with only constants around it and clamps after it."""
    hosts = [node for node in nodes if node.op_type not in _GUESTS]
    chained = all(sum(name in graph.live for name in node.input) == 1 for node in nodes if node.op_type in _GUESTS)
    if len(hosts) != 1 or hosts[0].op_type not in _HOSTS or not chained:
        return len(nodes) == 1
    return not any(node.op_type in CLAMPS for node in nodes[: nodes.index(hosts[0])])  # Those belong further up.


def _host(nodes: Sequence[NodeProto], suspect: Suspect) -> NodeProto:
    """The node whose operator the others were folded into."""
    writer, actual = suspect.pair.node, suspect.actual
    if name_of(nodes[-1]) == writer and actual.size > 1 and actual.min() == actual.max():
        return nodes[-1]  # It has an operator of its own, and that lets nothing through.
    return min(nodes, key=lambda n: (n.op_type not in _HOSTS, name_of(n) != writer, n.op_type in RESHAPING | CLAMPS))
