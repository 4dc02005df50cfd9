"""Look inside the model and the file: for the error of each layer, and for the node that explains a mismatch."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from pytest_onnx2tf._check.compared import ComparedValue, severity
from pytest_onnx2tf._check.diagnose.layers import measure_layers
from pytest_onnx2tf._check.diagnose.reduce import reduce
from pytest_onnx2tf._check.diagnose.suspects import Suspect, find_suspects
from pytest_onnx2tf._check.nodes.subject import SubjectSpec
from pytest_onnx2tf._check.observations import Observations
from pytest_onnx2tf._check.verdict import Verdict
from pytest_onnx2tf._compare.measures import compare
from pytest_onnx2tf._record.record import Comparison, Coverage, Diagnosis, UncheckedNode
from pytest_onnx2tf._source.model import Sample
from pytest_onnx2tf._worker.client import TaskFailed

_NO_CULPRIT = (
    "No node was found whose own error explains the mismatch, on this machine's CPU. It may come from errors that "
    "add up, or from the runtime."
)


def measure_the_layers(observed: Observations, verdict: Verdict) -> Verdict:
    options = observed.options
    is_coarser = observed.precision.reduced and observed.candidate.facts.precision != "float32"
    if not (options.layers or (options.find_culprit and (verdict.outcome == "mismatch" or is_coarser))):
        return verdict
    if observed.reference is None:
        return verdict.with_note("Single nodes are compared only for an ONNX model that is its own reference.")
    if observed.candidate.artifact.kind != "tflite":
        return verdict
    sample, cuts = observed.samples[_position(verdict)], verdict.inspection.cuts if verdict.inspection else None
    try:
        layers = observed.worker.call(measure_layers, SubjectSpec.of(observed), sample, cuts, observed.precision)
    except TaskFailed as failure:
        return verdict.with_note(f"The intermediate values could not be compared: {failure}")
    return replace(verdict, layers=layers)


def look_for_the_culprit(observed: Observations, verdict: Verdict) -> Verdict:
    if not observed.options.find_culprit or verdict.outcome != "mismatch" or observed.reference is None:
        return verdict
    position = _position(verdict)
    failing = [value for value in verdict.failures if value.fails_on(position) and value.actual[position] is not None]
    names = [value.name for value in failing]
    diagnosis = _first_fault(verdict, failing)
    if diagnosis is None and failing and observed.candidate.artifact.kind == "tflite":
        try:
            diagnosis = _explaining(observed, verdict, failing, position)
        except TaskFailed as failure:
            verdict = verdict.with_note(f"The nodes could not be run one by one: {failure}")
    if failing and observed.recheck is not None:
        diagnosis = reduce(observed, observed.samples[position], names, diagnosis)
    if diagnosis is None and failing:
        return verdict.with_note(_NO_CULPRIT)
    if diagnosis is not None and verdict.coverage is not None and not observed.precision.reduced:
        verdict = replace(verdict, coverage=_without(verdict.coverage, diagnosis))
    return replace(verdict, diagnosis=diagnosis)


def _without(coverage: Coverage, culprit: Diagnosis) -> Coverage:
    """A sample may show a fault that the node's own trials did not reach."""
    if culprit.node is None or not coverage.shown or any(each.node == culprit.node for each in coverage.unchecked):
        return coverage
    blamed = UncheckedNode(culprit.node, culprit.op_type, "its error explains the mismatch")
    return replace(coverage, unchecked=(*coverage.unchecked, blamed))


def _position(verdict: Verdict) -> int:
    """Of the sample to look into."""
    return verdict.failures[0].worst.sample if verdict.failures else 0


def _first_fault(verdict: Verdict, failing: Sequence[ComparedValue]) -> Diagnosis | None:
    """By the default criteria any wrong node fails the file. Under the user's own, it may be harmless."""
    if not verdict.fault or verdict.inspection is None or any(value.criterion.given for value in failing):
        return None
    names = {value.name for value in failing}
    faults = sorted(verdict.inspection.faults, key=lambda fault: fault.reaches.isdisjoint(names))
    return faults[0].diagnosis if faults else None


def _explaining(
    observed: Observations, verdict: Verdict, failing: Sequence[ComparedValue], position: int
) -> Diagnosis | None:
    """The first wrong node whose error alone fails a criterion, or else the one whose rounding does so the most."""
    arguments = (
        SubjectSpec.of(observed),
        observed.samples[position],
        [value.name for value in failing],
        verdict.inspection,
    )
    right, suspects = observed.worker.call(find_suspects, *arguments)

    def harm(suspect: Suspect) -> tuple[bool, float]:
        if suspect.results is None:
            return True, float("inf")
        return max(severity(_judged(value, position, right, suspect.results)) for value in failing)

    harms = [(harm(suspect), suspect) for suspect in suspects]
    wrong = [(its, suspect) for its, suspect in harms if suspect.is_wrong]
    if first := next((suspect for (fails, _), suspect in wrong if fails), None):
        return first.diagnosis
    # Wrong nodes may also fail an output only together.
    candidates = [(its, suspect) for its, suspect in harms if its[0]] or wrong
    return max(candidates, key=lambda pair: pair[0])[1].diagnosis if candidates else None


def _judged(value: ComparedValue, position: int, right: Sample, results: Sample) -> Comparison:
    return compare(value.name, right[value.name], results[value.name], value.criterion, value.keep[position])
