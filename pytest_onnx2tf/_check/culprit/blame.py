"""From the first wrong value to the node that is to blame, though a converter may have fused several."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from onnx import NodeProto

from pytest_onnx2tf._check.culprit.causes import alike, constant_axes, likely_cause
from pytest_onnx2tf._check.culprit.pairing import Pair
from pytest_onnx2tf._check.graph import RESHAPING, Graph, name_of
from pytest_onnx2tf._check.model import Array, Sample
from pytest_onnx2tf._check.record import Diagnosis
from pytest_onnx2tf._check.references import Reference, ReferenceFailed

_HOSTS = frozenset({"Conv", "ConvTranspose", "Gemm", "MatMul", "MaxPool", "AveragePool"})
_CLAMPS = frozenset({"Relu", "Clip"})
_OFFSETS = frozenset({"Add", "Sub", "BatchNormalization"})
_GUESTS = RESHAPING | _CLAMPS | _OFFSETS | {"Mul", "Div", "Pad"}
"""What converters fold into a neighbouring operator."""
_MOST_EXAMINED = 16


@dataclass(frozen=True)
class Suspect:
    """A value that the file gets wrong from inputs that are ``known``."""

    pair: Pair
    expected: Array
    actual: Array
    known: Sample


def diagnose(graph: Graph, reference: Reference, suspect: Suspect, *, recorded: bool) -> Diagnosis:
    """Name the node, or for a foreign file only the span unless that is plainly one operator."""
    value = suspect.pair.value
    span = [graph.nodes[index] for index in graph.upstream([value], suspect.known, live_only=True)]
    values = _values_within(graph, reference, suspect, span) if len(span) <= _MOST_EXAMINED else {}
    node, cause = _shown_by_values(span, values, suspect)
    if node is None and (recorded or _is_fused(graph, span)):
        node = _host(span, suspect.pair.node)
    operands = [values.get(name) for name in span[-1].input] if node is span[-1] else []
    return Diagnosis(
        node=None if node is None else name_of(node),
        op_type="" if node is None else node.op_type,
        method="mapping" if recorded else "matching",
        span=tuple(map(name_of, span)),
        value=value,
        expected_shape=suspect.expected.shape,
        actual_shape=suspect.actual.shape,
        cause=cause or likely_cause(suspect.expected, suspect.actual, span[-1].op_type, operands),
    )


def _values_within(graph: Graph, reference: Reference, suspect: Suspect, span: Sequence[NodeProto]) -> Sample:
    wanted = {name for node in span for name in node.output if name} | set(filter(None, span[-1].input))
    wanted -= suspect.known.keys()
    nodes = [graph.nodes[index] for index in graph.upstream(wanted, suspect.known)]
    model = graph.build(nodes, suspect.known, sorted(wanted))
    try:
        return suspect.known | reference.evaluate(model, suspect.known)
    except ReferenceFailed:
        return {}


def _is_fused(graph: Graph, span: Sequence[NodeProto]) -> bool:
    """One node, or one host with only per-channel constants and clamps around it."""
    hosts = [node for node in span if node.op_type not in _GUESTS]
    chained = all(sum(name in graph.live for name in node.input) == 1 for node in span if node.op_type in _GUESTS)
    return len(span) == 1 or (len(hosts) == 1 and hosts[0].op_type in _HOSTS and chained)


def _host(span: Sequence[NodeProto], recorded_name: str | None) -> NodeProto:
    """The node whose operator the others were folded into."""
    ranked = sorted(
        span, key=lambda n: (n.op_type not in _HOSTS, name_of(n) != recorded_name, n.op_type in RESHAPING | _CLAMPS)
    )
    return ranked[0]


def _shown_by_values(span: Sequence[NodeProto], values: Sample, suspect: Suspect) -> tuple[NodeProto | None, str]:
    """The node that the wrong numbers themselves point to, if they do."""
    actual, last = suspect.actual, span[-1]
    if not values or actual.shape != suspect.expected.shape or not actual.size or actual.dtype.kind != "f":
        return None, ""
    varied = actual.min() < actual.max()
    for node in reversed(span):
        before = next(
            (values[name] for name in node.input if name in values and values[name].shape == actual.shape), None
        )
        if before is None or not varied or node.op_type in RESHAPING:
            break
        if alike(before, actual):
            return node, "the node has no effect: the value is what goes into it"
        if node is last and node.op_type in _CLAMPS and alike(np.clip(before, actual.min(), actual.max()), actual):
            return node, f"the values are clamped to [{actual.min():.4g}, {actual.max():.4g}]"
    return _offset_giver(span, suspect), ""


def _offset_giver(span: Sequence[NodeProto], suspect: Suspect) -> NodeProto | None:
    """If each channel is off by a constant, and the host has no bias of its own: the node that brings one."""
    host = next((node for node in span if node.op_type in _HOSTS), None)
    if host is None or any(host.input[2:3]):
        return None
    giver = next((node for node in span[span.index(host) :] if node.op_type in _OFFSETS), None)
    expected, actual = suspect.expected, suspect.actual
    unclamped = np.ones(actual.shape, bool)
    if span[-1].op_type in _CLAMPS:
        for array in (expected, actual):
            unclamped &= (array > array.min()) & (array < array.max())
    channel = 1 if host.op_type.startswith("Conv") and actual.ndim > 1 else actual.ndim - 1
    others = {axis for axis in range(actual.ndim) if axis != channel and actual.shape[axis] > 1}
    return giver if others and others <= constant_axes(expected, actual, unclamped) else None
