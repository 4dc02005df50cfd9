"""Layers whose weights are below 2**-14, float16's least normal number. Arm's float16 arithmetic takes them as 0."""

from __future__ import annotations

import math

import numpy as np
import onnx_ir as ir

from onnx2tf_converter import _core as c
from onnx2tf_converter import _graph
from onnx2tf_converter._graph import Array, const_of, shape_of
from onnx2tf_converter._quantize import nodes

_LEAST_NORMAL = 2.0**-14
# The share of the weights' energy that may be flushed: that of a signal-to-noise ratio of 40 dB.
_MAX_FLUSHED = 1e-4
# Of large weights only an even selection is read.
_MAX_READ = 4096
# The weights and the bias stay below this once scaled up, so that the layer's sums do not overflow.
_MAX_SCALED = 256


def _flushed_share(weights: Array, factor: float = 1.0) -> float:
    read = weights.flat[:: weights.size // _MAX_READ | 1]
    energies = np.square(read.astype(np.float64) * factor)
    total = energies.sum()
    return float(energies[energies < _LEAST_NORMAL**2].sum() / total) if 0 < total < math.inf else 0.0


def handle_small_weights(graph: ir.Graph, *, rescale: bool) -> None:
    """Scale such a layer up by a power of two and its result down again, which is exact. Or else name it in a note."""
    for node in [node for inner in _graph.all_graphs(graph) for node in inner]:
        weights = nodes.weights_of(node)
        if weights is None or _flushed_share(weights) <= _MAX_FLUSHED:
            continue
        factor = _factor(weights, const_of(_graph.operand(node, 2))) if rescale else 1.0
        if factor > 1:
            _rescale(node, factor)
        if (share := _flushed_share(weights, factor)) > _MAX_FLUSHED * 100:
            remedy = "Run it in float32." if rescale else "quantize='float16' and preset='gpu' rescale the layer."
            c.note(
                f"{nodes.label(node)} has {share:.0%} of its weights' energy below 2**-14, which float16 arithmetic "
                f"on Arm and on GPUs flushes to zero. {remedy}"
            )


def _factor(weights: Array, bias: Array | None) -> float:
    largest = max(np.abs(weights).max(), 0 if bias is None else np.abs(bias).max())
    factor = 1.0
    while _flushed_share(weights, factor) > _MAX_FLUSHED:
        if 2 * factor * largest > _MAX_SCALED or 2 * factor * _LEAST_NORMAL > 1:
            break
        factor *= 2
    return factor


def _rescale(node: ir.Node, factor: float) -> None:
    (result,), activation = node.outputs, node.attributes.pop("activation", None)
    scaled = [
        value if (array := const_of(value)) is None else _graph.constant(array * factor) for value in node.inputs[1:]
    ]
    attributes = _graph.attribute_values(node)
    enlarged = _graph.insert(node, node.op_type, [node.inputs[0], *scaled], shape_of(result), **attributes)
    fused = {} if activation is None else {"activation": activation.value}
    back = _graph.constant(np.array(1 / factor, np.float32))
    _graph.replace(result, _graph.insert(node, "Mul", [enlarged, back], shape_of(result), **fused))
    _graph.remove(node)
