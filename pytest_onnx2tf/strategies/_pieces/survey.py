"""One run of the user's model, from which pieces take their shapes, their constants and the values of their inputs."""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from onnx2tf_converter._for_plugin import load_model
from pytest_onnx2tf._errors import UsageError
from pytest_onnx2tf._options.options import Options
from pytest_onnx2tf._source.graph import Graph, reads, walk
from pytest_onnx2tf._source.model import Array, Model, Sample, StoredModel, is_float
from pytest_onnx2tf._source.references import Reference
from pytest_onnx2tf._worker.client import TaskFailed, Worker
from pytest_onnx2tf.strategies._inputs import first_accepted
from pytest_onnx2tf.strategies._tensor import DrawnShape

TIMEOUT = Options().timeout
_VALUES_KEPT = 4096
_RANDOM = ("Random", "Bernoulli", "Multinomial")


@dataclass(frozen=True)
class Observed:
    """A tensor of the model in that run."""

    shape: DrawnShape
    values: Array
    """Flat. All of them for a constant or a small tensor, and otherwise some."""

    def like(self, shape: DrawnShape, rng: np.random.Generator) -> Array:
        """Values of the same distribution, so that they stay in the domain that the model was made for."""
        if shape == self.shape and self.values.size == math.prod(shape):
            return self.values.reshape(shape)
        return np.asarray(rng.choice(self.values, shape))


class Survey:
    def __init__(self, source: StoredModel) -> None:
        model = Model(source)
        self.label = model.label
        self.reference, sample = first_accepted(model)
        self.graph = Graph(load_model(source))
        try:
            with Worker(TIMEOUT) as worker:
                self.observed = worker.call(_observe, self.reference, source, sample, self.graph.live)
        except TaskFailed as failure:
            raise UsageError(f"Cannot cut {self.label}: its inner values cannot be read. {failure}") from None
        self.computing = [at for at, node in enumerate(self.graph.nodes) if self._can_cut(node) and self._is_live(node)]
        """The nodes at which a piece may start, by position."""
        self.neighbours: dict[int, list[int]] = defaultdict(list)
        self.preparing: dict[int, list[int]] = defaultdict(list)
        """For each node, those that dequantize, cast or rearrange its weights."""
        computing = set(self.computing)
        for at in self.computing:
            for before in (self.graph.producer[x] for x in self.reads(at) if x in self.graph.producer):
                if before in computing:
                    self.neighbours[at].append(before)
                    self.neighbours[before].append(at)
                elif self._prepares_weights(self.graph.nodes[before]):
                    self.preparing[at].append(before)

    def reads(self, position: int) -> list[str]:
        """The values of the main graph that a node or its subgraphs read."""
        return self._outer_reads(self.graph.nodes[position])

    def _outer_reads(self, node: onnx.NodeProto) -> list[str]:
        graph = self.graph
        names = dict.fromkeys(reads(node))
        return [x for x in names if x in graph.producer or x in graph.initializers or x in graph.inputs]

    def _is_live(self, node: onnx.NodeProto) -> bool:
        return not self.graph.live.isdisjoint(node.output)

    def _can_cut(self, node: onnx.NodeProto) -> bool:
        """It reads and gives tensors only, and gives the same ones in every run."""
        names = [*self._outer_reads(node), *filter(None, node.output)]
        is_random = any(inner.op_type.startswith(_RANDOM) for inner in walk([node]))
        return not is_random and all(name in self.observed or name in self.graph.initializers for name in names)

    def _prepares_weights(self, node: onnx.NodeProto) -> bool:
        if self._is_live(node) or not node.input or not self._can_cut(node):
            return False
        stored = all(name in self.graph.initializers for name in filter(None, node.input))
        return stored and is_float(self.observed[node.output[0]].values.dtype)


def survey_of(source: StoredModel) -> Survey:
    return _cached(source, source.stat().st_mtime_ns if isinstance(source, Path) else 0)


@functools.lru_cache(maxsize=1)
def _cached(source: StoredModel, modified: int) -> Survey:
    return Survey(source)


def _observe(reference: Reference, source: StoredModel, sample: Sample, live: Collection[str]) -> dict[str, Observed]:
    """For the worker."""
    model, rng = load_model(source), np.random.default_rng(0)
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=y) for node in model.graph.node for y in node.output if y)
    observed = {}
    for name, array in (sample | reference.evaluate(model, sample)).items():
        values = array.ravel()
        if name in live and values.size > _VALUES_KEPT:
            values = rng.choice(values, _VALUES_KEPT)
        if array.dtype.kind not in "OSU":
            observed[name] = Observed(array.shape, values)
    return observed
