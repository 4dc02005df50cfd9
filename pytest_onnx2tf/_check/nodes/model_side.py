"""Run regions of the ONNX model on the reference."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper, numpy_helper

from pytest_onnx2tf._check.nodes.flow import Flow, Region, Step
from pytest_onnx2tf._check.nodes.limits import trips_in_model, with_bounded_loops
from pytest_onnx2tf._check.nodes.operators import CONTROL_FLOW, RANDOM
from pytest_onnx2tf._check.nodes.values import CannotRun, refusal
from pytest_onnx2tf._source.graph import RESHAPING, SHAPE_READERS, Graph, describe, reads, walk
from pytest_onnx2tf._source.model import Array, Sample
from pytest_onnx2tf._source.references import Reference

ModelRun = Callable[[Sequence[Sample]], list[Sample]]
"""Takes the inputs and frozen values of each region, and gives the outputs of each."""

_READING_SHAPES = (*SHAPE_READERS, "EyeLike", "RandomNormalLike", "RandomUniformLike")
_KEEPING_NUMBERS = RESHAPING | {"Cast", "CastLike", "Expand"}
_LARGE_WEIGHT = 4096
_RETYPING = frozenset({"Cast", "CastLike", "QuantizeLinear", "BitCast"})
_PLAIN_TYPES = frozenset(
    TensorProto.DataType.Value(name)
    for name in "UNDEFINED FLOAT FLOAT16 DOUBLE BOOL INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64".split()  # noqa: SIM905
)


class ModelSide:
    """A model, with the reference that runs it."""

    def __init__(self, graph: Graph, reference: Reference) -> None:
        self.graph, self.reference = graph, reference
        self._functions = {(function.domain, function.name): function for function in graph.proto.functions}
        self.flow = Flow([self._step(node) for node in graph.nodes], graph.inputs)
        self._weights = dict(graph.initializers)
        for node in graph.nodes:
            if node.op_type == "Constant" and node.attribute and node.attribute[0].name == "value":
                self._weights[node.output[0]] = node.attribute[0].t

    def _step(self, node: NodeProto) -> Step[str]:
        erratic = not self.graph.op_types.isdisjoint(RANDOM) and not RANDOM.isdisjoint(self.op_types([node]))
        read, written = tuple(dict.fromkeys(reads(node))), tuple(filter(None, node.output))
        joins_nothing = node.op_type == "Concat" and len(node.input) == 1
        rearranges = joins_nothing or (node.op_type in RESHAPING and len(written) == 1)
        selects = node.op_type == "NonZero"
        return Step(read, written, node.op_type in _READING_SHAPES, erratic, selects=selects, rearranges=rearranges)

    def op_types(self, nodes: Iterable[NodeProto]) -> set[str]:
        """With those in the nodes' subgraphs and functions."""
        found = set()
        for node in walk(nodes):
            function = self._functions.get((node.domain, node.op_type))
            found |= {node.op_type} if function is None else self.op_types(function.node)
        return found

    def nodes(self, region: Region[str]) -> list[NodeProto]:
        """Those that compute at run time."""
        return [self.graph.nodes[index] for index in region.steps if self.flow.is_live(index)]

    def weight(self, name: str) -> TensorProto | None:
        return self._weights.get(name)

    def constant(self, name: str) -> Array | None:
        """A small stored value, also where it is cast or reshaped first."""
        node = self.graph.node_behind(name)
        while node is not None and node.op_type in _KEEPING_NUMBERS:
            name = node.input[0]
            node = self.graph.node_behind(name)
        return self.graph.small_constant(name)

    def weight_bytes(self, steps: Iterable[int]) -> int:
        names = {name for index in steps for name in self.flow.steps[index].reads}
        return sum(4 * math.prod(self._weights[name].dims) for name in names if name in self._weights)

    @functools.cached_property
    def unreadable(self) -> set[str]:
        """The values of a type that NumPy lacks, which no reference hands out."""
        if self.graph.op_types.isdisjoint(_RETYPING):
            return set()
        return {value for value, kind in self.types.items() if kind not in _PLAIN_TYPES}

    @functools.cached_property
    def types(self) -> dict[str, int]:
        """The element types that ONNX can infer."""
        return {value: kind.elem_type for value, kind in self.graph.inferred(dict.fromkeys(self.graph.inputs)).items()}

    def readable(self) -> set[str]:
        """The computed live values."""
        return self.flow.live - self.flow.inputs - self.unreadable

    def evaluate(self, region: Region[str], known: Mapping[str, Array]) -> Sample:
        feed = {name: known[name] for name in (*region.inputs, *region.frozen)}
        return self.load([region], [feed], bounded=False)([feed])[0]

    def load(
        self,
        regions: Sequence[Region[str]],
        like: Sequence[Sample],
        reference: Reference | None = None,
        *,
        bounded: bool = True,
    ) -> ModelRun:
        """Load regions side by side as one model. One that has a subgraph must be loaded alone.

        If ``bounded``, a loop that goes on for very long raises an error.
        """
        prefixes = [f"{number}/" for number in range(len(regions))] if len(regions) > 1 else [""]
        nodes: list[NodeProto] = []
        inputs: Sample = {}
        outputs: list[str] = []
        stored: dict[str, TensorProto] = {}
        for prefix, region, feed in zip(prefixes, regions, like):
            weights = self._weights_read(region, feed)
            stored |= weights
            computed = (index for index in region.steps if self.flow.steps[index].writes[0] not in weights)
            nodes += [_renamed(self.graph.nodes[index], prefix, weights) for index in computed]
            inputs |= {prefix + name: array for name, array in feed.items()}
            outputs += [prefix + name for name in region.outputs if name not in feed]
        if bounded and "Loop" in self.graph.op_types:
            trips = trips_in_model(inputs.values())
            nodes = [with_bounded_loops(node, self.graph, trips) for node in nodes]
        # As an input, a weight is neither serialized nor copied, which is most of the cost of loading.
        fed = {name: numpy_helper.to_array(tensor) for name, tensor in stored.items() if _is_large(tensor)}
        kept = {name: tensor for name, tensor in stored.items() if name not in fed}
        evaluate = _loaded(reference or self.reference, self._model(nodes, inputs | fed, outputs, kept), inputs)

        def run(feeds: Sequence[Sample]) -> list[Sample]:
            given = {prefix + name: array for prefix, feed in zip(prefixes, feeds) for name, array in feed.items()}
            with refusal(Exception):
                results = given | evaluate(given | fed)
            return [
                {name: array for name in region.outputs if isinstance(array := results[prefix + name], np.ndarray)}
                for prefix, region in zip(prefixes, regions)
            ]

        return run

    def _weights_read(self, region: Region[str], feed: Sample) -> dict[str, TensorProto]:
        read = (name for index in region.steps for name in self.flow.steps[index].reads)
        return {name: self._weights[name] for name in read if name in self._weights and name not in feed}

    def _model(
        self, nodes: Sequence[NodeProto], inputs: Sample, outputs: Sequence[str], weights: Mapping[str, TensorProto]
    ) -> onnx.ModelProto:
        # Without shapes, the reference cannot reject a branch that these sizes would never take.
        infos = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), None)
            for name, array in inputs.items()
        ]
        model = self.graph.assemble(nodes, infos, [onnx.ValueInfoProto(name=name) for name in outputs], [])
        for name, tensor in weights.items():
            copy = model.graph.initializer.add()
            copy.CopyFrom(tensor)
            copy.name = name
        return model


def _loaded(reference: Reference, model: onnx.ModelProto, inputs: Sample) -> Callable[[Sample], Sample]:
    """Some subgraphs load only if the shapes of what they read are known, as a Resize to given sizes does."""
    # onnx.reference raises whatever NumPy does.
    try:
        with refusal(Exception):
            return reference.load(model.SerializeToString())
    except CannotRun:
        if CONTROL_FLOW.isdisjoint(node.op_type for node in model.graph.node):
            raise
    for info in (info for info in model.graph.input if info.name in inputs):
        info.CopyFrom(describe(info.name, inputs[info.name]))
    with refusal(Exception):
        return reference.load(model.SerializeToString())


def _is_large(tensor: TensorProto) -> bool:
    return tensor.data_type == TensorProto.FLOAT and math.prod(tensor.dims) > _LARGE_WEIGHT


def _renamed(node: NodeProto, prefix: str, shared: Mapping[str, TensorProto]) -> NodeProto:
    if not prefix:
        return node
    copy = NodeProto()
    copy.CopyFrom(node)
    copy.name = ""
    copy.input[:] = [name if not name or name in shared else prefix + name for name in node.input]
    copy.output[:] = [name and prefix + name for name in node.output]
    return copy
