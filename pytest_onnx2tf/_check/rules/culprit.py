"""Look inside the model and the file: for the error of each layer, and for the node at which a mismatch starts."""

from __future__ import annotations

from dataclasses import replace

from pytest_onnx2tf._check.diagnose.reduce import reduce
from pytest_onnx2tf._check.diagnose.trace import probes, trace
from pytest_onnx2tf._check.observations import Observations
from pytest_onnx2tf._check.verdict import Verdict
from pytest_onnx2tf._worker.client import TaskFailed

_NO_CULPRIT = (
    "Run in float32 on the CPU with every tensor kept, no node is wrong by itself. Suspect the runtime, its reuse of "
    "memory, or small errors that add up."
)


def look_for_the_culprit(observed: Observations, verdict: Verdict) -> Verdict:
    options = observed.options
    blamed = verdict.failures if options.find_culprit and verdict.outcome == "mismatch" else []
    is_coarser = observed.precision.reduced and observed.candidate.facts.precision != "float32"
    if not (blamed or options.layers or (options.find_culprit and is_coarser)):
        return verdict
    if observed.reference is None:
        return verdict.with_note("Single nodes are compared only for an ONNX model that is its own reference.")
    position = blamed[0].worst.sample if blamed else 0
    failing = [value.name for value in blamed if value.fails_on(position) and value.actual[position] is not None]
    if observed.candidate.artifact.kind == "tflite":
        verdict = _traced(observed, verdict, position, failing)
    if failing and observed.recheck is not None:
        return replace(verdict, diagnosis=reduce(observed, observed.samples[position], failing, verdict.diagnosis))
    return verdict


def _traced(observed: Observations, verdict: Verdict, position: int, failing: list[str]) -> Verdict:
    (probe,) = probes(observed, [position])
    try:
        layers, diagnosis = observed.worker.call(trace, probe, observed.output_links, failing, observed.precision)
    except TaskFailed as failure:
        return verdict.with_note(f"The intermediate values could not be compared: {failure}")
    verdict = replace(verdict, layers=layers, diagnosis=diagnosis)
    return verdict.with_note(_NO_CULPRIT) if failing and diagnosis is None else verdict
