"""A channel shuffle is a reordering of channels, and a layer can reorder its weights instead.

Reshape(Transpose(Reshape(x)))    ->    Gather(x, order, axis)       where only one axis is affected
Conv(Gather(x, order, 1), w)      ->    Conv(x, w[:, inverse(order)])
Gather(Conv(x, w), order, 1)      ->    Conv(x, w[order])
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from onnx2tf_converter import _graph
from onnx2tf_converter._graph import Array, Dialect, attr, const_of, sizes
from onnx2tf_converter._layout.regrouping import axis_groups
from onnx2tf_converter._passes import carrying
from onnx2tf_converter._passes.layers import WeightedLayer, as_layer
from onnx2tf_converter._passes.matching import Weights, is_op, producer_of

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
        if found is None or _fold_backward(found, weights, dialect):
            continue
        if dialect.core and found.axis == 1 and len(_graph.shape_of(found.source)) > 2:
            if (earlier := _gather(found.source.producer())) is not None and earlier.axis == 1:
                found = replace(found, source=earlier.source, order=earlier.order[found.order])
            if not _fold_forward(found, weights, dialect, carry=True):
                _graph.replace(found.result, carrying.reordered(node, found.source, found.order))
        else:
            _fold_forward(found, weights, dialect, carry=False)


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


def _gather(node: ir.Node | None) -> _Reordering | None:
    order = const_of(node.inputs[1]) if node is not None and is_op(node, "Gather") else None
    if node is None or order is None or order.ndim != 1 or not (shape := sizes(_graph.required(node))):
        return None
    axis = attr(node, "axis", 0) % len(shape)
    if shape[axis] != len(order) or not np.array_equal(np.sort(order), np.arange(len(order))):
        return None
    return _Reordering(_graph.required(node), node.outputs[0], axis, order)


def _fold_backward(found: _Reordering, weights: Weights, dialect: Dialect) -> bool:
    path = [found.result]
    while (producer := path[-1].producer()) is not None and producer.inputs:
        if found.source in path and not is_op(producer, *carrying.CHANNELWISE):
            break
        path.append(_graph.required(producer))
        if _graph.only_reader(path[-1]) is None:
            return False
    layer = as_layer(path[-1].producer(), dialect)
    stored = None if layer is None else weights.replaceable(layer.node.inputs[1])
    if layer is None or stored is None or layer.groups > 1 or layer.axis != found.axis:
        return False
    layer.set_weights(stored.take(found.order, int(layer.inputs_first)))
    if np.size(layer.bias) > 1:
        layer.set_bias(np.take(layer.bias, found.order))
    for value in path[1:]:
        _graph.set_origin(value, None)
    _graph.replace(found.result, found.source)
    return True


def _fold_forward(found: _Reordering, weights: Weights, dialect: Dialect, *, carry: bool) -> bool:
    """Only if every reader can do without the reordered tensor."""
    steps: list[Callable[[], None] | None] = []
    for reader, index in found.result.uses():
        layer = as_layer(reader, dialect) if index == 0 else None
        stored = None if layer is None else weights.replaceable(reader.inputs[1])
        if layer is not None and stored is not None and layer.groups == 1 and layer.axis == found.axis:
            steps.append(functools.partial(_take_in, layer, stored, found))
        elif carry and reader.graph is found.result.graph:
            steps.append(carrying.carrier(reader, index, found.source, found.order, weights))
        else:
            return False
    if found.result.is_graph_output() or None in steps:
        return False
    for step in filter(None, steps):
        step()
    return True


def _take_in(layer: WeightedLayer, stored: Array, found: _Reordering) -> None:
    layer.set_weights(stored.take(np.argsort(found.order), int(not layer.inputs_first)))
    layer.node.replace_input_with(0, found.source)
