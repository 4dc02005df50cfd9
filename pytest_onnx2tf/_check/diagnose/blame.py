"""From a wrong piece to the node that is to blame, though a converter may have fused several."""

from __future__ import annotations

import functools
from collections.abc import Container, Sequence
from dataclasses import replace

from onnx import NodeProto

from pytest_onnx2tf._check.diagnose.causes import likely_cause
from pytest_onnx2tf._check.diagnose.fused import CLAMPS, Explanation, Span, findings, without_effect
from pytest_onnx2tf._check.diagnose.rescaled import wrong_layer, wrong_normalization
from pytest_onnx2tf._check.nodes.judging import Evidence
from pytest_onnx2tf._check.nodes.operators import CONTROL_FLOW, RECURRENT, WEIGHTED
from pytest_onnx2tf._check.nodes.pieces import Piece
from pytest_onnx2tf._check.nodes.subject import Subject
from pytest_onnx2tf._check.nodes.values import CannotRun
from pytest_onnx2tf._record.record import Diagnosis
from pytest_onnx2tf._source.graph import RESHAPING, name_of
from pytest_onnx2tf._source.model import Array, Sample
from pytest_onnx2tf._source.references import ReferenceFailed

_HOSTS = WEIGHTED | RECURRENT | CONTROL_FLOW | {"MaxPool", "AveragePool"}
_GUESTS = RESHAPING | CLAMPS | {"Add", "Sub", "Mul", "Div", "BatchNormalization", "Pad"}
_GUESTS |= {"QuantizeLinear", "DequantizeLinear"}
"""What converters fold into a neighbouring operator."""
_SIZED_BY_DATA = frozenset({"NonMaxSuppression", "NonZero", "Compress", "Unique"})
_MOST_EXAMINED = 64
_RESIDUAL, _RESIDUAL_IF_NARROW = 0.01, 0.15


def diagnose(
    subject: Subject, piece: Piece, evidence: Evidence | None, *, recorded: bool, cleared: Container[int] = ()
) -> Diagnosis:
    """Name the node, or only the span where the evidence fits several. ``cleared`` are right in other pieces."""
    model = subject.model
    steps = [step for step in piece.model.steps if model.flow.is_live(step)]
    nodes = [model.graph.nodes[step] for step in steps]
    suspects = [node for step, node in zip(steps, nodes) if step not in cleared] or nodes
    span = _span(subject, piece, nodes, evidence)
    node, cause = None, ""
    if span is not None and (skipped := without_effect(span, model.reference)):
        node, cause = skipped
    elif recorded or _is_fused(subject, suspects):
        found = None if span is None or evidence is None else _by_pattern(subject, piece, span, evidence.feed)
        node, cause = found or (_by_structure(subject, piece, suspects, evidence), "")
    diagnosis = Diagnosis(
        node=None if node is None else name_of(node),
        op_type="" if node is None else node.op_type,
        method="mapping" if recorded else "matching",
        span=tuple(map(name_of, suspects)),
        value=piece.output.value,
        cause=cause,
    )
    if evidence is None:
        return diagnosis
    diagnosis = replace(diagnosis, expected_shape=evidence.expected.shape)
    if evidence.actual is None:
        return diagnosis
    operands = [] if span is None else [span.values.get(name) for name in nodes[-1].input]
    cause = cause or likely_cause(evidence.expected, evidence.actual, nodes[-1].op_type, operands)
    return replace(diagnosis, actual_shape=evidence.actual.shape, cause=cause)


def with_author(diagnosis: Diagnosis, subject: Subject, piece: Piece, operator: int | None) -> Diagnosis:
    """Where no node of the span stands out, the one that the file names for its wrong operator."""
    if diagnosis.node or operator is None:
        return diagnosis
    author = _authors(subject, piece).get(operator)
    node = next((node for node in subject.model.nodes(piece.model) if name_of(node) == author), None)
    return diagnosis if node is None else replace(diagnosis, node=author, op_type=node.op_type)


def _span(subject: Subject, piece: Piece, nodes: Sequence[NodeProto], evidence: Evidence | None) -> Span | None:
    """The piece with every value inside it, unless it is too large to examine."""
    if evidence is None or evidence.actual is None or len(nodes) > _MOST_EXAMINED:
        return None
    graph, feed, file = subject.model.graph, evidence.feed, subject.file.graph
    wanted = {name for node in nodes for name in (*node.input, *node.output) if name} - feed.keys()
    try:
        values = feed | subject.model.reference.evaluate(graph.cut(feed, sorted(wanted)), feed)
    except ReferenceFailed:
        return None
    narrow = any(map(file.is_narrow, file.tensors_of(piece.file.steps)))
    return Span(graph, nodes, values, piece.output.value, evidence.actual, _RESIDUAL_IF_NARROW if narrow else _RESIDUAL)


def _by_pattern(subject: Subject, piece: Piece, span: Span, feed: Sample) -> Explanation | None:
    last_tensor_of = functools.partial(_last_tensor_of, subject, piece, feed)
    if found := wrong_normalization(span, last_tensor_of) or wrong_layer(span, last_tensor_of):
        return found
    try:
        return next(findings(span, subject.model.reference), None)
    except ReferenceFailed:
        return None


def _authors(subject: Subject, piece: Piece) -> dict[int, str]:
    """The ONNX node that the file names for each of the piece's operators."""
    file = subject.file.graph
    names = file.origins.operators if file.origins and len(file.origins.operators) == len(file.operators) else None
    return {step: names[step] for step in piece.file.steps if file.flow.is_live(step)} if names else {}


def _last_tensor_of(subject: Subject, piece: Piece, feed: Sample, node: str) -> Array | None:
    """The last tensor that the node's own operators write."""
    file = subject.file
    steps = [step for step, author in _authors(subject, piece).items() if author == node]
    if not steps:
        return None
    region = file.flow.region(file.flow.steps[steps[-1]].writes[0], piece.file.inputs)
    if region.frozen:
        return None
    try:
        return file.evaluate(region, replace(piece, file=region).to_file(feed, {}, file))[region.outputs[0]]
    except CannotRun:
        return None


def _is_fused(subject: Subject, nodes: Sequence[NodeProto]) -> bool:
    """One node, or one host with only constants around it and clamps after it."""
    live = subject.model.flow.live
    hosts = [node for node in nodes if node.op_type not in _GUESTS]
    chained = all(sum(name in live for name in node.input) == 1 for node in nodes if node.op_type in _GUESTS)
    if len(hosts) != 1 or hosts[0].op_type not in _HOSTS or not chained:
        return len(nodes) == 1
    return not any(node.op_type in CLAMPS for node in nodes[: nodes.index(hosts[0])])  # Those belong further up.


def _by_structure(
    subject: Subject, piece: Piece, nodes: Sequence[NodeProto], evidence: Evidence | None
) -> NodeProto | None:
    """The node whose operator the others were folded into. None if several have operators of their own."""
    authors = _authors(subject, piece)
    writer = authors.get(subject.file.flow.producer.get(piece.output.tensor, -1))
    actual = None if evidence is None else evidence.actual
    if evidence is not None and actual is not None:
        sizing = [node for node in nodes if node.op_type in _SIZED_BY_DATA]
        if len(sizing) == 1 and actual.shape != evidence.expected.shape:
            return sizing[0]
        if name_of(nodes[-1]) == writer and actual.size > 1 and actual.min() == actual.max():
            return nodes[-1]  # It has an operator of its own, and that lets nothing through.
    hosts = [node for node in nodes if node.op_type in _HOSTS]
    own = [node for node in nodes if node.op_type not in _GUESTS and name_of(node) in authors.values()]
    if len(hosts) > 1 or (len(own) > 1 and not hosts):
        return None
    return min(nodes, key=lambda n: (n.op_type not in _HOSTS, name_of(n) != writer, n.op_type in RESHAPING | CLAMPS))
