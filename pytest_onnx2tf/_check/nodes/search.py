"""Check every node of a file, and report what was shown and what is wrong."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from pytest_onnx2tf._check.nodes.cuts import Cut
from pytest_onnx2tf._check.nodes.excerpt import Form
from pytest_onnx2tf._check.nodes.hard_values import Kind
from pytest_onnx2tf._check.nodes.invalid_sizes import behind_invalid_sizes
from pytest_onnx2tf._check.nodes.judging import PieceFinding, Status
from pytest_onnx2tf._check.nodes.kernels import wrong_kernels
from pytest_onnx2tf._check.nodes.own_ranges import moved_range
from pytest_onnx2tf._check.nodes.pieces import Piece
from pytest_onnx2tf._check.nodes.running import run_pieces
from pytest_onnx2tf._check.nodes.settling import Findings, Settling
from pytest_onnx2tf._check.nodes.size_limits import long_trials
from pytest_onnx2tf._check.nodes.sizes import differing_samples, scaled_samples, with_unread_rows
from pytest_onnx2tf._check.nodes.subject import Subject
from pytest_onnx2tf._check.nodes.values import CannotRun, Values
from pytest_onnx2tf._check.nodes.watchdog import OTHER_SIZES
from pytest_onnx2tf._source.model import Sample
from pytest_onnx2tf._text import shape_text

_AT_OTHER_SIZES = (Kind.SAMPLE, Kind.PLAIN)


@dataclass(frozen=True)
class Search:
    """What the pieces showed."""

    findings: Findings
    cuts: tuple[Cut, ...]
    recorded: bool
    """The file itself says which values it holds."""
    refusal: str = ""
    """How the file fails at a size that it claims to take, if it does."""


def search(subject: Subject, other_samples: Sequence[Sample], *, vary_sizes: bool) -> Search:
    """Raises ``CannotRun`` if a side cannot run in parts at all."""
    settling = Settling(subject, subject.sample)
    findings = settling.findings()
    findings |= _wrong_kernels(subject, findings)
    findings |= _moved_ranges(subject, findings)
    refusal = ""
    if vary_sizes and OTHER_SIZES not in subject.watchdog.fatal:
        with subject.watchdog.over([OTHER_SIZES]):
            findings, refusal = _with_other_sizes(subject, findings, other_samples)
    return Search(findings, tuple(settling.cuts), settling.recorded, refusal)


def _with_other_sizes(subject: Subject, findings: Findings, other_samples: Sequence[Sample]) -> tuple[Findings, str]:
    for sample in scaled_samples(subject) if "If" in subject.model.graph.op_types else ():
        findings = findings | _other_branches(subject, sample, findings)
    if any(finding.status is Status.WRONG for finding in findings.values()):
        return findings, ""
    trials = list(long_trials(subject, findings))
    suspicious = (trial.sample for trial in trials if trial.sample and _fails_on(subject, trial.sample, trial.piece))
    for sample in itertools.chain(differing_samples(subject, findings, other_samples), suspicious):
        wrong, refusal = _at_other_sizes(subject, sample)
        if wrong or refusal:
            return findings | wrong, refusal
    untried = {
        trial.piece: PieceFinding(
            Status.UNCHECKED, f"a limit of {trial.constant:g} acts only at sizes too large to try"
        )
        for trial in trials
        if trial.sample is None
    }
    unread = PieceFinding(Status.UNCHECKED, "the last rows of its table are read only at sizes too large to try")
    return findings | dict.fromkeys(with_unread_rows(subject, findings), unread) | untried, ""


def _fails_on(subject: Subject, sample: Sample, piece: Piece) -> bool:
    """It may also be its cuts that hold only at the first sizes."""
    try:
        ((_, finding),) = run_pieces(subject, sample, [piece], _AT_OTHER_SIZES)
    except CannotRun:
        return True
    return finding.status is Status.WRONG or bool(finding.useless_cuts)


def _wrong_kernels(subject: Subject, findings: Findings) -> Findings:
    wrong = dict(wrong_kernels(subject))
    return {
        piece: PieceFinding(Status.WRONG, "wrong in its integer kernel", cause=wrong[min(steps)], operator=min(steps))
        for piece, finding in findings.items()
        if finding.status is not Status.WRONG and (steps := wrong.keys() & piece.file.steps)
    }


def _moved_ranges(subject: Subject, findings: Findings) -> Findings:
    return {
        piece: PieceFinding(Status.WRONG, "wrong in its range", cause=cause)
        for piece, finding in findings.items()
        if finding.status is not Status.WRONG and (cause := moved_range(subject, piece))
    }


def _other_branches(subject: Subject, sample: Sample, findings: Findings) -> Findings:
    """Try again, at the sizes of ``sample``, the pieces in which only one side of a condition has been seen."""
    live = subject.model.flow.live
    pieces = [
        piece
        for piece, finding in findings.items()
        if any(name in live and (name, not taken) not in finding.branches for name, taken in finding.branches)
    ]
    if not pieces or not _model_takes(subject, sample):
        return {}
    try:
        unjudged = behind_invalid_sizes(subject, sample)
        again = dict(run_pieces(subject, sample, [piece for piece in pieces if piece.output.value not in unjudged]))
    except CannotRun:
        return {}
    return {
        piece: replace(finding, branches=finding.branches | findings[piece].branches)
        for piece, finding in again.items()
        if finding.status is not Status.UNCHECKED
    }


def _model_takes(subject: Subject, sample: Sample) -> bool:
    try:
        Values(subject.model, sample).fetch(cut.value for cut in subject.interface.outputs)
    except CannotRun:
        return False
    return True


def _at_other_sizes(subject: Subject, sample: Sample) -> tuple[Findings, str]:
    """The wrong pieces, or else the file's error. Nothing if the sample turns out not to be one for the model."""
    sizes = ", ".join(f"{name!r} as {shape_text(array.shape)}" for name, array in sample.items() if array.ndim)
    real = subject.file.in_form(Form.REAL)
    if not _model_takes(subject, sample):
        return {}, ""
    unjudged = behind_invalid_sizes(subject, sample)
    try:
        Values(real, subject.interface.feed(sample, real)).fetch(real.graph.outputs)
    except CannotRun as error:
        if unjudged:
            return {}, ""
        return {}, f"The model takes {sizes}, and the file leaves those sizes open, but it fails on them: {error}"
    try:
        findings = Settling(subject, sample, _AT_OTHER_SIZES).findings()
    except CannotRun:
        return {}, ""
    return {
        piece: PieceFinding(Status.WRONG, f"wrong with {sizes}", finding.evidence)
        for piece, finding in findings.items()
        if finding.status is Status.WRONG and piece.output.value not in unjudged
    }, ""
