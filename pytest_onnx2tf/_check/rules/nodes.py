"""Check every node by itself: a file is wrong if one of its nodes is, whatever the outputs say on these samples."""

from __future__ import annotations

import tempfile
from dataclasses import replace
from pathlib import Path

from pytest_onnx2tf._check.diagnose.inspection import Fault, Inspection, inspect
from pytest_onnx2tf._check.nodes.subject import SubjectSpec
from pytest_onnx2tf._check.nodes.watchdog import OTHER_SIZES, Watchdog
from pytest_onnx2tf._check.observations import Observations
from pytest_onnx2tf._check.verdict import Verdict
from pytest_onnx2tf._compare.criteria import setting_for
from pytest_onnx2tf._record.record import Coverage
from pytest_onnx2tf._source.model import Sample
from pytest_onnx2tf._worker.client import TaskFailed

_RUNNING_PIECES = ("xnnpack", "builtin")
_ENOUGH_COVERAGE = 0.95
_RUNS_IN_TIMEOUT, _LEAST_SECONDS = 20, 5
_MOST_DEATHS = 4


def check_node_by_node(observed: Observations, verdict: Verdict) -> Verdict:
    options = observed.options
    if reason := _why_not(observed):
        return replace(verdict, coverage=Coverage(skipped=reason))
    try:
        inspection, watchdog = _inspected(observed)
    except TaskFailed as failure:
        verdict = replace(verdict, coverage=Coverage(skipped="the model or the file cannot be run in pieces"))
        return verdict.with_warning(f"The nodes could not be checked one by one: {failure}")
    compared = verdict.compared_inside or inspection.coverage.shown > 0
    verdict = replace(verdict, coverage=inspection.coverage, inspection=inspection, compared_inside=compared)
    if OTHER_SIZES in watchdog.fatal:
        verdict = verdict.with_warning("Other sizes are unchecked: on them a run ended its process or took too long.")
    if options.runtime not in _RUNNING_PIECES:
        verdict = verdict.with_note(
            f"The coverage is that of the file on this machine's CPU. On {observed.runtime.label}, which cannot run "
            "pieces, only the outputs were compared."
        )
    return _with_faults(observed, verdict, inspection)


def _inspected(observed: Observations) -> tuple[Inspection, Watchdog]:
    """A piece that takes the worker down is left out of the next attempt."""
    options, spec, samples = observed.options, SubjectSpec.of(observed), _one_of_each_size(observed)
    with tempfile.TemporaryDirectory() as folder:
        seconds = max(options.timeout / _RUNS_IN_TIMEOUT, _LEAST_SECONDS)
        watchdog, deaths = Watchdog(Path(folder, "running.json"), seconds), 0
        while True:
            try:
                return observed.worker.call(inspect, spec, samples, watchdog, vary_sizes=not options.shapes), watchdog
            except TaskFailed as failure:
                deaths += 1
                wiser = watchdog.after_death()
                if wiser is None or deaths > _MOST_DEATHS or str(failure).startswith("timed out"):
                    raise
                watchdog = wiser


def nodes_are_right(observed: Observations, verdict: Verdict) -> bool:
    """Nodes are checked on this machine's LiteRT and one step at a time, so they vouch for nothing else."""
    if observed.options.runtime not in _RUNNING_PIECES or observed.options.feedback or verdict.inspection is None:
        return False
    inspection = verdict.inspection
    return not inspection.faults and not inspection.refusal and inspection.coverage.share >= _ENOUGH_COVERAGE


def _why_not(observed: Observations) -> str:
    if observed.options.depth == "outputs":
        return "depth is 'outputs'"
    if observed.options.reference is not None:
        return "the reference that was given has no nodes"
    if observed.reference is None:
        return "the model is not ONNX"
    return "" if observed.candidate.artifact.kind == "tflite" else "the candidate is not TFLite"


def _one_of_each_size(observed: Observations) -> list[Sample]:
    """One without empty inputs comes first, since nothing can be shown on those."""
    by_size: dict[object, Sample] = {}
    for sample in observed.samples:
        by_size.setdefault(tuple(array.shape for array in sample.values()), sample)
    return sorted(by_size.values(), key=lambda sample: not all(array.size for array in sample.values()))[:2]


def _with_faults(observed: Observations, verdict: Verdict, inspection: Inspection) -> Verdict:
    """Where the user gave a criterion or a mask for an output, that alone decides about the nodes behind it."""
    unmasked = (output for output in observed.outputs if setting_for(observed.options, "mask", output.name) is None)
    by_default = {output.name for output in unmasked if not output.criterion.given}
    deciding = [fault for fault in inspection.faults if fault.reaches & by_default]
    if deciding:
        return replace(verdict, fault=_sentence(deciding[0]))
    if inspection.refusal and by_default:
        return replace(verdict, fault=inspection.refusal)
    if message := _sentence(inspection.faults[0]) if inspection.faults else inspection.refusal:
        return verdict.with_warning(message if verdict.failures else f"{message} Your own criterion decides.")
    return verdict


def _sentence(fault: Fault) -> str:
    node, value = fault.diagnosis.node, fault.diagnosis.value
    what = f"what computes {value!r}" if node is None else f"the node {node!r}"
    return f"Checked by itself, {what} is {fault.description}."
