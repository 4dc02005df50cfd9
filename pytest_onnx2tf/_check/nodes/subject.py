"""A model and its file, and what is known about them before any piece is run."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from onnx2tf_converter._for_plugin import load_model
from pytest_onnx2tf._candidate.artifact import Artifact
from pytest_onnx2tf._candidate.candidate import content
from pytest_onnx2tf._candidate.interface import Link
from pytest_onnx2tf._candidate.runtimes import Interpreted
from pytest_onnx2tf._check.nodes.cuts import EndCuts
from pytest_onnx2tf._check.nodes.file_side import FileSide
from pytest_onnx2tf._check.nodes.model_side import ModelSide
from pytest_onnx2tf._check.nodes.operators import INDEXING, PARAMETERS
from pytest_onnx2tf._check.nodes.ranges import Range, value_ranges
from pytest_onnx2tf._check.nodes.tflite_graph import TfliteGraph
from pytest_onnx2tf._check.observations import Observations
from pytest_onnx2tf._source.graph import SELECTING, Graph
from pytest_onnx2tf._source.model import Array, Sample, StoredModel
from pytest_onnx2tf._source.references import Reference

_COPYING = SELECTING | {"Cast"}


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

    def open(self, sample: Sample) -> Subject:
        model = ModelSide(Graph(load_model(self.source)), self.reference)
        file = FileSide(TfliteGraph(content(self.artifact)), functools.partial(Interpreted, xnnpack=self.xnnpack))
        return Subject(model, file, EndCuts.of(self.inputs, self.outputs, file), sample, self.seed)


@dataclass(frozen=True)
class Subject:
    """What is being checked."""

    model: ModelSide
    file: FileSide
    interface: EndCuts
    sample: Sample
    """The first one, which shows what kind of values the inputs hold."""
    seed: int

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

    def _is_bounded(self, value: str) -> bool:
        return any(
            position in PARAMETERS.get(node.op_type, ()) or (node.op_type in INDEXING and position == 1)
            for node, position in self.model.graph.consumers.get(value, ())
        )


def is_mask(array: Array) -> bool:
    if array.dtype.kind not in "fiu" or array.size < 2 or array.max() != 1:
        return False
    return bool(np.all((array == 0) | (array == 1)))
