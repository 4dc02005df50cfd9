"""Judge the parts of a concatenated output by their own scales.

A detector joins boxes in pixels and scores below 1. Beside the boxes, any error in the scores would look small.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from onnx2tf_converter._for_plugin import load_model
from pytest_onnx2tf._check.compared import ComparedValue
from pytest_onnx2tf._check.observations import Observations
from pytest_onnx2tf._check.verdict import Verdict
from pytest_onnx2tf._compare.criteria import FLOAT32, default_criterion
from pytest_onnx2tf._compare.measures import Difference
from pytest_onnx2tf._source.graph import RESHAPING, Graph
from pytest_onnx2tf._source.model import Array, Sample, StoredModel, is_float
from pytest_onnx2tf._source.references import Reference
from pytest_onnx2tf._worker.client import TaskFailed

_DWARFED = 100


def judge_small_parts_by_themselves(observed: Observations, verdict: Verdict) -> Verdict:
    for output in verdict.values:
        if found := _failing_part(observed, output):
            part, alone = found
            note = f"In {output.name!r}, the far smaller values of {part!r} are judged by themselves."
            verdict = verdict.with_value(alone).with_note(note)
    return verdict


def _failing_part(observed: Observations, output: ComparedValue) -> tuple[str, ComparedValue] | None:
    """A part that is wrong in an output that passes as a whole: its name, and the verdict on it alone."""
    graph, dtype = observed.model.graph, output.expected[0].dtype
    if not output.passed or output.criterion.given or not is_float(dtype) or observed.reference is None:
        return None
    parts = _parts(graph, output.name)
    if len(parts) < 2:
        return None
    wholes = list(_differences(output))
    if all(map(_close_at_any_scale, wholes)):
        return None
    try:
        maps = observed.worker.call(
            _locate, observed.reference, observed.model.source, observed.samples, output.name, parts
        )
    except TaskFailed:
        return None
    scale = max(whole.scale for whole in wholes)
    for number, part in enumerate(parts):
        keep = [(found == number) & (True if mask is None else mask) for found, mask in zip(maps, output.keep)]
        alone = output.held_to(default_criterion(graph, part, dtype, observed.precision), keep)
        if 0 < _DWARFED * max(own.scale for own in _differences(alone)) <= scale and not alone.passed:
            return part, alone
    return None


def _differences(compared: ComparedValue) -> Iterator[Difference]:
    triples = zip(compared.expected, compared.actual, compared.keep)
    return (Difference(expected, actual, keep) for expected, actual, keep in triples if actual is not None)


def _close_at_any_scale(difference: Difference) -> bool:
    """Most right files are, which saves running the reference again."""
    return bool((difference.error <= difference.allowance(FLOAT32.resolution, FLOAT32.real.rtol)).all())


def _parts(graph: Graph, output: str) -> list[str]:
    """The values that are only rearranged and joined on their way to ``output``."""
    parts, values = [], [output]
    for value in values:
        node = graph.nodes[graph.producer[value]] if value in graph.producer else None
        if node is not None and (node.op_type == "Concat" or node.op_type in RESHAPING):
            sources = node.input if node.op_type == "Concat" else node.input[:1]
            values += [source for source in dict.fromkeys(sources) if source not in values]
        else:
            parts.append(value)
    return parts


def _locate(
    reference: Reference, source: StoredModel, samples: Sequence[Sample], output: str, parts: Sequence[str]
) -> list[Array]:
    """For the worker: on each sample, the number of the part that each value of the output comes from."""
    graph = Graph(load_model(source))
    computed = [part for part in parts if part not in graph.inputs]
    maps = []
    for sample in samples:
        values = sample | (reference.evaluate(graph.cut(sample, computed), sample) if computed else {})
        numbered = sample | {part: np.full_like(values[part], number) for number, part in enumerate(parts)}
        maps.append(reference.evaluate(graph.cut(numbered, [output]), numbered)[output])
    return maps
