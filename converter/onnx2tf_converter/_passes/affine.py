"""Fold scales and shifts for each channel, batch norm among them, into the layer beside them.

Conv(x, w, b) * s + t    ->    Conv(x, w * s, b * s + t)
Conv(x * s + t, w, b)    ->    Conv(x, w * s, b + w . t)
Conv(x * s + t, w, pads) ->    Conv(x + t / s, w * s, pads)       the padding must stay 0
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from onnx2tf_converter import _graph
from onnx2tf_converter._graph import Array, Dialect, const_of
from onnx2tf_converter._passes.layers import WeightedLayer, as_layer
from onnx2tf_converter._passes.matching import Weights, along_axis, axis_across, is_op, with_constant

# Moving a shift across a layer changes what is rounded. Past this ratio to the scale, that could show.
_MAX_SHIFT_PER_SCALE = 1e3


@dataclass(frozen=True)
class _Affine:
    """`source * scale + shift`, with an entry for each channel or one for all."""

    source: ir.Value
    scale: Array
    shift: Array

    def then(self, later: _Affine) -> _Affine:
        return _Affine(self.source, self.scale * later.scale, self.shift * later.scale + later.shift)


def _as_affine(node: ir.Node | None, axis: int) -> _Affine | None:
    if node is None or node.outputs[0].shape is None:
        return None
    if is_op(node, "BatchNormalization"):
        return _batch_norm(node) if axis == 1 else None
    found = with_constant(node) if is_op(node, "Add", "Div", "Mul", "Sub") and not node.attributes else None
    if found is None or found[0].shape is None or found[1].dtype not in (np.float32, np.float64):
        return None
    if len(found[0].shape) != len(node.outputs[0].shape) or (vector := along_axis(found[1], found[0], axis)) is None:
        return None
    one, zero = np.ones(1, vector.dtype), np.zeros(1, vector.dtype)
    forms = {"Add": (one, vector), "Sub": (one, -vector), "Mul": (vector, zero), "Div": (1 / vector, zero)}
    return _Affine(found[0], *forms[node.op_type])


def _batch_norm(node: ir.Node) -> _Affine | None:
    parameters = [array for array in map(const_of, node.inputs[1:]) if array is not None and array.ndim == 1]
    if len(parameters) < 4 or len(node.outputs) > 1 or _graph.attr(node, "training_mode"):
        return None
    scale, bias, mean, variance = parameters
    factor = scale / np.sqrt(variance + _graph.attr(node, "epsilon", 1e-5))
    return _Affine(_graph.required(node), factor, bias - mean * factor)


def fold_affine(graph: ir.Graph, dialect: Dialect) -> None:
    weights = Weights(graph)
    for node in graph:
        if (layer := as_layer(node, dialect)) is not None:
            _fold_following(layer, weights, dialect)
    for node in graph:
        if not dialect.keep_weights and (layer := as_layer(node, dialect)) is not None:
            _fold_preceding(layer, weights)


def _fold_following(layer: WeightedLayer, weights: Weights, dialect: Dialect) -> None:
    stored = None if dialect.keep_weights else weights.replaceable(layer.node.inputs[1])
    result = layer.node.outputs[0]
    becomes_gemm = layer.axis == 1 and dialect.has(7) and result.dtype == ir.DataType.FLOAT
    path, axis, total = [result], layer.axis, None
    folded: list[ir.Node] = []
    while (reader := _graph.only_reader(path[-1])) is not None:
        if reader.inputs[0] is path[-1] and (moved := axis_across(reader, axis, forward=True)) is not None:
            axis = moved
        else:
            step = _as_affine(reader, axis)
            if step is None or step.source is not path[-1] or not _finite(step.scale, step.shift):
                break
            if (stored is None and (step.scale != 1).any()) or (
                step.shift.any() and not (layer.takes_bias or becomes_gemm)
            ):
                break
            total = step if total is None else total.then(step)
            folded.append(reader)
        path.append(reader.outputs[0])
    if total is None or result.dtype is None or total.scale.dtype != result.dtype.numpy():
        return
    scaled = (
        layer.scaled(stored, total.scale, inputs=False) if stored is not None and (total.scale != 1).any() else None
    )
    bias = layer.bias * total.scale + total.shift
    if not _finite(bias, scaled):
        return
    if scaled is not None:
        layer.set_weights(scaled)
    if not layer.takes_bias and bias.any():
        layer.node.op_type = "Gemm"
    if layer.takes_bias:
        layer.set_bias(bias)
    for value in path[: path.index(folded[-1].outputs[0])]:
        _graph.set_origin(value, None)
    for node in folded:
        _graph.replace(node.outputs[0], next(value for value in node.inputs if value and const_of(value) is None))
        _graph.remove(node)


def _fold_preceding(layer: WeightedLayer, weights: Weights) -> None:
    """Layers that share the scaled input each fold it, and it goes when the last has."""
    stored = weights.replaceable(layer.node.inputs[1])
    reader, axis = layer.node, layer.axis
    value = _graph.required(reader)
    path = []
    while _graph.only_reader(value) and (moved := axis_across(value.producer(), axis, forward=False)) is not None:
        path.append(value)
        reader, axis = value.producer() or reader, moved
        value = _graph.required(reader)
    total = None
    while (step := _as_affine(value.producer(), axis)) is not None and _only_feeds_layers(value, total):
        value, total = step.source, step if total is None else step.then(total)
    if stored is None or total is None or total.scale.dtype != stored.dtype:
        return
    if not (np.abs(total.shift) <= _MAX_SHIFT_PER_SCALE * np.abs(total.scale)).all():
        return
    absorbs_shift = layer.sees_every_input and layer.takes_bias
    unscaled = (total.scale == 1).all()
    if unscaled and not absorbs_shift:
        return
    scaled = stored if unscaled else layer.scaled(stored, total.scale, inputs=True)
    bias = layer.bias + layer.response(stored, total.shift) if total.shift.any() and absorbs_shift else None
    if not _finite(scaled, bias):
        return
    if bias is not None:
        layer.set_bias(bias)
    elif total.shift.any():
        offsets = np.where(total.shift == 0, 0, total.shift / total.scale)
        shape = _graph.shape_of(value)
        value = _graph.insert(
            reader, "Add", [value, _graph.constant(offsets.reshape(-1, *(1,) * (len(shape) - 1 - axis)))], shape
        )
    layer.set_weights(scaled)
    reader.replace_input_with(0, value)
    for changed in path:
        _graph.set_origin(changed, None)


def _only_feeds_layers(value: ir.Value, later: _Affine | None) -> bool:
    """Otherwise the value is computed anyway, and folding it saves nothing."""
    if later is not None or _graph.only_reader(value) is not None:
        return _graph.only_reader(value) is not None
    readers = value.uses()
    return not value.is_graph_output() and all(index == 0 and is_op(node, "Dense") for node, index in readers)


def _finite(*arrays: Array | None) -> bool:
    """An infinite factor times a zero weight would be NaN, where the model has Inf or 0."""
    return all(array is None or np.isfinite(array).all() for array in arrays)
