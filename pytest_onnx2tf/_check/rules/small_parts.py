"""Judge the small parts of a concatenated output, and the small channels of any output, by their own scales.

A detector joins boxes in pixels and scores below 1. Beside the boxes, any error in the scores would look small.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from onnx2tf_converter._for_plugin import load_model
from pytest_onnx2tf._check.compared import ComparedValue
from pytest_onnx2tf._check.observations import Observations
from pytest_onnx2tf._check.rules.rounding_cost import is_lost
from pytest_onnx2tf._check.verdict import Verdict
from pytest_onnx2tf._compare.channels import lost_channels
from pytest_onnx2tf._compare.criteria import default_criterion, is_softmax
from pytest_onnx2tf._compare.measures import Criterion, Difference
from pytest_onnx2tf._compare.precision import FLOAT32, Precision
from pytest_onnx2tf._source.graph import RESHAPING, Graph
from pytest_onnx2tf._source.model import Array, Sample, StoredModel, is_float
from pytest_onnx2tf._source.references import Reference
from pytest_onnx2tf._worker.client import TaskFailed

# A quantized part that is a tenth of the whole has few levels left.
_DWARFED, _DWARFED_IF_REDUCED = 100, 10

SmallPart = tuple[str, ComparedValue]
"""What it is, in words, and the output with only its values counting."""
Masks = dict[str, list[Array]]
"""Where in a concatenated output each part is, on each sample."""


def judge_small_parts_by_themselves(observed: Observations, verdict: Verdict) -> Verdict:
    suspects = [output for output in verdict.values if _may_hide_an_error(observed, output)]
    masks = _masks_of_parts(observed, suspects)
    for output in suspects:
        parts = _small_parts(observed, output, masks.get(output.name, {}))
        failing = [(what, alone) for what, alone in parts if not alone.passed]
        lost = [(what, alone) for what, alone in failing if is_lost(observed, alone)]
        # A later rule may accept an output that fails, so a part that is lost takes its place.
        if found := lost or (failing if output.passed else []):
            what, alone = found[0]
            note = f"In {output.name!r}, the far smaller values of {what} are judged by themselves."
            verdict = verdict.with_value(alone).with_note(note)
    return verdict


def _may_hide_an_error(observed: Observations, output: ComparedValue) -> bool:
    if output.criterion.given or not is_float(output.expected[0].dtype):
        return False
    if not output.passed and (not observed.precisions[output.name].reduced or is_lost(observed, output)):
        return False
    return not all(map(_close_at_any_scale, _differences(output)))


def _small_parts(observed: Observations, output: ComparedValue, masks: Masks) -> Iterator[SmallPart]:
    graph, precision = observed.model.graph, observed.precisions[output.name]
    if not masks:
        yield from _small_channels(observed, output, output.name, precision)
    dwarfed = _DWARFED_IF_REDUCED if precision.reduced else _DWARFED
    for part, keep in masks.items():
        alone = output.held_to(default_criterion(graph, part, output.expected[0].dtype, precision), keep)
        if 0 < dwarfed * _scale(alone) <= _scale(output):
            yield repr(part), alone
        yield from _small_channels(observed, alone, part, precision)


def _small_channels(
    observed: Observations, values: ComparedValue, source: str, precision: Precision
) -> Iterator[SmallPart]:
    """``source`` is the value of the model that ``values`` come from."""
    graph = observed.model.graph
    node = graph.node_behind(source, RESHAPING)
    if is_softmax(graph, source) or (node is not None and node.op_type == "Sigmoid"):
        return  # Probabilities share one unit.
    actual = [array for array in values.actual if array is not None]
    for channel in lost_channels(values.expected, actual, values.keep, precision.lost_below):
        masks = (channel.mask(array.shape) for array in actual)
        negligible = max(channel.noise_floor, values.criterion.negligible)
        criterion = Criterion(min_snr=precision.lost_below, negligible=negligible)
        yield f"channel {channel.index} of axis {channel.axis}", values.held_to(criterion, _within(masks, values.keep))


def _masks_of_parts(observed: Observations, outputs: Sequence[ComparedValue]) -> dict[str, Masks]:
    """By the name of the output. All share one run of the model, since a decoder has dozens."""
    joined = [output for output in outputs if len(_parts(observed.model.graph, output.name)) > 1]
    masks = _located_together(observed, joined)
    if len(joined) > 1:
        # The parts of one output may decide the shape of another, which then needs their real values.
        for output in joined:
            if output.name not in masks:
                masks |= _located_together(observed, [output])
    return masks


def _located_together(observed: Observations, outputs: Sequence[ComparedValue]) -> dict[str, Masks]:
    if not outputs or observed.reference is None:
        return {}
    names = [output.name for output in outputs]
    parts = {name: _parts(observed.model.graph, name) for name in names}
    all_parts = list(dict.fromkeys(part for name in names for part in parts[name]))
    try:
        located = observed.worker.call(
            _locate, observed.reference, observed.model.source, observed.samples, names, all_parts
        )
    except TaskFailed:
        return {}
    masks = {}
    for output in outputs:
        maps = [each[output.name] for each in located]
        # A near-tie may have changed the shape.
        if all(found.shape == expected.shape for found, expected in zip(maps, output.expected)):
            masks[output.name] = {
                part: _within((found == all_parts.index(part) for found in maps), output.keep)
                for part in parts[output.name]
            }
    return masks


def _within(masks: Iterable[Array], keep: Sequence[Array | None]) -> list[Array]:
    return [mask if counted is None else mask & counted for mask, counted in zip(masks, keep)]


def _scale(compared: ComparedValue) -> float:
    return max(difference.scale for difference in _differences(compared))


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
    reference: Reference, source: StoredModel, samples: Sequence[Sample], outputs: Sequence[str], parts: Sequence[str]
) -> list[Sample]:
    """For the worker: on each sample, the number of the part that each value of the outputs comes from."""
    graph = Graph(load_model(source))
    computed = [part for part in parts if part not in graph.inputs]
    maps = []
    for sample in samples:
        values = sample | (reference.evaluate(graph.cut(sample, computed), sample) if computed else {})
        numbered = sample | {part: np.full_like(values[part], number) for number, part in enumerate(parts)}
        maps.append(reference.evaluate(graph.cut(numbered, outputs), numbered))
    return maps
