"""What the model gives when it takes the same side of each near-tie as the file.

A TopK, a threshold or a cast turns the last bit of its input into a wholly different result. So the file's own values
before each such decision are given to the model's node, provided that they agree with the model's. If the model then
gives the file's outputs, the file is right. How the values were found does not matter to that proof.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Container, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import NodeProto, helper

import pytest_onnx2tf._candidate.tflite_file as tflite_file
from onnx2tf_converter._for_plugin import load_model
from pytest_onnx2tf._candidate.artifact import Artifact
from pytest_onnx2tf._candidate.candidate import content
from pytest_onnx2tf._candidate.interface import dequantized
from pytest_onnx2tf._candidate.patching import with_outputs
from pytest_onnx2tf._candidate.precision import Storage, tensor_precisions
from pytest_onnx2tf._candidate.quick_tables import root
from pytest_onnx2tf._candidate.runtimes import Runtime
from pytest_onnx2tf._compare.criteria import default_criterion
from pytest_onnx2tf._compare.measures import Difference, compare
from pytest_onnx2tf._compare.precision import precision_of_value
from pytest_onnx2tf._options.layout import channels_last
from pytest_onnx2tf._record.record import Shape
from pytest_onnx2tf._source.graph import Graph, attribute, name_of, reads, walk
from pytest_onnx2tf._source.model import Array, Sample, StoredModel, is_float
from pytest_onnx2tf._source.references import Evaluator, Reference

_RANKING_NODES = frozenset({"TopK", "ArgMax", "ArgMin", "Hardmax", "NonMaxSuppression"})
_DECIDING_NODES = _RANKING_NODES | {
    *("Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Equal", "NonZero", "Unique", "ThresholdedRelu", "Shrink"),
    *("Floor", "Ceil", "Round", "Sign", "Mod", "Atan"),
}
_DECIDING_OPERATORS = frozenset(
    {"TOPK_V2", "ARG_MAX", "ARG_MIN", "NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5", "WHERE", "UNIQUE", "WHILE"}
    | {"GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL", "EQUAL", "NOT_EQUAL", "FLOOR", "CEIL", "ROUND", "SIGN"}
    | {"FLOOR_MOD", "FLOOR_DIV", "ATAN2", "CAST", "QUANTIZE", "IF"}
)
# How far before a decision to look, in nodes of the model and in operators of the file, which has more.
_NODES_BACK, _OPERATORS_BACK = 4, 12
_MOST_ROUNDS = 8
_PARTS_KEPT = 6
# An SNR hides a few values that are plainly wrong, and one such value is enough to change a decision.
_LARGEST_SHARE = 0.2


@dataclass(frozen=True)
class Question:
    """A sample on which some outputs differ."""

    sample: Sample
    arrays: Sequence[Array]
    """The sample as the file takes it."""
    outputs: Sequence[str]


@dataclass(frozen=True)
class Settled:
    """The model's outputs, with its near-ties decided as in the file."""

    outputs: Sample
    nodes: Sequence[str]
    """The deciding nodes that were given the file's values."""


@dataclass(frozen=True)
class _Held:
    """A real tensor that the file computes."""

    array: Array
    storage: Storage


def decisions(graph: Graph, outputs: Sequence[str]) -> list[list[NodeProto]]:
    """The nodes before ``outputs`` whose results jump, in rounds: none depends on another of its own round."""
    rounds: list[list[NodeProto]] = []
    depth: dict[str, int] = {}
    for node in (graph.nodes[index] for index in graph.upstream(outputs, live_only=True)):
        before = max((depth.get(name, 0) for name in reads(node)), default=0)
        if _decides(node, outputs) and any(name in graph.live and name in graph.producer for name in reads(node)):
            if before == len(rounds):
                rounds.append([])
            rounds[before].append(node)
            before += 1
        depth.update(dict.fromkeys(node.output, before))
    return rounds[-_MOST_ROUNDS:]


def _decides(node: NodeProto, outputs: Sequence[str]) -> bool:
    if node.op_type == "Cast":
        return not is_float(np.dtype(helper.tensor_dtype_to_np_dtype(attribute(node, "to"))))
    if node.op_type == "QuantizeLinear":
        return node.output[0] in outputs
    # Exporters put a detector's NMS into a branch or a loop, which then counts as one node.
    return node.op_type in _DECIDING_NODES or any(inner.op_type in _RANKING_NODES for inner in walk([node]))


class TieBreaker:
    """For the worker: a model, and its file with the tensors before its decisions as outputs."""

    def __init__(self, reference: Reference, source: StoredModel, artifact: Artifact, runtime: Runtime) -> None:
        self._reference, self._graph, self._float16 = reference, Graph(load_model(source)), runtime.float16
        # Samples mostly ask for the same parts of the model, and loading one costs more than running it.
        self._load = functools.lru_cache(_PARTS_KEPT)(self._load_part)
        data = content(artifact)
        tensors = _before_decisions(data)
        storages = tensor_precisions(data)
        self._storages = [storages[tensor] for tensor in tensors]
        self._ports = tflite_file.ports(data, tensors)
        self._run = runtime.load(with_outputs(data, tensors)) if tensors else None

    def __call__(self, question: Question) -> Settled | None:
        """None if the file holds no value that agrees."""
        if self._run is None:
            return None
        outputs = question.outputs
        tensors = zip(self._run(question.arrays), self._ports, self._storages)
        held = [_Held(dequantized(port, array), storage) for array, port, storage in tensors]
        known = dict(question.sample)
        nodes: list[str] = []
        for deciding in decisions(self._graph, outputs):
            operands = [name for node in deciding for name in self._operands(node)]
            near = self._evaluate(known, self._walk_back(operands, known) - known.keys())
            if nodes and any(is_float(value.dtype) and np.isnan(value).any() for value in near.values()):
                # The file's choice of a spline's bin, say, may not suit the model's own values. Nor is it needed.
                known, nodes = dict(question.sample), []
                near = self._evaluate(known, self._walk_back(operands, known) - known.keys())
            agreeing = {name: self._agreeing(name, value, held) for name, value in near.items()}
            usable = {name: array for name, array in agreeing.items() if array is not None}
            settled = [node for node in deciding if usable.keys() & self._walk_back(self._operands(node), usable)]
            # Only the decisions are kept. All else stays the model's own, so the file's errors still add up.
            results = {name for node in settled for name in node.output if name}
            given = {name: array for name, array in usable.items() if name not in results}
            known |= self._evaluate(known | given, results)
            nodes += map(name_of, settled)
        if not nodes:
            return None
        known |= self._evaluate(known, set(outputs) - known.keys())
        return Settled({name: known[name] for name in outputs}, nodes)

    def _evaluate(self, given: Sample, names: Collection[str]) -> Sample:
        if not names:
            return {}
        types = tuple((name, array.dtype, array.shape) for name, array in given.items())
        results = self._load(types, tuple(sorted(names)))(given)
        return {name: value for name, value in results.items() if isinstance(value, np.ndarray)}

    def _load_part(self, inputs: Sequence[tuple[str, np.dtype[Any], Shape]], outputs: Sequence[str]) -> Evaluator:
        like = {name: np.empty(shape, dtype) for name, dtype, shape in inputs}
        return self._reference.load(self._graph.cut(like, outputs).SerializeToString())

    def _operands(self, node: NodeProto) -> Sequence[str]:
        """A phase jumps where the divisor changes its sign, and the quotients there are far apart."""
        before = self._graph.node_behind(node.input[0]) if node.op_type == "Atan" else None
        return before.input if before is not None and before.op_type == "Div" else reads(node)

    def _walk_back(self, values: Sequence[str], stop: Container[str]) -> set[str]:
        """The computed values up to a few nodes before ``values``, and not beyond those at which to ``stop``."""
        graph, reached = self._graph, set[str]()
        for _ in range(_NODES_BACK + 1):
            values = [name for name in values if name in graph.live and name in graph.producer]
            reached.update(values)
            nodes = (graph.nodes[graph.producer[name]] for name in values if name not in stop)
            values = list({name for node in nodes for name in node.input} - reached)
        return reached

    def _agreeing(self, name: str, value: Array, held: Sequence[_Held]) -> Array | None:
        """The file's nearest tensor, if it would pass as this value."""
        if not is_float(value.dtype) or not value.size:
            return None
        options = [(array, each.storage) for each in held for array in _arrangements(each.array, value.shape)]
        if not options:
            return None
        array, storage = max(options, key=lambda option: Difference(value, option[0]).snr_db)
        precision = precision_of_value(self._graph, name, storage, self._float16)
        criterion = default_criterion(self._graph, name, value.dtype, precision)
        comparison = compare(name, value, array, criterion)
        if comparison.passed and (comparison.relative_error or 0) <= _LARGEST_SHARE:
            return np.asarray(array, value.dtype, order="C")
        return None


def _arrangements(array: Array, shape: tuple[int, ...]) -> Iterator[Array]:
    """The array in ``shape``, if the file holds it as the model does or with its channels last."""
    if array.size != np.prod(shape):
        return
    yield array.reshape(shape)
    if len(shape) > 2:
        perm = channels_last(len(shape))
        yield array.reshape([shape[axis] for axis in perm]).transpose(np.argsort(perm))
    elif len(shape) == 2:
        yield array.reshape(shape[::-1]).T


def _before_decisions(data: bytes) -> list[int]:
    """The real tensors that the file computes shortly before an operator whose result jumps."""
    model = root(data)
    graph, names = model.Subgraphs(0), tflite_file.operator_names(model)
    reach: dict[int, int] = {}
    found = []
    for operator in map(graph.Operators, reversed(range(graph.OperatorsLength()))):
        results = list(map(operator.Outputs, range(operator.OutputsLength())))
        found += [tensor for tensor in results if tensor in reach]
        steps = max((reach.get(tensor, 0) for tensor in results), default=0) - 1
        if names[operator.OpcodeIndex()] in _DECIDING_OPERATORS:
            steps = _OPERATORS_BACK
        for tensor in map(operator.Inputs, range(operator.InputsLength() if steps > 0 else 0)):
            reach[tensor] = max(steps, reach.get(tensor, 0))
    ports = tflite_file.ports(data, found)
    return [tensor for tensor, port in zip(found, ports) if port.scale or port.dtype.startswith("float")]
