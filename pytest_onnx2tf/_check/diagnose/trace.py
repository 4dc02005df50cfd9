"""Compare a TFLite file with its model value by value. Runs in the worker."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import onnx

import pytest_onnx2tf._candidate.tflite_file as tflite_file
from onnx2tf_converter._for_plugin import load_model
from pytest_onnx2tf._candidate.artifact import Artifact
from pytest_onnx2tf._candidate.candidate import content
from pytest_onnx2tf._candidate.interface import Link, feed
from pytest_onnx2tf._check.diagnose.blame import Suspect, diagnose
from pytest_onnx2tf._check.diagnose.pairing import FileTensors, Pair, matched_pairs, recorded_pairs
from pytest_onnx2tf._check.observations import Observations
from pytest_onnx2tf._compare.criteria import FLOAT32, Precision, default_criterion
from pytest_onnx2tf._compare.measures import Difference, compare
from pytest_onnx2tf._options.runtime_spec import RuntimeSpec
from pytest_onnx2tf._record.record import Diagnosis, Layer
from pytest_onnx2tf._source.graph import Graph, name_of
from pytest_onnx2tf._source.model import Array, Sample, StoredModel
from pytest_onnx2tf._source.references import Reference, ReferenceFailed

_FLOAT32_NOISE, _PLAINLY_WRONG = 2e-5, 1e-3
_CLAMPED_INFINITY = 1e37


@dataclass(frozen=True)
class Probe:
    """One sample on which to look inside the model and the file."""

    reference: Reference
    source: StoredModel
    artifact: Artifact
    runtime: RuntimeSpec
    sample: Sample
    arrays: Sequence[Array]
    """The sample as the file takes it."""

    def insides(self) -> FileTensors:
        return FileTensors(content(self.artifact), self.arrays, self.runtime)


def probes(observed: Observations, positions: Sequence[int]) -> list[Probe]:
    """For the parent: what the worker needs to look inside the model and the file on these of the kept samples."""
    assert observed.reference is not None
    runtime = "builtin" if observed.options.runtime == "builtin" else "xnnpack"
    common = observed.reference, observed.model.source, observed.candidate.artifact, runtime
    samples = (observed.samples[position] for position in positions)
    return [Probe(*common, sample, feed(observed.inputs, sample)) for sample in samples]


def trace(
    probe: Probe, outputs: Sequence[Link], failing: Sequence[str], precision: Precision
) -> tuple[tuple[Layer, ...], Diagnosis | None]:
    """The error of each value that the file holds, and where the ``failing`` outputs start to go wrong."""
    graph, insides = Graph(load_model(probe.source)), probe.insides()
    recorded = recorded_pairs(insides, graph)
    names = {pair.value for pair in recorded} if recorded else graph.live - set(graph.inputs)
    names |= {link.spec.name for link in outputs}
    values = probe.reference.evaluate(graph.cut(probe.sample, sorted(names)), probe.sample)
    pairs = _with_outputs(recorded or matched_pairs(insides, graph, values), outputs, insides, graph)
    held = {
        p: array for p in pairs if p.value in values and (array := insides.as_value(p, values[p.value])) is not None
    }
    layers = {p.value: _layer(graph, p, values[p.value], held[p], insides, precision) for p in reversed(held)}
    in_order = tuple(sorted(layers.values(), key=lambda layer: graph.producer[layer.value]))
    if not failing:
        return in_order, None
    suspect = _first_wrong(probe, graph, values, held, failing, precision)
    return in_order, diagnose(
        graph, probe.reference, suspect, insides, recorded=recorded is not None
    ) if suspect else None


def _with_outputs(pairs: list[Pair], outputs: Sequence[Link], insides: FileTensors, graph: Graph) -> list[Pair]:
    """All the pairs in the order of computation. The outputs are paired as the check itself paired them."""
    tensors = tflite_file.io_indices(tflite_file.root(insides.data))[1]
    nodes = {pair.tensor: pair.node for pair in pairs}
    ends = {(link.spec.name, tensors[link.position]): link.perm for link in outputs if link.spec.name in graph.producer}
    pairs = [pair for pair in pairs if (pair.value, pair.tensor) not in ends]
    pairs += [Pair(value, tensor, perm, nodes.get(tensor)) for (value, tensor), perm in ends.items()]
    return sorted(pairs, key=lambda pair: (graph.producer[pair.value], insides.writer.get(pair.tensor, -1)))


def _unclamped(expected: Array, actual: Array) -> Array:
    """Some kernels keep the largest float in place of an infinity, which does no harm on the way."""
    if expected.shape != actual.shape or expected.dtype.kind != "f" or not np.isinf(expected).any():
        return actual
    return np.where(np.abs(actual) > _CLAMPED_INFINITY, np.copysign(np.inf, actual), actual)


def _layer(
    graph: Graph, pair: Pair, expected: Array, actual: Array, insides: FileTensors, precision: Precision
) -> Layer:
    node = graph.nodes[graph.producer[pair.value]]
    criterion = default_criterion(graph, pair.value, expected.dtype, precision)
    # Inside a file, a flag or an index may be kept in any type.
    found = compare(pair.value, expected, _unclamped(expected, actual).astype(expected.dtype, copy=False), criterion)
    errors = found.max_abs_error, found.relative_error, found.snr_db
    return Layer(
        name_of(node), node.op_type, pair.value, found.passed, expected.shape, insides.dtype(pair.tensor), *errors
    )


def _first_wrong(
    probe: Probe, graph: Graph, values: Sample, held: dict[Pair, Array], failing: Sequence[str], precision: Precision
) -> Suspect | None:
    """The first value that is wrong by its own nodes' doing.

    Errors grow and fade along a graph, so each value is recomputed by the reference from the file's own inputs to
    it. What is left is the error that arises right there.
    """
    relevant = set(graph.upstream(failing))
    held = {pair: array for pair, array in held.items() if graph.producer[pair.value] in relevant}
    # Where a value is held several times, the first copy is the one that its own nodes wrote.
    forced = {
        pair.value: array.astype(values[pair.value].dtype, copy=False)
        for pair, array in reversed(held.items())
        if array.shape == values[pair.value].shape
    }
    try:
        local = _recomputed(probe, graph, forced, {pair.value for pair in held}, failing)
    except ReferenceFailed:  # A wrong index or shape can stop the reference.
        local, forced = values, {name: values[name] for name in forced}
    errors = {pair: _error(graph, pair, local[pair.value], array, precision) for pair, array in held.items()}
    worst = max(errors.values(), default=0)
    # In reduced precision every node errs a little, and the one to name is the one that errs the most.
    threshold = (
        max(_FLOAT32_NOISE, min(0.01 * worst, _PLAINLY_WRONG)) if precision == FLOAT32 else max(worst, _FLOAT32_NOISE)
    )
    pair = next((pair for pair, error in errors.items() if error >= threshold), None)
    if pair is None:
        return None
    known = probe.sample | {name: array for name, array in forced.items() if name != pair.value}
    return Suspect(pair, local[pair.value], held[pair], known)


def _error(graph: Graph, pair: Pair, expected: Array, actual: Array, precision: Precision) -> float:
    if expected.shape != actual.shape:
        return math.inf
    difference = Difference(expected, _unclamped(expected, actual))
    if difference.largest <= default_criterion(graph, pair.value, expected.dtype, precision).negligible:
        return 0
    return difference.relative if precision == FLOAT32 else 10 ** (-difference.snr_db / 20)


def _recomputed(probe: Probe, graph: Graph, forced: Sample, wanted: set[str], failing: Sequence[str]) -> Sample:
    """Run the model with every reader of a ``forced`` value reading that, and not what its producer gives."""
    renamed = {name: f"{name}/recomputed" if name in forced else name for name in sorted(wanted)}
    feeds = probe.sample | forced
    nodes = list(_renamed(graph, graph.upstream(failing), renamed))
    results = probe.reference.evaluate(graph.build(nodes, feeds, renamed.values()), feeds)
    return {name: results[alias] for name, alias in renamed.items()}


def _renamed(graph: Graph, indices: Sequence[int], names: dict[str, str]) -> Iterator[onnx.NodeProto]:
    for index in indices:
        node = onnx.NodeProto()
        node.CopyFrom(graph.nodes[index])
        node.output[:] = [names.get(name, name) for name in node.output]
        yield node
