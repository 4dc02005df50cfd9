"""Check a file node by node, and say what is wrong with it. Runs in the worker."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pytest_onnx2tf._check.diagnose.blame import diagnose, with_author
from pytest_onnx2tf._check.nodes.coverage import coverage_of
from pytest_onnx2tf._check.nodes.cuts import Cut
from pytest_onnx2tf._check.nodes.judging import Evidence, PieceFinding, Status
from pytest_onnx2tf._check.nodes.own_ranges import adds_rounding
from pytest_onnx2tf._check.nodes.pieces import Piece
from pytest_onnx2tf._check.nodes.search import Search, search
from pytest_onnx2tf._check.nodes.subject import Subject, SubjectSpec
from pytest_onnx2tf._check.nodes.watchdog import Watchdog
from pytest_onnx2tf._record.record import Coverage, Diagnosis
from pytest_onnx2tf._source.model import Sample
from pytest_onnx2tf._text import number, shape_text

_MOST_FAULTS = 6


@dataclass(frozen=True)
class Fault:
    """A piece that is wrong."""

    diagnosis: Diagnosis
    description: str
    """On which values, and how, as it follows "is"."""
    reaches: frozenset[str]
    """The outputs that are computed from it."""


@dataclass(frozen=True)
class Inspection:
    coverage: Coverage
    faults: tuple[Fault, ...]
    """The first few, in graph order."""
    refusal: str
    """How the file fails at a size that it claims to take, if it does."""
    cuts: tuple[Cut, ...]
    recorded: bool
    adds_rounding: bool = False
    """The model is partly quantized, and the file quantizes more of it."""


def inspect(request: SubjectSpec, samples: Sequence[Sample], watchdog: Watchdog, *, vary_sizes: bool) -> Inspection:
    """The pieces have the sizes of the first sample. The others stand in if the model takes no odd sizes."""
    subject = request.open(samples[0], watchdog)
    with np.errstate(all="ignore"):
        found = search(subject, samples[1:], vary_sizes=vary_sizes)
        wrong = [(piece, finding) for piece, finding in found.findings.items() if finding.status is Status.WRONG]
        wrong.sort(key=lambda pair: subject.model.flow.producer[pair[0].output.value])
        faults = tuple(_fault(subject, found, piece, finding) for piece, finding in wrong[:_MOST_FAULTS])
    coverage = coverage_of(subject.model, found.findings)
    return Inspection(coverage, faults, found.refusal, found.cuts, found.recorded, adds_rounding(subject, found.cuts))


def _fault(subject: Subject, found: Search, piece: Piece, finding: PieceFinding) -> Fault:
    right = (other for other, its in found.findings.items() if its.status is Status.RIGHT)
    # A node that two pieces share may have operators of its own in each.
    cleared = {step for other in right if set(other.file.steps) & set(piece.file.steps) for step in other.model.steps}
    diagnosis = diagnose(subject, piece, finding.evidence, recorded=found.recorded, cleared=cleared)
    diagnosis = with_author(diagnosis, subject, piece, finding.operator)
    downstream = subject.model.graph.downstream([piece.output.value], through_shapes=True)
    return Fault(
        replace(diagnosis, cause=finding.cause or diagnosis.cause),
        finding.reason if finding.evidence is None else f"{finding.reason}: {_worst(finding.evidence)}",
        frozenset(cut.value for cut in subject.interface.outputs if cut.value in downstream),
    )


def _worst(evidence: Evidence) -> str:
    expected, actual = evidence.expected, evidence.actual
    if actual is None:
        return f"the file raises {evidence.error!r}"
    if evidence.excess is None:
        return f"its result is {shape_text(actual.shape)}, not {shape_text(expected.shape)}"
    index = np.unravel_index(np.argmax(evidence.excess), expected.shape)
    place = f" at {shape_text(tuple(map(int, index)))}" if index else ""
    return f"expected {number(expected[index].item())}{place}, got {number(actual[index].item())}"
