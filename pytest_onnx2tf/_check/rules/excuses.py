"""Before a converter is blamed: could the difference have another cause?

Each excuse needs positive evidence for every wrong value, and yields ``inconclusive``. Only amplified rounding can
yield a pass, once the nodes have been shown right.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper, numpy_helper

from onnx2tf_converter._for_plugin import load_model
from pytest_onnx2tf._check.compared import ComparedValue
from pytest_onnx2tf._check.nodes.operators import RANDOM
from pytest_onnx2tf._check.observations import Observations
from pytest_onnx2tf._check.rules.nodes import nodes_are_right
from pytest_onnx2tf._check.verdict import Verdict
from pytest_onnx2tf._compare.criteria import ABSOLUTE_ERROR_OPS
from pytest_onnx2tf._compare.measures import NEGLIGIBLE_LOGIT_ERROR, Criterion, Difference, LogitCriterion, compare
from pytest_onnx2tf._source.graph import SELECTING, Graph, walk
from pytest_onnx2tf._source.model import Array, Sample, StoredModel
from pytest_onnx2tf._source.references import ONNX_REFERENCE, ONNXRUNTIME, Reference, ReferenceFailed
from pytest_onnx2tf._worker.client import TaskFailed

# Their results are exact in every implementation, so a tie that comes straight from them is no accident.
_EXACT_OPS = SELECTING | {
    *("Abs", "Neg", "Sign", "Floor", "Ceil", "Round", "Relu", "ThresholdedRelu", "Clip", "Min", "Max", "Where", "Mod"),
    *("MaxPool", "GlobalMaxPool", "ReduceMax", "ReduceMin", "TopK", "Hardmax", "OneHot", "Trilu", "Compress", "Unique"),
    *("DepthToSpace", "SpaceToDepth", "ScatterND", "ScatterElements", "ReverseSequence", "Cast", "CastLike"),
}
# Rounded once, so the error is relative to each result. For all others it is relative to the typical result.
_POINTWISE_OPS = frozenset({"Add", "Sub", "Mul", "Div", "Reciprocal", "Sqrt", "Exp", "Pow", "LeakyRelu", "PRelu"})
_POINTWISE_OPS |= {"Softmax", "ReduceProd", "DequantizeLinear", "Softsign", "Cast"}
_EPSILON: Mapping[int, float] = {
    TensorProto.FLOAT: 2.0**-22,
    TensorProto.DOUBLE: 2.0**-22,
    TensorProto.FLOAT16: 2.0**-10,
}
_MARGIN = 4
_FIRST_WITH_WHERE = 9
_RANDOM_RUNS = 4
_RUNS, _RUNS_IF_LARGE = 24, 4
_LARGE_BYTES = 1 << 20
_SECOND_OPINION_SECONDS = 20
_ROUNDING = (
    "Rounding alone explains the difference: errors in the last bits of the model's own arithmetic move the "
    "same values as far. Use inputs that keep away from ties and cancellation, or set a tolerance."
)


def excuse_what_is_not_the_files_doing(observed: Observations, verdict: Verdict) -> Verdict:
    if not verdict.failures or verdict.fault or observed.reference is None:
        return verdict
    excuse = _excuse(observed, observed.reference, verdict.failures) or ""
    if excuse != _ROUNDING or not nodes_are_right(observed, verdict):
        return replace(verdict, doubt=excuse)
    for value in verdict.failures:
        accepted = value.held_to(Criterion(over_data_set=("within what the model's own rounding does",)))
        verdict = verdict.with_value(accepted).with_warning(
            f"The file's nodes are right, but the model amplifies rounding in {value.name!r}: "
            f"{value.worst.problems[0]}. Errors in the last bits of its own arithmetic move those values as far."
        )
    return verdict


def _excuse(observed: Observations, reference: Reference, failures: Sequence[ComparedValue]) -> str | None:
    """Why the failures prove nothing against the candidate, if that is so."""
    if not observed.model.graph.op_types.isdisjoint(RANDOM) and _is_random(observed, reference, failures):
        return "The model draws random numbers: two runs of the reference differ too. Give inputs that turn them off."
    if any(compared.criterion.given or any(actual is None for actual in compared.actual) for compared in failures):
        return None
    if observed.options.feedback:
        return None  # Each side has run on a state of its own, so one step cannot be run again for both.
    reasons = set()
    for number in range(len(observed.samples)):
        if wrong := [compared for compared in failures if compared.fails_on(number)]:
            reason = _rounding(observed, wrong, number) or _second_opinion(observed, reference, wrong, number)
            if reason is None:
                return None
            reasons.add(reason)
    return " ".join(sorted(reasons))


def _is_random(observed: Observations, reference: Reference, failures: Sequence[ComparedValue]) -> bool:
    for compared in failures:
        number = compared.worst.sample
        runs = _values(observed, reference, [compared.name], number, times=_RANDOM_RUNS)
        arrays = [run[compared.name] for run in runs]
        if all(compare(compared.name, arrays[0], other, compared.criterion).passed for other in arrays[1:]):
            return False
    return True


def _is_large(observed: Observations, number: int) -> bool:
    source = observed.model.source
    inputs = sum(array.nbytes for array in observed.samples[number].values())
    return (len(source) if isinstance(source, bytes) else source.stat().st_size) + 8 * inputs > _LARGE_BYTES


def _values(
    observed: Observations, reference: Reference, names: list[str], number: int, times: int = 1
) -> list[Sample]:
    sample = observed.samples[number]
    seconds = _SECOND_OPINION_SECONDS if reference is not observed.reference else observed.options.timeout
    try:
        return observed.worker.call_within(seconds, _compute, reference, observed.model.source, sample, names, times)
    except TaskFailed:
        return []


def _compute(reference: Reference, source: StoredModel, sample: Sample, names: list[str], times: int) -> list[Sample]:
    """For the worker: any of the model's values, from ``times`` runs."""
    model = Graph(load_model(source)).cut(sample, names)
    for node in (node for node in walk(model.graph.node) if node.op_type in RANDOM):
        # A seed repeats the numbers of one implementation, and says nothing of those of another.
        for seed in [entry for entry in node.attribute if entry.name == "seed"]:
            node.attribute.remove(seed)
    evaluate = reference.load(model.SerializeToString())
    return [evaluate(sample) for _ in range(times)]


def _second_opinion(
    observed: Observations, first: Reference, wrong: Sequence[ComparedValue], number: int
) -> str | None:
    graph, names = observed.model.graph, [compared.name for compared in wrong]
    if first is ONNX_REFERENCE or _is_large(observed, number):
        return None
    # What it gets wrong on the way to other outputs does not bear on these.
    if ONNX_REFERENCE.objection(graph.part([graph.nodes[index] for index in graph.upstream(names)])):
        return None
    for second in _values(observed, ONNX_REFERENCE, names, number):
        if all(compare(j.name, second[j.name], j.actual[number], j.criterion, j.keep[number]).passed for j in wrong):
            return f"The references disagree: {ONNX_REFERENCE.name} sides with the candidate against {first.name}."
    return None


def _rounding(observed: Observations, wrong: Sequence[ComparedValue], number: int) -> str | None:
    """See whether rounding errors of the usual size, put into the model itself, move the same values as far."""
    comparable = all(compared.comparisons[number].max_abs_error is not None for compared in wrong)
    if not comparable or any(observed.precision_of(compared.name).reduced for compared in wrong):
        return None
    expected = {compared.name: compared.expected[number] for compared in wrong}
    runs = _RUNS_IF_LARGE if _is_large(observed, number) else _RUNS
    try:
        spreads = observed.worker.call(_spread, observed.model.source, observed.samples[number], expected, runs)
    except TaskFailed:
        return None
    for compared in wrong:
        actual = compared.actual[number]
        assert actual is not None
        difference = Difference(expected[compared.name], actual, compared.keep[number])
        if not _within(spreads[compared.name], difference, compared):
            return None
    return _ROUNDING


def _within(spread: Array, difference: Difference, compared: ComparedValue) -> bool:
    if (difference.excess(compared.criterion) > _MARGIN * spread).any():
        return False
    if compared.criterion.logits and _logits_stray(compared.criterion.logits, spread, difference):
        return False
    # A bound on the whole error needs the whole error explained, not just its peaks.
    return compared.criterion.min_snr is None or bool(np.linalg.norm(difference.error) <= np.linalg.norm(spread))


def _logits_stray(criterion: LogitCriterion, spread: Array, probabilities: Difference) -> bool:
    """An error in a logit is a relative error in its probability, however small that is."""
    noticeable = criterion.difference(probabilities).error > NEGLIGIBLE_LOGIT_ERROR
    return bool((noticeable & (probabilities.error > _MARGIN * spread)).any())


def _spread(source: StoredModel, sample: Sample, expected: Mapping[str, Array], runs: int) -> dict[str, Array]:
    """For the worker: how far each value strays from ``expected`` when every operator rounds at random."""
    graph = Graph(load_model(source))
    types = graph.inferred({name: array.shape for name, array in sample.items()})
    nodes: list[NodeProto] = []
    for index in graph.upstream(expected):
        nodes += _with_noise(graph, graph.nodes[index], types, seed=len(nodes))
    evaluate = ONNXRUNTIME.load(graph.build(nodes, sample, expected).SerializeToString())
    spreads = {name: np.zeros(array.shape or 1) for name, array in expected.items()}
    for _ in range(runs):
        with contextlib.suppress(ReferenceFailed):  # The noise may push an index out of range.
            for name, array in evaluate(sample).items():
                if array.shape == expected[name].shape:
                    np.maximum(spreads[name], Difference(expected[name], array).error, out=spreads[name])
    return spreads


def _with_noise(
    graph: Graph, node: NodeProto, types: Mapping[str, onnx.TypeProto.Tensor], seed: int
) -> list[NodeProto]:
    copy = NodeProto()
    copy.CopyFrom(node)
    nodes = [copy]
    for position, value in enumerate(node.output):
        # ONNX infers no type for ONNX Runtime's own activations.
        typed = value if value in types or node.op_type not in ABSOLUTE_ERROR_OPS else node.input[0]
        kind = types[typed].elem_type if typed in types else 0
        rounds = node.op_type not in _EXACT_OPS or (node.op_type == "Cast" and kind == TensorProto.FLOAT16)
        if rounds and kind in _EPSILON and value in graph.live:
            copy.output[position] = f"{value}/exact"
            nodes += _noise(value, kind, node.op_type, seed + len(nodes), graph.opset)
    data = node.input[0] if len(nodes) > 1 and node.op_type not in _POINTWISE_OPS else ""
    if data in graph.live and data in types and types[data].elem_type in _EPSILON:
        # Where terms cancel inside the operator, as in a normalization, its error follows its input, not its result.
        copy.input[0] = shaken = f"{copy.output[0]}/input"
        noise = _noise(shaken, types[data].elem_type, "Mul", seed + len(nodes), graph.opset)
        return [helper.make_node("Identity", [data], [f"{shaken}/exact"]), *noise, *nodes]
    return nodes


def _noise(value: str, kind: int, op_type: str, seed: int, opset: int) -> Iterator[NodeProto]:
    """Nodes that compute ``value`` from ``value/exact``. Infinities and NaN pass through unchanged."""

    def step(op: str, inputs: str, output: str, **attributes: Any) -> NodeProto:
        names = [f"{value}/{name}" for name in inputs.split()]
        return helper.make_node(op, names, [f"{value}/{output}" if output else value], **attributes)

    def constant(output: str, number: float) -> NodeProto:
        return step("Constant", "", output, value=numpy_helper.from_array(np.array(number, np.float32)))

    epsilon = _EPSILON[kind]
    yield step("Cast", "exact", "single", to=TensorProto.FLOAT)
    yield step("RandomUniformLike", "single", "factor", low=1 - epsilon, high=1 + epsilon, seed=float(seed))
    yield step("Mul", "single factor", "scaled")
    if op_type in _POINTWISE_OPS:
        yield step("Cast", "scaled", "", to=kind)
        return
    if op_type in ABSOLUTE_ERROR_OPS:
        yield constant("typical", 0.5)
    else:  # The mean magnitude, without fills such as -1e9, which would excuse anything.
        yield from (constant("limit", 1e4), constant("zero", 0), step("Abs", "single", "size"))
        yield step("Less", "size limit", "ordinary")
        if opset >= _FIRST_WITH_WHERE:
            yield step("Where", "ordinary size zero", "counted")
        else:
            yield from (
                step("Clip", "size", "finite", max=1e4),
                step("Cast", "ordinary", "share", to=TensorProto.FLOAT),
            )
            yield step("Mul", "finite share", "counted")
        yield step("ReduceMean", "counted", "typical", keepdims=0)
    yield step("RandomUniformLike", "single", "unit", low=-epsilon, high=epsilon, seed=float(seed + 1))
    yield from (step("Mul", "typical unit", "offset"), step("Add", "scaled offset", "shifted"))
    yield step("Cast", "shifted", "", to=kind)
