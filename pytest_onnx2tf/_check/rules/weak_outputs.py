"""Notice outputs that would look right whatever the converter did, and find something better to compare."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pytest_onnx2tf._check.compared import ComparedValue
from pytest_onnx2tf._check.nodes.cuts import Cut, named_cuts
from pytest_onnx2tf._check.nodes.excerpt import Form
from pytest_onnx2tf._check.nodes.settling import find_cuts
from pytest_onnx2tf._check.nodes.subject import Subject, SubjectSpec
from pytest_onnx2tf._check.nodes.values import Values
from pytest_onnx2tf._check.observations import Observations
from pytest_onnx2tf._check.verdict import Verdict
from pytest_onnx2tf._compare.criteria import default_criterion
from pytest_onnx2tf._source.graph import RESHAPING, Graph, reads
from pytest_onnx2tf._source.model import Array, Sample, is_float
from pytest_onnx2tf._worker.client import TaskFailed
from pytest_onnx2tf._worker.loaded import Loaded

_STILL = 1e-3
_BOUNDS = {"Softmax": (0, 1), "Sigmoid": (0, 1), "HardSigmoid": (0, 1), "Tanh": (-1, 1)}
_LOOK_BACK = 32
_MOST_SAMPLES = 3


@dataclass(frozen=True)
class _Behind:
    """The nearest values before an output that the file holds and that respond to the input."""

    values: Mapping[str, tuple[list[Array], list[Array]]]
    """The model's and the file's, on each sample."""
    recorded: bool
    """The file itself says which values it holds."""


_NOTHING = _Behind({}, recorded=False)


def weakness(graph: Graph, value: str, arrays: Sequence[Array], inputs_vary: bool) -> str | None:
    """Why a value that is ``arrays`` on the samples says little, if it does."""
    first = arrays[0]
    if not any(array.size for array in arrays):
        return "is empty"
    if value not in graph.live or not first.size or first.dtype.kind in "OSUc":
        return None
    with np.errstate(all="ignore"):
        low, high = (
            min(float(a.min(initial=first.flat[0])) for a in arrays),
            max(float(a.max(initial=first.flat[0])) for a in arrays),
        )
        if np.isnan(low) and all(np.isnan(array).all() for array in arrays):
            return "is NaN throughout"
        # Whole numbers are compared exactly, so any change at all would show.
        still = _STILL * max(abs(low), abs(high)) if is_float(first.dtype) else 0
        if (first.size > 1 or inputs_vary) and high - low <= still < np.inf:
            return f"is {high:.4g} throughout"
        alike = [array for array in arrays[1:] if array.shape == first.shape]
        if inputs_vary and alike and all(np.abs(a.astype(float) - first).max() <= still < np.inf for a in alike):
            return "does not move with the input"
    return _saturation(graph, value, arrays)


def _saturation(graph: Graph, value: str, arrays: Sequence[Array]) -> str | None:
    node = graph.node_behind(value, RESHAPING)
    if node is not None and node.op_type == "ReduceSum" and all(np.allclose(array, 1) for array in arrays):
        summed = graph.node_behind(node.input[0], RESHAPING)
        return "is a softmax summed to 1" if summed is not None and summed.op_type == "Softmax" else None
    if node is None or node.op_type not in _BOUNDS:
        return None
    low, high = _BOUNDS[node.op_type]
    values = np.concatenate([array.ravel() for array in arrays]).astype(np.float32)
    if node.op_type == "Softmax":  # Each row sums to 1, so this is the share of rows with a certain winner.
        saturated = values.sum(where=values > 0.99) > 0.5 * values.sum()
    else:
        saturated = np.mean((values < low + _STILL) | (values > high - _STILL)) > 0.9
    return f"is a saturated {node.op_type}" if saturated else None


def _inputs_vary(samples: Sequence[Sample]) -> bool:
    return len(samples) > 1 and any(not np.array_equal(array, samples[1][name]) for name, array in samples[0].items())


def look_behind_weak_outputs(observed: Observations, verdict: Verdict) -> Verdict:
    if verdict.failures:
        return verdict
    graph, inputs_vary = observed.model.graph, _inputs_vary(observed.samples)
    reasons = {output.name: weakness(graph, output.name, output.expected, inputs_vary) for output in observed.outputs}
    weak = [output for output in observed.outputs if reasons[output.name]]
    behind = _look_behind(observed, [output.name for output in weak if output.name in graph.producer])
    for output in weak:
        verdict, outcome = _with_stand_ins(observed, verdict, output, behind.get(output.name, _NOTHING))
        reason = reasons[output.name]
        verdict = verdict.with_warning(f"The output {output.name!r} {reason}, so it proves little. {outcome}")
    return verdict


def _look_behind(observed: Observations, outputs: Sequence[str]) -> dict[str, _Behind]:
    """An output is left out if a side cannot be run that far."""
    if not outputs or observed.candidate.artifact.kind != "tflite" or observed.reference is None:
        return {}
    found = {}
    finder = Loaded(observed.worker, _open, SubjectSpec.of(observed), observed.samples[:_MOST_SAMPLES])
    with contextlib.suppress(TaskFailed), finder:
        for output in outputs:
            with contextlib.suppress(TaskFailed):
                (found[output],) = finder.map([output])
    return found


def _with_stand_ins(
    observed: Observations, verdict: Verdict, output: ComparedValue, behind: _Behind
) -> tuple[Verdict, str]:
    """The verdict once the values before a weak output have been compared, and a sentence on what they say."""
    found = _stand_ins(observed, output.name, behind)
    if not found:
        return verdict, "Give inputs that it responds to."
    verdict = replace(verdict, compared_inside=True)
    names = ", ".join(repr(value.name) for value in found)
    wrong = [value for value in found if not value.passed and value.name not in observed.model.outputs]
    if behind.recorded and not output.criterion.given:
        return functools.reduce(Verdict.with_value, wrong, verdict), f"So {names}, before it, is compared too."
    # A guessed pairing cannot convict the file, and nothing overrules the user's own criterion.
    if wrong and not output.criterion.given:
        doubt = (
            f"The outputs agree, but the tensor that seems to hold {wrong[0].name!r} does not. Make that value an "
            "output, or give a criterion such as atol to judge the outputs alone."
        )
        verdict = replace(verdict, doubt=doubt)
    return verdict, f"Before it, {names} {'agrees' if all(value.passed for value in found) else 'does NOT agree'}."


def _stand_ins(observed: Observations, output: str, behind: _Behind) -> list[ComparedValue]:
    graph, precision = observed.model.graph, observed.precisions[output]
    compared = []
    for name, (expected, actual) in behind.values.items():
        criterion = default_criterion(graph, name, expected[0].dtype, precision)
        if precision.reduced and precision.logits:  # These are mostly the logits before a saturated output.
            criterion = replace(criterion, min_snr=precision.logits.min_snr)
        compared.append(ComparedValue.of(name, expected, actual, criterion))
    return compared


def _open(request: SubjectSpec, samples: Sequence[Sample]) -> Callable[[str], _Behind]:
    """For the worker. Reading the file and pairing its tensors cost the most, and serve all outputs."""
    subject = request.open(samples[0])
    return functools.partial(_last_informative, subject, samples, *find_cuts(subject, samples[0]))


def _last_informative(
    subject: Subject, samples: Sequence[Sample], found: Sequence[Cut], recorded: bool, output: str
) -> _Behind:
    graph, file = subject.model.graph, subject.file.in_form(Form.REAL)
    last_nodes = graph.upstream([output], live_only=True)[-_LOOK_BACK:]
    near = {name for index in last_nodes for name in graph.nodes[index].output} & subject.model.readable()
    values = [Values(subject.model, sample).fetch(sorted(near)) for sample in samples]
    vary = _inputs_vary(samples)
    informative = {
        name: first
        for name, first in values[0].items()
        if is_float(first.dtype) and not weakness(graph, name, [each[name] for each in values], vary)
    }
    # A tensor that is plainly wrong matches nothing, so only its name can tell what it holds.
    named = [] if recorded else named_cuts(file, informative)
    cuts = {cut.value: cut for cut in (*named, *found, *subject.interface.outputs) if cut.value in informative}
    behind = graph.upstream([output], cuts.keys() | (graph.live - near), live_only=True)
    chosen = {name: cuts[name] for index in behind for name in reads(graph.nodes[index]) if name in cuts}
    actual: dict[str, list[Array]] = {name: [] for name in chosen}
    for sample, expected in zip(samples, values):
        tensors = Values(file, subject.interface.feed(sample, file)).fetch(cut.tensor for cut in chosen.values())
        for name, cut in chosen.items():
            actual[name].append(cut.from_file(tensors[cut.tensor], expected[name], file))
    return _Behind({name: ([each[name] for each in values], actual[name]) for name in chosen}, recorded)
