"""Carry a reordering of channels forward in a core graph, toward a layer whose weights can take it in.

    Relu(Gather(x, order))         ->    Gather(Relu(x), order)
    Concat(Gather(x, order), y)    ->    Gather(Concat(x, y), order and then y's channels)
    Split(Gather(x, order))        ->    Gather(Concat(slices of x), the order within them), for each part

A gather of single channels is several times slower than the transpose that it replaces, so few should remain.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from onnx2tf_converter import _graph
from onnx2tf_converter._core.selection import END
from onnx2tf_converter._graph import CORE, Array, attr, shape_of
from onnx2tf_converter._passes.layers import as_layer
from onnx2tf_converter._passes.matching import Weights

# They treat every channel alike.
CHANNELWISE = ("Clip", "Elu", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "Relu", "Sigmoid", "Tanh")
_POOLS = ("AveragePool", "MaxPool", "ReduceMax", "ReduceMean")
_MAX_SLICES = 16


def reordered(before: ir.Node, value: ir.Value, order: Array) -> ir.Value:
    if np.array_equal(order, np.arange(len(order))):
        return value
    return _graph.insert(before, "Gather", [value, _graph.constant(order.astype(np.int32))], shape_of(value), axis=1)


def carrier(reader: ir.Node, index: int, source: ir.Value, order: Array, weights: Weights) -> Callable[[], None] | None:
    """What makes `reader` take `source` in place of `source[:, order]`, if it can."""
    along_channels = attr(reader, "axis") == 1
    if reader.op_type == "Concat" and along_channels:
        counts = [size for value in reader.inputs if isinstance(size := shape_of(value)[1], int)]
        if len(counts) < len(reader.inputs) or reader.inputs.count(reader.inputs[index]) > 1:
            return None
        joined, start = np.arange(sum(counts)), sum(counts[:index])
        joined[start : start + len(order)] = start + order
        return lambda: _pass_through(reader, index, source, joined)
    if index != 0:
        return None
    if reader.op_type in CHANNELWISE or (reader.op_type in _POOLS and min(attr(reader, "axes", [2])) > 1):
        return lambda: _pass_through(reader, 0, source, order)
    if reader.op_type == "Split" and along_channels:
        parts = np.split(order, np.cumsum(attr(reader, "split"))[:-1])
        return None if max(len(_runs(part)) for part in parts) > _MAX_SLICES else lambda: _split(reader, source, parts)
    layer = as_layer(reader, CORE) if reader.op_type == "Conv" else None
    stored = None if layer is None else weights.replaceable(reader.inputs[1])
    if layer is None or stored is None or not layer.groups == layer.outputs == len(order):
        return None

    def depthwise() -> None:
        layer.set_weights(stored[np.argsort(order)])
        layer.set_bias(np.broadcast_to(np.asarray(layer.bias, stored.dtype), len(order))[np.argsort(order)])
        _pass_through(reader, 0, source, order)

    return depthwise


def _pass_through(node: ir.Node, index: int, source: ir.Value, order: Array) -> None:
    inputs = [*node.inputs[:index], source, *node.inputs[index + 1 :]]
    attributes = _graph.attribute_values(node)
    twin = _graph.insert(node, node.op_type, inputs, shape_of(node.outputs[0]), **attributes)
    _graph.replace(node.outputs[0], reordered(node, twin, order))
    _graph.remove(node)


def _runs(channels: Array) -> list[Array]:
    stored = np.sort(channels)
    return np.split(stored, np.flatnonzero(np.diff(stored) > 1) + 1)


def _split(node: ir.Node, source: ir.Value, parts: list[Array]) -> None:
    batch, _, *rest = shape_of(source)

    def bounds(other: int, channel: int) -> ir.Value:
        return _graph.constant(np.array([other, channel, *itertools.repeat(other, len(rest))], np.int32))

    for result, channels in zip(node.outputs, parts):
        pieces = []
        for run in _runs(channels):
            operands = [source, bounds(0, run[0]), bounds(END, run[-1] + 1), None, bounds(1, 1)]
            pieces.append(_graph.insert(node, "Slice", operands, [batch, len(run), *rest]))
        whole = pieces[0] if len(pieces) == 1 else _graph.insert(node, "Concat", pieces, shape_of(result), axis=1)
        _graph.replace(result, reordered(node, whole, np.argsort(np.argsort(channels))))
    _graph.remove(node)
