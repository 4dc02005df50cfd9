"""Notice outputs that would look right whatever the converter did, and find something better to compare."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from onnx2tf_converter._for_plugin import load_model
from pytest_onnx2tf._candidate.interface import Link, feed
from pytest_onnx2tf._check.diagnose.pairing import matched_pairs, recorded_pairs
from pytest_onnx2tf._check.diagnose.trace import Probe
from pytest_onnx2tf._check.trial import Judged, Reading, Trial
from pytest_onnx2tf._compare.criteria import default_criterion
from pytest_onnx2tf._source.graph import RESHAPING, Graph, reads
from pytest_onnx2tf._source.model import Array, Sample, is_float
from pytest_onnx2tf._worker.client import TaskFailed

_STILL = 1e-3
_BOUNDS = {"Softmax": (0, 1), "Sigmoid": (0, 1), "HardSigmoid": (0, 1), "Tanh": (-1, 1)}
_LOOK_BACK = 32
_MOST_SAMPLES = 3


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


def probes(trial: Trial, links: Sequence[Link], numbers: Sequence[int]) -> list[Probe]:
    """What the worker needs to look inside the model and the file on these samples."""
    common = trial.expectation.reference, trial.model.source, trial.candidate.artifact, trial.options.runtime
    samples = (trial.expectation.samples[number] for number in numbers)
    return [Probe(*common, sample, feed(links, sample)) for sample in samples]


@dataclass
class Evidence:
    """What the values before the weak outputs say."""

    warnings: list[str] = field(default_factory=list)
    wrong: dict[str, Judged] = field(default_factory=dict)
    """Those that fail, and that the file says it holds. They count as outputs."""
    suspicion: str | None = None
    """Why the check is no pass, if one fails whose tensor had to be guessed."""


def weigh(trial: Trial, reading: Reading) -> Evidence:
    """Look behind each output that says little."""
    graph, vary = trial.model.graph, _inputs_vary(trial.expectation.samples)
    evidence = Evidence()
    for output in reading.outputs:
        reason = weakness(graph, output.name, output.expected, vary)
        if reason is None:
            continue
        found, recorded = _stand_ins(trial, reading, output.name)
        names = ", ".join(repr(judged.name) for judged in found)
        failing = {judged.name: judged for judged in found if not judged.passed}
        if not found:
            outcome = "Give inputs that it responds to."
        elif recorded and not output.criterion.given:
            outcome = f"So {names}, before it, is compared too."
            evidence.wrong |= {name: judged for name, judged in failing.items() if name not in trial.model.outputs}
        else:  # A guessed pairing cannot convict the file, and nothing overrules the user's own criterion.
            outcome = f"Before it, {names} {'does NOT agree' if failing else 'agrees'}."
            if not output.criterion.given and failing.keys() - trial.model.outputs.keys():
                evidence.suspicion = (
                    f"The outputs agree, but the tensor that seems to hold {next(iter(failing))!r} does not. Make that "
                    "value an output, or give a criterion such as atol to judge the outputs alone."
                )
        evidence.warnings.append(f"The output {output.name!r} {reason}, so it proves little. {outcome}")
    return evidence


def _stand_ins(trial: Trial, reading: Reading, output: str) -> tuple[list[Judged], bool]:
    if trial.candidate.artifact.kind != "tflite" or trial.model.reference or output not in trial.model.graph.producer:
        return [], False
    numbers = range(min(len(trial.expectation.samples), _MOST_SAMPLES))
    try:
        found, recorded = trial.worker.call(_last_informative, probes(trial, reading.inputs, numbers), output)
    except TaskFailed:
        return [], False
    judged = []
    for name, (expected, actual) in found.items():
        criterion = default_criterion(trial.model.graph, name, expected[0].dtype, trial.precision)
        judged.append(Judged(name, expected, actual, criterion, [None] * len(expected)))
    return judged, recorded


def _last_informative(probes: Sequence[Probe], output: str) -> tuple[dict[str, tuple[list[Array], list[Array]]], bool]:
    """For the worker: the nearest values before ``output`` that the file holds and that respond to the input."""
    graph = Graph(load_model(probes[0].source))
    near = [
        name for i in graph.upstream([output], live_only=True)[-_LOOK_BACK:] for name in graph.nodes[i].output if name
    ]
    values = [probe.reference.evaluate(graph.cut(probe.sample, near), probe.sample) for probe in probes]
    vary = _inputs_vary([probe.sample for probe in probes])
    insides = probes[0].insides()
    recorded = recorded_pairs(insides, graph)
    # The weak values stay out of the matching, where one that agrees would vouch for all that comes before it.
    informative = {
        name: first
        for name, first in values[0].items()
        if is_float(first.dtype) and not weakness(graph, name, [v[name] for v in values], vary)
    }
    pairs = {pair.value: pair for pair in recorded or matched_pairs(insides, graph, informative)}
    usable = informative.keys() & pairs.keys()
    behind = graph.upstream([output], usable | (graph.live - set(near)), live_only=True)
    names = [name for index in behind for name in reads(graph.nodes[index]) if name in usable]
    actual: dict[str, list[Array]] = {name: [] for name in names}
    for probe, expected in zip(probes, values) if names else ():
        insides = insides if probe is probes[0] else probe.insides()
        for name, arrays in actual.items():
            if (array := insides.as_value(pairs[name], expected[name])) is not None:
                arrays.append(array)
    complete = (name for name in actual if len(actual[name]) == len(values))
    return {name: ([v[name] for v in values], actual[name]) for name in complete}, recorded is not None
