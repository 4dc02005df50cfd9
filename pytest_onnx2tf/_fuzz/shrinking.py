"""Shrink a failing graph in about ten checks. Hypothesis takes hundreds, and a foreign converter seconds for each."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from onnx import helper

from onnx2tf_fixtures import Case
from pytest_onnx2tf._fuzz.cause import ANY_NODE, Cause
from pytest_onnx2tf._fuzz.sources import Drawn, Source
from pytest_onnx2tf._fuzz.trial import Trial
from pytest_onnx2tf._record.record import Record
from pytest_onnx2tf._source.graph import Graph
from pytest_onnx2tf._source.model import Sample
from pytest_onnx2tf._source.references import ONNXRUNTIME
from pytest_onnx2tf._worker.client import TaskFailed, Worker

# A hang takes the whole timeout each time that it is tried.
_MAX_TRIALS, _MAX_TRIALS_OF_A_HANG = 80, 6
_MOST_NODES_TO_GENERALISE = 3
_MOST_SUSPECTS = 2
_NEGATABLE = ("float32", "float16", "float64", "int32", "int64")


class Shrinker:
    """A node that is left out is replaced by an input with the very values that it computed."""

    def __init__(self, drawn: Drawn, trial: Trial, record: Record) -> None:
        self.trial, self.record = trial, record
        self._drawn, self._kept = drawn, tuple(range(len(drawn)))
        self._values = _all_values(trial)
        self._tried: set[tuple[int, ...]] = set()
        self._trials_left = _MAX_TRIALS_OF_A_HANG if "timed out" in record.message else _MAX_TRIALS

    def cut_nodes(self, known: Collection[Cause] = ()) -> None:
        """Go on until no single node can be left out. A fault that is `known` is likely to have come again."""
        behind = self._behind_a_wrong_output()
        if not any(self._keep((index,)) for index in self._suspects(behind, known)[:_MOST_SUSPECTS]):
            self._keep(behind)
        while any(self._keep(kept) for kept in _subsets(self._kept)):
            pass

    def drop_extras(self) -> None:
        """Keep the drawn options and the second sample only if the failure needs them."""
        for name in self.trial.options:
            self._adopt(replace(self.trial, options={k: v for k, v in self.trial.options.items() if k != name}))
        if self.trial.second_sample is not None:
            self._adopt(replace(self.trial, second_sample=None))

    def make_smaller(self, source: Source, recipe: Any) -> None:
        """Fix open sizes and make sizes smaller, as long as the same operators come of it."""
        tried = set()
        for simpler in source.simpler(recipe):
            drawn = source.draw(simpler)
            if len(drawn) <= max(self._kept) or drawn.case(self._kept).operators != self.trial.case.operators:
                continue
            second_sample = None if self.trial.second_sample is None else drawn.second_sample()
            values = _all_values(replace(self.trial, case=drawn.case(), second_sample=second_sample))
            trial = self._part(drawn, self._kept, values)
            size = _size(trial.case)
            if size < _size(self.trial.case) and size not in tried and self._adopt(trial):
                self._drawn, self._values = drawn, values
                return
            tried.add(size)

    def cause(self) -> Cause:
        """A node whose place any other can take says nothing about the fault, so it is not named."""
        found, operators = Cause.of(self.record), list(self.trial.case.operators)
        if not found.is_specific and 1 < len(operators) <= _MOST_NODES_TO_GENERALISE:
            for index in range(len(operators)):
                without = self._part(self._drawn, self._kept[:index] + self._kept[index + 1 :], self._values)
                named = sum(op_type != ANY_NODE for op_type in operators)
                if named > 1 and self._failure(_with_stand_ins(without, self.trial)) is not None:
                    operators[index] = ANY_NODE
        return found.located(operators)

    def _suspects(self, among: tuple[int, ...], known: Collection[Cause]) -> list[int]:
        """The nodes that the error names, then those of an operator that it names or that has failed like this."""
        nodes, message = self.trial.case.model.graph.node, self.record.message
        words, letters = set(re.findall(r"[\w/.]+", message)), message.lower().replace("_", "")
        kind = Cause.of(self.record).kind
        faulty = {cause.operators[0] for cause in known if cause.kind == kind and len(cause.operators) == 1}
        named = [index for index in among if words & {nodes[index].name, *nodes[index].output}]
        mentioned = [index for index in among if nodes[index].op_type.lower() in letters]
        return list(dict.fromkeys([*named, *mentioned, *(i for i in among if nodes[i].op_type in faulty)]))

    def _behind_a_wrong_output(self) -> tuple[int, ...]:
        graph = Graph(self.trial.case.model)
        wrong = [output.name for output in self.record.outputs if not output.passed and output.name in graph.producer]
        return min((tuple(graph.upstream([name])) for name in wrong), key=len, default=self._kept)

    def _part(self, drawn: Drawn, kept: tuple[int, ...], values: list[Sample]) -> Trial:
        case = drawn.case(kept)
        first, *others = [{name: known[name] for name in case.inputs} for known in values] or [case.inputs]
        second = others[0] if others and self.trial.second_sample is not None else None
        return replace(self.trial, case=Case(case.model, first), second_sample=second)

    def _keep(self, kept: tuple[int, ...]) -> bool:
        if kept in self._tried or kept == self._kept:
            return False
        self._tried.add(kept)
        if not self._adopt(self._part(self._drawn, kept, self._values)):
            return False
        self._kept = kept
        return True

    def _adopt(self, trial: Trial) -> bool:
        record = self._failure(trial)
        if record is not None:
            self.trial, self.record = trial, record
        return record is not None

    def _failure(self, trial: Trial) -> Record | None:
        """The record, if this trial fails in the same way."""
        if not self._trials_left or not trial.case.inputs:
            return None
        self._trials_left -= 1
        record = trial.check()
        return record if record is not None and Cause.of(self.record).includes(trial.cause(record)) else None


def _subsets(kept: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
    """`kept` without a half, then without a quarter, and so on down to one node."""
    width = len(kept) // 2
    while width:
        for start in range(0, len(kept), width):
            yield kept[:start] + kept[start + width :]
        width //= 2


def _size(case: Case) -> tuple[int, int]:
    open_sizes = [dim for x in case.model.graph.input for dim in x.type.tensor_type.shape.dim if dim.dim_param]
    return sum(array.size for array in case.inputs.values()), len(open_sizes)


def _all_values(trial: Trial) -> list[Sample]:
    """Each sample with the result of every node, or nothing if ONNX Runtime cannot say."""
    model = onnx.ModelProto()
    model.CopyFrom(trial.case.model)
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=y) for node in model.graph.node for y in node.output if y)
    try:
        with Worker(trial.keywords["timeout"]) as worker:
            return [sample | worker.call(ONNXRUNTIME.evaluate, model, sample) for sample in trial.samples]
    except TaskFailed:
        return []


def _with_stand_ins(part: Trial, whole: Trial) -> Trial:
    """`part` lacks one node of `whole`. Put a node that changes nothing but signs wherever that one joined the rest."""
    model = onnx.ModelProto()
    model.CopyFrom(part.case.model)
    graph, samples = model.graph, [dict(sample) for sample in part.samples]
    nodes = list(graph.node)
    for info in graph.input:
        name = info.name
        if name not in whole.case.inputs and samples[0][name].dtype.name in _NEGATABLE:
            info.name = f"{name}_negated"
            nodes.insert(0, helper.make_node("Neg", [info.name], [name]))
            for sample in samples:
                sample[info.name] = np.asarray(-sample.pop(name))
    remaining = {name for node in graph.node for name in node.output}
    dropped = next(node for node in whole.case.model.graph.node if remaining.isdisjoint(node.output))
    for name in dict.fromkeys(name for name in dropped.input if name in remaining):
        declared = next((info for info in graph.output if info.name == name), None)
        if declared and helper.tensor_dtype_to_np_dtype(declared.type.tensor_type.elem_type).name in _NEGATABLE:
            declared.name = f"{name}_negated"
            nodes.append(helper.make_node("Neg", [name], [declared.name]))
    rebuilt = Graph(model).assemble(nodes, graph.input, graph.output, graph.initializer)
    return replace(part, case=Case(rebuilt, samples[0]), second_sample=samples[1] if samples[1:] else None)
