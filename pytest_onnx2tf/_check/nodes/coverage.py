"""From the findings about pieces to the nodes that were shown right."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from onnx import GraphProto, NodeProto

from pytest_onnx2tf._check.nodes.judging import PieceFinding, Status, conditions_of
from pytest_onnx2tf._check.nodes.model_side import ModelSide
from pytest_onnx2tf._check.nodes.pieces import Piece
from pytest_onnx2tf._record.record import Coverage, UncheckedNode
from pytest_onnx2tf._source.graph import SHAPE_READERS, name_of, reads

_Verdict = tuple[NodeProto, str]
"""A node, and why it is unchecked if it is."""


def coverage_of(model: ModelSide, findings: Mapping[Piece, PieceFinding]) -> Coverage:
    """A node counts if every piece that it is in was shown right."""
    reasons: dict[int, str] = {}
    for piece, finding in findings.items():
        for step in piece.model.steps:
            if finding.status is Status.WRONG or not reasons.get(step):
                reasons[step] = finding.reason
    branches = {branch for finding in findings.values() for branch in finding.branches}
    flow, outputs = model.flow, [info.name for info in model.graph.proto.graph.output]
    verdicts: list[_Verdict] = []
    for step in filter(flow.is_live, sorted(flow.behind(outputs, (), live_only=True)[0])):
        node, reason = model.graph.nodes[step], reasons.get(step, "the file lacks the output that it leads to")
        verdicts += [(node, reason), *_in_subgraphs(node, reason, flow.live, branches)]
    unchecked = (UncheckedNode(name_of(node), node.op_type, reason) for node, reason in verdicts if reason)
    return Coverage(len(verdicts), tuple(unchecked))


def _in_subgraphs(
    node: NodeProto, reason: str, live: set[str], branches: set[tuple[str, bool]] | None
) -> Iterator[_Verdict]:
    """``branches`` is None inside a subgraph, whose conditions cannot be watched."""
    for entry in node.attribute:
        if not entry.HasField("g"):
            continue
        own_reason = reason
        if node.op_type == "If" and (branches is None or (node.input[0], entry.name == "then_branch") not in branches):
            if node.input[0] not in live:  # At these sizes there is no choice, and the If stands for what it ran.
                continue
            own_reason = reason or ("it is in a nested branch" if branches is None else "no trial took its branch")
        if node.op_type == "Loop" and branches is not None and not _ran(node, branches):
            own_reason = reason or "no trial ran its loop"
        yield from _in_body(entry.g, own_reason, live)


def _ran(loop: NodeProto, branches: set[tuple[str, bool]]) -> bool:
    return all((name, True) in branches for name in conditions_of(loop))


def _in_body(body: GraphProto, reason: str, outer: set[str]) -> Iterator[_Verdict]:
    live = outer | {info.name for info in body.input}
    for node in body.node:
        if node.op_type not in SHAPE_READERS and not live.isdisjoint(reads(node)):
            live.update(filter(None, node.output))
            yield node, reason
            yield from _in_subgraphs(node, reason, live, None)
