"""Even out the channels between two layers, where one scale for the tensor would starve the small ones.

    Conv(f(Conv(x, w)), v)    ->    Conv(f(Conv(x, w * a)), v / a)

`a` has a power of two for each channel, so the float result is the same to the last bit. The tensors between no longer
hold their ONNX values and lose their origins, so this is done only where it pays well.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from onnx2tf_converter import _graph
from onnx2tf_converter._core import DType
from onnx2tf_converter._graph import Array, attr, const_of, shape_of
from onnx2tf_converter._passes.matching import with_constant
from onnx2tf_converter._quantize import nodes
from onnx2tf_converter._quantize.ranges import telling_ranges
from onnx2tf_converter._quantize.statistics import ChannelStatistics
from onnx2tf_converter._quantize.weights import memory_key

# Each of these, given a channel times a positive number, gives its result times that number.
_HOMOGENEOUS = ("AveragePool", "LeakyRelu", "MaxPool", "Relu", "Resize")
# A channel that the samples leave quiet may be loud on other inputs, so none is scaled up further.
_MAX_FACTORS = (2, 4, 8, 16)
# The factor by which the noise must fall.
_MIN_GAIN = 2
# Fewer values say too little of a channel.
_MIN_VALUES = 24
_USUAL_GAIN_PERCENTILE = 90


@dataclass
class Stretch:
    """A layer, and all that its result passes through on its way into the next layers."""

    first: ir.Node
    values: list[ir.Value] = field(default_factory=list)
    shifts: list[ir.Node] = field(default_factory=list)
    """The nodes that add a constant."""
    gates: list[ir.Node] = field(default_factory=list)
    """The nodes that start the gate of a swish or a hard-swish, and need the channels as they were."""
    last: list[ir.Node] = field(default_factory=list)

    @property
    def observed(self) -> list[ir.Value]:
        return list(dict.fromkeys([self.values[0], *map(_graph.required, self.last)]))


def find_stretches(graph: ir.Graph) -> list[Stretch]:
    stored = [weights for node in graph if (weights := _plain_weights(node)) is not None]
    uses = Counter(map(memory_key, stored + [table for node in graph if (table := nodes.table_of(node)) is not None]))
    layers = {
        node for node in graph if (weights := _plain_weights(node)) is not None and uses[memory_key(weights)] == 1
    }
    stretches = (_stretch_from(node, layers) for node in graph if node in layers)
    return [stretch for stretch in stretches if stretch is not None]


def _plain_weights(node: ir.Node) -> Array | None:
    """Those of a 2-D or a fully connected layer, unless it is grouped and not depthwise."""
    weights = nodes.weights_of(node)
    if weights is None or weights.ndim > 4 or any(const_of(bias) is None for bias in node.inputs[2:] if bias):
        return None
    return weights if weights.size and (attr(node, "group", 1) == 1 or nodes.filter_axis(node)) else None


def _stretch_from(first: ir.Node, layers: set[ir.Node]) -> Stretch | None:
    stretch, pending = Stretch(first), [first]
    while pending:
        node = pending.pop()
        (value,) = node.outputs
        if value.is_graph_output() or value in stretch.values or attr(node, "activation") not in (None, "RELU"):
            return None
        stretch.values.append(value)
        for reader in nodes.readers(value):
            if reader in layers:
                stretch.last.append(reader)
            elif reader.op_type == "Sigmoid" or (_is_shift(reader) and attr(reader, "activation") == "RELU6"):
                stretch.gates.append(reader)
            elif reader.graph is first.graph and (_is_shift(reader) or _keeps_factors(reader, value)):
                stretch.shifts += [reader] if _is_shift(reader) else []
                pending.append(reader)
            else:
                return None
    is_local = all(node.graph is first.graph for node in stretch.gates)
    return stretch if stretch.last and is_local else None


def _is_shift(node: ir.Node) -> bool:
    found = with_constant(node) if node.op_type == "Add" else None
    return found is not None and found[1].size == 1 and shape_of(found[0]) == shape_of(node.outputs[0])


def _keeps_factors(node: ir.Node, value: ir.Value) -> bool:
    rank = len(shape_of(value))
    if node.op_type == "ReduceMean":
        return bool(attr(node, "keepdims")) and rank - 1 not in attr(node, "axes")
    if node.op_type == "Mul":
        return node.inputs[0] is not node.inputs[1] and shape_of(node.outputs[0])[-1:] == shape_of(value)[-1:]
    return node.op_type in _HOMOGENEOUS


def equalize(
    graph: ir.Graph, stretches: Sequence[Stretch], channels: Mapping[ir.Value, ChannelStatistics], dtype: DType
) -> None:
    telling = telling_ranges(graph, dtype)
    rescaled: set[ir.Value] = set()
    for stretch in stretches:
        if not rescaled.isdisjoint(stretch.values):  # Two stretches meet in a product.
            continue
        seen = {value: channels[value].within(telling.get(value, nodes.UNBOUNDED)) for value in stretch.observed}
        if not all(map(_is_well_known, seen.values())):
            continue
        steps = 256**dtype.itemsize
        choices = list(_choices(stretch.first, seen[stretch.values[0]]))
        noises = [_noise(stretch, seen, factors, steps) for factors in choices]
        if min(noises) * _MIN_GAIN < _noise(stretch, seen, np.ones_like(choices[0]), steps):
            _apply(stretch, choices[int(np.argmin(noises))].astype(np.float32))
            rescaled.update(stretch.values)


def _is_well_known(seen: ChannelStatistics) -> bool:
    return seen.count >= _MIN_VALUES and seen.high.size > 1 and bool(np.isfinite(seen.mean_square).all())


def _choices(first: ir.Node, seen: ChannelStatistics) -> Iterator[Array]:
    reach = np.maximum(np.maximum(seen.high, -seen.low), 1e-30)
    if attr(first, "activation"):
        # A ReLU hides how near a quiet channel is to opening. The size of its weights tells how far it could go.
        weights = nodes.weights_of(first)
        assert weights is not None
        norms = np.linalg.norm(np.moveaxis(weights, nodes.filter_axis(first), 0).reshape(reach.size, -1), axis=1)
        reach = np.maximum(reach, norms * np.percentile(reach / np.maximum(norms, 1e-30), _USUAL_GAIN_PERCENTILE))
    for most in _MAX_FACTORS:
        yield 2 ** np.floor(np.log2(np.minimum(reach.max() / reach, most)))


def _noise(stretch: Stretch, seen: Mapping[ir.Value, ChannelStatistics], factors: Array, steps: int) -> float:
    """What rounding the stretch and the next layers' weights adds to those layers' results."""
    total = 0.0
    for layer in stretch.last:
        operand, weights = seen[_graph.required(layer)], _graph.const_of(layer.inputs[1])
        assert weights is not None
        divided = np.abs(weights / _by_input(layer, factors, weights)).astype(np.float64)
        step = max(np.maximum(operand.high * factors, 0)) - min(np.minimum(operand.low * factors, 0))
        total += np.square(divided * step / steps).sum()
        if not nodes.filter_axis(layer):
            rows = divided.reshape(len(divided), -1)
            energy = (operand.mean_square * np.square(factors)).mean() * rows.shape[1]
            total += np.square(rows.max(1) / 127).sum() * energy
    return total


def _by_input(layer: ir.Node, factors: Array, weights: Array) -> Array:
    """The last axis of the weights has the input channels. In a depthwise filter each comes several times."""
    return factors.repeat(weights.shape[-1] // factors.size)


def _apply(stretch: Stretch, factors: Array) -> None:
    def multiply(node: ir.Node, position: int, by: Array) -> None:
        if (array := const_of(_graph.operand(node, position))) is not None:
            node.replace_input_with(position, _graph.constant(array * by))

    first = stretch.first
    rank = len(shape_of(first.inputs[1]))
    multiply(first, 1, factors.reshape(-1, *(1,) * (rank - 1 - nodes.filter_axis(first))))
    multiply(first, 2, factors)
    for node in stretch.shifts:
        multiply(node, 0, factors)
        multiply(node, 1, factors)
    for node in stretch.last:
        weights = nodes.weights_of(node)
        assert weights is not None
        multiply(node, 1, 1 / _by_input(node, factors, weights))
    for node in stretch.gates:
        position, value = next((at, x) for at, x in enumerate(node.inputs) if x in stretch.values)
        restored = _graph.insert(node, "Mul", [value, _graph.constant(1 / factors)], shape_of(value))
        node.replace_input_with(position, restored)
    for value in stretch.values:
        _graph.set_origin(value, None)
