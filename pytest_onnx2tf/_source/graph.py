"""A read-only index of an ONNX graph, and the smaller models that can be cut from it."""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import NodeProto, helper, numpy_helper

RESHAPING = frozenset({"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Dropout"})
SELECTING = RESHAPING | {"Slice", "Split", "Concat", "Expand", "Tile", "Gather", "GatherND", "GatherElements", "Pad"}
"""Operators whose results are copies of their data."""
SHAPE_READERS = ("Shape", "Size")
_SMALL_CONSTANT = 4096


def name_of(node: NodeProto) -> str:
    """An unnamed node goes by its first output's name."""
    return node.name or next(filter(None, node.output), "")


def attribute(node: NodeProto, name: str, default: Any = None) -> Any:
    return next((helper.get_attribute_value(a) for a in node.attribute if a.name == name), default)


def walk(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """Yield the nodes, and those of their subgraphs."""
    for node in nodes:
        yield node
        for entry in node.attribute:
            if entry.type == onnx.AttributeProto.GRAPH:
                yield from walk(entry.g.node)


def reads(node: NodeProto) -> list[str]:
    """The values that a node reads, those that its subgraphs capture among them."""
    return [name for inner in walk([node]) for name in inner.input if name]


def live_within(nodes: Iterable[NodeProto], inputs: Iterable[str]) -> set[str]:
    """The values that depend on what the inputs hold, those of subgraphs too. A loop's counter does not."""
    live = set(inputs)
    for node in walk(nodes):
        for entry in node.attribute:
            live.update(info.name for info in entry.g.input[node.op_type == "Loop" :])
        if node.op_type not in SHAPE_READERS and not live.isdisjoint(reads(node)):
            live.update(node.output)
    return live


def describe(name: str, array: NDArray[Any]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)


class Graph:
    """Nodes go by their position in the main graph, which ONNX keeps in topological order."""

    def __init__(self, proto: onnx.ModelProto) -> None:
        self.proto = proto
        self.nodes = list(proto.graph.node)
        self.producer = {name: index for index, node in enumerate(self.nodes) for name in node.output if name}
        self.initializers = {tensor.name: tensor for tensor in proto.graph.initializer}
        self.inputs = [info.name for info in proto.graph.input if info.name not in self.initializers]

    @functools.cached_property
    def every_node(self) -> list[NodeProto]:
        """With those of subgraphs and functions."""
        return list(walk([*self.nodes, *(node for function in self.proto.functions for node in function.node)]))

    @functools.cached_property
    def op_types(self) -> frozenset[str]:
        return frozenset(node.op_type for node in self.every_node)

    @functools.cached_property
    def opset(self) -> int:
        return next((entry.version for entry in self.proto.opset_import if entry.domain in ("", "ai.onnx")), 0)

    @functools.cached_property
    def consumers(self) -> Mapping[str, list[tuple[NodeProto, int]]]:
        """The nodes that read each value, subgraphs included, and at which of their inputs."""
        found = defaultdict(list)
        for node in walk(self.nodes):
            for position, name in enumerate(node.input):
                found[name].append((node, position))
        return found

    @functools.cached_property
    def live(self) -> set[str]:
        """The values that depend on what the inputs hold, not just on their shapes."""
        return self.downstream(self.inputs, through_shapes=False)

    def downstream(self, values: Iterable[str], *, through_shapes: bool) -> set[str]:
        reached = set(values)
        for node in self.nodes:
            if (through_shapes or node.op_type not in SHAPE_READERS) and not reached.isdisjoint(reads(node)):
                reached.update(filter(None, node.output))
        return reached

    def upstream(self, values: Iterable[str], stop: Container[str] = (), *, live_only: bool = False) -> list[int]:
        """The nodes that compute ``values`` from those in ``stop``, in order."""
        found: set[int] = set()
        pending = list(values)
        while pending:
            index = self.producer.get(pending.pop())
            if index is not None and index not in found:
                found.add(index)
                sources = (name for name in reads(self.nodes[index]) if name not in stop)
                pending.extend(name for name in sources if not live_only or name in self.live)
        return sorted(found)

    def node_behind(self, value: str, skipping: Container[str] = ()) -> NodeProto | None:
        """The node that computes ``value``, looking through operators in ``skipping``."""
        index = self.producer.get(value)
        while index is not None and self.nodes[index].op_type in skipping and self.nodes[index].input:
            before = self.producer.get(self.nodes[index].input[0])
            index = before if before is not None and before < index else None
        return None if index is None else self.nodes[index]

    @functools.cached_property
    def _constant_nodes(self) -> dict[str, NodeProto]:
        return {node.output[0]: node for node in self.every_node if node.op_type == "Constant" and node.attribute}

    @functools.cached_property
    def _stored(self) -> dict[str, onnx.TensorProto]:
        bodies = (entry.g for node in self.every_node for entry in node.attribute if entry.HasField("g"))
        return {tensor.name: tensor for body in bodies for tensor in body.initializer} | self.initializers

    def small_constant(self, value: str) -> NDArray[Any] | None:
        """The content of a value that is stored in the model, unless it is the size of a weight."""
        node = self._constant_nodes.get(value)
        stored = helper.get_attribute_value(node.attribute[0]) if node else self._stored.get(value)
        if not isinstance(stored, onnx.TensorProto):
            return np.asarray(stored) if isinstance(stored, int | float | list) else None
        inline = stored.data_location != onnx.TensorProto.EXTERNAL
        return numpy_helper.to_array(stored) if inline and math.prod(stored.dims) <= _SMALL_CONSTANT else None

    def inferred(self, shapes: Mapping[str, Sequence[int] | None]) -> dict[str, onnx.TypeProto.Tensor]:
        """The type of each value that ONNX can infer, given the shapes of the inputs."""
        kinds = {info.name: info.type.tensor_type.elem_type for info in self.proto.graph.input}
        inputs = [helper.make_tensor_value_info(name, kinds[name], shapes[name]) for name in self.inputs]
        small = []
        for tensor in self.initializers.values():
            if self.proto.ir_version >= 4 and self.small_constant(tensor.name) is not None:
                small.append(tensor)
            else:
                inputs.append(helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
        skeleton = self.assemble(self.nodes, inputs, [], small)
        graph = onnx.shape_inference.infer_shapes(skeleton, data_prop=True).graph
        return {info.name: info.type.tensor_type for info in (*graph.input, *graph.value_info)} | {
            tensor.name: helper.make_tensor_type_proto(tensor.data_type, tensor.dims).tensor_type for tensor in small
        }

    def build(
        self,
        nodes: Sequence[NodeProto],
        inputs: Mapping[str, NDArray[Any]],
        outputs: Iterable[str | onnx.ValueInfoProto],
        constants: Mapping[str, NDArray[Any]] | None = None,
    ) -> onnx.ModelProto:
        """A model of ``nodes`` that takes arrays like ``inputs``, with the weights that it needs from this one."""
        infos = [onnx.ValueInfoProto(name=output) if isinstance(output, str) else output for output in outputs]
        needed = {name for node in nodes for name in reads(node)} | {info.name for info in infos}
        weights = [tensor for name, tensor in self.initializers.items() if name in needed and name not in inputs]
        weights += [numpy_helper.from_array(array, name) for name, array in (constants or {}).items()]
        return self.assemble(nodes, [describe(name, array) for name, array in inputs.items()], infos, weights)

    def cut(self, inputs: Mapping[str, NDArray[Any]], outputs: Collection[str]) -> onnx.ModelProto:
        """The model that computes ``outputs`` from ``inputs``, which may be intermediate values."""
        return self.build([self.nodes[index] for index in self.upstream(outputs, inputs)], inputs, outputs)

    def part(self, nodes: Sequence[NodeProto]) -> Graph:
        """Only these nodes, without weights: to be looked at, and not run."""
        return Graph(self.assemble(nodes, [], [], []))

    def assemble(
        self,
        nodes: Sequence[NodeProto],
        inputs: Sequence[onnx.ValueInfoProto],
        outputs: Sequence[onnx.ValueInfoProto],
        weights: Sequence[onnx.TensorProto],
    ) -> onnx.ModelProto:
        """A model of these parts, with this one's opsets and functions."""
        # From IR version 4, a weight need not also be an input.
        model = onnx.ModelProto(ir_version=max(self.proto.ir_version, 4), opset_import=self.proto.opset_import)
        model.functions.extend(self.proto.functions)
        graph = model.graph
        graph.name = self.proto.graph.name or "part"
        graph.node.extend(nodes)
        graph.input.extend(inputs)
        graph.output.extend(outputs)
        graph.initializer.extend(weights)
        graph.sparse_initializer.extend(self.proto.graph.sparse_initializer)
        return model
