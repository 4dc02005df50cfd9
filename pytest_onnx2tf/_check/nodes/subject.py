"""A model and its file, and what is known about them before any piece is run."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from onnx import TensorProto

from onnx2tf_converter._for_plugin import load_model
from pytest_onnx2tf._candidate.artifact import Artifact
from pytest_onnx2tf._candidate.candidate import content
from pytest_onnx2tf._candidate.interface import Link
from pytest_onnx2tf._candidate.runtimes import Interpreted
from pytest_onnx2tf._check.nodes.cuts import EndCuts
from pytest_onnx2tf._check.nodes.file_side import FileSide
from pytest_onnx2tf._check.nodes.model_side import ModelSide
from pytest_onnx2tf._check.nodes.operators import CLAMPING, INDEXING, PARAMETERS
from pytest_onnx2tf._check.nodes.ranges import Range, value_ranges
from pytest_onnx2tf._check.nodes.tflite_graph import TfliteGraph
from pytest_onnx2tf._check.nodes.values import CannotRun, Values
from pytest_onnx2tf._check.nodes.watchdog import Watchdog
from pytest_onnx2tf._check.observations import Observations
from pytest_onnx2tf._source.graph import SELECTING, Graph
from pytest_onnx2tf._source.model import Array, Sample, StoredModel
from pytest_onnx2tf._source.references import Reference

_COPYING = SELECTING | {"Cast"}
_KEEPING_OPEN = _COPYING | CLAMPING | {"Add", "Sub", "Mul", "Neg", "Abs"}
_COUNTING = ("CumSum", "ReduceSum")


@dataclass(frozen=True)
class SubjectSpec:
    """What the worker needs to look inside a model and its file."""

    reference: Reference
    source: StoredModel
    artifact: Artifact
    xnnpack: bool
    inputs: Sequence[Link]
    outputs: Sequence[Link]
    seed: int

    @classmethod
    def of(cls, observed: Observations) -> SubjectSpec:
        assert observed.reference is not None
        options, artifact = observed.options, observed.candidate.artifact
        links = observed.inputs, observed.output_links
        return cls(
            observed.reference, observed.model.source, artifact, options.runtime != "builtin", *links, options.seed
        )

    def open(self, sample: Sample, watchdog: Watchdog | None = None) -> Subject:
        model = ModelSide(Graph(load_model(self.source)), self.reference)
        file = FileSide(TfliteGraph(content(self.artifact)), functools.partial(Interpreted, xnnpack=self.xnnpack))
        ends = EndCuts.of(self.inputs, self.outputs, file)
        return Subject(model, file, ends, sample, self.seed, watchdog or Watchdog())


@dataclass(frozen=True)
class Subject:
    """What is being checked."""

    model: ModelSide
    file: FileSide
    interface: EndCuts
    sample: Sample
    """The first one, which shows what kind of values the inputs hold."""
    seed: int
    watchdog: Watchdog

    @functools.cached_property
    def ranges(self) -> dict[str, Range]:
        masks = {name: Range(0, 1, whole=True) for name, array in self.sample.items() if is_mask(array)}
        return value_ranges(self.model.graph, masks)

    @functools.cached_property
    def free_integers(self) -> set[str]:
        """The integer inputs and their copies, which hold whatever the application likes."""
        inputs = (name for name, array in self.sample.items() if array.dtype.kind in "iu" and not is_mask(array))
        return self.copies(inputs)

    @functools.cached_property
    def unbounded_integers(self) -> set[str]:
        """Those of them that are nowhere an index or a size."""
        families = (self.copies([name]) for name in self.free_integers & self.sample.keys())
        return {name for family in families if not any(map(self._is_bounded, family)) for name in family}

    @functools.cached_property
    def open_integers(self) -> set[str]:
        """The values that follow from those, or from real numbers, by steps that leave all of their range open."""
        found = set(self.unbounded_integers)
        for node in self.model.graph.nodes:
            cast = node.op_type == "Cast" and node.input[0] in self._reals
            data = node.input[:1] if node.op_type in _COPYING else node.input
            if cast or node.op_type in _COUNTING or (node.op_type in _KEEPING_OPEN and not found.isdisjoint(data)):
                found.add(node.output[0])
        return found

    def shape_of_constant(self, value: str) -> tuple[int, ...]:
        """Of one that the model computes, as when it scales or transposes a table. Empty if it cannot."""
        try:
            return np.shape(Values(self.model, self.sample).fetch([value]).get(value, 0))
        except CannotRun:
            return ()

    def copies(self, values: Iterable[str]) -> set[str]:
        """The values, and those that are only picked, moved or cast from them."""
        found = set(values)
        pending = list(found)
        while pending:
            for node, position in self.model.graph.consumers.get(pending.pop(), ()):
                if node.op_type in _COPYING and position == 0:
                    pending += set(node.output) - found
                    found.update(node.output)
        return found

    @functools.cached_property
    def _reals(self) -> set[str]:
        types = self.model.types
        return {value for value, kind in types.items() if kind in (TensorProto.FLOAT, TensorProto.DOUBLE)}

    def _is_bounded(self, value: str) -> bool:
        return any(
            position in PARAMETERS.get(node.op_type, ()) or (node.op_type in INDEXING and position == 1)
            for node, position in self.model.graph.consumers.get(value, ())
        )


def is_mask(array: Array) -> bool:
    if array.dtype.kind not in "fiu" or array.size < 2 or array.max() != 1:
        return False
    return bool(np.all((array == 0) | (array == 1)))
