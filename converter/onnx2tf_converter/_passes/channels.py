"""A channel shuffle is a reordering of channels, and a layer can reorder its weights instead.

Reshape(Transpose(Reshape(x)))    ->    Gather(x, order, axis)       where only one axis is affected
Conv(Gather(x, order, 1), w)      ->    Conv(x, w[:, inverse(order)])
Gather(Conv(x, w), order, 1)      ->    Conv(x, w[order])
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from onnx2tf_converter import _graph
from onnx2tf_converter._graph import Array, Dialect, attr, const_of, sizes
from onnx2tf_converter._layout.regrouping import axis_groups
from onnx2tf_converter._passes.layers import as_layer
from onnx2tf_converter._passes.matching import Weights, is_op, producer_of

# They treat every channel alike, so a reordering passes through them.
_CHANNELWISE = ("Clip", "Elu", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "Relu", "Sigmoid", "Tanh")
_MAX_CHANNELS = 1 << 16


@dataclass(frozen=True)
class _Reordering:
    """`result = source.take(order, axis)`, with each index once."""

    source: ir.Value
    result: ir.Value
    axis: int
    order: Array


def reorder_channels(graph: ir.Graph, dialect: Dialect) -> None:
    weights = Weights(graph)
    for node in graph:
        found = _shuffle(node) or _gather(node)
        if found is None or _fold_backward(found, weights, dialect) or _fold_forward(found, weights, dialect):
            continue
        # Left alone, a shuffle of images is a rank-5 transpose, which keeps a model off the GPU.
        if dialect.core and node.op_type != "Gather" and found.axis == 1 and len(_graph.shape_of(found.source)) > 2:
            indices = _graph.constant(found.order.astype(np.int32))
            gathered = _graph.insert(node, "Gather", [found.source, indices], sizes(found.result), axis=1)
            _graph.replace(found.result, gathered)


def _shuffle(node: ir.Node) -> _Reordering | None:
    transpose = producer_of(node.inputs[0], "Transpose") if is_op(node, "Reshape") else None
    split = transpose and producer_of(transpose.inputs[0], "Reshape")
    if not transpose or not split or not _graph.only_reader(transpose.outputs[0]):
        return None
    source, perm = _graph.required(split), attr(transpose, "perm")
    shape, parts = sizes(source), sizes(split.outputs[0])
    if perm is None or shape is None or parts is None or None in shape or shape != sizes(node.outputs[0]):
        return None
    moved = [axis for axis, origin in enumerate(perm) if axis != origin]
    for old, new in axis_groups(shape, parts) or ():
        if moved and len(old) == 1 and new[0] <= moved[0] and moved[-1] <= new[-1]:
            factors = [size for size in parts[new[0] : new[-1] + 1] if isinstance(size, int)]
            if len(factors) == new[-1] + 1 - new[0] and math.prod(factors) <= _MAX_CHANNELS:
                inner = [axis - new[0] for axis in perm[new[0] : new[-1] + 1]]
                order = np.arange(math.prod(factors)).reshape(factors).transpose(inner).reshape(-1)
                return _Reordering(source, node.outputs[0], old[0], order)
    return None


def _gather(node: ir.Node) -> _Reordering | None:
    order = const_of(node.inputs[1]) if is_op(node, "Gather") else None
    if order is None or order.ndim != 1 or not (shape := sizes(_graph.required(node))):
        return None
    axis = attr(node, "axis", 0) % len(shape)
    if shape[axis] != len(order) or not np.array_equal(np.sort(order), np.arange(len(order))):
        return None
    return _Reordering(_graph.required(node), node.outputs[0], axis, order)


def _fold_backward(found: _Reordering, weights: Weights, dialect: Dialect) -> bool:
    path = [found.result]
    while (producer := path[-1].producer()) is not None and producer.inputs:
        if found.source in path and not is_op(producer, *_CHANNELWISE):
            break
        path.append(_graph.required(producer))
        if _graph.only_reader(path[-1]) is None:
            return False
    layer = as_layer(path[-1].producer(), dialect)
    stored = layer and weights.replaceable(layer.node.inputs[1])
    if layer is None or stored is None or layer.groups > 1 or layer.axis != found.axis:
        return False
    layer.set_weights(stored.take(found.order, int(layer.inputs_first)))
    if np.size(layer.bias) > 1:
        layer.set_bias(np.take(layer.bias, found.order))
    for value in path[1:]:
        _graph.set_origin(value, None)
    _graph.replace(found.result, found.source)
    return True


def _fold_forward(found: _Reordering, weights: Weights, dialect: Dialect) -> bool:
    plans = []
    for reader, index in found.result.uses():
        layer = as_layer(reader, dialect) if index == 0 else None
        stored = layer and weights.replaceable(reader.inputs[1])
        if layer is None or stored is None or layer.groups > 1 or layer.axis != found.axis:
            return False
        plans.append((layer, stored))
    if found.result.is_graph_output():
        return False
    for layer, stored in plans:
        layer.set_weights(stored.take(np.argsort(found.order), int(not layer.inputs_first)))
        layer.node.replace_input_with(0, found.source)
    return True
